"""The transaction of a whole graph, which records each call as a step that can be undone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..editing.editor import Change
from ..editing.patch import Patch, Signature
from ..editing.step import Step, patch_step
from ..ir.graph import Graph, Node, Value
from ..support.errors import WorkbenchError, quote
from .growing import GrowingEditor
from .transaction import Savepoint, Transaction


class Journal(Transaction):
    """It gathers only what the call in hand makes. The rest of the graph is in `editor`."""

    def __init__(self, start: Graph) -> None:
        super().__init__(start.header)
        self.editor = GrowingEditor(start)
        self.steps: list[Step] = []  # one for each call
        self._undone: list[Step] = []

    @property
    def signature(self) -> Signature:
        return self.editor.signature

    def graph(self) -> Graph:
        return self.editor.graph()

    def graph_with_pending(self) -> Graph:
        """The graph with what the call in hand has made so far."""
        graph = self.graph()
        inputs, nodes = (*graph.inputs, *self.inputs), (*graph.nodes, *self.nodes)
        return replace(graph, inputs=inputs, nodes=nodes, weights=(*graph.weights, *self.weights))

    def latest(self, value: Value) -> Value | None:
        return self.editor.value(value.id) or self._values.get(value.id)

    def current(self, node: Node) -> Node | None:
        return self.editor.current(node)

    def producer(self, value: Value) -> Node | None:
        return self.editor.producer(value)

    def update(self, node: Node, reason: str) -> None:
        self.apply(Change(reason, update=[node]))

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        if tuple(outputs) != self.editor.outputs:
            self.apply(Change("mark the outputs", outputs=outputs))

    def add_outputs(self, outputs: Sequence[Value]) -> None:
        if new := [value for value in dict.fromkeys(outputs) if not self.editor.is_output(value)]:
            self._append("mark the outputs", new)

    def savepoint(self) -> Savepoint:
        lengths = len(self.nodes), len(self.weights), len(self.inputs), len(self.steps)
        return Savepoint(self.header, *lengths, self.editor.revision)

    def roll_back(self, to: Savepoint) -> None:
        self._keep_steps(to.steps)
        super().roll_back(to)

    def commit(self) -> None:
        nodes = self.nodes
        if nodes:
            main = nodes[-1] if len(nodes) < 3 else next((n for n in nodes if n.bodies), nodes[-1])
            self._append(f"add {main.label}")
        elif values := self.inputs or self.weights:
            self._append(f"add the {'input' if self.inputs else 'weight'} {quote(values[0].name)}")
        elif self.header is not self.editor.header:
            self._append("define a function")

    def apply(self, change: Change) -> Patch:
        """Commit a change that does more than append."""
        editor, before = self.editor, self.editor.revision
        if self.header is not editor.header:
            change = replace(change, header=self.header)
        patch = editor.change(change, sweep=False, same_values=False)
        self._record(patch_step("build", change.reason, patch, before, editor.revision))
        return patch

    def undo(self) -> None:
        if not self.steps:
            raise WorkbenchError("There is nothing to undo.")
        self._undone.append(self.steps[-1])
        self._keep_steps(len(self.steps) - 1)

    def redo(self) -> None:
        step = self._undone[-1] if self._undone else None
        if step is None or step.patch is None or step.revision_before is not self.editor.revision:
            raise WorkbenchError("There is nothing to redo.")
        self.editor.apply(step.patch)
        self.editor.revision = step.revision_after
        self.steps.append(self._undone.pop())
        self.header = self.editor.header

    def _append(self, reason: str, outputs: Sequence[Value] = ()) -> None:
        editor, before = self.editor, self.editor.revision
        patch = editor.append(self.header, self.nodes, self.weights, self.inputs, outputs)
        self._record(Step("build", reason, (), tuple(self.nodes), before, editor.revision, patch))

    def _record(self, step: Step) -> None:
        self.steps.append(step)
        self.nodes, self.weights, self.inputs, self._values = [], [], [], {}

    def _keep_steps(self, count: int) -> None:
        if count < len(self.steps):
            self.editor.go_back(self.steps[count].revision_before)
            del self.steps[count:]
            self.header = self.editor.header
