"""What the classifiers and regressors of ai.onnx.ml share.

The spec says little about two classes or a single score. These follow onnxruntime, for which the
converters from scikit-learn, XGBoost and LightGBM write.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.types import Array
from ...support.errors import Unsupported
from .activations import sigmoid, softmax

_WINITZKI = 0.147  # the constant of his approximation to the inverse of erf


def as_rows(x: Array, dtype: Any = np.float32) -> Array:
    """A vector is one row of features."""
    if x.ndim not in (1, 2):
        raise ValueError("its input needs one axis or two")
    return np.atleast_2d(x).astype(dtype, copy=False)


def labels_of(strings: Sequence[str], numbers: Sequence[int]) -> Array:
    return np.array(strings, object) if strings else np.array(numbers, np.int64)


def transformed(scores: Array, transform: str) -> Array:
    """`post_transform`, applied to [rows, scores]. A single score takes only PROBIT."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return sigmoid(scores)
    if transform == "SOFTMAX":
        return softmax(scores, axis=1)
    if transform != "SOFTMAX_ZERO":
        raise ValueError(f"it has no post_transform {transform!r}")
    powers = np.exp(scores - scores.max(1, keepdims=True)) * (np.abs(scores) > 1e-7)
    return powers / powers.sum(1, keepdims=True)  # type: ignore[no-any-return]


def both_classes(score: Array, transform: str, is_probability: bool) -> Array:
    """[rows, 2] from the positive class's score, which is a probability or else a margin."""
    if transform == "PROBIT":
        raise Unsupported("runtimes leave the second of two PROBIT scores undefined")
    if is_probability and transform != "LOGISTIC":
        return np.stack([1 - score, score], 1)
    margins = np.stack([-score, score], 1)
    return sigmoid(margins) if transform == "LOGISTIC" else margins


def _probit(p: Array) -> Array:
    """Both onnxruntime and `onnx.reference` use this approximation, which is good to 2e-3."""
    x = 2 * p - 1
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    root = np.sqrt(2 * (np.sqrt(middle * middle - log / _WINITZKI) - middle))
    return np.copysign(root, x)  # type: ignore[no-any-return]
