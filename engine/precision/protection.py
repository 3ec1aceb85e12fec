"""The nodes that stay float32 whatever a trial on the samples says, each with its reason.

Samples are few, short and mild. What grows with the inputs' size or length, or waits for padding
that they lack, has to be told from the graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ..checks.damage import range_text, size_text
from ..checks.tolerance import limits
from ..ir import traits
from ..ir.graph import Node, Value, all_nodes
from ..ir.index import Index
from ..ir.types import DType, is_integer
from .masks import huge_values
from .survey import Survey

HEADROOM = 4  # a value may get this many times as large as the samples made it
_LOST = 0.05  # a constant that rounding changes by this share

_ENTRYWISE = traits.UNARY_OPS | traits.BROADCASTING_OPS | traits.MOVING_OPS | {"CastLike", "Concat"}
_ROOTS = frozenset({"Log", "Pow", "Reciprocal", "Sqrt"})
_SUMS = frozenset({"GlobalAveragePool", "ReduceMean", "ReduceSum"})
_SHIFTING = traits.RESHAPING_OPS | {"Add", "Clip", "Div", "Expand", "Max", "Mul"}
_POSITIONS = "works on positions or counts, which outgrow the digits of {dtype}"

Reasons = Iterator[tuple[Node, str]]


class Protection:
    def __init__(self, survey: Survey, dtype: DType) -> None:
        self._survey, self._dtype = survey, dtype
        self._nodes = [node for node in all_nodes(survey.graph) if node.op != "Constant"]
        self._index = Index(self._nodes)
        self._end = float(limits(dtype).max)
        # bfloat16 has the range of float32, and only lacks digits.
        self._is_short = self._end < 1e30
        positions = dict(self._positions())
        rules = self._masks(), self._ranges(), positions.items(), self._squares(), self._epsilons()
        self.reasons: dict[Node, str] = {}
        for node, reason in (found for rule in rules for found in rule):
            self.reasons.setdefault(node, reason)
        self._exact = {value for node in positions for value in node.inputs}

    def may_round(self, weight: Value) -> bool:
        """Whether a weight may be stored narrow. Those of position arithmetic keep their digits."""
        extent = self._survey[weight]
        return weight not in self._exact and extent.peak <= self._end and not self._is_faint(weight)

    def _ranges(self) -> Reasons:
        for node in self._nodes:
            floats = [v for v in (*node.outputs, *node.inputs) if v.dtype == np.float32]
            for value in floats if node.op not in traits.SHAPE_READING_OPS else ():
                if reason := self._out_of_range(value):
                    is_read = value not in node.outputs
                    yield node, f"has an input that {reason}" if is_read else reason

    def _out_of_range(self, value: Value) -> str | None:
        peak, typical, _ = self._survey[value]
        if peak > self._end:
            return range_text(peak, self._dtype)
        if peak * HEADROOM > self._end and not value.is_constant:
            return f"{range_text(peak, self._dtype)}, which leaves too little room"
        if self._is_faint(value) and not value.is_constant:
            least = size_text(float(limits(self._dtype).smallest_normal))
            return f"is only about {size_text(typical)}; {self._dtype} loses digits below {least}"
        return None

    def _is_faint(self, value: Value) -> bool:
        least = float(limits(self._dtype).smallest_normal)
        return 0 < self._survey[value].typical < least / HEADROOM

    def _masks(self) -> Reasons:
        huge = huge_values(self._survey.graph, self._dtype)
        for node in self._nodes:
            for value in (*node.inputs, *node.outputs):
                if value in huge and node.op not in traits.SHAPE_READING_OPS:
                    size = size_text(huge[value])
                    end = size_text(self._end)
                    yield node, f"may meet the constant {size}; {self._dtype} ends at {end}"

    def _squares(self) -> Reasons:
        """A norm's squares and their sum. Where inputs can scale the sum, all up to its root."""
        unbounded = self._unbounded() if self._is_short else set()
        for node in self._nodes if self._is_short else ():
            square = self._index.producer(node.input(0)) if node.op in _SUMS else None
            if not (node.op == "ReduceSumSquare" or (square and _is_square(square))):
                continue
            chain = [*filter(None, [square]), node]
            if node.output in unbounded:
                chain += self._up_to_root(node)
            end = size_text(self._end**0.5)
            reason = f"is part of a sum of squares; in {self._dtype} a square overflows from {end}"
            yield from ((member, reason) for member in chain)

    def _unbounded(self) -> set[Value]:
        """What follows from a float input, or from a table with far larger rows than were seen."""
        sources = [value for value in self._survey.graph.inputs if value.dtype == np.float32]
        for node in self._nodes:
            if node.op == "Gather" and (table := node.input(0)).is_constant:
                whole, seen = self._survey[table].peak, self._survey[node.output].peak
                sources += node.outputs if whole > HEADROOM * seen else ()
        return _downstream(self._nodes, sources)

    def _up_to_root(self, node: Node) -> list[Node]:
        """The nodes that add an epsilon to its result, and take the root."""
        chain = [node]
        for last in chain:
            if last is node or last.op not in _ROOTS:
                readers = self._index.readers(last.output)
                chain += (r for r in readers if r.op in _ROOTS or _only_shifts(r, last.output))
        return chain[1:]

    def _epsilons(self) -> Reasons:
        """Without its epsilon, a row of zeros is divided by zero."""
        for node in self._nodes:
            for value in node.inputs:
                if (number := _scalar(value)) and self._is_lost(number):
                    reason = f"needs the constant {size_text(number)}, which {self._dtype} loses"
                    chain = [node, *self._up_to_root(node)]
                    chain += self._dividers(chain[-1])
                    yield from ((member, reason) for member in chain)

    def _dividers(self, node: Node) -> list[Node]:
        """What divides by its result: at once, or as a product with the reciprocal."""
        readers = self._index.readers(node.output)
        found = [r for r in readers if r.op == "Div" and r.input(1) is node.output]
        for inverse in (reader for reader in readers if reader.op == "Reciprocal"):
            found += [inverse, *self._index.readers(inverse.output)]
        return found + (readers if node.op == "Reciprocal" else [])

    def _is_lost(self, number: float) -> bool:
        rounded = float(np.asarray(number).astype(self._dtype)) if abs(number) < 1 else number
        return abs(rounded - number) > _LOST * abs(number)

    def _positions(self) -> Reasons:
        """Float16 counts to 2,048, and an angle of 5,000 radians is off by up to 2."""
        reason, counted = _POSITIONS.format(dtype=self._dtype), set[Value]()
        fed = _downstream(self._nodes, self._survey.graph.inputs)
        for node in self._nodes:
            floats = [value for value in node.inputs if value.dtype == np.float32]
            if self._counts(node):
                counted.add(node.output)
            elif counted.isdisjoint(floats) or node.op in traits.SHAPE_READING_OPS:
                continue
            elif node.op not in ("Cos", "Sin") and (node.op in _ENTRYWISE or _is_outer(node)):
                if all(value in counted or value not in fed for value in floats):
                    counted.update(node.outputs)
                elif node.op in ("Add", "Sub"):  # a bias by distance, on its way to a Softmax
                    readers = self._index.readers(node.output)
                    counted.update(node.outputs if all(r.op == "Softmax" for r in readers) else ())
            yield node, reason
        yield from ((node, reason) for node in self._angles())

    def _counts(self, node: Node) -> bool:
        """Whether it makes floats that may grow with a length."""
        if node.output.dtype != np.float32 or node.op not in ("Cast", "CastLike"):
            return node.output.dtype == np.float32 and node.op in ("CumSum", "Range")
        source = node.input(0)
        is_wide = (
            is_integer(source.dtype) and source.dtype is not None and source.dtype.itemsize > 1
        )
        is_fixed = source.is_constant or source.type.ints is not None
        return is_wide and not is_fixed and not self._survey[source].is_mask

    def _angles(self) -> list[Node]:
        """All that leads to a sine or a cosine that no layer feeds, as from a time step."""
        layers = (n for n in self._nodes if n.op in traits.PRODUCT_OPS and not _is_outer(n))
        results = [value for node in layers for value in node.outputs]
        learnt = _downstream(self._nodes, results)
        found = [n for n in self._nodes if n.op in ("Cos", "Sin") and n.output not in learnt]
        seen = set(found)
        for node in found:
            makers = (self._index.producer(v) for v in node.inputs if v.dtype == np.float32)
            fresh = [maker for maker in makers if maker and maker not in seen]
            found += fresh
            seen.update(fresh)
        return found


def _downstream(nodes: list[Node], sources: Iterable[Value]) -> set[Value]:
    """The values whose entries depend on those of `sources`."""
    found = set(sources)
    for node in nodes:
        if node.op not in traits.SHAPE_READING_OPS and not found.isdisjoint(node.reads):
            found.update(node.outputs)
            found.update(value for body in node.bodies.values() for value in body.inputs)
    return found


def _scalar(value: Value) -> float | None:
    is_scalar = value.tensor is not None and value.tensor.size == 1 and value.dtype == np.float32
    return float(value.array.item()) if is_scalar and value.array is not None else None


def _is_square(node: Node) -> bool:
    if node.op == "Pow":
        exponent = node.input(1).array
        return exponent is not None and exponent.size == 1 and exponent.item() >= 2
    return node.op == "Mul" and node.input(0) is node.input(1)


def _only_shifts(node: Node, value: Value) -> bool:
    """Whether it scales, shifts, bounds or spreads `value`, and takes in no other entries."""
    others = [v for v in node.inputs if v is not value and v.dtype == np.float32]
    return node.op in _SHIFTING and all(other.is_constant for other in others)


def _is_outer(node: Node) -> bool:
    """Whether a product sums nothing, as that of positions and frequencies."""
    if node.op == "Einsum":
        operands, _, result = node.attributes["equation"].replace(" ", "").partition("->")
        return set(operands) - {","} <= set(result)
    left, right = node.input(0).dims or (), node.input(1).dims or ()
    return node.op == "MatMul" and (1,) in (left[-1:], right[-2:-1])
