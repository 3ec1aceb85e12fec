"""Fewer Casts: a few narrow nodes between float32 ones may cost more Casts than they are worth."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from ..ir import traits
from ..ir.graph import Graph, Node, Value, all_graphs, all_nodes
from ..ir.index import Index

_HEAVY = traits.PRODUCT_OPS | traits.RECURRENT_OPS  # these are what a small float speeds up


class CastCount:
    def __init__(self, graph: Graph, nodes: Iterable[Node], weights: Iterable[Value]) -> None:
        self._order = list(nodes)
        self._narrow, self._weights = set(self._order), set(weights)
        self._index = Index(all_nodes(graph))
        self._ports = {value for inner in all_graphs(graph) for value in inner.outputs}

    def widen_where_cheaper(self, kept: Collection[Node]) -> Iterator[tuple[list[Node], int]]:
        """Groups of nodes to leave in float32 too, each with the Casts that this saves.

        Only the neighbours of kept nodes are tried, or a small graph would not be converted at all.
        """
        wide, pending = set(kept), [*self._islands(), *([node] for node in self._order)]
        for group in pending:
            nodes = [node for node in group if node in self._narrow]
            around = [other for node in nodes for other in self._neighbours(node)]
            if wide.isdisjoint(around) or any(node.op in _HEAVY for node in nodes):
                continue
            before = self._casts_around(nodes)
            self._narrow.difference_update(nodes)
            if (saved := before - self._casts_around(nodes)) > 0:
                wide.update(nodes)
                pending += ([other] for other in around)
                yield nodes, saved
            else:
                self._narrow.update(nodes)

    def _islands(self) -> Iterator[list[Node]]:
        left = dict.fromkeys(self._order)
        while left:
            island = [left.popitem()[0]]
            for node in island:
                found = [other for other in dict.fromkeys(self._neighbours(node)) if other in left]
                island += found
                for other in found:
                    del left[other]
            yield island

    def _neighbours(self, node: Node) -> Iterator[Node]:
        yield from filter(None, map(self._index.producer, _computed_floats(node.inputs)))
        for value in _computed_floats(node.outputs):
            yield from self._index.readers(value)

    def _casts_around(self, nodes: list[Node]) -> int:
        values = {value for node in nodes for value in (*node.inputs, *node.outputs)}
        return sum(map(self._needs_cast, values))

    def _needs_cast(self, value: Value) -> bool:
        if value.dtype != np.float32 or (value.is_constant and value not in self._weights):
            return False
        is_narrow = value in self._weights or self._index.producer(value) in self._narrow
        # A node that gives no floats, such as Shape or ArgMax, takes whichever type there is.
        readers = [r for r in self._index.readers(value) if r.output.dtype == np.float32]
        is_mixed = any((r in self._narrow) != is_narrow for r in readers if value in r.inputs)
        return is_mixed or (is_narrow and value in self._ports)


def _computed_floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.dtype == np.float32 and not value.is_constant]
