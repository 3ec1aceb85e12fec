"""Where a batch is in each value, while a graph that froze its size is being freed."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ..builder.handle import Handle
from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.graph import Graph, Value, all_values
from ..rewriting.base import Miss
from ..rewriting.rewrite import Rewrite
from ..support.errors import quote
from .kit import dims_of

_OWN_COPY = 1 << 30  # the graph may use the batch's name already, for another size


def quotient(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    """a / b where that leaves nothing over, and else None."""
    found = dims.floordiv(a, b)
    return found if found is not None and dims.mul(found, b) == a else None


class Batch:
    """A Reshape may merge the batch with other axes. Such an axis is [outer, batch, inner]."""

    def __init__(
        self, graph: Graph, name: str, size: int, port: tuple[int, int], may_have_moved: bool
    ) -> None:
        self.symbol, self.size = dims.named(name, _OWN_COPY), size
        self._port = port  # the id of an input that has the batch, and its axis
        self._frozen = {value.id: value.dims for value in all_values(graph)}
        self.may_have_moved = may_have_moved  # whether a Reshape may stand for a Transpose
        self.outer: dict[int, MaybeDim] = {}  # by value id, where it is not 1

    def is_in(self, size: MaybeDim) -> bool:
        return self.symbol in dims.symbols_in(size)

    def axes(self, value: Value) -> list[int]:
        return [axis for axis, size in enumerate(value.dims or ()) if self.is_in(size)]

    def axis(self, value: Value) -> int | None:
        return next(iter(self.axes(value)), None)

    def may_be_unit_axis(self, value: Value) -> bool:
        """Whether a batch of 1 is merged into the first long axis, behind axes of size 1."""
        axis, sizes = self.axis(value), value.dims or ()
        if self.size > 1 or not axis:
            return False
        return sizes[axis] != self.symbol and set(sizes[:axis]) == {1}

    def reaches(self, value: Value) -> bool:
        """Whether its shape or its entries hold the batch's size."""
        return any(map(self.is_in, (*(value.dims or ()), *(value.type.data or ()))))

    def frozen_dims(self, value: Value) -> tuple[MaybeDim, ...]:
        if (found := self._frozen.get(value.id)) is None:
            raise Miss(f"the shape of {quote(value.name)} is not known")
        return found

    def when_frozen(self, size: MaybeDim) -> MaybeDim:
        return dims.substitute(size, {cast(str, self.symbol): self.size})

    def entries_before(self, value: Value) -> MaybeDim:
        """The product of all the sizes that are further out than the batch. A Reshape keeps it."""
        return dims.mul(
            dims.product(dims_of(value)[: self.axis(value)]), self.outer.get(value.id, 1)
        )

    def count(self, b: Rewrite) -> Handle:
        """The batch's size in a run, as a vector of one entry."""
        return b.Gather(b.Shape(b.editor.value(self._port[0])), np.array([self._port[1]]))


def vector(b: Rewrite, sizes: list[Any]) -> Any:
    """A shape of numbers and of vectors of one entry."""
    if all(isinstance(size, int) for size in sizes):
        return np.array(sizes, np.int64)
    runs: list[Any] = []
    for size in sizes:
        if isinstance(size, int) and runs and isinstance(runs[-1], list):
            runs[-1].append(size)
        else:
            runs.append([size] if isinstance(size, int) else size)
    return b.Concat(*(np.array(r, np.int64) if isinstance(r, list) else r for r in runs), axis=0)
