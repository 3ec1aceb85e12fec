"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.types import DTYPES, Array, DType, element_code, is_float, is_integer
from .table import SMALL_FLOATS, implements, in_float32, widen

_UNARY: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": np.log,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_ARITHMETIC: dict[str, np.ufunc] = {"Add": np.add, "Mul": np.multiply, "Sub": np.subtract}
_LOGIC: dict[str, np.ufunc] = {
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}


def _unary(function: np.ufunc) -> Callable[..., Any]:
    @in_float32
    def kernel(x: Array, *, out: Array | None = None) -> Any:
        return function(x, out=out)

    return kernel


def _arithmetic(function: np.ufunc) -> Callable[..., Any]:
    def kernel(a: Array, b: Array, *, out: Array | None = None) -> Any:
        if out is not None and a.dtype == b.dtype and _covers(out, b if out is a else a):
            return function(a, b, out=out)
        return function(a, b)

    return kernel


def _covers(big: Array, small: Array) -> bool:
    """Whether the two broadcast to the shape of `big`."""
    if small.shape == big.shape[big.ndim - small.ndim :]:  # the commonest case, and quick to see
        return True
    sizes = zip(big.shape[::-1], small.shape[::-1], strict=False)
    return small.ndim <= big.ndim and all(size in (1, full) for full, size in sizes)


def check_broadcasts(name: str, small: Array, big: Array) -> None:
    if not _covers(big, small):
        raise ValueError(f"{name} does not broadcast to {list(big.shape)}")


def _logic(function: np.ufunc) -> Callable[..., Any]:
    return lambda a, b: function(a, b)


def _aligned_at_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    """Before opset 7, the second operand was aligned to the first at `axis`."""

    def kernel(a: Array, b: Array, *, broadcast: int, axis: int | None = None) -> Any:
        if broadcast and axis is not None:
            b = b.reshape(b.shape + (1,) * (a.ndim - axis % max(a.ndim, 1) - b.ndim))
        return function(a, b)

    return kernel


_divide_floats = _arithmetic(np.divide)


def divide(a: Array, b: Array, *, out: Array | None = None) -> Any:
    if a.dtype.kind not in "iu":
        return _divide_floats(a, b, out=out)
    _refuse_zero(a, b)
    return (a - np.fmod(a, b)) // b  # rounded toward zero, where numpy rounds down


@implements("Mod")
def mod(a: Array, b: Array, *, fmod: int) -> Any:
    if a.dtype.kind in "iu":
        _refuse_zero(a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _refuse_zero(a: Array, b: Array) -> None:
    if a.size and not b.all():
        raise ZeroDivisionError("it divides an integer by zero")


@in_float32
def power(x: Array, y: Array, *, out: Array | None = None) -> Any:
    y = widen(y)
    if y.size == 1 and y.ndim <= x.ndim and y.item() in (2, 3):  # pow() is 20 times slower
        spare = out if out is x else None
        return np.multiply(x if y.item() == 2 else x * x, x, out=spare)
    if x.dtype.kind == "f" and y.size == 1 and y.item() == 0.5:  # numpy's shortcut loses pow(-inf)
        return np.where(x == -np.inf, np.inf, np.power(x, y.astype(x.dtype)))
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        negative = y < 0  # numpy refuses these
        whole = np.power(x, np.where(negative, y % 2, y).astype(x.dtype))
        return np.where(negative & (np.abs(x) != 1), 0, whole)
    return np.power(x, y).astype(x.dtype, copy=False)


_BINARY: dict[str, Callable[..., Any]] = {
    **{op: _arithmetic(function) for op, function in _ARITHMETIC.items()},
    **{op: _logic(function) for op, function in _LOGIC.items()},
    "Div": divide,
    "Pow": power,
}
for _op, _function in _UNARY.items():
    implements(_op)(_unary(_function))
for _op, _kernel in _BINARY.items():
    implements(_op)(_aligned_at_axis(_kernel))
    implements(_op, since=7)(_kernel)


@implements("Sum")
@in_float32
def sum_(*terms: Array) -> Any:
    return functools.reduce(np.add, terms)


@implements("Mean")
@in_float32
def mean(*terms: Array) -> Any:
    return sum_(*terms) / len(terms)


@implements("Max")
def maximum(*terms: Array) -> Any:
    return functools.reduce(np.maximum, terms)


@implements("Min")
def minimum(*terms: Array) -> Any:
    return functools.reduce(np.minimum, terms)


@implements("IsNaN")
def is_nan(x: Array) -> Any:
    return np.isnan(x)


@implements("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    # Guards such as Where(IsNaN(p), 0, p) nearly always choose one side throughout.
    if condition.shape == y.shape and x.size == 1 and x.ndim <= y.ndim and not condition.any():
        return y
    return np.where(condition, x, y)


@implements("Cast")
def cast(x: Array, *, to: int | str) -> Any:
    return _cast(x, DTYPES[to if isinstance(to, int) else element_code(to)])


@implements("CastLike")
def cast_like(x: Array, like: Array) -> Any:
    return _cast(x, like.dtype)


def _cast(x: Array, dtype: DType) -> Any:
    if x.dtype == dtype and dtype.kind == "O":
        return x
    if dtype in SMALL_FLOATS and dtype.itemsize == 1:  # these saturate, by rules of their own
        return NotImplemented
    if dtype.kind == "O":
        return np.array(list(map(_as_text, widen(x).ravel().tolist())), object).reshape(x.shape)
    if x.dtype.kind == "O":
        read = _read_integer if dtype.kind in "iu" else float
        return np.array([read(text) for text in x.flat]).astype(dtype).reshape(x.shape)
    if dtype.isbuiltin == 2 and is_integer(dtype) and is_float(x.dtype):
        x = np.rint(widen(x)).astype(np.int64)  # integers under a byte round; wider ones truncate
    if x.dtype.isbuiltin == dtype.isbuiltin == 2:  # numpy has no direct cast between all of them
        x = x.astype(np.float32)
    return x.astype(dtype, copy=False)


def _as_text(number: float) -> str:
    """As onnxruntime writes numbers; the spec leaves the digits open."""
    if isinstance(number, int):
        return str(int(number))
    return f"{number:.8g}".replace("inf", "INF").replace("nan", "NaN")


def _read_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))
