"""The ops of detection models, which `onnx.reference` works through one entry at a time."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ...ir.types import Array
from ...support.progress import checkpoint
from .resizing import blend, filter_taps
from .table import implements, in_float32, widen


@implements("GridSample")
@in_float32
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Any:
    if x.dtype.kind != "f" or not x.size or "cubic" in mode or padding_mode == "reflection":
        return NotImplemented
    (batch, channels, *sizes), count = x.shape, math.prod(grid.shape[1:-1])
    axes = []
    for size, at in zip(sizes, widen(grid).reshape(-1, len(sizes)).T[::-1], strict=True):
        at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
        at = at.clip(0, size - 1) if padding_mode == "border" else at.clip(-2, size + 1)
        if mode == "nearest":
            taps, weights = np.rint(at).astype(np.intp)[None], np.ones((1, len(at)))
        else:
            taps, weights = filter_taps(at, "linear")
        # Whatever lies outside reads a frame of zeros.
        axes.append(list(zip(taps.clip(-1, size) + 1, weights.astype(x.dtype), strict=True)))
    framed = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(1, 1)] * len(sizes), (0, 0)])
    images, y = np.arange(batch).repeat(count), np.zeros((batch * count, channels), x.dtype)
    for corner in itertools.product(*axes):
        places, shares = zip(*corner, strict=True)
        y += framed[images, *places] * np.prod(shares, axis=0)[:, None]
    return np.moveaxis(y.reshape(*grid.shape[:-1], channels), -1, 1)


@implements("RoiAlign")
@in_float32
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    """The average mode. Sampling and averaging are both done one axis at a time."""
    centred = coordinate_transformation_mode == "half_pixel"
    y = np.zeros((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for pooled, region, image in zip(y, regions * spatial_scale - centred / 2, images, strict=True):
        checkpoint()
        part = x[image]
        for axis, (start, end) in ((1, region[1::2]), (2, region[::2])):
            bins, size = pooled.shape[axis], part.shape[axis]
            width = (end - start if centred else max(end - start, 1)) / bins
            count = sampling_ratio if sampling_ratio > 0 else max(math.ceil(width), 1)
            at = start + (np.arange(bins) + (np.arange(count)[:, None] + 0.5) / count) * width
            taps, weights = filter_taps(at.clip(0, size - 1).ravel(), "linear")
            weights *= ((at >= -1) & (at <= size) & (width > 0 or sampling_ratio > 0)).ravel()
            taps = taps.clip(0, size - 1).reshape(-1, bins)
            part = blend(part, axis, taps, weights.reshape(-1, bins) / count)
        pooled[...] = part
    return y


@implements("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    lowest_score: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    areas, chosen = (high - low).prod(-1), []
    for image, label in np.ndindex(*scores.shape[:2]):
        checkpoint()
        left = np.argsort(-scores[image, label], kind="stable")
        if lowest_score is not None:
            left = left[scores[image, label, left] > lowest_score.item()]
        for _ in range(0 if most is None else most.item()):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, label, best))
            near = np.maximum(low[image, best], low[image, left])
            shared = (np.minimum(high[image, best], high[image, left]) - near).clip(0).prod(-1)
            ratio = shared / (areas[image, best] + areas[image, left] - shared)
            left = left[~(ratio > (0 if overlap is None else overlap.item()))]
    return np.array(chosen, np.int64).reshape(-1, 3)
