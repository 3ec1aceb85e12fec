"""The builder of a body."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..ir.graph import Graph, Node, Value
from ..support.errors import WorkbenchError, quote
from .arguments import input_values
from .declarations import checked_name
from .forms import ANY_OP
from .graphs import GraphMaker
from .handle import ValueHandle
from .ops import OpMaker


class SubBuilder(GraphMaker):
    """Builds a body, which may read the values around it. `Builder.subgraph` makes one.

    The graph around it does not change until an op takes the body, and then takes a copy.
    """

    _is_finished = False

    def __init__(self, parent: OpMaker, name: str, closed: bool = False) -> None:
        """`closed` is for a function's body, which must not depend on where it is called from."""
        super().__init__(parent.header)
        self._name = name
        self._parent = parent
        self._depth = parent._depth + 1
        self._outputs: Sequence[Value] = ()
        self._in_function = closed or parent._in_function
        if not closed:
            self._scopes = parent._scopes
            if isinstance(parent, GraphMaker):
                self._keeps_duplicates, self._chosen = parent._keeps_duplicates, parent._chosen
                self._outer_names = parent._names()

    def build(self, *outputs: Any, name: str | None = None) -> Graph:
        """The body, with these outputs or else the marked ones."""
        values = self._values_for(outputs) or self._outputs
        if not values:
            raise WorkbenchError(
                f"The body {quote(self._name)} has no outputs; mark them with output."
            )
        return self._with_outputs(values, self._name if name is None else checked_name(name))

    def _graph(self) -> Graph:
        return self._with_outputs(self._outputs, self._name)

    def _with_outputs(self, outputs: Sequence[Value], name: str) -> Graph:
        inputs, nodes, weights = tuple(self._inputs), tuple(self._nodes), tuple(self._weights)
        return Graph(name, inputs, tuple(outputs), nodes, weights, self.header)

    def _written_by(
        self, write: Callable[..., Sequence[Any]], inputs: Sequence[ValueHandle]
    ) -> Graph:
        """Run a body's function. Meanwhile, ops called on an enclosing builder come here too."""
        around = [(maker, maker._inner) for maker in self._enclosing()]
        for maker, _ in around:
            maker._inner = self
        try:
            results = write(self, *inputs)
            return self._with_outputs(input_values(self, ANY_OP, results), self._name)
        finally:
            for maker, inner in around:
                maker._inner = inner
            self._is_finished = True

    def _own_outputs(self, results: Sequence[Any]) -> list[ValueHandle]:
        """Each result as a value of its own that a node here makes, as a function needs them."""
        made: list[Value] = []
        for value in input_values(self, ANY_OP, results):
            is_own = value not in made and self._maker_of(value) is not None
            made.append(value if is_own else self.Identity(value)._value)
        return list(map(self.wire, made))

    def _finish_call(self) -> None:
        if self._is_finished:
            raise WorkbenchError(
                f"The body {quote(self._name)} is finished, and its values cannot be used outside "
                "it; return them from its function."
            )

    def _enclosing(self) -> Iterator[OpMaker]:
        maker = self._parent
        while maker is not None:
            yield maker
            maker = maker._parent

    def _latest(self, value: Value) -> Value | None:
        found = self._own.get(value.id)
        return self._parent._latest(value) if found is None and self._parent else found

    def _maker_of(self, value: Value) -> Node | None:
        return next((node for node in reversed(self._nodes) if value in node.outputs), None)

    def _current(self, node: Node) -> Node | None:
        return next((other for other in reversed(self._nodes) if other.id == node.id), None)

    def _update(self, node: Node, reason: str) -> None:
        b = self._here()
        b._nodes[[other.id for other in b._nodes].index(node.id)] = node
        b.header = b.header.with_metadata()

    def _mark(self, outputs: Sequence[Value]) -> None:
        self._outputs = outputs

    def _mark_more(self, outputs: Sequence[Value]) -> None:
        self._outputs = list(dict.fromkeys((*self._outputs, *outputs)))

    def _graph_inputs(self) -> Sequence[Value]:
        return self._inputs

    def _graph_outputs(self) -> Sequence[Value]:
        return self._outputs

    def _source(self) -> str | None:
        return None if self._in_function else super()._source()

    def __repr__(self) -> str:
        return f"<Builder of the body {self._graph()!r}>"
