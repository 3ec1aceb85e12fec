"""Steady times: the medians of repeated runs, after one that warms up."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ..checks.runs import Runner
from ..executor.plan import numpy_settings
from ..ir.graph import Graph, Node
from ..sampling.sampler import Sample
from ..support.gc_pause import without_garbage_collection
from ..support.progress import report

K = TypeVar("K", bound=Hashable)

_FEWEST_RUNS, MOST_RUNS, _ENOUGH_SECONDS = 5, 50, 1.0


class Times(NamedTuple):
    seconds: Mapping[Node, float]  # a node with bodies has only what is not theirs
    kernels: Mapping[Node, str] = {}  # the op of the kernel that each node ran in
    elsewhere: float = 0.0  # the time of kernels that no node is known for


class Profiler(Protocol):
    most_runs: int

    def profiled_run(self) -> None: ...

    def times(self) -> Times:
        """It ends the profiling. The first run only warms up."""

    def plain_run(self) -> None: ...


def times_of(profilers: Sequence[Profiler]) -> list[Times]:
    """They take turns, so that the machine's other work slows all alike."""
    for _ in itertools.chain([0], repeats(min(each.most_runs for each in profilers))):
        for each in profilers:
            each.profiled_run()
    return [each.times() for each in profilers]


def repeats(most: int = MOST_RUNS) -> Iterator[int]:
    """Goes on until there have been enough runs, or enough time."""
    start = time.perf_counter()
    for number in range(max(most, _FEWEST_RUNS)):
        if number >= _FEWEST_RUNS and time.perf_counter() - start > _ENOUGH_SECONDS:
            return
        report(f"Timing run {number + 1}")
        yield number


def medians(runs: Iterable[Mapping[K, float]]) -> dict[K, float]:
    found: dict[K, list[float]] = defaultdict(list)
    for run in runs:
        for key, seconds in run.items():
            found[key].append(seconds)
    return {key: statistics.median(times) for key, times in found.items()}


def whole_runs(profilers: Sequence[Profiler]) -> list[float]:
    def timed(profiler: Profiler) -> float:
        start = time.perf_counter()
        profiler.plain_run()
        return time.perf_counter() - start

    return list(medians(dict(enumerate(map(timed, profilers))) for _ in repeats()).values())


class NumpyProfiler:
    most_runs = MOST_RUNS

    def __init__(self, graph: Graph, feeds: Mapping[str, Any]) -> None:
        self._runner, self._sample = Runner(graph), Sample(feeds, "", max_iterations=2**62)
        self._runs: list[dict[Node, float]] = []

    def profiled_run(self) -> None:
        seconds: dict[Node, float] = defaultdict(float)
        with numpy_settings(), without_garbage_collection():
            for ran in self._runner.walk(self._sample):
                seconds[ran.node] += ran.seconds
        self._runs.append({node: _own_time(node, seconds) for node in seconds})

    def times(self) -> Times:
        return Times(medians(self._runs[1:]))

    def plain_run(self) -> None:
        with numpy_settings():
            self._runner.run(self._sample)


def _own_time(node: Node, seconds: Mapping[Node, float]) -> float:
    inner = (seconds.get(n, 0.0) for body in node.bodies.values() for n in body.nodes)
    return max(seconds[node] - sum(inner), 0.0)
