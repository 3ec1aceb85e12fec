"""Index tensors that count along their axes, and the triangles that comparing them gives.

Exporters build masks from Ranges: they add and broadcast them, look entries up by them, and
compare them. Knowing what such a tensor holds lets one rule serve all the ways to write it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..ir.traits import BINARY_OPS, RESHAPING_OPS, UNARY_OPS
from ..ir.types import Array
from ..rewriting.rewrite import Rewrite
from .foldable import folded
from .kit import filling_of, producer_if, without_ones

_MAX_DEPTH = 10
_MOST_ENTRIES = 1 << 24  # of a constant that is looked through


class Ramp(NamedTuple):
    """Entry [i, j, ...] is start + i·steps[0] + j·steps[1] + ..."""

    start: MaybeDim
    steps: tuple[MaybeDim, ...]
    ranges: tuple[Value | None, ...]  # for each axis that counts, the Range that it comes from

    def on_axes(self, rank: int, axes: list[int], own: list[int]) -> Ramp:
        """With its axes `own` moved to `axes`. All the others have one entry, or repeat it."""
        moved = dict(zip(axes, own, strict=True))
        steps = tuple(self.steps[moved[a]] if a in moved else 0 for a in range(rank))
        ranges = tuple(self.ranges[moved[a]] if a in moved else None for a in range(rank))
        return Ramp(self.start, steps, ranges)


def ramp_of(b: Rewrite, value: Value, depth: int = 0) -> Ramp | None:
    if value.dtype not in (np.int32, np.int64) or value.dims is None or depth > _MAX_DEPTH:
        return None
    rank, data = len(value.dims), value.type.data
    if data is not None and len(data) == 1 and data[0] is not None:
        return Ramp(data[0], (0,) * rank, (None,) * rank)
    if value.is_constant:
        return constant_ramp(value.array)
    node = producer_if(b, value, "Range", "Cast", "Expand", "Add", "Sub", "Mul", *RESHAPING_OPS)
    if node is None:
        return None
    if node.op == "Range":
        start, _, step = ((x.type.data or [None])[0] for x in node.inputs)
        return None if None in (start, step) else Ramp(start, (step,), (value,))
    operands = node.inputs if node.op in BINARY_OPS else node.inputs[:1]
    ramps = [_placed(node, x, ramp_of(b, x, depth + 1)) for x in operands]
    found = [ramp for ramp in ramps if ramp is not None]
    if len(found) < len(ramps):
        return None
    return combined(node.op, *found) if len(found) == 2 else found[0]


def constant_ramp(array: Array | None) -> Ramp | None:
    if array is None or not 0 < array.size <= _MOST_ENTRIES:
        return None
    start = int(array.flat[0])
    nexts = (np.moveaxis(array, axis, 0)[:2][-1].flat[0] for axis in range(array.ndim))
    steps = tuple(int(entry) - start for entry in nexts)
    grid = np.ix_(*(np.arange(n) * step for n, step in zip(array.shape, steps, strict=True)))
    if not np.all(array == start + sum(grid)):
        return None
    return Ramp(start, steps, (None,) * array.ndim)


def _placed(node: Node, x: Value, ramp: Ramp | None) -> Ramp | None:
    """An operand's ramp, on the axes of the node's result."""
    old, new = x.dims, node.output.dims
    if ramp is None or old is None or new is None:
        return None
    if node.op in RESHAPING_OPS:
        own, axes = ([a for a, size in enumerate(sizes) if size != 1] for sizes in (old, new))
        return ramp.on_axes(len(new), axes, own) if without_ones(old) == without_ones(new) else None
    own = [axis for axis, step in enumerate(ramp.steps) if step != 0]
    axes = [axis + len(new) - len(old) for axis in own]
    # An axis of another size than the result's may have size 1 in a run, and then not count.
    is_whole = all(old[a] == new[c] for a, c in zip(own, axes, strict=True))
    return ramp.on_axes(len(new), axes, own) if is_whole else None


def combined(op: str, left: Ramp, right: Ramp) -> Ramp | None:
    """The Add, Sub or Mul of two ramps on the same axes."""
    ranges = tuple(a or c for a, c in zip(left.ranges, right.ranges, strict=True))
    if op != "Mul":
        join = dims.add if op == "Add" else dims.sub
        return Ramp(
            join(left.start, right.start), tuple(map(join, left.steps, right.steps)), ranges
        )
    for ramp, factor in ((left, right), (right, left)):
        if not any(factor.steps):
            steps = tuple(dims.mul(step, factor.start) for step in ramp.steps)
            return Ramp(dims.mul(ramp.start, factor.start), steps, ranges)
    return None


class Triangle(NamedTuple):
    """On the last two axes, entry [i, j] is `sides[0]` if j ≤ i + offset, and else `sides[1]`."""

    offset: MaybeDim
    sides: Array


# For a comparison of j - i with a bound: the offset's distance from it, and what holds below.
_COMPARISONS = {
    "LessOrEqual": (0, True),
    "Less": (-1, True),
    "Greater": (0, False),
    "GreaterOrEqual": (-1, False),
}


def triangle_of(b: Rewrite, value: Value, depth: int = 0) -> Triangle | None:
    if (value.rank or 0) < 2 or depth > _MAX_DEPTH:
        return None
    if value.array is not None:
        return _constant_triangle(value.array)
    node = b.producer(value)
    if node is None or node.problem:
        return None
    if node.op == "Trilu":
        return _cut_triangle(b, node)
    if node.op == "Slice":
        return _corner(node, triangle_of(b, node.inputs[0], depth + 1))
    if node.op in _COMPARISONS and (found := _compared(b, node)):
        return found
    if node.op in RESHAPING_OPS or node.op == "Expand":
        x = node.inputs[0]
        return triangle_of(b, x, depth + 1) if _same_square(x, value) else None
    is_entrywise = node.op in UNARY_OPS or node.op in BINARY_OPS or node.op == "Where"
    return _mapped(b, node, depth) if is_entrywise else None


def _same_square(x: Value, y: Value) -> bool:
    """A table that is cut to min(n, 1024) rows broadcasts to n rows only by having them.

    One that is cut to min(n, 1) is simply repeated.
    """
    if x.dims is None or y.dims is None or len(x.dims) < 2:
        return False
    pairs = zip(x.dims[-2:], y.dims[-2:], strict=True)
    return all(
        a == c or (a and c and dims.is_capped(a, c) and a != dims.minimum(c, 1)) for a, c in pairs
    )


def _corner(cut: Node, whole: Triangle | None) -> Triangle | None:
    """The top left corner of a triangle, as in `mask[:n, :n]`, is such a triangle too."""
    starts, steps = (cut.input(index).type.data for index in (1, 4))
    is_corner = starts is not None and set(starts) == {0}
    return whole if is_corner and (not cut.input(4) or set(steps or [0]) == {1}) else None


def _constant_triangle(array: Array) -> Triangle | None:
    if not 0 < array.size <= _MOST_ENTRIES:
        return None
    row = array.reshape(-1, array.shape[-1])[0]
    offset, sides = int((row == row[0]).sum()) - 1, row[[0, -1]]
    below = np.tri(array.shape[-2], array.shape[-1], offset, bool)
    return Triangle(offset, sides) if (array == np.where(below, *sides)).all() else None


def _cut_triangle(b: Rewrite, trilu: Node) -> Triangle | None:
    filling = filling_of(b, trilu.inputs[0])
    (offset,) = trilu.input(1).type.data or [None] if trilu.input(1) else [0]
    if filling is None or offset is None:
        return None
    sides = np.stack([filling, np.zeros_like(filling)])
    is_upper = b.attribute(trilu, "upper")
    return Triangle(dims.sub(offset, 1), sides[::-1]) if is_upper else Triangle(offset, sides)


def _compared(b: Rewrite, node: Node) -> Triangle | None:
    left, right = (_placed(node, x, ramp_of(b, x)) for x in node.inputs)
    gap = left and right and combined("Sub", left, right)
    if not gap or any(gap.steps[:-2]) or gap.steps[-2:] not in ((-1, 1), (1, -1)):
        return None
    shift, below = _COMPARISONS[node.op]
    if gap.steps[-1] == 1:  # the gap is start + (j - i)
        return Triangle(dims.sub(shift, gap.start), np.array([below, not below]))
    return Triangle(dims.sub(gap.start, shift + 1), np.array([not below, below]))


def _mapped(b: Rewrite, node: Node, depth: int) -> Triangle | None:
    """An entrywise op on one triangle, and on values that are the same all over."""
    operands = {x: filling_of(b, x) for x in node.reads}
    varying = [x for x, filling in operands.items() if filling is None]
    if len(varying) != 1 or not _same_square(varying[0], node.output):
        return None
    if (triangle := triangle_of(b, varying[0], depth + 1)) is None:
        return None
    operands[varying[0]] = triangle.sides
    sides = folded(node, [operands[x] for x in node.reads], b.header)
    return None if sides is None else triangle._replace(sides=sides)
