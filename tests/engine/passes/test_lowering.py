import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, model_of
from tests.judge import assert_valid, node_cases, run_in_onnxruntime
from tests.versions import needs

pytestmark = needs(onnxruntime="1.24")

_HEADS = "float[2,4,N,4] q, float[2,2,N,4] k, float[2,2,N,4] v"
_PAST = "float[2,2,P,4] pk, float[2,2,P,4] pv"
NEWER = {
    "gelu": ("float[N,4] x", "y = Gelu(x)"),
    "gelu_tanh": ("float[N,4] x", 'y = Gelu<approximate = "tanh">(x)'),
    "swish": ("float[N,4] x", "h = Swish(x)  m = Mish(h)  y = HardSwish(m)"),
    "layer_norm": ("float[N,4] x, float[4] g", "y = LayerNormalization(x, g, g)"),
    "rms_norm": ("float[N,2,4] x, float[2,4] g", "y = RMSNormalization<axis = 1>(x, g)"),
    "group_norm": ("float[N,4,3] x, float[4] g", "y = GroupNormalization<num_groups = 2>(x, g, g)"),
    "reduce": ("float[N,4] x", "y = ReduceMax(x, #[1])"),
    "uneven_split": ("float[N,5] x", "a, y = Split<axis = 1, num_outputs = 2>(x)"),
    "shape": ("float[N,4,2] x", "y = Shape<start = -3, end = 2>(x)"),
    "pad": ("float[N,4] x", 'y = Pad(x, #[1, 2], "", #[-1])'),
    "trilu": ("float[N,4] x", "y = Trilu<upper = 0>(x, #1)"),
    "causal": (_HEADS, "y = Attention<is_causal = 1>(q, k, v)"),
    "masked": (f"{_HEADS}, bool[N,N] m", "y = Attention(q, k, v, m)"),
    "cache": (f"{_HEADS}, {_PAST}", 'y, a, c = Attention(q, k, v, "", pk, pv)'),
    "rotary": ("float[2,N,8] x, float[2,N,2] c", "y = RotaryEmbedding<num_heads = 2>(x, c, c)"),
    "in_a_branch": (
        "float[N,4] x, bool c",
        """y = If(c) <then_branch = t () => (float[N,4] a) { a = Gelu(x) },
                      else_branch = e () => (float[N,4] d) { d = Swish(x) }>""",
    ),
}


def lowered(model, opset):
    return wb.optimize(model, [], opset=opset, check=False).graph


@pytest.mark.parametrize(("opset", "ir_version"), [(17, 8), (13, 7)])
@pytest.mark.parametrize("name", NEWER)
def test_a_newer_op_gives_the_same_in_onnxruntime(name, opset, ir_version):
    model = model_of(*NEWER[name], opset=24)
    del model.opset_import[1]
    history = wb.optimize(model, [], opset=opset)
    saved = history.graph.to_onnx()
    assert (saved.opset_import[0].version, saved.ir_version) == (opset, ir_version)
    assert (history.verdict.status, history.steps[0].name) == ("same", "lower_opset")
    assert_valid(saved)
    assert_equivalent(saved, model, sizes=(1, 3))


def test_a_function_is_lowered_with_its_caller():
    function = '<domain: "local", opset_import: ["": 24]> F (a) => (b) { b = Gelu(a) }'
    model = model_of("float[N,4] x", "y = local.F(x)", opset=24, functions=function)
    assert_valid(graph := lowered(model, 13))
    assert_equivalent(graph, model)


def test_float16_scores_do_not_overflow():
    model = model_of("float16[1,1,2,4] q", "y = Attention(q, q, q)", opset=24)
    q = np.array([[[[300] * 4, [-300] * 4]]], np.float16)  # each query sees only itself
    np.testing.assert_array_equal(run_in_onnxruntime(lowered(model, 17), {"q": q})["y"], q)


def test_a_norm_keeps_its_digits_far_from_zero():
    model = model_of("float[2,4] x, float[4] g", "y = LayerNormalization(x, g)", opset=24)
    x = 4096 + np.array([[0, 1, 2, 3], [3, 0, 0, 1]], np.float32)
    got = run_in_onnxruntime(lowered(model, 13), {"x": x, "g": np.ones(4, "f")})["y"]
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float[1,1,2,2] x, float[1,2,2,2] g", "y = GridSample(x, g)", "GridSample.* opset 16"),
        ("float[2,4] x, int64[1] axes", "y = ReduceMax(x, axes)", "ReduceMax.*'axes'.* constant"),
        ("float[4] x", 'y = Pad<mode = "wrap">(x, #[1, 1])', "Pad.*'wrap'"),
        (
            "float[4] x, bool c",
            """h = Cast<to = 16>(x)
               y = If(c) <then_branch = t () => (bfloat16[4] a) { a = Identity(h) },
                          else_branch = e () => (bfloat16[4] d) { d = Identity(h) }>""",
            "If.* could not hold bfloat16",
        ),
        ("int8[4] x", "y = Add(x, x)", "Add.* has no form at opset 13"),
    ],
)
def test_a_node_without_an_older_form_is_named(inputs, body, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        lowered(model_of(inputs, body, opset=24), 13)


def _arrays_of(case):
    inputs, outputs = case.data_sets[0]
    is_plain = all(
        isinstance(x, np.ndarray) and x.dtype.kind in "fiub" for x in (*inputs, *outputs)
    )
    return (inputs, outputs) if is_plain else None


@needs(onnx="1.24")  # older releases expect other values of Attention
@pytest.mark.parametrize("op", ["AffineGrid", "Attention", "RotaryEmbedding", "Split", "Trilu"])
def test_onnxs_own_cases_give_their_expected_values_at_opset_13(op):
    count = 0
    for case in node_cases():
        if [node.op_type for node in case.model.graph.node] != [op] or not _arrays_of(case):
            continue
        try:
            graph = lowered(case.model, 13)
        except wb.WorkbenchError:
            continue
        assert_valid(graph)
        inputs, outputs = _arrays_of(case)
        results = graph.run({v.name: x for v, x in zip(graph.inputs, inputs, strict=True)})
        for got, expected in zip(results.values(), outputs, strict=True):
            atol = 2e-3 if expected.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(got, expected, 1e-3, atol, err_msg=case.name)
        count += 1
    assert count >= 4


@pytest.mark.parametrize(("opset", "ir_version"), [(13, 7), (17, 8), (19, 9), (21, 10)])
def test_a_new_graph_has_the_ir_version_that_came_with_its_opset(opset, ir_version):
    b = wb.Builder(opset=opset)
    assert b.build(b.Relu(b.input("x", [4]))).to_onnx().ir_version == ir_version


def test_a_composite_needs_the_ir_version_that_brought_overloads():
    twice = wb.function(lambda b, x: x + x)
    b = wb.Builder(opset=13)
    graph = b.build(twice(b, b.input("x", [4])))
    assert graph.to_onnx().ir_version == lowered(graph, 13).to_onnx().ir_version == 10
    assert_valid(graph)


def test_the_builders_advice_to_lower_the_opset_works():
    graph = wb.examples.transformer_block()
    with pytest.raises(wb.WorkbenchError, match=r"optimize\(.*opset=13"):
        wb.Builder(graph, opset=13)
    history = wb.optimize(graph, opset=13)
    assert history.verdict.status == "same"
    assert wb.Builder(history.graph, opset=13).build().opset == 13
