"""The groups of nodes that fold into one card: scopes, runs, repeats and shape arithmetic."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TypeAlias

from ..engine.ir.graph import Node, Value, all_nodes
from ..engine.ir.scopes import ScopePath
from .series import stem

SHAPES = "#shapes"  # ends the key of the shape arithmetic in a group
_NUMBERS = re.compile(rf"#(\d{{1,9}})-(\d{{1,9}})(?:/{SHAPES})?")


class Group:
    """Its members are in running order, and are worked out when it is first opened."""

    # Groups of one kind are the same part of different repeats, and start open or folded alike.
    kind: Hashable = ()
    name = ""  # of a scope, as the scope around it knows it
    is_named = False
    outer: ScopePath = ()  # the scope that its name is told from
    weight = 0  # how much of the model's work it does
    results: list[Value] | None = None  # see `panels`; every view that folds it needs them

    def __init__(
        self, nodes: list[Node], key: str, path: ScopePath, find: Callable[[], list[Member]]
    ) -> None:
        self.nodes = nodes
        self.parts: Sequence[Member] = nodes  # the same, in groups where some are at hand
        self.key = key  # what `open=` and `fold=` call it
        self.keys = {key}
        self.path = path  # of the scope that it is, or is in
        self._find = find

    @cached_property
    def members(self) -> list[Member]:
        members = self._find()
        for number, member in enumerate(members):
            if isinstance(member, Group) and not isinstance(member, Scope):
                member.kind = self.kind, 0 if isinstance(self, Repeat) else number
        return members

    @cached_property
    def leaves(self) -> Sequence[Member]:
        """The scopes and the ops that it would show if it had no runs or repeats."""
        return [x for m in self.members for x in (m.leaves if isinstance(m, Run) else [m])]

    @cached_property
    def scopes(self) -> list[Scope]:
        """Those among its leaves."""
        return [leaf for leaf in self.leaves if isinstance(leaf, Scope)]

    @cached_property
    def made(self) -> frozenset[Value]:
        return frozenset([value for node in self.nodes for value in node.outputs])

    @cached_property
    def reads(self) -> list[Value]:
        """The values that its nodes read from outside it."""
        read = dict.fromkeys([value for part in self.parts for value in part.reads])
        return list(itertools.filterfalse(self.made.__contains__, read))

    @cached_property
    def inputs(self) -> list[Value]:
        """Those of them that are not constants."""
        return [value for value in self.reads if value.tensor is None]

    @cached_property
    def all_nodes(self) -> list[Node]:
        """With those in their bodies."""
        has_bodies = any(map(attrgetter("bodies"), self.nodes))
        return list(with_bodies(self.nodes)) if has_bodies else self.nodes

    @cached_property
    def ids(self) -> frozenset[int]:
        return frozenset(node.id for node in self.all_nodes)

    def leads_to(self, key: str) -> bool:
        """Whether the group with this key is this one or is inside it."""
        return key in self.keys


Member: TypeAlias = Group | Node


class Scope(Group):
    """The nodes of one name scope. One that holds only another is one group with it."""

    is_named = True
    part: tuple[int, int] | None = None  # which of how many, when other nodes interrupt it

    def __init__(
        self, nodes: list[Node], path: ScopePath, outer: ScopePath, find: Callable[[], list[Member]]
    ) -> None:
        super().__init__(nodes, "/".join(path), path, find)
        self.outer, self.kind = outer, tuple(map(stem, path))
        self.keys = {"/".join(path[: depth + 1]) for depth in range(len(outer), len(path))}
        self.name = "".join(path[len(outer) :][:1])

    def leads_to(self, key: str) -> bool:
        return key in self.keys or key.startswith(f"{self.key}/") or not self.key


class Run(Group):
    """Consecutive members of a scope, named by the numbers of their ops in it: "#41-80"."""

    is_block = False  # it is a layer or a residual block, and not just a piece of a long list

    def leads_to(self, key: str) -> bool:
        scope, _, _ = self.key.rpartition("#")
        if key.startswith(scope) and (inner := op_numbers(key[len(scope) :])):
            own = op_numbers(self.key[len(scope) :])
            return own is not None and own[0] <= inner[0] and inner[-1] <= own[-1]
        return any(isinstance(leaf, Group) and leaf.leads_to(key) for leaf in self.leaves)


class Repeat(Run):
    """Its members are blocks that are alike."""

    compare: Callable[[Sequence[Group]], dict[int, str]]

    @cached_property
    def differences(self) -> dict[int, str]:
        """How each block that is not like most of them differs, by its place."""
        return self.compare(self.blocks)

    @property
    def blocks(self) -> list[Group]:
        return [member for member in self.members if isinstance(member, Group)]


class Shapes(Group):
    """The shape arithmetic and the mask building that lie loose in an open group."""

    def __init__(self, nodes: list[Node], outer: Group) -> None:
        key = f"{outer.key}/{SHAPES}".removeprefix("/")
        super().__init__(nodes, key, outer.path, lambda: list(nodes))


def op_numbers(text: str) -> range | None:
    """Those of a run, from the end of its key."""
    found = _NUMBERS.fullmatch(text)
    return (found and range(int(found[1]), int(found[2]) + 1)) or None


def nodes_of(member: Member) -> list[Node]:
    return member.nodes if isinstance(member, Group) else [member]


def with_bodies(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from all_nodes(body)
