"""The Passes tab: what would change this graph, and the pipeline to tick and reorder."""

from __future__ import annotations

from contextlib import suppress

from ...engine.rewriting.base import Pass
from ...engine.rewriting.driver import Driver
from ...engine.support.errors import WorkbenchError, plural
from ...renderers.markup import escape
from ..state.session import Session
from .controls import Controls
from .html import button, calling, checkbox, div, heading, note, pairs, row, section, span

_PROMISES = {
    "exact": "Exact: the outputs stay the same.",
    "lossy": "Lossy: the outputs may move a little.",
    "interface": "It changes what the graph takes or gives.",
}


class Passes:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._rewriting = rewriting = session.rewriting
        self._place = ""  # the list in which the chosen pass was clicked
        self._apply_all = controls.button(
            "Apply all",
            rewriting.apply_all,
            "wb-primary",
            tooltip="Run the ticked passes until nothing changes",
        )
        self._lists = controls.sheet(
            "wb-fill",
            {
                "apply": rewriting.apply,
                "choose": self._choose,
                "tick": rewriting.tick,
                "reorder": rewriting.reorder,
                "option": rewriting.set_option,
                "example": rewriting.open_example,
                "retry": session.chores.retry,
            },
        )
        self.widget = controls.box("wb-tab", self._apply_all, self._lists)

    def _choose(self, place: str, name: str) -> None:
        if place == self._place or name != self._rewriting.chosen:
            self._rewriting.choose(name)
        self._place = place

    def draw(self) -> None:
        rewriting = self._rewriting
        outcome = rewriting.counts()
        counts = outcome.value or {}
        found = [self._entry("found", rewriting.pipeline[name], counts) for name in counts]
        if outcome.error:
            found = [note(outcome.error), button("Count again", ["retry"])]
        elif not found:
            found = [note("Looking…" if outcome.pending else "No pass finds anything to change.")]
        everything = [self._entry("pipeline", p, counts) for p in rewriting.pipeline.values()]
        ticked = note(f"Apply all runs the {len(rewriting.ticked)} ticked passes, in this order.")
        self._lists.html = div(
            "wb-scroll",
            heading("Would change this graph"),
            *found,
            section("Catalogue and pipeline", ticked + "".join(everything), is_open=True),
        )

    def _entry(self, place: str, pass_: Pass, counts: dict[str, int]) -> str:
        name, rewriting = pass_.name, self._rewriting
        label = pass_label(pass_)
        if name in counts:
            label += span(f"{counts[name]:,}", "wb-count")
        is_chosen = (name, place) == (rewriting.chosen, self._place)
        line = row(label, ["choose", place, name], is_chosen, title=pass_.summary)
        if place == "pipeline":
            line = checkbox(["tick", name], name in rewriting.ticked, f"Include {name}") + line
        else:
            line += button("Apply", ["apply", name], f"Make {plural(counts[name], 'rewrite')}")
        return div(f"wb-line wb-{place}", line) + (_details(pass_, place) if is_chosen else "")


def pass_label(pass_: Pass) -> str:
    """Its name, with a warning tag unless it is exact."""
    tag = span(pass_.kind, "wb-tag") * (pass_.kind != "exact")
    return div("wb-grow", escape(pass_.name).replace("_", "_<wbr>"), " ", tag)


def _details(pass_: Pass, place: str) -> str:
    name = pass_.name
    buttons = (
        [button("Example", ["example", name], "Open it, to step through")]
        if pass_.example_source
        else []
    )
    if place == "pipeline":
        buttons.insert(0, button("Apply", ["apply", name]))
        buttons.append(button("↑", ["reorder", name, -1], "Run it earlier"))
        buttons.append(button("↓", ["reorder", name, 1], "Run it later"))
    return div(
        "wb-card",
        note(pass_.summary, ""),
        note(_PROMISES[pass_.kind]),
        _example(pass_),
        pairs((option, _option(name, option, value)) for option, value in pass_.options.items()),
        div("wb-buttons", *buttons),
    )


def _option(name: str, option: str, value: object) -> str:
    call = ["option", name, option]
    if isinstance(value, bool):
        return checkbox(call, value, option)
    text = "" if value is None else escape(repr(value))
    label = f'aria-label="{escape(option)}" placeholder="None"'
    return f'<input type="text" {label} value="{text}" {calling(call)}>'


def _example(pass_: Pass) -> str:
    with suppress(WorkbenchError):  # the options that the user has set may not suit it
        if (before := pass_.example) is not None:
            driver = Driver(before)
            driver.run(pass_.for_example)
            lists = (", ".join(graph.ops) or "nothing" for graph in (before, driver.graph))
            return note(" → ".join(lists), "wb-code")
    return ""
