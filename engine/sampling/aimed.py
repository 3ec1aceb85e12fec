"""Samples that hit the aims: entries at boundaries, the ends of integers, and long axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..ir.dims import identity
from ..ir.graph import Value
from ..ir.types import Array, is_float, is_integer
from .aims import Pools, integer_ends
from .backtrack import as_rows
from .budget import USUAL_WORK
from .sampler import Sample, Sampler, fed_to, rng_of

_HUGE = 1e6  # beside such entries, what happens to ordinary ones is lost in rounding
_LARGEST_BATCH = 1024
_MOST_ROUNDS = 5000  # of a loop; also the most entries that an input may ask for as a size
_MOST_SAMPLES = 24  # for one set of pools
_MOST_SIZES = 6
_LONG = (67, 300)
_AT = "inputs at the graphs' boundary values"


def at_entries(sampler: Sampler, changed: bool) -> Iterator[Sample]:
    """Entries that may spoil a whole sample, as NaN or an index out of range does, go apart."""
    pools = _aimable(sampler, sampler.aims.numbers(changed))
    counts = {value: pools.pop(value) for value in list(pools) if value in sampler.sizing}
    rows = _aimable(sampler, sampler.aims.rows(changed))
    yield from _filled(sampler, _AT, _chosen(pools, lambda v, x: _is_tame(sampler, v, x)))
    yield from _filled(sampler, _AT, rows)
    yield from _filled(sampler, "inputs that hold NaN", _chosen(pools, lambda _, x: x != x))
    yield from _filled(sampler, "infinite inputs", _chosen(pools, lambda _, x: _size(x) == np.inf))
    for value, pool in counts.items():
        yield from _uniform(sampler, _AT, _chosen({value: pool}, _is_modest))
    wild = _chosen(pools, lambda v, x: ~_is_tame(sampler, v, x) & (_size(x) < np.inf))
    if not changed:  # both graphs would fail alike
        wild = _chosen(wild, lambda v, x: _size(x) < table_rows(sampler, v))
    yield from _filled(sampler, _AT, wild)
    if sampler.budget.is_light:  # only the same entry all over gets through a reduction as it is
        yield from _uniform(sampler, _AT, _chosen(pools, lambda _, x: _size(x) < np.inf))


def at_integer_ends(sampler: Sampler) -> Iterator[Sample]:
    ends = {v: integer_ends(v.dtype) for v in sampler.integers if v.dtype and v.default is None}
    yield from _filled(sampler, "the ends of the integers' ranges", ends)


def at_sizes(sampler: Sampler, changed: bool) -> Iterator[Sample]:
    """Past each boundary, since that is where a cut shows; in a light graph also at and before."""
    aims = dict.fromkeys((a.symbol, a.size) for a in sampler.aims.sizes if a.changed == changed)
    known = ((symbol, size) for symbol, size in aims if symbol in sampler.symbols)
    # A boundary that only one of the graphs has is the likeliest fault, and worth a long run.
    most = 4 * max(USUAL_WORK, sampler.budget.left) if changed else sampler.budget.left / 2
    allowed = [(s, n) for s, n in known if sampler.budget.cost({s: n + 2}) <= most]
    if not sampler.budget.is_light:
        allowed = list(dict(allowed).items())[:2]  # the longest for a symbol passes the others
    for symbol, size in allowed[:_MOST_SIZES]:
        for offset in (2, 0, 1, -1) if sampler.budget.is_light else (2,):
            if offset == 2 or sampler.budget.allows({symbol: size}):
                yield sampler.draw("inputs of a boundary size", {symbol: size + offset})


def long_ones(sampler: Sampler) -> Iterator[Sample]:
    """Long axes, and many rounds for a loop."""
    inner = [symbol for symbol in sampler.symbols if symbol not in sampler.batches]
    is_light = sampler.budget.is_light
    symbols = [*inner, *sampler.batches][:3] if is_light else inner[:2]
    trips = sampler.aims.flow.reaching({"Loop": (0,)})
    counts = [v for v in sampler.graph.inputs if v in trips and is_integer(v.dtype)]
    for length in _LONG:
        for symbol in symbols:
            is_due = (length, symbol) == (_LONG[0], symbols[0])
            if sampler.budget.allows({symbol: length}, share=0.5) or is_due:
                yield sampler.draw("long inputs", {symbol: length})
        if is_light:
            pools = _chosen({value: np.array([length]) for value in counts}, _is_modest)
            yield from _uniform(sampler, "inputs for a long loop", pools)


def _aimable(sampler: Sampler, pools: Pools) -> Pools:
    """Not weights that are listed as inputs, and not masks, whose entries are all tried anyway."""

    def is_mask(value: Value) -> bool:
        is_free = value not in sampler.bounded or table_rows(sampler, value) < math.inf
        return is_integer(value.dtype) and (value.rank or 0) > 1 and not is_free

    def is_weight(value: Value) -> bool:
        return value.default is not None and value.default.size > 1

    return {v: x for v, x in pools.items() if len(x) and not (is_mask(v) or is_weight(v))}


def table_rows(sampler: Sampler, value: Value) -> float:
    """The entries of `value` must stay below this, if they are looked up in a table."""
    uses = (
        use for use in sampler.aims.flow.uses(value) if (use.node.op, use.slot) == ("Gather", 1)
    )
    sizes = (
        (use, (use.node.input(0).dims or ())[use.node.attributes.get("axis", 0) :]) for use in uses
    )
    return min(
        (n[0] - use.offset for use, n in sizes if n and isinstance(n[0], int)), default=math.inf
    )


def _chosen(pools: Pools, test: Callable[[Value, Array], Array]) -> Pools:
    chosen = {value: pool[test(value, pool)] for value, pool in pools.items()}
    return {value: pool for value, pool in chosen.items() if len(pool)}


def _size(pool: Array) -> Array:
    return np.zeros(len(pool)) if pool.dtype.kind == "O" else np.abs(pool.astype(np.float64))


def _is_tame(sampler: Sampler, value: Value, pool: Array) -> Array:
    if (rows := table_rows(sampler, value)) < math.inf:
        return (pool >= 0) & (pool < rows)
    return _size(pool) < _HUGE


def _is_modest(value: Value, pool: Array) -> Array:
    """The entries of an input that is a shape multiply up."""
    entries = math.prod(value.type.static_shape or (1,))
    return np.asarray(_size(pool) <= _MOST_ROUNDS ** (1 / max(entries, 1)))


def _filled(sampler: Sampler, title: str, pools: Pools) -> Iterator[Sample]:
    """Samples that go through each pool in order, and one that scatters it among drawn entries."""
    if not pools:
        return
    base = _roomy(sampler, title, pools)
    arrays = {value: x for value in pools if np.size(x := fed_to(value, base))}
    room = {value: _slots(x, pools[value]) for value, x in arrays.items()}
    count = max((-(-len(pools[value]) // slots) for value, slots in room.items()), default=0)
    most = _MOST_SAMPLES if sampler.budget.is_light else 3
    for turn in range(min(count, most)):
        places = {v: np.arange(turn * slots, (turn + 1) * slots) for v, slots in room.items()}
        fed = {v.name: _with(arrays[v], pools[v][at % len(pools[v])]) for v, at in places.items()}
        yield base._replace(feeds={**base.feeds, **fed}, extreme=True)
    if sampler.budget.is_light and all(pool.ndim == 1 for pool in pools.values()):
        rng = rng_of(base)
        for share in (1, 0.25) if len(pools) > 1 else (0.25,):
            picked = {v: rng.choice(pools[v], np.shape(x)) for v, x in arrays.items()}
            fed = {
                v.name: np.where(rng.random(x.shape) < share, x, arrays[v])
                for v, x in picked.items()
            }
            yield base._replace(feeds={**base.feeds, **fed}, extreme=True)


def _roomy(sampler: Sampler, title: str, pools: Pools) -> Sample:
    """Wide enough for the rows and, if that is cheap, long enough for the pools."""
    sample = sampler.lean(title)
    sizes, wanted = sampler.sizes_of(sample), dict[str, int]()
    for value, pool in pools.items():
        x, shape = fed_to(value, sample), value.dims or ()
        if pool.ndim == 2 and shape[-1] in sizes:
            wanted[identity(shape[-1] or 0)] = pool.shape[1]
        free = [dim for dim in shape[: len(shape) + 1 - pool.ndim] if dim in sizes]
        if free and np.size(x) and (slots := _slots(x, pool)) < len(pool):
            symbol = identity(free[-1] or 0)
            size = min(-(-len(pool) * sizes[symbol] // slots), _LARGEST_BATCH)
            wanted[symbol] = max(size, wanted.get(symbol, 0))
    if wanted and sampler.budget.allows(sizes | wanted, share=0.25):
        return sampler.draw(title, wanted)
    return sample


def _slots(x: Array, pool: Array) -> int:
    """How many of the pool's entries, or rows, `x` holds."""
    return int(np.size(x) // (x.shape[-1] if pool.ndim == 2 else 1))


def _with(x: Array, items: Array) -> Array:
    if items.ndim == 1:
        return items.reshape(np.shape(x))
    rows = as_rows(items, x.shape[-1])[:, : x.shape[-1]].reshape(x.shape)
    entries = np.ma.getdata(rows) if is_float(x.dtype) else np.rint(np.ma.getdata(rows))
    return np.where(np.ma.getmaskarray(rows), x, entries).astype(x.dtype)


def _uniform(sampler: Sampler, title: str, pools: Pools) -> Iterator[Sample]:
    """One entry all over each input."""
    base = sampler.lean(title) if pools else None
    for turn in itertools.islice(range(max(map(len, pools.values()), default=0)), _MOST_SAMPLES):
        assert base is not None
        fed = {
            value.name: np.full(np.shape(fed_to(value, base)), pool[turn % len(pool)], value.dtype)
            for value, pool in pools.items()
        }
        yield base._replace(feeds={**base.feeds, **fed}, extreme=True)
