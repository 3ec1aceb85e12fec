"""Which groups of an outline are open in a view."""

from __future__ import annotations

from functools import cached_property

from ..engine.ir.graph import Node
from .outline import FOLD_PAST, Group, Outline, Run, outline_of
from .view import View

_FIRST_VIEW = 120  # cards
_MOST = 0.6
_OPENS_WHOLE = 32  # ops; a group this small opens with all that is in it, and such a body unasked


class Folding:
    """For one graph or body."""

    def __init__(self, outline: Outline, view: View) -> None:
        self.view = view
        self.everything = view.open_all or outline.size <= FOLD_PAST
        self._outline = outline

    def is_open(self, group: Group, outer: Group) -> bool:
        view = self.view
        if view.reveal and not group.ids.isdisjoint(view.reveal):
            return True
        if group.keys & view.fold:
            return False
        if self.everything or group in self._at_first or _opens_whole(outer):
            return True
        return self._is_asked_for(group)

    def is_body_open(self, node: Node, name: str, has_room: bool) -> bool:
        """`has_room` says whether the picture can take more cards unasked."""
        view, key, body = self.view, body_key(node, name), outline_of(node.bodies[name])
        if not body.ops or not body.root.ids.isdisjoint(view.reveal + view.around):
            return True
        if key in view.fold:
            return False
        if view.open_all or key in view.open or self._holds_open_body(body.root):
            return True
        if has_room and (self.everything or body.size <= _OPENS_WHOLE):
            return True
        return any(self._is_asked_for(m) for m in body.root.members if isinstance(m, Group))

    def _is_asked_for(self, group: Group) -> bool:
        return any(map(group.leads_to, self.view.open)) or self._holds_open_body(group)

    def _holds_open_body(self, group: Group) -> bool:
        return bool(self._hosts) and not group.ids.isdisjoint(self._hosts)

    @cached_property
    def _hosts(self) -> set[int]:
        """The ids of the nodes with a body that the view opens."""
        bodies = ((node, name) for node in self._outline.all_ops for name in node.bodies)
        return {node.id for node, name in bodies if body_key(node, name) in self.view.open}

    @cached_property
    def _at_first(self) -> set[Group]:
        return _first_view(self._outline.root)


def body_key(node: Node, name: str) -> str:
    """A body folds as a scope does, under this key."""
    return f"{node.name or next((value.name for value in node.outputs if value), '')}/{name}"


def _opens_whole(group: Group) -> bool:
    return len(group.nodes) <= _OPENS_WHOLE


def _first_view(root: Group) -> set[Group]:
    """Open the scope that holds most of the model, and so on inwards, while the cards fit."""
    opened, cards, group = {root}, len(root.members), root
    while scopes := [m for m in group.members if isinstance(m, Group) and not isinstance(m, Run)]:
        group = max(scopes, key=lambda scope: len(scope.nodes))
        if len(group.nodes) < _MOST * len(root.nodes):
            break
        cards += len(group.members) - 1
        if cards > _FIRST_VIEW:
            break
        opened.add(group)
    return opened
