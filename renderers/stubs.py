"""Keeps a panel quick to lay out and easy to follow: long edges become stubs, one path is straight.

Graphviz puts a hidden node in every rank that an edge crosses, so long edges cost more than cards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from .cards import Box, Card, Edge, Panel, stub_card

_LONGEST_EDGE = 12  # ranks
_LONGEST_IN_A_SMALL_PANEL = 24
_SMALL_PANEL = 80  # cards
_CROSSED_RANKS = 500  # the most that all of a panel's edges may cross
_STUBS_PER_CARD = 2


def tidy_edges(panel: Panel, add: Callable[[Card], Card]) -> None:
    """`add` puts a new card into the panel."""
    _thin_out_repeats(panel)
    ranks = ranks_of(panel)
    spans = {edge: ranks[edge.target] - ranks[edge.source] for edge in panel.edges}
    limit = _LONGEST_IN_A_SMALL_PANEL if len(panel.cards) <= _SMALL_PANEL else _LONGEST_EDGE
    while limit > 1 and sum(n - 1 for n in spans.values() if n <= limit) > _CROSSED_RANKS:
        limit -= 1
    panel.edges = [edge for edge, span in spans.items() if span <= limit]
    _mark_spines(panel, spans)
    _add_stubs(panel, [edge for edge, span in spans.items() if span > limit], add)


def _thin_out_repeats(panel: Panel) -> None:
    """What all the blocks of an open repeat read or give has one edge, at the one shown."""
    others = {card.id: card.box for card in panel.cards if card.family == "others"}
    if not others:
        return
    around = {card.id: set(boxes_around(card)) for card in panel.cards}
    shown = [
        edge for edge in panel.edges if edge.source not in others and edge.target not in others
    ]
    read = {(edge.source, box) for edge in shown for box in around[edge.target]}
    given = {(edge.target, box) for edge in shown for box in around[edge.source]}

    ops = {card.id for card in panel.cards if card.node}

    def is_news(edge: Edge) -> bool:
        source, target = others.get(edge.source), others.get(edge.target)
        if target and target not in around[edge.source]:
            return (edge.source, target) not in read
        if target:  # from the block before, which may also have built a mask for all
            return edge.is_signal and not source
        if source and source not in around[edge.target] and edge.target not in ops:
            return (edge.target, source) not in given
        return True

    panel.edges = list(filter(is_news, panel.edges))


def boxes_around(card: Card) -> Iterator[Box]:
    box = card.box
    while box:
        yield box
        box = box.outer


def ranks_of(panel: Panel) -> dict[str, int]:
    """Near to what Graphviz will choose: as early as can be, then side branches moved down."""
    sources: dict[str, list[str]] = {card.id: [] for card in panel.cards}
    targets: dict[str, list[str]] = {card.id: [] for card in panel.cards}
    for edge in panel.edges:
        sources[edge.target].append(edge.source)
        targets[edge.source].append(edge.target)
    ranks: dict[str, int] = {}
    for card, earlier in sources.items():
        ranks[card] = 1 + max((ranks.get(source, 0) for source in earlier), default=0)
    for card, later in reversed(targets.items()):
        if later and len(later) >= len(sources[card]):
            ranks[card] = min(ranks[target] for target in later) - 1
    return ranks


def _mark_spines(panel: Panel, spans: dict[Edge, int]) -> None:
    """Keep one edge into and out of each card straight, along the paths with the most ops."""
    order = {card.id: number for number, card in enumerate(panel.cards)}
    on_data = {edge.source for edge in panel.edges if edge.style == "data"}
    ops = {card.id: len(card.nodes) * (card.id in on_data) for card in panel.cards}
    above, below = dict(ops), dict(ops)
    edges = sorted(panel.edges, key=lambda edge: order[edge.target])
    for edge in edges:
        above[edge.target] = max(above[edge.target], above[edge.source] + ops[edge.target])
    for edge in reversed(edges):
        below[edge.source] = max(below[edge.source], below[edge.target] + ops[edge.source])
    leaving, entering = set(), set()
    for edge in sorted(
        edges, key=lambda e: (e.style != "data", -above[e.source] - below[e.target])
    ):
        if spans[edge] == 1 and edge.source not in leaving and edge.target not in entering:
            edge.is_spine = True
            leaving.add(edge.source)
            entering.add(edge.target)


def _add_stubs(panel: Panel, cut: list[Edge], add: Callable[[Card], Card]) -> None:
    cards = {card.id: card for card in panel.cards}
    leaving: dict[str, dict[object, Edge]] = {}
    entering: dict[str, dict[object, Edge]] = {}
    for edge in cut:
        leaving.setdefault(edge.source, {}).setdefault(edge.value, edge)
        entering.setdefault(edge.target, {}).setdefault(edge.value, edge)
    for ends, is_source in ((leaving, True), (entering, False)):
        for card, by_value in ends.items():
            edges = list(by_value.values())
            for number, edge in enumerate(edges[:_STUBS_PER_CARD], 1):
                others = len(edges) - number if number == _STUBS_PER_CARD else 0
                stub = add(stub_card(edge.value, others))
                stub.box = cards[card].box
                if is_source:
                    panel.edges.append(replace(edge, target=stub.id, head=""))
                else:
                    panel.edges.append(replace(edge, source=stub.id, tail=""))
