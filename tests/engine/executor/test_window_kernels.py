"""Convolutions, pooling and Resize against onnxruntime."""

import numpy as np

from tests.engine.executor.fuzz import FLOATS, Use, fuzz
from tests.versions import needs


def window(d, rank, dilate=True):
    """A kernel, an input size that it fits, and attributes."""
    kernel, strides, dilations = d.ints(1, 4, rank), d.ints(1, 3, rank), [1] * rank
    attributes = {"kernel_shape": kernel, "strides": strides}
    if d.one_in(4):
        attributes["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        # Where a stride is over the kernel, onnxruntime pads by a negative amount.
        attributes["strides"] = list(map(min, strides, kernel))
    else:
        attributes["pads"] = [d.int(0, k - 1) for k in kernel * 2]
        if dilate:
            attributes["dilations"] = dilations = d.ints(1, 2, rank)
    sizes = [(k - 1) * s + d.int(1, 7) for k, s in zip(kernel, dilations, strict=True)]
    return kernel, sizes, attributes


def conv_operands(d, dtype, make):
    group, (channels, filters) = d.pick(1, 1, 2, 5), d.ints(1, 3, 2)
    kernel, sizes, attributes = window(d, d.pick(1, 2, 2, 3))
    x = make([d.pick(0, 1, 1, 1, 2, 3), channels * group, *sizes], dtype)
    return x, d.array([filters * group, channels, *kernel], dtype), {"group": group, **attributes}


@fuzz(200)
def test_conv(d):
    dtype = d.pick("float32", "float32", "float16")
    x, w, attributes = conv_operands(d, dtype, d.wild)
    return Use("Conv", [x, w, d.pick(None, d.array([len(w)], dtype))], attributes, d.pick(10, 22))


@fuzz(40)
def test_conv_on_inputs_that_take_several_blocks(d):
    channels, rank = d.pick(8, 24, 40), d.pick(1, 2, 2)
    group, kernel = d.pick(1, 1, 2, channels, channels), [d.pick(1, 3, 3, 5)] * rank
    sizes = [d.int(3000, 5000)] if rank == 1 else d.ints(*d.pick((7, 15), (30, 70)), 2)
    x = d.wild([d.int(1, 2), channels, *sizes])
    w = d.array([channels * d.int(1, 2), channels // group, *kernel])
    attributes = {"strides": [d.pick(1, 1, 2)] * rank, "pads": d.ints(0, 2, 2 * rank)}
    attributes["dilations"] = [d.pick(1, 1, 2) if min(sizes) > 9 else 1] * rank
    return Use("Conv", [x, w, d.array([len(w)])], {"group": group, **attributes})


@needs(onnxruntime="1.32")
@fuzz(200)
def test_conv_transpose(d):
    group, (channels, filters), rank = d.pick(1, 1, 3), d.ints(1, 3, 2), d.pick(1, 2, 2, 3)
    kernel, sizes, attributes = window(d, rank)
    strides = attributes["strides"]
    if "pads" in attributes and d.one_in(2):
        attributes["output_padding"] = [d.int(0, s - 1) for s in strides]
    elif d.one_in(2):
        attributes.pop("pads", None)
        spread = zip(sizes, strides, kernel, strict=True)
        attributes["output_shape"] = [(n - 1) * s + k - d.int(0, s - 1) for n, s, k in spread]
    x = d.wild([d.pick(0, 1, 1, 1, 2), channels * group, *sizes])
    w, bias = d.array([channels * group, filters, *kernel]), d.array([filters * group])
    return Use("ConvTranspose", [x, w, d.pick(None, bias)], {"group": group, **attributes})


@fuzz(60)
def test_quantised_conv(d):
    x, w, attributes = conv_operands(d, "uint8", d.array)
    zeros = [d.array([], "uint8") for _ in range(3)]
    if d.one_in(2):
        return Use("ConvInteger", [x, w, *zeros[: d.int(0, 2)]], attributes)
    scale, per_filter = np.float32(0.05), np.abs(d.array(d.pick([], [len(w)]))) / 100
    inputs = [x, scale, zeros[0], w, per_filter, zeros[1], 4 * scale, zeros[2]]
    return Use("QLinearConv", [*inputs, d.array([len(w)], "int32")], attributes)


@needs(onnxruntime="1.32")
@fuzz(300)
def test_pooling(d):
    op, opset = d.pick("MaxPool", "AveragePool", "LpPool"), d.pick(8, 12, 19, 22)
    _, sizes, attributes = window(d, d.int(1, 3), dilate=opset >= (10 if op == "MaxPool" else 19))
    if opset >= (18 if op == "LpPool" else 10) and "pads" in attributes:
        attributes["ceil_mode"] = d.int(0, 1)
    shape = [d.pick(0, 1, 1, 1, 2), d.int(1, 3), *sizes]
    if op == "MaxPool":  # onnxruntime's maximum drops some NaNs, and ours none
        x = d.array(shape, d.pick(*FLOATS, "int8", "uint8"), (np.inf,))
        return Use(op, [x], {"storage_order": d.int(0, 1), **attributes}, opset, d.int(1, 2))
    attributes |= {"p": d.int(1, 3)} if op == "LpPool" else {"count_include_pad": d.int(0, 1)}
    return Use(op, [d.wild(shape)], attributes, opset)


@fuzz(30)
def test_global_pooling(d):
    op = d.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    shape = d.shape(3, 5, empty=False)
    return Use(op, [d.array(shape, odd=(np.inf,)) if "Max" in op else d.wild(shape)], opset=21)


@fuzz(400)
def test_resize(d):
    mode, opset = d.pick("nearest", "nearest", "linear", "cubic"), d.pick(11, 13, 19, 19)
    shape, roi = [d.int(1, 2), d.int(1, 2), *d.ints(2, 9, 2)], np.zeros(0, "float32")
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    modes += ["tf_crop_and_resize", *["half_pixel_symmetric"] * (opset == 19)]
    attributes = {"mode": mode, "coordinate_transformation_mode": (how := d.pick(*modes))}
    if how == "tf_crop_and_resize":
        start, end = d.rng.uniform(-0.2, 0.4, 2), d.rng.uniform(0.6, 1.2, 2)
        roi = np.array([0, 0, *start, 1, 1, *end], "float32")
        attributes["extrapolation_value"] = 7.0
    if mode == "nearest":
        rounding = d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        attributes["nearest_mode"] = rounding
    elif mode == "cubic":
        attributes |= {"cubic_coeff_a": d.pick(-0.5, -0.75), "exclude_outside": d.int(0, 1)}
    if mode != "nearest" and opset == 19 and how.endswith("half_pixel"):
        attributes["antialias"] = d.int(0, 1)
    x = d.wild(shape, d.pick("float32", "uint8")) if mode == "nearest" else d.array(shape)
    if how != "tf_crop_and_resize" and d.one_in(2):
        scales = [1, 1, *(d.pick(0.5, 0.6, 0.7, 1, 1.5, 2, 2.3, 3) for _ in "hw")]
        return Use("Resize", [x, roi, np.array(scales, "float32")], attributes, opset)
    sizes = np.array([*shape[:2], *d.ints(1, 14, 2)])
    if roi.size:  # onnxruntime forgets to crop an axis whose size stays the same
        sizes[2:] += sizes[2:] == shape[2:]
    if opset == 19 and not roi.size and d.one_in(2):
        policy = d.pick("stretch", "not_larger", "not_smaller")
        attributes |= {"axes": [2, 3], "keep_aspect_ratio_policy": policy}
        sizes = sizes[2:] + 2
    return Use("Resize", [x, roi, roi[:0] if opset == 11 else None, sizes], attributes, opset)


@fuzz(40)
def test_old_resize_and_upsample(d):
    x, mode = d.array([1, 2, *d.ints(2, 7, 2)]), {"mode": d.pick("nearest", "linear")}
    opset = d.pick(7, 9, 10)
    scales = [1.0, 1.0, *(d.pick(1.0, 1.5, 2.0, 3.0, 0.6 if opset == 10 else 2.5) for _ in "hw")]
    if opset == 7:
        return Use("Upsample", [x], {"scales": scales, **mode}, opset)
    return Use("Resize" if opset == 10 else "Upsample", [x, np.float32(scales)], mode, opset)


@fuzz(20)
def test_max_roi_pool(d):
    corners = np.sort(d.rng.uniform(-2, 20, (3, 2, 2)), 1).reshape(3, 4)
    regions = np.column_stack([d.ints(0, 1, 3), corners]).astype("float32")
    attributes = {"pooled_shape": d.ints(1, 3, 2), "spatial_scale": d.pick(1.0, 0.5)}
    return Use("MaxRoiPool", [d.array([2, 2, 9, 12]), regions], attributes, 21)


@fuzz(60)
def test_grid_sample(d):
    rank, opset = d.pick((2, 16), (2, 20), (3, 20))
    mode = d.pick("nearest", "linear" if opset == 20 else "bilinear")
    x, grid = d.array([2, 3, *d.ints(2, 5, rank)]), d.array([2, *d.ints(0, 3, rank), rank]) / 2
    attributes = {"padding_mode": d.pick("zeros", "border"), "align_corners": d.int(0, 1)}
    return Use("GridSample", [x, grid], {"mode": mode, **attributes}, opset)


def boxes(d, count):
    return np.sort(d.rng.uniform(-3, 16, (count, 2, 2)), 1).reshape(count, 4).astype("float32")


@fuzz(40)
def test_roi_align(d):
    count, opset = d.int(0, 4), d.pick(10, 16, 16)
    attributes = {"output_height": d.int(1, 3), "output_width": d.int(1, 3)}
    attributes |= {"sampling_ratio": d.int(0, 2), "spatial_scale": d.pick(1.0, 0.25)}
    if opset == 16:
        attributes["coordinate_transformation_mode"] = d.pick("half_pixel", "output_half_pixel")
    inputs = [d.array([2, 2, 9, 12]), boxes(d, count), np.array(d.ints(0, 1, count), "int64")]
    return Use("RoiAlign", inputs, attributes, opset)


@fuzz(40)
def test_non_max_suppression(d):
    count = d.int(0, 12)
    inputs = [boxes(d, 2 * count).reshape(2, count, 4), d.array([2, 3, count]).round()]
    inputs += [np.array([d.int(0, 9)]), np.float32([d.pick(0, 0.2, 0.6)]), np.float32([0])]
    return Use("NonMaxSuppression", inputs[: d.int(2, 5)], {"center_point_box": d.int(0, 1)})


@fuzz(10)
def test_top_k_of_a_long_row(d):
    x = d.array([1, 3000], d.pick("float32", "int32"), (np.inf, -np.inf))
    return Use("TopK", [x, np.array([d.int(1, 400)])], {"largest": d.int(0, 1)}, outputs=2)
