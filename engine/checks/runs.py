"""Running a graph for a check: with random draws that another graph can repeat, and with probes."""

from __future__ import annotations

import importlib.util
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..executor.binding import Bound
from ..executor.custom import find_custom
from ..executor.feeds import check_feeds, require
from ..executor.plan import Context, Plan, Values
from ..executor.running import choose_binder, compute
from ..ir.graph import Graph, Node, Value, all_graphs, all_nodes
from ..ir.header import Header
from ..ir.traits import SHAPE_READING_OPS, is_random
from ..sampling.sampler import Sample
from ..support.errors import Unsupported, WorkbenchError, quote

Branch = tuple[Node, bool]  # an If, and its condition


class Probe:
    """Watches the nodes of a run, and may alter what goes in and comes out."""

    def before(self, node: Node, inputs: list[Any]) -> None:
        """Entries of `inputs` may be replaced, but not written to."""

    def after(self, node: Node, result: Any) -> Any:
        return result


class Run(NamedTuple):
    outputs: list[Any]
    draws: int  # how often a random op that matters ran


class Runner:
    """Runs one graph. Random nodes that have the same number in `streams` draw the same."""

    def __init__(self, graph: Graph, backend: str = "numpy") -> None:
        self.graph, self.backend = graph, backend
        self.streams: Mapping[Node, int] = {}
        self.taken: set[Branch] = set()
        self.forced: Mapping[Node, bool] = {}
        self._inner = choose_binder(backend, None)
        self._probe: Probe | None = None
        self._seed = 0
        self._draws: Counter[int] = Counter()

    def run(
        self, sample: Sample, probe: Probe | None = None, wanted: Sequence[Value] | None = None
    ) -> Run:
        plan = self._plan if wanted is None else self._plan_for(wanted)
        if self.backend != "numpy" and probe is None and self._needs_no_watching:
            return Run(compute(self.graph, sample.feeds, plan.wanted, self.backend), 0)
        with np.errstate(all="ignore"):
            outputs = plan.run(*self._start(plan, sample, probe))
        return Run(outputs, self._draws.total())

    def values(self, sample: Sample, probe: Probe | None = None) -> Iterator[tuple[Value, Any]]:
        """Each value as it is computed, in bodies too. The caller silences numpy's warnings."""
        for ran in self._plan.walk(*self._start(self._plan, sample, probe)):
            yield from (
                pair for pair in zip(ran.node.outputs, ran.results, strict=False) if pair[0]
            )

    @cached_property
    def random_nodes(self) -> list[Node]:
        return [node for node in all_nodes(self.graph) if is_random(node)]

    @cached_property
    def _plan(self) -> Plan:
        return self._plan_for(self.graph.outputs)

    def _plan_for(self, wanted: Sequence[Value]) -> Plan:
        return Plan(self.graph, self.graph.header, self._bind, wanted)

    @cached_property
    def _needs_no_watching(self) -> bool:
        nested = any(node.bodies for node in self.graph.nodes) or self.graph.header.functions
        return not (nested or self.random_nodes)

    @cached_property
    def _idle(self) -> set[Node]:
        """Random nodes of whose draws only the shape is used."""
        idle = set()
        for graph in all_graphs(self.graph):
            needed = set(graph.outputs)
            for node in reversed(graph.nodes):
                if needed.isdisjoint(node.outputs):
                    idle.add(node)
                elif node.op not in SHAPE_READING_OPS:
                    needed.update(node.reads)
        return idle

    def _start(self, plan: Plan, sample: Sample, probe: Probe | None) -> tuple[Values, Context]:
        self._probe, self._seed, self._draws = probe, sample.seed, Counter()
        values = Values(check_feeds(self.graph, sample.feeds))
        require(plan.needed_inputs, values)
        return values, Context(sample.seed, sample.max_iterations)

    def _bind(self, node: Node, header: Header) -> Bound:
        if node.domain and not header.schema(node.op_type, node.domain) and not find_custom(node):
            bound = _foreign(node, header)
        else:
            bound = self._inner(node, header)
        if node.op == "If":
            return bound._replace(call=self._branching(node, bound.call))
        return bound if node.bodies else bound._replace(call=self._watched(node, bound.call))

    def _branching(self, node: Node, call: Callable[..., Any]) -> Callable[..., Any]:
        def branch(condition: Any) -> Any:
            if node in self.forced:
                condition = np.array(self.forced[node])
            elif np.size(condition) == 1:
                self.taken.add((node, bool(condition)))
            return call(condition)

        return branch

    def _watched(self, node: Node, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*inputs: Any, **extras: Any) -> Any:
            if extras.get("rng") is not None and node not in self._idle:
                extras["rng"] = self._next_stream(node, extras["rng"])
            probe = self._probe
            if probe is None:
                return call(*inputs, **extras)
            if "out" in extras:
                extras["out"] = None
            altered = list(inputs)
            probe.before(node, altered)
            result = call(*altered, **extras)
            if isinstance(result, tuple):
                return tuple(probe.after(node, _as_array(part)) for part in result)
            return probe.after(node, _as_array(result))

        return watched

    def _next_stream(self, node: Node, own: Any) -> Any:
        """Nodes without a number share one, and are told apart by the order in which they run."""
        number = self.streams.get(node, 0)
        self._draws[number] += 1
        if "seed" in node.attributes:
            return own
        return np.random.RandomState([self._seed, number, self._draws[number]])


def _as_array(result: Any) -> Any:
    return np.asarray(result) if isinstance(result, np.generic) else result


def _foreign(node: Node, header: Header) -> Bound:
    """An op that ONNX does not define may be one of onnxruntime's."""
    refusal = f"there is no kernel for {quote(node.op)}: give it one with `kernel`"
    if importlib.util.find_spec("onnxruntime") is None or node.bodies:
        raise Unsupported(refusal)
    bound = choose_binder("onnxruntime", None)(node, header)

    def call(*inputs: Any) -> Any:
        try:
            return bound.call(*inputs)
        except WorkbenchError as error:
            raise Unsupported(refusal) from error

    return Bound(call)


def is_unsupported(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, Unsupported | NotImplementedError):
        error = error.__cause__
    return error is not None
