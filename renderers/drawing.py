"""A picture as plain figures, which each format then writes in its own way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .placement import Point


class Rect(NamedTuple):
    style: str  # a key of theme.STYLES
    x: float
    y: float
    width: float
    height: float
    radius: float
    is_cap: bool = False  # only its top corners are round


class Line(NamedTuple):
    """Filled, if its style has a fill."""

    style: str
    points: Sequence[Point]
    is_curve: bool = False  # the points are a start, then three for each cubic curve


class Text(NamedTuple):
    style: str
    x: float
    y: float  # of the baseline
    text: str
    anchor: str = "start"  # or "middle" or "end"
    room: float = 0  # the width that it must keep to in a wider font; 0 for no limit


Figure = Rect | Line | Text


@dataclass(frozen=True)
class Item:
    """The figures of one card, box or edge, measured from `origin`."""

    classes: str
    figures: Sequence[Figure]
    origin: Point = (0, 0)
    data: Mapping[str, str] = field(default_factory=dict)
    tooltip: str = ""
    fill: str | None = None  # a colour in place of its family's


@dataclass
class Drawing:
    width: float = 0
    height: float = 0
    # Drawings within it stay whole, or each item would be moved once for each level of nesting.
    parts: list[Item | tuple[Drawing, float, float]] = field(default_factory=list)

    def include(self, other: Drawing, x: float, y: float) -> None:
        """Draw another drawing here, and grow to hold it."""
        if other.parts:
            self.parts.append((other, x, y))
        self.width = max(self.width, x + other.width)
        self.height = max(self.height, y + other.height)

    def items(self) -> list[Item]:
        """All that it holds, from the back to the front, each at its own place."""
        items, waiting = [], [(part, 0.0, 0.0) for part in reversed(self.parts)]
        while waiting:
            part, x, y = waiting.pop()
            if isinstance(part, Item):
                items.append(replace(part, origin=(part.origin[0] + x, part.origin[1] + y)))
            else:
                inner, right, down = part
                waiting += [(each, x + right, y + down) for each in reversed(inner.parts)]
        return items


def beside(drawings: Iterable[Drawing], gap: float) -> Drawing:
    whole = Drawing()
    for drawing in drawings:
        whole.include(drawing, whole.width and whole.width + gap, 0)
    return whole


def stacked(drawings: Iterable[Drawing], gap: float, centred: bool = False) -> Drawing:
    parts = [drawing for drawing in drawings if drawing.parts]
    whole = Drawing(max((part.width for part in parts), default=0))
    for part in parts:
        x = round((whole.width - part.width) / 2) * centred
        whole.include(part, x, whole.height and whole.height + gap)
    return whole


def padded(drawing: Drawing, margin: float) -> Drawing:
    whole = Drawing(drawing.width + 2 * margin, drawing.height + 2 * margin)
    whole.include(drawing, margin, margin)
    return whole
