"""The record of one rewrite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from ..ir.graph import Graph, Node
from ..support.display import Drawn
from ..support.errors import printable
from .changes import is_redefined, only_in
from .patch import Patch, in_order
from .pickling import Pickled
from .revision import Revision

# For a step whose two graphs are not meant to agree on the same feeds, such as a cut. It is called
# as check(before, after, given feeds, tolerance), and gives a Verdict.
OwnCheck: TypeAlias = Callable[[Graph, Graph, Any, float | None], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Step(Drawn, Pickled):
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
    patched: Revision | None = None  # what `patch` was applied to, which may be a body
    check: OwnCheck | None = None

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
    old, new = in_order(patch.removed), in_order(patch.added)
    removed, added = _only_in(old, new), _only_in(new, old)
    return Step(name, reason, removed, added, before, after, patch, kind, after.previous)


def _only_in(nodes: Sequence[Node], others: Sequence[Node]) -> tuple[Node, ...]:
    """Where a node is on both sides, that includes what is only in its bodies on this one."""
    own = only_in(nodes, others, is_redefined)
    if not (hosts := {other.id: other.bodies for other in others if other.bodies}):
        return tuple(own)
    found, listed = [], set(own)
    for node in nodes:
        if node in listed:
            found.append(node)
        for name, theirs in hosts.get(node.id, {}).items():
            if (body := node.bodies.get(name, theirs)) is not theirs:
                found += _only_in(body.nodes, theirs.nodes)
    return tuple(found)


# The steps that made a graph, for whoever wants to replay them.
_STEPS: WeakKeyDictionary[Graph, Sequence[Step]] = WeakKeyDictionary()


def remember(graph: Graph, steps: Sequence[Step]) -> None:
    """`graph` must not be one that a step holds, or it would never be freed."""
    _STEPS[graph] = tuple(steps)


def steps_of(graph: Graph) -> Sequence[Step]:
    """One step for each builder call or gradient rule that made `graph`; none for other graphs."""
    return _STEPS.get(graph, ())
