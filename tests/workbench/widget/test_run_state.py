import base64
import io
import re
import zlib

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import archive_that_declares, parse
from workbench._widget.panels.array_view import place_under, value_html
from workbench._widget.state.array_slice import Slice
from workbench._widget.state.session import Session
from workbench.engine.ir.types import DTYPES


def output(session):
    return session.values.of(session.workspace.graph.outputs[0]).contents


def file_of(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def damaged_archive():
    data = bytearray(file_of(np.savez_compressed, A=np.ones(4)))
    data[30 + data[26] + data[28]] = 0xFF  # after the header: a kind of block that deflate lacks
    return bytes(data)


@pytest.fixture
def session():
    return Session(wb.examples.arithmetic(), {"c": [9, 10, 11, 12]})


def test_typed_values_uploads_and_variables(session):
    session.run.type_in("A", "1 2 3 4")
    session.run.upload("feeds.npz", file_of(np.savez, B=np.arange(5, 9)))
    session.run.type_in("C", "c")
    session.run.run_all()
    assert output(session).tolist() == [54, 80, 110, 144]
    session.run.type_in("C", "2")
    session.run.run_all()
    assert output(session).tolist() == [12, 16, 20, 24]


def test_samples_take_their_sizes_from_what_was_typed():
    b = wb.Builder()
    session = Session(b.build(b.input("x", ["N", 2]) + b.input("y", ["N", 2])))
    session.run.type_in("x", " ".join("1" * 14))
    session.run.run_all()
    assert output(session).shape == (7, 2)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.npy", b"words", "Cannot read"),
        ("a.npy", file_of(np.save, np.array([{}])), "Cannot read"),
        ("A.npy", file_of(np.save, np.ones(4))[:-3], "Cannot read"),
        ("a.npz", damaged_archive(), "Cannot read"),
        ("which.npy", file_of(np.save, np.ones(4)), "Which input"),
        ("A.npy", file_of(np.save, np.ones(5)), "has the shape"),
        ("a.npz", file_of(np.savez, D=np.ones(4)), "no input 'D'"),
    ],
    ids=["text", "objects", "cut", "damaged", "ambiguous", "shape", "name"],
)
def test_a_bad_upload_is_refused(session, name, data, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        session.run.upload(name, data)
    assert not session.run.given


def test_an_upload_that_unpacks_past_the_limit_is_refused():
    session = Session(parse("g (float[N] x) => (float[N] y) { y = Relu(x) }"))
    with pytest.raises(wb.WorkbenchError, match="unpacks to 4"):
        session.run.upload("a.npz", archive_that_declares("x", (1 << 30,)))


def test_stepping_goes_through_each_iteration_and_back():
    b = wb.Builder()
    start, items = b.input("start", [1]), b.input("items", [3, 1])
    session = Session(b.build(b.Scan(start, items, body=lambda s, x: s + x, num_scan_inputs=1)))
    run, seen = session.run, []
    run.give({"start": [0], "items": [[1], [2], [3]]})
    for by in (1, 1, 1, -1):
        run.step(by)
        node = session.view.selection
        seen.append((run.cursor.iteration, session.values.of(node.output).contents.item()))
    assert seen == [((0,), 1), ((1,), 3), ((2,), 6), ((1,), 3)]
    session.values.go_to_iteration(node.output.id, "0")
    assert session.values.of(node.output).contents.item() == 1


def test_one_click_goes_to_the_first_nan():
    session = Session(wb.examples.with_nan())
    session.run.go_to_first_nan()
    assert session.view.selection.op_type == "Sqrt"
    scene = session.view.panes()[0].scene
    assert "Softmax" in [scene.cards[id_].title for id_ in session.run.unreached(scene)]


def test_a_failing_node_is_selected_and_named():
    b = wb.Builder()
    session = Session(b.build(b.Gather(b.input("x", [2]), b.input("i", [1], "int64"))))
    session.run.type_in("i", "7")
    assert not session.workspace.attempt(session.run.run_all)
    assert "Gather" in session.workspace.message.text
    assert session.view.selection.op_type == "Gather"


def test_a_run_is_forgotten_when_the_graph_changes(session):
    session.run.run_all()
    session.workspace.open(wb.examples.mlp())
    assert session.run.trace is None


def test_slices():
    array = np.arange(24).reshape(2, 3, 4)
    first = Slice.first(array.shape)
    assert first.at(0, 1).of(array).tolist() == array[1].tolist()
    assert first.showing(0, 0).at(1, 99).of(array).tolist() == array[:, 2].tolist()
    assert first.showing(0, 2).of(array).tolist() == array[0].T.tolist()


def test_axes_picked_on_one_value_leave_a_matrix_as_it_is(session):
    slices, matrix = session.run.slices, np.arange(6).reshape(2, 3)
    slices.keep(slices[2, 3, 4].showing(0, 1).showing(1, 0))
    assert slices[matrix.shape].of(matrix).tolist() == matrix.tolist()


def test_any_entry_is_reached_by_paging_or_by_its_index():
    array = np.arange(3000).reshape(2, 15, 100)
    first = Slice.first(array.shape)
    page = value_html(array, first.turned(1, 9))
    assert re.findall(r"<th>(\d+)", page) == ["96", "97", "98", "99", "12", "13", "14"]
    assert f">{array[0, 14, 99]}<" in page
    for text, index in {"1, 3, 50": (1, 3, 50), "50": (0, 0, 50), "[-1 -1]": (0, 14, 99)}.items():
        assert marked(value_html(array, first.going_to_typed(text))) == str(array[index])
    for text in ("100", "0, 0, 0, 0", "1.5", "a"):
        with pytest.raises(wb.WorkbenchError, match="index"):
            first.going_to_typed(text)


def marked(html):
    return re.search(r"<td[^>]*aria-current[^>]*>([^<]*)", html)[1]


def test_the_pointer_reads_the_entry_that_colours_its_pixel():
    plane = np.ones((1000, 10), "float32")
    plane[501, 3], plane[502, 3], plane[999, 9] = np.nan, 9, -5
    assert place_under(plane, 0.5, 0.35) == (501, 3)
    assert place_under(plane, 1.0, 1.0) == (999, 9)


def test_one_nan_among_a_million_shows_in_the_heat_map():
    array = np.ones((1000, 1000), "float32")
    array[501, 3] = np.nan
    png = base64.b64decode(
        re.search(r"base64,([^\"]+)", value_html(array, Slice.first(array.shape)))[1]
    )
    lines = np.frombuffer(zlib.decompress(png[png.index(b"IDAT") + 4 : -16]), "uint8")
    pixels = lines.reshape(250, -1)[:, 1:].reshape(250, 250, 3)
    assert np.argwhere((pixels != pixels[0, 0]).any(axis=-1)).tolist() == [[125, 0]]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.array(3.5), "3.5"),
        (np.zeros((2, 0)), "no entries"),
        (np.array(["<b>"] * 9, object), "&lt;b&gt;"),
        (np.arange(12).reshape(3, 4) > 5, "True"),
        (np.full(12, np.nan), "nan"),
        (np.array([-1e308, 1e308] * 6), "1e+308"),
        (np.arange(12) + 2**62, str(2**62 + 1)),
        ([np.ones(2)], "sequence of 1"),
        (np.arange(12).astype("uint8"), "11"),
        (np.arange(12) * 1j, "11j"),
        (np.arange(12).astype(DTYPES[onnx.TensorProto.BFLOAT16]), "11"),
        (None, "None"),
    ],
)
def test_any_value_can_be_shown(value, shown):
    assert shown in value_html(value, Slice.first(getattr(value, "shape", ())))


def test_an_archive_with_one_array_feeds_the_only_input():
    session = Session(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }"))
    session.run.upload("a.npz", file_of(np.savez, np.arange(2)))
    session.run.run_all()
    assert output(session).tolist() == [0, -1]


def test_what_no_longer_fits_is_not_called_given(session):
    session.run.give({"A": np.ones(4)})
    session.workspace.open(parse("g (float[2] A) => (float[2] y) { y = Neg(A) }"))
    assert not session.run.is_given(session.workspace.graph.inputs[0])
    session.run.run_all()
    assert "'A' no longer fits" in session.workspace.message.text
    session.workspace.undo()
    assert session.run.is_given(session.workspace.graph.inputs[0])


def test_an_error_goes_with_the_users_next_action(session):
    workspace = session.workspace
    workspace.attempt(session.build.delete)
    workspace.attempt(lambda: None, by_user=False)
    assert workspace.message.is_error
    workspace.attempt(session.view.turn)
    assert workspace.message is None
