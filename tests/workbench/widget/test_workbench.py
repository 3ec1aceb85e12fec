"""The public object, and the panels and threads behind it, with no browser."""

import gc
import html
import json
import re
import subprocess
import sys
import threading
import weakref

import nbclient
import nbformat
import numpy as np
import pytest
from ipywidgets.widgets import widget

import workbench as wb
from tests.workbench.widget.driving import settle, with_cache
from workbench._widget.front.widgets import Sheet
from workbench.engine.ir.graph import all_nodes
from workbench.engine.support.progress import checkpoint
from workbench.renderers.graphviz_process import LayoutError

OPEN_WIDGETS = widget._instances if hasattr(widget, "_instances") else widget.Widget.widgets
MARKUP = "<b x='\">"


def do(bench, action):
    """As the browser would: through the queue, and with all the side work that follows."""
    bench._screen.actions.submit(action)
    settle()


@pytest.fixture
def painted():
    """Makes workbenches whose panels are there, as after their first picture."""
    made = []

    def make(*arguments, **keywords):
        made.append(bench := wb.Workbench(*arguments, **keywords))
        do(bench, bench._screen._painted)
        return bench

    yield make
    for bench in made:
        bench.close()


def sheets(bench):
    return [w for w in bench._screen._controls._made.values() if isinstance(w, Sheet)]


def press(sheet, action, word=""):
    """Its first button that calls this action, with the word in its arguments."""
    arguments = re.search(rf'data-do="{action}" data-with="([^"]*{word}[^"]*)"', sheet.html)[1]
    sheet._receive(sheet, {"action": action, "args": json.loads(html.unescape(arguments))}, [])
    settle()


def test_its_public_names_are_few(painted):
    bench = painted()
    assert [name for name in dir(bench) if name[0] != "_"] == [
        "close",
        "graph",
        "history",
        "selection",
    ]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'graph'"):
        bench.grahp = wb.examples.mlp()


def test_setting_the_graph_redraws_and_a_bad_one_raises(painted):
    bench = painted(wb.examples.arithmetic())
    bench.graph = graph = wb.examples.mlp()
    assert "Softmax" in bench._screen.canvas.widget.panes[0]["svg"]
    with pytest.raises(wb.WorkbenchError, match="does not exist"):
        bench.graph = "missing.onnx"
    assert bench.graph is graph


def test_the_selection_is_set_by_name_or_record(painted):
    bench = painted(wb.examples.arithmetic())
    bench.selection = "A"
    assert bench.selection is bench.graph.inputs[0]
    bench.selection = bench.graph.nodes[1]
    assert bench._screen.canvas.widget.marks[0]["selected"]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'sum'"):
        bench.selection = "summ"


def test_a_history_opens_with_its_steps_and_verdict(painted):
    history = wb.optimize(wb.examples.conv_net())
    bench = painted(history)
    assert (list(bench.history.steps), bench.graph) == (list(history.steps), history.graph)
    assert bench.history.verdict is history.verdict


def marked_up():
    b = wb.Builder(name=MARKUP)
    with b.scope(MARKUP):
        x = b.input(MARKUP, [MARKUP, 2]) + b.weight(np.zeros(2, "float32"), MARKUP)
        y = b.custom(MARKUP, x, domain="my", outputs=[("float32", [2])], note=MARKUP)
    b.annotate(y, MARKUP, MARKUP)
    return b.build(y)


@pytest.mark.parametrize("example", [marked_up, wb.examples.rnn, wb.examples.needless_work])
def test_every_panel_draws_every_node_and_step_with_names_as_text(painted, example):
    bench = painted(example())
    session = bench._screen.session

    def check(action):
        do(bench, action)
        assert (
            session.workspace.message is None or "Unexpected" not in session.workspace.message.text
        )
        for sheet in sheets(bench):
            assert "<b " not in sheet.html
            assert "Unexpected" not in sheet.html
            assert set(re.findall(r'data-do="(\w+)"', sheet.html)) <= sheet._actions.keys()

    check(
        lambda: (
            session.view.choose_tab("Run"),
            session.files.toggle("Save"),
            session.run.run_all(),
        )
    )
    for item in (*all_nodes(bench.graph), *bench.graph.inputs, *bench.graph.weights):
        check(lambda item=item: session.view.reveal(item))
    check(lambda: (session.view.search("b"), session.view.select_in_graph(bench.graph.nodes[-1])))
    check(session.build.start_editing)
    check(lambda: (session.view.choose_tab("Passes"), session.passes.apply_all()))
    for _ in range(min(session.workspace.end, 8)):
        check(lambda: session.workspace.move(-1))


def test_a_sheets_button_reaches_the_session(painted):
    bench = painted(wb.examples.conv_net())
    sheet = next(sheet for sheet in sheets(bench) if "wb-found" in sheet.html)
    press(sheet, "apply", "silu")
    assert "Swish" in bench.graph.ops


def test_every_input_has_a_field_that_keeps_its_text_when_folded(painted):
    bench = painted(with_cache(30))
    do(bench, lambda: bench._screen.session.view.choose_tab("Run"))
    form, widgets = bench._screen.grid._panel("Run")._form.widget, len(OPEN_WIDGETS)
    _, *series = form.children

    def toggle_all():
        for sheet in series:
            press(sheet, "toggle_inputs")
        return {w.description: w for w in form.children if not isinstance(w, Sheet)}

    fields = toggle_all()
    assert fields.keys() == {value.name for value in bench.graph.inputs}
    fields["past.29.value"].value = "7"
    assert (list(toggle_all()), len(OPEN_WIDGETS)) == (["x"], widgets)
    assert "1 set" in series[1].html
    assert toggle_all()["past.29.value"].value == "7"


def test_long_work_shows_progress_and_can_be_cancelled(painted):
    def endless(model):
        while True:
            checkpoint()
            threading.Event().wait(0.005)

    bench = painted(wb.examples.mlp(), passes=[wb.external(endless, name="endless")])
    screen, graph, shown = bench._screen, bench.graph, threading.Event()
    bar = screen.grid.status._progress
    bar.observe(lambda change: "wb-hidden" in change["new"] or shown.set(), "_dom_classes")
    screen.actions.submit(screen.session.passes.apply_all)
    assert shown.wait(60)
    screen.actions.cancel()
    settle()
    assert (screen.session.workspace.message.text, bench.graph) == ("Cancelled.", graph)
    assert "wb-hidden" in bar._dom_classes


def test_without_a_layout_the_ops_are_listed(painted, monkeypatch):
    def refuse(scene):
        raise LayoutError("Graphviz is missing.")

    monkeypatch.setattr("workbench._widget.panels.canvas.scene_svg", refuse)
    note = painted(wb.examples.arithmetic())._screen.canvas.widget.panes[0]["note"]
    assert "Graphviz is missing." in note
    assert "Add, Mul" in note


def test_closing_frees_the_graphs_and_every_widget(painted):
    widgets = len(OPEN_WIDGETS)
    bench = painted(wb.examples.conv_net().to_onnx())
    session = bench._screen.session
    do(bench, session.passes.apply_all)
    do(bench, lambda s=session: (s.view.choose_tab("Run"), s.run.run_all()))
    held = [weakref.ref(x) for x in (session, bench.graph, bench.graph.weights[0].tensor)]
    del session
    bench.close()
    settle()
    gc.collect()
    assert [ref() for ref in held] == [None] * 3
    assert len(OPEN_WIDGETS) == widgets
    with pytest.raises(wb.WorkbenchError, match="closed"):
        bench.selection = None


def test_importing_the_package_loads_no_widget_library():
    code = "import sys, workbench as wb; wb.examples.mlp(); sys.exit('ipywidgets' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_with_no_browser_a_cell_leaves_the_latest_picture():
    cells = [
        "import workbench as wb\nbench = wb.Workbench(wb.examples.arithmetic())\nbench",
        "bench.graph = wb.examples.mlp()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook)
    widget, preview = notebook.cells[0].outputs
    assert "application/vnd.jupyter.widget-view+json" in widget.data
    assert "Softmax" in preview.data["image/svg+xml"]
    assert "<img" in preview.data["text/html"]
    assert notebook.cells[1].outputs == []


def test_a_host_without_widgets_gets_the_picture(painted):
    assert "Softmax" in painted(wb.examples.mlp())._repr_mimebundle_()["image/svg+xml"]


def test_op_counts_agree_when_there_are_bodies(painted):
    bench = painted(wb.examples.rnn())
    count = sum(node.op_type != "Constant" for node in all_nodes(bench.graph))
    shown = " ".join([repr(bench), repr(bench.graph), *(sheet.html for sheet in sheets(bench))])
    assert set(re.findall(r"(\d+) ops?\b", shown)) == {str(count)} != {str(len(bench.graph.ops))}
