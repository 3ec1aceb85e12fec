"""Every value of one run of a graph, sketched, so that a tensor can be looked up by its content."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..checks.runs import Probe, Runner
from ..checks.tolerance import parts, roundoff
from ..ir.graph import Graph, Node, Value, all_values, inner_nodes
from ..ir.types import Array, is_float
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError
from .agreement import for_graph, more_rounding
from .sketches import Sketch, sketch

_LEAST_SLACK, _MOST_SLACK = 2e-6, 0.05
_MARGIN = 3  # times what simulated rounding gave
_ITERATIONS_KEPT = 32
_FAILURES = 8


class _Seen(NamedTuple):
    value: Value
    sketch: Sketch
    slack: float  # the relative error that is still the same


class GraphRecord:
    def __init__(self, runner: Runner, sample: Sample, tolerance: float | None) -> None:
        self.graph, self._tolerance = runner.graph, tolerance or 0.0
        self.failed: Node | None = None  # the first node that did
        self.sketches: dict[Value, Sketch] = {}
        self._seen: dict[tuple[int, ...], list[_Seen]] = defaultdict(list)
        self._sums: dict[tuple[int, ...], Array] = {}
        self._weights: dict[object, list[Value]] = defaultdict(list)
        sample = for_graph(sample, self.graph)
        runner, exact = self._as_far_as_it_runs(runner, sample)
        noisy: dict[Value, list[Sketch]] = defaultdict(list)
        with contextlib.suppress(WorkbenchError):
            _record(Runner(runner.graph), sample, noisy, more_rounding(0))
        for value, sketches in exact.items():
            for turn, each in enumerate(sketches):
                self._add(value, each, *map(each.distance, noisy[value][turn : turn + 1]))
        for value in all_values(self.graph):
            if (tensor := value.tensor or value.default) and value not in exact:
                self._weights[tensor.type().static_shape].append(value)

    def find(self, tensor: Sketch) -> list[Value]:
        """The values that hold it, up to rounding."""
        return [seen.value for seen, distance in self._near(tensor) if distance <= seen.slack]

    def distances(self, tensor: Sketch) -> Iterator[tuple[Value, float]]:
        """To each value of its shape."""
        return ((seen.value, distance) for seen, distance in self._near(tensor))

    def factors(self, tensor: Sketch) -> Iterator[float]:
        """For each value that is a multiple of it, that multiple."""
        for seen, _ in self._near(tensor) if tensor.is_telling else ():
            factor = float(seen.sketch.sums @ tensor.sums / (tensor.sums @ tensor.sums))
            if tensor._replace(sums=factor * tensor.sums).distance(seen.sketch) <= seen.slack:
                yield factor

    def _near(self, tensor: Sketch) -> Iterator[tuple[_Seen, float]]:
        alike = self._seen[tensor.shape]
        if tensor.shape not in self._sums:
            for value in self._weights[tensor.shape]:  # only now, since most are never asked for
                weight = value.tensor or value.default
                assert weight is not None
                self._add(value, sketch(weight.array(keep=False)))
            self._sums[tensor.shape] = np.array([seen.sketch.sums for seen in alike])
        distances = tensor.distances(self._sums[tensor.shape]).tolist() if alike else []
        return zip(alike, distances, strict=True)

    def _add(self, value: Value, seen: Sketch, noise: float = 0.0) -> None:
        stored = roundoff(value.dtype) if value.dtype and is_float(value.dtype) else 0.0
        slack = min(_LEAST_SLACK + stored + _MARGIN * noise, _MOST_SLACK) + self._tolerance
        self.sketches.setdefault(value, seen)
        self._seen[seen.shape].append(_Seen(value, seen, slack))

    def _as_far_as_it_runs(
        self, runner: Runner, sample: Sample
    ) -> tuple[Runner, dict[Value, list[Sketch]]]:
        """What does not depend on a node that fails is computed all the same."""
        for _ in range(_FAILURES):
            found: dict[Value, list[Sketch]] = defaultdict(list)
            try:
                _record(runner, sample, found)
                break
            except WorkbenchError as error:
                if (node := getattr(error, "node", None)) is None:
                    break
                self.failed = self.failed or node
                runner = Runner(_without(runner.graph, node), runner.backend)
        return runner, found


def _record(
    runner: Runner, sample: Sample, found: dict[Value, list[Sketch]], probe: Probe | None = None
) -> None:
    for value in runner.graph.inputs:
        found[value] += map(sketch, parts(sample.feeds.get(value.name)))
    for value, result in runner.values(sample, probe):
        if len(found[value]) < _ITERATIONS_KEPT:
            found[value] += map(sketch, parts(result))


def _without(graph: Graph, failed: Node) -> Graph:
    """The nodes that can run, with all their values as outputs."""
    lost, nodes = set[Value](), []
    for node in graph.nodes:
        if node is failed or failed in inner_nodes(node) or not lost.isdisjoint(node.reads):
            lost.update(node.outputs)
        else:
            nodes.append(node)
    read = {value for node in nodes for value in node.reads}
    ends = (value for node in nodes for value in node.outputs if value and value not in read)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(ends))
