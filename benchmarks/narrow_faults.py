"""Faults that only rare inputs show, each with such an input: its witness.

A planter takes a seeded generator and the number of a variant. In a generated model, the node that
it rewrites is the one that makes `t`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from onnx import ModelProto, TensorProto, numpy_helper

from .measure import onnxruntime_outputs
from .models import Feeds, decoder_feeds, feeds, model_path, token_feeds
from .rewrites import Edit, Rewrite, keep_input, on_input, parse, walk, with_attributes

ROWS = "(float[N,8] x) => (float[N,8] y)"


def normal(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _between(rng: Generator, low: float, high: float) -> int:
    """A whole number, as likely in each decade."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _peak(model: ModelProto, name: str, given: Feeds) -> float:
    """The entry of a value that is furthest from 0."""
    model.graph.output.add(name=name)
    entries = onnxruntime_outputs(model, given)[-1].ravel()
    model.graph.output.pop()
    return float(entries[np.abs(entries).argmax()])


# Edits of one value. The first three alter it where it equals `hit`, and hardly anywhere else.


def band(rng: Generator, hit: float) -> Edit:
    width = abs(hit) / _between(rng, 30, 3000)
    low = hit - width * rng.uniform(0.2, 0.8)
    return lambda op, x: op.Where(op.And(op.Greater(x, low), op.Less(x, low + width)), 0.0, x)


def far_clip(rng: Generator, hit: float) -> Edit:
    bound = abs(hit) * rng.uniform(0.7, 0.9)
    return rng.choice(
        [
            lambda op, x: op.Clip(x, -bound, bound),
            lambda op, x: op.Min(x, bound) if hit > 0 else op.Max(x, -bound),
        ]
    )


def sentinel(rng: Generator, hit: float) -> Edit:
    return lambda op, x: op.Where(op.Equal(x, hit), 0.0, x)


def _zero_past(length: int) -> Edit:
    def edit(op: Any, x: Any) -> Any:
        places = op.Range(0, op.Gather(op.Shape(x), 1), 1)
        return op.Where(op.Reshape(op.Less(places, length), [-1, 1]), x, 0.0)

    return edit


def _other_row(rng: Generator, table: np.ndarray, row: int) -> Edit:
    changed = table.copy()
    changed[row] = rng.choice([0, 0.5]) * table[row - 1]
    return lambda op, x: changed


def through(dtype: int) -> Edit:
    return lambda op, x: op.Cast(op.Cast(x, to=dtype), to=TensorProto.INT64)


def _scaled(op: Any, x: Any) -> Any:
    return op.Mul(x, 0.9)


# Generated models.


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
    text, name = [
        ("", "x"),
        (rng.choice(["s = Mul(x, scale) h = Add(s, shift)", "s = Sub(x, shift) h = Div(s, scale)"]), "h"),
        (deep + "h = Round(deep)", "h") if exact else (deep, "deep"),
    ][variant % 3]  # fmt: skip
    witness = {"x": normal(rng, 3, 8)}
    witness["x"][1, rng.integers(8)] = rng.choice([-size, size])
    hit = _peak(parse(ROWS, f"{text} y = Neg({name})", **constants), name, witness)
    return text, constants, name, witness, hit


def _in_values(fault: Callable[..., Edit], low: int, high: int, rng: Generator, variant: int):
    text, constants, name, witness, hit = _site(
        rng, variant, _between(rng, low, high), exact=fault is sentinel
    )
    model = parse(ROWS, f"{text} t = LeakyRelu<alpha=0.2>({name}) y = MatMul(t, w)", **constants)
    return Rewrite(model, on_input(fault(rng, hit)), witness)


def _or_equal(rng: Generator, variant: int) -> Rewrite:
    text, constants, name, witness, hit = _site(rng, variant, _between(rng, 5, 900), exact=True)
    test = rng.choice(["Greater", "Less"])
    text += f" t = {test}({name}, limit) k = Where(t, {name}, shift) y = MatMul(k, w)"
    model = parse(ROWS, text, limit=hit, **constants)
    return Rewrite(model, lambda op, same, *xs: getattr(op, f"{test}OrEqual")(*xs), witness)


def _length(rng: Generator, variant: int) -> Rewrite:
    length = _between(rng, 12, 2100)
    pool = rng.choice(["ReduceSum", "ReduceMean"])
    text = f"m = MatMul(x, w) h = Tanh(m) t = {pool}<keepdims=0>(h, axes) y = MatMul(t, w)"
    model = parse("(float[N,S,8] x) => (float[N,8] y)", text, w=normal(rng, 8, 8), axes=[1])
    edits = [
        lambda op, x: op.Slice(x, [0], [length], [1]),
        _zero_past(length),
        lambda op, x: op.Slice(x, [-length], [2**62], [1]),
    ]
    return Rewrite(model, on_input(edits[variant % 3]), {"x": normal(rng, 1, length + 3, 8)})


def _late_iteration(rng: Generator, variant: int) -> Rewrite:
    late = _between(rng, 9, 300)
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
    slot = variant % 2  # of the token table, or of the position table
    tables = normal(rng, _between(rng, 2000, 60000), 8), normal(rng, _between(rng, 64, 2048), 8)
    row = rng.integers(len(tables[slot]) // 4, len(tables[slot]))
    text = """e = Gather(tokens, ids) s = Shape(ids) n = Gather(s, one) r = Range(zero, n, one)
        p = Gather(positions, r) h = Add(e, p) y = Tanh(h)"""
    constants = {"tokens": tables[0], "positions": tables[1], "zero": 0, "one": 1}
    model = parse("(int64[N,S] ids) => (float[N,S,8] y)", text, **constants)
    ids = np.zeros((1, row + 1), "int64") if slot else np.array([[1, row]])
    return Rewrite(model, on_input(_other_row(rng, tables[slot], row)), {"ids": ids}, "ep"[slot])


def _one_op(ports: str, op_type: str, attributes: dict[str, Any], x: Any, **changed: Any):
    """An op from `x` to `t` and a Neg, with some attributes changed."""
    listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in attributes.items())
    model = parse(ports, f"t = {op_type}<{listed}>(x) y = Neg(t)")
    return Rewrite(model, with_attributes(**changed), {"x": x})


def _words(rng: Generator, count: int) -> list[str]:
    return ["".join(rng.choice(list("abcdefghiklmnoprstu"), 7)) for _ in range(count)]


def _put(items: list[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index + 1 :]]


def _category(rng: Generator, variant: int) -> Rewrite:
    count, dtype = _between(rng, 8, 400), ("int64", "string")[variant % 2]
    codes = rng.choice(10**5, count + 1, replace=False).tolist()
    *keys, stranger = _words(rng, count + 1) if dtype == "string" else codes
    index, values = rng.integers(count), normal(rng, count).tolist()
    x = np.array([keys[index]], object if dtype == "string" else dtype)
    if variant % 4 < 2:
        ports, name = f"({dtype}[N] x) => (float[N,{count}] y)", f"cats_{dtype}s"
        changed = {name: _put(keys, index, stranger)}
        return _one_op(ports, "ai.onnx.ml.OneHotEncoder", {name: keys}, x, **changed)
    ports, table = f"({dtype}[N] x) => (float[N] y)", {f"keys_{dtype}s": keys, "values_floats": values}  # fmt: skip
    return _one_op(ports, "ai.onnx.ml.LabelEncoder", table, x, values_floats=_put(values, index, 9.0))  # fmt: skip


def _word(rng: Generator, variant: int) -> Rewrite:
    count = _between(rng, 20, 500)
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
    forks, units = 2**depth - 1, [_between(rng, 1, 10**5) for _ in range(depth)]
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
        {"nodes_values": _put(limits, fork, limits[fork] * (1 - 1 / _between(rng, 50, 5000)))},
        {"target_weights": _put(weights, 2 * fork + 1 - forks, 9.0)},
        {"nodes_modes": _put(modes, fork, "BRANCH_LT")},
    ][variant % 3]
    ports = f"(float[N,{depth}] x) => (float[N,1] y)"
    return _one_op(ports, "ai.onnx.ml.TreeEnsembleRegressor", attributes, x, **changed)


def _imputer(rng: Generator, variant: int) -> Rewrite:
    missing, values = (np.nan, -float(_between(rng, 9, 9999)))[variant % 2], normal(rng, 8).tolist()
    attributes = {"imputed_value_floats": values, "replaced_value_float": 0.0}
    changed = _put(values, rng.integers(8), 9.0)
    x = np.full((1, 8), missing, np.float32)
    made = _one_op(ROWS, "ai.onnx.ml.Imputer", attributes, x, imputed_value_floats=changed)
    made.model.graph.node[0].attribute[1].f = missing  # JSON has no NaN that ONNX reads
    return made


def _narrowed(rng: Generator, variant: int) -> Rewrite:
    dtype, bits = [("INT32", 31), ("INT16", 15), ("FLOAT", 24), ("INT8", 7)][variant % 4]
    first = ("h = Abs(x)", "h = Add(x, k)", "h = Mul(x, k)")[variant % 3]
    text = f"{first} t = Mod(h, prime) y = Add(t, k)"
    model = parse("(int64[N] x) => (int64[N] y)", text, k=2 * rng.integers(1, 4), prime=1009)
    witness = {"x": 2**bits + np.arange(9)}
    return Rewrite(model, on_input(through(getattr(TensorProto, dtype))), witness)


def _guard(rng: Generator, variant: int) -> Rewrite:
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
    k = float(_between(rng, 3, 90))
    model = parse(ROWS, f"{text} t = Where(bad, k, {name}) y = MatMul(t, w)", k=k, **constants)
    return Rewrite(model, keep_input(2), {"x": np.full((1, 8), entry or k, np.float32)})


def _branch(rng: Generator, variant: int) -> Rewrite:
    deep, constants = layers(rng, 4)
    k, top = _between(rng, 20, 900), "top = ReduceMax<keepdims=0>"
    test = [
        "rare = Equal(mode, k)",
        f"{top}(x) rare = Greater(top, low)",
        "s = Shape(x) n = Gather(s, first) rare = Greater(n, k)",
        f"{top}(deep) a = Greater(top, low) b = Less(top, high) rare = And(a, b)",
    ][variant % 4]
    x = normal(rng, k + 1 if variant % 4 == 2 else 2, 8)
    x[0] = np.abs(x[0]) * k
    probe = parse(ROWS, f"{deep} {top}(deep) y = Add(deep, top)", **constants)
    hit = _peak(probe, "top", {"x": x}) if variant % 4 == 3 else float(x.max())
    text = f"""{deep} {test} y = If(rare) <
        then_branch = seldom () => (float[N,8] u) {{ t = LeakyRelu(deep) u = MatMul(t, w) }},
        else_branch = mostly () => (float[N,8] v) {{ v = Tanh(deep) }}>"""
    constants |= {"k": k, "first": 0, "low": hit * 0.99, "high": hit * 1.01}
    model = parse("(float[N,8] x, int64 mode) => (float[N,8] y)", text, **constants)
    edit = _scaled if variant < 4 else band(rng, _peak(probe, "deep", {"x": x}))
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


# Real models.


@functools.lru_cache(maxsize=1)
def _real(name: str) -> ModelProto:
    model = onnx.load(model_path(name))
    for index, (_, node) in enumerate(walk(model.graph)):
        node.name = f"{node.name}#{index}"
    return model


def _sequence(rng: Generator, name: str, length: int) -> Feeds:
    if name == "llama":
        return decoder_feeds(rng, name, 1, 2, length)
    made = token_feeds(rng, (1, length), with_types=name == "minilm")
    made["attention_mask"][:] = 1
    return made


def _any(rng: Generator, model: ModelProto, op_type: str, within: str = "") -> onnx.NodeProto:
    nodes = [n for _, n in walk(model.graph) if n.op_type == op_type and within in n.output[0]]
    return nodes[rng.integers(len(nodes))]


def _real_values(fault: Callable[..., Edit], op_type: str, rng: Generator, name: str) -> Rewrite:
    """A fault at the peak of an activation, on a long text or on a picture of high contrast."""
    if name in ("resnet50", "ocr_rec"):
        witness = {port: x * _between(rng, 4, 40) for port, x in feeds(name)[0].items()}
    else:
        witness = _sequence(rng, name, 100)
    node = _any(rng, _real(name), op_type)
    edit = fault(rng, _peak(_real(name), node.input[0], witness))
    return Rewrite(_real(name), on_input(edit), witness, node.output[0])


def _real_input(fault: Callable[..., Edit], rng: Generator, name: str) -> Rewrite:
    """A fault at the first Conv, which a patch of the picture meets."""
    ((port, x),), hit = feeds(name)[0].items(), -float(_between(rng, 20, 1000))
    x[..., 8:40, 8:40] = hit
    node = next(node for node in _real(name).graph.node if port in node.input)
    return Rewrite(_real(name), on_input(fault(rng, hit)), {port: x}, node.output[0])


def _real_length(op_type: str, rng: Generator, name: str) -> Rewrite:
    length, target = _between(rng, 16, 250), _any(rng, _real(name), op_type).output[0]
    witness = _sequence(rng, name, length + 2)
    return Rewrite(_real(name), on_input(_zero_past(length)), witness, target)


def _lookup(name: str, table: str) -> tuple[str, np.ndarray]:
    """The output of the Gather from the weight with `table` in its name, and that weight."""
    graph = _real(name).graph
    node = next(n for n in graph.node if n.op_type == "Gather" and table in n.input[0])
    weight = next(weight for weight in graph.initializer if weight.name == node.input[0])
    return node.output[0], numpy_helper.to_array(weight)


def _real_row(table: str, by_position: bool, rng: Generator, name: str) -> Rewrite:
    target, rows = _lookup(name, table)
    row = _between(rng, 20, 500) if by_position else rng.integers(1, len(rows))
    witness = _sequence(rng, name, row + 1 if by_position else 8)
    if not by_position:
        witness["input_ids"][0, 3] = row
    return Rewrite(_real(name), on_input(_other_row(rng, rows, row)), witness, target)


def _real_narrowed(table: str, dtype: int, rng: Generator, name: str) -> Rewrite:
    (target, rows), witness = _lookup(name, table), _sequence(rng, name, 140)
    witness["input_ids"][0, 3] = len(rows) - 1 if "pos" not in table else 1
    return Rewrite(_real(name), on_input(through(dtype), 1), witness, target)


def _real_guard(rng: Generator, name: str) -> Rewrite:
    """Attention's guard against NaN goes."""
    bad, witness = _any(rng, _real(name), "IsNaN").output[0], _sequence(rng, name, 4)
    for port in witness:
        if port.endswith(".key"):
            witness[port][..., 0, 0] = np.nan
    guard = next(node for node in _real(name).graph.node if bad in node.input)
    return Rewrite(_real(name), keep_input(2), witness, guard.output[0])


def _real_branch(branch: str, rng: Generator, name: str) -> Rewrite:
    """Silero has a network for each of two sample rates."""
    target = _any(rng, _real(name), "Relu", branch).output[0]
    return Rewrite(_real(name), on_input(_scaled), feeds(name)[branch == "else_branch"], target)


# model: [(kind, planter, its first arguments)]
REAL: dict[str, list[tuple[Any, ...]]] = {
    "minilm": [
        ("length", _real_length, "Erf"),
        ("table_row", _real_row, "word_emb", False),
        ("band", _real_values, band, "Erf"),
        ("table_row", _real_row, "position_emb", True),
        ("length", _real_length, "Erf"),
        ("far_clip", _real_values, far_clip, "Softmax"),
        ("narrowed", _real_narrowed, "position_emb", TensorProto.INT8),
    ],
    "resnet50": [
        ("band", _real_values, band, "Relu"),
        ("far_clip", _real_values, far_clip, "Relu"),
        ("sentinel", _real_input, sentinel),
        ("band", _real_values, band, "Relu"),
    ],
    "distilgpt2": [
        ("table_row", _real_row, "wpe", True),
        ("narrowed", _real_narrowed, "wte", TensorProto.INT16),
        ("length", _real_length, "Tanh"),
    ],
    "llama": [
        ("table_row", _real_row, "embed_tokens", False),
        ("band", _real_values, band, "Sigmoid"),
        ("length", _real_length, "Sigmoid"),
        ("guard", _real_guard),
        ("far_clip", _real_values, far_clip, "Softmax"),
        ("band", _real_values, band, "Softmax"),
        ("length", _real_length, "Sigmoid"),
        ("guard", _real_guard),
    ],
    "silero_vad": [("branch", _real_branch, side) for side in ("then_branch", "else_branch") * 2],
    "ocr_rec": [
        ("sentinel", _real_input, sentinel),
        ("band", _real_values, band, "Erf"),
        ("far_clip", _real_values, far_clip, "Relu"),
        ("band", _real_input, band),
    ],
}
