"""Running a whole graph, or one node of it."""

from __future__ import annotations

import itertools
import numbers
import random
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from ..ir.graph import Graph, Node, Value, all_values, is_constant, own_values
from ..ir.header import Header
from ..support.errors import WorkbenchError, quote, suggest
from .allowance import Meter
from .binding import bind
from .feeds import Feeds, check_feeds, detach, disagreement, map_arrays, read_only, require
from .onnxruntime_backend import Runtime, runs_whole, with_providers
from .plan import Binder, Context, Plan, Task, Values, numpy_settings

_PLANS_PER_GRAPH = 8

_plans: WeakKeyDictionary[Graph, LRUCache[object, Plan]] = WeakKeyDictionary()
_plans_lock = threading.Lock()
_names: WeakKeyDictionary[Graph, dict[str, Value]] = WeakKeyDictionary()


def compute(
    graph: Graph,
    feeds: Feeds | None,
    wanted: Sequence[Value],
    backend: str = "numpy",
    *,
    seed: int | None = None,
    max_iterations: int | None = None,
    providers: Sequence[Any] | None = None,
) -> list[Any]:
    """Like `Graph.run`, with one result for each value: a draft may have two of one name."""
    binder, context = choose_binder(backend, providers), make_context(seed, max_iterations)
    plan = _plan(graph, tuple(wanted), binder)
    fed = check_feeds(graph, feeds)
    require(plan.needed_inputs, fed)
    try:
        if isinstance(binder, Runtime) and runs_whole(graph, seed, max_iterations):
            results = binder.run(graph, fed, plan.wanted)
        else:
            with numpy_settings():
                results = plan.run(Values(fed), context)
    except WorkbenchError as error:
        if cause := disagreement(fed):
            error.args = (f"{cause} {error}",)
        raise
    detached = partial(detach, seen=set())
    return [map_arrays(result, detached) for result in results]


def evaluate(
    node: Node,
    values: Sequence[Any],
    header: Header,
    *,
    seed: int = 0,
    max_iterations: int | None = None,
    binder: Binder = bind,
    meter: Meter | None = None,
) -> list[Any]:
    """Run one node on a value for each of `node.reads`. One result for each of its outputs.

    A result may be a read-only view of one of the values.
    """
    if is_constant(node):
        return [node.output.array]
    given = Values(zip(node.reads, values, strict=True))
    with numpy_settings():
        results = Task(node, header, binder).run(given, Context(seed, max_iterations, meter=meter))
    return [*map(read_only, results), *[None] * (len(node.outputs) - len(results))]


def choose_binder(backend: str, providers: Sequence[Any] | None) -> Binder:
    if backend == "onnxruntime":
        return with_providers(providers)
    if backend != "numpy":
        raise WorkbenchError(f"The backend is 'numpy' or 'onnxruntime', not {quote(backend)}.")
    if providers is not None:
        raise WorkbenchError("Providers belong to onnxruntime: add backend='onnxruntime'.")
    return bind


def make_context(seed: int | None, max_iterations: int | None) -> Context:
    for name, number in (("seed", seed), ("max_iterations", max_iterations)):
        if number is not None and not (isinstance(number, numbers.Integral) and number >= 0):
            raise WorkbenchError(f"{name} is a whole number from 0 up, not {quote(number)}.")
    return Context(random.SystemRandom().getrandbits(64) if seed is None else seed, max_iterations)


def values_by_name(graph: Graph) -> dict[str, Value]:
    """The values of the top level. Of two with one name, an output or else the later one."""
    if graph not in _names:
        _names[graph] = {v.name: v for v in itertools.chain(own_values(graph), graph.outputs)}
    return _names[graph]


def find_values(graph: Graph, wanted: object) -> list[Value]:
    """The values for one or several names, Values or handles. A value may have been renamed."""
    by_name, found = values_by_name(graph), []
    listed = wanted if isinstance(wanted, Iterable) and not _is_one(wanted) else [wanted]
    by_id: dict[int | None, Value] = {}
    for item in listed:
        value_id = getattr(item, "id", None)
        if value_id is not None and not by_id:
            by_id = {value.id: value for value in own_values(graph)}
        if value_id in by_id:
            found.append(by_id[value_id])
        elif (name := str(getattr(item, "name", item))) in by_name:
            found.append(by_name[name])
        elif any(v.name == name for v in all_values(graph)):
            raise WorkbenchError(f"The value {quote(name)} is inside a subgraph: use `trace`.")
        else:
            raise WorkbenchError(f"The graph has no value {quote(name)}.{suggest(name, by_name)}")
    return found


def _is_one(wanted: object) -> bool:
    """A name, or a builder's handle, which has its value's id. Both look like iterables."""
    return isinstance(wanted, str) or hasattr(wanted, "id")


def _plan(graph: Graph, wanted: tuple[Value, ...], binder: Binder) -> Plan:
    with _plans_lock:
        if graph not in _plans:
            _plans[graph] = LRUCache(_PLANS_PER_GRAPH)
        plan = _plans[graph].get((wanted, binder))
    if plan is None:
        plan = Plan(graph, graph.header, binder, wanted)
        with _plans_lock:
            _plans[graph][wanted, binder] = plan
    return plan
