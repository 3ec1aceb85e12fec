"""The types that a node would give for other input types, without making a new graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..ir.graph import Graph, Node, Value, rewired
from ..ir.header import Header
from ..ir.problems import find_problems
from ..ir.types import Type
from .infer import infer, retyped
from .op_types import small_floats

Outcome = tuple[tuple[Type, ...], bool]  # the output types, and whether the node fits its inputs

_MOST_OUTCOMES = 50_000


class WhatIf:
    """Networks repeat themselves, so most questions cost one look-up."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self._forms: dict[Hashable, int] = {}
        self._form_of: dict[Node, int] = {}
        self._outcomes: dict[tuple[int, tuple[Type, ...]], Outcome] = {}

    def outcome(self, node: Node, types: tuple[Type, ...]) -> Outcome:
        """`types` has one type for each of `node.reads`."""
        if (form := self._form_of.get(node)) is None:
            form = self._form_of[node] = self._forms.setdefault(self._form(node), node.id)
        if (found := self._outcomes.get((form, types))) is None:
            if len(self._outcomes) > _MOST_OUTCOMES:
                self._outcomes = {}
            found = self._outcomes[form, types] = self._infer(node, types)
        return found

    def _form(self, node: Node) -> Hashable:
        """All that inference reads of a node, but for the types."""
        if node.bodies or node.domain:
            return node
        attributes = tuple([attribute.SerializeToString() for attribute in node.proto.attribute])
        floats = tuple([small_floats(v) for v in node.inputs if v.tensor and not v.type.data])
        return node.op, attributes, floats, *map(_presence, (node.inputs, node.outputs))

    def _infer(self, node: Node, types: tuple[Type, ...]) -> Outcome:
        pairs = zip(node.reads, types, strict=True)
        changes = {old: replace(old, type=type_) for old, type_ in pairs if type_ != old.type}
        if node.bodies:
            new = retyped(rewired(node, changes), self.header)
            alone = Graph("", (), (), (new,), (), self.header)
            return tuple(value.type for value in new.outputs), not find_problems(alone)
        found = infer(node.proto, [changes.get(v, v) for v in node.inputs], {}, self.header)
        return found.types, not found.problem


def _presence(values: Sequence[Value]) -> tuple[bool, ...]:
    return tuple(map(bool, values))
