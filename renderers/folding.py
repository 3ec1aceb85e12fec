"""Which groups of an outline are open in a view."""

from __future__ import annotations

import heapq

from ..engine.graph import Node
from .outline import FOLD_PAST, Group, Outline, Run
from .view import View

_FIRST_VIEW = 48  # cards: enough to show a large model's structure, few enough to read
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
    """Open the largest scopes while they fit. Repeated blocks say more folded, side by side."""
    opened: set[Group] = set()
    waiting = [(0, 0, root)]
    cards = 1
    while waiting:
        group = heapq.heappop(waiting)[2]
        more = len(group.members) - 1
        if group is root or cards + more <= _FIRST_VIEW:
            opened.add(group)
            cards += more
            for inner in group.members:
                if isinstance(inner, Group) and _holds_blocks(inner):
                    heapq.heappush(waiting, (-len(inner.nodes), inner.nodes[0].id, inner))
    return opened


def _holds_blocks(group: Group) -> bool:
    return not (isinstance(group, Run) or group.repeat or _opens_whole(group))
