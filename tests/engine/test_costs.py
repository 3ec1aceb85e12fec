"""Counts of ops, parameters and FLOPs, against sums done by hand."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse
from workbench.engine.costs import costs


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "flops"),
    [
        ("Conv", [(1, 4, 8, 8), (6, 2, 3, 3), (6,)], {"group": 2}, 6 * 36 * (2 * 18 + 1)),
        ("ConvTranspose", [(1, 2, 4, 4), (2, 3, 2, 2)], {"strides": [2, 2]}, 2 * 32 * 12),
        ("MatMul", [(5, 2, 3), (3, 4)], {}, 2 * 5 * 2 * 3 * 4),
        ("Gemm", [(3, 2), (3, 4), (4,)], {"transA": 1}, 2 * 4 * (2 * 3 + 1)),
        ("Einsum", [(5, 2, 3), (5, 3, 4)], {"equation": "...ij,...jk->...ik"}, 2 * 5 * 2 * 3 * 4),
        ("Attention", [(1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 6)], {}, 2 * 2 * 3 * 5 * (4 + 6)),
        ("RNN", [(7, 2, 3), (1, 4, 3), (1, 4, 4)], {"hidden_size": 4}, 2 * 7 * 2 * (12 + 16)),
        ("MaxPool", [(1, 1, 4, 4)], {"kernel_shape": [2, 2]}, 9 * 4),
        ("ReduceSum", [(3, 4)], {}, 12),
        ("Add", [(3, 1), (4,)], {}, 12),
        ("Square", [(3, 4)], {}, 12),
        ("Transpose", [(3, 4)], {}, 0),
    ],
)
def test_flops(op, shapes, attributes, flops):
    b = wb.Builder()
    made = getattr(b, op)(*(b.input("x", shape) for shape in shapes), **attributes)
    found = costs(b.build(made[0] if isinstance(made, tuple) else made))
    assert (found.flops, found.assumed, found.uncounted, found.ops) == (flops, False, 0, {op: 1})


def test_a_shared_weight_counts_once_and_shapes_are_not_parameters():
    b = wb.Builder()
    w = b.weight(np.ones((4, 4), np.float32), "w")
    found = costs(b.build(b.Reshape(b.input("x", ["N", 4]) @ w @ w * 2.0, [-1, 2])))
    assert (found.parameters, found.weight_bytes) == (16, 64 + 4 + 16)
    assert (found.flops, found.assumed) == (2 * 32 + 4, True)


def test_an_if_counts_its_dearer_branch_and_a_custom_op_is_left_out():
    found = costs(
        parse("""<ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[3] x, bool c) => (float[3] z) {
            y = If(c) <then_branch = a () => (float[3] t) { t = Neg(x) },
                       else_branch = b () => (float[3] e) { n = Neg(x)  e = Exp(n) }>
            z = my.Op(y) }""")
    )
    assert (found.flops, found.uncounted, found.ops.total()) == (6, 1, 5)


def test_an_activation_costs_as_much_as_its_formula():
    def flops(make):
        b = wb.Builder()
        return costs(b.build(make(b, b.input("x", [8])))).flops

    assert flops(lambda b, x: b.Mish(x)) == flops(lambda b, x: x * b.Tanh(b.Softplus(x))) == 24
    assert flops(lambda b, x: b.Swish(x)) == flops(lambda b, x: x * b.Sigmoid(x)) == 16
