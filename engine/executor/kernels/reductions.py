"""Reductions along axes, and running sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.types import Array
from .table import FLOAT32, along, axis_of, implements, in_float32, ints

_Axes = tuple[int, ...]

# numpy's reductions are slow to start on each row, so many short rows are reduced in other ways.
# A dot product, with its many running sums, is as accurate as pairwise summation up to this length.
_SHORT_ROW = 1024
_MANY_ROWS = 64
_ONES = np.ones(_SHORT_ROW, FLOAT32)


def _along_short_rows(x: Array, axes: _Axes) -> bool:
    if axes != (x.ndim - 1,) or x.dtype != FLOAT32 or not x.flags.c_contiguous:
        return False
    return bool(0 < x.shape[-1] <= _SHORT_ROW and x.size >= _MANY_ROWS * x.shape[-1])


def total(x: Array, axes: _Axes) -> Any:
    """The sum along `axes`, which are kept."""
    if _along_short_rows(x, axes):
        return np.vecdot(x, _ONES[: x.shape[-1]])[..., None]
    return np.add.reduce(x, axes, keepdims=True)


def average(x: Array, axes: _Axes) -> Any:
    """The spec leaves the mean of nothing open; it is 0, as in onnxruntime."""
    return total(x, axes) / (math.prod(x.shape[axis] for axis in axes) or 1)


def _limits(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def largest(x: Array, axes: _Axes) -> Any:
    if _along_short_rows(x, axes):  # argmax stops at a NaN, so NaN still wins
        places = x.argmax(-1, keepdims=True)
        return x.take(places + np.arange(0, x.size, x.shape[-1]).reshape(places.shape))
    return np.maximum.reduce(x, axes, keepdims=True, initial=_limits(x)[0])


def _log_sum_exp(x: Array, axes: _Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    top = largest(x, axes)
    shift = np.where(np.isfinite(top), top, 0)
    return np.log(total(np.exp(x - shift), axes)) + shift


_REDUCERS: dict[str, Callable[[Array, _Axes], Any]] = {
    "ReduceL1": lambda x, axes: total(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(np.square(x), axes)),
    "ReduceLogSum": lambda x, axes: np.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": largest,
    "ReduceMean": average,
    "ReduceMin": lambda x, axes: np.minimum.reduce(x, axes, keepdims=True, initial=_limits(x)[1]),
    "ReduceProd": lambda x, axes: np.multiply.reduce(x, axes, keepdims=True),
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(np.square(x), axes),
}


def _reduction(reducer: Callable[[Array, _Axes], Any]) -> Callable[..., Array]:
    @in_float32
    def kernel(
        x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Array:
        chosen = () if axes is None else tuple({axis_of(axis, x.ndim) for axis in ints(axes)})
        if not (chosen or noop_with_empty_axes):
            chosen = tuple(range(x.ndim))
        reduced = np.asarray(reducer(x, chosen)).astype(x.dtype, copy=False)
        return reduced if keepdims else reduced.squeeze(chosen)

    return kernel


for _op, _reducer in _REDUCERS.items():
    implements(_op)(_reduction(_reducer))


@implements("GlobalAveragePool")
@in_float32
def global_average_pool(x: Array) -> Any:
    return average(x, tuple(range(2, x.ndim)))


@implements("GlobalMaxPool")
@in_float32
def global_max_pool(x: Array) -> Any:
    return largest(x, tuple(range(2, x.ndim)))


@implements("GlobalLpPool")
@in_float32
def global_lp_pool(x: Array, *, p: float) -> Any:
    return total(np.abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)


@implements("CumSum")
@in_float32
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Any:
    place = axis_of(axis.item(), x.ndim)
    direction = along(place, slice(None, None, -1 if reverse else 1))
    if not exclusive:
        return x[direction].cumsum(place, x.dtype)[direction]
    sums = np.zeros(x.shape, x.dtype)
    sums[along(place, slice(1, None))] = x[direction][along(place, slice(-1))].cumsum(place)
    return sums[direction]
