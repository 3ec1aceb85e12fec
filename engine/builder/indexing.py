"""numpy's indexing, as Slice, Gather and Unsqueeze."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..support.errors import WorkbenchError, quote
from .emitter import Emitter
from .handle import Handle
from .literals import as_array

# What Slice takes for "to the very end", going up and going down.
LAST, FIRST = 2**63 - 1, -(2**63)


def index(b: Emitter, x: Handle, key: Any) -> Handle:
    items = list(key) if isinstance(key, tuple) else [key]
    items = [item if _is_marker(item) else _as_indices(x, item) for item in items]
    used = sum(item is not None and item is not Ellipsis for item in items)
    _check(x, items, used)
    spread = None if x.rank is None else x.rank - used  # the axes that an ellipsis stands for
    placed = list(zip(_axes(items, spread, lambda item: item is not None), items, strict=True))
    x = _sliced(b, x, {axis: item for axis, item in placed if isinstance(item, slice)})
    # Taking an axis away must not move the ones still to be taken: work from the middle outward.
    picks = [(axis, item) for axis, item in placed if not _is_marker(item)]
    for axis, item in sorted(picks, key=lambda pick: -abs(pick[0])):
        x = _picked(b, x, axis, item)
    kept = _axes(items, spread, lambda item: _is_marker(item) or _rank(item))
    new = [axis for axis, item in zip(kept, items, strict=True) if item is None]
    return b.Unsqueeze(x, axes=new) if new else x


def _is_marker(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


def _rank(item: Handle | np.ndarray[Any, Any]) -> int:
    return item.ndim if isinstance(item, np.ndarray) else item.rank or 0


def _as_indices(x: Handle, item: Any) -> Handle | np.ndarray[Any, Any]:
    found = item if isinstance(item, Handle) else as_array(item)
    kind = "i" if found.dtype is None or found.shape == (0,) else found.dtype.kind
    if kind not in "iu" and (kind, _rank(found)) != ("b", 1):
        raise WorkbenchError(
            f"{x!r} cannot be indexed by {quote(item)}; use integers, slices, None, ... or a "
            "one-axis mask."
        )
    return found


def _check(x: Handle, items: list[Any], used: int) -> None:
    if x.rank is not None and used > x.rank:
        raise WorkbenchError(f"{x!r} has {x.rank} axes, but is given {used} indices.")
    if sum(item is Ellipsis for item in items) > 1:
        raise WorkbenchError(f"An index of {x!r} may hold only one '...'.")
    picks = [at for at, item in enumerate(items) if not _is_marker(item)]
    arrays = sum(_rank(items[at]) > 0 for at in picks)
    if arrays > 1 or (arrays and picks[-1] - picks[0] >= len(picks)):
        raise WorkbenchError(
            f"An index of {x!r} may hold one array, with any integers right beside it. "
            "Index in two steps, or use GatherND."
        )


def _axes(items: list[Any], spread: int | None, width: Any) -> list[int]:
    """Where each item starts. Past an ellipsis of unknown width, that is counted from the end."""
    axes, axis = [], 0
    for at, item in enumerate(items):
        axes.append(axis)
        if item is not Ellipsis:
            axis += width(item)
        else:
            axis = -sum(map(width, items[at + 1 :])) if spread is None else axis + spread
    return axes


def _size(x: Handle, axis: int) -> int | None:
    size = None if x.dims is None else x.dims[axis]
    return size if isinstance(size, int) else None


def _picked(b: Emitter, x: Handle, axis: int, indices: Any) -> Handle:
    size = _size(x, axis)
    if indices.dtype == np.bool_:
        if size is not None and indices.shape[0] != size and isinstance(indices.shape[0], int):
            raise WorkbenchError(f"A mask of {indices.shape[0]} does not fit axis {axis} of {x!r}.")
        return b.Compress(x, indices, axis=axis)
    if isinstance(indices, np.ndarray):
        indices = indices.astype(np.int64)
        if size is not None and b.opset < 11:  # negative indices came with opset 11
            indices = np.where((-size <= indices) & (indices < 0), indices + size, indices)
    return b.Gather(x, indices, axis=axis)


def _sliced(b: Emitter, x: Handle, slices: dict[int, slice]) -> Handle:
    rows = []
    for axis, part in slices.items():
        start, stop, step = (_bound(x, bound) for bound in (part.start, part.stop, part.step))
        if isinstance(step, Handle) or step == 0:
            raise WorkbenchError(f"The step of a slice of {x!r} must be a number other than 0.")
        step, size = step or 1, _size(x, axis)
        if start is None and stop is None and step == 1:
            continue
        if step != 1 and b.opset < 10 and size is not None:  # Slice has no steps yet
            x = b.Gather(x, np.arange(size)[part], axis=axis)
            continue
        if step < 0 and size is not None and isinstance(start, int) and start < -size:
            start, stop = 0, 0  # Slice would clamp the start up to the first entry
        ends = (0, LAST) if step > 0 else (-1, FIRST)
        rows.append(
            (ends[0] if start is None else start, ends[1] if stop is None else stop, axis, step)
        )
    if not rows:
        return x
    starts, stops, axes, steps = map(list, zip(*rows, strict=True))
    stepped = {"steps": steps} if set(steps) != {1} else {}
    return b.Slice(x, starts=starts, ends=stops, axes=axes, **stepped)


def _bound(x: Handle, bound: Any) -> Any:
    if bound is None or isinstance(bound, Handle):
        return bound
    try:
        return max(FIRST, min(operator.index(bound), LAST))
    except TypeError:
        raise WorkbenchError(f"A slice of {x!r} needs integers, not {quote(bound)}.") from None
