import pytest

from tests.engine.passes.fusing import fused, refused


def spelt_out(b, x, axes, again=None, log=False):
    shifted = x - b.ReduceMax(x, axes=axes)
    powers = b.Exp(shifted)
    total = b.ReduceSum(powers, axes=again or axes)
    return shifted - b.Log(total) if log else powers / total


@pytest.mark.parametrize(("opset", "axis"), [(11, -1), (13, 0), (24, 1)])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_is_fused(op, opset, axis):
    def make(b, x):
        return spelt_out(b, x, [axis], log=op == "LogSoftmax")

    fused("fuse_softmax", op, make, ["N", 3, 4], opset=opset)


@pytest.mark.parametrize(
    ("why", "axes", "again", "opset"),
    [("one same axis", [1], [2], 24), ("one same axis", [1, 2], None, 24), ("13", [1], None, 11)],
)
def test_other_axes_are_left_alone(why, axes, again, opset):
    refused("fuse_softmax", why, lambda b, x: spelt_out(b, x, axes, again), [2, 3, 3], opset=opset)
