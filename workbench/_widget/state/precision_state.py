"""The tolerance, converting to a small float, and the ranking of a quantised model's layers."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import replace

from ...engine.checks.diff import diff
from ...engine.checks.error_bound import checked_tolerance
from ...engine.checks.regions import same_node
from ...engine.files.loading import load
from ...engine.ir.graph import Graph, Node
from ...engine.precision.mixed import DEFAULT_TOLERANCE, mixed_precision
from ...engine.precision.sensitivity import Sensitivity, sensitivity
from ...engine.support.errors import WorkbenchError, plural, quote
from ...renderers.colouring import Colouring, by_numbers
from ...renderers.scene import Scene
from .document import open_document
from .fields import Lookup, is_variable
from .run_state import RunState
from .view_state import ViewState
from .workspace import Workspace


class PrecisionState:
    def __init__(
        self, workspace: Workspace, view: ViewState, run: RunState, variable: Lookup
    ) -> None:
        self._workspace, self._view, self._run, self._variable = workspace, view, run, variable
        self.quantised = ""  # as typed: a path, or a variable of the notebook
        self._ranking: Sensitivity | None = None
        self.restored = 0  # how many layers of the ranking were last put back

    def set_tolerance(self, typed: str | float | None) -> None:
        """It belongs to the document, so Undo takes it back and another model starts without."""
        tolerance, document = _read_tolerance(typed), self._workspace.document
        if tolerance != document.tolerance:
            did = "setting the tolerance"
            self._workspace.commit(replace(document, did=did, tolerance=tolerance, verdict=None))

    def convert(self, dtype: str) -> None:
        workspace = self._workspace
        graph, document = workspace.graph_with_outputs(), workspace.document
        tolerance = DEFAULT_TOLERANCE if document.tolerance is None else document.tolerance
        with warnings.catch_warnings(action="ignore"):  # the badge tells the verdict
            history = mixed_precision(graph, self._run.take(), tolerance=tolerance, dtype=dtype)
        if not history.steps:
            workspace.say(f"Nothing changed: no node can compute in {dtype} within {tolerance:g}.")
            return
        converted = document.rewritten(f"converting to {dtype}", history.graph, history.steps)
        workspace.commit(replace(converted, tolerance=tolerance, kept=history.kept))

    @property
    def ranking(self) -> Sensitivity | None:
        """The last one, for as long as its original is open."""
        document, ranking = self._workspace.document, self._ranking
        is_open = ranking is not None and ranking.original in (document.original, document.graph)
        return ranking if is_open else None

    def type_quantised(self, text: str) -> None:
        self.quantised = text

    def rank(self) -> None:
        """Against the model that the field names or, if that is empty, across the open change."""
        document, named = self._workspace.document, self.quantised.strip()
        if not named and not document.has_change:
            raise WorkbenchError("Type the quantised model's path, or its variable's name, first.")
        original = document.graph if named and document.diff is None else document.baseline
        other = self._model(named) if named else document.graph
        self._ranking, self.restored = sensitivity(original, other, self._run.take()), 0

    def restore(self, count: int) -> None:
        """Open the original beside the model in which the worst `count` layers are restored."""
        if (ranking := self.ranking) is None:
            return
        old = self._workspace.document
        opened = open_document(diff(ranking.original, ranking.restore(count)), old.name)
        did = f"restoring {plural(count, 'layer')}"
        self._workspace.commit(replace(opened, did=did, tolerance=old.tolerance))
        self.restored = count

    def reveal(self, node: Node) -> None:
        """Later passes may have given the node a new record."""
        self._view.reveal(same_node(node, self._workspace.graph) or node)

    def colouring(self, scene: Scene) -> Colouring | None:
        """While the tab is open, the original's layers are coloured by the harm they do."""
        ranking = self.ranking
        if self._view.tab != "Precision" or not ranking or scene.graph is not ranking.original:
            return None
        return by_numbers([scene], {n.id: gain for n, gain in ranking.gains().items()}, "max")[0]

    def _model(self, named: str) -> Graph:
        return load(self._variable(named) if is_variable(named) else named)


def _read_tolerance(typed: str | float | None) -> float | None:
    if not isinstance(typed, str):
        return None if typed is None else checked_tolerance(typed)
    if not (text := typed.strip()):
        return None
    with contextlib.suppress(ValueError):
        return checked_tolerance(float(text.removesuffix("%")) / (100 if text[-1] == "%" else 1))
    raise WorkbenchError(f"The tolerance is a number such as 0.01 or 1%, not {quote(text)}.")
