"""Trying a site alone, on values that are fed straight to its leaves."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..ir import traits
from ..ir.graph import Value, all_nodes
from ..ir.types import Array, Type, is_float
from ..sampling import aimed
from ..sampling.ranges import Range
from ..sampling.sampler import Sample, Sampler
from .error_bound import ErrorBound
from .runs import Runner
from .schedule import drawn
from .series import Series
from .sites import Site
from .tolerance import beyond_rounding, is_inexact, moved_specials, parts, widened
from .trial import OutcomeKind

_ALLOWANCE = 0.25  # of work, for one site
_SLIGHT = 0.01  # of the largest error: below this an entry is not one of those at fault
_COPYING = traits.MOVING_OPS | traits.SHAPE_READING_OPS | {"Concat", "Constant"}


class Alone:
    """The two sides of a site. Leaves are kept within `ranges`, which are by value id."""

    def __init__(
        self,
        site: Site,
        types: Sequence[Type],
        ranges: Mapping[int, Range] | None = None,
        bound: ErrorBound | None = None,
    ) -> None:
        self.site, self._ranges = site, ranges or {}
        self.old, self.new = site.graphs(types)
        self.series = Series(Runner(self.old), Runner(self.new), bound=bound and bound.for_part())

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.old, self.new, _ALLOWANCE)

    @property
    def was_tried(self) -> bool:
        """Where nothing is fed, or nothing comes out, agreeing on NaN or on no entries is all."""
        series = self.series
        ran = [sample for sample, why in series.skipped if why.kind is OutcomeKind.VACUOUS]
        if series.agreed or not ran:
            return bool(series.agreed)
        return not (self.old.inputs and any(x.size for x in parts(series.old.run(ran[0]).outputs)))

    def differs(self, samples: Iterable[Sample] | None = None) -> bool:
        """On `samples`, or else on those that are aimed at the site."""
        chosen = drawn(self._aimed() if samples is None else samples, self.series)
        return self.series.run(map(self.within_ranges, chosen)).fault is not None

    def within_ranges(self, sample: Sample) -> Sample:
        feeds = dict(sample.feeds)
        for value in self.old.inputs:
            if value.id in self._ranges and isinstance(x := feeds.get(value.name), np.ndarray):
                feeds[value.name] = self._ranges[value.id].clip(x)
        return sample._replace(feeds=feeds)

    def _aimed(self) -> Iterator[Sample]:
        if not self.old.inputs:
            yield Sample({}, "its constants")
            return
        for sample in itertools.chain.from_iterable(self._groups()):
            self.sampler.budget.spend({})
            yield sample

    def _groups(self) -> Iterator[Iterable[Sample]]:
        sampler, series = self.sampler, self.series
        yield itertools.islice(sampler.ordinary(), 1)
        nodes = itertools.chain(all_nodes(self.old), all_nodes(self.new))
        if series.agreed and all(node.op in _COPYING for node in nodes):
            return  # what the entries are makes no difference
        if min(series.finite, default=1) < 1:
            yield sampler.positive()
        yield sampler.afforded(aimed.at_entries(sampler, changed=True), due=3)
        yield sampler.afforded(sampler.varied(), due=2)
        yield sampler.afforded(aimed.at_entries(sampler, changed=False))
        yield sampler.afforded(aimed.at_integer_ends(sampler))

    def fed(self) -> dict[Value, Any]:
        """What each input held when the two sides parted."""
        assert self.series.fault is not None
        feeds = self.series.fault[0].sample.feeds
        return {value: feeds[value.name] for value in self.old.inputs if value.name in feeds}

    @cached_property
    def wrong_entries(self) -> Array | None:
        """Of the output that differs. None if it has another shape, or was not computed."""
        assert self.series.fault is not None
        trial, outcome = self.series.fault
        if outcome.output is None:
            return None
        place = self.new.outputs.index(outcome.output)
        a, b = trial.expected.outputs[place], self.series.new.run(trial.sample).outputs[place]
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape):
            return None
        return _apart(a, b)

    @property
    def is_entrywise(self) -> bool:
        """Whether each wrong entry has its own entry in each input."""
        wrong = self.wrong_entries
        return wrong is not None and all(np.size(x) == wrong.size for x in self.fed().values())

    def guilty_numbers(self) -> Iterator[tuple[Value, list[float]]]:
        """For each input of floats, a few entries that may have caused the difference."""
        wrong = self.wrong_entries
        for value, x in self.fed().items():
            if isinstance(x, np.ndarray) and is_float(x.dtype):
                entries = widened(x).ravel()
                if wrong is not None and wrong.size == x.size:
                    entries = entries[wrong.ravel()]
                if len(entries := np.unique(entries[np.isfinite(entries)])):
                    # The median is the furthest from the ends of a window.
                    yield value, list(dict.fromkeys(entries[[len(entries) // 2, 0, -1]].tolist()))


def _apart(a: Array, b: Array) -> Array:
    if not (is_inexact(a) and is_inexact(b)):
        return np.asarray(a != b)
    special, errors = moved_specials(a, b), beyond_rounding(a, b)
    if errors is None:
        return np.asarray(special)
    return np.asarray(special | (errors > errors.max() * _SLIGHT))
