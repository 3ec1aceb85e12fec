import numpy as np
import pytest

import workbench as wb
from tests.judge import run_in_onnxruntime
from tests.workbench.widget.driving import add, awaited, click, fill
from workbench._widget.state.fields import read_literal, read_shape, write_shape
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


@pytest.mark.parametrize(
    "text", ["N x 3 x 8 x 8", "Nx3x8x8", "N×3×8×8", "‹N × 3 × 8 × 8›", "(N, 3, 8, 8,)", "N x3 8X8"]
)
def test_a_shape_is_read_as_people_write_it(text):
    assert read_shape(text) == ["N", 3, 8, 8]


def test_an_x_in_a_name_stays_there():
    assert read_shape("NxCxHxW") == ["N", "C", "H", "W"]
    assert read_shape("batchx3xmax_len") == ["batch", 3, "max_len"]
    names = ["box", "x", "idx2", "Nx", "x1", "Experts", "seq2x"]
    assert read_shape(", ".join(names)) == names
    shape = ["past + 1", "Nx3", None, "x", "conv1x1", 0]
    assert read_shape(write_shape(shape)) == shape
    with pytest.raises(wb.WorkbenchError, match="one name or two sizes"):
        read_shape("batchx3")


def test_the_code_runs_as_pasted_whatever_lies_in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = wb.examples.conv_net()
    np.savez("weights.npz")
    session = Session(graph)
    exec(awaited(session, session.build.code), scope := {})
    assert scope["g"].to_onnx() == graph.to_onnx()


def test_the_code_defines_g_before_an_output_is_marked(session):
    add(session, "Relu")
    exec(awaited(session, session.build.code), scope := {})
    assert [value.name for value in scope["g"].outputs] == ["Relu"]


@pytest.mark.parametrize(
    ("op", "shape", "typed"),
    [
        ("BatchNormalization", "2, 6, 5, 5", {}),
        ("InstanceNormalization", "2, 6, 5", {}),
        ("GroupNormalization", "2, 6, 5", {"num_groups": "3"}),
        ("LayerNormalization", "2, 6, 5", {"axis": "1"}),
        ("RMSNormalization", "2, 6", {}),
        ("PRelu", "2, 6, 5", {}),
        ("Conv", "2, 6, 2, 9", {"group": "3"}),
        ("Conv", "2, 6, 9", {"kernel_shape": "5"}),
        ("ConvTranspose", "2, 6, 5, 5", {"group": "2"}),
        ("MatMul", "2, 6, 5", {}),
        ("Gemm", "2, 6", {"transA": "1", "transB": "1"}),
        ("Linear", "2, 6, 5", {}),
        ("LSTM", "2, 6, 5", {"direction": "bidirectional"}),
        ("GRU", "2, 6, 5", {"hidden_size": "4"}),
    ],
)
def test_a_form_makes_weights_with_which_its_op_runs(op, shape, typed):
    session = Session(wb.Builder(opset=23))
    add(session, "input", name="x", shape=shape)
    session.build.start(op)
    fill(session, **typed)
    session.build.make_weights()
    session.build.finish()
    session.build.toggle_output()
    x = np.random.default_rng(0).normal(size=read_shape(shape)).astype("float32")
    (y,) = run_in_onnxruntime(session.workspace.graph.to_onnx(), {"x": x}).values()
    assert np.isfinite(y).all() and 0.01 < y.std() < 10


def test_a_bias_follows_the_shape_that_its_weight_is_given(session):
    session.build.start("Conv")
    session.build.make_weights()
    session.build.fill("shape1", "5 x 3 x 1 x 1")
    session.build.finish()
    assert [weight.shape for weight in session.workspace.graph.weights] == [(5, 3, 1, 1), (5,)]


def test_a_refusal_names_the_field_and_a_negative_variance_is_pointed_out(session):
    add(session, "weight", name="four", shape="4")
    add(session, "weight", name="three", values="1, -1, 1")
    session.build.start("BatchNormalization")
    for title in ("four", "three", "three", "three"):
        click(session, title)
    assert "scale has shape [4], but needs [3]" in session.build.preview().mistake
    assert "NaN" in session.build.dialog.caution(session.workspace.graph)


@pytest.mark.parametrize(
    ("clicks", "operands"),
    [("A", "CA"), ("CA", "CA"), ("AB", "AB"), ("C", "CC")],
)
def test_a_click_on_a_second_operand_keeps_the_first(clicks, operands):
    session = Session()
    for name in "ABC":
        add(session, "input", name=name, shape="4")
    add(session, "Sub", *clicks)
    assert "".join(value.name for value in session.view.selection.inputs) == operands


def edit(session, item, **typed):
    session.view.select_in_graph(item)
    session.build.start_editing()
    fill(session, **typed)
    session.build.finish()


def test_an_input_and_a_weight_can_be_edited():
    b = wb.Builder()
    graph = b.build(b.input("x", [1, 2]) @ b.weight(np.eye(2, dtype="float32"), "w"))
    session = Session(graph.to_onnx())
    edit(session, "x", name="rows", shape="N x 2")
    edit(session, "w", shape="2, 3", values="1 2 3 4 5 6")
    edit(session, "w", name="table")
    graph = wb.load(session.workspace.graph.to_onnx())
    assert (graph.outputs[0].shape, graph.weights[0].name) == (("N", 3), "table")
    (y,) = run_in_onnxruntime(graph.to_onnx(), {"rows": np.ones((2, 2), "float32")}).values()
    assert y.tolist() == [[5, 7, 9]] * 2
    with pytest.raises(wb.WorkbenchError, match="would break MatMul"):
        edit(session, "rows", shape="N, 5")


def test_a_large_weight_keeps_its_entries_through_an_edit():
    b, array = wb.Builder(), np.arange(200, dtype="float32")
    session = Session(b.build(-b.weight(array, "w")))
    edit(session, "w", shape="2, 100", dtype="float16")
    weight = session.workspace.graph.weights[0].array
    np.testing.assert_array_equal(weight, array.reshape(2, 100).astype("float16"), strict=True)


def test_the_edit_form_follows_undo_and_closes_with_its_node(session):
    add(session, "LeakyRelu", alpha="0.25")
    edit(session, "LeakyRelu", alpha="0.5")
    session.build.start_editing()
    session.workspace.undo()
    assert session.build.dialog.entries["=alpha"] == "0.25"
    session.build.delete()
    assert session.build.dialog is None
    session.build.start("Relu")
    session.workspace.open(wb.examples.mlp())
    assert session.build.dialog is None


def test_delete_on_an_outputs_card_takes_only_the_mark(session):
    add(session, "Relu")
    session.build.toggle_output()
    session.view.select(session.workspace.graph.outputs[0])
    session.build.delete()
    assert (session.workspace.graph.ops, session.workspace.graph.outputs) == (["Relu"], ())
    with pytest.raises(wb.WorkbenchError, match="Select that op"):
        session.build.delete()
