"""From a graph and what is open in it to a panel: its cards, boxes and edges, not yet placed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..engine.ir.graph import Graph, Node, Value
from ..engine.ir.index import index_of
from ..engine.ir.scopes import ScopePath
from ..engine.ir.types import is_float, is_integer
from ..engine.support.errors import printable
from ..engine.support.progress import checkpoint
from . import cards, group_cards, labels
from .cards import Box, Card, Edge, Panel
from .folding import Folding, Opened, Others, Shown, body_key
from .groups import Group
from .navigation import neighbourhood
from .outline import outline_of
from .series import by_ending, in_series
from .sizes import Sizes
from .stubs import tidy_edges
from .view import MOST_PORTS, FirstView, View

_FAN_IN = 10  # edges drawn into one card
_ROOM_FOR_BODIES = 400  # cards; past that, no body opens unasked


@dataclass(eq=False)
class Parts:
    """What the panels of one picture have in common, and all that is in them, by id."""

    view: View
    first: FirstView
    sizes: Sizes
    marks: Mapping[int, str] = field(default_factory=dict)
    problems: Mapping[int, list[str]] = field(default_factory=dict)  # by node id
    has_loose_problems: bool = False  # some are at no node
    cards: dict[str, Card] = field(default_factory=dict)
    boxes: dict[str, Box] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)
    revealing: set[str] = field(default_factory=set)  # the keys of what `view.reveal` opened


def make_panel(graph: Graph, parts: Parts) -> Panel:
    return _PanelMaker(graph, parts).make()


class _PanelMaker:
    """Makes the panel of one graph or body."""

    def __init__(self, graph: Graph, parts: Parts, key: str | None = None) -> None:
        self.graph, self.header, self.outline = graph, graph.header, outline_of(graph)
        self.parts, self.view = parts, parts.view
        self.key = key  # of a body
        self.panel = Panel()
        self.folding = Folding(self.outline, self.view, parts.first)
        self.sources: dict[Value, Card] = {}  # the card that each value's edges leave
        self.waiting: list[tuple[Value, Edge]] = []  # edges from cards that are yet to come
        self.is_whole = True  # and not a neighbourhood
        # Some exporters list every weight as an input that a caller may override.
        defaults = [value for value in graph.inputs if value.default is not None]
        self.as_weights = set(defaults) if len(defaults) > MOST_PORTS // 2 else set()

    def make(self, is_folded: bool = False) -> Panel:
        checkpoint()
        around = self.view.around
        if is_folded:
            self._add_folded_body()
        elif around and (near := neighbourhood(self.graph, around, self.view.radius)):
            self._add_neighbourhood(near)
        else:
            self._add_whole_graph()
        tidy_edges(self.panel, self._add)
        for edge in self.panel.edges:
            edge.id = f"e{len(self.parts.edges)}"
            self.parts.edges[edge.id] = edge
        self.parts.revealing |= self.folding.revealing
        return self.panel

    def _add_whole_graph(self) -> None:
        graph = self.graph
        inputs = [v for v in graph.inputs if not self._is_row(v) or self._unread(v)]
        self._add_sources("input", inputs + [v for v in graph.captures if not v.is_constant])
        self._add_sources("weight", self._loose_constants())
        shown = self.folding.shown(has_box=self.key is None, is_asked=self.key in self.view.open)
        self._add_members(shown, None)
        for value, edge in self.waiting:
            edge.source = self.sources[value].id
        self._add_outputs(graph.outputs)

    def _add_neighbourhood(self, nodes: Sequence[Node]) -> None:
        self.is_whole = False
        read = {value for node in nodes for value in node.reads if not self._is_row(value)}
        self._add_sources("input", [value for value in self.graph.inputs if value in read])
        if marks := self.parts.marks:
            self._add_sources("weight", [v for v in self._loose_constants() if v.id in marks])
        for node in nodes:
            self._add_node(node, None)
        kept = set(nodes)
        for node in nodes:
            for value in node.outputs[:_FAN_IN]:
                if not kept.issuperset(index_of(self.graph).readers(value)):
                    self._connect(value, self._add(cards.stub_card(value)))
        self._add_outputs([value for value in self.graph.outputs if value in self.sources])

    def _add_folded_body(self) -> None:
        root, results = self.outline.plain, self.graph.outputs
        card = self._group_card(Group(root.nodes, "", root.path, list), results)
        card.scope, card.tooltip, card.group = self.key, printable(self.key or ""), None
        card.values = (*self.graph.inputs, *self.graph.weights)
        self._add(card)

    def _add_members(self, members: Sequence[Shown], box: Box | None) -> None:
        for member in members:
            if isinstance(member, Node):
                self._add_node(member, box, self.outline.own_scopes.get(member, ()))
            elif isinstance(member, Opened):
                self._add_box(member, box)
            elif isinstance(member, Others):
                self._add_folded(group_cards.others_card(member.blocks), member.blocks, box)
            else:
                if member.results is None:
                    member.results = self._results(member)
                self._add_folded(self._group_card(member, member.results), [member], box)

    def _add_box(self, opened: Opened, outer: Box | None) -> None:
        group = opened.group
        box = self._box(group_cards.group_box(group, self.outline, opened.block))
        box.outer = outer
        in_backward = outer and outer.group and group_cards.is_backward(outer.group)
        box.is_backward = group_cards.is_backward(group) and not in_backward
        self.panel.boxes.append(box)
        self._add_members(opened.members, box)

    def _add_node(self, node: Node, box: Box | None, own_scope: ScopePath = ()) -> None:
        """`own_scope` holds this node alone, so it is shown as a name and not as a box."""
        in_rows = [i for i, value in enumerate(node.inputs) if value and self._is_row(value)]
        card = cards.node_card(node, self.header, in_rows, self.parts.sizes)
        card.subtitle = card.subtitle or printable("".join(own_scope[-1:]), 24)
        wired = [(i, v) for i, v in enumerate(node.inputs) if v and not self._is_row(v)]
        captured = [v for v in node.reads[len(in_rows) + len(wired) :] if not self._is_row(v)]
        read = [value for _, value in wired] + self._one_from_each_card(captured)
        for number, edge in self._add_reader(card, read, box).items():
            if number >= len(wired):
                edge.style = "capture"
            elif node.op in cards.ORDER_MATTERS and len(wired) > 1:
                edge.head = labels.slot_name(node, wired[number][0], self.header)[:1]
        self.sources.update(dict.fromkeys(node.outputs, card))
        card.bodies = [self._body(node, name) for name in cards.body_names(node)[:MOST_PORTS]]

    def _group_card(self, group: Group, results: Sequence[Value]) -> Card:
        result = max(reversed(results), key=self._importance, default=None)
        text = labels.type_label(result.type, sizes=self.parts.sizes) if result else ""
        return group_cards.group_card(group, self.outline, text)

    def _results(self, group: Group) -> list[Value]:
        """The last few values that leave it, back to the last activation."""
        readers, is_inside = index_of(self.graph).readers, set(group.nodes).__contains__
        found: list[Value] = []
        for node in reversed(group.nodes):
            leaving = [v for v in node.outputs if not all(map(is_inside, readers(v)))]
            found[:0] = leaving or [v for v in node.outputs if v in self.graph.outputs[:1]]
            if len(found) > _FAN_IN or any(all(self._importance(value)) for value in leaving):
                break
        return found

    def _add_folded(self, card: Card, groups: Sequence[Group], box: Box | None) -> None:
        # A shape may be read from a later card. That edge would make a circle, and is left out.
        read = [value for group in groups for value in group.inputs if value in self.sources]
        self._add_reader(card, self._one_from_each_card(read), box)
        for group in groups:
            self.sources.update(dict.fromkeys(group.made, card))

    def _one_from_each_card(self, values: Sequence[Value]) -> list[Value]:
        """Of the values that one card makes, that which says most."""
        chosen: dict[Card | Value, Value] = {}
        for value in values:
            source = self.sources.get(value, value)
            rival = chosen.setdefault(source, value)
            if rival is not value and self._importance(value) > self._importance(rival):
                chosen[source] = value
        return list(chosen.values())

    def _add_reader(self, card: Card, read: Sequence[Value], box: Box | None) -> dict[int, Edge]:
        """Gives its edges by their places in `read`. Of very many, the first and last are drawn."""
        drawn = list(enumerate(read))
        if len(read) > _FAN_IN:
            del drawn[_FAN_IN // 2 : -_FAN_IN // 2]
            card.rows.append(cards.more_row(len(read) - _FAN_IN, "input"))
        for _, value in () if self.is_whole else drawn:
            if value not in self.sources:  # it is made outside the neighbourhood
                self.sources[value] = self._add(cards.stub_card(value))
        self._add(card).box = box
        return {number: self._connect(value, card) for number, value in drawn}

    def _body(self, node: Node, name: str) -> Panel:
        key = body_key(node, name)
        is_open = self.folding.is_body_open(node, name, len(self.parts.cards) < _ROOM_FOR_BODIES)
        panel = _PanelMaker(node.bodies[name], self.parts, key).make(is_folded=not is_open)
        panel.frame = self._box(Box(printable(name, 48), key))
        panel.graph = node.bodies[name]
        return panel

    def _add_sources(self, kind: str, values: Sequence[Value]) -> None:
        self.sources.update(self._ports(kind, values))

    def _add_outputs(self, values: Sequence[Value]) -> None:
        self._add_sources("weight", [v for v in dict.fromkeys(values) if v not in self.sources])
        drawn: dict[Card, set[Card]] = {}
        for value, card in self._ports("output", values):
            sources = drawn.setdefault(card, set())
            if len(sources) < _FAN_IN and self.sources[value] not in sources:
                sources.add(self.sources[value])
                self._connect(value, card)

    def _ports(self, kind: str, values: Sequence[Value]) -> list[tuple[Value, Card]]:
        """Each value with its card. A series shares one, and so do the last of very many."""
        is_few = len(values) <= MOST_PORTS and (self.folding.everything or not self.is_whole)
        series = [[value] for value in values] if is_few else in_series(values)
        most = self.parts.first.ports
        series = series if len(series) <= most else by_ending(series)
        count = len(series) if len(series) <= most else most - 1
        ports = [(some, self._add(self._port(kind, some))) for some in series[:count]]
        if rest := [value for some in series[count:] for value in some]:
            ports.append((rest, self._add(cards.more_card(kind, rest, is_all=not count))))
        return [(value, card) for some, card in ports for value in some]

    def _port(self, kind: str, values: Sequence[Value]) -> Card:
        value = values[0]
        if len(values) > 1:
            card = cards.series_card(kind, values, self.parts.sizes)
        else:
            card = cards.value_card(kind, value, self.parts.sizes)
            if kind == "weight" and value in self.outline.constants:
                card.node = self.outline.constants[value]
                card.nodes = (card.node,)
        card.is_captured = kind == "input" and value not in self.graph.inputs
        card.has_problem = kind != "output" and not self._named_twice.isdisjoint(values)
        return card

    def _connect(self, value: Value, target: Card) -> Edge:
        source = self.sources.get(value)
        is_faint = _is_shape(value) or "quiet" in (target.family, source and source.family)
        is_signal = not self.is_whole or self.outline.gist.roles.is_signal(value)
        is_faint |= not is_signal and "scope" in (target.kind, source and source.kind)
        edge = Edge(source.id if source else "", target.id, value, "shape" if is_faint else "data")
        edge.is_signal = is_signal
        if source is None:
            self.waiting.append((value, edge))
        elif source.kind == "node" and source.node and len(source.node.outputs) > 1:
            edge.tail = str(source.node.outputs.index(value))
        self.panel.edges.append(edge)
        return edge

    def _add(self, card: Card) -> Card:
        card.id = f"n{len(self.parts.cards)}"
        self.parts.cards[card.id] = card
        self.panel.cards.append(card)
        problems, marks = self.parts.problems, self.parts.marks
        if problems and (found := [p for node in card.nodes for p in problems.get(node.id, ())]):
            cards.add_problems(card, found)
        if marks and card.kind != "stub":
            items: Sequence[Node | Value] = card.nodes or card.values
            items = items or list(filter(None, [card.value]))
            _mark(card, Counter(marks[item.id] for item in items if item.id in marks), len(items))
        return card

    def _box(self, box: Box) -> Box:
        box.id = f"b{len(self.parts.boxes)}"
        self.parts.boxes[box.id] = box
        return box

    def _is_row(self, value: Value) -> bool:
        return value.is_constant or value in self.as_weights

    def _unread(self, value: Value) -> bool:
        return not index_of(self.graph).reader_count(value)

    def _importance(self, value: Value) -> tuple[bool, ...]:
        """Activations before masks, scalars and shapes."""
        is_signal = self.is_whole and self.outline.gist.roles.is_signal(value)
        return is_signal, not _is_shape(value), value.rank != 0, is_float(value.dtype)

    @cached_property
    def _named_twice(self) -> set[Value]:
        """The inputs and weights of a draft that share a name."""
        values = (*self.graph.inputs, *self.graph.weights) if self.parts.has_loose_problems else ()
        counts = Counter(value.name for value in values)
        return {value for value in values if counts[value.name] > 1}

    def _loose_constants(self) -> list[Value]:
        """Those that no op's row shows, and those with a problem, which a row could not show."""
        constants, problems = self.outline.constants, self.parts.problems
        broken = {v for v, node in constants.items() if node.id in problems} if problems else set()
        broken.update(value for value in self._named_twice if value.is_constant)
        read = (value for value in (*self.graph.weights, *constants) if value in broken)
        return list(dict.fromkeys([*self.outline.unread, *(read if broken else ())]))


def _is_shape(value: Value) -> bool:
    return value.type.data is not None and is_integer(value.dtype) and not value.is_constant


def _mark(card: Card, counts: Counter[str], items: int) -> None:
    if card.kind == "scope" and counts:
        card.rows.append(cards.Row(", ".join(f"{n:,} {mark}" for mark, n in counts.items())))
    if counts:
        mark, count = counts.most_common(1)[0]
        card.mark = mark if count >= items else "changed"
