"""Activations and Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.types import Array, limits_of
from .blocks import BLOCK, spans
from .layout import flatten
from .reductions import largest, total
from .table import FLOAT32, SMALL_FLOATS, axis_of, implements, in_float32, per_channel, widen

# erf(x) = tanh(x P(x²)), a minimax fit on [0, 4], highest power first. In float32 its relative
# error is under 3e-7. Further out P only grows, so the result stays 1 and nothing needs clipping.
_ERF_FIT = (
    5.421633e-09, 2.7575387e-08, -4.7945996e-06, 8.459656e-05,
    -0.0006148382, -0.00019528819, 0.10276987, 1.1283792,
)  # fmt: skip
_ERF_P = [np.array(c, FLOAT32) for c in _ERF_FIT]  # numpy would convert a float at each use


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


def _in_blocks(function: Callable[[Array, Array], object], x: Array, out: Array | None) -> Array:
    """Call an elementwise `function(source, target)` on each block. The two may be one array."""
    y = x if out is x else np.empty(x.shape, x.dtype)
    source, target = x.reshape(-1), y.reshape(-1)
    for span in spans(x.size):
        function(source[span], target[span])
    return y


@implements("Erf")
@in_float32
def erf(x: Array, *, out: Array | None = None) -> Array:
    return _in_blocks(_erf, x, out)


def _erf(x: Array, y: Array) -> None:
    if x.dtype != FLOAT32:
        y[...] = np.fromiter(map(math.erf, x.tolist()), np.float64, x.size)
        return
    square = np.square(x)
    polynomial = square * _ERF_P[0]
    for coefficient in _ERF_P[1:-1]:
        polynomial += coefficient
        polynomial *= square
    polynomial += _ERF_P[-1]
    polynomial *= x
    np.tanh(polynomial, out=y)


@implements("Gelu")
@in_float32
def gelu(x: Array, *, approximate: str, out: Array | None = None) -> Array:
    gate = _tanh_gate if approximate == "tanh" else _erf_gate
    return _in_blocks(lambda source, target: np.multiply(source, gate(source), out=target), x, out)


def _erf_gate(x: Array) -> Array:
    y = x * math.sqrt(0.5)
    _erf(y, y)
    y += 1
    y *= 0.5
    return y


def _tanh_gate(x: Array) -> Array:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which loses no digits where it is small."""
    y = np.square(x)
    y *= 0.044715 * math.sqrt(8 / math.pi)
    y += math.sqrt(8 / math.pi)
    y *= x
    return sigmoid(y, out=y)


@implements("Softmax", since=13)
@in_float32
def softmax(x: Array, *, axis: int, out: Array | None = None) -> Array:
    axis, y = axis_of(axis, x.ndim), _writable(x, out)
    if axis < x.ndim - 1 or not (x.size and x.flags.c_contiguous):
        return _softmax(x, axis, y)
    rows, results = x.reshape(-1, x.shape[-1]), y.reshape(-1, x.shape[-1])
    for span in spans(*rows.shape, 4 * BLOCK):
        _softmax(rows[span], 1, results[span])
    return y


def _softmax(x: Array, axis: int, y: Array) -> Array:
    np.subtract(x, largest(x, (axis,)), out=y)
    np.exp(y, out=y)
    y /= total(y, (axis,))
    return y


@implements("LogSoftmax", since=13)
@in_float32
def log_softmax(x: Array, *, axis: int, out: Array | None = None) -> Array:
    y = np.subtract(x, largest(x, (axis_of(axis, x.ndim),)), out=_writable(x, out))
    if y.size:  # the largest term is 1; summing the others apart keeps tiny log-probabilities
        others = np.exp(y)
        top = y.argmax(axis, keepdims=True)
        np.put_along_axis(others, top, np.take_along_axis(y, top, axis), axis)  # 0 or NaN
        y -= np.log1p(np.add.reduce(others, axis, keepdims=True))
    return np.asarray(y)


@implements("Hardmax", since=13)
def hardmax(x: Array, *, axis: int) -> Array:
    y = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y


def _over_trailing_axes(function: Callable[..., Array]) -> Callable[..., Array]:
    """Before opset 13, these ops took `axis` and all the axes after it as one."""

    def kernel(x: Array, *, axis: int) -> Array:
        return function(flatten(x, axis=axis), axis=1).reshape(x.shape)

    return kernel


implements("Softmax")(_over_trailing_axes(softmax))
implements("LogSoftmax")(_over_trailing_axes(log_softmax))
implements("Hardmax")(_over_trailing_axes(hardmax))
