"""Which groups of an outline are open in a view."""

from __future__ import annotations

from ..engine.graph import Node
from .outline import FOLD_PAST, Group, Outline, Run
from .view import View

_FIRST_VIEW = 120  # cards
_MOST = 0.6
_OPENS_WHOLE = 32  # a group with no more ops than this opens with all that is in it


class Folding:
    def __init__(self, outline: Outline, view: View) -> None:
        self.view = view
        self.everything = view.open_all or outline.size <= FOLD_PAST
        self.at_first = set() if self.everything else _first_view(outline.root)

    def is_open(self, group: Group, outer: Group) -> bool:
        view = self.view
        if view.reveal and not group.ids.isdisjoint(view.reveal):
            return True
        if group.keys & view.fold:
            return False
        if self.everything or group in self.at_first:
            return True
        return _opens_whole(outer) or any(map(group.leads_to, view.open))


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
