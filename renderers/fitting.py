"""The first view of a graph: as much is open as fits on a screen, the weightiest parts first."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ..engine.costs import count_parameters
from ..engine.ir.graph import Graph, all_values
from .cards import Card, Panel
from .gist import LAYER_WEIGHT, gist_of
from .graphviz_process import LayoutError
from .groups import Group, Repeat, Run, Scope
from .outline import SMALL_GRAPH, outline_of
from .panel_art import PanelArt
from .panels import Parts, make_panel
from .placement import Placer, estimate, place
from .sizes import Sizes
from .stubs import boxes_around
from .view import FirstView, View

SCREEN = 1000, 1200  # pixels
_BORDER = 24, 24  # a picture's margins
_KEY_LINE = 16
_TOY_PARAMETERS = 100_000
_PORTS = 6, 4, 3, 2, 1
# The share of a model's work from which a scope or a repeat, a block and a run are worth opening.
_LARGE_SHARE, _BLOCK_SHARE, _RUN_SHARE = 0.4, 0.15, 0.06
_COMPOUND = 2 * LAYER_WEIGHT  # more than one layer
_RICH_BLOCK = 6 * LAYER_WEIGHT
_NAMES_FIRST = 8
_MOST_TRIALS, _CAREFUL_TRIALS = 40, 8


class _Move(NamedTuple):
    weight: float
    kinds: frozenset[Hashable]


def first_view(graph: Graph) -> FirstView:
    outline = outline_of(graph)
    if outline.first_view is None:
        outline.first_view = (
            FirstView(everything=True) if is_for_teaching(graph) else _fitted(graph)
        )
    return outline.first_view


def is_for_teaching(graph: Graph) -> bool:
    """A small graph that was built here, or is a toy. It shows every op, however long that is."""
    if outline_of(graph).size > SMALL_GRAPH:
        return False
    return not graph.header.is_foreign or count_parameters(all_values(graph)) <= _TOY_PARAMETERS


def _fitted(graph: Graph) -> FirstView:
    """Views are tried on an estimate of their size, and then Graphviz has the last word."""
    folded = [FirstView(ports=count) for count in _PORTS]
    start = _first_that_fits(graph, folded, estimate)
    try:
        whole = FirstView(everything=True)
        if outline_of(graph).size <= SMALL_GRAPH and _Trial(graph, whole).fits(estimate, place):
            return whole
        trials = _ever_more_open(start, _MOST_TRIALS, estimate)
        if trials[-1].fits(place):
            return trials[-1].first
        # The estimate knows little of widths. Go back, and on with more care.
        fitting = next((trial for trial in trials[-2::-1] if trial.fits(place)), None)
        start = fitting or _first_that_fits(graph, folded, place)
        return _ever_more_open(start, _CAREFUL_TRIALS, estimate, place)[-1].first
    except LayoutError:  # whoever draws it will meet this again, and say so
        return folded[0]


def _first_that_fits(graph: Graph, views: Sequence[FirstView], placer: Placer) -> _Trial:
    trials = (_Trial(graph, view) for view in views)
    return next((trial for trial in trials if trial.fits(placer)), None) or _Trial(graph, views[-1])


def _ever_more_open(start: _Trial, most: int, *placers: Placer) -> list[_Trial]:
    """Each has one more card open than the one before, and fits."""
    trials, tried = [start], set[frozenset[Hashable]]()
    graph, whole = start.graph, gist_of(start.graph).whole_weight
    for _ in range(most):
        last = trials[-1]
        moves = [move for move in _moves(last.panel, graph, whole) if move.kinds not in tried]
        if not moves:
            break
        tried.add(kinds := max(moves, key=lambda move: move.weight).kinds)
        wider = _Trial(graph, last.first._replace(kinds=last.first.kinds | kinds))
        if wider.fits(*placers):
            trials.append(wider)
    return trials


class _Trial:
    def __init__(self, graph: Graph, first: FirstView) -> None:
        self.graph, self.first = graph, first
        self._parts = Parts(View(), first, Sizes(graph.inputs))
        self.panel = make_panel(graph, self._parts)

    def fits(self, *placers: Placer) -> bool:
        return all(map(self._fits, placers))

    def _fits(self, placer: Placer) -> bool:
        width, height = PanelArt("down", placer=placer).size(self.panel)
        height += _KEY_LINE * len(self._parts.sizes.key())
        return width + _BORDER[0] <= SCREEN[0] and height + _BORDER[1] <= SCREEN[1]


def _moves(panel: Panel, graph: Graph, whole: int) -> Iterator[_Move]:
    """The ways to open one more card."""
    for card in panel.cards:
        if _is_monotonous(card):
            continue
        if card.group is not None:
            repeats = (box.picker.repeat for box in boxes_around(card) if box.picker)
            yield from _openings(card.group, whole, math.prod(len(r.blocks) for r in repeats))
        elif folded := _folded_bodies(card):
            weight = gist_of(graph).weight(card.nodes)
            if weight >= _COMPOUND or weight >= _LARGE_SHARE * whole:
                yield _Move(weight, frozenset(folded))
                yield from (_Move(weight / 2, frozenset([key])) for key in folded)
        for body in card.bodies:
            assert body.graph
            yield from _moves(body, body.graph, whole)


def _is_monotonous(card: Card) -> bool:
    """Whether it is one op over and over, with no names to tell its parts apart."""
    if card.group is None or any(node.op != card.nodes[0].op for node in card.nodes):
        return False
    return not card.group.scopes


def _folded_bodies(card: Card) -> list[str]:
    frames = ((body.frame, body.cards) for body in card.bodies if body.frame)
    return [frame.scope for frame, cards in frames if cards and cards[0].scope == frame.scope]


def _openings(group: Group, whole: int, repeats: int) -> Iterator[_Move]:
    """Names that a run hides come first. A plain block is one box in a paper too, and stays one.

    `repeats` is how many times over the model has the group.
    """
    weight, kind = group.weight, frozenset([group.kind])
    share = weight / max(whole, 1)
    if isinstance(group, Repeat):
        if share >= _LARGE_SHARE or weight >= _RICH_BLOCK * len(group.blocks):
            yield _Move(weight / len(group.blocks), kind)
    elif isinstance(group, Run):
        if group.scopes:
            yield _Move(_NAMES_FIRST * weight, kind)
        elif share >= _BLOCK_SHARE if group.is_block else share * repeats >= _RUN_SHARE:
            yield _Move(weight, kind)
    elif isinstance(group, Scope) and (share >= _LARGE_SHARE or weight >= _COMPOUND):
        if share >= _LARGE_SHARE or any(isinstance(member, Repeat) for member in group.members):
            yield _Move(weight, kind)
        elif any(scope.weight >= _COMPOUND for scope in group.scopes):
            yield _Move(weight / 2, kind.union(_runs_in(group)))  # whole, or not at all


def _runs_in(group: Group) -> Iterator[Hashable]:
    for member in group.members:
        if isinstance(member, Run) and not isinstance(member, Repeat):
            yield member.kind
            yield from _runs_in(member)
