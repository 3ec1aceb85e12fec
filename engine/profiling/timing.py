"""Steady times: the medians of repeated runs, after one that warms up."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..checks.runs import Runner
from ..executor.plan import numpy_settings
from ..ir.graph import Graph, Node
from ..sampling.sampler import Sample
from ..support.gc_pause import without_garbage_collection
from ..support.progress import report

K = TypeVar("K", bound=Hashable)

_FEWEST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 5, 50, 1.0


class Times(NamedTuple):
    seconds: Mapping[Node, float]  # a node with bodies has only what is not theirs
    run: Callable[[], object]  # one more whole run, with no profiler watching
    kernels: Mapping[Node, str] = {}  # the op of the kernel that each node ran in
    elsewhere: float = 0.0  # the time of kernels that no node is known for


def repeats(most: int = _MOST_RUNS) -> Iterator[int]:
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


def whole_runs(runs: Sequence[Callable[[], object]]) -> list[float]:
    """They take turns, so that the machine's other work slows all alike."""

    def timed(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return list(medians(dict(enumerate(map(timed, runs))) for _ in repeats()).values())


def numpy_times(graph: Graph, feeds: Mapping[str, Any]) -> Times:
    runner, sample = Runner(graph), Sample(feeds, "", max_iterations=2**62)

    def one_run() -> dict[Node, float]:
        seconds: dict[Node, float] = defaultdict(float)
        with numpy_settings(), without_garbage_collection():
            for ran in runner.walk(sample):
                seconds[ran.node] += ran.seconds
        return {node: _own_time(node, seconds) for node in seconds}

    def whole_run() -> None:
        with numpy_settings():
            runner.run(sample)

    one_run()
    return Times(medians(one_run() for _ in repeats()), whole_run)


def _own_time(node: Node, seconds: Mapping[Node, float]) -> float:
    inner = (seconds.get(n, 0.0) for body in node.bodies.values() for n in body.nodes)
    return max(seconds[node] - sum(inner), 0.0)
