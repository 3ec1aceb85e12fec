"""A profile as tables that sort, and as a plot of the live memory along the run."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.profiling.profile import MEASURES, Profile, Row, Total
from ..engine.support.errors import bytes_text, listed, plural, printable
from ..engine.support.numbers import duration
from .markup import GREY, block, cells_html, escape, image, short_count, span, table_text

TITLES = dict(zip(MEASURES, ("time", "FLOPs", "bytes moved", "weights", "live"), strict=True))
TEXTS: dict[str, Callable[[Any], str]] = dict.fromkeys(MEASURES, bytes_text)
TEXTS |= {"seconds": duration, "flops": short_count}

_ROWS_BY_MEASURE, _ROWS_IN_TEXT, _BAR_WIDTH = 25, 12, 90
_BLUE = "#3d8bd4"
_INK = "#858c96"  # an image cannot see the theme, and this reads on light and dark
_MOST_POINTS = 400
# A notebook that is not trusted drops this, and keeps the table in its first order.
_SORT = (
    "var t=this.closest('table').tBodies[0],i=this.cellIndex,s=this.dataset.s=-(this.dataset.s||1);"
    "t.append(...[...t.rows].sort((a,b)=>s*(a.cells[i].dataset.n-b.cells[i].dataset.n)))"
)


class Cell(NamedTuple):
    text: str
    number: float = 0
    share: float | None = None  # of a bar


Table = tuple[list[str], list[list[Cell]]]


def row_name(row: Row | Total) -> str:
    return row.node.label if isinstance(row, Row) else printable(row.name, 200)


def ranked(rows: Iterable[Any], measure: str) -> list[Any]:
    return sorted(rows, key=lambda row: -getattr(row, measure))


def about(profile: Profile) -> str:
    """What was measured."""
    shapes = listed((f"{printable(n, 40)} {list(shape)}" for n, shape in profile.shapes.items()), 3)
    drawn = " Inputs were drawn; give your own, of the sizes that matter." * profile.is_sampled
    kernels = (
        f"Its kernels add up to {duration(profile.seconds)} and {short_count(profile.flops)} FLOPs"
    )
    return f"{kernels}{f', on {shapes}' * bool(shapes)}.{drawn}"


def _table(profile: Profile, first: str, rows: Sequence[Any]) -> Table:
    """Whichever column it is sorted by, the rows that lead it are there."""
    kept = {id(row) for measure in MEASURES for row in ranked(rows, measure)[:_ROWS_BY_MEASURE]}
    body = []
    for row in (row for row in ranked(rows, profile.order) if id(row) in kept):
        figures = [Cell(TEXTS[m](n) if n else "", n) for m in MEASURES for n in [getattr(row, m)]]
        share = row.seconds / (profile.seconds or 1)
        last = Cell(row.kernel) if isinstance(row, Row) else Cell(f"{row.nodes:,}", row.nodes)
        body.append([Cell(row_name(row)), Cell(f"{share:.0%}", share, share), *figures, last])
    columns = [first, "share", *TITLES.values(), "kernel" if first == "node" else "nodes"]
    if first == "node" and profile.backend == "numpy":  # each node is its own kernel
        return columns[:-1], [cells[:-1] for cells in body]
    return columns, body


def _side_by_side(before: Profile, after: Profile) -> Table:
    old, new = ({total.name: total for total in each.ops} for each in (before, after))
    measure, none = after.order, Total("", 0, 0, 0, 0, 0, 0)
    body = []
    for name in {**old, **new}:
        pair = old.get(name, none), new.get(name, none)
        counts = [Cell(f"{t.nodes:,}" * bool(t.nodes), t.nodes) for t in pair]
        figures = [
            Cell(TEXTS[measure](n) if n else "", n) for t in pair for n in [getattr(t, measure)]
        ]
        body.append([Cell(printable(name)), *counts, *figures])
    body.sort(key=lambda cells: -max(cells[3].number, cells[4].number))
    return ["op", "nodes before", "after", f"{TITLES[measure]} before", "after"], body


def _tables(profile: Profile) -> dict[str, Table]:
    tables = {"Before and after": _side_by_side(profile.before, profile)} if profile.before else {}
    tables["By op"] = _table(profile, "op", profile.ops)
    if scopes := profile.scopes:
        tables["By scope"] = _table(profile, "scope", scopes)
    return tables | {"By node": _table(profile, "node", profile.nodes)}


def profile_text(profile: Profile) -> str:
    parts = [f"{profile}\n{about(profile)}"]
    for columns, rows in _tables(profile).values():
        cells = [[cell.text for cell in row] for row in rows[:_ROWS_IN_TEXT]]
        parts.append(table_text(columns, cells, _numeric(columns)))
    return "\n\n".join(parts)


def profile_html(profile: Profile) -> str:
    tables = (
        f'<details{" open" * (not place)}><summary style="cursor:pointer">{title}</summary>'
        f"{block(_table_html(*table), 'max-height:330px;overflow:auto')}</details>"
        for place, (title, table) in enumerate(_tables(profile).items())
    )
    plot = (
        block(image(memory_svg(profile), "The live memory along the run")) if profile.nodes else ""
    )
    return (
        block(f"<b>{escape(profile)}</b>")
        + block(span(about(profile), f"color:{GREY}"))
        + "".join(tables)
        + plot
    )


def _numeric(columns: Sequence[str]) -> list[int]:
    return [place for place, name in enumerate(columns) if place and name != "kernel"]


def _table_html(columns: list[str], rows: list[list[Cell]]) -> str:
    right, look = _numeric(columns), "padding:3px 8px;white-space:nowrap;text-align:"
    sorts = (
        f'style="{look}right;cursor:pointer" title="Sort by this" onclick="{html.escape(_SORT)}"'
    )
    head = "".join(
        f"<th {sorts}>{name} ↕</th>" if place in right else cells_html("th", [name], ())
        for place, name in enumerate(columns)
    )
    body = (
        "".join(
            f'<td style="{look}{"right" if place in right else "left"}" data-n="{cell.number:.6g}">'
            f"{_bar(cell.share)}{escape(cell.text, 120)}</td>"
            for place, cell in enumerate(row)
        )
        for row in rows
    )
    table = "margin:6px 0;table-layout:auto;font-size:12px"
    lines = "".join(f"<tr>{cells}</tr>" for cells in body)
    return f'<table style="{table}"><thead><tr>{head}</tr></thead><tbody>{lines}</tbody></table>'


def _bar(share: float | None) -> str:
    look = f"display:inline-block;height:9px;margin-right:6px;background:{_BLUE}"
    return "" if share is None else f'<span style="{look};width:{share * _BAR_WIDTH:.0f}px"></span>'


def memory_svg(profile: Profile, width: int = 560, height: int = 170) -> str:
    """For a history both runs are stretched to one length, and the original's is grey."""
    box = _Box(4, width - 4, 24, height - 22)
    most = max(profile.peak_bytes, profile.before.peak_bytes if profile.before else 0, 1)
    sides = (profile.before, _INK), (profile, _BLUE)
    areas = (_area(side, ink, box, most) for side, ink in sides if side and side.nodes)
    peak = f"Live: peak {bytes_text(profile.peak_bytes)}"
    if profile.nodes:
        peak += f", in {escape(ranked(profile.nodes, 'live_bytes')[0].node.op_type, 24)}"
    start = f"grey: before, {bytes_text(profile.before.peak_bytes)}" if profile.before else "start"
    end = plural(len(profile.nodes), "node")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">{"".join(areas)}'
        f'<text x="{box.left}" y="14" fill="{_BLUE}">{peak}</text>'
        f'<text x="{box.left}" y="{height - 6}">{start}</text>'
        f'<text x="{box.right}" y="{height - 6}" text-anchor="end">{end}</text></svg>'
    )


class _Box(NamedTuple):
    left: int
    right: int
    top: int
    bottom: int


def _area(profile: Profile, ink: str, box: _Box, most: int) -> str:
    """A step for each node, or for the highest of each run of them, with a dot on the peak."""
    live = np.array([row.live_bytes for row in profile.nodes])
    highs = np.array([run.max() for run in np.array_split(live, min(len(live), _MOST_POINTS))])
    edges = np.linspace(box.left, box.right, len(highs) + 1)
    ys, peak = box.bottom - highs / most * (box.bottom - box.top), int(highs.argmax())
    steps = "".join(f"V{y:.0f}H{x:.1f}" for x, y in zip(edges[1:], ys, strict=True))
    return (
        f'<path d="M{box.left} {box.bottom}{steps}V{box.bottom}Z" fill="{ink}" '
        f'fill-opacity=".25" stroke="{ink}"/><circle r="3" fill="{ink}" '
        f'cx="{edges[peak : peak + 2].mean():.1f}" cy="{ys[peak]:.0f}"/>'
    )
