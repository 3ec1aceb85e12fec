"""How many samples a check chooses to run. `executor/allowance.py` has the hard limits.

Work is estimated from the graph's shapes and never timed, so that one pair of graphs gets the same
samples on every machine. Its unit is about a second of one core.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..costs import Workload, work_of
from ..ir.graph import Graph

_LIGHT = 0.005  # a run this cheap can be made for each single boundary
_HEAVY = 0.25
USUAL_WORK = 3.0  # what any check may do
_MOST_RUNS = 4  # times its cost, for a sample with all its noisy runs
_LEAST_SAMPLES = 3  # and that a large model gets all the same


class Budget:
    """A sample costs a run of each of two graphs, which are taken to be alike."""

    def __init__(self, graph: Graph, least: float) -> None:
        self._workload = Workload(graph)
        self._costs: dict[frozenset[tuple[str, int]], float] = {}
        smallest = self.cost({})
        self.is_light, self.is_heavy = smallest < 2 * _LIGHT, smallest > 2 * _HEAVY
        self.left = max(least, _LEAST_SAMPLES * smallest)

    def cost(self, sizes: Mapping[str, int]) -> float:
        """A symbol that is left out counts as 1."""
        key = frozenset(sizes.items())
        if key not in self._costs:
            self._costs[key] = 2 * work_of(*self._workload.at(sizes))
        return self._costs[key]

    def allows(self, sizes: Mapping[str, int], share: float = 1.0) -> bool:
        cost = self.cost(sizes)
        return cost <= self.left * share or math.isclose(cost, self.left * share)

    def spend(self, sizes: Mapping[str, int], metered: float = 0.0) -> None:
        """Shapes don't tell how often a loop turns, so the `metered` work may be far more."""
        cost = self.cost(sizes)
        self.left -= cost + max(metered - _MOST_RUNS * cost, 0)
