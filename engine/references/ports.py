"""Which argument feeds which input of a graph, and which result stands for which output."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..checks.accuracy import output_error
from ..executor.plan import describe
from ..ir.graph import Graph, Value, own_values
from ..ir.metadata import read_entry
from ..ir.types import has_shape_of, is_float
from ..support.errors import WorkbenchError, listed
from .nesting import Path, is_array, path_text

_NAME_IN_PYTHON = "pkg.torch.onnx.original_node_name"
_NUMBERED = re.compile(r"onnx::\w+_(\d+)")  # TorchScript's name for the argument at that place


def pair_inputs(graph: Graph, arguments: Mapping[Path, Any]) -> dict[Path, Value]:
    """By name, and then in order. An exporter drops the arguments that it did not see used."""
    named, paths = _by_name(list(arguments)), list(arguments)
    paired: dict[Path, Value] = {}
    for value in graph.inputs:
        names = value.name, read_entry(value.info, _NAME_IN_PYTHON) if value.info else None
        found = [named[name] for name in names if name and name in named]
        if numbered := _NUMBERED.fullmatch(value.name):
            found += (p for p in paths[int(numbered[1]) :][:1] if _fit(arguments[p], value))
        if free := [path for path in found if path not in paired]:
            paired[free[0]] = value
    for value in [v for v in graph.inputs if v not in paired.values() and v.default is None]:
        fits = {path: _fit(arguments[path], value) for path in paths if path not in paired}
        if not any(fits.values()):
            given = listed(
                (f"{path_text(p)} ({describe(np.asarray(arguments[p]))})" for p in paths), 8
            )
            raise WorkbenchError(
                f"The graph takes {value!r}, and none of the inputs is left for it: {given}."
            )
        paired[max(fits, key=fits.__getitem__)] = value
    return paired


def pair_outputs(
    graph: Graph, results: Mapping[Path, Any], run: Callable[[], Sequence[Any]]
) -> dict[Path, Value]:
    """By name, or in order if there are as many. Otherwise by content, for which it may `run`."""
    values = {value.name: value for value in (*own_values(graph), *graph.outputs)}
    arrays = [path for path, result in results.items() if is_array(result)]
    paths = list(results) if len(arrays) < len(graph.outputs) else arrays
    named = {path: values[name] for name, path in _by_name(paths).items() if name in values}
    is_all_named = len(named) == len(paths) and all(len(path) == 1 for path in paths)
    paired = {path: v for path, v in named.items() if is_all_named or v in graph.outputs}
    paths = [path for path in paths if path not in paired]
    outputs = [value for value in graph.outputs if value not in paired.values()]
    if len(paths) == len(outputs) or not (paths and outputs):
        return paired | dict(zip(paths, outputs, strict=False))
    actual = dict(zip(graph.outputs, run(), strict=True))
    distances = {(p, v): _distance(results[p], actual[v]) for v in outputs for p in paths}
    for path, value in sorted(distances, key=distances.__getitem__):
        if distances[path, value][0] < 2 and path not in paired and value not in paired.values():
            paired[path] = value
    return paired


def _by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """A leaf goes by its whole path and, if no other has it, by its last key."""
    counts = Counter(path[-1] for path in paths if path)
    named = {p[-1]: p for p in paths if p and isinstance(p[-1], str) and counts[p[-1]] == 1}
    worded = [path for path in paths if path and isinstance(path[0], str)]
    return named | {joint.join(map(str, path)): path for path in worded for joint in "._"}


def _fit(leaf: Any, value: Value) -> int:
    """0 for what cannot be meant, and the more the better."""
    array = np.asarray(leaf)
    if value.rank not in (None, array.ndim):
        return 0
    is_kin = is_float(array.dtype) == is_float(value.dtype)
    is_kin = is_kin and (array.dtype == bool) == (value.dtype == bool)
    return 1 + 2 * is_kin + has_shape_of(array, value.type)


def _distance(result: Any, actual: Any) -> tuple[int, float]:
    """First 0 for the same shape, 1 for the same rank and 2 for unrelated; then the error."""
    result = np.asarray(result)
    if not isinstance(actual, np.ndarray) or is_float(result.dtype) != is_float(actual.dtype):
        return 2, 0.0
    unlike = (result.shape != actual.shape) + (result.ndim != actual.ndim)
    return unlike, output_error(result, actual)
