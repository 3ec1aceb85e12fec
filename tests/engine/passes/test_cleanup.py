import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of, reasons, rewritten

BIG = 2**63 - 1
BRANCH = (
    "then_branch = t () => (float[2] a) { %s }, else_branch = e () => (float[2] b) { b = Neg(x) }"
)


@pytest.mark.parametrize(
    ("shape", "op"),
    [
        ("2,4", "Slice(x, #[0, 0], #[2, 4])"),
        ("2,4", "Slice(x, #[-4], #[99], #[-1], #[1])"),
        ("N,4", f"Slice(x, #[0], #[{BIG}], #[0])"),
        ("N,4", f"Slice(x, #[{-BIG}], #[{BIG}])"),
        ("N,4", "Reshape(x, #[-1, 4])"),
        ("N,4", "Expand(x, #[1, 4])"),
        ("N,4", "Tile(x, #[1, 1])"),
        ("N,4", "Transpose<perm = [0, 1]>(x)"),
        ("N,4", "Pad(x, #[0, 0, 0, 0])"),
        ("N,4", "Gather<axis = 1>(x, #[0, 1, 2, 3])"),
        ("N,4", "Concat<axis = 0>(x)"),
        ("N,4", "Dropout(x, #0.5)"),
        ("N,4", "Cast<to = 1>(x)"),
        ("N,4", "Mul(#[1.0], x)"),
        ("N,4", "Sub(x, #0.0)"),
        ("N,4", "Pow(x, #1)"),
        ("2,1", "ReduceSum(x, #[1])"),
        ("1,1,2,2", "MaxPool<kernel_shape = [1, 1]>(x)"),
        ("1,1,2,2", "Resize(x, , #[1.0, 1.0, 1.0, 1.0])"),
    ],
)
def test_an_op_that_changes_nothing_goes(shape, op):
    model = model_of(f"float[{shape}] x", f"t = {op} y = Relu(t)")
    assert rewritten(model, "noop_elimination").ops == ["Relu"]


@pytest.mark.parametrize(
    ("shape", "op"),
    [
        ("4", f"Slice(x, #[-1], #[{-BIG}], #[0], #[-1])"),
        ("N", "Slice(x, #[0], #[2])"),
        ("N", f"Slice(x, #[0], #[{BIG}], #[0], #[2])"),
        ("2,2", "Transpose(x)"),
        ("4", "Pad(x, #[1, -1])"),
        ("2", "Gather(x, #[1, 0])"),
        ("N", "Add(x, #[0.0, 0.0, 0.0])"),
        ("N", "Expand(x, #[3])"),
        ("4", "Add(x, #1e-30)"),
        ("4", "Sub(#0.0, x)"),
        ("2,1", "ReduceL2(x, #[1])"),
        ("1,1,2,2", "Resize(x, , #[1.0, 1.0, 1.2, 1.2])"),
    ],
)
def test_an_op_that_only_looks_idle_stays(shape, op):
    model = model_of(f"float[{shape}] x", f"t = {op} y = Relu(t)")
    assert len(rewritten(model, "noop_elimination").ops) == 2


def test_dead_nodes_and_weights_go_from_bodies_too():
    branches = BRANCH % "u = Add(outer, #5.0) a = Abs(x)"
    model = model_of(
        "float[2] x, bool c", f"outer = Exp(x) d = Mul(x, #2.0) y = If(c) <{branches}>"
    )
    graph = rewritten(model, "dead_code_elimination")
    assert (graph.ops, graph.weights) == (["If"], ())
    assert graph.nodes[0].bodies["then_branch"].ops == ["Abs"]


def test_an_unread_input_stays():
    graph = rewritten(model_of("float[2] x, float[2] unread", "y = Relu(x)"))
    assert [value.name for value in graph.inputs] == ["x", "unread"]


def test_custom_ops_are_left_alone():
    body = "a = local.Thing(#1.0) b = local.Thing(#1.0) unread = local.Log(x) y = Sum(a, b, x)"
    graph = wb.optimize(model_of("float[2] x", body, "float[2] y"), check=False).graph
    assert graph.ops == ["Thing", "Thing", "Log", "Sum"]


NOISE = '<domain: "local", opset_import: ["": 18]> Noise (a) => (b) { b = RandomUniformLike(a) }'
DRAWN = "r () => (float[2] r) { r = RandomNormal<shape = [2]>() }"


@pytest.mark.parametrize(
    "draw",
    [
        "RandomUniformLike(k)",
        "Dropout(k, #0.5, #True)",
        "local.Noise(k)",
        f"If(#True) <then_branch = {DRAWN}, else_branch = {DRAWN}>",
    ],
)
def test_random_ops_are_neither_folded_nor_merged(draw):
    body = f"k = Constant<value_floats = [1.0, 2.0]>() p = {draw} q = {draw} y = Sub(p, q)"
    model = model_of("", body, functions=NOISE)
    for passes in (None, ["const_elimination"], ["remove_redundant_ops"]):
        assert len(wb.optimize(model, passes, check=False).graph.ops) == 3
    assert "random numbers" in reasons(model, "const_elimination")


def test_a_large_constant_is_folded_only_on_the_way_to_a_small_one():
    ones = "ConstantOfShape<value = float[1] {1}>(#[300, 300])"
    model = model_of("float[1] x", f"big = {ones} s = ReduceSum(big) y = Add(x, s)")
    assert rewritten(model, "const_elimination").ops == ["Add"]
    model = model_of("float[1] x", f"big = {ones} y = Add(x, big)")
    assert rewritten(model, "const_elimination").ops == ["ConstantOfShape", "Add"]
    assert "grow the file" in reasons(model, "const_elimination")


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t = Transpose(w) y = Add(x, t)", ["Add"]),
        ("t = Transpose(w) u = Add(x, w) y = Add(u, t)", ["Transpose", "Add", "Add"]),
        ("t = Slice(w, #[0], #[20]) u = Slice(w, #[20], #[40]) y = Sum(x, t, u)", ["Sum"]),
        ("t = Cast<to = 11>(w) u = Cast<to = 11>(x) y = Add(t, u)", ["Cast", "Cast", "Add"]),
    ],
)
def test_folding_never_grows_the_file(body, ops):
    model = model_of("float[1] x", body)
    weight = np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    graph = rewritten(model, "const_elimination")
    assert graph.ops == ops
    assert graph.to_onnx().ByteSize() < 1.01 * model.ByteSize()


def test_constants_are_the_same_only_bit_for_bit():
    body = "a = Div(x, #[0.0]) b = Div(x, #[-0.0]) c = Div(x, #[0.0]) y = Concat<axis = 0>(a, b, c)"
    model = model_of("float[2] x", body)
    assert len(rewritten(model, "const_deduplication").weights) == 2
    assert rewritten(model, "remove_redundant_ops").ops == ["Div", "Div", "Concat"]


def test_long_constants_that_differ_at_the_end_both_stay():
    model = model_of("float[1] x", f"a = Add(x, #{[1.0] * 40}) y = Mul(a, #{[1.0] * 39 + [2.0]})")
    assert len(rewritten(model, "const_deduplication").weights) == 2


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("Add(x, z)", "Add(z, x)", True),
        ("Sub(x, z)", "Sub(z, x)", False),
        ("Softmax(x)", "Softmax<axis = -1>(x)", True),
        ("Softmax(x)", "Softmax<axis = 0>(x)", False),
        ("Clip(x, #0.0)", "Clip(x, , #0.0)", False),
    ],
)
def test_redundant_ops(first, second, merged):
    model = model_of("float[2,3] x, float[2,3] z", f"a = {first} b = {second} y = Mul(a, b)")
    assert len(rewritten(model, "remove_redundant_ops").ops) == 3 - merged


def test_two_outputs_of_the_same_keep_their_names():
    graph = rewritten(model_of("float[2] x", "y = Exp(x) z = Exp(x)", "y, z"))
    assert graph.ops == ["Exp", "Identity"]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t = Where(#[False, False], x, z)", []),
        ("t = Where(#[True, False], x, z)", ["Where"]),
        ("t = Where(#True, #1.0, z)", ["Expand"]),
        ("n = Not(c) t = Where(n, x, z)", ["Where"]),
    ],
)
def test_select_optimization(body, ops):
    model = model_of("float[2] x, float[2] z, bool[2] c", f"{body} y = Relu(t)")
    assert rewritten(model, "select_optimization").ops == [*ops, "Relu"]


def test_quantising_with_another_scale_stays():
    model = model_of("uint8[4] x", "r = DequantizeLinear(x, #0.1) y = QuantizeLinear(r, #0.2)")
    assert len(rewritten(model).ops) == 2
    assert "scales" in reasons(model, "dequantize_quantize_pair_elimination")
