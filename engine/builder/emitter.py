"""The emitter, through which every op adds its nodes to a transaction."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from onnx import NodeProto

from ..ir.graph import Node, Value
from ..ir.header import Header
from ..ir.sources import SourceLine
from ..ir.tensor import Tensor
from ..ir.types import Array, Type, is_float, with_symbols
from ..support.errors import WorkbenchError, quote, suggest
from ..support.limits import MAX_NESTING
from .declarations import checked_name
from .handle import EqualityHandle, Handle, flattened, innermost, unwrap
from .literals import constant_parts
from .namespace import Namespace
from .transaction import Savepoint, Transaction

T = TypeVar("T")

_PRODUCT = __name__.partition(".")[0]


class Dialect(NamedTuple):
    """The ops and what goes with them. They are written with an emitter, so it is handed them."""

    method: Callable[[str, Header], Callable[..., Any]]
    operator: Callable[..., Handle]
    sub_builder: Callable[[Emitter], Any]  # what the user's code gets for a body


class Emitter:
    """Adds to one graph or body. Like a builder, it has every op as a method."""

    def __init__(
        self, transaction: Transaction, names: Namespace, dialect: Dialect, in_pass: bool = False
    ) -> None:
        self.transaction = transaction
        self.names = names
        self.dialect = dialect
        self.in_pass = in_pass  # whether it is a ChangeBuilder's
        self.in_function = False  # whether this is the body of a composite, or lies in one
        self.outer: tuple[Emitter, ...] = ()  # those of the enclosing graphs, the nearest first
        self.inner: Emitter | None = None  # while a body's function runs, all calls go to that body
        self.scope = ""  # goes before each name, as in "block/"
        self.earlier_calls: dict[Hashable, tuple[NodeProto, Sequence[Type]]] = {}
        self._handles: dict[int, Handle] = {}
        self._open_calls = 0

    @property
    def header(self) -> Header:
        return self.transaction.header

    @header.setter
    def header(self, header: Header) -> None:
        self.transaction.header = header

    @property
    def opset(self) -> int:
        return self.transaction.header.opset

    @property
    def active(self) -> Emitter:
        """Where calls go now."""
        return self.inner or self

    @property
    def _emitter(self) -> Emitter:
        return self  # so that it can stand for a builder: see `emitter_of`

    # Calls

    def op(self, op_type: str) -> Callable[..., Handle]:
        return MethodType(self.dialect.method(op_type, self.header), self)

    def __getattr__(self, op_type: str) -> Callable[..., Handle]:
        return self.op(op_type)

    def atomically(self, action: Callable[..., T], *arguments: Any) -> T:
        """Run `action(emitter, *arguments)` whole or not at all."""
        if self.inner:
            return self.inner.atomically(action, *arguments)
        transaction = self.transaction
        before = transaction.savepoint()
        self._open_calls += 1
        try:
            result = action(self, *arguments)
            if self._open_calls == 1:
                transaction.commit()
        except BaseException:
            self.roll_back(before)
            raise
        finally:
            self._open_calls -= 1
        return result

    def roll_back(self, to: Savepoint) -> None:
        self.transaction.roll_back(to)
        self.names.invalidate()

    def check_at_top(self, method: str) -> None:
        """For the methods that a whole graph's builder has only between other calls."""
        if not self.outer and (self._open_calls or self.inner):
            raise WorkbenchError(f"b.{method} cannot be used inside a body; return its results.")

    def operate(self, name: str, *operands: Any) -> Handle:
        return self.atomically(self.dialect.operator, name, *operands)

    def compare(self, name: str, left: Handle, right: Handle) -> Handle:
        """`==` or `!=`. Its op is taken back if Python only asks whether the two are one value."""
        b = innermost(self, [right]).active
        before = b.transaction.savepoint()
        try:
            result = b.operate(name, left, right)
        except WorkbenchError:
            if self.in_pass:  # a rule may ask that of any two values
                return NotImplemented  # type: ignore[no-any-return]
            raise
        after = b.transaction.savepoint()

        def take_back() -> None:
            if b.transaction.savepoint() == after:
                b.roll_back(before)

        return EqualityHandle(
            result, (left.record.id == right.record.id) == (name == "Equal"), take_back
        )

    def source(self) -> str | None:
        """The line of the user's code that is making a node; None if the product is making it."""
        if self.in_pass or self.in_function or (frame := inspect.currentframe()) is None:
            return None
        while (package := frame.f_globals.get("__package__")) == __package__ and frame.f_back:
            frame = frame.f_back
        if package and package.partition(".")[0] == _PRODUCT:
            return None
        path, line = frame.f_code.co_filename, frame.f_lineno
        return _source_text(path, line, linecache.getline(path, line))

    # Adding

    def add(
        self,
        nodes: Sequence[Node] = (),
        weights: Sequence[Value] = (),
        inputs: Sequence[Value] = (),
    ) -> None:
        self.names.declare(self.transaction.add(nodes, weights, inputs))

    def add_input(self, name: str | None, type_: Type, default: Tensor | None = None) -> Handle:
        value = Value(self._name_or(name, "input"), with_symbols(type_), default=default)
        self.add(inputs=[value])
        return self.wire(value)

    def add_weight(self, array: Array, name: str | None) -> Handle:
        tensor = Tensor.from_array(array)
        learnable = not self.in_pass and not array.ndim and is_float(array.dtype)
        value = Value(self._name_or(name, "init_input"), tensor.type(), tensor, learnable=learnable)
        self.add(weights=[value])
        return self.wire(value)

    def add_literal(self, array: Array) -> Value:
        """An operand that was written out. It is a Constant, so that nothing takes it to train."""
        tensor, type_, proto = constant_parts(array)
        value = Value(self.names.value_name(self.scope + "const"), type_, tensor)
        # A pass's constants are mostly weights worked out from other weights. And before opset 9,
        # a Constant held only floats.
        if self.in_pass or (self.opset < 9 and array.dtype.kind != "f"):
            self.add(weights=[value])
        else:
            self.add([Node("", (), (value,), proto)])
        return value

    def _name_or(self, name: str | None, default: str) -> str:
        given = "" if name is None else checked_name(name)
        return self.names.value_name(self.scope + (given or default), chosen=bool(given))

    # Finding

    def wire(self, value: Value) -> Handle:
        if self.in_pass:  # to keep it would make a cycle, and passes run with the collector off
            return Handle(self, value)
        found = self._handles.get(value.id)
        if found is None:
            found = self._handles[value.id] = Handle(self, value)
        return found

    def handles(self, values: Sequence[Value]) -> list[Any]:
        """A handle for each value, or None where one is left out."""
        return [self.wire(value) if value else None for value in values]

    def visible(self, item: Handle | Value) -> Value:
        """The value's record as it is now, if it can be read here."""
        value = item.record if isinstance(item, Handle) else item
        found = self.transaction.latest(value) if value else value
        if found is None:
            raise WorkbenchError(
                f"{quote(unwrap(item).name)} is not a value of this graph: it belongs to another "
                "builder or to a body, or it was undone or deleted."
            )
        return found

    def named(self, name: str) -> Value:
        if self.in_pass:
            raise WorkbenchError(f"{quote(name)} is a string, where a value is needed.")
        by_name = self.names.table.by_name
        if isinstance(name, str) and name in by_name:
            return self.visible(by_name[name])
        if self.outer:
            return self.outer[0].named(name)
        raise WorkbenchError(f"There is no value named {quote(name)}.{suggest(str(name), by_name)}")

    def find_value(self, item: Any) -> Value:
        if not isinstance(item, Handle | Value | str):
            raise WorkbenchError(
                f"{quote(item)} is not a value of this graph; b.Constant makes one of an array."
            )
        return self.named(item) if isinstance(item, str) else self.visible(item)

    def find_values(self, given: Sequence[Any]) -> list[Value]:
        """The values that these handles, names, or lists of them stand for."""
        return list(map(self.find_value, flattened(given)))

    def find_node(self, node: Any) -> Node:
        if isinstance(node, str):
            nodes = self.transaction.graph().nodes
            if named := next((other for other in nodes if node and other.name == node), None):
                return named
            if node not in self.names.table.by_name:
                hint = suggest(node, (other.name for other in nodes))
                raise WorkbenchError(f"There is no node named {quote(node)}.{hint}")
            node = self.named(node)
        if isinstance(node, Handle | Value):
            if (found := self.transaction.producer(self.visible(node))) is None:
                raise WorkbenchError(f"No node of this graph makes {node!r}.")
        elif not isinstance(node, Node) or (found := self.transaction.current(node)) is None:
            raise WorkbenchError(f"{quote(node)} is not a node of this graph.")
        return found

    # Bodies

    def for_body(self, name: str, closed: bool = False) -> Emitter:
        """`closed` is for a function's body, which must not depend on where it is called from."""
        if len(self.outer) >= MAX_NESTING:
            raise WorkbenchError(f"Bodies are nested over {MAX_NESTING} deep, which is the limit.")
        body = Transaction(self.header, name, self.transaction)
        names = Namespace(body.graph, outer=None if closed or self.in_pass else self.names)
        sub = Emitter(body, names, self.dialect)
        sub.outer, sub.scope = (self, *self.outer), "" if closed else self.scope
        sub.in_function = closed or self.in_function
        return sub

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """While this body's function runs, ops called on an enclosing builder come here too."""
        before = [outer.inner for outer in self.outer]
        for outer in self.outer:
            outer.inner = self
        try:
            yield
        finally:
            for outer, inner in zip(self.outer, before, strict=True):
                outer.inner = inner
            self.transaction.is_finished = True


def emitter_of(builder: Any) -> Emitter:
    """The one way from a builder to its parts, which would otherwise show among its methods."""
    emitter: Emitter = builder._emitter  # noqa: SLF001
    return emitter


def is_builder(item: Any) -> bool:
    return hasattr(item, "_emitter")


@lru_cache(maxsize=4096)
def _source_text(path: str, line: int, code: str) -> str:
    return str(SourceLine(path, line, code=code))
