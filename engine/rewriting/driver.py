"""Runs passes on a graph and its bodies, and records each rewrite as a step."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from ..checks.diff import diff
from ..editing.editor import Change, Editor
from ..editing.patch import Patch
from ..editing.pickling import Pickled
from ..editing.revision import Revision
from ..editing.step import Step, patch_step
from ..ir.graph import Graph, Node, all_nodes
from ..ir.problems import check_opset
from ..shapes.constraints import separate_sizes
from ..support.errors import WorkbenchError, printable, raised
from ..support.progress import checkpoint, report
from .base import Pass
from .batching import Batch

# A pass is taken to loop when it makes this many rewrites without the graph getting smaller.
_SPARE_REWRITES = 1000
_REWRITES_PER_NODE = 10
_MAX_ROUNDS = 200


class PassFailed(Pickled, WorkbenchError):
    """A pass raised, looped or made an invalid graph. `graph` and `steps` are from before it."""

    def __init__(self, name: str, cause: str, graph: Graph, steps: Sequence[Step]) -> None:
        self.name, self.graph, self.steps = name, graph, steps
        self.sentence = f"The pass {printable(name)} was stopped: {cause.rstrip('.')}."
        super().__init__(f"{self.sentence} The graph before it is this error's `.graph`.")


class Driver:
    def __init__(self, graph: Graph) -> None:
        check_opset(graph.opset)
        self._original = graph
        self.editor = Editor(separate_sizes(graph))
        self.steps: list[Step] = []
        self._now: Revision = self.editor.revision
        self._allowance = _SPARE_REWRITES + _REWRITES_PER_NODE * sum(1 for _ in all_nodes(graph))
        self._last_allowed = 0
        # The passes that found nothing in a body, which need not look at it again.
        self._settled: WeakKeyDictionary[Graph, set[Pass]] = WeakKeyDictionary()

    @property
    def graph(self) -> Graph:
        return self.editor.graph() if self.steps else self._original

    def run(self, pass_: Pass, at: Node | None = None) -> bool:
        """Run one pass until it finds nothing more. True if it changed anything.

        With `at`, make only the first rewrite that starts at that node or removes it. The node may
        be in a body. If the pass fails, all that it did is undone and PassFailed is raised.
        """
        start = len(self.steps)
        with self._guarding(pass_):
            if pass_.check_options is not None:
                pass_.check_options(self.editor.graph(), **pass_.options)
            if pass_.whole is not None:
                self._exchange(pass_, pass_.whole(self.editor.graph(), **pass_.options))
            elif at is not None:
                self._sweep(pass_, self.editor, at)
            else:
                self._repeat(pass_)
        return len(self.steps) > start

    def run_to_fixed_point(self, *pipelines: Sequence[Pass]) -> None:
        """Go round each pipeline until all its passes have seen the graph, and found nothing."""
        seen: dict[Pass, int] = {}  # how many steps there were when each pass last finished
        done = 0.0
        for pipeline in pipelines:
            for turn, pass_ in enumerate(itertools.cycle(pipeline)):
                if all(seen.get(other) == len(self.steps) for other in pipeline):
                    break
                if turn > _MAX_ROUNDS * len(pipeline):
                    self._refuse_endless(pipeline)
                if seen.get(pass_) != len(self.steps):
                    # The number of rounds is not known, but each has less to do than the last.
                    done += (1 - done) / (2 * len(pipelines[-1]))
                    report(pass_.name, done)
                    self.run(pass_)
                    seen[pass_] = len(self.steps)

    def _refuse_endless(self, pipeline: Sequence[Pass]) -> None:
        names = sorted({step.name for step in self.steps[-len(pipeline) :]})
        with self._guarding(next(p for p in pipeline if p.name == self.steps[-1].name)):
            raise WorkbenchError(f"it loops: {' and '.join(names)} keep undoing each other.")

    def count(self, pass_: Pass, at: Node | None = None) -> int:
        """How many rewrites the pass would make. The graph stays as it is."""
        mark = self._mark()
        try:
            self.run(pass_, at)
            return len(self.steps) - mark[2]
        finally:
            self._go_back(*mark)

    def _mark(self) -> tuple[Editor, Revision, int]:
        return self.editor, self.editor.revision, len(self.steps)

    def _go_back(self, editor: Editor, revision: Revision, steps: int) -> None:
        editor.go_back(revision)
        self.editor, self._now = editor, revision
        del self.steps[steps:]

    @contextmanager
    def _guarding(self, pass_: Pass) -> Iterator[None]:
        mark = self._mark()
        try:
            yield
        except Exception as error:
            self._go_back(*mark)
            cause = (
                str(error) if isinstance(error, WorkbenchError) else f"it raised {raised(error)}"
            )
            raise PassFailed(pass_.name, cause, self.graph, list(self.steps)) from error

    def _repeat(self, pass_: Pass) -> None:
        smallest = len(self.editor)
        self._allowance = max(self._allowance, _REWRITES_PER_NODE * smallest)
        self._last_allowed = len(self.steps) + self._allowance
        while self._sweep(pass_, self.editor):
            if len(self.editor) < smallest:
                smallest, self._last_allowed = len(self.editor), len(self.steps) + self._allowance

    def _sweep(self, pass_: Pass, editor: Editor, at: Node | None = None) -> bool:
        start = len(self.steps)
        if pass_.in_bodies:
            self._sweep_bodies(pass_, editor, at)
        is_here = at is None or editor.current(at) is not None
        batch = Batch(editor)
        for proposal in pass_.proposals(editor) if is_here else ():
            checkpoint()
            if not isinstance(proposal, Change):
                continue
            if at is None and _keeps_values(pass_, proposal) and batch.holds(proposal):
                continue
            if self._make(pass_, editor, [proposal], at) and at:
                break
        if held := batch.release():
            self._make(pass_, editor, held, None)
        if len(self.steps) > start and editor.retype():
            self._extend_last_step(editor)
        return len(self.steps) > start

    def _sweep_bodies(self, pass_: Pass, editor: Editor, at: Node | None) -> None:
        for found in editor.hosts():
            for name in found.bodies:
                node = editor.current(found)
                if node is None or pass_ in self._settled.get(node.bodies[name], ()):
                    continue
                body = editor.open_body(node, name)
                if self._sweep(pass_, body, at):
                    editor.close_body(body)
                    self._extend_last_step(editor)
                elif at is None:
                    self._settled.setdefault(node.bodies[name], set()).add(pass_)

    def _make(self, pass_: Pass, editor: Editor, changes: list[Change], at: Node | None) -> bool:
        change, more = changes[0], len(changes) - 1
        if at is None and len(self.steps) >= self._last_allowed:
            raise WorkbenchError(
                f"it loops. After {self._allowance:,} rewrites the graph is no smaller, and it "
                f"still wants another ({printable(change.reason.rstrip('.'))})"
            )
        before = editor.revision
        patch = editor.change(*changes, same_values=_keeps_values(pass_, change), inherit=True)
        reason = change.reason + f" This step makes {more:,} more such rewrites." * bool(more)
        step = patch_step(pass_.name, reason, patch, self._now, editor.revision, pass_.kind)
        if at is not None and all(n is None or n.id != at.id for n in (change.at, *step.removed)):
            editor.go_back(before)
            return False
        _check_fit(editor, patch)
        self.steps.append(step)
        self._now = editor.revision
        return True

    def _extend_last_step(self, editor: Editor) -> None:
        """Book-keeping patches belong to the rewrite that caused them."""
        patch, last = editor.revision.patch, self.steps[-1]
        assert patch is not None
        _check_fit(editor, patch)
        gone = [node for node, _ in patch.removed if editor.current(node) is None]
        self._now = editor.revision
        self.steps[-1] = replace(last, removed=(*last.removed, *gone), revision_after=self._now)

    def _exchange(self, pass_: Pass, graph: Graph) -> None:
        before = self.editor.graph()
        if graph is before:
            return
        if not before.problems and (problems := graph.problems):
            raise WorkbenchError(f"it made an invalid graph. {problems[0]}")
        graph = separate_sizes(graph)
        found = diff(before, graph)
        self.editor = Editor(graph)
        removed, added, after = tuple(found.removed), tuple(found.added), self.editor.revision
        step = Step(pass_.name, pass_.summary, removed, added, self._now, after, None, pass_.kind)
        self.steps.append(replace(step, check=pass_.check))
        self._now = after


def _keeps_values(pass_: Pass, change: Change) -> bool:
    return pass_.kind != "interface" if change.same_values is None else change.same_values


def _check_fit(editor: Editor, patch: Patch) -> None:
    """No node may stop fitting its inputs. One in a body may: that branch may never be taken."""
    if editor.host is not None or editor.header.draft:
        return
    for node, _ in patch.added:
        if node.problem and not any(old.problem for old, _ in patch.removed):
            raise WorkbenchError(f"it made an invalid graph. {node.label}: {node.problem}")


def count_rewrites(graph: Graph, among: Sequence[Pass], at: Node | None = None) -> dict[Pass, int]:
    """The passes that would change the graph, or node `at`, each with the number of its rewrites.

    One that exchanges the whole graph is not tried: another tool may be slow, or have side effects.
    """
    driver, counts = Driver(graph), {}
    for index, pass_ in enumerate(among):
        report("Looking for rewrites", index / len(among))
        with suppress(PassFailed):  # it needs options, or the graph is beyond it
            if pass_.whole is None and (count := driver.count(pass_, at)):
                counts[pass_] = count
    return counts
