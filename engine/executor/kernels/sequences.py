"""Sequences, which are lists, and optionals, which are their element or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.types import Array
from .table import along, axis_of, implements, ints


@implements("SequenceEmpty")
def sequence_empty(*, dtype: int = 0) -> list[Array]:
    return []


@implements("SequenceConstruct")
def sequence_construct(*items: Array) -> list[Array]:
    return list(items)


@implements("SequenceLength")
def sequence_length(items: list[Array]) -> Array:
    return np.array(len(items), np.int64)


@implements("SequenceAt")
def sequence_at(items: list[Array], position: Array) -> Array:
    return items[_place(position, items, len(items) - 1)]


@implements("SequenceInsert")
def sequence_insert(items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    place = len(items) if position is None else _place(position, items, len(items))
    return [*items[:place], item, *items[place:]]


@implements("SequenceErase")
def sequence_erase(items: list[Array], position: Array | None = None) -> list[Array]:
    place = _place(np.array(-1) if position is None else position, items, len(items) - 1)
    return [*items[:place], *items[place + 1 :]]


def _place(position: Array, items: list[Array], last: int) -> int:
    place = int(position.item())
    if not -len(items) <= place <= last:
        raise IndexError(f"position {place} is outside a sequence of {len(items)}")
    return place + len(items) if place < 0 else place


@implements("ConcatFromSequence")
def concat_from_sequence(items: list[Array], *, axis: int, new_axis: int) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


@implements("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    if split is not None and split.ndim:
        return cut(x, ints(split), axis)
    if split is None and not keepdims:
        return [x[(*along(axis, index), ...)] for index in range(x.shape[axis])]
    size = 1 if split is None else int(split)
    if size < 1:
        raise ValueError(f"it cannot split into parts of {size}")
    return [x[along(axis, slice(start, start + size))] for start in range(0, x.shape[axis], size)]


def cut(x: Array, sizes: list[int], axis: int) -> list[Array]:
    """Consecutive parts of `x` with these sizes along `axis`."""
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"parts of {sizes} do not make up the {x.shape[axis]} entries of the axis")
    parts, start = [], 0
    for size in sizes:
        parts.append(x[along(axis, slice(start, start + size))])
        start += size
    return parts


@implements("Optional")
def optional(element: Any = None, *, type: object = None) -> Any:
    return element


@implements("Identity")
def identity(x: Any) -> Any:
    return x


@implements("OptionalHasElement")
def optional_has_element(element: Any = None) -> Array:
    return np.array(element is not None)


@implements("OptionalGetElement")
def optional_get_element(element: Any) -> Any:
    if element is None:
        raise ValueError("the optional is empty")
    return element
