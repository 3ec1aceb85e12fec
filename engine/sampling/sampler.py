"""The inputs that a check tries: the user's, ordinary ones, and ones made to bring out faults."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..executor.feeds import Feeds, check_feeds, map_arrays
from ..ir import dims
from ..ir.graph import Graph, Value, all_nodes
from ..ir.traits import COMPARISON_OPS
from ..ir.types import Array, is_float, is_integer
from ..support.errors import WorkbenchError
from .seeded import draw_inputs, sample_inputs
from .uses import INDEX_SLOTS, SIZE_SLOTS, Flow

Inputs: TypeAlias = Feeds | Sequence[Feeds] | None

_MASK_SLOTS: dict[str, tuple[int, ...]] = {"Attention": (3,), "Softmax": (0,)}
_GIVEN_ITERATIONS = 10_000_000
_BRANCH_TRIES = 16
_LARGE = 10_000  # entries of an input, past which a batch of one will do

Rng: TypeAlias = np.random.Generator


class Sample(NamedTuple):
    feeds: Mapping[str, Any]
    title: str  # as in "On seeded inputs, ..."
    seed: int = 0
    max_iterations: int = 20_000
    given: bool = False  # all of it came from the user
    extreme: bool = False  # made to bring out faults, and unlike what the graph is meant for


def given_feeds(graph: Graph, inputs: Inputs) -> list[dict[str, Any]]:
    """The user's `inputs`, checked against the graph and copied."""
    listed: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not all(isinstance(feeds, Mapping | None) for feeds in listed):
        raise WorkbenchError("`inputs` is a dict of arrays by input name, or a list of such dicts.")
    checked = (check_feeds(graph, feeds) for feeds in listed)
    return [{v.name: map_arrays(x, np.copy) for v, x in fed.items()} for fed in checked if fed]


def fitting_feeds(graph: Graph, inputs: Inputs) -> list[dict[str, Any]]:
    """Like `given_feeds`, for a later graph of a history: none if they no longer fit."""
    try:
        return given_feeds(graph, inputs)
    except WorkbenchError:
        return []


def sizes_in(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, int]:
    """The size that these feeds give each symbolic dimension."""
    return {
        str(dim): size
        for value in graph.inputs
        for dim, size in zip(value.dims or (), _shape(feeds.get(value.name)), strict=False)
        if isinstance(dim, str)
    }


class Sampler:
    """Makes samples for one graph. The same graph always gets the same ones."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._seeds = itertools.count()
        self._symbols = [str(d) for v in graph.inputs for d in v.dims or () if isinstance(d, str)]
        # A large size could fill the memory, and indices and masks mean nothing out of range.
        flow = Flow(graph)
        sizing = flow.reaching(SIZE_SLOTS)
        bounded = sizing | flow.reaching(INDEX_SLOTS | _MASK_SLOTS)
        free = [value for value in graph.inputs if value not in sizing]
        self._floats = [value for value in free if is_float(value.dtype) or value.type.container]
        self._integers = [v for v in graph.inputs if v not in bounded and is_integer(v.dtype)]

    def given(self, all_feeds: Sequence[Mapping[str, Any]]) -> Iterator[Sample]:
        """What the user left out is drawn, twice."""
        for feeds in all_feeds:
            needed = {value.name for value in self.graph.inputs if value.default is None}
            if needed <= feeds.keys():
                yield Sample(feeds, "your inputs", next(self._seeds), _GIVEN_ITERATIONS, True)
                continue
            for _ in range(2):
                seed = next(self._seeds)
                drawn = draw_inputs(self.graph, seed, feeds=feeds)
                yield Sample(drawn, "your inputs and seeded ones", seed)

    def ordinary(self) -> Iterator[Sample]:
        yield self._plain()

    def _plain(self) -> Sample:
        return self._draw("seeded inputs", None)

    def varied(self) -> Iterator[Sample]:
        """Other sizes, other defaults, and other magnitudes."""
        defaults = [value for value in self.graph.inputs if value.default is not None]
        if defaults:
            sample = self._plain()
            fed = {v.name: _other(_default(v), _rng(sample)) for v in defaults}
            yield sample._replace(feeds={**sample.feeds, **fed}, title="other values for defaults")
        if self._symbols:
            yield self._draw("seeded inputs of size 1", dict.fromkeys(self._symbols, 1))
        if self._floats:
            yield self._altered("large inputs", self._floats, lambda x, _: x * 100)
            yield self._altered("tiny inputs", self._floats, lambda x, _: x * 1e-3)
            yield self._altered("inputs of zero", self._floats, lambda x, _: np.zeros_like(x))
        if self._integers:
            yield self._altered("integers of either sign", self._integers, _spread_integers)

    def further(self) -> Iterator[Sample]:
        """For small graphs, where a run costs nothing and few entries meet each op."""
        for _ in range(3):
            yield self._plain()
        symbols = list(dict.fromkeys(self._symbols))
        for symbol in symbols[:4] if len(symbols) > 1 else ():
            yield self._draw("seeded inputs with one size of 1", {symbol: 1})
        if defaults := [value for value in self._floats if value.default is not None]:
            sample = self._plain()
            rng, arrays = _rng(sample), {value.name: _default(value) for value in defaults}
            fed = {name: rng.normal(0, 2, x.shape).astype(x.dtype) for name, x in arrays.items()}
            feeds = {**sample.feeds, **fed}
            yield sample._replace(feeds=feeds, title="seeded values for defaults", extreme=True)
        if self._floats:
            yield self._altered("wider inputs", self._floats, lambda x, _: x * 5)
            yield self._altered("whole and half numbers", self._floats, _halves)
            yield self._altered("negative inputs", self._floats, lambda x, _: -np.abs(x))

    def positive(self) -> Iterator[Sample]:
        """For roots, logarithms and arc sines, which give NaN elsewhere."""
        for low, high in ((0.1, 0.9), (1.1, 4)) if self._floats else ():
            yield self._altered("positive inputs", self._floats, _uniform(low, high))

    def for_branches(self) -> Iterator[Sample]:
        """Inputs at and around the numbers that the graph compares things with."""
        compared = (v for n in all_nodes(self.graph) if n.op in COMPARISON_OPS for v in n.inputs)
        arrays = [v.array for v in compared if v.tensor and v.tensor.size == 1]
        numbers = [float(x.item()) for x in arrays if x is not None and x.dtype.kind in "iuf"]
        levels = [n + step for n in dict.fromkeys([*numbers, 0.0]) for step in (0, 3, -3)]
        levels = [level for level in levels if abs(level) < 1e9]
        flags = [value for value in self.graph.inputs if value.dtype == np.bool_]
        for level in itertools.islice(itertools.cycle(levels), _BRANCH_TRIES):
            sample = self._plain()
            if 0 < level <= 64 and level.is_integer() and sample.seed % 2 and self._symbols:
                sample = self._draw("", dict.fromkeys(self._symbols[:1], int(level)))
            feeds, rng = dict(sample.feeds), _rng(sample)
            for value in (*self._floats, *self._integers):
                if value.name in feeds:
                    feeds[value.name] = map_arrays(feeds[value.name], _around(level))
            for value in flags:
                shape = np.shape(feeds[value.name] if value.name in feeds else _default(value))
                feeds[value.name] = np.full(shape, rng.random() < 0.5)
            yield sample._replace(feeds=feeds, title="inputs for another branch", extreme=True)

    def _draw(self, title: str, sizes: Mapping[str, int] | None) -> Sample:
        seed = next(self._seeds)
        return Sample(sample_inputs(self.graph, seed, sizes), title, seed)

    def _altered(
        self, title: str, values: Sequence[Value], alter: Callable[[Array, Rng], Any]
    ) -> Sample:
        large = (v.dims for v in self.graph.inputs if math.prod(dims.numbers(v.dims)) > _LARGE)
        sample = self._draw(title, {str(shape[0]): 1 for shape in large if shape})
        feeds, rng = dict(sample.feeds), _rng(sample)

        def altered(x: Array) -> Array:
            numeric = is_float(x.dtype) or values is self._integers
            return np.asarray(alter(x, rng)).astype(x.dtype) if numeric else x

        # Old exporters list every weight as an input with a default: those stay as they are.
        drawn = [value for value in values if value.name in feeds]
        for value in drawn or ([] if feeds else values):
            feeds[value.name] = map_arrays(feeds[value.name] if drawn else _default(value), altered)
        return sample._replace(feeds=feeds, extreme=True)


def _rng(sample: Sample) -> Rng:
    return np.random.default_rng([sample.seed, 1])


def _shape(feed: Any) -> tuple[int, ...]:
    return feed.shape if isinstance(feed, np.ndarray) else ()


def _default(value: Value) -> Array:
    assert value.default is not None
    return value.default.array()


def _other(default: Array, rng: Rng) -> Array:
    """Near the default and of its sign, so that a variance stays positive and an index in range."""
    if is_float(default.dtype):
        wide = default.astype(np.float64)
        factors = rng.uniform(0.5, 0.9, default.shape)
        return np.asarray(np.where(wide == 0, factors / 8, wide * factors)).astype(default.dtype)
    if default.dtype.kind == "b":
        return np.asarray(~default)
    if is_integer(default.dtype):
        if len(np.unique(default)) > 1:
            return np.roll(default, 1)
        return np.asarray(np.where(default > 0, default - 1, default + 1)).astype(default.dtype)
    return np.asarray(default + "x", object) if default.dtype.kind == "O" else default


def _spread_integers(x: Array, rng: Rng) -> Array:
    """Mostly small ones, with some that a narrower integer or a float cannot hold."""
    small = rng.integers(-20, 100, x.shape)
    if x.dtype.itemsize < 4:
        return np.asarray(small * rng.choice([1, 7], x.shape))
    large = rng.integers(-(2**26), 2**26, x.shape)
    return np.where(rng.random(x.shape) < 0.25, large, small)


def _halves(x: Array, rng: Rng) -> Array:
    return np.asarray(rng.integers(-6, 7, x.shape) / 2)


def _uniform(low: float, high: float) -> Callable[[Array, Rng], Array]:
    return lambda x, rng: rng.uniform(low, high, x.shape)


def _around(level: float) -> Callable[[Array], Array]:
    def moved(x: Array) -> Array:
        if not (is_float(x.dtype) or is_integer(x.dtype)):
            return x
        spread = x / 4 if is_float(x.dtype) and x.size > 1 else np.zeros(x.shape)
        return np.asarray(spread + level).astype(x.dtype)

    return moved
