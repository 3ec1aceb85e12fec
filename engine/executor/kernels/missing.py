"""Ops that `onnx.reference` does not have."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.types import Array
from .table import implements, in_float32


@implements("MaxRoiPool")
@in_float32
def max_roi_pool(
    x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Array:
    y = np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for pooled, region in zip(y, regions, strict=True):
        corners = region[1:] * spatial_scale
        left, top, right, bottom = (int(c + math.copysign(0.5, c)) for c in corners)
        for row, rows in enumerate(_bins(top, bottom, pooled_shape[0])):
            for column, columns in enumerate(_bins(left, right, pooled_shape[1])):
                if (part := x[int(region[0]), :, rows, columns]).size:
                    pooled[:, row, column] = part.max((1, 2))
    return y


def _bins(first: int, last: int, count: int) -> list[slice]:
    size = np.float32(max(last - first + 1, 1)) / count
    edges = [(math.floor(i * size), math.ceil((i + 1) * size)) for i in range(count)]
    return [slice(max(first + start, 0), max(first + end, 0)) for start, end in edges]


@implements("ai.onnx.ml.ZipMap")
def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@implements("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int,
    default_string: str,
) -> Array:
    if x.dtype.kind == "O":
        numbers = dict(zip(cats_strings, cats_int64s, strict=True))
        return np.array([numbers.get(s, default_int64) for s in x.flat], np.int64).reshape(x.shape)
    texts = dict(zip(cats_int64s, cats_strings, strict=True))
    return np.array([texts.get(n, default_string) for n in x.flat], object).reshape(x.shape)


@implements("ai.onnx.ml.CastMap")
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    if cast_to == "TO_STRING":
        entries = (x.get(key, "0.f") for key in keys)
        return np.array([[e if isinstance(e, str) else f"{e:f}" for e in entries]], object)
    numbers = np.array([[float(x.get(key, 0)) for key in keys]])
    return numbers.astype(np.int64 if cast_to == "TO_INT64" else np.float32)
