"""Small models that were once handled wrongly. `cases/index.json` gives each one's fault."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, run_in_onnxruntime, with_peak
from tests.versions import require

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "index.json").read_text())


def cases(*checks):
    chosen = [case for case in CASES if case["check"] in checks]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["name"])


def model(case, suffix=""):
    require(**case.get("needs", {}))
    return onnx.parser.parse_model((FOLDER / f"{case['name']}{suffix}.onnxtxt").read_text())


def feed(value, given, rng):
    """Listed entries, or for a shape: normal floats, small integers, and ones for a mask."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if isinstance(given, dict):
        return np.array(given["values"], dtype)
    if "mask" in value.name:
        return np.ones(given, dtype)
    drawn = rng.standard_normal(given) if dtype.kind == "f" else rng.integers(0, 3, given)
    return np.asarray(drawn, dtype)


def all_feeds(case):
    inputs, rng = {value.name: value for value in model(case).graph.input}, np.random.default_rng(0)
    listed = case.get("inputs") or [{}]
    return [{name: feed(inputs[name], x, rng) for name, x in fed.items()} for fed in listed]


def optimised(case):
    history = wb.optimize(model(case), **case.get("options", {}))
    for feeds in all_feeds(case):
        expected = run_in_onnxruntime(model(case), feeds)
        assert_same_outputs(run_in_onnxruntime(history.graph, feeds), expected)
    return history


@cases("exact")
def test_optimising_keeps_what_onnxruntime_gives(case):
    assert optimised(case).verdict.status != "differs"


@cases("nodes")
def test_optimising_leaves_few_nodes(case):
    history = optimised(case)
    assert history.verdict.status == "same"
    assert len(history.graph.nodes) <= case["most"]


@cases("same")
def test_the_verdict_is_same_with_no_inputs(case):
    assert optimised(case).verdict.status == "same"


@cases("not-same")
def test_a_result_that_onnxruntime_cannot_load_is_not_the_same(case):
    with warnings.catch_warnings(record=True, action="always") as caught:
        history = wb.optimize(model(case), **case["options"])
    try:
        run_in_onnxruntime(history.graph, all_feeds(case)[0])
    except Exception:
        assert history.verdict.status == "unchecked"
        assert history.verdict.node.op_type in str(caught[0].message)
    else:  # a later onnxruntime has the op
        assert history.verdict.status == "same"


@cases("quick")
def test_a_small_model_that_asks_for_too_much_is_unchecked(case):
    history, peak = with_peak(lambda: wb.optimize(model(case)))
    assert (history.verdict.status, peak < 1 << 30) == ("unchecked", True)
    assert "too costly" in str(history.verdict)


@cases("runs")
def test_a_run_gives_what_onnxruntime_gives(case):
    for feeds in all_feeds(case):
        expected = run_in_onnxruntime(model(case), feeds)
        assert_same_outputs(dict(wb.load(model(case)).run(feeds)), expected)


@cases("differs")
def test_a_narrow_difference_is_found_with_no_inputs(case):
    old, new = model(case), model(case, ".changed")
    verdict = wb.compare(old, new)
    assert verdict.status == "differs"
    expected, actual = (run_in_onnxruntime(m, verdict.inputs) for m in (old, new))
    with pytest.raises(AssertionError):
        assert_same_outputs(actual, expected, rtol=1e-6, atol=0)


@cases("equal")
def test_two_spellings_are_the_same(case):
    assert wb.compare(model(case), model(case, ".changed")).status == "same"
