"""Shape rules for ops that slide a window: convolutions, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.traits import CONV_OPS, GLOBAL_POOL_OPS, POOL_OPS
from ..ir.windows import count_places, extent_of, reach_of
from ..support.errors import quote
from .arithmetic import check_shape, show
from .call import Call, Dims, Misfit, Unknown, axes_in, differ, shape_rule, shapes_differ

_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


class _Window(NamedTuple):
    """The window along one spatial axis."""

    size: MaybeDim
    extent: MaybeDim  # the kernel, with its dilation
    stride: int
    before: int
    after: int


def _per_axis(call: Call, name: str, count: int, default: int, lowest: int) -> list[int]:
    given = call.attributes.get(name, [default] * count)
    if len(given) != count:
        each = "a start and an end for" if name == "pads" else "one for"
        raise Misfit(
            f"{name} has {len(given)} entries, but needs {count}: {each} each spatial axis"
        )
    if any(entry < lowest for entry in given):
        raise Misfit(f"{name} is {given}, but each entry must be at least {lowest}")
    return list(given)


def _windows(call: Call, kernel: Dims) -> list[_Window]:
    sizes = call.dims()[2:]
    count = len(sizes)
    if (mode := call.attributes.get("auto_pad") or "NOTSET") not in _AUTO_PADS:
        raise Misfit(f"auto_pad is {quote(mode)}, but must be one of {', '.join(_AUTO_PADS)}")
    strides = _per_axis(call, "strides", count, 1, lowest=1)
    dilations = _per_axis(call, "dilations", count, 1, lowest=1)
    pads = _per_axis(call, "pads", 2 * count, 0, lowest=0)
    if mode != "NOTSET" and any(pads):
        raise Misfit("it has both auto_pad and pads; give one of them")
    extents = map(extent_of, kernel, dilations)
    return list(map(_Window, sizes, extents, strides, pads[:count], pads[count:]))


def _is_same(call: Call) -> bool:
    return str(call.attributes.get("auto_pad")).startswith("SAME")


def _slid(call: Call, window: _Window) -> MaybeDim:
    """How many places the window takes."""
    size, extent, stride, *pads = window
    mode, ceil_mode = call.attributes.get("auto_pad", ""), call.attributes.get("ceil_mode", 0)
    places = count_places(size, extent, stride, pads, mode, ceil_mode)
    if isinstance(places, int) and places < 1 and size != 0:
        padded = dims.add(size, sum(pads))
        raise Misfit(
            f"a kernel of {extent} is larger than the padded input of {padded}, which gives "
            f"an output size of {places}; use a smaller kernel or more padding"
        )
    return places


def _spatial_input(call: Call) -> list[MaybeDim]:
    shape = call.dims()
    if len(shape) < 3:
        raise Misfit(f"the input has shape {show(shape)}, but needs [N,C] and then spatial axes")
    return shape


def _of_input_rank(call: Call, index: int, what: str) -> list[MaybeDim]:
    shape, other = _spatial_input(call), call.dims(index)
    if len(other) != len(shape):
        raise Misfit(f"{what} has rank {len(other)}, but needs the input's rank, {len(shape)}")
    return other


def _weight(call: Call, index: int) -> list[MaybeDim]:
    weight = _of_input_rank(call, index, "the weight")
    kernel = call.attributes.get("kernel_shape", weight[2:])
    if shapes_differ(kernel, weight[2:]):
        raise Misfit(
            f"kernel_shape {show(kernel)} disagrees with the weight's {show(weight[2:])}; "
            "leave it out, or make them equal"
        )
    group, first = call.attributes["group"], weight[0]
    if group < 1 or (isinstance(first, int) and first % group):
        raise Misfit(f"group is {group}, but must divide the weight's first size, {first}")
    return [*weight[:2], *kernel]


def _check_channels(call: Call, expected: MaybeDim, where: str) -> None:
    if differ(call.dims()[1], expected):
        raise Misfit(
            f"the input has {call.dims()[1]} channels, but the weight expects {expected} ({where})"
        )


@shape_rule(*CONV_OPS)
def _conv(call: Call) -> Sequence[Dims]:
    filters, channels, *kernel = _weight(call, 3 if call.op == "QLinearConv" else 1)
    expected = dims.mul(channels, call.attributes["group"])
    _check_channels(call, expected, "its shape is [filters, channels / group, kernel...]")
    if call.op != "ConvInteger":
        check_shape(call, 2 if call.op == "Conv" else 8, "the bias", [filters], ": one per filter")
    return [[call.dims()[0], filters, *(_slid(call, w) for w in _windows(call, kernel))]]


@shape_rule("DeformConv")
def _deformed(call: Call) -> Sequence[Dims]:
    _windows(call, _weight(call, 1)[2:])
    return []


@shape_rule("MaxUnpool")
def _unpool(call: Call) -> Sequence[Dims]:
    _of_input_rank(call, 1, "the tensor of indices")
    return []


@shape_rule("MaxRoiPool")
def _pool_regions(call: Call) -> Sequence[Dims]:
    if len(call.dims()) != 4 or len(call.attributes.get("pooled_shape", ())) != 2:
        raise Misfit("it needs an input of shape [N,C,H,W] and a pooled_shape of two sizes")
    return []


@shape_rule("ConvTranspose")
def _conv_transpose(call: Call) -> Sequence[Dims]:
    channels, filters, *kernel = _weight(call, 1)
    _check_channels(call, channels, "its shape is [channels, filters / group, kernel...]")
    filters = dims.mul(filters, call.attributes["group"])
    check_shape(call, 2, "the bias", [filters], ": one per filter")
    windows = _windows(call, kernel)
    extra = _per_axis(call, "output_padding", len(kernel), 0, lowest=0)
    sizes: Dims
    if "output_shape" in call.attributes:
        sizes = _per_axis(call, "output_shape", len(kernel), 0, lowest=1)
    elif _is_same(call):
        # Runtimes disagree when the padding that this needs would be negative.
        full = [_spread(window, more) for window, more in zip(windows, extra, strict=True)]
        wanted = [dims.mul(window.size, window.stride) for window in windows]
        sizes = [
            w if dims.is_nonnegative(dims.sub(f, w)) and not more else None
            for f, w, more in zip(full, wanted, extra, strict=True)
        ]
    else:
        sizes = list(map(_spread, windows, extra))
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise Misfit(f"the pads leave an output of {show(sizes)}; use smaller pads")
    return [[call.dims()[0], filters, *sizes]]


def _spread(window: _Window, output_padding: int) -> MaybeDim:
    full = reach_of(window.size, window.extent, window.stride)
    return dims.add(full, output_padding - window.before - window.after)


@shape_rule(*POOL_OPS)
def _pool(call: Call) -> Sequence[Dims]:
    shape = _spatial_input(call)
    if "kernel_shape" not in call.attributes:
        raise Misfit("it needs kernel_shape, with one size for each spatial axis")
    kernel = _per_axis(call, "kernel_shape", len(shape) - 2, 1, lowest=1)
    windows = _windows(call, kernel)
    if any(isinstance(w.extent, int) and max(w.before, w.after) >= w.extent for w in windows):
        raise Misfit("a window would hold only padding; each pad must be smaller than the kernel")
    pooled = [*shape[:2], *(_pooled(call, *pair) for pair in zip(windows, kernel, strict=True))]
    return [pooled, pooled]


def _pooled(call: Call, window: _Window, kernel: int) -> MaybeDim:
    """None where runtimes disagree: on SAME with a dilation, and on VALID with ceil_mode."""
    if _is_same(call) and window.extent != kernel:
        return None
    if call.attributes.get("ceil_mode") and call.attributes["auto_pad"] == "VALID":
        room = dims.sub(window.size, window.extent)
        if dims.ceildiv(room, window.stride) != dims.floordiv(room, window.stride):
            return None
    return _slid(call, window)


@shape_rule(*GLOBAL_POOL_OPS)
def _global_pool(call: Call) -> Sequence[Dims]:
    shape = _spatial_input(call)
    return [[*shape[:2], *[1] * (len(shape) - 2)]]


@shape_rule("Resize", "Upsample")
def _resize(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    axes = axes_in(call.attributes.get("axes", range(len(shape))), len(shape))
    if call.has(3) and call.type(3).dims != (0,):
        if call.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise Unknown
        sizes = call.entries(3)
    else:
        if call.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            raise Unknown
        index = 2 if call.op == "Resize" and call.opset >= 11 else 1
        scales = call.attributes.get("scales") or call.floats(index)
        if len(scales) != len(axes) or not all(scale > 0 for scale in scales):
            raise Misfit(f"scales needs {len(axes)} positive entries, one per axis")
        sizes = [_scaled(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    if len(sizes) != len(axes):
        raise Misfit(f"sizes has {len(sizes)} entries, but needs one per axis: {len(axes)}")
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return [shape]


def _scaled(size: MaybeDim, scale: float) -> MaybeDim:
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 64:
        return dims.floordiv(dims.mul(size, numerator), denominator)
    if not isinstance(size, int):
        return None
    # Just under a whole number, float32 and float64 round to different sizes.
    exact = size * scale
    return int(exact) if int(exact) == int(exact * (1 + 2e-7)) else None
