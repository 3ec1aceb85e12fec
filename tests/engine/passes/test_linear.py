import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.fusing import fused, graph_of, refused, w
from tests.judge import run_in_onnxruntime
from tests.versions import needs

SHIFTS = [lambda y, c: y + c, lambda y, c: c + y, lambda y, c: y - c, lambda y, c: c - y]


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(
    ("shape", "constant"),
    [([3], (2,)), (["N", 3], (2,)), (["N", 3], (1, 2)), ([1, 2, 3], (2,)), ([1, 2, 3], (1, 2))],
)
def test_a_constant_goes_into_the_bias_of_linear(shift, shape, constant):
    def make(b, x):
        return shift(b.Linear(x, w(2, 3), w(2)), w(*constant) * 3)

    fused("fuse_linear_bias", "Linear", make, shape)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(("bias", "constant"), [(None, (2,)), (w(2), (1, 2)), (w(), (2,))])
def test_a_constant_goes_into_the_bias_of_gemm(shift, bias, constant):
    def make(b, x):
        return shift(b.Gemm(x, w(2, 3), bias, transB=1, alpha=2.0, beta=0.5), w(*constant) * 3)

    fused("fuse_linear_bias", "Gemm", make, ["N", 3])


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_matmul_and_a_constant_are_gemm(shift):
    fused("fuse_matmul_weight_bias", "Gemm", lambda b, x: shift(x @ w(3, 2), w(2)), ["N", 3])


@pytest.mark.parametrize(
    ("name", "reason", "make", "shape"),
    [
        ("fuse_linear_bias", "enlarge", lambda b, x: b.Gemm(x, w(3, 2)) + w(4, 2), ["N", 3]),
        (
            "fuse_linear_bias",
            "whole matrix",
            lambda b, x: b.Gemm(x, w(3, 2), w(2)) + w(4, 1),
            [4, 3],
        ),
        ("fuse_linear_bias", "add axes", lambda b, x: b.Linear(x, w(2, 3)) + w(1, 1, 2), [3]),
        ("fuse_matmul_weight_bias", "enlarge", lambda b, x: x @ w(3, 2) + w(1, 1, 2), [4, 3]),
        ("fuse_matmul_weight_bias", "only matrices", lambda b, x: x @ w(3, 2) + w(2), [2, 4, 3]),
        ("fuse_linear_scale", "on axis -1", lambda b, x: x @ w(3, 2) * w(4, 1), [4, 3]),
        ("fuse_transpose_matmul", "only matrices", lambda b, x: b.Transpose(x) @ x, [2, 2, 2]),
        ("divide_to_multiply", "reciprocal", lambda b, x: x / 1e-40, [2]),
        ("divide_to_multiply", "reciprocal", lambda b, x: x / 3e38, [2]),
        ("divide_to_multiply", "one rounding", lambda b, x: x + b.Div(1.1276109, 1.1276109), [2]),
    ],
)
def test_near_misses(name, reason, make, shape):
    refused(name, reason, make, shape)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("fuse_matmul_weight_bias", lambda b, x: x @ np.ones((3, 2), "int32") + 1),
        ("fuse_linear_scale", lambda b, x: x @ np.ones((3, 2), "int32") / 2),
        ("divide_to_multiply", lambda b, x: x / 2),
    ],
)
def test_integers_are_left_alone(name, make):
    refused(name, "only for float", make, [4, 3], dtype="int32")


def test_a_division_becomes_a_product():
    fused("divide_to_multiply", "Mul", lambda b, x: x / w(3), ["N", 3])


@pytest.mark.parametrize(
    ("ops", "make"),
    [
        ("MatMul", lambda b, x: x @ w(3, 3) * w(3)),
        ("MatMul Add", lambda b, x: (x @ w(3, 3) + w(3)) / w(1, 3)),
        ("Gemm", lambda b, x: w(3) * b.Gemm(x, w(3, 3), w(3), transB=1, beta=0.5)),
        ("Linear", lambda b, x: b.Linear(x, w(3, 3), w(3)) * w(3)),
        ("Gemm", lambda b, x: b.BatchNormalization(x @ w(3, 3), w(3), -w(3), w(3), w(3) * 2)),
        ("MatMul Transpose MatMul", lambda b, x: b.Transpose(x @ w(3, 3)) @ x / 8),
        ("Transpose Mul MatMul", lambda b, x: (b.Transpose(x) * 0.5) @ (x * 3)),
    ],
)
def test_a_scale_goes_into_the_weights(ops, make):
    fused("fuse_linear_scale", ops, make, [4, 3])


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x, y: b.Transpose(x) @ y,
        lambda b, x, y: b.Transpose(x) @ b.Transpose(y, perm=[1, 0]),
        lambda b, x, y: x @ b.Transpose(y, perm=[0, 1]),
        lambda b, x, y: b.Gemm(x, b.Transpose(y), w(3), transB=1, alpha=2.0),
    ],
)
def test_a_transpose_becomes_a_flag(make):
    fused("fuse_transpose_matmul", "Gemm", make, [3, 3], [3, 3])


def test_a_gemm_without_a_bias_needs_opset_11():
    refused("fuse_transpose_matmul", "opset 11", lambda b, x: b.Transpose(x) @ x, [3, 3], opset=10)


def flattened(shape, bias=(2,)):
    def make(b, x):
        return b.Reshape(b.Gemm(b.Reshape(x, [-1, 6]), w(2, 6), w(*bias), transB=1), shape)

    return make


def test_a_gemm_between_reshapes_is_a_matmul():
    fused("unflatten_gemm", "MatMul Add", flattened([-1, 4, 2]), ["N", 4, 6])
    fused("unflatten_gemm", "Reshape MatMul Add", flattened([5, 4, 2]), [5, 4, 2, 3])
    refused("unflatten_gemm", "leading axes", flattened([4, 5, 2]), [5, 4, 6])
    refused("unflatten_gemm", "varies by row", flattened([5, 4, 2], (20, 1)), [5, 4, 6])


def test_parallel_matmuls_are_one():
    def make(b, x):
        return tuple(x @ w(3, n) + w(n) for n in (2, 1, 4))

    fused("merge_parallel_matmuls", "MatMul Add Split", make, ["N", 5, 3])
    fused("merge_parallel_matmuls", "MatMul Add Split", make, [3], opset=11)


def test_parallel_quantised_matmuls_give_the_very_same_numbers():
    def make(b, x):
        q, scale, zero = b.DynamicQuantizeLinear(x)
        weights = ((w(3, n) * 60).astype("uint8") for n in (2, 3, 4))
        products = (b.MatMulInteger(q, k, zero, np.uint8(k[0, 0])) for k in weights)
        return tuple(b.Cast(y, to="float32") * (scale * w(y.shape[-1])) + 1 for y in products)

    ops = "DynamicQuantizeLinear MatMulInteger Mul Cast Mul Add Split"
    result, feeds = fused("merge_parallel_matmuls", ops, make, [5, 3]), {"x0": w(5, 3)}
    expected = run_in_onnxruntime(graph_of(make, [5, 3]), feeds)
    np.testing.assert_equal(run_in_onnxruntime(result, feeds), expected)


def one_hot(values=(0, 1), axis=-1):
    def make(b, indices):
        return b.OneHot(indices, np.int64(15), np.float32(values), axis=axis) @ w(15, 12)

    return make


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_a_one_hot_product_is_a_gather(rank):
    fused("fuse_onehot_matmul_to_gather", "Gather", one_hot(), [2] * rank, dtype="int64")
    assert wb.passes.fuse_onehot_matmul_to_gather not in wb.passes.default


def test_other_one_hots_stay():
    refused("fuse_onehot_matmul_to_gather", "not [0, 1]", one_hot((0, 2)), [15], dtype="int64")
    refused("fuse_onehot_matmul_to_gather", "axis 0", one_hot(axis=0), [15], dtype="int64")


@needs(opset=29)
@pytest.mark.parametrize(
    ("shape", "turned", "result"),
    [([4], 0, (5,)), ([4], 1, (5,)), (["N", 3, 4], 0, ("N", 3, 5)), ([2, 4, 3], 1, (2, 3, 5))],
)
def test_a_gemm_of_opset_29_takes_any_rank(shape, turned, result):
    def make(b, x):
        return b.Gemm(x, w(4, 5), w(5), transA=turned)

    assert graph_of(make, shape, opset=29).outputs[0].shape == result


@needs(opset=29)
@pytest.mark.parametrize("rows", [[4], [1, 1, 4]])
def test_a_gemm_that_reads_no_matrix_keeps_its_reshapes(rows):
    def make(b, x):
        return b.Reshape(b.Gemm(b.Reshape(x, rows), w(4, 5)), [1, 1, 1, 5])

    refused("unflatten_gemm", "not read a matrix", make, [1, 1, 1, 4], opset=29)


@pytest.mark.parametrize(
    "layer", [lambda b, x, k: b.MatMul(x, k.T), lambda b, x, k: b.Gemm(x, k, transB=1)]
)
def test_a_float16_feature_that_would_underflow_keeps_its_scale(layer):
    def make(b, x):
        return layer(b, x, np.float16([[1, 1], [1e-3, 1e-3]])) * np.float16([1, 1e-5])

    refused("fuse_linear_scale", "too small for float16", make, [1, 2], dtype="float16")
