"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.types import Array
from .elementwise import check_broadcasts
from .table import implements, in_float32


@implements("MatMul")
@in_float32
def matmul(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2:  # one large product is faster than a batch of them
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (for_blas(rows) @ for_blas(b)).reshape(*a.shape[:-1], b.shape[1])
    return for_blas(a) @ for_blas(b)


def for_blas(x: Array) -> Array:
    """numpy falls back on a slow loop unless the rows or the columns are contiguous."""
    if x.ndim < 2 or x.flags.c_contiguous:
        return x
    steps = x.strides[-2:]
    return x if min(steps) == x.itemsize else np.ascontiguousarray(x)


@implements("Gemm")
@in_float32
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    opset: int,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Array:
    if b.ndim != 2:
        raise ValueError("B must have two axes")
    if a.ndim < 1 or (a.ndim != 2 and opset < 29):
        raise ValueError("A must have two axes, or from opset 29 at least one")
    y = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if c is not None:
        check_broadcasts("C", c, y)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta == 1:
        y += c
    elif c is not None and beta != 0:
        y = y + c * beta
    return y.astype(a.dtype, copy=False)  # type: ignore[no-any-return]


@implements("Einsum")
@in_float32
def einsum(*operands: Array, equation: str) -> Any:
    # Finding a path lets BLAS do the work, but costs more than a small product does.
    large = len(operands) > 1 and sum(x.size for x in operands) > 4096
    result = np.einsum(equation.replace(" ", ""), *operands, optimize=large)
    return np.asarray(result).astype(operands[0].dtype, copy=False)
