import onnx
import pytest

import workbench as wb
from workbench._widget.state.session import Session


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Session(wb.examples.mlp())


def confirm(session, mode, path):
    if session.files.mode != mode:
        session.files.toggle(mode)
    session.files.type_path(path)
    return session.workspace.attempt(session.files.confirm)


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.svg", b"<svg"), ("a.png", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.dot", b"digraph")],
)
def test_the_picture_is_saved_by_extension(session, tmp_path, name, start):
    assert confirm(session, "Save", name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_model_and_the_code_are_saved(session, tmp_path):
    assert confirm(session, "Save", "a.onnx")
    assert confirm(session, "Save", "a.py")
    exec((tmp_path / "a.py").read_text(), scope := {})
    assert not wb.diff(scope["g"], onnx.load("a.onnx"))


def test_the_report_is_saved(session, tmp_path):
    session.passes.apply_all()
    assert confirm(session, "Save", "a.html")
    assert session.workspace.document.rewrites[0].name in (tmp_path / "a.html").read_text()


def test_only_another_button_replaces_a_file(session, tmp_path):
    (tmp_path / "a.onnx").write_text("precious")
    confirm(session, "Save", "a.onnx")
    session.files.confirm()  # a double click
    assert (tmp_path / "a.onnx").read_text() == "precious"
    session.files.replace()
    assert wb.load("a.onnx").ops == session.workspace.graph.ops


def test_the_answer_is_for_the_file_that_was_asked_about(session, tmp_path):
    for name in ("a.onnx", "b.onnx"):
        (tmp_path / name).write_text("precious")
    confirm(session, "Save", "a.onnx")
    session.files.type_path("b.onnx")
    session.files.replace()
    assert (tmp_path / "b.onnx").read_text() == "precious"


def test_a_double_click_on_open_does_not_save(session):
    wb.examples.arithmetic().save("a.onnx")
    confirm(session, "Open", "a.onnx")
    session.files.confirm()
    assert (session.files.confirming, session.workspace.message) == (None, None)


@pytest.mark.parametrize(
    ("mode", "path", "cause"),
    [
        ("Open", "missing.onnx", "does not exist"),
        ("Open", " ", "path"),
        ("Save", "a.txt2", "extension"),
        ("Save", "nowhere/a.onnx", "folder"),
    ],
)
def test_a_bad_path_shows_its_cause_and_loses_nothing(session, mode, path, cause):
    document = session.workspace.document
    assert not confirm(session, mode, path)
    assert cause in session.workspace.message.text
    assert (session.workspace.document, session.files.mode) == (document, mode)


def test_opening_can_be_undone(session):
    session.files.open_upload("a.onnx", wb.examples.arithmetic().to_onnx().SerializeToString())
    assert (session.workspace.document.name, session.workspace.graph.ops) == (
        "a.onnx",
        ["Add", "Mul"],
    )
    session.files.open_example(None)
    session.workspace.undo()
    session.workspace.undo()
    assert "Softmax" in session.workspace.graph.ops
