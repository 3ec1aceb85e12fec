"""Convolutions of any rank, as matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...ir.types import Array
from ...ir.windows import extent_of, halves, reach_of
from .layout import pad_with
from .linear import for_blas
from .table import along, implements, in_float32, per_channel
from .windows import WINDOW, Window, patches, slide

# Patches are copied out this many entries at a time, so that BLAS finds them in the cache.
_BLOCK = 1 << 17
# But BLAS repacks the weights for each product, which only enough columns repay.
FEWEST_COLUMNS = 1024


@implements("Conv", also=WINDOW)
@in_float32
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int, **window: Any) -> Array:
    if x.shape[1] != w.shape[1] * group:
        raise ValueError(f"the weight expects {w.shape[1] * group} channels")
    window["kernel_shape"] = w.shape[2:]
    windows = slide(x.shape[2:], **window)
    y = np.empty((len(x), len(w), *(axis.places for axis in windows)), x.dtype)
    if not (y.size and w.size):
        y[...] = 0
    elif len(w) == x.shape[1] == group > 1 and math.prod(w.shape[2:-1]) > 1:
        _depthwise(x, w, windows, y)
    else:
        _dense(x, w, windows, group, y)
    if bias is not None:
        y += per_channel(bias, y.ndim)
    return y


def _dense(x: Array, w: Array, windows: list[Window], group: int, y: Array) -> None:
    """Each output is a row of weights times a patch of the input, so all are one product."""
    view = patches(pad_with(x, [window.padding for window in windows], 0), windows)
    depth, places = math.prod(w.shape[1:]), math.prod(y.shape[2:])
    weights = for_blas(w.reshape(group, -1, depth))
    results = y.reshape(len(y), group, -1, places)
    if depth == w.shape[1] or view.size <= _BLOCK:
        np.matmul(weights, for_blas(view.reshape(len(x), group, depth, places)), out=results)
        return
    lines, line = y.shape[2], places // y.shape[2]
    blocks = max(places // max(_BLOCK // (depth * group), FEWEST_COLUMNS), 1)
    step = -(-lines // blocks)
    scratch = np.empty(group * depth * step * line, x.dtype)
    for image, start in itertools.product(range(len(x)), range(0, lines, step)):
        part = view[image][along(1 + len(windows), slice(start, start + step))]
        columns = scratch[: part.size].reshape(part.shape)
        columns[...] = part
        target = results[image, ..., start * line : (start + step) * line]
        np.matmul(weights, columns.reshape(group, depth, -1), out=target)


def _depthwise(x: Array, w: Array, windows: list[Window], y: Array) -> None:
    """A product for each channel. Whole patches would take longer to copy than to multiply.

    So only whole lines of the input are copied. The kernel's columns each weigh them, and a second
    product adds up those results, each shifted by its column's place.
    """
    *leading, last = windows
    padded = pad_with(x, [window.padding for window in windows], 0)
    width, rows = padded.shape[-1], math.prod(w.shape[2:-1])
    view = patches(padded, [*leading, Window(width, 1, 1, 1, 0, 0, width, width)])
    weights, ones = w.reshape(len(w), rows, last.taps).mT, np.ones((1, last.taps), x.dtype)
    length = math.prod(y.shape[2:-1]) * width
    step = min(max(_BLOCK // (length * (rows + last.taps)), 1), len(w))
    lines = np.empty((step, *view.shape[2:]), x.dtype)
    weighed, sums = (np.empty((step, count, length), x.dtype) for count in (last.taps, 1))
    overlap = length - (last.taps - 1) * last.dilation
    skew = (weighed.strides[0], (length + last.dilation) * x.itemsize, x.itemsize)
    shifted = as_strided(weighed, (step, last.taps, overlap), skew)
    results = sums.reshape(step, *y.shape[2:-1], width)[..., last.tap(0)]
    for image, start in itertools.product(range(len(x)), range(0, len(w), step)):
        some, count = slice(start, start + step), min(step, len(w) - start)
        lines[:count] = view[image, some]
        np.matmul(weights[some], lines.reshape(step, rows, length)[:count], out=weighed[:count])
        np.matmul(ones, shifted[:count], out=sums[:count, :, :overlap])
        y[image, some] = results[:count]


@implements("ConvTranspose")
@in_float32
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int,
    auto_pad: str,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
) -> Array:
    if x.shape[1] != len(w):
        raise ValueError(f"the weight expects {len(w)} channels")
    rank, sizes, kernel = x.ndim - 2, x.shape[2:], w.shape[2:]
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    full = _spread(x, w, group, strides, dilations)
    crops = []
    for axis, extra in enumerate(output_padding or [0] * rank):
        size = (
            reach_of(sizes[axis], extent_of(kernel[axis], dilations[axis]), strides[axis]) + extra
        )
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else sizes[axis] * strides[axis]
            before = halves(max(size - wanted, 0), auto_pad)[0]
        else:
            before, wanted = pads[axis], size - pads[axis] - pads[rank + axis]
        crops.append((-before, before + wanted - full.shape[2 + axis]))
    y = pad_with(full, crops, 0)
    if bias is not None:
        y += per_channel(bias, y.ndim)
    return y


def _spread(
    x: Array, w: Array, group: int, strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    """The uncropped result: each input entry adds its copy of the kernel at its place.

    Outputs that are a stride apart form a phase. Each tap adds to one phase, in which its targets
    lie side by side, and the phases are interleaved once at the end.
    """
    batch, sizes, kernel, filters = len(x), x.shape[2:], w.shape[2:], w.shape[1] * group
    weights = for_blas(w.reshape(group, len(w) // group, math.prod(w.shape[1:]))).mT
    inputs = for_blas(x.reshape(batch, group, len(w) // group, math.prod(sizes)))
    products = (weights @ inputs).reshape(batch, filters, *kernel, *sizes)
    axes = list(zip(sizes, kernel, strides, dilations, strict=True))
    lengths = [size + (taps - 1) * dilation // stride for size, taps, stride, dilation in axes]
    if all(taps == stride and dilation == 1 for _, taps, stride, dilation in axes):
        phases = products
    else:
        phases = np.zeros((batch, filters, *strides, *lengths), x.dtype)
        for tap in np.ndindex(*kernel):
            at = [divmod(t * d, s) for t, d, s in zip(tap, dilations, strides, strict=True)]
            spans = (slice(shift, shift + n) for (shift, _), n in zip(at, sizes, strict=True))
            phases[:, :, *(phase for _, phase in at), *spans] += products[:, :, *tap]
    full = np.empty((batch, filters, *map(int, np.multiply(lengths, strides))), x.dtype)
    for phase in np.ndindex(*strides):
        spans = (slice(start, None, step) for start, step in zip(phase, strides, strict=True))
        full[:, :, *spans] = phases[:, :, *phase]
    return full
