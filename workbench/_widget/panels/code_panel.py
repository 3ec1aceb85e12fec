"""The Python that builds the graph."""

from __future__ import annotations

import re

from ..state.background import Deferred
from ..state.build_state import BuildState
from .controls import Controls
from .html import copy_button, div, heading, note, preformatted

_LINES_SHOWN = 1000
_LONGEST_LINE = 1 << 20  # a line that was cut short would not run
# A weight that is spelt out is clipped to a few entries. Copying the code still gives them all.
_MANY_NUMBERS = re.compile(r"\[[-+\d.e,\s\[\]]{70,}\]")


class CodePanel:
    def __init__(self, build: BuildState, controls: Controls) -> None:
        self._build = build
        self._shown = Deferred[str]()
        self.widget = controls.sheet("wb-listing", {})

    def draw(self) -> None:
        outcome = self._build.code()
        if not outcome.pending:  # until then, the old code is steadier to look at than a blank
            self._shown = outcome
        lines = (self._shown.value or "").splitlines()
        code = preformatted("\n".join(lines[:_LINES_SHOWN]), limit=_LONGEST_LINE)
        content = _MANY_NUMBERS.sub(r'<span class="wb-digits wb-cut">\g<0></span>', code)
        if len(lines) > _LINES_SHOWN:
            content += note(f"Press Copy, or save it as a .py file, for all {len(lines):,} lines.")
        content = note(self._shown.error) if self._shown.error else content
        # New calls join the end, so a short listing rests there.
        kind = "wb-scroll" + " wb-at-end" * (len(lines) <= _LINES_SHOWN)
        listing = div(kind, div("", heading("The Python that builds it"), content))
        self.widget.html = listing + (copy_button(outcome.value) if outcome.value else "")
