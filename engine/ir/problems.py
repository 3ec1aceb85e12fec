"""What keeps a draft, or a graph from a bad file, from being valid ONNX."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator

from ..support.errors import WorkbenchError, quote
from .graph import Graph, Node, Problem, ruled_out_branch
from .schemas import NEWEST_OPSET


def find_problems(graph: Graph) -> list[Problem]:
    nodes = reached_nodes(graph)
    found = [Problem(f"{n.label}: {p}", p.kind, n) for n in nodes if (p := n.problem)]
    if graph.opset > NEWEST_OPSET:
        found.insert(0, Problem(_too_new(graph.opset), "opset"))
    return [*found, *_duplicate_names(graph, ChainMap())]


def check_opset(opset: int) -> None:
    """What an op means at an opset that we don't know is a guess, so nothing runs or changes."""
    if opset > NEWEST_OPSET:
        raise WorkbenchError(_too_new(opset))


def _too_new(opset: int) -> str:
    return (
        f"The model uses opset {opset}, but the installed onnx package knows opsets up to "
        f"{NEWEST_OPSET}; upgrade onnx to run or rewrite it."
    )


def reached_nodes(graph: Graph) -> Iterator[Node]:
    """Every node but those in a branch that a known condition rules out: those need not fit."""
    for node in graph.nodes:
        yield node
        for name, body in node.bodies.items():
            if name != ruled_out_branch(node):
                yield from reached_nodes(body)


def _duplicate_names(graph: Graph, outer: ChainMap[str, None]) -> Iterator[Problem]:
    own: dict[str, None] = {}
    for value in (*graph.inputs, *graph.weights):  # a body's inputs may shadow outer names
        if value.name in own:
            yield Problem(f"Two values are named {quote(value.name)}.", "name")
        own[value.name] = None
    visible, is_body = outer.new_child(own), bool(outer)
    nodes: set[str] = set()
    for node in graph.nodes:
        if node.name and node.name in nodes:
            yield Problem(f"{node.label}: another node has the same name.", "name", node)
        nodes.add(node.name)
        for body in node.bodies.values():
            yield from _duplicate_names(body, visible)
        for value in filter(None, node.outputs):
            if value.name in (visible if is_body else own):  # a plain dict is far quicker to ask
                text = f"{node.label}: another value is named {quote(value.name)}."
                yield Problem(text, "name", node)
            own[value.name] = None
