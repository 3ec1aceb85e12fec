"""Small rewrites of two or three neighbours, each beside the near miss that must stay."""

import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.fusing import graph_of, w
from tests.engine.passes.sketches import assert_equivalent, model_of, reasons, rewritten

X, IMAGE = "float[N,4] x", "float[3,2,4,4] x"
PAD = "p = Pad(x, #[0,0,1,1,0,0,1,0])"
POOL = "y = AveragePool<kernel_shape=[2,2]{}>(p)"
BYTES = "u = Cast<to=2>(#[[[[1,2]],[[3,4]]]]) z = Cast<to=2>(#7) p = Pad(x, #[0,0,1,1,0,0,1,0], {})"
SQUEEZE = """s = Shape<start=2>(x) c = Equal(s, #[1])
    v = If(c) <then_branch = t () => (a) { a = Squeeze(x, #[2]) },
               else_branch = e () => (b) { b = Identity(x) }>"""

REWRITES = [
    (X, "a = Min(x, #2.0) y = Max(#-1.0, a)", "Clip"),
    (X, "a = Min(x, #1.0) y = Max(a, #2.0)", "Clip"),
    (X, "a = Max(x, #[1.0,2,3,4]) y = Max(a, #2.5)", "Max"),
    (X, "a = Relu(x) b = Min(a, #6.0) y = Clip(b, #1.0, #9.0)", "Clip"),
    (X, "a = Clip(x, #-2.0, #-1.0) y = Clip(a, #1.0, #2.0)", "Clip"),
    (X, "a = Clip(x, #0.0) y = Min(a, #np.inf)", "Clip Min"),
    (
        X,
        "n, m, s = LayerNormalization(x, #[1.0,2,3,4]) y = Add(n, #[4.0,3,2,1])",
        "LayerNormalization",
    ),
    (
        "uint8[1,2,5,5] x",
        """t = Transpose<perm=[0,2,3,1]>(x) r = Resize<mode="linear">(t, "", #[1.0,1.7,0.6,1])
        y = Transpose<perm=[0,3,1,2]>(r)""",
        "Transpose Resize Transpose",
    ),
    (X, "a = Min(x, #[1.0,2,3,4]) y = Max(a, #0.0)", "Min Max"),
    (X, "a = Min(x, #[[[2.0]]]) y = Max(a, #0.0)", "Min Max"),
    (IMAGE, f"{PAD} {POOL.format('')}", "AveragePool"),
    (IMAGE, f"{PAD} {POOL.format(', pads=[1,0,0,0]')}", "Pad AveragePool"),
    (IMAGE, f"{PAD} {POOL.format(', ceil_mode=1, strides=[2,2]')}", "Pad AveragePool"),
    (IMAGE, f"{PAD} y = MaxPool<kernel_shape=[2,2]>(p)", "Pad MaxPool"),
    ("uint8[N,2,4,4] x", f"{BYTES.format('z')} y = ConvInteger(p, u, z)", "ConvInteger"),
    ("uint8[N,2,4,4] x", f"{BYTES.format('z')} y = ConvInteger(p, u)", "Pad ConvInteger"),
    (f"{X}, float[4,3] w, float[N,3] c", "m = MatMul(x, w) y = Sub(c, m)", "Gemm"),
    (f"{X}, float[4,3] w, float[3] c", "m = Gemm<alpha=2.0>(x, w) y = Sub(c, m)", "Gemm"),
    (f"{X}, float[4,3] w, float[S,3] c", "m = MatMul(x, w) y = Add(m, c)", "MatMul Add"),
    (IMAGE, "r = ReduceMax<keepdims=0>(x, #[-1,1]) y = Unsqueeze(r, #[1,3])", "ReduceMax"),
    (IMAGE, "r = ArgMax<axis=1>(x) y = Squeeze(r, #[1])", "ArgMax"),
    (IMAGE, "r = ReduceMax<keepdims=0>(x, #[2]) y = Unsqueeze(r, #[3])", "ReduceMax Unsqueeze"),
    (
        X,
        "s = Shape(x) f = ConstantOfShape<value=float[1]{2.7}>(s) y = Cast<to=7>(f)",
        "Shape ConstantOfShape",
    ),
    (X, "p = Softmax<axis=0>(x) y = Log(p)", "LogSoftmax"),
    (IMAGE, "t = Transpose<perm=[0,2,3,1]>(x) y = ArgMin<axis=-1, keepdims=0>(t)", "ArgMin"),
    (
        IMAGE,
        "t = Transpose<perm=[0,3,2,1]>(x) y = ArgMin<axis=3, keepdims=0>(t)",
        "Transpose ArgMin",
    ),
    (
        IMAGE,
        """t = Transpose<perm=[0,2,3,1]>(x) r = Resize<mode="linear">(t, "", #[1.0,2,3,1])
        y = Transpose<perm=[0,3,1,2]>(r)""",
        "Resize",
    ),
    (
        "float[N,3,4] x, float[4,2] w",
        "r = Reshape(x, #[-1,4]) m = MatMul(r, w) y = Reshape(m, #[-1,3,2])",
        "MatMul",
    ),
    (
        "float[2,3,4,2] x, float[2,3,2,5] w",
        """a = Reshape(x, #[6,4,2]) b = Reshape(w, #[6,2,5]) m = MatMul(a, b)
        y = Reshape(m, #[2,3,4,5])""",
        "MatMul",
    ),
    (
        "float[2,2,4,2] x, float[2,2,5] w",
        "b = Reshape(w, #[2,1,2,5]) m = MatMul(x, b) y = Reshape(m, #[2,2,4,5])",
        "Reshape MatMul",
    ),
    ("float[2,N] x, float[2,N] u", "s = ScatterND(x, #[[0],[1]], u) y = Neg(s)", "Neg"),
    ("float[2,N] x, float[2,N] u", "s = ScatterND(x, #[[1],[0]], u) y = Neg(s)", "ScatterND Neg"),
    (X, "m = Div(x, #[1.0,2,3,4]) y = MatMul(m, #[[1.0],[2],[3],[4]])", "MatMul"),
    (
        IMAGE,
        """m = Mul(x, #[[[2.0]],[[-3]]])
        y = Conv<group=2, pads=[1,1,0,0]>(m, #[[[[1.0]]],[[[2]]],[[[3]]],[[[4]]]])""",
        "Conv",
    ),
    (
        IMAGE,
        "m = Div(x, #3.0) r = LeakyRelu(m) y = ConvTranspose(r, #[[[[1.0]]],[[[2]]]])",
        "LeakyRelu ConvTranspose",
    ),
    (IMAGE, "m = Mul(x, #-3.0) r = Relu(m) y = Conv(r, #[[[[1.0]],[[2]]]])", "Mul Relu Conv"),
    (IMAGE, "m = Mul(x, #[1.0,2,3,4]) y = Conv(m, #[[[[1.0]],[[2]]]])", "Mul Conv"),
    (
        X,
        "e = Erf(x) g = Mul(x, e) m = Mul(g, #0.5) y = MatMul(m, #[[1.0],[2],[3],[4]])",
        "Erf Mul Mul MatMul",
    ),
    ("float[3,4] x", "y = GatherND(x, #[[[0,0],[0,1]],[[1,0],[1,1]]])", "Slice"),
    ("float[3,4] x", "y = GatherND(x, #[[[0,0],[1,0]],[[0,1],[1,1]]])", "GatherND"),
    (X, "s = Shape(x) n = Gather(s, #0) r = Range(#0, n, #1) g = Gather(x, r) y = Neg(g)", "Neg"),
]


@pytest.mark.parametrize(("inputs", "body", "ops"), REWRITES)
def test_the_default_pipeline_leaves(inputs, body, ops):
    assert rewritten(model_of(inputs, body)).ops == ops.split()


def test_a_scale_that_several_layers_read_goes_into_each():
    graph = graph_of(lambda b, x: ((y := x * w(4)) @ w(4, 2), y @ w(4, 3)), ["N", 4])
    assert rewritten(graph).ops == ["MatMul", "MatMul"]


def test_a_branch_after_which_the_graph_must_fail_is_never_taken():
    model = model_of("float[2,3,S] x", f"{SQUEEZE} y = Transpose<perm=[1,0]>(v)")
    history = wb.optimize(model)
    assert (history.graph.ops, history.verdict.status) == (["Squeeze", "Transpose"], "same")
    assert_equivalent(history.graph, model, sizes=(1,))


@pytest.mark.parametrize(
    "rest", ["y = Neg(v)", "unread = Transpose<perm=[1,0]>(v) y = Neg(v)", "y = ReduceSum(v, #[2])"]
)
def test_branches_that_can_both_end_well_stay(rest):
    model = model_of("float[2,3,S] x", f"{SQUEEZE} {rest}")
    assert not wb.optimize(model, ["inline_constant_if"], check=False).steps


def test_a_log_of_probabilities_that_usually_underflow_is_reported():
    model = model_of(X, "big = Mul(x, #1000.0) p = Softmax(big) y = Log(p)")
    with pytest.warns(UserWarning, match="fuse_log_softmax"):
        assert wb.optimize(model).verdict.status == "differs"


@pytest.mark.parametrize("width", [8, 600])
def test_a_float16_rms_norm_between_casts_is_one_op(width):
    def make(b, x):
        wide = b.Cast(x, to="float32")
        normal = wide / b.Sqrt(b.ReduceMean(wide * wide, axes=[-1]) + 1e-5)
        return b.Cast(normal, to="float16") * w(width, dtype="float16")

    graph = graph_of(make, [2, width], dtype="float16", opset=23)
    result = wb.optimize(graph).graph
    x = np.random.default_rng(0).normal(0, 300, (2, width)).astype(np.float16)
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(-1, keepdims=True)) * w(width, dtype="float16")
    assert result.ops == ["RMSNormalization"]
    np.testing.assert_allclose(next(iter(result.run({"x0": x}).values())), expected, rtol=2e-3)


def tied(change=0.0, also=lambda b, table: ()):
    b, head = wb.Builder(), w(40, 8).T.copy()
    head[-1, -1] += change
    table, head = b.weight(w(40, 8), "table"), b.weight(head, "head")
    return b.build(
        b.Gather(table, b.input("ids", ["N", "S"], dtype="int64")) @ head, *also(b, table)
    )


def test_a_tied_embedding_is_stored_once():
    graph = rewritten(tied())
    assert (graph.ops, len(graph.weights)) == (["Gather", "Transpose", "MatMul"], 1)


def test_an_embedding_that_differs_or_is_read_otherwise_stays():
    assert len(rewritten(tied(change=1e-3)).weights) == 2
    graph = tied(also=lambda b, table: [table * b.input("factor", [8])])
    assert "not only looked up" in reasons(graph, "share_tied_embedding")


def test_a_weights_quantize_can_be_kept():
    body = """t = Transpose(#[[0.5,1,2,3]]) q = QuantizeLinear(t, #0.1)
        d = DequantizeLinear(q, #0.1) y = MatMul(x, d)"""
    model, after = model_of(X, body), ["DequantizeLinear", "MatMul"]
    assert wb.optimize(model).graph.ops == after
    kept = wb.optimize(model, keep_quantize=True).graph
    assert kept.ops == ["QuantizeLinear", *after]
    assert "keep_quantize" in reasons(kept, wb.passes.const_elimination(keep_quantize=True))
