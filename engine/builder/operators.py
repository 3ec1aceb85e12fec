"""What Python's operators mean on values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.types import DType, is_float
from .broadcasting import numpy_style
from .emitter import Emitter
from .handle import Handle
from .indexing import index


def _dtype(*operands: Any) -> DType | None:
    return next(operand.dtype for operand in operands if isinstance(operand, Handle))


def apply_operator(b: Emitter, name: str, *operands: Any) -> Handle:
    """`name` is that of the op which the operator stands for, or one in `_LOWERINGS`."""
    dtype = _dtype(*operands) if name in ("And", "Or", "Xor", "Not") else None
    if dtype is not None and dtype.kind in "iu":  # bit by bit on integers, as in numpy
        return b.op(f"Bitwise{name}")(*operands)
    lowering = _LOWERINGS.get(name)
    return lowering(b, *operands) if lowering else numpy_style(b, name, *operands)


def _modulo(b: Emitter, x: Any, y: Any) -> Handle:
    """The sign follows the divisor, as in Python. On floats, Mod has only C's meaning."""
    if not is_float(_dtype(x, y)):
        return b.Mod(x, y)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(
        b.Sign(rest) * (b.Sign(y) if isinstance(y, Handle) else np.sign(y)) < 0, rest + y, rest
    )


def _floor_divide(b: Emitter, x: Any, y: Any) -> Handle:
    if is_float(_dtype(x, y)):
        return b.Floor(numpy_style(b, "Div", x, y))
    return b.Div(b.Sub(x, b.Mod(x, y)), y)  # Div alone would round toward zero


# The operators that are not just one op with numpy's broadcasting.
_LOWERINGS: dict[str, Callable[..., Handle]] = {
    "Not": lambda b, x: b.Not(x),
    "NotEqual": lambda b, x, y: b.Not(numpy_style(b, "Equal", x, y)),
    "ShiftLeft": lambda b, x, y: b.BitShift(x, y, direction="LEFT"),
    "ShiftRight": lambda b, x, y: b.BitShift(x, y, direction="RIGHT"),
    "MatMul": lambda b, x, y: b.MatMul(x, y),
    "Mod": _modulo,
    "FloorDiv": _floor_divide,
    "Index": index,
}
