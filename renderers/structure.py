"""The structure in a list of members, found from numbers alone: their order, blocks and repeats."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

_LONGEST_BLOCK = 150  # members
_LONGEST_PERIOD = 24


class Link(NamedTuple):
    """A value, by the places of the members that have to do with it."""

    maker: int  # -1 if it comes from outside
    readers: list[int]  # ascending


def depths(sources: Sequence[Sequence[int]]) -> list[int]:
    """The longest path to each member, given the earlier ones that it reads."""
    found: list[int] = []
    for read in sources:
        found.append(1 + max([found[source] for source in read], default=0))
    return found


def branch_by_branch(sources: Sequence[Sequence[int]], ends: Sequence[int]) -> list[int]:
    """A running order that depends on the edges, and not on how a file happens to list its nodes.

    Each of the `ends` comes after all that it needs, the longest branch first. So a block's
    members are consecutive, and in the same order in each of its repeats.
    """
    depth, order, seen = depths(sources), [], set()
    waiting = [(end, False) for end in sorted(ends, key=depth.__getitem__)][::-1]
    while waiting:
        member, is_ready = waiting.pop()
        if is_ready:
            order.append(member)
        elif member not in seen:
            seen.add(member)
            waiting.append((member, True))
            longest_first = sorted(sources[member], key=lambda source: -depth[source])
            waiting += [(source, False) for source in reversed(longest_first)]
    return order


class Flow:
    """How far the values of each member reach."""

    def __init__(self, count: int, links: Sequence[Link]) -> None:
        self._last_reader = list(range(count))
        self._forks: dict[int, list[int]] = {}  # from a value's first reader to its last
        changes = [0] * (count + 1)
        for maker, readers in links:
            first, last = readers[0], readers[-1]
            if maker >= 0 and last > self._last_reader[maker]:
                self._last_reader[maker] = last
            if last > first:
                self._forks.setdefault(first, []).append(last)
            changes[(maker if maker >= 0 else first) + 1] += 1
            changes[last + 1] -= 1
        self.crossing = list(itertools.accumulate(changes))  # the values just before each member

    def block_from(self, start: int, stop: int) -> int | None:
        """If a value forks at `start`, where all the branches have met again, before `stop`."""
        stop = min(stop, start + _LONGEST_BLOCK)
        for end in sorted(self._forks.get(start, ()), reverse=True):
            at = start
            while at < end < stop:
                end = max(end, self._last_reader[at])
                at += 1
            if end < stop:
                return end + 1
        return None


def tandem_repeats(
    tokens: Sequence[Hashable], is_block: Callable[[int, int], bool]
) -> Iterator[list[range]]:
    """Each stretch that is one block several times over, as the ranges of its blocks.

    Of the periods that start at one place, that which covers most wins.
    """
    start = 0
    while start < len(tokens):
        best: list[range] = []
        covered = start
        for period in range(1, min(_LONGEST_PERIOD, (len(tokens) - start) // 2) + 1):
            end = start + period
            if covered == len(tokens):
                break
            if tokens[end] != tokens[start] or not is_block(start, end):
                continue
            while end < len(tokens) and tokens[end] == tokens[end - period]:
                end += 1
            end -= (end - start) % period
            if end > max(covered, start + period):
                best, covered = [range(i, i + period) for i in range(start, end, period)], end
        if best:
            yield best
        start = max(covered, start + 1)


def best_cut(costs: Sequence[float], weights: Sequence[float]) -> int:
    """Where to halve a list: cheaply, and near its middle. `costs` are of a cut before each."""
    before, whole = [0, *itertools.accumulate(weights)], sum(weights) or 1

    def price(place: int) -> float:
        off_centre = abs(before[place] / whole - 0.5) + abs(place / len(costs) - 0.5) / 8
        return costs[place] + 16 * off_centre**2

    return min(range(1, len(costs)), key=price)
