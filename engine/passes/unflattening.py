"""Reshapes that merge the leading axes for a matrix product, and split them again after it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir import dims
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..rewriting.rule import rule
from ..shapes.arithmetic import broadcast_shapes
from ..shapes.call import Dims, Misfit
from .kit import (
    broadcasts_into,
    dims_of,
    entries,
    producer_if,
    require_one_use,
    require_unshared,
    size_of,
)

_MOST_MATRICES = 1 << 16


@rule(
    lambda op, x, w, rows, shape, bias=None: op.Reshape(
        op.Gemm(op.Reshape(x, rows), w, bias, transA=0, alpha=1, name="gemm"),
        shape,
        name="back",
    ),
    on_type_change="skip",
    example="""(float[2,4,2] x) => (float[2,4,3] y)
        <int64[2] rows = {8, 2}, int64[3] shape = {2, 4, 3}, float[2,3] w = {1, 2, 3, 4, 5, 6},
         float[3] bias = {1, 0, -1}>
        { r = Reshape(x, rows)  g = Gemm(r, w, bias)  y = Reshape(g, shape) }""",
)
def unflatten_gemm(
    b: Rewrite, x: Handle, w: Handle, bias: Handle | None, gemm: Node, back: Node
) -> Handle:
    """A Gemm between Reshapes that only merge and restore the leading axes is a MatMul."""
    b.require(gemm.inputs[0].rank == 2, f"{gemm.label} does not read a matrix")
    *leading, features = dims_of(back.output) or (None,)
    depth = size_of(gemm.inputs[0], 1)
    b.require(
        len(leading) > 1
        and features == size_of(gemm.output, 1)
        and dims_of(x)[: len(leading)] == tuple(leading),
        "the second Reshape does not bring back the leading axes that the first one merged",
    )
    if bias:
        b.require(b.attribute(gemm, "beta") == 1, f"{gemm.label} scales its bias")
        b.require(broadcasts_into(bias, (1, features)), f"the bias {bias!r} varies by row")
    if b.attribute(gemm, "transB"):
        require_unshared(b, w)
        w = b.weight(entries(w).T, w.name)
    if dims_of(x) != (*leading, depth):
        x = b.Reshape(x, [0] * len(leading) + [depth])
    b.because("MatMul takes any number of leading axes, so they need not be merged.")
    return x @ w + bias if bias else x @ w


@node_pass(
    *RESHAPING_OPS,
    example="""(float[2,4,2] x, float[2,3] w) => (float[2,4,3] y)
        <int64[2] rows = {8, 2}, int64[3] shape = {2, 4, 3}>
        { r = Reshape(x, rows)  m = MatMul(r, w)  y = Reshape(m, shape) }""",
)
def unflatten_matmul(b: Rewrite, back: Node) -> Made:
    """A MatMul needs no Reshapes around it that only merge or add leading axes, and undo that."""
    product = producer_if(b, back.inputs[0], "MatMul")
    if product is None or back.output.dims is None:
        return None
    if any((value.rank or 0) < 2 for value in product.inputs):
        return None
    for x in _unreshaped(b, product.inputs[0]):
        for w in _unreshaped(b, product.inputs[1]):
            if _is_same_product(x, w, product, back.output.dims):
                require_one_use(b, product)
                b.because("MatMul takes any number of leading axes, and broadcasts them.")
                return b.copy(product, [x, w])
    return None


def _unreshaped(b: Rewrite, value: Value) -> list[Value]:
    """What the value was before a Reshape, if anything, and the value itself."""
    reshape = producer_if(b, value, *RESHAPING_OPS)
    return [reshape.inputs[0], value] if reshape and (reshape.inputs[0].rank or 0) > 1 else [value]


def _is_same_product(x: Value, w: Value, product: Node, wanted: Dims) -> bool:
    """Whether x·w has the wanted shape, and the entries of `product` in their order."""
    (*x_batch, rows, depth), (*w_batch, w_depth, columns) = dims_of(x), dims_of(w)
    left, right = map(dims_of, product.inputs)
    try:
        shape = (*broadcast_shapes(x_batch, w_batch), rows, columns)
    except Misfit:
        return False
    if shape != tuple(wanted) or (depth, w_depth, columns) != (left[-1], *right[-2:]):
        return False
    if dims.product(w_batch) == 1:  # one weight for all the rows, however they are grouped
        return True
    if rows != left[-2]:
        return False
    if x_batch == w_batch and left[:-2] == right[:-2]:
        return True
    pairs = _paired_matrices(x_batch, w_batch)
    return pairs is not None and np.array_equal(pairs, _paired_matrices(left[:-2], right[:-2]))


def _paired_matrices(*batches: Dims) -> Any:
    """Which matrix of each operand goes into each of the result's. None if sizes are dynamic."""
    shapes = [dims.numbers(batch) for batch in batches]
    is_static = all(len(shape) == len(batch) for shape, batch in zip(shapes, batches, strict=True))
    if not is_static or np.prod(np.broadcast_shapes(*map(tuple, shapes))) > _MOST_MATRICES:
        return None
    numbered = (np.arange(np.prod(shape, dtype=int)).reshape(shape) for shape in shapes)
    return [numbers.ravel() for numbers in np.broadcast_arrays(*numbered)]
