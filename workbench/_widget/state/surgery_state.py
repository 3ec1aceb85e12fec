"""Cutting, joining, freeing a batch and changing the opset, each as a step on the timeline."""

from __future__ import annotations

from collections.abc import Sequence

from ...engine.files.loading import load
from ...engine.ir.graph import Graph, Node, Value, own_values
from ...engine.ir.traits import fixed_values
from ...engine.passes.catalogue import passes
from ...engine.passes.opsets import opset_pass
from ...engine.rewriting.base import Pass
from ...engine.support.errors import WorkbenchError, listed, quote
from ...engine.surgery.cutting import inputs_from
from ...engine.surgery.links import read_links
from ...engine.surgery.scopes import border_around
from ...engine.surgery.steps import cut_pass, join_pass
from .fields import Lookup, is_variable
from .pass_state import PassState
from .view_state import Scope, ViewState
from .workspace import Workspace


class SurgeryState:
    def __init__(
        self, workspace: Workspace, view: ViewState, passes: PassState, variable: Lookup
    ) -> None:
        self._workspace, self._view, self._passes, self._variable = (
            workspace,
            view,
            passes,
            variable,
        )

    def can_cut_at(self, item: Node | Value | Scope) -> bool:
        """Only at the top level of the latest graph."""
        graph = self._workspace.graph
        if isinstance(item, Node | Value):
            return item in (graph.nodes if isinstance(item, Node) else own_values(graph)) and bool(
                graph.outputs
            )
        return bool(graph.outputs) and not set(item.nodes).isdisjoint(graph.nodes)

    def cut_here(self) -> None:
        """The selection's results become the outputs."""
        self._cut(self._workspace.graph.inputs, self._border()[1])

    def start_here(self) -> None:
        """What the selection reads becomes an input, and so does all else that crosses the cut."""
        graph = self._workspace.graph
        self._cut(inputs_from(graph, self._border()[0]), graph.outputs)

    def keep_only(self) -> None:
        self._cut(*self._border())

    def _border(self) -> tuple[Sequence[Value], Sequence[Value]]:
        graph, item = self._workspace.graph, self._view.selection
        if item is None or not self.can_cut_at(item):
            raise WorkbenchError("Select a node, a value or a scope of the latest graph first.")
        if isinstance(item, Value):
            return [item], [item]
        if not isinstance(item, Node):
            return border_around(graph, set(item.nodes))
        fixed = fixed_values(graph)
        return [value for value in item.reads if value not in fixed], list(
            filter(None, item.outputs)
        )

    def _cut(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self._apply(cut_pass(inputs, outputs))
        graph = self._workspace.graph
        takes, gives = (
            listed((quote(v.name) for v in side), 6) for side in (graph.inputs, graph.outputs)
        )
        self._workspace.say(f"The graph now takes {takes or 'nothing'}, and gives {gives}.")

    def set_opset(self, typed: str) -> None:
        if not typed.strip().isdecimal():
            raise WorkbenchError(f"An opset is a whole number, such as 17, not {quote(typed)}.")
        self._apply(opset_pass(self._workspace.graph, int(typed)))

    def free_batch(self, typed: str) -> None:
        """The first axis of each input that is as large there as the first input."""
        inputs = [v for v in self._workspace.graph.inputs if v.shape and v.default is None]
        frozen = [value for value in inputs if isinstance((value.shape or ())[0], int)]
        if not frozen:
            raise WorkbenchError("No input has a first axis of a fixed size.")
        alike = (v for v in frozen if (v.shape or ())[:1] == (frozen[0].shape or ())[:1])
        self._apply(passes.make_dynamic(axes={v.name: {0: typed.strip() or "N"} for v in alike}))

    def reorder(self, inputs: str, outputs: str) -> None:
        names = (
            [name.strip() for name in text.split(",") if name.strip()] for text in (inputs, outputs)
        )
        self._apply(passes.reorder_io(*names))

    def join(self, named: str, links: str) -> None:
        if not (named := named.strip()):
            raise WorkbenchError("Type the next model's path, or its variable's name, first.")
        first: Graph = self._workspace.graph_with_outputs()
        second = load(self._variable(named) if is_variable(named) else named)
        self._apply(join_pass(first, second, read_links(first, second, links.split(","))))

    def _apply(self, pass_: Pass) -> None:
        self._passes.run(pass_.name, lambda driver: driver.run(pass_))
