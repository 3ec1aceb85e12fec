"""The sides of a picture: one graph, or the graphs before and after."""

from __future__ import annotations

from collections.abc import Sequence

from .comparison import Comparison
from .drawing import Drawing, beside, stacked
from .painting import Paint, paint
from .scene import Scene
from .view import View

Sides = Sequence[tuple[Scene, Paint]]

CAPTIONS = ("before", "after")


def compared_sides(comparison: Comparison, view: View | None = None) -> Sides:
    extras = (Paint(caption=caption) for caption in CAPTIONS)
    return list(zip(comparison.scenes(view), extras, strict=True))


def paint_sides(sides: Sides) -> Drawing:
    """Graphs that run down stand beside each other; those that run across are stacked."""
    drawings = [paint(scene, extras) for scene, extras in sides]
    return beside(drawings, 20) if sides[0][0].view.direction == "down" else stacked(drawings, 4)
