"""What one run of a graph computes, moves and holds, at the real sizes of its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..checks.runs import Probe, Runner
from ..checks.surroundings import real_type
from ..costs import flops_of
from ..executor.demand import bytes_in
from ..ir.graph import Graph, Node, Value, all_nodes, needed_nodes
from ..ir.traits import RESHAPING_OPS, SHAPE_READING_OPS, fixed_values
from ..sampling.sampler import Sample


@dataclass
class Survey:
    """A node in a loop counts once for each turn."""

    runs: Counter[Node] = field(default_factory=Counter)
    flops: Counter[Node] = field(default_factory=Counter)
    bytes: Counter[Node] = field(default_factory=Counter)  # read and written
    sizes: dict[Value, int] = field(default_factory=dict)  # the most bytes that each value took

    def work(self, node: Node) -> float:
        """Its share in a kernel that does several nodes. Those move few bytes between them."""
        return self.flops[node] + self.bytes[node] / 64 + 1


class _Counting(Probe):
    def __init__(self, graph: Graph) -> None:
        self.survey, self._header = Survey(), graph.header
        self.values: dict[Value, Value] = {}  # each with the type of its latest entries

    def note(self, value: Value, entries: Any) -> None:
        sizes = self.survey.sizes
        sizes[value] = max(sizes.get(value, 0), bytes_in([entries]))
        self.values[value] = replace(value, type=real_type(value, entries))

    def before(self, node: Node, inputs: list[Any]) -> None:
        for value, entries in zip(node.inputs, inputs, strict=False):
            if value and not value.is_constant:
                self.note(value, entries)

    def count(self, node: Node, results: Iterable[Any]) -> None:
        for value, entries in zip(node.outputs, results, strict=False):
            if value:
                self.note(value, entries)
        self.survey.runs[node] += 1
        if not node.bodies:  # the nodes in them are counted
            sides = (
                tuple(self.values.get(v, v) for v in side) for side in (node.inputs, node.outputs)
            )
            real = replace(node, inputs=next(sides), outputs=next(sides))
            self.survey.flops[node] += flops_of(real, self._header)
            self.survey.bytes[node] += _bytes_moved(real)


def survey_of(graph: Graph, feeds: Mapping[str, Any]) -> Survey:
    counting = _Counting(graph)
    for value in graph.inputs:
        if value.name in feeds:
            counting.note(value, feeds[value.name])
    with np.errstate(all="ignore"):
        for ran in Runner(graph).walk(Sample(feeds, "", max_iterations=2**62), counting):
            counting.count(ran.node, ran.results)
    return counting.survey


def _size(value: Value) -> int:
    shape = value.type.static_shape
    return 0 if shape is None or value.dtype is None else int(np.prod(shape)) * value.dtype.itemsize


def _bytes_moved(node: Node) -> int:
    """A lookup reads only what it takes, and a Reshape moves nothing."""
    written = sum(map(_size, node.outputs))
    if node.op in RESHAPING_OPS or node.op in SHAPE_READING_OPS or node.op == "Identity":
        return 0
    if node.op.startswith("Gather") or node.op == "Slice":
        return 2 * written + sum(map(_size, node.inputs[1:]))
    return written + sum(_stored_bytes(value) or _size(value) for value in node.inputs)


def _stored_bytes(value: Value) -> int:
    tensor = value.tensor or value.default
    return tensor.nbytes if tensor else 0


def weight_bytes(graph: Graph) -> dict[Node, int]:
    """A weight counts for the first node that reads it, so that the rows add up."""
    seen, found = set[Value](), {}
    for node in all_nodes(graph):
        own = set(node.inputs) - seen
        found[node] = sum(map(_stored_bytes, own))
        seen |= own
    return found


def live_bytes(graph: Graph, survey: Survey) -> dict[Node, int]:
    """For each node, the bytes of the values that are alive while it runs, in the graph's order.

    A value lives from the node that makes it to the last that reads it. Weights do not count,
    nor does what follows from them alone, which a runtime makes once or fuses away.
    """
    return _live_bytes(graph, survey, fixed_values(graph), 0)


def _live_bytes(graph: Graph, survey: Survey, weights: set[Value], outside: int) -> dict[Node, int]:
    nodes = needed_nodes(graph.nodes, graph.outputs)
    last_reader = {value: node for node in nodes for value in node.reads}
    kept = set(graph.outputs)
    fed = (v for v in graph.inputs if v.default is None and (v in last_reader or v in kept))
    alive = {value: survey.sizes.get(value, 0) for value in fed}
    total, found = outside + sum(alive.values()), {}
    for node in nodes:
        before = total
        for value in filter(None, node.outputs):
            alive[value] = 0 if value in weights else survey.sizes.get(value, 0)
            total += alive[value]
        found[node] = total
        for body in node.bodies.values():
            found |= _live_bytes(body, survey, weights, before)
        for value in {*node.reads, *node.outputs} - kept:
            if last_reader.get(value, node) is node:
                total -= alive.pop(value, 0)
    return found
