"""Ops that give back what they were given."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.attribute_reader import integers_of
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS, VARIADIC_OPS
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..shapes.call import registrar
from ..support.errors import quote
from .kit import (
    casts_to_own_type,
    is_filled_with,
    is_training_dropout,
    operand_orders,
    producer_if,
    same_shape,
)

# For each op, a function that gives the input that the node returns unchanged, if it does.
_UNCHANGED: dict[str, Callable[[Rewrite, Node], Value | None]] = {}
_noop = registrar(_UNCHANGED)


def _input_if(node: Node, condition: object) -> Value | None:
    return node.inputs[0] if condition else None


@_noop("Cast", "CastLike")
def _cast(b: Rewrite, node: Node) -> Value | None:
    return _input_if(node, casts_to_own_type(node))


@_noop("Dropout")
def _dropout(b: Rewrite, node: Node) -> Value | None:
    b.require(not is_training_dropout(node, b.header), "it may be in training mode")
    return node.inputs[0]


@_noop(*RESHAPING_OPS, "Expand", "Tile")
@_noop("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def _same_shape(b: Rewrite, node: Node) -> Value | None:
    return _input_if(node, same_shape(node.inputs[0], node.output))


@_noop("Split")
def _split(b: Rewrite, node: Node) -> Value | None:
    return _input_if(node, len(node.outputs) == 1)


@_noop("Identity", "Concat", *VARIADIC_OPS)
def _one_input(b: Rewrite, node: Node) -> Value | None:
    return _input_if(node, len(node.inputs) == 1)


@_noop("Transpose")
def _transpose(b: Rewrite, node: Node) -> Value | None:
    perm = node.attributes.get("perm")
    return _input_if(node, node.output.rank in (0, 1) if perm is None else perm == sorted(perm))


@_noop("Slice")
def _slice(b: Rewrite, node: Node) -> Value | None:
    steps = node.input(4).type.ints if node.input(4) else [1]
    if steps is None or min(steps, default=1) < 1:  # a reversal keeps the shape too
        return None
    if same_shape(node.inputs[0], node.output):
        return node.inputs[0]
    starts, ends = node.input(1).type.ints, node.input(2).type.ints
    whole = starts and ends and not any(starts) and min(ends) >= 2**31 - 1 and max(steps) == 1
    return _input_if(node, whole)


@_noop("Gather")
def _gather(b: Rewrite, node: Node) -> Value | None:
    data, indices = node.inputs
    order = indices.type.ints if indices.rank == 1 else None
    in_order = order is not None and order == list(range(len(order)))
    return _input_if(node, in_order and same_shape(data, node.output))


@_noop("Pad")
def _pad(b: Rewrite, node: Node) -> Value | None:
    pads = integers_of(node, "pads", b.header)
    return _input_if(node, pads is not None and not any(pads))


@_noop("MaxPool", "AveragePool")
def _pool(b: Rewrite, node: Node) -> Value | None:
    given = node.attributes
    single = {*given["kernel_shape"], *given.get("strides", ())} == {1}
    return _input_if(node, single and not any(given.get("pads", ())))


@_noop("Resize", "Upsample")
def _resize(b: Rewrite, node: Node) -> Value | None:
    given = node.attributes
    if given.get("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    if node.input(3):
        stretches = given.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        return _input_if(node, stretches and same_shape(node.inputs[0], node.output))
    return _input_if(node, is_filled_with(node.input(2) or node.input(1), 1))


@_noop("DepthToSpace", "SpaceToDepth")
def _blocks(b: Rewrite, node: Node) -> Value | None:
    return _input_if(node, node.attributes["blocksize"] == 1)


@_noop("Not", "Neg")
def _twice(b: Rewrite, node: Node) -> Value | None:
    inner = producer_if(b, node.inputs[0], node.op)
    return None if inner is None else inner.inputs[0]


@_noop("Floor", "Ceil", "Round", "Abs", "Sign")
def _again(b: Rewrite, node: Node) -> Value | None:
    return _input_if(node, producer_if(b, node.inputs[0], node.op))


# The operand that changes nothing.
_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Xor": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}


@_noop(*_NEUTRAL)
def _neutral_operand(b: Rewrite, node: Node) -> Value | None:
    for x, other in operand_orders(node):
        if is_filled_with(other, _NEUTRAL[node.op]):
            if other.rank != 0 and not same_shape(x, node.output):
                raise Miss(f"{quote(other.name)} may broadcast {x.type} to a larger shape")
            return x
    return None


@node_pass(
    *_UNCHANGED,
    example="""(float[2,4] x) => (float[2,4] y) <int64[1] starts = {0}, int64[1] ends = {2}> {
        all = Slice(x, starts, ends)
        y = Relu(all)
    }""",
)
def noop_elimination(b: Rewrite, node: Node) -> Made:
    """Remove ops that change nothing: Identity, x + 0, x · 1, a Slice of everything, and the like.

    Only exact zeros and ones count, and only where they don't broadcast the other operand.
    """
    same = _UNCHANGED[node.op](b, node)
    if same is not None:
        b.because(f"{node.label} gives back {quote(same.name)} unchanged.")
    return same
