"""Samples tried on two graphs, one after another, and how each came out."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..executor.allowance import OverBudget
from ..ir.graph import Value
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError
from .error_bound import ErrorBound
from .runs import Body, Runner, is_unsupported
from .trial import Outcome, OutcomeKind, Place, Trial, share_streams

_TRIALS_KEPT = 4


class Series:
    """It ends with the first sample that tells the graphs apart.

    With `shares_noise`, what one sample shows of the rounding is believed for the next.
    """

    def __init__(
        self,
        old: Runner,
        new: Runner,
        adapt: bool = False,
        shares_noise: bool = False,
        bound: ErrorBound | None = None,
    ) -> None:
        self.old, self.new, self.adapt, self.bound = old, new, adapt, bound
        self.fault: tuple[Trial, Outcome] | None = None
        self.agreed: list[tuple[Sample, Outcome]] = []
        self.skipped: list[tuple[Sample, Outcome]] = []  # they said nothing
        self.trials: list[Trial] = []  # the first few that agreed on usual inputs
        self.finite = [0.0] * len(old.graph.outputs)  # the best share that each output had
        self.entered: set[tuple[int, str]] = set()  # bodies, by their node's id and their name
        self._usual: dict[Place, float] | None = {} if shares_noise else None
        share_streams(old, new)

    def run(self, samples: Iterable[Sample]) -> Series:
        with np.errstate(all="ignore"):
            for sample in samples:
                try:
                    self._try(sample)
                except OverBudget as error:
                    why = f"the original is too costly to run. {error}"
                    self.skip(sample, why, OutcomeKind.OVER_BUDGET)
                if self.fault is not None:
                    break
        return self

    def skip(self, sample: Sample, why: str, kind: OutcomeKind = OutcomeKind.UNSUITED) -> None:
        self.skipped.append((sample, Outcome(kind, why.rstrip("."))))

    def has_entered(self, bodies: Iterable[Body]) -> bool:
        return all((node.id, name) in self.entered for node, name in bodies)

    def vacuous(self) -> list[Value]:
        """The outputs that were always NaN, infinite or empty."""
        shares = zip(self.old.graph.outputs, self.finite, strict=True)
        return [value for value, share in shares if not share]

    def noisy(self) -> list[Value]:
        """The outputs that were nothing but rounding error, on some usual inputs."""
        found = {v for sample, outcome in self.agreed if not sample.extreme for v in outcome.noisy}
        return [value for value in self.old.graph.outputs if value in found]

    def _try(self, sample: Sample) -> None:
        try:
            trial = Trial(self.old, sample, self.adapt, self._usual, self.bound)
        except OverBudget:
            raise
        except WorkbenchError as error:
            kind = OutcomeKind.UNSUPPORTED if is_unsupported(error) else OutcomeKind.UNSUITED
            self.skip(sample, f"the original cannot be run. {error}", kind)
            return
        outcome, shares = trial.compare_with(self.new), trial.finite_shares()
        if outcome.status == "differs" and sample.extreme and trial.overflows():
            self.skip(sample, "the original overflows")  # we asked too much of it
        elif outcome.status == "differs":
            self.fault = trial, outcome
        elif outcome.status == "unchecked":
            self.skipped.append((sample, outcome))
        elif not any(shares):
            self.skip(sample, "the outputs are all NaN, infinite or empty", OutcomeKind.VACUOUS)
        else:
            self.agreed.append((sample, outcome))
            self.finite = list(map(max, self.finite, shares))
            self.entered.update((node.id, name) for node, name in outcome.entered)
            if not sample.extreme and len(self.trials) < _TRIALS_KEPT:
                self.trials.append(trial)
