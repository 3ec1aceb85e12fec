"""Whether the numbers held: over all the rewrites, and over each alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ...engine.checks.accuracy import Accuracy
from ...engine.checks.blame import judge
from ...engine.checks.compare import compare_graphs
from ...engine.checks.history import History
from ...engine.checks.single_steps import StepChecker
from ...engine.checks.verdict import Verdict
from ...engine.editing.step import Step
from .background import Background, Deferred, Key
from .document import Document
from .run_state import RunState
from .view_state import ViewState
from .workspace import Workspace


class Doubt(NamedTuple):
    document: Document
    outcome: Deferred[Verdict]


class CheckState:
    def __init__(
        self, workspace: Workspace, view: ViewState, background: Background, run: RunState
    ) -> None:
        self._workspace, self._view, self._background, self._run = workspace, view, background, run
        # A checker keeps recorded values, which hold for one baseline and one set of inputs.
        self._checker = lru_cache(1)(
            lambda start, tolerance, _: StepChecker(run.complete_feeds(start), tolerance)
        )

    def verdict(self) -> Deferred[Verdict] | None:
        """Of the rewrites since the last edit, or of a diff. None if there is nothing to check."""
        document = self._workspace.document
        return self._verdict_on(document) if document.has_change else None

    def outputs(self) -> Deferred[dict[str, Accuracy]] | None:
        """That verdict's figures, which may take more runs."""
        if (outcome := self.verdict()) is None or (verdict := outcome.value) is None:
            return None if outcome is None else Deferred(error=outcome.error)
        return self._background.get(("verdict", verdict), lambda: verdict.outputs)

    def doubt(self) -> Doubt | None:
        """The worst verdict from before an edit, or on a diff that has been worked on since.

        None if they all say "same".
        """
        earlier = self._workspace.document.earlier
        doubts = [Doubt(document, self._verdict_on(document)) for document in earlier]
        doubts = [doubt for doubt in doubts if not doubt.outcome.value]
        return min(doubts, key=lambda doubt: not _differs(doubt.outcome), default=None)

    def guilty_steps(self) -> list[Step]:
        document = self._workspace.document
        outcomes = [*map(self._verdict_on, document.earlier), self.verdict()]
        return [v.step for outcome in outcomes if (v := _differs(outcome)) is not None and v.step]

    def cautions(self) -> list[str]:
        """What someone who saves the graph should know of its outputs."""
        outcome, document = self.verdict(), self._workspace.document
        doubts = [self.doubt(), outcome and Doubt(document, outcome)]
        found = (doubt for doubt in doubts if doubt and not doubt.outcome.value)
        cautions = [_caution(doubt, is_latest=doubt.document is document) for doubt in found]
        if document.export is not None and document.export.status == "differs":
            cautions.append("Take care: the export differs from its module in PyTorch.")
        return cautions

    def export(self) -> Deferred[Verdict] | None:
        """Of a module's export, against the module."""
        verdict = self._workspace.document.export
        return None if verdict is None else Deferred(verdict)

    def step_verdict(self) -> Deferred[Verdict] | None:
        """Of the step in view alone. None for an edit, which is meant to change the numbers."""
        workspace = self._workspace
        step, document = workspace.step, workspace.document.rewriting_at(workspace.position)
        if step is None or document is None:
            return None
        key = document.baseline, document.tolerance, self._run.revision
        check = partial(self._checker(*key).check, step)
        return self._background.get(("step's verdict", step, key), check)

    def history(self) -> History:
        """The rewrites since the last edit, with their verdict even if that takes a wait."""
        document = self._workspace.document
        if document.opened is not None and not document.has_change:
            verdict = Verdict("unchecked", "No pass has run since the graph was edited by hand.")
        elif document.export is not None and not document.has_change:
            verdict = document.export
        else:
            verdict = self.wait_for(document)
        return History(document.baseline, document.graph, document.rewrites, verdict=verdict)

    def wait_for(self, document: Document) -> Verdict:
        if document.verdict is not None:
            return document.verdict
        return self._background.now(*self._verdict_work(document))

    def tell_of_step(self) -> None:
        self._tell(self.step_verdict())

    def tell_of_all(self) -> None:
        self._show(self.verdict())

    def tell_of_export(self) -> None:
        self._show(self.export())

    def tell_of_doubt(self) -> None:
        doubt = self.doubt()
        self._show(doubt and doubt.outcome)

    def _show(self, outcome: Deferred[Verdict] | None) -> None:
        """For a fault, also go to the guilty step and select the first node that differs."""
        if (fault := _differs(outcome)) is not None:
            if fault.step in self._workspace.document.steps:
                self._workspace.go_to(self._workspace.document.steps.index(fault.step) + 1)
            if fault.node is not None:
                self._view.reveal(fault.node)
        self._tell(outcome)

    def _tell(self, outcome: Deferred[Verdict] | None) -> None:
        if outcome is not None and outcome.value is not None:
            self._workspace.say(str(outcome.value))
        else:
            self._background.retry()

    def _verdict_on(self, document: Document) -> Deferred[Verdict]:
        if document.verdict is not None:
            return Deferred(document.verdict)
        return self._background.get(*self._verdict_work(document))

    def _verdict_work(self, document: Document) -> tuple[Key, Callable[[], Verdict]]:
        key = "verdict", document, self._run.revision
        return key, partial(_judge, document, self._run.complete_feeds(document.baseline))


def _differs(outcome: Deferred[Verdict] | None) -> Verdict | None:
    """The verdict, if it is in and says so."""
    verdict = None if outcome is None else outcome.value
    return verdict if verdict is not None and verdict.status == "differs" else None


def _caution(doubt: Doubt, is_latest: bool) -> str:
    between = "the rewrites" if is_latest else "the rewrites before an edit"
    if doubt.document.diff is not None:
        between = "going from the first model to the second"
    if _differs(doubt.outcome) is not None:
        return f"Take care: {between} made its outputs differ."
    why = "the check has not finished" if doubt.outcome.pending else "they were not checked"
    return f"Take care: {between} may have changed its outputs; {why}."


def _judge(document: Document, feeds: dict[str, Any] | None) -> Verdict:
    if document.diff is not None:
        return compare_graphs(
            document.original, document.graph, feeds, tolerance=document.tolerance
        )
    graphs = document.baseline, document.graph
    return judge(*graphs, document.rewrites, feeds, tolerance=document.tolerance)
