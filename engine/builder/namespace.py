"""The names in a graph that is being built, and how new ones are chosen."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from ..ir.graph import Graph, Value, all_graphs, own_values


def scope_prefix(name: str) -> str:
    """'block/' for 'block/Relu', and for 'block/Relu/2' too."""
    stem = re.sub(r"/\d+$", "", name)
    return stem[: stem.rfind("/") + 1]


class NameTable:
    """A name that the caller gives need only be free in its own graph. One that we make up is free
    everywhere: among nodes and values, in bodies and around them.
    """

    def __init__(self, graph: Graph | None = None, outer: NameTable | None = None) -> None:
        self.by_name: dict[str, Value] = {}
        self.values: set[str] = set()
        self.nodes: set[str] = set()
        self.used: set[str] = outer.used if outer else set()
        # Where each search ended, so that the nth `Add` does not cost n tries.
        self.suffixes: dict[str, int] = outer.suffixes if outer else {}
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
        suffix = self.suffixes.get(wanted, 1)
        while (name := f"{wanted}/{suffix}") in self.used:
            suffix += 1
        self.suffixes[wanted] = suffix
        return name

    def would_name(self, names: Sequence[str], wanted: str) -> bool:
        """Whether asking for `wanted` again and again would give just these names."""
        self.next_free(wanted)
        claimed, suffix = [], self.suffixes.get(wanted, 1)
        for name in names:
            if self.next_free(wanted) != name:
                break
            claimed.append(self.claim(name, set()))
        self.used.difference_update(claimed)
        self.suffixes[wanted] = suffix
        return len(claimed) == len(names)

    def claim(self, name: str, among: set[str]) -> str:
        among.add(name)
        self.used.add(name)
        return name


class Namespace:
    """Hands out the names of one graph. A name is `chosen` if the caller gave it.

    A draft `keeps_duplicates`: a name that is chosen twice is used twice, for a pass to repair.
    """

    def __init__(
        self,
        contents: Callable[[], Graph],
        keeps_duplicates: bool = False,
        outer: Namespace | None = None,
    ) -> None:
        self._contents = contents
        self._outer_table = outer.table if outer else None
        self.keeps_duplicates: bool = outer.keeps_duplicates if outer else keeps_duplicates
        self.chosen: set[str] = outer.chosen if outer else set()

    @cached_property
    def table(self) -> NameTable:
        return NameTable(self._contents(), self._outer_table)

    def invalidate(self) -> None:
        """Something was taken back or edited, so the table is made again when it is needed."""
        vars(self).pop("table", None)

    def declare(self, values: Iterable[Value]) -> None:
        """Let these be found by their names."""
        table = self.table
        for value in values:
            table.by_name[value.name] = value
            table.values.add(value.name)

    def value_name(self, wanted: str, chosen: bool = False) -> str:
        return self._claim(wanted, self.table.values, chosen)

    def node_name(self, wanted: str, chosen: bool = False) -> str:
        return self._claim(wanted, self.table.nodes, chosen)

    def output_name(self, wanted: str) -> str:
        """For a value that is named after its node."""
        table = self.table
        return table.claim(self._kept_if_free(wanted, table.values), table.values)

    def adopted_name(self, wanted: str) -> str:
        """For a value in a body. Another body of this graph may have the name too."""
        return self.table.claim(self._kept_if_free(wanted, self.table.values), set())

    def _claim(self, wanted: str, among: set[str], chosen: bool) -> str:
        if not chosen:
            return self.table.claim(self.table.next_free(wanted), among)
        self.chosen.add(wanted)
        return self.table.claim(self._kept_if_free(wanted, among), among)

    def _kept_if_free(self, name: str, among: set[str]) -> str:
        is_kept = name not in among or (self.keeps_duplicates and name in self.chosen)
        return name if is_kept else self.table.next_free(name)
