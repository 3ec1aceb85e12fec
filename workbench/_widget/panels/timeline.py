"""The timeline: the buttons and slider that move along it, and its steps grouped by pass."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import ipywidgets

from ...engine.support.errors import plural
from ..runner import Action
from ..state.session import Session
from .controls import Controls
from .html import div, note, row, span
from .toolbar import badge

_GROUPS_AROUND = 60
_STEPS_AROUND = 15


class Timeline:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._session, self._controls = session, controls
        moves: list[tuple[str, str, Action]] = [
            ("step-backward", "Start", partial(session.go_to, 0)),
            ("chevron-left", "Previous step", partial(session.move, -1)),
            ("play", "Play or pause", session.toggle_play),
            ("chevron-right", "Next step", partial(session.move, 1)),
            ("step-forward", "Result", lambda: session.go_to(session.end)),
        ]
        self._buttons = [
            controls.button(title, move, "wb-icon", icon=icon, tooltip=title)
            for icon, title, move in moves
        ]
        self._slider = controls.input(
            ipywidgets.IntSlider, session.go_to, readout=False, continuous_update=False
        )
        self._caption = controls.sheet("wb-caption", {"tell": session.checking.tell_of_step})
        self.widget = controls.box("wb-transport", *self._buttons, self._slider, self._caption)
        self.steps = controls.sheet("wb-steps", {"go": session.go_to})

    def draw(self) -> None:
        session, controls = self._session, self._controls
        start, previous, play, following, result = self._buttons
        start.disabled = previous.disabled = session.position == 0
        following.disabled = result.disabled = session.position == session.end
        play.icon = "pause" if session.playing else "play"
        controls.write(self._slider, max=session.end, value=session.position)
        controls.show(self.widget, session.document.steps)
        self._caption.html = self._caption_html()
        self.steps.html = div("wb-scroll", *self._step_rows()) if session.document.steps else ""

    def _caption_html(self) -> str:
        session, document = self._session, self._session.document
        if (step := session.step) is None:
            where = "Result" if session.position else "Start"
            counts = (document.edits, "building step"), (len(document.rewrites), "rewrite")
            made = ", then ".join(plural(*counted) for counted in counts if counted[0])
            return span(where, "wb-strong") + span(made, "wb-muted")
        verdict = session.checking.step_verdict()
        said = div("wb-grow", span(f"{step.name}: ", "wb-strong"), span(step.reason, limit=400))
        place = span(
            "{:,} of {:,}".format(*document.numbered(session.position)), "wb-muted wb-whole"
        )
        return place + said + (badge(verdict, ["tell"]) if verdict else "")

    def _step_rows(self) -> Iterator[str]:
        session = self._session
        position, steps, groups = session.position, session.document.steps, session.document.groups
        guilty = None if (verdict := session.checking.fault) is None else verdict.step
        fault = steps.index(guilty) + 1 if guilty in steps else -1
        here = sum(group.stop <= position for group in groups)
        first, last = max(here - _GROUPS_AROUND, 0), here + _GROUPS_AROUND
        yield row(span("Start"), ["go", 0], position == 0)
        yield note(f"{plural(groups[first].start - 1, 'earlier step')}") if first else ""
        for group in groups[first:last]:
            name = span(steps[group.start - 1].name, "wb-grow wb-cut wb-strong")
            count = span(f"{len(group):,}", "wb-count")
            target = fault if fault in group else group.start
            yield row(name + span("✗", "wb-bad") * (fault in group) + count, ["go", target])
            near = range(position - _STEPS_AROUND, position + _STEPS_AROUND + 1)
            for number in filter(group.__contains__, near if position in group else ()):
                reason = steps[number - 1].reason
                kind = "wb-grow wb-cut" + " wb-bad" * (number == fault)
                content = span(session.document.numbered(number)[0], "wb-muted") + span(
                    reason, kind
                )
                yield row(content, ["go", number], number == position, "wb-inner", reason)
        if last < len(groups):
            yield note(plural(len(steps) + 1 - groups[last].start, "later step"))
        yield row(span("Result"), ["go", session.end], position == session.end)
