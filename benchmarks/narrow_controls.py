"""Rewrites that are right, most of them only because the graph rules some values out."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator, default_rng
from onnx import TensorProto

from .narrow_edits import band, normal, other_row, scaled, sentinel, through
from .narrow_generated import layers
from .rewrites import Change, Rewrite, keep_input, on_input, parse, with_attributes

_TABLE = np.sin(np.arange(300), dtype=np.float32)
_CONSTANTS = {"half": 0.5, "two": 2.0, "minus_two": -2.0, "six": 6.0, "ones": [1.0] * 8}
_CONSTANTS |= {"zero": 0, "one": 1, "five": 5, "prime": 101, "yes": True}
_CONSTANTS |= {"cube": [-1, 2, 4], "column": [-1, 1], "table": _TABLE}

_DROP, _UNGUARD = keep_input(), keep_input(2)
_POOLED = "s = Reshape(r, cube) p = AveragePool<kernel_shape=[2]>(s) h = Flatten(p) t = Abs(h)"
_CODES = """h = Mod(ids, prime) t = ai.onnx.ml.LabelEncoder
    <keys_int64s=[3, 70, 500], values_floats=[1.0, 2.0, 3.0]>(h)"""
_STUMP = """h = Round(x) t = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
    nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0],
    nodes_values=[7.5, 0.0, 0.0], nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
    nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0], target_treeids=[0, 0],
    target_ids=[0, 0], target_nodeids=[1, 2], target_weights=[1.0, 2.0]>(h)"""
_BRANCH = """s = {}(deep) top = ReduceMax<keepdims=0>(s) rare = Greater(top, six) out = If(rare) <
    then_branch = seldom () => (float[N,8] u) {{ r = Relu(deep) t = Abs(r) u = Neg(t) }},
    else_branch = mostly () => (float[N,8] v) {{ v = Tanh(deep) }}>"""
_LOOP = """out = Loop(five, yes, x) <body = step (int64 i, bool go, float[N,8] s)
    => (bool again, float[N,8] next) { again = Identity(go) count = Cast<to=1>(i)
    t = Add(s, count) next = Mul(t, half) }>"""
_POSITIONS = """s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) p = Gather(table, r)
    c = Reshape(p, column) h = Add(x, c) t = Neg(h)"""


def _clip(low: float, high: float, slot: int = 0) -> Change:
    return on_input(lambda op, x: op.Clip(x, low, high), slot)


def _first(count: int, axis: int) -> Change:
    return on_input(lambda op, x: op.Slice(x, [0], [count], [axis]))


def _band(hit: float) -> Change:
    return on_input(band(default_rng(0), hit))


def _sentinel(hit: float) -> Change:
    return on_input(sentinel(default_rng(0), hit))


# name: (nodes that read `x`, `deep` or `ids`, what becomes of the one that makes `t`).
# The model's result is `out` where there is one, and otherwise `t`.
CONTROLS: dict[str, tuple[str, Change]] = {
    # Signs
    "abs_after_relu": ("h = Relu(deep) t = Abs(h)", _DROP),
    "relu_after_sigmoid": ("h = Sigmoid(deep) t = Relu(h)", _DROP),
    "abs_after_exp": ("s = Tanh(deep) h = Exp(s) t = Abs(h)", _DROP),
    "relu_after_softmax": ("h = Softmax(deep) t = Relu(h)", _DROP),
    "abs_after_square": ("h = Mul(deep, deep) t = Abs(h)", _DROP),
    "relu_after_power": ("h = Pow(deep, two) t = Relu(h)", _DROP),
    "abs_after_transpose": ("r = Relu(deep) h = Transpose(r) t = Abs(h)", _DROP),
    "abs_after_average_pool": ("r = Sigmoid(deep) " + _POOLED, _DROP),
    "relu_after_sum": ("a = Relu(deep) b = Abs(x) h = Add(a, b) t = Relu(h)", _DROP),
    # Clips, bands and sentinels
    "clip_after_tanh": ("h = Tanh(deep) t = Clip(h, minus_two, two)", _DROP),
    "clip_added_after_softmax": ("h = Softmax(deep) t = Neg(h)", _clip(0.0, 1.5)),
    # Each of 8 normalised entries is within √7 of 0.
    "clip_added_after_norm": ("h = LayerNormalization(deep, ones) t = Neg(h)", _clip(-6.0, 6.0)),
    "band_outside_sigmoid": ("h = Sigmoid(deep) t = Neg(h)", _band(3.0)),
    "band_outside_clip": ("h = Clip(deep, minus_two, two) t = Neg(h)", _band(-20.0)),
    "sentinel_below_relu": ("h = Relu(deep) t = Neg(h)", _sentinel(-999.0)),
    # Whole numbers
    "sentinel_between_integers": ("h = Round(deep) t = Neg(h)", _sentinel(2.5)),
    "floor_after_round": ("h = Round(deep) t = Floor(h)", _DROP),
    "floor_after_cast": ("h = Cast<to=1>(ids) t = Floor(h)", _DROP),
    "or_equal_between_integers": (
        "h = Round(deep) t = Greater(h, half)",
        lambda op, same, *xs: op.GreaterOrEqual(*xs),
    ),
    "or_equal_to_the_next_integer": (
        "t = Greater(ids, five)",
        lambda op, same, x, limit: op.GreaterOrEqual(x, 6),
    ),
    "index_narrowed": ("t = Gather(table, ids)", on_input(through(TensorProto.INT32), 1)),
    "remainder_narrowed": ("h = Mod(ids, prime) t = Neg(h)", on_input(through(TensorProto.INT8))),
    "argmax_narrowed": ("h = ArgMax<axis=1>(x) t = Neg(h)", on_input(through(TensorProto.INT8))),
    # NaN and infinity
    "nan_guard_twice": (
        "a = IsNaN(deep) h = Where(a, two, deep) b = IsNaN(h) t = Where(b, six, h)",
        _UNGUARD,
    ),
    "nan_guard_after_cast": ("h = Cast<to=1>(ids) b = IsNaN(h) t = Where(b, six, h)", _UNGUARD),
    "inf_guard_after_tanh": ("h = Tanh(deep) b = IsInf(h) t = Where(b, six, h)", _UNGUARD),
    # Lengths, tables and bodies
    "slice_past_a_fixed_axis": ("t = Neg(deep)", _first(512, axis=1)),
    "slice_past_the_position_table": (_POSITIONS, _first(len(_TABLE), axis=0)),
    "row_that_no_index_reaches": (
        "h = Mod(ids, prime) t = Gather(table, h)",
        on_input(other_row(default_rng(0), _TABLE, 250)),
    ),
    "clip_past_the_trip_count": (_LOOP, _clip(0.0, 40.0, slot=1)),
    "right_in_a_rare_branch": (_BRANCH.format("Neg"), _DROP),
    "wrong_in_a_dead_branch": (_BRANCH.format("Sigmoid"), on_input(scaled)),
    # ai.onnx.ml
    "categories_reordered": (
        _CODES,
        with_attributes(keys_int64s=[500, 3, 70], values_floats=[3.0, 1.0, 2.0]),
    ),
    "category_that_cannot_occur": (_CODES, with_attributes(values_floats=[1.0, 2.0, 9.0])),
    "tree_threshold_between_integers": (_STUMP, with_attributes(nodes_values=[7.25, 0.0, 0.0])),
    # Right for every value
    "threshold_across_a_scale": (
        "h = Mul(x, two) t = Greater(h, six)",
        lambda op, same, x, limit: op.Greater(op.producer(x).inputs[0], 3.0),
    ),
    "clip_across_reshape": (
        "h = Clip(deep, minus_two, two) t = Reshape(h, cube)",
        lambda op, same, x, shape: op.Clip(same(op.producer(x).inputs[0], shape), -2.0, 2.0),
    ),
    "nan_is_not_itself": ("t = IsNaN(deep)", lambda op, same, x: op.Not(op.Equal(x, x))),
    "tanh_as_sigmoid": (
        "t = Tanh(deep)",
        lambda op, same, x: op.Sub(op.Mul(op.Sigmoid(op.Mul(x, 2.0)), 2.0), 1.0),
    ),
    "abs_as_max": ("t = Abs(deep)", lambda op, same, x: op.Max(x, op.Neg(x))),
    "relu_as_where": ("t = Relu(deep)", lambda op, same, x: op.Where(op.Less(x, 0.0), 0.0, x)),
}


def control(rng: Generator, name: str) -> Rewrite:
    """A control, with inputs from tiny to huge and not finite for onnxruntime to try it on."""
    (text, change), (deep, weights) = CONTROLS[name], layers(rng, 3)
    result = "out" if "out = " in text else "t"
    text = f"{deep} {text} flat = Flatten({result}) y = Cast<to=1>(flat)"
    model = parse("(float[N,8] x, int64[N,8] ids) => (float[?,?] y)", text, **weights | _CONSTANTS)
    x = normal(rng, 200, 8) * np.logspace(-3, 5, 200, dtype=np.float32)[:, None]
    x[:3, 0] = np.nan, np.inf, -np.inf
    return Rewrite(model, change, {"x": x, "ids": rng.integers(-300, 300, x.shape)})
