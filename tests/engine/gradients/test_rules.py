"""Each rule against finite differences in float64, and in float32 against onnxruntime."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from tests.versions import require
from workbench.engine.gradients.rules import RULES

IMAGE, MATRIX, CUBE = (2, 4, 6, 5), (3, 4), (2, 3, 4)
CHANNELS = [(4,)] * 4


def op(op_type, *shapes, extra=(), before=None, **attributes):
    """A case: the op on inputs of these shapes, each passed through `before`, then on `extra`."""

    def build(b, *inputs):
        inputs = [before(b, x) for x in inputs] if before else inputs
        return getattr(b, op_type)(*inputs, *extra, **attributes)

    return pytest.param(build, shapes, id=op_type)


def case(name, build, *shapes):
    return pytest.param(build, shapes, id=name)


def positive(b, x):
    return x * x + 0.5


def within_one(b, x):
    return b.Tanh(x) * 0.9


def batch_norm(b, x, scale, shift, mean, variance, **attributes):
    return b.BatchNormalization(x, scale, shift, mean, positive(b, variance), **attributes)


PLAIN = """Identity Neg Abs Exp Sin Cos Sinh Cosh Asinh Atan Erf Tanh Sigmoid Relu LeakyRelu Elu
    ThresholdedRelu Softplus Softsign HardSigmoid HardSwish Mish Gelu Swish Softmax LogSoftmax Floor
    Ceil Round Sign Hardmax Flatten Transpose Trilu Dropout LpNormalization EyeLike Square Selu"""
REDUCTIONS = "Sum Mean Max Min Prod SumSquare L1 L2 LogSum LogSumExp"
POOLS = [
    {"kernel_shape": [2, 2]},
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "dilations": [2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]
CASES = [
    *(op(name, MATRIX) for name in PLAIN.split()),
    *(op(name, MATRIX, before=positive) for name in ("Sqrt", "Log", "Reciprocal")),
    *(op(name, MATRIX, before=within_one) for name in ("Asin", "Acos", "Atanh", "Tan")),
    op("Acosh", MATRIX, before=lambda b, x: x * x + 1.5),
    op("Gelu", MATRIX, approximate="tanh"),
    op("Swish", MATRIX, alpha=1.5),
    *(
        op(name, *shapes, before=positive)
        for name in ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
        for shapes in ([MATRIX, MATRIX], [(2, 1, 4), (3, 1)], [(), MATRIX])
    ),
    op("Pow", MATRIX, extra=[3.0]),
    op("Pow", MATRIX, extra=[np.array([0, 1, 2, 3])]),
    op("Sum", MATRIX, (4,), (3, 1)),
    op("Mean", MATRIX, MATRIX, MATRIX),
    op("PRelu", CUBE, (3, 1)),
    op("CastLike", MATRIX, MATRIX),
    case("Cast", lambda b, x: b.Cast(b.Cast(x, to="float64"), to=x.dtype), MATRIX),
    case(
        "Clip", lambda b, x, low, high: b.Clip(x, low * 0.1 - 0.5, high * 0.1 + 0.5), CUBE, (), ()
    ),
    case("Clip", lambda b, x: b.Clip(x, None, 0.25), MATRIX),
    case("Where", lambda b, x, z: b.Where(b.Greater(x, 0), x, z), (3, 1), (4,)),
    case("Mul", lambda b, x: x * x + x, MATRIX),
    *(
        op("MatMul", *shapes)
        for shapes in (
            [MATRIX, (4, 2)],
            [CUBE, (4, 2)],
            [(2, 1, 3, 4), (3, 4, 2)],
            [(4,), (2, 4, 3)],
            [CUBE, (4,)],
            [(4,), (4,)],
        )
    ),
    op("Gemm", MATRIX, (4, 2)),
    op("Gemm", (4, 3), (4, 2), (2,), transA=1, alpha=0.5, beta=2.0),
    op("Gemm", MATRIX, (2, 4), (3, 1), transB=1),
    op("Gemm", (4, 3), (2, 4), (), transA=1, transB=1),
    op("Conv", IMAGE, (3, 4, 3, 3), (3,), pads=[1, 1, 1, 1]),
    op("Conv", IMAGE, (2, 4, 3, 2), strides=[2, 3], pads=[0, 1, 2, 0]),
    op("Conv", IMAGE, (6, 2, 2, 2), group=2, dilations=[2, 1], strides=[2, 2]),
    op("Conv", IMAGE, (4, 1, 2, 3), group=4, auto_pad="SAME_UPPER"),
    op("Conv", (2, 2, 7), (3, 2, 3), strides=[3]),
    op("Conv", (1, 2, 3, 4, 3), (2, 2, 2, 2, 2)),
    op("ConvTranspose", IMAGE, (4, 1, 3, 2), (2,), group=2, strides=[2, 2], pads=[1, 0, 0, 1]),
    op("ConvTranspose", (2, 2, 4), (2, 3, 3), strides=[3], output_padding=[2], dilations=[2]),
    *(op(name, IMAGE, **window) for name in ("MaxPool", "AveragePool") for window in POOLS),
    *(op("AveragePool", IMAGE, count_include_pad=1, **window) for window in POOLS[1:3]),
    op("GlobalAveragePool", IMAGE),
    op("GlobalMaxPool", IMAGE),
    *(
        op(f"Reduce{kind}", CUBE, before=positive if kind == "LogSum" else None, **how)
        for kind in REDUCTIONS.split()
        for how in ({}, {"axes": [0, -1], "keepdims": 0})
    ),
    case("ReduceProd", lambda b, x: b.ReduceProd(x - b.Relu(x), axes=[1]), (6, 2)),
    op("CumSum", CUBE, extra=[1], exclusive=1),
    op("Softmax", CUBE, axis=0),
    op("LpNormalization", CUBE, p=1, axis=1),
    op("LayerNormalization", CUBE, (4,), (4,)),
    op("LayerNormalization", CUBE, MATRIX, axis=1),
    op("RMSNormalization", CUBE, (4,)),
    op("MeanVarianceNormalization", IMAGE, axes=[0, 2, 3]),
    op("InstanceNormalization", IMAGE, *CHANNELS[:2]),
    op("GroupNormalization", IMAGE, *CHANNELS[:2], num_groups=2),
    case("BatchNormalization", batch_norm, IMAGE, *CHANNELS),
    case(
        "BatchNormalization",
        lambda b, *xs: batch_norm(b, *xs, training_mode=1, outputs=3)[0],
        *(IMAGE, *CHANNELS),
    ),
    case("BatchNormalization", batch_norm, MATRIX, *CHANNELS),
    case("BatchNormalization", batch_norm, (5,), *[(1,)] * 4),
    case(
        "BatchNormalization",
        lambda b, *xs: batch_norm(b, *xs, training_mode=1, outputs=3)[0],
        *((5,), *[(1,)] * 4),
    ),
    op("Reshape", CUBE, extra=[[0, -1]]),
    case("Squeeze", lambda b, x: b.Squeeze(b.Unsqueeze(x, [1]), [1]), MATRIX),
    op("Unsqueeze", MATRIX, extra=[[0, -1]]),
    op("Transpose", CUBE, perm=[1, 2, 0]),
    op("Expand", (3, 1), extra=[[2, 1, 4]]),
    op("Tile", MATRIX, extra=[[2, 3]]),
    op("Concat", MATRIX, (3, 2), MATRIX, axis=-1),
    case("Split", lambda b, x: b.Split(x, [1, 2, 1], axis=1, outputs=3)[1], MATRIX),
    op("Slice", CUBE, extra=[[1, -1], [3, -5], [1, 2], [1, -2]]),
    op("Gather", MATRIX, extra=[[[0, 2], [-1, 0]]]),
    op("Gather", CUBE, extra=[[1, 1, -1]], axis=2),
    op("Gather", MATRIX, extra=[1]),
    op("GatherElements", MATRIX, extra=[[[0, 0], [3, 1], [2, 2]]], axis=1),
    op("GatherND", CUBE, extra=[[[0, 1], [0, 1], [1, 2]]]),
    op("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    op("SpaceToDepth", (1, 2, 4, 2), blocksize=2),
    case("Pad", lambda b, x, fill: b.Pad(x, [1, -1, 0, 2], fill), MATRIX, ()),
    *(op("Pad", MATRIX, extra=[[1, 2, 0, 1]], mode=mode) for mode in ("reflect", "edge", "wrap")),
    op("SoftmaxCrossEntropyLoss", MATRIX, extra=[[0, 3, 1]]),
    op("NegativeLogLikelihoodLoss", MATRIX, extra=[[0, 3, 1]], ignore_index=3),
    op("Linear", CUBE, (2, 4), (2,)),
    op("Stack", MATRIX, MATRIX, axis=1),
    op("Interleave", MATRIX, MATRIX, axis=1),
    op("Subsample", MATRIX, strides=[1, 2]),
    op("IdentityLoss", MATRIX, reduction="sum"),
    op("L1Loss", MATRIX, scale=0.5),
    case("NllLoss", lambda b, x: b.NllLoss(b.Softmax(x), np.array([0, 3, 1])), MATRIX),
    case("Attention", lambda b, *qkv: b.Attention(*qkv, is_causal=1), *[(1, 2, 3, 4)] * 3),
]


def weighted_sum(build, shapes, dtype, symbolic):
    """A loss in which each output entry counts differently, so that none can hide another."""
    b = wb.Builder()
    declared = [(f"n{shape[0]}", *shape[1:]) if symbolic and shape else shape for shape in shapes]
    inputs = [b.input(f"x{i}", shape, dtype=dtype) for i, shape in enumerate(declared)]
    y = build(b, *inputs)
    if dtype == "float64" and "MeanVarianceNormalization" in b.build(y).ops:
        require(onnx="1.24")
    rng = np.random.default_rng(0)
    feeds = {
        x.name: rng.standard_normal(s).astype(dtype) for x, s in zip(inputs, shapes, strict=True)
    }
    factors = rng.standard_normal(b.build(y).run(feeds)[y.name].shape).astype(dtype)
    loss = b.ReduceSum(y * factors, keepdims=0, name="loss")
    return b.build(loss), feeds


def finite_difference(graph, feeds, direction, step=1e-6):
    def loss(sign):
        return graph.run(
            {name: x + sign * step * direction.get(name, 0) for name, x in feeds.items()}
        )

    return (loss(1)["loss"] - loss(-1)["loss"]) / (2 * step)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(("build", "shapes"), CASES)
def test_a_rule_agrees_with_finite_differences(build, shapes, symbolic):
    graph, feeds = weighted_sum(build, shapes, "float64", symbolic)
    gradients = wb.grad(graph, "loss", feeds).run(feeds)
    rng = np.random.default_rng(1)
    for name, x in feeds.items():
        gradient = gradients[f"{name}.grad"]
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        for direction in rng.standard_normal((2, *x.shape)):
            expected = finite_difference(graph, feeds, {name: direction})
            assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("build", "shapes"), CASES)
def test_a_backward_graph_is_valid_and_runs_in_onnxruntime(build, shapes):
    graph, feeds = weighted_sum(build, shapes, "float32", symbolic=True)
    backward = wb.grad(graph, "loss", feeds)
    assert not backward.problems
    assert_valid(backward)
    if {"AveragePool", "LpNormalization"} & set(graph.ops):
        require(onnxruntime="1.32")
    assert_same_outputs(backward.run(feeds), run_in_onnxruntime(backward, feeds), 1e-3, 1e-4)


def test_every_rule_has_a_case():
    random = {"RandomNormalLike", "RandomUniformLike"}
    assert RULES.keys() - {param.id for param in CASES} == random
