"""The default pipeline's verdict with no inputs given, and its cost, on the real models."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence

import workbench as wb

from .measure import count_nodes, cpu_time, print_table
from .models import ALL_NAMES, NEWEST_OPSET, Feeds, feeds, model_path

_SECONDS, _RUNS = 10, 15  # a check may take the longer of these
_COLUMNS = ("model", "opset", "verdict", "nodes", "check, s", "one run, s", "check, in runs")


def rows(graph: wb.Graph, given: Feeds, newest: int = 24) -> Iterator[list[object]]:
    """At the graph's own opset and at `newest`. `given` is only for timing one run."""
    run = cpu_time(lambda: graph.run(given), 3)
    for opset in (None, newest):
        yield _row(graph, opset, run)


def _row(graph: wb.Graph, opset: int | None, run: float) -> list[object]:
    histories = []
    # The checked call comes first, so that warming the caches counts against the check.
    checked = cpu_time(lambda: histories.append(wb.optimize(graph, opset=opset)))
    check = checked - cpu_time(lambda: wb.optimize(graph, opset=opset, check=False))
    result, status = histories[0].graph, histories[0].verdict.status
    costs = f"{check:.1f}", f"{run:.3f}", f"{check / run:.0f}"
    within = "yes" if check <= max(_SECONDS, _RUNS * run) else "no"
    return [result.opset, status, count_nodes(result.to_onnx()), *costs, within]


def _model_rows(name: str) -> Iterator[list[object]]:
    for row in rows(wb.load(model_path(name)), feeds(name)[0], NEWEST_OPSET.get(name, 24)):
        yield [name, *row]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of: {', '.join(ALL_NAMES)}")
    names = parser.parse_args(arguments).models or ALL_NAMES
    if unknown := [name for name in names if name not in ALL_NAMES]:
        parser.error(f"there is no model {unknown[0]}; the models are {', '.join(ALL_NAMES)}")
    print_table(
        "The verdict on the default pipeline, in CPU time",
        (*_COLUMNS, f"within {_SECONDS} s or {_RUNS} runs"),
        (row for name in names for row in _model_rows(name)),
    )


if __name__ == "__main__":
    main()
