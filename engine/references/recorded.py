"""A graph against the arrays that another runtime recorded, by value name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..checks.accuracy import error_text, output_error
from ..checks.compare import RUNS
from ..checks.runs import Runner
from ..checks.twins import nodes_behind
from ..checks.verdict import Verdict
from ..executor.allowance import Allowance
from ..ir.graph import Graph, Value, is_constant, own_values
from ..ir.index import index_of
from ..sampling.sampler import GIVEN_ITERATIONS, Sample, given_feeds
from ..support.errors import WorkbenchError, listed, plural, quote, suggest
from .agreement import alike, for_graph
from .check import Fault, ReferenceCheck, in_order
from .nesting import as_numpy, is_array


@dataclass
class _Recording:
    values: dict[Value, Any]
    title = "the recording"

    def expected(self, sample: Sample) -> dict[Value, Any]:
        return self.values


def compare_with_recording(
    arrays: Mapping[Any, Any], runner: Runner, inputs: Any, tolerance: float | None
) -> Verdict:
    graph = runner.graph
    arrays = {getattr(key, "name", key): _array(key, x) for key, x in arrays.items()}
    sample = Sample(_feeds(graph, arrays, inputs), "your inputs", 0, GIVEN_ITERATIONS, given=0)
    values = _computed(graph, arrays)
    with np.errstate(all="ignore"), Allowance([graph], RUNS, [sample.feeds]).in_force():
        check = ReferenceCheck(
            _Recording(_reshaped(values, runner, sample)), runner, tolerance, True
        )
        check.run([sample])
        verdict = check.verdict()
        if check.fault is not None and check.fault.value is not None:
            verdict = with_first_value(verdict, check.fault, tolerance)
    return replace(verdict, notes=(*verdict.notes, *_coverage(graph, arrays, len(values))))


def with_first_value(verdict: Verdict, fault: Fault, tolerance: float | None) -> Verdict:
    """Name the node, from the inner values that the reference gave."""
    graph = fault.runner.graph
    producer = index_of(graph).producer
    made = ((producer(value), fault.pairs[value]) for value in in_order(graph, fault.pairs))
    errors = [(maker, output_error(*pair)) for maker, pair in made if maker]
    value, role = fault.value, "The first recorded value that differs is"
    if tolerance is not None and (own := _own_errors(fault)):
        value = max(own, key=own.__getitem__)
        role = f"The largest error of its own, {error_text(own[value])}, is in"
    if value is None or (node := producer(value)) is None:
        return verdict
    note = f"{role} {quote(value.name)}, from {node.label}."
    unseen = nodes_behind(graph, [value], set(fault.pairs))
    if count := sum(not is_constant(each) for each in unseen) - 1:
        note += f" The fault may also lie in the {plural(count, 'unrecorded node')} before it."
    return replace(
        verdict, node=node, notes=(note, *verdict.notes), measure=errors.copy, plotted=True
    )


def _own_errors(fault: Fault) -> dict[Value, float]:
    """Each value computed from the recorded ones before it, so that no error is handed on.

    Where every value rounds, as in float16, the first to differ says nothing.
    """
    graph, errors = fault.runner.graph, {}
    sample = for_graph(fault.sample, graph)
    usable = ((v, *pair) for v, pair in fault.pairs.items() if all(map(is_array, pair)))
    known = {v: was.astype(now.dtype) for v, was, now in usable if was.shape == now.shape}
    for value in in_order(graph, fault.pairs):
        maker = index_of(graph).producer(value)
        others = {v: x for v, x in known.items() if maker and v not in maker.outputs}
        with contextlib.suppress(WorkbenchError):
            (actual,) = fault.runner.run(sample, wanted=[value], known=others).outputs
            errors[value] = output_error(actual, alike(fault.pairs[value][0], actual))
    return errors


def _array(name: object, item: Any) -> Any:
    if isinstance(item, list) and all(map(is_array, item)):
        return list(map(as_numpy, item))
    with contextlib.suppress(ValueError):
        if item is not None and not isinstance(item, Mapping):
            return as_numpy(item)
    raise WorkbenchError(f"What was recorded for {quote(name)} is not an array.")


def _feeds(graph: Graph, arrays: Mapping[str, Any], inputs: Any) -> dict[str, Any]:
    """Seeded inputs cannot stand in for those that the other runtime had."""
    names = [value.name for value in graph.inputs]
    sets = given_feeds(graph, inputs)
    if len(sets) > 1:
        raise WorkbenchError("A recording is of one run, so it takes one set of inputs.")
    recorded = given_feeds(graph, {name: arrays[name] for name in names if name in arrays})
    given, held = (sets or [{}])[0], (recorded or [{}])[0]
    for name in given.keys() & held.keys():
        if output_error(given[name], held[name]) > 1e-2:  # a device may hold it in float16
            raise WorkbenchError(f"The recording's input {quote(name)} is not the one in `inputs`.")
    feeds = given | held
    if missing := [v.name for v in graph.inputs if v.name not in feeds and v.default is None]:
        raise WorkbenchError(
            f"The run that was recorded needs its inputs: give {listed(map(quote, missing), 8)} "
            "in `inputs`, or in the recording."
        )
    return feeds


def _computed(graph: Graph, arrays: Mapping[str, Any]) -> dict[Value, Any]:
    values = {value.name: value for node in graph.nodes for value in node.outputs if value}
    found = {values[name]: x for name, x in arrays.items() if name in values}
    if not found:
        strange = [name for name in arrays if all(v.name != name for v in graph.inputs)]
        hint = suggest(str(strange[0]), values) if strange else ""
        raise WorkbenchError(
            f"The recording names no value that the graph computes: it holds "
            f"{listed(map(quote, arrays), 4) or 'nothing'}.{hint}"
        )
    return found


def _reshaped(values: dict[Value, Any], runner: Runner, sample: Sample) -> dict[Value, Any]:
    """Devices dump flat buffers, and drop or add axes of size 1."""
    shaped = dict(values)
    odd = [v for v, x in values.items() if is_array(x) and x.ndim != v.rank]
    with contextlib.suppress(WorkbenchError):
        for value, actual in zip(odd, runner.run(sample, wanted=odd).outputs, strict=True):
            x = values[value]
            if is_array(actual) and x.squeeze().shape in ((actual.size,), actual.squeeze().shape):
                shaped[value] = x.reshape(actual.shape)
    return shaped


def _coverage(graph: Graph, arrays: Mapping[str, Any], count: int) -> Iterator[str]:
    yield f"The recording holds {plural(count, 'value')} that the graph computes."
    names = {value.name for value in own_values(graph)}
    if strange := [name for name in arrays if name not in names]:
        yield f"The graph has no value {listed(map(quote, strange), 4)}."
