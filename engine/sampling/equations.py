"""Equations among sizes, solved by elimination. One that contradicts earlier ones is dropped."""

from __future__ import annotations

import bisect
import math
from collections.abc import Collection, Mapping, Sequence

from ..ir import dims
from ..ir.dims import Dim, MaybeDim

Sizes = dict[str, int]

_LARGEST = 1 << 40


class Equations:
    def __init__(self, symbols: Sequence[str], may_be_empty: Collection[str]) -> None:
        self.may_be_empty = may_be_empty
        # Later ones are the first to give way: a past takes up what the new tokens leave.
        self.free = sorted(symbols, key=lambda symbol: symbol in may_be_empty)
        self.defined: dict[str, MaybeDim] = {}  # in terms of the free symbols
        self._zeros: list[Dim] = []  # each must come to 0, and grows with its symbols

    def reduced(self, dim: MaybeDim) -> MaybeDim:
        """`dim` in terms of the free symbols."""
        return dims.substitute(dim, self.defined)

    def assume(self, left: MaybeDim, right: MaybeDim, may_empty: bool = True) -> bool:
        """Make two sizes equal from now on. False if that cannot be done, or not yet."""
        left, right = self.reduced(left), self.reduced(right)
        gap = dims.sub(left, right)
        if gap is None or isinstance(gap, int) or not dims.symbols_in(gap) <= set(self.free):
            return gap == 0
        gap = _cancelled(gap)
        empty = self.free if 0 in (left, right) else self.may_be_empty if may_empty else ()
        for symbol, size in sorted(self._solutions(gap), key=_is_awkward):
            if size != 0 or symbol in empty:
                return self._define(symbol, size)
        for zero in (gap, dims.mul(gap, -1)):
            if zero is not None and _is_unbounded(zero) and _can_vanish(zero, empty):
                self._zeros.append(zero)
                return True
        return False

    def _solutions(self, gap: Dim) -> list[tuple[str, Dim]]:
        """Each symbol that `gap == 0` can be solved for, the last first."""
        found = {}
        for factor, parts in dims.summands(gap):
            if abs(factor) == 1 and len(parts) == 1 and dims.is_symbol(parts[0]):
                size = dims.sub(parts[0], dims.mul(gap, factor))
                if size is not None and parts[0] not in dims.symbols_in(size) and _grows(size):
                    found[dims.identity(parts[0])] = size
        return [(symbol, found[symbol]) for symbol in reversed(self.free) if symbol in found]

    def _define(self, symbol: str, size: Dim) -> bool:
        zeros = [dims.substitute(zero, {symbol: size}) for zero in self._zeros]
        if not all(_can_vanish(zero, self.may_be_empty) for zero in zeros):
            return False
        self._zeros = [zero for zero in zeros if isinstance(zero, dims.Symbolic)]
        self.defined = {s: dims.substitute(d, {symbol: size}) for s, d in self.defined.items()}
        self.defined[symbol] = size
        self.free.remove(symbol)
        return True

    def solve(self, start: Mapping[str, int], wishes: Sequence[tuple[Dim, int]]) -> Sizes:
        """A size for every symbol: as in `start`, unless a wish or an equation says otherwise.

        A wish that cannot be met gets the nearest larger size.
        """
        sizes, held = {symbol: start[symbol] for symbol in self.free}, set[str]()
        goals = [(self.reduced(dim), size) for dim, size in wishes]
        for dim, size in goals:
            if dims.is_symbol(dim) and isinstance(dim, str):
                sizes[dim] = max(size, sizes[dim] if dim in held else 0)
                held.add(dim)
        for zero in self._zeros:
            self._reach(zero, 0, sizes, held if dims.symbols_in(zero) - held else set())
            held |= dims.symbols_in(zero)
        for dim, size in goals:
            self._reach(dim, size, sizes, held)
            held |= dims.symbols_in(dim)
        for dim in self.defined.values():
            if (dims.evaluate(dim, sizes) or 0) < 1 and not dims.symbols_in(dim) <= held:
                self._reach(dim, 2, sizes, held)
        return sizes | {s: max(dims.evaluate(d, sizes) or 0, 0) for s, d in self.defined.items()}

    def _reach(self, dim: MaybeDim, goal: int, sizes: Sizes, held: Collection[str]) -> None:
        """Bring `dim` to `goal`, or just past it. The symbols in `held` may only grow."""
        involved = dims.symbols_in(dim)
        symbols = [symbol for symbol in self.free if symbol in involved]
        if not symbols or dims.evaluate(dim, sizes) == goal:
            return
        *others, last = [symbol for symbol in symbols if symbol not in held] or symbols[-1:]
        lowest = sizes[last] if last in held else 1
        tries = [({}, lowest), (dict.fromkeys(others, 1), lowest)]
        if last in self.may_be_empty and last not in held:
            tries.append((dict.fromkeys(others, 1), 0))
        for change, least in tries:
            sizes.update(change)
            sizes[last] = _smallest(dim, goal, sizes, last, least)
            if dims.evaluate(dim, sizes) == goal:
                return
        sizes[last] = max(sizes[last], lowest)


def _smallest(dim: MaybeDim, goal: int, sizes: Sizes, symbol: str, least: int) -> int:
    """The smallest size for `symbol` at which `dim` is at least `goal`; `least` if none is."""
    options = range(least, _LARGEST)
    index = bisect.bisect_left(
        options, goal, key=lambda size: dims.evaluate(dim, sizes | {symbol: size}) or 0
    )
    return options[index] if index < len(options) else least


def _cancelled(gap: Dim) -> Dim:
    """`gap` without the factors that all its terms share, since sizes are seldom 0."""
    terms = dims.summands(gap)
    shared = [part for part in terms[0][1] if all(part in parts for _, parts in terms)]
    divisor = dims.product([math.gcd(*(factor for factor, _ in terms)), *set(shared)])
    return gap if len(terms) == 1 else dims.floordiv(gap, divisor) or gap


def _is_awkward(solution: tuple[str, Dim]) -> bool:
    """Of m = n - 4 and n = m + 4, only the second is a size whatever the other is."""
    return not dims.is_nonnegative(solution[1])


def _grows(dim: Dim) -> bool:
    """Whether `dim` is a size once its symbols are large, and none of them makes it smaller."""
    large = dict.fromkeys(dims.symbols_in(dim), 1 << 30)
    base = dims.evaluate(dim, large)
    grown = (dims.evaluate(dim, large | {symbol: 1 << 31}) for symbol in large)
    return base is not None and base >= 0 and all(n is not None and n >= base for n in grown)


def _is_unbounded(dim: Dim) -> bool:
    """A remainder such as n - 8*(n//8) is not, and cannot be solved by bisection."""
    large = dict.fromkeys(dims.symbols_in(dim), _LARGEST)
    return _grows(dim) and (dims.evaluate(dim, large) or 0) > math.isqrt(_LARGEST)


def _can_vanish(zero: MaybeDim, may_be_empty: Collection[str]) -> bool:
    least = dims.evaluate(zero, {s: int(s not in may_be_empty) for s in dims.symbols_in(zero)})
    return least is not None and (least == 0 or (least < 0 and not isinstance(zero, int)))
