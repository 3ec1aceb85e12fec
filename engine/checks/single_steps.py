"""Checking one step alone: only the nodes that it touched, on the values that reach them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..editing.step import Step
from ..executor.allowance import Allowance
from ..executor.feeds import read_only
from ..ir.graph import Graph, Node, Value, own_values
from ..sampling.sampler import Inputs, Sample, Sampler, fitting_feeds
from ..support.errors import WorkbenchError
from . import findings
from .alone import Alone
from .branches import untaken
from .compare import RUNS, Check
from .interface import interface_changes, new_problem
from .regions import changed_regions, same_node
from .rewrites import changes_of_steps
from .runs import Runner
from .series import Series
from .sites import Site
from .surroundings import Sizes
from .tolerance import parts
from .verdict import Verdict

_BYTES_KEPT = 64 << 20  # of each sample


class StepChecker:
    """Keep one for a timeline: its steps share the recorded values, since value ids are stable."""

    def __init__(self, inputs: Inputs = None, tolerance: float | None = None) -> None:
        self._inputs, self._tolerance = inputs, tolerance
        self._verdicts: WeakKeyDictionary[Step, Verdict] = WeakKeyDictionary()
        self._sampled_for: tuple[Value, ...] | None = None
        self._recorded: list[tuple[Sample, dict[int, Any]]] = []

    def check(self, step: Step) -> Verdict:
        if step not in self._verdicts and step.check is not None:
            given = fitting_feeds(step.before, self._inputs)
            self._verdicts[step] = step.check(step.before, step.after, given, self._tolerance)
        if step not in self._verdicts:
            old, new = step.before, step.after
            given = fitting_feeds(old, self._inputs)
            with Allowance((old, new), RUNS, given).in_force() as allowance:
                verdict = self._check_region(step)
            # A tolerance is for the outputs, so a difference in the region does not settle it.
            settled = ("same",) if self._tolerance is not None else ("same", "differs")
            if verdict is None or verdict.status not in settled or allowance.is_exhausted:
                verdict = Check(Runner(old), Runner(new), given, [step], self._tolerance).result()
            self._verdicts[step] = verdict
        verdict = self._verdicts[step]
        return replace(verdict, step=step) if verdict.status == "differs" else verdict

    def _check_region(self, step: Step) -> Verdict | None:
        """None where only a check of the whole graphs can tell."""
        old, new = step.before, step.after
        if interface_changes(old, new) or new_problem(old, new):
            return None
        if (regions := changed_regions(old, new)) is None:
            return None
        series = Series(Runner(regions[0]), Runner(regions[1]))
        series.run(self._samples(old, regions[0].inputs))
        if series.fault is not None:
            verdict, seed = (
                findings.difference(*series.fault, series.new),
                series.fault[0].sample.seed,
            )
            feeds = next(sample.feeds for sample, _ in self._recorded if sample.seed == seed)
            return replace(verdict, node=same_node(verdict.node, new), inputs=dict(feeds))
        if not series.agreed or findings.lack_of_evidence(series) is not None:
            return None
        if any(untaken(region, series) for region in regions) or self._is_suspect(step):
            return None
        return findings.agreement(series)

    def _is_suspect(self, step: Step) -> bool:
        """Whether its nodes differ on aimed values, which the graph may or may not rule out."""
        sizes = Sizes(Sampler(step.before), self._recorded[0][0])
        sites = (Site(*change).tied() for change in changes_of_steps([step]) if change[1])
        try:
            return any(Alone(s, s.types(sizes)).differs() for s in sites if s.can_be_cut)
        except WorkbenchError:
            return True

    def _samples(self, graph: Graph, inputs: Sequence[Value]) -> list[Sample]:
        if self._sampled_for != graph.inputs:
            sampler, self._sampled_for, self._recorded = Sampler(graph), graph.inputs, []
            given = sampler.given(fitting_feeds(graph, self._inputs))
            with contextlib.suppress(WorkbenchError):
                ordinary = sampler.ordinary(), sampler.apart(), sampler.varied()
                self._recorded += ((sample, {}) for sample in itertools.chain(given, *ordinary))
        samples = []
        for sample, values in self._recorded:
            with contextlib.suppress(WorkbenchError):
                if any(value.id not in values for value in inputs):
                    _record(graph, sample, {value.id for value in inputs}, values)
                samples.append(sample._replace(feeds={v.name: values[v.id] for v in inputs}))
        return samples


def _record(graph: Graph, sample: Sample, needed: set[int], values: dict[int, Any]) -> None:
    """Keep the needed values, and for later steps as many others as there is room for."""
    values.clear()
    runner, room = Runner(graph), _BYTES_KEPT
    with np.errstate(all="ignore"):
        for value, result in runner.values(sample):
            size = sum(part.nbytes for part in parts(result))
            if size <= room or value.id in needed:
                values[value.id], room = read_only(result), room - size
    rest = [value for value in own_values(graph) if value.id in needed - values.keys()]
    values.update(zip((v.id for v in rest), runner.run(sample, wanted=rest).outputs, strict=True))


def wrong_node(step: Step, sample: Sample, backend: str) -> Node | None:
    """Where a step goes wrong on a sample, at the cost of one run; None if it alone does not."""
    old, new = step.before, step.after
    if len(old.outputs) != len(new.outputs) or (regions := changed_regions(old, new)) is None:
        return None
    by_id, inputs = {value.id: value for value in own_values(old)}, regions[0].inputs
    try:
        values = Runner(old).run(sample, wanted=[by_id[value.id] for value in inputs]).outputs
    except WorkbenchError:
        return None
    local = sample._replace(feeds={v.name: x for v, x in zip(inputs, values, strict=True)})
    series = Series(Runner(regions[0], backend), Runner(regions[1], backend)).run([local])
    return series.fault and same_node(findings.difference(*series.fault, series.new).node, new)
