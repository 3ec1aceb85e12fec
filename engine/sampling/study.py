"""What is worked out once for all the draws from one graph, and what one draw asks for."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from ..ir.dims import Dim, Symbolic
from ..ir.graph import Graph, Value
from ..shapes.constraints import separate_sizes
from ..shapes.infer import retype_graph
from ..shapes.refinement import with_type
from .probe import Fit
from .selectors import find_selectors, pick
from .sizes import Goals, Request, Sizer, with_ranks
from .uses import INDEX_SLOTS, SIZE_SLOTS, Flow

_CASES_KEPT = 16


class Case:
    """A graph for one value of each selector, so that it is known which branches are taken."""

    def __init__(self, graph: Graph, flow: Flow) -> None:
        self.graph, self.flow = graph, flow
        self.steering = flow.reaching(SIZE_SLOTS)
        self.indexing = flow.reaching(INDEX_SLOTS)
        self.sizer = Sizer(graph)


class Choice(NamedTuple):
    selected: dict[str, int]
    case: Case
    fit: Fit


class Study:
    def __init__(self, graph: Graph) -> None:
        # A copy, since the cache would never free a key that its value holds.
        self.graph = replace(with_ranks(graph))
        self.flow = Flow(self.graph)
        self.selectors = find_selectors(self.graph, self.flow)
        self._cases = LRUCache[tuple[tuple[str, int], ...], Case](_CASES_KEPT)
        self._lock = threading.Lock()

    def choose(self, request: Request, feeds: Mapping[str, Any]) -> Choice:
        """The seed's pick for the selectors, unless only another suits the sizes that are given."""
        seeds = range(request.seed, request.seed + (_CASES_KEPT if request.fixed else 1))
        failed: list[Choice] = []
        for selected in (self._selection(seed, feeds) for seed in seeds):
            if all(selected != choice.selected for choice in failed):
                case = self._case(selected)
                choice = Choice(selected, case, case.sizer.choose(request))
                if choice.fit.is_whole:
                    return choice
                failed.append(choice)
        return failed[0]

    def _selection(self, seed: int, feeds: Mapping[str, Any]) -> dict[str, int]:
        """The value of each selector: as it is fed, or else as the seed picks."""
        selected = {}
        for turn, (value, choices) in enumerate(self.selectors.items()):
            entries = np.ravel(feeds.get(value.name, choices[pick(seed, turn, len(choices))]))
            if entries.size == 1:
                selected[value.name] = int(entries[0])
        return selected

    def _case(self, selected: Mapping[str, int]) -> Case:
        with self._lock:
            if (key := tuple(selected.items())) not in self._cases:
                self._cases[key] = self._new_case(selected)
            return self._cases[key]

    def _new_case(self, selected: Mapping[str, int]) -> Case:
        if not selected:
            return Case(self.graph, self.flow)
        known = {
            value: replace(value, type=value.type._replace(data=(selected[value.name],)))
            for value in self.selectors
            if value.name in selected
        }
        graph = retype_graph(self.graph, known, self.graph.header)
        return Case(graph, Flow(graph))


_studies: WeakKeyDictionary[Graph, Study] = WeakKeyDictionary()


def study_of(graph: Graph, feeds: Mapping[str, Any]) -> Study:
    """Made once, unless a feed settles the rank of an input."""
    separated = separate_sizes(graph)
    ranked = {
        value: with_type(value, value.type._replace(dims=(None,) * np.ndim(feeds[value.name])))
        for value in separated.inputs
        if value.name in feeds and value.dims is None and not value.type.container
    }
    if ranked:
        return Study(retype_graph(separated, ranked, graph.header))
    return _studies.get(graph) or _studies.setdefault(graph, Study(separated))


def fixed_sizes(
    inputs: Sequence[Value], feeds: Mapping[str, Any], names: Mapping[str, int]
) -> Goals:
    """The sizes of the feeds, those asked for by name, and those of the defaults, in that order."""
    fed = _sizes({v: np.shape(feeds[v.name]) for v in inputs if v.name in feeds and v.dims})
    defaults = _sizes({v: v.default.shape for v in inputs if v.default and v.name not in feeds})
    # The other axes of that name follow the first, unless the graph needs them to differ.
    first = {
        str(d): d for v in reversed(inputs) for d in (v.dims or ())[::-1] if isinstance(d, str)
    }
    return [*fed, *((first[name], int(n)) for name, n in names.items() if name in first), *defaults]


def _sizes(shapes: Mapping[Value, Sequence[int]]) -> Goals:
    """Of two sizes for one symbol, the one that is not 1 comes first: the other is broadcast."""
    pairs = (p for v, shape in shapes.items() for p in zip(v.dims or (), shape, strict=False))
    return sorted(((d, n) for d, n in pairs if isinstance(d, Symbolic)), key=lambda p: p[1] == 1)


def wished_sizes(inputs: Sequence[Value], axes: Mapping[tuple[str, int], int]) -> Goals:
    shapes = {value.name: value.dims or () for value in inputs}
    wishes: dict[Dim, int] = {}
    for (name, axis), size in axes.items():
        shape = shapes.get(name, ())
        if -len(shape) <= axis < len(shape) and isinstance(dim := shape[axis], Symbolic):
            wishes[dim] = max(int(size), wishes.get(dim, 0))
    return list(wishes.items())
