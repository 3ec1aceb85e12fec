"""What can be told without running: whether a caller of one graph can call the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..ir.dims import MaybeDim
from ..ir.graph import Graph, Node, Value, all_nodes, rewired
from ..ir.header import function_key
from ..ir.types import Type, container_of
from ..shapes.refinement import conflict
from ..support.errors import quote
from .pairing import pair_ports


def interface_changes(old: Graph, new: Graph) -> list[str]:
    """A sentence for each change that could break a caller."""
    return [
        *_port_changes("input", old.inputs, new.inputs),
        *_port_changes("output", old.outputs, new.outputs),
    ]


def _port_changes(what: str, old: Sequence[Value], new: Sequence[Value]) -> Iterator[str]:
    pairs = pair_ports(old, new)
    kept, came = {a for a, _ in pairs}, {b for _, b in pairs}
    for value in old:
        if value not in kept:
            yield f"The {what} {quote(value.name)} is gone."
    for value in new:
        if value not in came and value.default is None:
            yield f"The {what} {quote(value.name)} is new."
    for a, b in pairs:
        if a.name != b.name:
            yield f"The {what} {quote(a.name)} is now called {quote(b.name)}."
        if _narrowed(a.type, b.type) if what == "input" else _contradicts(a.type, b.type):
            yield f"The {what} {quote(b.name)} was {a.type}, and is now {b.type}."
        if what == "input" and a.default is not None and b.default is None:
            yield f"The input {quote(b.name)} has lost its default."
    in_old_order = [b for a, b in pairs if a.default is None]
    listed = set(in_old_order)
    if in_old_order != [value for value in new if value in listed]:
        yield f"The {what}s come in another order."


def _narrowed(old: Type, new: Type) -> bool:
    """Whether `new` refuses something that `old` takes."""
    if old.container and new.container:
        (kind, inner), (new_kind, new_inner) = container_of(old), container_of(new)
        return kind != new_kind or _narrowed(inner, new_inner)
    if _contradicts(old, new) or (old.dims is None and new.dims is not None):
        return True
    sizes = zip(old.dims or (), new.dims or (), strict=False)
    return any(isinstance(b, int) and not isinstance(a, int) for a, b in sizes)


def _contradicts(old: Type, new: Type) -> bool:
    return old.is_known and new.is_known and conflict(old, new)


def new_problem(old: Graph, new: Graph) -> tuple[str, Node | None] | None:
    """Why `new` is not valid ONNX, and where, if `old` was."""
    if (problems := new.problems) and not old.problems:
        return f"The new graph is not valid ONNX. {problems[0].rstrip('.')}.", problems[0].node
    lost = old.header.functions.keys() - new.header.functions.keys()
    for node in all_nodes(new) if lost else ():
        if node.function_key in lost and not new.header.schema(node.op_type, node.domain):
            return f"The new graph calls the function {quote(node.op)}, which it has lost.", node
    for function in new.header.functions.values() if lost else ():
        for call in function.node:
            if function_key(call) in lost:
                return f"The new graph has lost the function {quote(call.op_type)}.", None
    return None


def common_inputs(old: Graph, new: Graph) -> Graph:
    """`old`, with its inputs held to the sizes and the defaults that `new` allows."""
    partners = dict(pair_ports(old.inputs, new.inputs))
    fixed: dict[MaybeDim, MaybeDim] = {
        a: b
        for x, y in partners.items()
        for a, b in zip(x.dims or (), y.dims or (), strict=False)
        if isinstance(b, int) and not isinstance(a, int)
    }
    swaps = {}
    for value, partner in partners.items():
        dims = partner.dims if value.dims is None else tuple(fixed.get(d, d) for d in value.dims)
        if dims != value.dims:
            swaps[value] = replace(value, type=value.type._replace(dims=dims))
    inputs = (swaps.get(v, v) for v in old.inputs if v in partners or v.default is None)
    nodes = tuple(rewired(node, swaps) for node in old.nodes) if swaps else old.nodes
    return replace(old, inputs=tuple(inputs), nodes=nodes)
