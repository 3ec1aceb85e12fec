"""A drawing as PNG or PDF, on white.

Graphviz's Cairo does the work: the figures go to it as the `_background` of an empty graph, in
its xdot language, so that these formats look as the SVG does.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from functools import cache

from .drawing import Drawing, Item, Line, Rect, Text
from .graphviz_process import run_graphviz
from .placement import Point
from .theme import FONTS, STYLES, text_width

_FONT = ",".join((*FONTS, "sans-serif"))
_PNG_SCALE = 2
_LONGEST_SIDE = 30_000  # pixels; Cairo stops at 32,767
_MOST_PIXELS = 60e6
_ROUND = 0.4477  # how far from a corner a curve's handles lie, to make a quarter circle
_ANCHORS = {"start": -1, "middle": 0, "end": 1}


def to_print(drawing: Drawing, format_: str) -> bytes:
    """`format_` is "png" or "pdf". A PNG has two pixels for each of the SVG's, if that fits."""
    width, height = math.ceil(drawing.width), math.ceil(drawing.height)
    most = min(_LONGEST_SIDE / max(width, height), math.sqrt(_MOST_PIXELS / (width * height)))
    scale = min(_PNG_SCALE, most) if format_ == "png" else 1
    operations = (op for item in drawing.items() for op in _operations(item, height))
    # One quoted string may not be very long, so they are joined.
    background = "+".join(f'"{operation} "' for operation in operations)
    dot = (
        f"graph{{pad=0 dpi={72 * scale:.4f} bgcolor=white notranslate=true "
        f"_background={background} "
        f'node[shape=point width=0 style=invis] a[pos="0,0"] b[pos="{width},{height}"]}}'
    )
    return run_graphviz(dot, format_, "nop2")


def _operations(item: Item, page_height: float) -> Iterator[str]:
    def placed(points: Sequence[Point]) -> str:
        x, y = item.origin
        return " ".join(f"{x + px:.2f} {page_height - y - py:.2f}" for px, py in points)

    for figure in item.figures:
        style = STYLES[figure.style]
        fill = style.fill and (
            item.fill if item.fill and "head" in figure.style else style.fill.light
        )
        if isinstance(figure, Text):
            yield f"c {_string(fill or '')} {_font(figure)}"
            anchor, position = _ANCHORS[figure.anchor], placed([(figure.x, figure.y)])
            yield f"T {position} {anchor} 0 {_string(figure.text)}"
            continue
        points, is_curve = _outline(figure)
        path = f"{len(points)} {placed(points)}"
        if style.stroke:
            pattern = "dashed" if style.dash else "solid"
            yield f"S {_string(f'setlinewidth({style.width})')} S {_string(pattern)}"
            yield f"c {_string(style.stroke.light)} {'B' if is_curve else 'L'} {path}"
        if fill:
            yield f"c {_string('#00000000')} C {_string(fill)} {'b' if is_curve else 'P'} {path}"


def _font(text: Text) -> str:
    style = STYLES[text.style]
    width = text_width(text.text, text.style) * _font_width()
    size = style.size * (
        min(1, max(text.room / width, 1 / _font_width())) if text.room and width else 1
    )
    return f"F {size:.2f} {_string(_FONT + ' Bold' * style.bold)}"


@cache
def _font_width() -> float:
    """How much wider than Helvetica the font is that Graphviz finds on this machine."""
    sample = "BatchNormalization 128 × 56 × 56 strides"
    node = f'a[shape=plain fontsize=100 fontname="{_FONT}" label="{sample}"]'
    inches = json.loads(run_graphviz(f"graph{{{node}}}", "json0"))["objects"][0]["width"]
    return float(inches) * 72 / 100 / (text_width(sample, "text") / STYLES["text"].size)


def _string(text: str) -> str:
    """xdot counts a string's bytes, and draws nothing more after a wrong count.

    Versions of Graphviz count backslashes in different ways, so a look-alike stands for them.
    """
    text = text.replace("\\", "\N{SET MINUS}")
    return f"{len(text.encode())} -" + text.replace('"', '\\"')


def _outline(figure: Rect | Line) -> tuple[Sequence[Point], bool]:
    if isinstance(figure, Line):
        return figure.points, figure.is_curve
    left, top, right, bottom = figure.x, figure.y, figure.x + figure.width, figure.y + figure.height
    upper, lower = figure.radius, 0 if figure.is_cap else figure.radius
    corners = (  # each with the way in, and its radius
        (right, top, 1, 0, upper),
        (right, bottom, 0, 1, lower),
        (left, bottom, -1, 0, lower),
        (left, top, 0, -1, upper),
    )
    points = [(left + upper, top)]
    for x, y, dx, dy, radius in corners:
        start, handle = (x - dx * radius, y - dy * radius), radius * _ROUND
        points += [points[-1], start, start]
        points += [(x - dx * handle, y - dy * handle), (x - dy * handle, y + dx * handle)]
        points.append((x - dy * radius, y + dx * radius))
    return points, True
