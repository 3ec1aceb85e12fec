"""Which two-dimensional slice of an array is looked at."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...engine.ir.types import Array


@dataclass(frozen=True)
class Slice:
    """It suits any array: what does not fit one falls back to its last two axes, at index 0."""

    rows: int = -2
    columns: int = -1
    indices: tuple[tuple[int, int], ...] = ()  # of (axis, index)

    def axes(self, rank: int) -> tuple[int, int]:
        """The axes that run down and across, for a rank of 2 or more."""
        rows, columns = self.rows, self.columns
        fits = min(rows, columns) >= 0 and max(rows, columns) < rank
        return (rows, columns) if fits else (rank - 2, rank - 1)

    def index(self, axis: int, size: int) -> int:
        return max(min(dict(self.indices).get(axis, 0), size - 1), 0)

    def of(self, array: Array) -> Array:
        if array.ndim < 2:
            return array.reshape(1, -1)
        shown = self.axes(array.ndim)
        fixed = [self.index(axis, n) for axis, n in enumerate(array.shape) if axis not in shown]
        return np.asarray(np.moveaxis(array, shown, (-2, -1))[tuple(fixed)])

    def at(self, axis: int, index: int) -> Slice:
        return replace(self, indices=tuple({**dict(self.indices), axis: index}.items()))

    def showing(self, side: int, axis: int, rank: int) -> Slice:
        """With `axis` as the rows (side 0) or the columns (1). If it was the other, they swap."""
        axes = list(self.axes(rank))
        if axes[1 - side] == axis:
            axes[1 - side] = axes[side]
        axes[side] = axis
        return replace(self, rows=axes[0], columns=axes[1])
