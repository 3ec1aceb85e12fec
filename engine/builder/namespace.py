"""The names in a graph that is being built."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..ir.graph import Graph, Value, all_graphs, own_values


def scope_prefix(name: str) -> str:
    """'block/' for 'block/Relu', and for 'block/Relu/2' too."""
    stem = re.sub(r"/\d+$", "", name)
    return stem[: stem.rfind("/") + 1]


class Namespace:
    """A name that the caller gives need only be free in its own graph. One that we make up is free
    everywhere: among nodes and values, in bodies and around them.
    """

    def __init__(self, graph: Graph | None = None, outer: Namespace | None = None) -> None:
        self.by_name: dict[str, Value] = {}
        self.values: set[str] = set()
        self.nodes: set[str] = set()
        self.used: set[str] = outer.used if outer else set()
        # Where each search ended, so that the nth `Add` does not cost n tries.
        self._suffixes: dict[str, int] = outer._suffixes if outer else {}
        if graph is not None:
            self.by_name.update((value.name, value) for value in own_values(graph))
            self.values.update(self.by_name)
            self.nodes.update(node.name for node in graph.nodes)
            for inner in all_graphs(graph):
                self.used.update(value.name for value in own_values(inner))
                self.used.update(node.name for node in inner.nodes)

    def next_free(self, wanted: str) -> str:
        """`wanted`, or else `wanted/1`, `wanted/2`, ... It is not taken until it is claimed."""
        if wanted not in self.used:
            return wanted
        suffix = self._suffixes.get(wanted, 1)
        while (name := f"{wanted}/{suffix}") in self.used:
            suffix += 1
        self._suffixes[wanted] = suffix
        return name

    def would_name(self, names: Sequence[str], wanted: str) -> bool:
        """Whether asking for `wanted` again and again would give just these names."""
        self.next_free(wanted)
        claimed, suffix = [], self._suffixes.get(wanted, 1)
        for name in names:
            if self.next_free(wanted) != name:
                break
            claimed.append(self.claim(name, set()))
        self.used.difference_update(claimed)
        self._suffixes[wanted] = suffix
        return len(claimed) == len(names)

    def claim(self, name: str, among: set[str]) -> str:
        among.add(name)
        self.used.add(name)
        return name
