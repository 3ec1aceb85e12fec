"""The inspector's part on what a value held, and on what went into a first NaN."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ...engine.ir.graph import Node, Value
from ...engine.ir.header import Header
from ...engine.ir.types import Array
from ...engine.support.errors import WorkbenchError
from ...engine.support.numbers import duration
from ...renderers.labels import slot_name
from ..front.widgets import Actions
from ..state.array_slice import Slice
from ..state.first_nan import BadEntry, Entry
from ..state.held_values import Held, HeldValues
from ..state.run_state import RunState
from .array_view import brief, number, place_under, value_html
from .html import div, heading, note, pairs, slider, span


class Contents:
    def __init__(self, run: RunState, values: HeldValues) -> None:
        self._run, self._values = run, values
        self._array: Array = np.zeros(())  # the one that is shown
        # A large array takes a while to read, and to draw.
        self._held = lru_cache(1)(self._read)
        self._drawn = lru_cache(1)(
            lambda key, chosen: value_html(self._held(*key).contents, chosen)
        )
        keep = run.slices.keep
        self.actions: Actions = {
            "iteration": values.go_to_iteration,
            "slice_axis": lambda side, axis: keep(self._slice.showing(side, int(axis))),
            "slice_index": lambda axis, index: keep(self._slice.at(axis, int(index))),
            "page": lambda down, across: keep(self._slice.turned(down, across)),
            "entry": lambda text: text.strip() and keep(self._slice.going_to_typed(text)),
            "entry_at": lambda down, across: keep(self._under(self._array, down, across)),
        }
        self.questions: Actions = {"read_at": self._reading}

    def cause_at(self, node: Node, header: Header) -> str:
        """What went into the first NaN, if this run of the node made it."""
        if (bad := self._made_by(node)) is None:
            return ""
        value = bad.entry.value
        if self._values.runs_of(value)[self._values.reached(value)] is not bad.event:
            return ""
        return heading("The first bad entry") + _cause(node, header, bad.entry, bad.operands)

    def _made_by(self, node: Node) -> BadEntry | None:
        bad = self._run.bad_entry if self._run.trace is not None else None
        return bad if bad and bad.event and bad.event.node is node else None

    def of_node(self, node: Node, header: Header) -> Iterator[str]:
        """Its first output, or the one that holds the first NaN. Nothing before a run."""
        bad = self._made_by(node)
        value = bad.entry.value if bad else next(filter(None, node.outputs), None)
        if value is not None and (value.is_constant or self._run.trace is not None):
            which = slot_name(node, node.outputs.index(value), header, outputs=True)
            yield from self.of_value(value, which if len(node.outputs) > 1 else "Result")

    def of_value(self, value: Value, title: str = "Result") -> Iterator[str]:
        runs, run = self._values.runs_of(value), self._run
        if runs and value in runs[0].node.outputs:
            seconds = duration(sum(event.seconds for event in runs))
            yield heading(f"{title} · {seconds}" + f" in {len(runs):,} runs" * (len(runs) > 1))
        if len(runs) > 1:
            at = self._values.reached(value)
            label = "iteration " + ", ".join(map(str, runs[at].iteration))
            yield pairs([(label, slider("Iteration", ["iteration", value.id], at, len(runs)))])
        trace = run.trace
        key = value, (trace, trace is not None and (len(trace.events), trace.done), run.cursor)
        contents, missing = self._held(*key)
        if isinstance(contents, np.ndarray):
            self._array = contents
        yield note(missing) if missing else self._drawn(key, self._slice)

    def _read(self, value: Value, _progress: object) -> Held:
        try:
            return self._values.of(value)
        except WorkbenchError as error:  # its weights file is missing
            return Held(None, str(error))

    @property
    def _slice(self) -> Slice:
        return self._run.slices[self._array.shape]

    def _under(self, array: Array, down: float, across: float) -> Slice:
        chosen = self._run.slices[array.shape]
        return chosen.going_to(chosen.index_at(*place_under(chosen.of(array), down, across)))

    def _reading(self, down: float, across: float) -> str:
        if not (array := self._array).size:
            return ""
        index = self._under(array, down, across).entry
        return f"{list(index)} = {number(array[index])}"


def _cause(node: Node, header: Header, made: Entry, operands: tuple[Entry, ...]) -> str:
    def line(entry: Entry, outputs: bool = False) -> tuple[str, str]:
        place = (node.outputs if outputs else node.inputs).index(entry.value)
        name = slot_name(node, place, header, outputs)
        shown = brief(entry.held) if entry.at is None else number(entry.held[entry.at])
        label = f"{name} {list(entry.at)}" if entry.at else name
        return label, span(shown, "wb-code" + " wb-bad" * outputs)

    return div("wb-card wb-cause", pairs([*map(line, operands), line(made, outputs=True)]))
