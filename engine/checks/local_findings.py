"""What trying each change alone showed, put into a verdict."""

from __future__ import annotations

from ..ir.graph import Graph, Node
from ..support.errors import quote
from ..support.numbers import number_text
from . import findings
from .alone import Alone
from .branches import branch_name
from .local import LocalCheck
from .regions import same_node
from .sites import Site
from .verdict import Verdict


def local_verdict(local: LocalCheck, new: Graph) -> Verdict | None:
    """None if there is nothing against the new graph."""
    if local.wrong is not None:
        return _wrong(local.wrong, new)
    if local.doubtful is not None:
        place = branch_name(local.doubtful.site.rewrite.scope.path()[-1])
        finding = f"No sample takes {place}, and a change in it differs. {_how(local.doubtful)}"
        return Verdict("unchecked", finding, notes=("Give `inputs` that take that branch.",))
    return _untried(local.untried[0], new) if local.untried else None


def _wrong(alone: Alone, new: Graph) -> Verdict:
    assert alone.series.fault is not None
    step = alone.site.rewrite.step
    found = findings.difference(*alone.series.fault, alone.series.new)
    graph = step.after if step else new
    node = same_node(found.node, graph) or _node_of(alone.site, graph)
    notes = [f"The first node that differs is {node.label}."] if node else []
    notes.append("No input of the whole graph is known that shows it in the outputs.")
    finding = f"The graphs differ inside. {_how(alone)}"
    return Verdict("differs", finding, step, node, notes=tuple(notes), largest=found.largest)


def _how(alone: Alone) -> str:
    assert alone.series.fault is not None
    guilty = list(alone.guilty_numbers()) if alone.is_entrywise else []
    fed = "values that the graph does not rule out"
    if len(guilty) == 1:
        fed += f", such as {number_text(guilty[0][1][0], 7)} in {quote(guilty[0][0].name)}"
    return f"When the changed nodes are cut out and fed {fed}, {alone.series.fault[1].text}."


def _untried(site: Site, new: Graph) -> Verdict:
    node, path = _node_of(site, new), site.rewrite.scope.path()
    change = f"the change at {quote(site.old.outputs[0].name)}"
    if path:
        why, advice = f"no sample enters {branch_name(path[-1])}", "that get there"
    else:
        why, advice = "it leads only to outputs that were NaN, infinite or empty", "that suit it"
    finding = f"Nothing tried {change}: {why}, and it could not be tried alone."
    return Verdict("unchecked", finding, node=node, notes=(f"Give `inputs` {advice}.",))


def _node_of(site: Site, graph: Graph) -> Node | None:
    made = (node for node in site.new.nodes if node.output in site.rewrite.made)
    readers = (port.reader for port in site.ports)
    return next(filter(None, (same_node(node, graph) for node in (*made, *readers))), None)
