"""Small wrong edits of one value, and the numbers that place them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator
from onnx import ModelProto, TensorProto

from .measure import onnxruntime_outputs
from .models import Feeds
from .rewrites import Edit


def normal(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def between(rng: Generator, low: float, high: float) -> int:
    """A whole number, as likely in each decade."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def peak(model: ModelProto, name: str, given: Feeds) -> float:
    """The entry of a value that is furthest from 0, other than those that a mask sets."""
    model.graph.output.add(name=name)
    entries = onnxruntime_outputs(model, given)[-1].ravel()
    model.graph.output.pop()
    entries = entries[np.abs(entries) < 1e30]
    return float(entries[np.abs(entries).argmax()])


# Edits of one value. The first three alter it where it equals `hit`, and hardly anywhere else.


def band(rng: Generator, hit: float) -> Edit:
    width = abs(hit) / between(rng, 30, 3000)
    low = hit - width * rng.uniform(0.2, 0.8)
    return lambda op, x: op.Where(op.And(op.Greater(x, low), op.Less(x, low + width)), 0.0, x)


def far_clip(rng: Generator, hit: float) -> Edit:
    bound = abs(hit) * rng.uniform(0.7, 0.9)
    return rng.choice(
        [
            lambda op, x: op.Clip(x, -bound, bound),
            lambda op, x: op.Min(x, bound) if hit > 0 else op.Max(x, -bound),
        ]
    )


def sentinel(rng: Generator, hit: float) -> Edit:
    return lambda op, x: op.Where(op.Equal(x, hit), 0.0, x)


def zero_past(length: int) -> Edit:
    def edit(op: Any, x: Any) -> Any:
        places = op.Range(0, op.Gather(op.Shape(x), 1), 1)
        return op.Where(op.Reshape(op.Less(places, length), [-1, 1]), x, 0.0)

    return edit


def other_row(rng: Generator, table: np.ndarray, row: int) -> Edit:
    changed = table.copy()
    changed[row] = rng.choice([0, 0.5]) * table[row - 1]
    return lambda op, x: changed


def through(dtype: int) -> Edit:
    return lambda op, x: op.Cast(op.Cast(x, to=dtype), to=TensorProto.INT64)


def scaled(op: Any, x: Any) -> Any:
    return op.Mul(x, 0.9)
