"""Finding one's way in a graph: search, neighbourhoods, and what can be entered."""

from __future__ import annotations

import re
from collections.abc import Collection

from ..engine.ir.graph import Graph, Node, Value, all_graphs, all_nodes, is_constant
from ..engine.ir.index import index_of
from ..engine.shapes.infer import function_body
from .outline import FOLD_PAST, outline_of, with_bodies

_SHAPE_SEPARATOR = re.compile(r"\s*[,×]\s*|(?<=[\d?])\s*x\s*|\s*x\s*(?=[\d?])")
_CROWD = 24  # of a value's readers, only this many count as its neighbours


def search(graph: Graph, text: str) -> list[Node | Value]:
    """The inputs, nodes and weights that match by name, op or shape, in any letter case.

    A node matches by its outputs too. Shapes are written `[1,64]`, `1x64` or `1×64`, and may be a
    part of the whole. Exact matches come first, and a text that names an op finds that op first.
    """
    wanted = text.strip().lower()
    if not wanted:
        return []
    sizes = _SHAPE_SEPARATOR.split(wanted.strip("[]() "))
    is_shape = len(sizes) > 1 or wanted.startswith("[")
    shape = f",{','.join(filter(None, sizes))},"
    exact: list[Node | Value] = []
    partial: list[Node | Value] = []

    def consider(item: Node | Value, names: list[str], values: Collection[Value]) -> None:
        names = [name.lower() for name in (*names, *(value.name for value in values))]
        shapes = [_shape_key(value) for value in values] if is_shape else []
        if wanted in names or shape in shapes:
            exact.append(item)
        elif any(wanted in name for name in names) or any(shape in key for key in shapes):
            partial.append(item)

    for value in graph.inputs:
        consider(value, [], [value])
    for node in all_nodes(graph):
        if not is_constant(node) or wanted in (node.name.lower(), node.output.name.lower()):
            consider(node, [node.name, node.op_type, node.op], node.outputs)
    for inner in all_graphs(graph):
        for value in inner.weights:
            consider(value, [], [value])
    return exact + partial


def _shape_key(value: Value) -> str:
    sizes = ("?" if size is None else str(size).lower() for size in value.shape or ())
    return f",{','.join(sizes)},"


def entrances(graph: Graph, node: Node) -> dict[str, Graph]:
    """The graphs inside a node, by name: its bodies, or the function that it calls."""
    called = function_body(node, graph.header)
    return dict(node.bodies) if called is None else {node.op_type: called}


def neighbourhood(graph: Graph, ids: Collection[int], radius: int) -> list[Node]:
    """The ops within `radius` edges of those that are, or hold, the given nodes: in running order.

    The nearest 200 are kept. A Constant stands for its readers.
    """
    outline, index, wanted = outline_of(graph), index_of(graph), set(ids)
    centre = [
        node
        for node in outline.ops
        if node.id in wanted or (node.bodies and any(n.id in wanted for n in with_bodies([node])))
    ]
    for value, constant in outline.constants.items():
        if constant.id in wanted:
            centre += index.readers(value)[:_CROWD]
    kept = dict.fromkeys(centre[:FOLD_PAST])
    ring = list(kept)
    for _ in range(min(radius, FOLD_PAST)):
        near = [n for node in ring for v in node.reads if (n := index.producer(v))]
        for value in (value for node in ring for value in node.outputs):
            near += index.readers(value)[:_CROWD]
        ring = [node for node in dict.fromkeys(near) if node not in kept]
        ring = ring[: FOLD_PAST - len(kept)]
        kept.update(dict.fromkeys(ring))
    return [node for node in outline.ops if node in kept]
