"""The inputs of a run, its trace, and the place in it."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...engine.executor.feed_files import read_feeds
from ...engine.executor.feeds import check_feeds
from ...engine.executor.trace import Event, Trace
from ...engine.files.arrays import refused_as
from ...engine.ir.graph import Graph, Value, all_graphs
from ...engine.sampling.seeded import draw_inputs
from ...engine.support.errors import WorkbenchError, listed, plural, quote
from ...engine.support.progress import report
from ...renderers.colouring import MEASURES, Colouring, colouring
from ...renderers.scene import Scene
from .array_slice import Slices
from .fields import Lookup, is_variable, read_literal
from .first_nan import BadEntry, first_bad_entry
from .view_state import ViewState
from .workspace import Workspace


class RunState:
    """An input that was given nothing gets a seeded sample."""

    def __init__(self, workspace: Workspace, view: ViewState, variable: Lookup) -> None:
        self._workspace, self._view, self._variable = workspace, view, variable
        self.typed: dict[str, str] = {}
        self.given: dict[str, Any] = {}  # uploaded, or handed over from Python
        self.seed = 0
        self.resets = 0  # counts the times that what was typed has been set aside
        self.revision = 0  # counts the changes to `complete_feeds`
        self.cursor: Event | None = None  # where stepping stands
        self.colour = ""  # one of MEASURES, the name of an annotation, or nothing
        self.slices = Slices()
        self.bad_entry: BadEntry | None = None  # what First NaN found in this run
        self._trace: Trace | None = None
        self._fed: dict[str, Any] = {}  # what the last run took from the user

    @property
    def trace(self) -> Trace | None:
        """The run of the graph as it is now, if there has been one."""
        if self._trace is not None and self._trace.graph is not self._workspace.graph:
            self._forget()
        return self._trace

    # Inputs

    def type_in(self, name: str, text: str) -> None:
        self.typed[name] = text
        self._forget()

    def give(self, feeds: Mapping[Any, Any]) -> None:
        checked = check_feeds(self._workspace.graph, feeds)
        self.given |= {value.name: feed for value, feed in checked.items()}
        if any([self.typed.pop(value.name, "") for value in checked]):  # noqa: C419
            self.resets += 1
        self._fed = dict(self.given)
        self.revision += 1
        self._forget()

    def upload(self, filename: str, data: bytes) -> None:
        """An .npz holds inputs by name. An .npy goes to the one it is named after, or fits."""
        with refused_as(f"Cannot read inputs from {quote(filename)}"):
            arrays = read_feeds(self._workspace.graph, io.BytesIO(data), "it is no .npy or .npz")
        self.give(
            arrays if isinstance(arrays, dict) else {self._input_for(filename, arrays): arrays}
        )

    def use_samples(self) -> None:
        """Drop what was given, and draw new samples."""
        self.typed, self.given, self._fed = {}, {}, {}
        self.seed += 1
        self.resets += 1
        self.revision += 1
        self.run_all()

    def is_given(self, value: Value) -> bool:
        """What was given for another graph, or before an edit, may not fit any more."""
        return value.name in self.given and self._fits(value, self.given[value.name])

    def is_set(self, value: Value) -> bool:
        return bool(self.typed.get(value.name, "").strip()) or self.is_given(value)

    def complete_feeds(self, graph: Graph) -> dict[str, Any] | None:
        """The user's inputs, for a check to use, if they are all that the graph needs."""
        try:
            fed = check_feeds(graph, self._fed)
        except WorkbenchError:  # they were meant for another graph
            return None
        complete = fed and all(value in fed or value.default for value in graph.inputs)
        return self._fed if complete else None

    def _input_for(self, filename: str, array: Any) -> Value:
        inputs, stem = self._workspace.graph.inputs, filename.rpartition(".")[0]
        candidates = [value for value in inputs if value.name == stem]
        candidates = candidates or [v for v in inputs if v is self._view.selection]
        candidates = candidates or [v for v in inputs if not v.default]
        if len(candidates) > 1:
            candidates = [value for value in candidates if self._fits(value, array)]
        if len(candidates) != 1:
            raise WorkbenchError(
                f"Which input is {quote(filename)} for? Select that input in the picture, or name "
                "the file after it, and upload it again."
            )
        return candidates[0]

    def _fits(self, value: Value, feed: Any) -> bool:
        try:
            return bool(check_feeds(self._workspace.graph, {value: feed}))
        except WorkbenchError:
            return False

    def _own_feeds(self) -> dict[str, Any]:
        """What the user has typed and given, with variables as they are now."""
        graph, fed = self._workspace.graph, {}
        for value in graph.inputs:
            if text := self.typed.get(value.name, "").strip():
                fed[value.name] = self._read(value, text)
            elif self.is_given(value):
                fed[value.name] = self.given[value.name]
        return {value.name: feed for value, feed in check_feeds(graph, fed).items()}

    def take(self) -> dict[str, Any]:
        """The user's inputs as they are now. From here on, checks use them too."""
        if (fed := self._own_feeds()) or self._fed:
            self._fed = fed
            self.revision += 1
        return fed

    def _feeds(self) -> dict[str, Any]:
        graph, fed = self._workspace.graph, self.take()
        complete = all(value.name in fed for value in graph.inputs)
        return fed if complete else {**draw_inputs(graph, self.seed, feeds=fed), **fed}

    def _read(self, value: Value, text: str) -> Any:
        if is_variable(text):
            return self._variable(text)
        return _shaped(read_literal(text, f"The input {quote(value.name)}"), value)

    # Running

    def run_all(self) -> None:
        trace = self._start()
        self._advance(trace, until_nan=False)
        self._report(trace)

    def step(self, by: int = 1) -> None:
        """Go to the next node's run, inside loops too, or back to the one before."""
        trace = self._resumed()
        number = max(by if self.cursor is None else self.cursor.number + by + 1, 1) - 1
        if number == len(trace.events):
            trace.step()
        if number < len(trace.events):
            self.go_to(number)
        else:
            self._report(trace)
            self._workspace.say("The run is at its end.")

    def go_to(self, number: int) -> None:
        if (trace := self.trace) is not None and number < len(trace.events):
            self.cursor = trace.events[number]
            self._workspace.go_to(self._workspace.end)
            self._view.reveal(self.cursor.node)
            self._workspace.say(None)

    def go_to_first_nan(self) -> None:
        trace = self._resumed()
        self._advance(trace, until_nan=True)
        if (bad := first_bad_entry(trace)) is None:
            self._report(trace)
            self._workspace.say("No value holds a NaN or an infinity on these inputs.")
            return
        self.colour, self.bad_entry = "nan", bad
        for _, held, index in (*bad.operands, bad.entry):
            if index is not None:
                self.slices.keep(self.slices[held.shape].going_to(index))
        if bad.event is None:
            self._workspace.go_to(self._workspace.end)
            self._view.reveal(bad.entry.value)
        else:
            self.go_to(bad.event.number)
        self._workspace.say(bad.sentence)

    def colour_by(self, colour: str) -> None:
        if colour in MEASURES and (self.trace is None or self._is_stale(self.trace)):
            self.run_all()
        self.colour = colour

    def colouring(self, scene: Scene) -> Colouring | None:
        try:
            return colouring(scene, self.colour, self.trace) if self.colour else None
        except WorkbenchError:  # this graph has not been run, or has no such annotation
            return None

    def unreached(self, scene: Scene) -> list[str]:
        """The cards that stepping has not come to."""
        workspace = self._workspace
        if self.trace is None or self.cursor is None or workspace.position != workspace.end:
            return []
        if self._view.trail and scene.graph not in all_graphs(workspace.graph):
            return []  # a function's body runs as one step
        ran = {event.node for event in self.trace.events[: self.cursor.number + 1]}
        cards = (card for card in scene.cards.values() if card.kind in ("node", "scope"))
        return [card.id for card in cards if not card.bodies and ran.isdisjoint(card.nodes)]

    def _resumed(self) -> Trace:
        trace = self.trace
        return self._start() if trace is None or self._is_stale(trace) else trace

    def _is_stale(self, trace: Trace) -> bool:
        """Whether a cell has changed one of its inputs since."""
        feeds = self._own_feeds().items()
        return not all(name in trace and _is_same(trace[name], feed) for name, feed in feeds)

    def _start(self) -> Trace:
        graph = self._workspace.graph
        self._forget()
        trace = self._trace = graph.trace(self._feeds(), paused=True, seed=self.seed)
        self._workspace.go_to(self._workspace.end)
        unfit = [v.name for v in graph.inputs if v.name in self.given and v.name not in self._fed]
        names = listed(map(quote, unfit), 4)
        self._workspace.say(names and f"What was given for {names} no longer fits, so is not used.")
        return trace

    def _advance(self, trace: Trace, until_nan: bool) -> None:
        total = len(trace.graph.ops) or 1  # a loop may take it past that
        while not (until_nan and trace.first_nan) and trace.step():
            done = len(trace.events)
            report(f"Running: {plural(done, 'node')}", done / total if done <= total else None)

    def _report(self, trace: Trace) -> None:
        if trace.error:
            self._view.reveal(trace.error.node)
            raise WorkbenchError(str(trace.error))

    def _forget(self) -> None:
        self._trace = self.cursor = self.bad_entry = None


def _is_same(a: Any, b: Any) -> bool:
    """To the bit, so that a NaN is the same as itself."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return bool(a == b)
    if a.dtype.kind == "O" or (a.dtype, a.shape) != (b.dtype, b.shape):
        return np.array_equal(a, b)
    return a.tobytes() == b.tobytes()


def _shaped(typed: Any, value: Value) -> Any:
    """One number fills the input, and a flat list is folded into its shape."""
    items = typed if isinstance(typed, list) else [typed]
    if value.shape is None or value.type.container or any(isinstance(x, list) for x in items):
        return typed
    sizes = [size if isinstance(size, int) else 1 for size in value.shape]
    known = math.prod(sizes)
    if len(items) == 1:
        return np.broadcast_to(items[0], sizes)
    free = [axis for axis, size in enumerate(value.shape) if not isinstance(size, int)]
    if free and known and len(items) % known == 0:
        sizes[free[-1]] = len(items) // known
    if math.prod(sizes) != len(items):
        raise WorkbenchError(
            f"The input {quote(value.name)} takes {value.type}, which {len(items):,} entries "
            "do not fill."
        )
    return np.reshape(items, sizes)
