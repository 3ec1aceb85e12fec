"""From a graph and a view to a scene: the cards, boxes and edges to draw, not yet placed.

Ids are synthetic ("n3", "b1", "e7"), and are the `data-id`s of the SVG's elements. With a scene's
maps, selecting, highlighting and colouring need no new layout.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ..engine.ir.graph import Graph, Node, Value, all_graphs
from ..engine.support.gc_pause import without_garbage_collection
from .cards import Box, Card, Edge, Panel
from .fitting import first_view, is_for_teaching
from .outline import outline_of, problems_of
from .panels import Parts, make_panel
from .sizes import Sizes
from .view import FirstView, View


@dataclass(eq=False)
class Scene:
    graph: Graph
    view: View  # as it was asked for, with the nodes of `reveal` now in `revealed`
    panel: Panel
    cards: dict[str, Card]
    boxes: dict[str, Box]
    edges: dict[str, Edge]
    notes: list[str]  # problems that are at no card
    key: list[str]  # what the letters in its sizes stand for

    def card_of(self, item: Node | Value) -> str | None:
        """The id of the card that shows or hides it; None outside a neighbourhood.

        A value is at the card that makes it, and a constant at the first that reads it.
        """
        return self._homes.get(item.id)

    @cached_property
    def _homes(self) -> dict[int, str]:
        homes: dict[int, str] = {}
        for card in self.cards.values():
            for node in card.nodes:
                homes[node.id] = card.id
                homes.update((value.id, card.id) for value in node.outputs if value)
        for card in sorted(self.cards.values(), key=lambda card: card.kind == "stub"):
            read = (value for node in card.nodes for value in node.inputs)
            given = (v for node in card.nodes if not card.bodies for v in _inside(node))
            for value in filter(None, (card.value, *card.values, *given)):
                homes.setdefault(value.id, card.id)
            for value in read:
                if value.tensor or value.default:
                    homes.setdefault(value.id, card.id)
        for graph in all_graphs(self.graph):
            for value, node in outline_of(graph).constants.items():
                if value.id in homes:
                    homes.setdefault(node.id, homes[value.id])
        return homes


def _inside(node: Node) -> Iterable[Value]:
    return (value for body in node.bodies.values() for value in (*body.inputs, *body.weights))


@without_garbage_collection()
def build_scene(
    graph: Graph, view: View | None = None, marks: Mapping[int, str] | None = None
) -> Scene:
    """`marks` says by id which nodes and values are "added", "removed" or "changed"."""
    view = view or View()
    problems, notes = _problems(graph, view)
    # A timeline draws a neighbourhood of each graph once, so it does not fit the whole.
    is_given = view.around or view.open_all
    first = FirstView(everything=is_for_teaching(graph)) if is_given else first_view(graph)
    parts = Parts(view, first, Sizes(graph.inputs), marks or {}, problems, bool(notes))
    panel = make_panel(graph, parts)
    revealed = view.revealed.union(view.reveal)
    view = replace(view, fold=view.fold - parts.revealing, reveal=(), revealed=revealed)
    return Scene(
        graph, view, panel, parts.cards, parts.boxes, parts.edges, notes, parts.sizes.key()
    )


def _problems(graph: Graph, view: View) -> tuple[dict[int, list[str]], list[str]]:
    """Those at a node, by its id, and the others."""
    at_nodes: dict[int, list[str]] = {}
    notes: list[str] = []
    # A neighbourhood is drawn at each step of a timeline, so it skips the walk over all names.
    is_sound = not (graph.header.draft or any(n.problem for n in outline_of(graph).all_ops))
    for problem in () if view.around and is_sound else problems_of(graph):
        if problem.node is None:
            notes.append(problem)
        else:
            text = problem.removeprefix(f"{problem.node.label}: ")
            at_nodes.setdefault(problem.node.id, []).append(text)
    return at_nodes, notes
