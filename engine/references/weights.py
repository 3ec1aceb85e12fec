"""Whether a graph holds a module's weights, though transposed, split or merged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from ..checks.tolerance import is_inexact, widened
from ..ir.graph import Graph, all_nodes, all_values
from ..ir.tensor import Tensor
from ..ir.traits import is_quantised
from ..ir.types import Array, is_float
from .eager import Result, Weight
from .nesting import as_numpy


class GraphWeights:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._is_quantised = any(map(is_quantised, all_nodes(graph)))
        self._held: dict[str, bool] = {}

    def lacking(self, results: Iterable[Result]) -> list[Weight]:
        """Of the weights that these were made with. Quantising leaves none to recognise."""
        if self._is_quantised:
            return []
        weights = {weight.name: weight for result in results for weight in result.weights}
        for name, weight in weights.items():
            if name not in self._held:
                self._held[name] = self._holds(name, as_numpy(weight.tensor))
        return [weight for name, weight in weights.items() if not self._held[name]]

    def _holds(self, name: str, weight: Array) -> bool:
        if not (is_inexact(weight) and weight.size):
            return True
        entries = widened(weight).ravel()
        namesakes = [
            x for n, x in self._tensors if f".{n}".endswith(f".{name}") and x.size == weight.size
        ]
        if namesakes:
            return any(_has_all([x.array()], entries) for x in namesakes)
        if (entries == 0).all() or (entries == 1).all():
            return True  # an optimiser drops what changes nothing
        probes = entries[:: max(entries.size // 8, 1)]
        sizes = (
            x for _, x in self._tensors if x.size % weight.size == 0 or weight.size % x.size == 0
        )
        arrays = (x.array(keep=False) for x in sizes)
        return _has_all([x for x in arrays if np.isin(x, probes.astype(x.dtype)).any()], entries)

    def of_size(self, size: int) -> Iterator[Array]:
        return (tensor.array(keep=False) for _, tensor in self._tensors if tensor.size == size)

    @cached_property
    def _tensors(self) -> list[tuple[str, Tensor]]:
        held = (
            (v.name, v.tensor or v.default) for v in all_values(self._graph) if is_float(v.dtype)
        )
        return [(name, tensor) for name, tensor in held if tensor is not None and tensor.size]


def _has_all(arrays: list[Array], entries: Array) -> bool:
    found = np.zeros(entries.size, bool)
    for x in arrays:
        held, wanted = np.sort(widened(x).ravel()), widened(entries.astype(x.dtype))
        wanted = wanted[order := np.argsort(wanted)]
        found[order] |= held[np.searchsorted(held, wanted).clip(max=held.size - 1)] == wanted
    return bool(found.all())
