"""The Run tab: inputs, running and stepping, colouring, and the outputs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import ipywidgets

from ...engine.executor.trace import Event, Trace
from ...engine.ir.graph import Graph, Value
from ...engine.support.errors import printable
from ...renderers.colouring import annotation_names
from ...renderers.trace_table import steps_and_time
from ..front.widgets import Actions, Sheet
from ..state.fields import Field
from ..state.port_list import Line, Port, Series
from ..state.run_state import RunState
from ..state.view_state import ViewState
from ..state.workspace import Workspace
from .array_view import brief, stats_text
from .controls import Controls, FieldList
from .html import button, div, heading, note, row, span, upload
from .ports import Ports

_STEPS_SHOWN = 6  # up to the cursor
_COLOURS = (("op family", ""), ("time", "time"), ("magnitude", "magnitude"), ("NaN", "nan"))


class RunPanel:
    def __init__(
        self, workspace: Workspace, view: ViewState, run: RunState, controls: Controls
    ) -> None:
        self._workspace, self._view, self._run, self._controls = workspace, view, run, controls
        self._coloured: Graph | None = None
        self._inputs, self._outputs = Ports("inputs"), Ports("outputs")
        self._openers: dict[tuple[type, int], Sheet] = {}  # the rows between the form's fields
        actions: Actions = {
            "upload": run.upload,
            "samples": run.use_samples,
            "event": run.go_to,
            "output": lambda index: view.reveal(workspace.graph.outputs[index]),
            **self._outputs.actions,
        }
        self._form = FieldList(controls, run.type_in, run.run_all)
        sources = controls.sheet("wb-buttons", actions)
        sources.html = upload("Upload .npy/.npz", ["upload"], ".npy,.npz") + button(
            "New samples", ["samples"], "Forget what was given, draw new samples and run"
        )
        transport = controls.box(
            "wb-buttons",
            controls.button("Run", run.run_all, "wb-primary"),
            controls.button("Back", partial(run.step, -1), tooltip="The node before"),
            controls.button("Step", run.step, tooltip="Run one more node"),
            controls.button("First NaN", run.go_to_first_nan),
        )
        self._colour = controls.input(
            ipywidgets.Dropdown, run.colour_by, description="Colour by", options=_COLOURS
        )
        self._results = controls.sheet("wb-results", actions)
        inputs = controls.box("wb-inputs", self._form.widget, sources)
        colour = controls.box("wb-form", self._colour)
        self.widget = controls.box("wb-tab wb-run", transport, inputs, colour, self._results)

    def draw(self) -> None:
        graph, run = self._workspace.graph, self._run
        self._draw_form(sorted(graph.inputs, key=lambda value: value.default is not None))
        if self._coloured is not graph:
            self._coloured = graph
            own = tuple((printable(name, 40), name) for name in annotation_names(graph))
            self._controls.write(self._colour, options=_COLOURS + own)
        offered = [colour for _, colour in self._colour.options]
        self._controls.write(self._colour, value=run.colour if run.colour in offered else "")
        self._results.html = "".join(self._results_html(run.trace))

    def _draw_form(self, inputs: list[Value]) -> None:
        spare, self._openers = self._openers, {}
        lines = [self._form_line(line, spare) for line in self._inputs.lines(inputs)]
        self._form.show(self._run.resets, lines)
        self._controls.discard(spare.values())

    def _form_line(self, line: Line, spare: dict[tuple[type, int], Sheet]) -> Field | Sheet:
        if isinstance(line, Port):
            return self._field(line.value)._replace(is_member=line.is_member)
        key = type(line), line.key
        actions = self._inputs.actions
        sheet: Sheet = spare.pop(key) if key in spare else self._controls.sheet("", actions)
        # What is folded away is fed all the same, so the row owns up to it.
        count = sum(map(self._run.is_set, line.values)) if isinstance(line, Series) else 0
        sheet.html = self._inputs.opening_row(line, f"{count:,} set" * bool(count))
        self._openers[key] = sheet
        return sheet

    def _field(self, value: Value) -> Field:
        run, name = self._run, value.name
        source = "given" if run.is_given(value) else "default" if value.default else "sample"
        about = f"{name}: {value.type}. Type numbers, or the name of a variable of the notebook."
        return Field(name, name, run.typed.get(name, ""), None, f"{source} {value.type}", about)

    def _results_html(self, trace: Trace | None) -> Iterator[str]:
        if trace is None:
            yield note("Type numbers or a variable's name, or leave an input empty for a sample.")
            return
        if (cursor := self._run.cursor) is not None:
            total = f" of {len(trace.events):,}" if trace.done else ""
            yield heading(f"Step {cursor.number + 1:,}{total}")
            for event in trace.events[max(cursor.number + 1 - _STEPS_SHOWN, 0) : cursor.number + 1]:
                yield _event_row(event, event is cursor)
        if trace.done:
            yield heading("Outputs") + self._outputs_html(trace)
            yield note(f"{steps_and_time(trace)}.")
        if trace.error:
            yield note(trace.error, "wb-bad")
        elif trace.first_nan:
            yield note(f"{trace.first_nan.node.label} is the first to give NaN.", "wb-bad")

    def _outputs_html(self, trace: Trace) -> str:
        outputs = trace.graph.outputs
        if not outputs:
            return note("No value is marked as an output. Click a node for its numbers.")
        return self._outputs.html(outputs, partial(self._output_row, trace))

    def _output_row(self, trace: Trace, value: Value) -> str:
        held = brief(trace[value]) if trace.known_value(value) else "not computed"
        content = span(value.name, "wb-strong", 60) + span(held, "wb-code")
        call = ["output", trace.graph.outputs.index(value)]
        return row(content, call, value is self._view.selection, "wb-stack")


def _event_row(event: Event, is_current: bool) -> str:
    loops = "".join(span(f"#{iteration}", "wb-tag") for iteration in event.iteration)
    stats = next(filter(None, event.stats), None)
    numbers = span(stats_text(stats) if stats else "", "wb-muted" if event.finite else "wb-bad")
    content = (
        span(event.node.op_type, "wb-strong") + loops + div("wb-grow wb-cut wb-right", numbers)
    )
    return row(content, ["event", event.number], is_current, title=event.node.label)
