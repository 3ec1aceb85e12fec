"""Sizes for a graph's symbolic dimensions that its ops accept.

We start from small, distinct sizes and work out every shape. Where a node does not fit, we try
changes to the symbols that it depends on, and keep one that gets past it.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..ir import dims
from ..ir.dims import MaybeDim, symbols_in
from ..ir.graph import Graph, Node, Value, all_nodes, rewired
from ..ir.problems import find_problems
from ..ir.traits import CONV_OPS, POOL_OPS
from ..ir.types import Type
from ..shapes.infer import infer, retype_graph, retyped
from ..shapes.refinement import with_type
from ..support.progress import checkpoint

Sizes = dict[str, int]

# Added to the smallest size, for the first symbol, the second, and so on.
_OFFSETS = (0, 3, 5, 1, 6, 2, 4, 7, 8, 9, 10, 11)
_RANKS = (2, 4, 3, 1, 5)
_FACTORS = (2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_LARGEST_SIZE = 1 << 16
_LARGE_ENTRY = 2000
_MOST_ENTRIES = 1 << 24
# The search gives up after it has typed this many nodes, beyond a few rounds of the whole graph.
_BUDGET = 20_000


class Fit(NamedTuple):
    sizes: Sizes
    typed: dict[Value, Value]  # the values whose types depend on the sizes, as they then are
    reached: int  # how many nodes fit before the first that does not


def choose_sizes(graph: Graph, seed: int, fixed: Mapping[str, int]) -> Fit:
    """A size for each symbol in the inputs. Where none fits, the run will say why."""
    return _Search(graph, seed, fixed).run()


def with_ranks(graph: Graph) -> Graph:
    """The graph with a rank that its ops accept for each tensor input that declares none."""
    open_ = [v for v in graph.inputs if v.dims is None and not (v.type.container or v.default)]
    attempts = []
    for rank in _RANKS if open_ else ():
        ranked = {v: with_type(v, v.type._replace(dims=(None,) * rank)) for v in open_}
        attempts.append(retype_graph(graph, ranked, graph.header))
    return min(attempts, key=lambda attempt: len(find_problems(attempt)), default=graph)


class _Search:
    def __init__(self, graph: Graph, seed: int, fixed: Mapping[str, int]) -> None:
        self.graph, self.seed = graph, seed
        self.inputs = [value for value in graph.inputs if value.default is None]
        found = (s for v in self.inputs for dim in v.dims or () for s in sorted(symbols_in(dim)))
        symbols = list(dict.fromkeys(found))
        self.free = [symbol for symbol in symbols if symbol not in fixed]
        self.batches = {s for value in self.inputs if value.dims for s in symbols_in(value.dims[0])}
        offsets = zip(symbols, itertools.cycle(_OFFSETS))
        self.start = {symbol: fixed.get(symbol, 2 + seed % 7 + more) for symbol, more in offsets}
        self.hopeless: set[Node] = set()
        self.budget = _BUDGET + 12 * len(graph.nodes)

    def run(self) -> Fit:
        fit = self._probe(self._with_small_batches(self._with_room_for_windows(self.start)))
        while fit.reached < len(self.graph.nodes):
            node = self.graph.nodes[fit.reached]
            found = (self._best(node, moves, fit.reached) for moves in self._moves(node, fit))
            better = next(filter(None, found), None)
            if better is None:
                self.hopeless.update([node] if self.budget > 0 and self.free else self.graph.nodes)
            fit = better or self._probe(fit.sizes)
        return fit

    def _best(self, node: Node, moves: Iterable[Sizes], reached: int) -> Fit | None:
        """The move that gets furthest, if any gets past `node`."""
        best = None
        for sizes in moves:
            if self.budget <= 0 or reached == len(self.graph.nodes):
                break
            if self._may_fit(node, sizes) and (fit := self._probe(sizes)).reached > reached:
                best, reached = fit, fit.reached
        return best

    def _with_room_for_windows(self, sizes: Sizes) -> Sizes:
        """Grow the spatial sizes until the last feature map still has two places."""
        windows = (n for n in all_nodes(self.graph) if n.op in CONV_OPS or n.op in POOL_OPS)
        maps = {dim for node in windows for dim in (node.output.dims or ())[2:]}
        spatial = {s for dim in maps for s in symbols_in(dim) if s in self.free}
        for extra in (0, *(1 << n for n in range(2, 13))) if spatial else ():
            grown = sizes | {symbol: sizes[symbol] + extra for symbol in spatial}
            places = (dims.evaluate(dim, grown) for dim in maps if symbols_in(dim) & spatial)
            if self._is_modest(grown) and all(count is None or count >= 2 for count in places):
                return grown
        return sizes

    def _with_small_batches(self, sizes: Sizes) -> Sizes:
        """A batch of two or three will do where each of its entries is large."""
        shapes = [_sized(value, sizes).dims or () for value in self.inputs]
        if any(math.prod(dims.numbers(shape[1:])) > _LARGE_ENTRY for shape in shapes):
            first = [symbol for symbol in self.free if symbol in self.batches][:1]
            return sizes | dict.fromkeys(first, 2 + self.seed % 2)
        return sizes

    def _probe(self, sizes: Sizes) -> Fit:
        checkpoint()
        typed = {v: _sized(v, sizes) for v in self.inputs if any(map(symbols_in, v.dims or ()))}
        for index, node in enumerate(self.graph.nodes if typed else ()):
            if not any(value in typed for value in node.reads):
                continue
            self.budget -= 1
            types, fits = self._types(node, typed)
            if not fits and node not in self.hopeless:
                return Fit(sizes, typed, index)
            for value, type_ in zip(node.outputs, types, strict=True):
                if value and type_ != value.type:
                    typed[value] = Value(value.name, type_)
        return Fit(sizes, typed, len(self.graph.nodes))

    def _types(self, node: Node, typed: Mapping[Value, Value]) -> tuple[list[Type], bool]:
        """The node's output types, and whether it fits without making a tensor empty."""
        header = self.graph.header
        if node.bodies:
            new = retyped(rewired(node, typed), header)
            types = [value.type for value in new.outputs]
            fits = not find_problems(replace(self.graph, nodes=(new,), weights=()))
        else:
            found = infer(node.proto, [typed.get(v, v) for v in node.inputs], {}, header)
            types, fits = list(found.types), not found.problem
        emptied = any(
            0 in (type_.dims or ()) and 0 not in (value.dims or ())
            for value, type_ in zip(node.outputs, types, strict=True)
        )
        return types, bool(node.problem) or (fits and not emptied)

    def _may_fit(self, node: Node, sizes: Sizes) -> bool:
        """A quick test of the one node, from its symbolic shapes."""
        self.budget -= 1
        typed = {value: _sized(value, sizes) for value in node.reads if not value.is_constant}
        return self._is_modest(sizes) and self._types(node, typed)[1]

    def _is_modest(self, sizes: Sizes) -> bool:
        shapes = (_sized(v, sizes).dims or () for v in self.inputs if not v.type.static_shape)
        return all(math.prod(dims.numbers(shape)) <= _MOST_ENTRIES for shape in shapes)

    def _moves(self, node: Node, fit: Fit) -> Iterator[Iterable[Sizes]]:
        """Kinds of change that may help, first those that leave the sizes most varied."""
        sizes, entries = fit.sizes, list(dict.fromkeys(_entries(node.reads)))
        involved = set[str]().union(*map(symbols_in, entries))
        culprits = [s for s in self.free if s in involved or not involved <= sizes.keys()]
        numbers = dims.numbers(_entries(fit.typed.get(value, value) for value in node.reads))
        numbers = [n for n in dict.fromkeys(numbers) if 0 < n <= _MOST_ENTRIES][:24]
        inner = [symbol for symbol in culprits if symbol not in self.batches]
        yield [self._aligned(node.inputs, sizes, from_end=True)]
        for symbols in filter(None, (inner, culprits if inner != culprits else None)):
            groups = [self._tied(some, sizes) for some in (*([s] for s in symbols[::-1]), symbols)]
            yield (self._multiples(g, f, sizes) for f in (*_FACTORS, *numbers) for g in groups)
            yield (
                _solved(entry, number, group, sizes)
                for group, entry, number in itertools.product(groups, entries, numbers)
                if symbols_in(entry).intersection(group)
            )
        yield [self._aligned(self.inputs, sizes, from_end=False)]
        for some in (*([symbol] for symbol in culprits), culprits):
            yield [sizes | dict.fromkeys(self._tied(some, sizes), 1)]

    def _multiples(self, group: list[str], factor: int, sizes: Sizes) -> Sizes:
        """Round up to multiples. Seeds and symbols whose sizes would meet there are kept apart."""
        taken, rounded = {size for s, size in sizes.items() if s not in group}, {}
        for size in sorted({sizes[symbol] for symbol in group}):
            first = (-(-size // factor) + self.seed % 3) * factor
            rounded[size] = next(n for n in itertools.count(first, factor) if n not in taken)
            taken.add(rounded[size])
        return sizes | {symbol: rounded[sizes[symbol]] for symbol in group}

    def _tied(self, symbols: list[str], sizes: Sizes) -> list[str]:
        """These symbols and all that an earlier move made equal to them."""
        shared = {sizes[symbol] for symbol in symbols} - {1}
        return [symbol for symbol in self.free if symbol in symbols or sizes[symbol] in shared]

    def _aligned(self, values: Iterable[Value], sizes: Sizes, from_end: bool) -> Sizes:
        """Make the symbols on each axis of these values equal, as broadcasting may need."""
        shapes = [(value.dims or ())[:: -1 if from_end else 1] for value in values]
        for column in itertools.zip_longest(*shapes):
            loose = [str(dim) for dim in column if dim in self.free]
            others = (dim for dim in column if symbols_in(dim).isdisjoint(loose))
            given = dims.numbers(dims.evaluate(dim, sizes) for dim in others)
            if loose:
                size = next((n for n in given if n > 1), sizes[loose[0]])
                sizes = sizes | dict.fromkeys(self._tied(loose, sizes), size)
        return sizes


def _sized(value: Value, sizes: Sizes) -> Value:
    return Value(value.name, value.type.map_sizes(lambda dim: dims.evaluate(dim, sizes)))


def _entries(values: Iterable[Value]) -> Iterator[MaybeDim]:
    """The sizes that a node may compare: dimensions, entries of shapes, and their products."""
    for value in values:
        for entries in filter(None, (value.dims, value.type.data)):
            yield from entries
            yield dims.product(entry for entry in entries if entry not in (0, -1))


def _solved(entry: MaybeDim, number: int, group: list[str], sizes: Sizes) -> Sizes:
    """The largest size for `group` at which `entry` is at most `number`."""

    def at(size: int) -> int:
        return dims.evaluate(entry, sizes | dict.fromkeys(group, size)) or 0

    size = bisect.bisect_right(range(1, _LARGEST_SIZE), number, key=at)
    return sizes | dict.fromkeys(group, max(size, 1))
