"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.types import Array
from .activations import sigmoid
from .scores import as_rows, both_classes, labels_of, transformed
from .table import FLOAT32, implements

Floats = Sequence[float]

# As in libsvm: the bound on a pair's probability, and where the coupling of the pairs stops.
_LEAST_PROBABILITY = 1e-7
_COUPLING_TOLERANCE = 0.005
_COUPLING_ROUNDS = 100


def _affine(x: Array, coefficients: Floats, intercepts: Floats, count: int) -> Any:
    weights = np.array(coefficients, FLOAT32).reshape(count, -1)
    return as_rows(x) @ weights.T + np.array(intercepts or [0], FLOAT32)


@implements("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Array, *, coefficients: Floats, targets: int, post_transform: str, intercepts: Floats = ()
) -> Array:
    intercepts = intercepts if len(intercepts) == targets else ()
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@implements("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Floats,
    post_transform: str,
    multi_class: int,
    intercepts: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> tuple[Array, Array]:
    labels = labels_of(classlabels_strings, classlabels_ints)
    count = len(intercepts) or len(coefficients) // x.shape[-1]
    scores = _affine(x, coefficients, intercepts, count)
    if count > 1:
        return labels[scores.argmax(1)], transformed(scores, post_transform)
    is_positive = (scores[:, 0] > 0).astype(np.int64)
    if len(labels) == 2:
        return labels[is_positive], both_classes(scores[:, 0], post_transform, True)
    plain = labels_of(["0", "1"] if classlabels_strings else [], [0, 1])
    return plain[is_positive], transformed(scores, post_transform)


def _similarities(x: Array, vectors: Floats, count: int, kind: str, parameters: Floats) -> Any:
    """The kernel function of each row with each support vector."""
    x, support = as_rows(x), np.array(vectors, FLOAT32).reshape(count, -1)
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kind == "RBF":  # in float64, since the squares cancel
        x, support = x.astype(np.float64), support.astype(np.float64)
        squares = (x * x).sum(1, keepdims=True) + (support * support).sum(1)
        distances = np.where(np.isinf(squares), squares, squares - 2 * x @ support.T)
        return np.exp(-gamma * distances).astype(FLOAT32)
    products = x @ support.T
    if kind == "POLY":
        return (gamma * products + offset) ** degree
    if kind == "SIGMOID":
        return np.tanh(gamma * products + offset)
    if kind != "LINEAR":
        raise ValueError(f"it has no kernel_type {kind!r}")
    return products


@implements("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Array,
    *,
    coefficients: Floats,
    rho: Floats,
    n_supports: int,
    one_class: int,
    kernel_type: str,
    post_transform: str,  # onnxruntime never applies it
    kernel_params: Floats = (),
    support_vectors: Floats = (),
) -> Any:
    if n_supports:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    y = _affine(x, coefficients, rho[:1], 1)
    return np.where(y > 0, 1, -1).astype(FLOAT32) if one_class else y


@implements("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Array,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_type: str,
    post_transform: str,
    kernel_params: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> tuple[Array, Array]:
    labels = labels_of(classlabels_strings, classlabels_ints)
    count, vectors = len(labels), sum(vectors_per_class)
    if not vectors:
        scores = _affine(x, coefficients, rho[:1], count)
        best = scores.argmax(1)
        if count == 2 and not prob_a:  # a high score for either class stands for the second
            best[scores.max(1) >= 0.5 if min(coefficients) >= 0 else scores.max(1) > 0] = 1
        return labels[best], transformed(scores, post_transform)
    near = _similarities(x, support_vectors, vectors, kernel_type, kernel_params)
    margins = _pair_margins(near, coefficients, vectors_per_class) + np.array(rho, FLOAT32)
    winners = np.where(margins > 0, *np.triu_indices(count, 1))
    chosen = labels[(winners[..., None] == np.arange(count)).sum(1).argmax(1)]
    if prob_a:
        odds = margins * np.array(prob_a, FLOAT32) + np.array(prob_b, FLOAT32)
        return chosen, transformed(_coupled(sigmoid(-odds), count), post_transform)
    if count == 2:
        return chosen, both_classes(margins[:, 0], post_transform, post_transform != "NONE")
    return chosen, transformed(margins, post_transform)


def _pair_margins(near: Array, coefficients: Floats, per_class: Sequence[int]) -> Any:
    """One column for each pair of classes. A vector has a coefficient for each other class."""
    weights = np.array(coefficients, FLOAT32).reshape(-1, near.shape[1])
    ends = np.cumsum(per_class)
    shares = np.array(
        [near[:, a:b] @ weights[:, a:b].T for a, b in zip(ends - per_class, ends, strict=True)]
    )
    first, second = np.triu_indices(len(per_class), 1)
    return (shares[first, :, second - 1] + shares[second, :, first]).T


def _coupled(wins: Array, count: int) -> Array:
    """Each class's probability from those of the pairs: the second method of Wu, Lin and Weng."""
    first, second = np.triu_indices(count, 1)
    beats = np.zeros((len(wins), count, count))
    beats[:, first, second] = wins.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats[:, second, first] = 1 - beats[:, first, second]
    q = np.eye(count) * np.square(beats).sum(1)[:, None] - beats * beats.mT
    p = np.full((len(wins), count), 1 / count)

    def slopes() -> Any:
        qp = (q @ p[..., None])[..., 0]
        return qp - (p * qp).sum(1, keepdims=True)

    for _ in range(_COUPLING_ROUNDS):
        unsettled = ~(np.abs(slopes()).max(1) < _COUPLING_TOLERANCE / count)
        if not unsettled.any():
            break
        for index in range(count):
            p[:, index] -= unsettled * slopes()[:, index] / q[:, index, index]
            p /= p.sum(1, keepdims=True)
    return p.astype(FLOAT32)
