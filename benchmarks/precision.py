"""Float16 beside onnxconverter-common's search, and int8 rankings beside a sweep of onnxruntime."""

from __future__ import annotations

import argparse
import io
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx

import workbench as wb
from workbench.engine.checks.runs import Runner
from workbench.engine.sampling.sampler import Sample

from .measure import onnxruntime_outputs, print_table, time_limit
from .models import Feeds, decoder_feeds, feeds, model_path, sentence_feeds

TOLERANCE = 0.01
_PEERS_TOLERANCE = 0.02  # on T5 its trials stay at 0.0103, and at 0.01 it does not end
_TOP, _SECONDS = 5, 120

Quantiser = Callable[[Path, Path, Feeds, list[str]], None]


def relative_error(expected: Sequence[Any] | None, actual: Sequence[Any] | None) -> float:
    """Of the worst output."""
    if expected is None or actual is None:
        return np.inf
    pairs = zip(expected, actual, strict=True)
    errors = [np.linalg.norm(np.float64(b) - a) / np.linalg.norm(a) for a, b in pairs]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def rounded_outputs(model: onnx.ModelProto, given: Feeds) -> list[Any]:
    """onnxruntime runs each node alone, so that each result is truly rounded to its type."""
    graph = wb.load(model)
    trace = graph.trace(given, "onnxruntime")
    return [trace[value.name] for value in graph.outputs]


def _ours(model: onnx.ModelProto, given: Feeds) -> onnx.ModelProto:
    return wb.mixed_precision(model, given, tolerance=TOLERANCE).graph.to_onnx()


def _theirs(model: onnx.ModelProto, given: Feeds) -> onnx.ModelProto:
    from onnxconverter_common import auto_mixed_precision, float16

    convert = float16.convert_float_to_float16

    def mended(*arguments: Any, **options: Any) -> onnx.ModelProto:
        return _with_casts_as_declared(convert(*arguments, **options))

    def is_close(expected: Any, actual: Any) -> bool:
        return relative_error(expected, actual) <= _PEERS_TOLERANCE

    search = auto_mixed_precision.auto_convert_mixed_precision
    with redirect_stdout(io.StringIO()), patch.object(float16, convert.__name__, mended):
        return search(model, given, is_close, keep_io_types=True)


def _with_casts_as_declared(model: onnx.ModelProto) -> onnx.ModelProto:
    """The peer declares a model's own Casts as float16 but leaves their `to`, so nothing loads."""
    half = onnx.TensorProto.FLOAT16
    halved = {v.name for v in model.graph.value_info if v.type.tensor_type.elem_type == half}
    for node in model.graph.node:
        for attribute in node.attribute if node.op_type == "Cast" else ():
            if attribute.name == "to" and node.output[0] in halved:
                attribute.i = half
    return model


def float16_rows(model: onnx.ModelProto, seen: Feeds, unseen: Feeds) -> Iterator[list[object]]:
    expected = onnxruntime_outputs(model, unseen)
    for tool, convert in (("workbench", _ours), ("onnxconverter-common", _theirs)):
        start = time.perf_counter()
        try:
            with time_limit(_SECONDS):
                result = convert(model, seen)
        except Exception as error:
            why = f"over {_SECONDS} s" if isinstance(error, TimeoutError) else "fails"
            yield [tool, why, "", "", "", ""]
            continue
        seconds, nodes = time.perf_counter() - start, wb.load(result).nodes
        work = [node for node in nodes if node.op not in ("Cast", "Constant")]
        yield [
            tool,
            f"{relative_error(expected, rounded_outputs(result, unseen)):.2g}",
            f"{result.ByteSize() / model.ByteSize():.3f}",
            sum(node.output.dtype == np.float32 for node in work),
            sum(node.op == "Cast" for node in nodes),
            f"{seconds:.0f}",
        ]


def _float16_cases() -> Iterator[tuple[str, str, Sequence[Feeds]]]:
    yield "flan_t5_enc", "random ids", feeds("flan_t5_enc")
    yield "flan_t5_enc", "sentences", sentence_feeds("flan_t5_enc")
    yield "minilm", "sentences", sentence_feeds("minilm")
    for name in ("llama", "llama_dynamo"):
        late = decoder_feeds(np.random.default_rng(1), name, 1, 5000, 8)
        yield name, "position 9, then 5,000", (feeds(name)[0], late)
    yield "resnet50", "noise", feeds("resnet50")
    yield "ocr_rec", "noise", feeds("ocr_rec")


def _dynamic(source: Path, target: Path, _: Feeds, excluded: list[str]) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # With signed weights, onnxruntime's products saturate on an x86 CPU that lacks VNNI.
    quantize_dynamic(source, target, weight_type=QuantType.QUInt8, nodes_to_exclude=excluded)


def static(*ops: str) -> Quantiser:
    def quantise(source: Path, target: Path, given: Feeds, excluded: list[str]) -> None:
        from onnxruntime.quantization import CalibrationDataReader, quantize_static

        class Reader(CalibrationDataReader):
            left = iter([given])

            def get_next(self) -> Feeds | None:
                return next(self.left, None)

        options = {"op_types_to_quantize": list(ops), "nodes_to_exclude": excluded}
        quantize_static(source, target, Reader(), **options)

    return quantise


def _weight_only(source: Path, target: Path, _: Feeds, excluded: list[str]) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, nodes_to_exclude=excluded)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def sweep_row(source: Path, quantise: Quantiser, given: Feeds) -> list[object]:
    """The sweep quantises anew with each layer excluded, and runs that in onnxruntime."""
    expected = onnxruntime_outputs(onnx.load(source), given)
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "quantised.onnx")
        quantise(source, target, given, [])
        start = time.perf_counter()
        rows = wb.sensitivity(source, target, given)
        ours, theirs = time.perf_counter() - start, 0.0
        swept, on_ours = {}, {}
        for row in rows:
            start = time.perf_counter()
            quantise(source, target, given, rows.names([row]))
            swept[row] = relative_error(expected, onnxruntime_outputs(onnx.load(target), given))
            theirs += time.perf_counter() - start
            on_ours[row] = relative_error(expected, _on_our_executor(target, given))
    return [
        len(rows),
        f"{rows.relative_error:.2g}",
        _agreement(rows, swept),
        _agreement(rows, on_ours),
        f"{ours:.1f}",
        f"{ours / theirs:.2f}",
    ]


def _on_our_executor(path: Path, given: Feeds) -> list[Any]:
    """As a check runs it, where onnxruntime stands in for the kernels that we lack."""
    return Runner(wb.load(path)).run(Sample(given, "")).outputs


def _agreement(rows: Any, swept: dict[Any, float]) -> str:
    """How many of the top five are shared, and the largest gap as a share of the whole error."""
    top = sorted(swept, key=swept.__getitem__)[:_TOP]
    gap = max(abs(error - row.relative_error) for row, error in swept.items())
    return f"{len(set(top) & set(rows[:_TOP]))} of {len(top)}, {gap / rows.relative_error:.1%}"


def _sweep_cases() -> Iterator[tuple[str, str, Quantiser, Feeds]]:
    sentences = sentence_feeds("minilm")[0]
    yield "llama_dynamo", "dynamic", _dynamic, feeds("llama_dynamo")[1]
    yield "llama", "static QDQ", static("MatMul", "Mul", "Sigmoid"), feeds("llama")[1]
    yield "minilm", "dynamic", _dynamic, sentences
    yield "minilm", "static QDQ", static("MatMul"), sentences
    yield "minilm", "4-bit weights", _weight_only, sentences
    yield "resnet50", "static QDQ", static("Conv"), feeds("resnet50")[0]


def _mending_rows() -> Iterator[list[object]]:
    original, sets = onnx.load(model_path("minilm")), sentence_feeds("minilm")
    for seen, unseen in (sets, sets[::-1]):
        rows = wb.sensitivity(original, model_path("minilm_q8"), seen)
        mended = rows.restore(2).to_onnx()
        runs = ([onnxruntime_outputs(m, x) for m in (original, mended)] for x in (seen, unseen))
        errors = (
            f"{error:.2f}" for error in (rows.relative_error, *(relative_error(*r) for r in runs))
        )
        yield [", ".join(rows.names(2)), *errors, f"{mended.ByteSize() / 1e6:.1f}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("--only", choices=("float16", "int8"))
    only = parser.parse_args(arguments).only
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if only != "int8":
        print_table(
            f"Float16 within {TOLERANCE}, judged on unseen inputs with rounding at each node",
            ("model", "inputs", "tool", "error", "size", "float32 nodes", "Casts", "s"),
            (
                [name, inputs, *row]
                for name, inputs, (seen, unseen) in _float16_cases()
                for row in float16_rows(onnx.load(model_path(name)), seen, unseen)
            ),
        )
    if only != "float16":
        mending = ("the two layers", "error", "restored", "on other sentences", "MB")
        print_table("Mending minilm_q8, for two sets of sentences", mending, _mending_rows())
        columns = ("layers", "error", "in onnxruntime", "on our executor", "s", "time / sweep's")
        print_table(
            "Rankings beside a sweep with nodes_to_exclude",
            ("model", "quantised", *columns),
            ([n, kind, *sweep_row(model_path(n), q, x)] for n, kind, q, x in _sweep_cases()),
        )


if __name__ == "__main__":
    main()
