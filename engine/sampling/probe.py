"""A graph's types at given sizes, up to the first node that does not fit them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..ir import dims
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.types import Type
from ..shapes.control import common_type
from ..shapes.runtime_ops import is_only_declared
from ..shapes.what_if import Outcome, WhatIf
from ..support.progress import checkpoint
from .equations import Sizes
from .size_relations import Pair

_BRANCHES = {(1,): ["then_branch"], (0,): ["else_branch"]}


class Fit(NamedTuple):
    sizes: Sizes
    types: dict[Value, Type]  # of the values that depend on the sizes
    stuck: Node | None  # the first node that does not fit
    reached: int  # its place in the graph
    is_whole: bool  # no node is stuck, and none was excused


class Prober:
    def __init__(self, graph: Graph, tables: Mapping[Node, Sequence[Pair]]) -> None:
        self.graph, self._tables = graph, tables
        self.places = {node: place for place, node in enumerate(all_nodes(graph))}
        self._what_if = WhatIf(graph.header)
        self._opaque = {n for n in self.places if n.domain and is_only_declared(n, graph.header)}

    def probe(self, sizes: Sizes, excused: Collection[Node]) -> Fit:
        checkpoint()
        symbolic = (v for v in self.graph.inputs if any(map(dims.symbols_in, v.dims or ())))
        types = {value: sized(value.type, sizes) for value in symbolic}
        stuck = self._walk(self.graph, sizes, types, excused) if types else None
        reached = self.places[stuck] if stuck else len(self.places)
        return Fit(sizes, types, stuck, reached, is_whole=not (stuck or excused))

    def may_fit(self, node: Node, sizes: Sizes) -> bool:
        """A quick test of the one node, from its symbolic shapes."""
        given = tuple(sized(value.type, sizes) for value in node.reads)
        return not self._overruns(node, sizes) and self._outcome(node, given, sizes)[1]

    def _overruns(self, node: Node, sizes: Sizes) -> bool:
        """Whether the node reads past the end of a table, which no type shows."""
        gaps = (dims.sub(reach, rows) for rows, reach in self._tables.get(node, ()))
        return any((dims.evaluate(gap, sizes) or 0) > 0 for gap in gaps)

    def _walk(
        self, graph: Graph, sizes: Sizes, types: dict[Value, Type], excused: Collection[Node]
    ) -> Node | None:
        typed = types.keys()
        for node in graph.nodes:
            if typed.isdisjoint(node.reads):
                continue
            if node in self._tables and node not in excused and self._overruns(node, sizes):
                return node
            given = tuple([types.get(value, value.type) for value in node.reads])
            found: Sequence[Type]
            if node.op == "If" and len(node.bodies) == 2 and not node.problem:
                names = _BRANCHES.get(given[0].data, node.bodies)  # type: ignore[arg-type]
                bodies = [node.bodies[name] for name in names if name in node.bodies]
                for body in bodies:
                    if stuck := self._walk(body, sizes, types, excused):
                        return stuck
                results = [[types.get(v, v.type) for v in body.outputs] for body in bodies]
                found = list(map(common_type, *results)) if len(results) > 1 else results[0]
            else:
                found, fits = self._outcome(node, given, sizes)
                if not fits and node not in excused:
                    return node
            for value, type_ in zip(node.outputs, found, strict=False):
                if type_ != value.type and value:
                    types[value] = type_
        return None

    def _outcome(self, node: Node, given: tuple[Type, ...], sizes: Sizes) -> Outcome:
        """A node that makes a tensor empty does not fit, unless an empty input was asked for."""
        if node in self._opaque:
            return tuple(sized(value.type, sizes) for value in node.outputs), True
        found, fits = self._what_if.outcome(node, given)
        for value, type_ in zip(node.outputs, found, strict=True):
            if 0 in (type_.dims or ()) and 0 not in (value.dims or ()):
                fits = fits and 0 in sizes.values()
        if node.op == "Pad" and fits:
            fits = _can_pad(node, given)
        return found, fits or bool(node.problem)


def sized(type_: Type, sizes: Sizes) -> Type:
    return type_.map_sizes(lambda dim: dims.evaluate(dim, sizes))


def _can_pad(node: Node, given: tuple[Type, ...]) -> bool:
    """onnxruntime reflects an axis only once."""
    attributes, shape = node.attributes, given[0].dims or ()
    if attributes.get("mode") != "reflect" or node.input(3):
        return True
    pads = attributes.get("pads") or given[-1 if len(given) < 2 else 1].ints or ()
    pairs = zip(pads, shape * 2, strict=False)
    return all(pad < size for pad, size in pairs if isinstance(size, int) and pad)
