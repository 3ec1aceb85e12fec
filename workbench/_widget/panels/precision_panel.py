"""The Precision tab: how wrong the outputs are, smaller floats, and the layers that int8 harms."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ...engine.ir.graph import Node
from ...engine.precision.mixed import SMALL_FLOAT_NAMES
from ...engine.precision.sensitivity import Sensitivity
from ...engine.support.errors import plural
from ...renderers.markup import escape
from ...renderers.precision_view import (
    OUTPUT_COLUMNS,
    error_cell,
    gain_shares,
    kept_heading,
    output_rows,
)
from ..state.check_state import CheckState
from ..state.precision_state import PrecisionState
from ..state.workspace import Workspace
from .controls import Controls
from .html import button, capped, copy_button, div, heading, note, pairs, row, section, span, tail

_ROWS_SHOWN = 100
_RESTORE_COUNTS = (1, 2, 5, 10)


class PrecisionPanel:
    def __init__(
        self,
        workspace: Workspace,
        precision: PrecisionState,
        checks: CheckState,
        controls: Controls,
    ) -> None:
        self._workspace, self._precision, self._checks = workspace, precision, checks
        self._controls = controls
        self._shown_tolerance: float | None = None
        self._tolerance = controls.text(
            lambda _: None, self._set_tolerance, description="Tolerance", placeholder="rounding"
        )
        quantised = controls.text(
            precision.type_quantised,
            precision.rank,
            description="Quantised",
            placeholder="path or variable",
        )
        converters = [
            controls.button(
                f"To {dtype}",
                partial(self._convert, dtype),
                tooltip=f"Compute in {dtype} wherever the tolerance allows",
            )
            for dtype in SMALL_FLOAT_NAMES
        ]
        rank = controls.button(
            "Rank its layers", precision.rank, tooltip="Restore each layer in turn, and measure"
        )
        self._results = controls.sheet(
            "wb-results",
            {"kept": self._reveal_kept, "layer": self._reveal_layer, "restore": precision.restore},
        )
        self.widget = controls.box(
            "wb-tab wb-precision",
            controls.box("wb-form", self._tolerance),
            controls.box("wb-buttons wb-even", *converters),
            controls.box("wb-form", quantised),
            controls.box("wb-buttons wb-even", rank),
            self._results,
        )

    def _set_tolerance(self) -> None:
        self._precision.set_tolerance(self._tolerance.value)

    def _convert(self, dtype: str) -> None:
        self._set_tolerance()
        self._precision.convert(dtype)

    def _reveal_kept(self, place: int) -> None:
        self._precision.reveal(list(self._workspace.document.kept or ())[place])

    def _reveal_layer(self, place: int) -> None:
        if ranking := self._precision.ranking:
            self._precision.reveal(ranking[place].node)

    def draw(self) -> None:
        document, ranking = self._workspace.document, self._precision.ranking
        if (tolerance := document.tolerance) != self._shown_tolerance:
            self._shown_tolerance = tolerance
            self._controls.write(
                self._tolerance, value="" if tolerance is None else f"{tolerance:g}"
            )
        parts = [*self._outputs()]
        if document.kept is not None:
            kept = list(document.kept.items())
            rows = [_kept_row(place, *pair) for place, pair in enumerate(kept[:_ROWS_SHOWN])]
            parts.append(heading(kept_heading(document.kept)) + capped(rows, len(kept)))
        if ranking is not None:
            parts += self._layers(ranking)
        self._results.html = "".join(parts) or note(
            "Give real inputs in the Run tab first. Then convert this model, or rank the layers "
            "of a quantised form of it."
        )

    def _outputs(self) -> Iterator[str]:
        if (outcome := self._checks.outputs()) is None:
            return
        cards = [
            div("wb-card", span(name, "wb-strong", 60), pairs(_labelled(figures)))
            for name, *figures in output_rows(outcome.value or {})
        ]
        waiting = outcome.error or ("Measuring…" if outcome.pending else "They could not be run.")
        content = capped(cards, len(outcome.value or ())) or note(waiting)
        yield section("Outputs, against the original", content)

    def _layers(self, ranking: Sensitivity) -> Iterator[str]:
        yield heading(f"The error of {error_cell(ranking.relative_error)}, with one layer restored")
        counts = [count for count in _RESTORE_COUNTS if count <= len(ranking)]
        chips = (
            button(str(n), ["restore", n], f"Restore the worst {plural(n, 'layer')}", self._chip(n))
            for n in counts
        )
        yield div("wb-buttons", span("Restore", "wb-muted"), *chips) if counts else ""
        if named := [found for found in ranking.worst(self._precision.restored) if found.node.name]:
            copy = copy_button(repr(ranking.names(named)))
            yield div("wb-buttons", span("nodes_to_exclude", "wb-code"), copy)
        shown = enumerate(zip(ranking[:_ROWS_SHOWN], gain_shares(ranking), strict=False))
        rows = [_layer_row(place, r.node, r.relative_error, share) for place, (r, share) in shown]
        yield capped(rows, len(ranking)) + "".join(map(note, ranking.notes))

    def _chip(self, count: int) -> str:
        return "wb-chip" + " wb-chosen" * (count == self._precision.restored)


def _labelled(figures: list[str]) -> Iterator[tuple[str, str]]:
    labelled = zip(OUTPUT_COLUMNS[1:], figures, strict=True)
    return ((label, escape(figure)) for label, figure in labelled if figure)


def _kept_row(place: int, node: Node, reason: str) -> str:
    content = div("wb-line", tail(node.name or node.label, "wb-strong")) + span(reason, "wb-muted")
    return row(content, ["kept", place], kind="wb-stack", title=node.label)


def _layer_row(place: int, node: Node, error: float, share: float) -> str:
    line = div("wb-line", tail(node.name or node.label), span(error_cell(error, 3), "wb-whole"))
    bar = f'<div class="wb-gain" style="width:{share:.1%}"></div>'
    title = f"With {node.label} restored, {share:.0%} of the error goes"
    return row(line + bar, ["layer", place], kind="wb-stack", title=title)
