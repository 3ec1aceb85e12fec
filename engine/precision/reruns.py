"""The error of many variants of one graph, each run only from where it differs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..checks.accuracy import worst_error
from ..checks.pairing import pair_ports
from ..checks.runs import Runner
from ..checks.trial import Trial
from ..ir.graph import Graph, Value


class Reruns:
    """Ask in running order: each variant then starts from the values kept for the one before."""

    def __init__(self, trials: Sequence[Trial], base: Graph) -> None:
        self._trials, self._base, self._nodes = trials, Runner(base), set(base.nodes)
        self._kept: list[dict[Value, Any]] = [{} for _ in trials]

    def error(self, variant: Graph) -> float:
        """The relative error of the worst output, on the worst sample."""
        runner, start, errors = Runner(variant), self._unchanged(variant), []
        for place, trial in enumerate(self._trials):
            sample = trial.sample_for(variant)
            values = self._base.run(sample, wanted=start, known=self._kept[place]).outputs
            known = self._kept[place] = dict(zip(start, values, strict=True))
            actual = dict(
                zip(variant.outputs, runner.run(sample, known=known).outputs, strict=True)
            )
            old = trial.old.graph.outputs
            expected = dict(zip(old, trial.expected.outputs, strict=True))
            pairs = pair_ports(old, variant.outputs)
            with np.errstate(all="ignore"):
                errors.append(
                    worst_error((expected[a] for a, _ in pairs), (actual[b] for _, b in pairs))
                )
        return max(errors)

    def _unchanged(self, variant: Graph) -> list[Value]:
        """The values of the base graph from which all that has changed can be computed."""
        same, changed, read = set[Value](), set[Value](), list(variant.outputs)
        for node in variant.nodes:
            if node in self._nodes and changed.isdisjoint(node.reads):
                same.update(node.outputs)
            else:
                changed.update(node.outputs)
                read += node.reads
        return [value for value in dict.fromkeys(read) if value in same and not value.is_constant]
