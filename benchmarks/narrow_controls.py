"""Rewrites that are right, most of them only because the graph rules some values out."""

from __future__ import annotations

from numpy.random import Generator, default_rng
from onnx import TensorProto

from .narrow_faults import band, layers, normal, through
from .rewrites import Change, Rewrite, keep_input, on_input, parse

_DROP = keep_input()
_POOLED = "s = Reshape(r, cube) p = {}<kernel_shape=[2]>(s) h = Flatten(p) t = Abs(h)"


def _clip(low: float, high: float) -> Change:
    return on_input(lambda op, x: op.Clip(x, low, high))


def _band(hit: float) -> Change:
    return on_input(lambda op, x: band(default_rng(0), hit)(op, x))


# name: (nodes from `deep` or `ids` to `t`, what becomes of the last)
CONTROLS: dict[str, tuple[str, Change]] = {
    "abs_after_relu": ("h = Relu(deep) t = Abs(h)", _DROP),
    "relu_after_sigmoid": ("h = Sigmoid(deep) t = Relu(h)", _DROP),
    "abs_after_exp": ("s = Tanh(deep) h = Exp(s) t = Abs(h)", _DROP),
    "relu_after_softmax": ("h = Softmax(deep) t = Relu(h)", _DROP),
    "abs_after_square": ("h = Mul(deep, deep) t = Abs(h)", _DROP),
    "relu_after_power": ("h = Pow(deep, two) t = Relu(h)", _DROP),
    "abs_after_max_pool": ("r = Relu(deep) " + _POOLED.format("MaxPool"), _DROP),
    "abs_after_average_pool": ("r = Sigmoid(deep) " + _POOLED.format("AveragePool"), _DROP),
    "relu_after_sum": ("a = Relu(deep) b = Abs(x) h = Add(a, b) t = Relu(h)", _DROP),
    "clip_after_tanh": ("h = Tanh(deep) t = Clip(h, minus_two, two)", _DROP),
    "clip_added_after_softmax": ("h = Softmax(deep) t = Neg(h)", _clip(0.0, 1.5)),
    # Each of 8 normalised entries is within √7 of 0.
    "clip_added_after_norm": ("h = LayerNormalization(deep, ones) t = Neg(h)", _clip(-6.0, 6.0)),
    "floor_after_round": ("h = Round(deep) t = Floor(h)", _DROP),
    "floor_after_cast": ("h = Cast<to=1>(ids) t = Floor(h)", _DROP),
    "band_outside_sigmoid": ("h = Sigmoid(deep) t = Neg(h)", _band(3.0)),
    "band_outside_clip": ("h = Clip(deep, minus_two, two) t = Neg(h)", _band(-20.0)),
    "index_narrowed": ("t = Gather(table, ids)", on_input(through(TensorProto.INT32), 1)),
    "softmax_before_argmax": ("t = Softmax(deep) i = ArgMax<axis=1>(t) u = Cast<to=1>(i)", _DROP),
    "clip_across_reshape": (
        "h = Clip(deep, minus_two, two) t = Reshape(h, cube)",
        lambda op, same, x, shape: op.Clip(same(op.producer(x).inputs[0], shape), -2.0, 2.0),
    ),
    "tanh_as_sigmoid": (
        "t = Tanh(deep)",
        lambda op, same, x: op.Sub(op.Mul(op.Sigmoid(op.Mul(x, 2.0)), 2.0), 1.0),
    ),
    "abs_as_max": ("t = Abs(deep)", lambda op, same, x: op.Max(x, op.Neg(x))),
    "relu_as_where": ("t = Relu(deep)", lambda op, same, x: op.Where(op.Less(x, 0.0), 0.0, x)),
}


def control(rng: Generator, name: str) -> Rewrite:
    (text, change), (deep, constants) = CONTROLS[name], layers(rng, 3)
    constants |= {"two": 2.0, "minus_two": -2.0, "ones": [1.0] * 8, "cube": [-1, 2, 4]}
    text = f"{deep} {text} y = Flatten({'u' if ' u = ' in text else 't'})"
    ports = "(float[N,8] x, int64[N,8] ids) => (float[?,?] y)"
    model = parse(ports, text, table=normal(rng, 300), **constants)
    return Rewrite(
        model, change, {"x": 3 * normal(rng, 64, 8), "ids": rng.integers(300, size=(64, 8))}
    )
