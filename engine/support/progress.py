"""How long work tells of its progress, and learns that it was cancelled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Cancelled(BaseException):
    """The user stopped the work. Like KeyboardInterrupt, it passes through `except Exception`."""


class Job:
    """One piece of long work. Any thread may set `cancelled`."""

    def __init__(self, on_progress: Callable[[str, float | None], None] | None = None) -> None:
        self.on_progress = on_progress
        self.cancelled = False

    @contextmanager
    def running(self) -> Iterator[Job]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job | None:
    return _current.get()


def checkpoint() -> None:
    """Call this often in long work: it is where a cancelled job stops."""
    job = _current.get()
    if job is not None and job.cancelled:
        raise Cancelled


def report(doing: str, fraction: float | None = None) -> None:
    """Say what is being done, and how much of it is done if that is known."""
    checkpoint()
    job = _current.get()
    if job is not None and job.on_progress is not None:
        job.on_progress(doing, fraction)
