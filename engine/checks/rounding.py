"""Finding out how much rounding can move a graph's values, by running it with more of it.

No fixed tolerance suits both a three-node graph and a deep network. So the original is run again
with each arithmetic op's operands and results perturbed by a few units in the last place: how far
an entry then moves is how far an honest rewrite may move it.

Some ops are discontinuous: the last bit of a quantiser's input decides whether it gives 17 or 18,
and such a flip grows as it travels on. Both the perturbed run and the new graph therefore have the
inputs of these ops aligned with the original's, in the new graph only where they agree with those
up to rounding.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..ir import traits
from ..ir.graph import Node, Value
from ..ir.types import Array, is_float, is_integer, limits_of
from .runs import Probe
from .tolerance import beyond_rounding, gap, is_inexact, limits, mismatch, roundoff, widened

_TABLE_SIZE = 1 << 18
_LARGE_WEIGHT = 1 << 16
_MASKED = 1e30  # attention masks add such numbers, which swallow all else exactly
_CANDIDATES = 64


class Discontinuities(Probe):
    """Records the float inputs of the discontinuous ops, in the order in which they run."""

    def __init__(self) -> None:
        self.inputs: list[Array] = []
        self.noise: dict[int, Array] = {}

    def before(self, node: Node, inputs: list[Any]) -> None:
        self.inputs += [inputs[slot] for slot in _discontinuous_slots(node, inputs)]


class Perturb(Probe):
    """Adds rounding to a run of the graph whose discontinuities were `recorded`."""

    def __init__(self, recorded: Discontinuities, seed: int, approximate: bool) -> None:
        self.recorded = recorded
        self.pending = enumerate(recorded.inputs)
        self.random = random.Random(seed)
        self.absolute = traits.APPROXIMATED_OPS if approximate else traits.OFFSET_OPS

    def before(self, node: Node, inputs: list[Any]) -> None:
        for slot, (index, was) in zip(
            _discontinuous_slots(node, inputs), self.pending, strict=False
        ):
            if was.shape == inputs[slot].shape:
                noise = self.recorded.noise
                noise[index] = np.maximum(gap(was, inputs[slot]), noise.get(index, 0))
                # A small float has steps so fine that the noise of other small floats must pass.
                if not (node.op in ("Cast", "CastLike") and is_float(node.output.dtype)):
                    inputs[slot] = was
        if node.op not in traits.DISCONTINUOUS_OPS and node.op not in traits.EXACT_OPS:
            for slot, x in enumerate(inputs if node.op in traits.ARITHMETIC_OPS else inputs[:1]):
                if not is_inexact(x) or (x.size > _LARGE_WEIGHT and node.inputs[slot].is_constant):
                    continue
                if not _is_counted(x):
                    inputs[slot] = self._perturbed(x, False)

    def after(self, node: Node, result: Any) -> Any:
        if (
            node.op in traits.DISCONTINUOUS_OPS
            or node.op in traits.EXACT_OPS
            or not is_inexact(result)
        ):
            return result
        if node.op not in traits.SATURATING_OPS and _is_counted(result):
            return result
        return self._perturbed(result, node.op in self.absolute)

    def _perturbed(self, x: Array, absolute: bool) -> Array:
        if not x.size:
            return x
        draws = _table()[self.random.randrange(_TABLE_SIZE) :]
        if x.size <= _TABLE_SIZE:
            return _moved(x.ravel(), draws, absolute).reshape(x.shape)
        entries, result = x.ravel(), np.empty(x.size, x.dtype)
        for start in range(0, x.size, _TABLE_SIZE):  # a block's temporaries stay in the cache
            block = slice(start, start + _TABLE_SIZE)
            result[block] = _moved(entries[block], draws, absolute)
        return result.reshape(x.shape)


def _moved(entries: Array, draws: Array, absolute: bool) -> Array:
    wide = widened(entries)
    size = np.abs(wide)
    if not size.max() < _MASKED:
        size[~(size < _MASKED)] = 0
    if absolute:
        size += 0.25
    if entries.itemsize < 4:  # ordinary numbers reach the range where small floats lose digits
        size[size > 0] += float(limits(entries.dtype).smallest_normal)
    size *= draws[: size.size]
    size *= roundoff(entries.dtype)
    return (wide + size).astype(entries.dtype, copy=False)


class Overflow(Probe):
    """Notices arithmetic on finite numbers that gives infinity, and a Cast that has no result.

    The Log of a probability that has underflowed is such arithmetic.
    """

    def __init__(self) -> None:
        self.happened = self._finite = False
        self._probabilities: set[Value] = set()

    def before(self, node: Node, inputs: list[Any]) -> None:
        if node.op == "Softmax" and np.isfinite(widened(inputs[0])).all():
            self._probabilities.add(node.output)
        if node.op == "Log" and node.inputs[0] in self._probabilities:
            self.happened |= bool((inputs[0] < limits(inputs[0].dtype).smallest_normal).any())
        if node.op == "Cast" and is_inexact(inputs[0]) and is_integer(node.output.dtype):
            (low, high), x = limits_of(node.output.dtype), widened(inputs[0])
            self.happened |= not ((x > low - 1.0) & (x < high + 1.0)).all()
        grows = node.op in traits.GROWING_OPS
        self._finite = grows and all(np.isfinite(widened(x)).all() for x in inputs if is_inexact(x))

    def after(self, node: Node, result: Any) -> Any:
        if self._finite and is_inexact(result) and np.isinf(widened(result)).any():
            self.happened = True
        return result


class Align(Probe):
    """Gives another graph's discontinuous ops the recorded inputs that agree with their own."""

    def __init__(self, recorded: Discontinuities) -> None:
        self.recorded = recorded
        self.waiting: dict[object, list[int]] = defaultdict(list)
        for index, x in enumerate(recorded.inputs):
            self.waiting[x.size].append(index)
        self.latest: dict[object, int] = defaultdict(int)
        self.sizes: dict[int, tuple[float, float]] = {}

    def before(self, node: Node, inputs: list[Any]) -> None:
        for slot in _discontinuous_slots(node, inputs):
            if not node.inputs[slot].is_constant:
                inputs[slot] = self._aligned(inputs[slot])

    def _aligned(self, x: Array) -> Array:
        key = x.size  # not the dtype too: a Cast that only widens may have gone
        candidates = self.waiting.get(key, [])
        size, near = _mean_size(x), _outwards(self.latest[key], len(candidates))
        near = [place for place in near if self._may_agree(size, candidates[place])]
        # A Transpose may have moved across the op.
        for order in (_as_laid_out, np.argsort) if near else ():
            mine = order(x.ravel())
            for place in near:
                if (twin := self._twin(x.ravel()[mine], candidates[place], order)) is not None:
                    self.latest[key] = place
                    aligned = np.empty(x.size, x.dtype)
                    aligned[mine] = twin
                    return aligned.reshape(x.shape)
        return x

    def _may_agree(self, size: float, index: int) -> bool:
        """A quick test that does not depend on the order of the entries."""
        if index not in self.sizes:
            was, noise = self.recorded.inputs[index], self.recorded.noise.get(index, np.zeros(1))
            mean = _mean_size(was)
            self.sizes[index] = mean, 10 * (_mean_size(noise) + mean * roundoff(was.dtype))
        mean, slack = self.sizes[index]
        return abs(size - mean) <= slack

    def _twin(self, x: Array, index: int, order: Callable[[Array], Any]) -> Array | None:
        was, noise = self.recorded.inputs[index].ravel(), self.recorded.noise.get(index)
        theirs = order(was)
        twin: Array = was[theirs].astype(x.dtype, copy=False)
        if mismatch(twin, x) or noise is None:
            return None
        return twin if beyond_rounding(twin, x, noise.ravel()[theirs]) is None else None


def _is_counted(x: Array) -> bool:
    """Masks and sizes are small whole numbers, which floats hold and combine exactly."""
    if x.size and not float(abs(x.item(-1))).is_integer():
        return False
    wide, limit = widened(x), 4096 if x.itemsize >= 4 else 32
    return bool((np.rint(wide) == wide).all() and (np.abs(wide) <= limit).all())


def _as_laid_out(x: Array) -> slice:
    return slice(None)


def _mean_size(x: Array) -> float:
    sizes = np.abs(widened(x))
    return float(sizes.sum(dtype=np.float64, where=np.isfinite(sizes))) / (x.size or 1)


def _outwards(middle: int, count: int) -> list[int]:
    """Both graphs meet these ops in about the same order, so the next one is near the last."""
    near = range(max(middle - _CANDIDATES, 0), min(middle + _CANDIDATES, count))
    return sorted(near, key=lambda place: abs(place - middle - 0.75))


def _discontinuous_slots(node: Node, inputs: Sequence[Any]) -> list[int]:
    if node.op in traits.DISCONTINUOUS_OPS:
        if node.op == "Cast" and node.output.dtype in (np.float32, np.float64):
            return []
        return [slot for slot, x in enumerate(inputs) if is_inexact(x)]
    if node.op in ("Resize", "Upsample"):  # its scales decide a size
        return [slot for slot, x in enumerate(inputs) if slot and is_inexact(x)]
    return []


@cache
def _table() -> Array:
    """Drawing afresh for every tensor would cost more than the run. No draw is near zero."""
    rng, count = np.random.default_rng(0), 2 * _TABLE_SIZE
    return np.asarray(rng.uniform(0.25, 1, count) * rng.choice([-1, 1], count), np.float32)
