"""Seeded inputs that suit a graph: their sizes fit its ops, and their entries fit their uses."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from ..executor.allowance import current_allowance
from ..ir.graph import Graph, Value
from ..ir.traits import COMPARISON_OPS, RECURRENT_OPS, REDUCE_OPS
from ..ir.types import Array, Type, container_of, is_integer, limits_of, shape_text
from ..support.errors import WorkbenchError, quote
from .selectors import pick
from .sizes import Request
from .study import Case, fixed_sizes, study_of, wished_sizes
from .uses import INDEX_SLOTS, Use

# A larger input is refused: its declared shape costs a file nothing, and could fill the memory.
MAX_SAMPLE_ENTRIES = 1 << 28

_Shape = tuple[int, ...]
_NOTHING: Mapping[Any, Any] = MappingProxyType({})
_WORDS = ("the", "graph", "Node", "weight", "a b", "1", "2.5")
_LENGTHS = {**dict.fromkeys(RECURRENT_OPS, (4,)), "ReverseSequence": (1,), "Attention": (6,)}
_DIVISORS = {"Div": (1,), "Mod": (1,)}
_POSITIVE = {
    **dict.fromkeys(("DequantizeLinear", "Dropout", "QuantizeLinear"), (1,)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 4, 6)),
    "BatchNormalization": (4,),
    "Bernoulli": (0,),
}
_WEIGHTS = {"Conv": (1,), "ConvTranspose": (1,)}


def sample_inputs(
    graph: Graph, seed: int = 0, sizes: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """A feed for each input that has no default. `sizes` fixes symbolic dimensions, by name.

    Other symbols get sizes that differ from each other and from seed to seed, as far as the graph
    allows. Floats have both signs and reach past ±6, unless their use calls for something else.
    """
    for name, size in {"seed": seed, **(sizes or {})}.items():
        if not isinstance(size, numbers.Integral) or size < 0:
            raise WorkbenchError(f"{quote(name)} is a whole number from 0 up, not {quote(size)}.")
    return _draw(graph, seed, {}, {}, sizes or {}, apart=False)


def draw_inputs(
    graph: Graph,
    seed: int,
    *,
    feeds: Mapping[str, Any] = _NOTHING,
    axes: Mapping[tuple[str, int], int] = _NOTHING,
    apart: bool = False,
) -> dict[str, Any]:
    """`feeds` as given, and seeded inputs that go with them for all else that has no default.

    `axes` wishes for sizes by input and axis. One that the graph does not allow grows to the
    nearest that it does, or else shrinks to the largest. With `apart`, axes that share only a name
    get different sizes.
    """
    return _draw(graph, seed, feeds, axes, {}, apart)


def _draw(
    graph: Graph,
    seed: int,
    feeds: Mapping[str, Any],
    axes: Mapping[tuple[str, int], int],
    names: Mapping[str, int],
    apart: bool,
) -> dict[str, Any]:
    study = study_of(graph, feeds)
    inputs = study.graph.inputs
    request = Request(seed, fixed_sizes(inputs, feeds, names), wished_sizes(inputs, axes), apart)
    selected, case, fit = study.choose(request, feeds)
    sampler = _Sampler(case, seed, fit.types, singles=len(selected))
    drawn = {}
    for value in case.graph.inputs:
        if value.name in feeds:
            drawn[value.name] = feeds[value.name]
        elif value.name in selected:
            drawn[value.name] = np.full((1,) * (value.rank or 0), selected[value.name], value.dtype)
        elif value.default is None:
            drawn[value.name] = sampler.feed(value, sampler.type_of(value))
    return {**drawn, **feeds}


class _Sampler:
    def __init__(self, case: Case, seed: int, types: Mapping[Value, Type], singles: int) -> None:
        self.seed, self.types = seed, types
        self.rng = np.random.default_rng(seed)
        self.flow, self.steering, self.indexing = case.flow, case.steering, case.indexing
        self.bytes = 0  # of all the inputs so far
        self.singles = singles  # how many inputs have had one of a few values picked

    def type_of(self, value: Value) -> Type:
        return self.types.get(value, value.type)

    def shape_of(self, value: Value) -> _Shape:
        """With 0 for a size that is known only at run time."""
        return tuple(dim if isinstance(dim, int) else 0 for dim in self.type_of(value).dims or ())

    def feed(self, value: Value, type_: Type) -> Any:
        kind, inner = container_of(type_)
        if kind == "optional":
            return None if self.seed % 3 == 2 else self.feed(value, inner)
        if kind == "sequence":
            return [self.feed(value, inner) for _ in range(2 + self.seed % 3)]
        if kind == "map":
            key_type = TypeProto.FromString(type_.container or b"").map_type.key_type
            keys = _WORDS[:3] if key_type == TensorProto.STRING else range(3)
            return {key: self.feed(value, inner._replace(dims=())).item() for key in keys}
        dims = (None, None) if type_.dims is None else type_.dims
        shape = tuple(
            d if isinstance(d, int) else 2 + self.seed % 3 + i for i, d in enumerate(dims)
        )
        if math.prod(size or 1 for size in shape) > MAX_SAMPLE_ENTRIES:
            raise WorkbenchError(
                f"The input {quote(value.name)} of shape {shape_text(shape)} is too large to "
                f"sample: the limit is {MAX_SAMPLE_ENTRIES:,} entries. Give it a feed."
            )
        dtype = type_.dtype or np.dtype(np.float32)
        size = math.prod(shape) * max(dtype.itemsize, 4)  # narrow types are drawn wide
        if allowance := current_allowance():
            allowance.admit_ports("The inputs would", size, self.bytes)
        self.bytes += size
        entries = self._entries(value, shape, dtype) if math.prod(shape) else ()
        return np.asarray(entries).astype(dtype).reshape(shape)

    def _entries(self, value: Value, shape: _Shape, dtype: np.dtype[Any]) -> Any:
        if dtype.kind == "O":
            return self.rng.choice(_WORDS, math.prod(shape)).tolist()
        uses = list(self.flow.uses(value))
        for use in uses:
            argument = self._argument(use, math.prod(shape))
            if argument is not None and len(argument) == math.prod(shape):
                return argument
        integer = is_integer(dtype)
        if dtype.kind == "b" or ("mask" in value.name.lower() and len(shape) > 1):
            return self._mask(shape)
        if (indices := self._indices(uses, shape, dtype)) is not None:
            return indices
        if integer:
            return self._integers(value, uses, shape, dtype)
        if any(use.is_among(_POSITIVE) for use in uses):
            return self.rng.uniform(0.1, 0.9, shape)
        if value in self.steering and math.prod(shape) <= 8:  # a factor on some size
            return self.rng.uniform(0.6, 1.4, shape)
        # A weight is scaled as for training, so that a deep network does not overflow.
        is_weight = any(use.is_among(_WEIGHTS) for use in uses)
        return self._floats(shape) / (math.prod(shape[1:]) ** 0.5 * 2 if is_weight else 1)

    def _floats(self, shape: _Shape) -> Array:
        size = math.prod(shape)
        x = self.rng.standard_normal(size, np.float32) * 1.5
        far = self.rng.uniform(*((6.1, 8) if size >= 4 else (1.1, 3)), 2) * (1, -1)
        if size == 1:
            return far[[int(self._toss())]]
        x[self.rng.choice(size, 2, replace=False)] = far
        return x

    def _toss(self) -> bool:
        self.singles += 1
        return pick(self.seed, self.singles - 1, 2) == 0

    def _mask(self, shape: _Shape) -> Any:
        """Each row keeps its first entry, so that attention has something to attend to."""
        if math.prod(shape) == 1:
            return self._toss() or len(shape) > 1
        rows = (self.rng.random(shape) < 0.7).reshape(
            -1, shape[-1] if shape[-1] > 1 else math.prod(shape)
        )
        rows[:, 0], rows[-1, -1] = True, False
        return rows

    def _integers(self, value: Value, uses: list[Use], shape: _Shape, dtype: Any) -> Any:
        if longest := min(self._lengths(uses), default=0):
            lengths = self.rng.integers((longest + 1) // 2, longest + 1, math.prod(shape))
            lengths[0] = longest
            return lengths
        is_mask = any(use.node.op == "Cast" and use.node.output.dtype == bool for use in uses)
        if len(shape) > 1 and (is_mask or any(map(_is_complement, uses))):
            return self._mask(shape)
        if value in self.steering or any(use.is_among(_DIVISORS) for use in uses):
            return self.rng.integers(1, 5, shape)
        if value in self.indexing or is_mask:
            return self._mask(shape)
        low, high = limits_of(dtype)
        low, high = (low, high) if high < 256 else (max(low, -9), 9)
        return self.rng.integers(low, high + 1, shape)

    def _lengths(self, uses: list[Use]) -> Iterator[int]:
        """The sizes of the axes along which the input counts how many entries are in use."""
        for use in uses:
            node = use.node
            if use.is_among(_LENGTHS):
                data = self.shape_of(node.input(int(node.op == "Attention")))
                given = node.attributes
                time_axis = given.get("time_axis", given.get("layout", 0))
                yield _at(data, -2 if node.op == "Attention" else time_axis)
            elif node.op in COMPARISON_OPS and node.op != "Equal":
                origin = self.flow.origin(node.input(1 - use.slot))
                if origin and origin.op == "Range":
                    yield from filter(None, self.shape_of(origin.output)[:1])

    def _indices(self, uses: list[Use], shape: _Shape, dtype: Any) -> Any:
        """Entries within every table that the input indexes; None if it indexes none."""
        tables = [(use, size) for use in uses if np.all(size := self._table_size(use, shape))]
        if not tables:
            return None
        low, high = max(-use.offset for use, _ in tables), np.int64(2**31 - 1)
        if is_integer(dtype):
            high = np.minimum(high, min(limits_of(dtype)[1], int(high)) + 1)
        for use, size in tables:
            high = np.minimum(high, np.subtract(size, use.offset))
        low = max(low, 0) if np.all(high > 0) else low
        if np.size(high) == 1 and (count := math.prod(shape)) <= high - low:
            return low + self.rng.choice(int(high.item()) - low, count, replace=False)
        return self.rng.integers(low, np.maximum(high, low + 1), shape)

    def _table_size(self, use: Use, shape: _Shape) -> Any:
        """For GatherND and ScatterND, a size for each column of the indices. 0 if unknown."""
        if not use.is_among(INDEX_SLOTS):
            return 0
        node, given = use.node, use.node.attributes
        table = self.shape_of(node.input(0))
        match node.op_type:
            case "GatherND" | "ScatterND":
                depth = _at(self.shape_of(node.input(1)), -1)
                sizes = table[given.get("batch_dims", 0) :][:depth]
                return sizes if sizes and shape[-1:] == (len(sizes),) else min(sizes, default=0)
            case "OneHot":
                return _at(self.shape_of(node.output), given.get("axis", -1))
            case "RotaryEmbedding":
                return _at(self.shape_of(node.input(1)), 0)
            case "CumSum":
                return len(table)
            case "SequenceAt":
                return 1
        usual = 1 if node.op.endswith("Loss") else -1 if node.domain else 0
        return _at(table, given.get("axis", usual))

    def _argument(self, use: Use, count: int) -> list[Any] | None:
        """Entries for an input that is one of an op's settings, such as a shape or some axes."""
        op, data = use.node.op, self.shape_of(use.node.input(0))
        match op, use.slot:
            case "Reshape", 1 if all(data):
                return list(data[::-1]) if count == len(data) else [-1, *[1] * (count - 1)]
            case "Expand", 1:
                return [2 if size == 1 else size or 1 for size in ((1,) * count + data)[-count:]]
            case "TopK", 1:
                return [(_at(data, use.node.attributes.get("axis", -1)) + 1) // 2 or 1]
            case "Resize", 3:
                return [size + 2 * (axis >= 2) for axis, size in enumerate(data)][-count:]
            case ("Resize" | "Upsample", 1 | 2) if use.slot == len(use.node.inputs) - 1:
                return [1, 1, *[2] * count][:count] if count > 2 else [2] * count
            case "Squeeze", 1:
                return [axis for axis, size in enumerate(data) if size == 1][:count]
            case "Split", 1:
                size = _at(data, use.node.attributes.get("axis", 0))
                return [size // count + (part < size % count) for part in range(count)]
            case "Slice", 1 if use.node.input(1).type.static_shape == (count,):
                return [self.seed % 2] * count
            case "Slice", 2 if use.node.input(2).type.static_shape == (count,):
                return [2 + self.seed % 3] * count
            case ("Slice" | "Pad", 3) | ("Unsqueeze", 1):
                return list(range(count))
            case _, 1 if op in REDUCE_OPS:
                return list(range(count))
        return None


def _at(shape: _Shape, axis: int) -> int:
    return shape[axis] if -len(shape) <= axis < len(shape) else 0


def _is_complement(use: Use) -> bool:
    """`1 - x`, as attention masks are turned into what is added to the scores."""
    one = use.node.input(0).tensor if use.node.op == "Sub" and use.slot == 1 else None
    return one is not None and one.size == 1 and one.array().item() == 1
