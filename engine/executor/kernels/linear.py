"""Matrix products, and Attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.types import Array
from .activations import softmax
from .layout import pad_with
from .table import FLOAT32, implements, in_float32


@implements("MatMul")
@in_float32
def matmul(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2:  # one large product is faster than a batch of them
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (for_blas(rows) @ for_blas(b)).reshape(*a.shape[:-1], b.shape[1])
    return for_blas(a) @ for_blas(b)


def for_blas(x: Array) -> Array:
    """numpy falls back on a slow loop unless the rows or the columns are contiguous."""
    if x.ndim < 2 or x.flags.c_contiguous:
        return x
    steps = x.strides[-2:]
    return x if min(steps) == x.itemsize else np.ascontiguousarray(x)


@implements("Gemm")
@in_float32
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Array:
    y = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta == 1:
        y += c
    elif c is not None and beta != 0:
        y = y + np.broadcast_to(c * beta, y.shape)
    return y.astype(a.dtype, copy=False)  # type: ignore[no-any-return]


@implements("Einsum")
@in_float32
def einsum(*operands: Array, equation: str) -> Any:
    # Finding a path lets BLAS do the work, but costs more than a small product does.
    large = len(operands) > 1 and sum(x.size for x in operands) > 4096
    result = np.einsum(equation.replace(" ", ""), *operands, optimize=large)
    return np.asarray(result).astype(operands[0].dtype, copy=False)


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
    outputs: int,
    is_causal: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> Any:
    """The forms that models use. Windows, padded caches and narrow floats are the reference's."""
    if outputs > 3 or lengths is not None or not q.dtype == v.dtype == FLOAT32:
        return NotImplemented
    packed = q.ndim == 3
    if packed:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k, v = np.concatenate((past_key, k), 2), np.concatenate((past_value, v), 2)
    (batch, heads, queries, width), (shared, keys) = q.shape, k.shape[1:3]
    grouped = (batch, shared, heads // shared * queries)  # the heads that share a key, as one
    scaled = q * (1 / math.sqrt(width) if scale is None else scale)
    scores = matmul(scaled.reshape(*grouped, width), k.mT).reshape(batch, heads, queries, keys)
    if softcap > 0:
        scores = np.tanh(scores / softcap) * softcap
    bias = _attention_bias(mask, queries, keys, past if is_causal else None)
    if bias is not None:
        scores += bias
    weights = softmax(scores, axis=-1, out=scores)
    if bias is not None and (blind := (bias == -np.inf).all(-1, keepdims=True)).any():
        np.copyto(weights, 0, where=blind)  # a query that may see no key gives zeros
    y = matmul(weights.reshape(*grouped, keys), v).reshape(batch, heads, queries, v.shape[3])
    if packed:
        y = y.transpose(0, 2, 1, 3).reshape(batch, queries, heads * v.shape[3])
    return y, k, v


def _heads(x: Array, count: int) -> Array:
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def _attention_bias(mask: Array | None, queries: int, keys: int, past: int | None) -> Array | None:
    """What to add to the scores. With `past`, each query sees only the keys up to its own."""
    hidden, seen = np.float32(-np.inf), np.float32(0)
    bias = None
    if mask is not None:
        bias = np.where(mask, seen, hidden) if mask.dtype == bool else mask.astype(FLOAT32)
        bias = pad_with(bias, [(0, max(keys - bias.shape[-1], 0))], hidden)
    if past is not None:
        causal = np.where(np.tri(queries, keys, past, bool), seen, hidden)
        bias = causal if bias is None else bias + causal
    return bias
