"""Every op as a method: what a `Builder`, a sub-builder and a `ChangeBuilder` share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from onnx import FunctionProto, NodeProto

from ..ir.graph import Node, Value
from ..ir.header import Header
from ..ir.schemas import plain_domain
from ..ir.tensor import Tensor
from ..ir.types import Array, Type
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_NESTING
from .arguments import NeedsLaterOpset
from .catalogue import method_for, op_form, op_forms
from .custom import add_custom
from .declarations import checked_name
from .forms import OpForm
from .handle import Comparison, ValueHandle, unwrap
from .iterate import Iterating
from .literals import constant_parts, literal
from .operators import OPERATORS

if TYPE_CHECKING:
    from .subbuilder import SubBuilder

__all__ = ["NeedsLaterOpset", "OpMaker"]

T = TypeVar("T")
State = tuple[Any, ...]


class OpMaker(Iterating, ABC):
    """Gathers new nodes and weights. Each public call adds all that it needs, or nothing."""

    _depth = 0  # how many graphs enclose this one
    _parent: OpMaker | None = None
    _inner: OpMaker | None = None  # while a body's function runs, all calls go to that body
    _scopes: tuple[str, ...] = ()
    _in_function = False  # whether this is the body of a composite, or lies in one
    _open_calls = 0

    def __init__(self, header: Header) -> None:
        self.header = header
        self._nodes: list[Node] = []
        self._weights: list[Value] = []
        self._earlier_calls: dict[Hashable, tuple[NodeProto, Sequence[Type]]] = {}

    @property
    def opset(self) -> int:
        """The version of ONNX's standard ops that this graph uses."""
        return self.header.opset

    def weight(self, array: Any, name: Any = None, dtype: Any = None) -> ValueHandle:
        """A constant that holds a copy of `array`. Python's floats become float32.

        >>> wb.Builder().weight([1.0, 2.0], "w")
        w: float32[2]
        """
        if isinstance(array, str) and not isinstance(name, str | None):
            array, name = name, array
        entries = literal(array, dtype)
        return self._do(OpMaker._weight, entries, name)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefix the names of all that is made inside.

        >>> b = wb.Builder()
        >>> with b.scope("block"):
        ...     b.Relu(b.input("x", [2])).name
        'block/Relu'
        """
        b = self._inner or self
        outer = b._scopes
        b._scopes = (*outer, name) if checked_name(name) else outer
        try:
            yield
        finally:
            b._scopes = outer

    def subgraph(self, name: str = "body") -> SubBuilder:
        """A builder for a body of If, Loop, Scan or `iterate`. It may read this graph's values.

        >>> b = wb.Builder()
        >>> x, then = b.input("x", [2]), b.subgraph("then")
        >>> _ = then.output(then.Relu(x))
        >>> b.If(b.input("c", [], "bool"), then_branch=then, else_branch=lambda: -x).shape
        (2,)
        """
        return (self._inner or self)._sub_builder(checked_name(name))

    def custom(self, op_type: str, /, *inputs: Any, **keywords: Any) -> Any:
        """An op that ONNX does not define. It is drawn and saved, and `wb.kernel` makes it run.

        `outputs=` lists (dtype, shape) for each output. `domain=` and `version=` say whose op it
        is. Other keywords are attributes, as is all in the dict `attributes=`.

        >>> b = wb.Builder()
        >>> b.custom("Scale", b.input("x", [2]), domain="my", outputs=[("float32", [2])], by=3.0)
        Scale: float32[2]
        """
        return self._do(add_custom, op_type, inputs, keywords)

    def define(self, function: FunctionProto) -> None:
        """Add one of ONNX's own model-local functions, which `custom` then calls by name."""
        if not isinstance(function, FunctionProto):
            raise WorkbenchError(f"define takes an onnx.FunctionProto, not {quote(function)}.")
        self._do(OpMaker._define, FunctionProto.FromString(function.SerializeToString()))

    def wire(self, value: Value) -> ValueHandle:
        """A value of a Graph, as one that takes Python's operators."""
        return ValueHandle(self, value)

    def __getattr__(self, op_type: str) -> Callable[..., ValueHandle]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return self._op(op_type)

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *op_forms(self.header)]

    # What a subclass decides

    @abstractmethod
    def _latest(self, value: Value) -> Value | None:
        """The record that `value` has now; None if it is no value of this graph."""

    @abstractmethod
    def _maker_of(self, value: Value) -> Node | None: ...

    @abstractmethod
    def _value_name(self, wanted: str) -> str: ...

    @abstractmethod
    def _node_name(self, wanted: str) -> str: ...

    @abstractmethod
    def _named(self, name: str) -> Value:
        """The value that an input given as a string stands for."""

    def _chosen_value_name(self, name: str) -> str:
        """The name for a value that the caller has named."""
        return self._value_name(name)

    def _chosen_node_name(self, name: str) -> str:
        return self._node_name(name)

    def _output_name(self, name: str) -> str:
        """The name for a value that is named after its node."""
        return self._value_name(name)

    def _adopted_name(self, name: str) -> str:
        """The name for a value in a body."""
        return self._value_name(name)

    def _source(self) -> str | None:
        """The line of the user's code that is making a node."""
        return None

    def _sized_values(self) -> Iterable[Value]:
        """Where to look for a size that is given by its name."""
        return ()

    def _finish_call(self) -> None:
        """A public call has succeeded."""

    # Calls

    def _op(self, op_type: str) -> Callable[..., ValueHandle]:
        return MethodType(method_for(op_type, self.header), self)

    def _form(self, op_type: str) -> OpForm:
        return op_form(op_type, self.header)

    def _do(self, action: Callable[..., T], *arguments: Any) -> T:
        """Run `action(maker, *arguments)` whole or not at all."""
        b = self._inner or self
        before = b._state()
        b._open_calls += 1
        try:
            result = action(b, *arguments)
            if b._open_calls == 1:
                b._finish_call()
        except BaseException:
            b._restore(before)
            raise
        finally:
            b._open_calls -= 1
        return result

    def _state(self) -> State:
        return len(self._nodes), len(self._weights), self.header

    def _restore(self, state: State) -> None:
        del self._nodes[state[0] :], self._weights[state[1] :]
        self.header = state[2]

    def _operate(self, symbol: str, *operands: Any) -> ValueHandle:
        return self._do(OPERATORS[symbol], *operands)

    def _equality(self, symbol: str, left: ValueHandle, right: Any) -> ValueHandle:
        if isinstance(right, int | float | list | np.ndarray | np.generic) or (
            isinstance(right, str) and left.dtype == object
        ):
            return left._apply(symbol, left, right)
        if not isinstance(right, ValueHandle):
            return NotImplemented  # type: ignore[no-any-return]
        b = max(self, right._maker, key=lambda maker: maker._depth)
        b = b._inner or b
        before, result, after = b._state(), b._operate(symbol, left, right), b._state()

        def take_back() -> None:
            if b._state() == after:
                b._restore(before)

        return Comparison(result, (left._made.id == right._made.id) == (symbol == "=="), take_back)

    def _truth(self, wire: ValueHandle) -> bool:
        """`if bias:` asks whether there is one."""
        return True

    # Gathering

    def _add(self, nodes: Sequence[Node], weights: Sequence[Value]) -> None:
        self._nodes += nodes
        self._weights += weights

    def _visible(self, item: ValueHandle | Value) -> Value:
        value = item._made if isinstance(item, ValueHandle) else item
        found = self._latest(value) if value else value
        if found is None:
            raise WorkbenchError(
                f"{quote(unwrap(item).name)} is not a value of this graph: it belongs to another "
                "builder or to a body, or it was undone or deleted."
            )
        return found

    def _scoped(self, name: str) -> str:
        return "/".join((*self._scopes, name)) if self._scopes else name

    def _weight(self, array: Array, name: str | None) -> ValueHandle:
        tensor = Tensor.from_array(array)
        if name is None or not checked_name(name):
            name = self._value_name(self._scoped("init_input"))
        else:
            name = self._chosen_value_name(self._scoped(name))
        value = Value(name, tensor.type(), tensor)
        self._add((), (value,))
        return self.wire(value)

    def _literal(self, array: Array) -> Value:
        """An operand that was written out. It is a Constant, so that nothing takes it to train."""
        tensor, type_, proto = constant_parts(array)
        value = Value(self._value_name(self._scoped("const")), type_, tensor)
        if self._holds_in_node(array):
            self._add((Node("", (), (value,), proto),), ())
        else:
            self._add((), (value,))
        return value

    def _holds_in_node(self, array: Array) -> bool:
        return self.opset >= 9 or array.dtype.kind == "f"  # at first, a Constant held only floats

    def _define(self, function: FunctionProto) -> None:
        header = self.header
        key = (function.domain, function.name, function.overload)
        if header.functions.get(key, function) != function:
            raise WorkbenchError(f"Another function is already named {quote(function.name)}.")
        for entry in function.opset_import:
            header = header.with_domain(plain_domain(entry.domain), entry.version)
        self.header = header.with_function(function)

    def _sub_builder(self, name: str, closed: bool = False) -> SubBuilder:
        from .subbuilder import SubBuilder  # it is an OpMaker itself

        if self._depth >= MAX_NESTING:
            raise WorkbenchError(f"Bodies are nested over {MAX_NESTING} deep, which is the limit.")
        return SubBuilder(self, name, closed)
