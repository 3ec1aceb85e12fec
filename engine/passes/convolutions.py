"""What follows a convolution, folded into its weights."""

from __future__ import annotations

from typing import Any

from ..graph import Node
from ..rewriting.rule import Rewrite, rule


@rule(
    lambda op, x, w, gamma, beta, mean, var, bias=None: op.BatchNormalization(
        op.Conv(x, op.constant(w), op.constant(bias), name="conv"),
        *map(op.constant, (gamma, beta, mean, var)),
        name="norm",
    ),
    example="""(float[1,2,4] x) => (float[1,2,4] y)
        <float[2,2,1] w = {1, 2, 3, 4}, float[2] g = {2, 3}, float[2] b = {1, -1},
         float[2] m = {0.5, 1}, float[2] v = {4, 9}>
        { c = Conv(x, w) y = BatchNormalization(c, g, b, m, v) }""",
)
def fuse_conv_batchnorm(
    b: Rewrite, x: Any, w: Any, gamma: Any, beta: Any, mean: Any, var: Any, bias: Any,
    conv: Node, norm: Node,
) -> Any:  # fmt: skip
    """A BatchNormalization after a Conv is folded into its weights."""
    b.require(not b.attribute(norm, "training_mode"), "it is in training mode")
    scale = gamma.array / (var.array + b.attribute(norm, "epsilon")) ** 0.5
    shift = ((bias.array if bias else 0) - mean.array) * scale + beta.array
    return b.Conv(x, w.array * scale.reshape(-1, *[1] * (w.rank - 1)), shift, **conv.attributes)
