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
    rescaled,
    scaled,
    size_of,
)


@rule(
    lambda op, x, w, c, bias=None: op.any_of("Conv", "ConvTranspose", "Gemm", "MatMul")(
        rescaled(op, x, c), op.constant(w), bias, name="layer"
    ),
    on_type_change="skip",
    example="""(float[1,2,4] x) => (float[1,2,4] y)
        <float[2,2,1] w = {1, 2, 3, 4}, float[2,1] scale = {2, -3}>
        { m = Mul(x, scale)  y = Conv(m, w) }""",
)
def fuse_input_scale(
    b: Rewrite, x: Handle, w: Handle, c: Handle, bias: Handle | None, layer: Node, mul: Node
) -> Any:
    """A scale per channel before a convolution or a matrix product goes into its weights.

    A scale that follows a product or quotient of two values stays. It is the last step of a
    spelt-out Gelu, hard swish or norm, which runtimes and later opsets fuse only if it is whole.
    """
    require_float(b, x)
    b.require(dims_of(x) == mul.output.dims, f"{c!r} may enlarge {x!r}")
    before = producer_if(b, unwrap(x), "Mul", "Div")
    b.require(
        before is None or any(value.is_constant for value in before.inputs),
        f"{mul.label} may be the end of an activation or a norm, which is better fused whole",
    )
    factor = _for_conv(b, layer, c) if layer.op.startswith("Conv") else _for_matrix(b, layer, c)
    b.because(f"The weight becomes W{'·' if mul.op == 'Mul' else '/'}c, for each input channel.")
    return b.copy(layer, [x, b.weight(scaled(b, w, as_factor(mul, factor)), w.name), bias])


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
