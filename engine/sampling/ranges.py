"""Interval analysis: the range in which the entries of a value lie, whatever the inputs.

A range may be too wide, and is never too narrow: what lies outside it is ruled out by the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..ir import traits
from ..ir.graph import Node, Value
from ..ir.types import Array, is_float, is_integer, limits_of
from ..shapes.call import registrar

_LARGEST_SIZE = 2**31 - 1  # no axis is longer, and no loop goes on for more rounds
_INF = math.inf


class Range(NamedTuple):
    low: float = -_INF
    high: float = _INF
    nan: bool = True  # whether NaN may be among the entries

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def __and__(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high), self.nan and other.nan)

    def clip(self, x: Array) -> Array:
        """`x`, with each entry that is ruled out moved to the nearest end."""
        if self == Range() or not (is_float(x.dtype) or is_integer(x.dtype)):
            return x
        wide = x.astype(np.float64)
        inside = np.clip(wide if self.nan else np.nan_to_num(wide), self.low, self.high)
        return np.where(inside == wide, x, inside.astype(x.dtype))


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs, nans = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), any(nans))


class Ranges:
    """Works back from a value as far as it has to. `known` holds ranges by value id."""

    def __init__(
        self, producer: Callable[[Value], Node | None], known: Mapping[int, Range]
    ) -> None:
        self._producer, self._given = producer, known
        self._found: dict[int, Range] = {}

    def of(self, value: Value) -> Range:
        pending = [value]  # not by recursion, since networks are deeper than Python's stack
        while pending:
            if (top := pending[-1]).id in self._found:
                pending.pop()
            elif needed := [v for v in self._sources(top) if v.id not in self._found]:
                pending += needed
            else:
                self._found[top.id] = self._range(top) & self._given.get(top.id, Range())
        return self._found[value.id]

    def _sources(self, value: Value) -> list[Value]:
        node = None if value.is_constant else self._producer(value)
        if node is None or node.problem or node.op not in _RULES or value.id != node.output.id:
            return []
        if node.op == "If":
            return [body.outputs[0] for body in node.bodies.values()]
        return [source for source in node.inputs if source]

    def _range(self, value: Value) -> Range:
        if not (is_float(value.dtype) or is_integer(value.dtype)):
            return Range(0, 1, False) if value.dtype == np.bool_ else Range()
        if value.tensor is not None:
            return _of_entries(value.tensor.array(keep=False))
        if value.type.data is not None and None not in value.type.data:
            return Range(-_LARGEST_SIZE, _LARGEST_SIZE, False)
        found, node = Range(), self._producer(value)
        if node is not None and (sources := [self._found[v.id] for v in self._sources(value)]):
            with np.errstate(all="ignore"):
                low, high = _RULES[node.op](node, *sources)
            is_tame = all(not r.nan and r.size < _INF for r in sources) and node.op not in _PARTIAL
            found = Range(low, high, not is_tame) if low <= high else Range()
        if is_float(value.dtype):
            return found
        whole = Range(*limits_of(value.dtype), False)
        return found & whole if found & whole == found._replace(nan=False) else whole  # it may wrap


def _of_entries(x: Array) -> Range:
    x = x if x.dtype.kind in "iuf" else x.astype(np.float32)
    low, high = (float(x.min()), float(x.max())) if x.size else (0.0, 0.0)
    return Range(low, high, False) if low <= high else Range()


Ends = tuple[float, float]
_RULES: dict[str, Callable[..., Ends]] = {}
_rule = registrar(_RULES)
_PARTIAL = frozenset({"Div", "Log", "Pow", "Sqrt"})  # NaN from finite numbers


def _ends(numbers: Iterable[float]) -> Ends:
    """0 · ∞ is NaN, and is 0 for every finite entry."""
    found = [0.0 if math.isnan(number) else float(number) for number in numbers]
    return min(found), max(found)


@_rule(*traits.MOVING_OPS, "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "TopK")
@_rule("Cast", "CastLike", "ReduceMax", "ReduceMean", "ReduceMin")
def _kept(node: Node, x: Range, *_: Range) -> Ends:
    if is_integer(node.output.dtype):  # a Cast truncates
        return float(np.trunc(x.low)), float(np.trunc(x.high))
    return x.low, x.high


@_rule("AveragePool", "Trilu", "Pad")
def _with_zeros(node: Node, x: Range, *others: Range) -> Ends:
    filler = others[1:2] if node.op == "Pad" and node.input(2) else ()
    ends = (end for r in (x, *filler) for end in (r.low, r.high))
    return _ends([*ends, node.attributes.get("value", 0.0)])


@_rule("Concat", "If", "Mean", "Where")
def _either(node: Node, *sources: Range) -> Ends:
    return hull(sources[node.op == "Where" :])[:2]


_RISING: dict[str, Callable[[float], float]] = {
    "Atan": np.arctan,
    "Ceil": np.ceil,
    "Erf": math.erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": lambda x: np.log(max(x, 0)),
    "Relu": lambda x: max(x, 0),
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": lambda x: np.sqrt(max(x, 0)),
    "Tanh": np.tanh,
}


@_rule(*_RISING)
def _rising(node: Node, x: Range) -> Ends:
    return _ends(map(_RISING[node.op], (x.low, x.high)))


_FIXED: dict[str, Ends] = {
    **dict.fromkeys(("Cos", "Sin", "Softsign"), (-1, 1)),
    **dict.fromkeys(("HardSigmoid", "Hardmax", "Softmax"), (0, 1)),
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "Shape"), (0, _LARGEST_SIZE)),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), (0, _INF)),
    "LogSoftmax": (-_INF, 0),
}
# Below zero these dip a little, and above it they stay under their input.
_DIPS = {"Gelu": -0.171, "HardSwish": -0.375, "Mish": -0.309}


@_rule(*_FIXED, *_DIPS)
def _fixed(node: Node, x: Range, *_: Range) -> Ends:
    return _FIXED.get(node.op) or (_DIPS[node.op], max(x.high, 0))


@_rule("Abs", "Neg")
def _mirrored(node: Node, x: Range) -> Ends:
    return (-x.high, -x.low) if node.op == "Neg" else (max(x.low, -x.high, 0), x.size)


@_rule("Max", "Min")
def _extreme(node: Node, *sources: Range) -> Ends:
    pick = max if node.op == "Max" else min
    return pick(r.low for r in sources), pick(r.high for r in sources)


@_rule("Clip")
def _clipped(node: Node, x: Range, *bounds: Range) -> Ends:
    given, rest = node.attributes, iter(bounds)
    low, high = (
        next(rest) if node.input(slot) else Range(*[given.get(name, end)] * 2)
        for slot, name, end in ((1, "min", -_INF), (2, "max", _INF))
    )
    return min(max(x.low, low.low), high.low), min(max(x.high, low.high), high.high)


@_rule("Add", "Sum")
def _added(node: Node, *terms: Range) -> Ends:
    return sum(r.low for r in terms), sum(r.high for r in terms)


@_rule("Sub")
def _subtracted(node: Node, a: Range, b: Range) -> Ends:
    return a.low - b.high, a.high - b.low


@_rule("Mul")
def _multiplied(node: Node, a: Range, b: Range) -> Ends:
    if node.inputs[0] is node.inputs[1]:
        return 0, a.size * a.size
    return _ends(x * y for x in a[:2] for y in b[:2])


@_rule("Div")
def _divided(node: Node, a: Range, b: Range) -> Ends:
    if b.low <= 0 <= b.high:
        return (0 if min(a.low, b.low) >= 0 else -_INF), _INF
    low, high = _ends(x * (1 / y) for x in a[:2] for y in b[:2])
    return (low, high) if is_float(node.output.dtype) else (np.floor(low), np.ceil(high))


@_rule("Pow")
def _raised(node: Node, x: Range, power: Range) -> Ends:
    is_even = power.low == power.high and power.low % 2 == 0
    high = np.float64(x.size) ** power.low if is_even and power.low > 0 else _INF
    return (0, high) if is_even or x.low >= 0 else (-_INF, _INF)


@_rule("Range")
def _counted(node: Node, start: Range, limit: Range, step: Range) -> Ends:
    return (start.low, max(limit.high, start.high)) if step.low > 0 else hull([start, limit])[:2]


@_rule("Conv", "Gemm", "MatMul")
def _summed(node: Node, x: Range, w: Range, bias: Range = Range(0, 0)) -> Ends:  # noqa: B008
    """Each result's own weights tell how far it can get."""
    weights, given = node.input(1).tensor, node.attributes
    if weights is None or x.size == _INF or _is_scaled(node):
        is_positive = min(x.low, w.low, bias.low) >= 0 and not _is_scaled(node)
        return (0 if is_positive else -_INF), _INF
    entries = np.atleast_2d(weights.array(keep=False).T).T.astype(np.float32, copy=False)
    axes = tuple(range(1, entries.ndim)) if node.op == "Conv" or given.get("transB") else -2
    up, down = np.maximum(entries, 0).sum(axes), np.minimum(entries, 0).sum(axes)
    low, high = _ends([x.low, x.high, 0]) if node.op == "Conv" else x[:2]  # it may pad with zeros
    lows, highs = up * low + down * high, up * high + down * low
    return float(lows.min(initial=_INF)) + bias.low, float(highs.max(initial=-_INF)) + bias.high


def _is_scaled(node: Node) -> bool:
    return any(node.attributes.get(name, 1.0) != 1.0 for name in ("alpha", "beta"))


@_rule("LayerNormalization", "RMSNormalization")
def _normalised(node: Node, x: Range, gain: Range, bias: Range = Range(0, 0)) -> Ends:  # noqa: B008
    """Of n entries whose squares average 1, none is larger than √n."""
    shape = (node.input(0).dims or (None,))[node.attributes.get("axis", -1) :]
    count = math.prod(size if isinstance(size, int) else _INF for size in shape)
    reach = _ends([math.sqrt(count) * gain.size])[1]
    return bias.low - reach, bias.high + reach
