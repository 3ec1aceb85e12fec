"""A graph against a Python function, and what that shares with a module."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..checks.compare import RUNS
from ..checks.runs import Runner
from ..checks.tolerance import is_inexact, widened
from ..checks.verdict import Verdict
from ..executor.allowance import Allowance
from ..ir.graph import Value
from ..sampling.sampler import GIVEN_ITERATIONS, Sample, Sampler
from ..shapes.constraints import separate_sizes
from ..support.errors import WorkbenchError, listed, raised
from .agreement import for_graph
from .arguments import Arguments, input_sets, ways_to_call
from .check import ReferenceCheck, Unsuited
from .nesting import Path, as_numpy, is_array, leaves, path_text
from .ports import pair_outputs
from .recorded import with_first_value
from .variations import Variations


class FunctionReference:
    """Calls a function with each sample."""

    title = "the function"

    def __init__(self, function: Callable[..., Any], runner: Runner) -> None:
        self._function, self._runner, self.graph = function, runner, runner.graph
        self._calls: list[Arguments] = []
        self._pairings: dict[tuple[Path, ...], dict[Path, Value]] = {}
        self.given: list[Sample] = []

    def accept(self, inputs: Any, signed: Callable[..., Any]) -> Variations:
        """Learn how to call it, from the user's `inputs` or else from seeded ones.

        `signed` has its parameters: for a module, that is its `forward`.
        """
        self.sampler = Sampler(separate_sizes(self.graph))
        sets = input_sets(inputs)
        for number, each in enumerate(sets or [{}]):
            self._calls.append(
                self._first_that_runs(ways_to_call(signed, each, self.graph), bool(sets))
            )
            title, given = ("your inputs", number) if sets else ("seeded inputs", None)
            self.given.append(Sample(self._calls[-1].feeds, title, 0, GIVEN_ITERATIONS, given))
        return Variations(self.sampler, self.given[0], self._calls[0].literals)

    @contextmanager
    def checking(self, tolerance: float | None) -> Iterator[ReferenceCheck]:
        given = [sample.feeds for sample in self.given if sample.given is not None]
        with np.errstate(all="ignore"), Allowance([self.graph], 4 * RUNS, given).in_force():
            yield ReferenceCheck(self, self._runner, tolerance, bool(given))

    def expected(self, sample: Sample) -> dict[Value, Any]:
        with self.refusing():
            result = self.call(self.arguments(sample), sample.feeds)
        return self.paired(result, sample)

    def arguments(self, sample: Sample) -> Arguments:
        return self._calls[sample.given or 0]

    def call(self, arguments: Arguments, feeds: Mapping[str, Any]) -> Any:
        args, kwargs = arguments.filled(feeds, _like)
        return self._function(*args, **kwargs)

    def paired(self, result: Any, sample: Sample) -> dict[Value, Any]:
        """A result by the graph's values. The first sample settles which is which."""
        results = self._results(result)
        if (paths := tuple(results)) not in self._pairings:
            fed = for_graph(sample, self.graph)
            self._pairings[paths] = pair_outputs(self.graph, results, lambda: self._outputs(fed))
        if not self._pairings[paths]:
            outputs = listed(map(repr, self.graph.outputs), 4)
            held = listed(
                (f"{path_text(p) or 'an array'} {np.shape(x)}" for p, x in results.items()), 4
            )
            raise Unsuited(f"{self.title} returns {held or 'no array'}, and the graph {outputs}.")
        pairs = self._pairings[paths].items()
        return {v: results[p] if v.type.container else np.asarray(results[p]) for p, v in pairs}

    def _results(self, result: Any) -> dict[Path, Any]:
        """A graph's sequence or map is one output, so it is not taken apart."""
        outputs = self.graph.outputs
        if not any(value.type.container for value in outputs):
            return {path: as_numpy(x) if is_array(x) else x for path, x in leaves(result)}
        if isinstance(result, Mapping) and any(value.name in result for value in outputs):
            return {(name,): _in_numpy(x) for name, x in result.items()}
        is_several = len(outputs) > 1 and isinstance(result, list | tuple)
        return {(i,): _in_numpy(x) for i, x in enumerate(result if is_several else [result])}

    def _outputs(self, sample: Sample) -> list[Any]:
        """Where the graph fails, arrays of the declared ranks and types stand in."""
        try:
            return self._runner.run(sample).outputs
        except WorkbenchError:
            return [np.zeros([0] * (v.rank or 0), v.dtype) for v in self.graph.outputs]

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Around the user's code, which may raise anything."""
        try:
            yield
        except Exception as error:
            raise Unsuited(f"{self.title} fails with {raised(error)}") from error

    def _first_that_runs(self, ways: list[Arguments], is_given: bool) -> Arguments:
        errors = []
        for arguments in ways:
            try:
                with self.refusing():
                    self.call(arguments, arguments.feeds)
            except Unsuited as error:
                errors.append(error)
            else:
                return arguments
        on, hint = ("your inputs", "") if is_given else ("seeded inputs", " Give it `inputs`.")
        first = errors[0]
        raise WorkbenchError(f"On {on}, {str(first).rstrip('.')}.{hint}") from first.__cause__


def compare_with_function(
    function: Callable[..., Any], runner: Runner, inputs: Any, tolerance: float | None
) -> Verdict:
    reference = FunctionReference(function, runner)
    variations = reference.accept(inputs, function)
    with reference.checking(tolerance) as check:
        check.run(reference.given)
        check.run(variations.usual())
        check.ask_onnxruntime()
        verdict = check.verdict(reference.sampler)
    if check.fault is None or set(check.fault.pairs) <= set(runner.graph.outputs):
        return verdict
    return with_first_value(verdict, check.fault, tolerance)


def _like(array: Any, own: Any) -> Any:
    """A function that was given PyTorch's tensors gets those."""
    if not hasattr(own, "new_tensor"):
        return np.array(array)
    return own.new_tensor(widened(array).reshape(array.shape) if is_inexact(array) else array)


def _in_numpy(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return list(map(_in_numpy, item))
    return as_numpy(item) if is_array(item) else item
