"""The inputs that a check tries: the user's, ordinary ones, and ones made to bring out faults."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..executor.feeds import Feeds, check_feeds, map_arrays
from ..ir import dims
from ..ir.graph import Graph, Value, all_nodes
from ..ir.traits import COMPARISON_OPS
from ..ir.types import Array, is_float, is_integer
from ..shapes.constraints import has_split_names
from ..support.errors import WorkbenchError
from .aims import Aims, Pools
from .budget import USUAL_WORK, Budget
from .seeded import draw_inputs
from .selectors import find_selectors
from .uses import INDEX_SLOTS, SIZE_SLOTS

Inputs: TypeAlias = Feeds | Sequence[Feeds] | None

_MASK_SLOTS: dict[str, tuple[int, ...]] = {"Attention": (3,), "Softmax": (0,)}
GIVEN_ITERATIONS = 10_000_000
_BRANCH_TRIES = 16
_LARGE = 10_000  # entries of an input, past which a batch of one will do

Rng: TypeAlias = np.random.Generator


class Sample(NamedTuple):
    feeds: Mapping[str, Any]
    title: str  # as in "On seeded inputs, ..."
    seed: int = 0
    max_iterations: int = 20_000
    given: int | None = None  # which of the user's feeds it is, or completes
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


class Sampler:
    """Makes samples for a graph, aimed at where `rival` may differ. They are the same each time."""

    def __init__(self, graph: Graph, rival: Graph | None = None, work: float = USUAL_WORK) -> None:
        self.graph, self._rival, self._work = graph, rival or graph, work
        self._seeds = itertools.count()
        self.axes: dict[str, tuple[str, int]] = {}  # the first that has each symbol
        for value in graph.inputs:
            for axis, dim in enumerate(value.dims or ()):
                if isinstance(dim, str) and value.default is None:
                    self.axes.setdefault(dim, (value.name, axis))
        self.symbols = list(self.axes)
        self.batches = [symbol for symbol in self.symbols if self.axes[symbol][1] == 0]
        # A large size could fill the memory, and indices and masks mean nothing out of range.
        self.sizing = self.aims.flow.reaching(SIZE_SLOTS)
        self.bounded = self.sizing | self.aims.flow.reaching(INDEX_SLOTS | _MASK_SLOTS)
        free = [value for value in graph.inputs if value not in self.sizing]
        self.floats = [value for value in free if is_float(value.dtype) or value.type.container]
        self.bounded |= find_selectors(graph, self.aims.flow).keys()  # sizes may hang on them
        self.integers = [v for v in free if v not in self.bounded and is_integer(v.dtype)]

    @cached_property
    def aims(self) -> Aims:
        return Aims(self.graph, self._rival)

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.graph, self._work)

    def label(self, symbol: str) -> str:
        """The model's name for a size, or else the axis that has it."""
        name, axis = self.axes[symbol]
        return getattr(symbol, "label", None) or f"{name}[{axis}]"

    def sizes_of(self, sample: Sample) -> dict[str, int]:
        """The size that a sample gives each symbol."""
        shapes = ((s, _shape(sample.feeds.get(name))[i:]) for s, (name, i) in self.axes.items())
        return {symbol: shape[0] for symbol, shape in shapes if shape}

    def given(self, all_feeds: Sequence[Mapping[str, Any]]) -> Iterator[Sample]:
        """What the user left out is drawn, twice."""
        needed = {value.name for value in self.graph.inputs if value.default is None}
        for number, feeds in enumerate(all_feeds):
            if needed <= feeds.keys():
                yield Sample(feeds, "your inputs", next(self._seeds), GIVEN_ITERATIONS, number)
                continue
            for seed in itertools.islice(self._seeds, 2):
                whole = self._categorised(draw_inputs(self.graph, seed, feeds=feeds), seed)
                yield Sample({**whole, **feeds}, "your inputs and seeded ones", seed, given=number)

    def ordinary(self) -> Iterator[Sample]:
        """Two, of other sizes. A large model gets the smallest batches that differ."""
        for batch in (1, 2):
            sizes = {} if self.budget.is_light else dict.fromkeys(self.batches[:1], batch)
            yield self.draw("seeded inputs", sizes)

    def afforded(self, samples: Iterator[Sample], due: int = 0) -> Iterator[Sample]:
        """The first few that are `due`, then those that the budget allows. No other is made."""
        yield from itertools.islice(samples, due)
        while self.budget.allows({}) and (sample := next(samples, None)):
            if self.budget.allows(self.sizes_of(sample)):
                yield sample

    def apart(self) -> Iterator[Sample]:
        for _ in range(2 if has_split_names(self.graph) else 0):
            yield self.draw("inputs whose axes of one name differ", apart=True)

    def of_size_one(self) -> Iterator[Sample]:
        if self.symbols and not (self.budget.is_heavy and self.symbols == self.batches[:1]):
            yield self.draw("seeded inputs of size 1", dict.fromkeys(self.symbols, 1))

    def varied(self) -> Iterator[Sample]:
        """Other defaults, and other magnitudes."""
        defaults = [value for value in self.graph.inputs if value.default is not None]
        if defaults:
            sample = self.lean("other values for defaults")
            fed = {v.name: _other(_default(v), rng_of(sample)) for v in defaults}
            yield sample._replace(feeds={**sample.feeds, **fed})
        if self.floats:
            yield self._altered("large inputs", self.floats, lambda x, _: x * 100)
            yield self._altered("tiny inputs", self.floats, lambda x, _: x * 1e-3)
            yield self._altered("inputs of zero", self.floats, lambda x, _: np.zeros_like(x))
        if self.integers:
            yield self._altered("integers of either sign", self.integers, _spread_integers)

    def further(self) -> Iterator[Sample]:
        """For small graphs, where a run costs nothing and few entries meet each op."""
        for _ in range(3):
            yield self.draw("seeded inputs")
        for symbol in self.symbols[:4] if len(self.symbols) > 1 else ():
            yield self.draw("seeded inputs with one size of 1", {symbol: 1})
        if defaults := [value for value in self.floats if value.default is not None]:
            sample = self.draw("seeded values for defaults")
            rng, arrays = rng_of(sample), {value.name: _default(value) for value in defaults}
            fed = {name: rng.normal(0, 2, x.shape).astype(x.dtype) for name, x in arrays.items()}
            yield sample._replace(feeds={**sample.feeds, **fed}, extreme=True)
        if self.floats:
            yield self._altered("wider inputs", self.floats, lambda x, _: x * 5)
            yield self._altered("whole and half numbers", self.floats, _halves)
            yield self._altered("negative inputs", self.floats, lambda x, _: -np.abs(x))

    def positive(self) -> Iterator[Sample]:
        """For roots, logarithms and arc sines, which give NaN elsewhere."""
        for low, high in ((0.1, 0.9), (1.1, 4)) if self.floats else ():
            yield self._altered("positive inputs", self.floats, _uniform(low, high))

    def for_branches(self) -> Iterator[Sample]:
        """Inputs around each number that the graph compares with, however far from the inputs."""
        compared = (v for n in all_nodes(self.graph) if n.op in COMPARISON_OPS for v in n.inputs)
        arrays = [v.array for v in compared if v.tensor and v.tensor.size == 1]
        numbers = [float(x.item()) for x in arrays if x is not None and x.dtype.kind in "iuf"]
        levels = [n + step for n in dict.fromkeys([*numbers, 0.0]) for step in (0, 3, -3)]
        levels = [level for level in levels if abs(level) < 1e9]
        flags = [value for value in self.graph.inputs if value.dtype == np.bool_]
        for level in itertools.islice(itertools.cycle(levels), _BRANCH_TRIES):
            sample = self.lean("inputs for another branch")
            feeds, rng = dict(sample.feeds), rng_of(sample)
            for value in (*self.floats, *self.integers):
                if value.name in feeds:
                    feeds[value.name] = map_arrays(feeds[value.name], _around(level))
            for value in flags:
                feeds[value.name] = np.full(np.shape(fed_to(value, sample)), rng.random() < 0.5)
            yield sample._replace(feeds=feeds, extreme=True)

    def draw(
        self, title: str, sizes: Mapping[str, int] | None = None, apart: bool = False
    ) -> Sample:
        """Seeded inputs, with these sizes for some symbols or the nearest that the graph allows."""
        seed, sizes = next(self._seeds), dict(sizes or {})
        if not self.budget.is_light:
            sizes = dict.fromkeys(self.batches[:1], 1) | sizes
        return Sample(self._categorised(self.feeds(seed, sizes, apart), seed), title, seed)

    def feeds(self, seed: int, sizes: Mapping[str, int], apart: bool) -> dict[str, Any]:
        axes = {self.axes[symbol]: size for symbol, size in sizes.items() if symbol in self.axes}
        return draw_inputs(self.graph, seed, axes=axes, apart=apart)

    def lean(self, title: str) -> Sample:
        """Where the entries are what matters, large inputs need only a batch of one."""
        sizes = (math.prod(dims.numbers(value.dims)) for value in self.graph.inputs)
        is_large = max(sizes, default=0) > _LARGE
        return self.draw(title, dict.fromkeys(self.batches[:1], 1) if is_large else {})

    def _categorised(self, feeds: dict[str, Any], seed: int) -> dict[str, Any]:
        """An input that is looked up in a list is drawn from that list."""
        rng = np.random.default_rng([seed, 2])
        for value, listed in self._categories.items():
            if isinstance(x := feeds.get(value.name), dict):
                feeds[value.name] = dict(
                    zip(listed.tolist(), _like(x, len(listed), rng), strict=True)
                )
            elif isinstance(x, np.ndarray) and (x.dtype.kind == "O") == (listed.dtype.kind == "O"):
                feeds[value.name] = rng.choice(listed, x.shape).astype(x.dtype)
        return feeds

    @cached_property
    def _categories(self) -> Pools:
        return self.aims.categories()

    def _altered(
        self, title: str, values: Sequence[Value], alter: Callable[[Array, Rng], Any]
    ) -> Sample:
        sample = self.lean(title)
        feeds, rng = dict(sample.feeds), rng_of(sample)

        def altered(x: Array) -> Array:
            numeric = is_float(x.dtype) or values is self.integers
            return np.asarray(alter(x, rng)).astype(x.dtype) if numeric else x

        # Old exporters list every weight as an input with a default: those stay as they are.
        drawn = [value for value in values if value.name in feeds]
        for value in drawn or ([] if feeds else values):
            feeds[value.name] = map_arrays(fed_to(value, sample), altered)
        return sample._replace(feeds=feeds, extreme=True)


def fed_to(value: Value, sample: Sample) -> Any:
    return sample.feeds[value.name] if value.name in sample.feeds else _default(value)


def _like(mapping: dict[Any, Any], count: int, rng: Rng) -> list[Any]:
    """Distinct items of the kind that the map holds."""
    kind = type(next(iter(mapping.values()), 0.0))
    return [kind(n) for n in (rng.permutation(count) + rng.uniform(1, 2, count)).tolist()]


def rng_of(sample: Sample) -> Rng:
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
