"""The colours, lines and type of a picture, for every format."""

from __future__ import annotations

import unicodedata
from functools import lru_cache
from typing import NamedTuple

from .markup import AMBER, GREEN, GREY, RED

FONTS = ("Helvetica", "Arial", "Liberation Sans", "Arimo")  # all have the widths below


class Colour(NamedTuple):
    light: str
    dark: str | None = None  # the same as `light` if not given
    variable: str | None = None  # the CSS variable that overrides both


class Style(NamedTuple):
    fill: Colour | None = None
    stroke: Colour | None = None
    width: float = 1
    dash: str = ""
    size: float = 0  # of text
    bold: bool = False


# What is drawn straight on the page is a mid-tone or translucent, since the page may be any colour.
_PAPER = Colour("#ffffff", "#212121", "--jp-layout-color1")
_SHADE = Colour("#eef0f3", "#363a40", "--jp-layout-color2")
_INK = Colour("#1f2329", "#e8eaed", "--jp-ui-font-color1")
_QUIET = Colour("#69717d", "#a3aab4", "--jp-ui-font-color2")
_BORDER = Colour("#c9ced6", "#50555d", "--jp-border-color1")
_LINE = Colour("#8a929e")
_FAINT = Colour("#8a929e80")
_WHITE = Colour("#ffffff")
_BACKWARD = "#a8643c"
SELECTED = Colour("#1976d2", "#42a5f5", "--jp-brand-color1")
MATCH = Colour("#f2b01e")

# White text is readable on each of these, in both themes.
FAMILY_COLOURS = {
    "layer": "#3f68a8",
    "activation": "#b0624f",
    "normalisation": "#3f8265",
    "reduction": "#2f7f92",
    "arithmetic": "#566070",
    "layout": "#8a7048",
    "shape": "#7a7f88",
    "type": "#7c62a8",
    "control": "#9a5585",
    "custom": "#6c7a35",
    "scope": "#46557f",
    "others": "#69769b",
    "quiet": "#7a7f88",
    "backward": _BACKWARD,
}

STYLES = {
    # Half of the stroke of a card is hidden under its fill.
    "card": Style(_PAPER, _BORDER, 2),
    "sheet": Style(_SHADE, _BORDER, 2),
    "input": Style(_SHADE, _BORDER, 2),
    "output": Style(_SHADE, _QUIET, 3),
    "weight": Style(_PAPER, _BORDER, 2, "3 2"),
    "tag": Style(_PAPER, _FAINT, 2),
    "tab": Style(_SHADE),
    "rule": Style(None, Colour("#8a929e47")),
    "box": Style(Colour("#8a929e0d"), Colour("#8a929e59")),
    "backward-box": Style(Colour(f"{_BACKWARD}17"), Colour(f"{_BACKWARD}b0"), 1.2, "6 3"),
    "data": Style(None, _LINE, 1.1),
    "shape": Style(None, _FAINT, 1),
    "capture": Style(None, _LINE, 1, "4 3"),
    "tip": Style(_LINE),
    "faint-tip": Style(_FAINT),
    "dot": Style(_PAPER, _LINE, 1.6),
    "sign": Style(None, _WHITE, 1.6),
    "chevron": Style(None, Colour(GREY), 1.3),
    "halo": Style(None, MATCH, 4),
    "title": Style(_WHITE, size=12, bold=True),
    "subtitle": Style(Colour("#ffffffd9"), size=10),
    "name": Style(_INK, size=11.5, bold=True),
    "text": Style(_INK, size=10),
    "quiet": Style(_QUIET, size=10),
    "small": Style(_QUIET, size=8.5),
    "caption": Style(Colour(GREY), size=11, bold=True),
    "legend": Style(Colour(GREY), size=10),
    "error": Style(Colour(RED), size=10),
}
for _name, _colour in FAMILY_COLOURS.items():
    STYLES[f"{_name}-head"] = Style(Colour(_colour, None, "--wb-fill"))
for _name, _colour, _dash in (
    ("added", GREEN, ""),
    ("removed", RED, "5 3"),
    ("changed", AMBER, "1.5 2.5"),
    ("problem", RED, ""),
):
    STYLES[f"{_name}-ring"] = Style(None, Colour(_colour), 2, _dash)
    STYLES[f"{_name}-badge"] = Style(Colour(_colour), _PAPER, 3)
STYLES["problem-head"] = Style(Colour("#c9372f", None, "--wb-fill"))

# In hundredths of the font size.
_WIDTHS = {
    character: width
    for width, characters in {
        22: "'ijl",
        28: " !,./:;I[\\]ft|·",
        34: "()-`r{}‹›",
        39: '"*',
        50: "Jcksvxyz^",
        56: "#$0123456789?L_abdeghnopqu–",
        59: "+<=>~×",
        61: "FTZ",
        67: "&ABEKPSVXY",
        72: "CDHNRUw",
        78: "GOQ",
        84: "Mm",
        102: "%@W…→",
    }.items()
    for character in characters
}


@lru_cache(maxsize=8192)
def text_width(text: str, style: str) -> float:
    size, bold = STYLES[style].size, STYLES[style].bold
    hundredths = sum(_WIDTHS.get(character) or _other_width(character) for character in text)
    return size * (hundredths + 4 * bold * len(text)) / 100


def _other_width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 105 if unicodedata.east_asian_width(character) in "WF" else 66
