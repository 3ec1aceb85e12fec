"""The branches of Ifs that no sample took."""

from __future__ import annotations

from collections.abc import Iterator

from ..ir.graph import Graph, all_nodes
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError
from .diff import diff_of
from .pairing import Pairing
from .runs import Branch, Runner
from .trial import Trial
from .verdict import Verdict

_NAMES = {True: "then_branch", False: "else_branch"}
_FORCED_RUNS = 16


def untaken(runner: Runner) -> list[tuple[Branch, ...]]:
    """Each branch that was never taken but might be, after the branches that lead to it."""

    def within(graph: Graph, path: tuple[Branch, ...]) -> Iterator[tuple[Branch, ...]]:
        for node in graph.nodes:
            if node.op != "If":
                for body in node.bodies.values():
                    yield from within(body, path)
                continue
            for condition, name in _NAMES.items():
                if name in node.bodies and node.input(0).type.data != (int(not condition),):
                    longer = (*path, (node, condition))
                    if (node, condition) not in runner.taken:
                        yield longer
                    yield from within(node.bodies[name], longer)

    return list(within(runner.graph, ()))


def force_untaken(
    old: Runner, new: Runner, sample: Sample, adapt: bool
) -> tuple[Verdict | None, list[str]]:
    """Send both graphs down each untaken branch. Gives a verdict if they part there, and notes.

    Perhaps no input leads there, so a difference is a doubt and not a fault.
    """
    paths = untaken(new)
    if not paths or old.graph is new.graph:
        return None, []
    pairing = Pairing(old.graph, new.graph)
    found = diff_of(pairing)
    touched = {*found.added, *found.changed, *found.removed}

    def was_edited(path: tuple[Branch, ...]) -> bool:
        node, condition = path[-1]
        holders = (node, pairing.nodes.get(node, node))
        bodies = (holder.bodies.get(_NAMES[condition]) for holder in holders)
        return node in touched or any(n in touched for g in bodies if g for n in all_nodes(g))

    unseen = []
    for index, path in enumerate(sorted(paths, key=was_edited, reverse=True)):
        node, condition = path[-1]
        place = f"the {_NAMES[condition]} of {node.label}"
        status = "unchecked"
        if index < _FORCED_RUNS and all(holder in pairing.nodes for holder, _ in path):
            old.forced = {pairing.nodes[holder]: taken for holder, taken in path}
            new.forced = dict(path)
            try:
                outcome = Trial(old, sample, adapt).compare_with(new)
                status, text = outcome.status, outcome.text
            except WorkbenchError:
                pass
            finally:
                old.forced = new.forced = {}
        if status == "differs":
            finding = f"No sample takes {place}, and when both graphs are sent down it, {text}."
            advice = "Give `inputs` that take that branch."
            return Verdict("unchecked", finding, node=node, notes=(advice,)), []
        if status == "unchecked":
            unseen.append(place)
    others = f", nor {len(unseen) - 1} more" if unseen[1:] else ""
    return None, [f"No sample could take {unseen[0]}{others}."] if unseen else []
