"""How the sizes of a graph's inputs are related: what its ops need, and what names hint at."""

from __future__ import annotations

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ..ir import dims
from ..ir.dims import Dim, MaybeDim, Symbolic
from ..ir.graph import Graph, Node, Value, ruled_out_branch
from ..ir.traits import RESHAPING_OPS
from ..ir.types import Type, is_integer, type_from_proto
from ..shapes.infer import function_body
from ..shapes.relations import Relation, relations_of
from ..support.progress import checkpoint

Pair = tuple[Dim, Dim]

_KEEP_ALL_ENTRIES = RESHAPING_OPS | {"Cast", "Expand", "Identity", "Tile", "Transpose"}
_FORMULA = re.compile(r"(\b([A-Za-z_]\w*|\d+)\b|[-+*/() ]){1,40}")
_OPERATORS: dict[type, Callable[[MaybeDim, MaybeDim], MaybeDim]] = {
    ast.Add: dims.add,
    ast.Sub: dims.sub,
    ast.Mult: dims.mul,
    ast.FloorDiv: dims.floordiv,
    ast.Div: dims.floordiv,
}


class SizeRelations(NamedTuple):
    needed: list[Relation]  # by ops, the strictest first
    at_least: list[Pair]  # an axis, and how far into it an index or a slice reaches
    tables: dict[Node, list[Pair]]  # the same for axes of a fixed size, by the outermost node
    same_name: list[Pair]
    formulas: list[Pair]  # an axis, and what its name or an output's says that it is
    may_be_empty: set[str]  # a past, to which something is appended


def size_relations(graph: Graph) -> SizeRelations:
    nodes = {n: (opset, host) for host in graph.nodes for n, opset in _sure_nodes(graph, [host])}
    found = (r for n, (opset, _) in nodes.items() for r in relations_of(n, _types(n), opset))
    needed = dict.fromkeys(part for whole in dict.fromkeys(found) for part in _parts(whole))
    reaches, tables = list[Pair](), defaultdict[Node, list[Pair]](list)
    for node, pair in _indexed(nodes):
        (tables[nodes[node][1]] if isinstance(pair[0], int) else reaches).append(pair)
    sizes = (dim for value in graph.inputs for dim in value.dims or ())
    named = list(dict.fromkeys(dim for dim in sizes if isinstance(dim, Symbolic) and dim.label))
    first = {str(dim): dim for dim in reversed(named)}
    formulas = ((first[name], _formula(name, first)) for name in reversed(first))
    pasts = {dims.identity(dim) for dim in named if "past" in str(dim).lower()}
    return SizeRelations(
        sorted(needed, key=lambda relation: relation.kind != "equal"),
        list(dict.fromkeys([*reaches, *_sliced(list(needed))])),
        dict(tables),
        [(first[str(dim)], dim) for dim in named if first[str(dim)] != dim],
        [*((a, b) for a, b in formulas if b is not None), *_declared(graph, first)],
        pasts | {symbol for node in nodes for symbol in _appended_to(node)},
    )


def _sure_nodes(graph: Graph, nodes: Iterable[Node]) -> Iterator[tuple[Node, int]]:
    """These and all inside them, but for branches that may not be taken. Each has its opset."""
    for node in nodes:
        called = graph.header.functions and not node.problem and function_body(node, graph.header)
        if called:
            checkpoint()
            yield from _sure_nodes(called, called.nodes)
        yield node, graph.opset
        for name, body in node.bodies.items():
            if node.op != "If" or ruled_out_branch(node) not in (None, name):
                yield from _sure_nodes(body, body.nodes)


def _types(node: Node) -> list[Type | None]:
    return [value.type if value else None for value in node.inputs]


def _parts(relation: Relation) -> Iterator[Relation]:
    """A size that a broadcast gave is related through each size that went into it."""
    sides = (dims.operands_of(side, "broadcast") for side in relation[1:])
    return (Relation(relation.kind, a, b) for a, b in itertools.product(*sides) if a != b)


def _sliced(relations: list[Relation]) -> Iterator[Pair]:
    """min(n, m) meets m where an axis of n is cut to m, and n is meant to be long enough."""
    for _, left, right in relations:
        for cut, other in ((left, right), (right, left)):
            parts = dims.operands_of(cut, "min")
            if len(parts) == 2 and other in parts:
                size = parts[parts[0] == other]
                yield from [(size, other)] if isinstance(size, Symbolic) else ()


def _indexed(nodes: Iterable[Node]) -> Iterator[tuple[Node, Pair]]:
    """Axes that are read at positions which are counted up to some other size."""
    highest: dict[Value, tuple[MaybeDim, ...]] = {}
    for node in nodes:
        if node.problem or not node.outputs:
            continue
        if is_integer(node.output.dtype) and (found := _highest(node, highest)):
            highest[node.output] = found
        if node.op in ("Gather", "GatherElements", "GatherND") and node.input(1) in highest:
            axis = node.attributes.get("batch_dims" if node.op == "GatherND" else "axis", 0)
            sizes = (node.input(0).dims or ())[axis:]
            columns = sizes if node.op == "GatherND" else itertools.cycle(sizes[:1])
            for size, index in zip(columns, highest[node.input(1)], strict=False):
                if size is not None and (count := dims.add(index, 1)) is not None:
                    yield node, (size, count)


def _highest(node: Node, known: Mapping[Value, tuple[MaybeDim, ...]]) -> tuple[MaybeDim, ...]:
    """The highest entry of the node's result, or of each column that it stacks. Else nothing."""
    if node.op == "Range":
        limit, step = (node.input(slot).type.data for slot in (1, 2))
        return (dims.sub(limit[0], 1),) if limit and step == (1,) else ()
    if known.keys().isdisjoint(node.inputs):
        return ()
    given = [known.get(value) or value.type.data or () for value in node.inputs]
    if node.op in _KEEP_ALL_ENTRIES:
        return given[0] if len(given[0]) == 1 else ()
    if any(len(entries) != 1 for entries in given):
        return ()
    entries = tuple(entry for (entry,) in given)
    if node.op == "Concat" and all((value.dims or ())[-1:] == (1,) for value in node.inputs):
        return entries if (node.output.dims or ())[-1:] == (len(entries),) else ()
    return {"Add": (dims.total(entries),), "Mul": (dims.product(entries),)}.get(node.op, ())


def _appended_to(node: Node) -> list[str]:
    shape = node.input(0).dims if node.op == "Concat" and not node.problem else None
    size = shape[node.attributes.get("axis", 1)] if shape and len(node.inputs) > 1 else None
    return list(dims.symbols_in(size)) if dims.is_symbol(size) else []


def _declared(graph: Graph, symbols: Mapping[str, Symbolic]) -> Iterator[Pair]:
    """An output's axis of past + new may be declared under the name of the mask's axis."""
    for value in graph.outputs:
        declared = type_from_proto(value.info.type).shape if value.info else None
        for name, size in zip(declared or (), value.dims or (), strict=False):
            if name in symbols and isinstance(size, Symbolic) and not dims.is_symbol(size):
                yield symbols[str(name)], size


def _formula(name: str, symbols: Mapping[str, Symbolic]) -> MaybeDim:
    """What a name such as "past + 1" says, in terms of the other axes."""
    if name.startswith("total_"):  # as onnxruntime's decoders name their axes
        name = f"past_{name[6:]} + {name[6:]}"
    if name.isidentifier() or not _FORMULA.fullmatch(name):
        return None
    try:
        size = _evaluated(ast.parse(name.strip(), mode="eval").body, symbols)
    except SyntaxError:
        return None
    return size if isinstance(size, Symbolic) else None


def _evaluated(term: ast.expr, symbols: Mapping[str, Symbolic]) -> MaybeDim:
    match term:
        case ast.Name(id=name):
            return symbols.get(name)
        case ast.Constant(value=int(number)):
            return number
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluated(left, symbols), _evaluated(right, symbols))
    return None
