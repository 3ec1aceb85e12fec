"""The pipeline as the user has ticked and ordered it, and the applying of passes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ...engine.explain import NearMiss, is_own, why_not
from ...engine.ir.graph import Graph, Node
from ...engine.passes.catalogue import find_pass, passes
from ...engine.passes.pipeline import run_pipeline
from ...engine.rewriting.base import Pass
from ...engine.rewriting.driver import Driver, PassFailed, count_rewrites
from ...engine.support.errors import WorkbenchError, plural, printable, quote
from .background import Background, Deferred
from .document import Document
from .view_state import ViewState
from .workspace import Workspace


class PassState:
    def __init__(self, workspace: Workspace, view: ViewState, background: Background) -> None:
        self._workspace, self._view, self._background = workspace, view, background
        self.pipeline = {pass_.name: pass_ for pass_ in (*passes.default, *passes)}
        self.ticked = {pass_.name for pass_ in passes.default}
        self.chosen: str | None = None  # the pass whose details are open
        self.asked_about: Node | None = None  # the node of the last "why not?"

    def offer(self, extra: Iterable[str | Pass]) -> None:
        """Put the user's own passes first, ticked."""
        own = {pass_.name: pass_ for pass_ in map(find_pass, extra)}
        self.pipeline = {**own, **self.pipeline, **own}
        self.ticked |= own.keys()

    def choose(self, name: str) -> None:
        self.chosen = None if name == self.chosen else name

    def tick(self, name: str, ticked: bool) -> None:
        self.ticked = self.ticked | {name} if ticked else self.ticked - {name}

    def reorder(self, name: str, by: int) -> None:
        names = list(self.pipeline)
        place = max(names.index(name) + by, 0)
        names.remove(name)
        names.insert(place, name)
        self.pipeline = {name: self.pipeline[name] for name in names}

    def set_option(self, name: str, option: str, typed: str | bool) -> None:
        value = typed if isinstance(typed, bool) else _read_option(typed)
        self.pipeline[name] = self.pipeline[name](**{option: value})

    def counts(self) -> Deferred[dict[str, int]]:
        """For each pass that would change the graph, the number of its rewrites.

        The default pipeline's come first, since the others, such as casting every op, take longer.
        """
        graph, background = self._workspace.graph, self._background
        if not graph.outputs:
            return Deferred({})
        default = {pass_.name for pass_ in passes.default}
        first, rest = (
            background.get(("counts", graph, frozenset(among)), partial(_count, graph, among))
            for wanted in (True, False)
            for among in [tuple(p for p in self.pipeline.values() if (p.name in default) == wanted)]
        )
        return first if first.value is None else Deferred(first.value | (rest.value or {}))

    def failures(self) -> list[str]:
        """Why each of the user's own passes cannot run on the graph, which has no count to show."""
        graph, own = self._workspace.graph, tuple(filter(is_own, self.pipeline.values()))
        if not (own and graph.outputs):
            return []
        return (
            self._background.get(("counts", graph, own), partial(_failures, graph, own)).value or []
        )

    def passes_here(self, node: Node) -> Deferred[list[Pass]]:
        counts = self.counts()
        if counts.value is None:
            return Deferred(error=counts.error)
        graph, among = self._workspace.graph, tuple(self.pipeline[name] for name in counts.value)
        key = "rewrites here", graph, node, among
        return self._background.get(key, lambda: list(count_rewrites(graph, among, node)))

    def ask_why_not(self) -> None:
        self.asked_about = self._view.selected_node()

    def misses_here(self, node: Node) -> Deferred[list[NearMiss]]:
        graph, among = self._workspace.graph, tuple(self.pipeline.values())
        key = "near misses", graph, node, among
        return self._background.get(key, lambda: why_not(graph, node, among))

    def apply_all(self) -> None:
        """Run the ticked passes as `optimize` runs the default ones."""
        ticked = [pass_ for name, pass_ in self.pipeline.items() if name in self.ticked]
        if not ticked:
            raise WorkbenchError("No pass is ticked in the pipeline.")
        self.run("the pipeline", lambda driver: run_pipeline(driver, ticked))

    def apply(self, name: str) -> None:
        self.run(name, lambda driver: driver.run(self.pipeline[name]))

    def apply_here(self, name: str) -> None:
        """Make the one rewrite of a pass at the selected node, and show it."""
        node = self._view.selected_node()
        if self.run(name, lambda driver: driver.run(self.pipeline[name], at=node)):
            self._workspace.move(-1)

    def open_example(self, name: str) -> None:
        """Open the pass's example, with its first rewrite in view."""
        self._workspace.commit(example_document(self.pipeline[name]))
        self._workspace.go_to(1)

    def run(self, what: str, run: Callable[[Driver], object]) -> bool:
        """Put on the timeline what `run` has a driver do. False if that is nothing."""
        workspace = self._workspace
        driver = Driver(workspace.graph_with_outputs())
        try:
            run(driver)
        except PassFailed as error:
            raise WorkbenchError(f"{error.sentence} Nothing was changed.") from error
        if driver.steps:
            did = f"{printable(what)} ({plural(len(driver.steps), 'rewrite')})"
            workspace.commit(workspace.document.rewritten(did, driver.graph, driver.steps))
        else:
            workspace.say(f"Nothing changed: {printable(what)} found nothing to rewrite.")
        return bool(driver.steps)


def example_document(pass_: Pass) -> Document:
    """A pass's example, with the rewrites that the pass makes in it."""
    if (example := pass_.example) is None:
        raise WorkbenchError(f"{printable(pass_.name)} has no example.")
    driver = Driver(example)
    driver.run(pass_.for_example)
    did = f"opening the example of {pass_.name}"
    return Document(pass_.name, did, example, driver.graph, tuple(driver.steps))


def _count(graph: Graph, among: tuple[Pass, ...]) -> dict[str, int]:
    return {pass_.name: count for pass_, count in count_rewrites(graph, among).items()}


def _failures(graph: Graph, among: tuple[Pass, ...]) -> list[str]:
    driver, failures = Driver(graph), []
    for pass_ in (pass_ for pass_ in among if pass_.whole is None):
        try:
            driver.count(pass_)
        except PassFailed as error:
            failures.append(error.sentence)
    return failures


def _read_option(text: str) -> Any:
    """A Python literal; a bare word is a string, and nothing at all is None."""
    text = text.strip()
    if not text or (text.isidentifier() and text not in ("None", "True", "False")):
        return text or None
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise WorkbenchError(
            f"An option is written as in Python, such as 4, 'name' or [1, 2], not {quote(text)}."
        ) from None
