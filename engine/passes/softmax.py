"""Softmax and its logarithm, which some exporters spell out."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir.graph import Node
from ..rewriting.rewrite import Rewrite
from ..rewriting.rule import rule
from .kit import dims_of, require_float


def _softmax(op: Any, x: Any, axes: Any = None, again: Any = None) -> Any:
    shifted = x - op.ReduceMax(x, axes, keepdims=1, name="largest")
    total = op.ReduceSum(op.Exp(shifted), again, keepdims=1, name="total")
    return op.either(
        op.Div(op.Exp(shifted), total, name="last"), op.Sub(shifted, op.Log(total), name="last")
    )


@rule(
    _softmax,
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y) <int64[1] axes = {1}>
        { m = ReduceMax(x, axes)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, axes)
          y = Div(e, s) }""",
)
def fuse_softmax(b: Rewrite, x: Handle, largest: Node, total: Node, last: Node) -> Handle:
    """With d = x − max(x): exp(d) / sum(exp(d)) is Softmax, and d − log(that sum) is LogSoftmax."""
    require_float(b, x)
    rank = len(dims_of(x))
    axes, again = ([axis % rank for axis in b.attribute(n, "axes") or ()] for n in (largest, total))
    b.require(
        len(axes) == 1 and axes == again, "the maximum and the sum are not over one same axis"
    )
    b.require(
        b.opset >= 13 or axes == [rank - 1],
        "before opset 13, Softmax takes all the axes from the given one on",
    )
    return (b.Softmax if last.op == "Div" else b.LogSoftmax)(x, axis=axes[0])


@rule(
    lambda op, x: op.Log(op.Softmax(x, name="softmax")),
    on_type_change="skip",
    example="(float[2,4] x) => (float[2,4] y) { p = Softmax(x)  y = Log(p) }",
)
def fuse_log_softmax(b: Rewrite, x: Handle, softmax: Node) -> Handle:
    """The Log of a Softmax is LogSoftmax.

    Where a probability is too small for its type, the Log gave -inf and LogSoftmax gives the true
    logarithm, which in float32 is below -87.
    """
    b.require(x.dtype in (np.float32, np.float64), "in a narrow type, many probabilities are 0")
    return b.LogSoftmax(x, axis=b.attribute(softmax, "axis"))
