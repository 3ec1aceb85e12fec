"""Two graphs with their nodes paired: what op lists and before-and-after pictures are made from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ..engine.checks.diff import Diff, diff
from ..engine.checks.history import History
from ..engine.editing.changes import what_changed
from ..engine.editing.step import Step
from ..engine.ir.graph import Graph, Node, Value
from .outline import outline_of
from .scene import Scene, build_scene
from .view import View

_SHOWN_WHOLE = 8  # ops; a graph this small is not cut down to the change
_MOST_MARKED = 40  # of a step; the op list has the rest
_FEW_CHANGES = 8  # of a history or diff: more are shown in the whole graph


@dataclass(frozen=True, eq=False)
class Comparison:
    before: Graph
    after: Graph
    # From the id of a node before to that of its partner; None where partners have one id.
    pairs: Mapping[int, int] | None = None
    # What changed, by the id of the node before; None to work that out from the records.
    changed: Mapping[int, str] | None = None
    is_step: bool = False  # its pictures are cut down to the change, however large that is

    @staticmethod
    def of(source: Step | History | Diff) -> Comparison:
        if isinstance(source, Diff):
            pairs = {old.id: new.id for new, old in source.pairs.items()}
            changed = {source.pairs[new].id: how.text for new, how in source.changes.items()}
            return Comparison(source.before, source.after, pairs, changed)
        if isinstance(source, Step):
            return Comparison.across([source], source.before, source.after, is_step=True)
        return Comparison.across(source.steps, source.original, source.graph)

    @staticmethod
    def across(
        steps: Iterable[Step], before: Graph, after: Graph, is_step: bool = False
    ) -> Comparison:
        if any(step.patch is None for step in steps):  # the nodes are all new records
            return Comparison.of(diff(before, after))
        return Comparison(before, after, is_step=is_step)

    @cached_property
    def partners(self) -> dict[Node, Node]:
        """Each op before that is still there, with what it has become."""
        later, pairs = {node.id: node for node in _ops(self.after)}, self.pairs
        ids = (
            (node, node.id if pairs is None else pairs.get(node.id)) for node in _ops(self.before)
        )
        return {node: later[id_] for node, id_ in ids if id_ in later}

    @cached_property
    def changes(self) -> dict[Node, str]:
        """How each changed op changed, by its record before. Being rewired is no change."""
        if self.changed is not None:
            return {old: self.changed[old.id] for old in self.partners if old.id in self.changed}
        edited = ((old, new) for old, new in self.partners.items() if old is not new)
        return {old: what for old, new in edited if (what := what_changed(old, new))}

    @cached_property
    def marks(self) -> tuple[dict[int, str], dict[int, str]]:
        """For `build_scene`: those of the graph before, and of the graph after."""
        kept = set(self.partners.values())
        before = {n.id: "removed" for n in _ops(self.before) if n not in self.partners}
        after = {n.id: "added" for n in _ops(self.after) if n not in kept}
        for old in self.changes:
            before[old.id] = after[self.partners[old].id] = "changed"
        if self.pairs is None:
            old_ports, new_ports = _ports(self.before), _ports(self.after)
            before.update(dict.fromkeys(old_ports - new_ports, "removed"))
            after.update(dict.fromkeys(new_ports - old_ports, "added"))
        return before, after

    def scenes(self, view: View | None = None) -> tuple[Scene, Scene]:
        """Both graphs, marked. Unless the view says what to show, a small change fills them."""
        old = new = view = view or View()
        if view.around or view.reveal:
            around, reveal = map(self._with_counterparts, (view.around, view.reveal))
            old = new = replace(view, around=around, reveal=reveal)
        elif not (view.is_refolded or view.open_all):
            old, new = self._centred(view)
        old_marks, new_marks = self.marks
        return build_scene(self.before, old, old_marks), build_scene(self.after, new, new_marks)

    def counterpart(self, node: Node) -> Node | None:
        """What stands in the other graph where `node` stands in its own.

        That is its partner or, for an op that was added or removed, the nearest op's partner.
        """
        if node in self._places[0]:
            (own, other), partners = self._places, self.partners
        else:
            (other, own), partners = self._places, self._earlier
        if node in partners or node not in own:
            return partners.get(node)
        for near in _outwards(node, list(own)):
            if near in partners:
                return partners[near]
        return next(iter(other), None)

    @cached_property
    def _places(self) -> tuple[dict[Node, None], dict[Node, None]]:
        return dict.fromkeys(_ops(self.before)), dict.fromkeys(_ops(self.after))

    @cached_property
    def _earlier(self) -> dict[Node, Node]:
        return {after: before for before, after in self.partners.items()}

    def _with_counterparts(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        nodes = [node for side in self._places for node in side if node.id in ids] if ids else []
        others = (other.id for node in nodes if (other := self.counterpart(node)))
        return tuple(dict.fromkeys((*ids, *others)))

    def _centred(self, view: View) -> tuple[View, View]:
        """The marked ops of each side, among the same unchanged ones."""
        old, new = (
            [node for node in _ops(graph) if node.id in marks]
            for graph, marks in zip((self.before, self.after), self.marks, strict=True)
        )
        size = max(len(_ops(self.before)), len(_ops(self.after)))
        if size <= _SHOWN_WHOLE or (max(len(old), len(new)) > _FEW_CHANGES and not self.is_step):
            return view, view
        old, new = old[:_MOST_MARKED], new[:_MOST_MARKED]
        near = self._context(old, new)
        old, new = old + near, new + [self.partners[node] for node in near]
        return _just(old, view), _just(new, view)

    def _context(self, old: list[Node], new: list[Node]) -> list[Node]:
        """Records before: the unchanged ops next to the marked ones, or else those rewired."""
        earlier = self._earlier
        near = _next_to(old, self.before) + [earlier.get(n, n) for n in _next_to(new, self.after)]
        if not (old or new) and self.pairs is None:
            near = [before for after, before in earlier.items() if before is not after]
        near = [n for n in dict.fromkeys(near) if n in self.partners and n not in self.changes]
        near = near[:_MOST_MARKED] or list(self.partners)[:1]  # neither side may be empty
        if self.pairs is None:  # a node that was merged into its twin is shown with that twin
            read = {v for node in near for v in set(self.partners[node].inputs) - set(node.inputs)}
            near += [earlier[node] for node in _makers(read, self.after) if node in earlier]
        return near


def _outwards(node: Node, ops: list[Node]) -> Iterator[Node]:
    """The ops that `node` leads to, in running order, and then those that lead to it."""
    place, reached = ops.index(node), set(node.outputs)
    for other in ops[place + 1 :]:
        if not reached.isdisjoint(filter(None, other.reads)):
            reached.update(other.outputs)
            yield other
    reached = set(node.reads)
    for other in reversed(ops[:place]):
        if not reached.isdisjoint(filter(None, other.outputs)):
            reached.update(other.reads)
            yield other


def _just(nodes: list[Node], view: View) -> View:
    return replace(view, around=tuple(dict.fromkeys(node.id for node in nodes)), radius=0)


def _next_to(nodes: list[Node], graph: Graph) -> list[Node]:
    if not nodes:
        return []
    made = {value for node in nodes for value in node.outputs if value}
    readers = [n for n in _ops(graph) if not made.isdisjoint(n.inputs) and n not in nodes]
    read = {value for node in nodes for value in node.inputs if value}
    return _makers(read, graph) + readers[:_FEW_CHANGES]


def _makers(values: set[Value], graph: Graph) -> list[Node]:
    return [node for node in _ops(graph) if not values.isdisjoint(node.outputs)] if values else []


def _ops(graph: Graph) -> list[Node]:
    return outline_of(graph).all_ops


def _ports(graph: Graph) -> set[int]:
    """The ids of the values that may have cards of their own."""
    return {value.id for value in (*graph.inputs, *graph.weights, *outline_of(graph).constants)}
