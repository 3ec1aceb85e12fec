"""What comes after a convolution, folded into it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir.graph import Node
from ..ir.types import Array
from ..rewriting.rewrite import Rewrite, node_pass
from ..rewriting.rule import rule
from .kit import (
    along_axis,
    as_factor,
    batchnorm_terms,
    cast_weight,
    dims_of,
    entries,
    floats,
    require_unshared,
    rescaled,
    scaled,
    shifted,
    signs,
    size_of,
)


def _conv(op: Any, x: Any, w: Any, bias: Any) -> Any:
    return op.any_of("Conv", "ConvTranspose")(x, w, op.constant(bias), name="conv")


def _channels(b: Rewrite, conv: Node) -> int:
    """Conv's weight is [out, in / groups, ...], but ConvTranspose's is [in, out / groups, ...]."""
    if conv.op == "Conv":
        return size_of(conv.inputs[1], 0)
    return size_of(conv.inputs[1], 1) * int(b.attribute(conv, "group"))


def _per_channel(b: Rewrite, conv: Node, c: Handle) -> Array:
    return along_axis(b, c, len(dims_of(conv.inputs[1])), 1, _channels(b, conv))


def _fold(b: Rewrite, conv: Node, scale: Array, shift: Array) -> Any:
    """The convolution that gives conv · scale + shift, each with a number per output channel."""
    x, w, bias = conv.inputs[0], conv.inputs[1], conv.input(2)
    factor = scale.reshape(-1, 1)
    if conv.op == "ConvTranspose":  # each input channel's row holds the channels of its group
        groups = b.attribute(conv, "group")
        factor = np.repeat(scale.reshape(groups, -1), size_of(w, 0) // groups, axis=0)
    factor = factor.reshape(factor.shape + (1,) * (len(dims_of(w)) - 2))
    with np.errstate(all="ignore"):
        new_bias = cast_weight(b, floats(bias) * scale + shift, w)
    new_w = w if (scale == 1).all() else b.weight(scaled(b, w, factor), w.name)
    if not bias and not new_bias.any():
        return b.copy(conv, [x, new_w])
    return b.copy(conv, [x, new_w, b.weight(new_bias, bias.name or "bias")])


@rule(
    lambda op, x, w, gamma, beta, mean, variance, bias=None: op.BatchNormalization(
        _conv(op, x, op.constant(w), bias),
        *map(op.constant, (gamma, beta, mean, variance)),
        name="norm",
    ),
    on_type_change="skip",
    example="""(float[1,2,4] x) => (float[1,2,4] y)
        <float[2,2,1] w = {1, 2, 3, 4}, float[2] gamma = {2, 3}, float[2] beta = {1, -1},
         float[2] mean = {0.5, 1}, float[2] variance = {4, 9}>
        { c = Conv(x, w)  y = BatchNormalization(c, gamma, beta, mean, variance) }""",
)
def fuse_conv_batchnorm(b: Rewrite, conv: Node, norm: Node) -> Any:
    """A BatchNormalization after a Conv or ConvTranspose is folded into its weights."""
    b.because("With σ = √(variance + ε), the weight becomes W·γ/σ and the bias (b − mean)·γ/σ + β.")
    return _fold(b, conv, *batchnorm_terms(b, norm, _channels(b, conv)))


@rule(
    lambda op, x, w, c, bias=None: shifted(op, _conv(op, x, w, bias), c),
    on_type_change="skip",
    example="""(float[1,2,4] x) => (float[1,2,4] y)
        <float[2,2,1] w = {1, 2, 3, 4}, float[2,1] shift = {1, -1}>
        { c = Conv(x, w)  y = Add(c, shift) }""",
)
def fuse_conv_bias(b: Rewrite, conv: Node, add: Node, c: Handle) -> Any:
    """A constant per channel that is added to a convolution, or subtracted, becomes its bias."""
    shift = _per_channel(b, conv, c)
    sign, sign_of_c = signs(add, c)
    if sign < 0:
        b.because("c − conv(x, W, b) is conv(x, −W, c − b).")
    else:
        b.because(f"The bias becomes b {'+' if sign_of_c > 0 else '−'} c.")
    return _fold(b, conv, np.full_like(shift, sign), sign_of_c * shift)


@rule(
    lambda op, x, w, c, bias=None: rescaled(op, _conv(op, x, op.constant(w), bias), c),
    on_type_change="skip",
    example="""(float[1,2,4] x) => (float[1,2,4] y)
        <float[2,2,1] w = {1, 2, 3, 4}, float[2] bias = {1, 2}, float[2,1] scale = {2, -3}>
        { c = Conv(x, w, bias)  y = Mul(c, scale) }""",
)
def fuse_conv_scale(b: Rewrite, conv: Node, mul: Node, c: Handle) -> Any:
    """A constant per channel that multiplies or divides a convolution goes into its weights."""
    scale = as_factor(mul, _per_channel(b, conv, c))
    sign = "·" if mul.op == "Mul" else "/"
    b.because(f"The weight becomes W{sign}c and the bias b{sign}c.")
    return _fold(b, conv, scale, np.zeros_like(scale))


@rule(
    lambda op, x, w, added, dropped, bias=None: op.Squeeze(
        op.Conv(op.Unsqueeze(x, axes=added), op.constant(w), bias, name="conv"), axes=dropped
    ),
    on_type_change="skip",
    example="""(float[1,2,5] x) => (float[1,1,4] y)
        <int64[1] axes = {2}, float[1,2,1,2] w = {1, 2, 3, 4}>
        { u = Unsqueeze(x, axes)  c = Conv(u, w)  y = Squeeze(c, axes) }""",
)
def compose_conv1d(
    b: Rewrite, x: Handle, w: Handle, bias: Handle | None, conv: Node, added: Any, dropped: Any
) -> Any:
    """A 2-D Conv on an axis of size 1 that is added before and dropped after is a 1-D Conv."""
    b.require(w.rank == 4, f"{conv.label} is not a 2-D convolution")
    axes = [(np.ravel(given or []) % 4).tolist() for given in (added, dropped)]
    b.require(axes in ([[2], [2]], [[3], [3]]), "it does not add and drop the same spatial axis")
    axis = axes[0][0]
    pads = b.attribute(conv, "pads") or [0] * 4
    b.require(size_of(w, axis) == 1, f"the kernel is wider than 1 on axis {axis}")
    b.require(not any(pads[axis - 2 :: 2]), f"{conv.label} pads axis {axis}")
    require_unshared(b, w)
    lists = {
        name: given[3 - axis :: 2]
        for name, given in conv.attributes.items()
        if name in ("dilations", "kernel_shape", "pads", "strides")
    }
    b.because(f"Axis {axis} has size 1 throughout, so the weight loses it too.")
    return b.copy(conv, [x, b.weight(entries(w).squeeze(axis), w.name), bias], **lists)


@node_pass(
    "ConvTranspose",
    example="""(float[1,1,4] x) => (float[1,1,6] y) <float[1,1,3] w = {1, 2, 3}>
        { y = ConvTranspose(x, w) }""",
)
def add_conv_transpose_output_shape(b: Rewrite, node: Node) -> Any:
    """A ConvTranspose states the size of its result in `output_shape`."""
    if b.attribute(node, "output_shape"):
        return None
    sizes = [size_of(node.output, axis) for axis in range(2, len(dims_of(node.output)))]
    pads = b.attribute(node, "pads") or []
    # Given output_shape, ONNX ignores pads and shares the padding out between the two ends.
    b.require(pads[: len(sizes)] == pads[len(sizes) :], f"its uneven pads {pads} would move")
    b.require(b.attribute(node, "auto_pad") == "NOTSET", "its auto_pad decides the size")
    b.require(
        all(size >= size_of(node.inputs[0], axis) for axis, size in enumerate(sizes, 2)),
        "ONNX's checker refuses an output_shape that is smaller than the input",
    )
    b.because(f"Its result has the spatial size {sizes} in every run.")
    return b.copy(node, output_shape=sizes)
