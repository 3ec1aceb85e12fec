"""A graph as it stood at one point of its editing, made only when someone asks for it."""

from __future__ import annotations

import threading
from dataclasses import replace

from cachetools import LRUCache

from ..ir.graph import Graph, Node
from .patch import IndexedGraph, Patch

_GRAPHS_KEPT = 4


class Revision:
    """A starting graph and a chain of patches. Revisions of one chain share all but their last."""

    __slots__ = ("depth", "patch", "previous", "replay")

    def __init__(self, replay: _Replay, previous: Revision | None, patch: Patch | None) -> None:
        self.replay = replay
        self.previous = previous
        self.patch = patch
        self.depth: int = 0 if previous is None else previous.depth + 1

    @staticmethod
    def of(graph: Graph, host: tuple[Revision, Node, str] | None = None) -> Revision:
        """The start of a chain. For a body, `host` says when, in which node and as what."""
        return Revision(_Replay(graph, host), None, None)

    def then(self, patch: Patch) -> Revision:
        return Revision(self.replay, self, patch)

    def graph(self) -> Graph:
        """The whole graph, even when the patches were made to one of its bodies."""
        return self.replay.whole_graph(self)


class _Replay:
    """Makes the graphs of one chain of revisions, and keeps the latest few."""

    def __init__(self, start: Graph, host: tuple[Revision, Node, str] | None) -> None:
        self.start = start
        self.host = host
        self._cursor: Cursor | None = None
        self._recent = LRUCache[int, tuple[Patch, Graph]](_GRAPHS_KEPT)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return _Replay, (self.start, self.host)

    def whole_graph(self, revision: Revision) -> Graph:
        if revision.patch is None:
            return self.start if self.host is None else self.host[0].graph()
        with self._lock:
            # Keyed by patch: holding revisions here would make a cycle, and delay freeing weights.
            key = id(revision.patch)
            if key not in self._recent:
                self._recent[key] = (revision.patch, self._in_host(revision))
            return self._recent[key][1]

    def _in_host(self, revision: Revision) -> Graph:
        graph, host = self._walk_to(revision), self.host
        while host is not None:
            when, node, name = host
            outer = when.replay.own_graph(when)
            holder = replace(node, bodies={**node.bodies, name: graph})
            nodes = tuple(holder if other.id == node.id else other for other in outer.nodes)
            graph, host = replace(outer, nodes=nodes, header=graph.header), when.replay.host
        return graph

    def own_graph(self, revision: Revision) -> Graph:
        with self._lock:
            return self._walk_to(revision)

    def _walk_to(self, revision: Revision) -> Graph:
        self._cursor = self._cursor or Cursor(self.start)
        return self._cursor.at(revision).graph()


class Cursor:
    """Walks one indexed graph back and forth along the patches, so that a step costs its size."""

    def __init__(self, start: Graph) -> None:
        self._indexed = IndexedGraph(start)
        self._applied: list[Patch] = []

    def at(self, revision: Revision) -> IndexedGraph:
        """The graph, or the body, that the chain edits. It holds until the cursor moves on."""
        ahead: list[Patch] = []
        while revision.patch is not None and revision.previous is not None:
            if (
                revision.depth <= len(self._applied)
                and self._applied[revision.depth - 1] is revision.patch
            ):
                break
            ahead.append(revision.patch)
            revision = revision.previous
        while len(self._applied) > revision.depth:
            self._indexed.apply(self._applied.pop().inverse())
        for patch in reversed(ahead):
            self._indexed.apply(patch)
            self._applied.append(patch)
        return self._indexed
