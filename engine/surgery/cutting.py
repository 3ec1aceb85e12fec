"""A part of a model as a model of its own."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from onnx import GraphProto, ValueInfoProto

from ..editing.calls import called_functions
from ..executor.running import find_values, values_by_name
from ..files.loading import Source, load
from ..ir.graph import (
    Graph,
    Node,
    Value,
    all_values,
    needed_nodes,
    own_values,
    rewired,
    values_read,
)
from ..ir.header import Header
from ..ir.types import type_from_proto, type_to_proto, with_symbols
from ..sampling.guards import follows_from_sizes
from ..shapes.infer import retype_graph
from ..support.errors import WorkbenchError, listed, quote
from ..support.names import Names
from .scopes import Border, border_of, has_scope

Wanted = str | Value | Iterable[Any] | None


def extract(
    graph: Source, inputs: Wanted = None, outputs: Wanted = None, *, scope: str | None = None
) -> Graph:
    """The part of a graph that computes `outputs` from `inputs`, which may be any values in it.

    Either is a name or a list of names, and defaults to the graph's own. `scope` takes the nodes of
    a name scope instead, and a scope among the inputs or outputs stands for the values that enter
    or leave it. What the outputs do not need goes, unread inputs too. No weight is copied or read.

    >>> b = wb.Builder()
    >>> hidden = b.Relu(b.input("x", [4]), name="hidden")
    >>> graph = b.build(b.Neg(hidden))
    >>> wb.extract(graph, outputs="hidden").ops, wb.extract(graph, inputs="hidden").ops
    (['Relu'], ['Neg'])
    """
    graph = load(graph)
    border = Border(graph.inputs, graph.outputs) if scope is None else border_of(graph, scope)
    starts = border.inputs if inputs is None else _found(graph, inputs, "inputs")
    ends = border.outputs if outputs is None else _found(graph, outputs, "outputs")
    part = cut_between(graph, starts, ends)
    if remark := what_is_undeclared(part):
        warnings.warn(remark, stacklevel=2)
    return part


def what_is_undeclared(part: Graph) -> str:
    ports = (*part.inputs, *part.outputs)
    vague = [v for v in ports if v.dims is None and v.info is None and not v.type.container]
    return bool(vague) * (
        f"The rank of {listed((quote(value.name) for value in vague), 4)} is not known. "
        "onnxruntime runs such a model, but ONNX's checker refuses it."
    )


def _found(graph: Graph, wanted: Wanted, side: str) -> list[Value]:
    is_one = isinstance(wanted, str) or hasattr(wanted, "id") or not isinstance(wanted, Iterable)
    found: list[Value] = []
    for item in [wanted] if is_one else wanted:  # type: ignore[union-attr]
        if not isinstance(item, str) or item in values_by_name(graph):
            found += find_values(graph, [item])
        elif any(value.name == item for value in all_values(graph)):
            raise WorkbenchError(f"{quote(item)} is inside a subgraph, where no cut can be made.")
        elif has_scope(graph, item):
            found += getattr(border_of(graph, item), side)
        else:
            found += find_values(graph, [item])  # it says what is wrong
    return found


def inputs_from(graph: Graph, starts: Sequence[Value]) -> list[Value]:
    """The inputs of a cut that drops all that these values are computed from.

    What the rest needs of that work becomes an input too, unless it follows from sizes alone.
    """
    makers = {value: node for node in graph.nodes for value in node.outputs}
    earlier = (value for node in needed_nodes(graph.nodes, starts) for value in node.outputs)
    needed = values_read(needed_nodes(graph.nodes, graph.outputs, starts))
    crossing = [v for v in earlier if v in needed and not follows_from_sizes(v, makers.get)]
    return list(dict.fromkeys([*starts, *crossing, *graph.inputs]))


def cut_between(graph: Graph, starts: Sequence[Value], ends: Sequence[Value]) -> Graph:
    starts, ends = list(dict.fromkeys(starts)), list(dict.fromkeys(ends))
    if not ends:
        raise WorkbenchError("A cut needs at least one output.")
    known = set(starts)
    nodes = needed_nodes(graph.nodes, ends, known)
    read = values_read(nodes, ends)
    others = [value for value in graph.inputs if value in read and value not in known]
    if missing := [value for value in others if value.default is None]:
        raise WorkbenchError(_what_is_missing(nodes, known, missing))
    fed = {value: _as_input(value, graph) for value in (*starts, *others) if value in read}
    part = replace(
        graph,
        inputs=tuple(fed),
        outputs=tuple(ends),
        nodes=_without_making(nodes, known, Names(v.name for v in all_values(graph))),
        weights=tuple(value for value in graph.weights if value in read and value not in known),
    )
    part = retype_graph(part, {old: new for old, new in fed.items() if new is not old}, part.header)
    part = _with_outputs_declared(part, ends)
    return replace(part, header=_header_for(part), proto=_remarks_for(part))


def _what_is_missing(nodes: Sequence[Node], known: set[Value], missing: Sequence[Value]) -> str:
    """It names the values that cross the cut, since those are what a user has overlooked."""
    inside, outside = set(known), set(missing)
    crossing: dict[Value, Node] = {}
    for node in nodes:
        if not inside.isdisjoint(node.reads):
            inside.update(node.outputs)
            crossing |= {v: node for v in node.reads if v in outside and v not in crossing}
        elif not outside.isdisjoint(node.reads):
            outside.update(value for value in node.outputs if value not in known)
    sources = listed((quote(value.name) for value in missing), 4)
    if not crossing or set(crossing) == set(missing):
        return f"The cut still needs the graph's {sources}. Start from that too."
    needs = listed((f"{quote(v.name)} (for {node.label})" for v, node in crossing.items()), 6)
    return f"The cut still needs {needs}. Start from that too, or else from the graph's {sources}."


def _as_input(value: Value, graph: Graph) -> Value:
    """Only what a file can declare is known of an input: no entries, and no formulas."""
    if value in graph.inputs:
        return value
    if not value.type.is_known:
        raise WorkbenchError(
            f"The type of {quote(value.name)} is not known, so it cannot be an input."
        )
    return Value(value.name, with_symbols(type_from_proto(type_to_proto(value.type))), id=value.id)


def _without_making(
    nodes: Sequence[Node], known: Collection[Value], names: Names
) -> tuple[Node, ...]:
    """A node that is needed for one output may also make a value that is now an input."""

    def apart(node: Node) -> Node:
        spare = {v: Value(names.fresh(v.name), v.type) for v in node.outputs if v in known}
        return rewired(node, spare) if spare else node

    return tuple(map(apart, nodes))


def _with_outputs_declared(part: Graph, ends: Sequence[Value]) -> Graph:
    """ONNX wants the rank of each output, which the new inputs may no longer tell."""
    changes = {
        new: replace(new, info=ValueInfoProto(type=type_to_proto(old.type)))
        for old, new in zip(ends, part.outputs, strict=True)
        if new.dims is None and old.dims is not None and new.info is None
    }
    if not changes:
        return part
    nodes = tuple(rewired(node, changes) for node in part.nodes)
    return replace(part, nodes=nodes, outputs=tuple(changes.get(v, v) for v in part.outputs))


def _header_for(part: Graph) -> Header:
    header = part.header.without_training()
    return replace(header, functions=called_functions(replace(part, header=header)))


def _remarks_for(part: Graph) -> GraphProto | None:
    """Only the quantisation annotations of what is left."""
    if part.proto is None or not part.proto.quantization_annotation:
        return part.proto
    proto, names = copy.deepcopy(part.proto), {value.name for value in own_values(part)}
    del proto.quantization_annotation[:]
    proto.quantization_annotation.extend(
        note
        for note in part.proto.quantization_annotation
        if names >= {note.tensor_name, *(e.value for e in note.quant_parameter_tensor_names)}
    )
    return proto
