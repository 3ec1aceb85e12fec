import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, assert_valid, parse, run_in_onnxruntime
from workbench.engine.builder.change_builder import ChangeBuilder
from workbench.engine.editing.editor import Change, Editor

FEEDS = {"x": np.float32([-1, 2])}
CHAIN = "g (float[2] x) => (float[2] y) { a = Relu(x) b = Identity(a) y = Identity(b) }"
BRANCHES = """g (float[2] x, bool c) => (float[2] y) {
    k = Tanh(x)
    y = If(c) <
        then_branch = t () => (float[2] p) { s = Sigmoid(k) m = Mul(k, s) z = Sigmoid(m) p = Mul(z, m) },
        else_branch = e () => (float[2] q) { q = Abs(k) }
    >
}"""  # noqa: E501


def test_an_output_keeps_its_name_when_an_earlier_value_replaces_it():
    editor = Editor(parse(CHAIN))
    relu, _, last = editor.nodes()
    editor.change(Change(replace={last.output: relu.output}))
    graph = editor.graph()
    assert graph.ops == ["Relu"]
    assert_valid(graph)
    assert_same_outputs(run_in_onnxruntime(graph, FEEDS), {"y": np.float32([0, 2])})


def test_an_input_reaches_an_output_through_an_identity():
    editor = Editor(parse(CHAIN))
    editor.change(Change(replace={editor.outputs[0]: editor.inputs[0]}))
    assert editor.graph().ops == ["Identity"]
    assert_same_outputs(run_in_onnxruntime(editor.graph(), FEEDS), {"y": FEEDS["x"]})


@pytest.mark.parametrize("index", [0, 2])
def test_a_node_can_be_put_after_the_value_it_replaces(index):
    editor = Editor(parse(CHAIN))
    node = editor.nodes()[index]
    b = ChangeBuilder(editor, node)
    editor.change(b.change("negate", {node.output: b.Neg(node.output)}))
    assert editor.graph().ops.index("Neg") == index + 1
    assert_valid(editor.graph())
    assert_same_outputs(run_in_onnxruntime(editor.graph(), FEEDS), {"y": np.float32([0, -2])})


def test_a_change_that_fails_leaves_the_graph_as_it_was():
    editor = Editor(parse(CHAIN))
    nodes = editor.nodes()
    with pytest.raises(wb.WorkbenchError, match="'a' is still needed"):
        editor.change(Change(remove=nodes[:1]))
    with pytest.raises(wb.WorkbenchError, match="cycle"):
        editor.change(Change(replace={editor.inputs[0]: nodes[1].output}))
    assert editor.nodes() == nodes


def test_going_back_restores_every_record():
    graph = parse(CHAIN)
    editor = Editor(graph)
    start = editor.revision
    editor.change(Change(replace={graph.outputs[0]: graph.nodes[0].output}))
    editor.go_back(start)
    assert editor.nodes() == list(graph.nodes)
    assert editor.graph() is graph


def test_steps_inside_a_body_give_whole_graphs_in_any_order():
    graph = parse(BRANCHES, opset=24)
    steps = wb.optimize(graph, ["fuse_activation_silu"], check=False).steps

    def branch(whole):
        return whole.nodes[1].bodies["then_branch"].ops

    assert branch(steps[1].after) == ["Swish", "Swish"]
    assert branch(steps[0].after) == ["Swish", "Sigmoid", "Mul"]
    assert steps[0].before is graph
    feeds = {**FEEDS, "c": np.array(True)}
    for step in steps:
        assert_valid(step.after)
        assert_same_outputs(run_in_onnxruntime(step.after, feeds), run_in_onnxruntime(graph, feeds))
