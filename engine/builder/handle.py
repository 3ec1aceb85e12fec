"""The handle that a builder gives for a value, with Python's operators on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from ..ir.dims import MaybeDim
from ..ir.graph import Value
from ..ir.types import Array, DType, Shape, Type
from ..support.errors import WorkbenchError

if TYPE_CHECKING:
    from .ops import OpMaker


class NotIterable(WorkbenchError, TypeError):
    """A TypeError too, since that is how libraries find out that something is no sequence."""


def _operator(symbol: str, reflected: bool = False) -> Callable[[ValueHandle, Any], ValueHandle]:
    def apply(self: ValueHandle, other: Any) -> ValueHandle:
        return self._apply(symbol, other, self) if reflected else self._apply(symbol, self, other)

    return apply


def _both_ways(
    symbol: str,
) -> tuple[Callable[[ValueHandle, Any], ValueHandle], Callable[[ValueHandle, Any], ValueHandle]]:
    return _operator(symbol), _operator(symbol, reflected=True)


class ValueHandle:
    """A value in a graph that is being built. Python's operators on it add ops to that graph.

    >>> x = wb.Builder().input("x", ["N", 4])
    >>> (x[:, ::2] * 3 > 1).shape
    ('N', 2)
    """

    __slots__ = ("_made", "_maker")
    __array_ufunc__ = None  # so that `array * wire` comes here, not to numpy

    def __init__(self, maker: OpMaker, value: Value) -> None:
        self._maker = maker
        self._made = value

    @property
    def _value(self) -> Value:
        """The value's record as it is now."""
        return self._maker._latest(self._made) or self._made

    @property
    def name(self) -> str:
        return self._value.name

    @property
    def type(self) -> Type:
        return self._value.type

    @property
    def shape(self) -> Shape | None:
        """Each size as a number, a name or None; None itself when the rank is unknown."""
        return self._value.shape

    @property
    def dims(self) -> tuple[MaybeDim, ...] | None:
        """Like `shape`, with a symbol for each unknown size: equal dims are equal in every run."""
        return self._value.dims

    @property
    def rank(self) -> int | None:
        return self._value.rank

    @property
    def dtype(self) -> DType | None:
        return self._value.dtype

    @property
    def is_constant(self) -> bool:
        """True for a weight or a Constant's output; false for an input with a default."""
        return self._value.is_constant

    @property
    def is_weight(self) -> bool:
        return self.is_constant and self._maker._maker_of(self._value) is None

    @property
    def array(self) -> Array | None:
        """The entries of a constant, read-only; None for any other value."""
        return self._value.array

    @property
    def T(self) -> ValueHandle:
        """The value with its axes reversed."""
        return self._maker.Transpose(self)

    __add__, __radd__ = _both_ways("+")
    __sub__, __rsub__ = _both_ways("-")
    __mul__, __rmul__ = _both_ways("*")
    __truediv__, __rtruediv__ = _both_ways("/")
    __floordiv__, __rfloordiv__ = _both_ways("//")
    __mod__, __rmod__ = _both_ways("%")
    __pow__, __rpow__ = _both_ways("**")
    __matmul__, __rmatmul__ = _both_ways("@")
    __and__, __rand__ = _both_ways("&")
    __or__, __ror__ = _both_ways("|")
    __xor__, __rxor__ = _both_ways("^")
    __lshift__, __rlshift__ = _both_ways("<<")
    __rshift__, __rrshift__ = _both_ways(">>")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __getitem__ = _operator("[]")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> ValueHandle:  # type: ignore[override]
        return self._maker._equality("==", self, other)

    def __ne__(self, other: Any) -> ValueHandle:  # type: ignore[override]
        return self._maker._equality("!=", self, other)

    def __neg__(self) -> ValueHandle:
        return self._maker.Neg(self)

    def __pos__(self) -> ValueHandle:
        return self

    def __abs__(self) -> ValueHandle:
        return self._maker.Abs(self)

    def __invert__(self) -> ValueHandle:
        return self._apply("~", self)

    def __bool__(self) -> bool:
        return self._maker._truth(self)

    def __iter__(self) -> NoReturn:
        raise NotIterable(
            f"{self!r} is one value, so it cannot be unpacked or looped over. For more of an op's "
            "outputs, ask for them with `outputs=`; for a value's entries, index it."
        )

    def __repr__(self) -> str:
        return repr(self._value)

    def _apply(self, symbol: str, *operands: Any) -> ValueHandle:
        """The op goes to the innermost graph that an operand belongs to."""
        maker = self._maker
        for operand in operands:
            if isinstance(operand, ValueHandle) and operand._maker._depth > maker._depth:
                maker = operand._maker
        return maker._operate(symbol, *operands)


class Comparison(ValueHandle):
    """`a == b` on two values. Tested by Python (`if`, `in`), it says whether they are one value."""

    __slots__ = ("_answer", "_take_back")

    def __init__(self, result: ValueHandle, answer: bool, take_back: Callable[[], None]) -> None:
        super().__init__(result._maker, result._made)
        self._answer = answer
        self._take_back = take_back

    def __bool__(self) -> bool:
        self._take_back()
        return self._answer


class ValueHandles(list[ValueHandle]):
    """A list of values that can be searched without making comparison ops."""

    def __contains__(self, item: object) -> bool:
        return item_id(item) in map(item_id, self)

    def index(self, item: ValueHandle, *bounds: Any) -> int:
        return list(map(item_id, self)).index(item_id(item), *bounds)


def item_id(item: object) -> int | None:
    return unwrap(item).id if isinstance(item, ValueHandle | Value) else None


def unwrap(value: ValueHandle | Value) -> Value:
    return value._value if isinstance(value, ValueHandle) else value


def flattened(items: Iterable[Any]) -> list[Any]:
    """The items, with the entries of each list or tuple in its place."""
    return [e for item in items for e in (item if isinstance(item, list | tuple) else [item])]
