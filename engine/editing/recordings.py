"""The steps that made a graph, for whoever wants to replay them."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from ..ir.graph import Graph
from .step import Step

_STEPS: WeakKeyDictionary[Graph, Sequence[Step]] = WeakKeyDictionary()


def remember(graph: Graph, steps: Sequence[Step]) -> None:
    """`graph` must not be one that a step holds, or it would never be freed."""
    _STEPS[graph] = tuple(steps)


def steps_of(graph: Graph) -> Sequence[Step]:
    """One step for each builder call or gradient rule that made `graph`; none for other graphs."""
    return _STEPS.get(graph, ())
