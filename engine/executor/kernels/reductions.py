"""Reductions along axes, and running sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.types import Array
from .table import along, axis_of, implements, in_float32, ints

_Axes = tuple[int, ...]


def total(x: Array, axes: _Axes) -> Any:
    """The sum along `axes`, which are kept."""
    return np.add.reduce(x, axes, keepdims=True)


def average(x: Array, axes: _Axes) -> Any:
    """The spec leaves the mean of nothing open; it is 0, as in onnxruntime."""
    return total(x, axes) / (math.prod(x.shape[axis] for axis in axes) or 1)


def _limits(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def _largest(x: Array, axes: _Axes) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=_limits(x)[0])


def _log_sum_exp(x: Array, axes: _Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    largest = _largest(x, axes)
    shift = np.where(np.isfinite(largest), largest, 0)
    return np.log(total(np.exp(x - shift), axes)) + shift


_REDUCERS: dict[str, Callable[[Array, _Axes], Any]] = {
    "ReduceL1": lambda x, axes: total(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(np.square(x), axes)),
    "ReduceLogSum": lambda x, axes: np.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _largest,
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
    return _largest(x, tuple(range(2, x.ndim)))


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
