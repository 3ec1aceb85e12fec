"""From the options of `draw`, which hold names, to a view, which holds keys and ids."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..engine.ir.graph import Graph, Node, Value, all_graphs, all_nodes
from ..engine.ir.scopes import enclosing_scopes
from ..engine.support.errors import WorkbenchError, quote, suggest
from .folding import body_key
from .groups import SHAPES, Group, op_numbers
from .navigation import entrances, search
from .outline import outline_of

DIRECTIONS = ("down", "right")
_MOST_NUMBERED = 200


def several(given: Any) -> list[Any]:
    """An option that takes one thing or a list of them."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def scope_keys(graphs: Sequence[Graph], patterns: Any, option: str) -> frozenset[str]:
    """The keys of the groups and bodies that the names, with `*` as in file names, stand for."""
    wanted = several(patterns)
    if not wanted:
        return frozenset()
    if not all(isinstance(pattern, str) for pattern in wanted):
        raise WorkbenchError(f"{option} takes names of scopes, not {quote(patterns)}.")
    known = {key for graph in graphs for key in _keys(graph)}
    keys: set[str] = set()
    for pattern in wanted:
        name = pattern.strip("/")
        found = {pattern, name, f"/{name}"} & known or {
            key
            for key in fnmatch.filter(known, name.replace("[", "[[]"))
            if key.count("/") == name.count("/")
        }
        if not found and not any(_is_in_a_scope(graph, name) for graph in graphs):
            hint = suggest(name, known) if known else " The graph has no scopes."
            raise WorkbenchError(f"{option}: there is no scope {quote(pattern)}.{hint}")
        keys |= found or {name}
    return frozenset(keys)


def _keys(graph: Graph) -> Iterator[str]:
    for inner in all_graphs(graph):
        outline = outline_of(inner)
        for path in set(outline.paths.values()):
            yield from map("/".join, enclosing_scopes(path))
        yield from (body_key(node, name) for node in outline.ops for name in node.bodies)


def _is_in_a_scope(graph: Graph, key: str) -> bool:
    """For the key of a run, or of the shape arithmetic in a scope or a run."""
    outer = key.removesuffix(SHAPES).rstrip("/")
    is_shapes = key.endswith(SHAPES) and (not outer or outer in _keys(graph))
    return is_shapes or bool(_numbered_ops(graph, outer))


def _numbered_ops(graph: Graph, key: str) -> list[Node]:
    """For "encoder/#41-80", the 41st to the 80th op of that scope."""
    scope, _, last = key.rpartition("/")
    if not (numbers := op_numbers(last)):
        return []
    path = tuple(filter(None, scope.split("/")))
    for inner in all_graphs(graph):
        ops = [node for node, own in outline_of(inner).paths.items() if own[: len(path)] == path]
        if numbers[0] > 0 and numbers[-1] <= len(ops):
            return ops[numbers[0] - 1 : numbers[-1]]
    return []


def outside_runs(graphs: Sequence[Graph], keys: Iterable[str]) -> frozenset[int]:
    """The ids of the ops that keys such as "#41-80" number, where no run has just those ops."""
    pairs = ((graph, key) for key in keys if not key.endswith(SHAPES) for graph in graphs)
    numbered = ((graph, key, ops) for graph, key in pairs if (ops := _numbered_ops(graph, key)))
    return frozenset(
        node.id
        for graph, key, ops in numbered
        if not any(_holds(outline_of(inner).summary, key) for inner in all_graphs(graph))
        for node in ops[:_MOST_NUMBERED]
    )


def _holds(group: Group, key: str) -> bool:
    inner = (m for m in group.members if isinstance(m, Group) and m.leads_to(key))
    return key in group.keys or any(_holds(member, key) for member in inner)


def numbers_by_id(graphs: Sequence[Graph], given: Mapping[Any, Any]) -> dict[int, float]:
    """A mapping whose keys are nodes, values or their names, by the ids of the nodes."""
    nodes = [node for graph in graphs for node in all_nodes(graph)]
    known = _by_name((value.name, node) for node in nodes for value in node.outputs)
    known |= _by_name((node.name, node) for node in nodes)
    by_id = {value.id: [node] for node in nodes for value in node.outputs if value}
    by_id |= {node.id: [node] for node in nodes}
    numbers: dict[int, float] = {}
    for key, number in given.items():
        record = getattr(key, "_value", key)
        if not isinstance(record, str | Node | Value):
            raise WorkbenchError(f"color_by maps nodes, values or their names, not {quote(key)}.")
        name = record if isinstance(record, str) else record.name
        if not (found := by_id.get(getattr(record, "id", 0)) or known.get(name)):
            hint = suggest(name, (node.name for node in nodes[:5000]))
            raise WorkbenchError(f"color_by: no node is named {quote(name)}, or makes it.{hint}")
        numbers.update((node.id, _as_number(number, name)) for node in found)
    return numbers


def _by_name(pairs: Iterable[tuple[str, Node]]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for name, node in pairs:
        if name:
            found.setdefault(name, []).append(node)
    return found


def _as_number(number: Any, name: str) -> float:
    try:
        if not isinstance(number, str | bytes):
            return float(number)
    except (TypeError, ValueError, OverflowError):
        pass
    raise WorkbenchError(f"color_by gives {quote(name)} {quote(number)}, which is not a number.")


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
