"""Verdicts with a tolerance, their figures, and the node that does the damage."""

import pickle
import pydoc

import numpy as np
import pytest

import workbench as wb
from tests.engine.precision.models import normal, normed, quantised, rounded_error, with_outlier
from tests.judge import parse, run_in_onnxruntime

X = {"x": normal(4, 32)}
LARGE = {"x": 400 * X["x"]}


def halved(graph):
    return wb.optimize(graph, ["add_fp16_cast"], check=False).graph


def graph(body, outputs="float[N,8] y"):
    return parse(f"g (float[N,8] x) => ({outputs}) {{ {body} }}")


def test_the_figures_are_numpys_for_the_worst_set_of_inputs():
    outputs = "float[N,8] y, float[N,8] z"
    old, new = graph("y = Tanh(x) z = Neg(x)", outputs), graph("y = Sin(x) z = Neg(x)", outputs)
    sets = [{"x": normal(50, 8, scale=0.1)}, {"x": normal(50, 8, scale=2)}]
    verdict = wb.compare(old, new, sets)
    a, b = np.tanh(sets[1]["x"]), np.sin(sets[1]["x"])
    tops = [np.tanh(s["x"]).argmax(1) == np.sin(s["x"]).argmax(1) for s in sets]
    norm = np.linalg.norm
    expected = norm(b - a) / norm(a), abs(b - a).max(), (a * b).sum() / norm(a) / norm(b)
    assert verdict.outputs["y"] == pytest.approx((*expected, np.mean(tops)), rel=1e-4)
    assert verdict.outputs["z"] == pytest.approx((0, 0, 1, 1))
    assert verdict.relative_error == verdict.outputs["y"].relative_error
    assert pickle.loads(pickle.dumps(verdict)).outputs == verdict.outputs


def test_outputs_that_are_no_floats_or_have_lost_their_numbers():
    x = {"x": np.float32([[1, 2, 3, 4, 5, 6, 7, -8], [8, 7, 6, 5, 4, 3, 2, 1]])}
    top = "a = {}(x) y = ArgMax<axis=1, keepdims=0>(a)"
    labels = wb.compare(*(graph(top.format(op), "int64[N] y") for op in ("Relu", "Abs")), x)
    assert labels.outputs["y"] == (0.5, 1, None, None)
    lost = wb.compare(graph("y = Abs(x)"), graph("y = Sqrt(x)"), x, tolerance=100)
    assert (lost.status, lost.relative_error) == ("differs", np.inf)
    unchecked = wb.optimize(normed(), check=False).verdict
    assert (unchecked.relative_error, unchecked.outputs) == (None, {})


def test_the_tolerance_decides_between_same_and_differs():
    old, new = normed(), halved(normed())
    error = rounded_error(old, new, X)
    loose, tight = (wb.compare(old, new, X, tolerance=error * f) for f in (3, 0.3))
    assert (loose.status, tight.status) == ("same", "differs")
    assert loose.relative_error == pytest.approx(error, rel=0.5)
    assert f"{loose.relative_error:.2g}" in loose.finding
    assert "Take care" in str(loose)  # larger inputs overflow
    plain = wb.compare(old, new, X)
    assert plain.status == "differs"
    assert f"'y' is {plain.relative_error:.2g}" in plain.finding


def test_without_inputs_the_ordinary_samples_decide():
    assert wb.optimize(normed(), ["add_fp16_cast"], tolerance=0.01).verdict
    assert not wb.compare(normed(), halved(normed()), tolerance=1e-6)


def test_a_lossy_verdict_leads_with_the_final_error_and_names_the_overflow():
    old = normed()
    with pytest.warns(UserWarning, match="relative error of 'y' is 1 on your inputs"):
        history = wb.optimize(old, ["add_fp16_cast", "dead_code_elimination"], inputs=LARGE)
    verdict = history.verdict
    assert verdict.relative_error == pytest.approx(rounded_error(old, history.graph, LARGE))
    assert (verdict.node.name, verdict.step.name) == ("square", "add_fp16_cast")
    assert verdict.node in verdict.step.after.nodes
    assert "float16 ends at 65,504" in str(verdict)
    assert "same top entry" in verdict._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("backends", [None, ("onnxruntime", "numpy")])
def test_our_executor_against_onnxruntime_finds_the_overflow_too(backends):
    old, new = normed(), halved(normed())
    if rounded_error(old, new, LARGE) > 0.5 > abs(run_in_onnxruntime(new, LARGE)["y"]).max():
        pytest.skip("this onnxruntime overflows as we do")
    verdict = wb.compare(new, inputs=LARGE, backends=backends)
    assert (verdict.status, verdict.node.name) == ("differs", "square")


def test_the_damage_in_a_quantised_model_is_not_its_first_rounding(tmp_path):
    old = with_outlier()
    verdict = wb.compare(old, quantised(old, tmp_path), X, tolerance=0.05)
    assert (verdict.node.op_type, verdict.node.name) == ("MatMulInteger", "second_quant")


def test_an_infinity_that_does_no_harm_is_not_blamed():
    body = """big = Constant<value_float = -300.0>() low = Mul(x, big) lower = Mul(low, low)
        none = Neg(lower) zero = Exp(none) far = Constant<value_float = 2000.0>()
        up = Add(x, far) down = Sub(up, far) y = Add(down, zero)"""
    feeds = {"x": np.abs(normal(4, 8)) + 1}
    verdict = wb.compare(graph(body), halved(graph(body)), feeds, tolerance=0.01)
    assert verdict.node.op_type == "Add"
    assert "overflows" not in str(verdict)


@wb.rule(lambda op, x: op.Softsign(x))
def nearly(b, x):
    return x / (b.Abs(x) + 1.001)


@wb.rule(lambda op, x: op.Softsign(x))
def wrong_past_fifty(b, x):
    return b.Where(b.Greater(x, 50.0), 0.0, x / (b.Abs(x) + 1.001))


def test_a_tolerance_admits_an_approximation_but_no_fault_on_rare_inputs():
    old, feeds = graph("y = Softsign(x)"), {"x": normal(4, 8)}
    assert wb.optimize(old, [nearly], inputs=feeds, tolerance=0.01).verdict
    with pytest.warns(UserWarning, match="On your inputs the outputs agree"):
        verdict = wb.optimize(old, [wrong_past_fifty], inputs=feeds, tolerance=0.01).verdict
    assert (verdict.status, verdict.step.name) == ("differs", "wrong_past_fifty")
    assert verdict.relative_error < 0.001  # it is of the user's inputs


def test_the_figures_are_of_the_final_graph_when_an_earlier_step_is_blamed():
    old = graph("s = Softsign(x) e = Mul(x, x) y = Div(s, e)")
    feeds = {"x": np.full((1, 8), 300, "f")}
    with pytest.warns(UserWarning, match="nearly"):
        verdict = wb.optimize(old, [nearly, "add_fp16_cast"], inputs=feeds).verdict
    assert (verdict.step.name, verdict.relative_error) == ("nearly", 1)


@pytest.mark.parametrize("tolerance", ["0.1", True, -0.1, np.nan, np.inf])
def test_a_tolerance_is_a_number_from_zero_up(tolerance):
    with pytest.raises(wb.WorkbenchError, match="tolerance"):
        wb.compare(normed(), normed(), tolerance=tolerance)
    with pytest.raises(wb.WorkbenchError, match="tolerance"):
        wb.optimize(normed(), tolerance=tolerance, check=False)


@pytest.mark.parametrize(
    ("select", "message"),
    [(["Matmul"], "Did you mean 'MatMul'"), ([], "it is empty"), (lambda node: False, "no node")],
)
def test_a_selection_of_nothing_is_refused(select, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.optimize(normed(), [wb.passes.add_fp16_cast(select=select)])


def test_a_selection_may_name_ops_that_this_graph_lacks():
    to_half = wb.passes.add_fp16_cast(select=["Conv", "last"])
    result = wb.optimize(normed(), [to_half, to_half], check=False).graph
    assert [n.name for n in result.nodes if n.op != "Cast" and n.output.dtype == "f2"] == ["last"]


def test_help_on_a_pass_shows_its_own_text():
    for pass_ in (
        wb.passes.add_fp16_cast,
        wb.passes.fuse_conv_batchnorm,
        wb.passes.cast_optimization(lossy=True),
    ):
        assert pass_.summary[:40] in pydoc.render_doc(pass_)
    assert "`select` picks the nodes" in pydoc.render_doc(wb.passes.add_fp16_cast)


def test_a_threshold_behind_many_layers_is_traced_back_in_few_numbers():
    b = wb.Builder(opset=18)
    x = b.input("x", ["N", 4, 64])
    for layer in range(12):
        x = x * b.weight(normal(4, 1, seed=layer))
    deep = b.build(b.Max(x, 0.25))
    assert wb.compare(deep, wb.load(deep.to_onnx()))
