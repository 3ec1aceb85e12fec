"""Small models on which an optimiser has gone wrong. tests/traps/index.json says how."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime

FOLDER = Path(__file__).parents[2] / "traps"
TRAPS = json.loads((FOLDER / "index.json").read_text())
EXACT = [pass_ for pass_ in wb.passes if pass_.kind == "exact"]


def feeds_for(model):
    """For every input, defaults too: mixed signs, then all negative, zeros and huge numbers."""
    rng = np.random.default_rng(0)
    for turn, spread in enumerate(
        [lambda x: x * 3, lambda x: -abs(x), np.zeros_like, lambda x: x * 1e5]
    ):
        feeds = {}
        for info in model.graph.input:
            tensor = info.type.tensor_type
            drawn = rng.normal(size=[dim.dim_value or turn + 1 for dim in tensor.shape.dim])
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            feeds[info.name] = np.asarray(
                drawn > turn - 1 if dtype.kind == "b" else spread(drawn)
            ).astype(dtype)
        yield feeds


def hold(trap, model, graph):
    result = graph.to_onnx()
    assert_valid(result)
    if trap["check"] == "size":
        assert result.ByteSize() < 10 * model.ByteSize() + 4096
    elif trap["check"].startswith("keeps:"):
        op = trap["check"].removeprefix("keeps:")
        assert graph.ops.count(op) >= wb.load(model).ops.count(op) > 0
    else:
        assert list(result.graph.input) == list(model.graph.input)
        assert list(result.graph.output) == list(model.graph.output)
        for feeds in feeds_for(model):
            expected = run_in_onnxruntime(model, feeds)
            scale = max(np.abs(x[np.isfinite(x)]).max(initial=1) for x in expected.values())
            assert_same_outputs(run_in_onnxruntime(result, feeds), expected, atol=1e-5 * scale)


@pytest.fixture(params=TRAPS, ids=lambda trap: trap["name"])
def trap(request):
    text = (FOLDER / f"{request.param['name']}.onnxtxt").read_text()
    return request.param, onnx.parser.parse_model(text)


@pytest.mark.parametrize("opset", [None, 24])
def test_the_default_pipeline(trap, opset):
    history = wb.optimize(trap[1], opset=opset)
    hold(*trap, history.graph)
    assert history.verdict.status != "differs"


def test_each_exact_pass_alone(trap):
    graph = wb.load(trap[1])
    for pass_ in EXACT:
        history = wb.optimize(graph, [pass_], check=False)
        if history.steps:
            hold(*trap, history.graph)


def test_every_trap_is_listed():
    assert {path.stem for path in FOLDER.glob("*.onnxtxt")} == {trap["name"] for trap in TRAPS}
