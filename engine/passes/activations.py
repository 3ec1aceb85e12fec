"""Activations that exporters spell out, fused back into one op."""

from __future__ import annotations

from math import inf, pi, sqrt
from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir.graph import Node
from ..rewriting.rewrite import Rewrite
from ..rewriting.rule import rule
from ..support.numbers import number_text
from .kit import (
    broadcasts_into,
    dims_of,
    entries,
    floats,
    require_float,
    require_float16_or_32,
    require_unshared,
    scalar,
)


@rule(
    lambda op, x: x * op.Sigmoid(x),
    on_type_change="skip",
    example="(float[2,4] x) => (float[2,4] y) { s = Sigmoid(x)  y = Mul(x, s) }",
)
def fuse_activation_silu(b: Rewrite, x: Handle) -> Handle:
    """x · sigmoid(x) is Swish."""
    require_float(b, x)
    return b.Swish(x)


@rule(
    lambda op, x, alpha: x * op.Sigmoid(op.constant(alpha) * x),
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y) <float alpha = {1.702}>
        { a = Mul(x, alpha)  s = Sigmoid(a)  y = Mul(x, s) }""",
)
def fuse_gelu_sigmoid_approximation(b: Rewrite, x: Handle, alpha: Handle) -> Handle:
    """x · sigmoid(1.702·x), the quick stand-in for Gelu, is Swish with that alpha."""
    require_float16_or_32(b, x, "Swish with an alpha")
    number = scalar(b, alpha, x)
    b.because(f"x · sigmoid({number_text(number)}·x) is Swish with alpha {number_text(number)}.")
    return b.Swish(x, alpha=number)


def _half_of(op: Any, x: Any, gate: Any) -> Any:
    return op.either(0.5 * x * gate, x * gate / 2, x / 2 * gate, x * (gate / 2))


@rule(
    lambda op, x: _half_of(op, x, 1 + op.Erf(op.either(x / sqrt(2), x * sqrt(0.5)))),
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y)
        <float root2 = {1.4142135}, float one = {1}, float half = {0.5}>
        { d = Div(x, root2)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }""",
)
def fuse_gelu_exact(b: Rewrite, x: Handle) -> Handle:
    """0.5 · x · (1 + erf(x / √2)) is Gelu."""
    require_float16_or_32(b, x, "Gelu")
    return b.Gelu(x)


def _tanh_gelu(op: Any, x: Any) -> Any:
    cube = op.either(x**3, x * x * x, x * op.either(x**2, op.Square(x)))
    inner = op.either(x + 0.044715 * cube, x * (1 + 0.044715 * op.either(x * x, x**2)))
    return _half_of(op, x, 1 + op.Tanh(sqrt(2 / pi) * inner))


@rule(
    _tanh_gelu,
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y)
        <float three = {3}, float k = {0.044715}, float root = {0.7978846}, float one = {1},
         float half = {0.5}>
        { p = Pow(x, three)  m = Mul(p, k)  a = Add(x, m)  s = Mul(a, root)  t = Tanh(s)
          g = Add(t, one)  h = Mul(x, half)  y = Mul(h, g) }""",
)
def fuse_gelu_tanh_approximation(b: Rewrite, x: Handle) -> Handle:
    """0.5 · x · (1 + tanh(√(2/π) · (x + 0.044715·x³))) is Gelu with approximate="tanh"."""
    require_float16_or_32(b, x, "Gelu")
    return b.Gelu(x, approximate="tanh")


def _hard_swish(op: Any, x: Any) -> Any:
    gate = op.Clip(x + 3, min=0, max=6)
    hard_sigmoid = op.either(gate / 6, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))
    return op.either(x * gate / 6, x / 6 * gate, x * gate * (1 / 6), x * hard_sigmoid)


@rule(
    _hard_swish,
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y)
        <float three = {3}, float zero = {0}, float six = {6}>
        { a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Div(m, six) }""",
)
def fuse_hard_swish(b: Rewrite, x: Handle) -> Handle:
    """x · clip(x + 3, 0, 6) / 6 is HardSwish."""
    require_float16_or_32(b, x, "HardSwish")
    return b.HardSwish(x)


def _hard_sigmoid(op: Any, x: Any, gated: Any) -> Any:
    gate = op.Clip(x + 3, min=0, max=6)
    return op.either(gate / 6, gate * (1 / 6), gated * gate / 6, gated * gate * (1 / 6))


@rule(
    _hard_sigmoid,
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y)
        <float three = {3}, float zero = {0}, float six = {6}>
        { a = Add(x, three)  c = Clip(a, zero, six)  y = Div(c, six) }""",
)
def fuse_hard_sigmoid(b: Rewrite, x: Handle, gated: Handle | None) -> Handle:
    """clip(x + 3, 0, 6) / 6 is HardSigmoid, which opsets before HardSwish have too."""
    require_float16_or_32(b, x, "HardSigmoid")
    gate = b.HardSigmoid(x, alpha=1 / 6, beta=0.5)
    return gated * gate if gated else gate


def _by_sign(op: Any, x: Any, negative: Any) -> Any:
    """x where it is positive, and `negative` elsewhere."""
    return op.either(
        op.Where(op.either(x > 0, x >= 0), x, negative),
        op.Where(op.either(x < 0, x <= 0), negative, x),
    )


@rule(
    lambda op, x, slope: op.Max(x * op.constant(slope), x, name="larger"),
    lambda op, x, slope: _by_sign(op, x, x * op.constant(slope)),
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y) <float slope = {0.3}>
        { m = Mul(x, slope)  y = Max(m, x) }""",
)
def fuse_leaky_relu(b: Rewrite, x: Handle, slope: Handle, larger: Node | None) -> Handle:
    """max(α·x, x), with α between 0 and 1, is LeakyRelu."""
    require_float16_or_32(b, x, "LeakyRelu")
    alpha = scalar(b, slope, x)
    b.require(
        not larger or 0 < alpha <= 1, f"the slope {number_text(alpha)} is not between 0 and 1"
    )
    b.because(f"x where it is positive and {number_text(alpha)}·x elsewhere is LeakyRelu.")
    return b.LeakyRelu(x, alpha=alpha)


def _prelu(op: Any, x: Any, slope: Any, opposite: Any) -> Any:
    positive = op.either(op.Relu(x), op.Max(x, 0))
    mirrored = op.Relu(op.either(-x, x * -1))
    return op.either(
        positive + op.constant(slope) * op.either(op.Min(x, 0), -mirrored),
        positive - op.constant(slope) * mirrored,
        positive + op.constant(opposite) * mirrored,
        _by_sign(op, x, op.constant(slope) * x),
    )


@rule(
    _prelu,
    on_type_change="skip",
    example="""(float[2,3] x) => (float[2,3] y) <float[3] slope = {0.1, 0.2, 0.3}>
        { p = Relu(x)  n = Neg(x)  r = Relu(n)  m = Mul(r, slope)  y = Sub(p, m) }""",
)
def fuse_prelu(b: Rewrite, x: Handle, slope: Handle, opposite: Handle | None) -> Handle:
    """relu(x) − a · relu(−x) is PRelu with the slopes a."""
    require_float16_or_32(b, x, "PRelu")
    b.require(b.opset >= 7, "PRelu broadcasts its slopes only from opset 7")
    given = opposite or slope
    b.require(broadcasts_into(given, dims_of(x)), f"the slopes {given!r} may enlarge the result")
    b.require(np.isfinite(entries(given)).all(), "the slopes are not all finite")
    if opposite:
        require_unshared(b, opposite)
        b.because("relu(x) + a · relu(−x) is PRelu with the slopes −a.")
        return b.PRelu(x, -entries(opposite))
    return b.PRelu(x, slope)


@rule(
    lambda op, x, slope: op.PRelu(x, op.constant(slope)),
    on_type_change="skip",
    example="""(float[2,3] x) => (float[2,3] y) <float[3] slope = {0.25, 0.25, 0.25}>
        { y = PRelu(x, slope) }""",
)
def prelu_to_lrelu(b: Rewrite, x: Handle, slope: Handle) -> Handle:
    """A PRelu whose slopes are all equal is LeakyRelu."""
    require_float16_or_32(b, x, "LeakyRelu")
    slopes = np.unique(floats(slope))
    b.require(len(slopes) == 1, "its slopes are not all equal")
    b.require(
        not slope.rank or broadcasts_into(slope, dims_of(x)), "its slopes may enlarge the result"
    )
    b.because(f"Every slope is {number_text(slopes[0])}.")
    return b.LeakyRelu(x, alpha=float(slopes[0]))


@rule(
    lambda op, x, low, high: op.Clip(op.Relu(x), min=low, max=high, name="clip"),
    lambda op, x, low, high: op.Relu(op.Clip(x, min=low, max=high, name="clip")),
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,4] y) <float low = {-1}, float high = {6}>
        { r = Relu(x)  y = Clip(r, low, high) }""",
)
def fuse_relu_clip(b: Rewrite, x: Handle, low: Any, high: Any, clip: Node) -> Any:
    """A Relu next to a Clip only raises the Clip's lower bound to 0."""
    b.require(np.ndim(low) == np.ndim(high) == 0, f"the bounds of {clip.label} are not scalars")
    b.require(low == low, f"the lower bound of {clip.label} is NaN")
    low = max(low or 0, 0)
    b.require(low <= (inf if high is None else high), f"the upper bound {high} is below {low}")
    b.because(f"Relu clips at 0, so one Clip from {low} does the work of both.")
    if b.opset < 11:
        return b.copy(clip, [x], min=float(low))
    b.require(x.dtype is not None, "the type of its input is not known")
    return b.copy(clip, [x, np.array(low, x.dtype), clip.input(2)])


@rule(
    lambda op, x: op.Relu(op.Relu(x, name="first")),
    on_type_change="skip",
    shared=True,
    example="(float[2,4] x) => (float[2,4] y) { r = Relu(x)  y = Relu(r) }",
)
def merge_consecutive_relus(b: Rewrite, first: Node) -> Any:
    """A Relu of a Relu changes nothing."""
    return first.output
