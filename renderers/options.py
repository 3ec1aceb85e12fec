"""From the options of `draw`, which hold names, to a view, which holds keys and ids."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator
from typing import Any

from ..engine.ir.graph import Graph, Node, Value, all_graphs, all_nodes
from ..engine.support.errors import WorkbenchError, quote, suggest
from .folding import body_key
from .groups import Group, Run
from .navigation import entrances, search
from .outline import outline_of

DIRECTIONS = ("down", "right")


def several(given: Any) -> list[Any]:
    """An option that takes one thing or a list of them."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def scope_keys(graphs: Iterable[Graph], patterns: Any, option: str) -> frozenset[str]:
    """The keys of the scopes and bodies that the names, with `*` as in file names, stand for."""
    wanted = several(patterns)
    if not wanted:
        return frozenset()
    if not all(isinstance(pattern, str) for pattern in wanted):
        raise WorkbenchError(f"{option} takes names of scopes, not {quote(patterns)}.")
    with_runs = any("#" in pattern for pattern in wanted)
    known = {key for graph in graphs for key in _keys(graph, with_runs)}
    keys: set[str] = set()
    for pattern in wanted:
        name = pattern.strip("/")
        found = {pattern, name, f"/{name}"} & known or {
            key
            for key in fnmatch.filter(known, name.replace("[", "[[]"))
            if key.count("/") == name.count("/")
        }
        if not found:
            hint = suggest(name, known) if known else " The graph has no scopes."
            raise WorkbenchError(f"{option}: there is no scope {quote(pattern)}.{hint}")
        keys |= found
    return frozenset(keys)


def _keys(graph: Graph, with_runs: bool) -> Iterator[str]:
    for inner in all_graphs(graph):
        outline = outline_of(inner)
        for path in set(outline.paths.values()):
            yield from ("/".join(path[: depth + 1]) for depth in range(len(path)))
        yield from (body_key(node, name) for node in outline.ops for name in node.bodies)
        waiting = [outline.summary] if with_runs else []
        while waiting:
            groups = [member for member in waiting.pop().members if isinstance(member, Group)]
            yield from (group.key for group in groups if isinstance(group, Run))
            waiting += groups


def find_nodes(graphs: Iterable[Graph], given: Any, option: str) -> list[Node]:
    """The nodes given as records, by name, or by a value: its maker, or else its readers."""
    wanted = several(given)
    nodes = [node for graph in graphs for node in all_nodes(graph)] if wanted else []
    found = []
    for item in wanted:
        matches = _matching(nodes, getattr(item, "_value", item), option)
        if not matches:
            name = getattr(item, "name", item)
            hint = suggest(name, (node.name for node in nodes[:5000])) if name is item else ""
            raise WorkbenchError(f"{option}: the graph has no node or value {quote(name)}.{hint}")
        found += matches
    return found


def _matching(nodes: list[Node], item: object, option: str) -> list[Node]:
    if not isinstance(item, str | Node | Value):
        raise WorkbenchError(f"{option} takes nodes, values or their names, not {quote(item)}.")
    name = item if isinstance(item, str) else item.name

    def search_for(key: str, wanted: object) -> list[Node]:
        return (
            [n for n in nodes if getattr(n, key) == wanted]
            or [n for n in nodes if any(v and getattr(v, key) == wanted for v in n.outputs)]
            or [n for n in nodes if any(v and getattr(v, key) == wanted for v in n.inputs)]
        )

    by_id = [] if isinstance(item, str) else search_for("id", item.id)
    return by_id or (search_for("name", name) if name else [])  # it may be of another load


def find_matches(graphs: list[Graph], given: Any) -> list[Node | Value]:
    """What `highlight` stands for: each text is a search."""
    found: list[Node | Value] = []
    for item in several(given):
        if isinstance(item, str):
            found += [match for graph in graphs for match in search(graph, item)]
        else:
            record = getattr(item, "_value", item)
            found += (
                [record] if isinstance(record, Value) else find_nodes(graphs, item, "highlight")
            )
    return found


def enter(graph: Graph, path: Any) -> Graph:
    """The graph inside a node. A list goes in one level after another."""
    items = several(path)
    while items:
        item = items.pop(0)
        if isinstance(item, str) and (body := _body_by_key(graph, item)):
            graph = body
            continue
        calls = [n for n in all_nodes(graph) if n.op_type == item and entrances(graph, n)][:1]
        node = (calls or find_nodes([graph], item, "inside"))[0]
        inner = entrances(graph, node)
        if items and isinstance(items[0], str) and items[0] in inner:
            graph = inner[items.pop(0)]
        elif len(inner) == 1:
            (graph,) = inner.values()
        elif inner:
            choices = " or ".join(quote(body_key(node, name)) for name in inner)
            raise WorkbenchError(f"inside: {node.label} has several bodies. Choose {choices}.")
        else:
            raise WorkbenchError(f"inside: {node.label} has no body, and calls no function.")
    return graph


def _body_by_key(graph: Graph, key: str) -> Graph | None:
    bodies = ((node, *pair) for node in all_nodes(graph) for pair in node.bodies.items())
    return next((body for node, name, body in bodies if body_key(node, name) == key), None)
