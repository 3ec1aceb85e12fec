"""All the panels around the picture, and which of them are out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Protocol

from ..action_queue import Action
from ..front.widgets import Dividers
from ..state.session import Session
from .adapt_panel import AdaptPanel
from .build_panel import BuildPanel
from .code_panel import CodePanel
from .controls import Controls, Widget
from .files_panel import FilesPanel
from .html import opener, span
from .inspector import Inspector
from .navigator import Navigator
from .oplist_panel import OpListPanel
from .passes_panel import PassesPanel
from .precision_panel import PrecisionPanel
from .profile_panel import ProfilePanel
from .run_panel import RunPanel
from .timeline import Timeline
from .toolbar import Status, Toolbar

_LISTS = {"Code": "Python code", "Ops": "Op list and costs"}


class _Panel(Protocol):
    widget: Widget

    def draw(self) -> None: ...


class PanelGrid:
    def __init__(self, session: Session, controls: Controls, cancel: Action | None) -> None:
        self._session, self._controls = session, controls
        workspace, view, run = session.workspace, session.view, session.run
        self.status = Status(workspace, controls, cancel)
        self._toolbar = Toolbar(session, controls)
        timeline = Timeline(workspace, session.checks, controls)
        navigator = Navigator(workspace, view, run, controls)
        inspector = Inspector(session, controls)
        self._always: list[_Panel] = [timeline, inspector, navigator, self._toolbar]
        on_demand: dict[str, Callable[[Controls], _Panel]] = {
            "Build": partial(BuildPanel, workspace, session.build),
            "Passes": partial(PassesPanel, session.passes, session.background),
            "Run": partial(RunPanel, workspace, view, run),
            "Precision": partial(PrecisionPanel, workspace, session.precision, session.checks),
            "Profile": partial(ProfilePanel, session.profile),
            "Adapt": partial(AdaptPanel, session.surgery),
            "Files": partial(FilesPanel, session.files),
            "Code": partial(CodePanel, session.build),
            "Ops": partial(OpListPanel, workspace, view, session.background),
        }
        self._panel = cache(lambda name: on_demand[name](controls))
        self._tabs = {
            name: controls.button(name, partial(view.choose_tab, name))
            for name in ("Build", "Passes", "Run", "Precision", "Profile", "Adapt")
        }
        self._top = controls.box("wb-top", self._toolbar.widget)
        self._tab_bar = controls.box("wb-tabs", *self._tabs.values())
        self._side = controls.box("wb-side")
        self._steps, self._bottom = timeline.steps, controls.box("wb-bottom")
        self._bar = controls.sheet("wb-bar", {"lists": session.layout.toggle_lists})
        dividers = controls.make(Dividers, "wb-dividers")
        # In the order that the Tab key visits them. The style sheet gives each its place.
        self.before_picture = [self._top, self._tab_bar, self._side, navigator.widget]
        self.after_picture = [self.status.widget, inspector.widget, timeline.widget]
        self.after_picture += [self._bar, self._bottom, dividers]

    def draw(self) -> None:
        chosen, files = self._session.view.tab, self._session.files
        self.status.draw()
        for name, tab in self._tabs.items():
            self._controls.flag(tab, "wb-chosen", name == chosen)
        self._controls.show(self._side, chosen)
        self._side.children = self._drawn(chosen)
        self._top.children = [self._toolbar.widget, *self._drawn(files.mode and "Files")]
        for panel in self._always:
            panel.draw()
        self._draw_lists("Code" if chosen == "Build" else "Ops")

    def _draw_lists(self, name: str) -> None:
        layout = self._session.layout
        bar = opener(span(_LISTS[name]), ["lists"], layout.shows_lists)
        self._bar.html = bar if layout.is_roomy else ""
        self._bottom.children = [self._steps, *self._drawn(name if layout.shows_lists else None)]

    def _drawn(self, name: str | None) -> list[Widget]:
        if name is None:
            return []
        panel = self._panel(name)
        panel.draw()
        return [panel.widget]
