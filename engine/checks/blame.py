"""The verdict on a series of rewrites, and the first of them that is to blame.

`single_steps.StepChecker` gives the verdict on one step alone.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..editing.step import Step
from ..ir.graph import Graph
from ..sampling.sampler import Inputs, fitting_feeds, given_feeds
from ..support.errors import WorkbenchError, printable
from ..support.progress import report
from .compare import Check, may_adapt
from .interface import interface_changes, new_problem
from .pairing import pair_ports
from .runs import Runner
from .single_steps import wrong_node
from .trial import Outcome, Trial, share_streams
from .verdict import Verdict

Given = Sequence[Mapping[str, Any]]


def judge(
    original: Graph, result: Graph, steps: Sequence[Step], inputs: Inputs = None, check: bool = True
) -> Verdict:
    given = given_feeds(original, inputs)
    if not check:
        return Verdict("unchecked", "The outputs were not checked, since check=False.")
    numbered = list(enumerate(steps))
    if any(step.kind != "exact" for step in steps):
        # What a lossy or an interface pass changes must not hide a fault in an exact one.
        for exact, group in itertools.groupby(numbered, lambda pair: pair[1].kind == "exact"):
            if exact:
                run = list(group)
                before, after = run[0][1].before, run[-1][1].after
                verdict = _judge(before, after, run, _carried(given, original, before))
                if verdict.status == "differs":
                    return verdict
    return _judge(original, result, numbered, given)


def _judge(old: Graph, new: Graph, steps: Sequence[tuple[int, Step]], given: Given) -> Verdict:
    check = Check(Runner(old), Runner(new), given, may_adapt(old, [step for _, step in steps]))
    if not (check.differs and steps):
        return check.verdict()
    with np.errstate(all="ignore"):
        if check.fault is None:
            place = _first_to_break(check, [step for _, step in steps])
            verdict = check.verdict()
        else:
            place, verdict = _bisect(check, *check.fault, [step for _, step in steps])
    number, step = steps[place]
    cause = f"{printable(step.name)} (steps[{number}])"
    if step.kind == "exact":
        blame = f"The pass {cause} is to blame: {printable(step.reason, 200).rstrip('.')}."
    else:
        blame = f"The pass {cause} changed them, as {_KINDS.get(step.kind, 'such a step')} may."
    return replace(verdict, step=step, notes=(blame, *verdict.notes))


_KINDS = {"lossy": "a lossy pass", "interface": "a pass that alters the interface"}


def _first_to_break(check: Check, steps: Sequence[Step]) -> int:
    """The first step after which the graph is invalid, or has another interface."""
    old, test = check.old.graph, new_problem if check.problem else interface_changes
    last = len(steps) - 1
    return bisect.bisect_left(range(last), True, key=lambda i: bool(test(old, steps[i].after)))


def _bisect(
    check: Check, trial: Trial, outcome: Outcome, steps: Sequence[Step]
) -> tuple[int, Verdict]:
    """Halve the steps, with the one sample that showed the fault: a run for each halving."""
    low, high, guilty = 0, len(steps) - 1, check.new
    while low < high:
        middle = (low + high) // 2
        report("Looking for the step to blame", 1 - (high - low) / len(steps))
        runner = Runner(steps[middle].after)
        trial = _sharing_streams(trial, runner)
        if (found := trial.compare_with(runner)).status == "differs":
            high, outcome, guilty = middle, found, runner
        else:
            low = middle + 1
    if node := wrong_node(steps[low], trial.sample_for(steps[low].before)):
        return low, check.explain(trial, outcome, guilty, node)
    # Against the graph just before it, the step's own change is all that there is to find.
    before = Runner(steps[low].before)
    share_streams(before, guilty)
    try:
        close = Trial(before, trial.sample_for(before.graph), trial.adapt)
    except WorkbenchError:
        close = _sharing_streams(trial, guilty)
    return low, replace(check.explain(close, outcome, guilty), inputs=dict(trial.sample.feeds))


def _sharing_streams(trial: Trial, new: Runner) -> Trial:
    streams = trial.old.streams
    share_streams(trial.old, new)
    return trial if streams == trial.old.streams else Trial(trial.old, trial.sample, trial.adapt)


def _carried(given: Given, source: Graph, graph: Graph) -> Given:
    """Feeds for `source` as feeds for a later graph; none if they no longer fit."""
    names = {a.name: b.name for a, b in pair_ports(source.inputs, graph.inputs)}
    renamed = [{names[name]: x for name, x in feeds.items() if name in names} for feeds in given]
    return fitting_feeds(graph, renamed)
