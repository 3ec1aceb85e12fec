"""How well `compare` and `diff` find planted faults, and the cost of blame.

onnxruntime decides whether a fault alters the outputs. A dropped node is not in the newer model, so
`compare` must name one of its readers.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

import workbench as wb
from workbench.engine.checks.blame import judge

from .measure import cpu_time, onnxruntime_outputs, print_table
from .models import feeds, model_path
from .planting import KINDS, Fault, generated, name_nodes, plant

_REAL_FAULTS = {"minilm": 50, "minilm_q8": 20, "resnet50": 15, "piper": 15, "distilgpt2_dynamo": 10}
_GENERATED_FAULTS = 150
_ALTERED = 1e-4  # of an output's largest entry


def _alters(expected: list[np.ndarray], actual: list[np.ndarray] | None) -> bool:
    return actual is None or any(
        a.shape != b.shape or not np.allclose(a, b, 0, _ALTERED * np.abs(a).max(), equal_nan=True)
        for a, b in zip(expected, actual, strict=True)
    )


def _diff_is_exact(found: Any, fault: Fault) -> bool:
    names = [{node.name for node in nodes} for nodes in (found.added, found.removed, found.changed)]
    if fault.kind == "node dropped":
        return names == [set(), {fault.original_name}, set()]
    return names == [set(), set(), fault.names]


def score(model: onnx.ModelProto, given: Mapping[str, Any], seeds: Iterable[int]) -> Counter[str]:
    """Plant a fault for each seed, the kinds in turn. Misses are told on stderr."""
    counts: Counter[str] = Counter()
    original, expected = wb.load(model), onnxruntime_outputs(model, given)
    assert expected is not None
    for seed in seeds:
        if (fault := plant(model, list(KINDS)[seed % len(KINDS)], seed)) is None:
            continue
        faulty = wb.load(fault.model)
        found = wb.diff(original, faulty)
        counts.update(planted=1, exact=int(_diff_is_exact(found, fault)))
        where = f"seed {seed}, {fault.kind} at {fault.original_name}, now {fault.names}"
        if not _diff_is_exact(found, fault):
            print(f"diff missed {where}: {found}", file=sys.stderr)
        if _alters(expected, onnxruntime_outputs(fault.model, given)):
            verdict = wb.compare(original, faulty, given)
            named = verdict.node is not None and verdict.node.name in fault.names
            counts.update(altering=1, caught=int(verdict.status == "differs"), named=int(named))
            if not named:
                print(f"compare missed {where}: {verdict}", file=sys.stderr)
    return counts


def score_generated(seeds: Iterable[int]) -> Counter[str]:
    given = {"x": np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)}
    return sum((score(generated(seed // 5), given, [seed]) for seed in seeds), Counter())


def _planted_rows() -> Iterator[list[object]]:
    def row(name: str, counts: Counter[str]) -> list[object]:
        def share(part: str, whole: str) -> str:
            return f"{counts[part]} ({counts[part] / max(counts[whole], 1):.1%})"

        found = share("caught", "altering"), share("named", "altering")
        return [name, counts["planted"], share("exact", "planted"), counts["altering"], *found]

    total = score_generated(range(_GENERATED_FAULTS))
    yield row("generated", total)
    for name, count in _REAL_FAULTS.items():
        counts = score(name_nodes(onnx.load(model_path(name))), feeds(name)[1], range(count))
        total += counts
        yield row(name, counts)
    yield row("all", total)


def _one_run(graph: wb.Graph, name: str) -> float:
    given = feeds(name)[0]
    return cpu_time(lambda: graph.run(given), 3)


def _blame_rows() -> Iterator[list[object]]:
    @wb.rule(lambda op, x: op.Erf(x))
    def broken(b: Any, x: Any) -> Any:
        """The first GELU is a little too flat."""
        b.require(not planted, "one fault is enough")
        planted.append(x)
        return b.Erf(x * 0.99)

    graph, default = wb.load(model_path("minilm")), wb.passes.default
    for where, passes in (("first", [broken, *default]), ("last", [*default, broken])):
        planted: list[object] = []
        history = wb.optimize(graph, passes, check=False)
        for title, given in (("128 tokens", feeds("minilm")[0]), ("seeded", None)):
            start = time.process_time()
            verdict = judge(graph, history.graph, history.steps, given)
            runs = (time.process_time() - start) / _one_run(graph, "minilm")
            yield [
                where,
                len(history.steps),
                title,
                verdict.step and verdict.step.name,
                f"{runs:.1f}",
            ]


def main() -> None:
    print_table(
        "Planted faults",
        ("model", "planted", "diff: that and no more", "alter outputs", "differs", "node named"),
        _planted_rows(),
    )
    print_table(
        "Verdict and blame on MiniLM",
        ("the broken pass comes", "steps", "inputs", "blamed", "cost, in runs of 128 tokens"),
        _blame_rows(),
    )


if __name__ == "__main__":
    main()
