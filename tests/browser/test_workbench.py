"""The widget in a real JupyterLab, worked with the mouse."""

import io
import shutil

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.deep_model import deep_model
from tests.browser.lab import ROOT, command
from tests.browser.mouse import Bench, show

pytestmark = pytest.mark.xdist_group("browser")

STATIC_PREVIEW = "[class^=wb-static] img"
BLOCK = ["Conv", "BatchNormalization", "Sigmoid", "Mul"]
HEAD = ["GlobalAveragePool", "Flatten", "Gemm"]


def test_the_tour_applies_a_pass_and_undoes_it(lab, tab):
    shutil.copy(ROOT / "notebooks" / "01_tour.ipynb", lab.folder)
    lab.open(tab, "01_tour.ipynb")
    command(tab, "notebook:run-all-cells")
    bench = Bench(tab)
    bench.click_card("Conv")
    bench.says(".wb-inspector", "pads")
    expect(bench[".wb-lists [aria-current] .wb-op"]).to_have_text("Conv")
    before = bench.listed_ops().all_inner_texts()
    assert "BatchNormalization" in before

    bench.apply("fuse_conv_batchnorm")
    bench.ops(*(op for op in before if op != "BatchNormalization"))
    bench.says(".wb-verdict", "same outputs")
    bench.press("Undo")
    bench.ops(*before)


def test_build_from_empty_and_run(lab, tab):
    bench = show(lab, tab, "wb.Workbench()")
    for name in "ABC":
        bench.press("Input")
        expect(bench.field("name")).to_have_value("")
        bench.field("name").fill(name)
        bench.field("shape").fill("4")
        bench.says(".wb-preview", "float32[4]")
        bench.press("Add", ".wb-side")
        expect(bench.cards(name)).to_be_visible()
    for op, operands in (("Add", ["A", "B"]), ("Mul", ["Add", "C"])):
        bench[".wb-palette .wb-strong"].get_by_text(op, exact=True).click()
        bench.says(".wb-preview", op)  # the mistake: it lacks an input
        for operand in operands:
            bench.click_card(operand)
        bench.says(".wb-preview", "→ float32[4]")
        bench.press("Add", ".wb-side")
        bench.says(".wb-inspector .wb-title", op)
    bench.press("Mark as output")
    bench.says(".wb-listing", "b.build(")

    bench.press("Run", ".wb-tabs")
    bench.field("A").fill("1, 2, 3, 4")
    bench.field("B").fill("5 6 7 8")
    np.save(file := io.BytesIO(), np.arange(9, 13))
    bench.upload("C.npy", file.getvalue())
    expect(bench.field("C")).to_have_attribute("placeholder", "given float32[4]")
    bench.press("Run", ".wb-side")
    bench.says(".wb-results", "54, 80, 110, 144")


def test_step_through_fusions_and_back_then_reopen(lab, tab):
    bench = show(lab, tab, "wb.Workbench(wb.examples.conv_net().to_onnx())")
    bench.press("Apply all")
    bench.ops("Conv", "Swish", "Conv", "Swish", *HEAD)
    bench.press("Start", ".wb-transport")
    bench.ops(*BLOCK, *BLOCK, *HEAD)
    for number in (1, 2, 3, 4):
        bench.press("Next step")
        bench.says(".wb-caption", f"Step {number} of 4")
        bench.says(".wb-heads", f"After: {11 - number} ops")
    bench.says(".wb-caption", "same outputs")

    papers = bench[".wb-paper"]
    before = [paper.bounding_box()["y"] for paper in papers.all()]
    bench.drag(0, 60)
    assert [p.bounding_box()["y"] for p in papers.all()] == pytest.approx([y + 60 for y in before])

    for number in (3, 2, 1):
        bench.press("Previous step")
        bench.says(".wb-caption", f"{number} of 4")
    bench[".wb-lists .wb-removed-op"].last.click()
    expect(bench[".wb-pane:first-child g.node.wb-selected"]).to_have_count(1)
    bench.press("Play or pause")
    bench.says(".wb-caption", "Result")

    preview = tab.locator(STATIC_PREVIEW)
    tab.wait_for_function(
        """image => (svg => svg.includes("Swish") && !svg.includes("Sigmoid"))(
            atob(document.querySelector(image).src.split(",")[1]))""",
        arg=STATIC_PREVIEW,
    )
    expect(preview).to_be_hidden()
    name = tab.evaluate("jupyterapp.shell.currentWidget.context.path")
    command(tab, "docmanager:save")
    lab.close_notebooks(tab)
    lab.load(tab)
    lab.open(tab, name)
    expect(preview).to_be_visible()
    assert preview.evaluate("image => image.decode().then(() => image.naturalHeight)") > 300
    expect(tab.locator(".wb-bench")).to_have_count(0)
    expect(tab.get_by_text("model not found")).to_be_hidden()


def test_find_a_planted_nan_beside_another_workbench(lab, tab):
    first = show(
        lab, tab, "wb.Workbench(wb.examples.with_nan())", "wb.Workbench(wb.examples.mlp())"
    )
    first.press("Run", ".wb-tabs")
    first.press("First NaN")
    first.says(".wb-inspector .wb-title", "Sqrt")
    expect(first["g.node.wb-selected"]).to_contain_text("Sqrt")
    expect(first[".wb-heat"]).to_be_visible()

    second = Bench(tab, 1)
    expect(second[".wb-selected"]).to_have_count(0)
    second.click_card("Relu")
    second.says(".wb-inspector .wb-title", "Relu")
    first.says(".wb-inspector .wb-title", "Sqrt")


def test_search_a_large_upload_and_open_its_scopes(lab, tab):
    model = deep_model(4000)
    model.doc_string = "x" * (11 << 20)  # more than one message can carry
    bench = show(lab, tab, "wb.Workbench()")
    bench.press("Open")
    bench.upload("deep.onnx", model.SerializeToString())
    bench.says(".wb-navigator", "4,000 ops")
    assert bench["g.node"].count() < 300

    bench[".wb-search input"].fill("layer.137/attention/Softmax")
    bench[".wb-matches .wb-row"].click()
    expect(bench["g.node.wb-selected"]).to_contain_text("Softmax")
    expect(bench["g.node.wb-selected"]).to_be_in_viewport()
    expect(bench[".wb-minimap"]).to_be_visible()

    bench.press("Refold")
    expect(bench.cards("Softmax")).to_have_count(0)
    folded = bench["g.node"].count()
    bench.press("Fit to view")
    bench["g.wb-scope.wb-match"].dblclick()
    expect(bench["g.node"]).not_to_have_count(folded)
    expect(bench["g.cluster.wb-selected"]).to_be_in_viewport()


def test_keyboard_wheel_errors_and_markup_in_names(lab, tab):
    markup = "<img src=x onerror=window.struck=1>$a$"
    b = wb.Builder(name=markup)
    onnx.save(b.build(b.Relu(b.input(markup, [2]), name=f"{markup}!")).to_onnx(), lab.folder / "m")
    bench = show(lab, tab, "print('\\n' * 60)", "wb.Workbench('m')")
    notebook = tab.locator(".jp-Notebook, .jp-WindowedPanel-outer").last  # in JupyterLab 3, and 4
    paper, scrolled = bench[".wb-paper"], notebook.evaluate("n => n.scrollTop")
    placed = paper.get_attribute("style")
    bench[".wb-stage"].hover()
    tab.mouse.wheel(0, -40)
    expect(notebook).not_to_have_js_property("scrollTop", scrolled)
    assert paper.get_attribute("style") == placed

    bench.click_card("Relu")
    bench.says(".wb-inspector .wb-title", f"{markup}!")
    tab.mouse.wheel(0, 20)
    expect(paper).not_to_have_attribute("style", placed)

    tab.keyboard.type("dd")  # in the notebook, that deletes the cell
    tab.keyboard.press("ArrowUp")
    bench.says(".wb-inspector .wb-title", "Input")
    tab.keyboard.press("Delete")
    bench.says(".wb-error", "is still read by")
    bench.press("Op list and costs")
    bench.ops("Relu")
    assert tab.evaluate("window.struck") is None
    expect(bench["img[src=x], mjx-container"]).to_have_count(0)


def test_it_works_when_its_modules_are_slow_to_load(lab, tab):
    slowed = """from workbench._widget.front.widgets import Sheet, Viewer
for kind in (Sheet, Viewer):
    kind._esm = "await new Promise((go) => setTimeout(go, 2100));" + kind._esm"""
    bench = show(lab, tab, slowed, "wb.Workbench(wb.examples.mlp())")
    bench.apply("fuse_matmul_weight_bias")
    expect(bench.cards("Gemm")).to_have_count(2)
    bench.says(".wb-verdict", "same outputs")
