"""What Python's operators mean on values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.types import DType, is_float
from .broadcasting import numpy_style
from .emitter import Emitter
from .handle import ValueHandle
from .indexing import index

Operator = Callable[..., ValueHandle]


def _binary(op_type: str) -> Operator:
    return lambda b, x, y: numpy_style(b, op_type, x, y)


def _dtype(*operands: Any) -> DType | None:
    return next(operand.dtype for operand in operands if isinstance(operand, ValueHandle))


def _logical(op_type: str) -> Operator:
    """Logic on bools and bit by bit on integers, as in numpy."""

    def apply(b: Emitter, *operands: Any) -> ValueHandle:
        dtype = _dtype(*operands)
        if dtype is not None and dtype.kind in "iu":
            return b.op(f"Bitwise{op_type}")(*operands)
        return b.Not(*operands) if op_type == "Not" else numpy_style(b, op_type, *operands)

    return apply


def _modulo(b: Emitter, x: Any, y: Any) -> ValueHandle:
    """The sign follows the divisor, as in Python. On floats, Mod has only C's meaning."""
    if not is_float(_dtype(x, y)):
        return b.Mod(x, y)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(
        b.Sign(rest) * (b.Sign(y) if isinstance(y, ValueHandle) else np.sign(y)) < 0, rest + y, rest
    )


def _floor_divide(b: Emitter, x: Any, y: Any) -> ValueHandle:
    if is_float(_dtype(x, y)):
        return b.Floor(numpy_style(b, "Div", x, y))
    return b.Div(b.Sub(x, b.Mod(x, y)), y)  # Div alone would round toward zero


OPERATORS: dict[str, Operator] = {
    "+": _binary("Add"),
    "-": _binary("Sub"),
    "*": _binary("Mul"),
    "/": _binary("Div"),
    "**": _binary("Pow"),
    "<": _binary("Less"),
    "<=": _binary("LessOrEqual"),
    ">": _binary("Greater"),
    ">=": _binary("GreaterOrEqual"),
    "==": _binary("Equal"),
    "!=": lambda b, x, y: b.Not(numpy_style(b, "Equal", x, y)),
    "&": _logical("And"),
    "|": _logical("Or"),
    "^": _logical("Xor"),
    "~": _logical("Not"),
    "<<": lambda b, x, y: b.BitShift(x, y, direction="LEFT"),
    ">>": lambda b, x, y: b.BitShift(x, y, direction="RIGHT"),
    "@": lambda b, x, y: b.MatMul(x, y),
    "%": _modulo,
    "//": _floor_divide,
    "[]": index,
}
