"""What a value held in the run, as of the place in it; or why there is nothing to show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ...engine.executor.randomness import count_streams
from ...engine.executor.trace import Event, Trace
from ...engine.ir.graph import Node, Value, all_nodes, count_ops, own_values
from .first_nan import run_as_of
from .run_state import RunState
from .view_state import Entered, ViewState


class Held(NamedTuple):
    contents: Any = None
    missing: str = ""  # why it is not known


class HeldValues:
    def __init__(self, view: ViewState, run: RunState) -> None:
        self._view, self._run = view, run
        self._inside = lru_cache(4)(_trace_of_call)

    def of(self, value: Value) -> Held:
        if value.tensor:
            return Held(value.tensor.array(keep=False))
        trace, number = self._run.trace, self._cursor
        if trace is None:
            advice = "Press Run, under the Run tab, to see its numbers."
            return Held(value.default.array(keep=False)) if value.default else Held(None, advice)
        # A call runs as one step, so the function is run again, on what the call was given.
        for entered in (entered for entered in self._view.trail if not entered.node.bodies):
            if why := _why_not_entered(trace, entered.node):
                return Held(None, why)
            trace, number = self._inside(entered, trace, number), math.inf
        if trace.known_value(value):
            return Held(trace[value, run_as_of(trace, value, number)])
        return Held(None, _why_missing(trace, value))

    def runs_of(self, value: Value) -> Sequence[Event]:
        """Each time that it was computed: more than once, in a loop."""
        return () if self._run.trace is None else self._run.trace.events_of(value)

    def reached(self, value: Value) -> int:
        """Which of those is the latest as of the cursor."""
        return 0 if self._run.trace is None else run_as_of(self._run.trace, value, self._cursor)

    def go_to_iteration(self, value_id: int, run: str) -> None:
        value = self._view.current(value_id)
        if isinstance(value, Value) and int(run) < len(runs := self.runs_of(value)):
            self._run.cursor = runs[int(run)]

    @property
    def _cursor(self) -> float:
        return math.inf if self._run.cursor is None else self._run.cursor.number


def _trace_of_call(entered: Entered, outer: Trace, number: float) -> Trace:
    feeds = {value: outer[value, run_as_of(outer, value, number)] for value in entered.graph.inputs}
    return Trace(entered.graph, feeds).resume()


def _why_not_entered(trace: Trace, call: Node) -> str:
    has_failed = trace.error is not None and all(map(trace.known_value, filter(None, call.inputs)))
    if call not in trace.seconds and not has_failed:
        return _why_missing(trace, call.output)
    if count_streams(call, trace.graph.header):
        return "The function draws random numbers, so its run cannot be repeated to look inside."
    return ""


def _why_missing(trace: Trace, value: Value) -> str:
    graph = trace.graph
    bodies = ((node, body) for node in all_nodes(graph) for body in node.bodies.values())
    host, body = next(((n, body) for n, body in bodies if value in own_values(body)), (None, graph))
    if value not in own_values(body):
        return "It is not in the latest graph, which is the one that runs."
    if trace.error or not trace.done:
        return "The run stopped before it." if trace.error else "The run has not reached it yet."
    if host is None or any(node in trace.seconds for node in body.nodes):
        return "Nothing needs it, so it was not computed."
    if not count_ops(body):
        return f"This body computes nothing. See the inputs and outputs of its {host.op_type}."
    return f"This {'branch' if host.op == 'If' else 'body'} did not run on these inputs."
