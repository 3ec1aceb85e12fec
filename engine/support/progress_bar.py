"""A one-line progress bar for long work, in a terminal or a notebook cell."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from .errors import printable
from .progress import Job, current_job

_QUIET_SECONDS = 1.0  # work that is done sooner shows nothing
_REDRAW_SECONDS = 0.1
_CELLS = 20
_WIDTH = 72


@contextmanager
def shown_progress() -> Iterator[None]:
    """Draw what the work inside reports, unless a job already listens or nobody is watching."""
    stream = _watched_stream()
    if stream is None or current_job() is not None:
        yield
        return
    bar = _Bar(stream)
    try:
        with Job(bar.draw).running():
            yield
    finally:
        bar.erase()


def _watched_stream() -> TextIO | None:
    # A notebook redraws a line on "\r" as a terminal does, but shows stderr as an error.
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr is not None and sys.stderr.isatty() else None


class _Bar:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.due = time.monotonic() + _QUIET_SECONDS
        self.drawn = False

    def draw(self, doing: str, fraction: float | None) -> None:
        if time.monotonic() >= self.due:
            full = round(_CELLS * min(max(fraction or 0, 0), 1))
            bar = "" if fraction is None else f"[{'#' * full:.<{_CELLS}}] "
            self._write(f"\r{bar + printable(doing, _WIDTH - _CELLS - 3):{_WIDTH}}")
            self.due, self.drawn = time.monotonic() + _REDRAW_SECONDS, True

    def erase(self) -> None:
        if self.drawn:
            self._write(f"\r{' ' * _WIDTH}\r")

    def _write(self, text: str) -> None:
        self.stream.write(text)
        self.stream.flush()
