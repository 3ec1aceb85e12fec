"""Whole decoder layers, spelt as PyTorch's exporters spell them."""

from collections import Counter

import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.fusing import fused, refused, w
from tests.engine.passes.test_rotary import rotate
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from tests.versions import needs

pytestmark = needs(onnxruntime="1.24")

SWAP, LOWEST = [0, 2, 1, 3], np.finfo(np.float32).min
LAYER = "MatMul Split RotaryEmbedding RotaryEmbedding Attention MatMul"


def size(b, x, axis):
    return b.Gather(b.Shape(x), np.int64(axis))


def counting(b, count, axis):
    line = b.Range(np.int64(0), count, np.int64(1))
    return b.Unsqueeze(line, axes=[other for other in range(4) if other != axis])


def looked_up(b, mask, rows, columns, exporter):
    if exporter == "torchscript":
        found = b.Gather(b.Flatten(mask, axis=2), columns + rows * size(b, mask, 1))
        return b.Squeeze(found, axes=[4])
    shape = b.Shape(b.Max(rows, columns))
    parts = (b.Unsqueeze(b.Expand(x, shape), axes=[-1]) for x in (rows, columns))
    return b.GatherND(mask, b.Concat(*parts, axis=-1))


def decoder(exporter="dynamo", low=-np.inf, padded=True, packed=False, normed=False, cut=False):
    b, kv_heads = wb.Builder(opset=23), 4 if packed else 2
    x, angles = b.input("x", ["N", "S", 8]), b.input("angles", ["N", "S", 4])
    past = [b.input(f"past_{part}", ["N", kv_heads, "P", 8]) for part in "kv"]
    mask = b.input("mask", ["N", "T"], dtype="bool")
    if packed:
        by_head = b.Transpose(b.Reshape(x @ (w(8, 96) - 1) + w(96), [0, 0, 4, 24]), perm=SWAP)
        q, k, v = b.Split(by_head, axis=-1, num_outputs=3, outputs=3)
    else:
        q, k, v = (
            b.Transpose(b.Reshape(x @ (w(8, 8 * n) - shift), [0, 0, n, 8]), perm=SWAP)
            for n, shift in ((4, 1), (2, 1), (2, 0.9))
        )
    if normed:
        q, k = (b.RMSNormalization(y, w(8)) for y in (q, k))
    k = b.Concat(past[0], rotate(b, k, angles), axis=-2)
    v = b.Concat(past[1], v, axis=-2)
    total = size(b, k, 2) if cut else size(b, past[0], 2) + size(b, x, 1)
    keys = counting(b, total, 3)
    seen = keys <= counting(b, size(b, x, 1), 2) + size(b, past[0], 2)
    if padded:
        seen = seen & looked_up(b, mask, counting(b, size(b, x, 0), 0), keys, exporter)

    def repeated(y):
        shape = b.Concat(b.Shape(y, end=1), [4], b.Shape(y, start=2), axis=0)
        return (
            y if packed else b.Reshape(b.Expand(b.Unsqueeze(y, axes=[2]), [1, 1, 2, 1, 1]), shape)
        )

    scores = rotate(b, q, angles) @ b.Transpose(repeated(k), perm=[0, 1, 3, 2]) * 0.3
    weights = b.Softmax(scores + b.Where(seen, np.float32(0), np.float32(low)))
    if padded and low == -np.inf:
        weights = b.Where(b.IsNaN(weights), 0, weights)
    return b.build(
        b.Reshape(b.Transpose(weights @ repeated(v), perm=SWAP), [0, 0, -1]) @ w(32, 8), k, v
    )


def optimised(graph):
    """It must match at pasts of 0, 1 and 40, with left padding that hides whole rows."""
    history, rng = wb.optimize(graph), np.random.default_rng(0)
    assert history.verdict.status == "same"
    assert_valid(history.graph)
    for past, new in ((0, 4), (1, 1), (1, 3), (40, 2)):
        sizes = {"N": 2, "S": new, "P": past, "T": past + new}
        shapes = {x.name: [sizes.get(n, n) for n in x.shape] for x in graph.inputs}
        feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        feeds["mask"] = np.arange(past + new) >= [[0], [2]]
        expected = run_in_onnxruntime(graph, feeds)
        assert_same_outputs(run_in_onnxruntime(history.graph, feeds), expected)
    return history.graph


def layer_of(graph):
    """The ops that depend on the entries of x."""
    reached, ops = {graph.inputs[0]}, []
    for node in graph.nodes:
        if node.op != "Shape" and not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            ops.append(node.op)
    return Counter(ops)


def attention_of(graph):
    return next(node for node in graph.nodes if node.op == "Attention")


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("low", [-np.inf, LOWEST])
def test_attention_with_a_cache_is_six_ops(exporter, low):
    graph = optimised(decoder(exporter, low))
    assert layer_of(graph) == Counter(LAYER.split())
    assert attention_of(graph).outputs[1:] == graph.outputs[1:]
    assert not {"GatherND", "Flatten", "Mul"} & set(graph.ops)
    # With the lowest number, a row of padding averages its future too, which is_causal would not.
    assert attention_of(graph).attributes.get("is_causal", 0) == (low == -np.inf)


@pytest.mark.parametrize("low", [-np.inf, LOWEST])
def test_a_causal_mask_alone_goes(low):
    graph = optimised(decoder(low=low, padded=False))
    assert Counter(graph.ops) == Counter(["Cos", "Sin", *LAYER.split()])


def test_a_packed_weight_is_sorted():
    assert layer_of(optimised(decoder(packed=True))) == Counter(["Add", *LAYER.split()])


def test_norms_on_each_head_stay_between_reshapes():
    norms = ["Reshape", "RMSNormalization", "Reshape"] * 2
    assert layer_of(optimised(decoder(normed=True))) == Counter(norms + LAYER.split())


def test_a_mask_may_take_its_length_from_the_cache():
    assert layer_of(optimised(decoder(cut=True))) == Counter(LAYER.split())


def cached(axis=2, mask=lambda b, keys: None, **attributes):
    def make(b, q, k, v, past_k, past_v):
        keys, values = b.Concat(past_k, k, axis=axis), b.Concat(past_v, v, axis=axis)
        return b.Attention(q, keys, values, mask(b, keys), **attributes), keys, values

    return make


@pytest.mark.parametrize(
    ("reason", "make"),
    [
        ("along axis 2", cached(axis=1)),
        ("a past would shift", cached(is_causal=1)),
        ("which needs", cached(mask=lambda b, keys: b.ReduceSum(keys) * w(2, 4))),
    ],
)
def test_what_is_not_a_plain_cache_stays(reason, make):
    refused("fuse_attention", reason, make, [1, 4, 2, 4], *[[1, 2, 2, 4]] * 4)


def test_keys_that_are_given_out_become_the_present():
    def make(b, *inputs):
        q, k, v = (b.Transpose(b.Reshape(x, [0, 0, 2, 4]), perm=SWAP) for x in inputs)
        return b.Reshape(b.Transpose(b.Attention(q, k, v), perm=SWAP), [0, 0, 8]), k, v

    fused("fuse_attention", "Attention", make, *[["N", "S", 8]] * 3, sizes=(1, 3))


@pytest.mark.parametrize(("offset", "is_causal"), [(0, 1), (1, None), (-1, None)])
def test_only_the_right_triangle_is_causal(offset, is_causal):
    mask = np.tri(3, 3, offset, bool)
    b = wb.Builder()
    graph = b.build(b.Attention(*(b.input(name, [1, 2, 3, 4]) for name in "qkv"), mask))
    assert wb.optimize(graph).graph.nodes[0].attributes.get("is_causal") == is_causal


def test_one_row_of_a_triangle_that_is_repeated_is_not_causal():
    def make(b, q):
        square = b.Concat(*[b.Shape(q, start=2, end=3)] * 2, axis=0)
        return b.Attention(q, q, q, b.Expand(b.Slice(np.tri(1, 4) > 0, [0, 0], square), square))

    refused("fuse_attention", "", make, [1, 2, "S", 4])


def test_a_cache_that_may_get_no_new_keys_stays():
    shapes = [1, 2, 2, 4], *[[1, 2, "S", 4]] * 2, *[[1, 2, 3, 4]] * 2
    refused("fuse_attention", "no new keys", cached(), *shapes)


def test_capped_scores_are_a_softcap():
    def make(b, q, k, v):
        return b.Softmax(b.Tanh(q @ b.Transpose(k, perm=[0, 1, 3, 2]) / 8) * 4 + w(3, 3)) @ v

    node = fused("fuse_attention", "Attention", make, *[[1, 2, 3, 4]] * 3).nodes[-1]
    assert node.attributes == {"scale": 0.5, "softcap": 4}
