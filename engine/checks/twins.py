"""Which value of an approximate graph stands for which value of the original.

Converters and quantisers put conversions between all the nodes, which blurs the structure, but
they keep most names. So names, ids and structure all propose twins, and the numbers choose.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..ir.graph import Graph, Node, Value, needed_nodes, working_nodes
from ..ir.index import index_of
from ..ir.traits import CONVERSION_OPS
from .locate import Locator

_UNRELATED = 0.75  # the relative error past which a name alone pairs nothing


def find_twins(locator: Locator) -> dict[Value, Value]:
    """By the original's computed values, in running order. Bodies are not looked into."""
    old, new = locator.trial.old.graph, locator.new.graph
    proposed, live = _proposed(locator, old, new), fed_values(new)
    by_name = {value.name: value for node in new.nodes for value in node.outputs}
    ports = dict(locator.pairing.outputs(old, new))

    def rated(value: Value, twin: Value | None) -> Iterator[tuple[float, Value]]:
        for form in _conversions_of(twin, new) if twin in live else ():
            if (error := locator.distance(value, form)) is not None:
                yield error, form

    twins, floors = {}, dict[Value, int]()  # a twin comes no earlier than those of its sources
    places = {value: place for place, value in enumerate(live)}
    for value in fed_values(old):
        maker = index_of(old).producer(value)
        floor = max((floors.get(v, 0) for v in maker.reads), default=0) if maker else 0
        found = [pair for twin in proposed[value] for pair in rated(value, twin)]
        found += (pair for pair in rated(value, by_name.get(value.name)) if pair[0] < _UNRELATED)
        found = [(error, twin) for error, twin in found if places[twin] >= floor]
        if value in ports or found:
            twins[value] = ports.get(value) or min(found, key=lambda pair: pair[0])[1]
        floors[value] = places.get(twins[value], floor) if value in twins else floor
    return twins


def fed_values(graph: Graph) -> dict[Value, None]:
    """The computed values that depend on an input. The others are weights in all but name."""
    inputs, found = {v for v in graph.inputs if v.default is None}, dict[Value, None]()
    for node in graph.nodes:
        if any(value in found or value in inputs for value in node.reads):
            found.update(dict.fromkeys(filter(None, node.outputs)))
    return found


def _proposed(locator: Locator, old: Graph, new: Graph) -> dict[Value, list[Value]]:
    proposed = defaultdict(list)
    by_id = {value.id: value for node in old.nodes for value in node.outputs if value}
    named = {(node.name, node.op): node for node in old.nodes if node.name}
    for node in working_nodes(new):
        if namesake := named.get((node.name, node.op)):
            for was, value in zip(namesake.outputs, node.outputs, strict=False):
                proposed[was].append(value)
        for value in filter(None, node.outputs):
            for was in (*locator.twins(value), *filter(None, [by_id.get(value.id)])):
                proposed[was].append(value)
    return proposed


def _conversions_of(value: Value | None, graph: Graph) -> list[Value]:
    """A value, and what Casts and quantisers make of it."""
    index, forms = index_of(graph), [value] if value else []
    for form in forms:
        forms += (node.output for node in index.readers(form) if _converts(node, form))
    return forms


def _converts(node: Node, value: Value) -> bool:
    return node.op_type in CONVERSION_OPS and node.input(0) is value


def nodes_behind(graph: Graph, values: list[Value], known: set[Value]) -> list[Node]:
    """The nodes that make `values` of the `known` ones, in running order."""
    return needed_nodes(graph.nodes, values, known.difference(values))
