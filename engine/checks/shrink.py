"""Cutting a failing graph down to the few nodes that make it fail."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..executor.allowance import Allowance
from ..files.loading import Source, load
from ..ir.graph import Graph, Node, Value, all_nodes, rewired, working_nodes
from ..ir.tensor import Tensor
from ..ir.types import Type, with_symbols
from ..sampling.sampler import Inputs, Sampler, given_feeds
from ..shapes.infer import retype_graph
from ..support.errors import WorkbenchError, quote, raised
from ..support.names import Names
from ..support.progress import report
from .history import History
from .regions import cut, free_values
from .runs import Runner
from .verdict import Verdict

_BYPASSED_NODES = 64  # in a larger remainder, trying to bypass each node would take too long


def shrink(graph: Source, fails: Callable[[Graph], Any], inputs: Inputs = None) -> Graph:
    """The smallest part of `graph` found for which `fails` is still true.

    `fails` may also return a Verdict or a History, which fail by differing. A part for which it
    raises an error does not fail. The result's inputs hold, as defaults, the values that reached
    them in a run of the whole graph on `inputs` or a seeded sample: it runs without feeds.

    >>> b = wb.Builder()
    >>> g = b.build(b.Sqrt(b.Neg(b.Abs(b.input("x", [4])))))
    >>> def makes_nan(part):
    ...     return any(np.isnan(y).any() for y in part.run().values())
    >>> wb.shrink(g, makes_nan).ops
    ['Sqrt']
    """
    if not callable(fails):
        raise WorkbenchError(f"`fails` is a function of a graph, not {quote(fails)}.")
    return _Shrinker(load(graph), fails, inputs).shrunk()


class _Part(NamedTuple):
    nodes: Sequence[Node]
    defaults: bool = True  # its inputs hold the recorded values
    fixed_sizes: bool = False  # and have their very shapes


class _Shrinker:
    def __init__(self, graph: Graph, fails: Callable[[Graph], Any], inputs: Inputs) -> None:
        self.graph, self.fails = graph, fails
        self.recorded = _record(graph, given_feeds(graph, inputs))
        self.error: Exception | None = None

    def shrunk(self) -> Graph:
        nodes = working_nodes(self.graph)
        starts = _Part(nodes), _Part(nodes, defaults=False)
        part = next((start for start in starts if self._part_fails(start)), None)
        if part is None:
            if self._graph_fails(self.graph):
                return self.graph
            cause = self.error and raised(self.error)
            why = f"`fails` raised {cause}" if cause else "`fails` is false for the whole graph."
            raise WorkbenchError(f"There is nothing to shrink: {why}") from self.error
        while True:
            part = self._without_chunks(part)
            smaller = next(filter(self._part_fails, _simpler(part)), None)
            if smaller is None:
                break
            part = smaller
        fixed = part._replace(fixed_sizes=True)
        return self._build(fixed if self._part_fails(fixed) else part)

    def _without_chunks(self, part: _Part) -> _Part:
        """Delta debugging: leave out halves, then quarters, and at last single nodes."""
        size = len(part.nodes)
        while size > 1 and len(part.nodes) > 1:
            size, end = -(-min(size, len(part.nodes)) // 2), len(part.nodes)
            while end > 0:
                report(f"Shrinking: {len(part.nodes):,} nodes left")
                start = max(end - size, 0)
                rest = part._replace(nodes=[*part.nodes[:start], *part.nodes[end:]])
                if rest.nodes and self._part_fails(rest):
                    part = rest
                end = start
        return part

    def _part_fails(self, part: _Part) -> bool:
        graph = self._build(part)
        if not all(value.type.is_known for value in graph.inputs):
            return False
        # A part that is not valid ONNX would fail for a reason of our own making.
        return (not graph.problems or bool(self.graph.problems)) and self._graph_fails(graph)

    def _graph_fails(self, graph: Graph) -> bool:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # `optimize` would warn of each part that differs
                result = self.fails(graph)
        except Exception as error:
            self.error = error
            return False
        result = result.verdict if isinstance(result, History) else result
        return result.status == "differs" if isinstance(result, Verdict) else bool(result)

    def _build(self, part: _Part) -> Graph:
        read = {value for node in part.nodes for value in node.reads}
        made = dict.fromkeys(value for node in part.nodes for value in node.outputs if value)
        outputs = [value for value in self.graph.outputs if value in made]
        kept = read.union(outputs)
        outputs += [value for value in made if value not in kept]
        names = Names(value.name for value in made)
        free = [value for value in free_values(part.nodes) if not value.is_constant]
        inputs = {value: self._input(value, names.fresh(value.name), part) for value in free}
        graph = cut(self.graph, part.nodes, inputs, outputs)
        # What was known of the inputs' contents and sizes no longer holds.
        graph = retype_graph(graph, {value: value for value in graph.inputs}, graph.header)
        return _without_unused_functions(_with_ranks(graph, self.recorded))

    def _input(self, value: Value, name: str, part: _Part) -> Value:
        type_, seen = value.type._replace(data=None), self.recorded.get(value.id)
        if seen is None:
            return Value(name, type_, default=value.default)
        if part.fixed_sizes or type_.dims is None or not type_.element:
            type_ = Type(seen.proto.data_type, seen.shape)
        return Value(name, type_, default=seen if part.defaults else value.default)


def _record(graph: Graph, given: Sequence[Mapping[str, Any]]) -> dict[int, Tensor]:
    """Each tensor of one run by value id, as far as the run gets; in a loop, the first."""
    sampler, recorded = Sampler(graph), {}
    allowance = Allowance([graph], 1, given)
    with contextlib.suppress(WorkbenchError), np.errstate(all="ignore"), allowance.in_force():
        sample = next(sampler.given(given) if given else sampler.ordinary())
        fed = [(value, sample.feeds.get(value.name)) for value in graph.inputs]
        for value, result in itertools.chain(fed, Runner(graph).values(sample)):
            if isinstance(result, np.ndarray) and value.id not in recorded:
                recorded[value.id] = Tensor.from_array(result)
    return recorded


def _simpler(part: _Part) -> Iterator[_Part]:
    """The part with one node exchanged for one of its bodies, or bypassed."""
    nodes = part.nodes
    for index, node in enumerate(nodes):
        for body in node.bodies.values():
            if inner := working_nodes(body):
                yield part._replace(nodes=[*nodes[:index], *inner, *nodes[index + 1 :]])
    for node in nodes if 1 < len(nodes) <= _BYPASSED_NODES else ():
        for value in node.inputs if len(node.outputs) == 1 else ():
            if value and (value.dtype, value.shape) == (node.output.dtype, node.output.shape):
                others = (other for other in nodes if other is not node)
                yield part._replace(nodes=[rewired(n, {node.output: value}) for n in others])


def _with_ranks(graph: Graph, recorded: Mapping[int, Tensor]) -> Graph:
    """ONNX's checker wants each output's type and rank, which inference may not have found."""
    swaps = {}
    for value in graph.outputs:
        seen = recorded.get(value.id)
        if seen is not None and (value.dims is None or not value.type.element):
            type_ = with_symbols(Type(seen.proto.data_type, (None,) * len(seen.shape)))
            swaps[value] = replace(value, type=type_, info=None)
    nodes = tuple(rewired(node, swaps) for node in graph.nodes) if swaps else graph.nodes
    return replace(graph, nodes=nodes, outputs=tuple(swaps.get(v, v) for v in graph.outputs))


def _without_unused_functions(graph: Graph) -> Graph:
    header = graph.header
    if any(node.function_key in header.functions for node in all_nodes(graph)):
        return graph
    return replace(graph, header=replace(header, functions={})) if header.functions else graph
