import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import feeds_of, model_of
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime, with_peak
from workbench.engine.surgery.steps import cut_pass

X = np.array([[-2, -1, 3], [4, -5, 6]], np.float32)


def residual():
    body = """h = Mul(x, #[1.0, 2.0, 3.0])  r = Relu(h)  n = Neg(r)
              s = Add(n, h)  y = Mul(s, gate)  z = Abs(gate)"""
    return model_of("float[N,3] x, float[3] gate", body, "float[N,3] y, float[3] z")


def scoped():
    b = wb.Builder()
    y = b.input("x", ["N", 3])
    for number in range(2):
        with b.scope("encoder"), b.scope(f"layer.{number}"):
            y = b.Relu(y * b.weight(np.full(3, number + 2, "float32")))
    with b.scope("head"):
        return b.build(b.Neg(y))


def names(values):
    return [value.name for value in values]


def only_output(graph, feeds):
    assert_valid(graph)
    (result,) = run_in_onnxruntime(graph, feeds).values()
    return result


def test_what_the_outputs_do_not_need_goes():
    part = wb.extract(residual(), outputs="r")
    assert (part.ops, names(part.inputs)) == (["Mul", "Relu"], ["x"])
    np.testing.assert_array_equal(only_output(part, {"x": X}), np.maximum(X * [1, 2, 3], 0))


def test_an_inner_value_becomes_an_input_with_its_named_axes():
    part = wb.extract(residual(), "h", "s")
    assert (part.inputs[0].shape, part.weights) == (("N", 3), ())
    np.testing.assert_array_equal(only_output(part, {"h": X}), np.minimum(X, 0))


def test_an_input_that_nothing_reads_is_dropped():
    assert names(wb.extract(residual(), ["gate", "x", "h"], "n").inputs) == ["h"]


def test_a_cut_names_the_value_that_it_still_needs():
    with pytest.raises(wb.WorkbenchError, match=r"still needs 'h' \(for Add"):
        wb.extract(residual(), "r", "s")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "yy"}, "'yy'"),
        ({"outputs": []}, "at least one output"),
        ({"scope": "encoder"}, "its nodes have none"),
    ],
)
def test_a_bad_cut_is_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.extract(residual(), **options)


@pytest.mark.parametrize("name", ["encoder/layer.1", "encoder.layer.1", "layer.1", "/layer.1/"])
def test_a_scope_is_cut_out_by_any_of_its_names(name):
    part = wb.extract(scoped(), scope=name)
    assert (part.ops, len(part.weights)) == (["Mul", "Relu"], 1)
    result = only_output(part, {part.inputs[0].name: X})
    np.testing.assert_array_equal(result, np.maximum(3 * X, 0))


def test_a_scope_stands_for_its_border():
    assert wb.extract(scoped(), outputs="layer.0").ops == ["Mul", "Relu"]
    assert wb.extract(scoped(), inputs="layer.1").ops == ["Mul", "Relu", "Neg"]
    with pytest.raises(wb.WorkbenchError, match="'encoder'"):
        wb.extract(scoped(), scope="encodr")


def test_one_output_of_a_node_is_fed_while_the_other_is_computed():
    body = "a, c = Split<axis = 0, num_outputs = 2>(x)  y = Sub(a, c)"
    part = wb.extract(model_of("float[2,3] x", body), ["x", "a"])
    np.testing.assert_array_equal(only_output(part, {"x": X, "a": X[1:] + 1}), np.ones((1, 3)))


def test_what_a_branch_reads_from_outside_is_kept_and_its_inside_is_not_cut():
    body = """h = Relu(x)  k = Neg(x)
        y = If(c) <then_branch = t () => (float[2,3] a) { a = Identity(h) },
                   else_branch = e () => (float[2,3] d) { d = Abs(k) }>"""
    model = model_of("float[2,3] x, bool c", body, "float[2,3] y")
    part = wb.extract(model, ["h", "x", "c"])
    feeds = {"h": X, "x": X, "c": np.array(True)}
    np.testing.assert_array_equal(only_output(part, feeds), X)
    with pytest.raises(wb.WorkbenchError, match="inside a subgraph"):
        wb.extract(model, outputs="d")


def test_a_function_stays_only_while_it_is_called():
    function = '<domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Neg(a) }'
    model = model_of("float[2,3] x", "h = Relu(x) y = local.F(h)", functions=function)
    assert not wb.extract(model, outputs="h").to_onnx().functions
    np.testing.assert_array_equal(only_output(wb.extract(model, "h"), {"h": X}), -X)


def test_a_size_that_was_a_formula_is_free_in_the_part():
    body = "h = Concat<axis = 0>(x, x)  n = Shape(h)  f = Relu(h)  y = Reshape(f, n)"
    part = wb.optimize(wb.extract(model_of("float[N,3] x", body), "h")).graph
    np.testing.assert_array_equal(only_output(part, {"h": X[:1]}), np.maximum(X[:1], 0))


def test_a_port_of_unknown_rank_gets_a_warning():
    model = model_of("float[N,M] x", "h = Squeeze(x)  s = Shape(x)  y = Reshape(h, s)")
    with pytest.warns(UserWarning, match="rank of 'h' is not known"):
        wb.extract(model, outputs="h")


def test_no_weight_is_read(tmp_path):
    weight = np.ones((1024, 1024), "float32")
    b = wb.Builder()
    hidden = b.MatMul(b.input("x", [1, 1024]), b.weight(weight), name="hidden")
    model = b.build(hidden @ b.weight(2 * weight)).to_onnx()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    part, peak = with_peak(lambda: wb.extract(tmp_path / "m.onnx", "hidden"))
    assert peak < weight.nbytes / 4
    part.save(tmp_path / "part.onnx")
    saved = only_output(onnx.load(tmp_path / "part.onnx"), {"hidden": weight[:1]})
    np.testing.assert_array_equal(saved, np.full((1, 1024), 2048))


@pytest.mark.parametrize("example", ["mlp", "conv_net", "transformer_block", "rnn"])
def test_a_model_cut_at_any_node_and_joined_again_is_the_same(example):
    graph = getattr(wb.examples, example)()
    model = graph.to_onnx()
    feeds = feeds_of(model, {size: 2 for v in graph.inputs for size in v.shape})
    expected = run_in_onnxruntime(model, feeds)
    for place in range(1, len(graph.nodes)):
        earlier = [v for node in graph.nodes[:place] for v in node.outputs if not v.is_constant]
        second = wb.extract(graph, [*earlier, *graph.inputs])
        if crossing := [name for name in names(second.inputs) if name not in feeds]:
            links = {name: name for name in crossing}
            whole = wb.join(wb.extract(graph, outputs=crossing), second, links)
            assert_valid(whole)
            assert_same_outputs(run_in_onnxruntime(whole, feeds), expected)


def test_a_cut_is_a_step_whose_check_can_fail():
    graph = wb.load(residual())
    part = wb.extract(graph, "h", "s")
    step = cut_pass(part.inputs, part.outputs)
    history = wb.optimize(graph, [step])
    assert (history.graph.ops, history.verdict.status) == (part.ops, "same")
    to_abs = wb.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Abs(x))
    with pytest.warns(UserWarning, match="differ"):
        assert wb.optimize(graph, [step, to_abs]).verdict.status == "differs"
    wrong = wb.optimize(part, [to_abs], check=False).graph
    assert step.check(graph, wrong, [], None).status == "differs"
