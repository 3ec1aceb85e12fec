"""Finding one's way in a graph: search, neighbourhoods, and what can be entered."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from ..engine.ir.graph import Graph, Node, Value, all_graphs, all_nodes, is_constant
from ..engine.ir.index import index_of
from ..engine.ir.types import element_name
from ..engine.shapes.infer import function_body
from .groups import with_bodies
from .outline import outline_of
from .sizes import Sizes

_SHAPE_SEPARATOR = re.compile(r"\s*[,×]\s*|\s+x\s+|(?<=[\d?])\s*x\s*|\s*x\s*(?=[\d?])")
_TYPE = re.compile(r"(?:(\w+)\s*(?=[\[‹(]|scalar$))?(.*)", re.DOTALL)  # a dtype, then a shape
_NEAREST = 200  # ops in a neighbourhood
_CROWD = 24  # of a value's readers, only this many count as its neighbours


def search(graph: Graph, text: str) -> list[Node | Value]:
    """The inputs, nodes and weights that match by name, op or shape, in any letter case.

    A node matches by its outputs too. A shape is written `[1,64]`, `1x64` or as on a card, with
    or without a dtype, and may be a part of the whole. Exact matches come first, and a text that
    names an op finds that op first.
    """
    wanted = text.strip().lower()
    if not wanted:
        return []
    dtype, shape = _read_type(wanted)
    sizes = Sizes(graph.inputs), Sizes(has_letters=False)
    exact: list[Node | Value] = []
    partial: list[Node | Value] = []

    def consider(item: Node | Value, names: list[str], values: Collection[Value]) -> None:
        names = [name.lower() for name in (*names, *(value.name for value in values))]
        typed = [v for v in values if shape and dtype in (None, element_name(v.type.element))]
        keys = (key for value in typed for key in _shape_keys(value, sizes))
        found = [fit for key in keys if shape and (fit := shape.search(key))]
        if wanted in names or any(fit[0] == fit.string for fit in found):
            exact.append(item)
        elif any(wanted in name for name in names) or found:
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


def _read_type(text: str) -> tuple[str | None, re.Pattern[str] | None]:
    """The dtype that a text gives, if any, and what finds its shape in `_shape_keys`."""
    dtype, shape = _TYPE.fullmatch(text).groups()  # type: ignore[union-attr]
    sizes = _SHAPE_SEPARATOR.split("" if shape == "scalar" else shape.strip("[]()‹› "))
    if len(sizes) == 1 and sizes[0] == shape:
        return None, None
    # A card cuts a long name short.
    parts = (re.escape(size).replace("…", "[^,]*") for size in sizes if size)
    return dtype, re.compile(f",{','.join(parts)},")


def _shape_keys(value: Value, sizes: Iterable[Sizes]) -> Iterator[str]:
    """Its shape as Python prints it, and as it is drawn."""
    if value.shape is None or value.dims is None:
        return
    spellings = [["?" if size is None else str(size) for size in value.shape]]
    spellings += [list(map(each.text, value.dims)) for each in sizes]
    yield from (f",{','.join(texts)},".lower().replace(", ", ",") for texts in spellings)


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
    kept = dict.fromkeys(centre[:_NEAREST])
    ring = list(kept)
    for _ in range(min(radius, _NEAREST)):
        near = [n for node in ring for v in node.reads if (n := index.producer(v))]
        for value in (value for node in ring for value in node.outputs):
            near += index.readers(value)[:_CROWD]
        ring = [node for node in dict.fromkeys(near) if node not in kept]
        ring = ring[: _NEAREST - len(kept)]
        kept.update(dict.fromkeys(ring))
    return [node for node in outline.ops if node in kept]
