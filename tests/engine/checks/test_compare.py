"""Each pair of graphs is equal, or not, by the ONNX spec and plain algebra."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import parse, run_in_onnxruntime
from tests.versions import needs

XY = "(float[N,8] x) => (float[N,8] y)"


def graph(body, ports=XY, opset=21):
    return parse(f"g {ports} {{ {body} }}", opset)


def number(name, value, dtype="float"):
    return f" {name} = Constant<value = {dtype} {{{value}}}>() "


def scaled(factor, dtype="float"):
    ports = f"({dtype}[N,8] x) => ({dtype}[N,8] y)"
    return graph(number("c", factor, dtype) + "y = Mul(x, c)", ports)


def layer_norm(epsilon):
    ones = " g = Constant<value = float[8] {1,1,1,1,1,1,1,1}>() "
    return graph(ones + f"y = LayerNormalization<epsilon={epsilon}>(x, g)")


WRONG = {
    "tiny outputs": (scaled(1e-12), scaled(1.1e-12)),
    "huge outputs": (scaled(1e30), scaled(1.001e30)),
    "a systematic error of 2e-5": (scaled(1.0), scaled(1.00002)),
    "float64 is held to its own precision": (scaled(1.0, "double"), scaled(1 + 1e-9, "double")),
    "the other gelu": (graph("y = Gelu(x)"), graph('y = Gelu<approximate="tanh">(x)')),
    "another epsilon": (layer_norm(1e-12), layer_norm(1e-5)),
    "no epsilon": (layer_norm(1e-12), layer_norm(0.0)),
    "a guard against zero": (
        graph(number("e", 1e-10) + "r = Relu(x) d = Add(r, e) y = Div(r, d)"),
        graph("r = Relu(x) y = Div(r, r)"),
    ),
    "a guard that only a threshold sees": (
        graph(number("e", 1e-10) + "r = Relu(x) d = Add(r, e) y = Sign(d)"),
        graph("r = Relu(x) y = Sign(r)"),
    ),
    "overflow": (
        graph("y = Softplus(x)"),
        graph(number("o", 1) + "e = Exp(x) s = Add(e, o) y = Log(s)"),
    ),
    "a far bound": (
        graph(number("a", 0) + number("b", 50) + "y = Clip(x, a, b)"),
        graph("y = Relu(x)"),
    ),
    "a trip through float16": (
        graph("h = Cast<to=10>(x) y = Cast<to=1>(h)"),
        graph("y = Identity(x)"),
    ),
    "rounding of halves": (
        graph("y = Round(x)"),
        graph(number("h", 0.5) + "s = Add(x, h) y = Floor(s)"),
    ),
    "NaN hides nothing": (graph("y = Log(x)"), graph("a = Abs(x) y = Log(a)")),
    "small entries beside huge ones": tuple(
        graph(f"c = Constant<value = float[8] {{1e9,1e9,1e9,1e9,1e9,1e9,1e9,{c}}}>() y = Mul(x, c)")
        for c in (1, 1.001)
    ),
    "integers are exact": tuple(
        graph(number("c", c, "int64") + "y = Add(x, c)", "(int64[4] x) => (int64[4] y)")
        for c in (10**15, 10**15 + 1)
    ),
    "integers that a narrower type loses": tuple(
        graph(f"s = Cast<to={to}>(x) y = Cast<to=7>(s)", "(int64[16] x) => (int64[16] y)")
        for to in (7, 5)
    ),
    "a size that is taken for granted": tuple(
        graph(f"s = Constant<value_ints=[{shape}]>() y = Reshape(x, s)")
        for shape in ("-1,8", "2,8")
    ),
    "a size of one": tuple(
        graph(f"a = Constant<value_ints=[0]>() u = Unsqueeze(x, a) y = Squeeze({args})")
        for args in ("u, a", "u")
    ),
    "strings": tuple(
        graph(f"y = StringConcat({order})", "(string[6] a, string[6] b) => (string[6] y)")
        for order in ("a, b", "b, a")
    ),
    "sequences": tuple(
        graph(f"n = Neg(x) y = SequenceConstruct({items})", "(float[3] x) => (seq(float[3]) y)")
        for items in ("x, n", "x, x")
    ),
    "a shorter sequence": tuple(
        graph(f"y = SequenceConstruct({items})", "(float[3] x) => (seq(float[3]) y)")
        for items in ("x, x", "x")
    ),
    "a default that is no longer read": (
        parse("g (float[2] x, float[2] k) => (float[2] y) <float[2] k = {1,2}> { y = Mul(x, k) }"),
        parse(
            "g (float[2] x, float[2] k) => (float[2] y) <float[2] k = {1,2}, float[2] c = {1,2}>"
            "{ y = Mul(x, c) }"
        ),
    ),
    "a default whose sign is taken for granted": tuple(
        parse(f"g (float[4] x, float[4] k) => (float[4] y) <float[4] k = {{1,2,3,4}}> {{ {body} }}")
        for body in ("r = Relu(k) y = Mul(x, r)", "y = Mul(x, k)")
    ),
    "merged random ops": (
        graph("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Add(a, b)"),
        graph("a = RandomNormalLike(x) y = Add(a, a)"),
    ),
    "merged random ops with one seed": (
        graph("a = RandomNormalLike<seed=1.0>(x) b = RandomNormalLike<seed=1.0>(x) y = Add(a, b)"),
        graph("a = RandomNormalLike<seed=1.0>(x) y = Add(a, a)"),
    ),
    "another distribution": (
        graph("y = RandomNormalLike(x)"),
        graph("y = RandomNormalLike<scale=1.1>(x)"),
    ),
}

RIGHT = {
    "swish": (graph("s = Sigmoid(x) y = Mul(x, s)", opset=24), graph("y = Swish(x)", opset=24)),
    "gelu": (
        graph("y = Gelu(x)"),
        graph(
            number("r", 2**0.5) + number("o", 1) + number("h", 0.5)
            + "d = Div(x, r) e = Erf(d) s = Add(e, o) m = Mul(x, s) y = Mul(m, h)"
        ),
    ),
    "a reciprocal": (graph(number("c", 3) + "y = Div(x, c)"), scaled(1 / 3)),
    "cancellation": (
        graph(number("a", 1.7) + number("b", 0.3) + "s = Sub(x, a) y = Mul(s, b)"),
        graph(number("a", 0.51) + number("b", 0.3) + "s = Mul(x, b) y = Sub(s, a)"),
    ),
    "tiny outputs": (
        graph(number("a", 1e-10) + number("b", 3e-10) + "s = Mul(x, a) y = Mul(s, b)"),
        scaled(3e-20),
    ),
    "NaN in the same places": (graph("y = Sqrt(x)"), graph(number("h", 0.5) + "y = Pow(x, h)")),
    "random ops in another order": (
        graph("a = RandomNormalLike(x) b = RandomUniformLike(x) y = Sub(a, b)"),
        graph("b = RandomUniformLike(x) a = RandomNormalLike(x) y = Sub(a, b)"),
    ),
    "a random op that only gave a shape": (
        graph("r = RandomNormalLike(x) s = Shape(r) e = Expand(x, s) y = RandomUniformLike(e)"),
        graph("y = RandomUniformLike(x)"),
    ),
    "a symbol by another name": (
        graph("y = Relu(x)"),
        graph("y = Relu(x)", "(float[batch,8] x) => (float[batch,8] y)"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_graph_differs(case):
    verdict = wb.compare(*WRONG[case])
    assert (verdict.status, bool(verdict)) == ("differs", False)
    assert verdict.node in WRONG[case][1].nodes


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_graph_is_the_same_either_way(case):
    a, b = RIGHT[case]
    for verdict in (wb.compare(a, b), wb.compare(b, a)):
        assert (verdict.status, bool(verdict), verdict.node) == ("same", True, None), verdict
        assert "not a proof" in str(verdict)


def test_the_originals_overflow_on_extreme_inputs_is_not_held_against_the_new_graph():
    stable, overflowing = WRONG["overflow"]
    assert wb.compare(overflowing, stable).status == "same"
    assert wb.compare(overflowing, stable, {"x": np.full((1, 8), 100)}).status == "differs"


def test_a_mask_made_by_arithmetic_does_not_loosen_the_check():
    def attention(scale):
        constants = number("one", 1) + number("low", -3.4e38) + number("k", scale)
        masking = "f = Cast<to=1>(mask) c = Sub(one, f) m = Mul(c, low) s = Mul(x, k) a = Add(s, m)"
        ports = "(float[4,8] x, int64[4,8] mask) => (float[4,8] y)"
        return graph(f"{constants} {masking} y = Softmax(a)", ports)

    assert wb.compare(attention(1.0), attention(1.0001)).status == "differs"


def test_the_kept_inputs_show_the_fault_in_onnxruntime():
    a, b = WRONG["a far bound"]
    feeds = wb.compare(a, b).inputs
    assert run_in_onnxruntime(a, feeds)["y"].max() == 50 < run_in_onnxruntime(b, feeds)["y"].max()


@pytest.mark.parametrize(
    ("ports", "body", "words"),
    [
        ("(float[N,8] z) => (float[N,8] y)", "y = Relu(z)", "input 'x' is now called 'z'"),
        ("(float[N,8] x) => (float[N,8] z)", "z = Relu(x)", "output 'y' is now called 'z'"),
        ("(float[1,8] x) => (float[1,8] y)", "y = Relu(x)", "is now float32[1,8]"),
        ("(float[N,8] x) => (double[N,8] y)", "r = Relu(x) y = Cast<to=11>(r)", "float64"),
        ("(float[N,8] x, float k) => (float[N,8] y)", "y = Relu(x)", "input 'k' is new"),
        ("(float[N,8] x) => (float[N,8] y, float[N,8] z)", "y = Relu(x) z = Neg(x)", "'z' is new"),
        ("(float[N,8] x) => (float[2,8] y)", "y = Relu(x)", "declared"),
        (XY, "y = Relu(x) unused = Add(x, x, x)", "not valid ONNX"),
        (XY, "y = Relu<alpha=1.0>(x)", "alpha"),
    ],
)
def test_what_would_break_a_caller_differs(ports, body, words):
    verdict = wb.compare(graph("y = Relu(x)"), graph(body, ports))
    assert verdict.status == "differs"
    assert words in str(verdict)


def test_a_lost_function_differs():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[2] x) => (float[2] y) { y = my.Twice(x) }
        <domain: "my", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }""")
    whole = wb.load(model)
    del model.functions[:]
    verdict = wb.compare(whole, model)
    assert (verdict.status, verdict.node.op_type) == ("differs", "Twice")


def branching(condition, op, ports="(float[4] x) => (float[4] y)"):
    rare = f"then_branch = t () => (float[4] a) {{ a = {op}(x) }}"
    return graph(
        f"{condition} y = If<{rare}, else_branch = e () => (float[4] b) {{ b = Neg(x) }}>(c)", ports
    )


@pytest.mark.parametrize(
    ("condition", "ports"),
    [
        ("", "(float[4] x, bool c) => (float[4] y)"),
        (
            number("k", 16000, "int64") + "c = Equal(rate, k)",
            "(float[4] x, int64 rate) => (float[4] y)",
        ),
        (
            number("k", 1e5) + "m = ReduceMin<keepdims=0>(x) c = Greater(m, k)",
            "(float[4] x) => (float[4] y)",
        ),
    ],
)
def test_a_rare_branch_is_taken(condition, ports):
    verdict = wb.compare(branching(condition, "Tanh", ports), branching(condition, "Abs", ports))
    assert (verdict.status, verdict.node.op_type) == ("differs", "Abs")


def test_a_change_in_a_branch_that_no_sample_takes_is_tried_alone():
    condition = number("k", 0.123) + "s = Sin(x) m = ReduceSum<keepdims=0>(s) c = Equal(m, k)"
    verdict = wb.compare(branching(condition, "Tanh"), branching(condition, "Abs"))
    assert (verdict.status, verdict.node.op_type, verdict.inputs) == ("differs", "Abs", None)
    assert "No input of the whole graph is known" in str(verdict)
    assert wb.compare(branching(condition, "Tanh"), branching(condition, "Tanh"))


def test_the_first_difference_in_a_loop_is_that_of_its_first_iteration():
    def loop(op):
        body = f"""b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {{
            d = Identity(c) n = Neg(v) m = {op}(n) w = Add(m, v) }}"""
        ports = "(float[4] x) => (float[4] y)"
        return graph(number("k", 5, "int64") + f'y = Loop<body = {body}>(k, "", x)', ports)

    assert wb.compare(loop("Tanh"), loop("Sin")).node.op_type == "Sin"


@pytest.mark.parametrize(
    ("body", "ports", "words"),
    [
        (number("o", 1) + "a = Abs(x) s = Add(a, o) n = Neg(s) y = Sqrt(n)", XY, "NaN"),
        ("y = Relu(x)", "(float[0,8] x) => (float[0,8] y)", "empty"),
        (
            number("k", 99) + "e = Exp(x) a = Add(e, k) i = Cast<to=7>(a) y = Gather(x, i)",
            "(float[2] x) => (float[2] y)",
            "cannot be run",
        ),
    ],
)
def test_outputs_that_say_nothing_are_unchecked(body, ports, words):
    verdict = wb.compare(graph(body, ports), graph(body, ports))
    assert (verdict.status, bool(verdict)) == ("unchecked", False)
    assert words in str(verdict)


def test_an_op_without_a_kernel_is_unchecked_on_either_side():
    header = '<ir_version: 10, opset_import: ["": 18, "nobody": 1]>'
    custom = parse(f"{header} g {XY} {{ y = nobody.Knows(x) }}")
    for pair in ((custom, graph("y = Relu(x)")), (graph("y = Relu(x)"), custom)):
        verdict = wb.compare(*pair)
        assert verdict.status == "unchecked"
        assert "nobody.Knows" in str(verdict)


def test_onnxruntimes_own_ops_are_run_there():
    header = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>'
    fused = parse(f"{header} g {XY} {{ y = com.microsoft.QuickGelu<alpha=1.0>(x) }}")
    assert wb.compare(graph("y = Relu(x)"), fused).status == "differs"


def test_rounding_that_swamps_the_outputs_is_unchecked():
    lossy = graph(number("c", 1e12) + "s = Add(x, c) y = Sub(s, c)")
    assert wb.compare(lossy, graph("y = Identity(x)")).status == "unchecked"


def quantised(folded, last_scale=0.05):
    """Layers of scale, MatMul and quantise. Folding the scale in changes only the rounding."""
    rng, b = np.random.default_rng(0), wb.Builder()
    y = b.input("x", [512, 64])
    for layer in range(4):
        w = rng.normal(0, 0.1, (64, 64)).astype(np.float32)
        y = b.MatMul(y, w * np.float32(1.3)) if folded else b.MatMul(y * 1.3, w)
        scale, zero = np.float32(last_scale if layer == 3 else 0.05), np.int8(0)
        y = b.DequantizeLinear(b.QuantizeLinear(y, scale, zero), scale, zero)
    return b.build(y)


def test_flips_in_a_quantiser_are_no_alarm_and_hide_no_fault():
    verdict = wb.compare(quantised(False), quantised(True))
    assert verdict.status == "same"
    assert "amplify" in str(verdict)
    assert wb.compare(quantised(False), quantised(True, 0.05005)).status == "differs"


def test_the_errors_show_where_precision_goes():
    exact = graph("a = Tanh(x) b = Neg(a) y = Exp(b)")
    half = graph("a = Tanh(x) h = Cast<to=10>(a) n = Neg(h) b = Cast<to=1>(n) y = Exp(b)")
    verdict = wb.compare(exact, half)
    errors = {node.output.name: error for node, error in verdict.errors}
    assert verdict.node.output.name == "h"
    assert errors["a"] == 0
    assert 0 < errors["h"] <= 2**-11  # half a unit in float16's last place


def test_a_cast_that_loses_nothing_is_not_the_first_difference():
    ports = "(float[2] x) => (float[2] y)"
    exact = graph("n = Neg(x) m = Mul(n, n) y = Sqrt(m)", ports)
    half = graph("h = Cast<to=10>(x) n = Neg(h) m = Mul(n, n) s = Sqrt(m) y = Cast<to=1>(s)", ports)
    assert wb.compare(exact, half, {"x": [100, 400]}).node.op_type == "Mul"


@pytest.mark.parametrize("size", range(2, 60, 6))
def test_a_tail_that_tanh_rounds_away_is_no_alarm(size):
    ports = f"(float[3,{size}] x) => (float[3,{size}] y)"
    constants = (
        number("a", 0.044715) + number("k", 0.7978845608) + number("o", 1) + number("h", 0.5)
    )
    inner = "q = Mul(x, x) c = Mul(q, x) m = Mul(c, a) s = Add(x, m) u = Mul(s, k) t = Tanh(u)"
    spelt = graph(f"{constants} {inner} p = Add(t, o) v = Mul(x, h) y = Mul(v, p)", ports)
    assert wb.compare(spelt, graph('y = Gelu<approximate="tanh">(x)', ports)).status == "same"


def test_given_inputs_are_tried_whole_partial_or_several():
    ports = "(float[N] x, float k) => (float[N] y)"
    a = graph(number("c", 0.321) + "e = Mul(x, k) q = Equal(k, c) y = Where(q, x, e)", ports)
    b = graph("y = Mul(x, k)", ports)
    whole = {"x": np.ones(3, np.float32), "k": 0.321}
    for inputs in (whole, {"k": 0.321}, [{"k": 1.0}, whole]):
        verdict = wb.compare(a, b, inputs)
        assert "On your inputs" in verdict.finding
        assert verdict.inputs["k"] == np.float32(0.321)


@pytest.mark.parametrize("inputs", [{"z": [1]}, {"x": np.ones(3)}, np.ones((1, 8)), [1, 2]])
def test_inputs_that_do_not_fit_are_refused(inputs):
    with pytest.raises(wb.WorkbenchError, match="input"):
        wb.compare(graph("y = Relu(x)"), graph("y = Relu(x)"), inputs)


@needs(onnxruntime="1.24")  # for the builder's default opset
@pytest.mark.parametrize("name", ["conv_net", "transformer_block", "rnn"])
def test_one_model_on_two_backends(name):
    assert wb.compare(getattr(wb.examples, name)()).status == "same"


def test_bad_backends_are_refused():
    for backends in ("numpy", ("numpy", "torch")):
        with pytest.raises(wb.WorkbenchError, match="backend"):
            wb.compare(graph("y = Relu(x)"), backends=backends)


@pytest.mark.parametrize("name", ["x", "kernel", "backend"])
def test_advice_does_not_depend_on_the_names_in_a_model(name):
    body = f"e = Exp({name}) a = Add(e, k) i = Cast<to=7>(a) {name}_y = Gather({name}, i)"
    beyond = graph(number("k", 99) + body, f"(float[2] {name}) => (float[2] {name}_y)")
    verdict = wb.compare(beyond, beyond)
    assert name in str(verdict)
    assert "Try giving `inputs`" in str(verdict)


def test_no_inputs_are_asked_for_when_an_op_cannot_be_run():
    header = '<ir_version: 10, opset_import: ["": 18, "nobody": 1]>'
    custom = parse(f"{header} g {XY} {{ y = nobody.Knows(x) }}")
    for pair in ((custom, graph("y = Relu(x)")), (graph("y = Relu(x)"), custom)):
        assert "Try giving" not in str(wb.compare(*pair))
