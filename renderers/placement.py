"""Where Graphviz puts a panel's cards, boxes and edges.

It is told sizes only, so no name from a model reaches it, it needs no fonts, and panels of the
same form share one cached layout.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import graphviz

from .cards import Box, Card, Edge, Panel
from .graphviz_process import LayoutError, run_graphviz
from .stubs import ranks_of

Point = tuple[float, float]
Size = tuple[float, float]

_PER_INCH = 72
_BETWEEN_CARDS, _BETWEEN_RANKS, _BOX_BORDERS = 20, 24, 20  # pixels, as Graphviz leaves them
_SPINE_WEIGHT = "2000"  # outweighs the bends of all the edges that pass by
_THOROUGH_UP_TO = 250  # edges; past that, Graphviz settles for less


class Area(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    points: list[Point]  # a start, then three for each cubic curve
    tip: Point  # of the arrow


class Placement(NamedTuple):
    """In pixels from the top left."""

    size: Size
    areas: dict[Card | Box, Area]
    routes: dict[Edge, Route]


Placer = Callable[[Panel, Mapping[Card | Box, Size], str], Placement]


def estimate(panel: Panel, sizes: Mapping[Card | Box, Size], direction: str) -> Placement:
    """About the size that `place` gives a panel that runs down, in far less time."""
    ranks = ranks_of(panel)
    widths, heights = Counter[int](), Counter[int]()
    for card in panel.cards:
        rank, (width, height) = ranks[card.id], sizes[card]
        widths[rank] += round(width) + _BETWEEN_CARDS
        heights[rank] = max(heights[rank], round(height) + _BETWEEN_RANKS)
    frames = sum(sizes[box][1] + _BOX_BORDERS for box in panel.boxes)
    size = max(widths.values(), default=0), max(heights.total() - _BETWEEN_RANKS, 0) + frames
    return Placement(size, dict.fromkeys(panel.cards, Area(0, 0, 0, 0)), {})


def place(panel: Panel, sizes: Mapping[Card | Box, Size], direction: str) -> Placement:
    """`sizes` has each card's, and that of each box's title."""
    if not panel.cards:
        return Placement((0, 0), {}, {})
    names: dict[Card | Box, str] = {card: f"n{i}" for i, card in enumerate(panel.cards)}
    names.update((box, f"cluster{i}") for i, box in enumerate(panel.boxes))
    try:
        size, areas, routes = _laid_out(_dot(panel, names, sizes, direction, panel.boxes))
    except LayoutError as error:
        if not panel.boxes or error.is_final:
            raise
        # Graphviz gives up on a few nestings of clusters: the cards alone still make a picture.
        size, areas, routes = _laid_out(_dot(panel, names, sizes, direction, []))
    placed = {item: areas[name] for item, name in names.items() if name in areas}
    return Placement(size, placed, {edge: routes[i] for i, edge in enumerate(panel.edges)})


def _dot(
    panel: Panel,
    names: Mapping[Card | Box, str],
    sizes: Mapping[Card | Box, Size],
    direction: str,
    boxes: list[Box],
) -> str:
    dot = graphviz.Digraph(
        graph_attr={"nodesep": "0.28", "ranksep": "0.33", "newrank": "true", "labeljust": "l"},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowsize": "0.5"},
    )
    if direction == "right":
        dot.graph_attr.update(rankdir="LR", ranksep="0.42", nodesep="0.22")
    if len(panel.edges) > _THOROUGH_UP_TO:
        dot.graph_attr.update(nslimit="2", mclimit="0.3")
    clusters = {box: _cluster(names[box], sizes[box]) for box in boxes}
    for card in panel.cards:
        width, height = (f"{length / _PER_INCH:.4f}" for length in sizes[card])
        holder = clusters.get(card.box, dot) if card.box else dot
        holder.body.append(f"{names[card]} [width={width} height={height}]\n")
    nest(dot, clusters)
    by_id = {card.id: names[card] for card in panel.cards}
    for number, edge in enumerate(panel.edges):
        weight = _SPINE_WEIGHT if edge.is_spine else "1"
        ends = f"{by_id[edge.source]} -> {by_id[edge.target]}"
        dot.body.append(f"{ends} [id={number} weight={weight}]\n")
    return str(dot.source)


def nest(dot: graphviz.Digraph, clusters: Mapping[Box, graphviz.Digraph]) -> None:
    """Put each finished cluster into the one around it. That copies it, so the deepest go first."""
    for box in sorted(clusters, key=_depth, reverse=True):
        (clusters[box.outer] if box.outer else dot).subgraph(clusters[box])


def _depth(box: Box) -> int:
    return 1 + _depth(box.outer) if box.outer else 0


def _cluster(name: str, title: Size) -> graphviz.Digraph:
    cell = f'<TD WIDTH="{title[0]:.0f}" HEIGHT="{title[1]:.0f}"></TD>'
    room = f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0"><TR>{cell}</TR></TABLE>>'
    return graphviz.Digraph(name, graph_attr={"label": room, "margin": "9"})


@lru_cache(maxsize=256)
def _laid_out(dot: str) -> tuple[Size, dict[str, Area], dict[int, Route]]:
    result = json.loads(run_graphviz(dot, "json0"))
    left, bottom, right, top = map(float, result["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x) - left, top - float(y)

    areas = {}
    for item in result["objects"]:
        if "pos" in item:
            x, y = point(item["pos"])
            width, height = (round(float(item[key]) * _PER_INCH) for key in ("width", "height"))
            areas[item["name"]] = Area(round(x - width / 2), round(y - height / 2), width, height)
        elif "bb" in item:
            x0, y0, x1, y1 = map(float, item["bb"].split(","))
            areas[item["name"]] = Area(x0 - left, top - y1, x1 - x0, y1 - y0)
    routes = {}
    for edge in result.get("edges", ()):
        if "pos" in edge:
            tip, *points = map(point, edge["pos"].partition(";")[0].split())
        else:  # Graphviz found no way round the cards
            start, tip = (point(result["objects"][edge[end]]["pos"]) for end in ("tail", "head"))
            points = [start, start, tip, tip]
        routes[int(edge["id"])] = Route(points, tip)
    return (right - left, top - bottom), areas, routes
