"""The handle that a builder gives for a value, with Python's operators on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Protocol, TypeVar, cast

import numpy as np

from ..ir.dims import MaybeDim
from ..ir.graph import Value
from ..ir.types import Array, DType, Shape, Type
from ..support.errors import WorkbenchError
from .transaction import Transaction

_Operator = Callable[["Handle", Any], "Handle"]
E = TypeVar("E", bound="Owner")


class Owner(Protocol):
    """What a handle needs of the emitter that made it."""

    transaction: Transaction
    in_pass: bool

    @property
    def outer(self) -> Sequence[Owner]: ...
    def op(self, op_type: str) -> Callable[..., Handle]: ...
    def operate(self, name: str, *operands: Any) -> Handle: ...
    def compare(self, name: str, left: Handle, right: Handle) -> Handle: ...


class NotIterable(WorkbenchError, TypeError):
    """A TypeError too, since that is how libraries find out that something is no sequence."""


def _of_value(name: str) -> Any:
    """The value's own property of this name, read from its latest record."""
    return property(lambda handle: getattr(unwrap(handle), name), doc=getattr(Value, name).__doc__)


def _operator(name: str, reflected: bool = False) -> _Operator:
    def apply(self: Handle, other: Any) -> Handle:
        operands = (other, self) if reflected else (self, other)
        return innermost(self.emitter, [other]).operate(name, *operands)

    return apply


def _both_ways(name: str) -> tuple[_Operator, _Operator]:
    return _operator(name), _operator(name, reflected=True)


class Handle:
    """A value in a graph that is being built. Python's operators on it add ops to that graph.

    >>> x = wb.Builder().input("x", ["N", 4])
    >>> (x[:, ::2] * 3 > 1).shape
    ('N', 2)
    """

    __slots__ = ("emitter", "record")
    __array_ufunc__ = None  # so that `array * handle` comes here, not to numpy

    def __init__(self, emitter: Owner, record: Value) -> None:
        self.emitter = emitter
        self.record = record  # as it was made; an edit may have given the value another

    id: int = _of_value("id")
    name: str = _of_value("name")
    type: Type = _of_value("type")
    shape: Shape | None = _of_value("shape")
    dims: tuple[MaybeDim, ...] | None = _of_value("dims")
    rank: int | None = _of_value("rank")
    dtype: DType | None = _of_value("dtype")
    is_constant: bool = _of_value("is_constant")
    array: Array | None = _of_value("array")

    @property
    def is_weight(self) -> bool:
        return self.is_constant and self.emitter.transaction.producer(unwrap(self)) is None

    @property
    def T(self) -> Handle:
        """The value with its axes reversed."""
        return self.emitter.op("Transpose")(self)

    __add__, __radd__ = _both_ways("Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __truediv__, __rtruediv__ = _both_ways("Div")
    __floordiv__, __rfloordiv__ = _both_ways("FloorDiv")
    __mod__, __rmod__ = _both_ways("Mod")
    __pow__, __rpow__ = _both_ways("Pow")
    __matmul__, __rmatmul__ = _both_ways("MatMul")
    __and__, __rand__ = _both_ways("And")
    __or__, __ror__ = _both_ways("Or")
    __xor__, __rxor__ = _both_ways("Xor")
    __lshift__, __rlshift__ = _both_ways("ShiftLeft")
    __rshift__, __rrshift__ = _both_ways("ShiftRight")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __getitem__ = _operator("Index")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Handle:  # type: ignore[override]
        return self._compare("Equal", other)

    def __ne__(self, other: Any) -> Handle:  # type: ignore[override]
        return self._compare("NotEqual", other)

    def __neg__(self) -> Handle:
        return self.emitter.op("Neg")(self)

    def __pos__(self) -> Handle:
        return self

    def __abs__(self) -> Handle:
        return self.emitter.op("Abs")(self)

    def __invert__(self) -> Handle:
        return self.emitter.operate("Not", self)

    def __bool__(self) -> bool:
        """`if bias:` asks whether there is one."""
        if not self.emitter.in_pass and self.dtype == bool:
            raise WorkbenchError(
                f"Python cannot test {self!r}, which is known only when the graph runs. Use b.If "
                "or b.Where, and & | ~ for `and`, `or` and `not`."
            )
        return True

    def __iter__(self) -> NoReturn:
        raise NotIterable(
            f"{self!r} is one value, so it cannot be unpacked or looped over. For more of an op's "
            "outputs, ask for them with `outputs=`; for a value's entries, index it."
        )

    def __repr__(self) -> str:
        return repr(unwrap(self))

    def _compare(self, name: str, other: Any) -> Handle:
        if isinstance(other, Handle):
            return self.emitter.compare(name, self, other)
        is_text = isinstance(other, str) and self.dtype == object
        if is_text or isinstance(other, int | float | list | np.ndarray | np.generic):
            return self.emitter.operate(name, self, other)
        return NotImplemented  # type: ignore[no-any-return]


class EqualityHandle(Handle):
    """`a == b` on two values. Tested by Python (`if`, `in`), it says whether they are one value."""

    __slots__ = ("_answer", "_take_back")

    def __init__(self, result: Handle, answer: bool, take_back: Callable[[], None]) -> None:
        super().__init__(result.emitter, result.record)
        self._answer = answer
        self._take_back = take_back

    def __bool__(self) -> bool:
        self._take_back()
        return self._answer


class Handles(list[Handle]):
    """A list of values that can be searched without making comparison ops."""

    def __contains__(self, item: object) -> bool:
        return _id_of(item) in map(_id_of, self)

    def index(self, item: Handle, *bounds: Any) -> int:
        if item not in self:
            raise ValueError(f"{item!r} is not in the list")
        return list(map(_id_of, self)).index(_id_of(item), *bounds)

    def count(self, item: Handle) -> int:
        return list(map(_id_of, self)).count(_id_of(item))

    def remove(self, item: Handle) -> None:
        del self[self.index(item)]


def _id_of(item: object) -> int | None:
    return unwrap(item).id if isinstance(item, Handle | Value) else None


def unwrap(item: Handle | Value) -> Value:
    """The value's record as it is now."""
    if not isinstance(item, Handle):
        return item
    return item.emitter.transaction.latest(item.record) or item.record


def innermost(emitter: E, operands: Iterable[Any]) -> E:
    """An op goes to the innermost graph that an operand belongs to."""
    for operand in operands:
        if isinstance(operand, Handle) and len(operand.emitter.outer) > len(emitter.outer):
            emitter = cast(E, operand.emitter)
    return emitter


def flattened(items: Iterable[Any]) -> list[Any]:
    """The items, with the entries of each list or tuple in its place."""
    return [e for item in items for e in (item if isinstance(item, list | tuple) else [item])]


def one_or_all(results: Sequence[Any]) -> Any:
    """What a call gives: its only result, or a tuple of them."""
    return results[0] if len(results) == 1 else tuple(results)


def as_tuple(made: Any) -> tuple[Any, ...]:
    """The results of a call, however many."""
    return made if isinstance(made, tuple) else (made,)
