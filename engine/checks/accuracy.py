"""How far the outputs of one graph are from those of another, in the figures that people quote."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir.types import Array
from .tolerance import gap, is_inexact, moved_specials, parts, relative_error, widened


class Accuracy(NamedTuple):
    """One output of a new graph, against the original's. What does not apply to it is None."""

    relative_error: float  # ‖new − old‖ / ‖old‖; for labels and indices, the share that differs
    max_difference: float | None = None
    cosine: float | None = None
    top_agreement: float | None = None  # the share of rows whose largest entry stays in its place


def output_error(old: Any, new: Any) -> float:
    """The relative error of a tensor, a sequence or a map. It is infinite for another shape."""
    if (flat := _flattened(old, new)) is None:
        return math.inf
    if not (is_inexact(flat[0]) or is_inexact(flat[1])):
        return float(np.mean(flat[0] != flat[1])) if flat[0].size else 0.0
    return math.inf if moved_specials(*flat).any() else relative_error(*flat)


def worst_error(old: Iterable[Any], new: Iterable[Any]) -> float:
    return max(map(output_error, old, new), default=0.0)


def accuracy(runs: Sequence[tuple[Any, Any]]) -> Accuracy:
    """For what an output was and is in several runs: the worst of them, and their rows together."""
    error = max(output_error(old, new) for old, new in runs)
    flat = [_flattened(old, new) for old, new in runs]
    numeric = [pair for pair in flat if pair and not _has_text(*pair)]
    if len(numeric) < len(runs):
        return Accuracy(error)
    largest = max(_largest_difference(*pair) for pair in numeric)
    if not is_inexact(numeric[0][0]):
        return Accuracy(error, largest)
    cosines = [cosine for pair in numeric if (cosine := _cosine(*pair)) is not None]
    tops = [_same_top(a, b) for run in runs for a, b in zip(*map(parts, run), strict=True)]
    rows = np.concatenate([np.zeros(0), *tops])
    agreement = float(rows.mean()) if rows.size else None
    return Accuracy(error, largest, min(cosines) if len(cosines) == len(runs) else None, agreement)


def error_text(error: float) -> str:
    return "infinite" if math.isinf(error) else f"{error:.2g}"


def _flattened(old: Any, new: Any) -> tuple[Array, Array] | None:
    """All the entries of each; None if they do not line up."""
    a, b = parts(old), parts(new)
    if [x.shape for x in a] != [x.shape for x in b] or _keys(old) != _keys(new):
        return None
    flat = _joined(a), _joined(b)
    return flat if _has_text(flat[0]) == _has_text(flat[1]) else None


def _joined(arrays: list[Array]) -> Array:
    flat = [x.ravel() for x in arrays] or [np.zeros(0)]
    return np.concatenate(flat) if flat[1:] else flat[0]


def _keys(value: Any) -> object:
    if isinstance(value, list):
        return list(map(_keys, value))
    return sorted(value) if isinstance(value, Mapping) else None


def _has_text(*arrays: Array) -> bool:
    return any(x.dtype.kind in "OU" for x in arrays)


def _largest_difference(old: Array, new: Array) -> float:
    return math.inf if moved_specials(old, new).any() else float(gap(old, new).max(initial=0))


def _cosine(old: Array, new: Array) -> float | None:
    if old.dtype.kind == "c" or new.dtype.kind == "c" or moved_specials(old, new).any():
        return None
    a, b = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (old, new))
    if not (a.any() and b.any()):
        return float(a.any() == b.any())
    a, b = a / np.abs(a).max(), b / np.abs(b).max()
    return float(np.clip(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)), -1, 1))


def _same_top(old: Array, new: Array) -> Array:
    """For each row along the last axis that is longer than 1, as in scores of [N, 1000, 1, 1]."""
    axes = [axis for axis, size in enumerate(old.shape) if size > 1]
    if not (axes and old.size) or (axes[-1] == 0 and old.ndim > 1):  # one score for each sample
        return np.zeros(0, bool)
    a, b = widened(old), widened(new)
    is_lost = np.isnan(b).any(axes[-1]) & ~np.isnan(a).any(axes[-1])
    return np.ravel((a.argmax(axes[-1]) == b.argmax(axes[-1])) & ~is_lost)
