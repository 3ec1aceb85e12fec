"""A drawing as SVG that stands alone, and is safe to put inline any number of times.

It has no `id`s, and its CSS is the same in every picture. As in Graphviz's own SVG, cards are
`g.node`, edges `g.edge` and boxes `g.cluster`. Each has the `data-id` of its part of the scene,
and none is inside another. A page may add the classes `wb-selected`, `wb-match` and `wb-dim`,
and set `--wb-fill` on a card.
"""

from __future__ import annotations

import html
import math
from collections.abc import Iterable

from .drawing import Drawing, Figure, Item, Line, Rect, Text
from .painting import paint
from .scene import Scene
from .theme import FONTS, MATCH, SELECTED, STYLES, Colour, Style, text_width

_WIDEST_FONT = 1.22  # Verdana or DejaVu Sans, against Helvetica
_OUTLINED = ">:is(.wp-card,.wp-input,.wp-output,.wp-weight,.wp-tag)"


def scene_svg(scene: Scene) -> str:
    """Lay a scene out and draw it. Raises LayoutError if Graphviz is missing or too slow."""
    return to_svg(paint(scene))


def to_svg(drawing: Drawing) -> str:
    width, height = math.ceil(drawing.width), math.ceil(drawing.height)
    items = drawing.items()
    used = sorted({figure.style for item in items for figure in item.figures})
    fonts = ",".join(f"'{font}'" if " " in font else font for font in FONTS)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="wb-picture" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" font-family="{fonts},sans-serif" '
        f'text-rendering="geometricPrecision"><style>{_css(used)}</style><g class="graph">'
        f"{''.join(map(_group, items))}</g></svg>"
    )


def _css(used: list[str]) -> str:
    """A class `wp-x` for each style. Without CSS variables or a dark theme, it is light."""
    light = "".join(f".wp-{name}{{{_declarations(STYLES[name])}}}" for name in used)
    # `g>` makes the dark rules outrank the light ones of any later picture on the page.
    dark = "".join(
        f"g>.wp-{name}{{{colours}}}" for name in used if (colours := _dark(STYLES[name]))
    )
    states = (
        f"g.wb-match{_OUTLINED}{{stroke:{MATCH.light};stroke-width:8}}"
        f"g.wb-selected{_OUTLINED}{{stroke:{_css_colour(SELECTED)};stroke-width:6}}"
        f"g.edge.wb-selected>path{{stroke:{_css_colour(SELECTED)};stroke-width:1.8}}"
        ".wb-picture .wb-dim{opacity:.3}g.wb-box-title{pointer-events:none}"
    )
    return f"{light}@media(prefers-color-scheme:dark){{{dark}}}{states}"


def _css_colour(colour: Colour, dark: bool = False) -> str:
    plain = (dark and colour.dark) or colour.light
    return f"var({colour.variable},{plain})" if colour.variable else plain


def _declarations(style: Style) -> str:
    parts = [] if style.fill else ["fill:none"]
    for name, colour in (("fill", style.fill), ("stroke", style.stroke)):
        if colour:
            parts += dict.fromkeys([f"{name}:{colour.light}", f"{name}:{_css_colour(colour)}"])
    parts += [f"stroke-width:{style.width:g}"] * (style.width != 1)
    parts += ["paint-order:stroke"] * bool(style.fill and style.width > 1.5)
    parts += [f"stroke-dasharray:{style.dash}"] * bool(style.dash)
    parts += [f"font-size:{style.size:g}px"] * bool(style.size)
    parts += ["font-weight:700"] * style.bold
    return ";".join(parts)


def _dark(style: Style) -> str:
    colours = (("fill", style.fill), ("stroke", style.stroke))
    return ";".join(f"{name}:{_css_colour(c, True)}" for name, c in colours if c and c.dark)


def _group(item: Item) -> str:
    data = "".join(f' data-{key}="{value}"' for key, value in item.data.items())
    fill = f' style="--wb-fill:{item.fill}"' if item.fill else ""
    title = f"<title>{_escaped(item.tooltip)}</title>" if item.tooltip else ""
    figures = "".join(_figure(figure, *item.origin) for figure in item.figures)
    return f'<g class="{item.classes}"{data}{fill}>{title}{figures}</g>'


def _figure(figure: Figure, x: float, y: float) -> str:
    class_ = f'class="wp-{figure.style}"'
    if isinstance(figure, Line):
        start, *rest = (_numbers((px + x, py + y)) for px, py in figure.points)
        return f'<path {class_} d="M{start}{"C" if figure.is_curve else "L"}{" ".join(rest)}"/>'
    x, y = x + figure.x, y + figure.y
    if isinstance(figure, Text):
        return f'<text {class_} x="{_number(x)}" y="{_number(y)}"{_fitted(figure)}</text>'
    if figure.is_cap:
        return f'<path {class_} d="M{_numbers((x, y + figure.height))}{_cap(figure)}"/>'
    size = f'width="{_number(figure.width)}" height="{_number(figure.height)}"'
    return f'<rect {class_} x="{_number(x)}" y="{_number(y)}" {size} rx="{figure.radius:g}"/>'


def _cap(rect: Rect) -> str:
    r = rect.radius
    side, arc = rect.height - r, f"a{r:g} {r:g} 0 0 1 {r:g}"
    return f"v{-side:g}{arc} {-r:g}h{rect.width - 2 * r:g}{arc} {r:g}v{side:g}z"


def _fitted(text: Text) -> str:
    """A text that a wider font would push out of its room is held to the width we measured."""
    attributes = f' text-anchor="{text.anchor}"' * (text.anchor != "start")
    width = text_width(text.text, text.style)
    if text.room and width * _WIDEST_FONT > text.room:
        attributes += f' textLength="{_number(width)}" lengthAdjust="spacingAndGlyphs"'
    return f"{attributes}>{_escaped(text.text)}"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _number(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0")


def _numbers(numbers: Iterable[float]) -> str:
    return " ".join(map(_number, numbers))
