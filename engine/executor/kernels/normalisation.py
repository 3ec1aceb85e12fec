"""Normalisations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.types import DTYPES, Array
from .layout import pad_with
from .reductions import average, total
from .table import axis_of, implements, in_float32, per_channel, widen


@implements("BatchNormalization")
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    out: Array | None = None,
) -> Any:
    dtype, x = x.dtype, widen(x)
    if not training_mode and outputs == 1:
        factor = widen(scale) / np.sqrt(widen(variance) + epsilon)
        y = _scale_and_shift(x, factor, widen(bias) - widen(mean) * factor, out)
        return y.astype(dtype, copy=False)
    axes = (0, *range(2, x.ndim))
    seen_mean = average(x, axes).reshape(-1)
    centred = x - per_channel(seen_mean, x.ndim)
    seen_variance = average(np.square(centred), axes).reshape(-1)
    factor = widen(scale) / np.sqrt(seen_variance + epsilon)
    y = _scale_and_shift(centred, factor, widen(bias), centred)
    running_mean = (widen(mean) * momentum + seen_mean * (1 - momentum)).astype(mean.dtype)
    running = (widen(variance) * momentum + seen_variance * (1 - momentum)).astype(variance.dtype)
    return (
        y.astype(dtype),
        running_mean,
        running,
        seen_mean.astype(dtype),
        seen_variance.astype(dtype),
    )


def _scale_and_shift(x: Array, factor: Array, shift: Array, out: Array | None) -> Array:
    if len(factor) != (x.shape[1] if x.ndim > 1 else 1):
        raise ValueError(f"it has parameters for {len(factor)} channels")
    y = np.multiply(x, per_channel(factor.astype(x.dtype), x.ndim), out=x if out is x else None)
    y += per_channel(shift.astype(x.dtype), x.ndim)
    return y


def _standardise(x: Array, axis: int, epsilon: float, centre: bool = True) -> tuple[Array, ...]:
    """Normalise over `axis` and the axes after it. Also gives the mean and 1 / deviation."""
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    mean = average(rows, (1,)) if centre else np.zeros((len(rows), 1), x.dtype)
    y = rows - mean
    inverse = 1 / np.sqrt(np.vecdot(y, y)[:, None] / rows.shape[1] + epsilon)
    y *= inverse
    kept = x.shape[:axis] + (1,) * (x.ndim - axis)
    return y.reshape(x.shape), mean.reshape(kept), inverse.reshape(kept)


@implements("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Array, ...]:
    y, mean, inverse = _standardise(widen(x), axis_of(axis, x.ndim), epsilon)
    y *= widen(scale)
    if bias is not None:
        y += widen(bias)
    stash = DTYPES[stash_type]
    return y.astype(x.dtype, copy=False), mean.astype(stash), inverse.astype(stash)


@implements("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float) -> Array:
    y = _standardise(widen(x), axis_of(axis, x.ndim), epsilon, centre=False)[0]
    y *= widen(scale)
    return y.astype(scale.dtype, copy=False)


@implements("InstanceNormalization")
@in_float32
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    y = _standardise(x, 2, epsilon)[0]
    return _scale_and_shift(y, scale, bias, y)


@implements("GroupNormalization")
@in_float32
def group_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, opset: int
) -> Array:
    size = x.shape[1] // num_groups
    if opset < 21:  # then there was a scale and a bias for each group, not each channel
        scale, bias = scale.repeat(size), bias.repeat(size)
    groups = x.reshape(len(x), num_groups, size, *x.shape[2:])
    y = _standardise(groups, 2, epsilon)[0].reshape(x.shape)
    return _scale_and_shift(y, scale, bias, y)


@implements("LpNormalization")
@in_float32
def lp_normalization(x: Array, *, axis: int, p: int) -> Any:
    norm = total(np.abs(x) ** p, (axis,)) ** (1 / p)
    return x / np.where(norm == 0, 1, norm)


@implements("LRN")
@in_float32
def local_response(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    squares = pad_with(np.square(x), [((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2), 0)
    near = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * near) ** beta
