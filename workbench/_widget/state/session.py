"""One workbench's state: its parts, each given those that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ...engine.checks.verdict import Verdict
from ...engine.ir.graph import Node, Value
from ...renderers.colouring import Colouring
from ...renderers.scene import Scene
from .background import Background
from .build_state import BuildState
from .check_state import CheckState
from .document import Openable
from .fields import look_up
from .file_actions import FileActions
from .held_values import HeldValues
from .layout import Layout
from .pass_state import PassState
from .precision_state import PrecisionState
from .profile_state import ProfileState
from .run_state import RunState
from .surgery_state import SurgeryState
from .view_state import ViewState
from .workspace import Workspace


class Session:
    def __init__(self, source: Openable = None, variables: Mapping[str, Any] | None = None) -> None:
        """`variables` are the notebook's, for fields to name."""
        variable = partial(look_up, {} if variables is None else variables)
        self.background = background = Background()
        self.workspace = workspace = Workspace(source)
        self.layout = Layout(workspace)
        self.view = view = ViewState(workspace)
        self.build = BuildState(workspace, view, background, variable)
        self.passes = PassState(workspace, view, background)
        self.run = RunState(workspace, view, variable)
        self.values = HeldValues(view, self.run)
        self.checks = CheckState(workspace, view, background, self.run)
        self.precision = PrecisionState(workspace, view, self.run, variable)
        self.profile = ProfileState(workspace, view, self.run)
        self.surgery = SurgeryState(workspace, view, self.passes, variable)
        self.files = FileActions(workspace, view, self.colouring, self.checks)

    def note_export(self, name: str, verdict: Verdict) -> None:
        """The open graph is a module's export. If they differ, go to the place."""
        self.workspace.document = replace(self.workspace.document, name=name, export=verdict)
        if not verdict:
            self.checks.tell_of_export()

    def colouring(self, scene: Scene) -> Colouring | None:
        of_a_tab = self.precision.colouring(scene) or self.profile.colouring(scene)
        return of_a_tab or self.run.colouring(scene)

    def pick(self, pane: int, part: str) -> None:
        """A click on the picture. It fills the Build form's input if that is waiting for one."""
        found = self.view.find(pane, part)
        if self.view.tab == "Build" and isinstance(found, Node | Value) and self.build.offer(found):
            self.view.repaint()
        else:
            self.view.select(found)
