"""A graph against the module that it was exported from: which submodule parts from it, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

from ..checks.runs import Runner
from ..checks.verdict import Verdict
from ..files.loading import load
from ..ir.graph import Graph, Value
from ..ir.sources import is_users
from ..ir.types import has_shape_of
from ..sampling.sampler import Sample
from ..support.errors import quote
from ..support.progress import report
from .arguments import Arguments
from .causes import find_cause
from .check import Fault, ReferenceCheck
from .eager import Decision, EagerRun, WhatIf, where
from .functions import FunctionReference
from .graph_record import GraphRecord
from .matching import Matching
from .suspects import Search
from .variations import Variations, halfway

_CONTROLS_TRIED = 80
_BORDERS, _HALVINGS = 4, 8
_DRAWING_OPS = "rand", "normal", "uniform", "bernoulli", "multinomial"

_UNTAKEN = "no sample took the other side of a branch on the data, in {}, at {}."
_FIXED_INPUT = (
    "The export froze the size of {} at that of its example. `dynamic_shapes` frees a size, unless "
    "the code turns it into a constant."
)


class EagerModule(Protocol):
    """What the bridge to PyTorch offers."""

    forward: Callable[..., Any]

    def run(
        self, arguments: Arguments, feeds: Mapping[str, Any], what_if: WhatIf | None = None
    ) -> EagerRun:
        """Only a run with a `what_if`, be it empty, records its tensors and its lines."""


_Taken = tuple[Sample, int, Decision]  # with the decision's number in that sample's run


class _ModuleReference(FunctionReference):
    title = "PyTorch"

    def __init__(self, module: EagerModule, runner: Runner) -> None:
        super().__init__(module.forward, runner)
        self._module = module
        self.numbers: set[float] = set()
        self.is_training = False  # whether a batch norm is, and so uses the batch's statistics
        # Of each branch on the data, the samples that gave each answer.
        self.branches: dict[object, dict[bool, list[_Taken]]] = defaultdict(dict)

    def call(self, arguments: Arguments, feeds: Mapping[str, Any]) -> Any:
        return self._module.run(arguments, feeds).returned

    def expected(self, sample: Sample) -> dict[Value, Any]:
        with self.refusing():
            run = self._module.run(self.arguments(sample), sample.feeds)
        self.numbers |= run.numbers
        self.is_training |= any(c.is_training and "BatchNorm" in c.kind for c in run.calls)
        for number, decision in enumerate(run.decisions):
            if decision.kind == "branch" and decision.stack:
                answers = self.branches[decision.call.name, decision.site]
                answers.setdefault(decision.answer, []).append((sample, number, decision))
        return self.paired(run.returned, sample)

    def record(self, sample: Sample) -> EagerRun:
        with self.refusing():
            return self._module.run(self.arguments(sample), sample.feeds, WhatIf())

    def rerun(self, sample: Sample, what_if: WhatIf) -> EagerRun | None:
        """None if the module does not stand the change."""
        try:
            return self._module.run(self.arguments(sample), sample.feeds, what_if)
        except Exception:
            return None

    def untaken(self) -> Iterator[Decision]:
        """The branches of which no sample took the side that would do other work."""
        one_sided = [answers for answers in self.branches.values() if len(answers) == 1]
        for sample, number, decision in (taken[0] for a in one_sided for taken in a.values()):
            other = self.rerun(sample, WhatIf(flipped=number))
            if other and _ops(other) != _ops(self.record(sample)):
                yield decision

    def near_borders(self) -> Iterator[Sample]:
        """Inputs that only just take a branch. Far beyond it, a Tanh may flatten what it does."""
        two_sided = [answers for answers in self.branches.values() if len(answers) == 2]
        for answers in two_sided[:_BORDERS]:
            pairs = ([no, yes] for no, *_ in answers[False] for yes, *_ in answers[True])
            ends = next((pair for pair in pairs if halfway(*pair)), None)
            for _ in range(_HALVINGS):
                if ends and (middle := halfway(*ends)):
                    yield middle
                    ends[answers[True][-1][0] is middle] = middle


def compare_with_module(
    module: EagerModule, runner: Runner, inputs: Any, tolerance: float | None
) -> Verdict:
    reference = _ModuleReference(module, runner)
    variations = reference.accept(inputs, module.forward)
    with reference.checking(tolerance) as check:
        check.run(reference.given)
        check.run(variations.usual())
        check.run(variations.around(reference.numbers))
        check.run(reference.near_borders())
        if check.fault is None and any(reference.untaken()):
            check.run(variations.special())
        check.ask_onnxruntime()
        verdict = check.verdict(reference.sampler)
        if check.fault is not None:
            if (noise := _shared_noise(check.fault, reference)) is not None:
                return noise
            report("Looking for the module that differs")
            return _with_its_module(verdict, check.fault, reference, check, variations)
        return _with_doubts(verdict, reference) if verdict else verdict


def _with_its_module(
    verdict: Verdict,
    fault: Fault,
    reference: _ModuleReference,
    check: ReferenceCheck,
    variations: Variations,
) -> Verdict:
    graph, tolerance = reference.graph, check.tolerance
    fixed = _fixed_input(graph, fault.sample)
    runner = Runner(_with_free_sizes(graph)) if fixed else fault.runner

    def matched(sample: Sample) -> Matching:
        return Matching(reference.record(sample), GraphRecord(runner, sample, tolerance))

    matching = matched(fault.sample)
    agreeing = None if fixed else _agreeing(fault, check, variations)
    control = matched(agreeing) if agreeing else None
    search = Search(matching, control)
    suspect, rerun = search.suspect(), partial(reference.rerun, fault.sample)
    finding = find_cause(suspect, matching, control.eager if control else None, rerun)
    node = suspect.node if finding.call is suspect.call else search.node_in(finding.call)
    if fixed:
        finding = finding._replace(cause="size", text=_FIXED_INPUT.format(quote(fixed.name)))
        node = dict(zip(runner.graph.nodes, graph.nodes, strict=True)).get(node) if node else None
    place = f"They part in {finding.call.label}, at {where(finding.stack)}."
    return replace(
        verdict,
        module=finding.call.name,
        cause=finding.cause,
        node=node,
        notes=tuple(filter(None, (place, finding.text, *verdict.notes))),
        measure=None if fixed else matching.errors().copy,
        plotted=True,
    )


def _agreeing(fault: Fault, check: ReferenceCheck, variations: Variations) -> Sample | None:
    """A sample on which the two agree, and of those the nearest to the fault's in its sizes."""
    if fault.runner is not check.runner:
        return None
    for sample in islice(chain(variations.usual(), variations.swept()), _CONTROLS_TRIED):
        if check.agreed:
            break
        check.fault_on(sample, check.runner)

    def other_shapes(sample: Sample) -> int:
        feeds = fault.sample.feeds.items()
        return sum(np.shape(x) != np.shape(sample.feeds.get(name, ())) for name, x in feeds)

    return min(check.agreed, key=other_shapes, default=None)


def _shared_noise(fault: Fault, reference: _ModuleReference) -> Verdict | None:
    """A model that draws noise on purpose cannot give the same twice, in any runtime."""
    nodes = [node for node in fault.runner.random_nodes if node.op != "Dropout"]
    if not nodes or fault.value is None:
        return None
    for result in reference.record(fault.sample).results:
        if result.op.startswith(_DRAWING_OPS) and (call := result.call):
            place = f"in {call.label}, at {where(result.stack)}"
            finding = f"The outputs cannot be compared: both draw random numbers, {place}."
            notes = ("Make the noise an input, or turn it off.",)
            return Verdict("unchecked", finding, node=nodes[0], notes=notes, module=call.name)
    return None


def _with_doubts(verdict: Verdict, reference: _ModuleReference) -> Verdict:
    """A graph holds one side of a branch, so the side that no sample took is missing from it.

    A library's branches are mostly short cuts, which it turns off for an export.
    """
    if reference.is_training:
        caution = "Take care: the module is in training mode, and they agree in that mode."
        verdict = replace(verdict, caution=verdict.caution or caution)
    untaken = list(reference.untaken())
    own = [decision for decision in untaken if is_users(decision.stack[-1].path)]
    if not untaken:
        return verdict
    first = (own or untaken)[0]
    text = _UNTAKEN.format(first.call.label, where(first.stack))
    if not own:
        return replace(verdict, notes=(f"In a library's code, {text}", *verdict.notes))
    return replace(
        verdict,
        status="unchecked",
        finding=f"The graph was not checked in full: {text}",
        notes=("Give `inputs` that take it.", verdict.finding),
        module=first.call.name,
        cause="branch",
    )


def _fixed_input(graph: Graph, sample: Sample) -> Value | None:
    """One that refuses its feed for its size alone."""
    fed = ((value, sample.feeds.get(value.name)) for value in graph.inputs)
    arrays = ((value, x) for value, x in fed if isinstance(x, np.ndarray) and x.ndim == value.rank)
    return next((value for value, x in arrays if not has_shape_of(x, value.type)), None)


def _ops(run: EagerRun) -> list[tuple[str, tuple[int, ...]]]:
    return [(result.op, result.sketch.shape) for result in run.results]


def _with_free_sizes(graph: Graph) -> Graph:
    """As if its inputs took any size, to see where the fixed one is built in."""
    model = graph.to_onnx()
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()
    return load(model)
