"""Sizes for a graph's symbolic dimensions that its ops accept.

What the ops and the names say of the sizes is solved as equations, starting from small, distinct
sizes. Then every shape is worked out. Where a node still does not fit, we try changes to the
symbols that it depends on, and keep one that gets past it.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ..ir import dims
from ..ir.dims import Dim, MaybeDim, symbols_in
from ..ir.graph import Graph, Node
from ..ir.problems import find_problems, reached_nodes
from ..ir.traits import CONV_OPS, POOL_OPS
from ..ir.types import Type
from ..shapes.infer import retype_graph
from ..shapes.refinement import with_type
from ..shapes.relations import Relation
from .equations import Equations, Sizes
from .probe import Fit, Prober, sized
from .size_relations import Pair, size_relations

Goals = Sequence[tuple[Dim, int]]
_Bound = Callable[[int, int], int]

# Added to the smallest size, for the first symbol, the second, and so on.
_OFFSETS = (0, 3, 5, 1, 6, 2, 4, 7, 8, 9, 10, 11)
_RANKS = (2, 4, 3, 1, 5)
_FACTORS = (2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_LARGEST_SIZE = 1 << 16
_LARGE_ENTRY = 2000
_LARGE_WISH = 32
_MOST_ENTRIES = 1 << 24
# The search gives up after it has typed this many nodes, beyond a few rounds of the whole graph.
_BUDGET = 30_000


class Request(NamedTuple):
    seed: int
    fixed: Goals = ()  # these sizes are given
    wishes: Goals = ()  # and these may move until they fit
    apart: bool = False  # whether axes that share only a name are to differ
    ties: Sequence[Pair] = ()  # sizes that are to be equal, though no op is known to say so


def with_ranks(graph: Graph) -> Graph:
    """The graph with a rank that its ops accept for each tensor input that declares none."""
    open_ = [v for v in graph.inputs if v.dims is None and not (v.type.container or v.default)]
    attempts = []
    for rank in _RANKS if open_ else ():
        ranked = {v: with_type(v, v.type._replace(dims=(None,) * rank)) for v in open_}
        attempts.append(retype_graph(graph, ranked, graph.header))
    return min(attempts, key=lambda attempt: len(find_problems(attempt)), default=graph)


class Sizer:
    """What all the draws for one graph share. Its sizes must have been separated."""

    def __init__(self, graph: Graph) -> None:
        self.inputs = [value.type for value in graph.inputs if value.default is None]
        found = (s for v in graph.inputs for dim in v.dims or () for s in sorted(symbols_in(dim)))
        self.symbols = list(dict.fromkeys(found))
        self.batches = {s for type_ in self.inputs if type_.dims for s in symbols_in(type_.dims[0])}
        windows = (n for n in reached_nodes(graph) if n.op in CONV_OPS or n.op in POOL_OPS)
        self.maps = {dim for node in windows for dim in (node.output.dims or ())[2:]}
        self.relations = size_relations(graph)
        self.prober = Prober(graph, self.relations.tables)

    def choose(self, request: Request) -> Fit:
        """A size for each symbol in the inputs. Where none fits, the run will say why."""
        fit = _Search(self, request).run()
        if request.apart and not fit.is_whole:
            return self.choose(request._replace(apart=False))
        if request.wishes and not request.ties and not fit.is_whole:
            # A node that objects both to a wish and to two unequal sizes yields to no one move.
            plain = _Search(self, request._replace(wishes=())).run()
            if plain.is_whole and (ties := self._ties(plain)):
                return self.choose(request._replace(ties=ties))
        return fit

    def _ties(self, fit: Fit) -> list[Pair]:
        """Sizes start out distinct, so those that ended up equal probably have to be."""
        axes = dict.fromkeys(d for type_ in self.inputs for d in type_.dims or () if symbols_in(d))
        first: dict[int | None, Dim] = {}
        pairs = ((first.setdefault(dims.evaluate(d, fit.sizes), d), d) for d in axes if d)
        return [(a, b) for a, b in pairs if a != b]

    def equations(self, request: Request) -> Equations:
        """The surest come first, since one that contradicts an earlier one is dropped."""
        relations, wished = self.relations, dict(request.wishes)
        equations = Equations(self.symbols, relations.may_be_empty)
        for dim, size in request.fixed:
            equations.assume(dim, size)
        needed = [_as_equation(r, request) for r in relations.needed if not _is_waived(r, wished)]
        unsolved = [pair for pair in needed if not equations.assume(*pair)]
        names = [(a, b) for a, b in relations.same_name if not _wished_apart(a, b, wished)]
        # An index into a flattened mask says little until its batch is known to be the same.
        flat = {s for size, _ in relations.at_least for s in symbols_in(size) - {size}}
        for a, b in names:
            if b in self.batches and (not request.apart or flat & {a, b}):
                equations.assume(a, b, may_empty=False)
        for axis, reach in relations.at_least:
            gap = equations.reduced(dims.sub(axis, reach))
            is_spare = request.apart and dims.by_name(gap) == 0 and gap != 0
            equations.assume(axis, dims.add(reach, 2 * is_spare))
        for a, b in () if request.apart else names:
            equations.assume(a, b, may_empty=False)
        for pair in (*unsolved, *request.ties, *relations.formulas):
            if not _contradicts(pair, wished):
                equations.assume(*pair)
        return equations


def _as_equation(relation: Relation, request: Request) -> Pair:
    """An axis that is expanded to another of its name can differ from it only by being 1."""
    kind, left, right = relation
    is_twin = dims.is_symbol(left) and dims.by_name(left) == dims.by_name(right)
    return (left, 1) if request.apart and kind == "expand" and is_twin else (left, right)


def _is_waived(relation: Relation, wished: dict[Dim, int]) -> bool:
    """An axis of 1 broadcasts against any other."""
    sizes = [side if isinstance(side, int) else wished.get(side) for side in relation[1:]]
    may_be_one = {"broadcast": sizes, "expand": sizes}.get(relation.kind, [])
    return 1 in may_be_one and None not in sizes and sizes[0] != sizes[1]


def _wished_apart(a: Dim, b: Dim, wished: dict[Dim, int]) -> bool:
    return a in wished and b in wished and wished[a] != wished[b]


def _contradicts(pair: Pair, wished: dict[Dim, int]) -> bool:
    """Whether the wishes make an axis longer than its formula, which is then only a name."""
    sizes = {dims.identity(dim): size for dim, size in wished.items()}
    left, right = (dims.evaluate(side, sizes) for side in pair)
    return left is not None and right is not None and left > right


class _Search:
    def __init__(self, sizer: Sizer, request: Request) -> None:
        self.sizer, self.prober, self.seed = sizer, sizer.prober, request.seed
        self.equations = sizer.equations(request)
        self.wishes = list(request.wishes)
        self.free = [symbol for symbol in sizer.symbols if symbol not in self.equations.defined]
        self.batches = self._free_in(sizer.batches)
        self.hopeless: set[Node] = set()
        self.budget = _BUDGET + 12 * len(self.prober.places)
        self._reserve = self.budget  # for lowering wishes, once all else has been tried in vain

    def _free_in(self, symbols: set[str]) -> set[str]:
        """The free symbols that these are, or stand for."""
        sizes = (self.equations.defined.get(symbol, symbol) for symbol in symbols)
        return {symbol for symbol in sizes if isinstance(symbol, str) and symbol in self.free}

    def run(self) -> Fit:
        start = self._with_small_batches(self._with_room_for_windows(self._start()))
        fit = self._probe(self._solved(start))
        while (node := fit.stuck) is not None:
            better = self._moved(node, fit) or self._with_other_wishes(node, fit)
            if better is None and self._is_obscure(node):  # it may have two objections at once
                better = self._moved(node, fit._replace(sizes=self._with_one_batch(fit.sizes)))
            if better is None:
                may_go_on = self.budget > 0 and (self.free or self.wishes)
                self.hopeless.update([node] if may_go_on else self.prober.places)
            fit = better or self._probe(fit.sizes)
        return fit

    def _moved(self, node: Node, fit: Fit) -> Fit | None:
        found = (self._best(node, moves, fit) for moves in self._moves(node, fit))
        return next(filter(None, found), None)

    def _with_one_batch(self, sizes: Sizes) -> Sizes:
        inputs = [type_.map_sizes(self.equations.reduced) for type_ in self.sizer.inputs]
        return self._aligned(inputs, sizes, from_end=False)

    def _start(self) -> Sizes:
        largest = max((size for _, size in self.wishes), default=0)
        if largest < _LARGE_WISH:
            offsets = zip(self.free, itertools.cycle(_OFFSETS))
            return {symbol: 2 + self.seed % 7 + more for symbol, more in offsets}
        sizes = dict(zip(self.free, itertools.cycle(range(2 + self.seed % 2, 8))))
        return sizes | dict.fromkeys(self.batches, 1 if largest > 2 * _LARGE_WISH else 2)

    def _solved(self, sizes: Sizes) -> Sizes:
        return self.equations.solve(sizes, self.wishes)

    def _probe(self, sizes: Sizes) -> Fit:
        fit = self.prober.probe(sizes, self.hopeless)
        self.budget -= len(fit.types)
        return fit

    def _past(self, node: Node, sizes: Sizes, reached: int) -> Fit | None:
        """The fit at these sizes, if it gets further than `reached`."""
        self.budget -= 1
        if self.budget <= 0 or not (self._is_modest(sizes) and self.prober.may_fit(node, sizes)):
            return None
        fit = self._probe(sizes)
        return fit if fit.reached > reached else None

    def _best(self, node: Node, moves: Iterable[Sizes], fit: Fit) -> Fit | None:
        """The move that gets furthest, if any gets past `node`."""
        best, tried = fit, [fit.sizes]
        for sizes in map(self._solved, moves):
            if self.budget <= 0 or best.stuck is None:
                break
            if sizes not in tried:
                tried.append(sizes)
                best = self._past(node, sizes, best.reached) or best
        return None if best is fit else best

    def _with_other_wishes(self, node: Node, fit: Fit) -> Fit | None:
        """Move wishes by as little as gets past `node`: up if that will do, else down."""
        culprits, numbers = set(self._culprits(node)), self._numbers(node, fit)
        reduced = dict.fromkeys(self.equations.reduced(dim) for dim, _ in self.wishes)
        guilty = [dim for dim in reversed(reduced) if symbols_in(dim) & culprits]
        guilty.sort(key=lambda dim: dim in self.batches)
        groups = [*([dim] for dim in guilty), *[guilty] * (len(guilty) > 1)]
        for bound in (max, min) if groups else ():
            if bound is min:
                self.budget, self._reserve = max(self.budget, 0) + self._reserve, 0
            for group in groups:
                sizes = [dims.evaluate(dim, fit.sizes) or 0 for dim in group]
                levels = _ladder(min(sizes), numbers) if bound is max else _descent(max(sizes))
                attempt = partial(self._bounded, node, fit, self.wishes, group, bound)
                if found := _nearest(levels, attempt):
                    return found
        return None

    def _bounded(
        self, node: Node, fit: Fit, wishes: Goals, group: list[MaybeDim], bound: _Bound, level: int
    ) -> Fit | None:
        """The fit with `level` as a bound on the wishes in `group`, if it gets past `node`."""
        met = ((dim, dims.evaluate(dim, fit.sizes) or size) for dim, size in wishes)
        moved = [(d, bound(n, level) if self.equations.reduced(d) in group else n) for d, n in met]
        found = self._past(node, self.equations.solve(fit.sizes, moved), fit.reached)
        self.wishes = moved if found else self.wishes
        return found

    def _with_room_for_windows(self, sizes: Sizes) -> Sizes:
        """Grow the spatial sizes until the last feature map still has two places."""
        maps = {self.equations.reduced(dim) for dim in self.sizer.maps}
        spatial = {s for dim in maps for s in symbols_in(dim) if s in self.free}
        for extra in (0, *(1 << n for n in range(2, 13))) if spatial else ():
            grown = sizes | {symbol: sizes[symbol] + extra for symbol in spatial}
            places = (dims.evaluate(dim, grown) for dim in maps if symbols_in(dim) & spatial)
            if all(n is None or n >= 2 for n in places) and self._is_modest(self._solved(grown)):
                return grown
        return sizes

    def _with_small_batches(self, sizes: Sizes) -> Sizes:
        """A batch of two or three will do where each of its entries is large."""
        if any(math.prod(shape[1:]) > _LARGE_ENTRY for shape in self._shapes(self._solved(sizes))):
            first = [symbol for symbol in self.free if symbol in self.batches][:1]
            return sizes | {symbol: min(sizes[symbol], 2 + self.seed % 2) for symbol in first}
        return sizes

    def _shapes(self, sizes: Sizes) -> Iterator[list[int]]:
        return (dims.numbers(sized(type_, sizes).dims) for type_ in self.sizer.inputs)

    def _is_modest(self, sizes: Sizes) -> bool:
        pairs = zip(self.sizer.inputs, self._shapes(sizes), strict=True)
        return all(t.static_shape or math.prod(shape) <= _MOST_ENTRIES for t, shape in pairs)

    def _read_by(self, node: Node) -> list[Type]:
        return [value.type.map_sizes(self.equations.reduced) for value in node.reads]

    def _is_obscure(self, node: Node) -> bool:
        """Whether the node's sizes are not all known in terms of the inputs'."""
        types = self._read_by(node)
        sizes = [dim for type_ in types for dim in (*(type_.dims or ()), *(type_.data or ()))]
        involved = set[str]().union(*map(symbols_in, sizes))
        is_open = None in sizes or any(type_.dims is None for type_ in types)
        return is_open or not involved <= set(self.free)

    def _culprits(self, node: Node) -> list[str]:
        involved = set[str]().union(*map(symbols_in, _entries(self._read_by(node))))
        return self.free if self._is_obscure(node) else [s for s in self.free if s in involved]

    def _numbers(self, node: Node, fit: Fit) -> list[int]:
        numbers = dims.numbers(_entries(fit.types.get(v, v.type) for v in node.reads))
        return [n for n in dict.fromkeys(numbers) if 0 < n <= _MOST_ENTRIES][:24]

    def _moves(self, node: Node, fit: Fit) -> Iterator[Iterable[Sizes]]:
        """Kinds of change that may help, first those that leave the sizes most varied."""
        sizes, types = fit.sizes, self._read_by(node)
        entries = list(dict.fromkeys(_entries(types)))
        culprits, numbers = self._culprits(node), self._numbers(node, fit)
        inner = [symbol for symbol in culprits if symbol not in self.batches]
        yield [self._aligned(types[: len(node.inputs)], sizes, from_end=True)]
        if self._is_obscure(node):  # two sizes that show in the node may have to be equal
            shown = [symbol for symbol in culprits if sizes[symbol] in numbers]
            pairs = itertools.permutations(shown[::-1], 2)
            yield (sizes | dict.fromkeys(self._tied([a], sizes), sizes[b]) for a, b in pairs)
        for symbols in filter(None, (inner, culprits if inner != culprits else None)):
            groups = [self._tied(some, sizes) for some in (*([s] for s in symbols[::-1]), symbols)]
            yield (self._multiples(g, f, sizes) for f in (*_FACTORS, *numbers) for g in groups)
            yield (
                _largest_within(entry, number, group, sizes)
                for group, entry, number in itertools.product(groups, entries, numbers)
                if symbols_in(entry).intersection(group)
            )
        yield [self._with_one_batch(sizes)]
        for some in (*([symbol] for symbol in culprits), culprits):
            yield [sizes | dict.fromkeys(self._tied(some, sizes), 1)]
        for symbol in inner:
            yield (sizes | {symbol: sizes[symbol] >> halvings or 1} for halvings in range(1, 6))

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

    def _aligned(self, types: Iterable[Type], sizes: Sizes, from_end: bool) -> Sizes:
        """Make the symbols on each axis of these types equal, as broadcasting may need."""
        shapes = [(type_.dims or ())[:: -1 if from_end else 1] for type_ in types]
        for column in itertools.zip_longest(*shapes):
            loose = [dims.identity(dim) for dim in column if dim in self.free]
            others = (dim for dim in column if symbols_in(dim).isdisjoint(loose))
            given = dims.numbers(dims.evaluate(dim, sizes) for dim in others)
            if loose:
                size = next((n for n in given if n > 1), sizes[loose[0]])
                sizes = sizes | dict.fromkeys(self._tied(loose, sizes), size)
        return sizes


def _ladder(size: int, numbers: Sequence[int]) -> list[int]:
    """`size`, and larger ones to try: the next few, the next multiples, then longer strides."""
    multiples = ((size // factor + 1) * factor for factor in (*_FACTORS, *numbers))
    strides = (size + (3 << n) // k for n in range(5, 16) for k in (2, 3))
    return sorted({*range(size, size + 33), *multiples, *strides})


def _descent(size: int) -> list[int]:
    """`size`, and smaller ones to try: each power of two, and each size halfway between two."""
    rungs = {factor << n for n in range(size.bit_length()) for factor in (1, 3)}
    return [size, *sorted((rung for rung in rungs if rung < size), reverse=True)]


def _nearest(levels: list[int], attempt: Callable[[int], Fit | None]) -> Fit | None:
    """The first level is known to fail. Find one that does not, and bisect back towards it."""
    for bad, good in itertools.pairwise(levels):
        if best := attempt(good):
            while abs(good - bad) > 1:
                found = attempt(middle := (good + bad) // 2)
                best, good, bad = (found, middle, bad) if found else (best, good, middle)
            return best
    return None


def _entries(types: Iterable[Type]) -> Iterator[MaybeDim]:
    """The sizes that a node may compare: dimensions, entries of shapes, and their products."""
    for type_ in types:
        for entries in filter(None, (type_.dims, type_.data)):
            yield from entries
            yield dims.product(entry for entry in entries if entry not in (0, -1))


def _largest_within(entry: MaybeDim, number: int, group: list[str], sizes: Sizes) -> Sizes:
    """The largest size for `group` at which `entry` is at most `number`."""

    def at(size: int) -> int:
        return dims.evaluate(entry, sizes | dict.fromkeys(group, size)) or 0

    size = bisect.bisect_right(range(1, _LARGEST_SIZE), number, key=at)
    return sizes | dict.fromkeys(group, max(size, 1))
