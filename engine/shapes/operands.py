"""Checks on the inputs that steer an op: lists of sizes, single numbers, labels and scales.

ONNX's inference reads their entries whatever their shape, where a runtime refuses the node.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import dims
from ..ir.graph import Problem
from .arithmetic import check_shape, show
from .call import Call, Dims, Misfit, axis_in, differ, shape_rule

_LISTS = frozenset({"axes", "starts", "ends", "steps", "shape", "pads", "sizes", "scales"})
_SINGLE_NUMBERS = frozenset(
    {("Pad", "constant_value"), ("CumSum", "axis"), ("CumProd", "axis"), ("Trilu", "k")}
)


def operand_problem(call: Call, names: Sequence[str]) -> Problem | None:
    """What is wrong with a list or a single number among the inputs, which have these names."""
    for index, name in enumerate(names):
        shape = call.type(index).dims or ()
        if name in _LISTS and len(shape) > 1:
            order = ": the amount before each axis, then the amount after each" * (name == "pads")
            return Problem(f"{name} has shape {show(shape)}, but must be a flat list{order}.")
        if (call.op, name) in _SINGLE_NUMBERS and any(d != 0 and differ(d, 1) for d in shape):
            return Problem(f"{name} has shape {show(shape)}, but must be a single number.")
    return None


@shape_rule("ScatterND")
def _scatter_rows(call: Call) -> Sequence[Dims]:
    shape, indices = call.dims(0), call.dims(1)
    if indices and isinstance(depth := indices[-1], int):
        if depth > len(shape):
            raise Misfit(f"each index has {depth} entries, but the data has {len(shape)} axes")
        check_shape(call, 2, "updates", [*indices[:-1], *shape[depth:]])
    return []


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _labelled(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    classes = shape.pop(axis_in(1, len(shape)))
    check_shape(call, 1, "the target", shape, ": that of the scores without axis 1")
    check_shape(call, 2, "the weight", [classes], ": one entry per class")
    return []


@shape_rule("QuantizeLinear", "DequantizeLinear")
def _per_axis(call: Call) -> Sequence[Dims]:
    shape, scale = call.dims(0), call.dims(1)
    if differ(dims.product(scale), 1) and not call.attributes.get("block_size"):
        if "axis" not in call.attributes:
            raise Misfit("the scale must be a single number before opset 13")
        axis = axis_in(call.attributes["axis"], len(shape))
        check_shape(call, 1, "the scale", [shape[axis]], f" for axis {axis}, or a single number")
    return []


@shape_rule("Attention")
def _heads(call: Call) -> Sequence[Dims]:
    for name in ("q_num_heads", "kv_num_heads") if len(call.dims()) == 3 else ():
        if call.attributes.get(name, 1) < 1:
            raise Misfit(f"{name} is {call.attributes[name]}, but must be at least 1")
    return []


@shape_rule("ReverseSequence")
def _sequence_lengths(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    batch = shape[axis_in(call.attributes["batch_axis"], len(shape))]
    check_shape(call, 1, "sequence_lens", [batch], ": one length for each entry of batch_axis")
    return []
