"""Timing, peak memory, node counts, onnxruntime's outputs and tables, for every benchmark."""

from __future__ import annotations

import multiprocessing
import signal
import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    result: Any
    peak_mb: float


def best_time(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def cpu_time(work: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time of several runs, in seconds."""
    return min(timeit.repeat(work, "gc.enable()", time.process_time, repeats, number=1))


def least_cpu_times(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """They run in turns, so that the machine's moods hit all alike."""
    rounds = [[cpu_time(work) for work in works] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def relative_error(got: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest expected entry."""
    return float(abs(got - expected).max() / abs(expected).max())


def timed_session(path: Path) -> Any:
    """An onnxruntime session as users would have it, but on one thread."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(str(path), options)


def onnxruntime_outputs(model: Any, given: Mapping[str, Any]) -> list[Any] | None:
    """Run a ModelProto as it is written. None if onnxruntime refuses it or the inputs."""
    import onnxruntime as ort  # here, to keep it out of other topics' peak memory

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = ort.InferenceSession(model.SerializeToString(), options)
        return list(session.run(None, dict(given)))
    except Exception:
        return None


def count_nodes(model: Any) -> int:
    """A ModelProto's nodes, in all subgraphs and functions, without Constant."""

    def count(nodes: Iterable[Any]) -> int:
        return sum(
            (node.op_type != "Constant") + sum(count(a.g.node) for a in node.attribute)
            for node in nodes
        )

    return count(model.graph.node) + sum(count(function.node) for function in model.functions)


def in_fresh_process(work: Callable[..., Any], *args: object) -> Measured:
    """Call a module-level function in a new interpreter, and read that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *args).result()


def _measured(work: Callable[..., Any], *args: object) -> Measured:
    result = work(*args)
    # getrusage would report the parent's peak, which survives exec.
    status = Path("/proc/self/status").read_text()
    return Measured(result, int(status.split("VmHWM:")[1].split()[0]) / 1024)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    """Raises TimeoutError in a peer that does not end."""

    def stop(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
