"""What a verdict admits to: a second judge, failed samples, noise, and the sizes tried."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse, run_in_onnxruntime
from tests.versions import needs
from workbench.engine.executor import binding, onnxruntime_backend
from workbench.engine.executor.kernels import table


def optimize_with_warning(*given, **named):
    with pytest.warns(UserWarning, match=r"\w") as caught:
        history = wb.optimize(*given, **named)
    return history.verdict, str(caught[0].message)


@pytest.fixture
def wrong_cosine(monkeypatch):
    monkeypatch.setitem(table.KERNELS, "Cos", table.KERNELS["Sin"])
    binding._bind_once.cache_clear()
    yield parse("g (float[2] x) => (float[2] y) <float[2] k = {1, 2}> { c = Cos(k) y = Add(x, c) }")
    binding._bind_once.cache_clear()


@needs(onnxruntime="1.32")
def test_a_wrong_kernel_cannot_agree_with_itself(wrong_cosine):
    verdict, _ = optimize_with_warning(wrong_cosine)
    assert (verdict.status, verdict.step.name) == ("differs", "const_elimination")
    assert "in onnxruntime" in verdict.finding


@needs(onnxruntime="1.32")
def test_onnxruntime_reads_the_large_weights_that_it_is_lent(wrong_cosine):
    b = wb.Builder(opset=18)
    x, table = b.input("x", [1 << 15]), b.weight(np.linspace(0, 1, 1 << 15, dtype="float32"))
    assert "onnxruntime agrees" in str(wb.optimize(b.build(b.Neg(b.Neg(x)) * table)).verdict)
    verdict, _ = optimize_with_warning(b.build(x + b.Cos(table)))
    assert (verdict.status, verdict.step.name) == ("differs", "const_elimination")


def test_without_onnxruntime_the_verdict_does_not_claim_it(monkeypatch):
    graph = parse("g (float[2] x) => (float[2] y) { a = Neg(x) y = Neg(a) }")
    assert "onnxruntime agrees" in str(wb.optimize(graph).verdict)
    monkeypatch.setattr(onnxruntime_backend, "is_installed", lambda: False)
    verdict = wb.optimize(graph).verdict
    assert verdict and "onnxruntime" not in str(verdict)


@wb.rule(lambda op, x: op.Relu(x))
def in_bfloat16_and_back(b, x):
    return b.Max(x, 0.0) + b.Cast(b.Atan(b.Cast(x * 0.0, to="bfloat16")), to="float32")


@needs(onnxruntime="1.32")
def test_a_pass_whose_result_onnxruntime_cannot_run_is_blamed():
    graph = parse("g (float[2] x) => (float[2] y) { a = Relu(x) n = Neg(a) y = Neg(n) }", 22)
    once = wb.optimize(graph, [in_bfloat16_and_back], check=False).graph
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        run_in_onnxruntime(once, {"x": np.ones(2, "f")})
    verdict, warning = optimize_with_warning(graph, [in_bfloat16_and_back, "remove_redundant_ops"])
    assert (verdict.status, verdict.step.name) == ("differs", "in_bfloat16_and_back")
    assert "cannot load Atan" in warning
    assert wb.compare(graph, once).status == "unchecked"


def test_what_only_an_outdated_onnxruntime_objects_to_is_a_doubt(wrong_cosine, monkeypatch):
    monkeypatch.setattr(onnxruntime_backend, "is_outdated", lambda: True)
    relu = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 22)
    for graph, pass_, name in [
        (wrong_cosine, "const_elimination", "const_elimination"),
        (relu, in_bfloat16_and_back, "in_bfloat16_and_back"),
    ]:
        verdict, warning = optimize_with_warning(graph, [pass_])
        assert (verdict.status, verdict.step.name) == ("unchecked", name)
        assert "upgrade it" in warning


def test_random_draws_are_the_same_in_onnxruntime():
    graph = parse("""g (float[N] x) => (float[N] y) {
        r = RandomNormalLike(x) a = Neg(r) n = Neg(a) y = Add(x, n) }""")
    assert "onnxruntime agrees" in str(wb.optimize(graph).verdict)


LOOKUP = """g (int64[N] i) => (float[N] y) <float[3] t = {1, 2, 3}> {
    v = Gather(t, i) a = Neg(v) y = Neg(a) }"""


@pytest.mark.parametrize("inputs", [{"i": [7]}, [{"i": [1]}, {"i": [7]}]])
def test_it_is_never_the_same_if_given_inputs_did_not_run(inputs):
    verdict = wb.optimize(parse(LOOKUP), inputs=inputs).verdict
    assert verdict.status == "unchecked"
    assert "your inputs" in verdict.finding and "out of bounds" in verdict.finding


def test_the_sentence_gives_the_sizes_tried():
    assert "(N 1 to 300)" in wb.optimize(parse(LOOKUP)).verdict.finding


def test_an_output_that_is_all_rounding_noise_is_named_and_set_aside():
    def graph(zero):
        return parse(f"""g (float[N,64] x) => (float[N,64] y, float[N,1] z)
            <int64[1] axes = {{1}}, float k = {{1.7}}> {{
            y = Tanh(x) m = ReduceMean(x, axes) c = Sub(x, m) {zero} }}""")

    first = graph("s = ReduceSum(c, axes) z = Mul(s, k)")
    verdict = wb.compare(first, graph("s = Mul(c, k) z = ReduceSum(s, axes)"))
    assert verdict.status == "same"
    assert "'z' was nothing but rounding error" in str(verdict)


def test_axes_of_one_name_are_tried_at_two_sizes():
    def graph(source):
        return parse(f"""g (float[S] a, float[S] b) => (float[M] y, int64[1] n) {{
            y = Concat<axis = 0>(a, b) n = Shape({source}) }}""")

    verdict = wb.compare(graph("a"), graph("b"))
    assert verdict.status == "differs"
    assert len(verdict.inputs["a"]) != len(verdict.inputs["b"])
