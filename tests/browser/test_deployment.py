"""Cutting, the Adapt tab and profiles, in a real JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.browser.mouse import run_in_new_cell, show

pytestmark = pytest.mark.xdist_group("browser")


def test_a_model_is_profiled_cut_and_lowered(lab, tab):
    bench = show(lab, tab, "wb.Workbench(wb.examples.mlp())")
    bench.press("Profile")
    bench.press("Measure")
    bench.press("FLOPs")
    bench[".wb-results .wb-stack"].first.click()
    bench.press("Cut here")
    bench.says(".wb-verdict", "same outputs")
    bench.press("Adapt")
    bench.field("Opset").fill("13")
    bench.field("Opset").press("Enter")
    bench.says(".wb-grid", "lower_opset")
    bench.says(".wb-verdict", "same outputs")

    output = run_in_new_cell(tab, "wb.profile(wb.examples.conv_net())")
    table = output.locator("table").first
    table.get_by_text("FLOPs").click()
    expect(table.locator("tbody tr").first).to_contain_text("Conv")
    table.get_by_text("FLOPs").click()
    expect(table.locator("tbody tr").last).to_contain_text("Conv")
