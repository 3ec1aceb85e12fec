"""The figures that make one card."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .cards import Card, Row
from .drawing import Drawing, Figure, Line, Rect, Text
from .placement import Point, Size
from .theme import text_width

RADIUS = 6
_HEAD = 22
_ROW = 14
_PAD = 9  # left and right of the text
_GAP = 14  # between a label and its text
_CHEVRON = 12
_STACK = 4  # how far the sheet under a folded scope shows
_NARROWEST = 64

# Strokes within a badge, so that a mark is told by more than its colour, and in any font.
_SIGNS: dict[str, list[list[Point]]] = {
    "added": [[(-3.5, 0), (3.5, 0)], [(0, -3.5), (0, 3.5)]],
    "removed": [[(-3.5, 0), (3.5, 0)]],
    "changed": [[(-4, 1.2), (-1.6, -1.4), (1.6, 1.4), (4, -1.2)]],
    "problem": [[(0, -4), (0, 1)], [(0, 2.4), (0, 4)]],
}


class Face(NamedTuple):
    size: Size
    figures: list[Figure]
    inside_at: Point = (0, 0)  # where the drawing of its bodies goes


def face(card: Card, inside: Drawing, note: str, is_match: bool) -> Face:
    """`inside` is the drawing of its bodies, and `note` a last line, such as its time."""
    if card.kind in ("node", "scope"):
        drawn = _op_face(card, inside, note)
    else:
        drawn = _value_face(card) if card.results else _tag_face(card)
    width, height = drawn.size
    if is_match:
        drawn.figures.insert(0, Rect("halo", -3, -3, width + 6, height + 6, RADIUS + 3))
    if mark := card.mark or "problem" * card.has_problem:
        drawn.figures.extend(_mark(mark, width, height))
    return drawn


def _op_face(card: Card, inside: Drawing, note: str) -> Face:
    rows = [*card.rows, Row(note)] if note else card.rows
    is_scope = card.kind == "scope"
    indent = _CHEVRON * is_scope
    title, subtitle = text_width(card.title, "title"), text_width(card.subtitle, "subtitle")
    heading = indent + title + (subtitle and subtitle + _GAP)
    lines = map(_row_width, (*rows, *card.results))
    width = _even(max(_NARROWEST, 2 * _PAD + max(heading, inside.width, *lines)))
    inside_top = _HEAD + _block_height(rows) + (6 if inside.parts else 0)
    results_top = inside_top + (inside.height + 8 if inside.parts else 0)
    height = _even(results_top + (_block_height(card.results) or 4))

    figures: list[Figure] = []
    if is_scope:
        figures.append(
            Rect("sheet", _STACK, _STACK * 2, width - 2 * _STACK, height - _STACK, RADIUS)
        )
    family = "problem" if card.has_problem else card.family
    figures.append(Rect("card", 0, 0, width, height, RADIUS))
    figures.append(Rect(f"{family}-head", 0, 0, width, _HEAD, RADIUS, is_cap=True))
    stretch = (width - _PAD - indent) / max(title + subtitle + (subtitle and _GAP / 2), 1)
    if is_scope:
        figures.append(Line("sign", [(_PAD + 1, 7.5), (_PAD + 4.5, 11), (_PAD + 1, 14.5)]))
    if subtitle or is_scope:
        figures.append(
            Text("title", _PAD + indent, 15, card.title, room=title * stretch - _PAD / 2)
        )
    else:
        figures.append(Text("title", width / 2, 15, card.title, "middle", width - 6))
    if subtitle:
        room = subtitle * stretch - _PAD / 2
        figures.append(Text("subtitle", width - _PAD, 15, card.subtitle, "end", room))
    figures += _rows(rows, _HEAD, width)
    if card.results and results_top > _HEAD:
        figures.append(Line("rule", [(0, results_top), (width, results_top)]))
    figures += _rows(card.results, results_top, width)
    inside_at = round((width - inside.width) / 2), inside_top
    return Face((width, height + _STACK * is_scope), figures, inside_at)


def _value_face(card: Card) -> Face:
    rows = [*card.results, *card.rows]
    width = _even(2 * _PAD + 8 + max(text_width(card.title, "name"), *map(_row_width, rows), 24))
    height = 17 + _block_height(rows) + 1
    figures: list[Figure] = [
        Rect(
            "weight" if card.is_captured else card.kind,
            0,
            0,
            width,
            height,
            RADIUS if card.kind == "weight" else 13,
        ),
        Text("name", width / 2, 15.5, card.title, "middle", width - 12),
        *_rows(rows, 16, width),
    ]
    return Face((width, height), figures)


def _tag_face(card: Card) -> Face:
    style, height = ("small", 16) if card.kind == "stub" else ("quiet", 24)
    width = _even(text_width(card.title, style) + height)
    text = Text(style, width / 2, height / 2 + 3, card.title, "middle", width - 8)
    return Face((width, height), [Rect("tag", 0, 0, width, height, height / 2), text])


def _row_width(row: Row) -> float:
    gap = _GAP if row.label and row.text else 0
    return text_width(row.label, "quiet") + gap + text_width(row.text, "text")


def _block_height(rows: Sequence[Row]) -> int:
    return len(rows) * _ROW + 4 if rows else 0


def _rows(rows: Sequence[Row], top: float, width: float) -> Iterator[Text]:
    for number, row in enumerate(rows):
        y = top + 12.5 + number * _ROW
        if not row.label:
            yield Text("quiet", width / 2, y, row.text, "middle", width - 8)
            continue
        label, text = text_width(row.label, "quiet"), text_width(row.text, "text")
        stretch = (width - _PAD - (_PAD + 4 if text else 3)) / max(label + text, 1)
        yield Text("error" if row.is_problem else "quiet", _PAD, y, row.label, room=label * stretch)
        if text:
            yield Text("text", width - _PAD, y, row.text, "end", text * stretch)


def _mark(mark: str, width: float, height: float) -> Iterator[Figure]:
    yield Rect(f"{mark}-ring", -3, -3, width + 6, height + 6, RADIUS + 3)
    x, y = width + 1, -1
    yield Rect(f"{mark}-badge", x - 7, y - 7, 14, 14, 7)
    for stroke in _SIGNS[mark]:
        yield Line("sign", [(x + dx, y + dy) for dx, dy in stroke])


def _even(length: float) -> int:
    """So that centred cards have their sides on whole pixels."""
    return 2 * math.ceil(length / 2)
