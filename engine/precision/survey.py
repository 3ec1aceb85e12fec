"""A run of the float32 graph on each sample, to see how large and how small its values get."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checks.runs import Probe, Runner
from ..checks.tolerance import peak_of, root_mean_square
from ..ir.graph import Graph, Node, Value, all_nodes
from ..sampling.sampler import Sample, Sampler
from ..shapes.constraints import separate_sizes

NO_INPUTS = "No inputs were given, and seeded ones may hide what real ones do."
_ENTRIES_FOR_MEAN = 1 << 16


def samples_for(graph: Graph, given: Sequence[Mapping[str, Any]]) -> list[Sample]:
    """The user's inputs, completed where need be. Without any, seeded ones."""
    sampler = Sampler(separate_sizes(graph))
    return list(sampler.given(given) if given else sampler.ordinary())


class Extent(NamedTuple):
    """What a value held, over all the samples."""

    peak: float = 0.0  # of its finite entries
    typical: float = 0.0  # its largest root mean square
    is_mask: bool = False  # several integers, each 0 or 1


class Survey(Probe):
    def __init__(self, graph: Graph, samples: Sequence[Sample]) -> None:
        self.graph, self.samples = graph, samples
        self.reached: set[Node] = set()
        self._extents: dict[Value, Extent] = {}
        self._computed = {v for node in all_nodes(graph) if not node.bodies for v in node.outputs}
        self._outputs_seen = 0  # of the node in hand
        runner = Runner(graph)
        self.outputs = [runner.run(sample, self).outputs for sample in samples]

    def __getitem__(self, value: Value) -> Extent:
        return self._extents.get(value, Extent())

    def before(self, node: Node, inputs: list[Any]) -> None:
        self.reached.add(node)
        self._outputs_seen = 0
        for value, x in zip(node.inputs, inputs, strict=False):
            is_seen = value in (self._extents if value.is_constant else self._computed)
            if not is_seen:
                self._note(value, x)

    def after(self, node: Node, result: Any) -> Any:
        for value in node.outputs[self._outputs_seen :][:1]:
            self._note(value, result)
        self._outputs_seen += 1
        return result

    def _note(self, value: Value, x: Any) -> None:
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "fiu" or not x.size:
            return
        peak, some = peak_of(x), x.ravel()[:: x.size // _ENTRIES_FOR_MEAN | 1]
        now = Extent(peak, root_mean_square(some), x.dtype.kind != "f" and x.size > 2 and peak == 1)
        was = self._extents.get(value, now)
        peak, typical = map(max, was[:2], now[:2])
        self._extents[value] = Extent(peak, typical, was.is_mask and now.is_mask)
