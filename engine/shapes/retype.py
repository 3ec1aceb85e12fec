"""Rewiring nodes to other values, and working out their types again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..ir import dims
from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..ir.types import Type, type_from_proto, with_symbols
from .call import differ
from .infer import infer


def rewired(node: Node, changes: Mapping[Value, Value]) -> Node:
    """`node` with values swapped wherever it reads or makes them, in its bodies too."""
    bodies = {name: _rewired_graph(body, changes) for name, body in node.bodies.items()}
    return Node(
        node.name,
        tuple([changes.get(value, value) for value in node.inputs]),
        tuple([changes.get(value, value) for value in node.outputs]),
        node.proto,
        bodies or node.bodies,
        node.source,
        node.problem,
        node.id,
    )


def _rewired_graph(graph: Graph, changes: Mapping[Value, Value]) -> Graph:
    if not any(value in changes for value in graph.captures):
        return graph
    nodes = (rewired(n, changes) if any(v in changes for v in n.reads) else n for n in graph.nodes)
    outputs = (changes.get(value, value) for value in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs))


def retyped(node: Node, header: Header, same_values: bool = False) -> Node:
    """`node` with output types that follow from its inputs. An unchanged output keeps its record.

    With `same_values` the node computes what it did before, so what was known of it still holds.
    """
    if node.op == "Constant" and node.output.is_constant:
        return node
    bodies = {
        name: retype_graph(body, {value: value for value in body.captures}, header, same_values)
        for name, body in node.bodies.items()
    }
    declared = [value.info for value in node.outputs]
    found = infer(node.proto, node.inputs, bodies or node.bodies, header, declared)
    outputs = tuple(
        with_type(value, refined(value.type, type_) if same_values else type_) if value else value
        for value, type_ in zip(node.outputs, found.types, strict=True)
    )
    if outputs == node.outputs and found.problem == node.problem and not bodies:
        return node
    return replace(node, outputs=outputs, bodies=found.bodies, problem=found.problem)


def retype_graph(
    graph: Graph, changes: Mapping[Value, Value], header: Header, same_values: bool = False
) -> Graph:
    """`graph` with some of its inputs or captures swapped, and all that follows them retyped."""
    changes = dict(changes)
    nodes = []
    for node in graph.nodes:
        new = node
        if any(value in changes for value in node.reads):
            new = retyped(rewired(node, changes), header, same_values)
            changes.update(p for p in zip(node.outputs, new.outputs, strict=True) if p[0] != p[1])
        nodes.append(new)
    return replace(
        graph,
        inputs=tuple(changes.get(value, value) for value in graph.inputs),
        outputs=tuple(changes.get(value, value) for value in graph.outputs),
        nodes=tuple(nodes),
    )


def with_type(value: Value, type_: Type) -> Value:
    """`value` with another type. The file's declaration goes if it no longer holds."""
    if type_ == value.type:
        return value
    info = value.info
    declared = Type() if info is None else type_from_proto(info.type)
    if (
        info is not None
        and conflict(declared, type_)
        and not _was_stale(declared, value.type, type_)
    ):
        info = type(info)()
        info.CopyFrom(value.info)  # type: ignore[arg-type]
        info.ClearField("type")
    return replace(value, type=with_symbols(type_), info=info)


def _was_stale(declared: Type, old: Type, new: Type) -> bool:
    """Learning more of a value is no reason to change how the file declares it."""
    return not conflict(old, new) and conflict(declared, old)


def conflict(a: Type, b: Type) -> bool:
    """True only when no value can be of both types."""
    if a.is_known and b.is_known and a.element != b.element:
        return True
    if a.dims is None or b.dims is None:
        return False
    return len(a.dims) != len(b.dims) or any(map(differ, a.dims, b.dims))


def refined(old: Type, new: Type) -> Type:
    """Two accounts of one value's type, joined. Where they conflict, the new one stands."""
    if conflict(old, new) or not old.is_known:
        return new
    if old.dims is None or new.dims is None:
        return old if new.dims is None else new
    data = new.data if old.data is None else old.data
    if old.data is not None and new.data is not None:
        data = tuple(map(_better, old.data, new.data))
    return old._replace(dims=tuple(map(_better, old.dims, new.dims)), data=data)


def _better(old: dims.MaybeDim, new: dims.MaybeDim) -> dims.MaybeDim:
    """A number beats a name, and a name beats a nameless symbol."""

    def vagueness(dim: dims.MaybeDim) -> int:
        return (not isinstance(dim, int)) + dims.is_anonymous(dim) + (dim is None)

    return old if vagueness(old) < vagueness(new) else new
