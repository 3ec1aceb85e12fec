"""`profile`, and what it gives."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..checks.history import History
from ..editing.pickling import Pickled
from ..executor.running import choose_binder
from ..files.loading import Source, load
from ..ir.graph import Graph, Node, all_nodes
from ..ir.scopes import enclosing_scopes, scope_of
from ..sampling.sampler import Inputs, fitting_feeds, given_feeds
from ..sampling.seeded import draw_inputs
from ..support.display import Drawn
from ..support.errors import WorkbenchError, bytes_text, quote, suggest
from ..support.numbers import duration
from ..support.progress_bar import shown_progress
from .onnxruntime_times import OnnxruntimeProfiler
from .survey import Survey, live_bytes, survey_of, weight_bytes
from .timing import NumpyProfiler, Profiler, Times, times_of, whole_runs

MEASURES = ("seconds", "flops", "bytes", "weight_bytes", "live_bytes")


class Row(NamedTuple):
    node: Node
    seconds: float
    flops: int  # a multiply-add is 2
    bytes: int  # read and written, weights included
    weight_bytes: int
    live_bytes: int  # of all the values that are alive while it runs
    kernel: str  # the op of the kernel that onnxruntime ran it in; "" if it needed none


class Total(NamedTuple):
    """Of the nodes of one op, or in one scope. `live_bytes` is their highest."""

    name: str
    nodes: int
    seconds: float
    flops: int
    bytes: int
    weight_bytes: int
    live_bytes: int


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Drawn, Pickled):
    """Where a run's time and memory go. In a cell it shows as tables, a plot and a picture.

    nodes        a row for each node that ran, in order: .node, .seconds, .flops, .bytes,
                 .weight_bytes, .live_bytes and .kernel
    ops, scopes  the same figures, added up by op and by name scope, the slowest first
    seconds      the time in all the kernels of a run
    run_seconds  the time of a whole run, with no profiler watching
    peak_bytes   the most that the live values take at once, without the weights
    before       for a history, the profile of its original
    """

    graph: Graph
    backend: str
    nodes: Sequence[Row]
    seconds: float
    run_seconds: float
    shapes: Mapping[str, tuple[int, ...]]  # of the inputs
    is_sampled: bool  # whether any of those was drawn, and not given
    before: Profile | None = None
    order: str = "seconds"

    @property
    def after(self) -> Profile:
        """For a history, the profile of its result alone."""
        return replace(self, before=None)

    @property
    def peak_bytes(self) -> int:
        return max((row.live_bytes for row in self.nodes), default=0)

    @property
    def flops(self) -> int:
        return sum(row.flops for row in self.nodes)

    @property
    def ops(self) -> list[Total]:
        return self._totals("ops")

    @property
    def scopes(self) -> list[Total]:
        """A scope's figures include those of the scopes in it."""
        return self._totals("scopes")

    def sorted_by(self, measure: str) -> Profile:
        """The same profile, with its tables and its picture led by one of a row's figures."""
        if measure not in MEASURES:
            hint = suggest(str(measure), MEASURES) or f" There are {', '.join(MEASURES)}."
            raise WorkbenchError(f"A profile has no measure {quote(measure)}.{hint}")
        return replace(self, order=measure, before=self.before and self.before.sorted_by(measure))

    def rows_of(self, grouping: str, name: str) -> list[Row]:
        return [row for row in self.nodes if name in _names_of(row.node, grouping)]

    def _totals(self, grouping: str) -> list[Total]:
        groups: dict[str, list[Row]] = defaultdict(list)
        for row in self.nodes:
            for name in _names_of(row.node, grouping):
                groups[name].append(row)
        totals = (_total(name, rows) for name, rows in groups.items())
        return sorted(totals, key=lambda total: -getattr(total, self.order))

    def __str__(self) -> str:
        runtime = "in onnxruntime" if self.backend == "onnxruntime" else "on numpy"
        time, peak = duration(self.run_seconds), bytes_text(self.peak_bytes)
        if (old := self.before) is None:
            return f"A run takes {time} {runtime}, and its values take {peak} at their peak."
        share = f"{self.run_seconds / old.run_seconds:.2f} of the time"
        return (
            f"A run took {duration(old.run_seconds)} {runtime}, and now takes {time}: {share}. "
            f"Its values took {bytes_text(old.peak_bytes)} at their peak, and now take {peak}."
        )

    def __repr__(self) -> str:
        return f"<Profile: {self}>"


def _names_of(node: Node, grouping: str) -> list[str]:
    """Its op, or all the scopes that it is in."""
    if grouping == "ops":
        return [node.op_type]
    return ["/".join(scope) for scope in enclosing_scopes(scope_of(node) or ())]


def _total(name: str, rows: Sequence[Row]) -> Total:
    sums = (sum(getattr(row, measure) for row in rows) for measure in MEASURES[:-1])
    return Total._make([name, len(rows), *sums, max(row.live_bytes for row in rows)])


def profile(
    graph: Source | History,
    inputs: Inputs = None,
    *,
    backend: str = "numpy",
    providers: Sequence[Any] | None = None,
) -> Profile:
    """Time, FLOPs, bytes and weights by node, op and scope, and the live memory along a run.

    Give `inputs` of the sizes that matter to you; those that are missing are drawn, and small.
    With `backend="onnxruntime"` the times are from its profiler, with its optimisations on and on
    these `providers`. Given a history, it profiles the result, and the original as `.before`.

    >>> b = wb.Builder()
    >>> graph = b.build(b.input("x", ["N", 8]) @ b.weight(np.ones((8, 4), "float32")))
    >>> found = wb.profile(graph, {"x": np.ones((100, 8), "float32")})
    >>> found.nodes[0].flops, found.peak_bytes, found.seconds > 0
    (6400, 4800, True)
    """
    choose_binder(backend, providers)  # it refuses what is misspelt
    graphs = [graph.original, graph.graph] if isinstance(graph, History) else [load(graph)]
    with shown_progress(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        feeds, is_sampled = _feeds(graphs, inputs)
        surveys = [survey_of(each, feeds) for each in graphs]
        profilers: list[Profiler] = [
            NumpyProfiler(each, feeds)
            if backend == "numpy"
            else OnnxruntimeProfiler(
                each, feeds, providers, survey, Path(tempfile.mkdtemp(dir=folder))
            )
            for each, survey in zip(graphs, surveys, strict=True)
        ]
        measured = zip(graphs, surveys, times_of(profilers), whole_runs(profilers), strict=True)
    shapes = {name: x.shape for name, x in feeds.items() if hasattr(x, "shape")}
    found = None
    for each, survey, times, run_seconds in measured:
        rows, seconds = _rows(each, survey, times), sum(times.seconds.values()) + times.elsewhere
        found = Profile(each, backend, rows, seconds, run_seconds, shapes, is_sampled, found)
    assert found is not None
    return found


def _feeds(graphs: Sequence[Graph], inputs: Inputs) -> tuple[dict[str, Any], bool]:
    """The same for both graphs of a history. They are drawn for the one that takes fewer sizes."""
    sets = given_feeds(graphs[-1], inputs)
    if len(sets) > 1:
        raise WorkbenchError("A profile is of one set of inputs, so give one dict and not a list.")
    given = sets[0] if sets else {}
    missing = [v for v in graphs[-1].inputs if v.name not in given and v.default is None]
    feeds = {**draw_inputs(graphs[-1], 0, feeds=given), **given} if missing else given
    if len(graphs) == 1:
        return feeds, bool(missing)
    needed = {value.name for value in graphs[0].inputs if value.default is None}
    if not needed <= feeds.keys() or (feeds and not fitting_feeds(graphs[0], feeds)):
        raise WorkbenchError(
            "The original does not take these inputs, so the two cannot be timed side by side. "
            "Give inputs that suit both, or profile the history's `.graph` alone."
        )
    return feeds, bool(missing)


def _rows(graph: Graph, survey: Survey, times: Times) -> list[Row]:
    weights, live = weight_bytes(graph), live_bytes(graph, survey)
    return [
        Row(
            node,
            times.seconds.get(node, 0.0),
            survey.flops[node],
            survey.bytes[node],
            weights[node],
            live.get(node, 0),
            times.kernels.get(node, ""),
        )
        for node in all_nodes(graph)
        if survey.runs[node]
    ]
