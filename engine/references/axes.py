"""The free axes of a graph's inputs, in groups that a sample resizes together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.graph import Graph

Axis = tuple[str, int]  # an input's name, and which of its axes
Group = tuple[Axis, ...]
Sizes = Mapping[Group, int]


def group_axes(graph: Graph, feeds: Mapping[str, Any]) -> list[Group]:
    """Axes of one size in `feeds` go together if they share their name or their place.

    A batch comes last, since less hangs on it.
    """
    groups: list[list[Axis]] = []
    known: dict[tuple[object, int], list[Axis]] = {}
    for value in graph.inputs:
        shape = feeds[value.name].shape if isinstance(feeds.get(value.name), np.ndarray) else ()
        for axis, (label, size) in enumerate(zip(value.shape or (), shape, strict=False)):
            if not isinstance(label, int):
                keys = [(key, size) for key in (label, axis) if key is not None]
                group = next((known[key] for key in keys if key in known), [])
                groups += [] if group else [group]
                group.append((value.name, axis))
                known = dict.fromkeys(keys, group) | known
    return sorted(map(tuple, groups), key=lambda group: group[0][1] == 0)


def sizes_in(feeds: Mapping[str, Any], groups: list[Group]) -> dict[Group, int]:
    return {group: np.shape(feeds[group[0][0]])[group[0][1]] for group in groups}


def summed(first: Sizes, second: Sizes) -> set[Group]:
    """The groups in a sum that holds of both, as a decoder's mask is its past plus its tokens."""
    triples = itertools.permutations(itertools.islice(first, 8), 3)
    sums = (t for t in triples if all(at[t[0]] + at[t[1]] == at[t[2]] for at in (first, second)))
    return set(itertools.chain(*sums))


def resized(feeds: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    """Cut, or filled with the same entries again."""
    found = dict(feeds)
    for group, size in sizes.items():
        for name, axis in group:
            if found[name].shape[axis]:
                found[name] = found[name].take(range(size), axis, mode="wrap")
    return found
