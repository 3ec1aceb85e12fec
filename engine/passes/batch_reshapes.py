"""Giving a Reshape with a frozen shape an axis for the batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder.handle import Handle, unwrap
from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Rewrite
from .batch import Batch, quotient, vector
from .kit import dims_of

Sizes = Sequence[MaybeDim]


def freed_reshape(b: Rewrite, node: Node, batch: Batch) -> Made:
    """For a Reshape, Flatten, Squeeze or Unsqueeze. None where it is right as it is."""
    x, axis = node.inputs[0], batch.axis(node.inputs[0])
    if axis is None or _follows_the_batch(node, axis, batch):
        return None
    frozen, before = list(batch.frozen_dims(node.output)), batch.entries_before(x)
    holders = [a for a in range(len(frozen)) if _can_hold(frozen, a, before, batch.size)]
    units = [a for a, size in enumerate(frozen) if size == batch.size]
    target = _likeliest(holders, units, axis, len(frozen))
    # A Transpose of an axis of size 1 moves no data, so an optimiser makes a Reshape of it.
    if batch.may_have_moved and target not in units and units and units[0] < len(frozen) - 1:
        return _transposed(b, x, frozen, units[0], target, batch)
    frozen[target] = dims.mul(quotient(frozen[target], batch.size), batch.symbol)
    return None if node.output.dims == tuple(frozen) else _reshaped(b, x, frozen, batch)


def _follows_the_batch(node: Node, axis: int, batch: Batch) -> bool:
    """A -1 may take in the batch by accident, so it does not count."""
    if node.op == "Unsqueeze" and batch.may_be_unit_axis(node.output):
        return False  # it undoes a Squeeze of the batch
    if node.op != "Reshape":
        return len(batch.axes(node.output)) == 1
    wanted = node.input(1).type.data or ()
    copies = wanted[axis : axis + 1] == (0,) and not node.attributes.get("allowzero")
    return (copies or any(map(batch.is_in, wanted))) and len(batch.axes(node.output)) == 1


def _can_hold(sizes: Sizes, axis: int, before: MaybeDim, size: int) -> bool:
    """Whether the batch lies within this axis, given how many entries come before it."""
    start, end = dims.product(sizes[:axis]), dims.product(sizes[: axis + 1])
    return None not in (quotient(before, start), quotient(end, dims.mul(before, size)))


def _likeliest(holders: list[int], units: list[int], old_axis: int, rank: int) -> int:
    """A batch of 1 fits on either side of a border between axes. The last axis holds features."""
    if not holders:
        raise Miss("it spreads the batch over several axes")
    if own := [axis for axis in holders if axis in units]:
        return old_axis if old_axis in own else own[0]
    return holders[-2] if holders[-1] == rank - 1 and len(holders) > 1 else holders[-1]


def _transposed(
    b: Rewrite, x: Value, frozen: Sizes, unit: int, holder: int, batch: Batch
) -> Handle:
    """The batch moves from within the axis `holder` to the axis `unit`."""
    outer = quotient(batch.entries_before(x), dims.product(frozen[:holder]))
    around = [size for size in (outer, batch.symbol, quotient(frozen[holder], outer)) if size != 1]
    # Each axis as the sizes that it is made of, with the batch where it is now.
    parts = [around if a == holder else [size] * (a != unit) for a, size in enumerate(frozen)]
    in_place = [size for part in parts for size in part]
    perm = [axis for axis, size in enumerate(in_place) if size != batch.symbol]
    earlier = sum(len(part) - (batch.symbol in part) for part in parts[:unit])
    perm.insert(earlier, in_place.index(batch.symbol))
    moved = b.Transpose(_reshaped(b, x, in_place, batch), perm=perm)
    wanted = [batch.symbol if axis == unit else size for axis, size in enumerate(frozen)]
    return _reshaped(b, unwrap(moved), wanted, batch)


def _reshaped(b: Rewrite, x: Value, sizes: Sizes, batch: Batch) -> Handle:
    """Its shape is a constant if 0 and one -1 can say it all."""
    if (old := dims_of(x)) == tuple(sizes):
        return b.wire(x)
    shape: list[Any] = [
        size if isinstance(size, int) else 0 if old[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(sizes)
    ]
    unknown = [axis for axis, entry in enumerate(shape) if entry == -1]
    for axis in list(unknown):
        times = quotient(sizes[axis], batch.symbol)
        if len(unknown) > 1 and sizes[axis] in old:
            shape[axis] = b.Gather(b.Shape(x), np.array([old.index(sizes[axis])]))
        elif len(unknown) > 1 and isinstance(times, int):
            shape[axis] = batch.count(b) * times if times > 1 else batch.count(b)
        else:
            continue
        unknown.remove(axis)
    b.require(len(unknown) < 2, "several of its sizes would be known only at run time")
    return b.Reshape(x, vector(b, shape))
