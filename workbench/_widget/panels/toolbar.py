"""The top bar: files, undo, search and the verdict. Under it, the message and the progress."""

from __future__ import annotations

from functools import partial

import ipywidgets

from ...engine.checks.verdict import Verdict
from ...renderers.precision_view import error_cell
from ...renderers.verdict_view import STATUS_SIGNS
from ..action_queue import Action, Progress
from ..state.background import Deferred
from ..state.session import Session
from ..state.workspace import Workspace
from .controls import Controls
from .html import button, calling, div, span

_WORDS = {"same": "same outputs", "differs": "outputs differ", "unchecked": "not checked"}


class Toolbar:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._session, self._controls = session, controls
        self._modes = {
            mode: controls.button(mode, partial(session.files.toggle, mode), icon=icon)
            for mode, icon in (("Open", "folder-open"), ("Save", "save"))
        }
        self._undo = controls.button("Undo", session.workspace.undo, icon="undo")
        self._redo = controls.button("Redo", session.workspace.redo, icon="redo")
        view, hint = session.view, "Search name, op or shape"
        search = controls.text(view.search, view.next_match, classes="wb-search", placeholder=hint)
        checks = session.checks
        told = {"tell": checks.tell_of_all, "doubt": checks.tell_of_doubt}
        self._verdict = controls.sheet("wb-verdict", told | {"export": checks.tell_of_export})
        buttons = *self._modes.values(), self._undo, self._redo
        self.widget = controls.box("wb-toolbar", *buttons, search, self._verdict)

    def draw(self) -> None:
        workspace, write = self._session.workspace, self._controls.write
        undone = workspace.future[-1].did if workspace.future else ""
        write(self._undo, disabled=not workspace.past, tooltip=f"Undo {workspace.document.did}")
        write(self._redo, disabled=not workspace.future, tooltip=f"Redo {undone}")
        for mode, widget in self._modes.items():
            self._controls.flag(widget, "wb-chosen", mode == self._session.files.mode)
        export = self._session.checks.export()
        badges = (badge(export, ["export"], "against PyTorch: ") if export else "") + self._badges()
        self._verdict.html = span(workspace.document.name, "wb-muted wb-name") + badges

    def _badges(self) -> str:
        """A verdict that a later change has set aside stays in sight, unless it was "same"."""
        outcome, doubt = self._session.checks.verdict(), self._session.checks.doubt()
        if doubt is None:
            return badge(outcome, ["tell"]) if outcome else ""
        subject = "before an edit: " if doubt.document.diff is None else "the two models: "
        since = badge(outcome, ["tell"], "rewrites since: ") if outcome else ""
        return badge(doubt.outcome, ["doubt"], subject) + since


def badge(outcome: Deferred[Verdict], call: list[object], subject: str = "") -> str:
    """A verdict in a few words. Its sentence is the tooltip."""
    if (verdict := outcome.value) is not None:
        words = _WORDS[verdict.status]
        detail = "" if subject else _detail(verdict)
        content = span(f"{STATUS_SIGNS[verdict.status]} {subject}{words}") + span(
            detail, "wb-detail"
        )
        kind = f"wb-button wb-badge wb-{verdict.status}"
        return f'<button class="{kind}" {calling(call, str(verdict))}>{content}</button>'
    if outcome.pending:
        return span("Checking…", "wb-badge wb-muted")
    return button(
        f"? {subject}not checked", call, f"{outcome.error} Click to retry.", "wb-badge wb-unchecked"
    )


def _detail(verdict: Verdict) -> str:
    if verdict.is_about_error and verdict.relative_error is not None:
        return (
            f" (error {error_cell(verdict.relative_error)}{'; take care' * bool(verdict.caution)})"
        )
    return f" (max diff {verdict.largest:.2g})" if verdict.largest else ""


class Status:
    """It floats over the picture, so that nothing moves under the mouse when it appears."""

    def __init__(self, workspace: Workspace, controls: Controls, cancel: Action | None) -> None:
        self._workspace, self._controls = workspace, controls
        self._message = controls.sheet("wb-message", {"dismiss": partial(workspace.say, None)})
        self._doing = controls.make(ipywidgets.Label)
        self._bar = controls.make(ipywidgets.FloatProgress, max=1.0)
        if cancel is None:
            stop = controls.make(ipywidgets.Label, value="Interrupt to stop")
        else:
            stop = controls.make(ipywidgets.Button, description="Cancel")
            stop.on_click(lambda _: cancel())  # at once, not in its turn
        self._progress = controls.box("wb-progress wb-hidden", self._doing, self._bar, stop)
        self.widget = controls.box("wb-status", self._progress, self._message)

    def draw(self) -> None:
        if (message := self._workspace.message) is None:
            self._message.html = ""
            return
        kind = "wb-error" if message.is_error else ""
        text = f'<div role="alert" class="wb-scroll">{span(message.text, limit=3000)}</div>'
        self._message.html = div(kind, text, button("×", ["dismiss"], "Dismiss", "wb-quiet"))

    def show_progress(self, progress: Progress | None) -> None:
        if progress is not None:
            self._doing.value, fraction = progress
            self._bar.value = 1.0 if fraction is None else fraction
            self._controls.flag(self._bar, "wb-unknown", fraction is None)
        self._controls.show(self._progress, progress)
