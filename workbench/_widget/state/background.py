"""Side work, such as verdicts and pass counts, that no picture should wait for."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from ...engine.support.errors import WorkbenchError
from ...engine.support.progress import Cancelled, Job

T = TypeVar("T")
Key = tuple[Hashable, ...]  # the kind of work, then all that its result depends on

_RESULTS_KEPT = 64


@dataclass(frozen=True)
class Deferred(Generic[T]):
    """What a piece of side work gave, or why it failed. It has neither while it waits."""

    value: T | None = None
    error: str = ""

    @property
    def pending(self) -> bool:
        return self.value is None and not self.error


def error_text(error: Exception) -> str:
    if isinstance(error, WorkbenchError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"


class Background:
    """Panels ask for results as they draw. What nobody asks for any more is dropped.

    Work of one kind is done one piece at a time, so a slow verdict holds up no count.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._done = LRUCache[Key, Deferred[Any]](_RESULTS_KEPT)
        self._wanted: dict[Key, Callable[[], Any]] = {}
        self._asked: set[Key] = set()
        self._running: dict[Key, Job] = {}

    def get(self, key: Key, work: Callable[[], T]) -> Deferred[T]:
        """The result of `work` if it is there; else it joins the queue."""
        with self._lock:
            if key in self._done:
                return self._done[key]
            self._asked.add(key)
            self._wanted.setdefault(key, work)
        return Deferred()

    def now(self, key: Key, work: Callable[[], T]) -> T:
        """The result of `work`, done on this thread if it is not there yet."""
        if (value := self.get(key, work).value) is None:
            value = work()
            self._keep(key, Deferred(value))
        return value

    def waiting_kinds(self) -> set[object]:
        with self._lock:
            return {key[0] for key in self._wanted}

    def drop_unasked(self) -> None:
        """Forget the waiting work that was not asked for since the last call."""
        with self._lock:
            self._wanted = {key: work for key, work in self._wanted.items() if key in self._asked}
            self._asked = set()
            for key in self._running.keys() - self._wanted.keys():
                self._running[key].cancelled = True

    def do_next(self, kind: object, job: Job) -> bool:
        """Do a piece of work of this kind. False if there is none."""
        with self._lock:
            key = next((key for key in self._wanted if key[0] == kind), None)
            if key is None:
                return False
            work, self._running[key] = self._wanted[key], job
        try:
            with job.running():
                self._keep(key, Deferred(work()))
        except Cancelled:
            pass
        except Exception as error:
            self._keep(key, Deferred(error=error_text(error)))
        finally:
            with self._lock:
                del self._running[key]
        return True

    def cancel(self) -> None:
        """Give up on all that waits, until `retry`."""
        with self._lock:
            self._done.update(dict.fromkeys(self._wanted, Deferred(error="Cancelled.")))
            self._asked = set()
        self.drop_unasked()

    def retry(self) -> None:
        with self._lock:
            for key in [key for key, found in self._done.items() if found.error]:
                del self._done[key]

    def _keep(self, key: Key, outcome: Deferred[Any]) -> None:
        with self._lock:
            self._wanted.pop(key, None)
            self._done[key] = outcome
