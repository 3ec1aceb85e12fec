"""Samples like the user's, of other sizes and magnitudes.

What tracing froze leaves no mark in the graph to aim at. So sizes and magnitudes go far both ways,
which passes any threshold, and then to the numbers that the reference's own code holds.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ..checks.tolerance import is_inexact, widened
from ..ir.types import Array
from ..sampling.sampler import Sample, Sampler, rng_of
from ..support.errors import WorkbenchError
from .axes import Sizes, group_axes, resized, sizes_in, summed

_CHEAP = 0.1  # of work, up to which a sample keeps the user's sizes
_LONG = (64, 301, 1100)
_MOST_SIZE, _MOST_SYMBOLS, _MOST_NUMBERS = 20_000, 4, 12
_SWEPT, _LARGEST_BATCH = 32, 130


class Variations:
    """`literals` name the feeds that are Python numbers to the reference. They stay as they are."""

    def __init__(self, sampler: Sampler, first: Sample, literals: Collection[str] = ()) -> None:
        self._sampler, self._first, self._literals = sampler, first, literals
        self._groups = group_axes(sampler.graph, first.feeds)
        self._sizes = sizes_in(first.feeds, self._groups)
        self._is_cheap = sampler.budget.cost(sampler.sizes_of(first)) <= _CHEAP
        arrays = {n: x for n, x in first.feeds.items() if isinstance(x, np.ndarray) and x.size}
        arrays = {name: x for name, x in arrays.items() if name not in literals}
        self._masks = {name for name, x in arrays.items() if _is_mask(x)}
        fixed = self._masks | {value.name for value in sampler.sizing}
        self._floats = [name for name, x in arrays.items() if is_inexact(x) and name not in fixed]

    def usual(self) -> Iterator[Sample]:
        """The first few are due, whatever they cost."""
        has_length = any(group[0][1] for group in self._groups)
        other = {group: 2 + (size == 2) for group, size in self._sizes.items()}
        yield from self._sized("other inputs", [{}], due=self._is_cheap or not other)
        yield from self._drawn("inputs of other sizes", {}) if other else ()
        yield from self._sized("inputs of other sizes", [other][: len(other)], due=0)
        yield from self._sized("inputs of size 1", [dict.fromkeys(other, 1)][: len(other)], due=1)
        yield from self._masked()
        yield from self._altered(self._magnitudes(), due=2)
        yield from self._at_lengths("long inputs", _LONG[:1], due=has_length)
        yield from self._at_lengths("inputs with one other size", (1, 2, 5, 8))
        yield from self._at_lengths("long inputs", _LONG[1:])

    def around(self, numbers: Iterable[float]) -> Iterator[Sample]:
        """With sizes and entries on both sides of each."""
        chosen = sorted(set(numbers), key=abs, reverse=True)[:_MOST_NUMBERS]
        sizes = [int(n) for n in chosen if 1 < n <= _MOST_SIZE and n == int(n)]
        title = "inputs of a size that the code names"
        yield from self._at_lengths(title, [n + step for step in (1, 0) for n in sizes])
        levels = (n + step * max(abs(n) / 8, 0.01) for n in chosen for step in (1, -1))
        title = "inputs near a number that the code names"
        yield from self._altered((title, 1e-3, level) for level in levels)

    def special(self) -> Iterator[Sample]:
        """For branches that guard against the unusual."""
        yield from self._altered([("inputs of zero", 0, 0), ("huge inputs", 1e6, 0)])
        for title, entry in (("inputs that hold NaN", np.nan), ("infinite inputs", np.inf)):
            for sample in self._altered([(title, 1, 0)]):
                for name in self._floats:
                    sample.feeds[name].flat[-1] = entry
                yield sample

    def swept(self) -> Iterator[Sample]:
        """Each small size in turn, in search of the one that the graph was traced at."""
        yield from self._at_lengths("inputs with one other size", range(1, _SWEPT + 1))

    def _magnitudes(self) -> Iterator[tuple[str, float, float]]:
        size = max(
            (float(np.nanstd(widened(self._first.feeds[n]))) for n in self._floats), default=0
        )
        shift = 4 * size if 0 < size < np.inf else 4
        yield from [("large inputs", 30, 0), ("negative inputs", 1, -shift)]
        yield from [("positive inputs", 1, shift), ("small inputs", 0.01, 0)]
        yield from [("negated inputs", -1, 0), ("very large inputs", 1000, 0)]

    def _at_lengths(self, title: str, lengths: Iterable[int], due: int = 0) -> Iterator[Sample]:
        """One group of axes at a time."""
        groups = self._groups[:_MOST_SYMBOLS]
        most = {g: _LARGEST_BATCH if g[0][1] == 0 and groups[1:] else _MOST_SIZE for g in groups}
        wishes = ({g: n} for n in lengths for g in groups if self._sizes[g] != n <= most[g])
        return self._sized(title, wishes, due)

    def _sized(self, title: str, wishes: Iterable[Sizes], due: int) -> Iterator[Sample]:
        for number, wish in enumerate(wishes):
            sizes = {**(self._sizes if self._is_cheap else {}), **wish}
            if number < due or self._sampler.budget.allows(self._by_symbol(sizes), share=0.5):
                yield from self._drawn(title, sizes)

    def _by_symbol(self, sizes: Sizes) -> dict[str, int]:
        by_axis = {axis: size for group, size in sizes.items() for axis in group}
        return {s: by_axis[axis] for s, axis in self._sampler.axes.items() if axis in by_axis}

    def _altered(
        self, changes: Iterable[tuple[str, float, float]], due: int = 0
    ) -> Iterator[Sample]:
        """Each change is a title, a factor and a shift."""
        for number, (title, factor, shift) in enumerate(changes if self._floats else ()):
            for sample in self._sized(title, [{}], due > number):
                given = (
                    sample.feeds if not self._is_cheap or self._is_plain() else self._first.feeds
                )
                new = {
                    n: np.asarray(given[n] * factor + shift, given[n].dtype) for n in self._floats
                }
                yield sample._replace(feeds={**given, **new}, title=title, extreme=True)

    def _is_plain(self) -> bool:
        """Whether the user's example is all zeros or the like, which no factor changes."""
        return all(np.ptp(widened(self._first.feeds[name])) == 0 for name in self._floats)

    def _masked(self) -> Iterator[Sample]:
        """Code often takes a short cut where nothing is padded."""
        for number, name in enumerate(sorted(self._masks)[:_MOST_SYMBOLS]):
            is_padded = len(np.unique(self._first.feeds[name])) == 1
            for sample in self._sized("", [{}], due=not number):
                mask = _mask_like(self._first.feeds[name], sample.feeds[name].shape, is_padded)
                title = "inputs with another mask"
                yield sample._replace(feeds={**sample.feeds, name: mask}, title=title)

    def _drawn(self, title: str, sizes: Sizes) -> Iterator[Sample]:
        """The sampler keeps to the sizes that the graph can run, but that may be the very fault.

        So where it departs from the `sizes`, those are tried too, and the reference is the judge.
        """
        try:
            sample = self._sampler.draw(title, self._by_symbol(sizes))
        except WorkbenchError:
            sample = self._first._replace(title=title, given=None)
        drawn = sizes_in({**self._first.feeds, **sample.feeds}, self._groups)
        is_free = not summed(self._sizes, drawn).intersection(sizes)
        if is_free and any(drawn[group] != size for group, size in sizes.items()):
            feeds = resized({**self._first.feeds, **sample.feeds}, {**drawn, **sizes})
            yield self._like_the_users(sample._replace(feeds=feeds, extreme=True))
        yield self._like_the_users(sample)

    def _like_the_users(self, sample: Sample) -> Sample:
        """The user knows which entries make sense, and gave those that the graph does not take."""
        self._sampler.budget.spend(self._sampler.sizes_of(sample))
        sizes = sizes_in({**self._first.feeds, **sample.feeds}, self._groups)
        grown = {self._sizes[group]: size for group, size in sizes.items()}
        taken = {value.name for value in self._sampler.graph.inputs} & sample.feeds.keys()
        feeds, rng = dict(sample.feeds), rng_of(sample)
        for name, own in self._first.feeds.items():
            shape = (
                np.shape(feeds[name])
                if name in taken
                else tuple(grown.get(n, n) for n in np.shape(own))
            )
            if name in self._masks:
                feeds[name] = _mask_like(own, shape, len(np.unique(own)) > 1)
            elif name in self._floats and (name not in taken or np.ptp(widened(own)) > 0):
                feeds[name] = _floats_like(own, shape, rng)
            elif name in self._literals or name not in taken:
                feeds[name] = np.resize(own, shape)
        return sample._replace(feeds=feeds)


def halfway(one: Sample, other: Sample) -> Sample | None:
    """None unless the two have the same shapes, and differ in their floats."""
    pairs = {name: (x, other.feeds.get(name, x)) for name, x in one.feeds.items()}
    if any(np.shape(x) != np.shape(y) for x, y in pairs.values()):
        return None
    apart = {n: (x, y) for n, (x, y) in pairs.items() if is_inexact(x) and not np.array_equal(x, y)}
    middle = {name: np.asarray(x / 2 + y / 2, x.dtype) for name, (x, y) in apart.items()}
    title = "inputs near the border of a branch"
    sample = one._replace(feeds={**one.feeds, **middle}, title=title, given=None, extreme=True)
    return sample if apart else None


def _is_mask(x: Array) -> bool:
    """Zeros and one other entry, such as 1 or −inf. All zeros in floats are just an example."""
    if x.dtype.kind in "OUSc" or not (x.ndim or x.dtype == bool):
        return False
    others = np.unique(x[x != 0])
    if is_inexact(x):
        return len(others) == 1 and x.size > 2 and not x.all()
    return others.tolist() in ([], [1])


def _mask_like(own: Array, shape: tuple[int, ...], is_padded: bool) -> Array:
    """Whether 0 or 1 means "attend" is not known, but it is the commoner of the two."""
    entries, counts = np.unique(own, return_counts=True)
    usual = own.flat[0] if counts.max() * 2 == own.size else entries[counts.argmax()]
    mask = np.full(shape, usual, own.dtype)
    if is_padded and (not shape or (mask.size and shape[-1] > 1)):
        other = next((entry for entry in entries if entry != usual), not usual)
        mask.flat[-max(shape[-1] // 3, 1) if shape else 0 :] = other
    return mask


def _floats_like(own: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    """Between the user's own entries, so that what must be positive is, and no two are tied."""
    entries = np.sort(widened(own).ravel()[:: own.size // 4096 | 1])
    entries = entries[np.isfinite(entries)] if np.isfinite(entries).any() else np.zeros(1)
    places = rng.uniform(0, len(entries) - 1, shape)
    return np.asarray(np.interp(places, np.arange(len(entries)), entries)).astype(own.dtype)
