import numpy as np
import pytest

import workbench as wb
from tests.judge import parse

GRAPH = "g (float[4] x) => (float[4] y) { i = Identity(x) y = Relu(i) }"


def drop_identity(model):
    model.graph.node[1].input[0] = "x"
    del model.graph.node[0]


@pytest.mark.parametrize(
    "tool",
    [drop_identity, lambda m: drop_identity(m) or m, lambda m: (drop_identity(m) or m, True)],
)
def test_a_tool_becomes_one_checked_step(tool):
    graph = parse(GRAPH)
    history = wb.optimize(graph, [wb.external(tool, name="tidy")])
    (step,) = history.steps
    assert (step.name, [n.op_type for n in step.removed], step.added) == ("tidy", ["Identity"], ())
    assert (history.verdict.status, graph.ops) == ("same", ["Identity", "Relu"])


def test_a_tool_that_changes_nothing_makes_no_step():
    assert not wb.optimize(parse(GRAPH), [wb.external(lambda model: model)]).steps


def test_weights_that_a_tool_leaves_alone_are_held_once():
    b = wb.Builder()
    graph = b.build(b.Identity(b.input("x", [4096])) + b.weight(np.ones(4096, np.float32), "w"))
    result = wb.optimize(graph, [wb.external(drop_identity)], check=False).graph
    assert np.shares_memory(result.weights[0].array, graph.weights[0].array)


def leave_dangling(model):
    del model.graph.node[0]


@pytest.mark.parametrize(
    ("tool", "words"),
    [(lambda m: 1 / 0, "ZeroDivisionError"), (lambda m: "done", "a str"), (leave_dangling, "'i'")],
)
def test_a_tool_that_breaks_is_named(tool, words):
    with pytest.raises(wb.WorkbenchError, match=f"mine.*{words}"):
        wb.optimize(parse(GRAPH), [wb.external(tool, name="mine")])


def test_only_a_function_is_taken():
    with pytest.raises(wb.WorkbenchError, match="function"):
        wb.external("onnxsim")
