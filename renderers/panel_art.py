"""From a panel to a drawing: measure the cards, have them placed, and add boxes and edges."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import mul

from ..engine.support.errors import printable
from .card_art import face
from .cards import Box, Card, Edge, Panel, Picker
from .drawing import Drawing, Figure, Item, Line, Rect, Text, beside, stacked
from .placement import Area, Placement, Placer, Point, Route, Size, place
from .theme import text_width

MARGIN = 12
_BOX_TITLE = 20
_NOTE = 13
_ARROW = 18  # the width of a picker's button
_CLASSES = {"node": "node wb-op", "stub": "wb-stub"}
_TIP_LENGTH, _TIP_HALF_WIDTH = 6.5, 2.8


@dataclass(frozen=True)
class PanelArt:
    direction: str
    fills: Mapping[str, str] = field(default_factory=dict)  # by card id
    notes: Mapping[str, str] = field(default_factory=dict)
    matches: Collection[str] = ()
    placer: Placer = place

    def size(self, panel: Panel) -> Size:
        return self._placed(panel, {card: self._card(card) for card in panel.cards}).size

    def panel(self, panel: Panel) -> Drawing:
        cards = {card: self._card(card) for card in panel.cards}
        placement = self._placed(panel, cards)
        drawing = Drawing(*placement.size)
        boxes = [(box, placement.areas[box]) for box in panel.boxes if box in placement.areas]
        drawing.parts += [_box(*placed) for placed in boxes]
        drawing.parts += [_edge(edge, route) for edge, route in placement.routes.items()]
        drawing.parts += [item for placed in boxes for item in _heading(*placed)]
        for card, drawn in cards.items():
            drawing.include(drawn, *placement.areas[card][:2])
        return drawing

    def _placed(self, panel: Panel, cards: Mapping[Card, Drawing]) -> Placement:
        sizes: dict[Card | Box, Size] = {card: (d.width, d.height) for card, d in cards.items()}
        for box in panel.boxes:
            sizes[box] = _heading_width(box) - 12, _BOX_TITLE - 14 + _NOTE * len(box.notes)
        return self.placer(panel, sizes, self.direction)

    def _card(self, card: Card) -> Drawing:
        bodies = [self._body(body) for body in card.bodies]
        inside = beside(bodies, 8) if self.direction == "down" else stacked(bodies, 8)
        drawn = face(card, inside, self.notes.get(card.id, ""), card.id in self.matches)
        classes = _CLASSES.get(card.kind, f"node wb-{card.kind}")
        classes += f" wb-{card.mark}" * bool(card.mark) + " wb-problem" * card.has_problem
        fill = self.fills.get(card.id)
        item = Item(classes, drawn.figures, (0, 0), {"id": card.id}, card.tooltip, fill)
        drawing = Drawing(*drawn.size, [item])
        drawing.include(inside, *drawn.inside_at)
        return drawing

    def _body(self, panel: Panel) -> Drawing:
        assert panel.frame
        content = self.panel(panel)
        width = math.ceil(max(content.width + 2 * MARGIN, _title_width(panel.frame) + 2))
        height = math.ceil(content.height + _BOX_TITLE + MARGIN + 4)
        frame = panel.frame, Area(0, 0, width, height)
        drawing = Drawing(width, height, [_box(*frame), *_heading(*frame)])
        drawing.include(content, round((width - content.width) / 2), _BOX_TITLE + 4)
        return drawing


def _title_width(box: Box) -> float:
    return text_width(box.title, "quiet") + 26


def _box(box: Box, area: Area) -> Item:
    frame = Rect("backward-box" if box.is_backward else "box", 0, 0, area.width, area.height, 9)
    return Item("cluster", [frame], area[:2], {"id": box.id}, printable(box.scope))


def _heading_width(box: Box) -> float:
    picker = _picker_width(box.picker) + 10 if box.picker else 0
    return max([_title_width(box) + picker, *(text_width(n, "quiet") + 26 for n in box.notes)])


def _picker_width(picker: Picker) -> float:
    return text_width(picker.label, "text") + 2 * _ARROW + 4


def _heading(box: Box, area: Area) -> Iterator[Item]:
    """Apart from its box, so that it can lie over the edges. Clicks go through it to the box."""
    width = min(_title_width(box) - 4, area.width - 6)
    figures: list[Figure] = [
        Rect("tab", 3, 3, width, 15, 6),
        Line("chevron", [(8, 9), (11, 12), (14, 9)]),
        Text("text" if box.picker else "quiet", 18, 14, box.title, room=width - 17),
    ]
    for number, note in enumerate(box.notes):
        top, room = _BOX_TITLE + _NOTE * number, text_width(note, "quiet") + 12
        figures += (
            Rect("tab", 3, top - 1, room, _NOTE, 5),
            Text("quiet", 9, top + 9, note, room=room - 8),
        )
    yield Item("wb-box-title", figures, area[:2])
    if box.picker:
        yield from _picker(box, box.picker, (area.x + width + 9, area.y + 3))


def _picker(box: Box, picker: Picker, at: Point) -> Iterator[Item]:
    """The block's name between two buttons, which say by how much they turn which box."""
    width = _picker_width(picker)
    label = Text("text", width / 2, 11, picker.label, "middle", width - 2 * _ARROW)
    yield Item("wb-picked", [Rect("tag", 0, 0, width, 15, 7), label], at)
    for name, left, way in (("previous", 0, -1), ("next", width - _ARROW, 1)):
        x = left + _ARROW / 2
        arrow = Line("chevron", [(x - 1.5 * way, 4), (x + 2 * way, 7.5), (x - 1.5 * way, 11)])
        figures = Rect("tab", left, 0, _ARROW, 15, 7), arrow
        yield Item("wb-picker", figures, at, {"box": box.id, "step": str(way)}, f"The {name} block")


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
