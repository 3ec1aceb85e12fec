"""Tables of precision: each output's accuracy, the nodes kept in float32, and ranked layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ..engine.checks.accuracy import Accuracy
from ..engine.ir.graph import Node
from ..engine.precision.sensitivity import Row, Sensitivity
from ..engine.support.errors import bytes_text, plural, printable
from .markup import GREY, RED, block, details, escape, span, table_html, table_text

OUTPUT_COLUMNS = ("output", "relative error", "largest difference", "cosine", "same top entry")
_LAYER_COLUMNS = ("layer", "error once restored", "adds")
_OUTPUTS_SHOWN, _KEPT_SHOWN, LAYERS_SHOWN = 8, 300, 12
_BAR_WIDTH = 160

Cells = Sequence[str]


def error_cell(error: float, digits: int = 2) -> str:
    return "NaN or ∞" if math.isinf(error) else f"{error:.{digits}g}"


def output_rows(outputs: Mapping[str, Accuracy]) -> list[Cells]:
    """The worst few, the worst first."""
    ranked = sorted(outputs.items(), key=lambda pair: -pair[1].relative_error)
    return [(printable(name), *_figures(found)) for name, found in ranked[:_OUTPUTS_SHOWN]]


def _figures(found: Accuracy) -> Cells:
    error, largest, cosine, top = found
    return (
        error_cell(error),
        "" if largest is None else error_cell(largest),
        "" if cosine is None else f"{cosine:.6f}",
        "" if top is None else f"{math.floor(top * 1000) / 10:g}%",  # 100% means all
    )


def outputs_html(outputs: Mapping[str, Accuracy]) -> str:
    rows = [list(map(escape, row)) for row in output_rows(outputs)]
    table = table_html(OUTPUT_COLUMNS, rows, right=(1, 2, 3, 4))
    return block(table + _rest_html(len(outputs) - len(rows), "output")) if rows else ""


def outputs_text(outputs: Mapping[str, Accuracy]) -> str:
    rows = output_rows(outputs)
    table = table_text(OUTPUT_COLUMNS, rows, right=(1, 2, 3, 4))
    return table + _rest_text(len(outputs) - len(rows), "output")


def kept_heading(kept: Mapping[Node, str]) -> str:
    return f"Kept in float32: {plural(len(kept), 'node')}"


def kept_html(kept: Mapping[Node, str]) -> str:
    rows = [(escape(node.label), escape(why)) for node, why in list(kept.items())[:_KEPT_SHOWN]]
    table = table_html(("node", "why"), rows) + _rest_html(len(kept) - len(rows), "node")
    scrolling = block(table, "max-height:340px;overflow:auto")
    return details(kept_heading(kept), scrolling) if kept else block(kept_heading(kept))


def kept_text(kept: Mapping[Node, str]) -> str:
    lines = (f"  {node.label} {printable(why, 400)}." for node, why in kept.items())
    return "\n".join([kept_heading(kept), *lines])


def gain_shares(ranking: Sensitivity) -> list[float]:
    """For each row, the share of the error that goes when it is restored."""
    whole = ranking.relative_error
    gains = (max(1 - row.relative_error / whole, 0.0) if whole else 0.0 for row in ranking)
    return [0.0 if math.isnan(gain) else gain for gain in gains]


def layers_html(ranking: Sensitivity) -> str:
    """The table, whose last column is a bar chart."""
    pairs = zip(ranking[:LAYERS_SHOWN], gain_shares(ranking), strict=False)
    rows = [(*map(escape, _layer_cells(row)), _bar(share)) for row, share in pairs]
    table = table_html((*_LAYER_COLUMNS, "share of the error that goes"), rows, right=(1, 2))
    rest = _rest_html(len(ranking) - len(rows), "layer")
    return block(escape(ranking)) + (block(table + rest) if rows else "")


def layers_text(ranking: Sensitivity) -> str:
    pairs = zip(ranking[:LAYERS_SHOWN], gain_shares(ranking), strict=False)
    rows = [
        (*_layer_cells(row), f"{share:4.0%} " + "#" * round(20 * share)) for row, share in pairs
    ]
    table = table_text((*_LAYER_COLUMNS, "share that goes"), rows, right=(1, 2))
    rest = _rest_text(len(ranking) - len(rows), "layer")
    return f"{ranking}\n\n{table}{rest}" if rows else str(ranking)


def _layer_cells(row: Row) -> Cells:
    return row.node.label, error_cell(row.relative_error, 3), bytes_text(max(row.added_bytes, 0))


def _bar(share: float) -> str:
    look = f"display:inline-block;height:10px;width:{share * _BAR_WIDTH:.0f}px;background:{RED}"
    return f'<span style="{look}"></span> {share:.0%}'


def _rest_html(count: int, noun: str) -> str:
    return span(_rest_text(count, noun).strip(), f"color:{GREY};font-size:12px") if count else ""


def _rest_text(count: int, noun: str) -> str:
    return f"\nand {plural(count, f'more {noun}')}" if count else ""
