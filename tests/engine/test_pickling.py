import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

import workbench as wb
from benchmarks import growth
from tests.judge import assert_same_outputs, parse, run_in_onnxruntime
from workbench.engine.ir.graph import all_nodes, all_values
from workbench.renderers.report import report_html

WRONG = wb.rule(lambda op, x: op.Relu(x))(lambda b, x: b.Abs(x))


def sent(result):
    return pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize("name", wb.examples.__all__)
def test_a_history_arrives_whole(name):
    history = wb.optimize(getattr(wb.examples, name)())
    got = sent(history)
    assert repr(got) == repr(history)
    assert got.original.to_onnx() == history.original.to_onnx()
    assert got.graph.to_onnx() == history.graph.to_onnx()
    for theirs, ours in zip(got.steps, history.steps, strict=True):
        assert theirs.after.to_onnx() == ours.after.to_onnx()
        assert list(map(repr, theirs.added)) == list(map(repr, ours.added))
    assert repr(got.verdict.errors) == repr(history.verdict.errors)
    assert report_html(got).count("<svg") == report_html(history).count("<svg")


def test_a_process_pool_returns_results_and_errors(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(wb.examples.conv_net().to_onnx(), path, save_as_external_data=True)
    other = parse("g (float[N] x) => (float[N] y) { y = Abs(x) }")
    relu = parse("g (float[N] x) => (float[N] y) { y = Relu(x) }")
    gather = parse("g (float[2] x, int64 i) => (float y) { y = Gather(x, i) }")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        history = pool.submit(wb.optimize, path).result()
        verdict = pool.submit(wb.compare, relu, other).result()
        failure = pool.submit(gather.run, {"x": [1, 2], "i": 5}).exception()
    assert (history.verdict.status, verdict.status, verdict.node.op) == ("same", "differs", "Abs")
    assert (verdict.inputs["x"] < 0).any()
    assert failure.node.op == "Gather"
    feeds = history.original.inputs[0]
    feeds = {feeds.name: np.ones([n if isinstance(n, int) else 2 for n in feeds.shape], "f")}
    expected = run_in_onnxruntime(onnx.load(path), feeds)
    assert_same_outputs(run_in_onnxruntime(history.graph, feeds), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_verdict_still_points_into_its_history():
    got = sent(wb.optimize(wb.examples.mlp(), [WRONG]))
    assert got.verdict.step is got.steps[0]
    assert got.verdict.node in got.verdict.step.after.nodes


def test_weights_are_sent_once_however_many_steps_there_are():
    history = wb.optimize(growth.chain(10_000, width=1000), check=False)
    weights = sum(weight.array.nbytes for weight in history.original.weights)
    assert len(data := pickle.dumps(history)) < 2 * weights
    assert sent(history.steps[-1]).after.ops == pickle.loads(data).graph.ops == history.graph.ops


def test_ids_and_nameless_sizes_are_the_receivers_own():
    graph = parse("""g (float[N] x) => (y) {
        i = Identity(x) n = NonZero(i) a = Neg(n) y = Concat<axis = 1>(n, a) }""")
    history = wb.optimize(graph, check=False)
    graphs = history.graph, sent(history).graph, sent(history).graph
    ids = [record.id for g in graphs for record in (*all_nodes(g), *all_values(g))]
    assert len(set(ids)) == len(ids)
    sizes = [[node.output.dims[1] for node in g.nodes] for g in graphs]
    assert len({found for found, _, _ in sizes}) == 3
    assert all(found == negated and joined == f"2*{found}" for found, negated, joined in sizes)


def test_steps_inside_bodies_arrive():
    history = wb.optimize(growth.nested_loops(28), check=False)
    assert sent(history).steps[0].after.to_onnx() == history.graph.to_onnx()


def test_a_diff_and_a_failed_pass_arrive():
    graph = wb.examples.mlp()
    found = wb.diff(graph, wb.optimize(graph, check=False).graph)
    assert str(sent(found)) == str(found)
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.optimize(graph, [wb.rule(lambda op, x: op.Relu(x))(lambda b, x: 1 / 0)])
    got = sent(caught.value)
    assert (str(got), got.graph.ops) == (str(caught.value), graph.ops)


def test_a_copy_shares_its_graphs():
    history = wb.optimize(wb.examples.mlp(), check=False)
    assert copy.copy(history).graph is history.graph
