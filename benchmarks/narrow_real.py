"""Narrow faults in real models, each with its witness, and a few controls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from onnx import ModelProto, TensorProto, numpy_helper

from .models import Feeds, decoder_feeds, feeds, model_path, token_feeds
from .narrow_edits import (
    band,
    between,
    far_clip,
    other_row,
    peak,
    scaled,
    sentinel,
    through,
    zero_past,
)
from .rewrites import Edit, Rewrite, keep_input, on_input, walk


@functools.lru_cache(maxsize=1)
def _model(name: str) -> ModelProto:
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


def _values(fault: Callable[..., Edit], op_type: str, rng: Generator, name: str) -> Rewrite:
    """A fault at the peak of an activation, on a long text or on a picture of high contrast."""
    if name in ("resnet50", "ocr_rec"):
        witness = {port: x * between(rng, 4, 40) for port, x in feeds(name)[0].items()}
    else:
        witness = _sequence(rng, name, 100)
    node = _any(rng, _model(name), op_type)
    edit = fault(rng, peak(_model(name), node.input[0], witness))
    return Rewrite(_model(name), on_input(edit), witness, node.output[0])


def _first_layer(fault: Callable[..., Edit], rng: Generator, name: str) -> Rewrite:
    """A fault at the first Conv, which a patch of the picture meets."""
    ((port, x),), hit = feeds(name)[0].items(), -float(between(rng, 20, 1000))
    x[..., 8:40, 8:40] = hit
    node = next(node for node in _model(name).graph.node if port in node.input)
    return Rewrite(_model(name), on_input(fault(rng, hit)), {port: x}, node.output[0])


def _length(op_type: str, rng: Generator, name: str) -> Rewrite:
    length, target = between(rng, 16, 250), _any(rng, _model(name), op_type).output[0]
    witness = _sequence(rng, name, length + 2)
    return Rewrite(_model(name), on_input(zero_past(length)), witness, target)


def _lookup(name: str, table: str) -> tuple[str, np.ndarray]:
    """The output of the Gather from the weight with `table` in its name, and that weight."""
    graph = _model(name).graph
    node = next(n for n in graph.node if n.op_type == "Gather" and table in n.input[0])
    weight = next(weight for weight in graph.initializer if weight.name == node.input[0])
    return node.output[0], numpy_helper.to_array(weight)


def _row(table: str, by_position: bool, rng: Generator, name: str) -> Rewrite:
    target, rows = _lookup(name, table)
    row = between(rng, 20, 500) if by_position else rng.integers(1, len(rows))
    witness = _sequence(rng, name, row + 1 if by_position else 8)
    if not by_position:
        witness["input_ids"][0, 3] = row
    return Rewrite(_model(name), on_input(other_row(rng, rows, row)), witness, target)


def _narrowed(table: str, dtype: int, rng: Generator, name: str) -> Rewrite:
    (target, rows), witness = _lookup(name, table), _sequence(rng, name, 140)
    witness["input_ids"][0, 3] = len(rows) - 1 if "pos" not in table else 1
    return Rewrite(_model(name), on_input(through(dtype), 1), witness, target)


def _guard(rng: Generator, name: str) -> Rewrite:
    """Attention's guard against NaN goes."""
    bad, witness = _any(rng, _model(name), "IsNaN").output[0], _sequence(rng, name, 4)
    for port in witness:
        if port.endswith(".key"):
            witness[port][..., 0, 0] = np.nan
    guard = next(node for node in _model(name).graph.node if bad in node.input)
    return Rewrite(_model(name), keep_input(2), witness, guard.output[0])


def _branch(branch: str, rng: Generator, name: str) -> Rewrite:
    """Silero has a network for each of two sample rates."""
    target = _any(rng, _model(name), "Relu", branch).output[0]
    return Rewrite(_model(name), on_input(scaled), feeds(name)[branch == "else_branch"], target)


def _control(op_type: str, edit: Edit, rng: Generator, name: str) -> Rewrite:
    """A reader of an op edits its result, in a way that alters nothing in that op's range."""
    value = _any(rng, _model(name), op_type).output[0]
    reader = next(node for node in _model(name).graph.node if value in node.input)
    change = on_input(edit, list(reader.input).index(value))
    return Rewrite(_model(name), change, feeds(name)[0], reader.output[0])


# model: [(kind, planter, its first arguments)]
REAL: dict[str, list[tuple[Any, ...]]] = {
    "minilm": [
        ("length", _length, "Erf"),
        ("table_row", _row, "word_emb", False),
        ("band", _values, band, "Erf"),
        ("table_row", _row, "position_emb", True),
        ("length", _length, "Erf"),
        ("band", _values, band, "Softmax"),
        ("narrowed", _narrowed, "position_emb", TensorProto.INT8),
        ("control", _control, "Softmax", lambda op, x: op.Relu(x)),
    ],
    "resnet50": [
        ("band", _values, band, "Relu"),
        ("far_clip", _values, far_clip, "Relu"),
        ("sentinel", _first_layer, sentinel),
        ("band", _values, band, "Relu"),
        ("control", _control, "Relu", lambda op, x: op.Abs(x)),
    ],
    "distilgpt2": [
        ("table_row", _row, "wpe", True),
        ("narrowed", _narrowed, "wte", TensorProto.INT16),
        ("length", _length, "Tanh"),
    ],
    "llama": [
        ("table_row", _row, "embed_tokens", False),
        ("band", _values, band, "Sigmoid"),
        ("length", _length, "Sigmoid"),
        ("guard", _guard),
        ("far_clip", _values, far_clip, "Sigmoid"),
        ("band", _values, band, "Softmax"),
        ("length", _length, "Sigmoid"),
        ("guard", _guard),
        ("control", _control, "Sigmoid", lambda op, x: op.Clip(x, -1.0, 2.0)),
    ],
    "silero_vad": [("branch", _branch, side) for side in ("then_branch", "else_branch") * 2],
    "ocr_rec": [
        ("sentinel", _first_layer, sentinel),
        ("band", _values, band, "Erf"),
        ("far_clip", _first_layer, far_clip),
        ("band", _first_layer, band),
    ],
}
