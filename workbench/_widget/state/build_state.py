"""Building with the mouse. Each edit is a builder call on the latest graph, and a step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...engine.builder.builder import Builder, journal_of
from ...engine.builder.forms import ANY_OP, OpForm
from ...engine.builder.handle import Handle, as_tuple, unwrap
from ...engine.builder.op_methods import op_forms
from ...engine.costs import costs
from ...engine.ir.graph import Graph, Node, Value, own_values
from ...engine.support.errors import WorkbenchError, bytes_text
from .background import Background, Deferred
from .dialogs import Dialog, InputDialog, WeightDialog
from .document import Document
from .fields import Lookup
from .op_dialog import OpDialog
from .view_state import ViewState
from .workspace import Workspace

# The palette starts with these, before all the rest by name.
_EVERYDAY = "Add Sub Mul Div MatMul Gemm Conv Relu Sigmoid Tanh Softmax Reshape Transpose Concat"
_MOST_LISTED_BYTES = 256 << 20  # of weights, which go to temporary files for the code to read


class Preview(NamedTuple):
    outputs: list[Value]
    mistake: str = ""


class BuildState:
    def __init__(
        self, workspace: Workspace, view: ViewState, background: Background, variable: Lookup
    ) -> None:
        self._workspace, self._view = workspace, view
        self._background, self._variable = background, variable
        self.query = ""
        self.dialog: Dialog | None = None
        workspace.on_document.append(self._follow_document)

    # The palette

    def search(self, text: str) -> None:
        self.query = text.strip()

    def palette(self) -> list[OpForm]:
        """The ops whose name has the query, the nearest first; then those whose summary has it."""
        forms, query = op_forms(self._workspace.graph.header), self.query.lower()
        everyday = {name: place for place, name in enumerate(_EVERYDAY.split())}

        def rank(form: OpForm) -> tuple[object, ...]:
            name = form.name.lower()
            nearness = name != query, not name.startswith(query), query not in name
            return *nearness, everyday.get(form.name, len(everyday)), name

        found = (f for f in forms.values() if query in f"{f.name} {f.doc[:120]}".lower())
        return sorted(found, key=rank)

    # Dialogs

    def start(self, name: str) -> None:
        """Begin an "input", a "weight" or an op. An op reads the selection, or the latest value."""
        if name in ("input", "weight"):
            self.dialog = InputDialog() if name == "input" else WeightDialog()
            return
        graph = self._workspace.graph
        self.dialog = OpDialog(op_forms(graph.header)[name], self._likely_input(graph))

    def _likely_input(self, graph: Graph) -> Value | None:
        """Not a selected weight: that was just added, to go in second."""
        selection = self._view.selection
        selected = self._value_of(selection) if isinstance(selection, Node | Value) else None
        latest = [*graph.inputs[:1], *(n.output for n in graph.nodes[-1:] if n.outputs)]
        if selected and not (selected.is_constant and latest):
            return selected
        return next(reversed(latest), None)

    def start_best_match(self) -> None:
        if found := self.palette():
            self.start(found[0].name)

    def start_editing(self) -> None:
        self.dialog = self._dialog_for(self._editable())
        self._view.tab = "Build"

    def _dialog_for(self, item: Node | Value) -> Dialog:
        if isinstance(item, Value):
            return WeightDialog(item) if item.is_constant else InputDialog(item)
        form = op_forms(self._workspace.graph.header).get(item.op_type)
        return OpDialog(form if form and form.domain == item.domain else ANY_OP, node=item)

    def _follow_document(self, replaced: Document) -> None:
        """A form shows what is there now, or closes."""
        if self.dialog is None or replaced.original is not self._workspace.document.original:
            self.dialog = None
        elif (old := self.dialog.edited) and (now := self._view.current(old.id)) is not old:
            self.dialog = self._dialog_for(now) if now and self.can_edit(now) else None

    def stop(self) -> None:
        self.dialog = None

    def fill(self, key: str, value: Any) -> None:
        if self.dialog is not None:
            self.dialog.fill(key, value)

    def make_weights(self) -> None:
        if isinstance(self.dialog, OpDialog):
            self.dialog.make_weights(self._workspace.graph)

    def offer(self, item: Node | Value) -> bool:
        """Fill the waiting input with what was clicked. False if none is waiting."""
        value = self._value_of(item)
        if not isinstance(self.dialog, OpDialog) or not self.dialog.slots or value is None:
            return False
        self.dialog.click(value)
        return True

    def preview(self) -> Preview:
        """What the dialog would give, or what is wrong with it."""
        assert self.dialog is not None
        try:
            made = self.dialog.make(Builder(self._workspace.graph), self._variable)
        except WorkbenchError as error:
            return Preview([], str(error))
        return Preview(_values(made))

    def finish(self) -> None:
        if (dialog := self.dialog) is None:
            return
        made = _values(self._edit(lambda b: dialog.make(b, self._variable)))
        self.dialog = None
        if made:
            makers = (node for node in self._workspace.graph.nodes if made[0] in node.outputs)
            self._view.reveal(next(makers, made[0]))

    # Edits of the selection

    def can_edit(self, item: Node | Value) -> bool:
        """The builder edits the top level of the latest graph, not the bodies in it."""
        graph = self._workspace.graph
        return item in (graph.nodes if isinstance(item, Node) else own_values(graph))

    def is_source(self, item: Node | Value) -> bool:
        """Whether it is an input or a weight. Any other value is changed through its op."""
        graph = self._workspace.graph
        return item in graph.inputs or item in graph.weights

    def delete(self) -> None:
        """What read a deleted node reads that node's first input instead.

        An output's card stands for the mark, so only that goes.
        """
        item = self._editable()
        if item in self._workspace.graph.outputs:
            self.toggle_output()
        elif isinstance(item, Value) and not item.is_constant and not self.is_source(item):
            raise WorkbenchError("A value goes with the op that makes it. Select that op.")
        else:
            self._edit(lambda b: b.delete(item, reconnect=True))

    def toggle_output(self) -> None:
        value, outputs = self._value_of(self._editable()), self._workspace.graph.outputs
        marked = [v for v in outputs if v is not value] if value in outputs else [*outputs, value]
        self._edit(lambda b: setattr(b, "outputs", marked))

    def code(self) -> Deferred[str]:
        graph = self._view.graphs[0] if self._workspace.step else self._workspace.graph
        return self._background.get(("code", graph), partial(_code, graph))

    def _editable(self) -> Node | Value:
        item = self._view.selection
        if not isinstance(item, Node | Value) or not self.can_edit(item):
            raise WorkbenchError("Select a node, an input or a weight of the top level first.")
        return item

    def _value_of(self, item: Node | Value) -> Value | None:
        value = next(filter(None, item.outputs), None) if isinstance(item, Node) else item
        return value if value and self.can_edit(value) else None

    def _edit(self, call: Callable[[Builder], Any]) -> Any:
        workspace = self._workspace
        b = Builder(workspace.graph)
        made = call(b)
        if steps := journal_of(b).steps:
            graph = journal_of(b).graph()
            workspace.commit(workspace.document.edited(steps[-1].reason, graph, steps))
        return made


def _code(graph: Graph) -> str:
    if (size := costs(graph).weight_bytes) > _MOST_LISTED_BYTES:
        raise WorkbenchError(f"Its weights take {bytes_text(size)}. Save it as a .py file instead.")
    return graph.to_code()


def _values(made: Any) -> list[Value]:
    return [unwrap(handle) for handle in as_tuple(made) if isinstance(handle, Handle)]
