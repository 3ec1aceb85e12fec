"""Whether the numbers held: over all the rewrites, and over each alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ...engine.checks.blame import judge
from ...engine.checks.compare import compare
from ...engine.checks.history import History
from ...engine.checks.single_steps import StepChecker
from ...engine.checks.verdict import Verdict
from .background import Background, Deferred, Key
from .document import Document
from .run_state import RunState
from .view_state import ViewState
from .workspace import Workspace


class CheckState:
    def __init__(
        self, workspace: Workspace, view: ViewState, background: Background, run: RunState
    ) -> None:
        self._workspace, self._view, self._background, self._run = workspace, view, background, run
        # A checker keeps recorded values, which hold for one baseline and one set of inputs.
        self._checker = lru_cache(1)(lambda *_: StepChecker(run.complete_feeds()))

    def verdict(self) -> Deferred[Verdict] | None:
        """Of the rewrites since the last edit, or of a diff. None if there is nothing to check."""
        document = self._workspace.document
        if not document.has_change:
            return None
        if document.verdict is not None:
            return Deferred(document.verdict)
        return self._background.get(*self._verdict_work(document))

    @property
    def fault(self) -> Verdict | None:
        """The verdict, if it is in and says "differs"."""
        outcome = self.verdict()
        verdict = None if outcome is None else outcome.value
        return verdict if verdict is not None and verdict.status == "differs" else None

    def step_verdict(self) -> Deferred[Verdict] | None:
        """Of the step in view alone. None for an edit, which is meant to change the numbers."""
        step, document = self._workspace.step, self._workspace.document
        if step is None or self._workspace.position <= document.edits:
            return None
        key = document.baseline, self._run.revision
        check = partial(self._checker(*key).check, step)
        return self._background.get(("step's verdict", step, key), check)

    def history(self) -> History:
        """The rewrites since the last edit, with their verdict even if that takes a wait."""
        document = self._workspace.document
        if (verdict := document.verdict) is None:
            verdict = self._background.now(*self._verdict_work(document))
        return History(document.baseline, document.graph, document.rewrites, verdict=verdict)

    def tell_of_step(self) -> None:
        self._tell(self.step_verdict())

    def tell_of_all(self) -> None:
        """For a fault, also go to the guilty step and select the first node that differs."""
        if (fault := self.fault) is not None:
            if fault.step in self._workspace.document.steps:
                self._workspace.go_to(self._workspace.document.steps.index(fault.step) + 1)
            if fault.node is not None:
                self._view.reveal(fault.node)
        self._tell(self.verdict())

    def _tell(self, outcome: Deferred[Verdict] | None) -> None:
        if outcome is not None and outcome.value is not None:
            self._workspace.say(str(outcome.value))
        else:
            self._background.retry()

    def _verdict_work(self, document: Document) -> tuple[Key, Callable[[], Verdict]]:
        key = "verdict", document, self._run.revision
        return key, partial(_judge, document, self._run.complete_feeds())


def _judge(document: Document, feeds: dict[str, Any] | None) -> Verdict:
    if document.diff is not None:
        return compare(document.original, document.graph, feeds)
    return judge(document.baseline, document.graph, document.rewrites, feeds)
