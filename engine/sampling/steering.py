"""Looking for inputs that give some entry of an inner value a wanted number.

The inputs are moved along a line until an entry has passed the number, and that stretch of the
line is then narrowed by the Illinois method. This needs no gradient, and so no rule for any op.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.types import Array, is_float
from .sampler import Sample, rng_of

_STRIDES = (0, 1, 6, 40, 1e3, 1e6)
_MOST_STEPS = 24
_NEAR = 1e-4

_Line: TypeAlias = Callable[[float], Sample]


class _Point(NamedTuple):
    place: float
    entries: Array


class Steering:
    """`read` gives the value for a sample, or None. It is called at most `runs` times."""

    def __init__(self, read: Callable[[Sample], Any], runs: int) -> None:
        self._read, self._runs = read, runs

    def towards(self, targets: Sequence[float], base: Sample) -> Iterator[Sample]:
        """Samples that come near each target, and then as near as floats allow."""
        for line in _lines(base):
            wanted = list(targets)
            for a, b in self._stretches(line):
                for target in list(wanted):
                    if (index := _crossing(a.entries, b.entries, target)) is not None:
                        wanted.remove(target)
                        yield from self._narrowed(line, a, b, index, target)
                if not wanted:
                    break

    def _at(self, line: _Line, place: float) -> _Point | None:
        self._runs -= 1
        found = self._read(line(place)) if self._runs >= 0 else None
        if isinstance(found, np.ndarray) and found.dtype.kind != "O":
            return _Point(place, found.astype(np.float64).ravel())
        return None

    def _stretches(self, line: _Line) -> Iterator[tuple[_Point, _Point]]:
        """Outwards from the middle, to either side in turn."""
        last: dict[int, _Point | None] = dict.fromkeys((1, -1), self._at(line, _STRIDES[0]))
        for stride, side in itertools.product(_STRIDES[1:], last):
            a, b = last[side], self._at(line, side * stride)
            if a and b and a.entries.shape == b.entries.shape:
                yield a, b
            last[side] = b or a

    def _narrowed(
        self, line: _Line, a: _Point, b: _Point, index: int, target: float
    ) -> Iterator[Sample]:
        (s, miss_s), (t, miss_t) = ((p.place, p.entries[index] - target) for p in (a, b))
        was_near = False
        for _ in range(_MOST_STEPS):
            if not miss_t or miss_s == miss_t:
                break
            point = self._at(line, t - miss_t * (t - s) / (miss_t - miss_s))
            if point is None or point.entries.shape != a.entries.shape:
                break
            miss = point.entries[index] - target
            s, miss_s = (t, miss_t) if miss * miss_t < 0 else (s, miss_s / 2)
            t, miss_t = point.place, miss
            if miss and not was_near and abs(miss) <= _NEAR * abs(target):
                was_near = True
                yield line(t)
        yield line(t)


def _crossing(a: Array, b: Array, target: float) -> int | None:
    """Of the entries that pass the target, the one that moves least."""
    passes = ((a - target) * (b - target) <= 0) & np.isfinite(a - b)
    return int(np.argmin(np.where(passes, np.abs(a - b), np.inf))) if passes.any() else None


def _lines(base: Sample) -> Iterator[_Line]:
    """All entries scaled, moved at random, moved alike, and one entry moved far."""
    feeds = base.feeds.items()
    floats = {name: x for name, x in feeds if isinstance(x, np.ndarray) and is_float(x.dtype)}
    rng = rng_of(base)

    def line(keep: float, direction: Callable[[Array], Any]) -> _Line:
        ways = {name: direction(x.astype(np.float64)) for name, x in floats.items()}

        def at(place: float) -> Sample:
            moved = {n: np.asarray(keep * x + place * ways[n], x.dtype) for n, x in floats.items()}
            return Sample({**base.feeds, **moved}, "inputs aimed at it", base.seed, extreme=True)

        return at

    if floats:
        yield line(0, lambda x: x)
        yield line(1, lambda x: rng.standard_normal(x.shape))
        yield line(0, np.ones_like)
        yield line(1, lambda x: (np.arange(x.size) == x.size // 2).reshape(x.shape))
