"""Ops that draw random numbers. A node's `seed` attribute has already gone into its `rng`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import RandomState

from ...ir.types import DTYPES, Array
from .table import implements, widen


@implements("RandomNormal")
def random_normal(
    *, rng: RandomState, shape: Sequence[int], dtype: int, mean: float, scale: float
) -> Array:
    return np.asarray(rng.standard_normal(tuple(shape)) * scale + mean).astype(DTYPES[dtype])


@implements("RandomNormalLike")
def random_normal_like(
    x: Array, *, rng: RandomState, mean: float, scale: float, dtype: int = 0
) -> Array:
    drawn = np.asarray(rng.standard_normal(x.shape) * scale + mean)
    return drawn.astype(DTYPES.get(dtype, x.dtype))


@implements("RandomUniform")
def random_uniform(
    *, rng: RandomState, shape: Sequence[int], dtype: int, low: float, high: float
) -> Array:
    return rng.uniform(low, high, tuple(shape)).astype(DTYPES[dtype])


@implements("RandomUniformLike")
def random_uniform_like(
    x: Array, *, rng: RandomState, low: float, high: float, dtype: int = 0
) -> Array:
    return rng.uniform(low, high, x.shape).astype(DTYPES.get(dtype, x.dtype))


@implements("Bernoulli")
def bernoulli(p: Array, *, rng: RandomState, dtype: int = 0) -> Array:
    return np.asarray(rng.uniform(size=p.shape) < widen(p)).astype(DTYPES.get(dtype, p.dtype))


@implements("Multinomial")
def multinomial(logits: Array, *, rng: RandomState, dtype: int, sample_size: int) -> Array:
    logits = logits.astype(np.float64)
    bounds = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    drawn = rng.uniform(size=(len(logits), sample_size)) * bounds[:, -1:]
    classes = [np.searchsorted(b, d, side="right") for b, d in zip(bounds, drawn, strict=True)]
    return np.array(classes, DTYPES[dtype]).reshape(drawn.shape)


@implements("Dropout")
def dropout(
    x: Array,
    ratio: Array | float | None = None,
    training: Array | None = None,
    *,
    rng: RandomState | None,
    opset: int,
    outputs: int,
    is_test: int = 1,
) -> Array | tuple[Array, Array]:
    mask_type = bool if opset >= 10 else x.dtype
    if rng is None or training is None or not training.item():
        return (x, np.ones(x.shape, mask_type)) if outputs > 1 else x
    dropped = 0.5 if ratio is None else float(np.asarray(ratio).item())
    if not 0 <= dropped < 1:
        raise ValueError(f"its ratio is {dropped}, and must be at least 0 and below 1")
    mask = np.asarray(rng.uniform(size=x.shape) >= dropped)
    return (widen(x) * mask * (1 / (1 - dropped))).astype(x.dtype), mask
