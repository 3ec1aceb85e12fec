import re

import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, assert_valid, parse, run_in_onnxruntime
from tests.versions import require
from workbench.engine.editing.step import steps_of

X, Y = np.float32([[1, 2], [3, -1], [0, 2]]), np.float32([1, 0, 2])
W, BIAS = np.float32([0.5, -1]), np.float32(0.25)
FEEDS = {"x": X, "y": Y}


def regression():
    b = wb.Builder()
    x, y = b.input("x", ["N", 2]), b.input("y", ["N"])
    error = x @ b.weight(W, "w") + b.weight(BIAS, "bias") - y
    b.weight(np.float32([7]), "unused")
    return b.build(b.Mul(b.ReduceSum(error**2, keepdims=0), 0.5, name="loss"))


def by_hand():
    error = X @ W + BIAS - Y
    return {
        "loss": np.array(0.5 * np.sum(error**2), np.float32),
        "w.grad": X.T @ error,
        "bias.grad": np.array(error.sum()),
        "unused.grad": np.float32([0]),
    }


def test_the_outputs_are_the_loss_then_a_gradient_per_float_weight():
    backward = wb.grad(regression(), "loss")
    assert_valid(backward)
    assert_same_outputs(run_in_onnxruntime(backward, FEEDS), by_hand())


def test_the_backward_graph_can_be_optimised():
    history = wb.optimize(wb.grad(regression(), "loss"))
    assert history.verdict.status == "same"
    assert_same_outputs(run_in_onnxruntime(history.graph, FEEDS), by_hand())


def test_wrt_takes_inputs_in_any_order_and_twice():
    found = list(wb.grad(regression(), "loss", ["y", "w", "y"]).run(FEEDS).values())
    error = X @ W + BIAS - Y
    for got, expected in zip(found[1:], [-error, X.T @ error, -error], strict=True):
        np.testing.assert_allclose(got, expected)


def test_each_rule_is_a_step_and_its_nodes_are_marked():
    forward = regression()
    backward = wb.grad(forward, "loss", "w")
    steps = steps_of(backward)
    assert steps[0].before.ops == forward.ops
    assert steps[-1].after.ops == backward.ops
    assert any("dW = xᵀ·g" in step.reason for step in steps)
    old = {node.id for node in forward.nodes}
    for node in backward.nodes:
        assert node.annotations == ({} if node.id in old else {"phase": "backward"})


def test_a_size_that_is_1_only_at_run_time_is_summed_over():
    graph = parse("g (float[A] x, float[B] z) => (float s) { m = Mul(x, z) s = ReduceSum<keepdims=0>(m) }")  # fmt: skip  # noqa: E501
    backward = wb.grad(graph, "s", "x")
    for x, expected in (([2], [6]), ([2, 2, 2], [1, 2, 3])):
        feeds = {"x": np.float32(x), "z": np.float32([1, 2, 3])}
        assert run_in_onnxruntime(backward, feeds)["x.grad"].tolist() == expected


def test_an_old_opset_is_upgraded_first():
    text = "g (float[2] x) => (float s) { m = Mul(x, x) s = ReduceSum<keepdims=0>(m) }"
    backward = wb.grad(parse(text, opset=9), "s", "x")
    assert run_in_onnxruntime(backward, {"x": np.float32([1, 2])})["x.grad"].tolist() == [2, 4]


def test_gradients_go_through_a_users_function():
    @wb.function
    def Cube(b, x):
        return x * x * x

    b = wb.Builder()
    x = b.input("x", [2])
    loss = b.ReduceSum(Cube(b, x), keepdims=0)
    assert wb.grad(b.build(loss), loss, x).run({"x": [1, 2]})["x.grad"].tolist() == [3, 12]


def test_an_op_with_no_rule_is_refused_by_name_only_when_it_is_in_the_way():
    b = wb.Builder()
    x, w = b.input("x", [2, 2]), b.weight(np.float32(3), "w")
    loss = b.Det(x, name="volume") * w
    graph = b.build(loss)
    with pytest.raises(wb.WorkbenchError, match="Det 'volume'"):
        wb.grad(graph, loss, x)
    assert wb.grad(graph, loss).run({"x": [[2, 0], [0, 4]]})["w.grad"] == pytest.approx(8)


@pytest.mark.parametrize(
    ("loss", "wrt", "message"),
    [
        ("los", None, "Did you mean 'loss'"),
        ("x", None, "single float.*Reduce it"),
        ("loss", ["biass"], "Did you mean 'bias'"),
        ("loss", [], "nothing to differentiate"),
    ],
)
def test_mistakes_are_named(loss, wrt, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.grad(regression(), loss, wrt)


@pytest.mark.parametrize("op", ["Softsign", "MeanVarianceNormalization"])
def test_an_op_whose_body_would_not_serve_has_a_rule(op):
    if op == "MeanVarianceNormalization":
        require(onnx="1.24")  # to run it in float64
    x, way = np.random.default_rng(0).normal(size=(2, 2, 3, 4, 5))
    b = wb.Builder(opset=13)
    loss = b.ReduceSum(b.Sin(getattr(b, op)(b.input("x", x.shape, "float64"))), keepdims=0)
    graph = b.build(loss)
    above, below = (graph.run({"x": x + step * way})[loss.name] for step in (1e-6, -1e-6))
    found = wb.grad(graph, loss, "x").run({"x": x})["x.grad"]
    np.testing.assert_allclose((found * way).sum(), (above - below) / 2e-6, rtol=1e-5)


def scanned(b, x, w):
    return b.Scan(w, x, body=lambda h, row: (b.Tanh(h * w + row),) * 2, num_scan_inputs=1)[1]


def scanned_backwards(b, x, w):
    return b.Scan(x.T, body=lambda row: row * w, scan_input_axes=[1], scan_input_directions=[1])


def looped(b, x, w):
    return b.Loop(70, True, x, body=lambda i, going, h: (going, b.Tanh(h * 0.5 + w)))


def iterated(b, x, w):
    return b.iterate(lambda row, h: b.Tanh(h * w + row), b.sliced(x), b.carried(x[:1]))


def branched(condition):
    return lambda b, x, w: b.If(
        condition(b, x), then_branch=lambda: x * w * w, else_branch=lambda: x + w
    )


@pytest.mark.parametrize(
    "build",
    [
        scanned,
        scanned_backwards,
        looped,
        iterated,
        branched(lambda b, x: True),
        branched(lambda b, x: b.Size(x) > 9),
    ],
)
def test_the_advice_for_control_flow_leads_to_the_gradient(build):
    b = wb.Builder()
    y = build(b, b.input("x", X.shape), b.input("w", W.shape))
    graph = b.build(b.ReduceSum(b.Sin(y), keepdims=0, name="loss"))
    with pytest.raises(wb.WorkbenchError, match="has no rule") as refusal:
        wb.grad(graph, "loss", "w")
    flat = eval(re.search(r"wb\.optimize\(.*\)\.graph", str(refusal.value))[0])
    found = wb.grad(flat, "loss", "w").run({"x": X, "w": W})["w.grad"]

    def loss(w):
        return run_in_onnxruntime(graph, {"x": X, "w": np.float32(w)})["loss"]

    expected = [(loss(W + step) - loss(W - step)) / 2e-3 for step in np.eye(2) * 1e-3]
    np.testing.assert_allclose(found, expected, atol=2e-3)
