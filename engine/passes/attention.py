"""Scaled dot-product attention, fused in steps: its core, and then what stands around it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..builder.handle import Handle, unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Rewrite
from ..rewriting.rule import rule
from ..support.numbers import number_text
from .heads import absorb_heads, absorb_shared_keys
from .kit import (
    as_factor,
    broadcasts_into,
    dims_of,
    floats,
    is_scalar_for,
    operand_orders,
    producer_if,
    require_float16_or_32,
    require_one_use,
)
from .kv_cache import absorb_cache, measure_cache_by_its_parts
from .masks import SWALLOWS_SCORES, absorb_causal_mask, attention_mask

_MAX_DEPTH = 8  # of the scales and masks between the two products


@dataclass
class _Scores:
    """product · scale, perhaps capped, then each mask: an Add, or a Where that fills in a very low
    number. The cap is Gemma 2's: cap · tanh(scores / cap)."""

    product: Node
    scale: float = 1.0
    cap: float | None = None
    masks: list[tuple[Node, Value]] = field(default_factory=list)  # with the scores each reads
    nodes: list[Node] = field(default_factory=list)


def _scaling(b: Rewrite, value: Value) -> tuple[Value, float] | None:
    """(x, c) if `value` is x · c for one positive number c."""
    node = producer_if(b, value, "Mul", "Div")
    if node is None:
        return None
    for x, c in operand_orders(node):
        if is_scalar_for(c, x) and floats(c).item() > 0:
            return x, as_factor(node, floats(c)).item()
    return None


def _is_blown_up(b: Rewrite, value: Value) -> bool:
    """Whether a constant factor, such as a division by 0, makes `value` infinite or NaN."""
    node = producer_if(b, value, "Mul", "Div")
    factors = () if node is None else node.inputs[node.op == "Div" :]
    return node is not None and any(
        c.is_constant and not np.isfinite(as_factor(node, floats(c))).all() for c in factors
    )


def _read_scores(b: Rewrite, value: Value, depth: int = 0) -> _Scores | None:
    """Walk up from the Softmax, through masks and then scales, to the product of Q and K."""
    node = producer_if(b, value, "MatMul", "Mul", "Div", "Tanh", "Add", "Where")
    if node is None or depth > _MAX_DEPTH:
        return None
    if node.op == "MatMul":
        return _Scores(node, nodes=[node])
    if scaling := (node.inputs[0], 1.0) if node.op == "Tanh" else _scaling(b, value):
        scores = _read_scores(b, scaling[0], depth + 1)
        if scores is None or scores.masks or (node.op == "Tanh" and scores.cap):
            return None
        scores.scale *= scaling[1]
        scores.cap = 1.0 if node.op == "Tanh" else scores.cap and scores.cap * scaling[1]
        scores.nodes.append(node)
        return scores
    for inner in node.inputs[-2:] if node.op in ("Add", "Where") else ():
        if (scores := _read_scores(b, inner, depth + 1)) is not None:
            scores.masks.append((node, inner))
            scores.nodes.append(node)
            return scores
    return None


def _added_mask(b: Rewrite, scores: _Scores) -> Handle | None:
    """All the masks as one value to add to the scores."""
    total = None
    for node, inner in scores.masks:
        first, second = node.inputs[-2:]
        other = second if first is inner else first
        for part in (other, *node.inputs[:-2]):
            b.require(
                part is not inner and broadcasts_into(part, dims_of(scores.product.output)),
                f"the mask {part!r} may not fit into the scores, {scores.product.output.type}",
            )
        if node.op == "Add":
            total = b.wire(other) if total is None else total + b.wire(other)
            continue
        b.require(
            other.is_constant and (floats(other) < SWALLOWS_SCORES).all(),
            f"{node.label} does not fill with a constant so low that adding it does the same",
        )
        kept = b.weight(np.zeros((), other.dtype), "zero") if total is None else total
        total = b.Where(node.inputs[0], *((kept, other) if first is inner else (other, kept)))
    return total


def _transposed(b: Rewrite, value: Value) -> Handle:
    """`value` with its last two axes swapped, without adding a Transpose to a Transpose."""
    perm = list(range(len(dims_of(value))))
    if (earlier := producer_if(b, value, "Transpose")) is not None:
        value, perm = earlier.inputs[0], b.attribute(earlier, "perm") or perm[::-1]
    perm = [*perm[:-2], perm[-1], perm[-2]]
    return b.wire(value) if perm == sorted(perm) else b.Transpose(value, perm=perm)


def _queries_and_keys(b: Rewrite, scores: _Scores, v: Handle) -> tuple[Handle, Handle, float]:
    """Q and K as Attention takes them, and all the scales on them and on their product as one."""
    (query, q_scale), (key, k_scale) = (_scaling(b, x) or (x, 1) for x in scores.product.inputs)
    b.require(not _is_blown_up(b, query) and not _is_blown_up(b, key), "the scores are not finite")
    rank = len(dims_of(v))
    b.require(
        rank in (3, 4) and query.rank == key.rank == rank, "Q, K and V are not all 3-D or 4-D"
    )
    return b.wire(query), _transposed(b, key), scores.scale * q_scale * k_scale


def _require_matching_sizes(b: Rewrite, q: Handle, k: Handle, v: Handle) -> None:
    """MatMul broadcasts its leading axes, and Attention only one head of keys and values."""
    b.require(
        dims_of(k)[:-1] == dims_of(v)[:-1]
        and dims_of(q)[0] == dims_of(k)[0]
        and (v.rank == 3 or dims_of(k)[1] in (1, dims_of(q)[1])),
        f"Q, K and V may differ in batch, heads or length: {q.type}, {k.type} and {v.type}",
    )


def _weighted_values(op: Any, logits: Any, v: Any) -> Any:
    weights = op.Softmax(logits, name="softmax")
    return op.either(weights, op.Where(op.IsNaN(weights), 0, weights, name="zeroing")) @ v


@rule(_weighted_values, on_type_change="skip")
def _fuse_core(
    b: Rewrite, logits: Handle, v: Handle, softmax: Node, zeroing: Node | None
) -> Handle:
    scores = _read_scores(b, unwrap(logits))
    if scores is None:
        raise Miss(f"{softmax.label} does not read a MatMul that is scaled and then masked")
    for node in scores.nodes:
        require_one_use(b, node)
    require_float16_or_32(b, v, "Attention")
    q, k, scale = _queries_and_keys(b, scores, v)
    b.require(
        b.attribute(softmax, "axis") in (-1, len(dims_of(v)) - 1),
        "the Softmax is not over the keys",
    )
    _require_matching_sizes(b, q, k, v)
    for factor in (scale, scores.cap or 1):
        b.require(1e-20 < factor < 1e20, f"the scale {number_text(factor)} is out of range")
    b.require(b.opset >= 23, f"Attention needs opset 23, and this graph has {b.opset}")
    mask = _added_mask(b, scores)
    if mask is not None:
        mask = attention_mask(b, mask, q, k, nan_is_zeroed=zeroing is not None)
    heads = 1 if v.rank == 3 else None
    masked = " + mask" * (mask is not None)
    b.because(f"softmax(Q·Kᵀ · {number_text(scale)}{masked}) · V is Attention.")
    return b.Attention(
        q, k, v, mask, scale=scale, softcap=scores.cap, q_num_heads=heads, kv_num_heads=heads
    )


@graph_pass(
    example="""(float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v) => (float[1,2,3,4] y)
        <float root = {2}>
        { t = Transpose<perm = [0, 1, 3, 2]>(k)  m = MatMul(q, t)  s = Div(m, root)
          p = Softmax(s)  y = MatMul(p, v) }"""
)
def fuse_attention(editor: Editor) -> Iterator[Change | Miss]:
    """softmax(Q·Kᵀ·scale + mask)·V, with the cutting into heads around it, is Attention.

    It takes in repeated keys, the Concats of a cache, and a causal mask where `is_causal` is exact.
    Rows that are masked whole give what they gave before. The scores themselves are taken to be
    finite: a NaN score that a Where used to hide now reaches the result. onnxruntime does not run
    Attention on an empty batch or sequence.
    """
    around = absorb_shared_keys, measure_cache_by_its_parts, absorb_cache, absorb_causal_mask
    yield from in_turn(editor, _fuse_core, *around, absorb_heads)
