"""The members of one scope, arranged as a paper would: repeats, then blocks, then runs of those.

Every group is a range of the scope's `leaves`: its inner scopes and its loose working ops. An op
that only serves those goes into the smallest group that holds all its readers.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from ..engine.ir.graph import Node, Value
from ..engine.ir.scopes import ScopePath
from .gist import Gist
from .groups import Group, Member, Repeat, Run, Scope, nodes_of
from .likeness import Likeness, differences
from .roles import Roles
from .series import is_numbered, stem
from .structure import Flow, Link, best_cut, branch_by_branch, depths, tandem_repeats

_FEW = 3  # members that need no arranging
_LANDMARK = 0.2  # a scope or a repeat with this share of a run is set apart from the rest
_SHARED_BY = 3  # readers, one after another and all alike

_R = TypeVar("_R", bound=Run)


class _Piece(NamedTuple):
    """A range of leaves, and what it is made of if that is known."""

    start: int
    stop: int
    form: str = "leaf"  # or "block", "run" or "repeat"
    parts: Sequence[_Piece] = ()


class Level:
    def __init__(
        self, path: ScopePath, leaves: list[Member], serving: list[Node], gist: Gist
    ) -> None:
        self._path, self._gist = path, gist
        self._likeness = Likeness(gist)
        self._leaves, self._flow = _in_flow_order(leaves, gist.roles)
        self._weights = [0, *itertools.accumulate(map(self._weight, self._leaves))]
        self._serving = sorted(self._with_readers(serving), key=lambda entry: entry[0])

    def members(self) -> list[Member]:
        whole = _Piece(0, len(self._leaves), "block")
        return self._members(whole, [node for _, _, node in self._serving])

    # From leaves to pieces

    def _arranged(self, start: int, stop: int) -> list[_Piece]:
        pieces = self._repeats([_Piece(i, i + 1) for i in range(start, stop)], by_name=True)
        if len(pieces) > _FEW:
            blocks = list(self._blocks(pieces))
            pieces = self._repeats(blocks if len(blocks) > 1 else pieces, by_name=False)
        return pieces

    def _repeats(self, pieces: list[_Piece], by_name: bool) -> list[_Piece]:
        """A block that repeats has a numbered scope or, by structure, a layer and more."""
        first, last = pieces[0].start, pieces[-1].stop
        tells = map(_is_numbered if by_name else self._has_layer, self._leaves[first:last])
        telling = [0, *itertools.accumulate(tells)]
        if not telling[-1]:
            return pieces

        def is_block(start: int, stop: int) -> bool:
            start, stop = pieces[start].start - first, pieces[stop - 1].stop - first
            return telling[stop] > telling[start] and (by_name or stop - start > 1)

        arranged, done = [], 0
        for ranges in tandem_repeats([self._token(piece) for piece in pieces], is_block):
            blocks = [_joined(pieces[each.start : each.stop], "block") for each in ranges]
            arranged += [*pieces[done : ranges[0].start], _joined(blocks, "repeat")]
            done = ranges[-1].stop
        return arranged + pieces[done:]

    def _token(self, piece: _Piece) -> Hashable:
        """Equal for pieces that are alike."""
        leaf = self._leaves[piece.start]
        if piece.form == "repeat":
            return len(piece.parts), self._token(piece.parts[-1])
        if piece.form != "leaf":
            leaves = self._leaves[piece.start : piece.stop]
            return self._likeness.number([node for each in leaves for node in nodes_of(each)])
        if isinstance(leaf, Node):
            return leaf.op, self._gist.is_layer(leaf) and self._likeness.number([leaf])
        return self._likeness.number(leaf.nodes, stem(leaf.name))

    def _blocks(self, pieces: list[_Piece]) -> Iterator[_Piece]:
        """Each residual block or layer, with the activation or the norm that follows it."""
        for is_repeat, some in itertools.groupby(pieces, lambda piece: piece.form == "repeat"):
            stretch = list(some)
            if is_repeat:
                yield from stretch
                continue
            cuts = list(self._starts(stretch[0].start, stretch[-1].stop, pieces))
            for start, stop in itertools.pairwise([*cuts, stretch[-1].stop]):
                yield _Piece(start, stop, "block" if stop > start + 1 else "leaf")

    def _starts(self, start: int, stop: int, whole: list[_Piece]) -> Iterator[int]:
        """Where the blocks of a stretch start. A block that is the `whole` is no news."""
        at, before = start, ""
        while at < stop:
            limit = min(stop, self._last_fork_end(whole)) if at == whole[0].start else stop
            end = self._flow.block_from(at, limit) or at + 1
            leaves = self._leaves[at:end]
            if isinstance(leaves[0], Group) and len(leaves) == 1:
                yield at
                before = ""
            elif any(isinstance(leaf, Group) or self._has_layer(leaf) for leaf in leaves):
                yield at
                before = "block" if len(leaves) > 1 else "layer"
            elif not before or (before == "block" and not self._is_activation(leaves)):
                yield at
                before = "layer"
            at = end

    def _is_activation(self, leaves: Sequence[Member]) -> bool:
        return isinstance(leaves[0], Node) and self._gist.is_activation_or_glue(leaves[0])

    def _last_fork_end(self, whole: list[_Piece]) -> int:
        """Before the ops that end a block, so that its own fork is not found in it again."""
        start, stop = whole[0].start, whole[-1].stop
        end = self._flow.block_from(start, stop)
        is_whole = end and not any(map(self._has_layer, self._leaves[end:stop]))
        return end - 1 if end and is_whole else stop

    def _halved(self, pieces: Sequence[_Piece]) -> Sequence[_Piece]:
        """At most three pieces in the place of many."""
        if len(pieces) <= _FEW:
            return pieces
        weights = [self._weights[piece.stop] - self._weights[piece.start] for piece in pieces]
        marked = [self._is_landmark(piece) for piece in pieces]
        weight, place = max((w * marked[i], i) for i, w in enumerate(weights))
        if weight > _LANDMARK * sum(weights):
            cuts = [place, place + 1]
        else:
            costs = [self._flow.crossing[piece.start] for piece in pieces]
            cuts = [best_cut(costs, weights)]
        ranges = itertools.pairwise([0, *cuts, len(pieces)])
        return [_joined(pieces[start:stop], "run") for start, stop in ranges if start < stop]

    def _is_landmark(self, piece: _Piece) -> bool:
        is_scope = piece.form == "leaf" and isinstance(self._leaves[piece.start], Scope)
        return is_scope or piece.form == "repeat"

    def _has_layer(self, leaf: Member) -> bool:
        return any(map(self._gist.is_layer, nodes_of(leaf)))

    def _weight(self, leaf: Member) -> int:
        if isinstance(leaf, Node):
            return self._gist.weight([leaf])
        leaf.weight = self._gist.weight(leaf.nodes)
        return leaf.weight

    # From pieces to groups

    def _members(self, piece: _Piece, serving: Sequence[Node]) -> list[Member]:
        """`serving` are the piece's own serving ops. Each goes just before its first reader."""
        parts = piece.parts or self._arranged(piece.start, piece.stop)
        parts = parts if piece.form == "repeat" else self._halved(parts)
        parts = [self._with_its_weights(part) for part in parts] if len(parts) > 1 else parts
        taken = {node for part in parts for node in self._serving_within(part)}
        loose = [(self._first_reader[node], 0, node) for node in serving if node not in taken]
        placed = [*loose, *((part.stop - 1, 1, self._member(part)) for part in parts)]
        return [member for _, _, member in sorted(placed, key=lambda entry: entry[:2])]

    def _with_its_weights(self, piece: _Piece) -> _Piece:
        """An op folds with those that prepare its weights."""
        if piece.form != "leaf" or isinstance(self._leaves[piece.start], Group):
            return piece
        block = _Piece(piece.start, piece.stop, "block", [piece])
        return piece if self._gist.roles.quiet.issuperset(self._serving_within(block)) else block

    def _member(self, piece: _Piece) -> Member:
        if piece.form == "leaf":
            return self._leaves[piece.start]
        if piece.form != "repeat":
            return self._run(Run, piece)
        repeat = self._run(Repeat, piece)
        repeat.is_named = any(map(_is_numbered, repeat.leaves))
        repeat.compare = partial(differences, gist=self._gist)
        return repeat

    def _run(self, class_: type[_R], piece: _Piece) -> _R:
        leaves, serving = self._leaves[piece.start : piece.stop], self._serving_within(piece)
        numbers = f"#{self._numbers[piece.start] + 1}-{self._numbers[piece.stop]}"
        run = class_(
            serving + [node for leaf in leaves for node in nodes_of(leaf)],
            "/".join((*self._path, numbers)),
            self._path,
            partial(self._members, piece, serving),
        )
        run.is_block = piece.form != "run"
        run.outer, run.parts = self._path, [*serving, *leaves]
        run.leaves, run.weight = leaves, self._weights[piece.stop] - self._weights[piece.start]
        return run

    @cached_property
    def _numbers(self) -> list[int]:
        """How many ops come before each leaf."""
        counts = [len(nodes_of(leaf)) for leaf in self._leaves] + [0]
        for first, _, _ in self._serving:
            counts[first] += 1
        return [0, *itertools.accumulate(counts)]

    # The serving ops

    def _with_readers(self, serving: list[Node]) -> list[tuple[int, int, Node]]:
        """Each with the first and the last leaf that needs it. Past the end is "outside"."""
        if not serving:
            return []
        outside = len(self._leaves), len(self._leaves)
        spans = {node: (i, i) for i, leaf in enumerate(self._leaves) for node in nodes_of(leaf)}
        for node in reversed(serving):
            readers = (r for value in node.outputs for r in self._gist.index.readers(value))
            firsts, lasts = zip(*[spans.get(r, outside) for r in readers] or [outside], strict=True)
            spans[node] = min(firsts), max(lasts)
        return [(*spans[node], node) for node in serving]

    @cached_property
    def _first_reader(self) -> dict[Node, int]:
        return {node: first for first, _, node in self._serving}

    def _serving_within(self, piece: _Piece) -> list[Node]:
        if piece.form == "leaf" or not self._serving:
            return []
        if piece.form == "repeat":
            return [node for block in piece.parts for node in self._serving_within(block)]
        start, stop = (bisect.bisect_left(self._serving, (at,)) for at in piece[:2])
        return [node for _, last, node in self._serving[start:stop] if last < piece.stop]


def _joined(pieces: Sequence[_Piece], form: str) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    # A block's own blocks and repeats are found when it is opened.
    return _Piece(pieces[0].start, pieces[-1].stop, form, () if form == "block" else pieces)


def _is_numbered(leaf: Member) -> bool:
    return isinstance(leaf, Scope) and is_numbered(leaf.name)


def _in_flow_order(leaves: list[Member], roles: Roles) -> tuple[list[Member], Flow]:
    """The leaves branch by branch, and how their values flow in that order."""
    makers: dict[Value, int] = {}
    for number, leaf in enumerate(leaves):
        makers.update(dict.fromkeys(leaf.made if isinstance(leaf, Group) else leaf.outputs, number))
    readers: dict[Value, list[int]] = {}
    sources: list[list[int]] = []
    for number, leaf in enumerate(leaves):
        read = leaf.inputs if isinstance(leaf, Group) else list(dict.fromkeys(leaf.reads))
        sources.append([makers[v] for v in read if makers.get(v, number) < number])
        for value in filter(roles.is_signal, read):
            readers.setdefault(value, []).append(number)
    depth = depths(sources)
    flowing = {v: some for v, some in readers.items() if not _is_shared(some, leaves, depth)}
    passed_on = {makers.get(value) for value in flowing}
    order = branch_by_branch(sources, [i for i in range(len(leaves)) if i not in passed_on])
    place = {old: new for new, old in enumerate(order)} | {-1: -1}
    links = [
        Link(place[makers.get(value, -1)], sorted([place[reader] for reader in some]))
        for value, some in flowing.items()
    ]
    return [leaves[old] for old in order], Flow(len(leaves), links)


def _is_shared(readers: list[int], leaves: list[Member], depth: list[int]) -> bool:
    """Whether a value is handed to block after block, as a position's angles or an encoder's
    result is. It would tie all those blocks into one."""
    if len(readers) < _SHARED_BY or len({depth[reader] for reader in readers}) < _SHARED_BY:
        return False
    kinds = {leaf.op if isinstance(leaf := leaves[i], Node) else leaf.kind for i in readers}
    return len(kinds) * _SHARED_BY <= len(readers)
