"""Whatever is folded, by any route, is what onnxruntime computes."""

import os
from itertools import islice

import numpy as np
import onnx
import pytest
from onnx import helper

import workbench as wb
from tests.engine.executor.fuzz import assert_shapes_inferred
from tests.engine.passes.fold_cases import MAKERS, Draw, model_of_use
from tests.engine.passes.sketches import model_of, reasons
from tests.judge import parse, run_in_onnxruntime
from tests.versions import require
from workbench.engine.passes.foldable import (
    FOLDABLE_OPS,
    NOT_IN_ONNXRUNTIME,
    TESTED_OPSETS,
    UNTESTED_ATTRIBUTES,
)

USES = 4 * int(os.environ.get("WORKBENCH_FUZZ_ROUNDS", "1"))
# An older onnxruntime or onnx.reference lacks these, gets them wrong, or crashes on them.
FAULTY_IN_OLDER_RELEASES = {
    *("CenterCropPad", "ConvTranspose", "GatherND", "LayerNormalization", "LpNormalization"),
    *("MatMul", "MaxUnpool", "OneHot", "Pad", "QuantizeLinear", "ReduceLogSum", "ReduceLogSumExp"),
    *("ReduceMin", "Resize"),
}
ROUTES = ["noop_elimination", "fold_shapes", "const_elimination"]

# Each has a gap for nodes that make `w` from `v`.
WITH_BODIES = {
    "If": """y = If(go) <then_branch = a () => (float[2,3] w) { v = Neg(k) %s },
        else_branch = b () => (float[2,3] q) { q = Abs(k) }>""",
    "Loop": """y = Loop(n, go, k) <body = b (int64 i, bool on, float[2,3] v)
        => (bool again, float[2,3] w) { again = Identity(on) %s }>""",
    "Scan": "y = Scan(k) <num_scan_inputs = 1, body = b (float[3] v) => (float[3] w) { %s }>",
}


def definitions(op):
    """The first tested opset of each definition of the op."""
    schemas = {v: onnx.defs.get_schema(op, v) for v in TESTED_OPSETS if onnx.defs.has(op, v)}
    first = {s.since_version: v for v, s in reversed(schemas.items()) if not s.deprecated}
    return sorted(v for v in first.values() if (op, v) not in NOT_IN_ONNXRUNTIME)


def readable(model):
    """The model with a Cast to float32 after each output of a type that numpy lacks."""
    model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        code = output.type.tensor_type.elem_type
        if code and helper.tensor_dtype_to_np_dtype(code).isbuiltin == 2:
            model.graph.node.append(
                helper.make_node("Cast", [output.name], [f"{output.name}f"], to=1)
            )
            output.name += "f"
        output.ClearField("type")
    return model


def judged(model):
    """onnxruntime's outputs; None where it refuses."""
    try:
        found = run_in_onnxruntime(readable(model), {})
    except Exception:
        return None
    return {name.rstrip("f"): array for name, array in found.items()}


def stored(model):
    graph = wb.optimize(model, ROUTES, check=False).graph
    forwarded = {node.output: node.inputs[0] for node in graph.nodes if node.op == "Identity"}
    arrays = {value.name: forwarded.get(value, value).array for value in graph.outputs}
    return {name: array for name, array in arrays.items() if array is not None}


def assert_right(found, wanted):
    for name, got in found.items():
        expected = wanted[name]
        rtol = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 2e-6}.get(
            got.dtype.name
        )
        got = got.astype(np.float32) if got.dtype.isbuiltin == 2 else got
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if rtol is None:
            np.testing.assert_array_equal(got, expected)
        else:
            np.testing.assert_allclose(got, expected, rtol, 4 * rtol)


def assert_shapes_right(model, wanted):
    """With its first input fed, what inference says of the result is stored by `fold_shapes`."""
    fed = onnx.ModelProto()
    fed.CopyFrom(model)
    first = fed.graph.initializer[0]
    fed.graph.input.append(helper.make_tensor_value_info(first.name, first.data_type, first.dims))
    del fed.graph.initializer[0]
    for graph in map(wb.load, (model, fed)):
        assert_shapes_inferred(graph, wanted)


def judged_uses(op, opset):
    if op in FAULTY_IN_OLDER_RELEASES:
        require(onnx="1.24", onnxruntime="1.32")
    for seed in range(20 * USES):
        model = model_of_use(Draw((seed, opset), op, opset))
        if wanted := judged(model):
            yield model, wanted


@pytest.mark.parametrize("op", sorted(FOLDABLE_OPS - WITH_BODIES.keys()))
def test_each_definition_of_a_listed_op_is_folded_to_what_onnxruntime_gives(op):
    for opset in definitions(op):
        folded = 0
        for model, wanted in judged_uses(op, opset):
            try:
                assert_right(found := stored(model), wanted)
                assert_shapes_right(model, wanted)
            except AssertionError as error:
                pytest.fail(f"{onnx.printer.to_text(model)}\n{error}")
            folded += bool(found)
            if folded == USES:
                break
        assert folded, f"no use of {op} at opset {opset} was both folded and judged"


@pytest.mark.parametrize("op", sorted(FOLDABLE_OPS - WITH_BODIES.keys()))
def test_each_setting_of_a_listed_op_is_drawn_or_else_not_folded(op):
    for opset in definitions(op):
        schema, drawn = onnx.defs.get_schema(op, opset), set(UNTESTED_ATTRIBUTES)
        for seed in range(24):
            leading, named = MAKERS[op](Draw(seed, op, opset))
            drawn |= {name.rstrip("!") for name in named}
            drawn |= {formal.name for formal in schema.inputs[: len(leading)]}
        assert drawn >= {*schema.attributes, *(formal.name for formal in schema.inputs)}


@pytest.mark.parametrize("op", sorted(MAKERS.keys() - FOLDABLE_OPS))
def test_another_op_is_not_folded_and_its_inferred_shape_is_right(op):
    uses = [use for opset in definitions(op) for use in islice(judged_uses(op, opset), USES)]
    assert uses
    for model, wanted in uses:
        assert not stored(model)
        assert_shapes_right(model, wanted)


def with_body(op, inner, opset=18):
    weights = "<float[2,3] k = {1, -2, 3, -4, 5, 0.5}, int64 n = {3}, bool go = {1}>"
    return parse(f"g () => (float[2,3] y) {weights} {{ {WITH_BODIES[op] % inner} }}", opset)


@pytest.mark.parametrize("op", WITH_BODIES)
def test_control_flow_is_folded_to_what_onnxruntime_gives(op):
    for opset in set(definitions(op)) - {8}:  # the Scan of opset 8 has another signature
        graph = with_body(op, "c = Constant<value = float {2}>() w = Mul(v, c)", opset)
        assert_right({"y": stored(graph)["y"]}, run_in_onnxruntime(graph, {}))


@pytest.mark.parametrize("op", WITH_BODIES)
@pytest.mark.parametrize(
    ("inner", "reason"),
    [
        ("w = MeanVarianceNormalization<axes = [0]>(v)", "not among the ops"),
        ("r = Sqrt(v) w = Relu(r)", "how NaN compares"),
    ],
)
def test_what_stays_outside_a_body_stays_inside_one(op, inner, reason):
    graph = with_body(op, inner)
    assert not stored(graph)
    assert reason in reasons(graph, "const_elimination")


@pytest.mark.parametrize(("op", "is_folded"), [("Abs", True), ("Det", False)])
def test_a_call_is_folded_if_all_in_its_function_may_be(op, is_folded):
    function = f'<domain: "local", opset_import: ["": 18]> F (a) => (b) {{ b = {op}(a) }}'
    model = model_of("", "y = local.F(#[(1.0, -2.0), (3.0, 4.0)])", functions=function)
    assert bool(stored(model)) == is_folded
    assert_right(stored(model), run_in_onnxruntime(model, {}))


@pytest.mark.parametrize(
    ("opset", "body", "reason"),
    [
        (6, "y = Add(#[1.0], #[2.0])", "onnxruntime has no Add at opset 6"),
        (29, "y = Gemm(#[(1.0,)], #[(2.0,)])", "onnxruntime has no Gemm at opset 29"),
        (18, "y = LayerNormalization<stash_type = 16>(#[1.0, 2.0], #[1.0, 1.0])", "stash_type"),
        (18, 'y = Resize<mode = "linear">(#[0.0, 1.0, 2.0], , #[1.2])', "no whole size"),
        (18, "y = NonZero(#1.0)", "NonZero of a scalar"),
        (18, "y = Cast<to = 6>(#[1e20])", "int32 cannot hold"),
    ],
)
def test_a_node_that_stays_says_why(opset, body, reason):
    require(opset=opset)
    assert reason in reasons(model_of("", body, opset=opset), "const_elimination")


@pytest.mark.parametrize("call", ["Relu(k)", "Max(k, k)", "Sign(k)", "Tanh(k)", "ReduceMin(k)"])
def test_infinity_folds_where_an_op_only_compares_or_saturates(call):
    model = parse(f"g () => (float[] y) <float[3] k = {{-inf, 1, inf}}> {{ y = {call} }}")
    assert_right({"y": stored(model)["y"]}, run_in_onnxruntime(model, {}))
