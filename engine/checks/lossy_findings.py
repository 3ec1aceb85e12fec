"""The verdict on a graph that was meant to approximate: how wrong it is in the end, and where."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..ir.graph import Node
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError, quote
from .accuracy import error_text, worst_error
from .damage import find_damage
from .error_bound import ErrorBound, loses_precision
from .locate import Locator
from .measurement import Reading
from .runs import Runner, WideRunner
from .tolerance import mismatch
from .trial import Trial
from .verdict import Verdict

_MODEST = 0.1  # an error that someone might accept
_IN_FLOAT32 = (
    "onnxruntime computes much of it in float32, where our executor rounds at each node, "
    "as a GPU would."
)


def with_final_error(verdict: Verdict, reading: Reading, bound: ErrorBound | None) -> Verdict:
    """The same verdict, led by the error of the worst output."""
    error, name = reading.worst()
    lead = f"The outputs differ: the relative error of {quote(name)} is {error_text(error)}"
    lead += f" on {reading.sample.title}"
    if math.isinf(error) and (text := mismatch(*reading.outputs[name])):
        lead += f", where it {text}"
    elif bound is not None and error > bound.limit:
        lead += f", and the tolerance is {bound.limit:g}"
    hint = ["Without `tolerance`, only rounding is allowed."] * (not bound and error < _MODEST)
    return replace(verdict, finding=f"{lead}.", notes=(*verdict.notes, *hint))


def damage_verdict(old: Runner, new: Runner, sample: Sample, adapt: bool) -> Verdict | None:
    """A verdict that names the node, and still lacks its finding. None if no node stands out."""
    try:
        with np.errstate(all="ignore"):
            trial, notes = Trial(old, sample, adapt), list[str]()
            if old.backend != new.backend and loses_precision(old, new):
                if (sides := _against_float32(trial, new)) is None:
                    return None
                (trial, new), notes = sides, [_IN_FLOAT32]
            if (damage := find_damage(locator := Locator(trial, new))) is None:
                return None
            errors = _errors_with(locator, damage.node)
    except WorkbenchError:
        return None
    told = Verdict("differs", "", node=damage.node, notes=(damage.sentence, *notes), is_lossy=True)
    return replace(told, inputs=dict(sample.feeds), measure=errors.copy, plotted=True)


def _errors_with(locator: Locator, node: Node) -> list[tuple[Node, float]]:
    """A node that gives codes has no error of its own, so it gets that of the next that has."""
    errors, reached = locator.errors(), set(node.outputs)
    known = dict(errors)
    for later in locator.nodes if node not in known else ():
        if not reached.isdisjoint(later.reads):
            reached.update(later.outputs)
            if later in known:
                errors.insert(list(known).index(later), (node, known[later]))
                break
    return errors


def _against_float32(trial: Trial, new: Runner) -> tuple[Trial, Runner] | None:
    """Run node by node, onnxruntime would round as we do. So float32 stands in for its whole run.

    None if that is not what it does.
    """
    runs = [(trial.old, trial.sample), (new, trial.sample_for(new.graph))]
    (ours, sample), theirs = sorted(runs, key=lambda run: run[0].backend != "numpy")
    expected = theirs[0].run(theirs[1]).outputs
    wide = Trial(WideRunner(ours.graph), sample)
    gaps = (worst_error(expected, run.outputs) for run in (wide.expected, ours.run(sample)))
    return (wide, ours) if next(gaps) < next(gaps) / 2 else None
