"""Samples tried on a graph and on its reference, until one tells them apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..checks import findings
from ..checks.accuracy import Accuracy, accuracy, error_text
from ..checks.error_bound import ErrorBound, checked_tolerance, is_coarse
from ..checks.runs import Runner, is_unsupported
from ..checks.second_judge import in_onnxruntime, why_too_old
from ..checks.tolerance import gap, is_inexact, parts, widened
from ..checks.verdict import Verdict
from ..executor import onnxruntime_backend
from ..executor.allowance import OverBudget
from ..ir.graph import Graph, Node, Value, all_nodes
from ..sampling.sampler import Sample, Sampler
from ..support.errors import WorkbenchError, listed, plural, printable, quote
from ..support.progress import report
from .agreement import GraphRun, Swamped, alike, for_graph


class Reference(Protocol):
    title: str  # as in "the module"

    def expected(self, sample: Sample) -> dict[Value, Any]:
        """What some values of the graph should be. Raises `Unsuited` if it cannot say."""


class Unsuited(WorkbenchError):
    """The reference cannot run a sample."""


class Fault(NamedTuple):
    sample: Sample
    text: str  # a sentence without its full stop
    runner: Runner
    value: Value | None = None  # the first that differs, if the graph ran
    failed: Node | None = None
    pairs: Mapping[Value, tuple[Any, Any]] = {}  # what each value should be, and is


class ReferenceCheck:
    def __init__(
        self, reference: Reference, runner: Runner, tolerance: float | None, has_given: bool
    ) -> None:
        self.reference, self.runner, self.graph = reference, runner, runner.graph
        self.tolerance = None if tolerance is None else checked_tolerance(tolerance)
        self.bound = None
        if self.tolerance is not None:
            is_lenient = any(map(is_coarse, all_nodes(self.graph)))
            self.bound = ErrorBound(self.tolerance, is_lenient, has_given)
        self.fault: Fault | None = None
        self.agreed: list[Sample] = []
        self._skipped: list[tuple[Sample, str]] = []
        self._pairs: list[Mapping[Value, tuple[Any, Any]]] = []  # of the samples that decide
        self._has_given = has_given
        self._notes: list[str] = []
        self._cautions: list[str] = []

    def run(self, samples: Iterable[Sample]) -> None:
        for sample in samples if self.fault is None else ():
            report(f"Checking on {sample.title}")
            if fault := self.fault_on(sample, self.runner):
                self.fault = fault
                return

    def ask_onnxruntime(self) -> None:
        """A kernel of ours may be right where the runtime that people deploy is not."""
        is_asked = self.runner.backend == "numpy" and onnxruntime_backend.is_installed()
        if self.fault or not (is_asked and self.agreed) or self.runner.random_nodes:
            return
        if excuse := why_too_old(self.graph):
            self._notes.append(f"{onnxruntime_backend.title()} was not asked: {excuse}.")
            return
        report("Checking on onnxruntime")
        runner = Runner(self.graph, "onnxruntime")
        second = ReferenceCheck(self.reference, runner, self.tolerance, self._has_given)
        second.run([in_onnxruntime(self.agreed[0])])
        if second.fault and second.fault.value is None:
            self._cautions.append(f"on {second.fault.sample.title}, {second.fault.text}")
        elif second.fault:
            self.fault = second.fault
            self._notes.append("On our executor they agree, so the fault may be onnxruntime's.")
        elif second.agreed:
            self._notes.append("onnxruntime agrees.")

    def fault_on(self, sample: Sample, runner: Runner) -> Fault | None:
        """None if they agree, or if the sample says nothing."""
        try:
            expected = self.reference.expected(sample)
        except Unsuited as error:
            if sample.given is not None:
                raise
            return self._skip(sample, str(error))
        if sample.given is None and not _is_finite(expected.values()):
            return self._skip(sample, f"{self.reference.title} gives NaN or infinity")
        wanted = [*self.graph.outputs, *(v for v in expected if v not in self.graph.outputs)]
        try:
            run = GraphRun(runner, sample, wanted)
        except WorkbenchError as error:
            cause = str(error).rstrip(".")
            if isinstance(error, OverBudget) or is_unsupported(error):
                return self._skip(sample, f"the graph cannot be run. {cause}")
            return Fault(
                sample, f"the graph fails. {cause}", runner, None, getattr(error, "node", None)
            )
        pairs = {v: (alike(expected[v], run.values[v]), run.values[v]) for v in expected}
        try:
            wrong = self._first_wrong(run, pairs, sample)
        except Swamped:
            return self._skip(sample, "so much of them is rounding error that this may be all")
        if wrong is not None and sample.given is None and run.has_ties():
            return self._skip(sample, "the order of equal entries in a TopK is left open")
        if wrong is not None:
            return Fault(sample, wrong[1], runner, wrong[0], pairs=pairs)
        if not any(_has_numbers(was) for was, _ in pairs.values()):
            return self._skip(sample, "the outputs are all NaN, infinite or empty")
        self.agreed.append(sample)
        if sample.given is not None or not (self._has_given or self._pairs):
            self._pairs.append(pairs)
        return None

    def _first_wrong(
        self, run: GraphRun, pairs: Mapping[Value, tuple[Any, Any]], sample: Sample
    ) -> tuple[Value, str] | None:
        """A tolerance is for the outputs. It is for inner values only where there is no output."""
        outputs = [value for value in pairs if value in self.graph.outputs]
        bound = self.bound
        for value in outputs if bound and outputs else in_order(self.graph, pairs):
            expected, actual = pairs[value]
            subject = f"the {'output' if value in outputs else 'value'} {quote(value.name)}"
            if bound and (error := bound.error(value, expected, actual, sample)) < np.inf:
                if error <= bound.limit:
                    continue
                text = f"{subject} differs, and its relative error is {error_text(error)}"
                if bound.decides(sample):
                    return value, text
            if (how := run.difference(value, expected)) is not None:
                if not (bound and bound.is_lenient) or bound.decides(sample):
                    return value, f"{subject} {how}"
                self._cautions.append(f"on {sample.title}, {subject} goes beyond the tolerance")
        return None

    def _skip(self, sample: Sample, why: str) -> Fault | None:
        self._skipped.append((sample, why.rstrip(".")))
        return None

    def verdict(self, sampler: Sampler | None = None) -> Verdict:
        """Without a word on where inside the reference a fault lies."""
        if self.fault is not None:
            verdict, pairs = self._difference(self.fault), [self.fault.pairs]
        else:
            doubt, pairs = self._lack_of_evidence(), self._pairs
            verdict = self._agreement(sampler) if doubt is None else doubt
        measured = _accuracies(self.graph, pairs)
        return replace(verdict, measure_outputs=measured.copy, tolerance=self.tolerance)

    def _difference(self, fault: Fault) -> Verdict:
        title, notes = self.reference.title, list(self._notes)
        if fault.sample.given is None and any(s.given is not None for s in self.agreed):
            notes.append("On your inputs the outputs agree.")
        return Verdict(
            "differs",
            f"The graph differs from {title}. On {fault.sample.title}, {fault.text}.",
            node=fault.failed,
            inputs=dict(for_graph(fault.sample, self.graph).feeds),
            notes=tuple(notes),
            largest=_largest([fault.pairs]) if fault.pairs else None,
        )

    def _lack_of_evidence(self) -> Verdict | None:
        given = [why for sample, why in self._skipped if sample.given is not None]
        if self.agreed and not given:
            return None
        where, why = (" on your inputs", given[0]) if given else ("", self._skipped[0][1])
        rest = [f"On {plural(len(self.agreed), 'other sample')} they agree."] * bool(self.agreed)
        hint = ["Try giving `inputs` that suit it."] * (not self._has_given)
        finding = f"The outputs were not checked{where}: {why}."
        return Verdict("unchecked", finding, notes=(*rest, *hint))

    def _agreement(self, sampler: Sampler | None) -> Verdict:
        largest = _largest(self._pairs)
        within = f"within rounding (max diff {largest:.2g})" if largest else "exactly"
        if self.bound:
            errors = (
                found.relative_error for found in _accuracies(self.graph, self._pairs).values()
            )
            within = (
                f"within {self.bound.limit:g} (relative error {error_text(max(errors, default=0))})"
            )
        sizes = findings.sizes_tried(self.agreed, sampler) if sampler else ""
        samples = f"{plural(len(self.agreed), 'sample')}{sizes}"
        cautions = [*self._uncompared(), *self._cautions]
        return Verdict(
            "same",
            f"The graph agrees with {self.reference.title}, {within}, on {samples}.",
            notes=(*self._notes, *self._unsaid(), "This is a test on samples, not a proof."),
            caution=f"Take care: {cautions[0]}." if cautions else "",
            largest=largest,
        )

    def _uncompared(self) -> Iterator[str]:
        left = [v for v in self.graph.outputs if not any(v in pairs for pairs in self._pairs)]
        if left:
            names = listed((quote(value.name) for value in left), 4)
            yield f"nothing in {self.reference.title} stands for {names}, which went unchecked"

    def _unsaid(self) -> Iterator[str]:
        if self._skipped:
            sample, why = self._skipped[0]
            count = plural(len(self._skipped), "more sample")
            yield f"{count} said nothing; on {sample.title}, {printable(why, 160)}."


def in_order(graph: Graph, values: Iterable[Value]) -> list[Value]:
    """In running order."""
    places = {value: place for place, node in enumerate(graph.nodes) for value in node.outputs}
    return sorted(values, key=lambda value: places.get(value, -1))


def _accuracies(graph: Graph, runs: list[Mapping[Value, tuple[Any, Any]]]) -> dict[str, Accuracy]:
    found = {value: [pairs[value] for pairs in runs if value in pairs] for value in graph.outputs}
    return {value.name: accuracy(pairs) for value, pairs in found.items() if pairs}


def _largest(runs: list[Mapping[Value, tuple[Any, Any]]]) -> float:
    tensors = (zip(*map(parts, pair), strict=False) for pairs in runs for pair in pairs.values())
    floats = (p for each in tensors for p in each if all(map(is_inexact, p)))
    return float(
        max((gap(a, b).max(initial=0) for a, b in floats if a.shape == b.shape), default=0)
    )


def _is_finite(values: Iterable[Any]) -> bool:
    """An output may well hold some infinities, as masked scores do, but no NaN."""
    floats = [widened(x) for x in parts(list(values)) if is_inexact(x)]
    return not any(np.isnan(x).any() or np.isposinf(x).any() for x in floats)


def _has_numbers(value: Any) -> bool:
    return any(np.isfinite(widened(x)).any() if is_inexact(x) else x.size for x in parts(value))
