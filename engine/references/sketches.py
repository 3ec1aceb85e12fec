"""A tensor in 61 numbers, from which its distance to another can be told.

This is a count sketch: each entry is added, with a random sign, to one of the numbers. Distances
are kept to about a tenth, no entry is left out, and a whole run of a large model fits in memory.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from ..checks.tolerance import is_inexact
from ..ir.types import Array

_BUCKETS = 61  # a prime, so that no axis lines up with them
_BLOCK = _BUCKETS << 12
_MASKED = -9e3  # attention adds −1e4 or less, beside which the other entries would vanish
_LARGEST = 1e30
_LEAST_VARIED = 3


class Sketch(NamedTuple):
    shape: tuple[int, ...]
    sums: Array
    is_telling: bool  # varied enough that it equals no other tensor by chance

    def distance(self, other: Sketch) -> float:
        """About the relative error."""
        if self.shape != other.shape:
            return np.inf
        return float(self.distances(other.sums))

    def distances(self, sums: Array) -> Array:
        """To each row of other sketches' sums."""
        gaps: Array = np.linalg.norm(sums - self.sums, axis=-1)
        return gaps / max(float(np.linalg.norm(self.sums)), 1e-300)


def sketch(x: Array) -> Sketch:
    flat, sums = x.ravel(), np.zeros(_BUCKETS)
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    for start in range(0, flat.size if flat.dtype.kind not in "OU" else 0, _BLOCK):
        block = flat[start : start + _BLOCK].astype(np.float32)
        block = np.where(block > _MASKED, np.minimum(block, _LARGEST), -1) * _signs()[: block.size]
        sums += np.pad(block, (0, -block.size % _BUCKETS)).reshape(-1, _BUCKETS).sum(0, np.float64)
    some = flat[:: flat.size // 256 | 1]
    is_telling = is_inexact(x) and len(np.unique(some.astype(np.float32))) >= _LEAST_VARIED
    return Sketch(x.shape, sums, is_telling)


@cache
def _signs() -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), _BLOCK)
