"""Runs actions with no thread, for a host that drops the widget updates that threads send."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..engine.support.progress import Job
from .action_queue import PAINT_SECONDS, QUIET_SECONDS, REPORT_SECONDS, Action, Progress
from .state.background import Background
from .state.workspace import Workspace


@dataclass
class _Timer:
    due: float
    action: Action
    is_waiting: bool = True

    def cancel(self) -> None:
        self.is_waiting = False


class InlineQueue:
    """All is done in answer to a message from the browser, which also keeps the time.

    `set_alarm` asks it to call `ring` after so many seconds. Side work is done a piece for each
    ring, so that clicks get their turns. Only interrupting the kernel cancels.
    """

    cancel = None

    def __init__(
        self,
        workspace: Workspace,
        background: Background,
        redraw: Action,
        show_progress: Callable[[Progress | None], None],
        set_alarm: Callable[[float], None],
    ) -> None:
        self._workspace, self._background = workspace, background
        self._redraw, self._show_progress, self._set_alarm = redraw, show_progress, set_alarm
        self._timers: list[_Timer] = []
        self._closed = False

    def submit(self, action: Action, by_user: bool = True) -> None:
        if not self._closed:
            self._attempt(action, by_user)
            if not self._attempt(partial(self._draw, PAINT_SECONDS * by_user)):
                self._attempt(self._draw)  # to show why the first try failed

    def call(self, action: Action) -> None:
        action()
        self._draw(PAINT_SECONDS)

    def later(self, seconds: float, action: Action) -> _Timer:
        self._timers.append(timer := _Timer(time.monotonic() + seconds, action))
        return timer

    def ring(self) -> None:
        self.submit(self._do_next, by_user=False)

    def close(self) -> None:
        self._closed = True

    def _do_next(self) -> None:
        if timer := next((t for t in self._timers if t.is_waiting and _left(t) == 0), None):
            timer.cancel()
            timer.action()
        elif kinds := self._background.waiting_kinds():
            # A verdict can take long, and the counts should not wait for it.
            self._background.do_next(min(kinds, key=lambda kind: kind == "verdict"), self._job())

    def _draw(self, pause: float = 0) -> None:
        self._redraw()
        self._background.drop_unasked()
        self._timers = [timer for timer in self._timers if timer.is_waiting]
        waits = [*map(_left, self._timers), *[pause] * bool(self._background.waiting_kinds())]
        if waits:
            self._set_alarm(min(waits))

    def _attempt(self, action: Action, by_user: bool = False) -> bool:
        try:
            with self._job().running():
                return self._workspace.attempt(action, by_user)
        except KeyboardInterrupt:
            self._background.cancel()
            self._workspace.say("Cancelled.")
            return False
        finally:
            self._show_progress(None)

    def _job(self) -> Job:
        """One that shows its progress, once it has proved long."""
        due = time.monotonic() + QUIET_SECONDS

        def report(doing: str, fraction: float | None) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + REPORT_SECONDS
                self._show_progress((doing, fraction))

        return Job(report)


def _left(timer: _Timer) -> float:
    return max(timer.due - time.monotonic(), 0)
