"""The layers of an approximate graph, each with the nodes of the original that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..checks.error_bound import is_coarse
from ..checks.locate import Locator
from ..checks.twins import fed_values, find_twins, nodes_behind
from ..ir import traits
from ..ir.graph import Graph, Node, Value, inner_nodes, is_constant
from ..ir.index import index_of
from ..ir.types import is_float

# A quantiser hands a rounding on through these, and does not choose a new one for them.
_PASSIVE = traits.MOVING_OPS | {"Clip", "MaxPool", "Relu"}


class Rounding(NamedTuple):
    """A QuantizeLinear and a DequantizeLinear on an activation, which its neighbours share."""

    source: Value
    quantise: Node
    dequantise: Node


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node  # the one that names it, in the original
    old: list[Node]
    new: list[Node]  # without the roundings around it
    results: dict[Value, Value]  # each of the original's, and its twin


class Layers:
    """`layers` are those that the approximation touched, in running order."""

    def __init__(self, locator: Locator) -> None:
        new = locator.new.graph
        self.old, self.new = locator.trial.old.graph, new
        self._fingerprints, self._index = locator.pairing.fingerprints, index_of(new)
        twins = find_twins(locator)
        own = {twins.get(rounding.quantise.output) for rounding in _roundings(self.old)}
        added = (rounding for rounding in _roundings(new) if rounding.quantise.output not in own)
        self.roundings = {rounding.dequantise.output: rounding for rounding in added}
        self.twins = self._before_rounding(twins)
        inputs = {locator.pairing.values.get(value): value for value in new.inputs}
        self.twins |= {was: value for was, value in inputs.items() if was is not None}
        self.layers = list(filter(self._is_touched, self._all_layers()))
        self._owners = {node: layer for layer in self.layers for node in layer.new}

    def _before_rounding(self, twins: dict[Value, Value]) -> dict[Value, Value]:
        """Where several values have one twin, as when a Relu was absorbed, the last one counts."""
        last = {self._source(twin): value for value, twin in twins.items()}
        return {value: twin for twin, value in last.items()}

    def _source(self, value: Value) -> Value:
        while value in self.roundings:
            value = self.roundings[value].source
        return value

    def _all_layers(self) -> Iterator[Layer]:
        old_ends, new_ends = set(self.twins), {*self.twins.values(), *self.roundings}
        for node in self.old.nodes:
            results = {v: self.twins[v] for v in node.outputs if v in self.twins}
            if results and all(map(self._index.producer, results.values())):
                old = nodes_behind(self.old, list(results), old_ends)
                new = nodes_behind(self.new, list(results.values()), new_ends)
                yield Layer(_main_node(old), old, new, results)

    def _is_touched(self, layer: Layer) -> bool:
        if _coarse_nodes(layer.new) > _coarse_nodes(layer.old) or self._has_other_weights(layer):
            return True
        is_passive = all(node.op in _PASSIVE for node in layer.old) and not layer.old[1:]
        return not is_passive and self._is_between_roundings(layer)

    def _has_other_weights(self, layer: Layer) -> bool:
        """Weights may be rounded and still be stored as floats."""
        theirs = [value.tensor for value in _weights(layer.new)]
        same = self._fingerprints.same_tensor
        return not all(any(same(v.tensor, t) for t in theirs) for v in _weights(layer.old))

    def _is_between_roundings(self, layer: Layer) -> bool:
        """That is how the QDQ format says that a node is quantised."""
        made = {value for node in layer.new for value in node.outputs}
        main = [node for node in layer.new if not is_constant(node)][-1]
        slots = main.inputs[:1] if main.op in _PASSIVE | {"Resize"} else main.inputs
        read = [value for value in slots if is_float(value.dtype) and value not in made]
        return (
            bool(read)
            and all(value in self.roundings for value in read)
            and any(rounding.source in made for rounding in self.roundings.values())
        )

    def as_read_by(self, layer: Layer, value: Value) -> Value:
        """What a layer reads for a value of the original: its twin, perhaps rounded."""
        twin = self.twins[value]
        read = (v for node in layer.new for v in node.reads if v in self.roundings)
        return next((v for v in read if self._source(v) is twin), twin)

    def freed_by(self, restored: Collection[Layer]) -> list[Rounding]:
        """The roundings that no quantised layer needs any more, as onnxruntime would leave them."""
        needed = {r.source for r in self.roundings.values() if self._is_needed(r, restored)}
        return [rounding for rounding in self.roundings.values() if rounding.source not in needed]

    def _is_needed(self, rounding: Rounding, restored: Collection[Layer]) -> bool:
        """One that belongs to no layer goes with the last of them."""
        return not restored or any(
            layer not in restored for layer in self.sharers(rounding) or self.layers
        )

    def sharers(self, rounding: Rounding) -> list[Layer]:
        """The layers that keep a rounding in place: its maker and its readers."""
        maker = self._index.producer(rounding.source)
        nodes = [maker, *self._index.readers(rounding.dequantise.output)]
        found = [self._owners[node] for node in nodes if node in self._owners]
        if maker and maker not in self._owners and maker.op in _PASSIVE:
            earlier = self.roundings.get(maker.input(0))
            found += self.sharers(earlier) if earlier and _same_scale(earlier, rounding) else ()
        return list(dict.fromkeys(found))


def _roundings(graph: Graph) -> Iterator[Rounding]:
    index, computed = index_of(graph), {*fed_values(graph), *graph.inputs}
    for node in graph.nodes:
        maker = index.producer(node.input(0)) if node.op_type == "DequantizeLinear" else None
        if maker and maker.op_type == "QuantizeLinear" and maker.input(0) in computed:
            yield Rounding(maker.input(0), maker, node)


def _same_scale(a: Rounding, b: Rounding) -> bool:
    first, second = a.quantise.input(1).array, b.quantise.input(1).array
    return first is not None and second is not None and np.array_equal(first, second)


def _with_inner(nodes: list[Node]) -> list[Node]:
    return [inside for node in nodes for inside in (node, *inner_nodes(node))]


def _coarse_nodes(nodes: list[Node]) -> int:
    return sum(map(is_coarse, _with_inner(nodes)))


def _weights(nodes: list[Node]) -> list[Value]:
    read = (value for node in _with_inner(nodes) for value in node.inputs)
    return [v for v in read if v.tensor and v.tensor.size > 1 and is_float(v.dtype)]


def _main_node(nodes: list[Node]) -> Node:
    """Its product if it has one, and else the last node that is more than an activation."""
    working = [node for node in nodes if not is_constant(node)]
    return max(reversed(working), key=lambda n: (n.op in traits.PRODUCT_OPS, n.op not in _PASSIVE))
