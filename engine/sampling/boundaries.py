"""Boundary values: the entries and sizes at which an op changes what it does.

Two graphs that differ narrowly say where, in the constants that they compare with, clip to, slice
at and look up. `backtrack.py` carries these back to the inputs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.attribute_reader import attributes_of, integers_of
from ..ir.dims import MaybeDim
from ..ir.graph import Graph, Node, Value
from ..ir.tensor import Tensor
from ..ir.traits import COMPARISON_OPS, MOVING_OPS, UNARY_OPS
from ..ir.types import Array, is_float, is_integer, limits_of
from ..shapes.call import registrar
from .trees import TREE_OPS, rows_to_splits, splits_of
from .uses import Flow

_MOST_NUMBERS = 64  # of one constant
_MOST_CATEGORIES = 2048
_LARGEST_READ = 1 << 16  # a larger constant is a weight, not a set of thresholds
_TO_THE_END = 1 << 30  # how a Slice says that it has no end


class Boundary(NamedTuple):
    """Entries of `value` that are worth trying: a vector of them, or rows along its last axis.

    Rows are a masked array, in which a masked column may hold anything.
    """

    value: Value
    entries: Array
    changed: bool = False  # the other graph lacks the node that it comes from
    categorical: bool = False  # the op may refuse anything else


class SizeBoundary(NamedTuple):
    dim: MaybeDim
    size: int
    changed: bool = False


Found: TypeAlias = Iterator[Boundary | SizeBoundary]

_RULES: dict[str, Callable[[Survey, Node], Found]] = {}
_rule = registrar(_RULES)


class Survey:
    """One of the two graphs that a check compares. `rival` is the other."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.flow, self.rival = graph, Flow(graph), self

    def boundaries(self) -> Found:
        for node, key in self.keys.items():
            changed = key not in self.rival.known
            for found in _RULES[node.op](self, node):
                yield found._replace(changed=changed or found.changed)

    @cached_property
    def keys(self) -> dict[Node, Hashable]:
        """What each node that has boundaries tests for, whatever its place."""
        tests = (node for node in self.flow.nodes if node.op in _RULES and not node.problem)
        return {node: self._key(node) for node in tests}

    @cached_property
    def known(self) -> set[Hashable]:
        return set(self.keys.values())

    def _key(self, node: Node) -> Hashable:
        given = (attribute.SerializeToString() for attribute in node.proto.attribute)
        return node.op, *given, *(str(self.numbers(value).tolist()) for value in node.inputs)

    def twins(self, node: Node) -> list[Node]:
        """The other graph's nodes of this op that this graph lacks."""
        theirs = self.rival.keys.items()
        return [twin for twin, key in theirs if twin.op == node.op and key not in self.known]

    def attributes(self, node: Node) -> dict[str, Any]:
        return attributes_of(node, self.graph.header)

    def stored(self, value: Value, through: frozenset[str]) -> Tensor | None:
        """The constant that `value` is made from by these ops alone."""
        while (maker := self.flow.index.producer(value)) and maker.op in through:
            value = maker.input(0)
        return value.tensor or value.default

    def numbers(self, value: Value) -> Array:
        """The distinct entries of a constant, also one that was cast or moved. Else none."""
        tensor = self.stored(value, _COPYING)
        if value.type.ints is not None:
            return thinned(np.unique(np.array(value.type.ints, value.dtype)), _MOST_NUMBERS)
        if tensor is None or tensor.size > _LARGEST_READ:
            return np.zeros(0)
        return thinned(np.unique(computable(tensor.array())), _MOST_NUMBERS)

    @cached_property
    def tables(self) -> dict[tuple[int, ...], list[Tensor]]:
        """The constants that are looked up or cut, by shape."""
        found = defaultdict(list)
        for node in self.flow.nodes:
            if node.op in _LOOKUP_OPS and (table := self.stored(node.input(0), _ENTRYWISE)):
                found[table.shape].append(table)
        return found

    def changed_places(self, value: Value, axis: int) -> Array:
        """Where, along an axis, a table differs from the most alike one in the other graph."""
        table = self.stored(value, _ENTRYWISE)
        others = self.rival.tables.get(table.shape, []) if table and table.shape else []
        if table is None or not others or table in others:
            return np.zeros(0, np.int64)
        rest = tuple(i for i in range(len(table.shape)) if i != axis % len(table.shape))
        mine = table.array(keep=False)
        places = (np.flatnonzero((mine != t.array(keep=False)).any(rest)) for t in others[:8])
        return thinned(min(places, key=len), _MOST_NUMBERS)


_COPYING = MOVING_OPS | {"Cast", "CastLike"}
_ENTRYWISE = UNARY_OPS | {"DequantizeLinear", "Mul"}
_LOOKUP_OPS = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})


def thinned(entries: Array, most: int) -> Array:
    """At most so many, evenly spread, the first and the last among them."""
    if len(entries) <= most:
        return entries
    return entries.take(np.linspace(0, len(entries) - 1, most).round().astype(int), axis=0)


def computable(x: Array) -> Array:
    """In a type that numpy can sort and calculate with."""
    if is_float(x.dtype):
        return x.astype(np.float64)
    return x.astype(np.int64) if is_integer(x.dtype) and x.dtype != np.uint64 else x


def _at(value: Value, entries: Iterable[Any]) -> Found:
    if found := [entry for entry in entries if entry is not None]:
        yield Boundary(value, np.array(found, object if isinstance(found[0], str) else None))


@_rule(*COMPARISON_OPS, "BitwiseAnd", "Max", "Min", "Mod")
def _compared(survey: Survey, node: Node) -> Found:
    numbers = [survey.numbers(value) for value in node.inputs]
    for value, own in zip(node.inputs, numbers, strict=True):
        if not own.size:
            yield from _at(value, (number for others in numbers for number in others))
    if node.op == "Equal" and node.inputs[0] is node.inputs[1]:  # how some exporters ask for NaN
        yield from _at(node.inputs[0], [np.nan])


@_rule("Clip")
def _clipped(survey: Survey, node: Node) -> Found:
    bounds = (number for value in node.inputs[1:] if value for number in survey.numbers(value))
    yield from _at(node.input(0), [*bounds, *node.attributes.values()])


# The knees, steps and special entries of unary ops, from their attributes.
_KNEES: dict[str, Callable[[dict[str, Any]], list[Any]]] = {
    **dict.fromkeys(("Abs", "Elu", "LeakyRelu", "PRelu", "Relu"), lambda _: [0.0]),
    **dict.fromkeys(("Sigmoid", "Sign", "Tanh"), lambda _: [0.0]),
    **dict.fromkeys(("Ceil", "Floor", "Round"), lambda _: [-1.5, -1.0, -0.5, 0.5, 1.0, 2.5]),
    "HardSigmoid": lambda a: [(end - a["beta"]) / (a["alpha"] or 1) for end in (0, 1)],
    "HardSwish": lambda _: [-3.0, 3.0],
    "IsInf": lambda _: [-np.inf, np.inf],
    "IsNaN": lambda _: [np.nan],
    "Shrink": lambda a: [-a["lambd"], a["lambd"]],
    "ThresholdedRelu": lambda a: [a.get("alpha", 1.0)],
    "ai.onnx.ml.Binarizer": lambda a: [a["threshold"]],
    "ai.onnx.ml.Imputer": lambda a: [
        a["replaced_value_int64" if "imputed_value_int64s" in a else "replaced_value_float"]
    ],
}


@_rule(*_KNEES)
def _bent(survey: Survey, node: Node) -> Found:
    yield from _at(node.input(0), _KNEES[node.op](survey.attributes(node)))


@_rule("Cast", "CastLike")
def _narrowed(survey: Survey, node: Node) -> Found:
    x, source, target = node.input(0), node.input(0).dtype, node.output.dtype
    if source is None or target is None or x.type.data is not None:
        return
    if target.kind == "b":
        yield from _at(x, [0])
    elif (is_float(source) or is_integer(source)) and (is_float(target) or is_integer(target)):
        low, high = limits_of(source)
        yield from _at(x, (end for end in limits_of(target) if low < end < high))


@_rule("QuantizeLinear")
def _saturated(survey: Survey, node: Node) -> Found:
    scales, dtype = survey.numbers(node.input(1))[:4], node.output.dtype
    zero = survey.numbers(node.input(2))[:1].sum() if node.input(2) else 0
    ends = limits_of(dtype) if dtype is not None else ()
    yield from _at(node.input(0), ((end - zero) * scale for end in ends for scale in scales))


@_rule("Gather", "GatherElements", "GatherND")
def _looked_up(survey: Survey, node: Node) -> Found:
    table, indices = node.input(0), node.input(1)
    axis = node.attributes.get("axis", 0)
    size = _dim(table, axis)
    if isinstance(size, int) and not survey.numbers(indices).size:
        yield from _at(indices, [0, size - 1])
        if (rows := survey.changed_places(table, axis)).size:
            yield Boundary(indices, rows, changed=True)
    elif not isinstance(size, int):
        yield from (SizeBoundary(size, abs(int(i))) for i in survey.numbers(indices)[-1:])


@_rule("Slice")
def _sliced(survey: Survey, node: Node) -> Found:
    starts, ends, axes = (
        integers_of(node, name, survey.graph.header) for name in ("starts", "ends", "axes")
    )
    for places in filter(None, (starts, ends)):
        for axis, place in zip(axes or range(len(places)), places, strict=False):
            if abs(place) < _TO_THE_END:
                yield SizeBoundary(_dim(node.input(0), axis), abs(place))
    for axis, size in enumerate(node.output.dims or ()):
        if not isinstance(size, int):  # a table of positions, cut to the length of the input
            first = survey.changed_places(node.input(0), axis)[:1]
            yield from (SizeBoundary(size, int(row) + 1, changed=True) for row in first)


@_rule("Trilu")
def _banded(survey: Survey, node: Node) -> Found:
    for diagonal in survey.numbers(node.input(1)) if node.input(1) else ():
        for axis in (-2, -1):
            yield SizeBoundary(_dim(node.input(0), axis), abs(int(diagonal)) + 1)


@_rule("Loop")
def _counted(survey: Survey, node: Node) -> Found:
    """A fixed count ends a loop that its condition, and so perhaps a size, would go on with."""
    for count in survey.numbers(node.input(0)) if node.input(0) else ():
        inputs = survey.graph.inputs
        yield from (SizeBoundary(dim, int(count)) for v in inputs for dim in v.dims or ())


def _dim(value: Value, axis: int) -> MaybeDim:
    return value.dims[axis] if value.dims and -len(value.dims) <= axis < len(value.dims) else None


# By op, the attributes that may list what it looks for.
_CATEGORIES = {
    "ai.onnx.ml.CategoryMapper": ("cats_strings", "cats_int64s"),
    "ai.onnx.ml.DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "ai.onnx.ml.LabelEncoder": (
        *("keys_strings", "keys_int64s", "keys_floats", "keys_tensor", "classes_strings"),
    ),
    "ai.onnx.ml.OneHotEncoder": ("cats_strings", "cats_int64s"),
    "StringNormalizer": ("stopwords",),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}


@_rule(*_CATEGORIES)
def _listed(survey: Survey, node: Node) -> Found:
    given, twins = node.attributes, survey.twins(node)
    for name in filter(given.__contains__, _CATEGORIES[node.op]):
        listed = np.ravel(given[name]).tolist()
        if len(listed) > _MOST_CATEGORIES:  # those that have changed go first
            same = _same_places(given, twins[0].attributes if twins else {}, len(listed))
            listed = [listed[i] for i in np.argsort(same, kind="stable")[:_MOST_CATEGORIES]]
        for found in _at(node.input(0), listed):
            assert isinstance(found, Boundary)
            yield found._replace(categorical=True)


def _same_places(mine: dict[str, Any], theirs: dict[str, Any], count: int) -> Array:
    """For each of `count` categories, whether every list that long is the same there."""
    same = np.ones(count, bool)
    for name in mine.keys() & theirs.keys():
        a, b = np.ravel(mine[name]), np.ravel(theirs[name])[:count]
        if len(a) == count:
            same[: len(b)] &= a[: len(b)] == b
            same[len(b) :] = False
    return same


@_rule("RegexFullMatch", "StringSplit")
def _matched(survey: Survey, node: Node) -> Found:
    text = node.attributes.get("pattern") or node.attributes.get("delimiter") or ""
    yield from _at(node.input(0), [*re.findall(r"\w+", text), text, f"a{text}b"])


@_rule(*TREE_OPS)
def _split(survey: Survey, node: Node) -> Found:
    known = {split.key for twin in survey.twins(node) for split in splits_of(twin)}
    rows = rows_to_splits(splits_of(node), known)
    if len(rows):
        yield Boundary(node.input(0), rows)
