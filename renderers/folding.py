"""Which groups of an outline are open in a view, and which of them have boxes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from ..engine.ir.graph import Node
from .groups import Group, Member, Repeat, Run, Scope, Shapes
from .outline import MODEST_GRAPH, Outline, outline_of
from .view import FirstView, View

_OPENS_WHOLE = 32  # ops; a group this small opens with all that is in it
_LEVEL_LIMIT = 100  # a scope that is asked for shows its members, if they are no more than this
_RUN_LIMIT = 40  # the same for a run, and for any group around a node that is revealed
_PIECES = 8  # a longer one shows about this many runs
_MOST = 0.8  # of a model's work; a box around that much would say nothing
_FEWEST_SHAPES = 2  # ops that are worth gathering
_BOX_DEPTH = 3  # of scopes that are open only because everything is


class Opened(NamedTuple):
    """A group with a box."""

    group: Group
    members: list[Shown]
    block: int | None = None  # the one that a repeat shows, unless it shows several


class Others(NamedTuple):
    """Consecutive blocks of an open repeat that are not shown."""

    blocks: Sequence[Group]


Shown: TypeAlias = Node | Group | Opened | Others  # a plain group is folded


class _Asked(NamedTuple):
    """What opens along with a group that was asked for."""

    whole: bool = False
    flat: bool = False  # its runs, blocks and nameless repeats
    longer_than: float = float("inf")  # leaves; its runs that are


class Folding:
    """For one graph or body."""

    def __init__(self, outline: Outline, view: View, first: FirstView) -> None:
        self.view, self.first, self._outline = view, first, outline
        self.everything = view.open_all or first.everything
        self.revealing: set[str] = set()  # the keys of the groups that `reveal` opened
        self._wanted = view.revealed.union(view.reveal)
        self._picks = dict(view.picks)
        self._in_whole: set[Node] = set()  # those with bodies, in groups that opened whole

    @property
    def root(self) -> Scope:
        return self._outline.plain if self.everything else self._outline.summary

    def shown(self, has_box: bool, is_asked: bool = False) -> list[Shown]:
        """`has_box` is false for a body, whose scope is that of its node."""
        root = self.root
        if has_box and root.path and len(root.nodes) > 1:
            if self._is_folded(root):
                return [root]
            if self.everything or root.keys & self.view.open:
                return [self._opened(root, self._asked(root), 0)]
        return self._inside(root, self._opening(root) if is_asked else self._asked(root), 0)

    def _inside(self, group: Group, asked: _Asked, depth: int) -> list[Shown]:
        shown = [x for member in group.members for x in self._member(member, asked, depth)]
        return shown if self.everything or asked.whole else self._with_shapes(shown, group)

    def _member(self, member: Member, outer: _Asked, depth: int) -> Iterator[Shown]:
        if isinstance(member, Node):
            if outer.whole and member.bodies:
                self._in_whole.add(member)
            yield member
        elif not self._is_open(member, outer):
            yield member
        elif self._has_box(member, outer, depth):
            yield self._opened(member, self._asked(member, outer), depth + 1)
        else:
            asked = self._asked(member, outer)
            yield from (x for inner in member.members for x in self._member(inner, asked, depth))

    def _is_open(self, group: Group, outer: _Asked) -> bool:
        if self._is_folded(group):
            return False
        if self.everything or group.kind in self.first.kinds or _opens_with(group, outer):
            return True
        return self._is_wanted(group)

    def _is_folded(self, group: Group) -> bool:
        if self.view.reveal and not group.ids.isdisjoint(self.view.reveal):
            self.revealing |= group.keys
            return False
        return bool(group.keys & self.view.fold)

    def _is_wanted(self, group: Group) -> bool:
        """Whether it, or something in it, was asked for."""
        return (
            any(map(group.leads_to, (*self.view.open, *self._picks)))
            or self._reveals(group)
            or (bool(self._hosts) and not group.ids.isdisjoint(self._hosts))
        )

    def _reveals(self, group: Group) -> bool:
        return bool(self._wanted) and not group.ids.isdisjoint(self._wanted)

    def _has_box(self, group: Group, outer: _Asked, depth: int) -> bool:
        if group.keys & self.view.open:
            return True
        if isinstance(group, Repeat):
            return not _opens_with(group, outer)
        if self.everything:
            return depth < _BOX_DEPTH
        if not isinstance(group, Scope) or group.weight > _MOST * self._outline.gist.whole_weight:
            return False
        return not any(isinstance(m, Repeat) and m.outer != m.path for m in group.members[:1])

    def _asked(self, group: Group, outer: _Asked | None = None) -> _Asked:
        if self.everything:
            return _Asked()
        if outer and outer.whole:
            return outer
        if group.keys & self.view.open:
            return self._opening(group)
        if self._reveals(group) and not self._reveals_deeper(group):
            return self._opening(group, is_revealed=True)
        return outer if outer and isinstance(group, Run) else _Asked()

    def _opening(self, group: Group, is_revealed: bool = False) -> _Asked:
        is_small, leaves = len(group.nodes) <= _OPENS_WHOLE, len(group.leaves)
        if is_revealed:
            return _Asked(is_small, leaves <= _RUN_LIMIT)
        if isinstance(group, Run):
            return _Asked(is_small, leaves <= _RUN_LIMIT, leaves / _PIECES)
        is_short = leaves <= _LEVEL_LIMIT or self._outline.size <= MODEST_GRAPH
        return _Asked(is_small, is_short, leaves / _PIECES)

    def _reveals_deeper(self, group: Group) -> bool:
        """Whether the nodes to reveal are all in inner scopes, and the group is no small one."""
        loose = (leaf for leaf in group.leaves if isinstance(leaf, Node))
        return len(group.nodes) > _OPENS_WHOLE and all(n.id not in self._wanted for n in loose)

    def _opened(self, group: Group, asked: _Asked, depth: int) -> Opened:
        if not isinstance(group, Repeat):
            return Opened(group, self._inside(group, asked, depth))
        blocks = group.blocks
        wanted = [n for n, block in enumerate(blocks) if self._is_wanted(block)]
        chosen = wanted or [min(self._picks.get(group.key, 0), len(blocks) - 1)]
        shown: list[Shown] = []
        for is_chosen, numbers in itertools.groupby(range(len(blocks)), set(chosen).__contains__):
            some = [blocks[number] for number in numbers]
            if not is_chosen:
                shown.append(Others(some))
            for block in some if is_chosen else ():
                shown += self._block(block, group, len(chosen) == 1, depth)
        return Opened(group, shown, chosen[0] if len(chosen) == 1 else None)

    def _block(self, block: Group, repeat: Repeat, is_alone: bool, depth: int) -> list[Shown]:
        if self._is_folded(block):
            return [block]
        asked = self._opening(block) if repeat.key in self.view.open else self._asked(block)
        if is_alone and not block.keys & self.view.open:  # the repeat's box names it
            return self._inside(block, asked, depth)
        return [self._opened(block, asked, depth)]

    def _with_shapes(self, shown: list[Shown], outer: Group) -> list[Shown]:
        """The quiet ops as one group, where the first of them stood."""
        quiet = self._outline.gist.roles.quiet
        places = [i for i, x in enumerate(shown) if isinstance(x, Node) and x in quiet]
        if len(places) < _FEWEST_SHAPES or len(places) == len(shown):
            return shown
        nodes = [x for x in shown if isinstance(x, Node) and x in quiet]
        shapes = Shapes(nodes, outer)
        is_open = not self._is_folded(shapes) and self._is_wanted(shapes)
        rest = [x for x in shown[places[0] :] if not (isinstance(x, Node) and x in quiet)]
        return [*shown[: places[0]], Opened(shapes, list(nodes)) if is_open else shapes, *rest]

    def is_body_open(self, node: Node, name: str, has_room: bool) -> bool:
        """`has_room` says whether the picture can take more cards unasked."""
        view, key, body = self.view, body_key(node, name), outline_of(node.bodies[name])
        ids = {inner.id for inner in body.all_ops} if self._wanted or view.around else set()
        if not body.ops or not ids.isdisjoint(view.reveal + view.around):
            self.revealing.add(key)
            return True
        if key in view.fold:
            return False
        if view.open_all or key in view.open or key in self.first.kinds:
            return True
        is_near = bool(view.around) or node in self._in_whole
        if has_room and (self.everything or (is_near and body.size <= _OPENS_WHOLE)):
            return True
        if not (view.open or ids):
            return False
        return (
            not ids.isdisjoint(self._wanted)
            or any(inner.id in self._hosts for inner in body.all_ops)
            or any(self._is_wanted(m) for m in body.plain.members if isinstance(m, Group))
        )

    @cached_property
    def _hosts(self) -> set[int]:
        """The ids of the nodes with a body that the view opens."""
        nodes = self._outline.all_ops if self.view.open else ()
        bodies = ((node, name) for node in nodes for name in node.bodies)
        return {node.id for node, name in bodies if body_key(node, name) in self.view.open}


def body_key(node: Node, name: str) -> str:
    """A body folds as a scope does, under this key."""
    return f"{node.name or next((value.name for value in node.outputs if value), '')}/{name}"


def _opens_with(group: Group, outer: _Asked) -> bool:
    if outer.whole or not isinstance(group, Run) or group.is_named:
        return outer.whole
    return outer.flat or (not group.is_block and len(group.leaves) > outer.longer_than)


def picking(view: View, repeat: Repeat, number: int) -> View:
    """The view in which the repeat shows this block, opened as the one before it was."""
    blocks = repeat.blocks
    new = blocks[number]

    def moved(key: str) -> str | None:
        old = next((block for block in blocks if block.leads_to(key)), None)
        if old is None:
            return key
        is_by_name = isinstance(old, Scope) and key.startswith(old.key)
        return new.key + key.removeprefix(old.key) if is_by_name else None

    picks = {(moved(key), block) for key, block in view.picks if key != repeat.key}
    return replace(
        view,
        open=frozenset(filter(None, map(moved, view.open))),
        fold=frozenset(filter(None, map(moved, view.fold))),
        picks=frozenset({(key, n) for key, n in picks if key} | {(repeat.key, number)}),
        reveal=(),
        revealed=view.revealed - repeat.ids,
    )
