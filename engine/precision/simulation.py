"""Trying a choice of precisions without building it: the float32 graph is run, with rounding."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..checks.accuracy import worst_error
from ..checks.runs import Probe, Runner
from ..ir.graph import Node, Value
from ..ir.types import Array, DType
from ..support.errors import WorkbenchError
from .survey import Survey


class Simulation(Probe):
    """`slots` says which inputs of a node would be narrow if it were.

    `stored` are the weights that are rounded, or not, for all their readers at once.
    """

    def __init__(
        self,
        survey: Survey,
        dtype: DType,
        slots: Mapping[Node, Sequence[bool]],
        stored: Collection[Value],
    ) -> None:
        self._survey, self._dtype, self._slots, self._stored = survey, dtype, slots, set(stored)
        self._runner = Runner(survey.graph)
        self._rounded_weights: dict[Value, Array] = {}
        self._nodes: set[Node] = set()
        self._weights: set[Value] = set()
        self._results: set[Value] = set()  # of the narrow nodes, so rounded already

    def error(self, nodes: Collection[Node] = (), weights: Collection[Value] = ()) -> float:
        """The worst relative error of the outputs, when these nodes and weights are narrow."""
        self._nodes, self._weights = set(nodes), set(weights)
        self._results = {value for node in nodes for value in node.outputs}
        try:
            runs = [self._runner.run(sample, self).outputs for sample in self._survey.samples]
        except WorkbenchError:  # rounding has moved an index or a size
            return math.inf
        with np.errstate(all="ignore"):
            return max(map(worst_error, self._survey.outputs, runs))

    def before(self, node: Node, inputs: list[Any]) -> None:
        slots = self._slots[node] if node in self._nodes else ()
        for slot, value in enumerate(node.inputs):
            if value in self._weights:
                if value not in self._rounded_weights:
                    self._rounded_weights[value] = self._rounded(inputs[slot])
                inputs[slot] = self._rounded_weights[value]
            elif slots and slots[slot] and value not in self._stored and value not in self._results:
                inputs[slot] = self._rounded(inputs[slot])

    def after(self, node: Node, result: Any) -> Any:
        return self._rounded(result) if node in self._nodes else result

    def _rounded(self, x: Any) -> Any:
        is_wide = isinstance(x, np.ndarray) and x.dtype == np.float32
        return x.astype(self._dtype).astype(np.float32) if is_wide else x
