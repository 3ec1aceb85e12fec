"""A graph as a tree of groups that fold.

The `plain` tree has the name scopes and no more. The `summary` also has repeats, blocks and runs,
so that no group has more than a few members. Levels are worked out when they are first opened.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from weakref import WeakKeyDictionary, ref

from ..engine.ir.graph import Graph, Node, Problem, is_constant, working_nodes
from ..engine.ir.index import index_of
from ..engine.ir.scopes import ScopePath, shared_scope
from .gist import Gist, gist_of
from .groups import Member, Repeat, Scope, with_bodies
from .level import Level
from .scoping import in_scope_order, scopes_of
from .view import FirstView

SMALL_GRAPH = 60  # ops; it may show them all unasked
MODEST_GRAPH = 200  # ops; what is asked of it is shown op by op


class Outline:
    """What every picture of one graph needs. It does not keep the graph alive."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._is_foreign = ref(graph), graph.header.is_foreign
        self.ops = working_nodes(graph)
        self.constants = {node.output: node for node in graph.nodes if is_constant(node)}
        # Each is followed by those in its bodies.
        self.all_ops = [node for node in with_bodies(self.ops) if not is_constant(node)]
        self.size = len(self.all_ops)
        index = index_of(graph)
        self.unread = [v for v in (*graph.weights, *self.constants) if not index.reader_count(v)]
        self.own_scopes: dict[Node, ScopePath] = {}  # of nodes that are alone in them
        self.problems: list[Problem] | None = None  # see `problems_of`
        self.first_view: FirstView | None = None  # see `fitting.first_view`

    @cached_property
    def gist(self) -> Gist:
        graph = self._graph()
        assert graph is not None
        return gist_of(graph)

    @cached_property
    def paths(self) -> dict[Node, ScopePath]:
        # In a graph that was built here, a name without a scope means just that.
        is_guessed = self._is_foreign and self.size > SMALL_GRAPH
        return scopes_of(self.ops, self.gist.roles.serving if is_guessed else None)

    @cached_property
    def plain(self) -> Scope:
        return _Grouper(self.paths, self.own_scopes, None).scope(self.ops, ())

    @cached_property
    def summary(self) -> Scope:
        return _Grouper(self.paths, self.own_scopes, self.gist).scope(self.ops, ())


@dataclass
class _Grouper:
    """Apart from the outline, since a cycle would keep a closed model's weights in memory."""

    paths: dict[Node, ScopePath]
    own_scopes: dict[Node, ScopePath]
    gist: Gist | None  # for a summary

    def scope(self, nodes: list[Node], outer: ScopePath) -> Scope:
        path = reduce(shared_scope, set(map(self.paths.__getitem__, nodes)) or {()})
        return Scope(nodes, path, outer, partial(self._members, nodes, path, outer))

    def _members(self, nodes: list[Node], path: ScopePath, outer: ScopePath) -> list[Member]:
        if self.gist is None:
            return self._by_scope(nodes, path)
        serving = self.gist.roles.serving
        loose = {node for node in serving.intersection(nodes) if self.paths[node] == path}
        leaves = self._by_scope([node for node in nodes if node not in loose], path)
        loose |= serving.intersection(leaves)  # each has a scope to itself, and is as loose
        if not (leaves := [leaf for leaf in leaves if leaf not in loose]):
            return list(nodes)
        members = Level(path, leaves, [n for n in nodes if n in loose], self.gist).members()
        if len(members) == 1 and isinstance(members[0], Repeat) and members[0].is_named:
            members[0].outer = outer  # "encoder/layer × 6" needs no box for "encoder"
        return members

    def _by_scope(self, nodes: list[Node], path: ScopePath) -> list[Member]:
        depth, paths = len(path), self.paths
        names = [paths[node][depth : depth + 1] for node in nodes]
        members: list[Member] = [
            some[0] if len(some) == 1 else self.scope(some, path)
            for some in in_scope_order(nodes, names, self.gist.roles.quiet if self.gist else ())
        ]
        alone = (member for member in members if isinstance(member, Node))
        self.own_scopes.update({node: own for node in alone if (own := paths[node][depth:])})
        _number_the_parts([member for member in members if isinstance(member, Scope)])
        return members


def _number_the_parts(scopes: list[Scope]) -> None:
    totals, seen = Counter(scope.key for scope in scopes), Counter[str]()
    for scope in scopes:
        seen[scope.key] += 1
        scope.part = (seen[scope.key], totals[scope.key]) if totals[scope.key] > 1 else None


_outlines: WeakKeyDictionary[Graph, Outline] = WeakKeyDictionary()


def outline_of(graph: Graph) -> Outline:
    return _outlines.get(graph) or _outlines.setdefault(graph, Outline(graph))


def problems_of(graph: Graph) -> list[Problem]:
    """`graph.problems`, found once."""
    outline = outline_of(graph)
    if outline.problems is None:
        outline.problems = graph.problems
    return outline.problems
