"""Activations that exporters spell out, fused back into one op."""

from __future__ import annotations

from ..builder.wire import Wire
from ..rewriting.rule import Rewrite, rule


@rule(
    lambda op, x: x * op.Sigmoid(x),
    example="(float[2,4] x) => (float[2,4] y) { s = Sigmoid(x) y = Mul(x, s) }",
)
def fuse_activation_silu(b: Rewrite, x: Wire) -> Wire:
    """x · sigmoid(x) is Swish."""
    made: Wire = b.Swish(x)
    return made
