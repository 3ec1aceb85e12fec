"""Times from onnxruntime's own profiler, in a session with its optimisations on."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from ..executor.onnxruntime_backend import Runtime, run_session, tuned_options, with_providers
from ..ir.graph import Graph, Node
from ..ir.header import nested_protos
from ..support.errors import WorkbenchError
from .kernels import Kernel, Tagged, covered_nodes
from .survey import Survey
from .timing import MOST_RUNS, Times, medians

_KERNEL_EVENT = "_kernel_time"
_MOST_EVENTS = 200_000  # the profiler keeps each in memory, and writes a kilobyte for it


class OnnxruntimeProfiler:
    def __init__(
        self,
        graph: Graph,
        feeds: Mapping[str, Any],
        providers: Sequence[Any] | None,
        survey: Survey,
        folder: Path,
    ) -> None:
        self._tagged, self._survey = Tagged(graph), survey
        self._fed = {self._tagged.find(v): feeds[v.name] for v in graph.inputs if v.name in feeds}
        self._session, self._kernels = _open(with_providers(providers), self._tagged.copy, folder)
        self.most_runs = min(_MOST_EVENTS // (survey.runs.total() or 1), MOST_RUNS)

    def profiled_run(self) -> None:
        run_session(self._session, self._fed)

    def times(self) -> Times:
        events = json.loads(Path(self._session.end_profiling()).read_text(errors="replace"))
        return _on_our_nodes(events, self._kernels, self._tagged, self._survey)

    def plain_run(self) -> None:
        run_session(self._session, self._fed, interruptible=False)


def _on_our_nodes(
    events: list[dict[str, Any]], optimised: list[Kernel], tagged: Tagged, survey: Survey
) -> Times:
    times = medians(list(_runs(events))[1:])
    ops = {
        event["name"].removesuffix(_KERNEL_EVENT): event["args"].get("op_name", "")
        for event in _kernel_events(events)
    }
    kernels = {k.name: k for k in _with_event_names(optimised, ops) if k.name in times}
    kernels |= {name: Kernel(name, ops[name], (), ()) for name in times if name not in kernels}
    seconds: dict[Node, float] = defaultdict(float)
    kernel_of: dict[Node, str] = {}
    covered = covered_nodes(list(kernels.values()), tagged, survey)
    for name, nodes in covered.items():
        work = sum(map(survey.work, nodes))
        for node in nodes:
            seconds[node] += times[name] * survey.work(node) / work
            kernel_of.setdefault(node, ops[name])
    elsewhere = sum(time for name, time in times.items() if not covered.get(name))
    return Times(seconds, kernel_of, elsewhere)


def _open(runtime: Runtime, graph: Graph, folder: Path) -> tuple[Any, list[Kernel]]:
    """A session that profiles, and the graph that it made of ours, in running order."""
    options, path = tuned_options(folder / "profile"), folder / "optimised.onnx"
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "weights"
    )
    with contextlib.suppress(WorkbenchError):  # a provider that compiles nodes cannot save them
        session = runtime.open(graph, options=options)
        nodes = nested_protos(onnx.load(path, load_external_data=False).graph.node)
        return session, [Kernel(n.name, n.op_type, tuple(n.input), tuple(n.output)) for n in nodes]
    return runtime.open(graph, options=tuned_options(folder / "profile")), []


def _with_event_names(kernels: list[Kernel], ops: Mapping[str, str]) -> Iterator[Kernel]:
    """The nodes of a function's body have no names, and their events get made-up ones.

    Both lists are in running order, so those of one op are paired in turn.
    """
    named = {kernel.name for kernel in kernels}
    spare: dict[str, deque[str]] = defaultdict(deque)
    for name, op in ops.items():
        if name not in named:
            spare[op].append(name)
    for kernel in kernels:
        is_paired = not kernel.name and spare[kernel.op]
        yield kernel._replace(name=spare[kernel.op].popleft()) if is_paired else kernel


def _kernel_events(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [e for e in events if e["cat"] == "Node" and e["name"].endswith(_KERNEL_EVENT)]


def _runs(events: list[dict[str, Any]]) -> Iterator[dict[str, float]]:
    """For each run, the seconds of each kernel. Those in an If or a Loop are taken off its own."""
    starts = sorted((e["ts"] for e in events if e["name"] == "model_run"), reverse=True)
    seconds: dict[str, float] = {}
    open_: list[tuple[int, str]] = []  # the kernels that are running, each with its end
    for event in sorted(_kernel_events(events), key=lambda e: (e["ts"], -e["dur"])):
        while starts and starts[-1] <= event["ts"]:
            starts.pop()
            yield from [seconds] if seconds else []
            seconds = defaultdict(float)
        open_ = [(end, name) for end, name in open_ if end > event["ts"]]
        name, taken = event["name"].removesuffix(_KERNEL_EVENT), event["dur"] / 1e6
        seconds[name] += taken
        if open_:
            seconds[open_[-1][1]] = max(seconds[open_[-1][1]] - taken, 0.0)
        if event["args"].get("op_name") in ("If", "Loop", "Scan"):
            open_.append((event["ts"] + event["dur"], name))
    yield seconds
