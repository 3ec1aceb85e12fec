"""What to aim a check's samples at: entries for each input, and sizes for each symbol."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..ir import dims
from ..ir.graph import Graph, Value
from ..ir.types import Array, DType, is_float, is_integer, limits_of
from .backtrack import as_rows, backtrack
from .boundaries import Boundary, SizeBoundary, Survey, thinned

_LONGEST = 1 << 22
_MOST_NUMBERS = 128  # for one input, before their neighbours are added

Pools = dict[Value, Array]  # by input: a vector of entries, or rows


class SizeAim(NamedTuple):
    symbol: str
    size: int  # the first at which the boundary is reached
    changed: bool


class Aims:
    """The boundaries of two graphs, in terms of the first one's inputs and symbols.

    Those of a node that only one of the graphs has are `changed`: a fault is likeliest there.
    """

    def __init__(self, old: Graph, new: Graph) -> None:
        mine, theirs = Survey(old), Survey(new)
        mine.rival, theirs.rival = theirs, mine
        self.flow = mine.flow
        self.boundaries: list[Boundary] = []
        sizes: dict[SizeAim, None] = {}
        for survey in (mine,) if old is new else (mine, theirs):
            inputs = _matching_inputs(survey.graph, old)
            symbols = _matching_symbols(inputs)
            for found in backtrack(survey):
                if isinstance(found, SizeBoundary):
                    aims = (
                        a._replace(symbol=symbols.get(a.symbol, a.symbol)) for a in _solved(found)
                    )
                    sizes.update(dict.fromkeys(aims))
                elif found.value in inputs:
                    self.boundaries.append(found._replace(value=inputs[found.value]))
        self.sizes = sorted(sizes, key=lambda aim: aim.size)

    def categories(self) -> Pools:
        """For the inputs that an op looks up in a list, that list."""
        found = _by_input(b for b in self.boundaries if b.categorical and b.entries.ndim == 1)
        return {v: _distinct(np.concatenate(parts)) for v, parts in found.items()}

    def numbers(self, changed: bool) -> Pools:
        """Entries at the boundaries, beside them and between them, of each input's own dtype."""
        found = _by_input(
            b for b in self.boundaries if b.entries.ndim == 1 and b.changed == changed
        )
        return {v: around(parts, v.dtype) for v, parts in found.items() if v.dtype is not None}

    def rows(self, changed: bool) -> Pools:
        """Rows that were meant for several inputs at once stay side by side."""
        found = _by_input(
            b for b in self.boundaries if b.entries.ndim == 2 and b.changed == changed
        )
        widths = {v: max(rows.shape[1] for rows in parts) for v, parts in found.items()}
        return {
            value: np.ma.concatenate([as_rows(rows, widths[value]) for rows in parts])
            for value, parts in found.items()
            if value.dims and (is_float(value.dtype) or is_integer(value.dtype))
        }


def _by_input(boundaries: Iterable[Boundary]) -> dict[Value, list[Array]]:
    found = defaultdict(list)
    for boundary in boundaries:
        found[boundary.value].append(boundary.entries)
    return found


def _matching_inputs(graph: Graph, old: Graph) -> dict[Value, Value]:
    by_name = {value.name: value for value in old.inputs}
    by_place = dict(zip(graph.inputs, old.inputs, strict=False))
    found = ((value, by_name.get(value.name) or by_place.get(value)) for value in graph.inputs)
    return {value: twin for value, twin in found if twin is not None}


def _matching_symbols(inputs: dict[Value, Value]) -> dict[str, str]:
    axes = (zip(a.dims or (), b.dims or (), strict=False) for a, b in inputs.items())
    return {a: b for pairs in axes for a, b in pairs if isinstance(a, str) and isinstance(b, str)}


def _solved(boundary: SizeBoundary) -> Iterator[SizeAim]:
    """For each symbol, the size that makes the dimension reach the boundary while others are 1."""
    ones = dict.fromkeys(sorted(dims.symbols_in(boundary.dim)), 1)
    for symbol in ones if 1 < boundary.size < _LONGEST else ():

        def at(size: int, symbol: str = symbol) -> int:
            return dims.evaluate(boundary.dim, ones | {symbol: size}) or 0

        size = bisect.bisect_left(range(_LONGEST), boundary.size, key=at)
        if 1 < size < _LONGEST:
            yield SizeAim(symbol, size, boundary.changed)


def around(parts: list[Array], dtype: DType) -> Array:
    """These entries as `dtype`, with their neighbours, what lies between them and what beyond."""
    if dtype.kind == "O":
        words = [word for part in parts for word in part.tolist() if isinstance(word, str)]
        return _distinct(np.array([*words, " ".join(words[:64])], object))
    parts = [part for part in parts if part.dtype.kind in "iuf"]
    if not parts or not (is_float(dtype) or is_integer(dtype)):
        return np.zeros(0, dtype)
    with np.errstate(all="ignore"):
        return _floats_around(parts, dtype) if is_float(dtype) else _integers_around(parts, dtype)


def _floats_around(parts: list[Array], dtype: DType) -> Array:
    at = thinned(np.unique(np.concatenate(parts).astype(np.float64)), _MOST_NUMBERS)
    finite = at[np.abs(at) <= limits_of(dtype)[1]]
    # Arithmetic on the way to the boundary may round a neighbour onto it.
    steps = np.array([-2, -1, 1, 2]) * float(np.spacing(np.ones((), dtype)))
    beside = finite[:, None] * (1 + steps * 0.75)
    further = finite[:, None] + (np.abs(finite[:, None]) / 2 + 0.125) * (-1, 1)
    between = finite[1:] / 2 + finite[:-1] / 2
    near = np.concatenate([finite, between, further.ravel(), beside.ravel()]).astype(dtype)
    return _distinct(np.concatenate([at[~np.isfinite(at)].astype(dtype), near[np.isfinite(near)]]))


def _integers_around(parts: list[Array], dtype: DType) -> Array:
    """In Python's integers, which neither round nor wrap."""
    exact = {round(n) for part in parts for n in part.tolist() if abs(n) < np.inf}
    at = thinned(np.array(sorted(exact), object), _MOST_NUMBERS)
    near = np.concatenate([at, at + 1, at - 1, (at[1:] + at[:-1]) // 2, at * 2])
    low, high = limits_of(dtype)
    return _distinct(np.array([n for n in near if low <= n <= high], dtype))


def integer_ends(dtype: DType) -> Array:
    """The ends of the type, and where each narrower integer or float stops holding it."""
    powers = [
        sign * (2**bits + 1) for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53) for sign in (1, -1)
    ]
    low, high = limits_of(dtype)
    return np.array([n for n in (high, low, *powers) if low <= n <= high], dtype)


def _distinct(entries: Array) -> Array:
    """In the order in which they come: a list of n-grams means something by its order."""
    first: dict[object, int] = {}
    for place, entry in enumerate(entries.tolist()):
        first.setdefault(entry, place)
    return entries[list(first.values())]
