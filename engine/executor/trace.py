"""A run that remembers: every value, each node's time, and each iteration of a loop."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir.graph import TRACE_MEMORY, Graph, Node, Value
from ..support.display import Drawn
from ..support.errors import WorkbenchError, plural, quote, suggest
from ..support.progress import checkpoint
from .feeds import Feeds, check_feeds, map_arrays, read_only, require
from .plan import NodeError, Plan, Ran, Task, Values, numpy_settings, schedule, walk_steps
from .running import choose_binder, make_context, values_by_name
from .stats import Stats, summarise


class Event(NamedTuple):
    """One run of one node."""

    number: int  # its place in `Trace.events`
    node: Node
    iteration: tuple[int, ...]  # of each loop around it, outermost first
    seconds: float  # a node with bodies counts their time
    stats: tuple[Stats | None, ...]  # for each output; None for one that is left out

    @property
    def finite(self) -> bool:
        return all(stats is None or stats.finite for stats in self.stats)


class NotComputed(WorkbenchError, KeyError):
    """A KeyError, as a Mapping must raise, that reads as a sentence."""

    __str__ = WorkbenchError.__str__


class Trace(Mapping[str, Any], Drawn):
    """The values of a run by name, read-only. It shows as a table.

    trace[name]              a value; a Value does as the key too. In a loop, its latest iteration
    trace[name, 2]           its third run, for a value in a loop; trace.iterations(name) gives all.
                             So too for an input of the loop's body: a carried or a sliced value
    trace.stats(name)        its `Stats`: min, max, mean, nans, infinities, magnitude, type
    trace.events             an `Event` for each run of each node so far, Constants apart;
                             a node with bodies comes after the nodes in them
    trace.outputs_of(event)  what that run gave, one entry for each of the node's outputs
    trace.seconds            each node's total time, by Node
    trace.first_nonfinite    the first event that gave a NaN or an infinity, or None
    trace.first_nan          the first that gave a NaN (attention masks hold infinities by design)
    trace.step()             run one more node, inside bodies too: its event, or None at the end
    trace.resume()           run to the end or, with stop_at_nan=True, to the next NaN or infinity
    trace.done, trace.error  whether it has ended; why, if a node failed (`.node` is that node)

    Iterating gives the names of the inputs and of the values computed so far. Weights can be looked
    up, but are not listed. Values beyond `memory` bytes are dropped, oldest first, and computed
    again on demand, so reading them in order costs at most one more run.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        graph: Graph,
        feeds: Feeds | None = None,
        backend: str = "numpy",
        *,
        seed: int | None = None,
        max_iterations: int | None = None,
        providers: Sequence[Any] | None = None,
        memory: int = TRACE_MEMORY,
    ) -> None:
        """A trace that has not yet taken a step."""
        if not isinstance(memory, int | float) or not memory >= 0:
            raise WorkbenchError(f"memory is a number of bytes, not {quote(memory)}.")
        self.graph = graph
        self.events: list[Event] = []
        self.seconds: dict[Node, float] = {}
        self.first_nonfinite: Event | None = None
        self.first_nan: Event | None = None
        self.error: NodeError | None = None
        self.done = False
        made = [value for node in graph.nodes for value in node.outputs]
        plan = Plan(graph, graph.header, choose_binder(backend, providers), [*made, *graph.outputs])
        self._tasks = [task for task, _ in plan.steps]
        self._context = make_context(seed, max_iterations)
        # Copies, since a value may be computed again after the caller has changed a feed.
        fed = check_feeds(graph, feeds)
        self._feeds = {v: read_only(map_arrays(x, np.ndarray.copy)) for v, x in fed.items()}
        require(plan.needed_inputs, self._feeds)
        self._named = {v.name: v for v in graph.inputs if v in self._feeds or v.default}
        self._runs: dict[Value, list[Event]] = {}
        self._entered: dict[Value, int] = {}  # an input of a body: its place in `_kept`
        self._top: list[int] = []  # for each event, the task of the top level that it is part of
        self._ends: list[int] = []  # for each finished task, its own event
        self._maker = {v: i for i, task in enumerate(self._tasks) for v in task.node.outputs if v}
        self._memory = _Memory(memory)
        self._walk: Iterator[Ran] | None = None
        self._replay: tuple[int, Iterator[Ran]] | None = None  # paused before this event

    def step(self) -> Event | None:
        """Run one more node. None once the run has ended or failed."""
        if self.done:
            return None
        checkpoint()
        # An interrupted walk cannot go on, so it is put back only once it has taken its step.
        walk, self._walk = self._walk, None
        with numpy_settings():
            try:
                walk = walk or self._walk_from_last_event()
                event = self._record(next(walk))
            except (StopIteration, NodeError) as end:
                self.error = end if isinstance(end, NodeError) else None
                self.done = True
                return None
        self.done = len(self._ends) == len(self._tasks)
        self._walk = None if self.done else walk
        return event

    def resume(self, stop_at_nan: bool = False) -> Trace:
        """Run to the end or, if asked, to the next node that gives a NaN or an infinity."""
        while (event := self.step()) and not (stop_at_nan and not event.finite):
            pass
        return self

    def stats(self, key: Any) -> Stats:
        value, event = self._find(key)
        is_made = event is not None and value in event.node.outputs
        stats = event.stats[event.node.outputs.index(value)] if event and is_made else None
        with numpy_settings():
            return stats or summarise(self[key])

    def events_of(self, value: Value) -> Sequence[Event]:
        """Each run so far of the node that makes `value`, or that comes first in its body."""
        return self._runs.get(value, ())

    def iterations(self, key: Any) -> list[Any]:
        """What a value was each time that its node ran."""
        value, event = self._find(key)
        return [self[value, i] for i in range(len(self._runs[value]))] if event else [self[value]]

    def outputs_of(self, event: Event) -> Sequence[Any]:
        results = self._held(event)[: len(event.stats)]
        return [*map(read_only, results), *[None] * (len(event.stats) - len(results))]

    def _held(self, event: Event) -> Sequence[Any]:
        held = self._memory.get(event.number)
        if held is None:
            with numpy_settings():
                held = self._recompute(event.number)
        return held

    def __getitem__(self, key: Any) -> Any:
        value, event = self._find(key)
        if event is None:
            return Values(self._feeds)[value]
        if value in self._entered:
            return read_only(self._held(event)[self._entered[value]])
        return self.outputs_of(event)[event.node.outputs.index(value)]

    def __contains__(self, key: object) -> bool:
        return self.known_value(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._named))

    def __len__(self) -> int:
        return len(self._named)

    def __repr__(self) -> str:
        state = f"stopped: {self.error}" if self.error else "done" if self.done else "paused"
        return f"<Trace of {quote(self.graph.name)}: {plural(len(self.events), 'step')}, {state}>"

    def known_value(self, key: object) -> Value | None:
        """The value that a key stands for, if its contents are known by now."""
        if hasattr(key, "id") and not isinstance(key, Value):  # a handle: `build` may rename it
            key = next((v for v in self.graph.outputs if v.id == key.id), key)
        name = str(getattr(key, "name", key))
        named = (values_by_name(self.graph).get(name), self._named.get(name))
        for value in filter(None, [key] if isinstance(key, Value) else named):
            if value in self._runs or value in self._feeds or value.tensor or value.default:
                return value
        return None

    def _find(self, key: Any) -> tuple[Value, Event | None]:
        key, run = key if isinstance(key, tuple) and len(key) == 2 else (key, -1)
        value, name = self.known_value(key), str(getattr(key, "name", key))
        if value is None:
            if name in values_by_name(self.graph):
                why = self.error or "The trace has not reached it."
                raise NotComputed(f"The value {quote(name)} was not computed. {why}")
            raise NotComputed(f"The trace has no value {quote(name)}.{suggest(name, self._named)}")
        runs = self._runs.get(value)
        if runs and not (isinstance(run, int | np.integer) and -len(runs) <= run < len(runs)):
            raise NotComputed(f"{quote(name)} was computed {plural(len(runs), 'time')}.")
        return value, runs[run] if runs else None

    def _record(self, ran: Ran) -> Event:
        node, results = ran.node, iter(ran.results)
        stats = tuple(
            summarise(x) if value else None for value in node.outputs for x in [next(results, None)]
        )
        event = Event(len(self.events), node, ran.iteration, ran.seconds, stats)
        self._memory.put(event.number, _kept(ran))
        self._top.append(len(self._ends))
        self.events.append(event)
        if node is self._tasks[len(self._ends)].node:
            self._ends.append(event.number)
        self.seconds[node] = self.seconds.get(node, 0.0) + ran.seconds
        for value in filter(None, node.outputs):
            self._runs.setdefault(value, []).append(event)
            self._named[value.name] = value
        for place, (value, _) in enumerate(ran.entered_with, len(node.outputs)):
            self._runs.setdefault(value, []).append(event)
            self._entered[value] = place
        if not event.finite:
            self.first_nonfinite = self.first_nonfinite or event
            if any(entry and entry.nans for entry in stats):
                self.first_nan = self.first_nan or event
        return event

    def _walk_from_last_event(self) -> Iterator[Ran]:
        top = len(self._ends)
        walk = self._walk_tasks(self._tasks[top:])
        for _ in range(self._first_event(top), len(self.events)):
            next(walk)
        return walk

    def _first_event(self, top: int) -> int:
        return self._ends[top - 1] + 1 if top else 0

    def _walk_tasks(self, tasks: Sequence[Task]) -> Iterator[Ran]:
        """A walk of consecutive tasks, from what the tasks before them made."""
        made = {value for task in tasks for value in task.node.outputs}
        read = [value for task in tasks for value in task.node.reads if value not in made]
        return walk_steps(schedule(tasks, ()), self._restore(read), self._context)

    def _restore(self, wanted: Sequence[Value]) -> Values:
        """These values of the top level, computed from the nearest ones still in memory."""
        values, missing = Values(self._feeds), set()
        pending = list(wanted)
        while pending:
            top = self._maker.get(pending.pop())
            if top is None or top in missing:
                continue
            node, results = self._tasks[top].node, self._memory.get(self._ends[top])
            if results is None:
                missing.add(top)
                pending.extend(node.reads)
            else:
                values.store(node, results)
        order = sorted(missing)
        steps = schedule([self._tasks[top] for top in order], wanted)
        for top, (task, dead) in zip(order, steps, strict=True):
            checkpoint()
            results = task.run(values, self._context, dead)
            values.store(task.node, results)
            self._memory.put(self._ends[top], results)
        return values

    def _recompute(self, number: int) -> Sequence[Any]:
        """Run the event's task again. Inside a loop, go on from the last replay if we can."""
        top, replay, self._replay = self._top[number], self._replay, None
        if replay is None or not self._first_event(top) <= replay[0] <= number:
            replay = self._first_event(top), self._walk_tasks(self._tasks[top : top + 1])
        start, walk = replay
        for replayed in range(start, number + 1):
            results = _kept(next(walk))
            self._memory.put(replayed, results)
        if self.events[number].node is not self._tasks[top].node:
            self._replay = number + 1, walk
        return results


def _kept(ran: Ran) -> Sequence[Any]:
    """A run's results, followed by the inputs of any bodies that it starts."""
    if not ran.entered_with:
        return ran.results
    left_out = [None] * (len(ran.node.outputs) - len(ran.results))
    return [*ran.results, *left_out, *(held for _, held in ran.entered_with)]


class _Memory:
    """The results of the events used most recently, within a budget of bytes."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.used = 0
        self.results: OrderedDict[int, Sequence[Any]] = OrderedDict()
        self.holders: dict[int, int] = {}  # by block of memory: views of one block count once

    def get(self, number: int) -> Sequence[Any] | None:
        if number in self.results:
            self.results.move_to_end(number)
        return self.results.get(number)

    def put(self, number: int, results: Sequence[Any]) -> None:
        if number not in self.results:
            self.results[number] = results
            self._count(results, 1)
        while self.used > self.budget and len(self.results) > 1:
            self._count(self.results.popitem(last=False)[1], -1)

    def _count(self, values: Sequence[Any], change: int) -> None:
        for x in values:
            if isinstance(x, list):
                self._count(x, change)
            elif isinstance(x, np.ndarray):
                block = x.base if isinstance(x.base, np.ndarray) else x
                before = self.holders.pop(id(block), 0)
                if before + change:
                    self.holders[id(block)] = before + change
                if not (before and before + change):
                    self.used += change * max(block.nbytes, sys.getsizeof(block))
