"""Quantisation, and products of quantised tensors.

numpy has no fast integer product, so BLAS multiplies in floats, in ways that stay exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.types import DTYPES, Array, DType, is_integer, limits_of
from .convolution import conv
from .linear import matmul
from .table import FLOAT32, along, axis_of, implements, per_channel, widen
from .windows import WINDOW

_EXACT_IN_FLOAT32 = 1 << 24


def _spread(parameter: Array | None, x: Array, axis: int, block_size: int) -> Any:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter is None:
        return None
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return parameter.repeat(block_size, axis)[along(axis, slice(x.shape[axis]))]
    return parameter.reshape((x.shape[axis],) + (1,) * (x.ndim - 1 - axis))


def _round_into(x: Any, zero: Array | None, dtype: DType) -> Any:
    """Round `x`, which is overwritten, add the zero point and saturate."""
    x = np.asarray(x)
    np.rint(x, out=x)
    if zero is not None:
        x += zero.astype(x.dtype)
    return x.clip(*limits_of(dtype), out=x).astype(dtype)


@implements("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = DTYPES.get(output_dtype, np.dtype(np.uint8)) if zero is None else zero.dtype
    if not is_integer(dtype):
        return NotImplemented
    ratio = widen(x).astype(FLOAT32, copy=False) / _spread(widen(scale), x, axis, block_size)
    if scale.dtype.itemsize == 2:  # the scale's type sets the precision of the division
        ratio = ratio.astype(scale.dtype).astype(FLOAT32)
    return _round_into(ratio, _spread(zero, x, axis, block_size), dtype)


@implements("DequantizeLinear")
def dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = _less_zero(x, _spread(zero, x, axis, block_size))
    y *= _spread(widen(scale), x, axis, block_size)
    return y.astype(DTYPES.get(output_dtype, scale.dtype), copy=False)


def _less_zero(x: Array, zero: Array | None, dtype: Any = FLOAT32) -> Array:
    y = x.astype(dtype)
    if zero is not None and zero.astype(dtype).any():
        y -= zero.astype(dtype)
    return y


@implements("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> tuple[Any, ...]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high != low else np.float32(1)
    zero = np.rint((-low / scale).clip(0, 255)).astype(np.uint8)
    return _round_into(x / scale, zero, zero.dtype), scale, zero


def _per_row(parameter: Array | None) -> Array | None:
    if parameter is not None and parameter.ndim == 1 and parameter.size > 1:
        return parameter[:, None]
    return parameter


def _farthest(x: Array, zero: Array | None) -> int:
    """A bound on the entries of `x`, less their zero point."""
    (low, high), zeros = limits_of(x.dtype), [0] if zero is None else zero.ravel().tolist()
    return int(max(high - min(zeros, default=0), max(zeros, default=0) - low))


@implements("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Any:
    # Any partial sum over this many terms is an integer that float32 holds exactly.
    step = _EXACT_IN_FLOAT32 // (_farthest(a, a_zero) * _farthest(b, b_zero))
    left, depth = _less_zero(a, _per_row(a_zero)), a.shape[-1]
    if depth != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError("the inner sizes differ")
    total = None
    for start in range(0, max(depth, 1), step):
        terms = slice(start, start + step)
        right = _less_zero(b[along(max(b.ndim - 2, 0), terms)], b_zero)
        part = np.asarray(matmul(left[..., terms], right)).astype(np.int32)
        total = part if total is None else np.add(total, part, out=total)
    return total


@implements("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Any:
    if not all(x.dtype.kind in "iu" for x in (a, b, y_zero)):
        return NotImplemented
    factor = widen(_per_row(a_scale)) * widen(b_scale) / widen(_per_row(y_scale))
    product = matmul_integer(a, b, a_zero, b_zero).astype(FLOAT32)
    return _round_into(product * factor, _per_row(y_zero), y_zero.dtype)


@implements("ConvInteger", also=WINDOW)
def conv_integer(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    group: int,
    **window: Any,
) -> Array:
    w_zero = _spread(w_zero, w, 0, 0)
    reach = np.abs(_less_zero(w, w_zero)).sum(tuple(range(1, w.ndim))).max(initial=0)
    dtype = FLOAT32 if reach * _farthest(x, x_zero) < _EXACT_IN_FLOAT32 else np.float64
    x, w = _less_zero(x, x_zero, dtype), _less_zero(w, w_zero, dtype)
    return conv(x, w, group=group, **window).astype(np.int32)


@implements("QLinearConv", also=WINDOW)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    group: int,
    **window: Any,
) -> Any:
    y = conv_integer(x, w, x_zero, w_zero, group=group, **window)
    if bias is not None:
        y += per_channel(bias, y.ndim)
    factor = per_channel((x_scale * w_scale / y_scale).reshape(-1), y.ndim)
    return _round_into(y.astype(FLOAT32) * factor, y_zero, y_zero.dtype)
