"""From a scene to a drawing: measure the cards, have them placed, and add boxes, edges and keys."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ..engine.errors import printable
from .card_art import face
from .cards import Box, Card, Edge, Panel
from .colouring import Colouring
from .drawing import Drawing, Figure, Item, Line, Rect, Text, beside, padded, stacked
from .layout import Area, Point, Route, Size, place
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
        graph if graph.items else _lines(["The graph is empty."], "legend"),
    )
    return padded(stacked(parts, 10, centred=True), _MARGIN)


class _Painter:
    def __init__(self, direction: str, extras: Paint) -> None:
        self.direction, self.extras = direction, extras

    def panel(self, panel: Panel) -> Drawing:
        cards = {card: self._card(card) for card in panel.cards}
        sizes: dict[Card | Box, Size] = {card: (d.width, d.height) for card, d in cards.items()}
        sizes.update((box, (_title_width(box) - 16, _BOX_TITLE - 14)) for box in panel.boxes)
        placement = place(panel, sizes, self.direction)
        drawing = Drawing(*placement.size)
        drawing.items += [_box(b, placement.areas[b]) for b in panel.boxes if b in placement.areas]
        drawing.items += [_edge(edge, route) for edge, route in placement.routes.items()]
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
        width = math.ceil(max(content.width + 2 * _MARGIN, _title_width(panel.frame)))
        height = math.ceil(content.height + _BOX_TITLE + _MARGIN + 4)
        drawing = Drawing(width, height, [_box(panel.frame, Area(0, 0, width, height))])
        drawing.include(content, round((width - content.width) / 2), _BOX_TITLE + 4)
        return drawing


def _title_width(box: Box) -> float:
    return text_width(box.title, "legend") + 32


def _box(box: Box, area: Area) -> Item:
    figures = (
        Rect("backward-box" if box.is_backward else "box", 0, 0, area.width, area.height, 9),
        Line("chevron", [(8, 9.5), (11, 12.5), (14, 9.5)]),
        Text("legend", 19, 14.5, box.title, room=area.width - 24),
    )
    return Item("cluster", figures, area[:2], {"id": box.id}, printable(box.scope))


def _edge(edge: Edge, route: Route) -> Item:
    points, tip = route
    along = _unit(points[-1], tip) or _unit(points[0], tip) or (0, 1)
    tip = _moved(tip, along, 0.8, 0)
    corners = [_moved(tip, along, -_TIP_LENGTH, side * _TIP_HALF_WIDTH) for side in (-1, 1)]
    figures: list[Figure] = [
        Line(edge.style, points, is_curve=True),
        Line("faint-tip" if edge.style == "shape" else "tip", [tip, *corners]),
    ]
    figures += _end_labels(edge, route, along)
    return Item("edge", figures, data={"id": edge.id, "from": edge.source, "to": edge.target})


def _end_labels(edge: Edge, route: Route, arriving: Point) -> Iterator[Figure]:
    if edge.tail:
        start = route.points[0]
        leaving = _unit(start, route.points[1]) or arriving
        x, y = _moved(start, leaving, 8, 0)
        half = max(5, text_width(edge.tail, "small") / 2 + 2)
        yield Rect("dot", x - half, y - 5, 2 * half, 10, 5)
        yield Text("small", x, y + 3, edge.tail, "middle")
    if edge.head:  # on the side that the edge does not come from
        x, y = route.tip
        if abs(arriving[1]) < 0.5:
            yield Text("margin", x - 4, y + (11 if arriving[1] < -0.05 else -5), edge.head, "end")
        elif arriving[0] < -0.05:
            yield Text("margin", x - 4, y - 4, edge.head, "end")
        else:
            yield Text("margin", x + 5, y - 4, edge.head)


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
