"""Gradients of elementwise ops and activations."""

from __future__ import annotations

import math

from ..builder.handle import Handle
from .rules import Backward, Gradients, gradient


@gradient("Add", "Sum", broadcasts=True)
def _add(b: Backward, g: Handle, *terms: Handle) -> Gradients:
    """Each term of a sum gets the gradient as it is."""
    return [g] * len(terms)


@gradient("Mean", broadcasts=True)
def _mean(b: Backward, g: Handle, *terms: Handle) -> Gradients:
    """Each of n terms gets g / n."""
    return [g / len(terms)] * len(terms)


@gradient("Sub", broadcasts=True)
def _sub(b: Backward, g: Handle, x: Handle, z: Handle) -> Gradients:
    """For x - z: dx = g, dz = -g."""
    return g, -g


@gradient("Mul", broadcasts=True)
def _mul(b: Backward, g: Handle, x: Handle, z: Handle) -> Gradients:
    """For x·z: dx = g·z, dz = g·x."""
    return g * z, g * x


@gradient("Div", broadcasts=True)
def _div(b: Backward, g: Handle, x: Handle, z: Handle) -> Gradients:
    """For y = x / z: dx = g / z, dz = -dx·y."""
    dx = g / z
    return dx, -(dx * b.y)


@gradient("Pow", broadcasts=True)
def _pow(b: Backward, g: Handle, x: Handle, p: Handle) -> Gradients:
    """For y = x^p: dx = g·p·x^(p-1), dp = g·y·log(x)."""
    power = b.cast(p, x.dtype)
    # At x = 0 both formulas would multiply 0 by infinity, where the gradient is 0.
    dp = g * b.y * b.Log(b.Where(b.Equal(x, 0), 1, x))
    if p.array is not None and p.array.all():
        lower = b.weight((p.array - 1).astype(x.dtype), "power")
    else:
        lower = b.Where(b.Equal(power, 0), 0, power - 1)
    return g * power * x**lower, b.cast(dp, p.dtype)


@gradient("Max", "Min", broadcasts=True)
def _extreme(b: Backward, g: Handle, *operands: Handle) -> Gradients:
    """The operand that was chosen gets the gradient; tied ones share it."""
    chosen = [b.Cast(b.Equal(x, b.y), to=g.dtype) for x in operands]
    share = g / b.Sum(*chosen)
    return [share * mask for mask in chosen]


@gradient("Where", broadcasts=True)
def _where(b: Backward, g: Handle, condition: Handle, x: Handle, z: Handle) -> Gradients:
    """The side that was chosen gets the gradient."""
    return None, b.Where(condition, g, 0), b.Where(condition, 0, g)


@gradient("Clip", broadcasts=True)
def _clip(
    b: Backward, g: Handle, x: Handle, low: Handle | None = None, high: Handle | None = None
) -> Gradients:
    """x gets the gradient where it was not clipped, and the bound where it was."""
    to_low = to_high = None
    if high is not None:
        above = b.Greater(x if low is None else b.Max(x, low), high)
        to_high, g = b.Where(above, g, 0), b.Where(above, 0, g)
    if low is not None:
        below = b.Less(x, low)
        to_low, g = b.Where(below, g, 0), b.Where(below, 0, g)
    return g, to_low, to_high


@gradient("Identity", "Dropout")
def _identity(
    b: Backward, g: Handle, x: Handle, ratio: Handle | None = None, training: Handle | None = None
) -> Gradients:
    """The gradient passes through."""
    if training is not None and training.type.data != (0,):
        b.refuse("in training mode it draws a random mask")
    return [g]


@gradient("Cast", "CastLike")
def _cast(b: Backward, g: Handle, x: Handle, like: Handle | None = None) -> Gradients:
    """The gradient is cast back."""
    return [b.Cast(g, to=x.dtype)]


@gradient(
    "Floor", "Ceil", "Round", "Sign", "Hardmax", "EyeLike", "RandomNormalLike", "RandomUniformLike"
)
def _flat(b: Backward, g: Handle, x: Handle) -> Gradients:
    """A small change to x leaves the output as it is, so nothing flows back."""
    return []


@gradient("Neg")
def _neg(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = -g."""
    return [-g]


@gradient("Abs")
def _abs(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g·sign(x)."""
    return [g * b.Sign(x)]


@gradient("Reciprocal")
def _reciprocal(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = 1 / x: dx = -g·y²."""
    return [-(g * b.y * b.y)]


@gradient("Sqrt")
def _sqrt(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = √x: dx = g / 2y."""
    return [g / (b.y * 2)]


@gradient("Exp")
def _exp(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = exp(x): dx = g·y."""
    return [g * b.y]


@gradient("Log")
def _log(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g / x."""
    return [g / x]


@gradient("Sin", "Sinh", "Cosh")
def _sine(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g·cos(x) for sin, g·cosh(x) for sinh, and g·sinh(x) for cosh."""
    derivative = {"Sin": b.Cos, "Sinh": b.Cosh, "Cosh": b.Sinh}[b.node.op]
    return [g * derivative(x)]


@gradient("Cos")
def _cos(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = -g·sin(x)."""
    return [-(g * b.Sin(x))]


@gradient("Tan")
def _tan(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = tan(x): dx = g·(1 + y²)."""
    return [g * (1 + b.y * b.y)]


@gradient("Asin", "Acos")
def _arc_sine(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g / √(1 - x²) for asin, and its negative for acos."""
    dx = g / b.Sqrt(1 - x * x)
    return [dx if b.node.op == "Asin" else -dx]


@gradient("Asinh", "Acosh")
def _area_sine(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g / √(x² + 1) for asinh, and g / √(x² - 1) for acosh."""
    return [g / b.Sqrt(x * x + (1 if b.node.op == "Asinh" else -1))]


@gradient("Atan", "Atanh")
def _arc_tangent(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g / (1 + x²) for atan, and g / (1 - x²) for atanh."""
    return [g / (1 + x * x if b.node.op == "Atan" else 1 - x * x)]


@gradient("Erf")
def _erf(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g·(2/√π)·exp(-x²)."""
    return [g * b.Exp(-(x * x)) * (2 / math.sqrt(math.pi))]


@gradient("Tanh")
def _tanh(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = tanh(x): dx = g·(1 - y²)."""
    return [g * (1 - b.y * b.y)]


@gradient("Sigmoid")
def _sigmoid(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = sigmoid(x): dx = g·y·(1 - y)."""
    return [g * b.y * (1 - b.y)]


@gradient("Relu", "ThresholdedRelu")
def _relu(b: Backward, g: Handle, x: Handle) -> Gradients:
    """The gradient passes where x did."""
    return [b.Where(b.Greater(x, b.attribute("alpha") or 0), g, 0)]


@gradient("LeakyRelu")
def _leaky_relu(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g where x > 0, else g·alpha."""
    return [b.Where(b.Greater(x, 0), g, g * b.attribute("alpha"))]


@gradient("PRelu", broadcasts=True)
def _prelu(b: Backward, g: Handle, x: Handle, slope: Handle) -> Gradients:
    """dx = g where x > 0, else g·slope; dslope = g·x where x < 0."""
    positive = b.Greater(x, 0)
    return b.Where(positive, g, g * slope), b.Where(positive, 0, g * x)


@gradient("Elu", "Selu")
def _elu(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g·gamma where x > 0, else g·(y + gamma·alpha). Elu's gamma is 1."""
    gamma = b.attribute("gamma") if b.node.op == "Selu" else 1
    return [g * b.Where(b.Greater(x, 0), gamma, b.y + gamma * b.attribute("alpha"))]


@gradient("Softplus")
def _softplus(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g·sigmoid(x)."""
    return [g * b.Sigmoid(x)]


@gradient("Softsign")
def _softsign(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g / (1 + |x|)²."""
    divisor = 1 + b.Abs(x)
    return [g / (divisor * divisor)]


@gradient("HardSigmoid")
def _hard_sigmoid(b: Backward, g: Handle, x: Handle) -> Gradients:
    """dx = g·alpha where y is between 0 and 1."""
    sloped = b.And(b.Greater(b.y, 0), b.Less(b.y, 1))
    return [b.Where(sloped, g * b.attribute("alpha"), 0)]


@gradient("Swish")
def _swish(b: Backward, g: Handle, x: Handle) -> Gradients:
    """For y = x·s with s = sigmoid(alpha·x): dx = g·(s + alpha·y·(1 - s))."""
    alpha = b.attribute("alpha")
    s = b.Sigmoid(x * alpha)
    return [g * (s + b.y * alpha * (1 - s))]
