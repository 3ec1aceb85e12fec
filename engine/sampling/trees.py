"""Rows of features that reach the splits of a tree ensemble, and so all its leaves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.graph import Node
from ..ir.types import Array

TREE_OPS = tuple(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor"))

# In the order in which TreeEnsemble numbers them.
_MODES = tuple(f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
_MOST_SPLITS = 128
_DEEPEST = 256  # also ends the walk up a broken tree that has a circle in it


@dataclass(eq=False)
class Split:
    feature: int
    mode: str
    threshold: float
    takes_missing: bool  # NaN goes the true way
    leaves: Hashable  # what its children give, where they are leaves
    parent: tuple[Split, bool] | None = None  # with the way that leads here

    @property
    def key(self) -> Hashable:
        """All that tells it from a split of another ensemble."""
        above = self.parent and (self.parent[0].feature, self.parent[0].threshold, self.parent[1])
        return self.feature, self.mode, self.threshold, self.takes_missing, self.leaves, above


def splits_of(node: Node) -> list[Split]:
    """None for an ensemble whose lists do not fit together: its run will say so."""
    given = {
        name.removesuffix("_as_tensor"): np.ravel(value).tolist()
        for name, value in node.attributes.items()
    }
    try:
        read = _numbered_nodes if "nodes_splits" in given else _named_nodes
        found = dict(read(defaultdict(list, given)))
    except (IndexError, ValueError):
        return []
    for split, children in found.values():
        for way, child in zip((True, False), children, strict=True):
            if child in found:
                found[child][0].parent = split, way
    return [split for split, _ in found.values()]


_Read = Iterator[tuple[Hashable, tuple[Split, tuple[Hashable, Hashable]]]]


def _named_nodes(given: dict[str, Any]) -> _Read:
    """The classifier and the regressor name each node, leaves too, by its tree and an id."""
    kind = "class" if given["class_ids"] else "target"
    lists = (given[f"{kind}_{name}"] for name in ("treeids", "nodeids", "ids", "weights"))
    leaves: dict[Hashable, tuple[Any, ...]] = defaultdict(tuple)
    for tree, leaf, *vote in zip(*lists, strict=True):
        leaves[tree, leaf] += tuple(vote)
    for i, (tree, mode) in enumerate(
        zip(given["nodes_treeids"], given["nodes_modes"], strict=True)
    ):
        if mode != "LEAF":
            children = (tree, given["nodes_truenodeids"][i]), (tree, given["nodes_falsenodeids"][i])
            votes = tuple(leaves[child] for child in children)
            split = _split(given, i, mode, given["nodes_values"][i], votes)
            yield (tree, given["nodes_nodeids"][i]), (split, children)


def _numbered_nodes(given: dict[str, Any]) -> _Read:
    """TreeEnsemble numbers its splits and its leaves apart."""
    members = iter(given["membership_values"])
    votes = list(zip(given["leaf_targetids"], given["leaf_weights"], strict=True))
    for i, number in enumerate(given["nodes_modes"]):
        mode, threshold = _MODES[number], given["nodes_splits"][i]
        own: tuple[float, ...] = ()
        if mode == "BRANCH_MEMBER":  # each set ends with a NaN
            own = tuple(iter(lambda: _number_or_none(next(members, math.nan)), None))
            threshold = own[0] if own else threshold
        ways = [(given[f"nodes_{w}leafs"][i], given[f"nodes_{w}nodeids"][i]) for w in _WAYS]
        leaves = own, *(votes[child] if is_leaf else () for is_leaf, child in ways)
        true, false = (None if is_leaf else child for is_leaf, child in ways)
        yield i, (_split(given, i, mode, threshold, leaves), (true, false))


_WAYS = ("true", "false")


def _number_or_none(x: float) -> float | None:
    return None if math.isnan(x) else x


def _split(given: dict[str, Any], i: int, mode: str, threshold: float, leaves: Hashable) -> Split:
    missing = given["nodes_missing_value_tracks_true"]
    return Split(given["nodes_featureids"][i], mode, threshold, any(missing[i : i + 1]), leaves)


def rows_to_splits(splits: Sequence[Split], known: Collection[Hashable]) -> Array:
    """For each split, rows that get there and are at its threshold, to each side, and missing.

    Of a large ensemble we take the splits that are not `known`, and a spread of the others.
    """
    order = np.random.default_rng(0).permutation(len(splits))
    chosen = sorted((splits[i] for i in order), key=lambda split: split.key in known)
    width = 1 + max((split.feature for split in splits), default=0)
    found = [row for split in chosen[:_MOST_SPLITS] for row in _rows(split)]
    rows: Array = np.ma.masked_all((len(found), width))
    for index, row in enumerate(found):
        rows[index, list(row)] = list(row.values())
    return rows


def _rows(split: Split) -> Iterator[dict[int, float]]:
    ranges = _ranges_above(split)
    row = {feature: _within(*ends) for feature, ends in ranges.items()}
    (low, high), at = ranges[split.feature], split.threshold
    for entry in (at, _within(low, at), _within(at, high), *[math.nan] * split.takes_missing):
        yield row | {split.feature: entry}


def _ranges_above(split: Split) -> dict[int, tuple[float, float]]:
    """The range that the way down to `split` leaves for each feature."""
    ranges: dict[int, tuple[float, float]] = defaultdict(lambda: (-math.inf, math.inf))
    for _ in range(_DEEPEST):
        if split.parent is None:
            break
        split, way = split.parent
        (low, high), at = ranges[split.feature], split.threshold
        if split.mode in _MODES[:4]:
            below = way == (split.mode in _MODES[:2])
            ranges[split.feature] = (low, min(high, at)) if below else (max(low, at), high)
        elif way != (split.mode == "BRANCH_NEQ"):
            ranges[split.feature] = at, at
    return ranges


def _within(low: float, high: float) -> float:
    if math.isinf(low) == math.isinf(high):
        return 0.0 if math.isinf(low) else (low + high) / 2
    return high - 1 - abs(high) / 8 if math.isinf(low) else low + 1 + abs(low) / 8
