"""Who gets the room: the picture, or the lists under it."""

from __future__ import annotations

from .workspace import Workspace


class Layout:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lists_asked_for = False

    @property
    def is_roomy(self) -> bool:
        """Until there is a timeline, the picture has most of the room."""
        return not self._workspace.document.steps

    @property
    def shows_lists(self) -> bool:
        return self._lists_asked_for or not self.is_roomy

    def toggle_lists(self) -> None:
        self._lists_asked_for = not self._lists_asked_for
