import itertools

import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, model_of, reasons, rewritten
from tests.judge import assert_valid, run_in_onnxruntime

LOSSY = wb.passes.cast_optimization(lossy=True)
DTYPES = ["bool", "uint8", "int8", "int32", "uint32", "int64", "float16", "float32", "float64"]
FEEDS = {"x": np.float32([1.5, 2.25, 7.75])}


def outline(graph):
    nodes = (node for node in graph.nodes if node.op != "Constant")
    return [str(node.output.dtype) if node.op == "Cast" else node.op_type for node in nodes]


def cast_chain():
    b = wb.Builder()
    x = b.input("x", [3])
    for dtype in ("float16", "float16", "int32", "int64", "float32", "float16"):
        x = b.Cast(x, to=dtype)
    return b.build(b.Square(x))


def cast_fan():
    b = wb.Builder()
    whole = b.Cast(b.input("x", [3]), to="int32")
    return b.build(*(op(b.Cast(whole, to="float16")) for op in (b.Square, b.Relu, b.Log)))


def test_a_chain_keeps_the_casts_that_round():
    graph = rewritten(cast_chain(), "cast_optimization")
    assert outline(graph) == ["float16", "int32", "float16", "Square"]


def test_a_lossy_chain_loses_its_truncation_and_the_verdict_says_so():
    with pytest.warns(UserWarning, match="cast_optimization"):
        history = wb.optimize(cast_chain(), [LOSSY], inputs=FEEDS)
    assert outline(history.graph) == ["float16", "Square"]
    assert (LOSSY.kind, history.verdict.status) == ("lossy", "differs")
    (result,) = run_in_onnxruntime(history.graph, FEEDS).values()
    np.testing.assert_allclose(result, FEEDS["x"] ** 2, rtol=1e-3)


def test_three_casts_of_one_value_become_one():
    ops = ["float16", "Square", "Relu", "Log"]
    assert outline(rewritten(cast_fan(), "cast_optimization")) == ["int32", *ops]
    assert outline(wb.optimize(cast_fan(), [LOSSY], check=False).graph) == ops


def numpy_casts(x, *dtypes):
    """The result, and where it is defined: a float outside an integer's range has no cast."""
    defined = np.ones(x.shape, bool)
    for dtype in map(np.dtype, dtypes):
        if x.dtype.kind == "f" and dtype.kind in "iu":
            wide = x.astype(np.float64)
            defined &= (np.iinfo(dtype).min <= wide) & (wide <= np.iinfo(dtype).max)
        x = x.astype(dtype)
    return x, defined


@pytest.mark.parametrize("first", DTYPES)
@np.errstate(all="ignore")
def test_no_pair_of_casts_is_merged_wrongly(first):
    numbers = np.array([0, 1, -1, 0.5, 2.7, 127, 255, 300, 2049, 70_000, 2**24 + 1, 2**31 - 200])
    x = (numbers if "float" in first else numbers.astype(np.int64)).astype(first)
    b, pairs = wb.Builder(), list(itertools.product(DTYPES, repeat=2))
    given = b.input("x", x.shape, dtype=first)
    graph = b.build(*(b.Cast(b.Cast(given, to=middle), to=last) for middle, last in pairs))
    history = wb.optimize(graph, ["cast_optimization"], check=False)
    assert len(history.graph.ops) < len(graph.ops)
    for pair, actual in zip(pairs, history.graph.run({"x": x}).values(), strict=True):
        expected, defined = numpy_casts(x, *pair)
        np.testing.assert_array_equal(actual[defined], expected[defined], str(pair), strict=True)


def test_explain_says_what_a_cast_loses():
    model = model_of("float[2] x", "t = Cast<to = 10>(x) y = Cast<to = 1>(t)")
    assert "float16 cannot hold every float32" in reasons(model, "cast_optimization")


def test_casts_and_transposes_that_feed_outputs_go_last():
    body = "a = Cast<to = 10>(x) y = Cast<to = 1>(a) t = Transpose(a) z = Transpose(t)"
    graph = rewritten(model_of("float[2,3] x", body, "y, z"), "topological_reorder")
    assert graph.ops == ["Cast", "Transpose", "Transpose", "Cast"]


def test_a_transpose_moves_down_to_the_branches_that_read_it():
    b = wb.Builder()
    square = b.Square(b.Cast(b.input("x", [1, 1], dtype="float16"), to="float32"))
    t = b.Transpose(square, perm=[1, 0])
    condition = b.Squeeze(b.Equal(b.Squeeze(square), 1.0))
    chosen = b.If(condition, then_branch=lambda: b.Relu(t), else_branch=lambda: b.Neg(t))
    graph = rewritten(b.build(b.Cast(chosen + 1.0, to="float16")), "topological_reorder")
    assert " ".join(graph.ops) == "Cast Square Squeeze Equal Squeeze Transpose If Add Cast"


def test_float16_around_one_op():
    b = wb.Builder()
    graph = wb.optimize(b.build(b.Square(b.input("x", [3]))), ["add_fp16_cast"], check=False).graph
    assert outline(graph) == ["float16", "Square", "float32"]
    assert [sum(n.output in other.inputs for other in graph.nodes) for n in graph.nodes] == [
        1,
        1,
        0,
    ]
    assert_valid(graph)
    (result,) = run_in_onnxruntime(graph, FEEDS).values()
    np.testing.assert_allclose(result, FEEDS["x"] ** 2, rtol=1e-3)


@pytest.mark.parametrize(
    ("select", "ops"),
    [
        (None, ["float16", "Relu", "Mul", "float32", "Add"]),  # 1e9 is beyond float16
        (["Mul"], ["Relu", "float16", "Mul", "float32", "Add"]),
        (lambda node: node.op_type == "Relu", ["float16", "Relu", "float32", "Mul", "Add"]),
    ],
)
def test_float16_for_chosen_ops(select, ops):
    model = model_of("float[3] x", "a = Relu(x) c = Mul(a, #2.0) y = Add(c, #1e9)")
    graph = wb.optimize(model, [wb.passes.add_fp16_cast(select=select)], check=False).graph
    assert outline(graph) == ops
    assert_equivalent(graph, model)
