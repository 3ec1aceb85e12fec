import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.fusing import fused, graph_of, refused, w

IMAGE = ["N", 4, 5, 5]


def batchnorm(b, y, **options):
    size = y.shape[1]
    terms = [(w(size) + k).astype(y.dtype) for k in range(4)]
    return b.BatchNormalization(y, *terms, **options)


CONVS = {
    "plain": lambda b, x: b.Conv(x, w(6, 4, 3, 3)),
    "grouped": lambda b, x: b.Conv(x, w(6, 2, 2, 2), w(6), group=2, auto_pad="SAME_UPPER"),
    "square transposed": lambda b, x: b.ConvTranspose(x, w(4, 4, 2, 2), w(4), strides=[2, 2]),
    "grouped transposed": lambda b, x: b.ConvTranspose(x, w(4, 3, 2, 2), group=2),
}
AFTER = [
    ("fuse_conv_batchnorm", lambda b, y, c: batchnorm(b, y, epsilon=0.5)),
    ("fuse_conv_bias", lambda b, y, c: c + y),
    ("fuse_conv_bias", lambda b, y, c: y - c[None]),
    ("fuse_conv_bias", lambda b, y, c: c - y),
    ("fuse_conv_bias", lambda b, y, c: y + 2),
    ("fuse_conv_scale", lambda b, y, c: c * y),
    ("fuse_conv_scale", lambda b, y, c: y / c),
]


@pytest.mark.parametrize("conv", CONVS)
@pytest.mark.parametrize(("name", "after"), AFTER)
def test_what_follows_a_convolution_is_folded(conv, name, after):
    def make(b, x):
        y = CONVS[conv](b, x)
        return after(b, y, w(y.shape[1], 1, 1))

    fused(name, "ConvTranspose" if "transposed" in conv else "Conv", make, IMAGE)


@pytest.mark.parametrize(
    ("name", "reason", "after"),
    [
        (
            "fuse_conv_batchnorm",
            "training",
            lambda b, y: batchnorm(b, y, training_mode=1, outputs=3)[0],
        ),
        ("fuse_conv_batchnorm", "stands between", lambda b, y: batchnorm(b, b.Relu(y))),
        ("fuse_conv_batchnorm", "also read by Add", lambda b, y: batchnorm(b, y) + y),
        ("fuse_conv_bias", "on axis 1", lambda b, y: y + w(3)),
        ("fuse_conv_bias", "add axes", lambda b, y: y + w(1, 1, 1, 1, 1)),
        ("fuse_conv_scale", "finite", lambda b, y: y / 0.0),
    ],
)
def test_what_cannot_be_folded_is_explained(name, reason, after):
    refused(name, reason, lambda b, x: after(b, b.Conv(x, w(3, 4, 3, 3))), IMAGE)


def test_a_constant_divided_by_a_convolution_stays():
    refused("fuse_conv_scale", "", lambda b, x: 2 / b.Conv(x, w(3, 4, 3, 3)), IMAGE)


@pytest.mark.parametrize("scale", [6e4, 1e-7])
def test_float16_weights_must_hold_the_product(scale):
    def make(b, x):
        return b.Conv(x, w(3, 4, 3, 3, dtype="float16")) * scale

    refused("fuse_conv_scale", "float16 can hold", make, IMAGE, dtype="float16")


def test_a_large_shared_weight_is_not_copied():
    def make(b, x):
        shared = b.weight(w(6, 4, 3, 3))
        return batchnorm(b, b.Conv(x, shared)), b.Conv(-x, shared)

    refused("fuse_conv_batchnorm", "would grow the file", make, IMAGE)


def test_a_weight_that_both_branches_of_an_if_read_is_shared():
    def make(b, x):
        shared = b.weight(w(6, 4, 3, 3))
        test = b.input("test", [], dtype="bool")
        return b.If(
            test, then_branch=lambda: b.Conv(x, shared) * 2, else_branch=lambda: b.Conv(x, shared)
        )

    refused("fuse_conv_scale", "is shared", make, IMAGE)


def test_a_bias_leaves_a_computed_weight_alone():
    fused("fuse_conv_bias", "Conv", lambda b, x, k: b.Conv(x, k) + w(2, 1, 1), IMAGE, [2, 4, 1, 1])


def test_the_step_gives_the_formula():
    graph = graph_of(lambda b, x: batchnorm(b, CONVS["plain"](b, x)), IMAGE)
    assert "W·γ/σ" in wb.optimize(graph, check=False).steps[0].reason


@pytest.mark.parametrize("opset", [11, 24])
@pytest.mark.parametrize(
    ("axis", "kernel", "pads"), [(2, (1, 3), [0, 1, 0, 2]), (-1, (3, 1), [2, 0, 1, 0])]
)
def test_a_conv_on_an_added_axis_is_one_dimensional(opset, axis, kernel, pads):
    def make(b, x):
        y = b.Conv(b.Unsqueeze(x, axes=[axis]), w(2, 4, *kernel), w(2), pads=pads, strides=kernel)
        return b.Squeeze(y, axes=[axis])

    fused("compose_conv1d", "Conv", make, ["N", 4, 9], opset=opset)


def test_a_conv_that_pads_the_added_axis_stays():
    def make(b, x):
        y = b.Conv(b.Unsqueeze(x, axes=[2]), w(2, 4, 1, 3), pads=[1, 0, 0, 0], strides=[2, 1])
        return b.Squeeze(y, axes=[2])

    refused("compose_conv1d", "pads axis 2", make, [1, 4, 9])


@pytest.mark.parametrize(
    ("options", "size"),
    [({}, 39), ({"pads": [2, 2]}, 35), ({"strides": [2], "output_padding": [1]}, 59)],
)
def test_a_conv_transpose_gets_its_output_shape(options, size):
    def make(b, x):
        return b.ConvTranspose(x, w(3, 5, 20), **options)

    result = fused("add_conv_transpose_output_shape", "ConvTranspose", make, [1, 3, 20])
    assert result.nodes[-1].attributes["output_shape"] == [size]


@pytest.mark.parametrize(
    ("reason", "pads", "length"),
    [("uneven", [0, 3], 20), ("run time", [0, 0], "T"), ("smaller", [10, 10], 20)],
)
def test_output_shape_is_not_stated_where_it_would_change_something(reason, pads, length):
    def make(b, x):
        return b.ConvTranspose(x, w(3, 5, 20), pads=pads)

    refused("add_conv_transpose_output_shape", reason, make, [1, 3, length])


def pad(b, x, pads, value=None, **options):
    if b.opset < 11:
        return b.Pad(x, pads=pads, value=value, **options)
    return b.Pad(x, pads, None if value is None else np.float32(value), **options)


SPATIAL = [0, 0, 1, 2, 0, 0, 0, 1]


@pytest.mark.parametrize("opset", [10, 24])
@pytest.mark.parametrize("options", [{}, {"pads": [1, 0, 0, 1]}, {"auto_pad": "VALID"}])
def test_a_pad_with_zeros_moves_into_the_conv(opset, options):
    def make(b, x):
        return b.Conv(pad(b, x, SPATIAL), w(2, 4, 3, 3), **options)

    fused("fuse_pad_conv", "Conv", make, IMAGE, opset=opset)


def test_a_pad_may_name_its_axes():
    def make(b, x):
        return b.Conv(b.Pad(x, [1, 2, 0, 3], None, [-1, 2]), w(2, 4, 3, 3))

    fused("fuse_pad_conv", "Conv", make, IMAGE)


@pytest.mark.parametrize(
    ("reason", "padded", "auto_pad"),
    [
        ("not with 1", lambda b, x: pad(b, x, SPATIAL, 1), None),
        ("not with 1", lambda b, x: pad(b, x, SPATIAL, 1.5e-10), None),
        ("reflect", lambda b, x: pad(b, x, SPATIAL, mode="reflect"), None),
        ("crops", lambda b, x: pad(b, x, [0, 0, -1, 0, 0, 0, 1, 0]), None),
        ("batch or channel", lambda b, x: pad(b, x, [1, 0, 0, 0, 0, 0, 0, 0]), None),
        ("SAME_UPPER", lambda b, x: pad(b, x, SPATIAL), "SAME_UPPER"),
        ("not a constant", lambda b, x: b.Pad(x, SPATIAL, b.input("fill", [])), None),
    ],
)
def test_other_pads_stay(reason, padded, auto_pad):
    def make(b, x):
        return b.Conv(padded(b, x), w(2, 4, 3, 3), auto_pad=auto_pad)

    refused("fuse_pad_conv", reason, make, IMAGE)


def test_one_pad_moves_to_each_of_two_convs():
    def make(b, x):
        padded = pad(b, x, [0, 1, 2, 0, 0, 1, 1, 0])
        convs = (b.Conv(b.Transpose(padded, perm=[0, 3, 1, 2]), w(n, 4, 3, 3)) for n in (1, 2))
        return tuple(b.Transpose(y, perm=[0, 2, 3, 1]) for y in convs)

    fused("pad_conv_connect", "Transpose Pad Conv Transpose " * 2, make, [1, 5, 5, 4])
    assert "Pad" not in wb.optimize(graph_of(make, [1, 5, 5, 4]), check=False).graph.ops


@pytest.mark.parametrize("opset", [10, 24])
def test_three_pads_are_one(opset):
    def make(b, x):
        rows = [0, 0, 1, 0] * 2
        return pad(b, pad(b, pad(b, x, [0, 0, 0, 1] * 2, 3.0), rows, 3.0), rows, 3.0)

    result = fused("merge_consecutive_paddings", "Pad", make, [1, 2, 6, 8], opset=opset)
    assert result.outputs[0].shape == (1, 2, 10, 10)


@pytest.mark.parametrize(
    ("reason", "first", "second"),
    [
        ("different values", {"value": 1}, {"value": 2}),
        ("modes differ", {"mode": "edge"}, {}),
        ("copy from", {"mode": "reflect"}, {"mode": "reflect"}),
    ],
)
def test_pads_that_fill_differently_stay(reason, first, second):
    def make(b, x):
        return pad(b, pad(b, x, SPATIAL, **first), SPATIAL, **second)

    refused("merge_consecutive_paddings", reason, make, [1, 2, 6, 8])


def mirrored(axis, before, after):
    def make(b, x):
        rows = [b.Slice(x, [i], [i + 1 or 99], [axis]) for i in (*before, *after)]
        return b.Concat(*rows[: len(before)], x, *rows[len(before) :], axis=axis)

    return make


@pytest.mark.parametrize(
    ("axis", "before", "after", "shape"),
    [(2, [1], [-2], (1, 2, 8, 8)), (-1, [1], [-2], (1, 2, 6, 10)), (2, [2, 1], [], (1, 2, 8, 8))],
)
def test_mirrored_slices_are_a_reflect_pad(axis, before, after, shape):
    result = fused("use_reflection_padding", "Pad", mirrored(axis, before, after), [1, 2, 6, 8])
    assert (result.outputs[0].shape, result.nodes[-1].attributes) == (shape, {"mode": "reflect"})


@pytest.mark.parametrize(("before", "after"), [([0], [-1]), ([1, 2], [])])
def test_other_slices_are_not_a_reflection(before, after):
    refused("use_reflection_padding", "do not mirror", mirrored(2, before, after), [1, 2, 6, 8])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_float16_channel_that_would_underflow_keeps_its_scale(op):
    def make(b, x):
        kernel = np.float16([[[1], [1e-3]], [[1e-3], [1e-3]]])
        return getattr(b, op)(x, kernel) * np.float16([[1], [1e-5]])

    refused("fuse_conv_scale", "too small for float16", make, [1, 2, 1], dtype="float16")
