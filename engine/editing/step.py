"""The record of a graph's rewrites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..ir.graph import Graph, Node
from ..support.display import Drawn
from ..support.errors import plural, printable
from .patch import Patch
from .revision import Revision

if TYPE_CHECKING:
    from ..checks.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class Step(Drawn):
    """One rewrite. In a cell it shows the graph before and after.

    >>> b = wb.Builder()
    >>> x = b.input("x", [4])
    >>> step = wb.optimize(b.build(x * b.Sigmoid(x))).steps[0]
    >>> step.name, step.before.ops, step.after.ops
    ('fuse_activation_silu', ['Sigmoid', 'Mul'], ['Swish'])
    """

    name: str  # the pass that made it
    reason: str
    removed: tuple[Node, ...]
    added: tuple[Node, ...]
    revision_before: Revision
    revision_after: Revision
    patch: Patch | None = None  # None when the whole graph was exchanged for another
    kind: str = "exact"  # its pass's promise: "exact", "lossy" or "interface"

    @property
    def before(self) -> Graph:
        return self.revision_before.graph()

    @property
    def after(self) -> Graph:
        return self.revision_after.graph()

    def __repr__(self) -> str:
        return f"<Step {printable(self.name)}: {printable(self.reason, 300)}>"


def patch_step(
    name: str, reason: str, patch: Patch, before: Revision, after: Revision, kind: str = "exact"
) -> Step:
    """The step for a patch. A node that was only rewired or moved is neither removed nor added."""
    old = [node for node, _ in sorted(patch.removed, key=lambda placed: placed[1])]
    new = [node for node, _ in sorted(patch.added, key=lambda placed: placed[1])]
    return Step(name, reason, _only_in(old, new), _only_in(new, old), before, after, patch, kind)


def _only_in(nodes: Sequence[Node], others: Sequence[Node]) -> tuple[Node, ...]:
    """Where a node is on both sides, that includes what is only in its bodies on this one."""
    by_id, found = {node.id: node for node in others}, []
    for node in nodes:
        other = by_id.get(node.id)
        if other is None or other.proto is not node.proto:
            found.append(node)
        for name, body in node.bodies.items() if other else ():
            if other and (theirs := other.bodies.get(name, body)) is not body:
                found += _only_in(body.nodes, theirs.nodes)
    return tuple(found)


@dataclass(frozen=True, eq=False, repr=False)
class History(Drawn):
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
        counts = f"{len(self.original.ops):,} -> {plural(len(self.graph.ops), 'op')}"
        return f"<History: {counts} in {plural(len(self.steps), 'step')}. {self.verdict}>"
