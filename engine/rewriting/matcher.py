"""The one matcher. It finds each way a pattern fits, and remembers how close it came."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..editor import Editor
from ..errors import quote
from ..graph import ABSENT, Node, Value
from ..header import Header
from ..schemas import default_attributes
from .pattern import Constant, Number, OpPattern, Pattern, Variable

COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "And", "Or", "Xor", "Equal"})


class Match(NamedTuple):
    bound: dict[str, Any]  # values by variable, and nodes by name
    nodes: tuple[Node, ...]  # the root first


def attribute_of(node: Node, name: str, header: Header) -> Any:
    """The node's attribute, or else the op's default for it."""
    defaults = default_attributes(node.op_type, node.domain, header.opsets.get(node.domain))
    return node.attributes.get(name, defaults.get(name))


class Matcher:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.closest: tuple[int, str] = (0, "")  # the most nodes matched before failing, and why

    def node(self, pattern: OpPattern, node: Node, match: Match) -> Iterator[Match]:
        match = Match({**match.bound, pattern.name or "": node}, (*match.nodes, node))
        for name, wanted in pattern.attributes.items():
            if (found := attribute_of(node, name, self.editor.header)) != wanted:
                return self._fail(match, f"{node.label} has {name}={found}, not {wanted}")
        yield from self._inputs(pattern.inputs, node.inputs, match)
        if node.op in COMMUTATIVE and len(node.inputs) == 2:
            yield from self._inputs(pattern.inputs, node.inputs[::-1], match)
        return None

    def _inputs(
        self, patterns: Sequence[Pattern], values: Sequence[Value], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            if any(values):
                self._fail(match, f"{match.nodes[-1].label} has more inputs than the pattern")
            else:
                yield match
        elif isinstance(patterns[0], Variable) and patterns[0].rest:
            yield Match({**match.bound, patterns[0].name: tuple(values)}, match.nodes)
        else:
            for further in self._value(patterns[0], values[0] if values else ABSENT, match):
                yield from self._inputs(patterns[1:], values[1:], further)

    def _value(self, pattern: Pattern, value: Value, match: Match) -> Iterator[Match]:
        name = quote(value.name)
        if isinstance(pattern, Variable):
            earlier = match.bound.get(pattern.name, value)
            if not value and not pattern.optional:
                self._fail(match, f"the input {pattern.name} is left out")
            elif earlier is not value:
                self._fail(match, f"{name} would have to be {quote(earlier.name)}")
            else:
                yield Match({**match.bound, pattern.name: value}, match.nodes)
        elif isinstance(pattern, OpPattern):
            maker = self.editor.producer(value)
            if maker is None or maker.op not in pattern.ops or maker.output is not value:
                self._fail(match, f"{name} does not come from {' or '.join(pattern.ops)}")
            else:
                yield from self.node(pattern, maker, match)
        elif value and not value.is_constant:
            self._fail(match, f"{name} is not a constant")
        elif isinstance(pattern, Constant):
            yield from self._value(pattern.variable, value, match)
        elif isinstance(pattern, Number):
            array = value.array
            if array is not None and array.size == 1 and _holds(array, pattern.number):
                yield match
            else:
                self._fail(match, f"{name} is not the number {pattern.number}")

    def _fail(self, match: Match, reason: str) -> None:
        if len(match.nodes) >= self.closest[0]:
            self.closest = (len(match.nodes), reason)


def _holds(array: Any, number: float) -> bool:
    stored = np.array(number).astype(array.dtype) if array.dtype.kind == "f" else number
    return bool(array.ravel()[0] == stored)
