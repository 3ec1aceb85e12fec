"""Whether two graphs give the same outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..editing.step import Step
from ..executor.allowance import Allowance
from ..files.loading import Source, load
from ..ir.graph import Graph, Node
from ..sampling.sampler import Inputs, Sampler, given_feeds
from ..shapes.constraints import separate_sizes
from ..support.errors import WorkbenchError, plural, quote
from . import findings
from .branches import branch_name, force_untaken
from .error_bound import ErrorBound, checked_tolerance, loses_precision
from .interface import common_inputs, interface_changes, new_problem
from .local import LocalCheck
from .local_findings import local_verdict
from .lossy_findings import damage_verdict, with_final_error
from .measurement import Measurement, Reading
from .rewrites import changes_between, changes_of_steps
from .runs import Body, Runner
from .schedule import schedule
from .second_judge import Refusal, SecondJudge, unloadable_node
from .series import Series
from .trial import Outcome, OutcomeKind, Trial
from .verdict import Verdict

_CHANGES_SHOWN = 3
RUNS = 10  # a check may do the work of this many of the longest runs


def compare_graphs(
    a: Source,
    b: Source | None = None,
    inputs: Inputs = None,
    *,
    backends: Sequence[str] | None = None,
    tolerance: float | None = None,
) -> Verdict:
    """Whether `b` gives the outputs of `a`. Without `b`, `a` is run on both backends."""
    backends = checked_backends(backends or ("numpy", "onnxruntime" if b is None else "numpy"))
    old = load(a)
    new = old if b is None else load(b)
    runners = [Runner(old, backends[0]), Runner(new, backends[1])]
    if b is None and backends[1] == "numpy" and loses_precision(*runners):
        runners.reverse()  # the first runs node by node, and then onnxruntime would round as we do
    check = Check(runners[0], runners[1], given_feeds(old, inputs), tolerance=tolerance)
    return replace(check.result(), plotted=True)


def checked_backends(backends: object) -> Sequence[str]:
    if not isinstance(backends, list | tuple) or len(backends) != 2:
        raise WorkbenchError(f"`backends` is a pair of names, not {quote(backends)}.")
    return backends


def may_adapt(old: Graph, steps: Iterable[Step]) -> bool:
    """Whether these steps may change the interface. Repairing a draft renames what clashed."""
    return old.header.draft or any(step.kind not in ("exact", "lossy") for step in steps)


class Check:
    """Looks for a difference: on whole samples, in onnxruntime, and then in each change alone.

    `steps` lead from the one graph to the other, if that is known.
    """

    def __init__(
        self,
        old: Runner,
        new: Runner,
        given: Sequence[Mapping[str, Any]],
        steps: Sequence[Step] | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.old, self.new, self._given, self._steps = old, new, given, steps
        is_coarser = loses_precision(old, new)
        self.bound = None
        if tolerance is not None:
            self.bound = ErrorBound(checked_tolerance(tolerance), is_coarser, bool(given))
        self.is_lossy = is_coarser or any(step.kind == "lossy" for step in steps or ())
        self.changes = interface_changes(old.graph, new.graph)
        self.problem = new_problem(old.graph, new.graph)
        self.adapt = steps is not None and may_adapt(old.graph, steps)
        common = common_inputs(old.graph, new.graph) if self.changes else old.graph
        self._sampler = Sampler(separate_sizes(common), new.graph)
        is_light = self._sampler.budget.is_light
        self.series = Series(old, new, self.adapt, shares_noise=not is_light, bound=self.bound)
        self._judge = SecondJudge(self.series)
        self._local: LocalCheck | None = None
        self._doubt: Verdict | None = None
        self._unseen: list[Body] = []
        self.allowance = Allowance((old.graph, new.graph), RUNS, given)
        with np.errstate(all="ignore"), self.allowance.in_force():
            self._search(given)
        self.allowance.lift_total()  # a fault that was found is still to be traced

    def _search(self, given: Sequence[Mapping[str, Any]]) -> None:
        series, budget = self.series, self._sampler.budget
        series.run(schedule(self._sampler, series, given, self.allowance))
        if series.fault or self.is_broken or not series.agreed or self.allowance.is_exhausted:
            return
        self._judge.run(samples=4 if budget.is_light else 1 if budget.is_heavy else 2)
        if self.fault or self.old.graph is self.new.graph:
            return
        self._doubt, self._unseen = force_untaken(series)
        if self.bound and self.bound.is_lenient:
            return  # alone and fed any values, each coarse node would differ
        if self._steps is not None:
            changes = changes_of_steps(self._steps)
        else:
            changes = changes_between(separate_sizes(self.old.graph), self.new.graph)
        self._local = LocalCheck(series, self._sampler).run(changes)

    @property
    def is_broken(self) -> bool:
        """Whether the new graph is invalid, or has lost the interface."""
        return bool(self.problem or (self.changes and not self.adapt))

    @property
    def fault(self) -> tuple[Trial, Outcome, Runner] | None:
        """A sample that shows a difference, and the runner of the new graph on which it does."""
        closer = self._judge.closer if self._judge.is_trusted else None
        found = (series for series in (self.series, closer) if series)
        return next(((*series.fault, series.new) for series in found if series.fault), None)

    @property
    def dispute(self) -> tuple[Trial, Outcome, Runner] | None:
        """The same for a difference that only an outdated onnxruntime shows."""
        closer = None if self._judge.is_trusted else self._judge.closer
        return (*closer.fault, closer.new) if closer and closer.fault else None

    @property
    def refusal(self) -> Refusal | None:
        return self._judge.refusal

    @cached_property
    def _measurement(self) -> Measurement:
        """On the backend that showed the fault, if there is one."""
        if self.fault is None:
            return Measurement(self.old, self.new, self._given, self.adapt)
        trial, _, new = self.fault
        return Measurement(trial.old, new, self._given, self.adapt, trial.sample)

    @cached_property
    def _reading(self) -> Reading | None:
        """Where an approximation was meant and has failed, the outputs at their worst."""
        if self.fault is None or self.fault[1].output is None or self.is_broken:
            return None
        return self._measurement.worst_reading() if self.is_lossy or self.bound else None

    def damage(self) -> Verdict | None:
        """The verdict on a failed approximation, for `with_figures` to complete."""
        if self.fault is None or self._reading is None:
            return None
        trial, outcome, new = self.fault
        with self.allowance.in_force():
            verdict = damage_verdict(trial.old, new, self._reading.sample, self.adapt)
        if verdict is None:
            return None
        return self._with_context(replace(verdict, largest=outcome.largest), *self.fault)

    def with_figures(self, verdict: Verdict) -> Verdict:
        """The verdict with the errors of the outputs, which lead it if they are the point."""
        tolerance = self.bound.limit if self.bound else None
        verdict = replace(verdict, measure_outputs=self._measurement.outputs, tolerance=tolerance)
        if self._reading is not None:
            return with_final_error(verdict, self._reading, self.bound)
        return verdict

    def result(self) -> Verdict:
        """The whole verdict, where no step is to be blamed."""
        damage = self.damage()
        return self.with_figures(self.verdict() if damage is None else damage)

    def verdict(self) -> Verdict:
        if self.fault is not None:
            return self.explain(*self.fault)
        if self.problem is not None:
            return Verdict("differs", self.problem[0], node=self.problem[1])
        if self.is_broken:
            rest = ("Apart from that, the outputs agree.",) if self.series.agreed else ()
            return Verdict("differs", f"The interface differs. {self._changed()}", notes=rest)
        local = local_verdict(self._local, self.new.graph) if self._local else None
        if local is not None and local.status == "differs":
            return local
        if self.allowance.is_exhausted and self.series.agreed:
            finding = "The check was not finished: its runs together reached their limit of work."
            so_far = f"On {plural(len(self.series.agreed), 'sample')} the outputs agree."
            return Verdict("unchecked", finding, notes=(so_far, findings.MORE))
        objection = self._refused() if self.refusal else self._disputed()
        doubts = findings.lack_of_evidence(self.series), objection, self._doubt, local
        doubt = next((doubt for doubt in doubts if doubt is not None), None)
        if doubt is not None:
            return doubt
        outputs = self._measurement.outputs() if self.bound else {}
        return findings.agreement(self.series, self._sampler, list(self._coverage()), outputs)

    def explain(
        self, trial: Trial, outcome: Outcome, new: Runner, node: Node | None = None
    ) -> Verdict:
        verdict = findings.difference(trial, outcome, new, node)
        return self._with_context(verdict, trial, outcome, new)

    def _with_context(
        self, verdict: Verdict, trial: Trial, outcome: Outcome, new: Runner
    ) -> Verdict:
        notes = []
        if self.problem is not None and new is self.new and outcome.kind is not OutcomeKind.FAILS:
            notes.append(self.problem[0])
        if self.changes:
            notes.append(self._changed())
        if trial.sample.given is None and any(s.given is not None for s, _ in self.series.agreed):
            notes.append("On your inputs the outputs agree.")
        return replace(verdict, notes=(*verdict.notes, *notes))

    def _refused(self) -> Verdict | None:
        if self.refusal is None:
            return None
        node, opset = unloadable_node(self.new.graph), self.new.graph.opset
        what = f"cannot load {node.op} at opset {opset}" if node else "cannot run the new graph"
        finding = f"onnxruntime runs the original, but {what}."
        notes = f"{self.refusal.text}.", "On our executor the outputs agree."
        return Verdict("unchecked", finding, node=node, notes=(*notes, *self._judge.caveats()))

    def _disputed(self) -> Verdict | None:
        if self.dispute is None:
            return None
        verdict = self.explain(*self.dispute)
        notes = *verdict.notes, "On our executor the outputs agree.", *self._judge.caveats()
        return replace(verdict, status="unchecked", notes=notes)

    def _changed(self) -> str:
        more = len(self.changes) - _CHANGES_SHOWN
        rest = [f"There {'is' if more == 1 else 'are'} {plural(more, 'more change')}."] * (more > 0)
        return " ".join([*self.changes[:_CHANGES_SHOWN], *rest])

    def _coverage(self) -> Iterator[str]:
        if self._judge.agreed:
            yield "onnxruntime agrees."
        yield from self._judge.caveats()
        if (local := self._local) and local.tried:
            count = plural(local.count, "change")  # one step may change several places
            share = count if local.tried == local.count else f"{local.tried:,} of {count}"
            yield f"{share} also passed alone."
        if self._unseen:
            others = f", nor {len(self._unseen) - 1} more" if self._unseen[1:] else ""
            yield f"No sample could take {branch_name(self._unseen[0])}{others}."
        if self.changes:
            yield f"The interface changed, as was asked. {self._changed()}"
