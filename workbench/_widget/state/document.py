"""What is open, with the steps that led to it. Undo is a list of these."""

from __future__ import annotations

import os
from collections.abc import Sequence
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
from ...engine.ir.graph import Graph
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

    def numbered(self, position: int) -> tuple[int, int]:
        """A step's number, and out of how many. Rewrites count from 1 again, as a verdict does."""
        if position <= self.edits:
            return position, self.edits
        return position - self.edits, len(self.rewrites)

    def rewritten(self, did: str, graph: Graph, steps: Sequence[Step]) -> Document:
        start = self._as_start()
        return replace(start, did=did, graph=graph, steps=(*start.steps, *steps), verdict=None)

    def edited(self, did: str, graph: Graph, steps: Sequence[Step]) -> Document:
        after = self.rewritten(did, graph, steps)
        return replace(after, edits=len(after.steps))

    def _as_start(self) -> Document:
        """Work on a diff goes on from its newer model."""
        return self if self.diff is None else replace(self, original=self.graph, diff=None)


def open_document(source: Openable, name: str = "") -> Document:
    name = _file_name(source) or name
    did = f"opening {printable(name or 'a graph')}"
    if isinstance(source, History):
        start, end, steps = source.original, source.graph, tuple(source.steps)
        return Document(name or end.name, did, start, end, steps, verdict=source.verdict)
    if isinstance(source, Diff):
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
