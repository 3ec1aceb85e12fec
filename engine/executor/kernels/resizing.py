"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.types import Array, limits_of
from .table import FLOAT32, along, axis_of, implements, in_float32, ints

# A place within rounding of a half is a tie.
_TIE = np.float64(0.5 + 1e-6)


class _Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: Any
    start: Any
    end: Any


@implements("Resize", since=11)
@in_float32
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    plan = _axes(x, roi if cropping else None, scales, sizes, axes, keep_aspect_ratio_policy)
    y = x if mode == "nearest" or x.dtype.kind == "f" else x.astype(np.float64)
    outside = []
    # The last axis is the slowest to gather along, so it goes when the tensor is smallest.
    for axis in sorted(
        plan, key=lambda a: (a.new > a.old, -a.number if a.new > a.old else a.number)
    ):
        if axis.new == axis.old and axis.scale == 1 and (axis.start, axis.end) == (0, 1):
            continue
        places = _source_places(axis, coordinate_transformation_mode)
        if mode == "nearest":
            y = y.take(_nearest(places, nearest_mode, axis).clip(0, axis.old - 1), axis.number)
        else:
            stretch = min(float(axis.scale), 1.0) if antialias else 1.0
            taps, weights = filter_taps(places, mode, stretch, cubic_coeff_a)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < axis.old)
            if exclude_outside or antialias:
                weights /= weights.sum(0)
            y = blend(y, axis.number, taps.clip(0, axis.old - 1), weights)
        if cropping:
            outside.append(along(axis.number, (places < 0) | (places > axis.old - 1)))
    for index in outside:
        y[index] = extrapolation_value
    if y.dtype == x.dtype:
        return y
    return np.rint(y).clip(*limits_of(x.dtype)).astype(x.dtype)


@implements("Resize", "Upsample", since=7)
def upsample(x: Array, scales: Any, *, mode: str) -> Array:
    return resize(
        x,
        None,
        np.asarray(scales, FLOAT32),
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="",
    )


def _axes(
    x: Array,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    axes: Sequence[int],
    policy: str,
) -> list[_Axis]:
    """Sizes and places are worked out in float32, so that ties fall as in onnxruntime."""
    chosen = [axis_of(axis, x.ndim) for axis in axes] or list(range(x.ndim))
    old = np.array([x.shape[axis] for axis in chosen], FLOAT32)
    given = sizes if sizes is not None and sizes.size else scales
    if given is None or given.shape != old.shape:
        raise ValueError(f"it needs scales or sizes with {len(chosen)} entries")
    if given is scales:
        if not (given > 0).all():
            raise ValueError("its scales must be above 0")
        factors, new = given, ints((old * given).astype(np.int64))
    else:
        factors, new = np.where(old > 0, given.astype(FLOAT32) / old, 1), ints(given)
        if policy != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            new = ints(np.floor(factors * old + 0.5).astype(np.int64))
    bounds = [[0] * len(old), [1] * len(old)] if roi is None else roi.astype(FLOAT32).reshape(2, -1)
    return [
        _Axis(axis, x.shape[axis], *rest)
        for axis, *rest in zip(chosen, new, factors, *bounds, strict=True)
    ]


def _source_places(axis: _Axis, mode: str) -> Any:
    """Where in the input each output entry lies."""
    at, last = np.arange(axis.new, dtype=FLOAT32), axis.old - 1
    match mode:
        case "asymmetric":
            return at / axis.scale
        case "align_corners":
            return at * last / max(axis.new - 1, 1)
        case "pytorch_half_pixel" if axis.new == 1:
            return at
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) / axis.scale - 0.5
        case "half_pixel_symmetric":
            offset = axis.old / 2 * (1 - axis.new / (axis.scale * axis.old))
            return (offset + (at.astype(np.float64) + 0.5) / axis.scale - 0.5).astype(FLOAT32)
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / axis.scale
        case "tf_crop_and_resize" if axis.new == 1:
            return at + 0.5 * (axis.start + axis.end) * last
        case "tf_crop_and_resize":
            return axis.start * last + at * (axis.end - axis.start) * last / (axis.new - 1)
    raise ValueError(f"it has no coordinate_transformation_mode {mode!r}")


def _nearest(places: Array, mode: str, axis: _Axis) -> Any:
    rounding = {
        "round_prefer_floor": lambda: np.ceil(places - _TIE),
        "round_prefer_ceil": lambda: np.floor(places + _TIE),
        "floor": lambda: np.floor(places),
        "ceil": lambda: np.ceil(places),
        "": lambda: np.ceil(places) if axis.scale < 1 else np.floor(places),  # before opset 11
    }
    if mode not in rounding:
        raise ValueError(f"it has no nearest_mode {mode!r}")
    return rounding[mode]().astype(np.intp)


def filter_taps(places: Array, mode: str, stretch: float = 1, a: float = 0) -> tuple[Array, Array]:
    """The inputs that each output reads and their weights, both [taps, outputs]."""
    if mode not in ("linear", "bilinear", "cubic"):
        raise ValueError(f"it has no mode {mode!r}")
    reach = math.ceil((2 if mode == "cubic" else 1) / stretch)
    taps = np.floor(places).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(taps - places) * stretch
    if mode != "cubic":
        return taps, np.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return taps, np.where(d <= 1, near, np.where(d < 2, far, 0))


def blend(x: Array, axis: int, taps: Array, weights: Array) -> Any:
    """The weighted sums of entries along one axis."""
    weights = weights.astype(x.dtype).reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
    total = x.take(taps[0], axis)
    total *= weights[0]
    for tap, weight in zip(taps[1:], weights[1:], strict=True):
        term = x.take(tap, axis)
        term *= weight
        total += term
    return total
