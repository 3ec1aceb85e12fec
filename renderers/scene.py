"""From a graph and a view to a scene: the cards, boxes and edges to draw, not yet placed.

Ids are synthetic ("n3", "b1", "e7"), and are the `data-id`s of the SVG's elements. With a scene's
maps, selecting, highlighting and colouring need no new layout.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..engine.ir.graph import Graph, Node, Value, all_graphs
from ..engine.ir.index import index_of
from ..engine.ir.types import is_float, is_integer
from ..engine.support.errors import printable
from ..engine.support.progress import checkpoint
from . import cards, labels
from .cards import Box, Card, Edge, Panel
from .folding import Folding, body_key
from .navigation import neighbourhood
from .outline import FOLD_PAST, Group, outline_of, problems_of
from .scopes import ScopePath
from .stubs import tidy_edges
from .view import View

_FAN_IN = 10  # edges drawn into one card
_PORTS = 16  # cards for the inputs of a graph; likewise its outputs, and its unread weights
_BOX_DEPTH = 3  # of scopes that are open only because the graph is small


@dataclass(eq=False)
class Scene:
    graph: Graph
    view: View  # as it was asked for, with the scopes that `reveal` opened now in `open`
    panel: Panel = field(default_factory=Panel)
    cards: dict[str, Card] = field(default_factory=dict)
    boxes: dict[str, Box] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # problems that are at no card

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


def build_scene(
    graph: Graph, view: View | None = None, marks: Mapping[int, str] | None = None
) -> Scene:
    """`marks` says by id which nodes and values are "added", "removed" or "changed"."""
    scene = Scene(graph, view or View())
    shared = _Shared(scene, marks or {})
    scene.panel = _PanelMaker(graph, shared).make()
    view, opened = scene.view, frozenset(shared.opened)
    scene.view = replace(view, open=view.open | opened, fold=view.fold - opened, reveal=())
    return scene


class _Shared:
    """What the panels of one scene have in common."""

    def __init__(self, scene: Scene, marks: Mapping[int, str]) -> None:
        self.scene = scene
        self.marks = marks
        self.opened: set[str] = set()
        self.problems: dict[int, list[str]] = {}
        graph = scene.graph
        # A timeline draws a neighbourhood of each graph once, so it skips the walk over all names.
        is_sound = not (graph.header.draft or any(n.problem for n in outline_of(graph).all_ops))
        for problem in () if scene.view.around and is_sound else problems_of(graph):
            if problem.node is None:
                scene.notes.append(problem)
            else:
                text = problem.removeprefix(f"{problem.node.label}: ")
                self.problems.setdefault(problem.node.id, []).append(text)


class _PanelMaker:
    """Makes the panel of one graph or body."""

    def __init__(self, graph: Graph, shared: _Shared, folded_as: str | None = None) -> None:
        self.graph, self.header, self.outline = graph, graph.header, outline_of(graph)
        self.shared, self.scene, self.view = shared, shared.scene, shared.scene.view
        self.folded_as = folded_as  # the key of a body that is shown as one card
        self.panel = Panel()
        self.folding = Folding(self.outline, self.view)
        self.sources: dict[Value, Card] = {}  # the card that each value's edges leave
        self.results = set(graph.outputs)
        # Some exporters list every weight as an input that a caller may override.
        defaults = [value for value in graph.inputs if value.default is not None]
        self.as_weights = set(defaults) if len(defaults) > _PORTS // 2 else set()

    def make(self) -> Panel:
        checkpoint()
        around = self.view.around
        if self.folded_as is not None:
            self._add_folded_body(self.folded_as)
        elif around and (near := neighbourhood(self.graph, around, self.view.radius)):
            self._add_neighbourhood(near)
        else:
            self._add_whole_graph()
        tidy_edges(self.panel, self._add)
        for edge in self.panel.edges:
            edge.id = f"e{len(self.scene.edges)}"
            self.scene.edges[edge.id] = edge
        return self.panel

    def _add_whole_graph(self) -> None:
        graph, root = self.graph, self.outline.root
        inputs = [v for v in graph.inputs if not self._is_row(v) or self._unread(v)]
        self._add_sources("input", inputs + [v for v in graph.captures if not v.is_constant])
        self._add_sources("weight", self._loose_constants())
        # The scope that holds all of a body is that of its node, and needs no second box.
        is_boxed = root.path and len(root.nodes) > 1 and graph is self.scene.graph
        self._add_members([root] if is_boxed else root.members, root, None, 0)
        self._add_outputs(graph.outputs)

    def _add_neighbourhood(self, nodes: Sequence[Node]) -> None:
        read = {value for node in nodes for value in node.reads if not self._is_row(value)}
        self._add_sources("input", [value for value in self.graph.inputs if value in read])
        if marks := self.shared.marks:
            self._add_sources("weight", [v for v in self._loose_constants() if v.id in marks])
        for node in nodes:
            self._add_node(node, None)
        kept = set(nodes)
        for node in nodes:
            for value in node.outputs[:_FAN_IN]:
                if not kept.issuperset(index_of(self.graph).readers(value)):
                    self._connect(value, self._add(cards.stub_card(value)))
        self._add_outputs([value for value in self.graph.outputs if value in self.sources])

    def _add_folded_body(self, key: str) -> None:
        card = cards.scope_card(self.outline.root, self.graph.outputs)
        card.title, card.scope, card.tooltip = "folded", key, printable(key)
        card.values = (*self.graph.inputs, *self.graph.weights)
        self._add(card)

    def _add_members(
        self, members: Sequence[Group | Node], group: Group, box: Box | None, depth: int
    ) -> None:
        for member in members:
            if isinstance(member, Node):
                self._add_node(member, box, self.outline.paths[member][len(group.path) :])
            elif not self.folding.is_open(member, group):
                self._add_scope(member, box)
            elif (
                depth >= _BOX_DEPTH and self.folding.everything and member.key not in self.view.open
            ):
                self._add_members(member.members, member, box, depth)
            else:
                self.shared.opened.add(member.key)
                inner = self._box(member.title, member.key, box)
                inner.is_backward = cards.is_backward(member) and not (
                    box and cards.is_backward(group)
                )
                self.panel.boxes.append(inner)
                self._add_members(member.members, member, inner, depth + (member is not group))

    def _add_node(self, node: Node, box: Box | None, own_scope: ScopePath = ()) -> None:
        """`own_scope` holds this node alone, so it is shown as a name and not as a box."""
        in_rows = [i for i, value in enumerate(node.inputs) if value and self._is_row(value)]
        card = cards.node_card(node, self.header, in_rows)
        card.subtitle = card.subtitle or printable("".join(own_scope[-1:]), 24)
        wired = [(i, v) for i, v in enumerate(node.inputs) if v and not self._is_row(v)]
        captured = [v for v in node.reads[len(in_rows) + len(wired) :] if not self._is_row(v)]
        edges = self._add_reader(card, [value for _, value in wired] + captured, box)
        for number, edge in edges.items():
            if number >= len(wired):
                edge.style = "capture"
            elif node.op in cards.ORDER_MATTERS and len(wired) > 1:
                edge.head = labels.slot_name(node, wired[number][0], self.header)[:1]
        card.bodies = [self._body(node, name) for name in cards.body_names(node)[:_PORTS]]

    def _add_scope(self, group: Group, box: Box | None) -> None:
        inside, readers = set(group.nodes), index_of(self.graph).readers
        results = [
            value
            for node in group.nodes
            for value in node.outputs
            if value in self.results or not inside.issuperset(readers(value))
        ]
        # One edge from each card, and that for the value that says most.
        read = sorted((v for v in group.reads if not self._is_row(v)), key=_importance)
        by_source = {self.sources.get(value, value): value for value in read}
        card = cards.scope_card(group, sorted(results, key=_importance))
        self._add_reader(card, list(by_source.values()), box)

    def _add_reader(self, card: Card, read: Sequence[Value], box: Box | None) -> dict[int, Edge]:
        """Gives its edges by their places in `read`. Of very many, the first and last are drawn."""
        drawn = list(enumerate(read))
        if len(read) > _FAN_IN:
            del drawn[_FAN_IN // 2 : -_FAN_IN // 2]
            card.rows.append(cards.more_row(len(read) - _FAN_IN, "input"))
        for _, value in drawn:
            if value not in self.sources:  # it is made outside the neighbourhood
                self.sources[value] = self._add(cards.stub_card(value))
        self._add(card).box = box
        self.sources.update((value, card) for node in card.nodes for value in node.outputs)
        return {number: self._connect(value, card) for number, value in drawn}

    def _body(self, node: Node, name: str) -> Panel:
        key = body_key(node, name)
        is_open = self.folding.is_body_open(node, name, len(self.scene.cards) < 2 * FOLD_PAST)
        if is_open:
            self.shared.opened.add(key)
        panel = _PanelMaker(node.bodies[name], self.shared, None if is_open else key).make()
        panel.frame = self._box(name, key, None)
        return panel

    def _add_sources(self, kind: str, values: Sequence[Value]) -> None:
        for value, card in self._ports(kind, values):
            self.sources[value] = card

    def _add_outputs(self, values: Sequence[Value]) -> None:
        self._add_sources("weight", [v for v in dict.fromkeys(values) if v not in self.sources])
        drawn: dict[Card, set[Card]] = {}
        for value, card in self._ports("output", values):
            sources = drawn.setdefault(card, set())
            if len(sources) < _FAN_IN and self.sources[value] not in sources:
                sources.add(self.sources[value])
                self._connect(value, card)

    def _ports(self, kind: str, values: Sequence[Value]) -> list[tuple[Value, Card]]:
        """Each value with its card. The last of very many share one."""
        count = len(values) if len(values) <= _PORTS else _PORTS - 1
        ports = [(value, cards.value_card(kind, value)) for value in values[:count]]
        for value, card in ports:
            if kind == "weight" and value in self.outline.constants:
                card.node = self.outline.constants[value]
                card.nodes = (card.node,)
            card.is_captured = kind == "input" and value not in self.graph.inputs
            card.has_problem = kind != "output" and value in self._named_twice
            self._add(card)
        if rest := values[count:]:
            more = self._add(cards.more_card(kind, rest))
            ports += [(value, more) for value in rest]
        return ports

    def _connect(self, value: Value, target: Card) -> Edge:
        source = self.sources[value]
        edge = Edge(source.id, target.id, value, "shape" if _is_shape(value) else "data")
        if source.kind == "node" and source.node and len(source.node.outputs) > 1:
            edge.tail = str(source.node.outputs.index(value))
        self.panel.edges.append(edge)
        return edge

    def _add(self, card: Card) -> Card:
        card.id = f"n{len(self.scene.cards)}"
        self.scene.cards[card.id] = card
        self.panel.cards.append(card)
        problems, marks = self.shared.problems, self.shared.marks
        if problems and (found := [p for node in card.nodes for p in problems.get(node.id, ())]):
            cards.add_problems(card, found)
        if marks and card.kind != "stub":
            items = card.nodes or filter(None, [card.value])
            _mark(card, Counter(marks[item.id] for item in items if item.id in marks))
        return card

    def _box(self, title: str, key: str, outer: Box | None) -> Box:
        box = Box(printable(title, 48), key, outer, id=f"b{len(self.scene.boxes)}")
        self.scene.boxes[box.id] = box
        return box

    def _is_row(self, value: Value) -> bool:
        return value.is_constant or value in self.as_weights

    def _unread(self, value: Value) -> bool:
        return not index_of(self.graph).reader_count(value)

    @cached_property
    def _named_twice(self) -> set[Value]:
        """The inputs and weights of a draft that share a name."""
        values = (*self.graph.inputs, *self.graph.weights) if self.scene.notes else ()
        counts = Counter(value.name for value in values)
        return {value for value in values if counts[value.name] > 1}

    def _loose_constants(self) -> list[Value]:
        """Those that no op's row shows, and those with a problem, which a row could not show."""
        constants, problems = self.outline.constants, self.shared.problems
        broken = {value for value, node in constants.items() if node.id in problems}
        broken |= self._named_twice
        return [v for v in (*self.graph.weights, *constants) if self._unread(v) or v in broken]


def _is_shape(value: Value) -> bool:
    return value.type.data is not None and is_integer(value.dtype) and not value.is_constant


def _importance(value: Value) -> tuple[bool, bool, bool]:
    """Activations before masks, scalars and shapes."""
    return not _is_shape(value), value.rank != 0, is_float(value.dtype)


def _mark(card: Card, counts: Counter[str]) -> None:
    if card.kind == "scope" and counts:
        card.rows.append(cards.Row(", ".join(f"{n:,} {mark}" for mark, n in counts.items())))
    if counts:
        mark, count = counts.most_common(1)[0]
        card.mark = mark if count >= len(card.nodes) else "changed"
