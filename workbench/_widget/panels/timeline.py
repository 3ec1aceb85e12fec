"""The timeline: the buttons and slider that move along it, and its steps grouped by pass."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import ipywidgets

from ...engine.support.errors import plural
from ..action_queue import Action
from ..state.check_state import CheckState
from ..state.workspace import Workspace
from .controls import Controls
from .html import div, note, row, span
from .toolbar import badge

_GROUPS_AROUND = 60
_STEPS_AROUND = 15


class Timeline:
    def __init__(self, workspace: Workspace, checks: CheckState, controls: Controls) -> None:
        self._workspace, self._checks, self._controls = workspace, checks, controls
        moves: list[tuple[str, str, Action]] = [
            ("step-backward", "Start", partial(workspace.go_to, 0)),
            ("chevron-left", "Previous step", partial(workspace.move, -1)),
            ("play", "Play or pause", workspace.toggle_play),
            ("chevron-right", "Next step", partial(workspace.move, 1)),
            ("step-forward", "Result", lambda: workspace.go_to(workspace.end)),
        ]
        self._buttons = [
            controls.button(title, move, "wb-icon", icon=icon, tooltip=title)
            for icon, title, move in moves
        ]
        self._slider = controls.input(
            ipywidgets.IntSlider, workspace.go_to, readout=False, continuous_update=False
        )
        self._caption = controls.sheet("wb-caption", {"tell": checks.tell_of_step})
        self.widget = controls.box("wb-transport", *self._buttons, self._slider, self._caption)
        self.steps = controls.sheet("wb-steps", {"go": workspace.go_to})

    def draw(self) -> None:
        workspace, controls = self._workspace, self._controls
        start, previous, play, following, result = self._buttons
        start.disabled = previous.disabled = workspace.position == 0
        following.disabled = result.disabled = workspace.position == workspace.end
        play.icon = "pause" if workspace.playing else "play"
        controls.write(self._slider, max=workspace.end, value=workspace.position)
        controls.show(self.widget, workspace.document.steps)
        self._caption.html = self._caption_html()
        self.steps.html = div("wb-scroll", *self._step_rows()) if workspace.document.steps else ""

    def _caption_html(self) -> str:
        workspace, document = self._workspace, self._workspace.document
        if (step := workspace.step) is None:
            where = "Result" if workspace.position else "Start"
            built = document.building_steps
            counts = (built, "building step"), (len(document.steps) - built, "rewrite")
            made = " and ".join(plural(*counted) for counted in counts if counted[0])
            return span(where, "wb-strong") + span(made, "wb-muted")
        verdict = self._checks.step_verdict()
        said = div("wb-grow", span(f"{step.name}: ", "wb-strong"), span(step.reason, limit=400))
        place = span(
            "Step {:,} of {:,}".format(*document.numbered(workspace.position)), "wb-muted wb-whole"
        )
        return place + said + (badge(verdict, ["tell"]) if verdict else "")

    def _step_rows(self) -> Iterator[str]:
        workspace, document = self._workspace, self._workspace.document
        position, steps, groups = workspace.position, document.steps, document.groups
        faults = [steps.index(step) + 1 for step in self._checks.guilty_steps() if step in steps]
        here = sum(group.stop <= position for group in groups)
        first, last = max(here - _GROUPS_AROUND, 0), here + _GROUPS_AROUND
        yield row(span("Start"), ["go", 0], position == 0)
        yield note(plural(groups[first].start - 1, "earlier step")) if first else ""
        for group in groups[first:last]:
            name = span(steps[group.start - 1].name, "wb-grow wb-cut wb-strong")
            count = span(f"{len(group):,}", "wb-count")
            fault = next(filter(group.__contains__, faults), None)
            yield row(
                name + span("✗", "wb-bad") * bool(fault) + count, ["go", fault or group.start]
            )
            near = range(position - _STEPS_AROUND, position + _STEPS_AROUND + 1)
            for number in filter(group.__contains__, near if position in group else ()):
                reason = steps[number - 1].reason
                kind = "wb-grow wb-cut" + " wb-bad" * (number == fault)
                content = span(document.numbered(number)[0], "wb-muted") + span(reason, kind)
                yield row(content, ["go", number], number == position, "wb-inner", reason)
        if last < len(groups):
            yield note(plural(len(steps) + 1 - groups[last].start, "later step"))
        yield row(span("Result"), ["go", workspace.end], position == workspace.end)
