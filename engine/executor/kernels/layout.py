"""Ops that make tensors or rearrange their entries. Most return views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.types import Array
from .sequences import cut
from .table import along, axis_of, implements, in_float32, ints


@implements("Shape")
def shape_(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@implements("Size")
def size_(x: Array) -> Array:
    return np.array(x.size, np.int64)


@implements("Reshape")
def reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Array:
    sizes = ints(shape)
    if 0 in sizes and not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if sizes and min(sizes) < -1:  # numpy would read it as -1
        raise ValueError(f"the shape {sizes} has a size below -1")
    return x.reshape(sizes)


@implements("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@implements("Squeeze")
def squeeze(x: Array, axes: Any = None) -> Array:
    return x.squeeze(None if axes is None else tuple(set(ints(axes))))


@implements("Unsqueeze")
def unsqueeze(x: Array, axes: Any) -> Any:
    places = ints(axes)
    if len(places) == 1:  # much the commonest, and several times faster this way
        return x[along(axis_of(places[0], x.ndim + 1), np.newaxis)]
    return np.expand_dims(x, places)


@implements("Transpose")
def transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return x.transpose(perm)


@implements("Concat")
def concat(*parts: Array, axis: int = 1) -> Array:
    return np.concatenate(parts, axis)


@implements("Split")
def split_(
    x: Array, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    axis = axis_of(axis, x.ndim)
    sizes, length = [] if split is None else ints(split), x.shape[axis]
    if not sizes:
        part = -(-length // outputs)
        last = length - part * (outputs - 1) if num_outputs else part
        sizes = [part] * (outputs - 1) + [last]
    return tuple(cut(x, sizes, axis))


@implements("Slice")
def slice_(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index: list[Any] = [slice(None)] * x.ndim
    count = len(starts := ints(starts))
    axes = range(count) if axes is None else ints(axes)
    steps = [1] * count if steps is None else ints(steps)
    for start, end, axis, step in zip(starts, ints(ends), axes, steps, strict=True):
        # Going backwards from before the front, Python takes nothing and ONNX the first entry.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@implements("Expand")
def expand(x: Array, shape: Array) -> Array:
    full = tuple(ints(shape))
    full = full if full == x.shape else np.broadcast_shapes(x.shape, full)
    if full == x.shape:
        return x
    expanded = np.empty(full, x.dtype)
    expanded[...] = x
    return expanded


@implements("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    if repeats.size != x.ndim:
        raise ValueError(f"it has {repeats.size} repeats for {x.ndim} axes")
    return np.tile(x, ints(repeats))


@implements("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.full(ints(shape), fill)


@implements("Range")
@in_float32
def range_(start: Array, limit: Array, delta: Array) -> Any:
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ValueError("its delta is 0")
    if start.dtype.kind == "i":
        count = len(range(first, end, step))
    else:
        count = max(math.ceil((end - first) / step), 0)
    return (first + np.arange(count) * step).astype(start.dtype, copy=False)


@implements("Pad", since=2)
def pad(
    x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Array:
    amounts = ints(pads)
    places = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in ints(axes)]
    if len(amounts) != 2 * len(places):
        raise ValueError(f"it has {len(amounts)} pads for {len(places)} axes")
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(places, amounts, amounts[len(places) :], strict=False):
        widths[axis] = before, after
    if mode == "constant":
        blank = "" if x.dtype.kind == "O" else 0
        given = value is not None and np.size(value)
        return pad_with(x, widths, np.reshape(value, -1)[0] if given else blank)
    if mode not in ("edge", "reflect", "wrap"):
        raise ValueError(f"it has no mode {mode!r}")
    cropped = pad_with(x, [(min(before, 0), min(after, 0)) for before, after in widths], 0)
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    return np.pad(cropped, grown, mode) if x.ndim else x  # type: ignore[call-overload]


def pad_with(x: Array, widths: Sequence[tuple[int, int]], fill: Any) -> Array:
    """Pad the last axes with `fill`. A negative width crops."""
    if not any(before or after for before, after in widths):
        return x
    first = x.ndim - len(widths)
    sizes = [n + before + after for n, (before, after) in zip(x.shape[first:], widths, strict=True)]
    padded = np.empty((*x.shape[:first], *sizes), x.dtype)
    source, target = [slice(None)] * first, [slice(None)] * first
    for axis, (before, after) in enumerate(widths, first):
        kept = max(x.shape[axis] + min(before, 0) + min(after, 0), 0)
        source.append(slice(max(-before, 0), max(-before, 0) + kept))
        target.append(slice(max(before, 0), max(before, 0) + kept))
        if before > 0:
            padded[along(axis, slice(before))] = fill
        if after > 0:
            padded[along(axis, slice(-after, None))] = fill
    padded[tuple(target)] = x[tuple(source)]
    return padded
