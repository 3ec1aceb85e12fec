"""The optimiser beside its peers: nodes, outputs, file size, run time, its time and memory."""

from __future__ import annotations

import gc
import importlib
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import workbench as wb

from .measure import count_nodes, in_fresh_process, least_cpu_times, print_table, timed_session
from .models import NAMES, feeds, model_path

# Later opsets have ops for these.
ALSO_AT_24 = ("minilm", "distilgpt2", "distilgpt2_dynamo", "ocr_rec")
OURS, OURS_AT_24 = "workbench", "workbench, opset=24"
PEERS = {
    "onnxslim": "onnxslim",
    "onnxsim": "onnxsim",
    "onnxscript": "onnxscript.optimizer",
    "onnxruntime": "onnxruntime",
}


def optimise_file(tool: str, source: Path, target: Path) -> float:
    """Load, optimise and save, as each tool's users would. The seconds, less those of importing."""
    module: Any = importlib.import_module(PEERS.get(tool, "workbench.engine.optimize"))
    start = time.perf_counter()
    if tool == "onnxslim":
        onnx.save(module.slim(str(source)), target)  # given a path, it also prints a summary
    elif tool == "onnxsim":
        onnx.save(module.simplify(str(source))[0], target)
    elif tool == "onnxscript":
        ir = importlib.import_module("onnx_ir")
        ir.save(module.optimize(ir.load(source)), target)
    elif tool == "onnxruntime":
        options = module.SessionOptions()
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(target), 4
        module.InferenceSession(str(source), options)
    else:
        opset = 24 if tool == OURS_AT_24 else None
        module.optimize(source, check=False, opset=opset).graph.save(target)
    return time.perf_counter() - start


def compare_runs(name: str, result: Path) -> tuple[float, float]:
    """The largest difference over both feeds, and the result's run time over the original's."""
    sessions = [timed_session(path) for path in (model_path(name), result)]
    difference = 0.0
    for feed in feeds(name):
        for old, new in zip(*(session.run(None, feed) for session in sessions), strict=True):
            gap = np.abs(old - new).max() if old.shape == new.shape else np.inf
            difference = max(difference, float(gap))
    old, new = least_cpu_times([partial(s.run, None, feeds(name)[0]) for s in sessions], 20)
    return difference, new / old


def measure_model(name: str, folder: Path) -> dict[str, list[list[object]]]:
    source, nodes, seconds, memory, results = model_path(name), {}, {}, {}, []
    for tool in (OURS, *PEERS, *[OURS_AT_24] * (name in ALSO_AT_24)):
        target = folder / "result.onnx"
        seconds[tool], memory[tool] = in_fresh_process(optimise_file, tool, source, target)
        nodes[tool] = count_nodes(onnx.load(target, load_external_data=False))
        if tool not in PEERS:
            difference, slowdown = compare_runs(name, target)
            growth = target.stat().st_size / source.stat().st_size - 1
            label = name if tool == OURS else f"{name}, opset=24"
            results.append([label, f"{difference:.1e}", f"{growth:+.1%}", f"{slowdown:.2f}"])
    ours = nodes[OURS], nodes.get(OURS_AT_24, "")
    original = count_nodes(onnx.load(source, load_external_data=False))
    counts = [name, original, *ours, *map(nodes.get, PEERS)]
    ratio = seconds[OURS] / min(seconds["onnxslim"], seconds["onnxscript"])
    costs = [f"{seconds[tool]:.2f} s, {memory[tool]:.0f} MB" for tool in (OURS, *PEERS)]
    return {"nodes": [counts], "results": results, "costs": [[name, *costs, f"{ratio:.2f}"]]}


def chain(nodes: int, width: int = 4) -> wb.Graph:
    """Blocks of five nodes, each with a weight, a no-op and a pair to fuse."""
    make, made, weights = onnx.helper.make_node, [], []
    for i in range(nodes // 5):
        weights.append(onnx.numpy_helper.from_array(np.full(width, i + 2, np.float32), f"w{i}"))
        made += [
            make("Identity", [f"x{i}"], [f"a{i}"]),
            make("Sigmoid", [f"a{i}"], [f"b{i}"]),
            make("Mul", [f"a{i}", f"b{i}"], [f"c{i}"]),
            make("Add", [f"c{i}", f"w{i}"], [f"d{i}"]),
            make("Tanh", [f"d{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        [onnx.helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["N", width])]
        for i in (0, nodes // 5)
    )
    graph = onnx.helper.make_graph(made, "chain", first, last, weights)
    return wb.load(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 24)]))


def time_chain(nodes: int) -> tuple[int, float]:
    graph, optimize = chain(nodes), wb.optimize
    start = time.process_time()
    return len(optimize(graph, check=False).steps), time.process_time() - start


def scaling_rows() -> Iterator[list[object]]:
    for nodes in (10_000, 30_000, 100_000):
        steps, seconds = in_fresh_process(time_chain, nodes).result
        yield [f"{nodes:,}", f"{steps:,}", f"{seconds:.2f}", f"{seconds / nodes * 1e6:.0f}"]


def history_row() -> list[object]:
    graph = chain(5000, width=25_000)
    wb.optimize(chain(5), check=False)  # so that imports are not counted
    tracemalloc.start()
    history = wb.optimize(graph, check=False)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    originals = {weight.tensor for weight in graph.weights}
    seen = {weight.tensor for step in history.steps[::50] for weight in step.after.weights}
    weights = sum(weight.array.nbytes for weight in graph.weights)
    return [len(history.steps), f"{weights / 1e6:.0f}", f"{held / 1e6:.1f}", len(seen - originals)]


def main(names: Iterable[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        measured = [measure_model(name, Path(folder)) for name in names]
    tables = {
        "nodes": ("Nodes", ["Original", "workbench", "opset=24", *PEERS]),
        "results": (
            "The optimised models in onnxruntime",
            ["Largest difference at two shapes", "File size", "Run time / original's"],
        ),
        "costs": (
            "Load, optimise and save: time and peak memory",
            [OURS, *PEERS, "Time / faster of onnxslim and onnxscript"],
        ),
    }
    for key, (title, columns) in tables.items():
        print_table(title, ["Model", *columns], (row for m in measured for row in m[key]))
    print_table("Growth with size", ["Nodes", "Rewrites", "Seconds", "µs a node"], scaling_rows())
    columns = ["Rewrites", "Weights, MB", "History, MB", "Copies of weights"]
    print_table("What a history holds", columns, [history_row()])


if __name__ == "__main__":
    main(sys.argv[1:] or (*NAMES, "silero_vad", "ocr_rec"))
