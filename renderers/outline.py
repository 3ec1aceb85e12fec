"""A graph as a tree of groups that fold, in which no level is ever huge.

A group is a name scope or, where a level would be too long, a run of its consecutive members.
The members of a group are in running order, so folding never makes a cycle. Levels are worked out
when they are first opened.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from weakref import WeakKeyDictionary

from ..engine.ir.graph import Graph, Node, Problem, Value, all_nodes, is_constant, working_nodes
from .scopes import ScopePath, scopes_of, shared_scope

FOLD_PAST = 200  # a graph with more ops than this starts folded
_LEVEL_LIMIT = 100  # members; a longer level is cut into runs
_OVERVIEW_LIMIT = 20  # the same for a level that is mostly large scopes
_RUN_LENGTH = 40  # the longest run, in members
_SHORTEST_RUN = 6


class Group:
    """Nodes that fold into one card."""

    def __init__(self, nodes: list[Node], paths: dict[Node, ScopePath], outer: ScopePath) -> None:
        self.nodes = nodes
        self._paths = paths
        # A scope that holds only another scope is one group with it: "encoder/layers".
        self.path = reduce(shared_scope, {paths[node] for node in nodes} or {()})
        self.key = "/".join(self.path)
        self.title = "/".join(self.path[len(outer) :])
        self.keys = {"/".join(self.path[: d + 1]) for d in range(len(outer), len(self.path))}
        self.part: tuple[int, int] | None = None  # which of how many, when other nodes interrupt it
        self.repeat: tuple[int, int] | None = None  # which of how many with the same ops

    @cached_property
    def members(self) -> list[Group | Node]:
        depth = len(self.path)
        names = [self._paths[node][depth : depth + 1] for node in self.nodes]
        members: list[Group | Node] = [
            nodes[0] if len(nodes) == 1 else Group(nodes, self._paths, self.path)
            for nodes in _in_scope_order(self.nodes, names)
        ]
        groups = [member for member in members if isinstance(member, Group)]
        for group, place in _alike(groups, [group.key for group in groups]):
            group.part = place
        whole = [group for group in groups if not group.part]
        for group, place in _alike(whole, [frozenset(group.ops.items()) for group in whole]):
            group.repeat = place
        in_scopes = sum(len(group.nodes) for group in groups)
        is_overview = in_scopes > max(FOLD_PAST, 0.75 * len(self.nodes))
        is_long = len(members) > (_OVERVIEW_LIMIT if is_overview else _LEVEL_LIMIT)
        return _shortened(members, self) if is_long and len(self._paths) > FOLD_PAST else members

    @cached_property
    def ops(self) -> Counter[str]:
        return Counter(node.op_type for node in self.nodes)

    @cached_property
    def reads(self) -> list[Value]:
        """The values that its nodes read from outside it."""
        made = {value for node in self.nodes for value in node.outputs}
        return list(dict.fromkeys(v for node in self.nodes for v in node.reads if v not in made))

    @cached_property
    def ids(self) -> frozenset[int]:
        """Of its nodes, and of those in their bodies."""
        return frozenset(node.id for node in with_bodies(self.nodes))

    def leads_to(self, key: str) -> bool:
        """Whether the group with this key is this one or is inside it."""
        return key in self.keys or key.startswith(f"{self.key}/")


class Run(Group):
    """Consecutive members of a level, named by the numbers of their ops in the scope."""

    def __init__(self, members: list[Group | Node], scope: Group, numbers: dict[Node, int]) -> None:
        self.members = members
        self.nodes = [node for member in members for node in nodes_of(member)]
        first, last = numbers[self.nodes[0]], numbers[self.nodes[-1]]
        self.key = f"{scope.key}/#{first}-{last}".removeprefix("/")
        self.keys = {self.key}
        self.path, self.part, self.repeat = scope.path, None, None
        start, end = members[0], members[-1]
        if isinstance(start, Group) and isinstance(end, Group) and Run not in map(type, members):
            self.title = f"{start.title} … {end.title}"
        else:
            self.title = f"ops {first:,}–{last:,}"

    def leads_to(self, key: str) -> bool:
        inner = (member for member in self.members if isinstance(member, Group))
        return key == self.key or any(group.leads_to(key) for group in inner)


class Outline:
    """What every picture of one graph needs. It does not keep the graph alive."""

    def __init__(self, graph: Graph) -> None:
        self.ops = working_nodes(graph)
        self.constants = {node.output: node for node in graph.nodes if is_constant(node)}
        # Each is followed by those in its bodies.
        self.all_ops = [node for node in with_bodies(self.ops) if not is_constant(node)]
        self.size = len(self.all_ops)
        self.problems: list[Problem] | None = None  # see `problems_of`

    @cached_property
    def paths(self) -> dict[Node, ScopePath]:
        """In the order that the ops are grouped in."""
        is_large = self.size > FOLD_PAST
        ops = _weights_by_their_readers(self.ops) if is_large else self.ops
        return dict(zip(ops, scopes_of(ops, guess=is_large), strict=True))

    @cached_property
    def root(self) -> Group:
        return Group(list(self.paths), self.paths, ())


_outlines: WeakKeyDictionary[Graph, Outline] = WeakKeyDictionary()


def outline_of(graph: Graph) -> Outline:
    return _outlines.get(graph) or _outlines.setdefault(graph, Outline(graph))


def problems_of(graph: Graph) -> list[Problem]:
    """`graph.problems`, found once."""
    outline = outline_of(graph)
    if outline.problems is None:
        outline.problems = graph.problems
    return outline.problems


def nodes_of(member: Group | Node) -> list[Node]:
    return member.nodes if isinstance(member, Group) else [member]


def with_bodies(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from all_nodes(body)


def _weights_by_their_readers(nodes: list[Node]) -> list[Node]:
    """Move each op that reads only constants to just before its first reader.

    Quantised files start with hundreds of them, which would fold into runs that feed everything.
    """
    waiting: dict[Value, Node] = {}
    ordered: list[Node] = []
    for node in nodes:
        if len(node.outputs) == 1 and node.output and all(v.is_constant for v in node.reads):
            waiting[node.output] = node
        else:
            ordered += [waiting.pop(value) for value in node.reads if value in waiting]
            ordered.append(node)
    return [*ordered, *waiting.values()]


def _in_scope_order(nodes: list[Node], names: list[ScopePath]) -> Iterator[list[Node]]:
    """The nodes of each scope together, in an order that they can run in.

    A node without a scope is alone. A scope that others both read and feed comes in parts.
    """
    if not any(names):
        yield from ([node] for node in nodes)
        return
    firsts: dict[ScopePath, int] = {}  # a scope goes by the number of its first node
    scope = [firsts.setdefault(name, i) if name else i for i, name in enumerate(names)]
    maker = {value: i for i, node in enumerate(nodes) for value in node.outputs}
    readers: list[list[int]] = [[] for _ in nodes]
    waits = [0] * len(nodes)  # for each node, its inputs that are not yet made
    scope_waits = [0] * len(nodes)  # for each scope, those that other scopes make
    ready: dict[int, list[int]] = {first: [] for first in scope}
    for i, node in enumerate(nodes):
        for source in (maker[value] for value in node.reads if value in maker):
            readers[source].append(i)
            waits[i] += 1
            scope_waits[scope[i]] += scope[source] != scope[i]
        if not waits[i]:
            ready[scope[i]].append(i)
    # Scopes that can run to their end go first, so that as few as possible are cut.
    turns = sorted((scope_waits[s] > 0, found[0], s) for s, found in ready.items() if found)
    while turns:
        current = heapq.heappop(turns)[2]
        taken = []
        while ready[current]:
            taken.append(heapq.heappop(ready[current]))
            for reader in readers[taken[-1]]:
                other = scope[reader]
                waits[reader] -= 1
                scope_waits[other] -= other != current
                if not waits[reader]:
                    heapq.heappush(ready[other], reader)
                if other != current and ready[other]:
                    heapq.heappush(turns, (scope_waits[other] > 0, ready[other][0], other))
        if taken:
            yield [nodes[i] for i in taken]


def _alike(
    groups: Sequence[Group], marks: Sequence[object]
) -> Iterator[tuple[Group, tuple[int, int]]]:
    """Each group whose mark is shared, with its number among those and their count."""
    totals, seen = Counter(marks), Counter[object]()
    for group, mark in zip(groups, marks, strict=True):
        if totals[mark] > 1:
            seen[mark] += 1
            yield group, (seen[mark], totals[mark])


def _shortened(members: list[Group | Node], scope: Group) -> list[Group | Node]:
    """Fold the loose nodes between scopes into runs, then runs of anything, until few are left."""
    in_order = (node for member in members for node in nodes_of(member))
    numbers = {node: number for number, node in enumerate(in_order, 1)}

    def runs(stretch: list[Group | Node], length: int = _RUN_LENGTH) -> list[Group | Node]:
        if len(stretch) < _SHORTEST_RUN:
            return stretch
        return [Run(piece, scope, numbers) for piece in _pieces(stretch, length)]

    stretches = itertools.groupby(members, lambda member: isinstance(member, Node))
    members = [m for loose, some in stretches for m in (runs(list(some)) if loose else some)]
    while len(members) > _LEVEL_LIMIT:
        members = runs(members, min(_RUN_LENGTH, 2 + len(members) // 16))
    return members


def _pieces(members: list[Group | Node], length: int) -> Iterator[list[Group | Node]]:
    """Cut where the fewest values cross, which is between a network's blocks."""
    made_at: dict[Value, int] = {}
    last_read: dict[Value, int] = {}
    for index, member in enumerate(members):
        last_read.update((value, index) for value in member.reads if value in made_at)
        made_at.update((value, index) for node in nodes_of(member) for value in node.outputs)
    changes = [0] * (len(members) + 1)
    for value, index in last_read.items():
        changes[made_at[value] + 1] += 1
        changes[index + 1] -= 1
    crossing = list(itertools.accumulate(changes))  # the values that cross just before each member
    start = 0
    while len(members) - start > length:
        latest = min(start + length, len(members) - 2)
        end = min(range(latest, start + length // 2, -1), key=crossing.__getitem__)
        yield members[start:end]
        start = end
    yield members[start:]
