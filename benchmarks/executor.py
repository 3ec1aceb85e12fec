"""The executor beside onnxruntime (its optimisations off), both on one thread."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

import workbench as wb
from workbench.engine.executor.running import evaluate

from . import models
from .measure import best_time, print_table

SEGMENTER = "mobilenet_segmenter"

# MobileNetV3's blocks: kernel, expanded channels, channels, squeeze-and-excite, stride.
_BLOCKS = (
    (3, 16, 16, False, 1),
    (3, 64, 24, False, 2),
    (3, 72, 24, False, 1),
    (5, 72, 40, True, 2),
    (5, 120, 40, True, 1),
    (5, 120, 40, True, 1),
    (3, 240, 80, False, 2),
    (3, 200, 80, False, 1),
    (3, 184, 80, False, 1),
    (3, 480, 112, True, 1),
    (3, 672, 112, True, 1),
    (5, 672, 160, True, 2),
    (5, 960, 160, True, 1),
    (5, 960, 160, True, 1),
)


class _Net:
    """Plain ONNX nodes with seeded weights."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, entries: Any) -> str:
        array = np.asarray(entries, np.float32)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, old: int, new: int, k: int = 1, stride: int = 1, group: int = 1) -> str:
        w = self.rng.normal(0, (old // group * k * k) ** -0.5, (new, old // group, k, k))
        y = self.op("Conv", x, w, pads=[k // 2] * 4, strides=[stride] * 2, group=group)
        return self.op("BatchNormalization", y, *self.rng.uniform(0.5, 1.5, (4, new)))


def segmenter() -> onnx.ModelProto:
    """A MobileNetV3 backbone, a feature pyramid made with Resize, and a ConvTranspose head."""
    net, channels, levels = _Net(), 16, []
    x = net.op("HardSwish", net.conv("image", 3, channels, 3, 2))
    for k, wide, narrow, excite, stride in _BLOCKS:
        if stride == 2:
            levels.append((x, channels))
        activation = "Relu" if narrow <= 40 else "HardSwish"
        y = net.op(activation, net.conv(x, channels, wide))
        y = net.op(activation, net.conv(y, wide, wide, k, stride, wide))
        if excite:
            squeezed = net.op("Relu", net.conv(net.op("GlobalAveragePool", y), wide, wide // 4))
            y = net.op("Mul", y, net.op("HardSigmoid", net.conv(squeezed, wide // 4, wide)))
        y = net.conv(y, wide, narrow)
        x, channels = net.op("Add", x, y) if (stride, channels) == (1, narrow) else y, narrow
    x = net.conv(x, channels, 96)
    for (skip, width), mode in zip(levels[:0:-1], ("linear", "nearest", "nearest"), strict=True):
        x = net.op(
            "Add", net.op("Resize", x, "", [1, 1, 2, 2], mode=mode), net.conv(skip, width, 96)
        )
    x = net.op("Relu", net.conv(x, 96, 24, 3))
    x = net.op("ConvTranspose", x, net.rng.normal(0, 0.2, (24, 24, 2, 2)), strides=[2, 2])
    last = net.rng.normal(0, 0.1, (24, 1, 4, 4))
    x = net.op("ConvTranspose", net.op("Relu", x), last, strides=[2, 2], pads=[1] * 4)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["N", 3, "H", "W"])
    mask = helper.make_tensor_value_info(net.op("Sigmoid", x), onnx.TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(net.nodes, SEGMENTER, [image], [mask], net.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def subject(name: str) -> tuple[bytes | str, list[models.Feeds]]:
    if name != SEGMENTER:
        return str(models.model_path(name)), models.feeds(name)
    rng, shapes = np.random.default_rng(0), ((1, 3, 320, 320), (2, 3, 96, 160))
    images = [{"image": rng.standard_normal(shape, np.float32)} for shape in shapes]
    return segmenter().SerializeToString(), images


def session(source: bytes | str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(source, options)


def _row(name: str) -> tuple[str, ...]:
    source, feeds = subject(name)
    graph, peer = wb.load(source), session(source)
    error = max(
        _difference(ours, theirs)
        for feed in feeds
        for ours, theirs in zip(graph.run(feed).values(), peer.run(None, feed), strict=True)
    )
    runs = (lambda: graph.run(feeds[0]), lambda: peer.run(None, feeds[0]))
    # In turns, so that a busy spell of the machine slows both.
    ours, theirs = np.min([[best_time(run, 3) for run in runs] for _ in range(4)], axis=0)
    times = f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{ours / theirs:.2f}"
    return name, *times, f"{error:.1e}"


def worst_node(name: str) -> float:
    """The largest relative difference that any one node makes, given onnxruntime's inputs to it."""
    graph, worst = wb.load(models.model_path(name)), 0.0
    trace = graph.trace(models.feeds(name)[0], backend="onnxruntime")
    for event in trace.events:
        results = evaluate(event.node, [trace[value] for value in event.node.reads], graph.header)
        for ours, theirs in zip(results, trace.outputs_of(event), strict=True):
            worst = max(worst, _difference(ours, theirs))
    return worst


def _difference(ours: Any, theirs: Any) -> float:
    wide = theirs.astype(np.float64)
    return float(np.abs(ours - wide).max() / (np.abs(wide).max() or 1))


def rows() -> Iterator[tuple[str, ...]]:
    with threadpool_limits(1):
        yield from map(_row, (*models.NAMES, SEGMENTER))


def main() -> None:
    columns = ("model", "ours, ms", "onnxruntime, ms", "ratio", "max diff / max output")
    print_table("Running a model on one thread", columns, rows())
    print(
        "\nIn minilm_q8 a last-bit difference can move a value to the next 8-bit step, and that "
        f"spreads. Node by node, its largest difference is {worst_node('minilm_q8'):.1e}."
    )


if __name__ == "__main__":
    main()
