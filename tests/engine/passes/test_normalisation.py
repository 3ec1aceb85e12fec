import pytest

from tests.engine.passes.fusing import fused, graph_of, refused, w
from tests.engine.passes.sketches import rewritten
from tests.versions import needs

NORM = "fuse_layernorm_or_instancenorm"


def normalised(b, x, axes, again=None):
    centred = x - b.ReduceMean(x, axes=axes)
    return centred / b.Sqrt(b.ReduceMean(centred**2, axes=again or axes) + 0.1)


def as_in_tensorflow(b, x):
    mean = b.ReduceMean(x, axes=[-1])
    centred = x - mean
    factor = b.Reciprocal(b.Sqrt(b.ReduceMean(centred * centred, axes=[-1]) + 0.1)) * w(4)
    return x * factor + (-w(4) - mean * factor)


@pytest.mark.parametrize("opset", [17, 24])
@pytest.mark.parametrize(
    ("ops", "make"),
    [
        ("LayerNormalization", lambda b, x: normalised(b, x, [-1]) * w(4) + -w(4)),
        ("LayerNormalization", lambda b, x: w(1, 1, 4) * normalised(b, x, [3], [-1])),
        ("LayerNormalization", lambda b, x: normalised(b, x, [-1])),
        ("LayerNormalization", lambda b, x: normalised(b, x, [2, 3]) * w(4) + w(3, 4)),
        ("LayerNormalization", as_in_tensorflow),
        ("LayerNormalization Mul", lambda b, x: normalised(b, x, [-1]) * w(3, 1)),
        ("InstanceNormalization", lambda b, x: normalised(b, x, [2, 3])),
        (
            "InstanceNormalization",
            lambda b, x: normalised(b, x, [2, 3]) * w(2, 1, 1) + w(1, 2, 1, 1),
        ),
    ],
)
def test_a_normalisation_is_fused(opset, ops, make):
    fused(NORM, ops, make, ["N", 2, 3, 4], opset=opset)


def test_gamma_tells_a_layer_from_an_instance_on_three_axes():
    fused(NORM, "LayerNormalization", lambda b, x: normalised(b, x, [2]) * w(4), [2, 4, 4])
    fused(NORM, "InstanceNormalization", lambda b, x: normalised(b, x, [2]) * w(4, 1), [2, 4, 4])


def test_an_empty_value_stays_as_onnxruntime_would_refuse_it():
    refused(NORM, "empty", lambda b, x: normalised(b, x, [1, 2]), [6, 0, 2])


@needs(onnxruntime="1.32")
def test_the_normalised_axis_may_be_symbolic():
    ops = "Shape Expand LayerNormalization"
    fused(NORM, ops, lambda b, x: normalised(b, x, [-1]), [2, "D"], sizes=(1, 3))


@pytest.mark.parametrize("last", [[4], [768], [40, 30]])
@pytest.mark.parametrize("gain", [None, (), (1,)])
def test_the_scale_has_the_shape_of_the_normalised_axes(last, gain):
    """onnxruntime 1.23 takes no other."""

    def make(b, x):
        y = normalised(b, x, list(range(3, 3 + len(last))))
        return y if gain is None else y * w(*gain)

    (norm,) = (n for n in rewritten(graph_of(make, [2, 1, 1, *last])).nodes if "Norm" in n.op)
    assert list(norm.inputs[1].shape) == last


def test_a_float16_instance_that_may_be_empty_stays_as_onnxruntime_would_crash():
    shape = [2, 3, "H", 4]
    refused(NORM, "may be empty", lambda b, x: normalised(b, x, [2, 3]), shape, dtype="float16")


@pytest.mark.parametrize(
    ("reason", "axes", "options"),
    [
        ("not the last", ([1],), {}),
        ("different axes", ([2], [1]), {}),
        ("17", ([2],), {"opset": 13}),
        ("float64", ([2],), {"dtype": "float64"}),
    ],
)
def test_other_normalisations_stay(reason, axes, options):
    refused(NORM, reason, lambda b, x: normalised(b, x, *axes), [2, 3, 4], **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: w(4) * (x * (1 / b.Sqrt(b.ReduceMean(x**2, axes=[-1]) + 0.1))),
        lambda b, x: x / b.Sqrt(0.1 + b.ReduceMean(x * x, axes=[1, 2])),
    ],
)
def test_rms_norm(make):
    fused("fuse_rms_norm", "RMSNormalization", make, ["N", 3, 4])
    refused("fuse_rms_norm", "23", make, ["N", 3, 4], opset=22)


def test_a_mean_that_drops_its_axis_broadcasts_otherwise():
    def make(b, x):
        return x / b.Sqrt(b.ReduceMean(x * x, axes=[-1], keepdims=0) + 0.1)

    refused("fuse_rms_norm", "keepdims=0", make, [3, 3])


@pytest.mark.parametrize("opset", [11, 13, 24])
@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.ReduceSum(x, axes=[1, -1], keepdims=0) / 12,
        lambda b, x: (1 / 3) * b.ReduceSum(x, axes=[1]),
        lambda b, x: b.ReduceSum(x) / 24,
    ],
)
def test_a_sum_over_its_count_is_a_mean(opset, make):
    fused("fuse_reduce_mean", "ReduceMean", make, [2, 3, 4], opset=opset)


@pytest.mark.parametrize(
    ("reason", "shape", "dtype"),
    [("3 terms", [3], "float32"), ("run time", ["N"], "float32"), ("int32", [4], "int32")],
)
def test_other_sums_stay(reason, shape, dtype):
    refused("fuse_reduce_mean", reason, lambda b, x: b.ReduceSum(x) / 4, shape, dtype=dtype)


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (3, 1, 1)])
@pytest.mark.parametrize("affine", [lambda y, c: y * c + -c, lambda y, c: 2 * c + c * y])
def test_a_scale_and_shift_per_channel_are_a_batchnorm(shape, affine):
    def make(b, x):
        return affine(b.Transpose(x, perm=[0, 3, 1, 2]), w(*shape))

    fused("fuse_elementwise_to_batchnorm", "Transpose BatchNormalization", make, [1, 5, 5, 3])


def test_a_scale_on_another_axis_is_not_a_batchnorm():
    refused("fuse_elementwise_to_batchnorm", "axis 1", lambda b, x: x * w(3) + w(3), [1, 3, 3, 3])
