"""The verdict on a series of rewrites, and the first of them that is to blame.

`single_steps.StepChecker` gives the verdict on one step alone.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..editing.step import Step
from ..executor import onnxruntime_backend
from ..ir.graph import Graph, Node
from ..sampling.sampler import Inputs, fitting_feeds, given_feeds
from ..support.errors import WorkbenchError, printable
from ..support.progress import report
from .compare import Check, may_adapt
from .interface import interface_changes, new_problem
from .measurement import Measurement
from .pairing import pair_ports
from .regions import same_node
from .runs import Runner
from .second_judge import Refusal, refuses
from .single_steps import wrong_node
from .trial import Outcome, Trial, share_streams
from .verdict import Verdict

Given = Sequence[Mapping[str, Any]]
Numbered = Sequence[tuple[int, Step]]  # by their places in the whole history


def judge(
    original: Graph,
    result: Graph,
    steps: Sequence[Step],
    inputs: Inputs = None,
    check: bool = True,
    tolerance: float | None = None,
) -> Verdict:
    given = given_feeds(original, inputs)
    if not check:
        return Verdict("unchecked", "The outputs were not checked, since check=False.")
    numbered = list(enumerate(steps))
    if any(step.check for step in steps):
        return _judge_in_parts(numbered, given, tolerance)
    return _judge_steps(original, result, numbered, given, tolerance)


def _judge_in_parts(numbered: Numbered, given: Given, tolerance: float | None) -> Verdict:
    """Each step that has a check of its own, and each run of steps between those."""
    verdicts = []
    for _, group in itertools.groupby(numbered, lambda pair: pair[1].check and pair[0] + 1):
        run = list(group)
        (number, first), after = run[0], run[-1][1].after
        feeds = fitting_feeds(first.before, given)
        if first.check is None:
            verdict = _judge_steps(first.before, after, run, feeds, tolerance)
        elif (verdict := first.check(first.before, after, feeds, tolerance)).status == "differs":
            notes = (*verdict.notes, _blame(first, number, is_wrong=True))
            verdict = replace(verdict, step=first, notes=notes)
        if verdict.status == "differs":
            return verdict
        verdicts.append(verdict)
    if len(verdicts) == 1 or not all(verdicts):
        return next((verdict for verdict in verdicts if not verdict), verdicts[0])
    earlier = f"The steps were checked in {len(verdicts)} parts, and this is the last."
    return replace(verdicts[-1], notes=(earlier, *verdicts[-1].notes))


def _judge_steps(
    original: Graph, result: Graph, numbered: Numbered, given: Given, tolerance: float | None
) -> Verdict:
    steps = [step for _, step in numbered]
    if any(step.kind != "exact" for step in steps):
        # What a lossy or an interface pass changes must not hide a fault in an exact one.
        for exact, group in itertools.groupby(numbered, lambda pair: pair[1].kind == "exact"):
            if exact:
                run = list(group)
                before, after = run[0][1].before, run[-1][1].after
                verdict = judge_whole(
                    before, after, run, _carried(given, original, before), tolerance
                )
                if verdict.status == "differs":
                    adapt = may_adapt(original, steps)
                    final = Measurement(Runner(original), Runner(result), given, adapt)
                    return replace(verdict, measure_outputs=final.outputs)
    return judge_whole(original, result, numbered, given, tolerance)


def judge_whole(
    old: Graph, new: Graph, numbered: Numbered, given: Given, tolerance: float | None
) -> Verdict:
    """One check, from before the first of these steps to after the last."""
    steps = [step for _, step in numbered]
    check = Check(Runner(old), Runner(new), given, steps, tolerance)
    if check.is_lossy and (damage := check.damage()) is not None:
        verdict = _with_its_step(damage, steps)
    elif check.fault is not None and steps:
        with np.errstate(all="ignore"), check.allowance.in_force():
            verdict = _bisect(check, *check.fault, steps)
    else:
        verdict = check.verdict()
        if check.is_broken and steps:
            test = new_problem if check.problem else interface_changes
            verdict = replace(verdict, step=_first(steps, lambda graph: bool(test(old, graph))))
        elif check.refusal and steps and verdict.status != "differs":
            verdict = _blame_refusal(verdict, check.refusal, old, steps)
        elif check.dispute and steps and verdict.status != "differs":
            with np.errstate(all="ignore"), check.allowance.in_force():
                found = _bisect(check, *check.dispute, steps)
            verdict = replace(verdict, step=found.step, node=found.node)
    verdict = check.with_figures(verdict)
    if verdict.step is None or verdict.status != "differs":
        return verdict
    number = next(number for number, step in numbered if step is verdict.step)
    notes = list(verdict.notes)
    notes.insert(verdict.is_lossy, _blame(verdict.step, number))  # the damage is told first
    return replace(verdict, notes=tuple(notes))


def _with_its_step(verdict: Verdict, steps: Sequence[Step]) -> Verdict:
    """The step that made the damaging node. A lossy one counts before those that tidied up."""
    node = verdict.node
    assert node is not None

    def has(nodes: Iterable[Node]) -> bool:
        return any(other.id == node.id for other in nodes)

    made = [step for step in steps if has(step.added)]
    lossy = [step for step in steps if step.kind == "lossy"]
    touched = [s for s in steps if s.patch and has(n for n, _ in s.patch.added)]
    found = [s for s in (*made, *touched) if s.kind == "lossy"] or lossy or made or touched
    if not found:
        return verdict
    return replace(verdict, step=found[0], node=same_node(node, found[0].after) or node)


def _blame(step: Step, number: int, is_wrong: bool = False) -> str:
    cause = f"{printable(step.name)} (step {number + 1}, or steps[{number}])"
    if step.kind == "exact" or is_wrong:
        return f"The pass {cause} is to blame: {printable(step.reason, 200).rstrip('.')}."
    return f"The pass {cause} changed them, as {_KINDS.get(step.kind, 'such a step')} may."


_KINDS = {"lossy": "a lossy pass", "interface": "a pass that alters the interface"}


def _first(steps: Sequence[Step], is_bad: Callable[[Graph], bool]) -> Step:
    """The first step after which the graph is bad. The last is known to be one."""
    return steps[bisect.bisect_left(steps, True, hi=len(steps) - 1, key=lambda s: is_bad(s.after))]


def _blame_refusal(
    verdict: Verdict, refusal: Refusal, old: Graph, steps: Sequence[Step]
) -> Verdict:
    """A pass must leave a graph that runs, but is not to blame for an opset or an old runtime."""

    def is_refused(graph: Graph) -> bool:
        report("Looking for the step to blame")
        feeds = _carried([refusal.sample.feeds], old, graph)
        return refuses(graph, refusal.sample._replace(feeds=feeds[0] if feeds else {}))

    step = _first(steps, is_refused)
    if step.before.opset != step.after.opset or onnxruntime_backend.is_outdated():
        return replace(verdict, step=step)
    node = same_node(verdict.node, step.after)
    inputs = dict(refusal.sample.feeds)
    return replace(verdict, status="differs", step=step, node=node, inputs=inputs)


def _bisect(
    check: Check, trial: Trial, outcome: Outcome, guilty: Runner, steps: Sequence[Step]
) -> Verdict:
    """Halve the steps, with the one sample that showed the fault: a run for each halving."""
    low, high = 0, len(steps) - 1
    while low < high:
        middle = (low + high) // 2
        report("Looking for the step to blame", 1 - (high - low) / len(steps))
        runner = Runner(steps[middle].after, guilty.backend)
        trial = _sharing_streams(trial, runner)
        if (found := trial.compare_with(runner)).status == "differs":
            high, outcome, guilty = middle, found, runner
        else:
            low = middle + 1
    step = steps[low]
    if node := wrong_node(step, trial.sample_for(step.before), guilty.backend):
        return replace(check.explain(trial, outcome, guilty, node), step=step)
    # Against the graph just before it, the step's own change is all that there is to find.
    before = Runner(step.before, guilty.backend)
    share_streams(before, guilty)
    try:
        close = Trial(before, trial.sample_for(before.graph), trial.adapt)
    except WorkbenchError:
        close = _sharing_streams(trial, guilty)
    verdict = check.explain(close, outcome, guilty)
    return replace(verdict, step=step, inputs=dict(trial.sample.feeds))


def _sharing_streams(trial: Trial, new: Runner) -> Trial:
    streams = trial.old.streams
    share_streams(trial.old, new)
    if streams == trial.old.streams:
        return trial
    return Trial(trial.old, trial.sample, trial.adapt, bound=trial.bound)


def _carried(given: Given, source: Graph, graph: Graph) -> Given:
    """Feeds for `source` as feeds for a later graph; none if they no longer fit."""
    names = {a.name: b.name for a, b in pair_ports(source.inputs, graph.inputs)}
    renamed = [{names[name]: x for name, x in feeds.items() if name in names} for feeds in given]
    return fitting_feeds(graph, renamed)
