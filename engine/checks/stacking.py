"""The check of a batch that was freed: a batch must equal its single runs, stacked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import unwrap
from ..editing.cloning import Cloner
from ..editing.editor import Change, Editor
from ..ir import dims
from ..ir.graph import Graph, Node, Value, all_nodes, all_values
from ..ir.traits import is_random
from ..ir.types import is_float
from ..shapes.infer import retype_graph
from ..support.errors import plural
from .compare import Check
from .runs import Runner
from .verdict import Verdict

_RUNS = 3  # a batch of two could be mistaken for a pair of something else

Given = Sequence[Mapping[str, Any]]
Axes = Mapping[str, int]  # for the inputs and outputs that have the batch, by name


def check_stacked(frozen: Graph, free: Graph, given: Given, tolerance: float | None) -> Verdict:
    if node := next(filter(is_random, all_nodes(free)), None):
        return Verdict(
            "unchecked", f"{node.label} draws other numbers for a batch than for one run."
        )
    verdicts = []
    for name, (axes, size) in _freed(frozen, free).items():
        batches: Given = [_varied(feeds, axes) for feeds in given]
        pairs = [(f"{_RUNS * size}", _stacked(frozen, axes, size, _RUNS), free, batches)]
        if size > 1:  # then the frozen graph says nothing of a batch of one
            pairs.append(("1", frozen, _stacked(free, axes, 1, size), given))
        for count, old, new, feeds in pairs:
            verdict = _verdict(Check(Runner(old), Runner(new), feeds, [], tolerance))
            runs = plural(_RUNS, "run") if new is free else "run"
            note = f"With {name} = {count}, the graph was held against its frozen {runs}, stacked."
            verdicts.append(replace(verdict, notes=(note, *verdict.notes)))
    return next((verdict for verdict in verdicts if not verdict), verdicts[0])


def _verdict(check: Check) -> Verdict:
    """No node is named, since one of a single run is no match for its twin in a batch."""
    if check.fault is None:
        return check.result()
    trial, outcome, _ = check.fault
    finding = f"The outputs differ. On {trial.sample.title}, {outcome.text}."
    return Verdict("differs", finding, inputs=dict(trial.sample.feeds), largest=outcome.largest)


def _freed(frozen: Graph, free: Graph) -> dict[str, tuple[Axes, int]]:
    """For each name that an axis was given: where it is, and the size that it was frozen to."""
    found: dict[str, tuple[dict[str, int], int]] = {}
    for old, new in zip(frozen.inputs, free.inputs, strict=True):
        for axis, (was, now) in enumerate(zip(old.shape or (), new.shape or (), strict=True)):
            if isinstance(was, int) and isinstance(now, str):
                found.setdefault(now, ({}, was))[0][new.name] = axis
    for old, new in zip(frozen.outputs, free.outputs, strict=True):
        for axis, (before, after) in enumerate(zip(old.dims or (), new.dims or (), strict=False)):
            for name in _names(after) - _names(before) & found.keys():
                found[name][0][new.name] = axis
    return dict(found)


def _names(size: dims.MaybeDim) -> set[str]:
    return set(dims.names_in(size).values())


def _varied(feeds: Mapping[str, Any], axes: Axes) -> dict[str, Any]:
    """A batch of rotated copies. Equal ones would hide a sample that reads another's data.

    Integers may depend on each other, so they are rotated only where there are no floats.
    """
    batched = {name: x for name, x in feeds.items() if name in axes}
    rotated = [name for name, x in batched.items() if is_float(x.dtype)] or batched
    return dict(feeds) | {
        name: np.concatenate([np.roll(x, k * (name in rotated)) for k in range(_RUNS)], axes[name])
        for name, x in batched.items()
    }


def _sized(value: Value, axis: int, size: int) -> Value:
    sizes = list(value.dims or ())
    sizes[axis] = size
    return Value(value.name, value.type._replace(dims=tuple(sizes)))


def _stacked(graph: Graph, axes: Axes, size: int, times: int) -> Graph:
    """A graph that cuts its batch into so many parts of this size, and runs `graph` on each."""
    inputs = [_sized(v, axes[v.name], size * times) if v.name in axes else v for v in graph.inputs]
    start = replace(graph, inputs=tuple(inputs), outputs=(), nodes=())
    b = ChangeBuilder(editor := Editor(start))
    editor.value_names.taken.update(value.name for value in all_values(graph))
    runs = []
    for first in range(0, size * times, size):
        parts = {
            old: unwrap(b.Slice(new, starts=[first], ends=[first + size], axes=[axes[new.name]]))
            for old, new in zip(graph.inputs, inputs, strict=True)
            if new is not old
        }
        nodes, outputs = _copy(graph, parts, b)
        b.add(nodes, [])
        runs.append(outputs)
    results = [
        b.Concat(*parts, axis=axes[old.name]) if old.name in axes else b.Identity(parts[0])
        for old, *parts in zip(graph.outputs, *runs, strict=True)
    ]
    editor.change(b.change("", outputs=list(map(unwrap, results))), sweep=False)
    names = zip(editor.outputs, graph.outputs, strict=True)
    editor.change(Change(swap={v: replace(v, name=old.name) for v, old in names}), sweep=False)
    return editor.graph()


def _copy(
    graph: Graph, parts: Mapping[Value, Value], b: ChangeBuilder
) -> tuple[list[Node], list[Value]]:
    cloner = Cloner(graph.header, b.value_name, parts)
    nodes = tuple(cloner.node(node, b.node_name(node.name or node.op_type)) for node in graph.nodes)
    copy = replace(graph, nodes=nodes, outputs=tuple(map(cloner.find, graph.outputs)))
    copy = retype_graph(copy, {value: value for value in parts.values()}, graph.header)
    return list(copy.nodes), list(copy.outputs)
