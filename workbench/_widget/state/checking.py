"""Whether the numbers held: over all the rewrites, and over each alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...engine.checks.blame import judge
from ...engine.checks.compare import compare
from ...engine.checks.history import History
from ...engine.checks.single_steps import StepChecker
from ...engine.checks.verdict import Verdict
from .background import Key, Outcome
from .document import Document

if TYPE_CHECKING:
    from .session import Session


class Checking:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._checker: tuple[object, StepChecker] | None = None  # it keeps recorded values

    def verdict(self) -> Outcome[Verdict] | None:
        """Of the rewrites since the last edit, or of a diff. None if there is nothing to check."""
        document = self._session.document
        if not document.has_change:
            return None
        if document.verdict is not None:
            return Outcome(document.verdict)
        return self._session.chores.get(*self._chore(document))

    @property
    def fault(self) -> Verdict | None:
        """The verdict, if it is in and says "differs"."""
        outcome = self.verdict()
        verdict = None if outcome is None else outcome.value
        return verdict if verdict is not None and verdict.status == "differs" else None

    def step_verdict(self) -> Outcome[Verdict] | None:
        """Of the step in view alone. None for an edit, which is meant to change the numbers."""
        session, running = self._session, self._session.running
        step, key = session.step, (session.document.baseline, running.revision)
        if step is None or session.position <= session.document.edits:
            return None
        if self._checker is None or self._checker[0] != key:
            self._checker = key, StepChecker(running.complete_feeds())
        return session.chores.get(
            ("step's verdict", step, key), partial(self._checker[1].check, step)
        )

    def history(self) -> History:
        """The rewrites since the last edit, with their verdict even if that takes a wait."""
        document = self._session.document
        if (verdict := document.verdict) is None:
            verdict = self._session.chores.now(*self._chore(document))
        return History(document.baseline, document.graph, document.rewrites, verdict=verdict)

    def tell_of_step(self) -> None:
        self._tell(self.step_verdict())

    def tell_of_all(self) -> None:
        """For a fault, also go to the guilty step and select the first node that differs."""
        session = self._session
        if (fault := self.fault) is not None:
            if fault.step in session.document.steps:
                session.go_to(session.document.steps.index(fault.step) + 1)
            if fault.node is not None:
                session.outlook.reveal(fault.node)
        self._tell(self.verdict())

    def _tell(self, outcome: Outcome[Verdict] | None) -> None:
        if outcome is not None and outcome.value is not None:
            self._session.say(str(outcome.value))
        else:
            self._session.chores.retry()

    def _chore(self, document: Document) -> tuple[Key, Callable[[], Verdict]]:
        running = self._session.running
        key = "verdict", document, running.revision
        return key, partial(_judge, document, running.complete_feeds())


def _judge(document: Document, feeds: dict[str, Any] | None) -> Verdict:
    if document.diff is not None:
        return compare(document.original, document.graph, feeds)
    return judge(document.baseline, document.graph, document.rewrites, feeds)
