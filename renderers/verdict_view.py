"""A verdict as HTML, with the plot of its errors along the graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ..engine.checks.verdict import Verdict
from ..engine.ir.graph import Node
from .markup import AMBER, GREEN, GREY, RED, RULE, block, escape, image, span, table_html
from .precision_view import error_cell, outputs_html

Errors = Sequence[tuple[Node, float]]

STATUS_SIGNS = {"same": "✓", "differs": "✗", "unchecked": "?"}
_COLOURS = {"same": GREEN, "differs": RED, "unchecked": AMBER}
_BLUE = "#4a8ad4"
_WIDTH, _HEIGHT = 680, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 668, 26, 172
_FLOOR_GAP = 14  # between the scale and the row of the nodes that agree exactly
_DECADES = 9  # smaller errors sit at the foot of the scale
_RISES_SHOWN = 5
_FEWEST_PLOTTED = 3


def verdict_html(verdict: Verdict) -> str:
    """The sentence and, after `compare` or a difference, where the error comes from."""
    sign, colour = STATUS_SIGNS[verdict.status], _COLOURS[verdict.status]
    heading = span(f"{sign} {verdict.status}", f"color:{colour};font-weight:bold")
    notes = "".join(block(escape(note), "margin:2px 0") for note in verdict.remarks)
    if verdict.status == "same":
        notes = block(notes, f"color:{GREY}")
    if verdict.caution:
        notes = block(escape(verdict.caution), f"margin:2px 0;color:{AMBER}") + notes
    said = block(
        f"{heading}\N{EN SPACE}{escape(verdict.finding)}{notes}",
        f"margin:4px 0;padding:4px 10px;border-left:3px solid {colour};overflow-wrap:anywhere",
    )
    outputs = outputs_html(verdict.outputs) if verdict.is_about_error else ""
    return said + outputs + (errors_html(verdict) if verdict.plotted else "")


def errors_html(verdict: Verdict) -> str:
    """The plot, if there is anything to see in it."""
    errors = verdict.errors
    if len(errors) < _FEWEST_PLOTTED or not any(error for _, error in errors):
        return ""
    role = "most damage" if verdict.is_lossy else "first to differ"
    plot = image(error_plot(errors, verdict.node, role), "The relative error at each node")
    return block(plot) + (block(_rises_html(errors)) if shows_rises(verdict) else "")


def shows_rises(verdict: Verdict) -> bool:
    """Where every node rounds, a rise in one small value says nothing of the outputs."""
    return verdict.status == "differs" and not verdict.is_lossy


def largest_rises(errors: Errors) -> list[tuple[Node, float, float]]:
    """The nodes that add most to the worst error so far, with that error before and after."""
    rises, worst = [], 0.0
    for node, error in errors:
        if error > worst:
            rises.append((node, worst, error))
            worst = error
    largest = sorted(rises, key=lambda rise: rise[1] - rise[2])[:_RISES_SHOWN]
    return [rise for rise in rises if rise in largest and rise[2] - rise[1] >= rise[2] / 50]


def _rises_html(errors: Errors) -> str:
    rows = [
        (escape(node.label), error_cell(before), error_cell(after))
        for node, before, after in largest_rises(errors)
    ]
    return table_html(("where the error grows most", "from", "to"), rows, right=(1, 2))


def error_plot(errors: Errors, marked: Node | None = None, role: str = "first to differ") -> str:
    """An SVG with a dot for each node, on a logarithmic scale."""
    powers = [math.log10(error) for _, error in errors if 0 < error < math.inf] or [0.0]
    high = math.floor(max(powers)) + 1
    low = min(math.floor(min(power for power in powers if power > high - _DECADES)), high - 2)

    def x_of(index: int) -> float:
        return _LEFT + 8 + (_RIGHT - _LEFT - 16) * index / max(len(errors) - 1, 1)

    def y_of(error: float) -> float:
        if not error:
            return _BOTTOM + _FLOOR_GAP
        share = (min(max(math.log10(error), low), high) - low) / (high - low)
        return _BOTTOM - share * (_BOTTOM - _TOP)

    # Large graphs have many nodes to a pixel: each spot is drawn once.
    dots = {
        (round(x_of(i)), round(y_of(e)), math.isinf(e)): None for i, (_, e) in enumerate(errors)
    }
    radius = 3 if len(errors) < 80 else 1.6
    parts = [*_axes(low, high, len(errors))]
    for x, y, broken in dots:
        parts.append(f'<circle cx="{x}" cy="{y}" r="{radius}" fill="{RED if broken else _BLUE}"/>')
    for index, (node, error) in enumerate(errors):
        if marked is not None and node.id == marked.id:
            parts.append(_marker(x_of(index), y_of(error), node, role))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="Helvetica,Arial,sans-serif" '
        f'font-size="11" fill="{GREY}">{"".join(parts)}</svg>'
    )


def _axes(low: int, high: int, count: int) -> Iterator[str]:
    ticks = [
        (f"1e{power}" if power else "1", _BOTTOM - (power - low) / (high - low) * (_BOTTOM - _TOP))
        for power in range(high, low - 1, -1 - (high - low > 8))
    ]
    for label, y in (*ticks, ("0", _BOTTOM + _FLOOR_GAP)):
        yield f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="{RULE}" stroke-width="0.7"/>'
        yield f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{label}</text>'
    yield '<text x="2" y="13">relative error</text>'
    caption = f"{count:,} nodes, in running order →"
    yield f'<text x="{_RIGHT}" y="{_HEIGHT - 6}" text-anchor="end">{caption}</text>'


def _marker(x: float, y: float, node: Node, role: str) -> str:
    anchor = "end" if x > _WIDTH / 2 else "start"
    label_x = x if anchor == "end" else max(x, 90)
    return (
        f'<path d="M{x:.1f} {_TOP - 8}V{_BOTTOM + _FLOOR_GAP}" stroke="{RED}" '
        f'stroke-dasharray="3 3"/><circle cx="{x:.1f}" cy="{y:.1f}" r="5.5" fill="none" '
        f'stroke="{RED}" stroke-width="1.5"/><text x="{label_x:.1f}" y="13" fill="{RED}" '
        f'text-anchor="{anchor}">{role}: {escape(node.label, 44)}</text>'
    )
