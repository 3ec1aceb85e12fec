"""The composite ops that come with the product.

Where the opset allows, a body does not depend on its inputs' sizes or ranks, so that it stays right
when an edit changes those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.types import is_float, shape_text
from ..shapes.call import axis_in, differ, shapes_differ
from ..support.errors import WorkbenchError
from .arguments import NeedsLaterOpset
from .emitter import Emitter
from .function import built_in
from .handle import Handle
from .indexing import FIRST, LAST


def checked_axis(b: Emitter, x: Handle, axis: int, added: int = 0) -> int:
    """`axis`, checked, and counted from the front at the opsets that know no negative axes."""
    if x.rank is None:
        return axis
    from_front = axis_in(axis, x.rank + added)
    return from_front if b.opset < 11 else axis


def _first_of_equals(inputs: Sequence[Handle]) -> Handle:
    if not inputs:
        raise WorkbenchError("it takes at least 1 input, but is given 0.")
    if any(shapes_differ(inputs[0].dims, other.dims) for other in inputs):
        raise WorkbenchError("the inputs must all have the same shape.")
    return inputs[0]


def _stacked(b: Emitter, inputs: Sequence[Handle], axis: int) -> Handle:
    return b.Concat(*(b.Unsqueeze(x, axes=[axis]) for x in inputs), axis=axis)


def reshaped(b: Emitter, x: Handle, shape: Any) -> Handle:
    """Reshape to sizes that were read from a Shape, where a 0 is a size like any other."""
    return b.Reshape(x, shape, allowzero=1) if b.opset >= 14 else b.Reshape(x, shape)


@built_in
def Square(b: Emitter, x: Handle) -> Handle:
    """x², entry by entry."""
    return b.Mul(x, x)


@built_in
def Stack(b: Emitter, *inputs: Handle, axis: int = 0) -> Handle:
    """Join inputs of one shape along a new axis, as numpy's stack does."""
    return _stacked(b, inputs, checked_axis(b, _first_of_equals(inputs), axis, added=1))


@built_in
def Linear(builder: Emitter, x: Handle, W: Handle, b: Handle | None = None) -> Handle:
    """x·Wᵀ + b, for x of shape [..., in], W [out, in] and b [out]."""
    if W.rank not in (None, 2):
        raise WorkbenchError(f"W has rank {W.rank}, but needs the shape [out, in].")
    if x.dims and W.dims and differ(x.dims[-1], W.dims[1]):
        raise WorkbenchError(
            f"x has {x.dims[-1]} features, but W expects {W.dims[1]} (its shape is [out, in])."
        )
    product = x @ builder.Transpose(W, perm=[1, 0])
    if b is None:
        return product
    y = product + b
    as_row = product.rank == 1 and not shapes_differ(y.dims, (1, *(product.dims or ())))
    if shapes_differ(y.dims, product.dims) and not as_row:
        raise WorkbenchError(f"b must broadcast to the product's {shape_text(product.shape)}.")
    return y


@built_in
def Interleave(b: Emitter, *inputs: Handle, axis: int = 0) -> Handle:
    """A concat that alternates the inputs' entries: a0, b0, a1, b1, ... along `axis`."""
    axis = checked_axis(b, _first_of_equals(inputs), axis)
    shape = b.Shape(inputs[0])
    sizes = [shape[:axis], b.Gather(shape, [axis]) * len(inputs)]
    sizes += [shape[axis + 1 :]] if axis != -1 else []
    side_by_side = _stacked(b, inputs, axis if axis < 0 else axis + 1)
    return reshaped(b, side_by_side, b.Concat(*sizes, axis=0))


@built_in
def Subsample(b: Emitter, x: Handle, strides: Sequence[int] = ()) -> Handle:
    """Every nth entry from 0 on each axis, whole strides only: a size becomes size // stride."""
    if not strides or min(strides) < 1 or x.rank not in (None, len(strides)):
        raise WorkbenchError(f"strides is {strides}, but needs one positive entry for each axis.")
    # Stopping stride - 1 before the end drops a last stride that is not whole.
    return x[tuple(slice(None, 1 - stride or None, stride) for stride in strides)]


@built_in
def StridedSlice(
    b: Emitter,
    x: Handle,
    begin: Handle,
    end: Handle,
    strides: Handle | None = None,
    *,
    begin_mask: Sequence[int] = (),
    end_mask: Sequence[int] = (),
    new_axis_mask: Sequence[int] = (),
    shrink_axis_mask: Sequence[int] = (),
    ellipsis_mask: Sequence[int] = (),
) -> Handle:
    """x[begin:end:strides] on each axis. A mask is a list of 0s and 1s, or an int of such bits.

    Where a mask has a 1, that entry leaves out its begin or its end, or stands for `None` (a new
    axis), for the single index `begin` (shrink), or for `...`.
    """
    if b.opset < 11:
        raise NeedsLaterOpset(f"it needs opset 11 or later, and this graph is at opset {b.opset}.")
    bounds = [
        v if v.dtype == np.int64 else b.Cast(v, to="int64")
        for v in (begin, end, strides)
        if v is not None
    ]
    count = _entry_count(bounds)
    masks = (begin_mask, end_mask, new_axis_mask, shrink_axis_mask, ellipsis_mask)
    no_begin, no_end, new, shrink, ellipsis = (_mask(mask, count) for mask in masks)
    if ellipsis.sum() > 1:
        raise WorkbenchError("ellipsis_mask may hold only one 1.")
    new &= ~ellipsis
    shrink &= ~(new | ellipsis)
    reads = ~(new | ellipsis)
    if x.rank is not None and reads.sum() > x.rank:
        raise WorkbenchError(f"it indexes {reads.sum()} axes, but x has {x.rank}.")
    axes = _places(reads, ellipsis)
    if len(cut := np.flatnonzero(reads & ~shrink)):
        x = _cut(b, x, [b.Gather(v, cut) for v in bounds], axes[cut], no_begin[cut], no_end[cut])
    for entry in sorted(np.flatnonzero(shrink), key=lambda entry: -abs(axes[entry])):
        x = b.Gather(x, b.Gather(bounds[0], entry), axis=axes[entry])
    return b.Unsqueeze(x, axes=_places(~(shrink | ellipsis), ellipsis)[new]) if new.any() else x


def _entry_count(bounds: Sequence[Handle]) -> int:
    shapes = {bound.shape for bound in bounds}
    shape = shapes.pop()
    if shapes or shape is None or len(shape) != 1 or not isinstance(shape[0], int):
        raise WorkbenchError("begin, end and strides must be lists of one known length.")
    return shape[0]


def _mask(bits: Sequence[int] | None, count: int) -> Any:
    if not set(bits or ()) <= {0, 1}:
        raise WorkbenchError(f"the mask {bits} may hold only 0s and 1s.")
    return np.array([*(bits or ()), *[0] * count][:count], bool)


def _places(has_axis: Any, ellipsis: Any) -> Any:
    """The axis of each entry that has one: from the front, or past the ellipsis from the end."""
    from_front = np.cumsum(has_axis) - has_axis
    return np.where(np.cumsum(ellipsis), from_front - has_axis.sum(), from_front)


def _cut(
    b: Emitter, x: Handle, bounds: list[Handle], axes: Any, no_begin: Any, no_end: Any
) -> Handle:
    begin, end, *steps = bounds
    if not steps:
        return b.Slice(x, b.Where(no_begin, 0, begin), b.Where(no_end, LAST, end), axes)
    backward = steps[0] < 0
    begin = b.Where(no_begin, b.Where(backward, -1, 0), begin)
    end = b.Where(no_end, b.Where(backward, FIRST, LAST), end)
    # Going back from before the first entry gives nothing, where Slice would give that entry.
    is_before = begin + b.Gather(b.Shape(x), axes) < 0
    return b.Slice(x, begin, b.Where(backward & is_before & ~no_begin, -1, end), axes, steps[0])


@built_in
def BinaryConv(
    b: Emitter,
    x: Handle,
    W: Handle,
    *,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pad_value: float = 0.0,
) -> Handle:
    """XNOR-popcount convolution: for each window, the bits that agree less those that differ.

    An entry of x or W, and `pad_value`, is the bit 1 if it is above 0, and otherwise the bit 0.
    """
    signs, kernel = (b.Cast(b.Cast(v, to="float32") > 0, to="float32") * 2 - 1 for v in (x, W))
    if pads:
        half = len(pads) // 2
        if len(pads) % 2 or x.rank not in (None, half + 2) or min(pads) < 0:
            raise WorkbenchError(
                f"pads is {pads}, but needs a start and an end, from 0 up, for each spatial axis."
            )
        amounts = [0, 0, *pads[:half], 0, 0, *pads[half:]]
        signs = b.Pad(signs, pads=amounts, value=1.0 if pad_value > 0 else -1.0)
    y = b.Conv(signs, kernel, strides=strides, dilations=dilations)
    return b.Cast(y, to=x.dtype) if is_float(x.dtype) and x.dtype != np.float32 else y


def _reduced(b: Emitter, losses: Handle, reduction: str) -> Handle:
    if reduction == "none":
        return losses
    return (b.ReduceMean if reduction == "mean" else b.ReduceSum)(losses, keepdims=0)


@built_in
def IdentityLoss(b: Emitter, x: Handle, reduction: str = "mean") -> Handle:
    """x itself as a loss. `reduction` is "mean", "sum", or "none" to keep the shape."""
    return _reduced(b, x, reduction)


@built_in
def L1Loss(b: Emitter, x: Handle, scale: float = 1.0, reduction: str = "mean") -> Handle:
    """scale·|x|. `reduction` is "mean", "sum", or "none" to keep the shape."""
    return _reduced(b, b.Abs(x) * scale, reduction)


@built_in
def NllLoss(
    b: Emitter, probabilities: Handle, labels: Handle, axis: int = -1, reduction: str = "mean"
) -> Handle:
    """-log of the probability of each label, with the classes along `axis`.

    `reduction` is "mean", "sum", or "none" to keep the labels' shape.
    """
    axis = checked_axis(b, probabilities, axis)
    if labels.dtype is not None and labels.dtype.kind not in "iu":
        raise WorkbenchError(f"the labels are {labels.dtype}, but must be integers.")
    if probabilities.dims is not None:
        others = list(probabilities.dims)
        del others[axis]
        if shapes_differ(others, labels.dims):
            raise WorkbenchError(
                f"the labels need the shape {shape_text(others)}: that of the probabilities "
                f"without axis {axis}."
            )
    indices = labels if labels.dtype == np.int64 else b.Cast(labels, to="int64")
    picked = b.GatherElements(probabilities, b.Unsqueeze(indices, axes=[axis]), axis=axis)
    return _reduced(b, -b.Log(b.Squeeze(picked, axes=[axis])), reduction)
