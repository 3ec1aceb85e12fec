"""One run of a graph, against which the arrays of another runtime are held."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..checks.accuracy import output_error
from ..checks.error_bound import has_small_floats
from ..checks.rounding import Discontinuities, Perturb
from ..checks.runs import Probe, Runner
from ..checks.tolerance import (
    beyond_rounding,
    gap,
    is_inexact,
    mismatch,
    moved_specials,
    parts,
    typical_size,
    widened,
    worst_entry,
)
from ..checks.trial import COARSE_LIMIT, ROUNDING_LIMIT
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.traits import is_quantised
from ..ir.types import Array
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError, plural

# Two libraries' kernels for one op differ by about this share of a typical entry.
_KERNEL_GAP = 5e-7
_SLIGHT = 1e-5  # a relative error that is taken for rounding without a noisy run
_INTERPOLATING_OPS, _PLACE_ERROR = ("GridSample", "Resize", "RoiAlign", "Upsample"), 1.2e-7
_NOISY_RUNS, _RUNS_FOR_FLIPS = 2, 6


class Swamped(Exception):
    """The graph's own rounding moves a value so far that nothing can be said of it."""


class GraphRun:
    """Raises a WorkbenchError if the graph cannot run the sample."""

    def __init__(self, runner: Runner, sample: Sample, wanted: Sequence[Value]) -> None:
        self._graph, self._sample = runner.graph, for_graph(sample, runner.graph)
        self._wanted = None if tuple(wanted) == runner.graph.outputs else wanted
        results = runner.run(self._sample, wanted=self._wanted).outputs
        self.values = dict(zip(wanted, results, strict=True))
        self._noisy: list[dict[Value, Any]] = []

    def difference(self, value: Value, expected: Any) -> str | None:
        """What rounding does not explain, as the rest of a sentence about the graph's value."""
        theirs, ours = parts(expected), parts(self.values[value])
        if len(theirs) != len(ours):
            return f"holds {plural(len(ours), 'tensor')}, not {len(theirs)}"
        pairs = enumerate(zip(theirs, ours, strict=True))
        found = (self._difference(alike(a, b), b, value, part) for part, (a, b) in pairs)
        return next(filter(None, found), None)

    def _difference(self, expected: Array, actual: Array, value: Value, part: int) -> str | None:
        are_floats = is_inexact(expected) and is_inexact(actual)
        text = mismatch(expected.astype(actual.dtype) if are_floats else expected, actual)
        if text is None:
            return self._beyond_rounding(expected, actual, value, part) if are_floats else None
        noisy = self._moved(value, part) if expected.shape == actual.shape else ()
        if any(_may_have_flipped(expected, actual, moved) for moved in noisy):
            raise Swamped
        return text

    def _beyond_rounding(
        self, expected: Array, actual: Array, value: Value, part: int
    ) -> str | None:
        error = output_error(expected, actual)
        noise = np.full(np.atleast_1d(actual).shape, typical_size(actual))
        if (
            error <= self._slight
            and beyond_rounding(expected, actual, self._slight * noise) is None
        ):
            return None
        noise *= _KERNEL_GAP
        for moved in self._moved(value, part):
            if moved.shape != actual.shape:
                raise Swamped
            noise = np.maximum(noise, gap(actual, moved))
            is_explained = beyond_rounding(expected, actual, noise) is None
            if is_explained and error <= self._limit:
                return None
            if is_explained or output_error(actual, moved) > max(self._limit, error / 3):
                raise Swamped
        errors = beyond_rounding(expected, actual, noise)
        return None if errors is None else worst_entry(expected, actual, errors)

    def _moved(self, value: Value, part: int) -> Iterator[Array]:
        """The value in runs with more rounding. A near tie flips in only some of them."""
        runner, jumps = Runner(self._graph), Discontinuities()
        for seed in range(_RUNS_FOR_FLIPS):
            if seed == _NOISY_RUNS:
                with contextlib.suppress(WorkbenchError):
                    runner.run(self._sample, jumps, self._wanted)
                if not jumps.inputs:
                    return
            if seed == len(self._noisy):
                try:
                    run = runner.run(self._sample, more_rounding(seed), self._wanted)
                except WorkbenchError:
                    return
                self._noisy.append(dict(zip(self.values, run.outputs, strict=True)))
            yield from parts(self._noisy[seed][value])[part : part + 1]

    def has_ties(self) -> bool:
        """Whether a TopK meets equal entries, which PyTorch may take in any order."""
        ties = _Ties()
        if any(node.op == "TopK" for node in all_nodes(self._graph)):
            Runner(self._graph).run(self._sample, ties)
        return ties.happened

    @cached_property
    def _slight(self) -> float:
        """Interpolation works out its places in float32, so it loses digits along a long axis."""
        if not any(node.op in _INTERPOLATING_OPS for node in all_nodes(self._graph)):
            return _SLIGHT
        arrays = parts([*self._sample.feeds.values(), *self.values.values()])
        longest = max((size for x in arrays for size in x.shape), default=0)
        return min(max(_SLIGHT, longest * _PLACE_ERROR), ROUNDING_LIMIT)

    @cached_property
    def _limit(self) -> float:
        nodes = all_nodes(self._graph)
        is_coarse = any(has_small_floats(node) or is_quantised(node) for node in nodes)
        return COARSE_LIMIT if is_coarse else ROUNDING_LIMIT


class _Ties(Probe):
    happened = False

    def before(self, node: Node, inputs: list[Any]) -> None:
        if node.op == "TopK":
            given = node.attributes
            ordered = np.sort(np.moveaxis(widened(inputs[0]), given.get("axis", -1), -1))
            ordered = ordered[..., ::-1] if given.get("largest", 1) else ordered
            count = given["k"] if "k" in given else inputs[1].item()
            self.happened |= bool((np.diff(ordered[..., : count + 1]) == 0).any())


def more_rounding(seed: int) -> Perturb:
    """Nothing is aligned, so thresholds flip as they may in the other runtime."""
    return Perturb(Discontinuities(), seed, approximate=True)


def for_graph(sample: Sample, graph: Graph) -> Sample:
    """Without the arguments that the graph lacks."""
    names = {value.name for value in graph.inputs}
    return sample._replace(feeds={n: x for n, x in sample.feeds.items() if n in names})


def alike(expected: Any, actual: Any) -> Any:
    """In the graph's type, if the numbers stay. A coarser float keeps its own, and its rounding."""
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return expected
    if {expected.dtype.kind, actual.dtype.kind} & set("OUS"):
        return expected.astype(object) if expected.dtype.kind == "U" else expected
    if is_inexact(expected) and is_inexact(actual):
        is_wider = (
            expected.dtype.kind == actual.dtype.kind and expected.itemsize > actual.itemsize >= 4
        )
        return expected.astype(actual.dtype) if is_wider else expected
    converted = expected.astype(actual.dtype)
    return converted if np.array_equal(converted, expected) else expected


def _may_have_flipped(expected: Array, actual: Array, moved: Array) -> bool:
    """For labels, and for NaN and infinity: whether rounding alone changes about as many."""
    if moved.shape != actual.shape:
        return True
    if is_inexact(actual) and is_inexact(expected):
        return not np.any(moved_specials(expected, actual) & ~moved_specials(actual, moved))
    return bool(3 * np.count_nonzero(moved != actual) >= np.count_nonzero(expected != actual) > 0)
