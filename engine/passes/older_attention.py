"""Attention and RotaryEmbedding, written out for opsets that lack them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir import dims
from ..ir.graph import Node, Value
from ..ir.types import DTYPES
from ..rewriting.rewrite import Made, Operand, Rewrite
from .heads import SWAP
from .kit import counting_to, dims_of, size_of
from .older_forms import before, cast_to, length_of


def _by_head(b: Rewrite, x: Value, heads: int | None) -> Handle:
    """[batch, heads, sequence, width]."""
    if len(dims_of(x)) == 4:
        return b.wire(x)
    b.require(heads, "it does not say how many heads it has")
    hidden = dims_of(x)[2]
    width = hidden // (heads or 1) if isinstance(hidden, int) else -1
    return b.Transpose(b.Reshape(x, [0, 0, heads, width]), perm=SWAP)


def _like_input(b: Rewrite, y: Handle, x: Value) -> Handle:
    if x.rank == 4:
        return y
    hidden = dims.mul(dims_of(y)[1], dims_of(y)[3])
    return b.Reshape(b.Transpose(y, perm=SWAP), [0, 0, hidden if isinstance(hidden, int) else -1])


@before(23, "RotaryEmbedding")
def _rotary_embedding(b: Rewrite, node: Node) -> Made:
    whole, positions = _by_head(b, node.inputs[0], b.attribute(node, "num_heads")), node.input(3)
    width = size_of(whole, 3)
    turned = b.attribute(node, "rotary_embedding_dim") or width
    rows = (b.Gather(table, positions) if positions else table for table in node.inputs[1:3])
    cos, sin = (b.Unsqueeze(table, axes=[1]) for table in rows)

    def cut(start: int, end: int, step: int = 1) -> Handle:
        return b.Slice(whole, starts=[start], ends=[end], axes=[3], steps=[step])

    is_interleaved = b.attribute(node, "interleaved")
    bounds = (
        ((0, turned, 2), (1, turned, 2))
        if is_interleaved
        else ((0, turned // 2), (turned // 2, turned))
    )
    x1, x2 = (cut(*each) for each in bounds)
    parts = [x1 * cos - x2 * sin, x2 * cos + x1 * sin]
    if is_interleaved:
        pairs = b.Concat(*(b.Unsqueeze(part, axes=[4]) for part in parts), axis=4)
        y = b.Reshape(pairs, [0, 0, 0, turned])
    else:
        y = b.Concat(*parts, axis=3)
    if turned < width:
        y = b.Concat(y, cut(turned, width), axis=3)
    return _like_input(b, y, node.inputs[0])


@before(24, "Attention")
def _attention_that_pads(b: Rewrite, node: Node) -> Made:
    """Opset 24 brought the lengths of the keys, and masks that are shorter than those."""
    return _attention(b, node) if node.input(6) or _may_be_short(b, node) else None


def _may_be_short(b: Rewrite, node: Node) -> bool:
    """A mask that is named as long as the keys is taken to be so, since the two meet."""
    _, k, _, mask, past = map(node.input, range(5))
    if not mask or b.opset < 24:
        return False
    total = dims.total(dims_of(x)[-2] for x in (k, past) if x)
    return not dims_of(mask) or dims.by_name(dims_of(mask)[-1]) != dims.by_name(total)


@before(23, "Attention")
def _attention(b: Rewrite, node: Node) -> Made:
    windows = (node.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    b.require(set(windows) == {-1}, "it has a window")
    counts = (b.attribute(node, f"{name}_num_heads") for name in ("q", "kv", "kv"))
    q, k, v = (_by_head(b, x, heads) for x, heads in zip(node.inputs, counts, strict=False))
    if node.input(4):
        k, v = b.Concat(node.inputs[4], k, axis=2), b.Concat(node.inputs[5], v, axis=2)
    wide = np.float32 if q.dtype == np.float16 else q.dtype  # or the scores could overflow
    keys = cast_to(b, _for_each_query_head(b, k, q), wide)
    stages = _weights(b, node, cast_to(b, q, wide), keys)
    y = cast_to(b, stages[-1], v.dtype) @ _for_each_query_head(b, v, q)
    scores = stages[b.attribute(node, "qk_matmul_output_mode")]
    pairs = zip(node.outputs, (_like_input(b, y, node.inputs[0]), k, v, scores), strict=False)
    return {old: cast_to(b, new, old.dtype) for old, new in pairs if old}


def _for_each_query_head(b: Rewrite, x: Handle, q: Handle) -> Handle:
    if dims_of(x)[1] in (1, dims_of(q)[1]):
        return x
    heads = size_of(x, 1)
    return b.Gather(x, np.repeat(np.arange(heads), size_of(q, 1) // heads), axis=1)


def _weights(b: Rewrite, node: Node, q: Handle, k: Handle) -> list[Handle]:
    """The scores as they are, capped, masked, and as weights."""
    scale, cap = b.attribute(node, "scale"), b.attribute(node, "softcap")
    scale = 1 / math.sqrt(size_of(q, 3)) if scale is None else scale
    scores = (q * scale) @ b.Transpose(k, perm=[0, 1, 3, 2])
    capped = b.Tanh(scores / cap) * cap if cap > 0 else scores
    bias = _bias(b, node, q, k)
    masked = capped if bias is None else capped + bias
    asked = DTYPES.get(b.attribute(node, "softmax_precision") or -1)
    precision = asked if asked in (np.float32, np.float64) else q.dtype
    weights = cast_to(b, b.Softmax(cast_to(b, masked, precision), axis=-1), q.dtype)
    if bias is not None and (node.input(3) or node.input(6)):
        # A query that sees no key gives zeros.
        best = b.ReduceMax(bias, axes=[-1]) if bias.rank else bias
        weights = b.Where(b.Equal(best, -np.inf), np.zeros((), q.dtype), weights)
    return [scores, capped, masked, weights]


def _bias(b: Rewrite, node: Node, q: Handle, k: Handle) -> Handle | None:
    zero, hidden = (np.array(number, q.dtype) for number in (0, -np.inf))
    mask, bias = node.input(3), None
    if mask:
        bias = (
            b.Where(mask, zero, hidden) if mask.dtype == bool else cast_to(b, b.wire(mask), q.dtype)
        )
        bias = _padded(b, bias, k, hidden) if mask.rank and _may_be_short(b, node) else bias
    if (seen := _seen(b, node, q, k)) is not None:
        bias = b.Where(seen, zero if bias is None else bias, hidden)
    return bias


def _padded(b: Rewrite, bias: Handle, k: Handle, hidden: Any) -> Handle:
    missing = b.Unsqueeze(length_of(b, k, 2) - length_of(b, bias, -1), axes=[0])
    pads = b.Concat(np.zeros(2 * len(dims_of(bias)) - 1, np.int64), missing, axis=0)
    return b.Pad(bias, pads, hidden)


def _seen(b: Rewrite, node: Node, q: Handle, k: Handle) -> Operand | None:
    """Which keys each query may see, by is_causal and by the lengths of the keys."""
    past, lengths, is_causal = node.input(4), node.input(6), b.attribute(node, "is_causal")
    if not is_causal and not lengths:
        return None
    keys, count = counting_to(b, length_of(b, k, 2)), length_of(b, q, 2)
    ends = b.Unsqueeze(lengths, axes=[1, 2, 3]) if lengths else None
    if not is_causal:
        return keys < ends
    last = b.Unsqueeze(counting_to(b, count), axes=[1])
    if past:
        return keys <= last + length_of(b, past, 2)
    return keys <= (last if ends is None else last + (ends - count))
