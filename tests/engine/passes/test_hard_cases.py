"""Small models on which a rewrite is tempting and wrong, each judged by onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.engine.passes.sketches import model_of, rewritten
from tests.judge import assert_same_outputs, assert_valid, parse, run_in_onnxruntime
from tests.versions import needs


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def model(text, opset=18, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>\ng {text}')
    for name, array in weights.items():
        made.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return made


def with_sparse_weight(made, shape):
    values, places = map(numpy_helper.from_array, (np.float32([1, 2]), np.int64([0, 5])))
    sparse = helper.make_sparse_tensor(values, places, shape)
    made.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    return made


def assert_survives(original, **feeds):
    """The default pipeline gives a valid file, hardly larger, with the same results."""
    result = wb.optimize(original, check=False).graph.to_onnx()
    assert_valid(result)
    assert_same_outputs(run_in_onnxruntime(result, feeds), run_in_onnxruntime(original, feeds))
    assert result.ByteSize() <= 1.01 * original.ByteSize() + 256


def test_the_declared_rank_after_a_squeeze_held_for_one_sample_only():
    text = """(float[N,4,3] x) => (float[4,2] y) <float[4,3] t, float[4,3] r>
        { t = Squeeze(x)  r = Relu(t)  m = MatMul(r, w)  y = Add(m, c) }"""
    assert_survives(model(text, w=floats(3, 2), c=floats(2)), x=floats(2, 4, 3))


def test_the_declared_rank_after_an_if_held_for_one_branch_only():
    text = """(float[N,3] x, bool c) => (int64 y) <float[N,3] t, int64[1] front = {0}> {
        t = If(c) <
            then_branch = a () => (float[N,3] p) { p = Relu(x) },
            else_branch = b () => (float[1,N,3] q) { q = Unsqueeze(x, front) }
        >
        s = Shape(t)  y = Size(s) }"""
    assert_survives(model(text), x=floats(2, 3), c=np.array(False))


def test_the_declared_rank_after_a_reshape_to_any_number_of_axes():
    text = """(float[24] x, int64[K] sizes) => (int64 y) <float[4,6] t>
        { t = Reshape(x, sizes)  s = Shape(t)  y = Size(s) }"""
    assert_survives(model(text), x=floats(24), sizes=np.int64([2, 3, 4]))


def test_the_elements_of_a_sequence_have_sizes_of_their_own():
    text = """(float[2] x, float[3] u) => (int64[2] y) {
        both = SequenceConstruct(x, u)
        sizes = SequenceMap(both) <body = b (float[2] e) => (int64[1] o) { o = Shape(e) }>
        y = ConcatFromSequence<axis = 0>(sizes) }"""
    assert_survives(model(text), x=floats(2), u=floats(3))


@needs(onnxruntime="1.32")
def test_a_range_of_floats_whose_last_step_ends_on_the_limit():
    text = """(float[1] x) => (int64[1] y) <float start = {0.1}, float limit = {0.4}>
        { r = Range(start, limit, start)  t = Add(r, x)  y = Shape(t) }"""
    assert_survives(model(text), x=floats(1))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_pool_that_is_valid_and_rounds_up(op):
    text = f"""(float[1,1,6] x) => (int64[3] y) {{
        t = {op}<kernel_shape = [3], strides = [2], auto_pad = "VALID", ceil_mode = 1>(x)
        y = Shape(t) }}"""
    assert_survives(model(text), x=floats(1, 1, 6))


def test_a_squeeze_with_an_empty_list_of_axes():
    text = "(float[1,3] x) => (int64[K] y) { t = Squeeze(x, axes)  y = Shape(t) }"
    assert_survives(model(text, axes=np.int64([])), x=floats(1, 3))


def test_a_computed_size_of_zero_still_copies():
    text = """(float[N,M] x, float[K] u) => (float[A,B] y) <int64[1] last = {-1}> {
        wider = Unsqueeze(x, last)  t = Transpose<perm = [2, 0, 1]>(wider)
        k = Shape(u)  wanted = Concat<axis = 0>(k, last)  y = Reshape(t, wanted) }"""
    assert_survives(model(text), x=floats(2, 3), u=floats(0))


def test_shape_arithmetic_that_overflows():
    text = """(float[N] x) => (int32[1] y) <int32[1] huge = {1073741824}>
        { s = Shape(x)  n = Cast<to = 6>(s)  t = Mul(n, huge)  y = Div(t, huge) }"""
    assert_survives(model(text), x=floats(5))


def test_a_sequence_that_a_body_returns_stays_in_it():
    text = """(float[2] x) => (float[4] y) <int64 count = {3}, bool go = {1}> {
        none = SequenceEmpty()
        last = Loop(count, go, none) <
            body = b (int64 i, bool more, seq(float[2]) s) => (bool again, seq(float[2]) next)
            { again = Identity(more)  next = SequenceConstruct(x, x) }
        >
        y = ConcatFromSequence<axis = 0>(last) }"""
    assert_survives(model(text, opset=13), x=floats(2))


WITH_NAN = np.float32([1, np.nan, 3])
SAME = 'auto_pad = "SAME_UPPER"'
WINDOW = "kernel_shape = [3], strides = [2]"


@pytest.mark.parametrize(
    ("declared", "nodes", "a"),
    [
        ("float[A,B,C]", f'y = MaxPool<{WINDOW}, auto_pad = "VALID", ceil_mode = 1>(a)', (1, 1, 6)),
        ("float[A,B,C]", f"y = ConvTranspose<{SAME}, strides = [3]>(a, a)", (1, 1, 2)),
        ("int64[A,B]", "y = NonZero(a)", np.float32(1)),
        ("int64[4]", "v, y = TopK<sorted = 0>(a, k)", np.float32([1, 5, 3, 9, 2, 7])),
        ("bool[3]", "d, y = Dropout(a)", (3,)),
        ("uint8[2,4]", 'y = Resize<mode = "linear">(a, none, twice)', np.uint8([[1, 8]])),
        ("int64[1]", "y = ArgMax(a)", WITH_NAN),
        ("float[1]", "y = ReduceMax(a)", WITH_NAN),
        ("float16[2]", "t = Mul(a, a)  y = Div(t, a)", np.float16([300, 2])),
    ],
)  # fmt: skip
def test_a_constant_that_runtimes_disagree_on_is_not_stored(declared, nodes, a):
    text = f"() => ({declared} y) <int64[1] k = {{4}}, float[2] twice = {{2, 2}}> {{ {nodes} }}"
    a = floats(*a) if isinstance(a, tuple) else a
    assert_survives(model(text, opset=11, a=a, none=np.float32([])))


@pytest.mark.parametrize(("shape", "axes"), [([2, 4096], [-1]), ([1, 2048, 2, 2], [2, 3])])
def test_a_normalisation_without_weights_gets_no_large_ones(shape, axes):
    text = f"""(float{shape} x) => (float{shape} y) <float two = {{2}}, float small = {{1e-5}}> {{
        mean = ReduceMean<axes = {axes}>(x)  d = Sub(x, mean)  p = Pow(d, two)
        v = ReduceMean<axes = {axes}>(p)  e = Add(v, small)  s = Sqrt(e)  y = Div(d, s) }}"""
    assert_survives(model(text, opset=17), x=floats(*shape))


def test_a_shared_weight_is_not_copied_to_save_transposes():
    text = """(float[2,50,60] x, float[60,50] u) => (float[2,50,60] y, float[60,50] z) {
        t = Transpose<perm = [0, 2, 1]>(x)  a = Add(t, w)  y = Transpose<perm = [0, 2, 1]>(a)
        z = Mul(u, w) }"""
    assert_survives(model(text, w=floats(60, 50)), x=floats(2, 50, 60), u=floats(60, 50))


@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_a_shared_matrix_is_not_copied_to_be_a_new_bias(op):
    text = f"""(float[50,3] x, float[50,40] u) => (float[50,40] y, float[50,40] z)
        {{ t = Gemm(x, w, c)  y = {op}(t, row)  z = Add(u, c) }}"""
    made = model(text, w=floats(3, 40), c=floats(50, 40), row=floats(40))
    assert_survives(made, x=floats(50, 3), u=floats(50, 40))


def test_each_reader_keeps_its_own_dequantiser():
    text = """(uint8[2] x) => (float[2] y, float[2] z) <float scale = {0.1}>
        { a = DequantizeLinear(x, scale)  b = DequantizeLinear(x, scale)
          y = Exp(a)  z = Sin(b) }"""
    assert wb.optimize(model(text), check=False).graph.ops.count("DequantizeLinear") == 2


def test_a_sparse_weight_is_not_made_dense_to_take_a_scale():
    text = "(float[2,99] x) => (float[2,99] y) <float c = {2}> { t = MatMul(x, w)  y = Mul(t, c) }"
    assert_survives(with_sparse_weight(model(text), [99, 99]), x=floats(2, 99))


def test_a_sparse_constant_does_not_become_an_output():
    assert_survives(with_sparse_weight(model("() => (float[3,3] y) { y = Identity(w) }"), [3, 3]))


@pytest.mark.parametrize("op", ["Add", "Sub"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_row_goes_into_the_bias_of_linear_on_a_vector(op, order):
    b = wb.Builder()
    layer = b.Linear(b.input("x", [3]), floats(2, 3), floats(2))
    graph = b.build(getattr(b, op)(*[layer, floats(1, 2)][::order]))
    fused, feeds = wb.optimize(graph, ["fuse_linear_bias"], check=False).graph, {"x": floats(3)}
    assert fused.ops == ["Linear"]
    assert_same_outputs(run_in_onnxruntime(fused, feeds), run_in_onnxruntime(graph, feeds))


@pytest.mark.parametrize("width", [10, 30, 64])
def test_the_tail_of_a_fused_gelu_is_only_rounding(width):
    b = wb.Builder()
    x = b.input("x", [3, width])
    gate = 1 + b.Tanh(0.7978845608 * (x + 0.044715 * x**3))
    history = wb.optimize(b.build(0.5 * x * gate))
    assert (history.graph.ops, history.verdict.status) == (["Gelu"], "same")


@pytest.mark.parametrize(("opset", "to"), [(19, 17), (20, 19), (21, 22), (21, 17)])
def test_a_transpose_is_not_moved_onto_a_dtype_that_it_does_not_take(opset, to):
    body = f"""p = Transpose(a) q = Transpose(b) s = Add(p, q) c = Cast<to = {to}>(s)
        y = DequantizeLinear(c, #1.0)"""
    graph = rewritten(model_of("float[2,3] a, float[2,3] b", body, opset=opset))
    assert graph.ops.count("Transpose") == 1


def test_the_shape_of_the_non_zero_of_a_scalar_is_left_to_the_runtime():
    assert "NonZero" in rewritten(model_of("float x", "n = NonZero(x) y = Shape<end = 1>(n)")).ops


def with_spare_values():
    """No output needs `scale`, `rate` or `spare`, and `inner` and `copy` could be passed by."""
    weights = "<float scale = {0.5}, float rate = {0.5}, float unused = {7}>"
    body = "inner = Neg(x) copy = Identity(inner) y = Neg(copy) spare = Exp(x)"
    return parse(f"g (float[2] x) => (float[2] y) {weights} {{ {body} }}").to_onnx()


def defined_after_optimising(model):
    graph = rewritten(model).to_onnx().graph
    return {w.name for w in graph.initializer} | {name for n in graph.node for name in n.output}


@pytest.mark.parametrize("name", ["inner", "copy", "spare"])
def test_what_a_quantisation_annotation_names_is_kept(name):
    model = with_spare_values()
    note = model.graph.quantization_annotation.add(tensor_name=name)
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    defined = defined_after_optimising(model)
    assert {name, "scale"} <= defined
    assert not {"rate", "unused"} & defined


@pytest.mark.parametrize("name", ["inner", "copy", "spare"])
def test_what_training_information_names_is_kept(name):
    model = with_spare_values()
    info = model.training_info.add()
    step = f"step () => (float[2] next) {{ next = Mul({name}, rate) }}"
    info.algorithm.CopyFrom(onnx.parser.parse_graph(step))
    info.update_binding.add(key="scale", value="next")
    defined = defined_after_optimising(model)
    assert {name, "scale", "rate"} <= defined
    assert "unused" not in defined
