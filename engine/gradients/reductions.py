"""Gradients of reductions, softmax and normalisations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..builder.literals import FLOAT32, FLOAT64
from ..ir import dims
from ..ir.attribute_reader import integers_of
from ..ir.traits import GLOBAL_POOL_OPS
from .rules import Backward, Gradients, gradient

_Reduction = Callable[[Backward, Handle, Handle, Handle, list[int]], Handle]


def _reduction(*ops: str) -> Callable[[_Reduction], _Reduction]:
    """A rule that is handed `g` and `y` with the reduced axes kept, so that they broadcast."""

    def register(rule: _Reduction) -> _Reduction:
        def with_axes_kept(
            b: Backward, g: Handle, x: Handle, given: Handle | None = None
        ) -> Gradients:
            axes, y = _reduced_axes(b, x, given), b.y
            if axes and b.attribute("keepdims") == 0:
                g, y = b.Unsqueeze(g, axes), b.Unsqueeze(y, axes)
            return [rule(b, g, x, y, axes)]

        with_axes_kept.__doc__ = rule.__doc__
        gradient(*ops)(with_axes_kept)
        return rule

    return register


def _reduced_axes(b: Backward, x: Handle, given: Handle | None) -> list[int]:
    rank = b.rank_of(x)
    if b.node.op in GLOBAL_POOL_OPS:
        return list(range(2, rank))
    named = integers_of(b.node, "axes", b.header)
    if given and named is None:
        b.refuse("its axes are not known until run time")
    axes = named or ([] if b.attribute("noop_with_empty_axes") else range(rank))
    return sorted({axis % rank for axis in axes})


def _count(b: Backward, x: Handle, axes: list[int]) -> Any:
    known = dims.product(b.dims_of(x)[axis] for axis in axes)
    if isinstance(known, int):
        return known
    return b.Cast(b.ReduceProd(b.Gather(b.Shape(x), axes), keepdims=0), to=x.dtype)


@_reduction("ReduceSum")
def _sum(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """Each entry of a sum gets the gradient."""
    return b.Expand(g, b.shape_of(x))


@_reduction("ReduceMean", "GlobalAveragePool")
def _mean(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """Each of n entries gets g / n."""
    return b.Expand(g / _count(b, x, axes), b.shape_of(x))


@_reduction("ReduceMax", "ReduceMin", "GlobalMaxPool")
def _extreme(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """The entry that was chosen gets the gradient; tied ones share it."""
    chosen = b.Cast(b.Equal(x, y), to=x.dtype)
    return chosen * (g / b.sum(chosen, axes))


@_reduction("ReduceProd")
def _product(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """Each entry gets g times the product of the others."""
    is_zero = b.Cast(b.Equal(x, 0), to=x.dtype)
    no_zeros = x + is_zero  # y / x would divide by 0
    others = (b.ReduceProd(no_zeros, axes=axes) if axes else no_zeros) / no_zeros
    return b.Where(b.Equal(b.sum(is_zero, axes), is_zero), g * others, 0)


@_reduction("ReduceSumSquare")
def _sum_of_squares(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """dx = 2·g·x."""
    return g * 2 * x


@_reduction("ReduceL1")
def _l1(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """dx = g·sign(x)."""
    return g * b.Sign(x)


@_reduction("ReduceL2")
def _l2(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """For the length y of x: dx = g·x / y, and 0 at the origin."""
    return x * (g / _nonzero(b, y))


@_reduction("ReduceLogSum")
def _log_sum(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """Each entry gets g / sum(x)."""
    return b.Expand(g / b.sum(x, axes), b.shape_of(x))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(b: Backward, g: Handle, x: Handle, y: Handle, axes: list[int]) -> Handle:
    """dx = g·exp(x - y)."""
    return g * b.Exp(x - y)


@gradient("CumSum")
def _cumulative_sum(b: Backward, g: Handle, x: Handle, axis: Handle) -> Gradients:
    """The gradient is the running sum from the other end."""
    reverse = 1 - b.attribute("reverse")
    return [b.CumSum(g, axis, exclusive=b.attribute("exclusive"), reverse=reverse)]


@gradient("Softmax")
def _softmax(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = softmax(x): dx = y·(g - sum(g·y))."""
    return [b.y * (g - b.sum(g * b.y, [b.attribute("axis")]))]


@gradient("LogSoftmax")
def _log_softmax(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = log softmax(x): dx = g - exp(y)·sum(g)."""
    return [g - b.Exp(b.y) * b.sum(g, [b.attribute("axis")])]


def _widened(rule: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """A norm's rule in one dtype, float32 at least: in float16, squares overflow and epsilon is 0.

    Its inputs need not share a dtype either.
    """

    @functools.wraps(rule)
    def in_one_dtype(b: Backward, g: Handle, *inputs: Handle | None) -> Gradients:
        wide = FLOAT64 if any(x and x.dtype == FLOAT64 for x in inputs) else FLOAT32
        made = rule(b, *(x and b.cast(x, wide) for x in (g, *inputs)))
        return [dx and x and b.cast(dx, x.dtype) for dx, x in zip(made, inputs, strict=False)]

    return in_one_dtype


def _standardised(
    b: Backward, g: Handle, x: Handle, axes: Sequence[int], centre: bool = True
) -> tuple[Handle, Handle]:
    """n = (x - mean) / deviation over `axes`, and the gradient of x given n's gradient `g`."""
    centred = x - b.mean(x, axes) if centre else x
    deviation = b.Sqrt(b.mean(centred * centred, axes) + b.attribute("epsilon"))
    n = centred / deviation
    return n, ((g - b.mean(g, axes) if centre else g) - n * b.mean(g * n, axes)) / deviation


@gradient("LayerNormalization", "RMSNormalization", broadcasts=True)
@_widened
def _layer_norm(
    b: Backward, g: Handle, x: Handle, scale: Handle, bias: Handle | None = None
) -> Gradients:
    """For n·scale + bias, with h = g·scale: dx = (h - mean(h) - n·mean(h·n)) / deviation."""
    axes = range(b.attribute("axis") % b.rank_of(x), b.rank_of(x))
    n, dx = _standardised(b, g * scale, x, axes, centre=b.node.op == "LayerNormalization")
    return dx, g * n, g


@gradient("MeanVarianceNormalization")
@_widened
def _standardisation(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = (x - mean) / (s + epsilon): dx = (g - mean(g)) / (s + epsilon) - y·mean(g·y) / s."""
    axes = b.attribute("axes") or range(b.rank_of(x))
    epsilon = b.attribute("epsilon")  # fixed before opset 29
    centred = x - b.mean(x, axes)
    deviation = b.Sqrt(b.mean(centred * centred, axes))
    divisor = deviation + (1e-9 if epsilon is None else epsilon)
    y = centred / divisor
    return [(g - b.mean(g, axes)) / divisor - y * b.mean(g * y, axes) / _nonzero(b, deviation)]


def _nonzero(b: Backward, length: Handle) -> Handle:
    """A divisor for entries that are all 0 where their `length` is."""
    return b.Where(b.Equal(length, 0), 1, length)


def _per_channel(b: Backward, x: Handle, weight: Handle) -> Handle:
    return b.Reshape(weight, [-1] + [1] * (b.rank_of(x) - 2))


@gradient("InstanceNormalization", "GroupNormalization")
@_widened
def _group_norm(b: Backward, g: Handle, x: Handle, scale: Handle, bias: Handle) -> Gradients:
    """As for a layer norm, over the positions of each channel or group of channels."""
    h = g * _per_channel(b, x, scale)
    if b.node.op == "InstanceNormalization":
        n, dx = _standardised(b, h, x, range(2, b.rank_of(x)))
    elif b.opset < 21:
        b.refuse("its definition before opset 21 was withdrawn")
    else:
        grouped = np.array([0, b.attribute("num_groups"), -1])
        n, dx = _standardised(b, b.Reshape(h, grouped), b.Reshape(x, grouped), [2])
    n, dx = b.reshape_like(n, x), b.reshape_like(dx, x)
    return dx, b.channel_sums(g * n), b.channel_sums(g)


@gradient("BatchNormalization")
@_widened
def _batch_norm(
    b: Backward, g: Handle, x: Handle, scale: Handle, bias: Handle, mean: Handle, variance: Handle
) -> Gradients:
    """For n·scale + bias, with n = (x - mean) / deviation: dx = g·scale / deviation."""
    dbias = b.channel_sums(g)
    if b.attribute("training_mode"):  # the batch's own statistics, which depend on x
        n, dx = _standardised(b, g * _per_channel(b, x, scale), x, [0, *range(2, b.rank_of(x))])
        return dx, b.channel_sums(g * n), dbias
    deviation = b.Sqrt(variance + b.attribute("epsilon"))
    gain = scale / deviation
    dscale = b.channel_sums(g * (x - _per_channel(b, x, mean))) / deviation
    dvariance = dscale * gain / deviation * -0.5
    return g * _per_channel(b, x, gain), dscale, dbias, -(dbias * gain), dvariance


@gradient("LpNormalization")
@_widened
def _unit_length(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = x / length: dx = (g - dlength·sum(g·y)) / length."""
    axes, is_l1 = [b.attribute("axis")], b.attribute("p") == 1
    length = _nonzero(b, (b.ReduceL1 if is_l1 else b.ReduceL2)(x, axes=axes))
    y = x / length
    return [(g - (b.Sign(x) if is_l1 else y) * b.sum(g * y, axes)) / length]
