"""Finding the few things that must stay float32 for the error to meet an aim.

Rounding errors are nearly independent, so what a group adds can be measured with that group alone
made narrow. The groups that add most are halved for as long as the runs last. Those that add most
for their cost are then kept, until the aim is met.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ..support.progress import report

T = TypeVar("T")

_RUINED = 1e3  # stands for an infinite error, so that costs still tell groups apart


class Group(NamedTuple, Generic[T]):
    error: float  # with these alone narrow
    members: Sequence[T]


def fewest_to_keep(
    items: Sequence[T],
    alone: Callable[[Sequence[T]], float],
    is_enough: Callable[[Sequence[T]], bool],
    cost: Callable[[T], float],
    runs: int,
) -> dict[T, Group[T]]:
    """The items to keep, each with the group that it was measured in.

    `alone(some)` is the error with only those narrow, and `is_enough(some)` says whether keeping
    those meets the aim. Keeping all of them is taken to.
    """
    if not items or is_enough(()):
        return {}
    groups = _split(items, alone, runs)
    groups.sort(key=lambda group: -(min(group.error, _RUINED) ** 2) / sum(map(cost, group.members)))
    ranked = [item for group in groups for item in group.members]
    report("Choosing what stays float32")
    count = bisect.bisect_left(range(len(ranked)), True, 1, key=lambda n: is_enough(ranked[:n]))
    kept = _without_needless(ranked[:count], is_enough, cost, runs // 4)
    return {item: group for group in groups for item in group.members if item in kept}


def _split(items: Sequence[T], alone: Callable[[Sequence[T]], float], runs: int) -> list[Group[T]]:
    groups = [Group(_RUINED, items)] if items[1:] else [Group(alone(items), items)]
    for turn in range(runs // 2):
        report("Measuring what each part adds to the error", 2 * turn / runs)
        divisible = [group for group in groups if group.error and group.members[1:]]
        if not divisible:
            break
        place = groups.index(max(divisible, key=lambda group: group.error))
        members = groups[place].members
        halves = members[: len(members) // 2], members[len(members) // 2 :]
        groups[place : place + 1] = (Group(alone(half), half) for half in halves)
    return groups


def _without_needless(
    kept: list[T], is_enough: Callable[[Sequence[T]], bool], cost: Callable[[T], float], runs: int
) -> set[T]:
    """The last item may have been worth more than some before it. The dearest are tried first."""
    for item in sorted(kept[:-1], key=cost)[::-1][:runs]:
        if is_enough(rest := [other for other in kept if other is not item]):
            kept = rest
    return set(kept)
