"""Draws a list of inputs or outputs whose series open."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ...engine.ir.graph import Value
from ...renderers.series import series_name
from ..front.widgets import Actions
from ..state.port_list import Line, More, Port, PortList, Series
from .html import div, opener, row, span, tail


class Ports:
    """Its rows call `actions`, which the sheet that shows them must have."""

    def __init__(self, name: str) -> None:
        """`name` tells it from the other lists on that sheet."""
        self._list = PortList()
        self._toggle, self._more = f"toggle_{name}", f"more_{name}"
        self.actions: Actions = {self._toggle: self._list.toggle, self._more: self._list.show_more}

    def lines(self, values: Sequence[Value]) -> Iterator[Line]:
        return self._list.lines(values)

    def html(self, values: Sequence[Value], draw: Callable[[Value], str]) -> str:
        def line_html(line: Line) -> str:
            if not isinstance(line, Port):
                return self.opening_row(line)
            return div("wb-member", draw(line.value)) if line.is_member else draw(line.value)

        return "".join(map(line_html, self.lines(values)))

    def opening_row(self, line: Series | More, tag: str = "") -> str:
        if isinstance(line, More):
            return row(span(f"↓ {line.hidden:,} more"), [self._more, line.key], kind="wb-muted")
        name = series_name(line.values)
        content = tail(name) + span(tag, "wb-count") * bool(tag)
        return opener(content, [self._toggle, line.key], line.is_open, name)
