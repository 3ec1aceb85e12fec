"""Narrow faults in generated models, each with an input that shows it: its witness.

A planter takes a seeded generator and the number of a variant. The node that it rewrites is the one
that makes `t`, unless it names another.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from onnx import TensorProto

from .narrow_edits import (
    band,
    between,
    far_clip,
    normal,
    other_row,
    peak,
    scaled,
    sentinel,
    through,
    zero_past,
)
from .rewrites import Edit, Rewrite, keep_input, on_input, parse, with_attributes

ROWS = "(float[N,8] x) => (float[N,8] y)"


def layers(rng: Generator, depth: int) -> tuple[str, dict[str, Any]]:
    """Residual layers from `x` to `deep`, and their weights."""
    text, weights, last = "", {"w": normal(rng, 8, 8)}, "x"
    for i in range(depth):
        made = f"r{i}" if i < depth - 1 else "deep"
        text += f"m{i} = MatMul({last}, w{i}) a{i} = Add(m{i}, b{i}) "
        text += f"f{i} = {rng.choice(['Relu', 'Elu', 'Tanh'])}(a{i}) {made} = Add(f{i}, {last}) "
        weights |= {f"w{i}": 0.3 * normal(rng, 8, 8), f"b{i}": 0.3 * normal(rng, 8)}
        last = made
    return text, weights


def _site(rng: Generator, variant: int, size: int, exact: bool) -> tuple[Any, ...]:
    """Nodes, constants, a value's name, a witness with an entry of `size`, and the value's peak.

    The value is the input, arithmetic on it, or deep in a network. An `exact` one is rounded there,
    as a quantiser would, so that its witness does not hang on the last bit.
    """
    deep, constants = layers(rng, rng.integers(4, 10))
    constants |= {"scale": rng.choice([0.25, 2.0, 10.0]), "shift": rng.integers(-9, 9) + 0.5}
    arithmetic = ["s = Mul(x, scale) h = Add(s, shift)", "s = Sub(x, shift) h = Div(s, scale)"]
    text, name = [
        ("", "x"),
        (rng.choice(arithmetic), "h"),
        (deep + "h = Round(deep)", "h") if exact else (deep, "deep"),
    ][variant % 3]
    witness = {"x": normal(rng, 3, 8)}
    witness["x"][1, rng.integers(8)] = rng.choice([-size, size])
    hit = peak(parse(ROWS, f"{text} y = Neg({name})", **constants), name, witness)
    return text, constants, name, witness, hit


def _in_values(
    fault: Callable[..., Edit], low: int, high: int, rng: Generator, variant: int
) -> Rewrite:
    """The input of an activation is edited where it takes one rare value."""
    text, constants, name, witness, hit = _site(
        rng, variant, between(rng, low, high), exact=fault is sentinel
    )
    model = parse(ROWS, f"{text} t = LeakyRelu<alpha=0.2>({name}) y = MatMul(t, w)", **constants)
    return Rewrite(model, on_input(fault(rng, hit)), witness)


def _or_equal(rng: Generator, variant: int) -> Rewrite:
    """A strict comparison comes to include its limit."""
    text, constants, name, witness, hit = _site(rng, variant, between(rng, 5, 900), exact=True)
    test = rng.choice(["Greater", "Less"])
    text += f" t = {test}({name}, limit) k = Where(t, {name}, shift) y = MatMul(k, w)"
    model = parse(ROWS, text, limit=hit, **constants)
    return Rewrite(model, lambda op, same, *xs: getattr(op, f"{test}OrEqual")(*xs), witness)


def _length(rng: Generator, variant: int) -> Rewrite:
    """A sequence is cut short before it is pooled."""
    length = between(rng, 12, 2100)
    pool = rng.choice(["ReduceSum", "ReduceMean"])
    text = f"m = MatMul(x, w) h = Tanh(m) t = {pool}<keepdims=0>(h, axes) y = MatMul(t, w)"
    model = parse("(float[N,S,8] x) => (float[N,8] y)", text, w=normal(rng, 8, 8), axes=[1])
    edits = [
        lambda op, x: op.Slice(x, [0], [length], [1]),
        zero_past(length),
        lambda op, x: op.Slice(x, [-length], [2**62], [1]),
    ]
    return Rewrite(model, on_input(edits[variant % 3]), {"x": normal(rng, 1, length + 3, 8)})


def _late_iteration(rng: Generator, variant: int) -> Rewrite:
    """A Loop's counter is wrong in one late iteration, or from it on."""
    late = between(rng, 9, 300)
    port, count, witness = [
        ("int64 n", "", {"n": np.array(late + 2)}),
        ("float[S] z", "n = Size(z)", {"z": normal(rng, late + 2)}),
        ("float z", "c = Ceil(z) n = Cast<to=7>(c)", {"z": np.array(late + 1.5, "f")}),
    ][variant % 3]
    text = f"""{count} y = Loop(n, yes, x) <body = step (int64 i, bool go, float[N,8] s)
        => (bool again, float[N,8] next) {{ again = Identity(go) round = Cast<to=1>(i)
        kept = Mul(s, decay) t = Add(kept, round) next = Add(t, x) }}>"""
    model = parse(f"(float[N,8] x, {port}) => (float[N,8] y)", text, yes=True, decay=0.5)
    edit = rng.choice([sentinel(rng, float(late)), lambda op, x: op.Min(x, float(late))])
    return Rewrite(model, on_input(edit, 1), witness | {"x": normal(rng, 2, 8)})


def _table_row(rng: Generator, variant: int) -> Rewrite:
    """One row of an embedding changes."""
    slot = variant % 2  # of the token table, or of the position table
    tables = normal(rng, between(rng, 2000, 60000), 8), normal(rng, between(rng, 64, 2048), 8)
    row = rng.integers(len(tables[slot]) // 4, len(tables[slot]))
    text = """e = Gather(tokens, ids) s = Shape(ids) n = Gather(s, one) r = Range(zero, n, one)
        p = Gather(positions, r) h = Add(e, p) y = Tanh(h)"""
    constants = {"tokens": tables[0], "positions": tables[1], "zero": 0, "one": 1}
    model = parse("(int64[N,S] ids) => (float[N,S,8] y)", text, **constants)
    ids = np.zeros((1, row + 1), "int64") if slot else np.array([[1, row]])
    return Rewrite(model, on_input(other_row(rng, tables[slot], row)), {"ids": ids}, "ep"[slot])


def _one_op(
    ports: str, op_type: str, attributes: dict[str, Any], x: Any, **changed: Any
) -> Rewrite:
    """An op from `x` to `t` and a Neg, with some attributes changed."""
    listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in attributes.items())
    model = parse(ports, f"t = {op_type}<{listed}>(x) y = Neg(t)")
    return Rewrite(model, with_attributes(**changed), {"x": x})


def _words(rng: Generator, count: int) -> list[str]:
    return ["".join(rng.choice(list("abcdefghiklmnoprstu"), 7)) for _ in range(count)]


def _put(items: list[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index + 1 :]]


def _category(rng: Generator, variant: int) -> Rewrite:
    """One category of an encoder is lost, or gets another value."""
    count, dtype = between(rng, 8, 400), ("int64", "string")[variant % 2]
    codes = rng.choice(10**5, count + 1, replace=False).tolist()
    *keys, stranger = _words(rng, count + 1) if dtype == "string" else codes
    index, values = rng.integers(count), normal(rng, count).tolist()
    x = np.array([keys[index]], object if dtype == "string" else dtype)
    if variant % 4 < 2:
        ports, name = f"({dtype}[N] x) => (float[N,{count}] y)", f"cats_{dtype}s"
        changed = {name: _put(keys, index, stranger)}
        return _one_op(ports, "ai.onnx.ml.OneHotEncoder", {name: keys}, x, **changed)
    ports, changed = f"({dtype}[N] x) => (float[N] y)", _put(values, index, 9.0)
    table = {f"keys_{dtype}s": keys, "values_floats": values}
    return _one_op(ports, "ai.onnx.ml.LabelEncoder", table, x, values_floats=changed)


def _word(rng: Generator, variant: int) -> Rewrite:
    """One word of a vocabulary is lost."""
    count = between(rng, 20, 500)
    words, index = _words(rng, 3 * count), rng.integers(count)
    if variant % 3 == 2:
        ports = f"(map(string, float) x) => (float[1,{len(words)}] y)"
        x, name = {words[index]: 2.0}, "string_vocabulary"
        changed = {name: _put(words, index, "other")}
        return _one_op(ports, "ai.onnx.ml.DictVectorizer", {name: words}, x, **changed)
    # The pool holds `count` single words and then `count` pairs.
    start, size = (count + 2 * index, 2) if variant % 3 else (index, 1)
    attributes = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
    attributes |= {"ngram_counts": [0, count], "ngram_indexes": list(range(2 * count))}
    attributes["pool_strings"] = words
    ports = f"(string[N,S] x) => (float[N,{2 * count}] y)"
    x = np.array([words[start : start + size]], object)
    return _one_op(
        ports, "TfIdfVectorizer", attributes, x, pool_strings=_put(words, start, "other")
    )


def _tree(rng: Generator, variant: int) -> Rewrite:
    """A full tree in heap order, whose level k tests feature k, in that feature's own units."""
    depth = int(rng.integers(4, 8))
    forks, units = 2**depth - 1, [between(rng, 1, 10**5) for _ in range(depth)]
    nodes, blank = range(2 * forks + 1), [0] * (forks + 1)
    features = [(i + 1).bit_length() - 1 for i in range(forks)] + blank
    limits = [float(np.float32(units[k] * rng.uniform(1, 2))) for k in features]
    modes = ["BRANCH_LEQ"] * forks + ["LEAF"] * (forks + 1)
    weights = normal(rng, forks + 1).tolist()
    attributes = {
        "n_targets": 1,
        "nodes_treeids": [0] * len(nodes),
        "nodes_nodeids": list(nodes),
        "nodes_featureids": features,
        "nodes_values": limits,
        "nodes_modes": modes,
        "nodes_truenodeids": [*nodes[1::2], *blank],
        "nodes_falsenodeids": [*nodes[2::2], *blank],
        "target_treeids": blank,
        "target_ids": blank,
        "target_nodeids": list(nodes[forks:]),
        "target_weights": weights,
    }
    x, fork = np.zeros((1, depth), np.float32), 0
    for level in range(depth - 1):
        side = rng.integers(2)
        x[0, level], fork = limits[fork] * (0.5 + side), 2 * fork + 1 + side
    x[0, -1] = limits[fork]
    changed = [
        {"nodes_values": _put(limits, fork, limits[fork] * (1 - 1 / between(rng, 50, 5000)))},
        {"target_weights": _put(weights, 2 * fork + 1 - forks, 9.0)},
        {"nodes_modes": _put(modes, fork, "BRANCH_LT")},
    ][variant % 3]
    ports = f"(float[N,{depth}] x) => (float[N,1] y)"
    return _one_op(ports, "ai.onnx.ml.TreeEnsembleRegressor", attributes, x, **changed)


def _imputer(rng: Generator, variant: int) -> Rewrite:
    """One column gets another stand-in for a missing value."""
    missing, values = (np.nan, -float(between(rng, 9, 9999)))[variant % 2], normal(rng, 8).tolist()
    attributes = {"imputed_value_floats": values, "replaced_value_float": 0.0}
    changed = _put(values, rng.integers(8), 9.0)
    x = np.full((1, 8), missing, np.float32)
    made = _one_op(ROWS, "ai.onnx.ml.Imputer", attributes, x, imputed_value_floats=changed)
    made.model.graph.node[0].attribute[1].f = missing  # set here, since it may be NaN
    return made


def _narrowed(rng: Generator, variant: int) -> Rewrite:
    """Integers pass through a type that cannot hold the large ones."""
    dtype, bits = [("INT32", 31), ("INT16", 15), ("FLOAT", 24), ("INT8", 7)][variant % 4]
    first = ("h = Abs(x)", "h = Add(x, k)", "h = Mul(x, k)")[variant % 3]
    text = f"{first} t = Mod(h, prime) y = Add(t, k)"
    model = parse("(int64[N] x) => (int64[N] y)", text, k=2 * rng.integers(1, 4), prime=1009)
    witness = {"x": 2**bits + np.arange(9)}
    return Rewrite(model, on_input(through(getattr(TensorProto, dtype))), witness)


def _guard(rng: Generator, variant: int) -> Rewrite:
    """A Where that replaces NaN or infinity is dropped."""
    deep, constants = layers(rng, 4)
    text, name, entry = [
        ("bad = IsNaN(x)", "x", np.nan),
        ("bad = IsInf(x)", "x", np.inf),
        (deep + "bad = IsNaN(deep)", "deep", np.nan),
        ("h = Mul(x, k) bad = IsInf<detect_positive=0>(h)", "h", -np.inf),
        ("fine = Equal(x, x) bad = Not(fine)", "x", np.nan),
        ("d = Sub(x, k) s = Sin(d) h = Div(s, d) bad = IsNaN(h)", "h", None),
        ("d = Sub(x, k) h = Reciprocal(d) bad = IsInf(h)", "h", None),
    ][variant % 7]
    k = float(between(rng, 3, 90))
    model = parse(ROWS, f"{text} t = Where(bad, k, {name}) y = MatMul(t, w)", k=k, **constants)
    return Rewrite(model, keep_input(2), {"x": np.full((1, 8), entry or k, np.float32)})


def _branch(rng: Generator, variant: int) -> Rewrite:
    """A node in a rare branch is wrong: always, or only in a band."""
    deep, constants = layers(rng, 4)
    k, top = between(rng, 20, 900), "top = ReduceMax<keepdims=0>"
    test = [
        "rare = Equal(mode, k)",
        f"{top}(x) rare = Greater(top, low)",
        "s = Shape(x) n = Gather(s, first) rare = Greater(n, k)",
        f"{top}(deep) a = Greater(top, low) b = Less(top, high) rare = And(a, b)",
    ][variant % 4]
    x = normal(rng, k + 1 if variant % 4 == 2 else 2, 8)
    x[0] = np.abs(x[0]) * k
    probe = parse(ROWS, f"{deep} {top}(deep) y = Add(deep, top)", **constants)
    hit = peak(probe, "top", {"x": x}) if variant % 4 == 3 else float(x.max())
    text = f"""{deep} {test} y = If(rare) <
        then_branch = seldom () => (float[N,8] u) {{ t = LeakyRelu(deep) u = MatMul(t, w) }},
        else_branch = mostly () => (float[N,8] v) {{ v = Tanh(deep) }}>"""
    constants |= {"k": k, "first": 0, "low": hit * 0.99, "high": hit * 1.01}
    model = parse("(float[N,8] x, int64 mode) => (float[N,8] y)", text, **constants)
    edit = scaled if variant < 4 else band(rng, peak(probe, "deep", {"x": x}))
    return Rewrite(model, on_input(edit), {"x": x, "mode": np.array(k)})


# kind: (planter, how many)
GENERATED: dict[str, tuple[Callable[[Generator, int], Rewrite], int]] = {
    "band": (functools.partial(_in_values, band, 3, 300), 9),
    "far_clip": (functools.partial(_in_values, far_clip, 300, 10**6), 9),
    "sentinel": (functools.partial(_in_values, sentinel, 5, 10**4), 9),
    "or_equal": (_or_equal, 9),
    "length": (_length, 9),
    "late_iteration": (_late_iteration, 7),
    "table_row": (_table_row, 6),
    "category": (_category, 6),
    "word": (_word, 5),
    "tree": (_tree, 7),
    "imputer": (_imputer, 4),
    "narrowed": (_narrowed, 7),
    "guard": (_guard, 7),
    "branch": (_branch, 8),
}
