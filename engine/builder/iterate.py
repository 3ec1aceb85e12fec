"""`iterate`: a loop told by what it slices, carries and gathers, and saved as a standard Loop."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..ir.graph import Graph
from ..ir.metadata import ITERATION_KEY
from ..ir.tensor import TRACKED_ENTRIES
from ..support.errors import WorkbenchError, plural, quote
from .arguments import NeedsLaterOpset, input_values
from .bodies import LOOP_COUNTERS, call_body, input_names, spliced, trace_rounds
from .calls import blaming
from .composites import checked_axis, reshaped
from .emitter import Emitter
from .forms import ANY_OP
from .handle import Handle, as_tuple, one_or_all

Description = dict[str, Any]
Number = int | Handle  # known now, or at run time


def sliced(
    value: Any,
    axis: int = 0,
    start: int | None = None,
    end: int | None = None,
    stride: int | None = None,
    part_size: int = 1,
    *,
    reverse: bool = False,
) -> Description:
    """For `iterate`: the body gets `part_size` entries along `axis` at a time.

    Parts go from `start` to `end`, both included, `stride` apart (by default, side by side).
    With `reverse` or a negative stride they go down the axis; each part stays in order.
    """
    _check_whole(axis=axis, start=start or 0, end=end or 0, stride=stride or 0, part_size=part_size)
    if part_size < 1 or stride == 0:
        raise WorkbenchError("part_size must be at least 1, and stride must not be 0.")
    if stride is None:
        stride = part_size
        reverse |= _goes_down(start, end)
    stride = -abs(stride) if reverse else stride
    first, last = (0, -1) if stride > 0 else (-1, 0)
    numbers = {
        "axis": axis,
        "start": first if start is None else start,
        "end": last if end is None else end,
        "stride": stride,
        "part_size": part_size,
    }
    return {"kind": "sliced", "value": value, **{k: int(n) for k, n in numbers.items()}}


def carried(value: Any, output: int | None = None) -> Description:
    """For `iterate`: the body gets `value`, and from then on its own result number `output`.

    By default the first carried input takes the first result, the second the second, and so on.
    """
    _check_whole(output=output or 0)
    return {"kind": "carried", "value": value, "output": output and int(output)}


def invariant(value: Any) -> Description:
    """For `iterate`: the body gets the same value each time."""
    return {"kind": "invariant", "value": value}


def last(output: int = 0) -> Description:
    """For `iterate`: the body's result number `output`, from the last round."""
    _check_whole(output=output)
    return {"kind": "last", "output": int(output)}


def concatenated(output: int = 0, axis: int = 0, *, reverse: bool = False) -> Description:
    """For `iterate`: that result of every round along `axis`, last first if `reverse`."""
    _check_whole(output=output, axis=axis)
    return {
        "kind": "concatenated",
        "output": int(output),
        "axis": int(axis),
        "reverse": bool(reverse),
    }


def _check_whole(**numbers: Any) -> None:
    for name, number in numbers.items():
        if not isinstance(number, int | np.integer) or abs(int(number)) >= 2**62:
            raise WorkbenchError(f"{name} is {quote(number)}, but must be an integer.")


def _goes_down(start: int | None, end: int | None) -> bool:
    if start is None or end is None:
        return False
    return start > end if (start < 0) == (end < 0) else (start, end) == (-1, 0)


def add_loop(
    b: Emitter, body: Any, given: Sequence[Any], outputs: Any, count: Any, options: dict[str, Any]
) -> Any:
    inputs = [dict(item) if isinstance(item, Mapping) else invariant(item) for item in given]
    with blaming("iterate", [item.get("value") for item in inputs]):
        if b.opset < 9:
            raise NeedsLaterOpset(
                f"it needs opset 9 or later, and this graph is at opset {b.opset}."
            )
        inputs = _checked(inputs, "input", [sliced, carried, invariant])
        values = list(map(b.wire, input_values(b, ANY_OP, [item.pop("value") for item in inputs])))
        loop = _Loop(b, body, inputs, values, outputs, count)
        graph = loop.body()
    described = json.dumps({"inputs": inputs, "outputs": loop.outputs})
    metadata = {**(options.pop("metadata", None) or {}), ITERATION_KEY: described}
    starts = [*[0] * loop.idle, *(values[index] for index in loop.carried)]
    made = as_tuple(b.Loop(loop.count, True, *starts, body=graph, metadata=metadata, **options))
    return one_or_all([loop.result(output, made[loop.idle :]) for output in loop.outputs])


def _checked(
    descriptions: Sequence[Any], side: str, makers: Sequence[Callable[..., Description]]
) -> list[Description]:
    """Each description made afresh, so that one written as a dict is checked too."""
    made, kinds = [], [maker.__name__ for maker in makers]
    for item in descriptions:
        fields = dict(item) if isinstance(item, Mapping) else {}
        try:
            made.append(makers[kinds.index(fields.pop("kind", ""))](**fields))
        except (TypeError, ValueError):
            listed = ", ".join(f"b.{kind}(...)" for kind in kinds)
            raise WorkbenchError(
                f"each {side} must be one of {listed}, unlike {quote(item)}."
            ) from None
    return made


class _Loop:
    """The parts of one `iterate`: its count, its body, and what follows the Loop."""

    def __init__(
        self,
        b: Emitter,
        given: Any,
        inputs: list[Description],
        values: list[Handle],
        outputs: Any,
        count: Any,
    ) -> None:
        self.b, self.given, self.inputs, self.values = b, given, inputs, values
        self.outputs: list[Description] = (
            [dict(outputs)] if isinstance(outputs, Mapping) else outputs or []
        )
        if not isinstance(self.outputs, list | tuple):
            raise WorkbenchError("outputs must be a list of b.last(...) and b.concatenated(...).")
        self.outputs = _checked(self.outputs, "output", [last, concatenated])
        self.carried = [at for at, item in enumerate(inputs) if item["kind"] == "carried"]
        for number, at in enumerate(self.carried):
            if inputs[at]["output"] is None:
                inputs[at]["output"] = number
        self.idle = int(b.opset < 11 and not self.carried)  # a Loop once had to carry something
        self.fed_back: list[int] = [inputs[at]["output"] for at in self.carried]
        self.stacked: list[int] = []  # the body's results that are kept from every round
        self.first_parts: dict[int, Any] = {}  # the indices of each sliced input's first part
        counts = [self._plan(at) for at, item in enumerate(inputs) if item["kind"] == "sliced"]
        self.count = _agreed(counts if count is None else [count, *counts])

    def _plan(self, at: int) -> Number:
        """Work out the first part of a sliced input, and give the number of parts."""
        b, x, how = self.b, self.values[at], self.inputs[at]
        axis, stride, part = checked_axis(b, x, how["axis"]), how["stride"], how["part_size"]
        known = None if x.dims is None else x.dims[axis]
        size: Any = known if isinstance(known, int) else b.Gather(b.Shape(x), axis)
        start, end = how["start"], how["end"]
        if isinstance(size, int) and not (-size <= start < size and -size <= end < size):
            raise WorkbenchError(
                f"start {start} and end {end} must both be entries of axis {axis} "
                f"of {x!r}: from {-size} to {size - 1}."
            )
        low, high = (start, end) if stride > 0 else (end, start)
        # A negative bound counts from the size. The numbers are summed first, to add few nodes.
        reach = high - low + 1 - part + abs(stride)
        if high < 0 <= low:
            reach = size + reach if reach else size
        elif low < 0 <= high:
            reach = reach - size
        if isinstance(reach, int) and reach < abs(stride):
            raise WorkbenchError(
                f"no part of {part} fits between start {start} and end {end} of {x!r}, going "
                f"{'up' if stride > 0 else 'down'} the axis."
            )
        span = (0, part) if stride > 0 else (1 - part, 1)
        is_long = part > TRACKED_ENTRIES and b.opset >= 11
        first = start if start >= 0 else size + start
        self.first_parts[at] = first + (b.Range(*span, 1) if is_long else np.arange(*span))
        if isinstance(reach, int):
            return int(reach // abs(stride))
        return cast(Handle, reach if abs(stride) == 1 else reach / abs(stride))

    def body(self) -> Graph:
        states = [self.values[at].type._replace(data=None) for at in self.carried]
        types = [*LOOP_COUNTERS, *states, *LOOP_COUNTERS[: self.idle]]
        given = input_names(self.given, len(self.inputs))
        names = ["iteration", "keep_going", *(given[at] for at in self.carried)]
        names += ["idle"] * self.idle
        feeds = {2 + number: 1 + number for number in range(len(self.carried))}
        name = self.given.name if isinstance(self.given, Graph) else "body"
        return trace_rounds(self.b, name, self._write, types, feeds, names)

    def _write(
        self, sub: Emitter, iteration: Handle, keep_going: Handle, *states: Handle
    ) -> list[Any]:
        arguments = list(self.values)
        for at, state in zip(self.carried, states[self.idle :], strict=True):
            arguments[at] = state
        for at, first in self.first_parts.items():
            how = self.inputs[at]
            offset = iteration if how["stride"] == 1 else iteration * how["stride"]
            axis = checked_axis(sub, arguments[at], how["axis"])
            arguments[at] = sub.Gather(arguments[at], offset + first, axis=axis)
        if callable(self.given):
            results = call_body(self.given, sub, arguments, "the body")
        else:
            results = spliced(sub, self.given, arguments)
        self.outputs = self.outputs or [last(index) for index in range(len(results))]
        wanted = [output["output"] for output in self.outputs]
        for index in (*self.fed_back, *wanted):
            if not 0 <= index < len(results):
                returns = plural(len(results), "value")
                raise WorkbenchError(f"the body returns {returns}, so it has no output {index}.")
        self.stacked = sorted({o["output"] for o in self.outputs if not self._is_carried_out(o)})
        kept = (results[index] for index in (*self.fed_back, *self.stacked))
        return [keep_going, *states[: self.idle], *kept]

    def _is_carried_out(self, output: Description) -> bool:
        return output["kind"] == "last" and output["output"] in self.fed_back

    def result(self, output: Description, made: Sequence[Handle]) -> Handle:
        if self._is_carried_out(output):
            return made[self.fed_back.index(output["output"])]
        rounds = made[len(self.fed_back) + self.stacked.index(output["output"])]
        if output["kind"] == "last":
            return self.b.Gather(rounds, self.count - 1, axis=0)
        with blaming("iterate", self.values):
            return _joined(self.b, rounds[::-1] if output["reverse"] else rounds, output["axis"])


def _agreed(counts: Sequence[Any]) -> Number:
    """The number of rounds. Where it is not known, the first sliced input sets it."""
    if not counts:
        raise WorkbenchError("it needs a sliced input, or count=, to know when to stop.")
    known = [count for count in counts if not isinstance(count, Handle)]
    if not all(isinstance(count, int | np.integer) and count > 0 for count in known):
        raise WorkbenchError(f"count is {quote(counts[0])}, but must be at least 1.")
    if len(set(known)) > 1:
        raise WorkbenchError(f"the inputs give {known} parts, but must all give the same number.")
    return int(known[0]) if known else cast(Handle, counts[0])


def _joined(b: Emitter, rounds: Handle, axis: int) -> Handle:
    """From [rounds, ..., n, ...] to [..., rounds·n, ...]."""
    if rounds.rank is None:
        if b.opset < 11:
            raise NeedsLaterOpset("joining parts of unknown rank needs opset 11 or later.")
        return b.ConcatFromSequence(b.SplitToSequence(rounds, keepdims=0), axis=axis)
    axis = checked_axis(b, rounds, axis, added=-1) % (rounds.rank - 1)
    if axis:
        order = [*range(1, axis + 1), 0, *range(axis + 1, rounds.rank)]
        rounds = b.Transpose(rounds, perm=order)
    sizes: Any = rounds.type.static_shape
    if sizes is not None:
        merged = [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]]
        return reshaped(b, rounds, merged)
    sizes = b.Shape(rounds)
    joined = sizes[axis : axis + 1] * sizes[axis + 1 : axis + 2]
    return reshaped(b, rounds, b.Concat(sizes[:axis], joined, sizes[axis + 2 :], axis=0))
