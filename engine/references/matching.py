"""Which tensors of an eager run the graph has too, and which values of either are wrong.

They are paired by content, so names and structure may be anything. A tensor that the graph lacks
need not be wrong, since fusions hide many. It is right if something made of it was found.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from ..ir.graph import Node, Value, all_nodes
from ..ir.index import Index
from ..ir.traits import CONVERSION_OPS, MOVING_OPS, SHAPE_READING_OPS
from .eager import EagerRun, Result
from .graph_record import GraphRecord

T = TypeVar("T", bound=Hashable)

_PICKING_OPS = frozenset({"Gather", "GatherElements", "GatherND", "Slice", "Split"})
_RELATED = 0.5  # the relative error past which two values have nothing to do with each other


class Matching:
    def __init__(self, eager: EagerRun, record: GraphRecord) -> None:
        self.eager, self.record, self.graph = eager, record, record.graph
        self.index = Index(all_nodes(self.graph))
        inputs = eager.reads(eager.top)
        self.twins = {result: record.find(result.sketch) for result in (*inputs, *eager.results)}
        self.found = {value for twins in self.twins.values() for value in twins}

    @cached_property
    def wrong_results(self) -> set[Result]:
        """Those that the graph lacks, on the way to an output that it lacks."""
        found = {result for result, twins in self.twins.items() if twins or result.call is None}
        telling = (result for result in found if result.sketch.is_telling)
        right = _behind(telling, lambda result: () if result.is_part else result.operands)
        outputs = self.eager.top.returned
        ends = [result for result in outputs if not self._is_output(result)]
        excused = (found | right).difference(result for result in ends if result not in found)
        return _behind(ends, lambda result: () if result in excused else result.operands) - excused

    @cached_property
    def wrong_nodes(self) -> list[Node]:
        """The same of the graph, in running order."""
        sketches = self.record.sketches
        right = _behind((v for v in self.found if sketches[v].is_telling), self._vouched_for)
        excused = self.found | right
        ends = _behind(self.graph.outputs, lambda v: () if v in excused else self._sources(v))
        wrong = ends - excused
        return [node for node in all_nodes(self.graph) if not wrong.isdisjoint(node.outputs)]

    def does_work(self, node: Node) -> bool:
        """Whether it gives a varied float tensor, as no mask or size is, or fails."""
        seen = self.record.sketches.get(node.output)
        is_telling = seen is not None and seen.is_telling and not node.output.is_constant
        return is_telling or node is self.record.failed

    def wrong_readers(self, result: Result) -> Iterator[Node]:
        """The wrong nodes that compute on it, past those that only lay it out."""
        wrong, pending = set(self.wrong_nodes), list(self.twins.get(result, ()))
        while pending:
            for node in [node for node in self.index.readers(pending.pop()) if node in wrong]:
                wrong.remove(node)
                if node.op in MOVING_OPS | CONVERSION_OPS:
                    pending += node.outputs
                elif node.op not in SHAPE_READING_OPS:
                    yield node

    def errors(self) -> list[tuple[Node, float]]:
        """For each node, the error against the nearest tensor of the eager run."""
        nearest: dict[Value, float] = {}
        for result in self.eager.results:
            for value, error in self.record.distances(result.sketch):
                nearest[value] = min(error, nearest.get(value, error))
        rated = (
            (n, nearest.get(n.output, _RELATED)) for n in self.graph.nodes if self.does_work(n)
        )
        return [(node, error) for node, error in rated if error < _RELATED]

    def _is_output(self, result: Result) -> bool:
        return any(value in self.graph.outputs for value in self.twins.get(result, ()))

    def _sources(self, value: Value) -> Iterable[Value]:
        node = self.index.producer(value)
        if node is None:
            return ()
        return (*node.reads, *(output for body in node.bodies.values() for output in body.outputs))

    def _vouched_for(self, value: Value) -> Iterable[Value]:
        node = self.index.producer(value)
        is_partial = node is None or node.op in _PICKING_OPS | SHAPE_READING_OPS
        return () if is_partial else self._sources(value)


def _behind(ends: Iterable[T], sources: Callable[[T], Iterable[T]]) -> set[T]:
    """The `ends`, and all that they come from."""
    found = set(ends)
    pending = list(found)
    while pending:
        fresh = set(sources(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found
