"""From a scene to a drawing: measure the cards, have them placed, and add boxes, edges and keys."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from operator import mul

from ..engine.support.errors import printable
from .card_art import face
from .cards import Box, Card, Edge, Panel
from .colouring import Colouring
from .drawing import Drawing, Figure, Item, Line, Rect, Text, beside, padded, stacked
from .placement import Area, Point, Route, Size, place
from .scene import Scene
from .theme import text_width

_MARGIN = 12
_BOX_TITLE = 20
_WIDER_FONT = 1.2  # free text is given room for the widest sans fonts
_CLASSES = {"node": "node wb-op", "stub": "wb-stub"}
_TIP_LENGTH, _TIP_HALF_WIDTH = 6.5, 2.8


@dataclass(frozen=True)
class Paint:
    """What is added to a scene without changing what it holds."""

    colouring: Colouring = field(default_factory=Colouring)
    matches: Collection[str] = ()  # ids of the cards to highlight
    caption: str = ""


def paint(scene: Scene, extras: Paint | None = None) -> Drawing:
    extras = extras or Paint()
    graph = _Painter(scene.view.direction, extras).panel(scene.panel)
    notes = [line for note in scene.notes[:3] for line in textwrap.wrap(printable(note, 300), 70)]
    parts = (
        _lines([extras.caption] if extras.caption else [], "caption"),
        _legend(extras.colouring.legend),
        _lines(notes, "error"),
        graph if graph.parts else _lines(["The graph is empty."], "legend"),
    )
    return padded(stacked(parts, 10, centred=True), _MARGIN)


class _Painter:
    def __init__(self, direction: str, extras: Paint) -> None:
        self.direction, self.extras = direction, extras

    def panel(self, panel: Panel) -> Drawing:
        cards = {card: self._card(card) for card in panel.cards}
        sizes: dict[Card | Box, Size] = {card: (d.width, d.height) for card, d in cards.items()}
        sizes.update((box, (_title_width(box) - 12, _BOX_TITLE - 14)) for box in panel.boxes)
        placement = place(panel, sizes, self.direction)
        drawing = Drawing(*placement.size)
        boxes = [(box, placement.areas[box]) for box in panel.boxes if box in placement.areas]
        drawing.parts += [_box(*placed) for placed in boxes]
        drawing.parts += [_edge(edge, route) for edge, route in placement.routes.items()]
        drawing.parts += [_box_title(*placed) for placed in boxes]
        for card, drawn in cards.items():
            drawing.include(drawn, *placement.areas[card][:2])
        return drawing

    def _card(self, card: Card) -> Drawing:
        bodies = [self._body(body) for body in card.bodies]
        inside = beside(bodies, 8) if self.direction == "down" else stacked(bodies, 8)
        colouring = self.extras.colouring
        drawn = face(card, inside, colouring.notes.get(card.id, ""), card.id in self.extras.matches)
        classes = _CLASSES.get(card.kind, f"node wb-{card.kind}")
        classes += f" wb-{card.mark}" * bool(card.mark) + " wb-problem" * card.has_problem
        fill = colouring.fills.get(card.id)
        item = Item(classes, drawn.figures, (0, 0), {"id": card.id}, card.tooltip, fill)
        drawing = Drawing(*drawn.size, [item])
        drawing.include(inside, *drawn.inside_at)
        return drawing

    def _body(self, panel: Panel) -> Drawing:
        assert panel.frame
        content = self.panel(panel)
        width = math.ceil(max(content.width + 2 * _MARGIN, _title_width(panel.frame) + 2))
        height = math.ceil(content.height + _BOX_TITLE + _MARGIN + 4)
        frame = panel.frame, Area(0, 0, width, height)
        drawing = Drawing(width, height, [_box(*frame), _box_title(*frame)])
        drawing.include(content, round((width - content.width) / 2), _BOX_TITLE + 4)
        return drawing


def _title_width(box: Box) -> float:
    return text_width(box.title, "quiet") + 26


def _box(box: Box, area: Area) -> Item:
    frame = Rect("backward-box" if box.is_backward else "box", 0, 0, area.width, area.height, 9)
    return Item("cluster", [frame], area[:2], {"id": box.id}, printable(box.scope))


def _box_title(box: Box, area: Area) -> Item:
    """Apart from its box, so that it can lie over the edges. Clicks go through it to the box."""
    width = min(_title_width(box) - 4, area.width - 6)
    figures = (
        Rect("tab", 3, 3, width, 15, 6),
        Line("chevron", [(8, 9), (11, 12), (14, 9)]),
        Text("quiet", 18, 14, box.title, room=width - 17),
    )
    return Item("wb-box-title", figures, area[:2])


def _edge(edge: Edge, route: Route) -> Item:
    points, tip = route
    along = _unit(points[-1], tip) or _unit(points[0], tip) or (0, 1)
    corners = [_moved(tip, along, -_TIP_LENGTH, side * _TIP_HALF_WIDTH) for side in (-1, 1)]
    figures: list[Figure] = [
        Line(edge.style, points, is_curve=True),
        Line("faint-tip" if edge.style == "shape" else "tip", [tip, *corners]),
    ]
    if edge.tail:
        figures += _badge(edge.tail, _along(points, 7))
    if edge.head:
        figures += _badge(edge.head, _along(points[::-1], 6))
    return Item("edge", figures, data={"id": edge.id, "from": edge.source, "to": edge.target})


def _badge(text: str, centre: Point) -> list[Figure]:
    (x, y), half = centre, max(5, text_width(text, "small") / 2 + 2)
    return [Rect("dot", x - half, y - 5, 2 * half, 10, 5), Text("small", x, y + 3, text, "middle")]


def _along(curves: Sequence[Point], distance: float) -> Point:
    """The first point of the curves that is this far from their start."""
    for first in range(0, len(curves) - 3, 3):
        for step in range(1, 101):
            t = (step / 100) ** 2  # small steps first, since a curve may be very long
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
            x, y = (
                sum(map(mul, weights, axis))
                for axis in zip(*curves[first : first + 4], strict=True)
            )
            if math.dist((x, y), curves[0]) >= distance:
                return x, y
    return curves[-1]


def _unit(start: Point, end: Point) -> Point | None:
    length = math.dist(start, end)
    return ((end[0] - start[0]) / length, (end[1] - start[1]) / length) if length else None


def _moved(point: Point, along: Point, ahead: float, aside: float) -> Point:
    x, y = point
    return x + along[0] * ahead - along[1] * aside, y + along[1] * ahead + along[0] * aside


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
