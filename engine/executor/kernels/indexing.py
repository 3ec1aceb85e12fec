"""Ops that pick entries by index, or put them there."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.types import Array
from .table import along, axis_of, implements, widen

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
}


@implements("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    if indices.ndim == 0:
        return x[(*along(axis_of(axis, x.ndim), indices.item()), ...)]
    return x.take(indices, axis)


@implements("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Any:
    return x[_element_index(x, indices, axis)]


@implements("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims] if batch_dims else ()
    return x[(*batches, *_columns(indices))]


@implements("ScatterElements", "Scatter")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Any:
    return _scatter(x, _element_index(x, indices, axis), updates, reduction)


@implements("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Any:
    if indices.shape[-1] == 0:
        return NotImplemented
    if updates.shape != (wanted := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise ValueError(f"its updates need the shape {list(wanted)}")
    return _scatter(x, _columns(indices), updates, reduction)


def _columns(indices: Array) -> tuple[Array, ...]:
    return tuple(indices[..., column] for column in range(indices.shape[-1]))


def _element_index(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise ValueError("its indices need the rank of its data")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _scatter(x: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Any:
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction in _REDUCTIONS:
        _REDUCTIONS[reduction].at(result, index, updates)
    else:
        return NotImplemented
    return result


@implements("NonZero")
def non_zero(x: Array) -> Array:
    found = x != "" if x.dtype.kind == "O" else x
    if x.ndim == 0:
        return np.empty((0, int(bool(found))), np.int64)
    return np.array(np.nonzero(found), np.int64)


@implements("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    """Indices and a depth that are floats are truncated first."""
    count, places = int(depth.item()), indices.astype(np.int64)
    hot = np.where(places < 0, places + count, places)[..., None] == np.arange(count)
    return np.asarray(values.take(np.moveaxis(hot, -1, axis).astype(np.intp)))


@implements("TopK")
def top_k(x: Array, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    axis, count, keys = axis_of(axis, x.ndim), np.asarray(k).item(), widen(x)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} entries")
    if largest:  # of equal entries the first wins, so a reversed ascending order will not do
        keys = -keys if keys.dtype.kind == "f" else ~keys
    if keys.size == keys.shape[axis] > 1024 and count:  # one long row: sort only the contenders
        row = keys.reshape(-1)
        near = np.flatnonzero(~(row > np.partition(row, count - 1)[count - 1]))
        order = near[np.argsort(row[near], kind="stable")[:count]]
        order = order.reshape(np.minimum(x.shape, count))
    else:
        order = np.argsort(keys, axis, kind="stable")[along(axis, slice(count))]
    return np.take_along_axis(x, order, axis), order.astype(np.int64)
