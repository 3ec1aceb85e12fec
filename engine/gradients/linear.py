"""Gradients of matrix products."""

from __future__ import annotations

from ..builder.handle import Handle
from ..shapes.arithmetic import broadcast_shapes
from .rules import Backward, Gradients, gradient


@gradient("MatMul")
def _matmul(b: Backward, g: Handle, x: Handle, w: Handle) -> Gradients:
    """For x·W: dx = g·Wᵀ, dW = xᵀ·g."""
    # A vector counts as one row on the left, and as one column on the right.
    left, right = x, w
    if b.rank_of(w) == 1:
        right, g = b.Unsqueeze(w, [-1]), b.Unsqueeze(g, [-1])
    if b.rank_of(x) == 1:
        left, g = b.Unsqueeze(x, [0]), b.Unsqueeze(g, [-2])
    batch = broadcast_shapes(b.dims_of(left)[:-2], b.dims_of(right)[:-2])
    dx = b.sum_to(g @ _transposed(b, right), left, [*batch, *b.dims_of(left)[-2:]])
    dw = b.sum_to(_transposed(b, left) @ g, right, [*batch, *b.dims_of(right)[-2:]])
    return b.reshape_like(dx, x), b.reshape_like(dw, w)


def _transposed(b: Backward, x: Handle) -> Handle:
    rank = b.rank_of(x)
    return b.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


@gradient("Gemm")
def _gemm(b: Backward, g: Handle, x: Handle, w: Handle, bias: Handle | None = None) -> Gradients:
    """For alpha·x·W + beta·C: dx = alpha·g·Wᵀ, dW = alpha·xᵀ·g, dC = beta·g."""
    if b.rank_of(x) != 2 or b.rank_of(w) != 2:
        b.refuse("its operands are not matrices")
    x_turned, w_turned = b.attribute("transA"), b.attribute("transB")

    def product(left: Handle, turn_left: bool, right: Handle, turn_right: bool) -> Handle:
        alpha = b.attribute("alpha")
        turns = {"transA": 1 if turn_left else None, "transB": 1 if turn_right else None}
        return b.Gemm(left, right, alpha=None if alpha == 1 else alpha, **turns)

    dx = product(w, w_turned, g, True) if x_turned else product(g, False, w, not w_turned)
    dw = product(g, True, x, x_turned) if w_turned else product(x, not x_turned, g, False)
    if bias is None:
        return dx, dw
    beta = b.attribute("beta")
    return dx, dw, b.sum_to(g if beta == 1 else g * beta, bias, b.dims_of(b.y))
