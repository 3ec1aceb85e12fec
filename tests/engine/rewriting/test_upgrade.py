import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, feeds_of, model_of
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from tests.versions import needs, require


def upgraded(model, opset=24):
    history = wb.optimize(model, [], opset=opset, check=False)
    assert [step.name for step in history.steps] == ["upgrade_opset"]
    assert history.graph.opset == opset
    assert_valid(history.graph)
    return history.graph


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales = [1.0, 1.0, 1.5, 2.0], mode = "nearest">(x)'),
        (9, 'y = Upsample<mode = "linear">(x, #[1.0, 1.0, 2.0, 2.0])'),
        (10, "y = Resize(x, #[1.0, 1.0, 0.6, 0.6])"),
        (10, "y = Resize(x, #[1.0, 1.0, 1.7, 2.5])"),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (9, "y = Dropout<ratio = 0.3>(x)"),
        (10, "y = Clip<max = 0.5>(x)"),
        (10, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 1.5>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = 3>(x)"),
        (12, "y = Hardmax<axis = 2>(x)"),
        (11, "t = Unsqueeze<axes = [0, 2]>(x) y = Squeeze<axes = [2]>(t)"),
        (11, "y, z = Split<axis = 2, split = [1, 3]>(x)"),
        (13, "y, z = Split<axis = 2>(x)"),
        (11, "t = ReduceSum<axes = [1]>(x) y = ReduceMax<axes = [-1], keepdims = 0>(t)"),
        (13, "y = ReduceMean(x)"),
        (16, 'g = Slice(x, #[0], #[2], #[3]) t = Tanh(g) y = GridSample<mode = "bicubic">(x, t)'),
        (17, "t = Unsqueeze(x, #[-1]) y = DFT(t)"),
        (18, "y = GroupNormalization<num_groups = 1>(x, #[2.0], #[3.0])"),
        (10, "r = Reshape(#[0.0, 0.0, 3.0, 2.0], #[1, 4]) y = RoiAlign(x, r, #[0])"),
    ],
)
def test_an_op_keeps_its_meaning(opset, body):
    target = 21 if "RoiAlign" in body else 24  # onnxruntime has no later RoiAlign
    model = model_of("float[N,2,4,5] x", body, opset=opset)
    assert_equivalent(upgraded(model, target), model, sizes=(2,))


def test_broadcasting_by_axis_becomes_numpys():
    model = model_of(
        "float[2,3,4] x, float[3] z", "y = Add<broadcast = 1, axis = 1>(x, z)", opset=6
    )
    x, z = np.ones((2, 3, 4), np.float32), np.float32([1, 2, 3])
    np.testing.assert_array_equal(upgraded(model).run({"x": x, "z": z})["y"], x + z[:, None])


def test_bodies_and_functions_are_upgraded_and_kept():
    function = """<domain: "local", opset_import: ["": 13]>
        Average <over> (v) => (r) { r = ReduceMean<axes: ints = @over>(v) }"""
    body = """t = local.Average<over = [0]>(x)
        y = If(c) <then_branch = a () => (float[1,1] p) { p = ReduceMax<axes = [1]>(t) },
                   else_branch = b () => (float[1,1] q) { q = ReduceMin<axes = [1]>(t) }>"""
    model = model_of("float[2,3] x, bool c", body, opset=13, functions=function)
    graph = upgraded(model)
    assert graph.ops == ["Average", "If"]
    assert_equivalent(graph, model)


def test_composites_weights_and_metadata_survive():
    b = wb.Builder(opset=13)
    y = b.Linear(b.input("x", [2, 3]), b.weight(np.ones((4, 3), np.float32), "w"))
    model = b.build(b.ReduceMean(y, axes=[1], name="mean")).to_onnx()
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    model.graph.node[-1].metadata_props.add(key="workbench.annotation.device", value="1")
    old = wb.load(model)
    graph = upgraded(old)
    assert graph.ops == ["Linear", "ReduceMean"]
    assert graph.weights[0] is old.weights[0]
    assert (graph.nodes[-1].name, graph.nodes[-1].annotations) == ("mean", {"device": 1})
    assert graph.to_onnx().metadata_props == model.metadata_props
    assert_equivalent(graph, model)


def test_the_upgrade_is_checked_and_opens_the_way_to_fusions():
    model = model_of("float[4] x", "s = Sigmoid(x) y = Mul(x, s)", opset=11)
    assert "opset 24" in repr(wb.explain(model, "fuse_activation_silu"))
    history = wb.optimize(model, opset=24)
    assert (history.graph.ops, history.verdict.status) == (["Swish"], "same")
    assert not wb.optimize(history.graph, opset=24).steps


@pytest.mark.parametrize("opset", [12, 999, "24", 24.0])
def test_an_opset_that_is_no_upgrade_is_refused(opset):
    with pytest.raises(wb.WorkbenchError, match="opset"):
        wb.optimize(model_of("float[4] x", "y = Relu(x)"), opset=opset)


def test_an_op_without_a_new_form_is_named():
    model = model_of("float[1,1,4,4] x", "y = Resize(x, #[1.0, 1.0, 0.5, 2.0])", opset=10)
    with pytest.raises(wb.WorkbenchError, match="Resize cannot be upgraded"):
        wb.optimize(model, opset=24)


@pytest.mark.parametrize(
    ("opset", "inputs", "inner", "calls"),
    [
        (13, "a", "ReduceMean<axes: ints = @axes>(a)", "y = local.F(x) z = local.F<axes = [1]>(x)"),
        (11, "a", "Squeeze<axes: ints = @axes>(a)", "y = local.F<axes = [0]>(x) z = local.F(x)"),
        (11, "a", "Softmax<axis: int = @axes>(a)", "y = local.F(x) z = local.F(x)"),
        (10, "a", "Clip<max: float = @axes>(a)", "y = local.F(x) z = local.F(x)"),
        (13, "a, s", "Split(a, s)", "y = local.F(x) z = local.F(x, #[1])"),
    ],
)
def test_a_function_is_upgraded_for_what_each_call_leaves_out(opset, inputs, inner, calls):
    if inner.startswith("Split"):
        require(onnxruntime="1.32")  # an older one takes an input that is left out for given
    header = f'<domain: "local", opset_import: ["": {opset}]>'
    function = f"{header} F <axes> ({inputs}) => (b) {{ b = {inner} }}"
    model = model_of("float[1,3,1,2] x", calls, "y, z", opset, function)
    assert_equivalent(upgraded(model), model)


@needs(opset=29)
@pytest.mark.parametrize("periodic", [0, 1])
def test_a_hamming_window_keeps_its_coefficients(periodic):
    model = model_of("", f"y = HammingWindow<periodic = {periodic}>(#9)")
    assert_same_outputs(upgraded(model, 29).run({}), run_in_onnxruntime(model, {}))


@pytest.mark.parametrize("mask", ["3,1", "3,5", "3,M"])
def test_a_mask_of_one_column_still_covers_every_key(mask):
    inputs = f"float[1,2,3,4] q, float[1,2,5,4] k, float[{mask}] m"
    model = model_of(inputs, "y = Attention(q, k, k, m)", opset=23)
    feeds = feeds_of(model, {"M": 1})
    scores = np.exp(feeds["q"].astype(float) @ feeds["k"].mT / 2 + feeds["m"])
    expected = np.float32(scores / scores.sum(-1, keepdims=True) @ feeds["k"])
    assert_same_outputs(run_in_onnxruntime(upgraded(model), feeds), {"y": expected})
