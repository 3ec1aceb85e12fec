"""Gathers and scatters whose indices only count."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..builder.handle import Handle
from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..support.errors import quote
from .kit import dims_of, has_one_use, producer_if, same_shape, size_of, with_unit_axes
from .ramps import Ramp, constant_ramp, ramp_of

# How many entries are taken from the start of an axis, and the Range that counts them.
_Count = tuple[MaybeDim, Value | None]


@node_pass(
    "Gather",
    "GatherND",
    example="""(float[2,4] x) => (float[2,3] y)
        <int64[2,3,2] pairs = {0, 0, 0, 1, 0, 2, 1, 0, 1, 1, 1, 2}> { y = GatherND(x, pairs) }""",
)
def simplify_prefix_gathers(b: Rewrite, node: Node) -> Made:
    """A lookup by indices that only count 0, 1, 2, ... takes the first entries of each axis.

    PyTorch writes `mask[batch_index, key_index]` so, with GatherND or by flattening the mask. An
    axis that is taken whole then needs no op, one of a fixed size a Slice, and any other a Gather
    by its Range alone.
    """
    x, indices = node.inputs
    if x.dims is None or node.output.dims is None:
        return None
    if node.op == "GatherND":
        counts = None if b.attribute(node, "batch_dims") else _counts_by_row(b, indices)
    elif (ramp := ramp_of(b, indices)) is None or not any(ramp.steps):
        return None
    elif matrix := _flattened(b, node):
        x, counts = matrix, _counts_when_flat(b, matrix, indices, ramp)
    else:
        counts = _counts(indices, {b.attribute(node, "axis") % len(dims_of(x)): ramp})
        if counts and not _takes_all(x, counts):
            return None  # it is as simple as it gets
    if counts is None:
        return None
    b.require(indices.is_constant or has_one_use(b.editor, indices), "its indices are shared")
    b.because(f"{node.label} takes the first entries of {quote(x.name)}, in order.")
    return with_unit_axes(b, _prefix(b, x, counts), node.output.dims)


def _takes_all(x: Value, counts: Mapping[int, _Count]) -> bool:
    return all(size == dims_of(x)[axis] for axis, (size, _) in counts.items())


def _flattened(b: Rewrite, gather: Node) -> Value | None:
    """The matrix whose entries the Gather picks, if they were laid out as one vector for it."""
    flat = gather.inputs[0]
    reshape = producer_if(b, flat, *RESHAPING_OPS)
    if reshape is None or reshape.inputs[0].rank != 2 or dims_of(flat)[1:] not in ((), (1,)):
        return None
    return reshape.inputs[0] if b.attribute(gather, "axis") in (0, -len(dims_of(flat))) else None


def _counts(indices: Value, ramps: Mapping[int, Ramp]) -> dict[int, _Count] | None:
    """For each axis of the data, how far its index counts. They must count in the data's order."""
    counts: dict[int, _Count] = {}
    counting = []
    for axis, ramp in ramps.items():
        own = [place for place, step in enumerate(ramp.steps) if step != 0]
        if ramp.start != 0 or [ramp.steps[place] for place in own] not in ([], [1]):
            return None
        counts[axis] = (dims_of(indices)[own[0]], ramp.ranges[own[0]]) if own else (1, None)
        counting += own
    rank = len(next(iter(ramps.values())).steps)
    varying = [place for place, size in enumerate(dims_of(indices)[:rank]) if size != 1]
    return counts if counting == varying else None


def _counts_by_row(b: Rewrite, indices: Value) -> dict[int, _Count] | None:
    """Each row of GatherND's indices holds one index for each of the first axes."""
    if not indices.rank or not isinstance(dims_of(indices)[-1], int):
        return None
    if indices.array is not None:
        ramps = [constant_ramp(part) for part in np.moveaxis(indices.array, -1, 0)]
    else:
        concat = producer_if(b, indices, "Concat")
        is_stack = concat and b.attribute(concat, "axis") in (-1, indices.rank - 1)
        parts = concat.inputs if concat and is_stack else [indices]
        if len(parts) != size_of(indices, -1):
            return None
        found = (ramp_of(b, part) if dims_of(part)[-1] == 1 else None for part in parts)
        ramps = [ramp and Ramp(ramp.start, ramp.steps[:-1], ramp.ranges[:-1]) for ramp in found]
    known = {axis: ramp for axis, ramp in enumerate(ramps) if ramp is not None}
    return _counts(indices, known) if known and len(known) == len(ramps) else None


def _counts_when_flat(
    b: Rewrite, matrix: Value, indices: Value, ramp: Ramp
) -> dict[int, _Count] | None:
    """The index is row · width + column."""
    height, width = dims_of(matrix)
    if ramp.start != 0 or width == 1 or not set(ramp.steps) <= {0, 1, width}:
        return None
    ramps = {
        axis: ramp._replace(steps=tuple(int(step == stride) for step in ramp.steps))
        for axis, stride in enumerate((width, 1))
    }
    if (counts := _counts(indices, ramps)) is not None:
        # A column beyond the width reads on into the next row. From the last row that fails.
        (rows, _), (columns, _) = counts.values()
        fits = dims.is_nonnegative(dims.sub(width, columns))
        b.require(fits or dims.by_name(rows) == dims.by_name(height), "it may read across rows")
    return counts


def _prefix(b: Rewrite, x: Value, counts: Mapping[int, _Count]) -> Handle:
    """A Slice would stop at the end of an axis, and so would leave its result's size in doubt."""
    result, ends = b.wire(x), dict[int, int]()
    for axis, (count, line) in counts.items():
        size = dims_of(x)[axis]
        if count == size:
            continue
        if isinstance(count, int) and isinstance(size, int):
            b.require(count < size, "an index is out of range")
            ends[axis] = count
        elif isinstance(count, int):
            result = b.Gather(result, np.arange(count), axis=axis)
        else:
            counting = line and ramp_of(b, line)
            b.require(counting and counting[:2] == (0, (1,)), "its Range does not count from 0")
            result = b.Gather(result, line, axis=axis)
    if not ends:
        return result
    return b.Slice(result, starts=[0] * len(ends), ends=list(ends.values()), axes=list(ends))


@node_pass(
    "ScatterND",
    example="""(float[2,3] x, float[2,3] updates) => (float[2,3] y) <int64[2,1] rows = {0, 1}> {
        written = ScatterND(x, rows, updates)
        y = Relu(written)
    }""",
)
def whole_scatter_elimination(b: Rewrite, node: Node) -> Made:
    """A ScatterND that overwrites every entry in order, as `x[:] = new` does, is its updates."""
    x, indices, updates = node.inputs
    counts = _counts_by_row(b, indices) if x.dims is not None else None
    if counts is None or not _takes_all(x, counts):
        return None
    b.require(node.attributes.get("reduction", "none") == "none", "it keeps the old entries too")
    b.require(same_shape(x, updates), f"the updates, {updates.type}, are not shaped like the data")
    return updates
