"""The default pipeline's verdict with no inputs given, and its cost, on every real model.

python -m benchmarks.verdicts [MODEL ...]
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import workbench as wb

from .measure import cpu_time, print_table
from .models import ALL_NAMES, feeds, model_path

_NEWEST = {"piper": 21}  # onnxruntime lacks its random ops from opset 22 on


def _row(graph: wb.Graph, opset: int | None, run: float) -> list[object]:
    histories = []
    # The checked call comes first, so that warming the caches counts against the check.
    checked = cpu_time(lambda: histories.append(wb.optimize(graph, opset=opset)))
    check = checked - cpu_time(lambda: wb.optimize(graph, opset=opset, check=False))
    result, status = histories[0].graph, histories[0].verdict.status
    costs = f"{check:.1f}", f"{run:.3f}", f"{check / run:.0f}"
    return [result.opset, len(result.nodes), status, *costs]


def _rows(name: str) -> Iterator[list[object]]:
    graph, given = wb.load(model_path(name)), feeds(name)[0]
    run = cpu_time(lambda: graph.run(given), 3)
    for opset in (None, _NEWEST.get(name, 24)):
        yield [name, *_row(graph, opset, run)]


def main() -> None:
    names = sys.argv[1:] or ALL_NAMES
    if not set(names) <= set(ALL_NAMES):
        sys.exit(f"The models are: {', '.join(ALL_NAMES)}")
    print_table(
        "The verdict on the default pipeline, in CPU time",
        ("model", "opset", "nodes left", "verdict", "check, s", "one run, s", "check, in runs"),
        (row for name in names for row in _rows(name)),
    )


if __name__ == "__main__":
    main()
