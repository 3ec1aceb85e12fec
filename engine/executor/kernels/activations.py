"""Activations and Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.types import Array, limits_of
from .layout import flatten
from .table import FLOAT32, SMALL_FLOATS, implements, in_float32, per_channel, widen

# erf(x) = x P(x²) / Q(x²) on [-4, 4], a minimax fit, highest power first. In float32 its relative
# error is under 5e-7, and at 4 it has reached 1.
_ERF_P = (0.053997077, 7.448728, 97.684204, 1376.2255, 4956.0337, 29484.674)
_ERF_Q = (30.242569, 389.71335, 2974.1099, 13102.193, 26130.113)  # after a leading 1

# Entries worked on at a time, so that a long chain of passes stays in the processor's cache.
_BLOCK = 1 << 15


def _writable(x: Array, out: Array | None) -> Array:
    """Where to put a result of the shape of `x`; an array even when that shape is ()."""
    return x if out is x else np.empty_like(x)


@implements("Relu")
@in_float32
def relu(x: Array, *, out: Array | None = None) -> Any:
    # clip has a vectorised loop for scalar bounds, and maximum has none.
    return x.clip(0, np.inf, out=out) if x.dtype.kind == "f" else np.maximum(x, 0, out=out)


@implements("Clip")
def clip(x: Array, min: Any = None, max: Any = None, *, out: Array | None = None) -> Any:
    """Without a bound, the spec clips to the type's finite range, so infinities do not pass."""
    low = limits_of(x.dtype)[0] if min is None else np.asarray(min).item()
    high = limits_of(x.dtype)[1] if max is None else np.asarray(max).item()
    if x.dtype in SMALL_FLOATS:
        return widen(x).clip(float(low), float(high)).astype(x.dtype)
    return x.clip(low, high, out=_writable(x, out))


@implements("LeakyRelu")
@in_float32
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Any:
    scaled = np.multiply(x, alpha, out=np.empty_like(x))
    if 0 < alpha <= 1:
        return np.maximum(x, scaled, out=scaled)
    return np.where(x < 0, scaled, x)


@implements("PRelu")
@in_float32
def prelu(x: Array, slope: Array, *, opset: int) -> Any:
    if opset < 7 and slope.ndim == 1 and x.ndim > 1 and len(slope) == x.shape[1]:
        slope = per_channel(slope, x.ndim)
    if x.dtype.kind != "f" or not np.isfinite(slope).all():
        return np.where(x < 0, x * slope, x)
    return x.clip(-np.inf, 0) * slope + relu(x)


@implements("Sigmoid")
@in_float32
def sigmoid(x: Array, *, out: Array | None = None) -> Array:
    y = np.negative(x, out=_writable(x, out))
    np.exp(y, out=y)
    y += 1
    return np.divide(1, y, out=y)


@implements("Swish")
@in_float32
def swish(x: Array, *, alpha: float) -> Array:
    y = sigmoid(x if alpha == 1 else np.asarray(x * alpha))
    return np.multiply(x, y, out=y)


@implements("HardSigmoid")
@in_float32
def hard_sigmoid(
    x: Array, *, alpha: float = 0.2, beta: float = 0.5, out: Array | None = None
) -> Array:
    y = np.multiply(x, alpha, out=_writable(x, out))
    y += beta
    return y.clip(0, 1, out=y)


@implements("HardSwish")
@in_float32
def hard_swish(x: Array) -> Array:
    y = hard_sigmoid(x, alpha=1 / 6)
    return np.multiply(x, y, out=y)


@implements("Softplus")
@in_float32
def softplus(x: Array) -> Any:
    return np.log1p(np.exp(-np.abs(x))) + relu(x)


@implements("Softsign")
@in_float32
def softsign(x: Array) -> Any:
    return x / (1 + np.abs(x))


@implements("Mish")
@in_float32
def mish(x: Array) -> Any:
    return x * np.tanh(softplus(x))


@implements("Elu")
@in_float32
def elu(x: Array, *, alpha: float = 1.0) -> Any:
    return alpha * np.expm1(x.clip(-np.inf, 0)) + relu(x)


@implements("Selu")
@in_float32
def selu(x: Array, *, alpha: float, gamma: float) -> Any:
    return gamma * elu(x, alpha=alpha)


@implements("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > np.float32(alpha), x, np.zeros((), x.dtype))


@implements("Erf")
@in_float32
def erf(x: Array, *, out: Array | None = None) -> Array:
    if x.dtype != FLOAT32:
        exact = np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size)
        return exact.astype(x.dtype).reshape(x.shape)
    flat = x.clip(-4, 4, out=x if out is x else np.empty(x.shape, FLOAT32)).reshape(-1)
    scratch = np.empty((3, min(_BLOCK, flat.size)), FLOAT32)
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        square, above, below = scratch[:, : len(block)]
        np.square(block, out=square)
        np.multiply(square, _ERF_P[0], out=above)
        above += _ERF_P[1]
        np.add(square, _ERF_Q[0], out=below)
        for total, coefficients in ((above, _ERF_P[2:]), (below, _ERF_Q[1:])):
            for coefficient in coefficients:
                total *= square
                total += coefficient
        above /= below
        block *= above
        block.clip(-1, 1, out=block)
    return flat.reshape(x.shape)


@implements("Gelu")
@in_float32
def gelu(x: Array, *, approximate: str) -> Array:
    y = np.empty(x.shape, x.dtype)
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), and exp is faster than tanh
        np.square(x, out=y)
        y *= 0.044715 * math.sqrt(8 / math.pi)
        y += math.sqrt(8 / math.pi)
        y = sigmoid(np.multiply(y, x, out=y), out=y)
    else:
        y = erf(np.multiply(x, math.sqrt(0.5), out=y), out=y)
        y += 1
        y *= 0.5
    return np.multiply(x, y, out=y)


@implements("Softmax", since=13)
@in_float32
def softmax(x: Array, *, axis: int, out: Array | None = None) -> Array:
    y = _less_the_largest(x, axis, out)
    np.exp(y, out=y)
    y /= np.add.reduce(y, axis, keepdims=True)
    return y


@implements("LogSoftmax", since=13)
@in_float32
def log_softmax(x: Array, *, axis: int, out: Array | None = None) -> Array:
    y = _less_the_largest(x, axis, out)
    if y.size:  # the largest term is 1; summing the others apart keeps tiny log-probabilities
        others = np.exp(y)
        largest = y.argmax(axis, keepdims=True)
        np.put_along_axis(others, largest, np.take_along_axis(y, largest, axis), axis)  # 0 or NaN
        y -= np.log1p(np.add.reduce(others, axis, keepdims=True))
    return y


@implements("Hardmax", since=13)
def hardmax(x: Array, *, axis: int) -> Array:
    y = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y


def _less_the_largest(x: Array, axis: int, out: Array | None) -> Array:
    largest = np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    return np.subtract(x, largest, out=_writable(x, out))


def _over_trailing_axes(function: Callable[..., Array]) -> Callable[..., Array]:
    """Before opset 13, these ops took `axis` and all the axes after it as one."""

    def kernel(x: Array, *, axis: int) -> Array:
        return function(flatten(x, axis=axis), axis=1).reshape(x.shape)

    return kernel


implements("Softmax")(_over_trailing_axes(softmax))
implements("LogSoftmax")(_over_trailing_axes(log_softmax))
implements("Hardmax")(_over_trailing_axes(hardmax))
