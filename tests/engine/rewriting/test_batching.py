"""Rewrites beside wide nodes. Their cost is counted in the records that a history holds."""

import numpy as np
import onnx
import pytest

import workbench as wb
from benchmarks import growth
from tests.judge import assert_same_outputs, parse, run_in_onnxruntime
from workbench.engine.editing import rewiring
from workbench.engine.ir.graph import all_nodes
from workbench.renderers import drawing
from workbench.renderers.report import report_html

FEEDS = {"x": np.linspace(-2, 2, 8, dtype="f").reshape(2, 4)}


def listed(stem, count):
    return ", ".join(f"{stem}{k}" for k in range(count))


def graph_of(lines, outputs="y"):
    return parse(f"g (float[2, 4] x) => ({outputs}) {{ {' '.join(lines)} }}")


def chained_identities(n):
    lines = [f"v{k + 1} = Identity(v{k})" for k in range(n)]
    return graph_of(["v0 = Sin(x)", *lines, f"y = Sum({listed('v', n)})"])


def outputs_of_one_value(n):
    lines = [f"v{k} = Identity(a)" for k in range(n)]
    return graph_of(["a = Sin(x)", *lines, f"y = Sum({listed('v', n)})"], f"y, {listed('v', n)}")


def captured_by_a_branch(n):
    lines = [f"a{k} = Elu<alpha = {k}.5>(x) v{k} = Identity(a{k})" for k in range(n)]
    branches = f"then_branch = t () => (s) {{ s = Sum({listed('v', n)}) }}, "
    branches += "else_branch = e () => (r) { r = Neg(x) }"
    test = "m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m)"
    return graph_of([*lines, test, f"y = If(c)<{branches}>"])


def fused_before_a_sum(n):
    lines = [
        f"a{k} = Elu<alpha = {k}.5>(x) n{k} = Neg(a{k}) v{k} = Neg(n{k}) w{k} = Sub(v{k}, n{k})"
        for k in range(n)
    ]
    return graph_of([*lines, f"y = Sum({listed('v', n)}, {listed('w', n)})"])


SHAPES = [*growth.SHAPES[1:], chained_identities, captured_by_a_branch, fused_before_a_sum]


def recorded(history):
    """The inputs and outputs of all the records that the history's patches hold."""
    revision, count = history.steps[-1].revision_after, 0
    while revision.patch is not None:
        patch, revision = revision.patch, revision.previous
        nodes = [node for node, _ in patch.added]
        nodes += [inner for node in nodes for b in node.bodies.values() for inner in all_nodes(b)]
        count += sum(len(node.reads) + len(node.outputs) for node in nodes) + 1
        if patch.signature_after is not patch.signature_before:
            count += len(patch.signature_after.outputs)
    return count


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.__name__)
def test_a_history_grows_with_the_graph_and_no_faster(shape):
    small, large = (recorded(wb.optimize(shape(n), check=False)) for n in (300, 1200))
    assert large < 5 * small


@pytest.mark.parametrize("shape", [*SHAPES, outputs_of_one_value], ids=lambda s: s.__name__)
def test_rewrites_made_together_give_what_they_give_one_by_one(shape, monkeypatch):
    graph = shape(300)
    history = wb.optimize(graph, check=False)
    expected = run_in_onnxruntime(graph, FEEDS)
    for each in (history.steps[0].after, history.graph):
        assert_same_outputs(run_in_onnxruntime(each, FEEDS), expected)
    assert history.steps[0].before.ops == graph.ops
    monkeypatch.setattr(rewiring, "WIDE", 1 << 30)
    assert sorted(wb.optimize(graph, check=False).graph.ops) == sorted(history.graph.ops)


def test_a_step_says_how_many_rewrites_it_makes():
    (step,) = wb.optimize(growth.identities_into_a_sum(200), check=False).steps
    assert (len(step.removed), "199 more" in step.reason) == (200, True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_wrong_rule_is_blamed_beside_a_wide_node():
    wrong = wb.rule(lambda op, x: op.Tanh(x))(lambda b, x: b.Sigmoid(x))
    history = wb.optimize(growth.identical_branches(400), [wrong])
    assert (history.verdict.status, history.verdict.step) == ("differs", history.steps[0])


def test_the_sizes_of_a_wide_split_stay_in_the_model(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    graph, path = growth.parallel_matmuls(200), tmp_path / "model.onnx"
    onnx.save(graph.to_onnx(), path, save_as_external_data=True, size_threshold=0)
    wb.optimize(path, check=False).graph.save(path := tmp_path / "merged.onnx")
    (result,) = onnxruntime.InferenceSession(path).run(None, FEEDS)
    assert_same_outputs({"y": result}, run_in_onnxruntime(graph, FEEDS))


def test_a_report_moves_each_figure_once_however_deep_it_is(monkeypatch):
    moves = []
    monkeypatch.setattr(drawing, "replace", lambda item, origin: moves.append(item) or item)
    report_html(wb.optimize(growth.nested_loops(28), check=False))
    assert len(moves) == len(set(map(id, moves))) > 28
