"""Timing, peak memory and tables, for every benchmark."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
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
