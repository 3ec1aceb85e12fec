"""Which axes of one name are one size, and that the passes assume no more than that."""

import itertools
import pickle
from contextlib import suppress

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from tests.versions import needs
from workbench.engine.shapes.constraints import has_split_names, separate_sizes

INPUTS = "float[S,2] a, float[S,2] b, bool c = {1}"
GAP = "sa = Shape(a)  sb = Shape(b)  gap = Sub(sa, sb)"
ADD = '<domain: "local", opset_import: ["": 18]> Plus (p, q) => (r) { r = Add(p, q) }'


def branches(first, second):
    return (
        f"y = If(c)<then_branch = t () => (float[?,?] p) {{ p = {first} }},"
        f"else_branch = e () => (float[?,?] q) {{ q = {second} }}>"
    )


TIED = {
    "a broadcast": "y = Add(a, b)",
    "a broadcast further on": "p = Relu(a)  q = Concat<axis = 1>(b, b)  r = ReduceSum(q, #[1])"
    " y = Mul(p, r)",
    "the other axes of a Concat": "y = Concat<axis = 1>(a, b)",
    "the inner axes of a product": "t = Transpose(a)  y = MatMul(t, b)",
    "a letter of an Einsum": 'y = Einsum<equation = "ij,ik->jk">(a, b)',
    "both branches": branches("Add(a, b)", "Sub(a, b)"),
    "a function": "y = local.Plus(a, b)",
}
LOOSE = {
    "nothing": "y = Relu(a)",
    "the joined axis of a Concat": "y = Concat<axis = 0>(a, b)",
    "the outer axes of a product": "t = Transpose(b)  y = MatMul(a, t)",
    "a reduced axis": "r = ReduceSum(a, #[0])  y = Add(r, b)",
    "a slice to the other's length": "n = Shape<end = 1>(b)  s = Slice(a, #[0], n)  y = Add(s, b)",
    "an Expand": "s = Shape(b)  y = Expand(a, s)",
    "sums that are equal anyway": "p = Concat<axis = 0>(a, b)  q = Concat<axis = 0>(b, a)"
    " y = Add(p, q)",
    "one branch": branches("Relu(a)", "Sub(a, b)"),
    "a dead node": "unused = Add(a, b)  y = Relu(a)",
    "a loop that may not turn": """y = Loop(#0, c, a) <body = l (int64 i, bool go, float[?,?] x)
        => (bool more, float[?,?] z) { more = Identity(go)  z = Add(a, b) }>""",
}


def two_inputs(body):
    return model_of(INPUTS, f"{body}  {GAP}", "float[?,?] y, int64[2] gap", functions=ADD)


def feeds(rows_a, rows_b):
    rng = np.random.default_rng(0)
    return {"a": rng.random((rows_a, 2), "f"), "b": rng.random((rows_b, 2), "f")}


def runs(model, all_feeds):
    """The feeds that onnxruntime runs the model on, with its outputs."""
    for one in all_feeds:
        with suppress(Exception):
            yield one, run_in_onnxruntime(model, one)


@pytest.mark.parametrize("body", TIED.values(), ids=TIED)
def test_axes_that_an_op_ties_are_one_size(body):
    model = two_inputs(body)
    assert [len(x["b"]) for x, _ in runs(model, [feeds(3, 3), feeds(3, 5)])] == [3]
    assert not has_split_names(wb.load(model))
    gap = wb.optimize(model, check=False).graph.outputs[1]
    assert gap.type.data == (0, 0)


@pytest.mark.parametrize("body", LOOSE.values(), ids=LOOSE)
def test_other_axes_of_one_name_may_differ(body):
    model = two_inputs(body)
    assert has_split_names(wb.load(model))
    result = wb.optimize(model, check=False).graph
    found = list(runs(model, itertools.starmap(feeds, itertools.permutations((1, 3, 5), 2))))
    assert found
    for given, expected in found:
        assert_same_outputs(run_in_onnxruntime(result, given), expected)


def test_two_axes_of_one_input_may_differ():
    model = model_of("float[S,S] x", "t = Transpose(x)  s = Shape(t)  y = Reshape(x, s)")
    x = np.arange(6, dtype="f").reshape(2, 3)
    result = wb.optimize(model, check=False).graph
    np.testing.assert_array_equal(run_in_onnxruntime(result, {"x": x})["y"], x.reshape(3, 2))


def test_axes_of_two_names_that_meet_in_a_broadcast_may_differ():
    model = model_of("float[S,2] a, float[T,2] b", f"y = Add(a, b)  {GAP}", "y, gap")
    result = wb.optimize(model, check=False).graph
    assert run_in_onnxruntime(result, feeds(3, 1))["gap"].tolist() == [2, 0]


@needs(onnx="1.22")  # for a quoted size
def test_a_name_is_not_read_as_a_formula():
    model = model_of('float[S,2] a, float["S + 1",2] b', GAP, "gap")
    result = wb.optimize(model, check=False).graph
    assert run_in_onnxruntime(result, feeds(2, 6))["gap"].tolist() == [-4, 0]


def test_attention_fuses_with_a_mask_that_is_reshaped_to_the_batch_of_another_input():
    body = """n = Shape<end = 1>(q)  s = Concat<axis = 0>(n, #[1, 1, -1])  m = Reshape(mask, s)
        t = Transpose<perm = [0,1,3,2]>(q)  p = MatMul(q, t)  z = Add(p, m)  w = Softmax(z)
        y = MatMul(w, q)"""
    model = model_of("float[N,2,S,4] q, float[N,S] mask", body, "float[?,?,?,?] y", opset=24)
    result = wb.optimize(model, check=False).graph
    assert "Attention" in result.ops
    rng = np.random.default_rng(0)
    given = {"q": rng.random((2, 2, 3, 4), "f"), "mask": rng.random((2, 3), "f")}
    assert_same_outputs(run_in_onnxruntime(result, given), run_in_onnxruntime(model, given))


def test_a_graph_with_one_size_for_each_name_is_left_as_it_is():
    graph = wb.load(two_inputs(TIED["a broadcast"]))
    assert separate_sizes(graph) is graph
    loose = wb.load(two_inputs(LOOSE["nothing"]))
    assert wb.optimize(loose, ["fuse_softmax"], check=False).graph is loose


def test_names_are_kept_in_files_and_on_the_screen(tmp_path):
    body = "i = Identity(b)  y = Relu(i)  z = Concat<axis = 0>(a, y)"
    history = wb.optimize(model_of(INPUTS, body, "float[S,2] y, float[T,2] z"), check=False)
    assert history.steps
    history.graph.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    assert_valid(saved)
    declared = (*saved.graph.input[:2], *saved.graph.output)
    assert [v.type.tensor_type.shape.dim[0].dim_param for v in declared] == ["S", "S", "S", "T"]
    for graph in (history.graph, pickle.loads(pickle.dumps(history.graph))):
        assert [value.shape for value in graph.inputs[:2]] == [("S", 2)] * 2
        assert "#" not in f"{graph!r} {graph.inputs} {graph.outputs} {graph.to_onnx()}"
        assert has_split_names(graph)


def test_a_named_size_is_fixed_in_every_input():
    fix = wb.passes.fix_input_shapes(shapes={"S": 3})
    graph = wb.optimize(two_inputs(LOOSE["nothing"]), [fix], check=False).graph
    assert [value.shape for value in graph.inputs[:2]] == [(3, 2)] * 2


def test_an_explanation_says_which_names_stand_for_several_sizes():
    model = model_of(INPUTS, "m = Mul(a, #1.3)  r = Max(m, a)  y = Concat<axis = 0>(r, b)")
    assert "Axes named 'S' may differ" in repr(wb.explain(model, "fuse_leaky_relu"))


@pytest.mark.parametrize(("number", "known"), [(2.0, (2,)), (2.5, None), (1e30, None)])
def test_a_whole_float_is_followed_through_a_cast(number, known):
    graph = wb.load(model_of("float[2] x", f"y = Cast<to = 7>(#{number})"))
    assert graph.outputs[0].type.data == known
