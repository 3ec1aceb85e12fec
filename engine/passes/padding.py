"""Pads: found where they are spelt out, merged, and moved into convolutions and pools."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..builder.handle import Handle
from ..ir.graph import Node
from ..ir.traits import CONV_OPS
from ..ir.types import Array
from ..rewriting.rewrite import Rewrite, node_pass
from ..rewriting.rule import rule
from .kit import dims_of, entries, producer_if, require_float, size_of
from .slices import cuts_of


class _Padding(NamedTuple):
    amounts: Array  # two rows, before and after, with a column for each axis
    mode: str
    fill: Any


def _read(b: Rewrite, pad: Node, rank: int) -> _Padding:
    """A Pad's settings, whichever way its opset spells them."""
    b.require(b.opset >= 2, "Pad has other attributes at opset 1")
    axes = b.attribute(pad, "axes")
    amounts = np.zeros((2, rank), np.int64)
    amounts[:, slice(None) if axes is None else axes] = np.reshape(
        b.attribute(pad, "pads"), (2, -1)
    )
    b.require((amounts >= 0).all(), f"{pad.label} crops, with a negative amount")
    mode = b.attribute(pad, "mode")
    fill = b.attribute(pad, "value" if b.opset < 11 else "constant_value")
    b.require(np.size(fill) == 1, f"{pad.label} does not fill with one value")
    return _Padding(amounts, mode, 0 if fill is None or mode != "constant" else np.ravel(fill)[0])


def _window_pads(b: Rewrite, window: Node, padding: _Padding, fill: Any = 0) -> list[int]:
    """The pads with which a convolution or a pool would do this padding itself."""
    pads_with = f"{window.op} pads with {fill or 'zeros'}"
    b.require(padding.mode == "constant", f"{pads_with}, not in mode {padding.mode!r}")
    b.require(padding.fill == fill, f"{pads_with}, not with {padding.fill}")
    b.require(not padding.amounts[:, :2].any(), f"{window.op} cannot pad the batch or channel axis")
    auto_pad = b.attribute(window, "auto_pad")
    b.require(auto_pad in ("NOTSET", "VALID"), f"{window.label} has auto_pad={auto_pad!r}")
    own = b.attribute(window, "pads") if auto_pad == "NOTSET" else None
    return [int(n) for n in padding.amounts[:, 2:].ravel() + (own or 0)]


@rule(
    lambda op, x, pads=None, fill=None, axes=None, *rest: op.any_of(*sorted(CONV_OPS))(
        op.Pad(x, pads, fill, axes, name="pad"), *rest, name="conv"
    ),
    on_type_change="skip",
    shared=True,  # the Pad stays for its other readers
    example="""(float[1,1,4] x) => (float[1,1,4] y)
        <int64[6] pads = {0, 0, 1, 0, 0, 1}, float[1,1,3] w = {1, 2, 3}>
        { p = Pad(x, pads)  y = Conv(p, w) }""",
)
def fuse_pad_conv(b: Rewrite, x: Handle, pad: Node, conv: Node) -> Any:
    """A Pad with zeros before a Conv becomes the Conv's own padding.

    For ConvInteger and QLinearConv, zero is their input's zero point.
    """
    w = conv.input(3 if conv.op == "QLinearConv" else 1)
    zero = entries(conv.inputs[2]) if conv.op != "Conv" and conv.input(2) else np.zeros((), int)
    b.require(zero.size == 1, f"{conv.label} has several zero points")
    pads = _window_pads(b, conv, _read(b, pad, len(dims_of(w))), zero.item())
    b.because(f"{conv.op} pads with zeros itself: its pads become {pads}.")
    return b.copy(conv, [x, *conv.inputs[1:]], pads=pads, auto_pad=None)


@rule(
    lambda op, x, *rest: op.AveragePool(op.Pad(x, *rest, name="pad"), name="pool"),
    on_type_change="skip",
    shared=True,
    example="""(float[1,1,4] x) => (float[1,1,4] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}>
        { p = Pad(x, pads)  y = AveragePool<kernel_shape = [3]>(p) }""",
)
def fuse_pad_pool(b: Rewrite, x: Handle, pad: Node, pool: Node) -> Any:
    """A Pad with zeros before an AveragePool becomes padding that the pool counts.

    A MaxPool ignores its padding, so zeros before it stay.
    """
    kernel = b.attribute(pool, "kernel_shape")
    pads = _window_pads(b, pool, _read(b, pad, len(kernel) + 2))
    b.require(b.opset >= 7, "AveragePool cannot count its padding before opset 7")
    b.require(
        b.attribute(pool, "count_include_pad") or not any(b.attribute(pool, "pads") or ()),
        f"{pool.label} counts the Pad's zeros, but not its own",
    )
    b.require(not pool.attributes.get("ceil_mode"), "ceil_mode drops a window of only padding")
    b.require((np.reshape(pads, (2, -1)) < kernel).all(), "onnxruntime pads less than a window")
    b.require(0 not in (x.dims or ()), "its input is empty, which a pool refuses")
    b.because(f"AveragePool can pad with zeros and count them: its pads become {pads}.")
    return b.copy(pool, [x], pads=pads, auto_pad=None, count_include_pad=1)


@rule(
    lambda op, x, w, perm, bias=None, *rest: op.Conv(
        op.Transpose(op.Pad(x, *rest, name="pad"), perm=perm), w, bias, name="conv"
    ),
    on_type_change="skip",
    shared=True,
    example="""(float[1,4,2] x) => (float[1,1,4] y)
        <int64[6] pads = {0, 1, 0, 0, 1, 0}, float[1,2,3] w = {1, 2, 3, 4, 5, 6}>
        { p = Pad(x, pads)  t = Transpose<perm = [0, 2, 1]>(p)  y = Conv(t, w) }""",
)
def pad_conv_connect(
    b: Rewrite,
    x: Handle,
    w: Handle,
    bias: Handle | None,
    perm: list[int] | None,
    pad: Node,
    conv: Node,
) -> Any:
    """A Pad moves past a Transpose to the Conv behind it, where `fuse_pad_conv` can take it."""
    rank = len(dims_of(w))
    padding = _read(b, pad, rank)
    amounts = padding.amounts[:, perm or slice(None, None, -1)]
    _window_pads(b, conv, padding._replace(amounts=amounts))
    b.because("Padding and then transposing is transposing and then padding the moved axes.")
    padded = b.Pad(b.Transpose(x, perm=perm), pads=amounts.ravel().tolist())
    return b.copy(conv, [padded, w, bias])


@rule(
    lambda op, x, pads=None, fill=None, axes=None, *rest: op.Pad(
        op.Pad(x, pads, fill, axes, name="first"), *rest, name="second"
    ),
    on_type_change="skip",
    example="""(float[2,3] x) => (float[4,5] y)
        <int64[4] rows = {1, 0, 1, 0}, int64[4] columns = {0, 1, 0, 1}>
        { p = Pad(x, rows)  y = Pad(p, columns) }""",
)
def merge_consecutive_paddings(
    b: Rewrite, x: Handle, fill: Handle | None, first: Node, second: Node
) -> Any:
    """Two Pads in a row that fill in the same way are one."""
    one, two = (_read(b, pad, len(dims_of(x))) for pad in (first, second))
    b.require(one.mode == two.mode, f"their modes differ: {one.mode!r} and {two.mode!r}")
    b.require(one.fill == two.fill, f"they fill with different values, {one.fill} and {two.fill}")
    b.require(
        one.mode in ("constant", "edge") or not (one.amounts.any(0) & two.amounts.any(0)).any(),
        f"in mode {one.mode!r} the second would copy from the first one's padding",
    )
    pads = (one.amounts + two.amounts).ravel().tolist()
    b.because(f"The amounts add up to {pads}.")
    return b.copy(first, [x], pads=pads) if b.opset < 11 else b.copy(first, [x, pads, fill])


@node_pass(
    "Concat",
    example="""(float[2,4] x) => (float[2,6] y)
        <int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}>
        { left = Slice(x, one, two, one)  right = Slice(x, two, three, one)
          y = Concat<axis = 1>(left, x, right) }""",
)
def use_reflection_padding(b: Rewrite, node: Node) -> Handle | None:
    """A Concat of a value with mirrored slices of its own edges is a Pad in mode "reflect"."""
    cuts = [producer_if(b, part, "Slice") for part in node.inputs]
    parts = set(node.inputs)
    x = next((cut.inputs[0] for cut in cuts if cut and cut.inputs[0] in parts), None)
    if x is None or sum(cut is not None and cut.inputs[0] is x for cut in cuts) != len(cuts) - 1:
        return None
    require_float(b, x)
    axis = b.attribute(node, "axis") % len(dims_of(x))
    size, middle = size_of(x, axis), node.inputs.index(x)
    before, after = (
        [row for cut in side if cut for row in _rows(b, cut, axis, size)]
        for side in (cuts[:middle], cuts[middle + 1 :])
    )
    b.require(
        before == list(range(len(before), 0, -1))
        and after == list(range(size - 2, size - 2 - len(after), -1)),
        "the slices do not mirror the entries next to the edges",
    )
    amounts = np.zeros((2, len(dims_of(x))), np.int64)
    amounts[:, axis] = len(before), len(after)
    b.because(
        f"The slices mirror {len(before)} and {len(after)} entries at the ends of axis {axis}."
    )
    return b.Pad(x, pads=amounts.ravel().tolist(), mode="reflect")


def _rows(b: Rewrite, cut: Node, axis: int, size: int) -> range:
    """The positions on `axis` that a Slice takes, if it takes all of every other axis."""
    taken = {a: slice(*bounds) for a, bounds in cuts_of(b, cut).items()}
    rows = range(size)[taken.pop(axis, slice(None))]
    whole = [len(rows) if a == axis else n for a, n in enumerate(dims_of(cut.inputs[0]))]
    b.require(
        list(dims_of(cut.output)) == whole and all(other.step == 1 for other in taken.values()),
        f"{cut.label} also cuts or reverses another axis",
    )
    b.require(len(rows) <= 1024, f"{cut.label} takes more than 1,024 entries")
    return rows
