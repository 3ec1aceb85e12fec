"""Pooling. A maximum or a sum over a box is taken one axis at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.types import Array
from .layout import pad_with
from .table import along, implements, in_float32
from .windows import WINDOW, Window, patches, slide


@implements("MaxPool", also=WINDOW)
@in_float32
def max_pool(x: Array, *, outputs: int, storage_order: int = 0, **window: Any) -> Any:
    windows = slide(x.shape[2:], **window)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y = _pool(np.maximum, x, windows, lowest)
    return y if outputs == 1 else (y, _places_of(y, x, windows, storage_order))


def _places_of(largest: Array, x: Array, windows: list[Window], column_major: int) -> Array:
    """The flat index in `x` of each window's first largest entry."""
    sizes, padding = x.shape[2:], [window.padding for window in windows]
    within = np.arange(math.prod(sizes)).reshape(sizes, order="F" if column_major else "C")
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(sizes))
    numbers = patches(pad_with(planes * within.size + within, padding, -1), windows)
    entries = patches(pad_with(x, padding, 0), windows)
    found = np.full(largest.shape, -1, np.int64)
    for tap in reversed(list(np.ndindex(*(window.taps for window in windows)))):
        entry, number = entries[:, :, *tap], numbers[:, :, *tap]
        np.copyto(found, number, where=((entry == largest) | (entry != entry)) & (number >= 0))
    return found


@implements("AveragePool", also=WINDOW)
@in_float32
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Any:
    windows = slide(x.shape[2:], **window)
    counted = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counting = windows
    if count_include_pad:  # the pads count, but not what ceil_mode adds beyond them
        counted = pad_with(counted, [(w.before, w.after) for w in windows], 1)
        counting = [w._replace(size=w.size + w.before + w.after, before=0) for w in windows]
    return _pool(np.add, x, windows, 0) / _pool(np.add, counted, counting, 0)


@implements("LpPool", also=WINDOW)
@in_float32
def lp_pool(x: Array, *, p: float, **window: Any) -> Any:
    windows = slide(x.shape[2:], **window)
    return _pool(np.add, np.abs(x) ** p, windows, 0) ** (1 / p)


def _pool(combine: np.ufunc, x: Array, windows: list[Window], fill: Any) -> Array:
    x = pad_with(x, [window.padding for window in windows], fill)
    for axis, window in enumerate(windows, 2):
        first, *others = (x[along(axis, window.tap(index))] for index in range(window.taps))
        x = combine(first, others[0]) if others else first
        for other in others[1:]:
            combine(x, other, out=x)
    return x
