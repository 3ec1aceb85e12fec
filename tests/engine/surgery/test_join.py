import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from tests.judge import assert_valid, run_in_onnxruntime
from workbench.engine.surgery.steps import join_pass

X = np.array([[-2, -1, 3], [4, -5, 6]], np.float32)
LINK = {"y": "x"}


def stage(body, inputs="float[N,3] x", outputs="float[N,3] y", **options):
    return model_of(inputs, body, outputs, **options)


def outputs_of(graph, **feeds):
    assert_valid(graph)
    return run_in_onnxruntime(graph, feeds)


def calling(op):
    functions = f"""<domain: "local", opset_import: ["": 18]> Inner (a) => (b) {{ b = {op}(a) }}
        <domain: "local", opset_import: ["local": 1]> Outer (a) => (b) {{ b = local.Inner(a) }}"""
    return stage("y = local.Outer(x)", functions=functions)


def test_clashing_values_and_weights_stay_apart():
    first, second = stage("h = Mul(x, #2.0) y = Relu(h)"), stage("h = Add(x, #5.0) y = Neg(h)")
    result = outputs_of(wb.join(first, second, LINK), x=X)
    np.testing.assert_array_equal(result["y"], -(np.maximum(2 * X, 0) + 5))


def test_unlinked_ports_stay_and_an_equal_input_is_shared():
    inputs, outputs = "float[N,3] x, float[3] m", "float[N,3] y, float[3] z"
    first = stage("y = Mul(x, m) z = Neg(m)", inputs, outputs)
    second = stage("h = Add(x, m) y = Mul(h, k) z = Abs(m)", f"{inputs}, float k", outputs)
    result = outputs_of(wb.join(first, second, LINK), x=X, m=X[0], k=np.array(2, "f"))
    expected = [-X[0], (X * X[0] + X[0]) * 2, abs(X[0])]
    for got, wanted in zip(result.values(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_one_output_feeds_several_inputs():
    second = stage("y = Mul(a, c)", "float[N,3] a, float[N,3] c")
    result = outputs_of(wb.join(stage("y = Neg(x)"), second, {"y": ["a", "c"]}), x=X)
    np.testing.assert_array_equal(result["y"], X * X)


def test_functions_of_one_name_stay_apart_unless_they_are_equal():
    both = wb.join(calling("Abs"), calling("Neg"), LINK)
    np.testing.assert_array_equal(outputs_of(both, x=X)["y"], -abs(X))
    assert len(wb.join(calling("Abs"), calling("Abs"), LINK).to_onnx().functions) == 2


def test_composites_of_one_name_stay_apart():
    def with_composite(op):
        @wb.function
        def block(b, x):
            return getattr(b, op)(x)

        b = wb.Builder()
        return b.build({"y": block(b, b.input("x", ["N", 3]))})

    both = wb.join(with_composite("Abs"), with_composite("Neg"), LINK)
    np.testing.assert_array_equal(outputs_of(both, x=X)["y"], -abs(X))


@pytest.mark.parametrize("old_first", [True, False])
def test_the_older_graph_is_upgraded(old_first):
    """Until opset 13 Softmax works on all the axes from its own on."""
    old, new = stage("y = Softmax<axis = 0>(x)", opset=11), stage("y = Softmax<axis = 0>(x)")
    first, second = (old, new) if old_first else (new, old)
    expected = run_in_onnxruntime(second, {"x": run_in_onnxruntime(first, {"x": X})["y"]})
    both = wb.join(first, second, LINK)
    assert both.opset == 18
    np.testing.assert_allclose(outputs_of(both, x=X)["y"], expected["y"], rtol=1e-5)


def test_an_axis_name_means_what_it_meant_in_its_own_graph():
    first = stage("y = Concat<axis = 0>(x, x)", outputs="float[M,3] y")
    second = stage("h = Relu(x) y = Shape(h)", outputs="int64[2] y")
    second = onnx.shape_inference.infer_shapes(second)
    both = wb.optimize(wb.join(first, second, LINK).to_onnx()).graph
    assert outputs_of(both, x=X)["y"].tolist() == [4, 3]


def test_one_name_for_two_sizes_becomes_two_names():
    first = stage("t = Softmax(x) u = Softmax(t) y = ReduceMean(u, #[0])", outputs="float[1,3] y")
    second = stage("a = Add(q, x) r = Softmax(a) y = Softmax(r)", "float[1,3] x, float[N,3] q")
    both = wb.join(first, second, LINK)
    assert [v.shape[0] for v in (*both.inputs, *both.outputs)] == ["N", "N_1", "N_1"]
    assert outputs_of(both, x=X, q=np.tile(X, (3, 1)))["y"].shape == (6, 3)


def test_a_fixed_size_in_the_second_fixes_the_input_that_it_comes_from():
    second = stage("r = Reshape(x, #[1, -1]) y = Softmax(r)", "float[1,3] x", "y")
    assert wb.join(stage("y = Relu(x)"), second, LINK).inputs[0].shape == (1, 3)


def test_inner_names_give_way_to_inputs_and_outputs():
    body = """h = Relu(x)  y = If(c) <then_branch = t () => (float[N,3] k) { k = Neg(h) },
                                      else_branch = e () => (float[N,3] d) { d = Abs(h) }>"""
    second = stage("h = Neg(x) h_1 = Add(h, k)", "float[N,3] x, float[N,3] k", "float[N,3] h_1")
    both = wb.join(stage(body, "float[N,3] x, bool c"), second, LINK)
    result = outputs_of(both, x=X, c=np.array(True), k=X)
    np.testing.assert_array_equal(result["h_1"], np.maximum(X, 0) + X)


def test_sequences_of_two_types_are_two_inputs():
    first = stage("y = ConcatFromSequence<axis = 0>(s)", "seq(float[N,3]) s", "float[M,3] y")
    second = stage("y = SequenceLength(s)", "float[M,3] x, seq(int64[N,3]) s", "int64 y")
    assert len(wb.join(first, second, LINK).inputs) == 2


@pytest.mark.parametrize(
    ("second", "links", "message"),
    [
        ("float[N,3] x", {"q": "x"}, "first graph has no output 'q'"),
        ("float[N,3] x", {"y": "q"}, "second graph has no input 'q'"),
        ("float[N,3] x", {"y": ["x", "x"]}, "linked twice"),
        ("float[N,3] x", [("y", "x")], "is a dict"),
        ("float[N,4] x", LINK, "cannot feed"),
        ("double[N,3] x", LINK, "cannot feed"),
    ],
)
def test_a_bad_link_is_refused(second, links, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.join(stage("y = Neg(x)"), stage("y = Neg(x)", second, "y"), links)


def test_a_join_is_a_step_whose_check_can_fail():
    first, second = wb.load(stage("y = Relu(x)")), wb.load(stage("y = Neg(x)"))
    step = join_pass(first, second, LINK)
    assert wb.optimize(first, [step]).verdict.status == "same"
    wrong = wb.join(first, stage("y = Abs(x)"), LINK)
    assert step.check(first, wrong, [], None).status == "differs"


def test_inputs_and_outputs_are_reordered():
    model = stage("y = Sub(a, c) z = Neg(a)", "float[3] a, float[3] c", "float[3] y, float[3] z")
    history = wb.optimize(model, [wb.passes.reorder_io(inputs=["c"], outputs=["z", "y"])])
    saved = history.graph.to_onnx().graph
    assert [v.name for v in (*saved.input, *saved.output)] == ["c", "a", "z", "y"]
    assert history.verdict.status == "same"
    result = outputs_of(history.graph, a=X[0], c=X[1])
    np.testing.assert_array_equal(result["y"], X[0] - X[1])
