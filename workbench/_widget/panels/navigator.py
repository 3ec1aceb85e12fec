"""The line above the picture: where one is, how it is drawn, and what its colours mean."""

from __future__ import annotations

from collections.abc import Iterator

from ...engine.ir.graph import Graph
from ...engine.support.errors import plural
from ...renderers.markup import escape
from ..state.session import Session
from .controls import Controls
from .html import button, div, span


class Navigator:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._session, outlook = session, session.outlook
        self.widget = controls.sheet(
            "wb-navigator",
            {
                "leave": outlook.leave,
                "around": outlook.show_neighbourhood,
                "fold": outlook.fold_all,
                "turn": outlook.turn,
                "compare": outlook.toggle_side_by_side,
                "result": lambda: session.go_to(session.end),
            },
        )

    def draw(self) -> None:
        place, options = div("wb-place", *self._place()), div("wb-options", *self._options())
        self.widget.html = place + self._legend() + options

    def _place(self) -> Iterator[str]:
        session, outlook = self._session, self._session.outlook
        for depth, label in enumerate(["Model", *(entry[0] for entry in outlook.trail)][:-1]):
            yield button(label, ["leave", depth], kind="wb-link") + span("›", "wb-muted")
        if outlook.trail:
            yield span(outlook.trail[-1][0], "wb-strong")
        elif session.position != session.end:
            yield button("Back to the result", ["result"], kind="wb-link")
        if outlook.view.around:
            radius = outlook.view.radius
            yield button("Whole graph", ["leave"], kind="wb-link")
            yield button("−", ["around", radius - 1], "Narrower", "wb-quiet")
            yield span(f"within {radius}", "wb-muted")
            yield button("+", ["around", radius + 1], "Wider", "wb-quiet")
        elif isinstance(graph := outlook.subject, Graph):
            yield span(plural(len(graph.ops), "op"), "wb-muted")

    def _options(self) -> Iterator[str]:
        document, outlook = self._session.document, self._session.outlook
        if outlook.view.open or outlook.view.fold or outlook.view.reveal:
            yield button("Refold", ["fold"], "Fold the scopes as they were at first", "wb-quiet")
        if document.has_change and self._session.step is None:
            kind = "wb-quiet" + " wb-chosen" * outlook.side_by_side
            yield button("Before | after", ["compare"], "Show the whole change side by side", kind)
        is_down = outlook.view.direction == "down"
        yield button("↓ Down" if is_down else "→ Across", ["turn"], "Turn the picture", "wb-quiet")

    def _legend(self) -> str:
        colours = self._session.running.colouring(self._session.outlook.panes()[-1].scene)
        if colours is None:
            return ""
        keys = (
            f'<span><i style="background:{escape(colour)}"></i>{escape(label, 30)}</span>'
            for label, colour in colours.legend
        )
        return div("wb-legend", *keys)
