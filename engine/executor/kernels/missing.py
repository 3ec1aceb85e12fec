"""Ops that `onnx.reference` does not have."""

from __future__ import annotations

import math
from collections.abc import Sequence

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
