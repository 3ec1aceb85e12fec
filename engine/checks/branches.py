"""The branches of Ifs that no sample took."""

from __future__ import annotations

from collections.abc import Iterator

from ..ir.graph import Graph, Node, all_nodes
from ..ir.index import Index
from ..sampling.guards import follows_from_sizes, guarded_ranges
from ..support.errors import WorkbenchError
from .diff import diff_of
from .pairing import Pairing
from .runs import Body
from .series import Series
from .trial import Outcome, Trial
from .verdict import Verdict

_FORCED_RUNS = 16

Path = tuple[Body, ...]


def untaken(graph: Graph, series: Series) -> list[Path]:
    """Each branch that was never taken but might be, after the branches that lead to it."""

    def within(graph: Graph, path: Path) -> Iterator[Path]:
        for node in graph.nodes:
            for name, body in node.bodies.items():
                longer = (*path, (node, name)) if node.op == "If" else path
                if node.op == "If" and not series.has_entered(longer[-1:]):
                    yield longer
                yield from within(body, longer)

    paths = list(within(graph, ()))
    producer = Index(all_nodes(graph) if paths else ()).producer
    return [path for path in paths if guarded_ranges(path, producer) is not None]


def branch_name(body: Body) -> str:
    return f"the {body[1]} of {body[0].label}"


def force_untaken(series: Series) -> tuple[Verdict | None, list[Body]]:
    """Send both graphs down each untaken branch. Gives a verdict if they part, and what is unseen.

    Perhaps no input leads there, so a difference is a doubt and not a fault.
    """
    old, new = series.old.graph, series.new.graph
    if old is new or not (paths := untaken(new, series)):
        return None, []
    pairing = Pairing(old, new)
    found = diff_of(pairing)
    touched = {*found.added, *found.changed, *found.removed}

    def was_edited(path: Path) -> bool:
        node, name = path[-1]
        bodies = (holder.bodies.get(name) for holder in (node, pairing.nodes.get(node, node)))
        return node in touched or any(n in touched for g in bodies if g for n in all_nodes(g))

    # Sent down the branch for other sizes, a graph breaks what its passes rightly relied on.
    producer, unseen = Index(all_nodes(new)).producer, []
    for index, path in enumerate(sorted(paths, key=was_edited, reverse=True)):
        missed = (node for node, name in path if not series.has_entered([(node, name)]))
        is_free = not any(follows_from_sizes(node.input(0), producer) for node in missed)
        outcome = _forced(series, path, pairing) if is_free and index < _FORCED_RUNS else None
        if outcome is None or outcome.status == "unchecked":
            unseen.append(path[-1])
        elif outcome.status == "same":
            series.entered.update((node.id, name) for node, name in outcome.entered)
        else:
            return _doubt(*path[-1], outcome), []
    return None, unseen


def _forced(series: Series, path: Path, pairing: Pairing) -> Outcome | None:
    old, new = series.old, series.new
    if not all(node in pairing.nodes for node, _ in path):
        return None
    new.forced = {node: name == "then_branch" for node, name in path}
    old.forced = {pairing.nodes[node]: taken for node, taken in new.forced.items()}
    try:
        return Trial(old, series.agreed[0][0], series.adapt, bound=series.bound).compare_with(new)
    except WorkbenchError:
        return None
    finally:
        old.forced = new.forced = {}


def _doubt(node: Node, name: str, outcome: Outcome) -> Verdict:
    place = branch_name((node, name))
    finding = f"No sample takes {place}, and when both graphs are sent down it, {outcome.text}."
    return Verdict("unchecked", finding, node=node, notes=("Give `inputs` that take that branch.",))
