"""Elementwise ops, reductions, normalisations and products against onnxruntime."""

import math

import numpy as np
import pytest

import workbench as wb
from tests.engine.executor.fuzz import FLOATS, Dice, Use, as_model, assert_agrees, fuzz
from tests.judge import assert_same_outputs, parse, run_in_onnxruntime
from tests.versions import needs, require
from workbench.engine.executor.kernels.activations import erf

UNARY = [
    "Abs",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Ceil",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Floor",
    "Log",
    "Neg",
    "Reciprocal",
    "Round",
    "Sign",
    "Sin",
    "Sinh",
    "Sqrt",
    "Tan",
    "Tanh",
    "Relu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "HardSwish",
    "Mish",
    "IsNaN",
]
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def broadcastable(d, shape):
    return [d.pick(size, size, 1) for size in shape[d.int(0, len(shape)) :]]


@needs(onnxruntime="1.32")
@fuzz(250)
def test_unary(d):
    return Use(d.pick(*UNARY), [d.wild(d.shape(), d.pick(*FLOATS))], opset=d.pick(13, 21))


@fuzz(150)
def test_activations_with_attributes(d):
    alpha = {"alpha": d.pick(0.1, 1.0, 1.7, -0.5)}
    op, attributes = d.pick(
        *((op, d.pick({}, alpha)) for op in ("LeakyRelu", "Elu", "Selu", "ThresholdedRelu")),
        ("HardSigmoid", {"beta": 0.3, **alpha}),
        ("Gelu", {"approximate": d.pick("none", "tanh")}),
        ("Swish", alpha),
    )
    return Use(op, [d.wild(d.shape(), d.pick("float32", "float16"))], attributes, 24)


@needs(onnxruntime="1.32")
@fuzz(300)
def test_binary(d):
    op = d.pick(
        *[
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Mod",
            "Equal",
            "Less",
            "GreaterOrEqual",
            "Max",
            "Min",
            "Sum",
            "Mean",
            "PRelu",
        ]
    )
    shape, dtype = d.shape(), d.pick(*FLOATS, "int32", "int64", "uint8")
    first = shape if op == "PRelu" else broadcastable(d, shape)
    inputs = [d.wild(first, dtype), d.wild(broadcastable(d, shape), dtype)]
    fmod = {"fmod": 1 if "float" in dtype else d.int(0, 1)}
    return Use(op, inputs, fmod if op == "Mod" else {})


@fuzz(80)
def test_pow(d):
    shape, dtype = d.shape(), d.pick("float32", "float64", "int32", "int64")
    exponent = np.full(d.pick([], [1], [1] * 4, shape), d.pick(0, 1, 2, 3, 4, 0.5, -1, -2))
    x = d.wild(shape, dtype) if "float" in dtype else np.asarray(abs(d.array(shape, dtype)) + 1)
    return Use("Pow", [x, exponent.astype(d.pick("float32", "int64"))])


@fuzz(60)
def test_clip(d):
    dtype = d.pick(*FLOATS, "int8", "int64")
    bounds = [d.pick(None, d.array([], dtype)) for _ in range(2)]
    if d.one_in(3):
        given = {name: d.rng.normal() for name in ("min", "max") if d.one_in(2)}
        return Use("Clip", [d.wild(d.shape())], given, 10)
    return Use("Clip", [d.wild(d.shape(), dtype), *bounds])


@fuzz(100)
def test_cast(d):
    dtype, to = d.pick(*FLOATS, "int8", "int64", "bool"), d.pick(1, 6, 7, 8, 9, 10, 11)
    return Use("Cast", [(d.array if to in (6, 7) else d.wild)(d.shape(), dtype)], {"to": to})


@fuzz(40)
def test_where(d):
    shape, dtype = d.shape(), d.pick("float32", "int64")
    condition = d.array(shape, "bool") & d.one_in(2)
    return Use("Where", [condition, *(d.wild(broadcastable(d, shape), dtype) for _ in "xy")])


@fuzz(120)
def test_softmax(d):
    op, shape = d.pick("Softmax", "LogSoftmax", "Hardmax"), d.shape(2)
    x = d.array(shape, d.pick(*FLOATS), (np.nan, np.inf) if op == "Softmax" else ())
    return Use(op, [x], d.pick({}, {"axis": d.axis(shape)}), d.pick(11, 12, 13))


@needs(onnxruntime="1.32")
@fuzz(300)
def test_reductions(d):
    op, shape, opset = f"Reduce{d.pick(*REDUCTIONS)}", d.shape(1), d.pick(11, 13, 18)
    dtype = d.pick(*FLOATS, *(() if "Log" in op or "Prod" in op else ("int32", "int64")))
    # onnxruntime's extremes drop some NaNs, and ours none.
    x = (
        d.array(shape, dtype, (np.inf,))
        if op[-3:] in ("Max", "Min", "Exp")
        else d.wild(shape, dtype)
    )
    axes = [a - d.pick(0, len(shape)) for a in range(len(shape)) if d.one_in(2)]
    attributes = {"keepdims": d.int(0, 1)}
    if opset < (13 if op == "ReduceSum" else 18):
        return Use(op, [x], attributes | ({"axes": axes} if axes else {}), opset)
    attributes["noop_with_empty_axes"] = d.int(0, 1)
    return Use(op, [x, np.array(axes, "int64")], attributes, opset)


@fuzz(40)
def test_cumulative_sum(d):
    shape, attributes = d.shape(1), {"exclusive": d.int(0, 1), "reverse": d.int(0, 1)}
    x = d.wild(shape, d.pick("float32", "int32"))
    return Use("CumSum", [x, np.array(d.axis(shape))], attributes)


@fuzz(200)
def test_normalisations(d):
    dtype, shape = (
        d.pick("float32", "float32", "float16"),
        [d.pick(0, 1, 2, 3), 6, *d.ints(2, 4, 2)],
    )
    x, axis, epsilon = d.wild(shape, dtype), d.axis(shape), {"epsilon": d.pick(1e-5, 0.1)}
    scale, bias, mean, variance = d.array([4, 6], dtype)
    trailing = [d.array(shape[axis:], dtype) for _ in range(2)]
    statistics, training = [x, scale, bias, mean, abs(variance)], {"training_mode": 1}
    return d.pick(
        Use("BatchNormalization", statistics, epsilon, d.pick(7, 9, 15)),
        Use("BatchNormalization", [d.wild([2, 6, 3], dtype), *statistics[1:]], training, 15, 3),
        Use("InstanceNormalization", [x, scale, bias], epsilon),
        Use("GroupNormalization", [x, scale, bias], {"num_groups": d.pick(1, 2, 6), **epsilon}),
        Use("LayerNormalization", [x, *trailing[: d.int(1, 2)]], {"axis": axis, **epsilon}),
        Use("RMSNormalization", [x, trailing[0]], {"axis": axis, **epsilon}, 23),
        Use("LpNormalization", [x], {"axis": axis, "p": d.int(1, 2)}),
        Use("LRN", [d.array(shape)], {"size": d.pick(1, 3, 5), "alpha": 0.3, "bias": 2.0}),
    )


@needs(onnxruntime="1.32")
@fuzz(100)
def test_matmul_and_gemm(d):
    (m, k, n), dtype = (d.pick(0, 1, 2, 3, 5, 8, 9) for _ in "mkn"), d.pick(*FLOATS)
    if d.one_in(2):
        batch, dtype = d.shape(0, 2, empty=False), d.pick(dtype, "int64")
        a = d.pick([k], [*batch, m, k])
        b = d.pick([k], [*broadcastable(d, batch), k, n])
        return Use("MatMul", [d.wild(a, dtype), d.array(b, dtype)])
    flip_a, flip_b = d.ints(0, 1, 2)
    a = d.wild([k, m] if flip_a else [m, k], dtype)
    b = d.array([n, k] if flip_b else [k, n], dtype)
    attributes = {"alpha": d.pick(1.0, 0.3), "beta": d.pick(1.0, 0.0, -2.0)}
    c = d.pick(None, d.array(broadcastable(d, [m, n]), dtype))
    return Use("Gemm", [a, b, c], {"transA": flip_a, "transB": flip_b, **attributes})


@fuzz(20)
def test_einsum(d):
    equation = d.pick("ij,jk->ik", "bij, bkj -> bik", "ii->i", "ij,ij", "ij,jk,kl->li")
    size, terms = d.pick(3, 20), equation.split("->")[0].split(",")
    operands = [d.array([size] * len(term.strip())) for term in terms]
    return Use("Einsum", operands, {"equation": equation})


@needs(onnxruntime="1.32")
@fuzz(100)
def test_attention(d):
    batch, shared, queries, keys, width, past = d.ints(1, 3, 6)
    heads, past = shared * d.int(1, 2), d.pick(0, past)
    keys = queries if past else keys
    shapes = [(heads, queries, width), (shared, keys, width), (shared, keys, width + 1)]
    inputs = [d.array([batch, *shape]) for shape in shapes]
    attributes = {"is_causal": d.int(0, 1), **d.pick({}, {"scale": 0.3}, {"softcap": 2.0})}
    if d.one_in(2):
        inputs = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in inputs]
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask_shape = [*d.pick([], [batch, 1], [batch, heads]), queries, past + keys]
    inputs.append(d.pick(None, d.array(mask_shape), d.array(mask_shape, "bool")))
    if past:
        inputs += [d.array([batch, shared, past, width + more]) for more in (0, 1)]
    return Use("Attention", inputs, attributes, 23, 3 if past else 1)


@needs(onnxruntime="1.32")
@fuzz(150)
def test_recurrent(d):
    op, gates, functions = d.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, (steps, batch, width, hidden) = d.int(0, 2), d.ints(1, 4, 4)
    sides, state = max(direction, 1), [max(direction, 1), batch, hidden]
    attributes = {"direction": ("forward", "reverse", "bidirectional")[direction]}
    attributes |= {"hidden_size": hidden, **d.pick({}, {}, {"clip": 0.8})}
    if d.one_in(3):
        names = [d.pick("Sigmoid", "Tanh", "Softsign") for _ in range(functions * sides - 1)]
        attributes["activations"] = ["HardSigmoid", *names]
        attributes["activation_alpha"] = [0.3] * (sides if op == "RNN" else 1)
        attributes["activation_beta"] = [0.4] * (sides if op == "RNN" else 1)
    inputs = [
        d.array([steps, batch, width]),
        d.array([sides, gates * hidden, width]) / 3,
        d.array([sides, gates * hidden, hidden]) / 3,
        d.pick(None, d.array([sides, 2 * gates * hidden]) / 3),
        d.pick(None, np.array(d.ints(0, steps, batch), "int32")),
        d.pick(None, d.array(state)),
    ]
    if op == "GRU":
        attributes["linear_before_reset"] = d.int(0, 1)
    if op == "LSTM":
        attributes["input_forget"] = d.int(0, 1)
        inputs += [d.pick(None, d.array(state)), d.pick(None, d.array([sides, 3 * hidden]))]
    return Use(op, inputs, attributes, d.pick(7, 14), 3 if op == "LSTM" else 2, atol=1e-5)


@needs(onnxruntime="1.32")
@fuzz(150)
def test_quantise_and_dequantise(d):
    opset, shape, dtype = d.pick(10, 13, 19, 21), d.shape(1), d.pick("int8", "uint8")
    axis, attributes, per = d.axis(shape), {}, []
    if opset >= 13 and d.one_in(2):
        attributes, per = {"axis": axis}, [shape[axis]]
    elif opset >= 21:
        attributes, per = {"axis": axis, "block_size": 2}, list(shape)
        per[axis] = (per[axis] + 1) // 2
    scale = np.asarray(abs(d.array(per)) / 20 + np.float32(0.001))
    zero = d.pick(None, d.array(per, dtype))
    return d.pick(
        Use("QuantizeLinear", [d.array(shape, odd=(1e6, -1e6)), scale, zero], attributes, opset),
        Use("DequantizeLinear", [d.array(shape, dtype), scale, zero], attributes, opset),
        Use("DynamicQuantizeLinear", [d.array(shape) * d.pick(1, 1, 0)], outputs=3),
    )


@fuzz(60)
def test_quantised_matmul(d):
    depth, columns, batch = d.pick(1, 7, 300, 1100), d.int(1, 5), d.shape(1, 2)
    a, b = d.array([*batch, depth], "uint8"), d.array([depth, columns], "uint8")
    if d.one_in(3):  # sums that are too large for float32 to hold
        a, b = a | 0xF0, b | 0xF0
    a_zero, b_zero = d.array([], "uint8"), d.array(d.pick([], [columns]), "uint8")
    if d.one_in(2):
        return Use("MatMulInteger", [a, b, *[a_zero, b_zero][: d.int(0, 2)]])
    scale, b_scale = np.float32(0.03), np.full(b_zero.shape, 0.02, "float32")
    return Use("QLinearMatMul", [a, scale, a_zero, b, b_scale, b_zero, 20 * scale, a_zero])


def test_erf_is_accurate_near_zero_and_reaches_one():
    x = np.concatenate([np.geomspace(1e-30, 1, 999), np.linspace(-6, 6, 70001)]).astype("float32")
    np.testing.assert_allclose(erf(x), [math.erf(v) for v in x.tolist()], rtol=5e-7)
    far = np.float32([*np.geomspace(4, 3e38, 999), np.inf])
    with np.errstate(over="ignore"):
        assert (erf(far) == 1).all()
        assert (erf(-far) == -1).all()


@needs(onnxruntime="1.32")
@fuzz(60)
def test_arrays_that_are_worked_on_in_blocks_or_by_rows(d):
    shape = [d.int(1, 3), *d.pick([700, 130], [70, 1030], [64, 5], [1, 140001])]
    op, attributes = d.pick(
        ("Erf", {}),
        ("Gelu", {"approximate": d.pick("none", "tanh")}),
        ("Softmax", {"axis": d.pick(-1, -1, 1)}),
        ("LogSoftmax", {}),
        *((f"Reduce{name}", {"axes": [-1]}) for name in ("Max", "Mean", "LogSumExp")),
    )
    x = (d.wild if op in ("Erf", "Gelu", "ReduceMean") else d.array)(shape)
    return Use(op, [d.pick(x, np.asfortranarray(x))], attributes, 20 if op == "Gelu" else 13)


@pytest.mark.parametrize("op", ["Erf", "Gelu", "Softmax"])
@pytest.mark.parametrize("before", ["Identity", "Neg", "Transpose"])
def test_blocks_overwrite_only_a_spare_input(op, before):
    graph = parse(
        f"g (float[600,600] x) => (float[600,600] y) {{ t = {before}(x) y = {op}(t) }}", 20
    )
    x = Dice(0).array([600, 600])
    kept = x.copy()
    assert_same_outputs(graph.run({"x": x}), run_in_onnxruntime(graph, {"x": kept}))
    np.testing.assert_array_equal(x, kept)


def test_nan_and_infinity_stay_in_their_own_rows():
    x = Dice(0).array([200, 100])
    x[3, 50], x[4, :2], x[5], x[6, 7:] = np.nan, (np.inf, np.nan), -np.inf, -np.inf
    top = x.max(-1, keepdims=True)
    assert_agrees(Use("ReduceMax", [x], {"axes": [1]}, 13), {"y0": top})
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - top)
    assert_agrees(Use("Softmax", [x]), {"y0": powers / powers.sum(-1, keepdims=True)})


@needs(opset=29)
@pytest.mark.parametrize("leading", [[], [3], [2, 3], [2, 1, 4], [0, 3]])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("flip", [0, 1])
def test_gemm_29_takes_any_rank(leading, dtype, flip):
    d = Dice(0)
    a, b, c = (d.array(shape, dtype) for shape in ([*leading, 4], [4, 5], [*leading[-1:], 1]))
    expected = 2 * np.einsum("...k,kn->...n", a.astype(float), b) - 3.0 * c.astype(float)
    if flip:
        a, b = a.mT if leading else a, b.T
    attributes = {"transA": flip, "transB": flip, "alpha": 2.0, "beta": -3.0}
    assert_agrees(Use("Gemm", [a, b, c], attributes, 29), {"y0": expected.astype(dtype)})


@needs(opset=29)
@pytest.mark.parametrize(
    ("opset", "shapes", "message"),
    [
        (28, ([2, 3, 4], [4, 5], [5]), "A must have two axes"),
        (29, ([], [4, 5], [5]), "at least one"),
        (29, ([2, 3, 4], [2, 4, 5], [5]), "B must have two axes"),
        (29, ([4], [4, 5], [1, 5]), r"C does not broadcast to \[5\]"),
    ],
)
def test_gemm_refuses_ranks_that_show_only_in_a_run(opset, shapes, message):
    graph = parse("g (float[] a, float[] b, float[] c) => (float[] y) { y = Gemm(a, b, c) }", opset)
    with pytest.raises(wb.WorkbenchError, match=message):
        graph.run({name: np.ones(shape, "f") for name, shape in zip("abc", shapes, strict=True)})


@pytest.mark.parametrize(("opset", "columns"), [(23, 1), (24, 1), (24, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("boolean", [False, True])
@pytest.mark.parametrize(
    ("attributes", "outputs"),
    [({}, 1), ({"is_causal": 1, "softmax_precision": 1}, 1), ({"qk_matmul_output_mode": 3}, 4)],
)
def test_a_short_attention_mask(opset, columns, dtype, boolean, attributes, outputs):
    """onnxruntime refuses one, so it is given the whole mask that the spec makes of it."""
    if outputs == 4:
        require(onnxruntime="1.24")
    d = Dice(1)
    inputs = [d.array([2, 2, length, 4], dtype) / 2 for length in (3, 5, 5)]
    mask = np.ones([3, columns], bool) if boolean else d.array([3, columns], dtype)
    if opset == 23:
        whole = mask.repeat(5, 1)
    else:
        whole = np.pad(mask, [(0, 0), (0, 5 - columns)], constant_values=0 if boolean else -np.inf)
    use = Use("Attention", [*inputs, whole], attributes, opset, outputs)
    assert_agrees(use._replace(inputs=[*inputs, mask]), run_in_onnxruntime(*as_model(use)))


def test_attention_23_does_not_pad_a_mask():
    graph = parse("g (float[1,1,3,2] x, float[] m) => (float[] y) { y = Attention(x,x,x,m) }", 23)
    with pytest.raises(wb.WorkbenchError, match=r"the mask does not broadcast to \[1, 1, 3, 3\]"):
        graph.run({"x": np.ones((1, 1, 3, 2), "f"), "m": np.zeros((3, 2), "f")})


NAN = np.float32([[[1, np.nan, 3, 2]]])
GRID = np.arange(6, dtype="float32").reshape(1, 2, 3)


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (Use("MaxPool", [NAN], {"kernel_shape": [2]}), [[[np.nan, np.nan, 3]]]),
        (Use("ReduceMax", [NAN]), [[[np.nan]]]),
        (Use("LogSoftmax", [NAN]), np.full((1, 1, 4), np.nan)),
        (Use("LogSoftmax", [np.float32([0, -np.inf])]), [0, -np.inf]),
        (
            Use("Add", [GRID, np.float32([10, 20])], {"broadcast": 1, "axis": 1}, 6),
            np.add(GRID, [[10], [20]]),
        ),
        (Use("PRelu", [-GRID, np.float32([1, 2])], opset=6), -GRID * [[1], [2]]),
    ],
)
def test_what_onnxruntime_cannot_judge(use, expected):
    assert_agrees(use, {"y0": np.array(expected, "float32")})
