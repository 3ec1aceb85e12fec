"""What the builder adds to plain ONNX survives each file format, today's and the first one's."""

import functools
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.engine.builder.support import floats, rebuilt
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime

SAMPLE = Path(__file__).parents[2] / "samples" / "format_1.onnx"

X = np.arange(-10, 14, dtype="f").reshape(1, 2, 3, 4) / 4
W = np.arange(8, dtype="f").reshape(2, 4)
ANNOTATIONS = {"device": 1, "cost": 2.0, "owner": 'a "b"\n', "tiles": [1, 2], "tags": ["x"]}
ITERATION = {
    "inputs": [
        {"kind": "sliced", "axis": 3, "start": -1, "end": 0, "stride": -2, "part_size": 2},
        {"kind": "carried", "output": 0},
        {"kind": "invariant"},
    ],
    "outputs": [
        {"kind": "last", "output": 0},
        {"kind": "concatenated", "output": 0, "axis": 3, "reverse": True},
    ],
}
ATTRIBUTES = {
    "square": {},
    "stack": {"axis": -1},
    "linear": {},
    "interleave": {"axis": 1},
    "subsample": {"strides": [1, 1, 2, 3]},
    "strided": {"end_mask": [0, 1], "shrink_axis_mask": [1]},
    "binary": {"strides": [1, 2], "pads": [0, 1, 0, 1], "pad_value": 1.0},
    "identity": {"reduction": "sum"},
    "l1": {"scale": 0.5, "reduction": "none"},
    "nll": {"axis": 1, "reduction": "mean"},
    "scaled": {"by": 3.0},
    "pdpd": {"broadcast": "pdpd", "axis": 1},
    "explicit": {},
}


@wb.function
def Scaled(x, by=1.0):
    return x * by


@functools.cache
def everything():
    """The sample was saved from this graph. It stands for users' files: never save it anew."""
    b = wb.Builder()
    x = b.input("x", ["N", 2, 3, 4])
    calls = {
        "square": (b.Square, x),
        "stack": (b.Stack, x, -x),
        "linear": (b.Linear, x, b.weight(W, "W"), [1, 2]),
        "interleave": (b.Interleave, x, -x),
        "subsample": (b.Subsample, x),
        "strided": (b.StridedSlice, x, [0, 1], [0, 0], [1, -1]),
        "binary": (b.BinaryConv, x, np.ones((1, 2, 1, 1), "f")),
        "identity": (b.IdentityLoss, x),
        "l1": (b.L1Loss, x),
        "nll": (b.NllLoss, b.Sigmoid(x), np.ones((1, 3, 4), int)),
        "scaled": (Scaled, x),
        "pdpd": (b.Add, x, [10, 20]),
    }
    for name, (op, *inputs) in calls.items():
        b.output(op(*inputs, name=name, **ATTRIBUTES[name]))
    b.output(b.Mul(x, x, broadcast="explicit", name="explicit", annotations=ANNOTATIONS))
    inputs = b.sliced(x, 3, part_size=2, reverse=True), b.carried(x[..., :2] * 0), b.weight(2.0)
    outputs = [b.last(), b.concatenated(axis=3, reverse=True)]
    total, totals = b.iterate(lambda p, t, k: t + p * k, *inputs, outputs=outputs, name="loop")
    b.output(b.rename(total, "total"), b.rename(totals, "totals"))
    return b.build()


def expected():
    signs = np.pad(np.where(X > 0, 1, -1), [(0, 0)] * 3 + [(1, 1)], constant_values=1)
    total = 2 * (X[..., :2] + X[..., 2:])
    results = {
        "square": X * X,
        "stack": np.stack([X, -X], -1),
        "linear": X @ W.T + [1, 2],
        "interleave": np.stack([X, -X], 2).reshape(1, 4, 3, 4),
        "subsample": X[..., :1, :1],
        "strided": X[0, 1::-1],
        "binary": signs[..., ::2].sum(1, keepdims=True),
        "identity": X.sum(),
        "l1": np.abs(X) / 2,
        "nll": np.log1p(np.exp(-X[:, 1])).mean(),
        "scaled": X * 3,
        "pdpd": X + np.reshape([10, 20], (2, 1, 1)),
        "explicit": X * X,
        "total": total,
        "totals": np.concatenate([total, 2 * X[..., 2:]], 3),
    }
    return {name: np.asarray(array, "f") for name, array in results.items()}


def assert_whole(graph):
    nodes = {node.name: node for node in graph.nodes}
    assert {name: nodes[name].attributes for name in ATTRIBUTES} == ATTRIBUTES
    assert repr(nodes["explicit"].annotations) == repr(ANNOTATIONS)
    assert (nodes["explicit"].broadcast, nodes["pdpd"].broadcast) == ("explicit", "pdpd")
    assert nodes["loop"].iteration == ITERATION
    assert nodes["linear"].op == "workbench.Linear" and graph.problems == []
    assert_valid(graph)
    assert_same_outputs(graph.run({"x": X}), expected())
    assert_same_outputs(run_in_onnxruntime(graph, {"x": X}), expected())


@pytest.mark.parametrize("extension", [".onnx", ".json", ".textproto", ".onnxtxt"])
def test_it_all_survives_saving(extension, tmp_path):
    everything().save(tmp_path / f"graph{extension}")
    assert_whole(wb.load(tmp_path / f"graph{extension}"))


def test_a_file_of_format_version_1_opens_whole_and_runs():
    graph = wb.load(SAMPLE)
    assert_whole(graph)
    assert graph.to_onnx().SerializeToString() == SAMPLE.read_bytes()
    assert_whole(rebuilt(graph))


def test_annotating_an_old_model_keeps_it_valid():
    b = wb.Builder(opset=7)
    model = b.build(b.Add(b.input("x", [2]), b.weight(floats(2)), name="y")).to_onnx()
    model.ir_version = 4
    b = wb.Builder(model)
    b.annotate("y", device=3)
    assert_valid(b.build())
    assert wb.load(b.build().to_onnx()).nodes[0].annotations == {"device": 3}
