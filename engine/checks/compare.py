"""Whether two graphs give the same outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..editing.step import Step
from ..files.loading import Source, load
from ..ir.dims import MaybeDim, numbers
from ..ir.graph import Graph, Node, all_nodes, rewired
from ..sampling.sampler import Inputs, Sample, Sampler, given_feeds
from ..support.errors import WorkbenchError, plural, quote
from ..support.progress import report
from .branches import force_untaken, untaken
from .interface import interface_changes, new_problem
from .locate import Locator
from .pairing import pair_ports
from .runs import Runner, is_unsupported
from .trial import Outcome, OutcomeKind, Trial, share_streams
from .verdict import Verdict

_SMALL_NODES, _SMALL_ENTRIES = 200, 100_000
_CHANGES_SHOWN = 3


def compare(
    a: Source,
    b: Source | None = None,
    inputs: Inputs = None,
    *,
    backends: Sequence[str] | None = None,
) -> Verdict:
    """Whether `b` gives the outputs of `a` and, if not, the first node of `b` that differs.

    Both are run on `inputs` (a dict by name, perhaps partial, or a list of them) and on seeded
    samples. `backends` names one for each; without `b`, `a` is run on numpy and on onnxruntime.

    >>> def model(alpha):
    ...     b = wb.Builder()
    ...     return b.build(b.Neg(b.Elu(b.input("x", ["N", 4]), alpha=alpha)))
    >>> wb.compare(model(1.0), model(1.001)).node.op_type
    'Elu'
    """
    backends = backends or ("numpy", "onnxruntime" if b is None else "numpy")
    if not isinstance(backends, list | tuple) or len(backends) != 2:
        raise WorkbenchError(f"`backends` is a pair of names, not {quote(backends)}.")
    old = load(a)
    new = old if b is None else load(b)
    check = Check(Runner(old, backends[0]), Runner(new, backends[1]), given_feeds(old, inputs))
    return replace(check.verdict(), plotted=True)


def may_adapt(old: Graph, steps: Iterable[Step]) -> bool:
    """Whether these steps may change the interface. Repairing a draft renames what clashed."""
    return old.header.draft or any(step.kind not in ("exact", "lossy") for step in steps)


class Check:
    """Tries samples on two graphs until one tells them apart.

    With `adapt`, the interface was changed on purpose, and what is left of it is compared.
    With `only`, the graphs are parts of larger ones, and just those samples are tried.
    """

    def __init__(
        self,
        old: Runner,
        new: Runner,
        given: Sequence[Mapping[str, Any]],
        adapt: bool = False,
        only: Sequence[Sample] | None = None,
    ) -> None:
        self.old, self.new, self.given, self.adapt = old, new, given, adapt
        self.only = only
        self.changes = interface_changes(old.graph, new.graph) if only is None else []
        self.problem = new_problem(old.graph, new.graph)
        self.sampler = Sampler(_common_inputs(old.graph, new.graph) if self.changes else old.graph)
        self.fault: tuple[Trial, Outcome] | None = None
        self.agreed: list[tuple[Sample, Outcome]] = []
        self.skipped_samples: list[tuple[Sample, Outcome]] = []  # they said nothing
        self.finite = [0.0] * len(old.graph.outputs)  # the best share that each output had
        self._tried = False

    def verdict(self) -> Verdict:
        self.try_samples()
        with np.errstate(all="ignore"):
            if self.fault is not None:
                return self.explain(*self.fault, self.new)
            if self.problem is not None:
                return Verdict("differs", self.problem[0], node=self.problem[1])
            if self.changes and not self.adapt:
                rest = ("Apart from that, the outputs agree.",) if self.agreed else ()
                return Verdict("differs", f"The interface differs. {self._changed()}", notes=rest)
            return self._agreement() if self.agreed else self._no_verdict()

    @property
    def differs(self) -> bool:
        self.try_samples()
        return bool(self.fault or self.problem or (self.changes and not self.adapt))

    def try_samples(self) -> None:
        if self._tried:
            return
        self._tried = True
        share_streams(self.old, self.new)
        with np.errstate(all="ignore"):
            for sample in self._samples() if self.only is None else self.only:
                report(f"Checking on {sample.title}")
                self._try(sample)
                if self.fault is not None:
                    break

    def _samples(self) -> Iterator[Sample]:
        sampler, old, new = self.sampler, self.old, self.new
        yield from self._drawn(sampler.given(self.given))
        yield from self._drawn(sampler.ordinary())
        if self.agreed and old.graph is new.graph and old.backend == new.backend:
            return
        yield from self._drawn(sampler.ordinary())
        yield from self._drawn(sampler.varied())
        if min(self.finite, default=1) < 1:
            yield from self._drawn(sampler.positive())
        if self._is_small():
            yield from self._drawn(sampler.further())
        more = self._drawn(sampler.for_branches())
        while self.agreed and (untaken(old) or untaken(new)) and (sample := next(more, None)):
            yield sample

    def _drawn(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        try:
            yield from samples
        except WorkbenchError as error:
            self._skip(Sample({}, ""), f"no inputs could be made. {error}")

    def _is_small(self) -> bool:
        nodes = list(all_nodes(self.old.graph))
        values = (value for node in nodes for value in (*node.inputs, *node.outputs))
        entries = (math.prod(numbers(value.dims)) for value in values)
        return len(nodes) <= _SMALL_NODES and sum(entries) <= _SMALL_ENTRIES

    def _try(self, sample: Sample) -> None:
        try:
            trial = Trial(self.old, sample, self.adapt)
        except WorkbenchError as error:
            kind = OutcomeKind.UNSUPPORTED if is_unsupported(error) else OutcomeKind.UNSUITED
            self._skip(sample, f"the original cannot be run. {error}", kind)
            return
        outcome, shares = trial.compare_with(self.new), trial.finite_shares()
        if outcome.status == "differs" and sample.extreme and trial.overflows():
            self._skip(sample, "the original overflows")  # we asked too much of it
        elif outcome.status == "differs":
            self.fault = trial, outcome
        elif outcome.status == "unchecked":
            self.skipped_samples.append((sample, outcome))
        elif not any(shares):
            self._skip(sample, "the outputs are all NaN, infinite or empty")
        else:
            self.agreed.append((sample, outcome))
            self.finite = list(map(max, self.finite, shares))

    def _skip(self, sample: Sample, why: str, kind: OutcomeKind = OutcomeKind.UNSUITED) -> None:
        self.skipped_samples.append((sample, Outcome(kind, why.rstrip("."))))

    def explain(
        self, trial: Trial, outcome: Outcome, new: Runner, node: Node | None = None
    ) -> Verdict:
        """The verdict on a graph that a trial found to differ, at `node` if that is known."""
        measure = partial(_errors, trial.old, new, trial.sample, trial.adapt)
        if node is None:
            report("Looking for the first node that differs")
            locator = Locator(trial, new)
            node = locator.first_difference(outcome.output)
            measure = partial(list, locator.errors())
        notes = [f"The first node that differs is {node.label}."] if node else []
        if self.problem is not None and new is self.new and outcome.kind is not OutcomeKind.FAILS:
            notes.append(self.problem[0])
        if self.changes:
            notes.append(self._changed())
        if not trial.sample.given and any(sample.given for sample, _ in self.agreed):
            notes.append("On your inputs the outputs agree.")
        return Verdict(
            "differs",
            f"The outputs differ. On {trial.sample.title}, {outcome.text}.",
            node=node,
            inputs=dict(trial.sample.feeds),
            notes=tuple(notes),
            largest=outcome.largest,
            measure=measure,
            plotted=True,
        )

    def _changed(self) -> str:
        more = len(self.changes) - _CHANGES_SHOWN
        rest = [f"There {'is' if more == 1 else 'are'} {plural(more, 'more change')}."] * (more > 0)
        return " ".join([*self.changes[:_CHANGES_SHOWN], *rest])

    def _agreement(self) -> Verdict:
        # Large inputs give large outputs, whose differences would only alarm.
        usual = [outcome for sample, outcome in self.agreed if not sample.extreme]
        gaps = [outcome.largest or 0.0 for _, outcome in self.agreed]
        largest = max((outcome.largest or 0.0 for outcome in usual), default=0.0) or max(gaps)
        swamped = [(s, why) for s, why in self.skipped_samples if why.kind is OutcomeKind.SWAMPED]
        ordinary = [sample for sample, _ in swamped if not sample.extreme]
        if len(ordinary) >= max(len(usual), 1) or any(sample.given for sample in ordinary):
            return Verdict("unchecked", f"The outputs could not be judged: {swamped[0][1].text}.")
        sample = self.agreed[0][0]
        doubt, notes = force_untaken(self.old, self.new, sample, self.adapt)
        if doubt is not None:
            return doubt
        notes += self._reservations()
        within = f"within rounding (max diff {largest:.2g})" if largest else "exactly"
        return Verdict(
            "same",
            f"The outputs are the same, {within}, on {plural(len(self.agreed), 'sample')}.",
            notes=(*notes, "This is a test on samples, not a proof."),
            largest=largest,
            measure=partial(_errors, self.old, self.new, sample, self.adapt),
        )

    def _reservations(self) -> Iterator[str]:
        if any(outcome.kind is OutcomeKind.AMPLIFIED for _, outcome in self.agreed):
            yield "The model's own quantising or thresholds amplify that rounding."
        if self.changes:
            yield f"The interface changed, as was asked. {self._changed()}"
        for value, share in zip(self.old.graph.outputs, self.finite, strict=True):
            if not share:
                yield f"The output {quote(value.name)} was always NaN, infinite or empty."
                break
        for sample, why in self.skipped_samples:
            if sample.given:
                yield f"Your inputs said nothing: {why.text}."
                break

    def _no_verdict(self) -> Verdict:
        why = self.skipped_samples[0][1]
        futile = self.given or self.old.graph.problems or why.kind is OutcomeKind.UNSUPPORTED
        hint = () if futile else ("Try giving `inputs` that suit it.",)
        return Verdict("unchecked", f"The outputs were not checked: {why.text}.", notes=hint)


def _errors(old: Runner, new: Runner, sample: Sample, adapt: bool) -> list[tuple[Node, float]]:
    share_streams(old, new)
    with np.errstate(all="ignore"):
        return Locator(Trial(old, sample, adapt), new).errors()


def _common_inputs(old: Graph, new: Graph) -> Graph:
    """`old`, with its inputs held to the sizes and the defaults that `new` allows."""
    partners = dict(pair_ports(old.inputs, new.inputs))
    fixed: dict[MaybeDim, MaybeDim] = {
        a: b
        for x, y in partners.items()
        for a, b in zip(x.dims or (), y.dims or (), strict=False)
        if isinstance(b, int) and not isinstance(a, int)
    }
    swaps = {}
    for value, partner in partners.items():
        dims = partner.dims if value.dims is None else tuple(fixed.get(d, d) for d in value.dims)
        if dims != value.dims:
            swaps[value] = replace(value, type=value.type._replace(dims=dims))
    inputs = (swaps.get(v, v) for v in old.inputs if v in partners or v.default is None)
    nodes = tuple(rewired(node, swaps) for node in old.nodes) if swaps else old.nodes
    return replace(old, inputs=tuple(inputs), nodes=nodes)
