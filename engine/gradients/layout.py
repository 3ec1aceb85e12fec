"""Gradients of ops that move entries: each entry's gradient goes back to where it came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder.handle import Handle
from .rules import Backward, Gradients, gradient


def scattered(b: Backward, g: Handle, positions: Handle, x: Handle) -> Handle:
    """Add each entry of `g` at its position, counted through all of `x`."""
    zeros = b.Reshape(b.filled(0, x), [-1])
    flat = b.ScatterElements(zeros, b.Reshape(positions, [-1]), b.Reshape(g, [-1]), reduction="add")
    return b.reshape_like(flat, x)


def _positions(b: Backward, x: Handle) -> Handle:
    return b.Reshape(b.Range(np.int64(0), b.Size(x), np.int64(1)), b.shape_of(x), allowzero=1)


@gradient("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(b: Backward, g: Handle, x: Handle, how: Handle | None = None) -> Gradients:
    """The gradient is reshaped back."""
    return [b.reshape_like(g, x)]


@gradient("Transpose")
def _transpose(b: Backward, g: Handle, x: Handle) -> Gradients:
    """The gradient is transposed back."""
    perm = b.attribute("perm")
    return [b.Transpose(g, perm=perm and np.argsort(perm).tolist())]


@gradient("Expand", broadcasts=True)
def _expand(b: Backward, g: Handle, x: Handle, shape: Handle) -> Gradients:
    """The gradients of an entry's copies add up."""
    return [g]


@gradient("Trilu")
def _triangle(b: Backward, g: Handle, x: Handle, k: Handle | None = None) -> Gradients:
    """The entries that were kept get the gradient."""
    return [b.copy(b.node, [g, k])]


@gradient("Concat")
def _concat(b: Backward, g: Handle, *parts: Handle) -> Gradients:
    """The gradient is split as the inputs were joined."""
    if len(parts) == 1:
        return [g]
    axis = b.attribute("axis") % b.rank_of(b.y)
    sizes = [b.shape_of(part, axis, axis + 1) for part in parts]
    known = not any(isinstance(size, Handle) for size in sizes)
    joined = np.concatenate(sizes) if known else b.Concat(*sizes, axis=0)
    pieces: Any = b.Split(g, joined, axis=axis, outputs=len(parts))
    return list(pieces)


@gradient("Split", all_outputs=True)
def _split(
    b: Backward, gs: Sequence[Handle | None], x: Handle, sizes: Handle | None = None
) -> Gradients:
    """The gradients of the parts are joined; a part that nothing reads gives zeros."""
    pairs = zip(gs, map(b.wire, b.node.outputs), strict=True)
    parts = [b.filled(0, part) if g is None else g for g, part in pairs]
    return [b.Concat(*parts, axis=b.attribute("axis"))]


@gradient("Gather")
def _gather(b: Backward, g: Handle, table: Handle, indices: Handle) -> Gradients:
    """Each row of the gradient is added to the row that it was taken from."""
    axis, rank, index_rank = b.attribute("axis"), b.rank_of(table), b.rank_of(indices)
    if axis % rank:
        return _selection(b, g, table, indices)
    rows = b.Unsqueeze(b.Cast(indices, to="int64"), [index_rank])
    return [b.ScatterND(b.filled(0, table), rows, g, reduction="add")]


@gradient("Slice", "Tile", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth")
def _selection(b: Backward, g: Handle, x: Handle, *how: Handle | None) -> Gradients:
    """The same op on x's positions tells where each entry came from. Its gradient goes there."""
    if b.node.op in ("DepthToSpace", "SpaceToDepth"):  # onnxruntime moves only floats with these
        moved = b.copy(b.node, [b.Cast(_positions(b, x), to="float64")])
        return [scattered(b, g, b.Cast(moved, to="int64"), x)]
    return [scattered(b, g, b.copy(b.node, [_positions(b, x), *how]), x)]


@gradient("Pad")
def _pad(
    b: Backward,
    g: Handle,
    x: Handle,
    pads: Handle,
    fill: Handle | None = None,
    axes: Handle | None = None,
) -> Gradients:
    """The gradient loses its padding. Padding that copies entries adds its gradient to theirs."""
    if b.attribute("mode") != "constant":
        return _selection(b, g, x, pads, None, axes)
    dx = b.Pad(g, -pads, None, axes)
    if fill is None:
        return [dx]
    dfill = b.ReduceSum(g, keepdims=0) - b.ReduceSum(dx, keepdims=0)
    return dx, None, b.reshape_like(dfill, fill)
