"""The Profile tab: where the time and the memory of a run go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import ipywidgets

from ...engine.profiling.profile import Profile, Row, Total
from ...renderers.markup import image
from ...renderers.profile_view import TEXTS, TITLES, about, memory_svg, row_name
from ..state.profile_state import GROUPINGS, ProfileState
from .controls import Controls
from .html import button, capped, div, note, row, section, span, tail

_ROWS_SHOWN = 100


class ProfilePanel:
    def __init__(self, state: ProfileState, controls: Controls) -> None:
        self._state = state
        backend = controls.input(
            ipywidgets.Dropdown,
            state.choose_backend,
            description="Backend",
            options=("onnxruntime", "numpy"),
            value=state.backend,
        )
        measure = controls.button(
            "Measure",
            state.measure_graph,
            "wb-primary",
            tooltip="Time repeated runs on the Run tab's inputs",
        )
        actions = {"group": state.group, "sort": state.sort, "row": state.reveal}
        self._results = controls.sheet("wb-results", actions)  # type: ignore[arg-type]
        self.widget = controls.box(
            "wb-tab wb-precision", controls.box("wb-form", backend), measure, self._results
        )

    def draw(self) -> None:
        found = self._state.profile
        hint = (
            "Give inputs of the sizes that matter in the Run tab first. After passes, the "
            "original is timed too."
        )
        self._results.html = "".join(self._parts(found)) if found else note(hint)

    def _parts(self, found: Profile) -> Iterator[str]:
        state, rows = self._state, self._state.rows()
        yield note(found, "")
        yield _chips("group", {name: name for name in GROUPINGS}, state.grouping, "List the")
        yield _chips("sort", TITLES, state.measure, "Sort and colour by")
        earlier = (
            found.before and state.grouping != "nodes" and getattr(found.before, state.grouping)
        )
        before = {total.name: total for total in earlier or ()}
        most = max((getattr(each, state.measure) for each in rows), default=0) or 1
        lines = [
            _line(place, each, before.get(getattr(each, "name", "")), state.measure, most)
            for place, each in enumerate(rows[:_ROWS_SHOWN])
        ]
        yield section(
            "Live memory", image(memory_svg(found, 230, 110), "The live memory along the run")
        )
        yield capped(lines, len(rows)) or note("The nodes have no scopes.")
        yield note(about(found))


def _chips(action: str, titles: Mapping[str, str], chosen: str, purpose: str) -> str:
    chips = (
        button(
            title, [action, key], f"{purpose} {title}", "wb-chip" + " wb-chosen" * (key == chosen)
        )
        for key, title in titles.items()
    )
    return div("wb-buttons", *chips)


def _line(place: int, each: Row | Total, before: Total | None, measure: str, most: float) -> str:
    text, number = TEXTS[measure], getattr(each, measure)
    was = span(f"{text(getattr(before, measure))} →", "wb-muted wb-whole") if before else ""
    name = each.node.name or each.node.label if isinstance(each, Row) else each.name
    line = div("wb-line", tail(name), was, span(text(number), "wb-whole"))
    bar = f'<div class="wb-gain" style="width:{number / most:.1%}"></div>'
    return row(line + bar, ["row", place], kind="wb-stack", title=row_name(each))
