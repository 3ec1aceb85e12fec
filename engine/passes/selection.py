"""Choices and conversions whose result is known beforehand."""

from __future__ import annotations

import numpy as np

from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..support.errors import quote
from .kit import is_filled_with, perm_of, producer_if, same_shape


@node_pass(
    "Where",
    example="""(float[2] x, float[2] z) => (float[2] y) <bool[2] always = {1, 1}> {
        chosen = Where(always, x, z)
        y = Relu(chosen)
    }""",
)
def select_optimization(b: Rewrite, node: Node) -> Made:
    """A Where that always picks the same side is that side; one on Not(c) swaps its sides."""
    condition, if_true, if_false = node.inputs
    if if_true is if_false or is_filled_with(condition, 1):
        chosen = if_true
    elif is_filled_with(condition, 0):
        chosen = if_false
    elif negation := producer_if(b, condition, "Not"):
        b.because("Where(not c, a, b) is Where(c, b, a).")
        return b.copy(node, [negation.inputs[0], if_false, if_true])
    else:
        return None
    b.because(f"{node.label} always picks {quote(chosen.name)}.")
    if same_shape(chosen, node.output):
        return chosen
    shape = node.output.type.static_shape
    if shape is None:
        raise Miss(f"it may also broadcast {quote(chosen.name)}, to a shape that is not known")
    return b.Expand(chosen, np.array(shape, np.int64))


@node_pass(
    "QuantizeLinear",
    example="""(uint8[4] x) => (float[4] y) <float scale = {0.1}, uint8 zero = {128}> {
        real = DequantizeLinear(x, scale, zero)
        again = QuantizeLinear(real, scale, zero)
        y = Cast<to = 1>(again)
    }""",
)
def dequantize_quantize_pair_elimination(b: Rewrite, node: Node) -> Made:
    """Quantising what was just dequantised, with the same scale and zero point, gives it back.

    The other order rounds, so it stays. A weight may be transposed or reshaped in between.
    """
    move = producer_if(b, node.inputs[0], "Transpose", *RESHAPING_OPS)
    inner = producer_if(b, (move or node).inputs[0], "DequantizeLinear")
    # Runtimes look for the pair around each op on an activation, so only weights are moved.
    if inner is None or (move and not inner.inputs[0].is_constant):
        return None
    x, scale = inner.inputs[0], node.inputs[1].array
    integers = x.dtype is not None and x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    b.require(integers and x.dtype == node.output.dtype, "the two integer types differ")
    if scale is None or not _same_numbers(node.inputs[1], inner.inputs[1]):
        raise Miss("the scales are not the same constant")
    b.require(_same_numbers(node.input(2), inner.input(2)), "the zero points differ")
    if scale.size > 1:
        _require_same_channels(b, node, inner, move)
    precise = scale.dtype == inner.output.dtype == np.float32 and not b.attribute(node, "precision")
    ordinary = precise and ((np.abs(scale) > 1e-30) & (np.abs(scale) < 1e30)).all()
    b.require(ordinary, "with this scale, the floats in between may round to other integers")
    return b.copy(move, [x, *move.inputs[1:]]) if move else x


def _require_same_channels(b: Rewrite, quantize: Node, inner: Node, move: Node | None) -> None:
    if move is None:
        for name in ("axis", "block_size"):
            same = b.attribute(quantize, name) == b.attribute(inner, name)
            b.require(same, f"they differ in {name}")
        return
    perm = perm_of(move) if move.op == "Transpose" and quantize.inputs[1].rank == 1 else None
    axis, inner_axis = (b.attribute(node, "axis") for node in (quantize, inner))
    has_blocks = any(node.attributes.get("block_size") for node in (quantize, inner))
    b.require(
        perm and not has_blocks and axis is not None and perm[axis] == inner_axis % len(perm),
        f"{move.label} may give entries the scale of another channel",
    )


def _same_numbers(a: Value, b: Value) -> bool:
    if not a or not b:  # a zero point that is left out is 0
        return a is b or is_filled_with(a or b, 0)
    return a is b or (
        a.array is not None and b.array is not None and np.array_equal(a.array, b.array)
    )
