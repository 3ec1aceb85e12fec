"""If, Loop, Scan and SequenceMap.

Each is a generator that yields the body it wants run and is sent that body's outputs, so that a
plain run and a step-by-step trace share one definition. `bodies` and `max_iterations` are given.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...ir.graph import Graph, Value
from ...ir.types import Array
from .table import implements


class Enter(NamedTuple):
    body: str
    inputs: Sequence[Any]
    iteration: int | None = None


Flow: TypeAlias = Generator[Enter, list[Any], tuple[Any, ...]]


@implements("If")
def if_(condition: Array) -> Flow:
    results = yield Enter("then_branch" if condition.item() else "else_branch", ())
    return tuple(results)


@implements("Loop")
def loop(
    count: Array | None = None,
    condition: Array | None = None,
    *start: Any,
    bodies: Mapping[str, Graph],
    max_iterations: int | None,
) -> Flow:
    going = np.array(True) if condition is None else condition
    state, scanned = list(start), bodies["body"].outputs[1 + len(start) :]
    rows = []
    for index in itertools.count() if count is None else range(count.item()):
        if not going.item():
            break
        if max_iterations is not None and index >= max_iterations:
            raise ValueError(f"it has not ended after max_iterations={max_iterations} iterations")
        # As in onnxruntime, the body's condition counts even when the node was given none.
        counter = np.array(index, np.int64, ndmin=bodies["body"].inputs[0].rank or 0)
        going, *results = yield Enter("body", (counter, going, *state), index)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return (*state, *(_stack([r[i] for r in rows], 0, value) for i, value in enumerate(scanned)))


@implements("Scan", since=9)
def scan(
    *inputs: Array,
    bodies: Mapping[str, Graph],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Flow:
    carried = len(inputs) - num_scan_inputs
    state = list(inputs[:carried])
    sliced = [
        np.moveaxis(x, _entry(scan_input_axes, i), 0)[:: _stride(scan_input_directions, i)]
        for i, x in enumerate(inputs[carried:])
    ]
    if len({len(x) for x in sliced}) > 1:
        raise ValueError(f"its scanned inputs have the lengths {[len(x) for x in sliced]}")
    rows = []
    for index in range(len(sliced[0])):
        results = yield Enter("body", (*state, *(x[index, ...] for x in sliced)), index)
        state = results[:carried]
        rows.append(results[carried:])
    stacked = (
        _stack(
            [row[i] for row in rows[:: _stride(scan_output_directions, i)]],
            _entry(scan_output_axes, i),
            value,
        )
        for i, value in enumerate(bodies["body"].outputs[carried:])
    )
    return (*state, *stacked)


@implements("Scan", since=8)
def scan_batches(
    lengths: Array | None,
    *inputs: Array,
    bodies: Mapping[str, Graph],
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Flow:
    """The first Scan had a batch axis, and a length for each entry of the batch."""
    carried, (batch, longest) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    rows = []
    for entry in range(batch):
        length = longest if lengths is None else int(lengths[entry])
        row = yield from scan(
            *(x[entry, ...] for x in inputs[:carried]),
            *(x[entry, :length] for x in inputs[carried:]),
            bodies=bodies,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = (
            np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in row[carried:]
        )
        rows.append((*row[:carried], *padded))
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


@implements("SequenceMap")
def sequence_map(first: list[Array], *others: Any, outputs: int) -> Flow:
    if any(isinstance(other, list) and len(other) != len(first) for other in others):
        raise ValueError("its sequences differ in length")
    rows = []
    for index, item in enumerate(first):
        rest = (other[index] if isinstance(other, list) else other for other in others)
        rows.append((yield Enter("body", (item, *rest), index)))
    return tuple([row[i] for row in rows] for i in range(outputs))


def _entry(values: Sequence[int], index: int) -> int:
    return values[index] if values else 0


def _stride(directions: Sequence[int], index: int) -> int:
    return -1 if _entry(directions, index) else 1


def _stack(parts: list[Array], axis: int, value: Value) -> Array:
    if parts:
        return np.stack(parts, axis)
    shape = [dim if isinstance(dim, int) else 0 for dim in value.dims or ()]
    return np.moveaxis(np.empty((0, *shape), value.dtype or np.float32), 0, axis)
