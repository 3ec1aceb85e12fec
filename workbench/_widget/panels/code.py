"""The Python that builds the graph."""

from __future__ import annotations

from ..state.session import Session
from .controls import Controls
from .html import div, heading, note, preformatted

_LINES_SHOWN = 400


class Code:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._building = session.building
        self.widget = controls.sheet("wb-listing", {})

    def draw(self) -> None:
        outcome = self._building.code()
        if outcome.pending and self.widget.html:
            return  # the old code is steadier to look at than a blank
        lines = (outcome.value or "").splitlines()
        content = preformatted("\n".join(lines[:_LINES_SHOWN]))
        if len(lines) > _LINES_SHOWN:
            content += note(f"Save it as a .py file for all {len(lines):,} lines.")
        title = heading("The Python that builds it")
        self.widget.html = div(
            "wb-scroll", title, note(outcome.error) if outcome.error else content
        )
