"""A graph's rewrites, with the verdict on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..editing.pickling import Pickled
from ..editing.step import Step
from ..ir.graph import Graph, count_ops
from ..support.display import Drawn
from ..support.errors import plural
from .verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class History(Drawn, Pickled):
    """What `optimize` gives: the result, each rewrite on the way, and whether the numbers held.

    >>> b = wb.Builder()
    >>> history = wb.optimize(b.build(b.Relu(b.input("x", [4]) + 0.0)))
    >>> history.graph.ops, len(history.steps), history.verdict.status
    (['Relu'], 1, 'same')
    """

    original: Graph
    graph: Graph
    steps: Sequence[Step]
    verdict: Verdict = field(kw_only=True)

    def __repr__(self) -> str:
        counts = f"{count_ops(self.original):,} -> {plural(count_ops(self.graph), 'op')}"
        return f"<History: {counts} in {plural(len(self.steps), 'step')}. {self.verdict}>"
