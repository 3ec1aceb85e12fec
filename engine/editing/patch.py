"""Patches, and the indexed graph that they are applied to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from ..ir.graph import Graph, Node, Value
from ..ir.header import Header, names_in_remarks
from ..ir.index import Index

# Nodes run in the order of their places. Tuples leave room between any two, so that inserting a
# node renumbers no other.
Place = tuple[int, ...]
Placed = tuple[Node, Place]


def in_order(placed: Iterable[Placed]) -> list[Node]:
    return [node for node, _ in sorted(placed, key=itemgetter(1))]


class Signature(NamedTuple):
    """All of a graph but its nodes and weights."""

    name: str
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    header: Header


class Patch(NamedTuple):
    """What one change did. A node whose id is on both sides was rewired, edited or moved."""

    removed: tuple[Placed, ...]
    added: tuple[Placed, ...]
    weights_removed: tuple[Value, ...]
    weights_added: tuple[Value, ...]
    signature_before: Signature
    signature_after: Signature
    replaced: tuple[tuple[Value, Value], ...]  # each old value, with the one that stands for it

    def inverse(self) -> Patch:
        return Patch(
            self.added,
            self.removed,
            self.weights_added,
            self.weights_removed,
            self.signature_after,
            self.signature_before,
            tuple((new, old) for old, new in self.replaced),
        )


class IndexedGraph(Index):
    """A graph with its producers and readers indexed, so that a patch costs its own size."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._proto = graph.proto
        self._named = names_in_remarks(graph.proto, graph.header)
        self._placed: dict[int, Placed] = {}
        self._by_op: dict[str, dict[int, None]] = {}
        self._hosts: dict[int, None] = {}
        self._made: dict[int, Value] = {}  # nodes' latest outputs by id; some may have gone
        self._weights: dict[int, Value] = {value.id: value for value in graph.weights}
        self._set_signature(Signature(graph.name, graph.inputs, graph.outputs, graph.header))
        for index, node in enumerate(graph.nodes):
            self._put(node, (index,))

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self.signature.inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(self.signature.outputs)

    @property
    def header(self) -> Header:
        return self.signature.header

    @property
    def weights(self) -> list[Value]:
        return [self._weights[value_id] for value_id in sorted(self._weights)]

    def __len__(self) -> int:
        return len(self._placed)

    def nodes(self, *ops: str) -> list[Node]:
        """The nodes in running order: all of them, or those of the given ops."""
        if ops:
            return in_order([self._placed[key] for op in ops for key in self._by_op.get(op, ())])
        return in_order(self._placed.values())

    def has_any(self, ops: Iterable[str]) -> bool:
        return any(map(self._by_op.get, ops))

    def visit(self, *ops: str) -> Iterator[Node]:
        """Like `nodes`, for use while editing: each node as it is when its turn comes."""
        for node in self.nodes(*ops):
            if (placed := self._placed.get(node.id)) is not None:
                yield placed[0]

    def hosts(self) -> list[Node]:
        """The nodes that have bodies, in running order."""
        return in_order(self._placed[node_id] for node_id in self._hosts)

    def current(self, node: Node) -> Node | None:
        """The node's record as it is now; None if the node has gone."""
        placed = self._placed.get(node.id)
        return None if placed is None else placed[0]

    def value(self, value_id: int) -> Value | None:
        """The record that a value of this graph has now; None if it has gone or is an outer one."""
        if value_id in self._producers:
            return self._made[value_id]
        return self._weights.get(value_id) or self._inputs.get(value_id)

    def place(self, node: Node) -> Place:
        """Compare two places to see which node runs first."""
        return self._placed[node.id][1]

    def is_output(self, value: Value) -> bool:
        """Whether it is needed by name from outside: as an output, in training or to quantise."""
        return value in self._outputs or value.name in self._named

    def is_used(self, value: Value) -> bool:
        return value in self._readers or self.is_output(value)

    def graph(self) -> Graph:
        name, inputs, outputs, header = self.signature.name, self.inputs, self.outputs, self.header
        nodes, weights = tuple(self.nodes()), tuple(self.weights)
        return Graph(name, inputs, outputs, nodes, weights, header, self._proto)

    def apply(self, patch: Patch) -> None:
        for node, _ in patch.removed:
            self._take(node.id)
        for node, place in patch.added:
            self._put(node, place)
        for value in patch.weights_removed:
            del self._weights[value.id]
        for value in patch.weights_added:
            self._weights[value.id] = value
        if patch.signature_after is not self.signature:
            self._set_signature(patch.signature_after)

    def _set_signature(self, signature: Signature) -> None:
        self.signature = signature
        self._inputs = {value.id: value for value in signature.inputs}
        self._outputs = set(signature.outputs)

    def _put(self, node: Node, place: Place) -> None:
        node_id = node.id
        self._placed[node_id] = (node, place)
        self._by_op.setdefault(node.op, {})[node_id] = None
        if node.bodies:
            self._hosts[node_id] = None
        for value in node.outputs:
            self._made[value.id] = value
        self.link(node)

    def _take(self, node_id: int) -> Placed:
        placed = self._placed.pop(node_id)
        node = placed[0]
        del self._by_op[node.op][node_id]
        if node.bodies:
            del self._hosts[node_id]
        self.unlink(node)
        return placed
