"""The values that enter and leave a name scope."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..ir.graph import Graph, Node, Value, values_read
from ..ir.scopes import ScopePath, enclosing_scopes, scope_of
from ..ir.traits import fixed_values
from ..support.errors import WorkbenchError, listed, quote, suggest


class Border(NamedTuple):
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def has_scope(graph: Graph, name: str) -> bool:
    return bool(_paths_named(_paths(graph), name))


def border_of(graph: Graph, name: str) -> Border:
    paths = _paths(graph)
    if len(found := _paths_named(paths, name)) != 1:
        raise WorkbenchError(_not_one_scope(name, found, paths))
    depth = len(found[0])
    return border_around(graph, {n for n in graph.nodes if (scope_of(n) or ())[:depth] == found[0]})


def border_around(graph: Graph, members: Collection[Node]) -> Border:
    """Weights, and what is computed from them alone, do not cross a border."""
    inside, fixed = _with_nodes_between(graph, members), fixed_values(graph)
    nodes = [node for node in graph.nodes if node in inside]
    made = dict.fromkeys(value for node in nodes for value in node.outputs if value)
    read = dict.fromkeys(value for node in nodes for value in node.reads)
    wanted = values_read((node for node in graph.nodes if node not in inside), graph.outputs)
    inputs = [value for value in read if value not in made and value not in fixed]
    return Border(inputs, [value for value in made if value in wanted and value not in fixed])


def _paths(graph: Graph) -> list[ScopePath]:
    innermost = dict.fromkeys(filter(None, map(scope_of, graph.nodes)))
    return list(dict.fromkeys(scope for path in innermost for scope in enclosing_scopes(path)))


def _paths_named(paths: Sequence[ScopePath], name: object) -> list[ScopePath]:
    """A name may have dots for slashes, as in PyTorch, and may leave out the outer scopes."""
    wanted = str(name).strip().strip("/").replace("/", ".")
    whole = [path for path in paths if ".".join(path) == wanted]
    return whole[:1] or [path for path in paths if ".".join(path).endswith(f".{wanted}")]


def _not_one_scope(name: str, found: Sequence[ScopePath], paths: Sequence[ScopePath]) -> str:
    if found:
        choices = listed((quote("/".join(path)) for path in found), 4)
        return f"{quote(name)} may be {choices}. Say which."
    if not paths:
        return f"The graph has no scope {quote(name)}: its nodes have none. Cut it by values."
    names = ["/".join(path) for path in paths]
    hint = suggest(str(name), names) or f" It has {listed(map(quote, names), 6)}."
    return f"The graph has no scope {quote(name)}.{hint}"


def _with_nodes_between(graph: Graph, members: Collection[Node]) -> set[Node]:
    """Quantisers and optimisers put nodes that name no scope between those of one."""

    def reached(nodes: Iterable[Node], hears: str, tells: str) -> set[Node]:
        found, told = set[Node](), set[Value]()
        for node in nodes:
            if node in members or (
                not scope_of(node) and not told.isdisjoint(getattr(node, hears))
            ):
                found.add(node)
                told.update(filter(None, getattr(node, tells)))
        return found

    after = reached(graph.nodes, "reads", "outputs")
    return after & reached(reversed(graph.nodes), "outputs", "reads")
