"""From a scene to a drawing: its panel, with a caption, a legend and a key."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..engine.support.errors import printable
from .colouring import Colouring
from .drawing import Drawing, Item, Rect, Text, beside, padded, stacked
from .panel_art import MARGIN, PanelArt
from .scene import Scene
from .theme import text_width

_WIDER_FONT = 1.2  # free text is given room for the widest sans fonts


@dataclass(frozen=True)
class Paint:
    """What is added to a scene without changing what it holds."""

    colouring: Colouring = field(default_factory=Colouring)
    matches: Collection[str] = ()  # ids of the cards to highlight
    caption: str = ""


def paint(scene: Scene, extras: Paint | None = None) -> Drawing:
    extras = extras or Paint()
    colouring = extras.colouring
    art = PanelArt(scene.view.direction, colouring.fills, colouring.notes, extras.matches)
    graph = art.panel(scene.panel)
    notes = [line for note in scene.notes[:3] for line in textwrap.wrap(printable(note, 300), 70)]
    parts = (
        _lines([extras.caption] if extras.caption else [], "caption"),
        _legend(colouring.legend),
        _lines(notes, "error"),
        graph if graph.parts else _lines(["The graph is empty."], "legend"),
        _lines(scene.key, "legend"),
    )
    return padded(stacked(parts, 10, centred=True), MARGIN)


def _lines(lines: Sequence[str], style: str) -> Drawing:
    if not lines:
        return Drawing()
    width = max(text_width(line, style) for line in lines) * _WIDER_FONT
    texts = [Text(style, width / 2, 11 + 14 * i, line, "middle") for i, line in enumerate(lines)]
    return Drawing(width, 14 * len(lines), [Item("wb-note", texts)])


def _legend(entries: Sequence[tuple[str, str]]) -> Drawing:
    keys = []
    for label, colour in entries:
        figures = Rect("scope-head", 0, 2, 10, 10, 3), Text("legend", 14, 10.5, label)
        width = 14 + text_width(label, "legend") * _WIDER_FONT
        keys.append(Drawing(width, 14, [Item("wb-key", figures, fill=colour)]))
    return stacked((beside(keys[i : i + 4], 6) for i in range(0, len(keys), 4)), 2)
