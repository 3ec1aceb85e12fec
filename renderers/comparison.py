"""Two graphs with their nodes paired: what op lists and before-and-after pictures are made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ..engine.checks.diff import Diff, diff
from ..engine.graph import Graph, Node, Value, all_nodes
from ..engine.history import History, Step
from .outline import FOLD_PAST, is_constant, outline_of
from .scene import Scene, build_scene
from .view import View

_SHOWN_WHOLE = 12  # ops; a graph this small is not cut down to the change
_FEW_CHANGES = 8  # of a history or diff: more are shown in the whole graph


@dataclass(frozen=True, eq=False)
class Comparison:
    before: Graph
    after: Graph
    # From the id of a node before to that of its partner; None where partners have one id.
    pairs: Mapping[int, int] | None = None
    # What changed, by the id of the node before; None to work that out from the records.
    changed: Mapping[int, str] | None = None
    step: Step | None = None

    @staticmethod
    def of(source: Step | History | Diff) -> Comparison:
        if isinstance(source, Diff):
            pairs = {old.id: new.id for new, old in source._pairs.items()}
            changed = {source._pairs[new].id: how.text for new, how in source._changes.items()}
            return Comparison(source._before, source._after, pairs, changed)
        if isinstance(source, Step):
            before, after, steps = source.before, source.after, [source]
        else:
            before, after, steps = source.original, source.graph, list(source.steps)
        if any(step._patch is None for step in steps):  # the nodes are all new records
            return Comparison.of(diff(before, after))
        return Comparison(before, after, step=source if isinstance(source, Step) else None)

    @cached_property
    def partners(self) -> dict[Node, Node]:
        """Each op before that is still there, with what it has become."""
        later = {node.id: node for node in all_nodes(self.after) if not is_constant(node)}
        found = {}
        for node in all_nodes(self.before):
            partner = later.get(node.id if self.pairs is None else self.pairs.get(node.id, 0))
            if partner is not None and not is_constant(node):
                found[node] = partner
        return found

    @cached_property
    def changes(self) -> dict[Node, str]:
        """How each changed op changed, by its record before. Being rewired is no change."""
        if self.changed is not None:
            return {old: self.changed[old.id] for old in self.partners if old.id in self.changed}
        edited = ((old, new) for old, new in self.partners.items() if old is not new)
        return {old: what for old, new in edited if (what := _what_changed(old, new))}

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
            before.update((v.id, "removed") for k, v in old_ports.items() if k not in new_ports)
            after.update((v.id, "added") for k, v in new_ports.items() if k not in old_ports)
        return before, after

    def scenes(self, view: View | None = None, centred: bool = True) -> tuple[Scene, Scene]:
        """Both graphs, marked. Unless the view says what to show, a small change fills them."""
        view = view or View()
        views = [view, view]
        if centred and not (view.around or view.open or view.fold or view.open_all):
            views = self._centred(view)
        elif self.pairs is not None:
            both = {**self.pairs, **{new: old for old, new in self.pairs.items()}}
            around = (*view.around, *(both[id_] for id_ in view.around if id_ in both))
            views = [replace(view, around=around)] * 2
        marks = self.marks
        return build_scene(self.before, views[0], marks[0]), build_scene(
            self.after, views[1], marks[1]
        )

    def _centred(self, view: View) -> list[View]:
        size = max(outline_of(graph).size for graph in (self.before, self.after))
        most = FOLD_PAST // 4 if self.step else _FEW_CHANGES
        if size <= _SHOWN_WHOLE or (max(map(len, self.marks)) > most and not self.step):
            return [view, view]
        # Both sides show the same unchanged nodes: those next to the change on either side.
        near = self._next_to_the_change()
        changed = [
            [node.id for node in _ops(g) if node.id in marks][:most] for g, marks in self._sides()
        ]
        old_ids = (*changed[0], *(old.id for old in near[:most]))
        new_ids = (*changed[1], *(self.partners[old].id for old in near[:most]))
        if not (old_ids and new_ids):
            return [replace(view, around=ids, radius=1) for ids in (old_ids, new_ids)]
        return [replace(view, around=ids, radius=0) for ids in (old_ids, new_ids)]

    def _sides(self) -> list[tuple[Graph, dict[int, str]]]:
        return list(zip((self.before, self.after), self.marks, strict=True))

    def _next_to_the_change(self) -> list[Node]:
        """Records before: the unchanged ops that feed or read a marked one, or else were rewired."""
        earlier = {new: old for old, new in self.partners.items()}
        near: list[Node] = []
        for graph, marks in self._sides():
            ops = _ops(graph)
            marked = [node for node in ops if node.id in marks]
            read = {value for node in marked for value in node.inputs if value}
            made = {value for node in marked for value in node.outputs if value}
            found = [n for n in ops if not read.isdisjoint(n.outputs)]
            found += [n for n in ops if not made.isdisjoint(n.inputs)][:_FEW_CHANGES]
            near += [earlier.get(node, node) for node in found if node.id not in marks]
        if not near and self.pairs is None:
            near = [old for old, new in self.partners.items() if old is not new][:_FEW_CHANGES]
        return list(dict.fromkeys(near))


def _ops(graph: Graph) -> list[Node]:
    return [node for node in all_nodes(graph) if not is_constant(node)]


def _ports(graph: Graph) -> dict[object, Value]:
    """The values that may have cards of their own, under keys that outlast a rewrite."""
    constants = (*graph.weights, *outline_of(graph).constants)
    return {value.id: value for value in (*graph.inputs, *constants)}


def _what_changed(old: Node, new: Node) -> str:
    if old.op != new.op:
        return f"was {old.op_type}"
    found = []
    if old._proto is not new._proto and old._proto.attribute != new._proto.attribute:
        found.append("attributes")
    if len(old.inputs) != len(new.inputs):
        found.append("inputs")
    elif any(map(_is_other_weight, old.inputs, new.inputs)):
        found.append("weights")
    if [value.dtype for value in old.outputs] != [value.dtype for value in new.outputs]:
        found.append("outputs")
    return f"other {' and '.join(found)}" if found else ""


def _is_other_weight(old: Value, new: Value) -> bool:
    """Merging equal constants is no change to their readers. Large ones are not read to tell."""
    if old._tensor is None or new._tensor is None or old._tensor is new._tensor:
        return False
    if old._tensor.is_external or new._tensor.is_external or old.type != new.type:
        return True
    return old._tensor.array(keep=False).tobytes() != new._tensor.array(keep=False).tobytes()
