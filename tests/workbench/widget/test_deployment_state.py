import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from tests.judge import assert_valid, run_in_onnxruntime
from tests.workbench.widget.driving import awaited
from workbench._widget.state.session import Session

X = np.array([[-2, -1, 3]], np.float32)
BODY = "i = Identity(x)  h = Abs(i)  r = Sqrt(h)  s = Add(r, h)  y = Reshape(s, #[1, 3, 1])"


def opened(**variables):
    return Session(wb.load(model_of("float[1,3] x", BODY)), variables)


def select(session, op):
    session.view.reveal(next(n for n in session.workspace.graph.nodes if n.op_type == op))


def checked(session, **feeds):
    """The result in onnxruntime, of a graph whose verdict is "same"."""
    assert awaited(session, session.checks.verdict).status == "same"
    assert_valid(session.workspace.graph)
    (result,) = run_in_onnxruntime(session.workspace.graph, feeds).values()
    return result


def test_cut_here_drops_the_tail_until_it_is_undone():
    session = opened()
    select(session, "Abs")
    session.surgery.cut_here()
    assert session.workspace.graph.ops == ["Identity", "Abs"]
    np.testing.assert_array_equal(checked(session, x=X), abs(X))
    session.workspace.undo()
    assert len(session.workspace.graph.ops) == 5


def test_start_here_takes_in_all_that_crosses_the_cut():
    session = opened()
    select(session, "Add")
    session.surgery.start_here()
    np.testing.assert_array_equal(checked(session, r=X, h=X).ravel(), 2 * X[0])


def test_steps_of_every_kind_follow_each_other():
    session = opened(head=model_of("float[N,3,1] y", "z = Neg(y)", "z"))
    session.passes.apply("noop_elimination")
    session.surgery.free_batch("")
    session.surgery.join("head", "")
    session.surgery.set_opset(" 13 ")
    x = np.concatenate([X, 2 * X])
    np.testing.assert_allclose(checked(session, x=x)[..., 0], -(abs(x) ** 0.5 + abs(x)), rtol=1e-6)
    assert session.workspace.graph.opset == 13


@pytest.mark.parametrize(
    ("action", "typed", "message"),
    [
        ("set_opset", ["new"], "whole number"),
        ("set_opset", ["9"], "lowered to 13"),
        ("reorder", ["q", ""], "'q'"),
        ("join", ["", ""], "next model"),
        ("cut_here", [], "Select"),
    ],
)
def test_a_bad_field_changes_nothing(action, typed, message):
    session = opened()
    assert not session.workspace.attempt(lambda: getattr(session.surgery, action)(*typed))
    assert message in session.workspace.message.text
    assert not session.workspace.past


def test_a_profile_holds_until_the_graph_changes_and_its_rows_lead_to_nodes():
    session = opened()
    session.profile.measure_graph()
    session.profile.sort("bytes")
    session.profile.reveal(0)
    assert session.view.selection.op_type == "Add"
    session.passes.apply("noop_elimination")
    assert session.profile.rows() == []
    session.profile.measure_graph()
    assert len(session.profile.profile.before.nodes) == len(session.profile.profile.nodes) + 1
