"""The Passes tab: what would change this graph, and the pipeline to tick and reorder."""

from __future__ import annotations

from ...engine.rewriting.base import Pass
from ...engine.support.errors import WorkbenchError, plural
from ...renderers.markup import escape
from ..state.background import Background
from ..state.pass_state import PassState, example_document
from .controls import Controls
from .html import button, calling, checkbox, div, heading, note, pairs, row, section, span

_PROMISES = {
    "exact": "Exact: the outputs stay the same.",
    "lossy": "Lossy: the outputs may move a little.",
    "interface": "It changes what the graph takes or gives.",
}


class PassesPanel:
    def __init__(self, passes: PassState, background: Background, controls: Controls) -> None:
        self._passes = passes
        self._place = ""  # the list in which the chosen pass was clicked
        self._apply_all = controls.button(
            "Apply all",
            passes.apply_all,
            "wb-primary",
            tooltip="Run the ticked passes until nothing changes",
        )
        self._lists = controls.sheet(
            "wb-fill",
            {
                "apply": passes.apply,
                "choose": self._choose,
                "tick": passes.tick,
                "reorder": passes.reorder,
                "option": passes.set_option,
                "example": passes.open_example,
                "retry": background.retry,
            },
        )
        self.widget = controls.box("wb-tab", self._apply_all, self._lists)

    def _choose(self, place: str, name: str) -> None:
        if place == self._place or name != self._passes.chosen:
            self._passes.choose(name)
        self._place = place

    def draw(self) -> None:
        passes = self._passes
        outcome = passes.counts()
        counts = outcome.value or {}
        found = [self._entry("found", passes.pipeline[name], counts) for name in counts]
        if outcome.error:
            found = [note(outcome.error), button("Count again", ["retry"])]
        elif not found:
            found = [note("Looking…" if outcome.pending else "No pass finds anything to change.")]
        found += [note(failure, "wb-mistake") for failure in passes.failures()]
        everything = [self._entry("pipeline", p, counts) for p in passes.pipeline.values()]
        ticked = note(f"Apply all runs the {len(passes.ticked)} ticked passes, in this order.")
        self._lists.html = div(
            "wb-scroll",
            heading("Would change this graph"),
            *found,
            section("Catalogue and pipeline", ticked + "".join(everything)),
        )

    def _entry(self, place: str, pass_: Pass, counts: dict[str, int]) -> str:
        name, passes = pass_.name, self._passes
        label = pass_label(pass_)
        if name in counts:
            label += span(f"{counts[name]:,}", "wb-count")
        is_chosen = (name, place) == (passes.chosen, self._place)
        line = row(label, ["choose", place, name], is_chosen, title=pass_.summary)
        if place == "pipeline":
            line = checkbox(["tick", name], name in passes.ticked, f"Include {name}") + line
        else:
            line += button("Apply", ["apply", name], f"Make {plural(counts[name], 'rewrite')}")
        return div(f"wb-line wb-{place}", line) + (_details(pass_, place) if is_chosen else "")


def pass_label(pass_: Pass) -> str:
    """Its name, with a warning tag unless it is exact."""
    tag = span(pass_.kind, "wb-tag") * (pass_.kind != "exact")
    return div("wb-grow", escape(pass_.name).replace("_", "_<wbr>"), " ", tag)


def _details(pass_: Pass, place: str) -> str:
    name = pass_.name
    buttons = []
    if pass_.example_source:
        buttons.append(button("Example", ["example", name], "Open it, to step through"))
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
    try:
        example = example_document(pass_)
    except WorkbenchError:  # it has none, or the options that the user has set do not suit it
        return ""
    lists = (", ".join(graph.ops) or "nothing" for graph in (example.original, example.graph))
    return note(" → ".join(lists), "wb-code")
