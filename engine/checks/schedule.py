"""Which samples two whole graphs get, and in what order: the most telling first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..executor.allowance import Allowance
from ..sampling import aimed
from ..sampling.sampler import Sample, Sampler
from ..support.errors import WorkbenchError
from ..support.progress import report
from .branches import untaken
from .series import Series


def schedule(
    sampler: Sampler, series: Series, given: Sequence[Mapping[str, Any]], allowance: Allowance
) -> Iterator[Sample]:
    """Each sample is made when the one before it has been tried."""
    spent = allowance.spent
    for samples in _groups(sampler, series, given):
        for sample in drawn(samples, series):
            report(f"Checking on {sample.title}")
            yield sample
            if allowance.is_exhausted:
                return
            if sample.given is None:
                sampler.budget.spend(sampler.sizes_of(sample), allowance.spent - spent)
            spent = allowance.spent


def _groups(
    sampler: Sampler, series: Series, given: Sequence[Mapping[str, Any]]
) -> Iterator[Iterable[Sample]]:
    old, new = series.old, series.new
    yield sampler.given(given)
    yield sampler.ordinary()
    if series.agreed and old.graph is new.graph and old.backend == new.backend:
        return
    if min(series.finite, default=1) < 1:
        yield sampler.positive()
    yield sampler.afforded(aimed.at_entries(sampler, changed=True), due=3)
    yield sampler.apart()
    yield aimed.at_sizes(sampler, changed=True)
    yield sampler.afforded(sampler.of_size_one())
    yield aimed.long_ones(sampler)
    yield sampler.afforded(sampler.varied())
    yield sampler.afforded(aimed.at_entries(sampler, changed=False))
    yield aimed.at_sizes(sampler, changed=False)
    yield sampler.afforded(aimed.at_integer_ends(sampler))
    if sampler.budget.is_light:
        yield sampler.afforded(sampler.further())
    yield _while_untaken(sampler.afforded(sampler.for_branches()), series)


def _while_untaken(samples: Iterator[Sample], series: Series) -> Iterator[Sample]:
    def is_wanting() -> bool:
        return any(untaken(runner.graph, series) for runner in (series.old, series.new))

    while series.agreed and is_wanting() and (sample := next(samples, None)):
        yield sample


def drawn(samples: Iterable[Sample], series: Series) -> Iterator[Sample]:
    """Those that can be made. The series is told if one cannot."""
    try:
        yield from samples
    except WorkbenchError as error:
        series.skip(Sample({}, "seeded inputs"), f"no inputs could be made. {error}")
