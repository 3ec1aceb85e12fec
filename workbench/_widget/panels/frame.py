"""All the panels around the picture, and which of them are out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol

from ..runner import Action
from ..state.session import Session
from .build import Build
from .code import Code
from .controls import Controls, Widget
from .files import Files
from .inspector import Inspector
from .navigator import Navigator
from .oplists import OpLists
from .passes import Passes
from .run import Run
from .timeline import Timeline
from .toolbar import Status, Toolbar


class Panel(Protocol):
    widget: Widget

    def draw(self) -> None: ...


_ON_DEMAND: dict[str, Callable[[Session, Controls], Panel]] = {
    "Build": Build,
    "Passes": Passes,
    "Run": Run,
    "Files": Files,
    "Code": Code,
    "OpLists": OpLists,
}


class Frame:
    def __init__(self, session: Session, controls: Controls, cancel: Action) -> None:
        self._session, self._controls = session, controls
        self.status = Status(session, controls, cancel)
        self._toolbar = Toolbar(session, controls)
        timeline = Timeline(session, controls)
        navigator, inspector = Navigator(session, controls), Inspector(session, controls)
        self._always: list[Panel] = [timeline, inspector, navigator, self._toolbar]
        self._made: dict[str, Panel] = {}
        self._tabs = {
            name: controls.button(name, partial(session.choose_tab, name))
            for name in ("Build", "Passes", "Run")
        }
        self._top = controls.box("wb-top", self._toolbar.widget)
        self._tab_bar = controls.box("wb-tabs", *self._tabs.values())
        self._side = controls.box("wb-side")
        self._steps, self._bottom = timeline.steps, controls.box("wb-bottom")
        # In the order that the Tab key visits them. The style sheet gives each its place.
        self.before_picture = [self._top, self._tab_bar, self._side, navigator.widget]
        self.after_picture = [self.status.widget, inspector.widget, timeline.widget, self._bottom]

    def draw(self) -> None:
        session = self._session
        self.status.draw()
        for name, tab in self._tabs.items():
            self._controls.flag(tab, "wb-chosen", name == session.tab)
        self._controls.show(self._side, session.tab)
        self._side.children = self._drawn(session.tab)
        self._top.children = [self._toolbar.widget, *self._drawn(session.filing.mode and "Files")]
        for panel in self._always:
            panel.draw()
        listing = self._drawn("Code" if session.tab == "Build" else "OpLists")
        self._bottom.children = [self._steps, *listing]

    def _drawn(self, name: str | None) -> list[Widget]:
        if name is None:
            return []
        if name not in self._made:
            self._made[name] = _ON_DEMAND[name](self._session, self._controls)
        self._made[name].draw()
        return [self._made[name].widget]
