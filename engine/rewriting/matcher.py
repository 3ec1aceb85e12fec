"""The one matcher. It finds each way a pattern fits, or fits but for a flaw or two."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..editing.editor import Editor
from ..ir.attribute_reader import NotConstant, attribute_of
from ..ir.graph import ABSENT, Node, Value
from ..ir.schemas import input_position
from ..ir.traits import BROADCASTING_OPS, COMMUTATIVE_OPS
from ..ir.types import Array, element_code, is_float
from ..support.errors import printable, quote
from .pattern import Constant, Either, Numbers, OpPattern, Pattern, Variable


class Flaw(NamedTuple):
    reason: str
    surprising: bool  # worth telling even when the pattern is a single node


class Match(NamedTuple):
    # Values and attributes by variable, and nodes by name. A pattern's key that is here from the
    # start, with None, stands for one node wherever that pattern comes up.
    bound: dict[Any, Any]
    nodes: tuple[Node, ...] = ()  # the root first
    flaws: tuple[Flaw, ...] = ()


class Matcher:
    """With `tolerance`, it also gives matches with that many flaws: these are the near misses."""

    def __init__(self, editor: Editor, tolerance: int = 0, other_ops: bool = False) -> None:
        self._editor = editor
        self._tolerance = tolerance
        self._other_ops = other_ops  # a wrong op is a flaw too, and not the end of the search

    def node(self, pattern: OpPattern, node: Node, match: Match) -> Iterator[Match]:
        bound = match.bound
        if pattern.name is not None:
            if bound.get(pattern.name, node) is not node:
                return
            bound = {**bound, pattern.name: node}
        if pattern.key in bound:
            if bound[pattern.key] not in (None, node):
                return
            bound = {**bound, pattern.key: node}
        match = Match(bound, (*match.nodes, node), match.flaws)
        inputs = node.inputs
        if pattern.attributes:
            inputs = self._without_attributes(pattern, node)
        orders = [inputs]
        if node.op in COMMUTATIVE_OPS and len(inputs) == 2 and inputs[0] is not inputs[1]:
            orders.append(inputs[::-1])
        ways = [
            (operands, values)
            for operands in pattern.groupings
            for values in orders
            if self._tolerance or self._may_fit(operands, values)
        ]
        for start in self._attributes(pattern, node, match) if ways else ():
            for operands, values in ways:
                yield from self._inputs(operands, values, node, start)

    def _may_fit(self, operands: Sequence[Pattern], values: Sequence[Value]) -> bool:
        """A glance at where the inputs come from, which spares most of the search."""
        for operand, value in zip(operands, values, strict=False):
            sources = operand.sources
            if sources is not None and value and not (value.is_constant and "" in sources):
                maker = self._editor.producer(value)
                if maker is None or maker.op not in sources:
                    return False
        return True

    def _without_attributes(self, pattern: OpPattern, node: Node) -> tuple[Value, ...]:
        """The node's inputs, less those that the pattern gives as attributes (`axes=[0]`)."""
        version = self._editor.header.opsets.get(node.domain)
        named = {input_position(node.op_type, node.domain, version, n) for n in pattern.attributes}
        return tuple(ABSENT if i in named else value for i, value in enumerate(node.inputs))

    def _attributes(self, pattern: OpPattern, node: Node, match: Match) -> list[Match]:
        header = self._editor.header
        if node.problem:
            return self._flawed(match, lambda: f"{node.label} is not valid: {node.problem}")
        if header.opset < 7 and node.op in BROADCASTING_OPS and node.attributes.get("broadcast"):
            return self._flawed(match, lambda: f"{node.label} broadcasts as before opset 7", True)
        matches = [match]
        for name, wanted in pattern.attributes.items():
            matches = [m for before in matches for m in self._attribute(node, name, wanted, before)]
        return matches

    def _attribute(self, node: Node, name: str, wanted: Any, match: Match) -> list[Match]:
        try:
            found = attribute_of(node, name, self._editor.header)
        except NotConstant as error:
            return self._flawed(match, error.__str__)
        if isinstance(wanted, Variable):
            if wanted.name not in match.bound:
                return [match._replace(bound={**match.bound, wanted.name: found})]
            wanted = match.bound[wanted.name]
        if _same_attribute(name, found, wanted):
            return [match]
        return self._flawed(
            match, lambda: printable(f"{node.label} has {name}={found}, not {wanted}", 300)
        )

    def _inputs(
        self, patterns: Sequence[Pattern], values: Sequence[Value], node: Node, match: Match
    ) -> Iterator[Match]:
        if not patterns:
            if any(values):
                yield from self._flawed(match, lambda: f"{node.label} has an input too many")
            else:
                yield match
        elif isinstance(first := patterns[0], Variable) and first.rest:
            if match.bound.get(first.name, tuple(values)) == tuple(values):
                yield match._replace(bound={**match.bound, first.name: tuple(values)})
        else:
            for further in self._value(first, values[0] if values else ABSENT, node, match):
                yield from self._inputs(patterns[1:], values[1:], node, further)

    def _value(self, pattern: Pattern, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Variable):
            yield from self._variable(pattern, value, reader, match)
        elif isinstance(pattern, OpPattern):
            maker = self._editor.producer(value)
            if maker is not None and output_of(maker, pattern) is value:
                if maker.op in pattern.ops:
                    yield from self.node(pattern, maker, match)
                elif len(match.flaws) < self._tolerance:
                    yield from self._other_op(pattern, maker, reader, match)
        elif isinstance(pattern, Either):
            for choice in pattern.choices:
                yield from self._value(choice, value, reader, match)
        elif value and not value.is_constant:
            yield from self._not_constant(value, match)
        elif isinstance(pattern, Constant):
            yield from self._variable(pattern.variable, value, reader, match)
        elif isinstance(pattern, Numbers):
            yield from self._numbers(pattern.wanted, value, reader, match)

    def _variable(self, pattern: Variable, value: Value, reader: Node, match: Match) -> list[Match]:
        if not value and not pattern.optional:
            return self._flawed(match, lambda: f"{reader.label} has no input for {pattern.name}")
        if pattern.name not in match.bound:
            return [Match({**match.bound, pattern.name: value}, match.nodes, match.flaws)]
        earlier = match.bound[pattern.name]
        if earlier is value:
            return [match]
        return self._flawed(
            match,
            lambda: (
                f"{reader.label} reads {_shown(value)}, which is not the same value as "
                f"{_shown(earlier)}"
            ),
        )

    def _numbers(self, wanted: Array, value: Value, reader: Node, match: Match) -> list[Match]:
        shape = value.type.static_shape
        if wanted.ndim == 0 and shape is not None and set(shape) <= {1}:
            wanted = wanted.reshape(shape)
        array = value.array if shape == wanted.shape else None  # a large weight is never read
        if array is None or not equals_as_stored(array, wanted):
            return self._flawed(
                match,
                lambda: f"{reader.label} reads {_shown(value)}, not {wanted.squeeze().tolist()}",
                self._tolerance > 0 and array is not None and _is_close(array, wanted),
            )
        if wanted.size == 1 and adds_axes(value, reader):
            return self._flawed(
                match, lambda: f"the constant {value!r} may add axes to {reader.label}", True
            )
        return [match]

    def _not_constant(self, value: Value, match: Match) -> list[Match]:
        has_default = value.default is not None
        what = "an input that callers may override" if has_default else "not a constant"
        return self._flawed(match, lambda: f"{quote(value.name)} is {what}", has_default)

    def _other_op(
        self, pattern: OpPattern, maker: Node, reader: Node, match: Match
    ) -> Iterator[Match]:
        """`maker` may stand in the way of the wanted op, or stand in its place."""
        behind = self._editor.producer(maker.reads[0]) if len(maker.reads) == 1 else None
        if behind is not None and behind.op in pattern.ops:
            between = f"{maker.label} stands between {behind.label} and {reader.label}"
            for flawed in self._flawed(match, lambda: between):
                yield from self.node(pattern, behind, flawed)
        if self._other_ops and maker.reads:
            instead = f"{maker.label} would have to be {' or '.join(pattern.ops)}"
            for flawed in self._flawed(match, lambda: instead):
                yield from self.node(OpPattern((maker.op,), pattern.inputs), maker, flawed)

    def _flawed(
        self, match: Match, reason: Callable[[], str], surprising: bool = False
    ) -> list[Match]:
        """The match with one more flaw, if that is tolerated. Only then is the reason worded."""
        if len(match.flaws) >= self._tolerance:
            return []
        return [match._replace(flaws=(*match.flaws, Flaw(reason(), surprising)))]


def output_of(node: Node, pattern: OpPattern) -> Value:
    """The output that the pattern stands for, if the node has it."""
    index = pattern.output or 0
    return node.outputs[index] if index < len(node.outputs) else ABSENT


def equals_as_stored(array: Array, wanted: Array) -> bool:
    """Whether the entries are the wanted numbers, as well as their dtype can hold them.

    A number that the dtype holds exactly, such as 0 or 1, must be exact. One that it has to round,
    such as √2, may be rounded either way.
    """
    if not is_float(array.dtype):
        return array.dtype.kind != "O" and array.tolist() == wanted.tolist()
    found = array.astype(np.float64)
    if (found == wanted).all():
        return True
    with np.errstate(all="ignore"):
        if not np.allclose(found, wanted, rtol=2**-7, atol=0):  # so that 1e-50 is never 0
            return False
        next_closer = np.nextafter(
            array, np.where(found < wanted, np.inf, -np.inf).astype(array.dtype)
        )
    beyond = next_closer.astype(np.float64)
    return bool(((found == wanted) | ((found - wanted) * (beyond - wanted) < 0)).all())


def adds_axes(constant: Value, reader: Node) -> bool:
    """Whether a constant with one entry may give the reader's result a higher rank."""
    if not constant.rank or reader.op not in BROADCASTING_OPS:
        return False
    others = [value for value in reader.inputs if value is not constant]
    variable = [value for value in others if not value.is_constant]
    return all((value.rank or 0) < constant.rank for value in variable or others)


def _is_close(array: Array, wanted: Array) -> bool:
    return is_float(array.dtype) and np.allclose(array.astype(np.float64), wanted, 1e-3, 1e-4)


def _same_attribute(name: str, found: Any, wanted: Any) -> bool:
    if found is None or wanted is None:
        return found is wanted
    if name in ("to", "dtype"):
        return bool(found == element_code(wanted))
    found, wanted = np.asarray(found), np.asarray(wanted)
    if found.shape != wanted.shape:
        return False
    if found.dtype.kind == "f" and wanted.dtype.kind in "fi":  # attributes are stored as float32
        return equals_as_stored(found.astype(np.float32), wanted) or bool((found == wanted).all())
    return bool(found.tolist() == wanted.tolist())


def _shown(value: Any) -> str:
    """A small constant by its entries, and any other value by its name."""
    if not isinstance(value, Value):
        return printable(str(value))
    shape = value.type.static_shape
    if shape is not None and np.prod(shape) <= 6 and value.array is not None:
        return printable(", ".join(map(str, value.array.ravel())) or "[]")
    return quote(value.name) if value else "nothing"
