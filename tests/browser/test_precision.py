"""The Precision tab, in a real JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.browser.mouse import show
from tests.engine.precision.models import normed, quantised, with_outlier

pytestmark = pytest.mark.xdist_group("browser")

INPUTS = "inputs={'x': np.random.default_rng(0).normal(0, 300, (16, 32))}"


def test_a_model_is_converted_and_a_kept_node_is_found(lab, tab, tmp_path):
    normed().save(path := tmp_path / "normed.onnx")
    bench = show(lab, tab, f"wb.Workbench({str(path)!r}, {INPUTS})")
    bench.press("Precision")
    bench.press("To float16")
    bench.says(".wb-verdict", "same outputs")
    expect(bench.field("Tolerance")).to_have_value("0.01")
    bench[".wb-precision .wb-row"].first.click()
    bench.says(".wb-inspector", "Pow")
    bench.field("Tolerance").fill("1e-6")
    bench.field("Tolerance").press("Enter")
    bench.says(".wb-verdict", "outputs differ")


def test_layers_are_ranked_and_restored(lab, tab, tmp_path):
    quantised(with_outlier(), tmp_path)
    bench = show(
        lab, tab, f"wb.Workbench({str(tmp_path / 'float.onnx')!r}, {INPUTS}, tolerance=0.1)"
    )
    bench.press("Precision")
    bench.field("Quantised").fill(str(tmp_path / "quantised.onnx"))
    bench.press("Rank its layers")
    expect(bench[".wb-precision .wb-row"].first).to_contain_text("second")
    bench.press("1", within=".wb-precision")
    bench.says(".wb-verdict", "same outputs")
