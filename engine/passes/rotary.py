"""The rotary position embedding, which turns each pair of a head's entries by an angle.

    (x1, x2) → (x1·cos - x2·sin, x2·cos + x1·sin)

The pairs are the two halves of the head, or else neighbours ("interleaved"). Models write the
formula as it stands, or for all entries at once: x·cos + turned·sin, where `turned` holds
(-x2, x1) and the tables hold each angle twice. RotaryEmbedding takes each angle once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS, UNARY_OPS
from ..ir.types import Array
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Made, Operand, Rewrite, node_pass
from ..shapes.call import Call, Unknown
from ..shapes.layout import slice_bounds
from ..support.errors import quote
from .kit import (
    dims_of,
    has_one_use,
    operand_orders,
    perm_of,
    producer_if,
    require_float16_or_32,
    require_one_use,
    size_of,
    sizes_of,
    sole_producer_if,
    with_unit_axes,
    without_ones,
)
from .provenance import REPEATING_OPS, TRACED_OPS, Origin, Tracer

_MAX_DEPTH = 16  # of the ops that make a table, or that cut a head up


class _Rotation(NamedTuple):
    x: Value
    cos: Operand  # with each angle once
    sin: Operand
    interleaved: bool


def _pairs(array: Array, interleaved: bool) -> tuple[Array, Array]:
    half = array.shape[-1] // 2
    return (
        (array[..., ::2], array[..., 1::2])
        if interleaved
        else (array[..., :half], array[..., half:])
    )


def _rows(tracer: Tracer, value: Value) -> Origin:
    """The origin of each entry on the last axis."""
    return tracer.origin(value, range(len(dims_of(value)) - 1))


# x·cos + turned·sin


@node_pass("Add")
def _all_entries_at_once(b: Rewrite, add: Node) -> Made:
    products = [producer_if(b, value, "Mul") for value in add.inputs]
    for straight, crossed in itertools.permutations(filter(None, products), 2):
        orders = itertools.product(operand_orders(straight), operand_orders(crossed))
        for (x, cos), (turned, sin) in orders:
            if (interleaved := _how_it_is_turned(b, x, turned)) is not None:
                for product in (straight, crossed):
                    require_one_use(b, product)
                _require_rotatable(b, x)
                b.require(x.dims == add.output.dims, "the tables may enlarge the result")
                cos_, sin_ = (_each_angle_once(b, t, x, interleaved) for t in (cos, sin))
                return _fused(b, _Rotation(x, cos_, sin_, interleaved), add.output)
    return None


def _how_it_is_turned(b: Rewrite, x: Value, turned: Value) -> bool | None:
    """Whether its pairs are interleaved, if `turned` holds (-x2, x1) for each pair of `x`."""
    if not x.rank or x.dims != turned.dims or not producer_if(b, turned, *TRACED_OPS):
        return None
    with suppress(Miss):
        tracer = Tracer(b)
        own, other = _rows(tracer, x), _rows(tracer, turned)
        for interleaved in (False, True) if own.is_beside(other) else ():
            (x1, x2), (t1, t2) = (_pairs(each.numbers, interleaved) for each in (own, other))
            if np.array_equal(t1, -x2) and np.array_equal(t2, x1):
                return interleaved
    return None


def _each_angle_once(b: Rewrite, table: Value, x: Value, interleaved: bool) -> Operand:
    """Half of a table. The ops that treat all its columns alike are made again, on that half."""
    b.require(dims_of(table)[-1:] == dims_of(x)[-1:], f"{quote(table.name)} is not as wide as x")
    chain: list[tuple[Node, Value]] = []
    while len(chain) < _MAX_DEPTH and (step := _columnwise_step(b, table)):
        chain.append(step)
        table = step[1]
    half = _first_of_equal_pairs(b, table, interleaved)
    for node, wide in reversed(chain):
        half = b.copy(node, [half if value is wide else value for value in node.inputs])
    return half


def _columnwise_step(b: Rewrite, value: Value) -> tuple[Node, Value] | None:
    """The node that makes `value` and its operand, if it does the same to each column of that."""
    node = None if value.is_constant else b.producer(value)
    if node is None or node.problem or not node.inputs or len(node.outputs) > 1:
        return None
    for x, *rest in operand_orders(node):
        if x.rank and x.dims and value.dims and x.dims[-1] == value.dims[-1]:
            with suppress(Unknown):
                if _spares_last_axis(b, node, x.rank - 1, rest):
                    return node, x
    return None


def _spares_last_axis(b: Rewrite, node: Node, last: int, others: Sequence[Value]) -> bool:
    match node.op:
        case "Mul" | "Div":
            return others[0].dims is not None and others[0].dims[-1:] in ((), (1,))
        case "Squeeze" | "Unsqueeze":
            return bool(b.attribute(node, "axes"))
        case "Transpose":
            return (perm_of(node) or ())[-1] == last
        case "Gather":
            return bool(b.attribute(node, "axis") % (last + 1) != last)
        case "GatherND":
            return bool(b.attribute(node, "batch_dims") + size_of(others[0], -1) <= last)
        case "Slice":
            call = Call(node.proto, [v.type if v else None for v in node.inputs], b.opset)
            return all(axis != last for axis, *_ in slice_bounds(call))
    return node.op in UNARY_OPS


def _first_of_equal_pairs(b: Rewrite, table: Value, interleaved: bool) -> Operand:
    found = None if table.is_constant else _rows(Tracer(b, REPEATING_OPS), table)
    first, second = _pairs(table.array if found is None else found.numbers, interleaved)  # type: ignore[arg-type]
    b.require(
        np.array_equal(first, second),
        f"{quote(table.name)} is not known to hold the same number for both entries of a pair",
    )
    *leading, width = dims_of(table)
    half = [*leading, first.shape[-1]]
    if found is not None and _is_all_of_its_source(found, first, half):
        return with_unit_axes(b, found.source, half)
    end, step = (width, {"steps": [2]}) if interleaved else (half[-1], {})
    return b.Slice(table, starts=[0], ends=[end], axes=[-1], **step)


def _is_all_of_its_source(found: Origin, numbers: Array, shape: Sequence[MaybeDim]) -> bool:
    return (
        without_ones(dims_of(found.source)) == without_ones(shape)
        and found.carried == _leading(found.source)
        and np.array_equal(numbers.ravel(), np.arange(numbers.size) + 1)
    )


def _leading(value: Value) -> tuple[int, ...]:
    """Its axes that are not of size 1, but for the last of them."""
    return tuple(axis for axis, size in enumerate(dims_of(value)) if size != 1)[:-1]


# (x1·cos - x2·sin, x2·cos + x1·sin)


@node_pass("Concat")
def _pair_by_pair(b: Rewrite, concat: Node) -> Made:
    if len(concat.inputs) != 2 or not concat.output.rank:
        return None
    stacked = [sole_producer_if(b, value, "Unsqueeze") for value in concat.inputs]
    halves = [node.inputs[0] for node in stacked if node] if all(stacked) else concat.inputs
    first, second = sole_producer_if(b, halves[0], "Sub"), sole_producer_if(b, halves[1], "Add")
    factors = first and second and _factors(b, first, second)
    if not factors or b.attribute(concat, "axis") not in (-1, concat.output.rank - 1):
        return None
    x1, x2, cos, sin = factors
    interleaved = all(stacked)
    x = _whole_of(b, [x1, x2], interleaved)
    _require_rotatable(b, x)
    for table in (cos, sin):
        b.require(dims_of(table)[-1:] == dims_of(x1)[-1:], "a table lacks an angle for each pair")
    if not interleaved:
        return _fused(b, _Rotation(x, cos, sin, False), concat.output)
    b.require(concat.output.dims == (*dims_of(x1), 2), "the pairs are not stacked on a last axis")
    rotation = _Rotation(x, cos, sin, True)
    readers = b.readers(concat.output) if has_one_use(b.editor, concat.output) else []
    if readers and readers[0].op in RESHAPING_OPS and readers[0].output.dims == x.dims:
        return _fused(b, rotation, readers[0].output)
    return b.Reshape(_embedding(b, rotation, x), [0] * (len(dims_of(x)) - 1) + [size_of(x1, -1), 2])


def _factors(b: Rewrite, first: Node, second: Node) -> tuple[Value, ...] | None:
    """x1, x2, cos and sin, if the nodes are x1·cos - x2·sin and x2·cos + x1·sin."""
    found = [sole_producer_if(b, value, "Mul") for value in (*first.inputs, *second.inputs)]
    if len(products := list(filter(None, found))) < 4:
        return None
    crossed = {frozenset(product.inputs) for product in products[2:]}
    for (x1, cos), (x2, sin) in itertools.product(*map(operand_orders, products[:2])):
        is_rotation = crossed == {frozenset([x2, cos]), frozenset([x1, sin])}
        if is_rotation and x1.dims == x2.dims == first.output.dims and _are_cut(b, x1, x2):
            return x1, x2, cos, sin
    return None


def _are_cut(b: Rewrite, x1: Value, x2: Value) -> bool:
    """Tables may be cut from one value too, but if they are as large as x, either will do."""
    with suppress(Miss):
        tracer = Tracer(b)
        return _rows(tracer, x1).is_beside(_rows(tracer, x2))
    return False


def _whole_of(b: Rewrite, parts: Sequence[Value], interleaved: bool = False) -> Value:
    """The value that was cut into these parts."""
    tracer = Tracer(b)
    first, *others = origins = [_rows(tracer, part) for part in parts]
    b.require(all(map(first.is_beside, others)), "the parts are not cut from one value")
    numbers = [origin.numbers for origin in origins]
    joined = np.stack(numbers, -1) if interleaved else np.concatenate(numbers, -1)
    *leading, width = dims_of(parts[0])
    shapes = [(*leading, joined.shape[-1])]
    if interleaved:  # the pairs may have an axis of their own
        shapes = [(*leading, dims.mul(width, 2)), (*leading, width, 2)]
    value = parts[0]
    for _ in range(_MAX_DEPTH):
        if (node := producer_if(b, value, *TRACED_OPS)) is None:
            break
        value = node.inputs[0]
        own = tracer.origin(value, range(len(leading))) if value.dims in shapes else None
        if own and own.is_beside(first):
            b.require(np.array_equal(own.numbers.ravel(), joined.ravel()), "its parts are mixed up")
            flat = [0] * len(leading) + [shapes[0][-1]]
            return value if value.dims == shapes[0] else unwrap(b.Reshape(value, flat))
    raise Miss("no one value holds just the parts that it joins")


# The op


def _require_rotatable(b: Rewrite, x: Value) -> None:
    require_float16_or_32(b, x, "RotaryEmbedding")
    b.require(x.rank in (3, 4), f"{quote(x.name)} is not 3-D or 4-D")
    b.require(b.opset >= 23, f"RotaryEmbedding needs opset 23, and this graph has {b.opset}")


def _fused(b: Rewrite, rotation: _Rotation, result: Value) -> Made:
    x, result = _with_unrotated_rest(b, rotation.x, result)
    return {result: _embedding(b, rotation, x)}


def _embedding(b: Rewrite, rotation: _Rotation, x: Value) -> Handle:
    """`x` holds the whole heads, of which `rotation.x` is the first part."""
    turned, width = size_of(rotation.x, -1), size_of(x, -1)
    along = _sequence_axis(b, x, [rotation.cos, rotation.sin])
    heads = size_of(x, 3 - along) if x.rank == 4 else 1
    tables = [_for_each_token(b, table, x, along) for table in (rotation.cos, rotation.sin)]
    options: dict[str, Any] = {
        "interleaved": 1 if rotation.interleaved else None,
        "rotary_embedding_dim": turned if turned < width else None,
        "num_heads": heads,
    }
    pairs = "neighbours" if rotation.interleaved else "halves"
    b.because(f"Turning {turned} entries of each head, in {pairs}, is RotaryEmbedding.")
    if x.rank == 3 or along == 2:
        return b.RotaryEmbedding(x, *tables, **options)
    rotated = b.RotaryEmbedding(b.Reshape(x, [0, 0, heads * width]), *tables, **options)
    return b.Reshape(rotated, [0, 0, heads, width])


def _with_unrotated_rest(b: Rewrite, x: Value, result: Value) -> tuple[Value, Value]:
    """The whole head and what becomes of it, where only its first entries are turned."""
    reader = b.readers(result)[0] if has_one_use(b.editor, result) else None
    if reader and reader.op == "Concat" and len(reader.inputs) == 2 and reader.inputs[0] is result:
        with suppress(Miss):
            if b.attribute(reader, "axis") in (-1, len(dims_of(x)) - 1):
                return _whole_of(b, [x, reader.inputs[1]]), reader.output
    return x, result


def _aligned(table: Operand, x: Value) -> tuple[MaybeDim, ...]:
    return (1,) * (len(dims_of(x)) - len(dims_of(table))) + dims_of(table)


def _sequence_axis(b: Rewrite, x: Value, tables: list[Operand]) -> int:
    """Of the two middle axes, the tables vary along the sequence, and not along the heads."""
    if x.rank == 3:
        return 1
    shapes = [_aligned(table, x) for table in tables]
    possible = [along for along in (2, 1) if all(shape[3 - along] == 1 for shape in shapes)]
    b.require(possible, "the angles differ from head to head")
    return max(possible, key=lambda along: shapes[0][along] == dims_of(x)[along])


def _for_each_token(b: Rewrite, table: Operand, x: Value, along: int) -> Handle:
    """[batch, sequence, angles] in full, since onnxruntime does not broadcast a table."""
    shape = _aligned(table, x)
    own, wanted = (shape[0], shape[along]), (dims_of(x)[0], dims_of(x)[along])
    table = with_unit_axes(b, unwrap(table), [*own, shape[-1]])
    if own == wanted:
        return table
    sizes = [(x, axis) if a != c else 1 for axis, a, c in zip((0, along), own, wanted, strict=True)]
    return b.Expand(table, sizes_of(b, [*sizes, 1]))


@graph_pass(
    example="""(float[1,2,3,4] x, float[1,3,2] angles) => (float[1,2,3,4] y) <int64[1] one = {1}> {
        twice = Concat<axis = -1>(angles, angles)  wide = Unsqueeze(twice, one)
        cos = Cos(wide)  sin = Sin(wide)
        x1, x2 = Split<axis = -1, num_outputs = 2>(x)
        minus = Neg(x2)  turned = Concat<axis = -1>(minus, x1)
        straight = Mul(x, cos)  crossed = Mul(turned, sin)  y = Add(straight, crossed)
    }"""
)
def fuse_rotary_embedding(editor: Editor) -> Iterator[Change | Miss]:
    """x·cos + (-x2, x1)·sin, for the pairs (x1, x2) of each head, is RotaryEmbedding.

    The pairs may be the head's halves or neighbours, and may take up all of it or its first part.
    The graph must show that both entries of a pair get the same angle, so tables of the full width
    that are inputs stay as they are.
    """
    yield from in_turn(editor, _all_entries_at_once, _pair_by_pair)
