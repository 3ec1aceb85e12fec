"""Decoders with a cache, beside the peers that know transformers: nodes, outputs and run time."""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import workbench as wb

from .measure import (
    count_nodes,
    in_fresh_process,
    least_cpu_times,
    print_table,
    relative_error,
    timed_session,
)
from .models import DECODERS, decoder_feeds, model_path

# Batch, past and new tokens. The second row of a batch is padded.
CHECKED = ((1, 0, 5), (2, 0, 5), (2, 1, 3), (1, 512, 1), (2, 512, 3))
TIMED = ((1, 0, 128), (1, 1, 1), (1, 512, 1))
_QUERY_HEADS_AND_WIDTH = {"llama": (4, 64), "llama_dynamo": (4, 64), "smollm2": (9, 576)}


def _workbench(source: Path, target: Path) -> str:
    history = wb.optimize(source, opset=24)
    history.graph.save(target)
    return history.verdict.status


def _onnxslim(source: Path, target: Path) -> None:
    import onnxslim

    onnx.save(onnxslim.slim(str(source)), target)


def _onnxscript_standard(source: Path, target: Path) -> None:
    import onnx_ir
    from onnxscript import optimizer, version_converter
    from onnxscript.rewriter import onnx_fusions

    model = optimizer.optimize(onnx_ir.load(source))
    version_converter.convert_version(model, 23, fallback=True)
    onnx_fusions.fuse(model)
    onnx_ir.save(optimizer.optimize(model), target)


def _onnxscript_for_onnxruntime(source: Path, target: Path) -> None:
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    onnx_ir.save(optimize_for_ort(onnx_ir.load(source))[0], target)


def _onnxruntime(source: Path, target: Path) -> None:
    """Its own Llama scripts use the type "gpt2", which holds its rotary fusions."""
    from onnxruntime.transformers.optimizer import optimize_model

    heads, hidden = _QUERY_HEADS_AND_WIDTH[source.stem]
    optimize_model(str(source), "gpt2", heads, hidden, opt_level=1).save_model_to_file(str(target))


TOOLS = {
    "workbench, opset=24": _workbench,
    "onnxslim": _onnxslim,
    "onnxscript, standard fusions": _onnxscript_standard,
    "onnxscript, fusions for onnxruntime": _onnxscript_for_onnxruntime,
    "onnxruntime's transformer optimiser": _onnxruntime,
}


def _optimise(tool: str, source: Path, target: Path) -> str | None:
    with warnings.catch_warnings(action="ignore"):
        return TOOLS[tool](source, target)


def _largest_error(name: str, original: Any, result: Any) -> float:
    """Over all the outputs and the checked sizes, as a share of each output's largest entry."""
    rng, errors = np.random.default_rng(0), []
    for sizes in CHECKED:
        feeds = decoder_feeds(rng, name, *sizes)
        pairs = zip(original.run(None, feeds), result.run(None, feeds), strict=True)
        errors += [relative_error(new, old) for old, new in pairs]
    return float(np.max(errors))


def _time_ratios(name: str, sessions: list[Any]) -> Iterator[str]:
    for sizes in TIMED:
        feeds = decoder_feeds(np.random.default_rng(0), name, *sizes)
        runs = [partial(session.run, None, feeds) for session in sessions]
        old, new = least_cpu_times(runs, 10 if DECODERS[name][0] else 300)
        yield f"{new / old:.2f}"


def _size(path: Path) -> list[object]:
    nodes = count_nodes(onnx.load(path, load_external_data=False))
    return [nodes, f"{path.stat().st_size / 1e6:.1f}"]


def rows(name: str, target: Path) -> Iterator[list[object]]:
    source = model_path(name)
    original = timed_session(source)
    yield [name, "original", *_size(source), "", "", "", ""]
    for tool in TOOLS:
        try:
            verdict = in_fresh_process(_optimise, tool, source, target).result
            result = timed_session(target)
            figures = [f"{_largest_error(name, original, result):.0e}"]
            figures += _time_ratios(name, [original, result])
        except Exception as error:  # a peer may fail, or write a model that does not run
            yield [name, tool, f"fails: {type(error).__name__}", *[""] * 5]
        else:
            yield [name, f'{tool} ("{verdict}")' if verdict else tool, *_size(target), *figures]


def main(names: Iterable[str]) -> None:
    timed = [f"Time, {new} after {past}" for _, past, new in TIMED]
    columns = ["Model", "Tool", "Nodes", "MB", "Largest error", *timed]
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "result.onnx")
        print_table("Decoders", columns, (row for name in names for row in rows(name, target)))


if __name__ == "__main__":
    main(sys.argv[1:] or DECODERS)
