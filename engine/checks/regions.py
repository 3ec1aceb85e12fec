"""Cutting some nodes out of a graph, as a graph of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..editing.changes import is_edited, only_in
from ..ir.graph import Graph, Node, Value, all_nodes, own_values, rewired, working_nodes
from ..support.names import Names


def free_values(nodes: Sequence[Node], outputs: Iterable[Value] = ()) -> list[Value]:
    """What these nodes and outputs need from outside, constants included."""
    made = {value for node in nodes for value in node.outputs}
    read = [*(value for node in nodes for value in node.reads), *outputs]
    return [value for value in dict.fromkeys(read) if value not in made]


def cut(
    graph: Graph, nodes: Sequence[Node], inputs: Mapping[Value, Value], outputs: Sequence[Value]
) -> Graph:
    """`nodes` alone. `inputs` has a stand-in for each free value that is not a constant."""
    weights = tuple(value for value in free_values(nodes, outputs) if value.is_constant)
    return Graph(
        graph.name,
        tuple(dict.fromkeys(inputs.values())),
        tuple(inputs.get(value, value) for value in outputs),
        tuple(rewired(node, inputs) for node in nodes),
        weights,
        graph.header,
    )


def same_node(node: Node | None, graph: Graph) -> Node | None:
    """The record that `graph` has of a node from a part of it, or from another revision."""
    return next((other for other in all_nodes(graph) if node and other.id == node.id), None)


def changed_regions(old: Graph, new: Graph) -> tuple[Graph, Graph] | None:
    """The parts in which two revisions of one history differ, with the same inputs and outputs.

    Each input has the id of the value of `old` that it stands for. None if there is no such part.
    """
    gone = only_in(working_nodes(old), new.nodes, is_edited)
    come = only_in(working_nodes(new), old.nodes, is_edited)
    if len(gone) == len(working_nodes(old)) or old.header.functions != new.header.functions:
        return None
    before, after = ({value.id: value for value in own_values(graph)} for graph in (old, new))
    made = {value for node in (*gone, *come) for value in node.outputs}
    outside = set(working_nodes(new)).difference(come)
    read = dict.fromkeys(v.id for node in new.nodes if node in outside for v in node.reads)
    pairs = [(before[key], after[key]) for key in read if key in before]
    pairs += zip(old.outputs, new.outputs, strict=True)
    pairs = [(a, b) for a, b in pairs if {a, b} & made or a.id != b.id or a.tensor is not b.tensor]
    outputs = [a for a, _ in pairs], [b for _, b in pairs]
    free = [*free_values(gone, outputs[0]), *free_values(come, outputs[1])]
    free = [value for value in free if not value.is_constant]
    if not pairs or any(value.id not in before for value in free):
        return None
    names = Names()
    fed = {
        key: replace(before[key], name=names.fresh(before[key].name), default=None, tensor=None)
        for key in dict.fromkeys(value.id for value in free)
    }
    inputs = {value: fed[value.id] for value in free}
    return cut(old, gone, inputs, outputs[0]), cut(new, come, inputs, outputs[1])
