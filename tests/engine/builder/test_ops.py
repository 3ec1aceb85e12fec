import inspect
import pydoc

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.builder.support import assert_computes, assert_refused, fed, floats
from tests.judge import assert_valid, run_in_onnxruntime

X = np.abs(floats(1, 2, 32, 32)) % 0.9 + 0.05
Y = np.abs(floats(1, 2, 32, 32, seed=1)) + 0.5


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


UNARY = {
    **{op: getattr(np, op.lower()) for op in ("Abs", "Ceil", "Cos", "Cosh", "Exp", "Floor", "Log")},
    **{op: getattr(np, op.lower()) for op in ("Reciprocal", "Round", "Sign", "Sin", "Sinh")},
    **{op: getattr(np, op.lower()) for op in ("Sqrt", "Tan", "Tanh", "IsNaN", "IsInf")},
    **{op: getattr(np, f"arc{op[1:]}") for op in ("Acos", "Asin", "Asinh", "Atan", "Atanh")},
    **dict.fromkeys(("Identity", "Relu", "LeakyRelu", "Elu"), lambda x: x),
    "Neg": np.negative,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.log1p(np.exp(x)),
    "Softsign": lambda x: x / (1 + x),
    "Softmax": softmax,
    "LogSoftmax": lambda x: np.log(softmax(x)),
}
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
}


def test_elementwise_ops_give_new_values_of_the_same_shape():
    b = wb.Builder()
    x, y, p, q = fed(b, x=X, y=Y, p=X > 0.5, q=Y > 1)
    cases = [(getattr(b, op)(x), f(X)) for op, f in UNARY.items()]
    cases += [(getattr(b, op)(x, y), f(X, Y)) for op, f in BINARY.items()]
    for op, f in {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}.items():
        cases.append((getattr(b, op)(x, y, x), f([X, Y, X], axis=0)))
    for op in ("And", "Or", "Xor"):
        cases.append((getattr(b, op)(p, q), getattr(np, f"logical_{op.lower()}")(X > 0.5, Y > 1)))
    cases.append((b.Not(p), X <= 0.5))
    wires, expected = zip(*cases, strict=True)
    assert {wire.shape for wire in wires} == {(1, 2, 32, 32)}
    assert len({wire.name for wire in (x, y, *wires)}) == len(wires) + 2
    assert_computes(b, wires, {"x": X, "y": Y, "p": X > 0.5, "q": Y > 1}, expected)


@pytest.mark.parametrize("opset", range(6, onnx.defs.onnx_opset_version() + 1))
def test_every_op_of_an_opset_is_a_method(opset):
    b = wb.Builder(opset=opset)
    ops = {s.name for s in onnx.defs.get_all_schemas_with_history() if s.domain == ""}
    for op in ops:
        usable = onnx.defs.has(op, opset, "") and not onnx.defs.get_schema(op, opset).deprecated
        assert hasattr(b, op) == usable, op
    assert {op for op in ops if hasattr(b, op)} | {"Scaler", "Linear", "input"} <= set(dir(b))


def test_a_method_has_the_help_and_signature_of_its_schema():
    b = wb.Builder()
    assert list(inspect.signature(b.Conv).parameters)[:3] == ["X", "W", "B"]
    assert inspect.signature(b.Conv).parameters["group"].default == 1
    assert "convolution operator" in pydoc.render_doc(b.Conv)
    assert "strides: Stride along" in b.Conv.__doc__
    assert list(inspect.signature(b.Linear).parameters) == ["x", "W", "b"]
    assert "axes" in inspect.signature(wb.Builder(opset=11).Squeeze).parameters


def test_ipython_completes_and_probes_without_changing_anything():
    from IPython.core.completer import IPCompleter
    from IPython.core.formatters import DisplayFormatter

    b = wb.Builder()
    x = b.input("x", [2])
    matches = IPCompleter(namespace={"b": b}).attr_matches("b.Con")
    assert ".ConvTranspose" in [match.removeprefix("b") for match in matches]
    assert DisplayFormatter().format(x)[0] == {"text/plain": "x: float32[2]"}
    assert not hasattr(b, "_repr_html_") and not hasattr(b, "shape") and b.nodes == ()


@pytest.mark.parametrize("opset", [10, 11, 24])
def test_pad_takes_its_amounts_as_the_opset_has_them(opset):
    b = wb.Builder(opset=opset)
    y = b.Pad(fed(b, x=floats(10)), pads=[2, 3], value=7)
    assert y.shape == (15,)
    assert ("pads" in b.node(y).attributes) == (opset == 10)
    assert_computes(b, y, {"x": floats(10)}, np.pad(floats(10), (2, 3), constant_values=7))


@pytest.mark.parametrize("bias", [None, floats(4)])
def test_conv(bias):
    b, w = wb.Builder(), floats(4, 2, 3, 3)
    y = b.Conv(fed(b, x=X), b.weight(w), bias)
    assert y.shape == (1, 4, 30, 30)
    windows = np.lib.stride_tricks.sliding_window_view(X, (3, 3), (2, 3))
    expected = np.einsum("nchwij,fcij->nfhw", windows, w)
    assert_computes(b, y, {"x": X}, expected + (0 if bias is None else bias[:, None, None]))


def test_matrix_products():
    b = wb.Builder()
    feeds = {"a": floats(12, 8), "w": floats(8, 16), "c": floats(16)}
    feeds |= {"p": floats(2, 3), "q": floats(3, 4)}
    a, w, c, p, q = fed(b, **feeds)
    outputs = b.Gemm(a, w, c), b.MatMul(p, q)
    assert [y.shape for y in outputs] == [(12, 16), (2, 4)]
    expected = feeds["a"] @ feeds["w"] + feeds["c"], feeds["p"] @ feeds["q"]
    assert_computes(b, outputs, feeds, expected)


def test_reshape_by_a_list_a_weight_or_sizes_known_at_run_time():
    b = wb.Builder()
    x, z = fed(b, x=floats(2, 3)), b.input("z", ["N", 2, 3])
    outputs = [b.Reshape(x, [1, 6]), b.Reshape(x, b.weight([1, 6]))]
    outputs += [b.Reshape(z, [z.shape[0], -1]), b.Reshape(z, [-1, b.Shape(z)[0]])]
    assert [y.shape for y in outputs] == [(1, 6), (1, 6), ("N", 6), (6, "N")]
    array = floats(5, 2, 3)
    expected = [floats(2, 3).reshape(1, 6)] * 2 + [array.reshape(5, 6), array.reshape(6, 5)]
    assert_computes(b, outputs, {"x": floats(2, 3), "z": array}, expected)


def test_constant_and_cast():
    b, array = wb.Builder(), np.array([[1.5, 2], [3, 4]], np.float32)
    c = b.Constant(value=array)
    casts = [
        b.Cast(c, to=to) for to in ("int32", np.int32, np.dtype("int32"), onnx.TensorProto.INT32)
    ]
    assert c.shape == (2, 2) and c.is_constant and not c.is_weight
    assert {y.dtype for y in casts} == {np.dtype(np.int32)}
    others = [b.Constant([1.0]), b.Constant(value_ints=[2]), b.ConstantOfShape([2], value=3.0)]
    expected = [array, *[[[1, 2], [3, 4]]] * 4, [1], [2], [3, 3]]
    assert_computes(b, [c, *casts, *others], {}, expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32", "int64", "bool"])
def test_weights_are_kept_to_the_bit(dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 64, np.uint8)
    array, b = raw.view(dtype), wb.Builder()
    w, original = b.weight(array, "w"), raw.tobytes()
    raw[:] = 0
    graph = b.build(b.Identity(w, name="y"))
    assert_valid(graph)
    assert w.is_weight and w.dtype == dtype
    assert onnx.numpy_helper.to_array(graph.to_onnx().graph.initializer[0]).tobytes() == original
    assert run_in_onnxruntime(graph, {})["y"].tobytes() == original


def test_add_has_broadcast_and_axis_only_at_opset_6():
    b = wb.Builder(opset=6)
    x = b.input("x", [2, 3, 4])
    y = b.Add(x, b.input("y", [3]), broadcast=1, axis=1)
    assert y.shape == (2, 3, 4) and b.node(y).attributes == {"broadcast": 1, "axis": 1}
    graph = b.build(b.Reshape(2 * y + 1, [-1]))
    assert_valid(graph)
    expected = 2 * (floats(2, 3, 4) + floats(3)[:, None]) + 1
    (got,) = graph.run({"x": floats(2, 3, 4), "y": floats(3)}).values()
    np.testing.assert_allclose(got, expected.ravel(), rtol=1e-6)

    b = wb.Builder(opset=9)
    x = b.input("x", [2])
    assert_refused(b, lambda: b.Add(x, x, broadcast=1, axis=0), "opset 9", "opset 6")
    assert_refused(b, lambda: b.Add(x, x, axis=0), "opset 9")


@pytest.mark.parametrize("opset", [11, 13, 24])
def test_several_outputs_come_as_a_tuple(opset):
    b, array = wb.Builder(opset=opset), floats(6, 4)
    x = fed(b, x=array)
    outputs = [*b.TopK(x, k=2), *b.Split(x, outputs=3), *b.Split(x, split=[1, 3], axis=1)]
    order = np.argsort(-array)[:, :2]
    expected = [np.take_along_axis(array, order, 1), order, *np.split(array, 3)]
    assert_computes(b, outputs, {"x": array}, [*expected, *np.split(array, [1], 1)])
    assert len(b.RNN(x[None], floats(1, 5, 4), floats(1, 5, 5), hidden_size=5, outputs=2)) == 2


def test_outputs_can_be_named_or_left_out():
    b = wb.Builder()
    x = b.input("x", [3, 1, 4])
    y, last = b.RNN(x, floats(1, 5, 4), floats(1, 5, 5), hidden_size=5, outputs=["", "last"])
    assert y is None and last.name == "last" and last.shape == (1, 1, 5)
    assert_valid(b.build(last))


def test_calls_that_look_alike_are_told_apart():
    b = wb.Builder()
    x = b.input("x", [4, 6])
    assert [b.Resize(x, scales=[1, k]).shape[1] for k in (2, 0.5, 2)] == [12, 3, 12]
    assert [b.Flatten(x, axis=k).shape[0] for k in (0, 1, 0)] == [1, 4, 1]
    assert [b.annotations(b.Relu(x, device=k)) for k in (None, 1, None)] == [{}, {"device": 1}, {}]
    first, second = b.NonZero(x), b.NonZero(x)
    assert first.dims != second.dims


def test_the_ml_ops_are_methods_too():
    b = wb.Builder()
    y = b.Binarizer(b.Scaler(fed(b, x=floats(2, 3)), offset=[1], scale=[-2]), threshold=2)
    assert_computes(b, y, {"x": floats(2, 3)}, (floats(2, 3) - 1) * -2 > 2)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_literals_take_the_dtype_that_the_op_needs(dtype):
    b, array = wb.Builder(), np.array([[1, 2], [3, 4]], dtype)
    x = fed(b, x=array)
    outputs = [x + 1, 2.0 * x, np.ones(2) - x, b.Clip(x, max=3), b.Where(x > 2, x, 0), x**2]
    outputs += [b.Gather(x, [1]), b.ReduceSum(x, axes=0), b.Concat([x, x], axis=0)]
    assert {y.dtype for y in outputs} == {array.dtype}
    expected = [array + 1, 2 * array, 1 - array, array.clip(max=3), array * (array > 2), array**2]
    expected += [array[[1]], array.sum(0, keepdims=True), np.tile(array, (2, 1))]
    assert_computes(b, outputs, {"x": array}, expected)
    assert b.weights == []


def test_literals_with_no_value_to_follow():
    b = wb.Builder()
    assert b.Where(b.input("c", [2], "bool"), 1, 0.5).dtype == np.float32
    assert (b.Range(0, 5, 2).dtype, b.Range(0, 1, 0.25).shape) == (np.int64, (4,))
    assert (b.weight([1.0]).dtype, b.weight([1]).dtype) == (np.float32, np.int64)
    assert (b.Sqrt(4).dtype, b.weight([1], dtype="int8").dtype) == (np.float32, np.int8)
    y = b.BatchNormalization(b.input("x", [1, 2, 3]), *[np.ones(2)] * 4)
    assert {value.dtype for value in b.node(y).inputs} == {np.dtype(np.float32)}


OPERATIONS = [
    *("x + y", "x - y", "3 - x", "x * y", "x ** 2", "x @ y.T", "-x", "+x", "abs(x)"),
    *("x // y", "-7 // y", "x % y", "x % -3", "7 % y"),
    *("x < y", "x <= y", "x > y", "x >= 2", "x == y", "x != y", "x == 3", "2 < x"),
    *("(x > 0) & (y > 0)", "(x > 0) | (y > 0)", "(x > 0) ^ True", "~(x > 0)"),
]


@pytest.mark.parametrize(
    ("dtype", "more"),
    [("float32", ["x / y", "1 / y", "2 ** x"]), ("int64", ["x & y", "x | 5", "x ^ y", "~x"])],
)
def test_operators_mean_what_they_do_in_numpy(dtype, more):
    feeds = {"x": np.array([[7, -7, 3], [-1, 0, 6]], dtype)}
    feeds["y"] = np.array([[2, 2, 3], [-4, 5, -3]], dtype)
    b = wb.Builder()
    wires = dict(zip("xy", fed(b, **feeds), strict=True))
    texts = [*OPERATIONS, *more]
    outputs = [eval(text, {}, wires) for text in texts]
    assert_computes(b, outputs, feeds, [eval(text, {}, feeds) for text in texts])


def test_shifts():
    b, array = wb.Builder(), np.array([1, 6], np.uint32)
    x = fed(b, x=array)
    assert_computes(b, [x << 2, x >> 1], {"x": array}, [array << 2, array >> 1])


_ = np.s_
KEYS = [
    *(
        _[0],
        _[-1],
        _[1:],
        _[:, 1],
        _[..., -1],
        _[1, ..., 2],
        _[0, 1, 2],
        _[::-1],
        _[:, ::2, 3:0:-2],
    ),
    *(
        _[None],
        _[:, None, 0],
        _[..., None],
        _[0, None, ..., None, 1:],
        _[9:],
        _[-9:9],
        _[..., 1, 2],
    ),
    *(_[[1, 0]], _[:, [[0, 1], [2, -1]]], _[0, [1, 2], None], _[:, np.array([True, False, True])]),
]


@pytest.mark.parametrize(
    ("shape", "opset"), [([2, 3, 4], 24), (["A", "B", None], 24), (None, 24), ([2, 3, 4], 9)]
)
def test_indexing_is_numpys(shape, opset):
    b, array = wb.Builder(opset=opset), floats(2, 3, 4)
    x = b.input("x", shape)
    keys = KEYS + [_[-9::-1]] * (shape == [2, 3, 4])
    assert_computes(b, [x[key] for key in keys], {"x": array}, [array[key] for key in keys])


def test_indexing_by_values():
    b, feeds = wb.Builder(), {"x": floats(5, 3), "i": np.array(2)}
    x, i = fed(b, **feeds)
    array = feeds["x"]
    assert_computes(b, [x[i], x[1:i], x[i:, i]], feeds, [array[2], array[1:2], array[2:, 2]])
    for key in (_[0, 0, 0], _[5], _[1.5], _[::0], _[[0], [1]], _[..., ...], _[[True]], "a"):
        assert_refused(b, lambda key=key: x[key], "x: float32[5,3]")


def test_python_may_ask_whether_two_values_are_one_but_not_what_they_hold():
    b = wb.Builder()
    x, y, z = b.input("x", [2]), b.input("y", [2]), b.input("z", [3])
    assert x == b.value("x") and x != y and y in [x, y] and z in b.inputs and x != None  # noqa: E711
    assert b.nodes == () and {x: 1}[x] == 1
    positive = x > 0
    assert_refused(b, lambda: bool(positive), "b.If")
    assert_refused(b, lambda: [*x], "outputs=")


def test_symbolic_sizes_survive_shape_arithmetic_and_windows():
    b = wb.Builder()
    x = b.input("x", ["N", 2, "H", "W"])
    y = b.MaxPool(b.Conv(x, floats(4, 2, 3, 3), pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2])
    flat = b.Reshape(y, b.Concat(b.Gather(b.Shape(y), [0]), [4, -1], axis=0))
    assert y.shape == ("N", 4, "H//2", "W//2")
    assert flat.shape == ("N", 4, "(H//2)*(W//2)")
    assert run_in_onnxruntime(b.build(flat), {"x": floats(3, 2, 7, 9)})[flat.name].shape == (
        3,
        4,
        12,
    )
