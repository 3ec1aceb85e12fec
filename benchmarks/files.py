"""Loading and saving: real models, growth with the number of nodes, and a 3 GB model."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from .measure import in_fresh_process, print_table
from .models import NAMES, model_path

NODE_COUNTS = (10_000, 30_000, 100_000)
LARGE_LAYERS, LARGE_WIDTH = 48, 4096  # 3 GiB of float32


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_table(
            "Load and save, beside onnx_ir (which infers no shapes)",
            ["Model", "Comes back equal", "Load", "onnx_ir", "Save", "onnx_ir", "Peak", "onnx_ir"],
            (_real_row(name, folder) for name in NAMES),
        )
        print_table(
            "Load time and memory per node",
            ["Graph", "Nodes", "Time", "onnx_ir", "Memory", "onnx_ir"],
            (_growth_row(kind, n, folder) for kind in ("chain", "tangle") for n in NODE_COUNTS),
        )
        print_table("A 3 GB model with external data", ["Work", "Time", "Peak"], _large(folder))


def _loader(tool: str) -> tuple[Callable[[Path], Any], Callable[[Any, Path], None]]:
    if tool == "onnx_ir":
        import onnx_ir

        return onnx_ir.load, onnx_ir.save
    import workbench as wb

    return wb.load, wb.Graph.save


def _load_and_save(tool: str, source: Path | None, target: Path | None) -> tuple[float, float]:
    load, save = _loader(tool)
    start = time.perf_counter()
    model = source and load(source)
    loaded = time.perf_counter()
    if target:
        save(model, target)
    return loaded - start, time.perf_counter() - loaded


def _comes_back_equal(source: Path, saved: Path) -> bool:
    import workbench as wb

    return bool(wb.load(source).to_onnx() == onnx.load(source) == onnx.load(saved))


def _real_row(name: str, folder: Path) -> list[str]:
    source, target = model_path(name), folder / "saved.onnx"
    peer = in_fresh_process(_load_and_save, "onnx_ir", source, target)
    target.unlink()
    ours = in_fresh_process(_load_and_save, "workbench", source, target)
    equal = in_fresh_process(_comes_back_equal, source, target).result
    target.unlink()
    times = [f"{run.result[step]:.2f} s" for step in (0, 1) for run in (ours, peer)]
    return [name, "yes" if equal else "NO", *times, *(f"{r.peak_mb:.0f} MB" for r in (ours, peer))]


def _growth_row(kind: str, count: int, folder: Path) -> list[str]:
    path = folder / "generated.onnx"
    onnx.save(_generated(kind, count), path)
    times, memories = [], []
    for tool in ("workbench", "onnx_ir"):
        idle = in_fresh_process(_load_and_save, tool, None, None)
        run = in_fresh_process(_load_and_save, tool, path, None)
        times.append(f"{run.result[0] / count * 1e6:.0f} µs")
        memories.append(f"{(run.peak_mb - idle.peak_mb) * 1024 / count:.1f} kB")
    return [kind, f"{count:,}", *times, *memories]


def _generated(kind: str, count: int) -> onnx.ModelProto:
    """A single chain, or a tangle: each node also reads any earlier one, in a shuffled file."""
    rng = np.random.default_rng(0)
    nodes = []
    for index in range(count):
        inputs = [f"v{index}", f"v{rng.integers(index + 1)}"][: 1 if kind == "chain" else 2]
        op = "Relu" if kind == "chain" else "Add"
        nodes.append(helper.make_node(op, inputs, [f"v{index + 1}"], f"node{index}"))
    if kind == "tangle":
        nodes = [nodes[index] for index in rng.permutation(count)]
    return _model(nodes, f"v{count}", 8)


def _model(nodes: list[onnx.NodeProto], output: str, width: int) -> onnx.ModelProto:
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", width]) for n in ("v0", output)
    )
    graph = helper.make_graph(nodes, "generated", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def _write_large(path: Path) -> None:
    nodes = []
    for layer in range(LARGE_LAYERS):
        nodes.append(helper.make_node("MatMul", [f"v{layer}", f"w{layer}"], [f"m{layer}"]))
        nodes.append(helper.make_node("Identity", [f"m{layer}"], [f"i{layer}"]))
        nodes.append(helper.make_node("Relu", [f"i{layer}"], [f"v{layer + 1}"]))
    model = _model(nodes, f"v{LARGE_LAYERS}", LARGE_WIDTH)
    weight = np.random.default_rng(0).standard_normal((LARGE_WIDTH, LARGE_WIDTH), np.float32) / 45
    with path.with_name("weights").open("wb") as file:
        for layer in range(LARGE_LAYERS):
            tensor = model.graph.initializer.add(name=f"w{layer}", dims=weight.shape)
            tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": weight.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.roll(weight, layer).data)
    onnx.save(model, path)


def _work_on_large(work: str, path: Path) -> float:
    import workbench as wb

    start = time.perf_counter()
    graph = wb.load(path)
    if work == "Open and draw":
        assert "MatMul" in wb.draw(graph).svg
    else:
        if "extract" in work:
            graph = wb.extract(graph, inputs="v1", outputs=f"v{LARGE_LAYERS - 1}")
        if "optimise" in work:
            graph = wb.optimize(graph, check=False).graph
            assert "Identity" not in graph.ops
        graph.save(path.with_name("copy.onnx"))
    return time.perf_counter() - start


def _large(folder: Path) -> Iterator[list[str]]:
    path = folder / "large.onnx"
    _write_large(path)
    steps = ("", ", optimise unchecked", ", extract 46 layers of 48")
    for work in ("Open and draw", *(f"Open{step} and save" for step in steps)):
        run = in_fresh_process(_work_on_large, work, path)
        yield [work, f"{run.result:.1f} s", f"{run.peak_mb:.0f} MB"]


if __name__ == "__main__":
    main()
