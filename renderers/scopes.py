"""The name scope that each node is in, from its name or from what its exporter noted."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from operator import attrgetter

from ..engine.ir.graph import Node, Value

ScopePath = tuple[str, ...]
_Side = Callable[[Node], Sequence[Value]]

# Deeper scopes are not told apart, so that nothing recurses far over a hostile name.
MAX_SCOPE_DEPTH = 16

_QUOTED = re.compile(r"'([^']*)'")


def scope_of(node: Node) -> ScopePath | None:
    """None for a node that says nothing of where it is."""
    name = node.name
    if "/" in name:
        prefix, _, leaf = name.rpartition("/")
        if leaf.isdigit():  # "block/Add/1" is the second "block/Add"
            prefix = prefix.rpartition("/")[0]
        return _split(prefix)
    for entry in node.proto.metadata_props:
        if entry.key == "namespace":  # "module: Class/module.child: Class/op: aten.op"
            return _from_namespace(entry.value.rpartition("/")[0])
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'module', 'module.child', 'op']"
            return _from_modules(_QUOTED.findall(entry.value)[:-1])
    return None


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


def shared_scope(first: ScopePath, second: ScopePath) -> ScopePath:
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:depth]
    return min(first, second, key=len)


def in_scope_order(
    nodes: list[Node], names: list[ScopePath], ignored: Collection[Node] = ()
) -> Iterator[list[Node]]:
    """The nodes of each scope together, in an order that they can run in.

    A node without a scope is alone. A scope that others both read and feed comes in parts.
    Nothing waits for the `ignored` nodes.
    """
    if not any(names):
        yield from ([node] for node in nodes)
        return
    firsts: dict[ScopePath, int] = {}  # a scope goes by the number of its first node
    scope = [firsts.setdefault(name, i) if name else i for i, name in enumerate(names)]
    maker = {value: i for i, node in enumerate(nodes) if node not in ignored for value in node.outputs}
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


@lru_cache(maxsize=1024)
def _split(prefix: str) -> ScopePath:
    return tuple(filter(None, prefix.split("/")))[:MAX_SCOPE_DEPTH]


@lru_cache(maxsize=1024)
def _from_namespace(namespace: str) -> ScopePath | None:
    return _from_modules([part.partition(": ")[0] for part in namespace.split("/")])


def _from_modules(modules: Sequence[str]) -> ScopePath | None:
    """PyTorch gives each module's full name: ['', 'a', 'a.b.0'] is the scope a/b.0."""
    if modules and modules[0].startswith("_empty_nn_module_stack"):
        return None
    named = [name.replace("/", ".") for name in modules if name][:MAX_SCOPE_DEPTH]
    outer = ["", *named]
    return tuple(name.removeprefix(f"{outer[i]}.") or name for i, name in enumerate(named))
