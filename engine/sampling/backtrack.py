"""Carrying a boundary back to the inputs, by undoing the simple ops on the way.

If `(x - 3) * 2` is compared with 10, then 8 is worth trying for `x`. A guess that is off costs a
sample and does no harm, so an op that cannot be undone exactly hands the entries on as they are.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from ..ir import dims, traits
from ..ir.attribute_reader import integers_of
from ..ir.graph import Node, Value
from ..ir.types import Array, is_float
from .boundaries import Boundary, Found, SizeBoundary, Survey, thinned

_FURTHEST = 32  # ops that a number is carried through; NaN goes all the way
_MOST_ENTRIES, _FEWEST_ROWS = 4096, 16
_MOST_OPERANDS = 8  # distinct entries of a constant that is added or multiplied

_INVERSES: dict[str, Callable[[Array], list[Array]]] = {
    "Abs": lambda y: [y, -y],
    "Exp": lambda y: [np.log(y)],
    "Log": lambda y: [np.exp(y)],
    "Neg": lambda y: [-y],
    "Reciprocal": lambda y: [1 / y],
    "Sigmoid": lambda y: [np.log(y / (1 - y))],
    "Sqrt": lambda y: [y * y],
    "Tanh": lambda y: [np.arctanh(y)],
}
# The first operand, and the second, from the result and the other operand.
_Undo = Callable[[Array, Array], Array]
_UNDONE: dict[str, tuple[_Undo, _Undo]] = {
    "Add": (np.subtract, np.subtract),
    "Div": (np.multiply, lambda y, c: c / y),
    "Mul": (np.divide, np.divide),
    "Pow": (lambda y, c: np.sign(y) * np.abs(y) ** (1 / c), lambda y, c: np.log(y) / np.log(c)),
    "Sub": (np.add, lambda y, c: c - y),
}
# Each entry of the result is, or is near, an entry of the first input in the same column.
_IN_PLACE = traits.UNARY_OPS | {"CastLike", "Dropout", "PRelu", "ai.onnx.ml.Imputer"}
_HANDING_ON = (
    traits.MOVING_OPS
    | traits.REDUCE_OPS
    | traits.POOL_OPS
    | traits.GLOBAL_POOL_OPS
    | {"CumSum", "Pad", "Resize", "SequenceAt", "StringNormalizer", "StringSplit", "TopK", "Trilu"}
    | {"ai.onnx.ml.ArrayFeatureExtractor", "com.microsoft.Tokenizer"}
)
_CHOOSING = traits.VARIADIC_OPS | {"Concat", "Where", "ai.onnx.ml.FeatureVectorizer"}
# Their entries count places along an axis, so a large entry takes a long axis.
_COUNTING = frozenset({"ArgMax", "ArgMin", "CumSum", "NonZero", "ReduceSum"})


def backtrack(survey: Survey) -> Found:
    """The graph's boundaries as entries of its inputs, and as sizes."""
    tracker = _Tracker(survey)
    with np.errstate(all="ignore"):
        for found in survey.boundaries():
            yield from tracker.follow(found) if isinstance(found, Boundary) else [found]


class _Tracker:
    def __init__(self, survey: Survey) -> None:
        self.survey, self.inputs = survey, set(survey.graph.inputs)
        self.seen: set[Hashable] = set()
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        for source, aliases in survey.flow.aliases.items():
            for alias in aliases:
                self.sources[alias].append(source)
        hosts = (node for node in survey.flow.nodes if node.op in ("Loop", "Scan"))
        self.loops = {v: n for n in hosts for body in n.bodies.values() for v in body.inputs}

    def follow(self, start: Boundary) -> Found:
        pending = deque([(start.value, start.entries, 0)])
        while pending:
            value, entries, depth = pending.popleft()
            key = value, start.changed, start.categorical, _contents(entries)
            if key in self.seen or value.is_constant or not entries.size:
                continue
            self.seen.add(key)
            counts = _counts(entries)
            for dim in dict.fromkeys(self._counted(value)):
                yield from (SizeBoundary(dim, count, start.changed) for count in counts)
            if value.type.data is not None:
                continue
            if value in self.inputs:
                yield start._replace(value=value, entries=entries)
            elif depth < _FURTHEST or _is_nan(entries):
                pending += ((v, x, depth + 1) for v, x in self._before(value, entries))

    def _counted(self, value: Value) -> Iterator[dims.MaybeDim]:
        """The sizes that bound the entries of `value`."""
        yield from value.type.data or ()
        if (loop := self.loops.get(value)) and loop.op == "Scan":
            yield from loop.inputs[-1].dims or ()
        if node := self.survey.flow.index.producer(value):
            if node.op in _COUNTING and not is_float(node.input(0).dtype):
                yield from (node.input(0).dims or ())[-1:]
            elif node.op == "CumSum" or node.op.startswith("Arg"):
                yield from node.input(0).dims or ()
            elif node.op == "Range" or (node.op == "Slice" and node.input(0).is_constant):
                yield from value.dims or ()

    def _before(self, value: Value, y: Array) -> Iterator[tuple[Value, Array]]:
        """Entries for earlier values that would give `value` the entries `y`."""
        yield from ((source, y) for source in self.sources.get(value, ()))
        if (loop := self.loops.get(value)) and loop.op == "Loop" and (counts := _counts(y)):
            yield loop.input(0), np.array(counts) + 1
        node = self.survey.flow.index.producer(value)
        if node is None or node.bodies or node.problem:
            return
        if _is_nan(y):
            yield from _before_nan(node, y)
        elif y.dtype.kind == "O" and node.op not in _HANDING_ON | _CHOOSING | {"Identity"}:
            return
        elif node.op in _UNDONE:
            yield from self._undone(node, y)
        elif node.op in _INVERSES:
            yield from ((node.input(0), _defined(x, y)) for x in _INVERSES[node.op](y * 1.0))
        elif node.op in _IN_PLACE:
            yield node.input(0), y
        elif node.op == "ai.onnx.ml.Scaler":
            scale, offset = (np.array(node.attributes.get(n, d)) for n, d in _SCALER)
            rows = as_rows(y, max(scale.size, offset.size))
            yield node.input(0), rows / scale + offset
        elif node.op == "Range":
            yield node.input(1), flat(y) + 1
        else:
            yield from self._moved(node, y)

    def _undone(self, node: Node, y: Array) -> Iterator[tuple[Value, Array]]:
        for slot, undo in enumerate(_UNDONE[node.op]):
            x, other = node.inputs[slot], node.inputs[1 - slot]
            numbers = self.survey.numbers(other)
            is_even = (node.op == "Mul" and x is other) or (node.op, slot) == ("Pow", 0)
            if node.op == "Mul" and x is other:
                found = np.sqrt(y * 1.0)
            elif not numbers.size:  # right when the other is 0 or 1, as a mask often is
                found = y
            elif numbers.size == 1:
                found = undo(y, numbers[0])
            elif other.array is not None and other.array.size == other.array.shape[-1]:
                most = max(_MOST_ENTRIES // other.array.size, _FEWEST_ROWS)
                rows = as_rows(thinned(y, most), other.array.size)
                found = undo(rows, other.array.ravel().astype(float))
            else:
                # Thinned, or a chain of such ops would multiply the entries at each of them.
                pairs = undo(flat(y)[:, None], thinned(numbers, _MOST_OPERANDS))
                found = thinned(pairs.ravel(), _MOST_ENTRIES)
            yield x, _defined(found, y)
            if is_even:
                yield x, _defined(-found, y)

    def _moved(self, node: Node, y: Array) -> Iterator[tuple[Value, Array]]:
        x = node.input(0)
        if y.ndim == 2 and (placed := self._columns(node, y)) is not None:
            yield from placed
        elif node.op in _CHOOSING:
            yield from ((value, flat(y)) for value in node.inputs[node.op == "Where" :])
        elif node.op in _HANDING_ON:
            yield x, flat(y)
            if node.op == "ReduceSum" and x.dims and y.dtype.kind != "O":
                sizes = [math.prod(dims.numbers(v.dims)) for v in (x, node.output)]
                yield x, flat(y) * sizes[1] / max(sizes[0], 1)

    def _columns(self, node: Node, rows: Array) -> list[tuple[Value, Array]] | None:
        """Rows, from before an op that only joins, picks or keeps columns. None for any other."""
        x, widths = node.input(0), [(value.dims or (None,))[-1] for value in node.inputs]
        on_columns = node.attributes.get("axis", -1 if node.domain else 0) in (
            -1,
            (x.rank or 0) - 1,
        )
        if node.op in _CHOOSING - traits.VARIADIC_OPS - {"Where"} and on_columns:
            if len(known := dims.numbers(widths)) == len(widths):
                parts = np.split(as_rows(rows, sum(known)), np.cumsum(known)[:-1], axis=1)
                return list(zip(node.inputs, parts, strict=True))
        elif node.op in ("Gather", "ai.onnx.ml.ArrayFeatureExtractor") and on_columns:
            picked = integers_of(node, "indices", self.survey.graph.header)
            picked = picked or node.input(1).type.ints
            if picked and isinstance(widths[0], int) and max(map(abs, picked)) < widths[0]:
                wide = np.ma.masked_all((len(rows), widths[0]))
                wide[:, picked] = as_rows(rows, len(picked))
                return [(x, wide)]
        elif node.op in traits.RESHAPING_OPS and widths[0] == (node.output.dims or (0,))[-1]:
            return [(x, rows)]
        return None


_SCALER = (("scale", 1.0), ("offset", 0.0))


def _before_nan(node: Node, y: Array) -> Iterator[tuple[Value, Array]]:
    """NaN comes from NaN. A test after a Softmax, though, is for rows that are masked whole."""
    entries = np.array([-np.inf]) if node.op == "Softmax" else flat(y)
    yield from ((value, entries) for value in node.inputs if is_float(value.dtype))


def flat(entries: Array) -> Array:
    """Rows as one vector, without what may be anything."""
    return entries if entries.ndim == 1 else thinned(np.ma.compressed(entries), _MOST_ENTRIES)


def as_rows(entries: Array, width: int) -> Array:
    """Rows of this width: each entry of a vector fills a row."""
    if entries.ndim == 1:
        return np.ma.array(np.repeat(entries[:, None], width, axis=1))
    if width == 1:
        return entries
    rows: Array = np.ma.masked_all((len(entries), width))
    rows[:, : entries.shape[1]] = entries[:, :width]
    return rows


def _defined(x: Array, y: Array) -> Array:
    """`x` without the NaN and infinity that undoing an op made of finite entries `y`."""
    if x.ndim == 2 or x.dtype.kind != "f":
        return x
    return x[np.isfinite(x) if np.isfinite(flat(y) * 1.0).all() else ~np.isnan(x)]


def _contents(entries: Array) -> Hashable:
    if entries.dtype.kind == "O":
        return str(entries.tolist())
    return entries.shape, entries.dtype, entries.tobytes()


def _is_nan(entries: Array) -> bool:
    return entries.dtype.kind == "f" and bool(np.isnan(flat(entries)).all())


def _counts(entries: Array) -> list[int]:
    """Those that could be a length or a number of rounds."""
    if entries.ndim != 1 or entries.dtype.kind not in "iuf":
        return []
    sizes = np.abs(entries[np.isfinite(entries)] * 1.0)
    return [math.ceil(n) for n in thinned(np.unique(sizes[sizes >= 1]), _MOST_OPERANDS)]
