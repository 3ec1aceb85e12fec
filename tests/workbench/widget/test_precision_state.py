import pytest

import workbench as wb
from tests.engine.precision.models import normal, normed, quantised, runtime_error, with_outlier
from tests.workbench.widget.driving import awaited
from workbench._widget.state.session import Session

X = {"x": normal(16, 32)}


def opened(source, **variables):
    session = Session(source, variables)
    session.run.give(X)
    return session


def status(session):
    return awaited(session, session.checks.verdict).status


def test_a_tolerance_holds_for_the_verdict_and_each_step_until_it_is_undone():
    session = opened(normed())
    session.passes.apply("add_fp16_cast")
    assert status(session) == "differs"
    session.precision.set_tolerance(" 1% ")
    assert status(session) == "same"
    assert 0 < awaited(session, session.checks.outputs)["y"].relative_error < 0.01
    session.workspace.move(-1)
    assert awaited(session, session.checks.step_verdict).status == "same"
    session.workspace.undo()
    assert status(session) == "differs"


@pytest.mark.parametrize("typed", ["a bit", "0,01", "-1", "nan"])
def test_a_tolerance_that_is_no_number_changes_nothing(typed):
    session = opened(normed())
    assert not session.workspace.attempt(lambda: session.precision.set_tolerance(typed))
    assert "tolerance" in session.workspace.message.text
    assert not session.workspace.past


def test_converting_keeps_its_reasons_and_its_tolerance():
    session = opened(normed())
    session.precision.convert("float16")
    document = session.workspace.document
    assert (document.tolerance, status(session)) == (0.01, "same")
    session.precision.reveal(next(iter(document.kept)))
    assert session.view.selection.name == "square"
    session.workspace.open(normed())
    assert session.workspace.document.tolerance is None


def test_a_history_brings_its_tolerance():
    bench = wb.Workbench(wb.mixed_precision(normed(), X, tolerance=0.02))
    assert bench.history.verdict.tolerance == 0.02
    bench.close()
    bench = wb.Workbench(normed(), tolerance=0.5)
    assert bench.history.verdict.tolerance == 0.5
    bench.close()


@pytest.mark.parametrize("source", ["variable", "path", "diff"])
def test_ranking_colours_the_original_and_restoring_opens_the_result(source, tmp_path):
    graph = with_outlier()
    small = quantised(graph, tmp_path)
    session = opened(wb.diff(graph, small) if source == "diff" else graph, small=small)
    typed = {"variable": "small", "path": str(tmp_path / "quantised.onnx"), "diff": ""}
    session.view.choose_tab("Precision")
    session.precision.type_quantised(typed[source])
    session.precision.rank()
    assert session.precision.ranking[0].node.name == "second"
    assert session.colouring(session.view.panes()[0].scene).fills
    session.precision.restore(1)
    assert runtime_error(graph, session.workspace.graph, X) < 0.1
    assert session.precision.ranking is not None
    session.workspace.open(normed())
    assert session.precision.ranking is None
