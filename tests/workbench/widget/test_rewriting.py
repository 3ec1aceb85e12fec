import numpy as np
import pytest

import workbench as wb
from tests.workbench.widget.driving import awaited, click, finish_chores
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
    counts = awaited(session, session.rewriting.counts)
    assert counts["fuse_conv_batchnorm"] == counts["fuse_activation_silu"] == 2
    session.rewriting.apply("fuse_conv_batchnorm")
    assert len(session.document.steps) == 2
    assert "fuse_conv_batchnorm" not in awaited(session, session.rewriting.counts)


def test_the_pipeline_runs_as_ticked_and_ordered(session):
    rewriting = session.rewriting
    rewriting.reorder("fuse_conv_batchnorm", -1000)
    rewriting.apply_all()
    assert session.document.steps[0].name == "fuse_conv_batchnorm"
    session.undo()
    rewriting.tick("fuse_conv_batchnorm", False)
    rewriting.apply_all()
    assert session.graph.ops[:3] == ["Conv", "BatchNormalization", "Swish"]


def test_one_rewrite_at_the_selected_node(session):
    session.select_in_graph("block2/Sigmoid")
    node = session.outlook.selection
    here = awaited(session, lambda: session.rewriting.passes_here(node))
    assert "fuse_activation_silu" in [pass_.name for pass_ in here]
    session.rewriting.apply_here("fuse_activation_silu")
    assert [op for op in session.graph.ops if op[0] == "S"] == ["Sigmoid", "Swish"]
    assert [pane.title for pane in session.outlook.panes()] == ["Before", "After"]


def test_why_not():
    b = wb.Builder()
    x = b.input("x", [4])
    session = Session(b.build(b.Max(x * 1.3, x)))
    click(session, "Max")
    misses = awaited(session, lambda: session.rewriting.misses_here(session.outlook.selection))
    assert any("1.3" in miss.reason for miss in misses)


def test_options_are_read_as_python_literals(session):
    session.rewriting.set_option("cast_optimization", "lossy", True)
    assert session.rewriting.pipeline["cast_optimization"].kind == "lossy"
    with pytest.raises(wb.WorkbenchError, match="as in Python"):
        session.rewriting.set_option("cast_optimization", "lossy", "open('x')")


def test_an_example_opens_at_its_first_rewrite_and_can_be_undone(session):
    before = session.graph
    session.rewriting.open_example("fuse_activation_silu")
    assert session.step.after.ops == ["Swish"]
    session.undo()
    assert session.graph is before


def test_a_wrong_pass_is_blamed_and_one_click_goes_there(session):
    session.rewriting.offer([wb.external(spoil, name="spoil")])
    session.rewriting.apply("fuse_conv_batchnorm")
    assert awaited(session, session.checking.verdict).status == "same"
    session.rewriting.apply("spoil")
    assert awaited(session, session.checking.verdict).status == "differs"
    session.checking.tell_of_all()
    assert (session.step.name, session.outlook.selection.op_type) == ("spoil", "Tanh")
    assert awaited(session, session.checking.step_verdict).status == "differs"
    session.move(-1)
    assert awaited(session, session.checking.step_verdict).status == "same"


def test_a_failing_or_cancelled_pass_loses_nothing(session):
    document = session.document
    session.rewriting.offer([wb.external(crash, name="crash")])
    assert not session.attempt(session.rewriting.apply_all)
    assert session.message.is_error
    assert "out of luck" in session.message.text
    session.rewriting.tick("crash", False)
    job = Job(lambda doing, _: setattr(job, "cancelled", doing == "fuse_conv_batchnorm"))
    with job.running():
        assert not session.attempt(session.rewriting.apply_all)
    assert (session.message.text, session.document) == ("Cancelled.", document)


def test_an_edit_by_hand_starts_a_new_history(session):
    session.rewriting.apply("fuse_conv_batchnorm")
    click(session, "Mul")
    session.building.delete()
    assert session.checking.verdict() is None
    edited = session.graph
    session.rewriting.apply("fuse_activation_silu")
    history = session.checking.history()
    assert history.original.ops == edited.ops
    assert [step.name for step in history.steps] == ["fuse_activation_silu"]
    assert history.verdict.status == "same"


def test_a_diff_opens_side_by_side_with_its_verdict():
    model = wb.examples.conv_net().to_onnx()
    session = Session(wb.diff(wb.load(model), spoil(model)))
    marked = [
        [card.title for card in pane.scene.cards.values() if card.mark]
        for pane in session.outlook.panes()
    ]
    assert marked == [["Sigmoid"], ["Tanh"]]
    assert awaited(session, session.checking.verdict).status == "differs"


def test_the_check_uses_the_users_inputs(session):
    image = np.full((1, 3, 16, 16), 0.5, "float32")
    session.running.give({"image": image})
    session.rewriting.offer([wb.external(spoil, name="spoil")])
    session.rewriting.apply("spoil")
    np.testing.assert_array_equal(session.checking.history().verdict.inputs["image"], image)


def test_playing_stops_at_the_result(session):
    session.rewriting.apply_all()
    session.toggle_play()
    visited = []
    while session.playing:
        visited.append(session.position)
        session.play_on()
    assert (visited, session.step) == ([1, 2, 3, 4], None)


def test_side_work_that_nobody_asks_for_is_dropped(session):
    done = []
    session.chores.get(("old",), lambda: done.append("old") or 1)
    session.chores.drop_unasked()
    session.chores.get(("new",), lambda: done.append("new") or 1)
    session.chores.drop_unasked()
    finish_chores(session)
    assert done == ["new"]
