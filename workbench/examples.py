"""Small graphs to start from. Each makes one point, and is the same on every call.

>>> wb.examples.arithmetic().ops
['Add', 'Mul']
"""

import numpy as _np

from .engine.builder.builder import Builder as _Builder
from .engine.builder.handle import Handle as _Handle
from .engine.ir.graph import Graph as _Graph

__all__ = [
    "arithmetic",
    "conv_net",
    "mlp",
    "needless_work",
    "rnn",
    "transformer_block",
    "with_nan",
]


class _Layers:
    """A builder, with layers whose weights are seeded."""

    def __init__(self) -> None:
        self.b = _Builder()
        self._rng = _np.random.default_rng(0)

    def normal(self, name: str, *shape: int, spread: float = 0.1, mean: float = 0.0) -> _Handle:
        return self.b.weight(self._rng.normal(mean, spread, shape).astype(_np.float32), name)

    def dense(self, x: _Handle, name: str, width: int, new_width: int) -> _Handle:
        with self.b.scope(name):
            weight = self.normal("w", width, new_width, spread=width**-0.5)
            return x @ weight + self.normal("b", new_width)

    def conv_block(self, x: _Handle, name: str, channels: int, filters: int) -> _Handle:
        b = self.b
        with b.scope(name):
            weight = self.normal("w", filters, channels, 3, 3, spread=(9 * channels) ** -0.5)
            y = b.BatchNormalization(
                b.Conv(x, weight, pads=[1, 1, 1, 1], strides=[2, 2]),
                self.normal("scale", filters, mean=1),
                self.normal("shift", filters),
                self.normal("mean", filters),
                self.normal("variance", filters, mean=1),
            )
            return y * b.Sigmoid(y)

    def layer_norm(self, x: _Handle, name: str, width: int) -> _Handle:
        """Spelt out op by op, as exporters write it before opset 17."""
        b = self.b
        with b.scope(name):
            centred = x - b.ReduceMean(x, axes=[-1])
            deviation = b.Sqrt(b.ReduceMean(centred**2.0, axes=[-1]) + 1e-5)
            scale, shift = self.normal("scale", width, mean=1), self.normal("shift", width)
            return centred / deviation * scale + shift

    def attention(self, x: _Handle, width: int, heads: int) -> _Handle:
        b = self.b

        def project(name: str, perm: list[int]) -> _Handle:
            split = b.Reshape(self.dense(x, name, width, width), [0, 0, heads, width // heads])
            return b.Transpose(split, perm=perm)

        with b.scope("attention"):
            scores = project("query", [0, 2, 1, 3]) @ project("key", [0, 2, 3, 1])
            weights = b.Softmax(scores / (width // heads) ** 0.5, axis=-1)
            mixed = b.Transpose(weights @ project("value", [0, 2, 1, 3]), perm=[0, 2, 1, 3])
            return self.dense(b.Reshape(mixed, [0, 0, width]), "output", width, width)


def arithmetic() -> _Graph:
    """(A + B) * C: the smallest graph worth drawing."""
    b = _Builder()
    first, second, third = (b.input(name, [4]) for name in "ABC")
    return b.build(b.Mul(b.Add(first, second, name="sum"), third, name="result"))


def mlp() -> _Graph:
    """Two dense layers, whose MatMul and Add pairs can each be one Gemm."""
    net = _Layers()
    b = net.b
    hidden = b.Relu(net.dense(b.input("x", ["N", 8]), "hidden", 8, 16))
    return b.build(b.Softmax(net.dense(hidden, "output", 16, 3), name="probabilities"))


def conv_net() -> _Graph:
    """Two blocks of Conv, BatchNormalization and x·sigmoid(x), each of which fuses to two ops."""
    net = _Layers()
    b = net.b
    y = net.conv_block(b.input("image", ["N", 3, 16, 16]), "block1", 3, 8)
    y = net.conv_block(y, "block2", 8, 16)
    pooled = b.Flatten(b.GlobalAveragePool(y))
    return b.build(b.Gemm(pooled, net.normal("w", 16, 10), net.normal("b", 10), name="logits"))


def transformer_block() -> _Graph:
    """Attention, layer norms and GELU, each spelt out as an exporter leaves it."""
    net = _Layers()
    b = net.b
    x = b.input("x", ["batch", "length", 16])
    x = x + net.attention(net.layer_norm(x, "norm1", 16), 16, heads=2)
    with b.scope("feed_forward"):
        y = net.dense(net.layer_norm(x, "norm2", 16), "up", 16, 32)
        y = net.dense(y * (b.Erf(y / 2**0.5) + 1.0) * 0.5, "down", 32, 16)
    return b.build(b.Add(x, y, name="y"))


def rnn() -> _Graph:
    """h = tanh(x·W + h·U) over a sequence: a Scan, with a graph inside it."""
    net = _Layers()
    b = net.b
    steps, start = b.input("x", ["T", 4]), b.input("h0", [8])
    w, u = net.normal("W", 4, 8, spread=0.5), net.normal("U", 8, 8, spread=0.3)

    def cell(h: _Handle, x: _Handle) -> tuple[_Handle, _Handle]:
        new = b.Tanh(x @ w + h @ u)
        return new, new

    return b.build(*b.Scan(start, steps, body=cell, num_scan_inputs=1, name="states"))


def with_nan() -> _Graph:
    """A network that takes the square root of a value that can be negative."""
    net = _Layers()
    b = net.b
    hidden = b.Tanh(net.dense(b.input("x", ["N", 8]), "hidden", 8, 16))
    with b.scope("normalise"):
        centred = hidden - b.ReduceMean(hidden, axes=[-1])
        scaled = centred / b.Sqrt(centred + 1e-5)  # the variance was meant
    return b.build(b.Softmax(net.dense(scaled, "output", 16, 3), name="probabilities"))


def needless_work() -> _Graph:
    """One Relu and one Tanh, buried in casts and transposes that cancel."""
    b = _Builder()
    x = b.input("x", ["N", 3, 8, 8])
    y = b.Cast(b.Cast(x, to="float64"), to="float32")
    y = b.Relu(b.Transpose(y, perm=[0, 2, 3, 1]))
    y = b.Cast(b.Transpose(y, perm=[0, 3, 1, 2]), to="float32") * 1.0
    y = b.Transpose(b.Transpose(b.Identity(y), perm=[0, 1, 3, 2]), perm=[0, 1, 3, 2])
    return b.build(b.Tanh(b.Reshape(y, b.Shape(x)), name="y"))
