"""One session on screen: the picture first, and the panels once that has been painted."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING

from IPython.display import display

from .action_queue import Action, ActionQueue, Delay, Progress
from .inline_queue import InlineQueue
from .panels.canvas import Canvas
from .panels.controls import Controls
from .state.session import Session
from .static_preview import StaticPreview

if TYPE_CHECKING:
    from .panels.grid import PanelGrid

PLAY_SECONDS = 1.2  # for each step, once its picture is there


class Screen:
    def __init__(self, session: Session) -> None:
        self.session = session
        parts = session.workspace, session.background, self._draw, self._show_progress
        self.actions: ActionQueue | InlineQueue
        signals: dict[str, Action] = {}
        if "google.colab" in sys.modules:  # it drops the widget updates that threads send
            self.actions = InlineQueue(*parts, lambda seconds: self.canvas.set_alarm(seconds))
            signals["ring"] = self.actions.ring
        else:
            self.actions = ActionQueue(*parts)
        signals["painted"] = partial(self.actions.submit, self._painted, by_user=False)
        self._controls = Controls(self.actions.submit)
        self.canvas = Canvas(session, self._controls, signals)
        self._cells = self._controls.box("wb-grid", self.canvas.widget)
        self.root = self._controls.box("wb-bench", self._cells)
        self.grid: PanelGrid | None = None
        self._preview = StaticPreview(self.canvas, self.actions.later)
        self._next_step = Delay(self.actions.later, session.workspace.play_on)

    def display(self) -> None:
        self.actions.call(lambda: None)
        view = {"version_major": 2, "version_minor": 0, "model_id": self.root.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": "Graph Workbench"}
        display(bundle, raw=True)  # type: ignore[no-untyped-call]
        self._preview.display()

    def close(self) -> None:
        self.actions.close()
        self._next_step.cancel()
        self._preview.update()
        self._controls.close()

    def _painted(self) -> None:
        if self.grid is None:
            from .panels.grid import PanelGrid  # so that the first picture waits for no panel

            grid = self.grid = PanelGrid(self.session, self._controls, self.actions.cancel)
            grid.draw()
            parts = *grid.before_picture, self.canvas.widget, *grid.after_picture
            self._cells.children = parts
        self._next_step.cancel()
        if self.session.workspace.playing:
            self._next_step.start(PLAY_SECONDS)

    def _draw(self) -> None:
        # Not left to the panels, so that the first picture has its final size.
        self._controls.flag(self._cells, "wb-roomy", self.session.layout.is_roomy)
        self._controls.flag(self._cells, "wb-no-lists", not self.session.layout.shows_lists)
        try:
            self.canvas.draw()
        finally:
            if self.grid is not None:
                self.grid.draw()
        self._preview.follow()

    def _show_progress(self, progress: Progress | None) -> None:
        if self.grid is not None:
            self.grid.status.show_progress(progress)
