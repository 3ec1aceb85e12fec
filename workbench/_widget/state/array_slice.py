"""Which two-dimensional slice of an array is looked at, and which entry of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...engine.ir.types import Array, shape_text
from ...engine.support.errors import WorkbenchError, quote
from .fields import read_literal

Index = tuple[int, ...]

PAGE = 12  # rows, and columns, of numbers shown at once


@dataclass(frozen=True)
class Slice:
    shape: Index
    axes: Index  # those that run down and across. A vector has only the second
    entry: Index  # the slice, and its page of numbers, are those that hold it
    marked: bool = False  # whether the entry was asked for

    @staticmethod
    def first(shape: Index) -> Slice:
        return Slice(shape, tuple(range(len(shape)))[-2:], (0,) * len(shape))

    def of(self, array: Array) -> Array:
        if array.ndim < 2:
            return array.reshape(1, -1)
        fixed = tuple(index for axis, index in enumerate(self.entry) if axis not in self.axes)
        return np.asarray(np.moveaxis(array, self.axes, (-2, -1))[fixed])

    @property
    def place(self) -> tuple[int, int]:
        """The entry's row and column."""
        *_, row, column = 0, 0, *(self.entry[axis] for axis in self.axes)
        return row, column

    def index_at(self, row: int, column: int) -> Index:
        shown = dict(zip(reversed(self.axes), (column, row), strict=False))
        return tuple(shown.get(axis, index) for axis, index in enumerate(self.entry))

    def going_to(self, entry: Index, marked: bool = True) -> Slice:
        inside = (max(min(i, size - 1), 0) for i, size in zip(entry, self.shape, strict=True))
        return replace(self, entry=tuple(inside), marked=marked)

    def at(self, axis: int, index: int) -> Slice:
        return self.going_to((*self.entry[:axis], index, *self.entry[axis + 1 :]), self.marked)

    def turned(self, down: int, across: int) -> Slice:
        """By so many pages."""
        row, column = self.place
        return self.going_to(self.index_at(row + down * PAGE, column + across * PAGE), False)

    def showing(self, side: int, axis: int) -> Slice:
        """With `axis` as the rows (side 0) or the columns (1). If it was the other, they swap."""
        axes = list(self.axes)
        if axes[1 - side] == axis:
            axes[1 - side] = axes[side]
        axes[side] = axis
        return replace(self, axes=tuple(axes))

    def going_to_typed(self, text: str) -> Slice:
        """Too few indices are those of the last axes. A negative one counts from the end."""
        typed = read_literal(text, "The index")
        given = typed if isinstance(typed, list) else [typed]
        entry = (*self.entry[: max(len(self.shape) - len(given), 0)], *given)
        pairs = list(zip(entry, self.shape, strict=False))
        if len(entry) > len(pairs) or not all(type(i) is int and -n <= i < n for i, n in pairs):
            raise WorkbenchError(f"{quote(text)} is no index of {shape_text(self.shape)}.")
        return self.going_to(tuple(index % size for index, size in pairs))


class Slices(dict[Index, Slice]):
    """One for each shape, so that a value and its neighbours are seen at the same place."""

    def __missing__(self, shape: Index) -> Slice:
        return Slice.first(shape)

    def keep(self, chosen: Slice) -> None:
        self[chosen.shape] = chosen
