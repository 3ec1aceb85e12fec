"""What a `Builder` and a sub-builder share: inputs, outputs, and finding things by name."""

from __future__ import annotations

import linecache
import os
import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..ir.tensor import Tensor
from ..ir.types import DTYPES, Type, with_symbols
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError, printable, quote, suggest
from .annotations import Annotating
from .declarations import checked_name, declared_type
from .handle import ValueHandle, ValueHandles, flattened
from .literals import literal
from .namespace import Namespace
from .ops import OpMaker, State

_PRODUCT = __name__.partition(".")[0]


class _NotGiven:
    def __repr__(self) -> str:
        return "..."


_NOT_GIVEN: Any = _NotGiven()


class GraphMaker(OpMaker, Annotating):
    _keeps_duplicates = False
    _outer_names: Namespace | None = None

    def __init__(self, header: Header) -> None:
        super().__init__(header)
        self._inputs: list[Value] = []
        self._own: dict[int, Value] = {}  # what the lists of nodes, weights and inputs hold, by id
        self._wires: dict[int, ValueHandle] = {}
        self._directory: Namespace | None = None  # made again whenever something is taken back
        self._chosen: set[str] = set()  # the names that the caller gave

    @abstractmethod
    def _graph(self) -> Graph:
        """What is built so far, with the outputs marked so far (perhaps none)."""

    @abstractmethod
    def _mark(self, outputs: Sequence[Value]) -> None: ...

    @abstractmethod
    def _mark_more(self, outputs: Sequence[Value]) -> None: ...

    def input(
        self,
        name: Any = None,
        shape: Any = _NOT_GIVEN,
        dtype: Any = _NOT_GIVEN,
        default: Any = None,
    ) -> ValueHandle:
        """An input, float32 unless `dtype` says otherwise.

        Each size is a number, a name, or None when it is unknown; `shape=None` leaves the rank
        unknown. With a `default` array, a caller may leave the input out.

        >>> wb.Builder().input("x", ["N", 3], "int64")
        x: int64[N,3]
        """
        if isinstance(name, list | tuple):  # the name is left out
            name, shape, dtype = None, name, dtype if shape is _NOT_GIVEN else shape
        tensor = None
        if default is not None:
            tensor = Tensor.from_array(literal(default, None if dtype is _NOT_GIVEN else dtype))
            dtype = DTYPES[tensor.proto.data_type]
            shape = tensor.shape if shape is _NOT_GIVEN else shape
        if dtype is _NOT_GIVEN:
            dtype = None if shape is _NOT_GIVEN else "float32"
        type_ = declared_type(dtype, None if shape is _NOT_GIVEN else shape)
        if tensor is not None and conflict(type_, tensor.type()):
            raise WorkbenchError(f"The default is {tensor.type()}, but the input is {type_}.")
        if not type_.is_known and not self._depth:
            raise WorkbenchError(
                f"The input {quote(name or 'input')} has no type, which only a subgraph's input "
                "may lack. Give its shape (None if even the rank is unknown), and its dtype "
                "unless that is float32."
            )
        if self._inner is not None:
            raise WorkbenchError("A body that is a function has its parameters as its only inputs.")
        return self._do(GraphMaker._input, name, type_, tensor)

    def output(self, *values: Any) -> Any:
        """Mark values as outputs, after those marked before, and give them back."""
        self._mark_more(self._values_for(values))
        return values[0] if len(values) == 1 else values

    @property
    def inputs(self) -> ValueHandles:
        return self._wired(self._graph_inputs())

    @property
    def outputs(self) -> ValueHandles:
        """The values marked as outputs. Assign a list to change them."""
        return self._wired(self._graph_outputs())

    @outputs.setter
    def outputs(self, values: Sequence[Any]) -> None:
        self._mark(self._values_for([values]))

    @property
    def weights(self) -> ValueHandles:
        return self._wired(self._graph().weights)

    @property
    def values(self) -> ValueHandles:
        """What the ops have made, in order."""
        ops = (node for node in self.nodes if node.name or node.op != "Constant")
        return self._wired(value for node in ops for value in node.outputs if value)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self._graph().nodes

    def value(self, name: str) -> ValueHandle:
        """The input, weight or inner value of this name. Any op also takes a name for a value."""
        return self.wire((self._inner or self)._named(name))

    def node(self, node: Any) -> Node:
        """The node as it is now, given its name, a value it makes, or an older record of it."""
        b = self._here()
        if isinstance(node, str):
            named = next((other for other in b.nodes if node and other.name == node), None)
            if named is not None:
                return named
            if node not in b._names().by_name:
                hint = suggest(node, (other.name for other in b.nodes))
                raise WorkbenchError(f"There is no node named {quote(node)}.{hint}")
            node = b._named(node)
        if isinstance(node, ValueHandle | Value):
            found = b._maker_of(b._visible(node))
            if found is None:
                raise WorkbenchError(f"No node of this graph makes {node!r}.")
            return found
        if not isinstance(node, Node) or (found := b._current(node)) is None:
            raise WorkbenchError(f"{quote(node)} is not a node of this graph.")
        return found

    def wire(self, value: Value) -> ValueHandle:
        """A value of a Graph, as one that takes Python's operators."""
        found = self._wires.get(value.id)
        if found is None:
            found = self._wires[value.id] = ValueHandle(self, value)
        return found

    @abstractmethod
    def _current(self, node: Node) -> Node | None: ...

    @abstractmethod
    def _graph_inputs(self) -> Sequence[Value]: ...

    @abstractmethod
    def _graph_outputs(self) -> Sequence[Value]: ...

    def _here(self) -> GraphMaker:
        return self._inner if isinstance(self._inner, GraphMaker) else self

    def _wired(self, values: Iterable[Value]) -> ValueHandles:
        return ValueHandles(map(self.wire, values))

    def _values_for(self, given: Sequence[Any]) -> list[Value]:
        """The values that these wires, names, or lists of them stand for."""
        return list(map(self._value_for, flattened(given)))

    def _value_for(self, item: Any) -> Value:
        if not isinstance(item, ValueHandle | Value | str):
            raise WorkbenchError(
                f"{quote(item)} is not a value of this graph; b.Constant makes one of an array."
            )
        return self._named(item) if isinstance(item, str) else self._visible(item)

    def _input(self, name: str | None, type_: Type, default: Tensor | None = None) -> ValueHandle:
        wanted = self._scoped(checked_name("input" if name is None else name) or "input")
        label = self._chosen_value_name(wanted) if name else self._value_name(wanted)
        value = Value(label, with_symbols(type_), default=default)
        self._inputs.append(value)
        self._own[value.id] = self._names().by_name[label] = value
        return self.wire(value)

    def _add(self, nodes: Sequence[Node], weights: Sequence[Value]) -> None:
        names = self._names()
        super()._add(nodes, weights)
        made = list(weights)
        for node in nodes:
            made += filter(None, node.outputs)
        for value in made:
            self._own[value.id] = names.by_name[value.name] = value
            names.values.add(value.name)

    def _state(self) -> State:
        return len(self._nodes), len(self._weights), self.header, len(self._inputs)

    def _restore(self, state: State) -> None:
        made = [value for node in self._nodes[state[0] :] for value in node.outputs]
        for value in (*made, *self._weights[state[1] :], *self._inputs[state[3] :]):
            self._own.pop(value.id, None)
        super()._restore(state)
        del self._inputs[state[3] :]
        self._directory = None

    # Names

    def _names(self) -> Namespace:
        if self._directory is None:
            self._directory = Namespace(self._gathered(), self._outer_names)
        return self._directory

    def _gathered(self) -> Graph:
        """The graph with what the call in hand has made so far."""
        return self._graph()

    def _named(self, name: str) -> Value:
        by_name = self._names().by_name
        if isinstance(name, str) and name in by_name:
            return self._visible(by_name[name])
        if self._parent is not None:
            return self._parent._named(name)
        raise WorkbenchError(f"There is no value named {quote(name)}.{suggest(str(name), by_name)}")

    def _value_name(self, wanted: str) -> str:
        names = self._names()
        return names.claim(names.next_free(wanted), names.values)

    def _node_name(self, wanted: str) -> str:
        names = self._names()
        return names.claim(names.next_free(self._scoped(wanted)), names.nodes)

    def _chosen_value_name(self, name: str) -> str:
        self._chosen.add(name)
        return self._kept_if_free(name, self._names().values)

    def _chosen_node_name(self, name: str) -> str:
        self._chosen.add(self._scoped(name))
        return self._kept_if_free(self._scoped(name), self._names().nodes)

    def _output_name(self, name: str) -> str:
        return self._kept_if_free(name, self._names().values)

    def _kept_if_free(self, name: str, among: set[str]) -> str:
        names = self._names()
        is_kept = name not in among or (self._keeps_duplicates and name in self._chosen)
        return names.claim(name if is_kept else names.next_free(name), among)

    def _adopted_name(self, name: str) -> str:
        names = self._names()
        if name in names.values and not (self._keeps_duplicates and name in self._chosen):
            name = names.next_free(name)
        names.used.add(name)
        return name

    def _sized_values(self) -> Iterable[Value]:
        outer = self._parent._sized_values() if self._parent else ()
        return (*self._graph_inputs(), *outer)

    def _truth(self, wire: ValueHandle) -> bool:
        if wire.dtype == bool:
            raise WorkbenchError(
                f"Python cannot test {wire!r}, which is known only when the graph runs. Use b.If "
                "or b.Where, and & | ~ for `and`, `or` and `not`."
            )
        return True

    def _source(self) -> str | None:
        frame = sys._getframe(1)
        while (package := frame.f_globals.get("__package__")) == __package__ and frame.f_back:
            frame = frame.f_back
        if package and package.partition(".")[0] == _PRODUCT:
            return None
        path, line = frame.f_code.co_filename, frame.f_lineno
        return _source_text(path, line, linecache.getline(path, line))


@lru_cache(maxsize=4096)
def _source_text(path: str, line: int, code: str) -> str:
    return printable(f"{os.path.basename(path)}:{line}: {code.strip()}".removesuffix(": "), 240)
