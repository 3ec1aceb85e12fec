"""The part of the builder that records each call as a step, which can be undone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..editing.editor import Change
from ..editing.step import Step, patch_step
from ..ir.graph import Graph, Node, Value
from ..support.errors import WorkbenchError, quote
from .graphs import GraphMaker
from .growing import GrowingEditor
from .ops import State


class Journal(GraphMaker):
    def __init__(self, start: Graph) -> None:
        super().__init__(start.header)
        self._editor = GrowingEditor(start)
        self._steps: list[Step] = []  # one for each call
        self._undone: list[Step] = []

    def undo(self) -> None:
        """Take back the last call, whether it added something or edited it.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]))
        >>> b.undo()
        >>> b.nodes
        ()
        """
        self._check_at_top("undo")
        if not self._steps:
            raise WorkbenchError("There is nothing to undo.")
        self._undone.append(self._steps[-1])
        self._go_back(len(self._steps) - 1)

    def redo(self) -> None:
        """Make again the call that `undo` took back."""
        self._check_at_top("redo")
        step = self._undone[-1] if self._undone else None
        if step is None or step.patch is None or step.revision_before is not self._editor.revision:
            raise WorkbenchError("There is nothing to redo.")
        self._editor.apply(step.patch)
        self._editor.revision = step.revision_after
        self._steps.append(self._undone.pop())
        self.header, self._directory = self._editor.header, None

    def _graph(self) -> Graph:
        return self._editor.graph()

    def _gathered(self) -> Graph:
        graph = self._graph()
        return replace(
            graph,
            inputs=(*graph.inputs, *self._inputs),
            nodes=(*graph.nodes, *self._nodes),
            weights=(*graph.weights, *self._weights),
        )

    def _finish_call(self) -> None:
        nodes, weights, inputs = self._nodes, self._weights, self._inputs
        if nodes:
            main = nodes[-1] if len(nodes) < 3 else next((n for n in nodes if n.bodies), nodes[-1])
            reason = f"add {main.label}"
        elif inputs or weights:
            reason = (
                f"add the {'input' if inputs else 'weight'} {quote((inputs or weights)[0].name)}"
            )
        elif self.header is not self._editor.header:
            reason = "define a function"
        else:
            return
        editor, before = self._editor, self._editor.revision
        patch = editor.append(self.header, nodes, weights, inputs)
        self._record(Step("build", reason, (), tuple(nodes), before, editor.revision, patch))

    def _commit(self, change: Change) -> Step:
        editor, before = self._editor, self._editor.revision
        if self.header is not editor.header:
            change = replace(change, header=self.header)
        patch = editor.change(change, sweep=False, same_values=False)
        return self._record(patch_step("build", change.reason, patch, before, editor.revision))

    def _record(self, step: Step) -> Step:
        self._steps.append(step)
        self._nodes, self._weights, self._inputs, self._own = [], [], [], {}
        return step

    def _state(self) -> State:
        return (
            len(self._nodes),
            len(self._weights),
            self.header,
            len(self._inputs),
            len(self._steps),
            self._editor.revision,
        )

    def _restore(self, state: State) -> None:
        self._go_back(state[4])
        super()._restore(state)

    def _go_back(self, count: int) -> None:
        if count < len(self._steps):
            self._editor.go_back(self._steps[count].revision_before)
            del self._steps[count:]
            self.header, self._directory = self._editor.header, None

    def _latest(self, value: Value) -> Value | None:
        return self._editor.value(value.id) or self._own.get(value.id)

    def _maker_of(self, value: Value) -> Node | None:
        return self._editor.producer(value)

    def _current(self, node: Node) -> Node | None:
        return self._editor.current(node)

    def _graph_inputs(self) -> Sequence[Value]:
        return self._editor.inputs

    def _graph_outputs(self) -> Sequence[Value]:
        return self._editor.outputs

    def _mark(self, outputs: Sequence[Value]) -> None:
        self._check_at_top("output")
        if tuple(outputs) != self._editor.outputs:
            self._commit(Change("mark the outputs", outputs=outputs))

    def _mark_more(self, outputs: Sequence[Value]) -> None:
        self._check_at_top("output")
        editor, before = self._editor, self._editor.revision
        if new := [value for value in dict.fromkeys(outputs) if not editor.is_output(value)]:
            patch = editor.append(self.header, outputs=new)
            self._record(Step("build", "mark the outputs", (), (), before, editor.revision, patch))

    def _update(self, node: Node, reason: str) -> None:
        if (b := self._here()) is not self:
            return b._update(node, reason)
        self.header = self.header.with_metadata()
        self._commit(Change(reason, update=[node]))
        return None

    def _check_at_top(self, method: str) -> None:
        if self._open_calls or self._inner is not None:
            raise WorkbenchError(f"b.{method} cannot be used inside a body; return its results.")
