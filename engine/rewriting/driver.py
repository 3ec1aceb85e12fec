"""Runs passes on a graph and its bodies, and records each rewrite as a step."""

from __future__ import annotations

from dataclasses import replace

from ..editor import Change, Editor
from ..graph import Graph
from ..history import Step, patch_step
from ..moment import Moment
from ..progress import checkpoint
from .base import Pass


class Driver:
    def __init__(self, graph: Graph) -> None:
        self.editor = Editor(graph)
        self.steps: list[Step] = []
        self._now: Moment = self.editor.moment

    def run(self, pass_: Pass) -> bool:
        """Run one pass until it finds nothing more. True if it changed anything."""
        start = len(self.steps)
        while self._sweep(pass_, self.editor):
            pass
        return len(self.steps) > start

    def _sweep(self, pass_: Pass, editor: Editor) -> bool:
        start = len(self.steps)
        for found in editor.nodes() if pass_._in_bodies else ():
            for name in found.bodies:
                if (node := editor.current(found)) is not None:
                    body = editor.open_body(node, name)
                    if self._sweep(pass_, body):
                        editor.close_body(body)
                        self._extend_last_step(editor)
        for proposal in pass_._proposals(editor):
            checkpoint()
            if isinstance(proposal, Change):
                patch = editor.change(proposal, same_values=pass_.kind != "interface")
                step = patch_step(
                    pass_.name, proposal.reason, patch, self._now, editor.moment, pass_.kind
                )
                self.steps.append(step)
                self._now = editor.moment
        if editor.retype():
            self._extend_last_step(editor)
        return len(self.steps) > start

    def _extend_last_step(self, editor: Editor) -> None:
        """Book-keeping patches belong to the rewrite that caused them."""
        self._now = editor.moment
        self.steps[-1] = replace(self.steps[-1], _after=self._now)
