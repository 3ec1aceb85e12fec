import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.fusing import fused, graph_of, refused, w
from tests.engine.passes.sketches import model_of, rewritten
from tests.judge import assert_same_outputs, run_in_onnxruntime
from tests.versions import needs

LOWEST = float(np.finfo(np.float32).min)
HEADS = [[2, 2, 3, 4]] * 3


def attend(b, q, k, v, masked=lambda scores: scores, zeroing=False, axis=-1):
    perm = [*range(k.rank - 2), k.rank - 1, k.rank - 2]
    weights = b.Softmax(masked(q @ b.Transpose(k, perm=perm) / 3), axis=axis)
    return (b.Where(b.IsNaN(weights), 0, weights) if zeroing else weights) @ v


@pytest.mark.parametrize(
    "shapes",
    [HEADS, [["N", 3, 4], ["N", 5, 4], ["N", 5, 2]], [[2, 4, 3, 4], [2, 1, 5, 4], [2, 1, 5, 4]]],
)
def test_the_core_is_fused(shapes):
    fused("fuse_attention", "Attention", attend, *shapes, sizes=(1, 3))


@pytest.mark.parametrize("keys", ["S", 5])
def test_the_heads_are_fused(keys):
    def make(b, *inputs):
        apart = (b.Transpose(b.Reshape(x, [0, 0, 2, 4]), perm=[0, 2, 1, 3]) for x in inputs)
        return b.Reshape(b.Transpose(attend(b, *apart), perm=[0, 2, 1, 3]), [0, 0, 8])

    fused("fuse_attention", "Attention", make, ["N", "S", 8], *[["N", keys, 8]] * 2, sizes=(1, 3))


@pytest.mark.parametrize("blow_up", [lambda x: x / 0.0, lambda x: -np.inf * x])
def test_scores_that_cannot_be_finite_are_left_alone(blow_up):
    def make(b, q, k, v):
        return attend(b, blow_up(q), k, v, zeroing=True)

    refused("fuse_attention", "not finite", make, *HEADS)


def repeating(axis):
    def make(b, q, k, v):
        copies = (b.Expand(b.Unsqueeze(x, axes=[axis]), [2, 2, 2, 3, 4]) for x in (k, v))
        return attend(b, q, *(b.Reshape(x, [2, 4, 3, 4]) for x in copies))

    return make


def test_only_heads_that_repeat_in_groups_are_shared():
    shapes = [2, 4, 3, 4], *HEADS[1:]
    fused("fuse_attention", "Attention", repeating(2), *shapes)
    fused("fuse_attention", "Unsqueeze Expand Reshape " * 2 + "Attention", repeating(1), *shapes)


MASKINGS = {
    "added": lambda b, scores, keep, low: scores + b.Where(keep, np.float32(0), np.float32(low)),
    "filled": lambda b, scores, keep, low: b.Where(keep, scores, low),
    "computed": lambda b, scores, keep, low: b.Min(b.Where(keep, 1.0, low), 0) + scores,
    "twice": lambda b, scores, keep, low: b.Where(~keep, low, scores + w(3, 3)),
}


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("low", [LOWEST, -np.inf])
@pytest.mark.parametrize("zeroing", [False, True])
@pytest.mark.parametrize("shape", [["N", 2, "S", 4], ["N", "S", 4]])
def test_a_row_that_is_masked_whole_gives_what_it_gave(masking, low, zeroing, shape):
    shape = [3 if size == "S" and masking == "twice" else size for size in shape]
    ones = [1] * (len(shape) - 2)

    def make(b, q, k, v):
        keep = b.input("keep", ["N", *ones, shape[-2]], dtype="bool")
        return attend(b, q, k, v, lambda scores: MASKINGS[masking](b, scores, keep, low), zeroing)

    graph = graph_of(make, shape, shape, shape)
    result = wb.optimize(graph, ["fuse_attention"], check=False).graph
    assert "Softmax" not in result.ops
    sizes = [{"N": 2, "S": 3}.get(size, size) for size in shape]
    feeds = dict(zip(["x0", "x1", "x2"], w(3, *sizes), strict=True))
    feeds["keep"] = np.array([[1, 0, 1], [0, 0, 0]], bool).reshape(2, *ones, 3)
    expected = run_in_onnxruntime(graph, feeds)
    assert_same_outputs(run_in_onnxruntime(result, feeds), expected)
    assert_same_outputs(result.run(feeds), expected)


def test_a_causal_constant_needs_no_help():
    causal = np.where(np.tri(3), 0, -np.inf).astype("float32")
    fused("fuse_attention", "Attention", lambda b, *x: attend(b, *x, lambda s: s + causal), *HEADS)


@pytest.mark.parametrize(
    ("reason", "make"),
    [
        ("over the keys", lambda b, *x: attend(b, *x, axis=2)),
        ("scaled and then masked", lambda b, *x: attend(b, *x, b.Sin)),
        ("scaled and then masked", lambda b, *x: attend(b, *x, lambda s: (s + w(3)) * 2)),
        ("so low", lambda b, *x: attend(b, *x, lambda s: b.Where(np.tri(3) > 0, s, -1e4))),
        ("may not fit", lambda b, *x: attend(b, *x, lambda s: s + w(2, 1, 1, 1, 1))),
        ("also read by", lambda b, *x: attend(b, *x, lambda s: s + b.ReduceMax(s))),
        ("may differ", lambda b, q, k, v: attend(b, q, k[:1], v[:1])),
    ],
)
def test_near_misses(reason, make):
    refused("fuse_attention", reason, make, *HEADS)


def test_a_float16_mask_may_be_minus_infinity_but_not_just_low():
    def masked(low):
        return lambda b, *x: attend(b, *x, lambda s: s + b.Where(x[0][..., :3] > 0, *low))

    refused("fuse_attention", "rounding", masked(np.float16([0, -65504])), *HEADS, dtype="float16")
    graph = graph_of(masked(np.float16([0, -np.inf])), *HEADS, dtype="float16")
    assert "Attention" in wb.optimize(graph, ["fuse_attention"], check=False).graph.ops


def test_it_needs_its_opset_and_a_type_that_runs():
    refused("fuse_attention", "opset 23", attend, *HEADS, opset=18)
    refused("fuse_attention", "float64", attend, *HEADS, dtype="float64")


@needs(onnxruntime="1.32")
def test_a_stated_number_of_heads_goes_with_the_repeat_of_the_keys():
    body = """u = Unsqueeze(k, #[2]) e = Expand(u, #[1, 2, 2, 3, 2]) r = Reshape(e, #[1, 4, 3, 2])
        y = Attention<q_num_heads = 4, kv_num_heads = 4>(q, r, r)"""
    model = model_of("float[1,4,3,2] q, float[1,2,3,2] k", body, opset=23)
    assert rewritten(model).ops == ["Attention"]
