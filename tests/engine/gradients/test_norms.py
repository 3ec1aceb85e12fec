"""Norms at their corners, against finite differences of the specification's formulas in numpy."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_valid
from tests.versions import require

X, FACTORS = np.random.default_rng(0).standard_normal((2, 2, 3, 4))


def standardised(x, axes, inside=0.0, outside=0.0):
    deviation = np.sqrt(x.var(axes, keepdims=True) + inside)
    return (x - x.mean(axes, keepdims=True)) / (deviation + outside)


def gradient(build, x, opset=24):
    require(opset=opset)
    b = wb.Builder(opset=opset)
    y = build(b, b.input("x", x.shape, x.dtype))
    loss = b.ReduceSum(b.Cast(y, to="float64") * FACTORS, keepdims=0)
    backward = wb.grad(b.build(loss), loss, "x")
    assert_valid(backward)
    found = backward.run({"x": x})["x.grad"]
    assert found.dtype == x.dtype
    return found


def finite_differences(formula, x, step=1e-6):
    nudges = np.eye(x.size).reshape(-1, *x.shape) * step
    slopes = [((formula(x + nudge) - formula(x - nudge)) * FACTORS).sum() for nudge in nudges]
    return np.reshape(slopes, x.shape) / (2 * step)


@pytest.mark.parametrize("x", [X, np.ones_like(X)], ids=["varied", "flat"])
@pytest.mark.parametrize("axes", [(0, 2), (-1,), ()])
def test_mean_variance_normalization_adds_epsilon_after_the_root(axes, x):
    found = gradient(lambda b, x: b.MeanVarianceNormalization(x, axes=axes, epsilon=0.5), x, 29)
    expected = finite_differences(lambda x: standardised(x, axes or None, outside=0.5), x)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("opset", [18, 29])
def test_its_default_epsilon_tells_on_tiny_entries(opset):
    x = np.float32(X * 1e-9)
    found = gradient(lambda b, x: b.MeanVarianceNormalization(x, axes=[2]), x, opset)
    expected = finite_differences(lambda x: standardised(x, 2, outside=1e-9), X * 1e-9, 1e-15)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


NORMS = {
    "layer": (
        lambda b, x: b.LayerNormalization(x, [1.0] * 4),
        lambda x: standardised(x, 2, 1e-5),
    ),
    "instance": (
        lambda b, x: b.InstanceNormalization(x, [1.0] * 3, [0.0] * 3),
        lambda x: standardised(x, 2, 1e-5),
    ),
    "group": (
        lambda b, x: b.GroupNormalization(x, [1.0] * 3, [0.0] * 3, num_groups=1),
        lambda x: standardised(x, (1, 2), 1e-5),
    ),
    "mean-variance": (
        lambda b, x: b.MeanVarianceNormalization(x, axes=[2]),
        lambda x: standardised(x, 2, outside=1e-9),
    ),
    "length": (
        lambda b, x: b.LpNormalization(x),
        lambda x: x / np.linalg.norm(x, axis=2, keepdims=True),
    ),
    "rms, with a float32 scale": (
        lambda b, x: b.RMSNormalization(x, b.weight([1.0] * 4)),
        lambda x: x / np.sqrt((x * x).mean(2, keepdims=True) + 1e-5),
    ),
    "batch, with float32 statistics": (
        lambda b, x: b.BatchNormalization(x, *(b.weight([n] * 3) for n in (2.0, 0.0, 1.0, 9.0))),
        lambda x: 2 * (x - 1) / np.sqrt(9 + 1e-5),
    ),
}


@pytest.mark.parametrize("norm", NORMS)
def test_float16_entries_whose_squares_overflow(norm):
    build, formula = NORMS[norm]
    x = np.float16(X * 500)
    expected = finite_differences(formula, np.float64(x), 1e-3)
    np.testing.assert_allclose(gradient(build, x, 29), expected, atol=3e-3 * abs(expected).max())


@pytest.mark.parametrize("p", [1, 2])
def test_a_row_of_zeros_has_a_finite_gradient(p):
    found = gradient(lambda b, x: b.LpNormalization(x, p=p), np.zeros_like(X))
    assert np.isfinite(found).all()
