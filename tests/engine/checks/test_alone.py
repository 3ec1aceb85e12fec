"""Each rewrite is tried alone: what that catches, and what must raise no alarm."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse, run_in_onnxruntime
from workbench.engine.checks import local
from workbench.engine.checks.single_steps import StepChecker

pytestmark = pytest.mark.filterwarnings("ignore:The (outputs|graphs) differ")


@wb.rule(lambda op, x: op.Softsign(x))
def wrong_in_a_window(b, x):
    inside = b.And(b.Greater(x, 2.99), b.Less(x, 3.0))
    return b.Where(inside, 0.0, x / (b.Abs(x) + 1.0))


@wb.rule(lambda op, x: op.Abs(x))
def drop_abs(b, x):
    return x


def deep(before=lambda b, y: y, op="Softsign", tokens=False):
    b, rng = wb.Builder(), np.random.default_rng(0)

    def layer(y):
        return b.MatMul(y, b.weight(rng.normal(0, 0.3, (8, 8)).astype("f")))

    if tokens:
        table = b.weight(rng.normal(0, 0.1, (50, 8)).astype("f"))
        y = b.Gather(table, b.input("ids", ["N"], "int64"))
    else:
        y = b.input("x", ["N", 8])
    for _ in range(3):
        y = layer(b.Elu(y))
    y = getattr(b, op)(before(b, y))
    for _ in range(3):
        y = layer(b.Elu(y))
    return b.build(y)


def test_a_window_deep_in_a_network_is_blamed_with_inputs_that_show_it():
    history = wb.optimize(deep(), ["noop_elimination", wrong_in_a_window])
    verdict = history.verdict
    assert (verdict.status, verdict.step.name) == ("differs", "wrong_in_a_window")
    old, new = (run_in_onnxruntime(g, verdict.inputs) for g in (history.original, history.graph))
    assert not np.allclose(*old.values(), *new.values(), atol=1e-4)


def test_a_window_that_no_known_input_reaches_is_reported_as_that():
    def normalised(b, y):
        return b.LayerNormalization(y, b.weight(np.full(8, 1.08, "f")))

    verdict = wb.optimize(deep(normalised, tokens=True), [wrong_in_a_window]).verdict
    assert (verdict.status, verdict.inputs) == ("differs", None)
    assert verdict.node in verdict.step.added
    assert "No input of the whole graph is known" in str(verdict)


def test_the_verdict_on_one_step_sees_the_window_too():
    step = wb.optimize(deep(), [wrong_in_a_window], check=False).steps[0]
    assert StepChecker().check(step).status == "differs"


@pytest.mark.parametrize(
    "before",
    [
        lambda b, y: b.Sigmoid(y),
        lambda b, y: b.Tanh(y) * 2.5,
        lambda b, y: b.Clip(y, -1.0, 2.5),
        lambda b, y: b.Floor(y),
        lambda b, y: b.Transpose(b.Transpose(b.Softmax(y)) + 1.0),
    ],
)
def test_a_window_that_the_graph_rules_out_raises_no_alarm(before):
    history = wb.optimize(deep(before), [wrong_in_a_window])
    assert (len(history.steps), history.verdict.status) == (1, "same")
    assert wb.compare(history.original, history.graph).status == "same"


@pytest.mark.parametrize(
    "before", [lambda b, y: b.Relu(y), lambda b, y: y * y, lambda b, y: b.Exp(b.Tanh(y))]
)
def test_a_rule_may_rely_on_the_sign_of_its_input(before):
    history = wb.optimize(deep(before, "Abs"), [drop_abs])
    assert (len(history.steps), history.verdict.status) == (1, "same")


def branching(test, then):
    return parse(f"""g (float[4] x) => (float[4] y) <float k = {{0.123}}> {{
        {test}
        y = If(c)<then_branch = t () => (float[4] a) {{ {then} }},
                  else_branch = e () => (float[4] b) {{ b = Neg(x) }}> }}""")


RARE = "s = Sin(x) m = ReduceSum<keepdims=0>(s) c = Equal(m, k)"


def test_a_rule_in_a_branch_that_no_sample_takes_is_blamed():
    verdict = wb.optimize(branching(RARE, "a = Softsign(x)"), [wrong_in_a_window]).verdict
    assert (verdict.status, verdict.step.name) == ("differs", "wrong_in_a_window")


def test_the_condition_of_a_branch_rules_values_out():
    graph = branching("m = ReduceMin<keepdims=0>(x) c = Greater(m, k)", "r = Abs(x) a = Exp(r)")
    history = wb.optimize(graph, [drop_abs])
    assert (len(history.steps), history.verdict.status) == (1, "same")


def test_a_difference_that_the_next_ops_undo_raises_no_alarm():
    ports = "g (float[N,8] x) => (float[N,8] y) <float k = {3}>"
    shifted = parse(f"{ports} {{ s = Add(x, k) t = Transpose(s) u = Transpose(t) y = Softmax(u) }}")
    plain = parse(f"{ports} {{ t = Transpose(x) u = Transpose(t) y = Softmax(u) }}")
    assert wb.compare(shifted, plain).status == "same"


def test_a_difference_that_is_left_for_cost_is_not_said_to_have_passed(monkeypatch):
    monkeypatch.setattr(local, "_MOST_SUSPICIONS", 0)
    monkeypatch.setattr(local, "_PER_SITE", 100)
    ports = "g (float[N,8] x) => (float[N,8] y) <float k = {3}>"
    shifted = parse(f"{ports} {{ s = Add(x, k) t = Transpose(s) u = Transpose(t) y = Softmax(u) }}")
    plain = parse(f"{ports} {{ t = Transpose(x) u = Transpose(t) y = Softmax(u) }}")
    assert "passed alone" not in str(wb.compare(shifted, plain))


def test_identical_rewrites_are_tried_once(monkeypatch):
    made, alone = [], local.Alone
    monkeypatch.setattr(local, "Alone", lambda *a, **k: made.append(a) or alone(*a, **k))
    b = wb.Builder()
    y = b.input("x", ["N", 8])
    for _ in range(20):
        y = b.Cos(y * b.Sigmoid(y))
    verdict = wb.optimize(b.build(y), ["fuse_activation_silu"]).verdict
    assert "20 changes also passed alone" in str(verdict)
    assert len(made) == 1


def test_a_change_behind_an_output_that_was_always_nan_is_found():
    def graph(op):
        return parse(f"""g (float[4] x) => (float[4] y, float[4] z) {{
            y = Neg(x) w = Constant<value = float[4,4] {{{", ".join(["1"] * 16)}}}>()
            k = Constant<value = float {{-1e9}}>() m = MatMul(x, w) s = Add(m, k) r = Sqrt(s)
            p = MatMul(r, w) z = {op}(p) }}""")

    assert wb.compare(graph("Sin"), graph("Cos")).status == "differs"


def test_a_change_that_nothing_tried_is_not_the_same():
    def graph(last):
        then = f"r = RandomNormalLike<seed = {last}>(x) a = Add(x, r)"
        sized = "z = Size(x) f = Cast<to = 1>(z) c = Less(f, k)"
        return parse(f"""g (float[N] x) => (float[N] y) <float k = {{0.5}}> {{ {sized}
            y = If(c)<then_branch = t () => (float[N] a) {{ {then} }},
                      else_branch = e () => (float[N] b) {{ b = Neg(x) }}> }}""")

    verdict = wb.compare(graph(1.0), graph(2.0))
    assert verdict.status == "unchecked"
    assert "Nothing tried" in verdict.finding


def test_a_repeat_is_tied_to_its_original_when_a_body_reads_both():
    model = parse(
        """g (float[N,2] x, bool c) => (float[N,?] y) <float[2,1] w = {1.5, -2}> {
            a = MatMul(x, w)  b = MatMul(x, w)
            y = If(c) <
                then_branch = t () => (float[N,2] p) { p = Concat<axis = 1>(a, b) },
                else_branch = e () => (float[N,1] q) { q = Mul(a, b) }> }"""
    )
    history = wb.optimize(model, ["remove_redundant_ops"])
    assert len(history.steps) == 1 and history.verdict.status == "same"
