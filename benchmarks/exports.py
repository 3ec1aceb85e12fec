"""`compare` against PyTorch modules, beside PyTorch's own `verify_onnx_program`."""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.onnx._internal.exporter._verification import verify_onnx_program

import workbench as wb

from .export_faults import Case, cases
from .measure import print_table, time_limit
from .models import DECODERS, EXPORTED, feeds, model_path, torch_arguments, torch_module

_FAULTS, _SECONDS = 40, 120
_NOTICED = 1e-3  # the largest difference from which the peer's figures count as an alarm
_COLUMNS = (
    "planted",
    '"differs"',
    "module named",
    "cause named",
    "module, once optimised",
    "with dynamo",
    "peer notices",
)


def peer_notices(program: Any, args: tuple[Any, ...]) -> bool:
    """It has only the user's inputs, and compares with the program that was captured."""
    try:
        with time_limit(_SECONDS):
            return any(info.max_abs_diff > _NOTICED for info in verify_onnx_program(program, args))
    except TimeoutError:
        return False
    except Exception:  # it refuses inputs of another size than a frozen one
        return True


def fault_rows(planted: Iterable[Case], misses: list[str]) -> Iterator[list[object]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in planted:
        verdict = wb.compare(case.model, case.exported, case.inputs)
        optimised = wb.optimize(case.exported, check=False).graph
        marks = (
            True,
            verdict.status == "differs",
            verdict.module == case.module,
            verdict.cause == case.cause,
            wb.compare(case.model, optimised, case.inputs).module == case.module,
            case.program is not None,
            case.program is not None and peer_notices(case.program, case.inputs),
        )
        counts[case.cause].update(name for name, mark in zip(_COLUMNS, marks, strict=True) if mark)
        if not all(marks[:5]):
            lacks = (name for name, mark in zip(_COLUMNS, marks[:5], strict=False) if not mark)
            misses.append(f"{case.title} ({'; '.join(lacks)}): {verdict}")
    for cause, count in (*sorted(counts.items()), ("all", sum(counts.values(), Counter()))):
        yield [cause, *(count[name] for name in _COLUMNS)]


def clean_rows(names: Iterable[str]) -> Iterator[list[object]]:
    for name in names:
        path, module = model_path(name), torch_module(name)
        start = time.perf_counter()
        verdict = wb.compare(module, path, torch_arguments(name, feeds(name)[0]))
        seconds = time.perf_counter() - start
        status = verdict.status + ", with a caution" * bool(verdict.caution)
        yield [name, status, f"{verdict.relative_error or 0:.1g}", f"{seconds:.0f}"]


_TOOLS = {
    "compare": lambda module, program, args: wb.compare(module, program.model_proto, args),
    "verify_onnx_program, outputs": lambda _, program, args: verify_onnx_program(program, args),
    "verify_onnx_program, inner values": lambda _, program, args: verify_onnx_program(
        program, args, compare_intermediates=True
    ),
}


def _time_tool(name: str, tool: str, pipe: Connection) -> None:
    """Each gets an export by dynamo, since the peer takes no other."""
    module, args = torch_module(name), torch_arguments(name, feeds(name)[1])
    free = ((dict.fromkeys((0, 1), torch.export.Dim.AUTO),) * len(args),)
    with torch.no_grad():  # with gradients, the exporter fails on T5's attention
        program = torch.onnx.export(module, args, dynamic_shapes=free, verbose=False)
        pipe.send(start := time.perf_counter())
        _TOOLS[tool](module, program, args)
    pipe.send(time.perf_counter() - start)


def timing_rows(name: str) -> Iterator[list[object]]:
    """A process for each, since no signal stops the peer while it is inside onnxruntime."""
    context, times = multiprocessing.get_context("spawn"), []
    for tool in _TOOLS:
        ours, theirs = context.Pipe()
        process = context.Process(target=_time_tool, args=(name, tool, theirs))
        process.start()
        theirs.close()
        ours.recv()
        has_ended = ours.poll(_SECONDS)
        times.append(ours.recv() if has_ended else _SECONDS)
        process.kill()
        over = "over " * (not has_ended)
        yield [tool, f"{over}{times[-1]:.3g}", f"{over}{times[-1] / times[0]:.2g}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    parser.add_argument("--only", choices=("faults", "clean", "time"))
    parser.add_argument("--seed", type=int, default=0, help="plants the faults in other places")
    given = parser.parse_args(arguments)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if given.only in (None, "faults"):
        misses: list[str] = []
        rows = fault_rows(cases(_FAULTS, given.seed), misses)
        print_table("Planted export faults", ("cause", *_COLUMNS), rows)
        print(*(f"\nMissed: {miss}" for miss in misses))
    if given.only in (None, "clean"):
        columns = "model", "verdict", "relative error", "s"
        print_table("Clean exports", columns, clean_rows((*EXPORTED, *DECODERS)))
    if given.only in (None, "time"):
        print_table("flan_t5_enc", ("tool", "s", "time / ours"), timing_rows("flan_t5_enc"))


if __name__ == "__main__":
    main()
