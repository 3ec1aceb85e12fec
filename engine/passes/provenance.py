"""Where each entry of a value comes from, through ops that only move or negate entries.

Exporters spell one rearrangement in many ways. Instead of a pattern for each, the entries of the
source are numbered, and the numbers are sent through the same ops. Two spellings mean the same if
the numbers end up in the same places.

Axes such as the batch have no fixed size. They are *carried*: no op on the way may touch them, and
the array of numbers has size 1 there.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..ir import dims
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS
from ..ir.types import Array
from ..rewriting.base import Miss
from ..rewriting.rewrite import Rewrite
from ..shapes.layout import is_disputed, slice_range
from ..support.errors import quote
from .kit import dims_of, entries, perm_of, producer_if, size_of
from .slices import cuts_of

REPEATING_OPS = RESHAPING_OPS | {"Concat", "Expand", "Gather", "Tile", "Transpose"}
TRACED_OPS = REPEATING_OPS | {"Neg", "Slice", "Split"}

_MOST_NODES = 48
_MOST_ENTRIES = 1 << 18

Axes = tuple[int, ...]


class Origin(NamedTuple):
    source: Value
    carried: Axes  # where the carried axes are in the source
    numbers: Array  # of the source's entries, from 1; negative for an entry that is negated

    def is_beside(self, other: Origin) -> bool:
        """Whether the numbers of the two mean the same entries."""
        return self.source is other.source and self.carried == other.carried


class Tracer:
    """Follows values back through `ops`. `nodes` are those that it went through."""

    def __init__(self, b: Rewrite, ops: Collection[str] = TRACED_OPS) -> None:
        self._b, self._ops = b, ops
        self._found: dict[tuple[Value, Axes], Origin] = {}
        self._left = _MOST_NODES
        self.nodes: set[Node] = set()

    def origin(self, value: Value, carried: Iterable[int]) -> Origin:
        """An axis of size 1 need not be carried, and so may come and go."""
        key = value, tuple(axis for axis in carried if dims_of(value)[axis] != 1)
        if key not in self._found:
            self._found[key] = self._traced(*key)
        return self._found[key]

    def _traced(self, value: Value, carried: Axes) -> Origin:
        shape = _shape_without(value, carried)
        if self._left > 0 and (node := producer_if(self._b, value, *self._ops)):
            self._left -= 1
            with suppress(Miss):
                found = self._through(node, value, carried)
                self.nodes.add(node)
                return found._replace(numbers=found.numbers.reshape(shape))
        return Origin(value, carried, np.arange(1, math.prod(shape) + 1).reshape(shape))

    def _through(self, node: Node, value: Value, carried: Axes) -> Origin:
        x = node.inputs[0]
        if node.op == "Concat":
            return self._joined(node, carried)
        found = self.origin(x, _axes_before(self._b, node, value, carried))
        return found._replace(numbers=_moved(self._b, node, value, found.numbers))

    def _joined(self, concat: Node, carried: Axes) -> Origin:
        axis = _axis_of(self._b, concat)
        self._b.require(axis not in carried, "it joins along a carried axis")
        first, *others = parts = [self.origin(x, carried) for x in concat.inputs]
        self._b.require(all(map(first.is_beside, others)), "its parts have different sources")
        return first._replace(numbers=np.concatenate([part.numbers for part in parts], axis))


def _shape_without(value: Value, carried: Axes) -> list[int]:
    shape = [1 if a in carried else size_of(value, a) for a in range(len(dims_of(value)))]
    if not 0 < math.prod(shape) <= _MOST_ENTRIES:
        raise Miss(f"{quote(value.name)} is empty, or too wide to follow entry by entry")
    return shape


def _axis_of(b: Rewrite, node: Node) -> int:
    axis = b.attribute(node, "axis")
    b.require(axis is not None, "it names no axis")
    return int(axis % len(dims_of(node.inputs[0])))


def _axes_before(b: Rewrite, node: Node, value: Value, carried: Axes) -> Axes:
    """Where the carried axes of the node's result are in its input."""
    old, new = dims_of(node.inputs[0]), dims_of(value)
    touched: Collection[int] = ()
    if node.op in RESHAPING_OPS:
        carried_in = tuple(_axis_before_reshape(old, new, axis) for axis in carried)
    elif node.op == "Transpose":
        carried_in = tuple((perm_of(node) or ())[axis] for axis in carried)
    elif node.op == "Gather":
        touched = [axis := _axis_of(b, node)]
        indices = range(axis, axis + entries(node.inputs[1]).ndim)
        b.require(set(indices).isdisjoint(carried), "it picks along a carried axis")
        carried_in = tuple(a if a < axis else a + len(old) - len(new) for a in carried)
    else:
        carried_in = tuple(axis + len(old) - len(new) for axis in carried)  # Expand may add axes
        touched = cuts_of(b, node) if node.op == "Slice" else ()
        touched = [_axis_of(b, node)] if node.op == "Split" else touched
    for before, after in zip(carried_in, carried, strict=True):
        is_whole = before >= 0 and before not in touched and old[before] == new[after]
        b.require(is_whole, "it changes a carried axis")
    return carried_in


def _axis_before_reshape(
    old: Sequence[dims.MaybeDim], new: Sequence[dims.MaybeDim], axis: int
) -> int:
    """An axis stays whole if it keeps its size, and as many entries come before it. Else -1."""
    wanted = new[axis], dims.product(new[:axis])
    return next((a for a, size in enumerate(old) if (size, dims.product(old[:a])) == wanted), -1)


def _moved(b: Rewrite, node: Node, value: Value, numbers: Array) -> Array:
    """What the node does to the numbers, up to a reshape."""
    match node.op:
        case "Neg":
            return -numbers
        case "Transpose":
            return numbers.transpose(perm_of(node))
        case "Gather":
            return _taken(b, numbers, entries(node.inputs[1]), _axis_of(b, node))
        case "Split":
            axis, index = _axis_of(b, node), node.outputs.index(value)
            start = sum(size_of(part, axis) for part in node.outputs[:index])
            return _taken(b, numbers, start + np.arange(size_of(value, axis)), axis)
        case "Slice":
            for axis, cut in cuts_of(b, node).items():
                b.require(not is_disputed(cut.end, cut.step), "runtimes disagree on it")
                numbers = _taken(b, numbers, np.array(slice_range(numbers.shape[axis], *cut)), axis)
        case "Expand" | "Tile":
            new = dims_of(value)
            old = (1,) * (len(new) - numbers.ndim) + dims_of(node.inputs[0])
            times = [dims.floordiv(a, c) if a != c else 1 for a, c in zip(new, old, strict=True)]
            return np.tile(numbers, dims.numbers(times))
    return numbers


def _taken(b: Rewrite, numbers: Array, indices: Array, axis: int) -> Array:
    size = numbers.shape[axis]
    b.require(((indices >= -size) & (indices < size)).all(), "an index is out of range")
    return np.take(numbers, indices.astype(np.intp), axis)
