"""A summary of a computed value, small enough to keep for every value of a run."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .plan import describe


class Stats(NamedTuple):
    """`min`, `max` and `mean` are of the finite entries, and None where there are none."""

    type: str  # as in "float32[2,3]"
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nans: int = 0
    infinities: int = 0

    @property
    def finite(self) -> bool:
        return not (self.nans or self.infinities)

    @property
    def magnitude(self) -> float | None:
        """The largest finite absolute value."""
        return None if self.min is None or self.max is None else max(-self.min, self.max)


def summarise(value: Any) -> Stats:
    type_ = describe(value)
    if isinstance(value, list) and value and all(isinstance(x, np.ndarray) for x in value):
        value = np.concatenate([x.ravel() for x in value])
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUS" or not value.size:
        return Stats(type_)
    if value.dtype.kind == "c":
        value = np.abs(value)
    elif value.dtype.isbuiltin == 2 or value.dtype == np.float16:
        value = value.astype(np.float32)
    low, high = (value.item(),) * 2 if value.size == 1 else (value.min().item(), value.max().item())
    if math.isfinite(low) and math.isfinite(high):
        return Stats(type_, low + 0, high + 0, float(low) if low == high else _mean(value))
    nans, finite = int(np.isnan(value).sum()), value[np.isfinite(value)]
    infinities = value.size - finite.size - nans
    return summarise(finite)._replace(type=type_, nans=nans, infinities=infinities)


def _mean(x: Any) -> float:
    mean = float(x.sum(dtype=None if x.dtype.kind == "f" else np.float64)) / int(x.size)
    return mean if math.isfinite(mean) else float((x / np.float64(x.size)).sum())  # it overflowed
