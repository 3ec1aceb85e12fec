"""The entries of small integer tensors, followed symbolically.

Exporters compute shapes with Shape, Gather, Concat and the like. Following those entries is what
lets `N` come out of the Reshape at the end of such a chain.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.tensor import TRACKED_ENTRIES
from ..ir.traits import RESHAPING_OPS
from ..ir.types import DTYPES, Array, Type, is_float, limits_of
from .call import Call, Unknown, registrar
from .layout import slice_bounds, slice_range

# A tracker gives the entries of each output, in order; their shapes are already known.
_Tracker = Callable[[Call], Sequence[Array | Sequence[MaybeDim]]]
_TRACKERS: dict[str, _Tracker] = {}
_tracks = registrar(_TRACKERS)


def track_contents(call: Call, types: list[Type]) -> list[Type]:
    """`types`, with their entries where those follow from the inputs."""
    tracker = _TRACKERS.get(call.op)
    if tracker is None or not all(map(_is_tracked, types)):
        return types
    try:
        return [_holding(t, found) for t, found in zip(types, tracker(call), strict=True)]
    except (Unknown, ValueError, IndexError):
        return types


def _is_tracked(type_: Type) -> bool:
    dtype, shape = type_.dtype, type_.static_shape
    if dtype is None or shape is None:
        return False
    return dtype.kind in "iub" and math.prod(shape) <= TRACKED_ENTRIES


def _holding(type_: Type, entries: Array | Sequence[MaybeDim]) -> Type:
    flat = np.broadcast_to(np.array(entries, object).ravel(), math.prod(type_.static_shape or ()))
    data = tuple(_if_it_fits(entry, type_) for entry in flat)
    return type_ if data and data.count(None) == len(data) else type_._replace(data=data)


def _if_it_fits(entry: MaybeDim, type_: Type) -> MaybeDim:
    """An entry that would wrap around in its dtype is dropped. Sizes are taken to fit in int32."""
    dtype = DTYPES[type_.element]
    if not isinstance(entry, int):
        if entry is None or dtype.kind != "i" or dtype.itemsize < 4:
            return None
        is_modest = max(map(abs, entry.terms.values())) <= 2 ** (4 * dtype.itemsize)
        return entry if is_modest else None
    if dtype.kind == "b":
        return int(entry != 0)
    low, high = limits_of(dtype)
    return int(entry) if low <= entry <= high else None


def _array(call: Call, index: int = 0) -> Array:
    type_ = call.type(index)
    if not _is_tracked(type_):
        raise Unknown
    shape = type_.static_shape or ()
    return np.array(type_.data or [None] * math.prod(shape), object).reshape(shape)


@_tracks("Shape")
def _shape(call: Call) -> list[Sequence[MaybeDim]]:
    return [call.dims()[call.attributes.get("start", 0) : call.attributes.get("end")]]


@_tracks("Size")
def _size(call: Call) -> list[Sequence[MaybeDim]]:
    return [[dims.product(call.dims())]]


@_tracks(*RESHAPING_OPS, "Identity")
def _same_entries(call: Call) -> list[Array]:
    return [_array(call)]


@_tracks("Cast", "CastLike")
def _cast(call: Call) -> list[Array | Sequence[MaybeDim]]:
    """PyTorch writes the start and the step of a Range as floats, and casts them."""
    if is_float(call.type(0).dtype):
        return [[int(x) if x.is_integer() else None for x in call.floats(0)]]
    return [_array(call)]


@_tracks("Transpose")
def _transpose(call: Call) -> list[Array]:
    return [_array(call).transpose(call.attributes.get("perm"))]


@_tracks("Gather")
def _gather(call: Call) -> list[Array]:
    indices = np.array(call.ints(1), np.int64)
    return [np.take(_array(call), indices, call.attributes["axis"])]


@_tracks("Concat")
def _concat(call: Call) -> list[Array]:
    parts = [_array(call, index) for index in range(len(call.types))]
    return [np.concatenate(parts, call.attributes.get("axis", 1))]


@_tracks("Split")
def _split(call: Call) -> list[Array]:
    array, axis, count = _array(call), call.attributes.get("axis", 0), len(call.proto.output)
    sizes = call.ints("split") or [-(-array.shape[axis] // count)] * count
    return np.split(array, np.cumsum(sizes[:-1], dtype=int), axis)


@_tracks("Slice")
def _slice(call: Call) -> list[Array]:
    array = _array(call)
    for axis, start, end, step in slice_bounds(call):
        if not isinstance(start, int) or not isinstance(end, int):
            raise Unknown
        taken = slice_range(array.shape[axis], start, end, step)
        array = np.take(array, np.array(taken, int), axis)
    return [array]


@_tracks("Expand")
def _expand(call: Call) -> list[Array]:
    array = _array(call)
    return [np.broadcast_to(array, np.broadcast_shapes(array.shape, tuple(call.ints(1) or ())))]


@_tracks("ConstantOfShape")
def _constant_of_shape(call: Call) -> list[Sequence[MaybeDim]]:
    return [[int(call.attributes["value"].item())]]


@_tracks("Range")
def _range(call: Call) -> list[Sequence[MaybeDim]]:
    (start,), (limit,), (delta,) = (call.ints(index) or [] for index in range(3))
    return [range(start, limit, delta)]


@_tracks("ReduceProd", "ReduceSum")
def _reduce(call: Call) -> list[Sequence[MaybeDim]]:
    array = _array(call)
    if array.ndim != 1 or call.attributes.get("noop_with_empty_axes"):
        raise Unknown
    return [[dims.product(array) if call.op == "ReduceProd" else dims.total(array)]]


def _divide(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    """Integer Div rounds toward zero."""
    if isinstance(a, int) and isinstance(b, int) and b:
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return dims.floordiv(a, b) if dims.is_nonnegative(a) and dims.is_nonnegative(b) else None


def _modulo(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    """Mod's two modes agree when nothing is negative."""
    if dims.is_nonnegative(a) and dims.is_nonnegative(b):
        return dims.sub(a, dims.mul(dims.floordiv(a, b), b))
    return None


def _less(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    gap = dims.sub(b, a)
    if dims.is_nonnegative(dims.sub(gap, 1)):
        return 1
    return 0 if dims.is_nonnegative(dims.mul(gap, -1)) else None


def _equal(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    if a is not None and a == b:
        return 1
    return 0 if 1 in (_less(a, b), _less(b, a)) else None


def _not(a: MaybeDim) -> MaybeDim:
    return dims.sub(1, a)


def _where(condition: MaybeDim, a: MaybeDim, b: MaybeDim) -> MaybeDim:
    if condition is None:
        return a if a == b else None
    return a if condition else b


_ENTRYWISE: dict[str, Callable[..., MaybeDim]] = {
    "Add": dims.add,
    "Sub": dims.sub,
    "Mul": dims.mul,
    "Div": _divide,
    "Mod": _modulo,
    "Neg": lambda a: dims.mul(a, -1),
    "Abs": lambda a: dims.maximum(a, dims.mul(a, -1)) if isinstance(a, int) else None,
    "Min": lambda *entries: reduce(dims.minimum, entries),
    "Max": lambda *entries: reduce(dims.maximum, entries),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _not(_less(b, a)),
    "GreaterOrEqual": lambda a, b: _not(_less(a, b)),
    "Not": _not,
    "And": dims.minimum,
    "Or": dims.maximum,
    "Where": _where,
}


@_tracks(*_ENTRYWISE)
def _entrywise(call: Call) -> list[Sequence[MaybeDim]]:
    if "axis" in call.attributes:  # broadcasting as it was before opset 7
        raise Unknown
    arrays = np.broadcast_arrays(*(_array(call, index) for index in range(len(call.types))))
    return [list(map(_ENTRYWISE[call.op], *(array.ravel() for array in arrays)))]
