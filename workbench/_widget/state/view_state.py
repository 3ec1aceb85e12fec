"""What is in view: the open tab, the graphs and their folding, the selection and the search."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from cachetools import FIFOCache

from ...engine.ir.graph import Graph, Node, Value, all_nodes, all_values
from ...engine.support.errors import WorkbenchError, printable, quote, suggest
from ...renderers.cards import Box, Card
from ...renderers.comparison import Comparison
from ...renderers.folding import picking
from ...renderers.groups import Repeat
from ...renderers.navigation import entrances, search
from ...renderers.scene import Scene, build_scene
from ...renderers.view import View
from .document import Document
from .workspace import Workspace

_SCENES_KEPT = 6  # a click may arrive for a picture that has since been replaced
_serial = itertools.count().__next__


class Scope(NamedTuple):
    key: str
    is_open: bool
    nodes: Sequence[Node] = ()  # what it hides


class Entered(NamedTuple):
    label: str
    node: Node  # that has the body, or calls the function
    graph: Graph
    left: View  # to go back to


Item: TypeAlias = Node | Value | Scope


@dataclass(frozen=True, eq=False)
class Pane:
    key: int
    title: str
    scene: Scene

    def parts(self, item: Item | None) -> list[str]:
        """The ids of the cards or boxes that show an item."""
        scene = self.scene
        if isinstance(item, Scope):
            folded = [card.id for card in scene.cards.values() if card.scope == item.key]
            boxes = [box.id for box in scene.boxes.values() if box.scope == item.key]
            return folded or boxes or [part for n in item.nodes[:50] for part in self.parts(n)]
        if item is None:
            return []
        # An output has a card of its own, beside its maker's.
        own = [c.id for c in scene.cards.values() if c.value is item and c.kind != "stub"]
        return own or list(filter(None, [scene.card_of(item)]))


@dataclass(frozen=True)
class Aim:
    """Where the viewer should look. With no item, it is the change or else the start."""

    item: Item | None = None
    how: str = "centre"  # or "reveal": only if it is out of sight
    serial: int = field(default_factory=_serial)


class ViewState:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._panes = FIFOCache[tuple[object, ...], list[Pane]](_SCENES_KEPT)
        # Each redraw asks for these again. The caches are our own, so that closing frees them.
        self._records = lru_cache(1)(_records_by_id)
        self._search = lru_cache(1)(_search)
        self._compare = lru_cache(1)(Comparison.of)
        self._views = [View(), View()]  # of one graph, and of two side by side
        self.tab: str | None = "Passes" if workspace.graph.nodes else "Build"
        self.query = ""
        self.repaints = 0
        self._reset()
        workspace.on_document.append(self._follow_document)
        workspace.on_move.append(self._follow_timeline)

    def _reset(self) -> None:
        """Start afresh, for another model."""
        self._views = [View(direction=self._views[0].direction)] * 2
        self.trail: list[Entered] = []
        self.selection: Item | None = None
        self.side_by_side = self._workspace.document.diff is not None
        self.aim = Aim()

    # What is shown

    def choose_tab(self, tab: str) -> None:
        """Choosing the open one closes the panel, to give the picture its room."""
        self.tab = None if tab == self.tab else tab

    @property
    def comparison(self) -> Comparison:
        """The change that the timeline stands at: one step, or the whole."""
        step = self._workspace.step
        return self._workspace.document.comparison if step is None else self._compare(step)

    @property
    def subject(self) -> Graph | Comparison:
        workspace = self._workspace
        if self.trail:
            return self.trail[-1].graph
        if workspace.position == 0:
            return workspace.document.original
        if workspace.step is not None or (self.side_by_side and workspace.document.has_change):
            return self.comparison
        return workspace.graph

    @property
    def settings(self) -> View:
        return self._views[not isinstance(self.subject, Graph)]

    @settings.setter
    def settings(self, view: View) -> None:
        self._views = [replace(other, direction=view.direction) for other in self._views]
        self._views[not isinstance(self.subject, Graph)] = view

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """Those in the picture, the newer first."""
        subject = self.subject
        return (subject,) if isinstance(subject, Graph) else (subject.after, subject.before)

    def panes(self) -> list[Pane]:
        subject = self.subject
        key = subject, self.settings
        if key not in self._panes:
            if isinstance(subject, Graph):
                titled = [("", build_scene(subject, self.settings))]
            else:
                titled = list(zip(("Before", "After"), subject.scenes(self.settings), strict=True))
            self._panes[key] = [Pane(_serial(), title, scene) for title, scene in titled]
        return self._panes[key]

    def _follow_document(self, replaced: Document) -> None:
        """After a change to the graph: keep the selection, if it is still there."""
        if replaced.original is not self._workspace.document.original:
            self._reset()
        self.leave(0)
        if isinstance(self.selection, Node | Value):
            self.selection = self.current(self.selection.id)
        alone = self._views[0]
        if alone.around and self.current(alone.around[0]) is None:
            alone = replace(alone, around=())
        self._views = [alone, View(direction=alone.direction)]
        if any(len(panes) > 1 for panes in list(self._panes.values())[-1:]):
            self.aim = Aim()

    def _follow_timeline(self) -> None:
        self.leave(0)
        self.selection = None
        self._views[1] = View(direction=self._views[1].direction)
        self.aim = Aim()

    def current(self, record_id: int) -> Node | Value | None:
        """The node or value with this id in the latest graph."""
        return self._records(self._workspace.graph).get(record_id)

    # Selecting

    def selected_node(self) -> Node:
        if not isinstance(self.selection, Node):
            raise WorkbenchError("Select a node first.")
        return self.selection

    def select_in_graph(self, wanted: object) -> None:
        """Go to a node or a value of the latest graph, given as itself or by name."""
        if wanted is None:
            self.select(None)
        else:
            found = self._named(wanted)
            self._workspace.go_to(self._workspace.end)
            self.reveal(found)

    def find(self, pane_key: int, part: str) -> Item | None:
        """What an element of a picture stands for."""
        if (scene := self._scene(pane_key)) is None:
            return None
        if part in scene.boxes:
            return Scope(scene.boxes[part].scope, is_open=True)
        if part in scene.edges:
            return scene.edges[part].value
        card = scene.cards[part]
        if card.scope is not None:
            return Scope(card.scope, is_open=False, nodes=card.nodes)
        return card.value or card.node or next(iter(card.values), None)

    def _scene(self, pane_key: int) -> Scene | None:
        panes = (pane for panes in self._panes.values() for pane in panes)
        return next((pane.scene for pane in panes if pane.key == pane_key), None)

    def select(self, item: Item | None) -> None:
        self.selection = item
        self.repaint()

    def repaint(self) -> None:
        """The browser marks what was clicked before it hears from us, and must be set right."""
        self.repaints += 1

    def reveal(self, item: Node | Value) -> None:
        """Select it and bring it into sight, opening the scopes that hide it."""
        if self.trail and not any(pane.parts(item) for pane in self.panes()):
            self.leave(0)
        self.selection = item
        cards = [[p.scene.cards[part] for part in self.parts_at(p, item)] for p in self.panes()]
        if not all(any(card.scope is None for card in side) for side in cards):
            nodes = [node for graph in self.graphs for node in _nodes_showing(graph, item)]
            ids = tuple(node.id for node in nodes[:1])
            around = ids if self.settings.around or not all(cards) else ()
            self.settings = replace(self._settled_view(), reveal=ids, around=around)
        self.aim = Aim(item, "reveal")

    def parts_at(self, pane: Pane, item: Item | None) -> list[str]:
        """Where a pane shows an item or, side by side, what stands in its place."""
        subject = self.subject
        if isinstance(subject, Graph) or not isinstance(item, Node | Value):
            return pane.parts(item)
        nodes = (node for graph in self.graphs for node in _nodes_showing(graph, item))
        return pane.parts(item) or pane.parts((n := next(nodes, None)) and subject.counterpart(n))

    def _named(self, wanted: object) -> Node | Value:
        """The node or value of the latest graph that a user's object or name stands for."""
        record = getattr(wanted, "_value", wanted)  # a builder's value wraps a record
        if isinstance(record, Node | Value):
            if (found := self.current(record.id)) is not None:
                return found
            wanted = record.name
        if not isinstance(wanted, str):
            raise WorkbenchError(f"Select a node, a value, a name or None, not {quote(wanted)}.")
        records = list(self._records(self._workspace.graph).values())
        matching = [record for record in records if record.name == wanted and wanted]
        if not matching:
            hint = suggest(wanted, (record.name for record in records[:5000]))
            raise WorkbenchError(f"The graph has no node or value {quote(wanted)}.{hint}")
        return matching[0]

    # Searching

    def search(self, text: str) -> None:
        self.query = text.strip()

    @property
    def matches(self) -> list[Node | Value]:
        return self._search(self.subject, self.query)

    def next_match(self) -> None:
        if matches := self.matches:
            after = matches.index(self.selection) + 1 if self.selection in matches else 0
            self.reveal(matches[after % len(matches)])

    # Folding and entering

    def open(self, item: Item | None) -> None:
        """Open or fold a scope, or enter a node's first body or its function."""
        if isinstance(item, Scope) and (hidden := self._hidden_block(item)):
            self.pick_block(*hidden)
        elif isinstance(item, Scope):
            view = self._settled_view()
            self.settings = view.folding(item.key) if item.is_open else view.opening(item.key)
            self.selection = item._replace(is_open=not item.is_open)
            self.aim = Aim(self.selection)
        elif isinstance(item, Node) and (inner := entrances(self.graphs[0], item)):
            self.enter(item, next(iter(inner)))

    def repeat_of(self, scope: Scope) -> Repeat | None:
        """The repeat that is this scope, or has it as a block that is not shown."""
        for pane in self.panes():
            parts: list[Card | Box] = [*pane.scene.cards.values(), *pane.scene.boxes.values()]
            for part in (part for part in parts if part.scope == scope.key):
                box = part.box if isinstance(part, Card) and part.family == "others" else None
                group = (box or part).group
                if isinstance(group, Repeat):
                    return group
        return None

    def _hidden_block(self, scope: Scope) -> tuple[Repeat, int] | None:
        repeat = self.repeat_of(scope)
        keys = [block.key for block in repeat.blocks] if repeat else []
        return (repeat, keys.index(scope.key)) if repeat and scope.key in keys else None

    def pick_block(self, repeat: Repeat, number: int) -> None:
        """Show this block of a repeat. Past either end, it goes round."""
        view = self._settled_view()
        view = replace(view, fold=view.fold - {repeat.key})
        self.settings = picking(view, repeat, number % len(repeat.blocks))
        self.selection = Scope(repeat.key, is_open=True)

    def turn_picker(self, pane_key: int, box: str, step: int) -> None:
        scene = self._scene(pane_key)
        if scene and (picker := scene.boxes[box].picker):
            self.pick_block(picker.repeat, picker.number + step)

    def fold_all(self) -> None:
        self.settings = View(direction=self.settings.direction)
        self.selection = None
        self.aim = Aim()

    def enter(self, node: Node, name: str) -> None:
        inner = entrances(self.graphs[0], node)[name]
        label = printable(name if name == node.op_type else f"{node.op_type} {name}", 40)
        self.trail.append(Entered(label, node, inner, self._views[0]))
        self.fold_all()

    def leave(self, depth: int | None = None) -> None:
        """Go back out to `depth`, or by one level: of a neighbourhood first, then of a body."""
        if depth is None and self.settings.around:
            self.settings = replace(self.settings, around=(), reveal=self.settings.around)
            self.aim = Aim(self.selection)
            return
        depth = max(len(self.trail) - 1, 0) if depth is None else depth
        if depth < len(self.trail):
            self._views[0] = replace(self.trail[depth].left, direction=self._views[0].direction)
            del self.trail[depth:]
            self.selection, self.aim = None, Aim()

    def show_neighbourhood(self, radius: int = 2) -> None:
        around = self.settings.around
        if isinstance(self.selection, Node):
            around = (self.selection.id,)
        self.settings = replace(self.settings, around=around, radius=max(radius, 1))
        self.aim = Aim(self.selection)

    def turn(self) -> None:
        direction = "right" if self.settings.direction == "down" else "down"
        self.settings = replace(self.settings, direction=direction)
        self.aim = Aim(self.selection)

    def toggle_side_by_side(self) -> None:
        self.side_by_side = not self.side_by_side
        self._workspace.go_to(self._workspace.end)
        self._follow_timeline()

    def _settled_view(self) -> View:
        """The view with all that is open now listed as open, so that it stays so."""
        drawn, asked = self.panes()[-1].scene.view, self.settings
        return replace(drawn, around=asked.around, radius=asked.radius)


def _search(subject: Graph | Comparison, query: str) -> list[Node | Value]:
    """Side by side, the ops that were removed are found too."""
    if isinstance(subject, Graph):
        return search(subject, query)
    marks = subject.marks[0] if query else {}
    removed = [item for item in search(subject.before, query) if marks.get(item.id) == "removed"]
    return search(subject.after, query) + removed


def _records_by_id(graph: Graph) -> dict[int, Node | Value]:
    records: list[Node | Value] = [*all_nodes(graph)]
    records += all_values(graph)
    return {record.id: record for record in records}


def _nodes_showing(graph: Graph, item: Node | Value) -> list[Node]:
    """The node itself; for a value, the op that makes it or else those that read it."""
    if isinstance(item, Node) and item.op != "Constant":
        return [item]
    value = item.output if isinstance(item, Node) else item
    nodes = list(all_nodes(graph))
    makers = [node for node in nodes if value in node.outputs and node.op != "Constant"]
    return makers or [node for node in nodes if value in node.inputs]
