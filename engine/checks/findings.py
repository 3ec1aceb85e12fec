"""What a series of samples showed, put into a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..ir.graph import Node
from ..sampling.sampler import Sample, Sampler
from ..support.errors import plural, printable, quote
from ..support.progress import report
from .accuracy import Accuracy, error_text
from .locate import Locator
from .runs import Runner
from .series import Series
from .trial import Outcome, OutcomeKind, Trial, share_streams
from .verdict import Verdict

_NAMES_SHOWN = 3
MORE = "A check may take more if it is given `inputs`."


def difference(trial: Trial, outcome: Outcome, new: Runner, node: Node | None = None) -> Verdict:
    """The verdict on a graph that a trial found to differ, at `node` if that is known."""
    measure = partial(_errors, trial.old, new, trial.sample, trial.adapt)
    if node is None:
        report("Looking for the first node that differs")
        with np.errstate(all="ignore"):
            locator = Locator(trial, new)
            node = locator.first_difference(outcome.output)
            measure = partial(list, locator.errors())
    return Verdict(
        "differs",
        f"The outputs differ. On {trial.sample.title}, {outcome.text}.",
        node=node,
        inputs=dict(trial.sample.feeds),
        notes=(f"The first node that differs is {node.label}.",) if node else (),
        largest=outcome.largest,
        measure=measure,
        plotted=True,
    )


def lack_of_evidence(series: Series) -> Verdict | None:
    """The verdict, if the samples that agreed are not the ones that count."""
    if not series.agreed:
        return _nothing_ran(series)
    usual = sum(not sample.extreme for sample, _ in series.agreed)
    swamped = [(s, why) for s, why in series.skipped if why.kind is OutcomeKind.SWAMPED]
    ordinary = [sample for sample, _ in swamped if not sample.extreme]
    if len(ordinary) >= max(usual, 1) or any(sample.given is not None for sample in ordinary):
        return Verdict("unchecked", f"The outputs could not be judged: {swamped[0][1].text}.")
    if cost := _too_costly(series, usual):
        rest = f"On {plural(len(series.agreed), 'other sample')} they agree."
        return Verdict("unchecked", f"The outputs were not checked in full: {cost}.", notes=(rest,))
    ran = {sample.given for sample, _ in series.agreed} | {None}
    for sample, why in series.skipped:
        if sample.given not in ran and why.kind is not OutcomeKind.VACUOUS:
            rest = f"On {plural(len(series.agreed), 'other sample')} they agree."
            finding = f"The outputs were not checked on your inputs: {why.text}."
            return Verdict("unchecked", finding, notes=(rest,))
    return None


def _too_costly(series: Series, usual: int) -> str | None:
    """A sample that was made to be odd may cost too much, as it may fail, if both graphs would."""
    seeded = [(sample, why) for sample, why in series.skipped if sample.given is None]
    costly = [why for s, why in seeded if why.kind is OutcomeKind.OVER_BUDGET and not s.extreme]
    if len(costly) >= max(usual, 1) and all(sample.given is None for sample, _ in series.agreed):
        return costly[0].text
    return next((why.text for _, why in seeded if why.kind is OutcomeKind.OUTGROWN), None)


def _nothing_ran(series: Series) -> Verdict:
    sample, why = series.skipped[0]
    if why.kind in (OutcomeKind.OVER_BUDGET, OutcomeKind.OUTGROWN) and sample.given is None:
        return Verdict("unchecked", f"The outputs were not checked: {why.text}.", notes=(MORE,))
    is_futile = series.old.graph.problems or why.kind is OutcomeKind.UNSUPPORTED
    hint = () if is_futile or sample.given is not None else ("Try giving `inputs` that suit it.",)
    return Verdict("unchecked", f"The outputs were not checked: {why.text}.", notes=hint)


def agreement(
    series: Series,
    sampler: Sampler | None = None,
    notes: Sequence[str] = (),
    outputs: Mapping[str, Accuracy] | None = None,
) -> Verdict:
    """`outputs` are for a check with a tolerance, which leads with their worst error."""
    # Large inputs give large outputs, whose differences would only alarm.
    gaps = [(sample.extreme, outcome.largest or 0.0) for sample, outcome in series.agreed]
    largest = max((gap for extreme, gap in gaps if not extreme), default=0.0) or max(gaps)[1]
    within = f"within rounding (max diff {largest:.2g})" if largest else "exactly"
    sizes = sizes_tried((sample for sample, _ in series.agreed), sampler) if sampler else ""
    samples = f"{plural(len(series.agreed), 'sample')}{sizes}"
    finding = f"The outputs are the same, {within}, on {samples}."
    if series.bound and outputs:
        error = error_text(max(output.relative_error for output in outputs.values()))
        inputs = "your inputs" if series.bound.has_given else "seeded inputs"
        finding = f"The outputs are the same within {series.bound.limit:g}"
        finding += f": their relative error is {error} on {inputs}."
        notes = f"They kept to the tolerance on {samples}.", *notes
    return Verdict(
        "same",
        finding,
        notes=(*notes, *_reservations(series), "This is a test on samples, not a proof."),
        caution=_caution(series),
        largest=largest,
        measure=partial(_errors, series.old, series.new, series.agreed[0][0], series.adapt),
    )


def _caution(series: Series) -> str:
    beyond = [pair for pair in series.skipped if pair[1].kind is OutcomeKind.OUT_OF_RANGE]
    if not beyond:
        return ""
    sample, why = min(beyond, key=lambda pair: pair[0].extreme)
    count = plural(len(beyond), "other sample")
    return f"Take care: {count} went beyond the tolerance; on {sample.title}, {why.text}."


def sizes_tried(samples: Iterable[Sample], sampler: Sampler) -> str:
    tried: dict[str, set[int]] = {}
    labels = {symbol: sampler.label(symbol) for symbol in sampler.symbols}
    for sample in samples:
        for symbol, size in sampler.sizes_of(sample).items():
            tried.setdefault(labels[symbol], set()).add(size)
    spans = [
        f"{printable(label)} {min(sizes)}" + (f" to {max(sizes):,}" if len(sizes) > 1 else "")
        for label in dict.fromkeys(labels.values())
        if (sizes := tried.get(label))
    ]
    return f" ({_some(spans, 'more size')})" if spans else ""


def _reservations(series: Series) -> Iterator[str]:
    if any(outcome.kind is OutcomeKind.AMPLIFIED for _, outcome in series.agreed):
        yield "The model's own quantising or thresholds amplify that rounding."
    if names := [quote(value.name) for value in series.vacuous()]:
        yield f"{_outputs(names)} always NaN, infinite or empty."
    if names := [quote(value.name) for value in series.noisy()]:
        yield f"{_outputs(names)} nothing but rounding error, and set aside."
    given = [why for sample, why in series.skipped if sample.given is not None]
    if given:
        yield f"Your inputs said nothing: {given[0].text}."
    seeded = [(sample, why) for sample, why in series.skipped if sample.given is None]
    if seeded := [pair for pair in seeded if pair[1].kind is not OutcomeKind.OUT_OF_RANGE]:
        sample, why = min(seeded, key=lambda pair: pair[0].extreme)
        count = plural(len(seeded), "more sample")
        yield f"{count} said nothing; on {sample.title}, {printable(why.text, 160)}."


def _outputs(names: list[str]) -> str:
    return (
        f"The outputs {_some(names, 'other')} were" if names[1:] else f"The output {names[0]} was"
    )


def _some(items: list[str], rest: str) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items if more <= 1 else [*items[:_NAMES_SHOWN], f"and {plural(more, rest)}"])


def _errors(old: Runner, new: Runner, sample: Sample, adapt: bool) -> list[tuple[Node, float]]:
    share_streams(old, new)
    with np.errstate(all="ignore"):
        return Locator(Trial(old, sample, adapt), new).errors()
