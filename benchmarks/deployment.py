"""Cutting and joining, freeing a batch, lowering an opset and profiling, on the real models."""

from __future__ import annotations

import contextlib
import io
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx

import workbench as wb
from workbench.engine.surgery.cutting import inputs_from

from .measure import count_nodes, onnxruntime_outputs, print_table, relative_error
from .models import ALL_NAMES, NEWEST_OPSET, Feeds, feeds, model_path

FROZEN = ("resnet50", "minilm", "ocr_rec", "vit")
Rows = Iterator[list[object]]


def largest_error(old: onnx.ModelProto, new: onnx.ModelProto, sets: Iterable[Feeds]) -> str:
    """In onnxruntime, as a share of each output's largest entry."""
    errors = []
    for given in sets:
        if (got := _by_name(new, given)) is None:
            return "does not run"
        errors += [relative_error(got[name], x) for name, x in (_by_name(old, given) or {}).items()]
    return f"{max(errors):.0e}"


def _by_name(model: onnx.ModelProto, given: Feeds) -> dict[str, Any] | None:
    outputs, names = onnxruntime_outputs(model, given), (v.name for v in model.graph.output)
    return None if outputs is None else dict(zip(names, outputs, strict=True))


def _full_check(model: onnx.ModelProto) -> str:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "fails"
    return "passes"


def halves(graph: wb.Graph) -> tuple[wb.Graph, wb.Graph]:
    """Cut after the middle one of the nodes that give floats, with all else that crosses there."""
    floats = [v for n in graph.nodes for v in n.outputs[:1] if v.dtype == "f" and not v.is_constant]
    second = wb.extract(graph, inputs=inputs_from(graph, [floats[(len(floats) - 1) // 2]]))
    crossing = [v.name for v in second.inputs if v.name not in {v.name for v in graph.inputs}]
    return wb.extract(graph, outputs=crossing), second


def cut_rows(name: str, graph: wb.Graph, sets: list[Feeds]) -> Rows:
    first, second = (wb.load(half.to_onnx()) for half in halves(graph))
    whole = wb.join(first, second, {value.name: value.name for value in first.outputs})
    sizes = f"{len(first.ops)} + {len(second.ops)}", len(first.outputs)
    model, verdict = whole.to_onnx(), wb.compare(graph, whole).status
    yield [name, *sizes, verdict, _full_check(model), largest_error(graph.to_onnx(), model, sets)]


def batch_rows(name: str, graph: wb.Graph, sets: list[Feeds]) -> Rows:
    """The freed model is held against the original, whose batch was free from the start."""
    shapes = {port: list(array.shape) for port, array in sets[0].items()}
    rng = np.random.default_rng(0)
    batch = {
        port: np.concatenate([rng.permuted(array, axis=-1) for _ in range(3)])
        for port, array in sets[0].items()
    }
    for opset in (None, 24):
        passes = [wb.passes.fix_input_shapes(shapes=shapes), *wb.passes.default]
        frozen = wb.load(wb.optimize(graph, passes, opset=opset, check=False).graph.to_onnx())
        freed = wb.optimize(frozen, [wb.passes.make_dynamic(axes={p: {0: "N"} for p in shapes})])
        error = largest_error(graph.to_onnx(), freed.graph.to_onnx(), [batch])
        nodes = f"{len(frozen.ops)} → {len(freed.graph.ops)}"
        yield [name, frozen.opset, nodes, freed.verdict.status, error]


def lowering_rows(name: str, graph: wb.Graph, sets: list[Feeds]) -> Rows:
    newest = wb.optimize(graph, opset=NEWEST_OPSET.get(name, 24), check=False).graph.to_onnx()
    for opset in (17, 13):
        history = wb.optimize(newest, [], opset=opset)
        model = history.graph.to_onnx()
        nodes = f"{count_nodes(newest)} → {count_nodes(model)}"
        outcome = history.verdict.status, _full_check(model), largest_error(newest, model, sets)
        yield [name, opset, model.ir_version, nodes, *outcome, _onnx_converter(newest, opset)]


def _onnx_converter(model: onnx.ModelProto, opset: int) -> str:
    try:
        return _full_check(onnx.version_converter.convert_version(model, opset))
    except (RuntimeError, onnx.version_converter.ConvertError):
        return "raises"


def profile_rows(name: str, graph: wb.Graph, sets: list[Feeds]) -> Rows:
    history = wb.optimize(graph, opset=NEWEST_OPSET.get(name, 24), check=False)
    after = wb.profile(history, sets[0], backend="onnxruntime")
    both = after.before, after
    share = min(sum(row.seconds for row in each.nodes) / each.seconds for each in both)
    times = " → ".join(f"{each.run_seconds * 1e3:.3g}" for each in both)
    peaks = " → ".join(f"{each.peak_bytes / 1e6:.3g}" for each in both)
    yield [name, f"{share:.1%}", times, peaks]


def flops_rows(name: str, graph: wb.Graph, sets: list[Feeds]) -> Rows:
    ours = {total.name: total.flops for total in wb.profile(graph, sets[0]).ops}
    try:
        theirs = _onnx_tool_flops(graph.to_onnx(), sets[0])
    except Exception as error:  # it lacks some ops, such as IsNaN
        yield [name, "", "", f"fails: {type(error).__name__}", ""]
        return
    for op in sorted(ours.keys() & {"Conv", "Gemm", "MatMul"}):
        yield [name, op, f"{ours[op]:,}", f"{theirs[op]:,}", f"{ours[op] / theirs[op]:.4f}"]


def _onnx_tool_flops(model: onnx.ModelProto, given: Feeds) -> dict[str, int]:
    """It counts multiply-adds, which are two FLOPs each."""
    import onnx_tool

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        graph = onnx_tool.Model(model).graph
        graph.graph_reorder_nodes()
        graph.shape_infer(given)
        graph.profile()
    flops: dict[str, int] = {}
    for node in graph.nodemap.values():
        flops[node.op_type] = flops.get(node.op_type, 0) + 2 * int(node.macs[0])
    return flops


_ERROR = "Largest error"
TABLES: dict[str, tuple[Callable[..., Rows], Iterable[str], list[str]]] = {
    "cut": (cut_rows, ALL_NAMES, ["Ops", "Values that cross", "Verdict", "Full check", _ERROR]),
    "batch": (batch_rows, FROZEN, ["Opset", "Ops", "Verdict", _ERROR]),
    "lowering": (
        lowering_rows,
        ALL_NAMES,
        ["Opset", "IR", "Nodes", "Verdict", "Full check", _ERROR, "ONNX's converter"],
    ),
    "profile": (profile_rows, ALL_NAMES, ["Time on our nodes", "A run, ms", "Peak, MB"]),
    "flops": (flops_rows, ALL_NAMES, ["Op", "Ours", "onnx-tool", "Ratio"]),
}


def main(words: list[str]) -> None:
    """Each word names a table or a model."""
    if unknown := set(words) - {*TABLES, *ALL_NAMES}:
        sys.exit(f"There is no table or model {unknown.pop()}. The tables: {', '.join(TABLES)}")
    for title in [word for word in words if word in TABLES] or TABLES:
        rows, names, columns = TABLES[title]
        names = [word for word in words if word in ALL_NAMES] or names
        found = (row for n in names for row in rows(n, wb.load(model_path(n)), feeds(n)))
        print_table(title.capitalize(), ["Model", *columns], found)


if __name__ == "__main__":
    main(sys.argv[1:])
