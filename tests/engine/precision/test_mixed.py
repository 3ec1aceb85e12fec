import pickle

import numpy as np
import pytest

import workbench as wb
from tests.engine.precision.models import dense, masked, normal, normed, rotary, rounded_error
from tests.judge import assert_valid, parse, run_in_onnxruntime

X = {"x": normal(4, 32)}


def converted(graph, feeds, **options):
    history = wb.mixed_precision(graph, feeds, **options)
    assert_valid(history.graph)
    assert history.verdict.status == "same"
    wide = [n for n in history.graph.nodes if n.output.dtype == np.float32]
    assert {n for n in wide if n.op not in ("Cast", "Constant")} <= history.kept.keys()
    return history


def reasons(history):
    return {node.name: reason for node, reason in history.kept.items()}


def size(graph):
    return graph.to_onnx().ByteSize()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.05)])
def test_a_plain_model_is_halved_between_two_casts(dtype, tolerance):
    b = wb.Builder(opset=18)
    hidden = b.Relu(dense(b, b.input("x", ["N", 32]), "first", 128))
    tied = b.weight(normal(64, 128, scale=0.1))
    graph = b.build({"y": hidden @ b.Transpose(tied), "top": b.ArgMax(hidden, axis=0)})
    history = converted(graph, {"x": np.eye(32, dtype="f")[:2]}, dtype=dtype, tolerance=tolerance)
    assert not history.kept
    assert history.graph.ops.count("Cast") == 2
    assert {weight.dtype.name for weight in history.graph.weights} == {dtype}
    assert size(history.graph) < 0.52 * size(graph)
    assert "first" in {node.name for node in history.graph.nodes}


def test_what_overflows_stays_float32_and_says_how_far_it_goes():
    graph = parse("g (float[2] x) => (float[2] y) { e = Exp(x) y = Log(e) }")
    feeds = {"x": np.float32([1, 16.38])}
    history = converted(graph, feeds)
    assert "reaches 1.3e7; float16 ends at 65,504" in history.kept.values()
    assert "Exp 'e' reaches 1.3e7" in repr(history)
    assert "reaches 1.3e7" in history._repr_mimebundle_()["text/html"]
    assert len(pickle.loads(pickle.dumps(history)).kept) == 2


def test_a_value_near_the_end_of_the_range_gets_room():
    b = wb.Builder(opset=18)
    graph = b.build({"y": dense(b, b.input("x", ["N", 32]), "scale") * 1e4 * 1e-4})
    history = converted(graph, X)
    assert "too little room" in " ".join(history.kept.values())
    assert rounded_error(graph, history.graph, {"x": 3 * X["x"]}) < 0.01


@pytest.mark.parametrize("scale", [1000, 1e-3, 0.0])
def test_a_norm_bears_inputs_of_another_size(scale):
    graph = normed(epsilon=1e-12)
    history = converted(graph, X)
    assert "sum of squares" in reasons(history)["square"]
    assert {"first", "last"}.isdisjoint(reasons(history))
    feeds = {"x": np.concatenate([scale * X["x"], X["x"]])}
    assert rounded_error(graph, history.graph, feeds) < 0.01


@pytest.mark.parametrize("with_where", [False, True])
def test_a_mask_bears_padding_that_the_samples_lacked(with_where):
    graph, x = masked(with_where), normal(6, 32, scale=0.5)
    history = converted(graph, {"x": x, "mask": np.ones((6, 6), np.int64)})
    assert "softmax" not in reasons(history)
    mask = np.tri(6, k=-2, dtype=np.int64)  # its first two rows are masked throughout
    assert rounded_error(graph, history.graph, {"x": x, "mask": mask}) < 0.01


def test_a_mask_that_float32_can_see_through_is_left_as_it_is():
    text = """g (float[2,3] x, float[2,3] hide) => (float[2,3] y) <float low = {-100000}> {
        mask = Mul(hide, low) scores = Add(x, mask) y = Softmax(scores) }"""
    graph, x = parse(text), normal(2, 3)
    history = converted(graph, {"x": x, "hide": np.zeros((2, 3), "f")})
    assert rounded_error(graph, history.graph, {"x": x, "hide": np.ones((2, 3), "f")}) < 0.01


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_angles_stay_exact_far_beyond_the_positions_that_were_seen(dtype):
    graph, x = rotary(dtype), normal(4, 128)
    early, late = (
        {"x": x, "positions": np.arange(n, n + 4, dtype=dtype)[:, None]} for n in (0, 5001)
    )
    history = converted(graph, early)
    assert "out" not in reasons(history)
    assert rounded_error(graph, history.graph, late) < 0.01
    everything = wb.optimize(graph, ["add_fp16_cast"], check=False).graph
    assert rounded_error(graph, everything, late) > 0.1


def test_the_search_finds_a_cancellation_and_keeps_little_else():
    b = wb.Builder(opset=18)
    x = b.input("x", ["N", 32])
    for layer in range(12):
        x = b.Tanh(dense(b, x, f"layer{layer}", seed=layer))
        if layer == 7:
            x = b.Sub(b.Add(x, 900.0, name="up"), 900.0, name="down")
    graph = b.build({"y": x})
    history = converted(graph, X)
    assert reasons(history).keys() == {"up", "down"}
    assert "makes the error" in reasons(history)["up"]
    assert rounded_error(graph, history.graph, {"x": normal(9, 32)}) < 0.01


def test_a_weight_whose_last_digits_matter_alone_stays_float32():
    b = wb.Builder(opset=18)
    x = dense(b, b.input("x", ["N", 32]), "first", 128)
    shifted = x + b.weight(normal(128) + 500, "offsets") - 500.0
    graph = b.build({"y": dense(b, shifted, "last", 128)})
    history = converted(graph, X)
    large = [w for w in history.graph.weights if w.dtype == np.float32 and w.array.size > 1]
    assert [weight.name for weight in large] == ["offsets"]
    assert rounded_error(graph, history.graph, {"x": normal(9, 32)}) < 0.01


def test_a_tolerance_of_zero_leaves_the_numbers_alone():
    graph = normed()
    history = converted(graph, X, tolerance=0)
    assert np.array_equal(
        run_in_onnxruntime(history.graph, X)["y"], run_in_onnxruntime(graph, X)["y"]
    )


def test_a_body_is_converted_where_the_inputs_reach_it():
    b = wb.Builder(opset=18)
    x, flag = b.input("x", ["N", 32]), b.input("flag", [], "bool")
    outer = b.weight(normal(32, 32), "outer")
    then, other = b.subgraph("then"), b.subgraph("else")
    then.output(then.MatMul(x, outer, name="taken"))
    other.output(other.Exp(x * 20.0, name="untaken"))
    graph = b.build({"y": b.If(flag, then_branch=then, else_branch=other)})
    history = converted(graph, {**X, "flag": np.array(True)})
    assert reasons(history)["untaken"] == "is not reached by the inputs"
    assert "taken" not in reasons(history)
    assert size(history.graph) < 0.7 * size(graph)
    for taken in (True, False):
        assert rounded_error(graph, history.graph, {**X, "flag": np.array(taken)}) < 0.01


@pytest.mark.parametrize("name", ["mlp", "conv_net", "transformer_block", "rnn", "needless_work"])
def test_the_examples_convert_without_inputs(name):
    history = converted(getattr(wb.examples, name)(), None)
    assert "No inputs were given" in str(history.verdict)
    assert 0 < history.verdict.relative_error < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "float16.*bfloat16.*int8"),
        ({"tolerance": None}, "a number such as"),
        ({"tolerance": -1}, "from 0 up"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.mixed_precision(normed(), X, **options)


def test_inputs_that_the_model_cannot_run_are_refused_with_the_node():
    graph = parse("g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { y = Gather(t, i) }")
    with pytest.raises(wb.WorkbenchError, match="Gather"):
        wb.mixed_precision(graph, {"i": [7]})
