"""Tree ensembles. All rows go down all trees together, a level at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.types import Array, DType
from ...support.errors import Unsupported
from ...support.progress import checkpoint
from .scores import as_rows, both_classes, labels_of, transformed
from .table import FLOAT32, implements, in_float32

# In the order in which TreeEnsemble numbers them.
_MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")]
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MEMBER, _LEAF = 6, 7
_PATHS_AT_ONCE = 1 << 16

_NODE_ATTRIBUTES = """base_values base_values_as_tensor nodes_falsenodeids nodes_featureids
    nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes
    nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor"""
_VOTE_ATTRIBUTES = ("ids", "nodeids", "treeids", "weights", "weights_as_tensor")


class _Forest(NamedTuple):
    """Branches and leaves in one numbering. A vote is a weight that a leaf gives to a target."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    children: Array  # [2, nodes]: where a row goes if its test fails, and if it holds
    takes_nan: Array
    members: Array  # node + value·i, for each value in the set of a membership test
    voters: Array
    targets: Array
    weights: Array

    def scores(self, x: Array, count: int, aggregate: str) -> tuple[Array, Array]:
        """[rows, count] scores, and which of them any tree voted for."""
        if aggregate not in _AGGREGATES:
            raise ValueError(f"it has no aggregate_function {aggregate!r}")
        if ((self.targets < 0) | (self.targets >= count)).any():
            raise ValueError(f"a leaf votes for none of its {count} targets")
        fold, start = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(
            aggregate, (np.add, 0.0)
        )
        scores, voted = np.full(len(x) * count, start, x.dtype), np.zeros(len(x) * count, bool)
        step = max(_PATHS_AT_ONCE // max(len(self.roots), 1), 1)
        for first in range(0, len(x), step):
            rows, votes = self._votes(self._leaves(x[first : first + step]))
            places = (first + rows) * count + self.targets[votes]
            fold.at(scores, places, self.weights[votes])  # tree by tree, so ties round alike
            voted[places] = True
        scores = np.where(voted, scores, 0) / (len(self.roots) if aggregate == "AVERAGE" else 1)
        return scores.reshape(len(x), count), voted.reshape(len(x), count)

    def _leaves(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree, row by row."""
        at = np.tile(self.roots, len(x))
        moving = np.arange(len(at))
        for _ in range(len(self.modes) + 1):
            checkpoint()
            moving = moving[self.modes[at[moving]] != _LEAF]
            if not len(moving):
                return at
            nodes = at[moving]
            holds = self._test(nodes, x[moving // len(self.roots), self.features[nodes]])
            at[moving] = self.children[holds.astype(np.intp), nodes]
        raise ValueError("one of its trees has a cycle")

    def _test(self, nodes: Array, values: Array) -> Array:
        holds: Array = self.takes_nan[nodes] & np.isnan(values)
        modes, thresholds = self.modes[nodes], self.thresholds[nodes]
        for mode in np.flatnonzero(np.bincount(modes)):
            if mode == _MEMBER:
                holds |= (modes == mode) & np.isin(nodes + values * 1j, self.members)
            else:
                holds |= (modes == mode) & _TESTS[mode](values, thresholds)
        return holds

    def _votes(self, leaves: Array) -> tuple[Array, Array]:
        """Each vote of each of these leaves, with the row that it is for."""
        order = np.argsort(self.voters, kind="stable")
        per_node = np.bincount(self.voters, minlength=len(self.modes))
        counts = per_node[leaves]
        paths = np.arange(len(leaves)).repeat(counts)
        shift = per_node.cumsum()[leaves] - counts.cumsum()
        return paths // len(self.roots), order[np.arange(len(paths)) + shift[paths]]


def _numbers(given: Mapping[str, Any], name: str, dtype: DType) -> Array:
    return np.array(given.get(f"{name}_as_tensor", given.get(name, ())), dtype).ravel()


def _listed_forest(given: Mapping[str, Any], voter: str, dtype: DType) -> _Forest:
    """From the attributes of the older ops, which know a node by its tree and its id in that."""

    def ints(name: str) -> Array:
        return np.array(given.get(name, ()), np.int64)

    trees, numbered = ints("nodes_treeids"), {name: i for i, name in enumerate([*_MODES, "LEAF"])}
    modes = np.array([numbered[name] for name in given["nodes_modes"]])
    keys = (trees << 32) + ints("nodes_nodeids")
    order = np.argsort(keys, kind="stable")

    def find(trees: Array, ids: Array, needed: Any = True) -> Array:
        wanted = (trees << 32) + ids
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(0, len(keys) - 1)]
        if ((keys[found] != wanted) & needed).any():
            raise ValueError("it refers to a node that its tree does not have")
        return found  # type: ignore[no-any-return]

    children = [
        find(trees, ints(f"nodes_{way}nodeids"), modes != _LEAF) for way in ("false", "true")
    ]
    return _Forest(
        np.sort(np.unique(trees, return_index=True)[1]),
        modes,
        ints("nodes_featureids"),
        _numbers(given, "nodes_values", dtype),
        np.array(children),
        _flags(given.get("nodes_missing_value_tracks_true", ()), len(modes)),
        np.empty(0, complex),
        find(ints(f"{voter}_treeids"), ints(f"{voter}_nodeids")),
        ints(f"{voter}_ids"),
        _numbers(given, f"{voter}_weights", dtype),
    )


def _flags(given: Sequence[int], count: int) -> Array:
    return np.pad(np.array(given, bool), (0, count - len(given)))


def _listed(voter: str) -> list[str]:
    return [*_NODE_ATTRIBUTES.split(), *(f"{voter}_{name}" for name in _VOTE_ATTRIBUTES)]


def _features(x: Array) -> Array:
    return as_rows(x, x.dtype if x.dtype == np.float64 else FLOAT32)


@implements("ai.onnx.ml.TreeEnsembleRegressor", also=_listed("target"))
def tree_regressor(
    x: Array, *, aggregate_function: str, post_transform: str, n_targets: int = 1, **given: Any
) -> Array:
    x = _features(x)
    scores, voted = _listed_forest(given, "target", x.dtype).scores(
        x, n_targets, aggregate_function
    )
    if len(base := _numbers(given, "base_values", x.dtype)):
        scores += base * (voted | (n_targets == 1))
    return transformed(scores, post_transform).astype(FLOAT32)


@implements("ai.onnx.ml.TreeEnsembleClassifier", also=_listed("class"))
def tree_classifier(
    x: Array,
    *,
    post_transform: str,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    **given: Any,
) -> tuple[Array, Array]:
    x, labels = _features(x), labels_of(classlabels_strings, classlabels_int64s)
    forest, base = _listed_forest(given, "class", x.dtype), _numbers(given, "base_values", x.dtype)
    scores, voted = forest.scores(x, len(labels), "SUM")
    if len(labels) < 2:
        raise Unsupported("a classifier with one class has no defined label")
    if len(labels) == 2:
        chosen, scores = _two_classes(forest, scores, voted, base, post_transform, labels)
        return chosen, scores.astype(FLOAT32)
    scores[:, : len(base)] += base
    voted[:, : len(base)] = True
    best = np.where(voted, scores, -np.inf).argmax(1)
    return labels[best], transformed(scores, post_transform).astype(FLOAT32)


def _two_classes(
    forest: _Forest, scores: Array, voted: Array, base: Array, transform: str, labels: Array
) -> tuple[Array, Array]:
    """Converters mostly have the trees vote for class 0 alone, and mean class 1 by it."""
    is_single = len(np.unique(forest.targets)) == 1
    is_probability = is_single and bool((forest.weights >= 0).all())
    has_second = voted[:, 1:]
    if len(base) == 2:
        mirrored = (scores[:, :1] + base[1]) * np.array([-1, 1], scores.dtype)
        scores = np.where(has_second, mirrored, scores + base) * voted
    else:
        scores[:, : len(base)] += base * voted[:, :1]
    positive = np.where(has_second[:, 0], scores[:, 1], scores[:, 0])
    is_second = (positive > (0.5 if is_probability else 0)).astype(np.int64)
    chosen = labels[is_second] if is_single or labels.dtype == object else is_second
    if len(base) == 2 or has_second.all():
        return chosen, transformed(scores, transform)
    if len(base) and not is_single:
        raise Unsupported("runtimes leave a score undefined where no tree votes for it")
    completed = both_classes(positive, transform, is_probability)
    return chosen, np.where(has_second, transformed(scores, transform), completed)


@implements("ai.onnx.ml.TreeEnsemble")
@in_float32
def tree_ensemble(
    x: Array,
    *,
    aggregate_function: int,
    post_transform: int,
    tree_roots: Sequence[int],
    nodes_modes: Array,
    nodes_featureids: Sequence[int],
    nodes_splits: Array,
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int = 1,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,
) -> Array:
    branches, leaves = len(nodes_modes), len(leaf_weights)
    is_leaf = np.array([nodes_falseleafs, nodes_trueleafs], bool)
    forest = _Forest(
        np.array(tree_roots),
        np.append(nodes_modes.astype(np.intp), [_LEAF] * leaves),
        np.array(nodes_featureids),
        nodes_splits.astype(x.dtype),
        np.array([nodes_falsenodeids, nodes_truenodeids]) + branches * is_leaf,
        _flags(nodes_missing_value_tracks_true, branches),
        _members(nodes_modes, membership_values),
        branches + np.arange(leaves),
        np.array(leaf_targetids),
        leaf_weights.astype(x.dtype),
    )
    scores, _ = forest.scores(as_rows(x, x.dtype), n_targets, _AGGREGATES[aggregate_function])
    return transformed(scores, _TRANSFORMS[post_transform])


def _members(modes: Array, values: Array | None) -> Array:
    """The sets follow each other, each ended by a NaN."""
    values = np.empty(0) if values is None else values.astype(np.float64)
    ends = np.isnan(values)
    owners = np.flatnonzero(modes == _MEMBER)[ends.cumsum()[~ends]]
    return owners + values[~ends] * 1j  # type: ignore[no-any-return]
