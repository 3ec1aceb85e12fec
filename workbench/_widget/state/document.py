"""What is open, with the steps that led to it. Undo is a list of these."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TypeAlias, cast

from ...engine.builder.builder import Builder, journal_of
from ...engine.checks.diff import Diff
from ...engine.checks.history import History
from ...engine.checks.verdict import Verdict
from ...engine.editing.step import Step, steps_of
from ...engine.files.loading import Source, load
from ...engine.ir.graph import Graph, Node
from ...engine.precision.mixed import PrecisionHistory
from ...engine.support.errors import printable
from ...renderers.comparison import Comparison

Openable: TypeAlias = Source | Builder | History | Diff | None


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    did: str  # what Undo takes back
    original: Graph
    graph: Graph
    steps: tuple[Step, ...] = ()
    edits: int = 0  # so many steps lead up to the last edit; passes made all the later ones
    verdict: Verdict | None = None  # one that came with a History
    diff: Diff | None = None  # `original` and `graph` are then two models, with no steps between
    # What was open just before an edit or, for a diff, any change. Those start a new comparison,
    # and a fault that an earlier one found is still in the graph.
    earlier: tuple[Document, ...] = ()
    opened: Graph | None = None  # as it was opened, once it has been edited by hand
    tolerance: float | None = None  # for its verdicts
    kept: Mapping[Node, str] | None = None  # after a change of precision: why each stayed float32
    export: Verdict | None = None  # if a module was opened: on the graph as it was exported

    @property
    def rewrites(self) -> tuple[Step, ...]:
        """The steps that should have left the numbers alone."""
        return self.steps[self.edits :]

    @property
    def has_change(self) -> bool:
        """Whether there are two graphs that should compute the same."""
        return bool(self.rewrites) or self.diff is not None

    @cached_property
    def baseline(self) -> Graph:
        """The graph that those started from."""
        if not self.edits:
            return self.original
        return self.rewrites[0].before if self.rewrites else self.graph

    @cached_property
    def comparison(self) -> Comparison:
        """All that the passes changed, or the diff."""
        if self.diff is not None:
            return Comparison.of(self.diff)
        return Comparison.across(self.rewrites, self.baseline, self.graph)

    @cached_property
    def groups(self) -> list[range]:
        """The runs of steps that one pass made, counting from 1."""
        groups, start = [], 1
        for _, run in groupby(step.name for step in self.steps):
            groups.append(range(start, start + len(list(run))))
            start = groups[-1].stop
        return groups

    def rewriting_at(self, position: int) -> Document | None:
        """The document whose rewrites the step is among. None for an edit."""
        documents = (*self.earlier, self)
        return next((doc for doc in documents if doc.edits < position <= len(doc.steps)), None)

    def numbered(self, position: int) -> tuple[int, int]:
        """A step's number, and out of how many. Rewrites count from 1 again, as a verdict does."""
        if (document := self.rewriting_at(position)) is not None:
            return position - document.edits, len(document.rewrites)
        before = sum(len(doc.rewrites) for doc in self.earlier if doc.edits < position)
        return position - before, self.building_steps

    @property
    def building_steps(self) -> int:
        return self.edits - sum(len(document.rewrites) for document in self.earlier)

    def rewritten(self, did: str, graph: Graph, steps: Sequence[Step]) -> Document:
        start = self if self.diff is None else self._closed()
        return replace(start, did=did, graph=graph, steps=(*start.steps, *steps), verdict=None)

    def edited(self, did: str, graph: Graph, steps: Sequence[Step]) -> Document:
        after = self._closed().rewritten(did, graph, steps)
        first = self.opened or (self.baseline if self.diff is None else self.graph)
        return replace(after, edits=len(after.steps), opened=first)

    def _closed(self) -> Document:
        """With its comparison set aside. Work on a diff goes on from its newer model."""
        earlier = (*self.earlier, self) if self.has_change else self.earlier
        start = self.original if self.diff is None else self.graph
        return replace(self, original=start, diff=None, earlier=earlier)


def open_document(source: Openable, name: str = "") -> Document:
    name = _file_name(source) or name
    did = f"opening {printable(name or 'a graph')}"
    if isinstance(source, History):
        start, end, steps = source.original, source.graph, tuple(source.steps)
        opened = Document(name or end.name, did, start, end, steps, verdict=source.verdict)
        kept = source.kept if isinstance(source, PrecisionHistory) else None
        return replace(opened, tolerance=source.verdict.tolerance, kept=kept)
    if isinstance(source, Diff):
        name = name or " → ".join(filter(None, map(_file_name, source.files)))
        return Document(name or "diff", did, source.before, source.after, diff=source)
    if isinstance(builder := Builder() if source is None else source, Builder):
        return _built(name, did, journal_of(builder).graph(), journal_of(builder).steps)
    graph = load(cast(Source, source))
    return _built(name, did, graph, steps_of(graph))


def _file_name(source: object) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else ""


def _built(name: str, did: str, graph: Graph, calls: Sequence[Step]) -> Document:
    start = calls[0].before if calls else graph
    return Document(name or graph.name, did, start, graph, tuple(calls), edits=len(calls))
