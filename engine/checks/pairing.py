"""Which node of one graph is which node of another, going by structure and not by name.

Each node gets two hashes: of all that it is computed from, and of all that is computed from it. One
change alters the first only below it and the second only above it, so nearly every node finds its
partner by one of them. Pairs then spread along the edges, to ever less alike neighbours. Every
stage is linear in the size of the graphs.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from ..ir.graph import Graph, Node, Value, working_nodes
from ..ir.header import Header
from ..ir.index import index_of, slots
from ..support.progress import checkpoint
from .fingerprints import Fingerprints, operands

T = TypeVar("T")


class Pairing:
    """`nodes` and `values` map those of the new graph, bodies included, to those of the old.

    Constant nodes and weights are in neither: they count as part of the nodes that read them.
    """

    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new
        self.fingerprints = Fingerprints((old, new))
        self.nodes: dict[Node, Node] = {}
        self.values: dict[Value, Value] = {}
        self.scopes: list[tuple[Graph, Graph]] = []  # the two graphs, then their paired bodies
        self.paired_old: dict[Value, Value] = {}  # each to itself, which names the pair
        self._pair_scope(old, new, pair_ports(old.inputs, new.inputs), self.outputs(old, new))

    def outputs(self, old: Graph, new: Graph) -> list[tuple[Value, Value]]:
        """The paired outputs of one of `scopes`."""
        if old is self.old and new is self.new:
            return pair_ports(old.outputs, new.outputs)
        return list(zip(old.outputs, new.outputs, strict=False))

    def _pair_scope(
        self,
        old: Graph,
        new: Graph,
        inputs: Iterable[tuple[Value, Value]],
        outputs: list[tuple[Value, Value]],
    ) -> None:
        self.scopes.append((old, new))
        for a, b in inputs:
            self.pair_values(a, b)
        _Matcher(self, old, new, outputs).match()
        for node in new.nodes:
            partner = self.nodes.get(node)
            for name, body in node.bodies.items():
                if partner is not None and (other := partner.bodies.get(name)) is not None:
                    ports = zip(other.inputs, body.inputs, strict=False)
                    self._pair_scope(other, body, ports, self.outputs(other, body))

    def pair_values(self, old: Value, new: Value) -> None:
        if old and new:
            self.values[new] = self.paired_old[old] = old


def pair_ports(old: Sequence[Value], new: Sequence[Value]) -> list[tuple[Value, Value]]:
    """Pair inputs, or outputs, by name. Those left over go by id, or else in order."""
    left, right = dict(enumerate(old)), dict(enumerate(new))
    found: dict[int, Value] = {}
    keys: list[Callable[[Value], Hashable]] = [lambda v: v.name, lambda v: v.id]
    keys.append(lambda v: v.default is None)
    for key in keys:
        waiting = _grouped(right, lambda index: key(new[index]))  # noqa: B023
        for index, value in list(left.items()):
            if queue := waiting.get(key(value)):
                found[index] = right.pop(queue.popleft())
                del left[index]
    return [(old[index], found[index]) for index in sorted(found)]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, deque[T]]:
    groups: dict[Hashable, deque[T]] = defaultdict(deque)
    for item in items:
        groups[key(item)].append(item)
    return groups


class _Side:
    """One of the two graphs, indexed. `free` holds its unpaired nodes, in running order."""

    def __init__(
        self,
        graph: Graph,
        header: Header,
        fingerprints: Fingerprints,
        outputs: Sequence[Value],
        token: Callable[[Value], Value | None],
    ) -> None:
        self.header, self.fingerprints = header, fingerprints
        self.token = token  # what both sides call a paired value; None for an unpaired one
        self.nodes = working_nodes(graph)
        self.free = dict.fromkeys(self.nodes)
        self.pair_number: dict[Node, int] = {}
        self.index = index_of(graph)
        self.ports = _grouped(range(len(outputs)), outputs.__getitem__)
        self.up: dict[Node, int] = {}
        self.down: dict[Node, int] = {}

    def label(self, node: Node) -> int:
        return self.fingerprints.node(node, self.header)

    def hash_free_nodes(self) -> None:
        number = self.fingerprints.number
        for node in self.free:
            reads = sorted((slot, number(self._origin(value))) for slot, value in slots(node))
            self.up[node] = number((self.label(node), tuple(reads)))
        for node in reversed(self.free):
            self.down[node] = number((self.label(node), self.uses(node, self.down)))

    def _origin(self, value: Value) -> Hashable:
        maker = self.index.producer(value)
        if maker is not None and maker in self.free:
            return self.up[maker], maker.outputs.index(value)
        return self.token(value)

    def uses(self, node: Node, free_readers: dict[Node, int]) -> tuple[Hashable, ...]:
        """Who reads each output, and where."""
        found = []
        for index, value in enumerate(node.outputs):
            found += [(index, 0, port, 0) for port in self.ports.get(value, ())]
            for reader, slot in self.index.uses(value):
                if reader not in self.free:
                    found.append((index, 1, self.pair_number[reader], slot))
                elif reader in free_readers:
                    found.append((index, 2, free_readers[reader], slot))
        return tuple(sorted(found))

    def free_makers(self, values: Iterable[tuple[int, Value]]) -> list[tuple[Node, int]]:
        makers = [(self.index.producer(value), slot) for slot, value in values]
        return [(node, slot) for node, slot in makers if node is not None and node in self.free]

    def free_readers(self, value: Value) -> list[tuple[Node, int]]:
        return [use for use in self.index.uses(value) if use[0] in self.free]

    def gaps(self, below: bool) -> dict[Node, int]:
        """For each free node, the nearest pair above or below it. Shallow nodes come first."""
        nearest, depth = dict(self.pair_number), dict[Node, int]()
        for node in self.free:
            depth[node] = 1 + max((depth[m] for m, _ in self.free_makers(slots(node))), default=0)
        for node in reversed(self.free) if below else self.free:
            if below:
                readers = (r for value in node.outputs for r in self.index.readers(value))
                nearest[node] = min((nearest[reader] for reader in readers), default=1 << 62)
            else:
                makers = filter(None, map(self.index.producer, node.reads))
                nearest[node] = max((nearest[maker] for maker in makers), default=-1)
        return {node: nearest[node] for node in sorted(self.free, key=depth.__getitem__)}


Key = Callable[[_Side, Node], Hashable]
Neighbours = tuple[list[tuple[Node, int]], list[tuple[Node, int]]]

# How alike two neighbours of a pair must be, from the strictest test down.
_LIKENESS: tuple[Callable[[_Side, Node, int], Hashable], ...] = (
    lambda side, node, slot: (side.up[node], slot),
    lambda side, node, slot: side.up[node],
    lambda side, node, slot: (side.label(node), slot),
    lambda side, node, slot: (node.op, slot),
)
_SAME_ORIGIN, _SAME_LABEL, _SAME_OP = 2, 3, 4  # how many of those tests to use


class _Matcher:
    """Pairs the nodes of one graph or body."""

    def __init__(
        self, pairing: Pairing, old: Graph, new: Graph, outputs: list[tuple[Value, Value]]
    ) -> None:
        self.pairing, fingerprints = pairing, pairing.fingerprints
        old_outputs, new_outputs = [a for a, _ in outputs], [b for _, b in outputs]
        self.a = _Side(old, pairing.old.header, fingerprints, old_outputs, pairing.paired_old.get)
        self.b = _Side(new, pairing.new.header, fingerprints, new_outputs, pairing.values.get)
        self.place = {node: index for index, node in enumerate(self.a.nodes)}
        self.queues: list[deque[Neighbours]] = [deque() for _ in _LIKENESS]
        for a, b in outputs:
            self._look_at(self.a.free_makers([(0, a)]), self.b.free_makers([(0, b)]))
        for value in (*new.inputs, *new.captures):
            if (twin := pairing.values.get(value)) is not None:
                self._look_at(self.a.free_readers(twin), self.b.free_readers(value))

    def match(self) -> None:
        self._pair_unique(lambda side, node: node.id)  # two revisions of one history
        if not (self.a.free and self.b.free):
            return
        self.a.hash_free_nodes()
        self.b.hash_free_nodes()
        self._pair_unique(lambda side, node: side.up[node])
        self._spread(_SAME_ORIGIN)
        self._pair_unique(lambda side, node: side.down[node], _SAME_ORIGIN)
        self._pair_unique(lambda side, node: (side.up[node], side.down[node]), _SAME_ORIGIN)
        self._pair_unique(lambda side, node: side.label(node) if _has_weight(node) else None)
        self._spread(_SAME_LABEL)
        self._pair_in_place()
        self._spread(_SAME_OP)
        keys: list[Key] = [lambda side, node: side.up[node], _Side.label, _op_and_sizes]
        for key in keys:
            self._pair_in_gaps(key, below=False)
            self._pair_in_gaps(key, below=True)
        self._pair_in_place()

    def _pair(self, old: Node, new: Node) -> None:
        a, b = self.a, self.b
        del a.free[old], b.free[new]
        a.pair_number[old] = b.pair_number[new] = self.place[old]
        self.pairing.nodes[new] = old
        self._look_at(a.free_makers(slots(old)), b.free_makers(slots(new)))
        for x, y in zip(old.outputs, new.outputs, strict=False):
            self.pairing.pair_values(x, y)
            self._look_at(a.free_readers(x), b.free_readers(y))

    def _look_at(self, old: list[tuple[Node, int]], new: list[tuple[Node, int]]) -> None:
        if old and new:
            self.queues[0].append((old, new))

    def _spread(self, tests: int) -> None:
        """Pair the neighbours of pairs. A looser test is used only when no stricter one applies."""
        while (level := next((i for i in range(tests) if self.queues[i]), None)) is not None:
            old, new = self.queues[level].popleft()
            old = [use for use in old if use[0] in self.a.free]
            new = [use for use in new if use[0] in self.b.free]
            if not (old and new):
                continue
            like = _LIKENESS[level]
            left = _grouped(old, lambda use: like(self.a, *use))  # noqa: B023
            right = _grouped(new, lambda use: like(self.b, *use))  # noqa: B023
            for key, group in left.items():
                self._pair_if_alone([n for n, _ in group], [n for n, _ in right.get(key, ())])
            if level + 1 < len(self.queues):
                self.queues[level + 1].append((old, new))

    def _pair_unique(self, key: Key, spread: int = 0) -> None:
        """Pair the nodes whose key is unique on both sides, from the outputs up. None is no key."""
        checkpoint()
        left = _grouped(self.a.free, lambda node: key(self.a, node))
        right = _grouped(self.b.free, lambda node: key(self.b, node))
        for found, group in reversed(left.items()):
            if found is not None and self._pair_if_alone(group, right.get(found, ())) and spread:
                self._spread(spread)

    def _pair_if_alone(self, old: Sequence[Node], new: Sequence[Node]) -> bool:
        alone = len(old) == 1 == len(new) and old[0] in self.a.free and new[0] in self.b.free
        if alone:
            self._pair(old[0], new[0])
        return alone

    def _pair_in_place(self) -> None:
        """Pair nodes of any op that read the same values and have the same readers."""

        def place(side: _Side, node: Node) -> Hashable:
            reads = [side.token(v) for v in operands(node) if v and not v.is_constant]
            uses = side.uses(node, {})
            return (tuple(reads), uses) if uses and None not in reads else None

        self._pair_unique(place)

    def _pair_in_gaps(self, key: Key, below: bool) -> None:
        """Pair what is left between the same pairs, in order."""
        checkpoint()
        left, right = self.a.gaps(below), self.b.gaps(below)
        waiting = _grouped(right, lambda node: (key(self.b, node), right[node]))
        for node, gap in left.items():
            queue = waiting.get((key(self.a, node), gap))
            while queue and node in self.a.free:
                if (other := queue.popleft()) in self.b.free:
                    self._pair(node, other)
                    self._spread(_SAME_OP)


def _op_and_sizes(side: _Side, node: Node) -> Hashable:
    """With no paired neighbour, the op alone would pair any two Adds."""
    sizes = (size for value in node.outputs for size in value.dims or ())
    return node.op, tuple(size if isinstance(size, int) else None for size in sizes)


def _has_weight(node: Node) -> bool:
    """Small constants are axes and shapes, which say little about which node this is."""
    return any(value.tensor is not None and value.tensor.size > 8 for value in node.inputs)
