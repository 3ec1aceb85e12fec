"""How much a check may run.

Work is estimated from the graph's shapes and never timed, so that one pair of graphs gets the same
samples on every machine. Its unit is about a second of one core.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..costs import Workload
from ..ir.graph import Graph

_PER_NODE, _PER_ENTRY, _PER_FLOP = 1.5e-5, 6e-10, 2.5e-11
_LIGHT = 0.005  # a run this cheap can be made for each single boundary
_HEAVY = 0.25
USUAL_WORK = 3.0  # what any check may do
_LEAST_SAMPLES = 3  # and that a large model gets all the same


def work_of(workload: Workload, sizes: Mapping[str, int]) -> float:
    nodes, entries, flops = workload.at(sizes)
    return nodes * _PER_NODE + entries * _PER_ENTRY + flops * _PER_FLOP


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
            self._costs[key] = 2 * work_of(self._workload, sizes)
        return self._costs[key]

    def allows(self, sizes: Mapping[str, int], share: float = 1.0) -> bool:
        cost = self.cost(sizes)
        return cost <= self.left * share or math.isclose(cost, self.left * share)

    def spend(self, sizes: Mapping[str, int]) -> None:
        self.left -= self.cost(sizes)
