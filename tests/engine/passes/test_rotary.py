import numpy as np
import pytest

from tests.engine.passes.fusing import fused, refused, w

PASS = "fuse_rotary_embedding"
BY_HEAD, ANGLES = ["N", 2, "S", 8], ["N", "S", 4]


def cut(b, x, start, end, step=1):
    return b.Slice(x, starts=[start], ends=[end], axes=[-1], steps=[step])


def pairs(b, x, interleaved):
    n = x.shape[-1]
    bounds = ((0, n, 2), (1, n, 2)) if interleaved else ((0, n // 2), (n // 2, n))
    return [cut(b, x, *each) for each in bounds]


def joined(b, first, second, interleaved):
    if not interleaved:
        return b.Concat(first, second, axis=-1)
    stack = b.Concat(*(b.Unsqueeze(x, axes=[-1]) for x in (first, second)), axis=-1)
    return b.Reshape(stack, [0] * (first.rank - 1) + [2 * first.shape[-1]])


def rotate(b, x, angles, interleaved=False, heads_axis=1, turn=lambda x1, x2: (-x2, x1)):
    wide = joined(b, angles, angles, interleaved)
    cos, sin = (b.Unsqueeze(op(wide), axes=[heads_axis]) for op in (b.Cos, b.Sin))
    return x * cos + joined(b, *turn(*pairs(b, x, interleaved)), interleaved) * sin


def fused_ops(make, *shapes, ops="Cos Sin RotaryEmbedding"):
    return fused(
        PASS, ops, make, *shapes, sizes=(1, 3), opset=23, then=["fuse_squeeze_expand_dims"]
    )


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_whole_head_is_turned(interleaved):
    graph = fused_ops(lambda b, *x: rotate(b, *x, interleaved), BY_HEAD, ANGLES)
    assert graph.nodes[-1].attributes.get("interleaved", 0) == interleaved


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_first_part_of_a_head_is_turned(interleaved):
    def make(b, x, angles):
        return b.Concat(rotate(b, cut(b, x, 0, 4), angles, interleaved), cut(b, x, 4, 8), axis=-1)

    graph = fused_ops(make, BY_HEAD, ["N", "S", 2])
    assert graph.nodes[-1].attributes["rotary_embedding_dim"] == 4


def test_a_later_part_of_a_head_keeps_its_cut():
    def make(b, x, angles):
        return b.Concat(rotate(b, cut(b, x, 4, 8), angles), cut(b, x, 0, 4), axis=-1)

    fused_ops(make, BY_HEAD, ["N", "S", 2], ops="Slice Cos Sin RotaryEmbedding Slice Concat")


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_formula_pair_by_pair(interleaved):
    def make(b, x, cos, sin):
        (x1, x2), (c, s) = pairs(b, x, interleaved), (b.Unsqueeze(t, axes=[1]) for t in (cos, sin))
        return joined(b, x1 * c - x2 * s, x1 * s + c * x2, interleaved)

    fused_ops(make, BY_HEAD, ANGLES, ANGLES, ops="RotaryEmbedding")


def test_pairs_that_have_an_axis_of_their_own():
    def make(b, x, cos, sin):
        x1, x2 = (b.Gather(x, np.int64(index), axis=-1) for index in (0, 1))
        halves = x1 * cos - x2 * sin, x1 * sin + x2 * cos
        return b.Concat(*(b.Unsqueeze(half, axes=[-1]) for half in halves), axis=-1)

    fused_ops(make, ["N", "S", 4, 2], ANGLES, ANGLES, ops="Reshape RotaryEmbedding Reshape")


def test_heads_after_the_sequence_are_joined_for_it():
    ops = "Cos Sin Reshape RotaryEmbedding Reshape"
    fused_ops(lambda b, *x: rotate(b, *x, heads_axis=2), ["N", "S", 2, 8], ANGLES, ops=ops)


def test_one_row_of_angles_is_repeated_for_the_batch():
    ops = "Cos Sin" + " Shape Concat Expand" * 2 + " RotaryEmbedding"
    fused_ops(rotate, BY_HEAD, [1, "S", 4], ops=ops)


def looked_up(table):
    def make(b, x, positions):
        rows = b.Cast(positions > 0, to="int64") * 5
        cos, sin = (b.Unsqueeze(b.Gather(op(table), rows), axes=[1]) for op in (np.cos, np.sin))
        x1, x2 = pairs(b, x, False)
        return x * cos + b.Concat(-x2, x1, axis=-1) * sin

    return make


def test_a_stored_table_is_halved():
    ops = "Greater Cast Mul Slice Gather Slice Gather RotaryEmbedding"
    fused_ops(looked_up(np.tile(w(6, 4), 2)), BY_HEAD, ["N", "S"], ops=ops)


def test_a_table_whose_halves_differ_stays():
    refused(PASS, "both entries of a pair", looked_up(w(6, 8)), BY_HEAD, ["N", "S"])


def test_tables_that_are_inputs_stay():
    def make(b, x, cos, sin):
        x1, x2 = pairs(b, x, False)
        return x * cos + b.Concat(-x2, x1, axis=-1) * sin

    refused(PASS, "both entries of a pair", make, BY_HEAD, *[["N", 1, "S", 8]] * 2)


@pytest.mark.parametrize("turn", [lambda a, c: (c, -a), lambda a, c: (-a, c), lambda a, c: (c, a)])
def test_another_rearrangement_stays(turn):
    refused(PASS, "", lambda b, *x: rotate(b, *x, turn=turn), BY_HEAD, ANGLES)


def test_it_needs_opset_23():
    refused(PASS, "needs opset 23", rotate, BY_HEAD, ANGLES, opset=21)
