"""The Python that builds the graph."""

from __future__ import annotations

import re

from ..state.build_state import BuildState
from .controls import Controls
from .html import div, heading, note, preformatted

_LINES_SHOWN = 1000
# A weight that is spelt out is clipped to a few entries. Copying the code still gives them all.
_MANY_NUMBERS = re.compile(r"\[[-+\d.e,\s\[\]]{70,}\]")


class CodePanel:
    def __init__(self, build: BuildState, controls: Controls) -> None:
        self._build = build
        self.widget = controls.sheet("wb-listing", {})

    def draw(self) -> None:
        outcome = self._build.code()
        if outcome.pending and self.widget.html:
            return  # the old code is steadier to look at than a blank
        lines = (outcome.value or "").splitlines()
        code = preformatted("\n".join(lines[:_LINES_SHOWN]))
        content = _MANY_NUMBERS.sub(r'<span class="wb-digits wb-cut">\g<0></span>', code)
        if len(lines) > _LINES_SHOWN:
            content += note(f"Save it as a .py file for all {len(lines):,} lines.")
        content = note(outcome.error) if outcome.error else content
        # New calls join the end, so a short listing rests there.
        kind = "wb-scroll" + " wb-at-end" * (len(lines) <= _LINES_SHOWN)
        self.widget.html = div(kind, div("", heading("The Python that builds it"), content))
