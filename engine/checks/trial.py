"""One sample, run on the original graph: other graphs are then held against it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..executor.allowance import OverBudget
from ..executor.plan import describe
from ..ir.graph import Graph, Value, all_nodes
from ..ir.types import Array, has_shape_of, is_float, is_integer, type_from_proto
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError, plural, quote
from .accuracy import error_text
from .error_bound import ErrorBound
from .pairing import Pairing, pair_ports
from .rounding import Align, Discontinuities, Overflow, Perturb
from .runs import Body, Run, Runner, is_unsupported
from .tolerance import (
    beyond_rounding,
    gap,
    is_inexact,
    limits,
    mismatch,
    moved_specials,
    parts,
    relative_error,
    typical_size,
    widened,
    worst_entry,
)
from .verdict import Status

_NOISY_RUNS = 3
_MANY, _FAR_BEYOND = 64, 50
# Past these relative errors, "only rounding" is no comfort: in float32, and with coarser types.
ROUNDING_LIMIT = 1e-3
COARSE_LIMIT = 0.1
_ALL_NOISE = 0.25  # of an output's norm

_ON_EDGE = "rounding decides where the original gives NaN or infinity"
_SWAMPED = "they differ, but so much of them is rounding error that this may be all"


Place = tuple[Value, int]  # an output of the original, and which of the tensors in it


class _Pair(NamedTuple):
    output: Value  # of the new graph
    expected: Any
    actual: Any
    place: Place


class OutcomeKind(Enum):
    """How a sample came out."""

    SAME = auto()
    AMPLIFIED = auto()  # the same, but for flips at discontinuous ops
    WRONG = auto()  # an output differs, or random draws were lost
    FAILS = auto()  # only the original runs
    UNSUPPORTED = auto()  # we cannot run an op, whatever the inputs
    SWAMPED = auto()  # rounding may hide a difference
    VACUOUS = auto()  # both graphs run, and give no number
    OVER_BUDGET = auto()  # the original would take too much work or memory
    OUTGROWN = auto()  # only the new graph would
    UNSUITED = auto()  # the sample does not suit the original
    OUT_OF_RANGE = auto()  # past the tolerance, on a sample that less precision was not meant for


class Outcome(NamedTuple):
    kind: OutcomeKind
    text: str = ""  # what differs, or why nothing could be told: a sentence without its full stop
    largest: float | None = None
    output: Value | None = None  # the one that differs, in the new graph
    noisy: frozenset[Value] = frozenset()  # the original's outputs that were all rounding error
    entered: frozenset[Body] = frozenset()  # in either graph

    @property
    def status(self) -> Status:
        if self.kind in (OutcomeKind.SAME, OutcomeKind.AMPLIFIED):
            return "same"
        return "differs" if self.kind in (OutcomeKind.WRONG, OutcomeKind.FAILS) else "unchecked"


class Trial:
    """Raises a WorkbenchError if the original cannot run the sample.

    With `adapt`, the other graphs have a new interface on purpose: feeds and outputs are converted.
    Trials that share `usual` tell each other how much rounding each output has for its size, which
    saves a large model most of its noisy runs. With a `bound`, errors up to it are no difference.
    """

    def __init__(
        self,
        old: Runner,
        sample: Sample,
        adapt: bool = False,
        usual: dict[Place, float] | None = None,
        bound: ErrorBound | None = None,
    ) -> None:
        self.old, self.sample, self.adapt, self.bound = old, sample, adapt, bound
        self.usual = {} if usual is None else usual
        self.recorded = Discontinuities()
        self.expected = old.run(sample, self.recorded)
        self._noise: dict[Place, Array] = {}
        self._unsteady: dict[Place, Any] = {}  # entries that rounding makes or unmakes NaN
        self._noisy_runs = 0

    def finite_shares(self) -> list[float]:
        """For each output, the share of its entries that say something."""
        return [_finite_share(parts(output)) for output in self.expected.outputs]

    def overflows(self) -> bool:
        """Whether the original's own arithmetic leaves the range of its floats on this sample."""
        probe = Overflow()
        self.old.run(self.sample, probe)
        return probe.happened

    def sample_for(self, new: Graph) -> Sample:
        """The sample, by the other graph's names."""
        feeds, given = {}, self.sample.feeds
        for a, b in pair_ports(self.old.graph.inputs, new.inputs):
            if a.name in given:
                convert = self.adapt and b.dtype is not None and a.dtype != b.dtype
                feeds[b.name] = np.asarray(given[a.name], b.dtype) if convert else given[a.name]
            elif a.default is not None and b.default is None:
                feeds[b.name] = a.default.array()
        return self.sample._replace(feeds=feeds)

    def compare_with(self, new: Runner) -> Outcome:
        sample = self.sample_for(new.graph)
        if self.adapt and sample.extreme and _has_wrapped(self.sample, sample):
            return Outcome(OutcomeKind.UNSUITED, "the new type of an input cannot hold them")
        try:
            run = new.run(sample)
        except WorkbenchError as error:
            return self._failure(new, error)
        if run.draws < self.expected.draws:
            was = plural(self.expected.draws, "random draw")
            return Outcome(
                OutcomeKind.WRONG, f"{was} became {run.draws}: random ops were lost or merged"
            )
        pairs = self._pairs(new.graph, run)
        outcome = self._within_bound(pairs) or self._weigh(new, sample, pairs)
        for value, _, actual, _ in pairs if outcome.status == "same" else ():
            if text := self._misdeclared(value, actual):
                return _differs(value, text, None)
        return outcome._replace(entered=run.entered | self.expected.entered)

    def outputs_beside(self, new: Runner) -> dict[str, tuple[Any, Any]]:
        """What each output was and what it is, by its new name."""
        pairs = self._pairs(new.graph, new.run(self.sample_for(new.graph)))
        return {value.name: (expected, actual) for value, expected, actual, _ in pairs}

    def _within_bound(self, pairs: list[_Pair]) -> Outcome | None:
        """None where the bound does not settle it, and rounding may yet excuse the error."""
        bound, sample = self.bound, self.sample
        if bound is None or any(describe(a) != describe(b) for _, a, b, _ in pairs):
            return None
        errors = {value: bound.error(at[0], a, b, sample) for value, a, b, at in pairs}
        largest = _largest_gap(_floats(pairs))
        worst = max(errors, key=errors.__getitem__, default=None)
        if worst is None or errors[worst] <= bound.limit:
            return Outcome(OutcomeKind.SAME, largest=largest)
        outcome = _differs(
            worst, f"differs, and its relative error is {error_text(errors[worst])}", largest
        )
        if bound.decides(sample):
            return outcome
        return outcome._replace(kind=OutcomeKind.OUT_OF_RANGE) if bound.is_lenient else None

    def _failure(self, new: Runner, error: WorkbenchError) -> Outcome:
        cause = str(error).rstrip(".")
        if isinstance(error, OverBudget):
            return Outcome(OutcomeKind.OUTGROWN, f"the new graph is too costly to run. {cause}")
        if new.graph is self.old.graph:
            return Outcome(OutcomeKind.UNSUPPORTED, f"one backend cannot run it. {cause}")
        if is_unsupported(error):
            return Outcome(OutcomeKind.UNSUPPORTED, f"the new graph cannot be run. {cause}")
        return Outcome(OutcomeKind.FAILS, f"the new graph fails. {cause}")

    def explains(self, old: Run, new: Runner, run: Run) -> bool:
        """Whether rounding explains the gap between two runs of this sample by another backend."""
        pairs = self._pairs(new.graph, run, old)
        if bounded := self._within_bound(pairs):
            return bounded.status != "differs"
        own = zip(old.outputs, self.expected.outputs, strict=True)
        if any(mismatch(a, b) for _, a, b, _ in pairs) or any(
            describe(a) != describe(b) for a, b in own
        ):
            return False
        floats = list(_floats(pairs))
        for _ in range(_NOISY_RUNS):
            if self._fault(floats, None) is None or all(map(self._is_usual, floats)):
                return True
            self._add_noise(new)
        return self._fault(floats, None) is None

    def _pairs(self, new: Graph, run: Run, old: Run | None = None) -> list[_Pair]:
        expected = dict(zip(self.old.graph.outputs, (old or self.expected).outputs, strict=True))
        actual = dict(zip(new.outputs, run.outputs, strict=True))
        pairs = []
        for a, b in pair_ports(self.old.graph.outputs, new.outputs):
            was, now = expected[a], actual[b]
            if self.adapt and isinstance(was, np.ndarray) and isinstance(now, np.ndarray):
                if is_inexact(was) and is_inexact(now) and now.itemsize < was.itemsize:
                    was = was.astype(now.dtype)
                elif "O" not in (was.dtype.kind, now.dtype.kind):
                    now = now.astype(was.dtype)
            pairs.append(_Pair(b, was, now, (a, 0)))
        return pairs

    def _misdeclared(self, value: Value, actual: Any) -> str | None:
        """Whether an output has stopped being what the file says it is."""
        if self.adapt or _fits(value, actual):
            return None
        outputs = zip(self.old.graph.outputs, self.expected.outputs, strict=True)
        if not all(_fits(*output) for output in outputs):
            return None
        assert value.info is not None
        return f"is {describe(actual)}, but is declared as {type_from_proto(value.info.type)}"

    def _weigh(self, new: Runner, sample: Sample, pairs: list[_Pair]) -> Outcome:
        """Whether the outputs differ, and by more than rounding explains."""
        for value, expected, actual, place in pairs:
            if text := mismatch(expected, actual):
                if self._is_on_edge(new, expected, actual, place):
                    return Outcome(OutcomeKind.UNSUITED, _ON_EDGE)
                # A sample that was aimed at a threshold sits where the last bit decides.
                flipped = sample.extreme and self._only_flips(new, sample)
                return Outcome(OutcomeKind.AMPLIFIED) if flipped else _differs(value, text, None)
        floats = list(_floats(pairs))
        largest = _largest_gap(floats)
        fault = self._fault(floats, largest)
        if (fault is None and not self._noisy_runs) or all(map(self._is_usual, floats)):
            return Outcome(OutcomeKind.SAME, largest=largest)
        error = max((relative_error(a, b) for _, a, b, _ in floats), default=0.0)
        may_flip = self.recorded.inputs and (sample.extreme or error < _flip_limit(self.old.graph))
        while fault is not None:
            if self._needs_noise(floats):
                self._add_noise(new)
                fault = self._fault(floats, largest)
            if fault is not None and may_flip and self._agrees_when_aligned(new, sample):
                return Outcome(OutcomeKind.AMPLIFIED, largest=largest)
            if fault is not None and not self._needs_noise(floats):
                return self._with_own_rounding(new, sample, floats, error) or fault
        return self._explained(floats)

    def _explained(self, floats: list[_Pair]) -> Outcome:
        """Rounding explains each error. That says little of an output that has few digits left."""
        noisy = frozenset(place[0] for _, a, _, place in floats if self._is_all_noise(a, place))
        rest = [pair for pair in floats if pair.place[0] not in noisy]
        largest = _largest_gap(rest)
        error = max((relative_error(a, b) for _, a, b, _ in rest), default=0.0)
        shares = zip(self.old.graph.outputs, self.finite_shares(), strict=True)
        if error > self._limit or (noisy and all(v in noisy or not share for v, share in shares)):
            return Outcome(OutcomeKind.SWAMPED, _SWAMPED, largest)
        for _, a, _, place in rest if not self.sample.extreme else ():
            if place in self._noise and (size := typical_size(a)):
                self.usual.setdefault(place, float(self._noise[place].max()) / size)
        return Outcome(OutcomeKind.SAME, largest=largest, noisy=noisy)

    def _is_all_noise(self, x: Array, place: Place) -> bool:
        noise = self._noise.get(place)
        return noise is not None and relative_error(x, widened(x) + noise) > _ALL_NOISE

    def _is_usual(self, pair: _Pair) -> bool:
        _, a, b, place = pair
        allowed = self.usual.get(place, 0.0) * typical_size(a) if self.usual else 0.0
        return bool(gap(a, b).max(initial=0) <= allowed) and relative_error(a, b) <= self._limit

    @cached_property
    def _limit(self) -> float:
        return COARSE_LIMIT if _narrowest_float(self.old.graph) < 32 else ROUNDING_LIMIT

    def _with_own_rounding(
        self, new: Runner, sample: Sample, floats: list[_Pair], error: float
    ) -> Outcome | None:
        """The outcome, if the new graph's rounding explains what the original's does not.

        2 · sigmoid(2x) − 1 loses digits near 0 that tanh keeps. A narrower type is no such excuse.
        """
        largest = _largest_gap(floats)
        is_slight = error <= self._limit or (sample.extreme and largest <= self._limit)
        if not is_slight or _narrowest_float(new.graph) < _narrowest_float(self.old.graph):
            return None
        noise = dict(self._noise)
        try:
            new.run(sample, recorded := Discontinuities())
            for seed in range(_NOISY_RUNS):
                run = new.run(sample, Perturb(recorded, seed, self._is_approximate(new)))
                noisy = _floats(self._pairs(new.graph, run))
                for (_, _, b, place), (_, _, moved, _) in zip(floats, noisy, strict=False):
                    if b.shape == moved.shape:
                        noise[place] = np.maximum(gap(b, moved), noise.get(place, 0))
                if all(beyond_rounding(a, b, noise.get(at)) is None for _, a, b, at in floats):
                    kind = OutcomeKind.SAME if error <= self._limit else OutcomeKind.SWAMPED
                    return Outcome(kind, _SWAMPED, largest)
        except WorkbenchError:
            pass
        return None

    def _is_on_edge(self, new: Runner, a: Any, b: Any, place: Place) -> bool:
        """Whether rounding alone moves the same NaNs, as under the root of a sum that is near 0."""
        if not (is_inexact(a) and is_inexact(b) and a.shape == b.shape and a.dtype == b.dtype):
            return False
        while self._noisy_runs < _NOISY_RUNS:
            self._add_noise(new)
        return not np.any(moved_specials(a, b) & ~self._unsteady.get(place, np.False_))

    def _only_flips(self, new: Runner, sample: Sample) -> bool:
        while self.recorded.inputs and self._noisy_runs < _NOISY_RUNS:
            self._add_noise(new)
        return bool(self.recorded.inputs) and self._agrees_when_aligned(new, sample)

    def _needs_noise(self, floats: list[_Pair]) -> bool:
        """Another noisy run refines the estimate, which cannot excuse an error far beyond it."""
        return self._noisy_runs < _NOISY_RUNS and not any(
            beyond_rounding(a, b, _FAR_BEYOND * self._noise[place].max()) is not None
            for _, a, b, place in floats
            if a.size >= _MANY and place in self._noise and not self.recorded.inputs
        )

    def _fault(self, floats: list[_Pair], largest: float | None) -> Outcome | None:
        for value, a, b, place in floats:
            if (errors := beyond_rounding(a, b, self._noise.get(place))) is not None:
                return _differs(value, str(worst_entry(a, b, errors)), largest)
        return None

    def _agrees_when_aligned(self, new: Runner, sample: Sample) -> bool:
        try:
            pairs = self._pairs(new.graph, new.run(sample, Align(self.recorded)))
        except WorkbenchError:
            return False
        if any(mismatch(a, b) for _, a, b, _ in pairs):
            return False
        return self._fault(list(_floats(pairs)), None) is None

    def perturbation(self, new: Runner, seed: int) -> Perturb:
        return Perturb(self.recorded, seed, self._is_approximate(new))

    def _is_approximate(self, new: Runner) -> bool:
        return "onnxruntime" in (self.old.backend, new.backend)

    def _add_noise(self, new: Runner) -> None:
        self._noisy_runs += 1
        try:
            run = self.old.run(self.sample, self.perturbation(new, self._noisy_runs))
        except WorkbenchError:
            return
        for _, a, b, place in _floats(self._pairs(self.old.graph, run)):
            if a.shape == b.shape:
                self._noise[place] = np.maximum(gap(a, b), self._noise.get(place, 0))
                if (moved := moved_specials(a, b)).any():
                    self._unsteady[place] = moved | self._unsteady.get(place, False)


def share_streams(old: Runner, new: Runner) -> None:
    """Have paired random nodes draw the same numbers, wherever they now stand."""
    old.streams = new.streams = {}
    if len(old.random_nodes) > 1 and len(new.random_nodes) > 1:
        partners = Pairing(old.graph, new.graph).nodes
        numbers = {node: number for number, node in enumerate(old.random_nodes, 1)}
        new.streams = {n: numbers[p] for n in new.random_nodes if (p := partners.get(n)) in numbers}
        shared = set(new.streams.values())
        old.streams = {node: number for node, number in numbers.items() if number in shared}


def _differs(output: Value, text: str, largest: float | None) -> Outcome:
    return Outcome(OutcomeKind.WRONG, f"the output {quote(output.name)} {text}", largest, output)


def _has_wrapped(was: Sample, now: Sample) -> bool:
    pairs = ((x, now.feeds.get(name, x)) for name, x in was.feeds.items())
    return any(np.any(a != b) for a, b in pairs if a is not b and is_integer(np.asarray(a).dtype))


def _floats(pairs: list[_Pair]) -> Iterator[_Pair]:
    for output, expected, actual, (original, _) in pairs:
        for index, (a, b) in enumerate(zip(parts(expected), parts(actual), strict=False)):
            if is_inexact(a):
                yield _Pair(output, a, b, (original, index))


def _largest_gap(floats: Iterable[_Pair]) -> float:
    gaps = (gap(a, b).max(initial=0) for _, a, b, _ in floats if a.shape == b.shape)
    return float(max(gaps, default=0.0))


def _finite_share(arrays: list[Array]) -> float:
    finite = sum(int(np.isfinite(widened(x)).sum()) if is_inexact(x) else x.size for x in arrays)
    return finite and finite / sum(x.size for x in arrays)


def _fits(value: Value, actual: Any) -> bool:
    if value.info is None or not isinstance(actual, np.ndarray):
        return True
    declared = type_from_proto(value.info.type)
    if declared.dtype not in (None, actual.dtype) and actual.dtype.kind not in "OU":
        return False
    return has_shape_of(actual, declared)


def _flip_limit(graph: Graph) -> float:
    """One flip in a quantised network sets off others, until all its quantising errors are new."""
    return 1.0 if any("Quantize" in node.op for node in all_nodes(graph)) else COARSE_LIMIT


def _narrowest_float(graph: Graph) -> int:
    """The bits of the narrowest float that the graph computes."""
    dtypes = {value.dtype for node in all_nodes(graph) for value in node.outputs}
    return min((limits(dtype).bits for dtype in dtypes if dtype and is_float(dtype)), default=64)
