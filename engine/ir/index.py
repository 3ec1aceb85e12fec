"""Which node makes each value, and which nodes read it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from .graph import ABSENT, Graph, Node, Value, working_nodes

CAPTURED = -1  # the slot at which a node reads what its bodies capture


class Index:
    """The producers and readers among some nodes. Adding or removing one costs its own size."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._producers: dict[int, Node] = {}  # by value id
        self._readers: dict[Value, dict[int, Node]] = {}  # and then by node id
        self._slots: dict[Node, dict[Value, list[int]]] = {}  # filled as `uses` needs them
        for node in nodes:
            self.link(node)

    def producer(self, value: Value) -> Node | None:
        """None for an input, a weight, or a value of an enclosing graph."""
        return self._producers.get(value.id)

    def readers(self, value: Value) -> list[Node]:
        """The nodes that read `value`, themselves or in their bodies, in the order they came in."""
        return list(self._readers.get(value, {}).values())

    def latest_readers(self, value: Value) -> Iterator[Node]:
        """Like `readers`, from the last to come in, for a search that ends early."""
        return reversed(self._readers.get(value, {}).values())

    def reader_count(self, value: Value) -> int:
        return len(self._readers.get(value, ()))

    def uses(self, value: Value) -> list[tuple[Node, int]]:
        """Each reader, once for each slot at which it reads `value`."""
        readers = self._readers.get(value, {}).values()
        return [(node, slot) for node in readers for slot in self._slots_of(node)[value]]

    def link(self, node: Node) -> None:
        for value in node.reads:
            self._readers.setdefault(value, {})[node.id] = node
        for value in node.outputs:
            if value is not ABSENT:
                self._producers[value.id] = node

    def unlink(self, node: Node) -> None:
        for value in node.reads:
            readers = self._readers.get(value)
            if readers and readers.pop(node.id, None) and not readers:
                del self._readers[value]
        for value in node.outputs:
            if self._producers.get(value.id) is node:
                del self._producers[value.id]

    def relink(self, node: Node, old: Value, new: Value) -> None:
        """Show `node` as reading or making `new` in the place of `old`, before its record does."""
        if self._producers.get(old.id) is node:
            self._producers[new.id] = self._producers.pop(old.id)
        elif (readers := self._readers.get(old)) and readers.pop(node.id, None):
            if not readers:
                del self._readers[old]
            self._readers.setdefault(new, {})[node.id] = node

    def _slots_of(self, node: Node) -> dict[Value, list[int]]:
        if node not in self._slots:
            found: dict[Value, list[int]] = {}
            for slot, value in slots(node):
                found.setdefault(value, []).append(slot)
            self._slots[node] = found  # only when whole, since threads share a graph's index
        return self._slots[node]


def slots(node: Node) -> Iterable[tuple[int, Value]]:
    """What a node reads, and where."""
    if node.reads is node.inputs:  # as for nearly all: none is left out, and nothing is captured
        return enumerate(node.inputs)
    given = [(slot, value) for slot, value in enumerate(node.inputs) if value]
    return [*given, *((CAPTURED, value) for value in node.reads[len(given) :])]


_indexes: WeakKeyDictionary[Graph, Index] = WeakKeyDictionary()


def index_of(graph: Graph) -> Index:
    """The index of a graph's working nodes, made once. Do not change it."""
    return _indexes.get(graph) or _indexes.setdefault(graph, Index(working_nodes(graph)))
