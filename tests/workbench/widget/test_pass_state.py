import numpy as np
import pytest

import workbench as wb
from tests.workbench.widget.driving import awaited, click, finish_background
from workbench._widget.state.session import Session
from workbench.engine.support.progress import Job


@pytest.fixture
def session():
    return Session(wb.examples.conv_net().to_onnx())


def spoil(model):
    next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type = "Tanh"
    return model


def crash(model):
    raise RuntimeError("out of luck")


def test_counts_are_the_rewrites_that_a_pass_then_makes(session):
    counts = awaited(session, session.passes.counts)
    assert counts["fuse_conv_batchnorm"] == counts["fuse_activation_silu"] == 2
    session.passes.apply("fuse_conv_batchnorm")
    assert len(session.workspace.document.steps) == 2
    assert "fuse_conv_batchnorm" not in awaited(session, session.passes.counts)


def test_the_pipeline_runs_as_ticked_and_ordered(session):
    passes = session.passes
    passes.reorder("fuse_conv_batchnorm", -1000)
    passes.apply_all()
    assert session.workspace.document.steps[0].name == "fuse_conv_batchnorm"
    session.workspace.undo()
    passes.tick("fuse_conv_batchnorm", False)
    passes.apply_all()
    assert session.workspace.graph.ops[:3] == ["Conv", "BatchNormalization", "Swish"]


def test_apply_all_simplifies_before_it_fuses_as_optimize_does():
    b = wb.Builder()
    x = b.input("x", [4])
    # The If can go only in a second round, once its condition has been folded.
    known = b.ReduceSum(b.Exp(b.weight(np.ones(3, "float32"))), keepdims=0) > 0
    graph = b.build(b.If(known, then_branch=lambda: x * b.Sigmoid(x), else_branch=lambda: -x))
    session = Session(graph)
    session.passes.apply_all()
    names = [step.name for step in session.workspace.document.rewrites]
    assert names == [step.name for step in wb.optimize(graph).steps]
    assert names.index("inline_constant_if") < names.index("fuse_activation_silu")


def test_one_rewrite_at_the_selected_node(session):
    session.view.select_in_graph("block2/Sigmoid")
    node = session.view.selection
    here = awaited(session, lambda: session.passes.passes_here(node))
    assert "fuse_activation_silu" in [pass_.name for pass_ in here]
    session.passes.apply_here("fuse_activation_silu")
    assert [op for op in session.workspace.graph.ops if op[0] == "S"] == ["Sigmoid", "Swish"]
    assert [pane.title for pane in session.view.panes()] == ["Before", "After"]


def test_why_not():
    b = wb.Builder()
    x = b.input("x", [4])
    session = Session(b.build(b.Max(x * 1.3, x)))
    click(session, "Max")
    misses = awaited(session, lambda: session.passes.misses_here(session.view.selection))
    assert any("1.3" in miss.reason for miss in misses)


def test_options_are_read_as_python_literals(session):
    session.passes.set_option("cast_optimization", "lossy", True)
    assert session.passes.pipeline["cast_optimization"].kind == "lossy"
    with pytest.raises(wb.WorkbenchError, match="as in Python"):
        session.passes.set_option("cast_optimization", "lossy", "open('x')")


def test_an_example_opens_at_its_first_rewrite_and_can_be_undone(session):
    before = session.workspace.graph
    session.passes.open_example("fuse_activation_silu")
    assert session.workspace.step.after.ops == ["Swish"]
    session.workspace.undo()
    assert session.workspace.graph is before


def test_a_wrong_pass_is_blamed_and_one_click_goes_there(session):
    session.passes.offer([wb.external(spoil, name="spoil")])
    session.passes.apply("fuse_conv_batchnorm")
    assert awaited(session, session.checks.verdict).status == "same"
    session.passes.apply("spoil")
    assert awaited(session, session.checks.verdict).status == "differs"
    session.checks.tell_of_all()
    assert (session.workspace.step.name, session.view.selection.op_type) == ("spoil", "Tanh")
    assert awaited(session, session.checks.step_verdict).status == "differs"
    session.workspace.move(-1)
    assert awaited(session, session.checks.step_verdict).status == "same"


def test_a_failing_or_cancelled_pass_loses_nothing(session):
    document = session.workspace.document
    session.passes.offer([wb.external(crash, name="crash")])
    assert not session.workspace.attempt(session.passes.apply_all)
    assert session.workspace.message.is_error
    assert "out of luck" in session.workspace.message.text
    session.passes.tick("crash", False)
    job = Job(lambda doing, _: setattr(job, "cancelled", doing == "fuse_conv_batchnorm"))
    with job.running():
        assert not session.workspace.attempt(session.passes.apply_all)
    assert (session.workspace.message.text, session.workspace.document) == ("Cancelled.", document)


def test_an_edit_by_hand_starts_a_new_history(session):
    session.passes.apply("fuse_conv_batchnorm")
    click(session, "Mul")
    session.build.delete()
    assert session.checks.verdict() is None
    edited = session.workspace.graph
    session.passes.apply("fuse_activation_silu")
    history = session.checks.history()
    assert history.original.ops == edited.ops
    assert [step.name for step in history.steps] == ["fuse_activation_silu"]
    assert history.verdict.status == "same"


def test_a_diff_opens_side_by_side_with_its_verdict():
    model = wb.examples.conv_net().to_onnx()
    session = Session(wb.diff(wb.load(model), spoil(model)))
    marked = [
        [card.title for card in pane.scene.cards.values() if card.mark]
        for pane in session.view.panes()
    ]
    assert marked == [["Sigmoid"], ["Tanh"]]
    assert awaited(session, session.checks.verdict).status == "differs"


def test_the_check_uses_the_users_inputs(session):
    image = np.full((1, 3, 16, 16), 0.5, "float32")
    session.run.give({"image": image})
    session.passes.offer([wb.external(spoil, name="spoil")])
    session.passes.apply("spoil")
    np.testing.assert_array_equal(session.checks.history().verdict.inputs["image"], image)


def test_playing_stops_at_the_result(session):
    session.passes.apply_all()
    session.workspace.toggle_play()
    visited = []
    while session.workspace.playing:
        visited.append(session.workspace.position)
        session.workspace.play_on()
    assert (visited, session.workspace.step) == ([1, 2, 3, 4], None)


def test_side_work_that_nobody_asks_for_is_dropped(session):
    done = []
    session.background.get(("old",), lambda: done.append("old") or 1)
    session.background.drop_unasked()
    session.background.get(("new",), lambda: done.append("new") or 1)
    session.background.drop_unasked()
    finish_background(session)
    assert done == ["new"]


def test_a_users_rule_that_raises_shows_its_error(session):
    @wb.rule(lambda op, x: op.Sigmoid(x))
    def mine(b, x):
        return 1 / 0

    session.passes.offer([mine])
    session.passes.failures()
    click(session, "Sigmoid")
    misses = awaited(session, lambda: session.passes.misses_here(session.view.selection))
    assert "ZeroDivisionError" in misses[0].reason
    assert "ZeroDivisionError" in session.passes.failures()[0]
