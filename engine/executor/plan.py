"""The interpreter: a plan lists the nodes to run and when each value can be freed."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..editing.pickling import Pickled
from ..ir.graph import ABSENT, Graph, Node, Value, is_constant, needed_nodes
from ..ir.header import Header
from ..ir.traits import is_random
from ..ir.types import DType, shape_text
from ..shapes.infer import function_body
from ..support.errors import WorkbenchError, listed, plural, printable
from ..support.progress import checkpoint
from .allowance import Meter, OverBudget
from .binding import Bound
from .demand import bytes_in
from .randomness import first_streams, stream, streams_by_body
from .reference import reference_kernel

# Below this, a new array costs less than finding out whether an old one can be overwritten.
_REUSED_BYTES = 16 << 10

Binder: TypeAlias = Callable[[Node, Header], Bound]


class NodeError(Pickled, WorkbenchError):
    """A node failed in a run. `node` is the innermost one."""

    node: Node


class Context(NamedTuple):
    """The settings of a run, and where in it we are."""

    seed: int
    max_iterations: int | None = None
    first_stream: int = 0
    iteration: tuple[int, ...] = ()
    meter: Meter | None = None


class Ran(NamedTuple):
    node: Node
    iteration: tuple[int, ...]
    results: Sequence[Any]
    seconds: float
    entered_with: tuple[tuple[Value, Any], ...] = ()  # the inputs of the bodies that it starts


Walk: TypeAlias = Generator[Ran, None, Sequence[Any]]


@contextmanager
def numpy_settings() -> Iterator[None]:
    """Kernels run in this. NaN and infinity are results, not causes for a warning."""
    _keep_freed_memory()
    with np.errstate(all="ignore"):
        # numpy copies a broadcast operand's rows into a buffer, which pays only for short rows.
        np.setbufsize(1024)
        yield


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing back each layer's memory, which the next would fault in again.

    It keeps twice the largest block that it has seen freed, counting blocks of up to 32 MiB: see
    M_MMAP_THRESHOLD in mallopt(3). This block is never touched, so it costs nothing elsewhere.
    """
    np.empty(30 << 20, np.uint8)


class Values(dict[Value, Any]):
    """The values of a run. A weight is read when a node needs it."""

    def store(self, node: Node, results: Sequence[Any]) -> None:
        if len(results) == 1:
            self[node.outputs[0]] = results[0]
        else:
            self.update(zip(node.outputs, results, strict=False))
        self[ABSENT] = None

    def __missing__(self, value: Value) -> Any:
        tensor = value.tensor or value.default
        if tensor is not None:
            return tensor.array(keep=not tensor.is_external)
        if value is ABSENT:
            return None
        raise WorkbenchError(f"No input, weight or node makes the value {value!r}.")


class Task:
    """One node, ready to run. Its kernel is chosen when it is first reached."""

    __slots__ = ("binder", "bound", "first_stream", "header", "node", "plans")

    def __init__(self, node: Node, header: Header, binder: Binder, first_stream: int = 0) -> None:
        self.node = node
        self.header = header
        self.binder = binder
        self.first_stream = first_stream
        self.bound: Bound | None = None
        self.plans: dict[str, tuple[Plan, int]] = {}  # of its bodies, or under "" of its function

    def run(self, values: Values, context: Context, dead: Iterable[Value] = ()) -> Sequence[Any]:
        """One result for each output. The `dead` values are dropped from `values`."""
        node = self.node
        if node.bodies:
            return _finish(self.walk(values, context, dead, watched=False))
        inputs: list[Any] = []
        try:
            inputs = [values[value] for value in node.inputs]
            for value in dead:
                del values[value]
            bound = self.bound or self._prepare()
            if meter := context.meter:
                meter.admit(node, self.header, inputs)
            if "out" in bound.parameters:
                result = bound.call(*inputs, out=_spare(inputs))
            elif "rng" in bound.parameters:
                result = bound.call(*inputs, rng=self._rng(context))
            elif self.plans:
                result = self._call_function(inputs, context)
            else:
                result = bound.call(*inputs)
            is_tidy = type(result) is np.ndarray and bound.trusted
            results = (result,) if is_tidy else self._tidy(result, inputs, bound.trusted)
            return meter.held(results) if meter else results
        except Exception as error:
            raise _failure(node, inputs, error) from error

    def walk(
        self, values: Values, context: Context, dead: Iterable[Value] = (), watched: bool = True
    ) -> Walk:
        """Run a node that has bodies. If `watched`, yield each node in them as it runs."""
        node, enter = self.node, None
        inputs: list[Any] = []
        try:
            inputs = [values[value] for value in node.inputs]
            # A loop reads its weights once; an If reads only those of the branch that it takes.
            captured = {v: values[v] for v in node.reads if v in values or node.op != "If"}
            for value in dead:
                del values[value]
            bound = self.bound or self._prepare()
            if not bound.enters_bodies:
                return self._tidy(bound.call(*inputs), inputs, bound.trusted)
            limit = {"max_iterations": context.max_iterations}
            flow = bound.call(*inputs, **(limit if "max_iterations" in bound.parameters else {}))
            results, gathered, meter = None, 0, context.meter
            while True:
                try:
                    enter = flow.send(results)
                except StopIteration as end:
                    made = self._tidy(end.value, inputs, True)
                    return meter.held(made) if meter else made
                checkpoint()
                plan, offset = self.plans[enter.body]
                inner = Values(captured)
                inner.update(zip(plan.inputs, enter.inputs, strict=True))
                within = self._within(context, offset, enter.iteration)
                if watched:
                    results = yield from plan.walk(inner, within, plan.inputs)
                else:
                    results = plan.run(inner, within)
                if meter:
                    # An empty body takes work too, and rows that are one array will be copies.
                    gathered += bytes_in(results[_carried(node, len(enter.inputs)) :])
                    meter.admit_turn(node, gathered)
        except Exception as error:
            raise _failure(node, inputs, error, enter and enter.iteration) from error

    def _prepare(self) -> Bound:
        node, header = self.node, self.header
        if node.problem:
            raise WorkbenchError(node.problem)
        if header.functions and (body := function_body(node, header)):
            wanted = body.outputs[: len(node.outputs)]
            self.plans[""] = Plan(body, body.header, self.binder, wanted), 0
            self.bound = Bound(tuple, trusted=True)
            return self.bound
        offset = 0
        for name, count in streams_by_body(node, header).items() if node.bodies else ():
            self.plans[name] = Plan(node.bodies[name], header, self.binder), offset
            offset += count
        self.bound = self.binder(node, header)
        return self.bound

    def _call_function(self, inputs: list[Any], context: Context) -> tuple[Any, ...]:
        values = Values(zip(self.node.inputs, inputs, strict=True))
        return tuple(self.plans[""][0].run(values, self._within(context, 0, None)))

    def _within(self, context: Context, offset: int, iteration: int | None) -> Context:
        return Context(
            context.seed,
            context.max_iterations,
            context.first_stream + self.first_stream + offset,
            context.iteration if iteration is None else (*context.iteration, iteration),
            context.meter,
        )

    def _rng(self, context: Context) -> np.random.RandomState | None:
        if not is_random(self.node):
            return None
        number = context.first_stream + self.first_stream
        return stream(self.node, context.seed, number, context.iteration)

    def _tidy(self, result: Any, inputs: list[Any], trusted: bool) -> Sequence[Any]:
        """One result for each output, with scalars as arrays."""
        outputs = self.node.outputs
        if result is NotImplemented:
            result, trusted = reference_kernel(self.node, self.header)(*inputs), False
        results = result[: len(outputs)] if isinstance(result, tuple) else (result,)
        if any(outputs[len(results) :]):
            raise ValueError(f"it gives {plural(len(results), 'output')}, not {len(outputs)}")
        tidied = [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
        for index, (x, value) in enumerate(() if trusted else zip(tidied, outputs, strict=False)):
            if isinstance(x, np.ndarray) and value.dtype is not None:
                tidied[index] = x.astype(value.dtype, copy=False)
        return tidied


class Plan:
    """How to compute `wanted` in a graph. It does not refer to the graph, so it can be cached."""

    def __init__(
        self,
        graph: Graph,
        header: Header,
        binder: Binder,
        wanted: Sequence[Value] | None = None,
        known: Collection[Value] = (),  # computed values that each run is handed
    ) -> None:
        self.inputs = graph.inputs
        self.wanted = graph.outputs if wanted is None else wanted
        streams = first_streams(graph, header)
        tasks = [
            Task(node, header, binder, streams.get(node, 0))
            for node in needed_nodes(graph.nodes, self.wanted, known)
            if not is_constant(node)
        ]
        self.steps = schedule(tasks, self.wanted)
        read = {*self.wanted, *(value for task in tasks for value in task.node.reads)}
        self.needed_inputs = [value for value in graph.inputs if value in read]

    def run(self, values: Values, context: Context) -> list[Any]:
        for task, dead in self.steps:
            checkpoint()
            values.store(task.node, task.run(values, context, dead))
        return [values[value] for value in self.wanted]

    def walk(self, values: Values, context: Context, entering: Sequence[Value] = ()) -> Walk:
        """No node makes the values `entering` a body, so they go along with its first run."""
        given = tuple((value, values[value]) for value in entering)
        for ran in walk_steps(self.steps, values, context):
            yield ran._replace(entered_with=given + ran.entered_with) if given else ran
            given = ()
        return [values[value] for value in self.wanted]


Steps: TypeAlias = Sequence[tuple[Task, tuple[Value, ...]]]


def schedule(tasks: Sequence[Task], kept: Iterable[Value]) -> Steps:
    """Each task with the values that are dead once it has read its inputs."""
    made = {value for task in tasks for value in task.node.outputs if value}.difference(kept)
    last_reader = {value: i for i, task in enumerate(tasks) for value in task.node.reads}
    dead: list[list[Value]] = [[] for _ in range(len(tasks) + 1)]
    for index, task in enumerate(tasks):
        for value in task.node.outputs:
            if value in made:
                dead[last_reader.get(value, index + 1)].append(value)
    return [(task, tuple(values)) for task, values in zip(tasks, dead, strict=False)]


def walk_steps(steps: Steps, values: Values, context: Context) -> Generator[Ran, None, None]:
    """Run the steps one at a time. A node with bodies comes after the nodes in them."""
    for task, dead in steps:
        node = task.node
        if node.bodies:
            results, seconds = yield from _timed(task.walk(values, context, dead))
        else:
            start = time.perf_counter()
            results = task.run(values, context, dead)
            seconds = time.perf_counter() - start
        values.store(node, results)
        yield Ran(node, context.iteration, results, seconds)


def _carried(node: Node, inputs: int) -> int:
    """How many of a body's results go into its next turn. The others are gathered."""
    if node.op == "Loop":
        return inputs - 1
    return inputs - int(node.attributes["num_scan_inputs"]) if node.op == "Scan" else 0


def _timed(walk: Walk) -> Generator[Ran, None, tuple[Sequence[Any], float]]:
    """The time spent inside `walk`, less its pauses."""
    seconds = 0.0
    while True:
        start = time.perf_counter()
        try:
            ran = next(walk)
        except StopIteration as end:
            return end.value, seconds + time.perf_counter() - start
        seconds += time.perf_counter() - start
        yield ran


def _finish(walk: Walk) -> Sequence[Any]:
    try:
        while True:
            next(walk)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _references(items: list[Any], index: int) -> tuple[int, int]:
    return sys.getrefcount(items[index]), sys.getrefcount(items[index].base)


_ALONE = _references([np.empty(2)[:1]], 0)


def _spare(inputs: list[Any]) -> Any:
    """A large input whose memory nothing else can reach, so that a kernel may overwrite it.

    As in numpy's own reuse of temporaries, reference counts tell: a view, a sequence, a trace or a
    later reader that needs the memory refers to the array or to its base.
    """
    for index in range(len(inputs)):
        if type(inputs[index]) is not np.ndarray or inputs[index].nbytes < _REUSED_BYTES:
            continue
        (own, shared), x = _references(inputs, index), inputs[index]
        if own == _ALONE[0] and x.flags.writeable and x.flags.c_contiguous:
            base = x.base
            if base is None or (
                shared == _ALONE[1] and type(base) is np.ndarray and base.base is None
            ):
                return x
    return None


@lru_cache(maxsize=1024)
def _type_text(dtype: DType, shape: tuple[int, ...]) -> str:
    return ("string" if dtype.kind in "OU" else dtype.name) + shape_text(shape)


def describe(value: Any) -> str:
    """A computed value's type, as in 'float32[2,3]'."""
    if isinstance(value, np.ndarray):
        return _type_text(value.dtype, value.shape)
    if isinstance(value, list | Mapping):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "none"


def _failure(
    node: Node, inputs: Sequence[Any], error: Exception, iteration: int | None = None
) -> WorkbenchError:
    at = f" (made at {printable(node.source, 300)})" if node.source else ""
    when = "" if iteration is None else f", iteration {iteration}"
    if isinstance(error, OverBudget):
        is_inner = error.node not in (None, node)
        return OverBudget(f"In {node.label}{when}: {error}" if is_inner else str(error), error.node)
    if isinstance(error, NodeError):
        failure = NodeError(f"In {node.label}{at}{when}: {error}")
        failure.node = error.node
        return failure
    types = listed(map(describe, inputs), 8)
    reason = printable(" ".join(str(error).split()), 600).rstrip(".") or type(error).__name__
    failure = NodeError(f"{node.label}{at} failed{types and f' on {types}'}: {reason}.")
    failure.node = node
    return failure
