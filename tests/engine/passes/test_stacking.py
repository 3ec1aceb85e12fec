import numpy as np
import pytest

from tests.engine.passes.fusing import fused, refused

PAIR = [[1, 5, 3, 4]] * 2


def shuffled(apart, perm=(0, 2, 1, 3, 4)):
    def make(b, p, q):
        y = b.Transpose(b.Reshape(b.Concat(p, q, axis=1), apart), perm=perm)
        return b.Reshape(y, [0, 10, 3, 4])

    return make


def test_a_channel_shuffle_is_an_interleave():
    shapes = [["B", 5, 3, 4]] * 2
    result = fused("detect_concat_interleave", "Interleave", shuffled([0, 2, 5, 3, 4]), *shapes)
    assert result.outputs[0].shape == ("B", 10, 3, 4)


def test_other_shuffles_stay():
    refused("detect_concat_interleave", "axis of their own", shuffled([1, 5, 2, 3, 4]), *PAIR)
    refused("detect_concat_interleave", "perm", shuffled([1, 2, 5, 3, 4], [0, 2, 1, 4, 3]), *PAIR)


def squares(inner, outer):
    def make(b, p, q, r, s):
        return b.Interleave(
            *(b.Interleave(*pair, axis=inner) for pair in ((p, q), (r, s))), axis=outer
        )

    return make


@pytest.mark.parametrize("axes", [(2, 3), (-1, -2)])
def test_interleaved_images_are_a_pixel_shuffle(axes):
    fused("concat_to_pixel_shuffle", "Concat DepthToSpace", squares(*axes), *PAIR * 2)


def test_images_interleaved_by_channel_stay():
    refused("concat_to_pixel_shuffle", "by row and by column", squares(1, 3), *PAIR * 2)


def test_a_stack_that_is_merged_with_the_next_axis_is_a_concat():
    def stacked(axis, shape):
        return lambda b, p, q: b.Reshape(b.Stack(p, q, axis=axis), shape)

    fused("replace_stack_reshape", "Concat", stacked(2, [1, 5, 6, 4]), *PAIR)
    refused("replace_stack_reshape", "merge", stacked(1, [-1, 2, 5, 4, 3]), *PAIR)
    refused("replace_stack_reshape", "merge", stacked(2, [1, 10, 3, 4]), *PAIR)


def test_a_split_gives_back_what_was_stacked():
    def make(b, p, q):
        first, second = b.Split(b.Stack(p, q, axis=1), split=[1, 1], axis=1, outputs=2)
        return b.Squeeze(first, axes=[1]) - q, b.Relu(second)

    fused("fuse_stack_split", "Unsqueeze Sub Relu", make, *PAIR)


def test_a_split_gives_back_what_was_concatenated():
    def split(sizes, axis):
        return lambda b, p, q: b.Sub(*b.Split(b.Concat(p, q, axis=1), sizes, axis=axis, outputs=2))

    fused("fuse_stack_split", "Sub", split([5, 5], 1), *PAIR)
    refused("fuse_stack_split", "size of the parts", split([9, 1], 1), *PAIR)
    refused("fuse_stack_split", "another axis", split([2, 2], 3), *PAIR)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("order", [1, -1])
def test_scalar_arithmetic_moves_below_the_unsqueeze(op, order):
    def make(b, x):
        y = getattr(b, op)(*[b.Gather(x, np.int64(1)), 2.0][::order])
        return b.Unsqueeze(y, axes=[0]), y + 1, y - 1

    fused("rank0_expand_dims_swap", f"Gather Unsqueeze Unsqueeze {op} Squeeze Add Sub", make, [3])
