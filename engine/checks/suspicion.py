"""A site differs when it is fed freely. Can that happen in the graph?

The benefit of the doubt is given in stages. The site gets its context, and values within the ranges
that the graph allows. Then it gets the real sizes. If it still differs, inputs of the whole graph
are sought that show it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..ir.graph import Value, all_nodes
from ..ir.types import Type
from ..sampling.budget import USUAL_WORK
from ..sampling.ranges import Range
from ..sampling.sampler import Sample, Sampler
from ..sampling.steering import Steering
from ..support.progress import report
from .alone import Alone
from .runs import Runner
from .schedule import drawn
from .series import Series
from .sites import Typer
from .surroundings import Sizes, leaf_ranges, real_type
from .trial import OutcomeKind

_FEWEST_RUNS, _MOST_RUNS = 12, 200  # for steering towards one value
_MOST_LEAVES = 3
_WIDESPREAD = 0.25  # of a value's entries


class Suspicion:
    """`core` has differed. `whole` is the series of the whole graphs, which have agreed so far."""

    def __init__(
        self,
        core: Alone,
        guards: Mapping[int, Range],
        sizes: Sizes,
        whole: Series,
        sampler: Sampler,
    ) -> None:
        self.core, self._guards, self._sizes = core, guards, sizes
        self._whole, self._sampler = whole, sampler
        self._site = core.site.in_context(guards.keys())

    def confirmed(self) -> Alone | None:
        """The site in its context, if that differs too. `whole` may then have its own fault."""
        if not self._site.can_be_cut:
            self._site = self.core.site
        found = self._in_context(self._sizes)
        if found is None or not self._is_live():
            return None
        if any(self._real_type(leaf) != self._sizes(leaf) for leaf in self._site.leaves):
            found = self._in_context(self._real_type)
        if found is None or self._is_made_up_for():
            return None
        report("Looking for inputs that show a difference")
        if self._is_refused(found):
            return None
        if self._whole.fault is None:
            self._whole.run(self._steered())
        return found

    def _in_context(self, typer: Typer) -> Alone | None:
        site = self._site
        alone = Alone(site, site.types(typer), leaf_ranges(site, self._guards), self._whole.bound)
        is_wrong = alone.differs(self._as_before(alone)) or alone.differs()
        return alone if is_wrong or alone.differs(self._steered_within(alone)) else None

    def _as_before(self, alone: Alone) -> Iterator[Sample]:
        """The values on which the core differed, for those of its leaves that still are leaves."""
        if feeds := _fitted(self.core.fed(), alone.old.inputs, base := alone.sampler.draw("")):
            assert self.core.series.fault is not None
            yield self.core.series.fault[0].sample._replace(feeds={**base.feeds, **feeds})

    def _steered_within(self, alone: Alone) -> Iterator[Sample]:
        runner, base = alone.series.old, alone.sampler.draw("")
        for leaf, numbers in self._guilty:

            def read(sample: Sample, leaf: Value = leaf) -> Any:
                return runner.first_values(alone.within_ranges(sample), [leaf]).get(leaf.id)

            yield from Steering(read, _runs(alone.sampler)).towards(numbers, base)

    @cached_property
    def _guilty(self) -> list[tuple[Value, list[float]]]:
        return list(self.core.guilty_numbers())[:_MOST_LEAVES]

    @cached_property
    def _before(self) -> Runner:
        return Runner(self._site.rewrite.before())

    @cached_property
    def _real(self) -> dict[int, Any]:
        """The values at the site in a real run, which is sent down the branches that lead there."""
        runner, site = Runner(self._before.graph), self._site
        path = {node.id: name for node, name in site.rewrite.scope.path() if node.op == "If"}
        hosts = (node for node in all_nodes(runner.graph) if node.id in path)
        runner.forced = {node: path[node.id] == "then_branch" for node in hosts}
        return runner.first_values(self._sizes.sample, [*site.leaves, *site.old.outputs])

    def _real_type(self, leaf: Value) -> Type:
        return real_type(leaf, self._real[leaf.id]) if leaf.id in self._real else self._sizes(leaf)

    def _is_live(self) -> bool:
        """A value that a run passes by has no bearing on the outputs."""
        results = self._site.old.outputs
        is_computed = any(value.is_constant or value.id in self._real for value in results)
        return is_computed or not self._whole.has_entered(self._site.rewrite.scope.path())

    def _is_made_up_for(self) -> bool:
        """Much of it differs in a real run, in which the outputs agreed: the rest undoes that."""
        site = self._site
        if not self._whole.has_entered(site.rewrite.scope.path()):
            return False
        alone = Alone(site, list(map(self._real_type, site.leaves)))
        feeds = {v.name: self._real[v.id] for v in alone.old.inputs if v.id in self._real}
        if not alone.differs([self._sizes.sample._replace(feeds=feeds)]):
            return False
        return alone.wrong_entries is None or alone.wrong_entries.mean() > _WIDESPREAD

    def _is_refused(self, found: Alone) -> bool:
        """Leaves that are the graph's own inputs are simply fed. The original may then object."""
        whole, base, fed = self._whole, self._sizes.sample, found.fed()
        feeds = _fitted(fed, whole.old.graph.inputs, base)
        if not feeds:
            return False
        skipped = len(whole.skipped)
        whole.run([Sample({**base.feeds, **feeds}, "inputs aimed at it", base.seed, extreme=True)])
        failed = [why for _, why in whole.skipped[skipped:] if why.kind is OutcomeKind.UNSUITED]
        return bool(failed) and len(feeds) == len(fed)

    def _steered(self) -> Iterator[Sample]:
        for leaf, numbers in self._guilty:

            def read(sample: Sample, leaf: Value = leaf) -> Any:
                return self._before.first_values(sample, [leaf]).get(leaf.id)

            steering = Steering(read, _runs(self._sampler))
            yield from drawn(steering.towards(numbers, self._sizes.sample), self._whole)


def _runs(sampler: Sampler) -> int:
    return int(np.clip(4 * USUAL_WORK / (sampler.budget.cost({}) or 1), _FEWEST_RUNS, _MOST_RUNS))


def _fitted(fed: Mapping[Value, Any], inputs: tuple[Value, ...], base: Sample) -> dict[str, Any]:
    """What was fed, for the inputs with the same ids, repeated to fill the shapes in `base`."""
    by_id, feeds = {value.id: x for value, x in fed.items()}, {}
    for value in inputs:
        x, was = by_id.get(value.id), base.feeds.get(value.name)
        if isinstance(x, np.ndarray) and isinstance(was, np.ndarray):
            feeds[value.name] = np.resize(x, was.shape)
        elif x is not None:
            feeds[value.name] = x
    return feeds
