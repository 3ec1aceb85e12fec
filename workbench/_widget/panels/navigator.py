"""The line above the picture: where one is, how it is drawn, and what its colours mean."""

from __future__ import annotations

from collections.abc import Iterator

from ...engine.ir.graph import Graph, count_ops
from ...engine.support.errors import plural
from ...renderers.markup import escape
from ..state.run_state import RunState
from ..state.view_state import ViewState
from ..state.workspace import Workspace
from .controls import Controls
from .html import button, div, span


class Navigator:
    def __init__(
        self, workspace: Workspace, view: ViewState, run: RunState, controls: Controls
    ) -> None:
        self._workspace, self._view, self._run = workspace, view, run
        self.widget = controls.sheet(
            "wb-navigator",
            {
                "leave": view.leave,
                "around": view.show_neighbourhood,
                "fold": view.fold_all,
                "turn": view.turn,
                "compare": view.toggle_side_by_side,
                "result": lambda: workspace.go_to(workspace.end),
            },
        )

    def draw(self) -> None:
        place, options = div("wb-place", *self._place()), div("wb-options", *self._options())
        self.widget.html = place + self._legend() + options

    def _place(self) -> Iterator[str]:
        view = self._view
        for depth, label in enumerate(["Model", *(entry.label for entry in view.trail)][:-1]):
            yield button(label, ["leave", depth], kind="wb-link") + span("›", "wb-muted")
        if view.trail:
            yield span(view.trail[-1].label, "wb-strong")
        elif self._workspace.position != self._workspace.end:
            yield button("Back to the result", ["result"], kind="wb-link")
        if view.settings.around:
            radius = view.settings.radius
            yield button("Whole graph", ["leave"], kind="wb-link")
            yield button("−", ["around", radius - 1], "Narrower", "wb-quiet")
            yield span(f"within {radius}", "wb-muted")
            yield button("+", ["around", radius + 1], "Wider", "wb-quiet")
        elif isinstance(graph := view.subject, Graph):
            yield span(plural(count_ops(graph), "op"), "wb-muted")

    def _options(self) -> Iterator[str]:
        document, view = self._workspace.document, self._view
        if view.settings.is_refolded:
            yield button("Refold", ["fold"], "Fold the scopes as they were at first", "wb-quiet")
        if document.has_change and self._workspace.step is None:
            kind = "wb-quiet" + " wb-chosen" * view.side_by_side
            yield button("Before | after", ["compare"], "Show the whole change side by side", kind)
        is_down = view.settings.direction == "down"
        yield button("↓ Down" if is_down else "→ Across", ["turn"], "Turn the picture", "wb-quiet")

    def _legend(self) -> str:
        colours = self._run.colouring(self._view.panes()[-1].scene)
        if colours is None:
            return ""
        keys = (
            f'<span><i style="background:{escape(colour)}"></i>{escape(label, 30)}</span>'
            for label, colour in colours.legend
        )
        return div("wb-legend", *keys)
