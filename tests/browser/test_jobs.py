"""Ordinary jobs, done to the end in a real JupyterLab, and what the widget claims on the way."""

import re

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.lab import command
from tests.browser.mouse import Bench, run_in_new_cell, show
from tests.engine.rewriting.test_why_not import scaled_scores

pytestmark = pytest.mark.xdist_group("browser")


def test_the_copied_code_builds_the_same_graph_in_a_cell(lab, tab):
    np.savez(lab.folder / "weights.npz")  # an older file is in the way
    tab.context.grant_permissions(["clipboard-read"])
    bench = show(lab, tab, "wb.Workbench(wb.examples.conv_net())")
    bench.press("Build", ".wb-tabs")
    bench.press("Copy")
    bench.says(".wb-copy", "Copied")
    code = tab.evaluate("navigator.clipboard.readText()")
    assert code == bench[".wb-listing pre"].text_content() + "\n"
    check = "print('equal:', g.to_onnx() == wb.examples.conv_net().to_onnx())"
    expect(run_in_new_cell(tab, code + check)).to_contain_text("equal: True")


def test_the_cause_of_a_nan_far_into_a_row_is_seen(lab, tab):
    bench = show(
        lab,
        tab,
        "data = np.arange(100.0)[None]\ndata[0, 50] = -2",
        "b = wb.Builder()\nwb.Workbench(b.build(b.Sqrt(b.input('x', [1, 100]) + 0.5)))",
    )
    bench.press("Run", ".wb-tabs")
    bench.field("x").fill("data")
    bench.field("x").press("Enter")
    bench.says(".wb-results", "1 NaN")
    bench.press("First NaN")
    expect(bench[".wb-cause"]).to_have_text(re.compile(r"X \[0, 50\]-1.5Y \[0, 50\]nan"))
    expect(bench["td[aria-current]"]).to_have_text("nan")
    expect(bench["td[aria-current]"]).to_be_in_viewport()

    bench.click_card("x")
    expect(bench["td[aria-current]"]).to_have_text("-2")
    bench.press("→", ".wb-pager")
    expect(bench[".wb-numbers td"].first).to_have_text("60")
    heat = bench[".wb-heat"]
    spot = {"x": 0.905 * (heat.bounding_box()["width"] - 2), "y": 5}
    heat.hover(position=spot)
    expect(bench[".wb-reading"]).to_have_text("[0, 90] = 90")
    heat.click(position=spot)
    expect(bench["td[aria-current]"]).to_have_text("90")
    bench[".wb-pager input"].fill("7")
    bench[".wb-pager input"].press("Enter")
    expect(bench["td[aria-current]"]).to_have_text("7")


def test_why_not_leads_to_the_pass_that_clears_the_way(lab, tab):
    scaled_scores().save(lab.folder / "scores.onnx")
    bench = show(lab, tab, "wb.Workbench('scores.onnx')")
    bench.click_card("Div")
    bench.press("Why not?")
    expect(bench[".wb-inspector .wb-card"].first).to_contain_text("whose shape is computed")
    bench.apply("remove_symbolic_reshape")
    offer = bench[".wb-inspector .wb-found"].filter(has_text="fuse_linear_scale")
    expect(offer).to_be_visible()
    bench.press("Why not?")
    expect(bench[".wb-inspector"]).not_to_contain_text("Looking")
    expect(bench[".wb-inspector .wb-card"].filter(has_text="fuse_linear_scale")).to_have_count(0)
    offer.get_by_text("Apply").click()
    bench.says(".wb-caption", "fuse_linear_scale")
    bench.says(".wb-verdict", "same outputs")


def test_a_double_click_replaces_no_file_and_redo_goes_by_shift(lab, tab):
    (file := lab.folder / "graph.onnx").write_text("precious")
    bench = show(lab, tab, "wb.Workbench(wb.examples.mlp())")
    bench.press("Save", ".wb-toolbar")
    bench[".wb-files .wb-primary"].dblclick(delay=150)
    bench.says(".wb-files", "exists")
    before = bench.listed_ops().all_inner_texts()
    bench.apply("fuse_matmul_weight_bias")
    expect(bench.cards("Gemm")).to_have_count(2)
    assert file.read_text() == "precious"
    bench.press("Replace")
    bench.says(".wb-message", "Saved")
    assert "Gemm" in wb.load(file).ops

    # On a Mac, Cmd+Shift+Z gives a small letter. With Caps Lock, Ctrl+Z gives a capital.
    stage = bench[".wb-stage"]
    stage.dispatch_event("keydown", {"key": "Z", "ctrlKey": True})
    bench.ops(*before)
    stage.dispatch_event("keydown", {"key": "z", "metaKey": True, "shiftKey": True})
    expect(bench.cards("Gemm")).to_have_count(2)


def saved_picture(lab, page, name):
    command(page, "docmanager:save")
    preview = nbformat.read(lab.folder / name, 4).cells[-1].outputs[-1]
    return "".join(preview.data.get("image/svg+xml", ""))


def wait_for_preview(page, text):
    page.wait_for_function(
        """text => atob(document.querySelector("[class^=wb-static] img")?.src.split(",")[1] ?? "")
            .includes(text)""",
        arg=text,
    )


def test_a_save_after_a_reload_keeps_the_new_picture(lab, tab):
    show(lab, tab, "wb.Workbench(wb.examples.mlp())")
    name = tab.evaluate("jupyterapp.shell.currentWidget.context.path")
    wait_for_preview(tab, "MatMul")
    assert "Gemm" not in saved_picture(lab, tab, name)
    lab.load(tab)
    lab.open(tab, name)
    bench = Bench(tab)
    bench.apply("fuse_matmul_weight_bias")
    wait_for_preview(tab, "Gemm")
    assert "Gemm" in saved_picture(lab, tab, name)


@pytest.mark.parametrize("ending", ["restartKernel", "shutdown"])
def test_without_its_kernel_it_shows_its_last_picture(lab, tab, ending):
    bench = show(lab, tab, "wb.Workbench(wb.examples.mlp())")
    wait_for_preview(tab, "MatMul")
    expect(tab.locator("[class^=wb-static] img")).to_be_hidden()
    tab.evaluate(f"jupyterapp.shell.currentWidget.sessionContext.{ending}().then(() => null)")
    expect(tab.locator("[class^=wb-static] img")).to_be_visible()
    expect(bench.root).to_be_hidden()


AS_IN_COLAB = """
import sys, threading, types
import ipywidgets
output = types.SimpleNamespace(
    enable_custom_widget_manager=lambda: None, _widgets=types.SimpleNamespace(_installed_url=None)
)
sys.modules["google.colab"], sys.modules["google.colab.output"] = types.ModuleType("colab"), output
send = ipywidgets.Widget._send
def send_unless_from_our_thread(*arguments, **keywords):
    if threading.current_thread().name != "workbench":
        send(*arguments, **keywords)
ipywidgets.Widget._send = send_unless_from_our_thread
"""


def test_it_works_where_updates_from_threads_are_dropped(lab, tab):
    bench = show(lab, tab, AS_IN_COLAB, "wb.Workbench(wb.examples.conv_net().to_onnx())")
    bench.apply("fuse_conv_batchnorm")
    bench.says(".wb-verdict", "same outputs")
    bench.press("Start", ".wb-transport")
    bench.press("Play or pause")
    bench.says(".wb-caption", "Step 2 of 2")
    bench.says(".wb-caption", "Result")
    wait_for_preview(tab, "Sigmoid")
    bench.press("Run", ".wb-tabs")
    bench.press("Run", ".wb-side")
    bench.says(".wb-results", "Outputs")
