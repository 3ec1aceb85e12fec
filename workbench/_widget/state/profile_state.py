"""The profile of the open graph, and how its rows are grouped and sorted."""

from __future__ import annotations

from ...engine.checks.history import History
from ...engine.checks.verdict import Verdict
from ...engine.executor import onnxruntime_backend
from ...engine.profiling.profile import Profile, Row, Total, profile
from ...renderers.colouring import Colouring, by_profile
from ...renderers.profile_view import ranked
from ...renderers.scene import Scene
from .run_state import RunState
from .view_state import ViewState
from .workspace import Workspace

GROUPINGS = ("nodes", "ops", "scopes")


class ProfileState:
    def __init__(self, workspace: Workspace, view: ViewState, run: RunState) -> None:
        self._workspace, self._view, self._run = workspace, view, run
        self.backend = "onnxruntime" if onnxruntime_backend.is_installed() else "numpy"
        self.grouping, self.measure = "ops", "seconds"
        self._profile: Profile | None = None

    @property
    def profile(self) -> Profile | None:
        """The last one, for as long as its graph is the latest."""
        found = self._profile
        return (
            found.sorted_by(self.measure)
            if found and found.graph is self._workspace.graph
            else None
        )

    def choose_backend(self, backend: str) -> None:
        self.backend = backend

    def group(self, grouping: str) -> None:
        self.grouping = grouping

    def sort(self, measure: str) -> None:
        self.measure = measure

    def measure_graph(self) -> None:
        """After rewrites that kept the inputs and outputs, the graph from before them too."""
        document, graph = self._workspace.document, self._workspace.graph_with_outputs()
        is_comparable = document.has_change and all(
            s.kind != "interface" for s in document.rewrites
        )
        both = History(document.baseline, graph, (), verdict=Verdict("unchecked", ""))
        self._profile = profile(
            both if is_comparable else graph, self._run.take(), backend=self.backend
        )

    def rows(self) -> list[Row | Total]:
        found = self.profile
        return ranked(getattr(found, self.grouping), self.measure) if found else []

    def reveal(self, place: int) -> None:
        """A row's node or, for an op or a scope, its node that has the most."""
        if (found := self.profile) is None:
            return
        if isinstance(row := self.rows()[place], Total):
            row = ranked(found.rows_of(self.grouping, row.name), self.measure)[0]
        self._view.reveal(row.node)

    def colouring(self, scene: Scene) -> Colouring | None:
        """While the tab is open, the cards are coloured by the chosen measure."""
        found = self.profile if self._view.tab == "Profile" else None
        sides = (
            side for side in (found, found and found.before) if side and side.graph is scene.graph
        )
        return next((by_profile([scene], [side])[0] for side in sides), None)
