"""The handle that a builder gives for a value, with Python's operators on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..datatypes import Array, DType, Shape, Type
from ..dims import MaybeDim
from ..graph import Value

if TYPE_CHECKING:
    from .ops import OpMaker


def _operator(op_type: str, reflected: bool = False) -> Callable[[Wire, Any], Wire]:
    def apply(self: Wire, other: Any) -> Wire:
        made: Wire = self._maker._call(op_type, (other, self) if reflected else (self, other), {})
        return made

    return apply


class Wire:
    """A value in a graph that is being built."""

    __slots__ = ("_maker", "_made")
    __array_ufunc__ = None  # so that `array * wire` comes here, not to numpy

    def __init__(self, maker: OpMaker, value: Value) -> None:
        self._maker = maker
        self._made = value

    @property
    def _value(self) -> Value:
        """The value's record as it is now."""
        return self._maker._latest(self._made)

    @property
    def name(self) -> str:
        return self._value.name

    @property
    def type(self) -> Type:
        return self._value.type

    @property
    def shape(self) -> Shape | None:
        return self._value.shape

    @property
    def dims(self) -> tuple[MaybeDim, ...] | None:
        return self._value.dims

    @property
    def rank(self) -> int | None:
        return self._value.rank

    @property
    def dtype(self) -> DType | None:
        return self._value.dtype

    @property
    def is_constant(self) -> bool:
        return self._value.is_constant

    @property
    def array(self) -> Array | None:
        return self._value.array

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)

    def __neg__(self) -> Wire:
        made: Wire = self._maker._call("Neg", (self,), {})
        return made

    def __repr__(self) -> str:
        return repr(self._value)
