"""Side work, such as verdicts and pass counts, that no picture should wait for."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...engine.errors import WorkbenchError
from ...engine.progress import Cancelled, Job

T = TypeVar("T")

_RESULTS_KEPT = 64


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What a chore gave, or why it failed. It has neither while it waits."""

    value: T | None = None
    error: str = ""

    @property
    def pending(self) -> bool:
        return self.value is None and not self.error


def error_text(error: Exception) -> str:
    if isinstance(error, WorkbenchError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"


class Chores:
    """Panels ask for results as they draw. What nobody asks for any more is dropped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._done: dict[Hashable, Outcome[Any]] = {}
        self._wanted: dict[Hashable, Callable[[], Any]] = {}
        self._asked: set[Hashable] = set()
        self._running: tuple[Hashable, Job] | None = None

    def get(self, key: Hashable, work: Callable[[], T]) -> Outcome[T]:
        """The result of `work` if it is there; else it joins the queue. `key` says what it is."""
        with self._lock:
            if key in self._done:
                self._done[key] = self._done.pop(key)  # the most recently used go last
                return self._done[key]
            self._asked.add(key)
            self._wanted.setdefault(key, work)
        return Outcome()

    def drop_unasked(self) -> None:
        """Forget the waiting chores that were not asked for since the last call."""
        with self._lock:
            self._wanted = {key: work for key, work in self._wanted.items() if key in self._asked}
            self._asked = set()
            if self._running and self._running[0] not in self._wanted:
                self._running[1].cancelled = True

    def do_next(self, job: Job) -> bool:
        """Do the chore that was asked for last. False if there is none."""
        with self._lock:
            if not self._wanted:
                return False
            key, work = next(reversed(self._wanted.items()))
            self._running = key, job
        outcome: Outcome[Any] | None = None
        try:
            with job.running():
                outcome = Outcome(work())
        except Cancelled:
            pass
        except Exception as error:
            outcome = Outcome(error=error_text(error))
        with self._lock:
            self._running = None
            if outcome is not None and self._wanted.pop(key, None):
                self._done[key] = outcome
            while len(self._done) > _RESULTS_KEPT:
                del self._done[next(iter(self._done))]
        return True

    def cancel(self) -> None:
        """Give up on all that waits, until `retry`."""
        with self._lock:
            self._done |= dict.fromkeys(self._wanted, Outcome(error="Cancelled."))
            self._asked = set()
        self.drop_unasked()

    def retry(self) -> None:
        with self._lock:
            self._done = {key: found for key, found in self._done.items() if not found.error}
