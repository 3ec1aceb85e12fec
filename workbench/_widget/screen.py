"""One session on screen: the picture first, and the panels once that has been painted."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING

from IPython.display import display

from .panels.canvas import Canvas
from .panels.controls import Controls
from .runner import Progress, Runner, later
from .state.session import Session
from .static_preview import Still

if TYPE_CHECKING:
    from .panels.frame import Frame

PLAY_SECONDS = 1.2  # for each step, once its picture is there


class Screen:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.runner = Runner(session, self._draw, self._show_progress)
        self._controls = Controls(self.runner.submit)
        self.canvas = Canvas(session, self._controls, self._painted)
        self.root = self._controls.box(
            "wb-bench", self._controls.box("wb-grid", self.canvas.widget)
        )
        self.frame: Frame | None = None
        self._still = Still(self.canvas, self.runner.submit)
        self._next_step: threading.Timer | None = None

    def display(self) -> None:
        self.runner.call(lambda: None)
        bundle = self.root._repr_mimebundle_() | {"text/plain": "Graph Workbench"}
        display(bundle, raw=True)  # type: ignore[no-untyped-call]
        self._still.display()

    def close(self) -> None:
        self.runner.close()
        self._stop_waiting()
        self._still.update()
        self._controls.close()

    def _painted(self) -> None:
        if self.frame is None:
            from .panels.frame import Frame  # it imports the passes, the executor and the builder

            frame = self.frame = Frame(self.session, self._controls, self.runner.cancel)
            frame.draw()
            parts = *frame.before_picture, self.canvas.widget, *frame.after_picture
            self.root.children[0].children = parts
        self._stop_waiting()
        if self.session.playing:
            self._next_step = later(PLAY_SECONDS, partial(self.runner.submit, self.session.play_on))

    def _stop_waiting(self) -> None:
        if self._next_step is not None:
            self._next_step.cancel()

    def _draw(self) -> None:
        try:
            self.canvas.draw()
        finally:
            if self.frame is not None:
                self.frame.draw()
        self._still.follow()

    def _show_progress(self, progress: Progress | None) -> None:
        if self.frame is not None:
            self.frame.status.show_progress(progress)
