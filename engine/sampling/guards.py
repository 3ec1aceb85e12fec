"""What is known of values inside a body, because a run got there at all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ..ir.graph import Node, Value, ruled_out_branch
from ..ir.traits import RESHAPING_OPS, SHAPE_READING_OPS
from ..ir.types import is_float, is_integer
from .ranges import Range, Ranges, hull

Producer: TypeAlias = Callable[[Value], Node | None]
Path: TypeAlias = Sequence[tuple[Node, str]]  # the bodies that lead somewhere, outermost first

_NEGATED = {
    "Greater": "LessOrEqual",
    "GreaterOrEqual": "Less",
    "Less": "GreaterOrEqual",
    "LessOrEqual": "Greater",
}
_MIRRORED = {
    "Equal": "Equal",
    "Greater": "Less",
    "GreaterOrEqual": "LessOrEqual",
    "Less": "Greater",
    "LessOrEqual": "GreaterOrEqual",
}
_COPYING = RESHAPING_OPS | {"Identity"}


def guarded_ranges(path: Path, producer: Producer) -> dict[int, Range] | None:
    """Ranges by value id that hold at the end of `path`. None if no run can get there."""
    known: dict[int, Range] = {}
    for node, name in path:
        ranges = Ranges(producer, dict(known))
        if node.op == "Loop":
            known |= _in_loop(node, ranges)
        elif node.op == "If":
            if name == ruled_out_branch(node):
                return None
            for value, limit in _implied(node.input(0), name == "then_branch", producer, ranges):
                known[value.id] = found = limit & known.get(value.id, Range())
                found &= ranges.of(value)
                if found.low > found.high and not found.nan:
                    return None
    return known


def _in_loop(node: Node, ranges: Ranges) -> dict[int, Range]:
    """The round's number, and what is carried: first from outside, and then from the body."""
    body = node.bodies["body"]
    makers = {value: maker for maker in body.nodes for value in maker.outputs}
    inner = Ranges(makers.get, {value.id: ranges.of(value) for value in body.captures})
    carried = zip(body.inputs[2:], node.inputs[2:], body.outputs[1:], strict=False)
    known = {value.id: hull([ranges.of(first), inner.of(later)]) for value, first, later in carried}
    rounds = ranges.of(node.input(0)).high if node.input(0) else math.inf
    return known | {body.inputs[0].id: Range(0, min(max(rounds, 1), 2**31) - 1, False)}


def _implied(
    condition: Value, holds: bool, producer: Producer, ranges: Ranges
) -> Iterator[tuple[Value, Range]]:
    node = producer(condition)
    if node is None or node.problem:
        return
    if node.op in _COPYING or node.op == "Not" or node.op == ("And" if holds else "Or"):
        for source in node.inputs[:1] if node.op in _COPYING else node.inputs:
            yield from _implied(source, holds != (node.op == "Not"), producer, ranges)
    elif op := (node.op if node.op in _MIRRORED else "") if holds else _NEGATED.get(node.op):
        a, b = node.inputs
        for value, other, test in ((a, b, op), (b, a, _MIRRORED[op])):
            if is_float(value.dtype) or is_integer(value.dtype):
                # NaN fails each comparison, and so takes the else_branch.
                limit = _passing(test, ranges.of(other), value)._replace(nan=not holds)
                if holds or not ranges.of(other).nan:
                    yield from _upstream(value, limit, producer)


def _passing(op: str, other: Range, value: Value) -> Range:
    def beside(end: float, way: int) -> float:
        if is_integer(value.dtype):
            return end + way
        return float(np.nextafter(np.array(end, value.dtype), np.array(way * np.inf, value.dtype)))

    low = beside(other.low, 1) if op == "Greater" else other.low
    high = beside(other.high, -1) if op == "Less" else other.high
    return Range(-math.inf if "Less" in op else low, math.inf if "Greater" in op else high)


def _upstream(value: Value, limit: Range, producer: Producer) -> Iterator[tuple[Value, Range]]:
    """A bound on a maximum bounds every entry."""
    yield value, limit
    node = producer(value)
    if node is None or node.problem:
        return
    if node.op in _COPYING or (node.op == "ReduceSum" and _has_one_entry(node.input(0))):
        yield from _upstream(node.input(0), limit, producer)
    elif node.op == "ReduceMax":
        yield from _upstream(node.input(0), limit._replace(low=-math.inf), producer)
    elif node.op == "ReduceMin":
        yield from _upstream(node.input(0), limit._replace(high=math.inf), producer)
    elif node.op == "Abs":
        yield from _upstream(node.input(0), limit._replace(low=-limit.high), producer)


def _has_one_entry(value: Value) -> bool:
    return value.dims is not None and all(size == 1 for size in value.dims)


def index_range(value: Value, readers: Sequence[Node]) -> Range:
    """An index lies within each table that it is looked up in, or the graph fails."""
    found = Range()
    for node in readers:
        if node.op in ("Gather", "GatherElements") and node.input(1) is value and not node.problem:
            sizes = (node.input(0).dims or ())[node.attributes.get("axis", 0) :]
            if sizes and isinstance(sizes[0], int):
                found &= Range(-sizes[0], sizes[0] - 1)
    return found


def follows_from_sizes(value: Value, producer: Producer) -> bool:
    """Whether the entries of the inputs have no bearing on `value`."""
    pending, seen = [value], {value}
    while pending:
        if (value := pending.pop()).is_constant:
            continue
        if (node := producer(value)) is None:
            return False
        sources = set() if node.op in SHAPE_READING_OPS else set(node.reads) - seen
        pending += sources
        seen |= sources
    return True
