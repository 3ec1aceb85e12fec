"""A scale before a convolution or a matrix product, moved into its weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import Handle, unwrap
from ..ir.graph import Node
from ..ir.types import Array
from ..rewriting.rewrite import Rewrite
from ..rewriting.rule import rule
from .kit import (
    along_axis,
    as_factor,
    dims_of,
    producer_if,
    require_float,
    require_one_use,
    rescaled,
    scaled,
    size_of,
)

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def _scaled_layer(op: Any, x: Any, w: Any, c: Any, bias: Any = None) -> Any:
    y = rescaled(op, x, c)
    y = op.either(y, op.any_of("Relu", "LeakyRelu")(y, name="relu"))
    return op.any_of(*_LAYERS)(y, op.constant(w), bias, name="layer")


@rule(
    _scaled_layer,
    on_type_change="skip",
    shared=True,
    example="""(float[1,2,4] x) => (float[1,2,4] y)
        <float[2,2,1] w = {1, 2, 3, 4}, float[2,1] scale = {2, -3}>
        { m = Mul(x, scale)  y = Conv(m, w) }""",
)
def fuse_input_scale(
    b: Rewrite, x: Handle, w: Handle, c: Handle, layer: Node, mul: Node, relu: Node | None
) -> Any:
    """A scale per channel before a convolution or a matrix product goes into its weights.

    A positive one also passes a Relu or LeakyRelu. A scale that follows a product or a quotient of
    two values stays: it is the last step of a spelt-out Gelu, hard swish or norm, which runtimes
    and later opsets fuse only if it is whole.
    """
    require_float(b, x)
    b.require(dims_of(x) == mul.output.dims, f"{c!r} may enlarge {x!r}")
    _require_that_it_goes(b, mul, relu)
    before = producer_if(b, unwrap(x), "Mul", "Div")
    b.require(
        before is None or any(value.is_constant for value in before.inputs),
        f"{mul.label} may be the end of an activation or a norm, which is better fused whole",
    )
    factor = _for_conv(b, layer, c) if layer.op.startswith("Conv") else _for_matrix(b, layer, c)
    if relu is not None:
        b.require((factor > 0).all(), f"only a positive scale can pass {relu.label}")
        x = b.copy(relu, [x])
    b.because(f"The weight becomes W{'·' if mul.op == 'Mul' else '/'}c, for each input channel.")
    weight = b.weight(scaled(b, w, as_factor(mul, factor)), w.name)
    return b.copy(layer, [x, weight, *layer.inputs[2:]])


def _require_that_it_goes(b: Rewrite, mul: Node, relu: Node | None) -> None:
    """Several layers may read the scaled value, if each can take the scale."""
    if relu is not None:
        require_one_use(b, mul, relu)
        require_one_use(b, relu)
    elif b.editor.is_output(mul.output) or not all(
        reader.op in _LAYERS and reader.inputs[1].is_constant for reader in b.readers(mul.output)
    ):
        require_one_use(b, mul)


def _for_conv(b: Rewrite, conv: Node, c: Handle) -> Array:
    """Conv's weight is [out, in / groups, ...], but ConvTranspose's is [in, out / groups, ...]."""
    w, groups = conv.inputs[1], b.attribute(conv, "group")
    rank = len(dims_of(w))
    if conv.op == "ConvTranspose":
        factor = along_axis(b, c, rank, 1, size_of(w, 0))[:, None]
    else:
        by_group = along_axis(b, c, rank, 1, size_of(w, 1) * groups).reshape(groups, -1)
        factor = np.repeat(by_group, size_of(w, 0) // groups, axis=0)
    return factor.reshape(factor.shape + (1,) * (rank - 2))


def _for_matrix(b: Rewrite, product: Node, c: Handle) -> Array:
    x, w = product.inputs[:2]
    b.require(w.rank == 2, f"the weight {w!r} is not a matrix")
    by_row = not product.attributes.get("transB")
    axis = 0 if product.attributes.get("transA") else -1
    factor = along_axis(b, c, len(dims_of(x)), axis, size_of(w, 0 if by_row else 1))
    return factor[:, None] if by_row else factor
