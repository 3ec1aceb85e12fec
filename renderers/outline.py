"""A graph as a tree of groups that fold.

The `plain` tree has the name scopes and no more. The `summary` also has repeats, blocks and runs,
so that no group has more than a few members. Levels are worked out when they are first opened.
"""

from __future__ import annotations

from collections import Counter
from functools import cached_property, reduce
from weakref import WeakKeyDictionary, ref

from ..engine.ir.graph import Graph, Node, Problem, is_constant, working_nodes
from ..engine.ir.index import index_of
from .gist import Gist, gist_of
from .groups import Member, Repeat, Scope, with_bodies
from .level import Level
from .scopes import ScopePath, in_scope_order, scopes_of, shared_scope
from .series import is_numbered, stem
from .view import FirstView

SMALL_GRAPH = 60  # ops


class Outline:
    """What every picture of one graph needs. It does not keep the graph alive."""

    def __init__(self, graph: Graph) -> None:
        self._graph = ref(graph)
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
        return scopes_of(self.ops, self.gist.roles.serving if self.size > SMALL_GRAPH else None)

    @cached_property
    def plain(self) -> Scope:
        return self._scope(self.ops, (), is_plain=True)

    @cached_property
    def summary(self) -> Scope:
        return self._scope(self.ops, (), is_plain=False)

    def _scope(self, nodes: list[Node], outer: ScopePath, is_plain: bool) -> Scope:
        paths = self.paths
        path = reduce(shared_scope, {paths[node] for node in nodes} or {()})
        find = self._plain_members if is_plain else self._summarised_members
        scope: Scope = Scope(nodes, "/".join(path), path, lambda: find(scope))
        scope.keys = {"/".join(path[: depth + 1]) for depth in range(len(outer), len(path))}
        scope.outer = outer
        scope.kind = tuple(map(stem, path))
        scope.is_numbered = len(path) > len(outer) and is_numbered(path[len(outer)])
        return scope

    def _plain_members(self, scope: Scope) -> list[Member]:
        return self._by_scope(scope, scope.nodes, is_plain=True)

    def _summarised_members(self, scope: Scope) -> list[Member]:
        depth, paths, serving = len(scope.path), self.paths, self.gist.roles.serving
        loose = [node for node in scope.nodes if node in serving and len(paths[node]) == depth]
        apart = set(loose)
        leaves = self._by_scope(scope, [n for n in scope.nodes if n not in apart], is_plain=False)
        # A serving op that has a scope to itself is as loose as any other.
        apart.update(leaf for leaf in leaves if leaf in serving and isinstance(leaf, Node))
        leaves = [leaf for leaf in leaves if leaf not in apart]
        loose = [node for node in scope.nodes if node in apart]
        members = Level(scope, leaves, loose, self.gist).members() if leaves else list(loose)
        if len(members) == 1 and isinstance(members[0], Repeat) and members[0].is_named:
            members[0].outer = scope.outer  # "encoder/layer × 6" needs no box for "encoder"
        return members

    def _by_scope(self, scope: Scope, nodes: list[Node], is_plain: bool) -> list[Member]:
        depth, paths = len(scope.path), self.paths
        names = [paths[node][depth : depth + 1] for node in nodes]
        members: list[Member] = [
            some[0] if len(some) == 1 else self._scope(some, scope.path, is_plain)
            for some in in_scope_order(nodes, names, () if is_plain else self.gist.roles.quiet)
        ]
        alone = (member for member in members if isinstance(member, Node))
        self.own_scopes.update({node: own for node in alone if (own := paths[node][depth:])})
        scopes = [member for member in members if isinstance(member, Scope)]
        totals, seen = Counter(inner.key for inner in scopes), Counter[str]()
        for inner in scopes:
            seen[inner.key] += 1
            inner.part = (seen[inner.key], totals[inner.key]) if totals[inner.key] > 1 else None
        return members


_outlines: WeakKeyDictionary[Graph, Outline] = WeakKeyDictionary()


def outline_of(graph: Graph) -> Outline:
    return _outlines.get(graph) or _outlines.setdefault(graph, Outline(graph))


def problems_of(graph: Graph) -> list[Problem]:
    """`graph.problems`, found once."""
    outline = outline_of(graph)
    if outline.problems is None:
        outline.problems = graph.problems
    return outline.problems
