"""Gradients of convolutions and pooling."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..builder.handle import Handle
from ..ir.windows import extent_of, same_padding
from .layout import scattered
from .rules import Backward, Gradients, gradient


class _Window(NamedTuple):
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    group: int

    def attributes(self, **changes: Any) -> dict[str, Any]:
        """For a Conv or ConvTranspose, without those that only repeat the defaults."""
        given = {"strides": self.strides, "dilations": self.dilations, "pads": self.pads} | changes
        defaults = {"strides": 1, "dilations": 1}
        kept = {key: v for key, v in given.items() if set(v) != {defaults.get(key, 0)}}
        return kept if self.group == 1 else kept | {"group": self.group}


def _numbers(b: Backward, sizes: Any, what: str) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        b.refuse(f"{what} must be known before run time")
    return list(sizes)


def _window(b: Backward, x: Handle, kernel: Any, group: int) -> _Window:
    count = b.rank_of(x) - 2
    strides, dilations = (b.attribute(name) or [1] * count for name in ("strides", "dilations"))
    pads = b.attribute("pads") or [0] * 2 * count
    window = _Window(_numbers(b, kernel, "its kernel's size"), strides, dilations, pads, group)
    if not (mode := b.attribute("auto_pad")).startswith("SAME"):
        return window
    strided = [1 if s == 1 else size for s, size in zip(strides, b.dims_of(x)[2:], strict=True)]
    sizes = _numbers(b, strided, "with auto_pad and strides, its input's size")
    extents = map(extent_of, window.kernel, dilations)
    pairs = [same_padding(*axis, mode) for axis in zip(sizes, extents, strides, strict=True)]
    return window._replace(pads=[pair[side] for side in (0, 1) for pair in pairs])


def _cropped(b: Backward, g: Handle, like: Handle) -> Handle:
    """The start of each spatial axis, as long as `like` has it."""
    if g.dims is not None and g.dims[2:] == b.dims_of(like)[2:]:
        return g
    axes = list(range(2, b.rank_of(like)))
    return b.Slice(g, [0] * len(axes), b.shape_of(like, 2), axes)


def _spread(b: Backward, g: Handle, w: Handle, x: Handle, window: _Window) -> Handle:
    """Hand each output's gradient to the inputs under its window, in proportion to `w`."""
    count = len(window.kernel)
    # The last few inputs may be under no window. Make room for that many, then crop.
    spare = [stride - 1 for stride in window.strides]
    pads = window.pads[:count] + [
        after if stride == 1 else 0
        for after, stride in zip(window.pads[count:], window.strides, strict=True)
    ]
    return _cropped(
        b, b.ConvTranspose(g, w, **window.attributes(pads=pads, output_padding=spare)), x
    )


def _filter_gradient(b: Backward, x: Handle, g: Handle, w: Handle, window: _Window) -> Handle:
    """Slide `g` over `x` as a kernel, with the batch in the place of the channels."""
    rank = b.rank_of(x)
    swap = [1, 0, *range(2, rank)]
    if window.group == 1:
        images = b.Transpose(x, perm=swap)
    else:
        (channels,) = _numbers(b, b.dims_of(w)[1:2], "its channel count")
        spatial = b.shape_of(x, 2)
        split = b.Reshape(x, b.Concat([-1, window.group, channels], spatial, axis=0))
        turned = b.Transpose(split, perm=[2, 1, 0, *range(3, rank + 1)])
        images = b.Reshape(turned, b.Concat([channels, -1], spatial, axis=0))
    attributes = window.attributes(strides=window.dilations, dilations=window.strides)
    slid = b.Conv(images, b.Transpose(g, perm=swap), **attributes)
    return _cropped(b, b.Transpose(slid, perm=swap), w)


@gradient("Conv")
def _conv(b: Backward, g: Handle, x: Handle, w: Handle, bias: Handle | None = None) -> Gradients:
    """dx is the transposed convolution of g with W; dW is the convolution of x with g."""
    window = _window(b, x, b.dims_of(w)[2:], b.attribute("group"))
    return _spread(b, g, w, x, window), _filter_gradient(b, x, g, w, window), b.channel_sums(g)


@gradient("ConvTranspose")
def _conv_transpose(
    b: Backward, g: Handle, x: Handle, w: Handle, bias: Handle | None = None
) -> Gradients:
    """dx is the convolution of g with W; dW is the convolution of g with x."""
    if b.attribute("output_shape") or b.attribute("auto_pad").startswith("SAME"):
        b.refuse("give it pads in place of output_shape or auto_pad")
    window = _window(b, x, b.dims_of(w)[2:], b.attribute("group"))
    dx = _cropped(b, b.Conv(g, w, **window.attributes()), x)
    return dx, _filter_gradient(b, g, x, w, window), b.channel_sums(g)


@gradient("MaxPool")
def _max_pool(b: Backward, g: Handle, x: Handle) -> Gradients:
    """The entry that won each window gets its gradient."""
    pooled: Any = b.MaxPool(x, outputs=2, **(b.node.attributes | {"storage_order": None}))
    return [scattered(b, g, pooled[1], x)]


@gradient("AveragePool")
def _average_pool(b: Backward, g: Handle, x: Handle) -> Gradients:
    """Each window's gradient is shared equally among the entries that it averaged."""
    (channels,) = _numbers(b, b.dims_of(x)[1:2], "its channel count")
    window = _window(b, x, b.attribute("kernel_shape"), channels)
    ones = b.weight(np.ones((channels, 1, *window.kernel), x.dtype), "ones")
    return [_spread(b, g / _window_sizes(b, x, window), ones, x, window)]


def _window_sizes(b: Backward, x: Handle, window: _Window) -> Any:
    """How many entries each window averaged: fewer at the edges, unless padding counts."""
    with_padding, count = b.attribute("count_include_pad"), len(window.kernel)
    if not b.attribute("ceil_mode") and (with_padding or not any(window.pads)):
        return int(np.prod(window.kernel))
    shape = b.Concat([1, 1], b.shape_of(x, 2), axis=0)
    counted = b.ConstantOfShape(shape, value=np.ones(1, x.dtype))
    pads = [0, 0, *window.pads[:count], 0, 0, *window.pads[count:]]
    counted = b.Pad(counted, pads, with_padding)
    overhang = [0] * count + [stride - 1 for stride in window.strides]
    ones = np.ones((1, 1, *window.kernel), x.dtype)
    sizes = b.Conv(counted, ones, **window._replace(group=1).attributes(pads=overhang))
    return _cropped(b, sizes, b.y)
