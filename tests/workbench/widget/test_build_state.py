import numpy as np
import pytest

import workbench as wb
from tests.workbench.widget.driving import add, awaited, click, fill
from workbench._widget.state.fields import read_literal, read_shape
from workbench._widget.state.session import Session


@pytest.fixture
def session():
    session = Session()
    add(session, "input", name="x", shape="1, 3, 8, 8")
    return session


def test_the_code_pane_builds_the_same_graph():
    session = Session()
    for name in "ABC":
        add(session, "input", name=name, shape="4")
    add(session, "Add", "A", "B")
    add(session, "Mul", "Add", "C")
    session.build.toggle_output()
    exec(awaited(session, session.build.code), scope := {})
    feeds = dict(zip("ABC", np.arange(1, 13, dtype="float32").reshape(3, 4), strict=True))
    assert scope["g"].run(feeds)["Mul"].tolist() == [54, 80, 110, 144]


def test_the_preview_shows_the_shape_or_the_mistake_and_changes_nothing(session):
    add(session, "weight", name="w", shape="4x3x3x3")
    before = session.workspace.graph
    session.build.start("Conv")
    click(session, "x")
    click(session, "w")
    fill(session, strides="2 2")
    assert session.build.preview().outputs[0].shape == (1, 4, 3, 3)
    fill(session, strides="2")
    assert "strides" in session.build.preview().mistake
    assert not session.workspace.attempt(session.build.finish)
    assert session.workspace.graph is before
    assert session.build.dialog is not None


def test_a_preview_takes_no_name_and_makes_no_step():
    session = Session()
    add(session, "input", name="x", shape="2, 3")
    document = session.workspace.document
    session.build.start("Add")
    fill(session, B=-1)
    fill(session, **{"is": "1, 2"})
    assert "don't broadcast" in session.build.preview().mistake
    session.build.start("Stack")
    click(session, "x")
    click(session, "x")
    assert [str(value.type) for value in session.build.preview().outputs] == ["float32[2,2,3]"]
    assert session.workspace.document is document
    session.build.finish()
    assert session.view.selection.output.name == "Stack"


def test_every_op_has_a_form_and_a_preview(session):
    palette = session.build.palette()
    assert {"Conv", "Linear", "Loop"} <= {form.name for form in palette}
    for form in palette:
        session.build.start(form.name)
        keys = [field.key for field in session.build.dialog.fields(session.workspace.graph)]
        assert len(keys) == len(set(keys))
        outputs, mistake = session.build.preview()
        assert outputs or mistake, form.name


def test_the_palette_puts_the_nearest_name_first(session):
    session.build.search("relu")
    names = [form.name for form in session.build.palette()]
    assert names[0] == "Relu"
    assert "LeakyRelu" in names


def test_an_input_may_be_a_typed_constant(session):
    session.build.start("Reshape")
    fill(session, shape=-1)
    fill(session, **{"is": "3, -1"})
    assert session.build.preview().outputs[0].shape == (3, 64)


def test_a_variadic_op_grows_a_slot_for_each_input(session):
    add(session, "Concat", "x", "x", "x", axis="1")
    assert session.workspace.graph.nodes[-1].output.shape == (1, 9, 8, 8)


def test_an_edit_keeps_the_node_and_its_other_attributes(session):
    add(session, "HardSigmoid", alpha="0.1234567", beta="0.25")
    old = session.view.selection
    session.build.start_editing()
    fill(session, beta="")
    session.build.finish()
    assert session.view.selection.id == old.id
    assert session.view.selection.attributes == {"alpha": np.float32(0.1234567)}


def test_rewire_delete_and_undo(session):
    add(session, "input", name="z", shape="5")
    add(session, "Relu", "x")
    add(session, "Tanh")
    session.build.toggle_output()
    click(session, "Relu")
    session.build.start_editing()
    click(session, "z")
    session.build.finish()
    assert session.workspace.graph.outputs[0].shape == (5,)
    session.build.delete()
    assert (session.workspace.graph.ops, session.view.selection) == (["Tanh"], None)
    session.workspace.undo()
    session.workspace.undo()
    assert (session.workspace.graph.ops, session.workspace.graph.outputs[0].shape) == (
        ["Relu", "Tanh"],
        (1, 3, 8, 8),
    )
    session.workspace.redo()
    assert session.workspace.graph.outputs[0].shape == (5,)


def test_weights_and_bodies_come_from_the_notebook():
    session = Session(variables={"table": np.eye(2), "yes": lambda: [1.0]})
    add(session, "weight", name="w", values="table")
    assert session.workspace.graph.weights[0].array.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'table'"):
        add(session, "weight", values="tabel")
    with pytest.raises(wb.WorkbenchError, match="entries"):
        add(session, "weight", shape="100000, 100000")


def test_a_graph_built_in_code_replays_call_by_call():
    session = Session(wb.examples.arithmetic())
    shown = []
    for position in range(session.workspace.end):
        session.workspace.go_to(position)
        shown.append((len(session.view.graphs[0].inputs), session.view.graphs[0].ops))
    assert shown == [(0, []), (1, []), (2, []), (3, []), (3, ["Add"]), (3, ["Add", "Mul"])]


def test_a_gradient_replays_rule_by_rule():
    b = wb.Builder()
    loss = b.ReduceSum(b.Tanh(b.input("x", [2]) * b.weight([1.0, 2.0], "w")), keepdims=0)
    session = Session(wb.grad(b.build(loss), loss.name))
    sizes = []
    for position in range(session.workspace.end + 1):
        session.workspace.go_to(position)
        sizes.append(len(session.view.panes()[-1].scene.graph.ops))
    assert sizes == sorted(sizes)
    assert len(set(sizes)) > 3


def test_passes_wait_for_an_output(session):
    add(session, "Relu")
    with pytest.raises(wb.WorkbenchError, match="no output"):
        session.passes.apply_all()


def test_typed_text_is_read_and_never_run():
    assert read_literal("[[1 2] [3, -4e1]]", "x") == [[1, 2], [3, -40.0]]
    assert read_shape("[N, 3x8, ?]") == ["N", 3, 8, None]
    for text in ("print(1)", "1 +", "[" * 500, "-'a'", ""):
        with pytest.raises(wb.WorkbenchError):
            read_literal(text, "x")
