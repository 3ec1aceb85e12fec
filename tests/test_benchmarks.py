"""The benchmarks of the verdict run, and score it as they say. Nothing is downloaded."""

from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from benchmarks import models, narrow, precision, verdicts
from tests.engine.precision.models import normal, normed, with_outlier
from tests.judge import parse


@pytest.mark.parametrize("kind", [*narrow.GENERATED, "control"])
def test_onnxruntime_confirms_every_generated_case(kind):
    cases = narrow.select(["generated", kind])
    assert cases
    for case in cases:
        rewrite, changed = narrow.plant(case)  # raises unless it is confirmed
        assert changed != rewrite.model


def test_filters_choose_cases():
    def names(*filters):
        return [str(case) for case in narrow.select(filters)]

    assert names("generated/band/1") == ["generated/band/1/rule"]
    assert names("real", "guard,sentinel", "llama") == [
        "llama/guard/3/compare",
        "llama/guard/7/rule",
    ]
    assert len(names("generated", "fault")) >= 100
    with pytest.raises(SystemExit):
        narrow.main(["no_such_kind"])


def test_a_fault_counts_only_if_the_verdicts_inputs_show_it(monkeypatch):
    (case,) = narrow.select(["generated/sentinel/0/compare"])
    witness = narrow.plant(case)[0].inputs
    for status, inputs, expected in [
        ("same", None, "same"),
        ("differs", None, "no input known"),
        ("differs", witness, "inputs show it"),
        ("differs", {"x": np.ones((1, 8), np.float32)}, "inputs do not show it"),
        ("differs", {"x": np.ones(3, np.float32)}, "inputs do not show it"),
    ]:
        verdict = SimpleNamespace(status=status, inputs=inputs)
        monkeypatch.setattr(wb, "compare", lambda old, new, verdict=verdict: verdict)
        assert narrow.outcome(case) == expected


def test_narrow_reports_faults_on_every_route_and_controls(capsys):
    narrow.main(["generated", "branch/0,branch/1,branch/2,abs_as_max"])
    report = capsys.readouterr().out
    assert "raised" not in report
    assert "| all | 3 |" in report
    assert all(f"| {route} | 1 |" in report for route in narrow.ROUTES)
    assert "0 of 2 not the same" in report


def test_verdicts_measures_a_model_that_the_folder_holds(tmp_path, monkeypatch, capsys):
    text = "g (float[N,3,H,W] x) => (float[N,3,H,W] y) { h = Identity(x) y = Tanh(h) }"
    wb.load(parse(text)).save(tmp_path / "ocr_rec.onnx")
    monkeypatch.setattr(models, "FOLDER", tmp_path)
    verdicts.main(["ocr_rec"])
    report = capsys.readouterr().out
    assert "| ocr_rec | 18 | same | 1 |" in report
    assert "| ocr_rec | 24 | same | 1 |" in report


def test_the_sweep_of_a_quantised_model_agrees_with_the_ranking(tmp_path):
    with_outlier().save(path := tmp_path / "model.onnx")
    row = precision.sweep_row(path, precision.static("MatMul"), {"x": normal(16, 32)})
    assert (row[0], row[3]) == (4, "4 of 4, 0.0%")


def test_the_judge_of_float16_rounds_at_each_node():
    half = wb.optimize(normed(), ["add_fp16_cast"], check=False).graph.to_onnx()
    assert not precision.rounded_outputs(half, {"x": 1000 * normal(2, 32)})[0].any()
