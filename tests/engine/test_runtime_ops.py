"""The ops that onnxruntime has in the standard domain, and ONNX does not."""

import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, feeds_of, model_of, rewritten
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from workbench.engine.ir.schemas import find_schema, is_runtime_op
from workbench.engine.support.errors import Unsupported

NODES = {
    "SimplifiedLayerNormalization": (17, "<axis = -1, epsilon = 0.1>(i, #[1.0, 2.0, 3.0])"),
    "LayerNormalization": (12, "<axis = -1>(i, #[1.0, 2.0, 3.0], #[0.0, 1.0, 0.5])"),
    "ImageScaler": (8, "<scale = 0.5, bias = [1.0, -2.0]>(i)"),
    "MeanVarianceNormalization": (8, "<across_channels = 1>(i)"),
    "ThresholdedRelu": (9, "<alpha = 0.5>(i)"),
    "Affine": (9, "<alpha = 2.0, beta = 1.0>(i)"),
}


def model_with(op):
    opset, rest = NODES[op]
    body = f"i = Identity(x) t = {op}{rest} y = Neg(t)"
    return model_of("float[1,2,2,3] x", body, "float[1,2,2,3] y", opset)


def test_every_one_is_known():
    for schema in get_all_operator_schema():
        if not schema.domain and not schema.deprecated:
            op, opset = schema.name, schema.since_version
            assert find_schema(op, "", opset) or is_runtime_op(op, opset), op


@pytest.mark.parametrize("op", NODES)
def test_it_is_no_problem_and_passes_work_around_it(op):
    assert not wb.load(model_with(op)).problems
    assert rewritten(model_with(op)).ops == [op, "Neg"]


@pytest.mark.parametrize("op", NODES)
def test_only_onnxruntime_runs_it(op):
    model = model_with(op)
    graph, feeds = wb.load(model), feeds_of(model, {})
    assert_same_outputs(graph.run(feeds, backend="onnxruntime"), run_in_onnxruntime(model, feeds))
    with pytest.raises(wb.WorkbenchError, match='backend="onnxruntime"') as caught:
        graph.run(feeds)
    assert isinstance(caught.value.__cause__, Unsupported)


@pytest.mark.parametrize("op", NODES)
def test_the_builder_refuses_it(op):
    b = wb.Builder(opset=NODES[op][0])
    with pytest.raises((wb.WorkbenchError, AttributeError), match=op):
        getattr(b, op)(b.input("x", [1, 2, 2, 3]))


@pytest.mark.parametrize("op", sorted(NODES.keys() - {"Affine"}))
def test_an_upgrade_keeps_its_meaning(op):
    graph = wb.optimize(model_with(op), opset=21, check=False).graph
    assert_equivalent(graph, model_with(op))
    if op != "SimplifiedLayerNormalization":
        assert_valid(graph)


def test_one_that_onnxruntime_dropped_is_a_problem_and_stops_an_upgrade():
    (problem,) = wb.load(model_of("float[2] x", "y = Affine(x)", opset=10)).problems
    assert "ended with opset 9" in str(problem)
    with pytest.raises(wb.WorkbenchError, match="ends with opset 9"):
        wb.optimize(model_with("Affine"), opset=21)
