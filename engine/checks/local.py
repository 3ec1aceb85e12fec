"""Each rewrite tried alone, so that a fault shows whether or not a sample reaches it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from ..ir.graph import Graph, Value, all_values, needed_nodes
from ..ir.types import Type
from ..sampling.guards import follows_from_sizes
from ..sampling.sampler import Sampler
from ..support.errors import WorkbenchError
from ..support.gc_pause import without_garbage_collection
from ..support.progress import checkpoint, report
from .alone import Alone
from .rewrites import Changes
from .series import Series
from .sites import Site
from .surroundings import Sizes, guards_of
from .suspicion import Suspicion

_WORK = 1.5  # for all the sites that whole samples have passed through as well
_PER_SITE, _PER_SAMPLE = 0.004, 0.0005  # the work of setting up
_MOST_SUSPICIONS = 24


class _Group(NamedTuple):
    """Sites that compute the same."""

    types: list[Type]
    sites: list[Site]


class LocalCheck:
    """`whole` holds the samples on which the whole graphs agreed, and `sampler` made them."""

    def __init__(self, whole: Series, sampler: Sampler) -> None:
        self._whole, self._sampler = whole, sampler
        self._sizes: dict[int, Sizes] = {}
        self._left = max(_WORK, sampler.budget.cost({}))
        self._suspicions = 0
        self.count = self.tried = 0
        self.wrong: Alone | None = None  # it differs, on values that the graph does not rule out
        self.doubtful: Alone | None = None  # it differs, in a branch that may be out of reach
        self.untried: list[Site] = []  # neither alone nor by a whole sample

    def run(self, changes: Changes) -> LocalCheck:
        with without_garbage_collection():
            groups = self._grouped(changes)
        for place, group in enumerate(groups):
            unseen = list(filter(self._is_unseen, group.sites))
            if self._left > 0 or unseen:
                report("Trying each rewrite alone", place / len(groups))
                if self._try(group):
                    self.tried += len(group.sites)
                else:
                    self.untried += unseen
            if self.wrong or self._whole.fault:
                break
        return self

    def _grouped(self, changes: Changes) -> list[_Group]:
        groups: dict[Hashable, _Group] = {}
        for rewrite, ports in changes:
            checkpoint()
            if not ports or guards_of(site := Site(rewrite, ports).tied()) is None:
                continue
            self.count += 1
            if site.can_be_cut:
                types = site.types(self._sizes_at(site))
                groups.setdefault(site.key(types), _Group(types, [])).sites.append(site)
            elif self._is_unseen(site):
                self.untried.append(site)
        return list(_in_turns(groups.values()))

    def _try(self, group: _Group) -> bool:
        """Whether that told anything."""
        try:
            alone_at = partial(Alone, types=group.types, bound=self._whole.bound)
            alone = alone_at(group.sites[0])
            differs = alone.differs()
            self._left -= _work(alone)
            for site in group.sites if differs else ():
                if self._suspicions >= _MOST_SUSPICIONS and self._left <= 0:
                    return False  # a difference that is not looked into has not passed
                self._pursue(alone if site is alone.site else alone_at(site))
                if self.wrong or self._whole.fault:
                    break
        except WorkbenchError:
            return False
        return differs or alone.was_tried

    def _pursue(self, core: Alone) -> None:
        self._suspicions += 1
        self._left -= 5 * _work(core)
        if not (core.series.fault or core.differs()):
            return
        site, whole = core.site, self._whole
        if whole.bound and not core.series.agreed and not self._is_unseen(site):
            return  # it differs on ordinary values, so the whole samples have weighed that
        guards = guards_of(site) or {}
        found = Suspicion(core, guards, self._sizes_at(site), whole, self._sampler).confirmed()
        if found is not None and self._may_be_out_of_reach(site):
            self.doubtful = self.doubtful or found
        elif found is not None:
            self.wrong = found

    def _sizes_at(self, site: Site) -> Sizes:
        """Those of the first sample that got there, or else of the first of all."""
        path = {(node.id, name) for node, name in site.rewrite.scope.path()}

        def merit(place: int) -> tuple[bool, bool, bool]:
            sample, outcome = self._whole.agreed[place]
            got_there = path <= {(node.id, name) for node, name in outcome.entered}
            return got_there, not sample.extreme, sample.given is None

        place = max(range(len(self._whole.agreed)), key=merit)
        if place not in self._sizes:
            self._sizes[place] = Sizes(self._sampler, self._whole.agreed[place][0])
        return self._sizes[place]

    def _is_unseen(self, site: Site) -> bool:
        """Whether the whole samples say nothing of it."""
        if not self._whole.has_entered(site.rewrite.scope.path()):
            return True
        return all(value.id in self._silent for value in (*site.old.outputs, *site.new.outputs))

    @cached_property
    def _silent(self) -> set[int]:
        """The values that lead only to outputs which never held a number."""
        vacuous = {value.name for value in self._whole.vacuous()}
        graphs = (self._whole.old.graph, self._whole.new.graph) if vacuous else ()
        silent = set[int]()
        for graph in graphs:
            heard = _leading_to(graph, [v for v in graph.outputs if v.name not in vacuous])
            silent |= _leading_to(graph, graph.outputs) - heard
        return silent

    def _may_be_out_of_reach(self, site: Site) -> bool:
        """A branch that sizes choose may be one that no size which the graph allows takes."""
        scope = site.rewrite.scope
        missed = (body for body in scope.path() if not self._whole.has_entered([body]))
        conditions = (node.input(0) for node, _ in missed if node.op == "If")
        return any(follows_from_sizes(value, scope.producer) for value in conditions)


def _in_turns(groups: Iterable[_Group]) -> Iterator[_Group]:
    """One of each kind of rewrite and then a second of each, so that none is left out for cost."""
    kinds = defaultdict[Hashable, list[_Group]](list)
    for group in groups:
        site = group.sites[0]
        ops = (frozenset(node.op for node in side.nodes) for side in (site.old, site.new))
        kinds[site.rewrite.step and site.rewrite.step.name, *ops].append(group)
    queues = sorted(kinds.values(), key=lambda queue: not queue[0].sites[0].leaves)
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))


def _work(alone: Alone) -> float:
    samples = len(alone.series.agreed) + len(alone.series.skipped) + 1
    return _PER_SITE + samples * (_PER_SAMPLE + alone.sampler.budget.cost({}))


def _leading_to(graph: Graph, outputs: Iterable[Value]) -> set[int]:
    nodes = needed_nodes(graph.nodes, outputs := list(outputs))
    inner = (v for node in nodes for body in node.bodies.values() for v in all_values(body))
    return {v.id for v in (*outputs, *inner, *(v for node in nodes for v in node.reads))}
