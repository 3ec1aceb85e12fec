import itertools
from math import pi, sqrt

import numpy as np
import pytest

from tests.engine.passes.fusing import fused, graph_of, refused, w
from tests.judge import assert_same_outputs, run_in_onnxruntime
from tests.versions import require

SHAPE = ["N", 3]
ONE = np.ones((1, 1, 1), "float32")  # of a higher rank than SHAPE


def tanh_gate(b, x, cube, k=0.044715):
    return 1 + b.Tanh(sqrt(2 / pi) * (x + cube * k))


def relu6(b, x, high=6.0):
    return b.Clip(x + 3, min=0.0, max=high)


@pytest.mark.parametrize(
    ("name", "ops", "make"),
    [
        ("fuse_activation_silu", "Swish", lambda b, x: x * b.Sigmoid(x)),
        ("fuse_activation_silu", "Swish", lambda b, x: b.Sigmoid(x) * x),
        ("fuse_gelu_sigmoid_approximation", "Swish", lambda b, x: x * b.Sigmoid(1.702 * x)),
        ("fuse_gelu_exact", "Gelu", lambda b, x: x * (b.Erf(x / sqrt(2)) + 1) * 0.5),
        ("fuse_gelu_exact", "Gelu", lambda b, x: (1 + b.Erf(sqrt(0.5) * x)) / 2 * x),
        ("fuse_gelu_tanh_approximation", "Gelu", lambda b, x: x / 2 * tanh_gate(b, x, x * x * x)),
        (
            "fuse_gelu_tanh_approximation",
            "Gelu",
            lambda b, x: 0.5 * x * (1 + b.Tanh(x * sqrt(2 / pi) * (1 + 0.044715 * x * x))),
        ),
        ("fuse_hard_swish", "HardSwish", lambda b, x: x * relu6(b, x) / 6),
        ("fuse_hard_swish", "HardSwish", lambda b, x: relu6(b, x) * (1 / 6) * x),
        ("fuse_hard_swish", "HardSwish", lambda b, x: x * b.HardSigmoid(x, alpha=1 / 6)),
        ("fuse_hard_sigmoid", "HardSigmoid", lambda b, x: relu6(b, x) / 6),
        ("fuse_leaky_relu", "LeakyRelu", lambda b, x: b.Max(x * 0.3, x)),
        ("fuse_leaky_relu", "LeakyRelu", lambda b, x: b.Max(x, 0.3 * x)),
        ("fuse_leaky_relu", "LeakyRelu", lambda b, x: b.Where(x < 0, 1.3 * x, x)),
        ("fuse_prelu", "PRelu", lambda b, x: b.Relu(x) - w(3) * b.Relu(-x)),
        ("fuse_prelu", "PRelu", lambda b, x: b.Relu(x * -1) * w(3) + b.Relu(x)),
        ("fuse_prelu", "PRelu", lambda b, x: b.Relu(x) + w(1, 3) * b.Min(x, 0)),
        ("prelu_to_lrelu", "LeakyRelu", lambda b, x: b.PRelu(x, [0.25] * 3)),
        ("fuse_relu_clip", "Clip", lambda b, x: b.Clip(b.Relu(x), -1, 2)),
        ("fuse_relu_clip", "Clip", lambda b, x: b.Clip(b.Relu(x), 1)),
        ("fuse_relu_clip", "Clip", lambda b, x: b.Relu(b.Clip(x, None, 2))),
        ("merge_consecutive_relus", "Relu", lambda b, x: b.Relu(b.Relu(b.Relu(x)))),
    ],
)
def test_an_activation_is_fused(name, ops, make):
    result = fused(name, ops, make, SHAPE)
    if "prelu" in name:
        require(onnxruntime="1.32")  # an older PRelu makes NaN of infinity
    feeds = {"x0": np.float32([[np.nan, np.inf, -np.inf], [0, 1e-30, -3]])}
    expected = run_in_onnxruntime(graph_of(make, SHAPE), feeds)
    assert_same_outputs(run_in_onnxruntime(result, feeds), expected)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("leftmost", [True, False])
def test_the_tanh_gelu_is_found_in_any_grouping(order, leftmost):
    def make(b, x):
        factors = [b.weight(np.float32(0.5)), x, tanh_gate(b, x, x**3)]
        p, q, r = (factors[i] for i in order)
        return (p * q) * r if leftmost else p * (q * r)

    result = fused("fuse_gelu_tanh_approximation", "Gelu", make, SHAPE)
    assert result.nodes[-1].attributes == {"approximate": "tanh"}


@pytest.mark.parametrize(
    ("name", "reason", "make"),
    [
        ("fuse_activation_silu", "not the same value", lambda b, x: x * b.Sigmoid(x + 1)),
        ("fuse_leaky_relu", "1.3 is not between", lambda b, x: b.Max(x * 1.3, x)),
        ("fuse_leaky_relu", "0.4, which is not the same", lambda b, x: b.Max(x * 0.3, 0.4)),
        ("fuse_leaky_relu", "one finite number", lambda b, x: b.Max(x * [[[0.3]]], x)),
        ("fuse_gelu_exact", "not 0.5", lambda b, x: x * (b.Erf(x / sqrt(2)) + 1) * 0.5001),
        ("fuse_gelu_exact", "have to be Erf", lambda b, x: x * (b.Tanh(x / sqrt(2)) + 1) * 0.5),
        (
            "fuse_gelu_exact",
            "add axes",
            lambda b, x: x * (b.Erf(x / sqrt(2)) + np.ones((1, 1, 1), "f")) * 0.5,
        ),
        (
            "fuse_gelu_tanh_approximation",
            "not 0.044715",
            lambda b, x: 0.5 * x * tanh_gate(b, x, x**3, 0.0447),
        ),
        ("fuse_hard_swish", "max=5", lambda b, x: x * relu6(b, x, 5.0) / 6),
        ("fuse_hard_swish", "alpha=0.2", lambda b, x: x * b.HardSigmoid(x)),
        ("fuse_prelu", "enlarge", lambda b, x: b.Relu(x) - w(2, 1) * b.Relu(-x)),
        ("prelu_to_lrelu", "not all equal", lambda b, x: b.PRelu(x, w(3))),
        ("fuse_relu_clip", "below", lambda b, x: b.Relu(b.Clip(x, -3, -1))),
    ],
)
def test_near_misses(name, reason, make):
    refused(name, reason, make, SHAPE)


def test_an_op_of_a_later_opset_is_named():
    refused("fuse_activation_silu", "24", lambda b, x: x * b.Sigmoid(x), SHAPE, opset=18)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_no_op_is_made_that_onnxruntime_cannot_run(dtype):
    refused("fuse_leaky_relu", dtype, lambda b, x: b.Max(x * 1, x), SHAPE, dtype=dtype)


def test_clip_may_have_its_bounds_as_attributes():
    fused("fuse_relu_clip", "Clip", lambda b, x: b.Clip(b.Relu(x), max=2.0), SHAPE, opset=10)
    fused("fuse_hard_sigmoid", "HardSigmoid Mul", lambda b, x: x * relu6(b, x) / 6, SHAPE, opset=10)
