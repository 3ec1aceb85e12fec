"""onnxruntime as a second judge.

Folding and the check use the same kernels, so a wrong kernel would agree with itself. And a graph
that only our executor runs is of no use to anyone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from onnx import TensorProto

from ..executor import onnxruntime_backend
from ..executor.feeds import check_feeds
from ..ir.graph import Graph, Node, Value, all_nodes, needed_nodes, rewired, working_nodes
from ..ir.traits import is_random
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError
from ..support.names import Names
from ..support.progress import checkpoint, report
from .regions import cut
from .runs import Run, Runner
from .series import Series
from .trial import Trial


class Refusal(NamedTuple):
    """onnxruntime runs the original on `sample`, and not the new graph."""

    sample: Sample
    text: str


class SecondJudge:
    """Repeats the first few samples on which our executor found no difference."""

    def __init__(self, first: Series) -> None:
        self._first = first
        self.agreed = 0
        self.refusal: Refusal | None = None
        self.closer: Series | None = None  # node by node, where the whole runs disagreed
        self._excuse: str | None = None  # why it cannot judge these graphs
        self.is_trusted = True  # else what it objects to is a doubt, and no proof of a fault

    def run(self, samples: int) -> SecondJudge:
        old, new = self._first.old, self._first.new
        if not _has_a_say(old, new):
            return self
        self.is_trusted = not onnxruntime_backend.is_outdated()
        self._excuse = why_too_old(new.graph) or why_too_old(old.graph)
        if self._first.bound and _computes_bfloat16(new.graph) > _computes_bfloat16(old.graph):
            self._excuse = self._excuse or "it has few kernels for bfloat16 on a CPU"
        if self._excuse:
            return self
        report("Checking on onnxruntime")
        # One session at a time, since each holds a copy of the weights.
        expected = list(_runs_of_original(old, self._first.trials[:samples]))
        session = _Session(new)
        for trial, before in expected:
            try:
                after = session.run(trial.sample_for(new.graph))
            except WorkbenchError as error:
                self.refusal = Refusal(trial.sample, str(error).rstrip("."))
                break
            if not trial.explains(before, new, after) and self._differs_closely(trial):
                break
            self.agreed += 1
        return self

    def caveats(self) -> Iterator[str]:
        """What the age of this onnxruntime means for the verdict."""
        if self._excuse:
            yield f"{onnxruntime_backend.title()} was not asked: {self._excuse}."
        elif not self.is_trusted and (self.refusal or (self.closer and self.closer.fault)):
            yield f"The fault may lie with {onnxruntime_backend.title()}; upgrade it to find out."

    def _differs_closely(self, trial: Trial) -> bool:
        """Only a run that is watched node by node can tell a flip at a threshold from a fault."""
        graphs = self._first.old.graph, self._first.new.graph
        old, new = (Runner(graph, "onnxruntime") for graph in graphs)
        self.closer = self.closer or Series(old, new, self._first.adapt, bound=self._first.bound)
        return self.closer.run([in_onnxruntime(trial.sample)]).fault is not None


def in_onnxruntime(sample: Sample) -> Sample:
    return sample._replace(title=f"{sample.title}, in onnxruntime")


def _has_a_say(old: Runner, new: Runner) -> bool:
    if old.graph is new.graph or "onnxruntime" in (old.backend, new.backend):
        return False
    runs_whole = (onnxruntime_backend.runs_whole(r.graph, None, None) for r in (old, new))
    return onnxruntime_backend.is_installed() and all(runs_whole)


def why_too_old(graph: Graph) -> str | None:
    if what := onnxruntime_backend.too_new(graph.header):
        return f"it does not know {what}"
    resized = (node.attributes.get("axes", ()) for node in all_nodes(graph) if node.op == "Resize")
    if onnxruntime_backend.is_outdated() and any(axis < 0 for axes in resized for axis in axes):
        return "it may crash on a Resize with negative axes"
    return None


def _computes_bfloat16(graph: Graph) -> bool:
    results = (value for node in all_nodes(graph) for value in node.outputs)
    return any(value.type.element == TensorProto.BFLOAT16 for value in results)


def _runs_of_original(old: Runner, trials: list[Trial]) -> Iterator[tuple[Trial, Run]]:
    session = _Session(old)
    for trial in trials:
        try:
            yield trial, session.run(trial.sample)
        except WorkbenchError:
            if not session.is_open:
                return


class _Session:
    """A graph in onnxruntime, which is fed the random draws that our executor makes."""

    def __init__(self, runner: Runner) -> None:
        self._runner, graph = runner, runner.graph
        self._draws = _stand_ins(graph, [node for node in graph.nodes if is_random(node)])
        self._session: Any = None

    @property
    def is_open(self) -> bool:
        return self._session is not None

    def run(self, sample: Sample) -> Run:
        feeds = dict(check_feeds(self._runner.graph, sample.feeds))
        drawn = self._runner.first_values(sample, self._draws) if self._draws else {}
        self._draws = {a: b for a, b in self._draws.items() if a.id in drawn}
        feeds |= {fed: drawn[value.id] for value, fed in self._draws.items()}
        self._session = self._session or _open_for_running(self._with_draws_fed())
        return Run(onnxruntime_backend.run_session(self._session, feeds))

    def _with_draws_fed(self) -> Graph:
        """The random nodes stay, unread: it should still show if one cannot be loaded."""
        graph, draws = self._runner.graph, self._draws
        if not draws:
            return graph
        nodes = tuple(replace(rewired(node, draws), outputs=node.outputs) for node in graph.nodes)
        outputs = tuple(draws.get(value, value) for value in graph.outputs)
        return replace(graph, inputs=(*graph.inputs, *draws.values()), outputs=outputs, nodes=nodes)


def _stand_ins(graph: Graph, nodes: list[Node]) -> dict[Value, Value]:
    names = (
        Names(v.name for n in all_nodes(graph) for v in (*n.reads, *n.outputs))
        if nodes
        else Names()
    )
    drawn = (value for node in nodes for value in node.outputs if value)
    return {value: Value(names.fresh(value.name), value.type) for value in drawn}


def _open(graph: Graph) -> Any:
    return onnxruntime_backend.with_providers(None).open(graph, briefly=True)


def _open_for_running(graph: Graph) -> Any:
    """onnxruntime runs dead nodes too, and no run of ours has shown what those would take."""
    live = _without_dead_nodes(graph)
    if any(node.op != "Constant" for node in set(all_nodes(graph)) - set(all_nodes(live))):
        _open(graph)  # they must still load
        return _open(live)
    return _open(graph)


def _without_dead_nodes(graph: Graph) -> Graph:
    nodes = needed_nodes(graph.nodes, graph.outputs)
    for index, node in enumerate(nodes):
        bodies = {name: _without_dead_nodes(body) for name, body in node.bodies.items()}
        if bodies != node.bodies:
            nodes[index] = replace(node, bodies=bodies)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def refuses(graph: Graph, sample: Sample) -> bool:
    try:
        _Session(Runner(graph)).run(sample)
    except WorkbenchError:
        return True
    return False


def unloadable_node(graph: Graph) -> Node | None:
    """The first node that onnxruntime cannot load by itself."""
    kinds: dict[object, Node] = {}
    for scope in (graph, *(body for node in all_nodes(graph) for body in node.bodies.values())):
        for node in working_nodes(scope):
            kinds.setdefault((node.op, *(v.dtype for v in node.inputs)), node)
    for node in sorted(kinds.values(), key=lambda node: bool(node.bodies)):
        checkpoint()
        fed = {v: Value(v.name, v.type) for v in node.reads if not v.is_constant}
        if all(value.type.is_known for value in fed):
            try:
                _open(cut(graph, [node], fed, list(filter(None, node.outputs))))
            except WorkbenchError:
                return node
    return None
