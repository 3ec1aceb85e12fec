"""Operands that were made for a frozen batch: shapes, bounds, and constants with a row for each."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import unwrap
from ..executor.running import compute
from ..ir.graph import Node, Value, needed_nodes, values_read
from ..ir.traits import BROADCASTING_OPS, RECURRENT_OPS
from ..ir.types import Array
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Operand, Rewrite
from ..shapes.layout import ENDLESS
from ..support.errors import quote
from .batch import Batch, quotient, vector
from .batch_indices import indexes_the_batch, own_rows
from .kit import dims_of, producer_if, size_of
from .slices import cuts_of


def with_free_operands(b: Rewrite, node: Node, batch: Batch) -> Made:
    """The node on operands that follow the batch. None where it needs no others."""
    x = next((value for value in node.inputs if batch.axes(value)), None)
    if x is None and node.op == "Expand":
        return _expanded_to_the_batch(b, node, batch)
    axis = None if x is None else batch.axis(x)
    if x is None or axis is None or node.bodies:
        return None
    inputs: list[Any] = list(node.inputs)
    if node.op in _SIZED and x is node.inputs[0]:
        _SIZED[node.op](b, node, inputs, axis, batch)
    for index, value in enumerate(node.inputs):
        if (
            value
            and not batch.reaches(value)
            and (own := _batch_axis_of(node, index, x, axis)) is not None
        ):
            broadcasts = node.op in _BROADCASTING or (node.op, index) == ("Attention", 3)
            inputs[index] = _for_each_sample(b, value, own, x, broadcasts, batch)
    if indexes_the_batch(node, batch):
        inputs[1] = _with_own_rows(b, node, unwrap(inputs[1]), batch)
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return None
    return b.copy(node, [None if isinstance(v, Value) and not v else v for v in inputs])


def _with_own_rows(b: Rewrite, node: Node, indices: Value, batch: Batch) -> Any:
    """A ScatterND's constant indices, as for y[:, :2] = ..., first get a row for each sample."""
    updates = node.input(2)
    if node.op == "ScatterND" and not batch.axes(indices) and batch.size == 1:
        axis = batch.axis(updates)
        if axis is not None and axis < len(dims_of(indices)) - 1:
            indices = unwrap(_for_each_sample(b, indices, axis, updates, False, batch))
    return own_rows(b, node, indices, batch)


def _expanded_to_the_batch(b: Rewrite, node: Node, batch: Batch) -> Made:
    """The shape follows the batch already, but what is expanded has a row for each sample."""
    x, shape = node.inputs
    for from_end, size in enumerate(reversed(shape.type.data or ()), 1):
        if size == batch.symbol and dims_of(x)[::-1][from_end - 1 : from_end] not in ((), (1,)):
            return b.copy(node, [_of_one_sample(b, x, len(dims_of(x)) - from_end, 1, batch), shape])
    return None


def _expand(b: Rewrite, node: Node, inputs: list[Any], axis: int, batch: Batch) -> None:
    shape, place = node.inputs[1], axis - len(dims_of(node.inputs[0]))
    wanted = shape.type.data or ()
    if -place <= len(wanted) and wanted[place] != 1 and not batch.is_in(wanted[place]):
        inputs[1] = _with_entry(b, shape, len(wanted) + place, np.array([1]))


def _resize(b: Rewrite, node: Node, inputs: list[Any], axis: int, batch: Batch) -> None:
    x, sizes = node.inputs[0], node.input(3)
    if sizes and not batch.reaches(sizes) and "axes" not in node.attributes:
        is_kept = (sizes.type.data or ())[axis : axis + 1] == (batch.when_frozen(dims_of(x)[axis]),)
        b.require(is_kept, "it resizes the batch")
        inputs[3] = _with_entry(b, sizes, axis, b.Gather(b.Shape(x), np.array([axis])))


def _slice(b: Rewrite, node: Node, inputs: list[Any], axis: int, batch: Batch) -> None:
    """An exporter writes x[:] with the size that it saw."""
    if node.output.dims and node.output.dims[axis] == dims_of(node.inputs[0])[axis]:
        return
    cuts, size = cuts_of(b, node), batch.when_frozen(dims_of(node.inputs[0])[axis])
    if cut := cuts.get(axis):
        is_whole = isinstance(size, int) and (cut.start, cut.step) == (0, 1) and cut.end >= size
        b.require(is_whole and node.input(2), "it takes a part of the batch")
        inputs[2] = [ENDLESS if other == axis else each.end for other, each in cuts.items()]


def _with_entry(b: Rewrite, shape: Value, place: int, entry: Any) -> Any:
    if shape.array is not None:
        numbers = shape.array.tolist()
        numbers[place] = entry.item() if isinstance(entry, np.ndarray) else entry
        return vector(b, numbers)
    return b.Where(np.arange(size_of(shape, 0)) == place, entry, shape)


_SIZED = {"Expand": _expand, "Resize": _resize, "Slice": _slice}
_BROADCASTING = BROADCASTING_OPS | {"Gemm", "MatMul", "PRelu"}


def _batch_axis_of(node: Node, index: int, x: Value, axis: int) -> int | None:
    """Which axis of this operand meets the batch, which `x` has on `axis`."""
    rank = node.inputs[index].rank or 0
    aligned = axis + rank - len(dims_of(x))
    if node.op in BROADCASTING_OPS or node.op == "PRelu":
        return aligned if aligned >= 0 else None
    if node.op in RECURRENT_OPS:
        return {4: 0, 5: 1, 6: 1}.get(index) if not node.attributes.get("layout") else None
    match node.op:
        case "MatMul":
            return aligned if 0 <= aligned < rank - 2 else None
        case "Gemm":
            return 0 if index == 2 and rank == 2 and x is node.inputs[0] else None
        case "Concat" | "GatherElements" | "ScatterElements":
            return axis if axis != node.attributes.get("axis", 0) % len(dims_of(x)) else None
        case "Attention":
            return 0 if index != 3 or rank == 4 else None
        case "RotaryEmbedding":
            return 0 if index == 3 or not node.input(3) else None
    return None


def _for_each_sample(
    b: Rewrite, value: Value, axis: int, x: Value, broadcasts: bool, batch: Batch
) -> Operand:
    """A class token, a first state or a mask that was made for the frozen batch, for any batch."""
    size = dims_of(value)[axis]
    if size == 1 and broadcasts:
        return value
    rows = quotient(size, batch.size)  # more than one where the batch is merged with the heads
    is_merged_alike = size in map(batch.when_frozen, dims_of(x)) and batch.outer.get(x.id, 1) == 1
    if not isinstance(rows, int) or (rows > 1 and not is_merged_alike):
        raise Miss(f"{value!r} does not fit a batch of any size")
    one = value if batch.size == 1 else _of_one_sample(b, value, axis, rows, batch)
    if rows == 1 and broadcasts:
        return one
    times = vector(b, [batch.count(b) if a == axis else 1 for a in range(len(dims_of(value)))])
    return b.Expand(one, times) if rows == 1 else b.Tile(one, times)


def _of_one_sample(b: Rewrite, value: Value, axis: int, rows: int, batch: Batch) -> Operand:
    if not _repeats_one_row(b, value, axis):
        entries = _fixed_entries(b, value, batch)
        first, *others = np.split(entries, size_of(value, axis) // rows, axis)
        is_same = all(np.array_equal(first, other) for other in others)
        b.require(is_same, f"the constant {value!r} differs from sample to sample")
        if value.is_constant:
            return b.weight(first, value.name)
    return b.Slice(value, starts=[0], ends=[rows], axes=[axis])


def _repeats_one_row(b: Rewrite, value: Value, axis: int) -> bool:
    maker = producer_if(b, value, "Expand", "ConstantOfShape")
    if maker is None or maker.op == "ConstantOfShape":
        return maker is not None
    from_end = len(dims_of(value)) - axis
    return dims_of(maker.inputs[0])[::-1][from_end - 1 : from_end] in ((), (1,))


def _fixed_entries(b: Rewrite, value: Value, batch: Batch) -> Array:
    if value.array is not None:
        return value.array
    graph = b.editor.graph()
    read = values_read(needed_nodes(graph.nodes, [value]), [value])
    for port in filter(read.__contains__, graph.inputs):
        b.require(not batch.axes(port), f"{value!r} keeps the size that it was exported with")
        raise Miss(f"{value!r} keeps its size, since {quote(port.name)} is not named in `axes`")
    array: Array = compute(graph, {}, [value], "numpy")[0]
    return array
