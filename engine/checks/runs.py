"""Running a graph for a check: with random draws that another graph can repeat, and with probes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..executor import onnxruntime_backend
from ..executor.allowance import Meter, OverBudget, current_allowance
from ..executor.binding import Bound
from ..executor.custom import find_custom
from ..executor.feeds import check_feeds, require
from ..executor.kernels.control import Flow
from ..executor.kernels.table import SMALL_FLOATS, widen
from ..executor.plan import Context, Plan, Values, Walk
from ..executor.reference import reference_kernel
from ..executor.running import choose_binder, compute
from ..ir.graph import Graph, Node, Value, all_graphs, all_nodes
from ..ir.header import Header
from ..ir.traits import SHAPE_READING_OPS, is_random
from ..sampling.sampler import Sample
from ..support.errors import Unsupported, WorkbenchError, quote

Body = tuple[Node, str]  # a node, and the name of one of its bodies


class Probe:
    """Watches the nodes of a run, and may alter what goes in and comes out."""

    def before(self, node: Node, inputs: list[Any]) -> None:
        """Entries of `inputs` may be replaced, but not written to."""

    def after(self, node: Node, result: Any) -> Any:
        return result


class _FirstReads(Probe):
    """The inputs of a graph or a body are seen only where a node reads them."""

    def __init__(self, ids: set[int]) -> None:
        self.missing, self.found = ids, dict[int, Any]()

    def before(self, node: Node, inputs: list[Any]) -> None:
        for value, x in zip(node.inputs, inputs, strict=False):
            self.note(value, x)

    def note(self, value: Value, x: Any) -> None:
        if value.id in self.missing:
            self.missing.remove(value.id)
            self.found[value.id] = _as_array(x)


class Run(NamedTuple):
    outputs: list[Any]
    draws: int = 0  # how often a random op that matters ran
    entered: frozenset[Body] = frozenset()


class Runner:
    """Runs one graph. Random nodes that have the same number in `streams` draw the same.

    A node that our executor lacks a kernel for is handed to onnxruntime, if that is installed.
    """

    def __init__(self, graph: Graph, backend: str = "numpy") -> None:
        self.graph, self.backend = graph, backend
        self.streams: Mapping[Node, int] = {}
        self.forced: Mapping[Node, bool] = {}
        self._inner = choose_binder(backend, None)
        self._fits = False
        self._probe: Probe | None = None
        self._sample = Sample({}, "")
        self._entered: set[Body] = set()
        self._draws: Counter[int] = Counter()

    def run(
        self,
        sample: Sample,
        probe: Probe | None = None,
        wanted: Sequence[Value] | None = None,
        known: Mapping[Value, Any] | None = None,
    ) -> Run:
        """The outputs, or the `wanted` values. The run starts from those that are `known`."""
        plan = self._plan if wanted is None and not known else self._plan_for(wanted, known or ())
        if self.backend != "numpy" and probe is None and not known and self._needs_no_watching:
            self._try_for_size(sample)
            return Run(compute(self.graph, sample.feeds, plan.wanted, self.backend))
        values, context = self._start(plan, sample, probe)
        values.update(known or {})
        with np.errstate(all="ignore"):
            outputs = plan.run(values, context)
        if context.meter:
            context.meter.finish(outputs if wanted is None else ())
        return Run(outputs, self._draws.total(), frozenset(self._entered))

    def _try_for_size(self, sample: Sample) -> None:
        """A whole run in onnxruntime cannot be metered, so one of ours first shows that it fits."""
        allowance = current_allowance()
        if self._fits or allowance is None or not allowance.is_for_small_model:
            return
        try:
            Runner(self.graph).run(sample)
        except OverBudget:
            raise
        except WorkbenchError:  # onnxruntime may well run what we cannot
            pass
        self._fits = True

    def walk(self, sample: Sample, probe: Probe | None = None) -> Walk:
        return self._plan.walk(*self._start(self._plan, sample, probe))

    def values(self, sample: Sample, probe: Probe | None = None) -> Iterator[tuple[Value, Any]]:
        """Each value as it is computed, in bodies too. The caller silences numpy's warnings."""
        for ran in self.walk(sample, probe):
            yield from (
                pair for pair in zip(ran.node.outputs, ran.results, strict=False) if pair[0]
            )

    def first_values(self, sample: Sample, wanted: Iterable[Value]) -> dict[int, Any]:
        """By id, what these values first hold. Those that the run never gets to are left out."""
        probe = _FirstReads({value.id for value in wanted})
        with np.errstate(all="ignore"), contextlib.suppress(WorkbenchError):
            for value, result in self.values(sample, probe):
                probe.note(value, result)
                if not probe.missing:
                    break
        return probe.found

    @cached_property
    def random_nodes(self) -> list[Node]:
        return [node for node in all_nodes(self.graph) if is_random(node)]

    @cached_property
    def _plan(self) -> Plan:
        return self._plan_for(self.graph.outputs)

    def _plan_for(self, wanted: Sequence[Value] | None, known: Collection[Value] = ()) -> Plan:
        return Plan(self.graph, self.graph.header, self._bind, wanted, known)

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
        self._probe, self._sample, self._draws, self._entered = probe, sample, Counter(), set()
        values = Values(check_feeds(self.graph, sample.feeds))
        require(plan.needed_inputs, values)
        allowance = current_allowance()
        meter = Meter(allowance) if allowance else None
        return values, Context(sample.seed, sample.max_iterations, meter=meter)

    def _bind(self, node: Node, header: Header) -> Bound:
        if header.schema(node.op_type, node.domain) is None and not find_custom(node):
            bound = _foreign(node, header)
        elif node.bodies or find_custom(node) or self.backend != "numpy":
            bound = self._inner(node, header)
        else:
            bound = self._with_stand_in(node, header)
        if bound.enters_bodies:
            return bound._replace(call=partial(self._entering, node, bound.call))
        return bound if node.bodies else bound._replace(call=self._watched(node, bound.call))

    def _with_stand_in(self, node: Node, header: Header) -> Bound:
        """Our kernel, and onnxruntime's for what ours refuses."""
        try:
            own = self._inner(node, header)
        except Exception as error:
            if not onnxruntime_backend.is_installed():
                raise
            return Bound(partial(_in_onnxruntime, node, header, error))

        def call(*inputs: Any, **extras: Any) -> Any:
            try:
                result = own.call(*inputs, **extras)
                if result is NotImplemented:
                    result = reference_kernel(node, header)(*inputs)
                    return tuple(map(_as_declared, result, node.outputs))
                return result
            except (ValueError, TypeError, LookupError, RuntimeError, WorkbenchError) as error:
                if extras.get("rng") is not None or not self._may_hand_over(error):
                    raise
                return _in_onnxruntime(node, header, error, *inputs)

        return own._replace(call=call)

    def _may_hand_over(self, error: Exception) -> bool:
        """What our kernel objects to may crash native code, if it is odd or that code is old."""
        if not onnxruntime_backend.is_installed():
            return False
        is_risky = self._sample.extreme or onnxruntime_backend.is_outdated()
        return is_unsupported(error) or not is_risky

    def _entering(self, node: Node, call: Callable[..., Flow], *inputs: Any, **extras: Any) -> Flow:
        flow = call(*([np.array(self.forced[node])] if node in self.forced else inputs), **extras)
        results: Any = None
        while True:
            try:
                enter = flow.send(results)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            self._entered.add((node, enter.body))
            results = yield enter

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
        return np.random.RandomState([self._sample.seed, number, self._draws[number]])


class WideRunner(Runner):
    """Runs a graph of small floats in float32, with no rounding between its nodes."""

    def _bind(self, node: Node, header: Header) -> Bound:
        bound = super()._bind(node, header)
        if node.bodies:
            return bound
        if node.op in ("Cast", "CastLike") and node.output.dtype in SMALL_FLOATS:
            return Bound(self._watched(node, lambda x, *_: x.astype(np.float32)), trusted=True)
        return bound._replace(call=partial(_on_float32, bound.call), trusted=True)


def _on_float32(call: Callable[..., Any], *inputs: Any, **extras: Any) -> Any:
    return call(*map(widen, inputs), **extras | ({"out": None} if "out" in extras else {}))


def _as_array(result: Any) -> Any:
    return np.asarray(result) if isinstance(result, np.generic) else result


def _as_declared(result: Any, value: Value) -> Any:
    is_tensor = isinstance(result, np.ndarray | np.generic) and value.dtype is not None
    return np.asarray(result).astype(value.dtype, copy=False) if is_tensor else result


def _foreign(node: Node, header: Header) -> Bound:
    """An op that ONNX does not define may be one of onnxruntime's."""
    lacking = f"there is no kernel for {quote(node.op)}: give it one with `kernel`"
    if not onnxruntime_backend.is_installed():
        raise Unsupported(f"{lacking}, or install onnxruntime if it is one of its ops")
    if node.bodies or not onnxruntime_backend.defines(node):
        raise Unsupported(lacking)
    return choose_binder("onnxruntime", None)(node, header)


def _in_onnxruntime(node: Node, header: Header, ours: Exception, *inputs: Any) -> Any:
    """If that fails too, our own error is the one that is told."""
    with contextlib.suppress(WorkbenchError):
        return onnxruntime_backend.with_providers(None).alone(node, header).call(*inputs)
    raise ours


def is_unsupported(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, Unsupported | NotImplementedError):
        error = error.__cause__
    return error is not None
