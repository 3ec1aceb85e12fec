"""Neighbours that one op can do the work of."""

from __future__ import annotations

from ..ir.graph import Node, Value
from ..ir.traits import BINARY_OPS
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..shapes.arithmetic import broadcast_shapes
from ..shapes.call import Dims
from ..support.errors import plural, quote
from .kit import filling_of, has_one_use, producer_if, sole_producer_if


@node_pass(
    "Concat",
    example="""(float[2] a, float[3] b, float[4] c) => (float[9] y) {
        front = Concat<axis = 0>(a, b)
        y = Concat<axis = 0>(front, c)
    }""",
)
def merge_consecutive_concats(b: Rewrite, node: Node) -> Made:
    """A Concat takes in the Concats that feed it on the same axis, and leaves out empty inputs."""
    rank = node.output.rank
    if rank is None or node.output.type.data is not None or b.opset < 4:
        return None
    if _joins_its_reader(b, node, rank):
        return None  # the last of a chain takes in all the others at once
    axis, parts, waiting = b.attribute(node, "axis"), list[Value](), list(reversed(node.inputs))
    while waiting:
        value = waiting.pop()
        if (inner := producer_if(b, value, "Concat")) and _joins_its_reader(b, inner, rank):
            waiting += reversed(inner.inputs)
        elif value.dims is None or value.dims[axis] != 0:
            parts.append(value)
    if not parts or tuple(parts) == node.inputs:
        return None
    b.because(f"{node.label} can join {plural(len(parts), 'tensor')} directly.")
    return parts[0] if len(parts) == 1 else b.copy(node, parts)


def _joins_its_reader(b: Rewrite, concat: Node, rank: int) -> bool:
    if not has_one_use(b.editor, concat.output):
        return False
    (reader,) = b.readers(concat.output)
    if reader.op != "Concat" or reader.inputs.count(concat.output) != 1:
        return False
    return bool((b.attribute(reader, "axis") - b.attribute(concat, "axis")) % rank == 0)


@node_pass(
    *BINARY_OPS,
    "Where",
    "Min",
    "Max",
    example="""(float[2,4] x, float[4] row) => (float[2,4] y) <int64[2] shape = {2, 4}> {
        rows = Expand(row, shape)
        y = Add(x, rows)
    }""",
)
def skip_expand_before_broadcast(b: Rewrite, node: Node) -> Made:
    """An op that broadcasts needs no Expand or ConstantOfShape to bring an operand to its shape."""
    for index, value in enumerate(node.inputs if b.opset >= 8 else ()):
        maker = sole_producer_if(b, value, "Expand", "ConstantOfShape")
        if maker is None:
            continue
        small = maker.inputs[0].dims if maker.op == "Expand" else ()
        others = [other.dims for place, other in enumerate(node.inputs) if place != index]
        if node.output.dims is not None and _broadcast_of([small, *others]) == node.output.dims:
            inputs: list[object] = list(node.inputs)
            inputs[index] = maker.inputs[0] if maker.op == "Expand" else filling_of(b, value)
            b.because(f"{node.label} broadcasts {quote(value.name)} by itself.")
            return b.copy(node, inputs)
    return None


def _broadcast_of(shapes: list[Dims | None]) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    return tuple(broadcast_shapes(*known)) if len(known) == len(shapes) else None
