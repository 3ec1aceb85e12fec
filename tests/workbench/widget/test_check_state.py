"""What the badge, a save and a report claim once edits and rewrites are mixed."""

from pathlib import Path

import pytest

import workbench as wb
from tests.workbench.widget.driving import awaited, click, finish_background
from workbench._widget.state.session import Session


@wb.rule(lambda op, x: op.Sigmoid(x))
def spoil(b, x):
    return b.Tanh(x)


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = Session(wb.examples.conv_net().to_onnx())
    session.passes.offer([spoil])
    return session


def save(session, path):
    """The message."""
    session.files.toggle("Save")
    session.files.type_path(path)
    session.files.confirm()
    return session.workspace.message.text


def report(session):
    save(session, "a.html")
    return Path("a.html").read_text().partition("<header>")[2].partition("</header>")[0]


def mark_an_output(session):
    click(session, "Flatten")
    session.build.toggle_output()


def test_the_report_of_an_edit_shows_it_and_claims_no_verdict(session):
    click(session, "Mul")
    session.build.delete()
    said = report(session)
    assert "1 removed" in said and "not compared" in said and "✓" not in said
    assert session.checks.history().verdict.status == "unchecked"


def test_an_edit_does_not_hide_a_wrong_rewrite(session):
    session.passes.apply("spoil")
    awaited(session, session.checks.verdict)
    mark_an_output(session)
    session.passes.apply("fuse_conv_batchnorm")
    assert awaited(session, session.checks.verdict).status == "same"
    assert session.checks.doubt().outcome.value.status == "differs"
    assert "made its outputs differ" in save(session, "a.onnx")
    said = report(session)
    assert "spoil" in said and "only the rewrites that start from the last edit" in said

    session.checks.tell_of_doubt()
    workspace = session.workspace
    assert workspace.step.name == "spoil" and "step 1," in workspace.message.text
    numbers = [workspace.document.numbered(position) for position in range(1, workspace.end)]
    assert numbers == [(1, 2), (2, 2), (1, 1), (1, 2), (2, 2)]


def test_right_rewrites_leave_no_doubt_after_an_edit(session):
    session.passes.apply("fuse_conv_batchnorm")
    mark_an_output(session)
    assert session.checks.doubt().outcome.pending
    finish_background(session)
    assert session.checks.doubt() is None
    assert save(session, "a.onnx") == "Saved 'a.onnx'."


@pytest.mark.parametrize("path", ["a.onnx", "a.py"])
def test_a_save_before_the_verdict_says_so(session, path):
    session.passes.apply("spoil")
    assert "has not finished" in save(session, path)


def test_a_pass_on_a_red_diff_leaves_the_diff_red(session):
    graph = session.workspace.graph
    session.workspace.open(wb.diff(graph, wb.optimize(graph, [spoil], check=False).graph))
    session.passes.apply("fuse_conv_batchnorm")
    session.checks.doubt()
    assert awaited(session, session.checks.verdict).status == "same"
    doubt = session.checks.doubt()
    assert doubt.document.diff and doubt.outcome.value.status == "differs"
    assert "first model to the second made its outputs differ" in save(session, "a.onnx")
