import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from tests.judge import assert_valid, parse, run_in_onnxruntime


def run(graph, pass_):
    result = wb.optimize(graph, [pass_], check=False).graph
    assert not result.problems
    assert_valid(result)
    return result


def only_output(graph, **feeds):
    (result,) = run_in_onnxruntime(graph, feeds).values()
    return result


def test_a_constant_of_another_dtype_is_converted():
    b = wb.Builder(strict=False)
    draft = b.build(b.Mul(b.input("x", [2]), b.weight(np.int32([2, 3]))))
    graph = run(draft, "homogenize_input_dtypes")
    assert graph.ops == ["Mul"]
    assert only_output(graph, x=np.float32([0.5, 1.5])).tolist() == [1, 4.5]


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        ("int32", "float32", "float32"),
        ("float16", "int64", "float16"),
        ("float16", "float32", "float32"),
        ("int64", "int32", "int64"),
    ],
)
def test_inputs_of_two_dtypes_get_a_cast(first, second, winner):
    b = wb.Builder(strict=False)
    draft = b.build(b.Sub(b.input("x", [1], dtype=first), b.input("z", [1], dtype=second)))
    graph = run(draft, "homogenize_input_dtypes")
    result = only_output(graph, x=np.array([7], first), z=np.array([2], second))
    assert (graph.ops, result.dtype, result.tolist()) == (["Cast", "Sub"], winner, [5])


def test_a_mended_dtype_is_passed_on():
    b = wb.Builder(strict=False)
    whole = b.input("n", [1], dtype="int32")
    graph = run(b.build(b.Add(b.Mul(whole, b.input("x", [1])), whole)), "homogenize_input_dtypes")
    assert only_output(graph, n=np.int32([3]), x=np.float32([0.5])).tolist() == [4.5]


def test_repeated_node_names_are_numbered():
    b = wb.Builder(strict=False)
    x = b.input("x", [2])
    for name in ("castop", "castop", "castop_2", "castop", "castop_2"):
        x = b.Cast(x, to="float32", name=name)
    graph = run(b.build(b.Square(x, name="square")), "dedup_op_and_var_names")
    names = " ".join(node.name for node in graph.nodes)
    assert names == "castop castop_1 castop_2 castop_3 castop_2_1 square"
    assert only_output(graph, x=np.float32([2, 3])).tolist() == [4, 9]


def test_a_value_that_shadows_an_input_is_renamed():
    b = wb.Builder(strict=False)
    graph = run(b.build(b.Relu(b.input("x", [2]), name="x")), "dedup_op_and_var_names")
    assert (graph.inputs[0].name, graph.nodes[0].name, graph.outputs[0].name) == ("x", "x", "x_1")
    assert only_output(graph, x=np.float32([-2, 3])).tolist() == [0, 3]


def test_branches_that_each_return_an_x():
    b = wb.Builder(strict=False)
    x, c = b.input("x", [2]), b.input("c", [], dtype="bool")
    y = b.If(c, then_branch=lambda: b.Relu(x, name="x"), else_branch=lambda: b.Neg(x, name="x"))
    graph = run(b.build(y), "dedup_op_and_var_names")
    bodies = graph.nodes[0].bodies
    assert [bodies[key].outputs[0].name for key in ("then_branch", "else_branch")] == ["x_1", "x_2"]
    assert only_output(graph, x=np.float32([-2, 3]), c=np.array(False)).tolist() == [2, -3]


def test_only_the_outer_names_are_sanitised():
    text = """g (float[1] "x/0") => (float[1] "out/1") {
        "relu/1" = Relu("x/0") "out/1" = Neg("relu/1")
    }"""
    graph = run(parse(text), "sanitize_input_output_names")
    assert [graph.inputs[0].name, *(n.output.name for n in graph.nodes)] == [
        "x_0",
        "relu/1",
        "out_1",
    ]
    assert run_in_onnxruntime(graph, {"x_0": np.float32([2])}) == {"out_1": [-2]}


def test_sanitised_names_do_not_collide():
    text = 'g (float[1] "a.b", float[1] a_b) => (float[1] "1") { "1" = Sub("a.b", a_b) }'
    graph = run(parse(text), "sanitize_input_output_names")
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["a_b_1", "a_b", "var_1"]


def test_a_cast_to_an_unsupported_output_type_is_retargeted():
    model = model_of("int32[2] x", "y = Cast<to = 11>(x)", "double[2] y")
    graph = run(model, wb.passes.adjust_io_to_supported_types(supported=["float32", "int32"]))
    result = run_in_onnxruntime(graph, {"x": np.int32([1, 2])})["y"]
    assert (graph.ops, result.dtype, result.tolist()) == (["Cast"], np.float32, [1, 2])


def test_float16_stays_inside_where_it_is_not_supported():
    model = model_of(
        "float16[1,1,2,2] x", "y = SpaceToDepth<blocksize = 2>(x)", "float16[1,4,1,1] y"
    )
    adjust = wb.passes.adjust_io_to_supported_types
    assert not wb.optimize(model, [adjust(supported=[np.float16, np.float32])]).steps
    graph = run(model, adjust(supported=[np.float32]))
    assert graph.ops == ["Cast", "SpaceToDepth", "Cast"]
    assert [repr(v) for v in (*graph.inputs, *graph.outputs)] == [
        "x: float32[1,1,2,2]",
        "y: float32[1,4,1,1]",
    ]
    assert graph.run({"x": np.float32([[[[1, 2], [3, 4]]]])})["y"].ravel().tolist() == [1, 2, 3, 4]


def test_an_output_of_a_new_type_is_still_read_inside_in_its_old_one():
    model = model_of("int64[1] x", "y = Neg(x) z = Add(y, x)", "int64[1] y, int64[1] z")
    found = run_in_onnxruntime(run(model, "adjust_io_to_supported_types"), {"x": np.int32([4])})
    assert [(a.dtype, a.item()) for a in found.values()] == [(np.int32, -4), (np.int32, 0)]


@pytest.mark.parametrize(
    ("scale", "bias", "added"),
    [(1, None, []), (2, None, ["Mul"]), (1, [1, 2, 3], ["Add"]), (2, [1, 2, 3], ["Mul", "Add"])],
)
@pytest.mark.parametrize("layout", ["BGR", "NHWC"])
def test_image_preprocessing(scale, bias, added, layout):
    model = model_of(
        "float[1,3,3,3] x", "a = Relu(x) b = Relu(x) y = Add(a, b)", "float[1,3,3,3] y"
    )
    graph = run(model, wb.passes.insert_image_preprocessing_ops("x", scale, bias, layout))
    assert graph.ops == [*added, "Relu", "Relu", "Add"]
    x = np.random.default_rng(0).normal(size=(1, 3, 3, 3)).astype(np.float32)
    shift = np.reshape(bias or [0] * 3, (3, 1, 1) if layout == "BGR" else 3)
    np.testing.assert_allclose(only_output(graph, x=x), 2 * np.maximum(x * scale + shift, 0), 1e-5)


DEFAULTS = """g (float[2] x, float[2] gain, int64[2] shape) => (float[A,B] y)
    <float[2] gain = {2, 3}, int64[2] shape = {2, 1}> { t = Mul(x, gain) y = Reshape(t, shape) }"""


@pytest.mark.parametrize(
    ("options", "left"),
    [({}, ["x"]), ({"names": ["gain"]}, ["x", "shape"]), ({"integers_only": True}, ["x", "gain"])],
)
def test_freeze_initializers(options, left):
    graph = run(parse(DEFAULTS), wb.passes.freeze_initializers(**options))
    assert [value.name for value in graph.inputs] == left
    assert graph.outputs[0].shape == ((None, None) if "shape" in left else (2, 1))
    assert only_output(graph, x=np.float32([1, 2])).tolist() == [[2], [6]]


@pytest.mark.parametrize("shapes", [{"x": [2, None]}, {"N": 2}])
def test_a_fixed_size_reaches_every_input_and_output(shapes):
    model = model_of("float[N,M] x, float[N,1] z", "y = Add(x, z)", "float[N,M] y")
    again = wb.load(run(model, wb.passes.fix_input_shapes(shapes=shapes)).to_onnx())
    assert [value.shape for value in again.inputs] == [(2, "M"), (2, 1)]
    assert again.to_onnx().graph.output[0].type.tensor_type.shape.dim[0].dim_value == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("freeze_initializers", {"names": ["gian"]}, "'gian'. Did you mean 'gain'"),
        ("freeze_initializers", {"names": ["x"]}, "no input with a default named 'x'"),
        ("fix_input_shapes", {"shapes": {"x": [3]}}, "both 2 and 3"),
        ("fix_input_shapes", {"shapes": {"x": [2, 1]}}, "rank"),
        ("fix_input_shapes", {"shapes": {"z": [2]}}, "no input 'z'"),
        ("insert_image_preprocessing_ops", {"input": "x"}, "three axes"),
        ("insert_image_preprocessing_ops", {"layout": "CMYK"}, "NCHW"),
        ("adjust_io_to_supported_types", {"supported": ["flaot32"]}, "float32"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.optimize(parse(DEFAULTS), [wb.passes[name](**options)])
