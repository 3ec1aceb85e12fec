"""Runs actions off the kernel's thread, which stays free to hear Cancel."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from ..engine.support.progress import Job
from .state.background import Background
from .state.workspace import Workspace

Action = Callable[[], object]
Progress = tuple[str, float | None]  # what is being done, and how much of it is done

THREAD_NAME = "workbench"
QUIET_SECONDS = 0.4  # work that ends sooner shows no progress bar
REPORT_SECONDS = 0.1
PAINT_SECONDS = 0.25  # side work holds back this long after an action, while its picture travels


def _later(seconds: float, action: Action) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.name, timer.daemon = THREAD_NAME, True
    timer.start()
    return timer


class _Timer(Protocol):
    def cancel(self) -> None: ...


Later = Callable[[float, Action], _Timer]  # a queue's `later`


class Delay:
    """Submits an action after a wait. Starting it again starts the wait anew."""

    def __init__(self, later: Later, action: Action) -> None:
        self._later, self._action = later, action
        self._timer: _Timer | None = None

    def start(self, seconds: float) -> None:
        self.cancel()
        self._timer = self._later(seconds, self._action)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


class _WorkThread:
    """Calls `work` on a thread until it gives False. The thread lives only while there is work."""

    def __init__(self, work: Callable[[], bool]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._woken = False
        self.idle = threading.Event()
        self.idle.set()

    def wake(self) -> None:
        with self._lock:
            self._woken = True
            if self.idle.is_set():
                self.idle.clear()
                threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._woken:
                    self.idle.set()
                    return
                self._woken = False
            while self._work():
                pass


class _SideJob(Job):
    """Threads share one interpreter, so at each checkpoint this job gives way to the user's."""

    def __init__(self, on_progress: Callable[[str, float | None], None], give_way: Action):
        self._give_way = give_way
        super().__init__(on_progress)

    @property
    def cancelled(self) -> bool:
        self._give_way()
        return self._cancelled

    @cancelled.setter
    def cancelled(self, cancelled: bool) -> None:
        self._cancelled = cancelled


class ActionQueue:
    """Actions run one at a time, in order, and `redraw` follows once the queue is empty."""

    def __init__(
        self,
        workspace: Workspace,
        background: Background,
        redraw: Action,
        show_progress: Callable[[Progress | None], None],
    ) -> None:
        self._workspace, self._background = workspace, background
        self._redraw = redraw
        self._show_progress = show_progress
        self._queue: deque[tuple[Action, bool]] = deque()  # and whether it is the user's
        self._turn = threading.RLock()
        self._actions = _WorkThread(self._do_actions)
        self._side_threads: dict[object, _WorkThread] = {}  # by kind
        self._job: Job | None = None
        self._progress: dict[object, Progress] = {}  # of the work that has gone on for a while
        self._progress_lock = threading.Lock()
        self._closed = False
        self._painted_by = 0.0

    def submit(self, action: Action, by_user: bool = True) -> None:
        """For the browser: return at once. An error becomes the workspace's message."""
        self._painted_by = time.monotonic() + PAINT_SECONDS
        if not self._closed:
            self._queue.append((action, by_user))
            self._actions.wake()

    def call(self, action: Action) -> None:
        """For Python: wait for the action and its picture, and raise what it raises."""
        with self._turn:
            action()
            self._draw()

    def later(self, seconds: float, action: Action) -> _Timer:
        return _later(seconds, partial(self.submit, action, by_user=False))

    def cancel(self) -> None:
        """Stop the action in hand, with those behind it; if there is none, the side work."""
        self._queue.clear()
        if job := self._job:
            job.cancelled = True
        else:
            self._background.cancel()
            self.submit(lambda: None)

    def close(self) -> None:
        self._closed = True
        self.cancel()
        self._background.cancel()
        with self._turn:
            pass  # the action in hand has now stopped

    def _do_actions(self) -> bool:
        with self._turn, self._watched("Working") as report:
            while self._queue:
                with suppress(IndexError):  # Cancel has just emptied the queue
                    self._attempt(report, *self._queue.popleft())
            if not self._closed and not self._attempt(report, self._draw):
                self._attempt(report, self._draw)  # to show why the first try failed
        return False

    def _attempt(
        self, report: Callable[[str, float | None], None], action: Action, by_user: bool = False
    ) -> bool:
        self._job = Job(report)
        try:
            with self._job.running():
                return self._workspace.attempt(action, by_user)
        finally:
            self._job = None

    def _draw(self) -> None:
        self._redraw()
        self._background.drop_unasked()
        for kind in self._background.waiting_kinds():
            work = partial(self._do_background, kind)
            self._side_threads.setdefault(kind, _WorkThread(work)).wake()

    def _do_background(self, kind: object) -> bool:
        self._give_way()
        with self._watched(f"Working out the {kind}") as report:
            did = self._background.do_next(kind, _SideJob(report, self._give_way))
        if did:
            self._actions.wake()  # to draw the result
        return did and not self._closed

    def _give_way(self) -> None:
        """Never for long: the caller may hold a lock that the action needs."""
        self._actions.idle.wait(0.05)
        if self._actions.idle.is_set() and (left := self._painted_by - time.monotonic()) > 0:
            time.sleep(left)

    @contextmanager
    def _watched(self, doing: str) -> Iterator[Callable[[str, float | None], None]]:
        """Shows the progress that is reported to it, once the work has proved long."""
        latest: Progress | None = (doing, None)
        due = float("inf")

        def show() -> None:
            nonlocal due
            with self._progress_lock:
                due = time.monotonic() + REPORT_SECONDS
                if latest is not None:
                    self._progress[timer] = latest
                elif self._progress.pop(timer, None) is None:
                    return
                self._show_progress(next(reversed(self._progress.values()), None))

        def report(doing: str, fraction: float | None) -> None:
            nonlocal latest
            latest = doing, fraction
            if time.monotonic() >= due:
                show()

        timer = _later(QUIET_SECONDS, show)
        try:
            yield report
        finally:
            timer.cancel()
            latest = None
            show()
