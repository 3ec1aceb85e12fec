"""Puts each of a graph's nodes in a scope, and the nodes of each scope together."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import attrgetter

from ..engine.ir.graph import Node, Value
from ..engine.ir.scopes import ScopePath, scope_of, shared_scope

_Side = Callable[[Node], Sequence[Value]]


def scopes_of(nodes: Sequence[Node], serving: Collection[Node] | None) -> dict[Node, ScopePath]:
    """Given which ops only serve others, a node that names no scope takes one from its neighbours.

    Optimisers and quantisers insert such nodes, and each would cut its scope in two. A serving op
    goes with its readers, and any other where both its makers and its readers are.
    """
    given = {node: scope_of(node) for node in nodes}
    if serving is None or None not in given.values() or not any(given.values()):
        return {node: path or () for node, path in given.items()}
    after = _spread(given, reversed(nodes), attrgetter("outputs"), attrgetter("reads"))
    working = (node for node in nodes if node not in serving)
    before = _spread(given, working, attrgetter("reads"), attrgetter("outputs"))
    guessed = {
        node: path if node in serving else shared_scope(path, before.get(node, ()))
        for node, path in after.items()
    }
    return {node: guessed.get(node, path or ()) for node, path in given.items()}


def _spread(
    given: Mapping[Node, ScopePath | None], nodes: Iterable[Node], hears: _Side, tells: _Side
) -> dict[Node, ScopePath]:
    """For each node without a scope, the scope that holds the nearest named ones on one side."""
    found: dict[Node, ScopePath] = {}
    told: dict[Value, ScopePath] = {}
    for node in nodes:
        if (path := given[node]) is None:
            if not (heard := [told[value] for value in hears(node) if value in told]):
                continue
            path = found[node] = reduce(shared_scope, heard)
        for value in tells(node):
            told[value] = shared_scope(told[value], path) if value in told else path
    return found


def in_scope_order(
    nodes: list[Node], names: list[ScopePath], ignored: Collection[Node] = ()
) -> list[list[Node]]:
    """The nodes of each scope together, in an order that they can run in.

    A node without a scope is alone. A scope that others both read and feed comes in parts.
    Nothing waits for the `ignored` nodes.
    """
    firsts: dict[ScopePath, int] = {}  # a scope goes by the number of its first node
    scope = [firsts.setdefault(name, i) if name else i for i, name in enumerate(names)]
    if scope == sorted(scope):  # as exporters leave them
        starts = [*dict.fromkeys(scope), len(nodes)]
        return [nodes[start:stop] for start, stop in itertools.pairwise(starts)]
    return list(_gathered(nodes, scope, ignored))


def _gathered(
    nodes: list[Node], scope: list[int], ignored: Collection[Node]
) -> Iterator[list[Node]]:
    maker = {
        value: i for i, node in enumerate(nodes) if node not in ignored for value in node.outputs
    }
    readers: list[list[int]] = [[] for _ in nodes]
    waits = [0] * len(nodes)  # for each node, its inputs that are not yet made
    scope_waits = [0] * len(nodes)  # for each scope, those that other scopes make
    ready: dict[int, list[int]] = {first: [] for first in scope}
    for i, node in enumerate(nodes):
        for source in (maker[value] for value in node.reads if value in maker):
            readers[source].append(i)
            waits[i] += 1
            scope_waits[scope[i]] += scope[source] != scope[i]
        if not waits[i]:
            ready[scope[i]].append(i)
    # Scopes that can run to their end go first, so that as few as possible are cut.
    turns = sorted((scope_waits[s] > 0, found[0], s) for s, found in ready.items() if found)
    while turns:
        current = heapq.heappop(turns)[2]
        taken = []
        while ready[current]:
            taken.append(heapq.heappop(ready[current]))
            for reader in readers[taken[-1]]:
                other = scope[reader]
                waits[reader] -= 1
                scope_waits[other] -= other != current
                if not waits[reader]:
                    heapq.heappush(ready[other], reader)
                if other != current and ready[other]:
                    heapq.heappush(turns, (scope_waits[other] > 0, ready[other][0], other))
        if taken:
            yield [nodes[i] for i in sorted(taken)]
