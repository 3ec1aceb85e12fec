"""Where a run's first NaN is, and what went into that entry."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ...engine.executor.trace import Event, Trace
from ...engine.ir import traits
from ...engine.ir.graph import Node, Value, all_nodes
from ...engine.ir.types import is_float
from ...engine.support.errors import quote
from .array_slice import Index

_Test = Callable[[Any], Any]

# Their inputs' entries have nothing to do with the result's entry at the same index.
_MIXING = traits.MOVING_OPS | traits.MATMUL_OPS | traits.CONV_OPS | {"Einsum", "Gemm"}


class Entry(NamedTuple):
    value: Value
    held: Any
    at: Index | None  # None where no one entry is meant


class BadEntry(NamedTuple):
    sentence: str
    entry: Entry
    event: Event | None = None  # that made it. None if an input or a weight already held it
    operands: tuple[Entry, ...] = ()


def run_as_of(trace: Trace, value: Value, number: float) -> int:
    """Which of a value's runs is the latest as of an event."""
    return max(bisect.bisect_right(trace.events_of(value), number, key=lambda e: e.number) - 1, 0)


def first_bad_entry(trace: Trace) -> BadEntry | None:
    """Masks hold infinities by design, so one is given only where there is no NaN."""
    return _first(trace, trace.first_nan, np.isnan, "NaN") or _first(
        trace, trace.first_nonfinite, np.isinf, "infinity (there is no NaN)"
    )


def _first(trace: Trace, event: Event | None, test: _Test, what: str) -> BadEntry | None:
    sources: Iterable[Value] = (*trace.graph.inputs, *trace.graph.outputs)
    if event is not None:
        reads, number = event.node.reads, event.number
        if not any(_entries(trace, reads, number, test)):
            made = next(_entries(trace, event.node.outputs, number, test))
            sentence = f"The first {what} comes from {event.node.label}{_at(made)}."
            return BadEntry(sentence, made, event, tuple(_operands(trace, event, made)))
        # No earlier node gave one, so it came in from outside: perhaps sliced, by a loop.
        sources = chain(reads, sources, (v for node in all_nodes(trace.graph) for v in node.reads))
    given = (value for value in sources if value.is_constant or value in trace.graph.inputs)
    if (found := next(_entries(trace, given, 0, test), None)) is None:
        return None
    kind = "weight" if found.value.is_constant else "input"
    sentence = f"The first {what} is already in the {kind} {quote(found.value.name)}{_at(found)}."
    return BadEntry(sentence, found)


def _at(entry: Entry) -> str:
    return f", at {list(entry.at)}" if entry.at else ""


def _known(trace: Trace, values: Iterable[Value], number: int) -> Iterator[Entry]:
    for value in values:
        if value and trace.known_value(value):
            yield Entry(value, trace[value, run_as_of(trace, value, number)], None)


def _entries(trace: Trace, values: Iterable[Value], number: int, test: _Test) -> Iterator[Entry]:
    """For each value that has entries that pass the test, the first."""
    for entry in _known(trace, values, number):
        if isinstance(entry.held, list):
            if any(_first_index(item, test) is not None for item in entry.held):
                yield entry
        elif (index := _first_index(entry.held, test)) is not None:
            yield entry._replace(at=index)


def _first_index(array: Any, test: _Test) -> Index | None:
    if not isinstance(array, np.ndarray) or not (is_float(array.dtype) or array.dtype.kind == "c"):
        return None
    found = test(array)
    return tuple(map(int, np.unravel_index(found.argmax(), array.shape))) if found.any() else None


def _operands(trace: Trace, event: Event, made: Entry) -> Iterator[Entry]:
    """Of each input: its entry at that place, its first that is not finite, or else all of it."""
    for operand in _known(trace, dict.fromkeys(event.node.inputs), event.number):
        here = _aligned(event.node, operand.held, made)
        indices = [] if here is None else [here]
        odd = _first_index(operand.held, lambda x: ~np.isfinite(x))
        if odd is not None and event.node.op not in traits.BROADCASTING_OPS | traits.UNARY_OPS:
            indices.append(odd)
        yield from [operand._replace(at=i) for i in dict.fromkeys(indices)] or [operand]


def _aligned(node: Node, operand: Any, made: Entry) -> Index | None:
    if made.at is None or not isinstance(operand, np.ndarray):
        return None
    if node.op in traits.BROADCASTING_OPS:
        last = made.at[len(made.at) - operand.ndim :]
        return tuple(min(i, size - 1) for i, size in zip(last, operand.shape, strict=True))
    return made.at if operand.shape == made.held.shape and node.op not in _MIXING else None
