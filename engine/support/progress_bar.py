"""A one-line progress bar for long work, in a terminal or a notebook cell."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

from .errors import printable
from .progress import Job, current_job

_QUIET_SECONDS = 1.0  # work that is done sooner shows nothing


@contextmanager
def shown_progress() -> Iterator[None]:
    """Draw what the work inside reports, unless a job already listens or nobody is watching."""
    stream = _watched_stream()
    if stream is None or current_job() is not None:
        yield
        return
    timing = {"delay": _QUIET_SECONDS, "mininterval": _QUIET_SECONDS / 10, "miniters": 0}
    look = {"leave": False, "ascii": ".#", "bar_format": "{desc}"}
    with _bar_type()(total=100, file=stream, **look, **timing) as bar:

        def draw(doing: str, fraction: float | None) -> None:
            bar.bar_format = "{desc}" if fraction is None else "[{bar:20}] {desc}"
            bar.set_description_str(printable(doing, 49), refresh=False)
            bar.update(round(100 * min(max(fraction or 0, 0), 1)) - bar.n)

        with Job(draw).running():
            yield


@cache
def _bar_type() -> Any:
    from tqdm import tqdm  # slow to import, and a script shows no bar

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # or it leaves a thread running

    # tqdm's own lock is multiprocessing's, and making one fixes the program's start method.
    Bar.set_lock(threading.RLock())
    return Bar


def _watched_stream() -> TextIO | None:
    # A notebook redraws a line on "\r" as a terminal does, but shows stderr as an error.
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr is not None and sys.stderr.isatty() else None
