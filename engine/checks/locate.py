"""Where two graphs part: the error at each node, and the first node that differs.

A value's twin in the other graph is found by structure: the output of its node's partner, or what
its readers' partners read in its place. Where structure gives none, the nearest content does.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..ir.graph import Node, Value, all_nodes
from ..ir.index import Index
from ..ir.types import Array
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError
from .diff import diff_of
from .pairing import Pairing
from .runs import Probe, Runner
from .tolerance import beyond_rounding, gap, is_inexact, mismatch, parts, relative_error, widened
from .trial import Trial

_ENTRIES_KEPT = 16 << 20  # of one run; a large tensor is thinned out to its share
_ITERATIONS_KEPT = 32
_NOISY_RUNS = 2
_NEIGHBOURS = 3
_RELATED = 0.25  # the relative error past which content alone pairs nothing


class _Seen(NamedTuple):
    """One value, the one time or one of the times that it was computed."""

    time: int
    shape: object
    entries: Array


class _Recording(dict[Value, list[_Seen]]):
    def __init__(self, runner: Runner, sample: Sample, limit: int, probe: Probe | None) -> None:
        self.limit = limit
        self.failed_at: Node | None = None
        for value in runner.graph.inputs:
            if value.name in sample.feeds:
                self[value] = [self.seen(-1, sample.feeds[value.name])]
        try:
            for time, (value, result) in enumerate(runner.values(sample, probe)):
                if len(self.setdefault(value, [])) < _ITERATIONS_KEPT:
                    self[value].append(self.seen(time, result))
        except WorkbenchError as error:
            self.failed_at = getattr(error, "node", None)

    def seen(self, time: int, result: Any) -> _Seen:
        arrays = parts(result) or [np.zeros(0)]
        flat = np.concatenate([x.ravel() for x in arrays]) if arrays[1:] else arrays[0].ravel()
        stride = -(-flat.size // self.limit) or 1
        while math.gcd(stride, flat.size or 1) > 1:  # so that every row and column is met
            stride += 1
        return _Seen(time, tuple(x.shape for x in arrays), flat[::stride].copy())

    def __missing__(self, value: Value) -> list[_Seen]:
        with contextlib.suppress(WorkbenchError):
            if tensor := value.tensor or value.default:
                return [self.seen(-1, tensor.array(keep=False))]
        return []


class Locator:
    """Runs both graphs on a trial's sample, and keeps what every node gave."""

    def __init__(self, trial: Trial, new: Runner) -> None:
        self.trial, self.new = trial, new
        self.pairing = Pairing(trial.old.graph, new.graph)
        self.nodes = list(all_nodes(new.graph))
        self.limit = max(_ENTRIES_KEPT // (len(self.nodes) + 1), 256)
        self.before = _Recording(trial.old, trial.sample, self.limit, None)
        self.after = _Recording(new, trial.sample_for(new.graph), self.limit, None)
        self.producer = Index(self.nodes).producer
        self.expected: dict[Value, dict[Value, None]] = defaultdict(dict)
        for node, partner in self.pairing.nodes.items():
            if node.op == partner.op:
                self._expect(zip(partner.inputs, node.inputs, strict=False))
        for scope in self.pairing.scopes:
            self._expect(self.pairing.outputs(*scope))

    def _expect(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for old, new in pairs:
            if old and new:
                self.expected[new][old] = None

    def errors(self) -> list[tuple[Node, float]]:
        """The relative error of each node that has a counterpart."""
        found = []
        for node in self.nodes:
            errors = [self._error(value) for value in node.outputs if self.after.get(value)]
            if known := [error for error in errors if error is not None]:
                found.append((node, max(known)))
        return found

    def first_difference(self, output: Value | None) -> Node | None:
        """The first node that differs, of those that `output`, or the run's failure, comes from."""
        failed = self.after.failed_at
        starts = failed.reads if failed else [output] if output else self.new.graph.outputs
        wrong = self._wrong_above(list(starts))
        if not wrong:
            return failed or next(filter(None, map(self.producer, starts)), None)
        first = self.producer(min(wrong, key=wrong.__getitem__))
        return first if not first or first in self._touched else self._quiet_cause(first) or first

    def _wrong_above(self, pending: list[Value]) -> dict[Value, int]:
        """When each value first went wrong. The search ends at those that are right."""
        wrong, visited = {}, set(pending)
        while pending:
            value = pending.pop()
            if (node := self.producer(value)) is None or not self.after.get(value):
                continue
            times = [self._goes_wrong(twin, value) for twin in self.twins(value)]
            if None in times:
                continue
            if times:
                wrong[value] = max(time for time in times if time is not None)
            elif any(self._goes_wrong(twin, value) is None for twin in self._lookalikes(value)):
                continue
            inner = (result for body in node.bodies.values() for result in body.outputs)
            fresh = [v for v in (*node.reads, *inner) if v not in visited]
            visited.update(fresh)
            pending += fresh
        return wrong

    def _quiet_cause(self, node: Node) -> Node | None:
        """An untouched node only brings out an error: one too small to notice began further up."""
        pending, visited = list(node.reads), set(node.reads)
        suspects: dict[Node, float] = {}
        while pending:
            value = pending.pop()
            if (maker := self.producer(value)) is None or (error := self._error(value)) == 0:
                continue
            if maker in self._touched and error is not None:
                suspects[maker] = error
            pending += [v for v in maker.reads if v not in visited]
            visited.update(maker.reads)
        return max(suspects, key=suspects.__getitem__, default=None)

    @cached_property
    def _touched(self) -> set[Node]:
        """The nodes that are new, changed, or read something else than they did."""
        found, values = diff_of(self.pairing), self.pairing.values
        rewired = (
            node
            for node, partner in self.pairing.nodes.items()
            for old, new in zip(partner.inputs, node.inputs, strict=False)
            if new and values.get(new) is not old and not (old.is_constant and new.is_constant)
        )
        return {*found.added, *found.changed, *rewired}

    def twins(self, value: Value) -> list[Value]:
        """The values of the original that structure pairs with one of the new graph."""
        own = self.pairing.values.get(value)
        twins = dict.fromkeys([*([own] if own else []), *self.expected.get(value, ())])
        return [twin for twin in twins if self.before[twin]]

    def _lookalikes(self, value: Value) -> list[Value]:
        seen = self.after[value][0]
        alike = self._by_content.get(seen.shape, [])
        place = bisect.bisect(alike, _signature(seen), key=lambda pair: pair[0])
        return [twin for _, twin in alike[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]]

    @cached_property
    def _by_content(self) -> dict[object, list[tuple[float, Value]]]:
        """The original's values by shape, in the order of their signatures."""
        index = defaultdict(list)
        for value, runs in self.before.items():
            index[runs[0].shape].append((_signature(runs[0]), value))
        return {shape: sorted(alike, key=lambda pair: pair[0]) for shape, alike in index.items()}

    def distance(self, old: Value, new: Value) -> float | None:
        """The relative error of `new`, if it could stand for `old`."""
        runs = list(zip(self.before[old], self.after[new], strict=False))
        if not runs or any(a.shape != b.shape for a, b in runs):
            return None
        if is_inexact(runs[0][0].entries) != is_inexact(runs[0][1].entries):
            return None  # quantised codes are on another scale
        return max(relative_error(a.entries, b.entries) for a, b in runs)

    def _error(self, value: Value) -> float | None:
        distance = partial(self.distance, new=value)
        if not self.after.get(value):
            return None
        if errors := [error for error in map(distance, self.twins(value)) if error is not None]:
            return min(errors)
        errors = [error for error in map(distance, self._lookalikes(value)) if error is not None]
        return min((error for error in errors if error < _RELATED), default=None)

    def _goes_wrong(self, twin: Value, value: Value) -> int | None:
        """The time at which `value` first differs from `twin`; None if it never does."""
        for run, (a, b) in enumerate(zip(self.before[twin], self.after[value], strict=False)):
            was, now = a.entries, b.entries
            if is_inexact(was) and is_inexact(now):  # another width alone is no other value
                now = now.astype(was.dtype, copy=False)
            if a.shape != b.shape or mismatch(was, now):
                return b.time
            if not is_inexact(was) or beyond_rounding(was, now) is None:
                continue
            if beyond_rounding(was, now, self._noise(twin, run, a)) is not None:
                return b.time
        return None

    def _noise(self, value: Value, run: int, seen: _Seen) -> Array | None:
        perturbed = (seen for noisy in self._noisy for seen in noisy.get(value, [])[run : run + 1])
        gaps = [
            gap(seen.entries, other.entries) for other in perturbed if other.shape == seen.shape
        ]
        return np.maximum.reduce(gaps) if gaps else None

    @cached_property
    def _noisy(self) -> list[_Recording]:
        trial = self.trial
        probes = (trial.perturbation(self.new, seed) for seed in range(_NOISY_RUNS))
        return [_Recording(trial.old, trial.sample, self.limit, probe) for probe in probes]


def _signature(seen: _Seen) -> float:
    """One number, near that of any value with nearly the same entries."""
    if seen.entries.dtype.kind in "OU":
        return 0.0
    sizes = np.nan_to_num(np.abs(widened(seen.entries[:4096])).astype(np.float64), posinf=0)
    return float(sizes @ np.linspace(1, 2, sizes.size))
