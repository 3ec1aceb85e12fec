"""Means and normalisations that exporters spell out, fused back into one op."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir.graph import Node
from ..ir.types import Array
from ..rewriting.matcher import equals_as_stored
from ..rewriting.rewrite import Rewrite
from ..rewriting.rule import rule
from ..support.numbers import number_text
from .kit import (
    along_axis,
    as_factor,
    broadcasts_into,
    cast_weight,
    dims_of,
    entries,
    require_float,
    require_float16_or_32,
    rescaled,
    scalar,
    size_of,
)
from .reductions import reduced_axes

# A normalisation that has no scale gets one of ones, which is stored up to this size.
_MAX_ONES = 512


@rule(
    lambda op, x, c, axes=None: rescaled(op, op.ReduceSum(x, axes, name="total"), c),
    on_type_change="skip",
    example="""(float[2,4] x) => (float[2,1] y) <int64[1] axes = {1}, float count = {4}>
        { s = ReduceSum(x, axes)  y = Div(s, count) }""",
)
def fuse_reduce_mean(b: Rewrite, x: Handle, c: Handle, total: Node, mul: Node) -> Handle:
    """A ReduceSum divided by the number of its terms is ReduceMean."""
    require_float(b, x)
    axes = reduced_axes(b, total)
    count = prod(size_of(x, axis) for axis in axes)
    b.require(axes and count, f"{total.label} sums nothing")
    number = scalar(b, c, total.output)
    wanted = count if mul.op == "Div" else 1 / count
    b.require(
        equals_as_stored(entries(c).ravel(), np.array([wanted])),
        f"the sum has {count} terms, so the constant would have to be {number_text(wanted)}, "
        f"not {number_text(number)}",
    )
    b.because(f"A sum of {count} terms, divided by {count}, is their mean.")
    return b.ReduceMean(x, axes=axes, keepdims=b.attribute(total, "keepdims"))


def _root_mean_square(op: Any, x: Any, epsilon: Any, axes: Any) -> tuple[Any, Any]:
    """The patterns √(mean(x²) + ε), and one over that."""
    square = op.either(x**2, x * x, op.Square(x))
    total = op.ReduceMean(square, axes, keepdims=1, name="spread") + op.constant(epsilon)
    root = op.Sqrt(total)
    return root, op.either(op.Reciprocal(root), 1 / root, total**-0.5)


def _layer_norm(
    op: Any, x: Any, epsilon: Any, gamma: Any, beta: Any, axes: Any = None, again: Any = None
) -> Any:
    gamma, beta = op.constant(gamma), op.constant(beta)
    mean = op.ReduceMean(x, axes, keepdims=1, name="mean")
    root, inverse = _root_mean_square(op, x - mean, epsilon, again)
    plain = op.either((x - mean) / root, (x - mean) * inverse)
    with_gamma = op.either(plain * gamma, (x - mean) * gamma / root)
    as_in_tensorflow = x * inverse * gamma + (beta - mean * inverse * gamma)
    return op.either(with_gamma + beta, as_in_tensorflow, with_gamma, plain)


@rule(
    _layer_norm,
    on_type_change="skip",
    example="""(float[2,3] x) => (float[2,3] y)
        <int64[1] axes = {-1}, float two = {2}, float epsilon = {1e-5},
         float[3] gamma = {1, 2, 3}, float[3] beta = {0.5, 0, -0.5}>
        { mean = ReduceMean(x, axes)  d = Sub(x, mean)  p = Pow(d, two)
          variance = ReduceMean(p, axes)  e = Add(variance, epsilon)  s = Sqrt(e)
          n = Div(d, s)  g = Mul(n, gamma)  y = Add(g, beta) }""",
)
def fuse_layernorm_or_instancenorm(
    b: Rewrite,
    x: Handle,
    epsilon: Handle,
    gamma: Handle | None,
    beta: Handle | None,
    mean: Node,
    spread: Node,
) -> Handle:
    """(x − mean) / √(variance + ε) · γ + β is LayerNormalization or InstanceNormalization.

    It is the first over the last axes, and the second over all but the batch and channel axes with
    one γ and β for each channel. onnxruntime runs neither when a normalised axis turns out empty.
    """
    require_float16_or_32(b, x, "a normalisation op")
    dims, axes = dims_of(x), reduced_axes(b, mean)
    b.require(axes == reduced_axes(b, spread), "the mean and the variance are over different axes")
    first = _first_of_last_axes(b, axes, len(dims))
    number = scalar(b, epsilon, x)
    terms = [term for term in (gamma, beta) if term]
    is_layer = all(broadcasts_into(term, (1,) * first + dims[first:]) for term in terms)
    # Over the last axis of three, and with no γ to tell, it is a transformer's layer.
    if first == 2 and (not is_layer or (len(dims) > 3 and not terms and isinstance(dims[1], int))):
        return _instance_norm(b, x, gamma, beta, number)
    b.require(is_layer, "γ or β varies on an axis that is not normalised")
    b.because(f"The axes from {first} on are normalised: that is LayerNormalization.")
    bias = _on_last_axes(b, beta, x, first) if beta else None
    return b.LayerNormalization(
        x, _on_last_axes(b, gamma, x, first), bias, axis=first - len(dims), epsilon=number
    )


def _instance_norm(
    b: Rewrite, x: Handle, gamma: Handle | None, beta: Handle | None, epsilon: float
) -> Handle:
    rank, channels = len(dims_of(x)), size_of(x, 1)
    b.require(
        x.dtype != np.float16 or all(isinstance(size, int) for size in dims_of(x)[2:]),
        "a normalised axis may be empty, and onnxruntime crashes on that in float16",
    )
    given = sum(entries(term).size for term in (gamma, beta) if term)
    b.require(2 * channels - given <= 2 * _MAX_ONES, "a full γ and β would grow the file")
    scale = along_axis(b, gamma, rank, 1, channels) if gamma else np.ones(channels)
    shift = along_axis(b, beta, rank, 1, channels) if beta else np.zeros(channels)
    b.because("Each channel of each sample is normalised: that is InstanceNormalization.")
    scale, shift = cast_weight(b, scale, x), cast_weight(b, shift, x)
    return b.InstanceNormalization(x, scale, shift, epsilon=epsilon)


def _rms_norm(op: Any, x: Any, epsilon: Any, gamma: Any, axes: Any = None) -> Any:
    root, inverse = _root_mean_square(op, x, epsilon, axes)
    plain = op.either(x / root, x * inverse)
    return op.either(plain * op.constant(gamma), plain)


@rule(
    _rms_norm,
    on_type_change="skip",
    example="""(float[2,3] x) => (float[2,3] y)
        <int64[1] axes = {-1}, float two = {2}, float epsilon = {1e-6}, float[3] gamma = {1, 2, 3}>
        { p = Pow(x, two)  m = ReduceMean(p, axes)  e = Add(m, epsilon)  s = Sqrt(e)
          n = Div(x, s)  y = Mul(n, gamma) }""",
)
def fuse_rms_norm(
    b: Rewrite, x: Handle, epsilon: Handle, gamma: Handle | None, spread: Node
) -> Handle:
    """x / √(mean(x²) + ε) · γ, over the last axes, is RMSNormalization.

    onnxruntime does not run it when a normalised axis turns out empty.
    """
    require_float16_or_32(b, x, "RMSNormalization")
    dims = dims_of(x)
    first = _first_of_last_axes(b, reduced_axes(b, spread), len(dims))
    b.require(
        not gamma or broadcasts_into(gamma, (1,) * first + dims[first:]),
        "γ varies on an axis that is not normalised",
    )
    scale = _on_last_axes(b, gamma, x, first)
    return b.RMSNormalization(x, scale, axis=first - len(dims), epsilon=scalar(b, epsilon, x))


def _first_of_last_axes(b: Rewrite, axes: list[int], rank: int) -> int:
    b.require(axes and axes == list(range(axes[0], rank)), f"the axes {axes} are not the last ones")
    return axes[0]


def _on_last_axes(b: Rewrite, term: Handle | None, x: Handle, first: int) -> Handle | Array:
    """γ or β, or else ones, in the shape of the normalised axes: some runtimes take no other."""
    last = dims_of(x)[first:]
    if term and term.dims == last:
        return term
    array = entries(term) if term else np.ones(1, x.dtype)
    array = array.reshape(array.shape[-len(last) :])
    sizes = [size for size in last if isinstance(size, int)]
    is_static = len(sizes) == len(last)
    if is_static and prod(sizes) <= max(_MAX_ONES, array.size):
        return np.broadcast_to(array, sizes)
    small = term if term and term.dims == array.shape else b.weight(array, "scale")
    return b.Expand(small, sizes if is_static else b.Shape(x, start=first))


@rule(
    lambda op, x, c, beta: op.Add(rescaled(op, x, c), op.constant(beta)),
    on_type_change="skip",
    example="""(float[1,2,3,3] x) => (float[1,2,3,3] y)
        <float[2,1,1] gamma = {2, 3}, float[2,1,1] beta = {1, -1}>
        { m = Mul(x, gamma)  y = Add(m, beta) }""",
)
def fuse_elementwise_to_batchnorm(
    b: Rewrite, x: Handle, c: Handle, beta: Handle, mul: Node
) -> Handle:
    """A Mul and an Add, each by a constant per channel, are a BatchNormalization."""
    require_float(b, x)
    rank = len(dims_of(x))
    b.require(rank >= 3, f"{x!r} has no spatial axis")
    channels = size_of(x, 1)
    scale = cast_weight(b, as_factor(mul, along_axis(b, c, rank, 1, channels)), x)
    shift = cast_weight(b, along_axis(b, beta, rank, 1, channels), x)
    b.require(b.opset >= 7, "BatchNormalization trains by default before opset 7")
    zeros = b.weight(np.zeros_like(scale), "zeros")
    b.because("With mean 0, variance 0 and ε = 1, BatchNormalization is x·γ + β.")
    return b.BatchNormalization(x, scale, shift, zeros, zeros, epsilon=1.0)
