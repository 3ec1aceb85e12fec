"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.types import DTYPES, Array, DType
from .activations import softmax
from .elementwise import check_broadcasts
from .layout import pad_with
from .linear import matmul
from .table import implements, widen


@implements("Attention")
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    opset: int,
    outputs: int,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    softmax_precision: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> Any:
    """Windows and padded caches are left to the reference. Nothing of opset 23 may be, since the
    reference pads a short mask at every opset."""
    if lengths is not None:
        return NotImplemented
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    packed = q.ndim == 3
    if packed:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k, v = np.concatenate((past_key, k), 2), np.concatenate((past_value, v), 2)
    scaled = widen(q) * (1 / math.sqrt(q.shape[3]) if scale is None else scale)
    scores = _grouped_product(scaled, widen(k).mT)
    bias = _bias(mask, scores, past if is_causal else None, opset)
    stages = _weigh(scores, bias, softcap, softmax_precision, in_place=outputs < 4)
    y = _grouped_product(stages[-1], widen(v)).astype(q.dtype, copy=False)
    if packed:
        y = y.transpose(0, 2, 1, 3).reshape(len(y), y.shape[2], y.shape[1] * y.shape[3])
    return (y, k, v) if outputs < 4 else (y, k, v, stages[qk_matmul_output_mode].astype(q.dtype))


def _heads(x: Array, count: int) -> Array:
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def _grouped_product(a: Array, b: Array) -> Any:
    """A product for each head of `a`. The heads that share one of `b` are multiplied as one."""
    (batch, heads, rows, depth), shared = a.shape, b.shape[1]
    grouped = a.reshape(batch, shared, heads // shared * rows, depth)
    return matmul(grouped, b).reshape(batch, heads, rows, b.shape[3])


def _bias(mask: Array | None, scores: Array, past: int | None, opset: int) -> Array | None:
    """What to add to the scores. With `past`, each query sees only the keys up to its own."""
    (queries, keys), bias = scores.shape[2:], None
    if mask is not None:
        bias = _additive(mask, scores.dtype)
        if opset >= 24 and bias.ndim:  # before, a mask with one column was broadcast
            bias = pad_with(bias, [(0, max(keys - bias.shape[-1], 0))], -np.inf)
        check_broadcasts("the mask", bias, scores)
    if past is not None:
        causal = _additive(np.tri(queries, keys, past, bool), scores.dtype)
        bias = causal if bias is None else bias + causal
    return bias


def _additive(mask: Array, dtype: DType) -> Array:
    if mask.dtype == bool:
        return np.asarray(np.where(mask, dtype.type(0), dtype.type(-np.inf)))
    return mask.astype(dtype, copy=False)


def _weigh(
    scores: Array, bias: Array | None, softcap: float, precision: int, in_place: bool
) -> tuple[Array, ...]:
    """The scores as given, capped, masked, and as weights. `in_place` spoils all but the last."""
    capped = np.tanh(scores / softcap) * softcap if softcap > 0 else scores
    masked = capped if bias is None else np.add(capped, bias, out=capped if in_place else None)
    logits = masked.astype(DTYPES[precision], copy=False) if precision else masked
    weights = softmax(logits, axis=-1, out=logits if in_place else None)
    if bias is not None and (blind := (bias == -np.inf).all(-1, keepdims=True)).any():
        # A query that may see no key gives zeros.
        np.copyto(weights, np.zeros((), weights.dtype), where=blind)
    return scores, capped, masked, weights.astype(scores.dtype, copy=False)
