from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import parse, run_in_onnxruntime
from workbench.engine.checks.single_steps import StepChecker
from workbench.engine.editing.editor import Change
from workbench.engine.ir.graph import Node, Value, constant

pytestmark = pytest.mark.filterwarnings("ignore:The (outputs|interface) differ")

TRAPS = sorted((Path(__file__).parents[2] / "traps").glob("*.onnxtxt"))


@wb.rule(lambda op, x: op.Relu(x))
def relu_is_abs(b, x):
    return b.Abs(x)


def network():
    b = wb.Builder()
    y = b.input("x", ["N", 8])
    for layer in range(6):
        y = y * b.Sigmoid(y) + 0.0
        y = b.Relu(y) - 0.5 if layer == 3 else b.Tanh(y)
    return b.build(y)


@pytest.mark.parametrize("place", range(3))
def test_the_wrong_rule_is_blamed_wherever_it_runs(place):
    passes = ["fuse_activation_silu", "noop_elimination"]
    passes.insert(place, relu_is_abs)
    with pytest.warns(UserWarning, match="relu_is_abs"):
        history = wb.optimize(network(), passes)
    verdict = history.verdict
    assert (verdict.status, verdict.step.name) == ("differs", "relu_is_abs")
    assert verdict.step in history.steps
    assert verdict.node in verdict.step.added
    before, after = (
        run_in_onnxruntime(g, verdict.inputs) for g in (history.original, history.graph)
    )
    assert not np.allclose(*before.values(), *after.values())


def test_each_step_is_checked_on_its_own_merits():
    history = wb.optimize(network(), ["noop_elimination", relu_is_abs, "fuse_activation_silu"])
    checker = StepChecker()
    for step in history.steps:
        verdict = checker.check(step)
        assert verdict.status == ("differs" if step.name == "relu_is_abs" else "same")
        if not verdict:
            assert (verdict.step, verdict.node) == (step, step.added[0])
            assert list(verdict.inputs) == ["x"]


def test_a_step_in_a_body_is_blamed():
    graph = parse("""g (float[4] x, bool c) => (float[4] y) { y = If<
        then_branch = t () => (float[4] a) { n = Neg(x) a = Relu(n) },
        else_branch = e () => (float[4] b) { b = Neg(x) }>(c) }""")
    history = wb.optimize(graph, [relu_is_abs])
    for verdict in (history.verdict, StepChecker().check(history.steps[0])):
        assert (verdict.step, verdict.node.op_type) == (history.steps[0], "Abs")


def test_without_a_check_the_verdict_says_so():
    verdict = wb.optimize(network(), [relu_is_abs], check=False).verdict
    assert (verdict.status, verdict.step, bool(verdict)) == ("unchecked", None, False)


@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_no_false_alarm_on_a_trap(trap):
    assert wb.optimize(trap).verdict.status == "same"


def sabotaged(pass_):
    """The pass, with the first of its replacements a little off; or else an output."""

    def spoilt(editor, change):
        floats = [(old, new) for old, new in change.replace.items() if old.dtype == np.float32]
        output = editor.outputs[-1]
        old, new = floats[0] if floats else (output, change.replace.get(output, output))
        error = constant("error", np.array(0.01 if old.dtype.kind == "f" else 1, old.dtype))
        op = onnx.NodeProto(op_type="Xor" if old.dtype == bool else "Add")
        node = Node("", (new, error), (Value("spoilt", old.type._replace(data=None)),), op)
        return replace(
            change,
            add=[*change.add, node],
            add_weights=[*change.add_weights, error],
            replace={**change.replace, old: node.output},
        )

    def sweep(editor, **options):
        for proposal in pass_.proposals(editor):
            if isinstance(proposal, Change) and not done:
                done.append(proposal)
                yield spoilt(editor, proposal)
                return

    done = []
    return replace(pass_, sweep=sweep)


def is_exact(pass_):
    return pass_.kind == "exact" and not pass_.example.header.draft


@pytest.mark.parametrize("pass_", list(filter(is_exact, wb.passes)), ids=lambda pass_: pass_.name)
def test_each_exact_pass_is_cleared_and_is_blamed_once_broken(pass_):
    graph, pass_ = pass_.example, pass_.for_example
    history = wb.optimize(graph, [pass_])
    assert history.verdict.status == "same"
    assert all(map(StepChecker().check, history.steps))
    verdict = wb.optimize(graph, [sabotaged(pass_), *wb.passes.default]).verdict
    assert (verdict.status, verdict.step.name) == ("differs", pass_.name)


def lossy(rule):
    return replace(rule, kind="lossy", name="rough")


def test_a_lossy_pass_differs_and_is_named_as_such():
    verdict = wb.optimize(network(), [lossy(relu_is_abs), "noop_elimination"]).verdict
    assert (verdict.status, verdict.step.name) == ("differs", "rough")
    assert "as a lossy pass may" in str(verdict)


def test_a_lossy_pass_does_not_cover_for_a_wrong_exact_one():
    @wb.rule(lambda op, x: op.Tanh(x))
    def tanh_is_erf(b, x):
        return b.Erf(x)

    verdict = wb.optimize(network(), [lossy(tanh_is_erf), relu_is_abs]).verdict
    assert verdict.step.name == "relu_is_abs"


def rename_and_fix(model):
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = "renamed"
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5


@pytest.mark.parametrize(("kind", "status"), [("exact", "differs"), ("interface", "same")])
def test_only_an_interface_pass_may_change_the_interface(kind, status):
    graph = parse("g (float[N] x) => (float[N] y) { a = Neg(x) i = Identity(a) y = Tanh(i) }")
    passes = ["noop_elimination", replace(wb.external(rename_and_fix), kind=kind)]
    verdict = wb.optimize(graph, passes).verdict
    assert verdict.status == status
    assert "'x' is now called 'renamed'" in str(verdict)
    assert verdict or verdict.step.name == "rename_and_fix"


@pytest.mark.parametrize(
    "pass_", [p for p in wb.passes if not is_exact(p)], ids=lambda pass_: pass_.name
)
def test_the_other_passes_get_a_true_verdict(pass_):
    verdict = wb.optimize(pass_.example, [pass_.for_example]).verdict
    changes_numbers = pass_.kind == "lossy" or "preprocessing" in pass_.name
    assert verdict.status != "differs" or (changes_numbers and verdict.step.name == pass_.name)


@pytest.mark.parametrize("name", ["conv_net", "transformer_block"])
def test_no_false_alarm_between_float16_casts(name):
    half = wb.optimize(getattr(wb.examples, name)(), ["add_fp16_cast"], check=False).graph
    history = wb.optimize(half)
    assert (bool(history.steps), history.verdict.status) == (True, "same")
