import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import feeds_of, model_of
from tests.judge import assert_valid, run_in_onnxruntime
from workbench.engine.checks.stacking import check_stacked

FREE = wb.passes.make_dynamic(axes={"x": {0: "N"}})

# The input's sizes after the batch, and a body in which B stands for the frozen batch.
FROZEN = {
    "flatten": ("2,3", "y = Reshape(x, #[B, 6])"),
    "minus_one": ("2,3", "y = Reshape(x, #[B, -1])"),
    "class_token": (
        "2,3",
        "t = Expand(#[[[1.0, 2.0, 3.0]]], #[B, 1, 3])  y = Concat<axis = 1>(t, x)",
    ),
    "folded_class_token": ("2,3", "y = Concat<axis = 1>(#[[[1.0, 2.0, 3.0]] for _ in 'TIMES'], x)"),
    "merged_with_heads": (
        "4,6",
        """h = Reshape(x, #[B, 4, 2, 3])  t = Transpose<perm = [0, 2, 1, 3]>(h)
           m = Reshape(t, #[B * 2, 4, 3])  k = Transpose<perm = [0, 2, 1]>(m)
           s = MatMul(m, k)  y = Reshape(s, #[B, 2, 4, 4])""",
    ),
    "merged_with_tokens": (
        "4,2",
        """r = Reshape(x, #[B * 4, 2])  g = Gemm(r, #[[1.0, 2.0], [3.0, 4.0]])
           y = Reshape(g, #[B, 4, 2])""",
    ),
    "sequence_first": (
        "4,3",
        """t = Transpose<perm = [1, 0, 2]>(x)  r = Reshape(t, #[4 * B, 3])  a = Relu(r)
           u = Reshape(a, #[4, B, 3])  y = Transpose<perm = [1, 0, 2]>(u)""",
    ),
    "expand": ("1,3", "y = Expand(x, #[B, 4, 3])"),
    "whole_slice": ("4,3", "y = Slice(x, #[0, 1], #[B, 3], #[0, 1])"),
    "resize": ("1,2,2", 'y = Resize(x, "", "", #[B, 1, 4, 4])'),
    "squeezed": ("4", "s = Reshape(x, #[B * 4])  r = Relu(s)  y = Reshape(r, #[B, 4])"),
    "mask": ("3", "m = ConstantOfShape(#[B, 3])  y = Max(x, m)"),
}


def frozen(sizes, body, batch):
    body = body.replace("TIMES", "." * batch).replace("[B", f"[{batch}").replace(" B", f" {batch}")
    return model_of(f"float[{batch},{sizes}] x", body)


_BEST = "s = ReduceSum<keepdims = 0>(x, #[2])  i = ArgMax<axis = 1>(s)"
ONLY_FOR_ONE = {
    "squeeze_and_back": ("4", "s = Squeeze(x, #[0])  r = Relu(s)  y = Unsqueeze(r, #[0])"),
    "indexed": ("5,4", f"{_BEST}  c = Concat<axis = 1>(#[[0]], i)  y = GatherND(x, c)"),
    "indexed_flat": ("5,4", f"{_BEST}  f = Flatten<axis = 2>(x)  y = Gather(f, i)"),
    "assigned": ("3", "u = Slice(x, #[2], #[3], #[1])  y = ScatterND(x, #[[[0, 0]]], u)"),
}


@pytest.mark.parametrize(
    ("name", "batch"), [*((n, 1) for n in FROZEN | ONLY_FOR_ONE), *((n, 2) for n in FROZEN)]
)
def test_a_batch_gives_its_single_runs_stacked(name, batch):
    sketch = (FROZEN | ONLY_FOR_ONE)[name]
    history = wb.optimize(frozen(*sketch, batch), [FREE])
    assert history.verdict.status == "same"
    assert_valid(history.graph)
    saved = history.graph.to_onnx()
    assert wb.load(saved).outputs[0].shape[0] == "N"
    single = frozen(*sketch, 1)
    for size in (1, 5):
        x = feeds_of(saved, {"N": size})["x"]
        runs = [run_in_onnxruntime(single, {"x": row[None]})["y"] for row in x]
        got = run_in_onnxruntime(saved, {"x": x})["y"]
        np.testing.assert_allclose(got, np.concatenate(runs), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Softmax<axis = 0>(x)", "Softmax.* in the way: it works across"),
        ("m = ReduceMean(x, #[0])  y = Sub(x, m)", "ReduceMean.* in the way"),
        ("y = Add(x, #[[1.0], [2.0]])", "Add.* in the way.* differs from sample to sample"),
        ("y = Slice(x, #[0], #[1], #[0])", "Slice.* in the way"),
        ("y = Gather(x, #[1, 0])", "Gather.* in the way"),
        ("y = Concat<axis = 0>(x, x)", "Concat.* in the way"),
        ("y = MatMul(#[[1.0, 2.0], [3.0, 4.0]], x)", "MatMul.* in the way"),
        ("y = Reshape(x, #[3, 2])", "Reshape.* in the way"),
    ],
)
def test_a_node_that_mixes_the_samples_is_named(body, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.optimize(model_of("float[2,3] x", body), [FREE])


def test_a_named_axis_that_is_frozen_further_in_is_not_passed_off_as_free():
    with pytest.raises(wb.WorkbenchError, match=r"Reshape.* fix_input_shapes"):
        wb.optimize(model_of("float[B,4] x", "y = Reshape(x, #[1, 2, 2])"), [FREE])


def test_an_input_that_was_left_out_is_named():
    with pytest.raises(wb.WorkbenchError, match="'m' is not named in `axes`"):
        wb.optimize(model_of("float[2,3] x, float[2,3] m", "y = Mul(x, m)"), [FREE])


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"q": {0: "N"}}, "'q'"),
        ({"x": {2: "N"}}, "no axis 2"),
        ({"x": [0]}, "gives each input's axis a name"),
        ({"x": {0: 4}}, "gives each input's axis a name"),
    ],
)
def test_bad_axes_are_refused(axes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.optimize(model_of("float[1,3] x", "y = Neg(x)"), [wb.passes.make_dynamic(axes=axes)])


def test_the_check_sees_samples_that_are_mixed():
    """With a batch of one, the two graphs agree."""
    old = wb.load(model_of("float[1,3] x", "y = Identity(x)"))
    new = wb.load(model_of("float[N,3] x", "y = CumSum(x, #0)"))
    assert check_stacked(old, new, [], None).status == "differs"


def test_the_check_sees_it_on_given_inputs_alone():
    """No drawn input suits the Reshape."""
    rest = "t = Mul(s, s)  u = Sub(t, #[960, 1365])  z = Reshape(#[1.0, 2.0, 3.0, 4.0], u)"
    old = model_of("float[1,3] x, int64[2] s", f"y = Identity(x)  {rest}", "y, z")
    body = f"f = Gather(x, #[0])  n = Shape(x)  y = Expand(f, n)  {rest}"
    new = model_of("float[N,3] x, int64[2] s", body, "y, z")
    given = {"x": np.array([[1, 2, 3]], "f"), "s": np.array([31, 37])}
    assert check_stacked(wb.load(old), wb.load(new), [given], None).status == "differs"


@pytest.mark.parametrize("example", ["conv_net", "transformer_block"])
def test_it_undoes_fix_input_shapes_after_the_pipeline(example):
    graph = getattr(wb.examples, example)()
    (port,) = graph.inputs
    sizes = [size if isinstance(size, int) else 4 for size in port.shape[1:]]
    fix = wb.passes.fix_input_shapes(shapes={port.name: [1, *sizes]})
    free = wb.passes.make_dynamic(axes={port.name: {0: "N"}})
    history = wb.optimize(wb.optimize(graph, [fix, *wb.passes.default]).graph, [free])
    assert history.verdict.status == "same"
    feeds = {port.name: np.random.default_rng(0).normal(size=[3, *sizes]).astype("float32")}
    got, expected = (run_in_onnxruntime(g, feeds).values() for g in (history.graph, graph))
    np.testing.assert_allclose(*got, *expected, rtol=1e-4, atol=1e-5)
