"""What a builder has gathered, and the way back when a call is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..editing.patch import Signature
from ..editing.revision import Revision
from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..support.errors import WorkbenchError, quote


class Savepoint(NamedTuple):
    """How much there was at one time. Calls only append, so lengths are enough to roll back."""

    header: Header
    nodes: int
    weights: int
    inputs: int
    steps: int = 0  # these two are a journal's
    revision: Revision | None = None


class Transaction:
    """Nodes, weights and inputs that are not yet part of a graph.

    As it stands it gathers a body, which can read the values of `outer`. A `Journal` commits to a
    graph after each call.
    """

    def __init__(self, header: Header, name: str = "", outer: Transaction | None = None) -> None:
        self.header = header
        self.name = name
        self.outer = outer
        self.nodes: list[Node] = []
        self.weights: list[Value] = []
        self.inputs: list[Value] = []
        self.is_finished = False  # whether the body's function has returned
        self._values: dict[int, Value] = {}  # what the three lists define, by id
        self._outputs: Sequence[Value] = ()

    @property
    def signature(self) -> Signature:
        return Signature(self.name, self.inputs, self._outputs, self.header)

    def graph(self) -> Graph:
        """What is built so far, with the outputs marked so far (perhaps none)."""
        inputs, nodes, weights = tuple(self.inputs), tuple(self.nodes), tuple(self.weights)
        return Graph(self.name, inputs, tuple(self._outputs), nodes, weights, self.header)

    def latest(self, value: Value) -> Value | None:
        """The record that `value` has now; None if it cannot be read here."""
        found = self._values.get(value.id)
        return self.outer.latest(value) if found is None and self.outer else found

    def current(self, node: Node) -> Node | None:
        """The record that `node` has now; None if it is not here."""
        return next((other for other in reversed(self.nodes) if other.id == node.id), None)

    def producer(self, value: Value) -> Node | None:
        return next((node for node in reversed(self.nodes) if value in node.outputs), None)

    def add(
        self, nodes: Sequence[Node], weights: Sequence[Value], inputs: Sequence[Value]
    ) -> list[Value]:
        """Gives the values that these define."""
        self.nodes += nodes
        self.weights += weights
        self.inputs += inputs
        made = [*inputs, *weights]
        for node in nodes:
            made += filter(None, node.outputs)
        for value in made:
            self._values[value.id] = value
        return made

    def update(self, node: Node, reason: str) -> None:
        """Put this record in the place of the node with its id."""
        self.nodes[[other.id for other in self.nodes].index(node.id)] = node

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        self._outputs = outputs

    def add_outputs(self, outputs: Sequence[Value]) -> None:
        self._outputs = list(dict.fromkeys((*self._outputs, *outputs)))

    def savepoint(self) -> Savepoint:
        return Savepoint(self.header, len(self.nodes), len(self.weights), len(self.inputs))

    def roll_back(self, to: Savepoint) -> None:
        made = [value for node in self.nodes[to.nodes :] for value in node.outputs]
        for value in (*made, *self.weights[to.weights :], *self.inputs[to.inputs :]):
            self._values.pop(value.id, None)
        del self.nodes[to.nodes :], self.weights[to.weights :], self.inputs[to.inputs :]
        self.header = to.header

    def commit(self) -> None:
        """A public call has succeeded."""
        if self.is_finished:
            raise WorkbenchError(
                f"The body {quote(self.name)} is finished, and its values cannot be used outside "
                "it; return them from its function."
            )
