"""The first view of a graph: as much is open as fits on a screen, the weightiest parts first."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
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
from .view import FirstView, View

SCREEN = 1000, 1200  # pixels
_BORDER = 24, 24  # a picture's margins
_KEY_LINE = 16
_TEACHING_PARAMETERS = 2_000_000
_PORTS = 6, 4, 3, 2, 1
_LARGE_SHARE = 0.4  # of a model's work; such a scope is worth opening even to show only runs
_COMPOUND = 2 * LAYER_WEIGHT  # more than one layer
_NAMES_FIRST = 8
_MOST_TRIALS = 40


class _Move(NamedTuple):
    weight: float
    kinds: frozenset[Hashable]


def first_view(graph: Graph) -> FirstView:
    outline = outline_of(graph)
    if outline.first_view is None:
        outline.first_view = FirstView(everything=True) if is_for_teaching(graph) else _fitted(graph)
    return outline.first_view


def is_for_teaching(graph: Graph) -> bool:
    """Such a graph shows every op, however long that makes its picture."""
    is_small = outline_of(graph).size <= SMALL_GRAPH
    return is_small and count_parameters(all_values(graph)) <= _TEACHING_PARAMETERS


def _fitted(graph: Graph) -> FirstView:
    """Views are tried on an estimate of their size, and then Graphviz has the last word."""
    views = [FirstView(everything=True)] * (outline_of(graph).size <= SMALL_GRAPH)
    views += _ever_more_open(graph)[::-1]
    views += [FirstView(ports=count) for count in _PORTS if count < views[-1].ports]
    try:
        return next((view for view in views if _Trial(graph, view).fits(place)), views[-1])
    except LayoutError:  # whoever draws it will meet this again, and say so
        return views[-1]


def _ever_more_open(graph: Graph) -> list[FirstView]:
    for ports in _PORTS:
        if (trial := _Trial(graph, FirstView(ports=ports))).fits(estimate):
            break
    views, tried = [trial.first], set[frozenset[Hashable]]()
    whole = gist_of(graph).whole_weight
    while len(tried) < _MOST_TRIALS:
        moves = [move for move in _moves(trial.panel, graph, whole) if move.kinds not in tried]
        if not moves:
            break
        kinds = max(moves, key=lambda move: move.weight).kinds
        tried.add(kinds)
        wider = _Trial(graph, trial.first._replace(kinds=trial.first.kinds | kinds))
        if wider.fits(estimate):
            trial = wider
            views.append(trial.first)
    return views


class _Trial:
    def __init__(self, graph: Graph, first: FirstView) -> None:
        self.first = first
        self._parts = Parts(View(), first, Sizes(graph.inputs))
        self.panel = make_panel(graph, self._parts)

    def fits(self, placer: Placer) -> bool:
        width, height = PanelArt("down", placer=placer).size(self.panel)
        height += _KEY_LINE * len(self._parts.sizes.key())
        return width + _BORDER[0] <= SCREEN[0] and height + _BORDER[1] <= SCREEN[1]


def _moves(panel: Panel, graph: Graph, whole: int) -> Iterator[_Move]:
    """The ways to open one more card."""
    for card in panel.cards:
        if card.group is not None:
            yield from _openings(card.group, whole)
        elif folded := _folded_bodies(card):
            weight = gist_of(graph).weight(card.nodes)
            if weight >= _COMPOUND or weight >= _LARGE_SHARE * whole:
                yield _Move(weight, frozenset(folded))
                yield from (_Move(weight / 2, frozenset([key])) for key in folded)
        for body in card.bodies:
            assert body.graph
            yield from _moves(body, body.graph, whole)


def _folded_bodies(card: Card) -> list[str]:
    frames = ((body.frame, body.cards) for body in card.bodies if body.frame)
    return [frame.scope for frame, cards in frames if cards and cards[0].scope == frame.scope]


def _openings(group: Group, whole: int) -> Iterator[_Move]:
    """Names that a run hides come first. A scope of bare layers is one box in a paper too."""
    weight, kind = group.weight, frozenset([group.kind])
    is_large = weight >= _LARGE_SHARE * whole
    if isinstance(group, Repeat):
        yield _Move(weight / len(group.blocks), kind)
    elif isinstance(group, Run):
        if any(isinstance(leaf, Scope) for leaf in group.leaves):
            yield _Move(_NAMES_FIRST * weight, kind)
        elif is_large or weight >= _COMPOUND:
            yield _Move(weight if group.is_block else 1.5 * weight, kind)
    elif isinstance(group, Scope) and (is_large or weight >= _COMPOUND):
        if is_large or any(isinstance(member, Repeat) for member in group.members):
            yield _Move(weight, kind)
        elif any(isinstance(leaf, Scope) and leaf.weight >= _COMPOUND for leaf in group.leaves):
            yield _Move(weight / 2, kind.union(_runs_in(group)))  # whole, or not at all


def _runs_in(group: Group) -> Iterator[Hashable]:
    for member in group.members:
        if isinstance(member, Run) and not isinstance(member, Repeat):
            yield member.kind
            yield from _runs_in(member)
