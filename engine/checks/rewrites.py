"""What became of each node and value in a rewrite: by a step's patch, or by pairing two graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from ..editing.patch import IndexedGraph, Patch
from ..editing.revision import Cursor, Revision
from ..editing.step import Step
from ..ir.graph import Graph, Node, Value, all_nodes, is_constant
from ..ir.header import Header
from .diff import diff_of
from .fingerprints import operands
from .pairing import Pairing
from .runs import Body


class Scope(NamedTuple):
    """A graph or a body as it was before a rewrite, and the graphs around it."""

    indexed: Callable[[], IndexedGraph]
    outer: Scope | None = None
    body: Body | None = None  # which of the outer graph's bodies this is

    def producer(self, value: Value) -> Node | None:
        found = self.indexed().producer(value)
        return found or (self.outer.producer(value) if self.outer else None)

    def readers(self, value: Value) -> list[Node]:
        return self.indexed().readers(value) + (self.outer.readers(value) if self.outer else [])

    def path(self) -> list[Body]:
        """The bodies that a run must enter to get here, outermost first."""
        return [*self.outer.path(), self.body] if self.outer and self.body else []


class Port(NamedTuple):
    """Where `old` was read, `new` is read now."""

    old: Value
    new: Value
    reader: Node | None = None  # as it was; None for an output


@dataclass(eq=False)
class Rewrite:
    scope: Scope
    headers: tuple[Header, Header]  # the old one and the new
    gone: set[int]  # the ids of the old nodes that went or changed
    made: dict[Value, Node]  # by the new nodes, and those that changed
    twin: Callable[[Node], Node]  # the new record of a node that stayed
    origin: Callable[[Value], Value | None]  # the old record of a value that stayed
    outputs: list[tuple[Value, Value]]
    before: Callable[[], Graph]  # the whole of it
    step: Step | None = None

    def ports_of(self, reader: Node) -> Iterator[Port]:
        """What a node that stayed read, and what it reads now."""
        return (Port(a, b, reader) for a, b in _reads(reader, self.twin(reader)))

    def ports_after(self, node: Node) -> Iterator[Port]:
        """Where its results are read, at once or by way of nodes that went."""
        pending, seen = [node], {node}
        while pending:
            for value in filter(None, pending.pop().outputs):
                yield from (Port(a, b) for a, b in self.outputs if a is value)
                for reader in self.scope.readers(value):
                    if reader.id not in self.gone:
                        yield from (port for port in self.ports_of(reader) if port.old is value)
                    elif reader not in seen:
                        seen.add(reader)
                        pending.append(reader)

    def is_change(self, port: Port) -> bool:
        if port.old.is_constant and port.new.is_constant:
            return port.old.tensor is not port.new.tensor
        origin = None if port.new in self.made or port.new.is_constant else self.origin(port.new)
        return origin is None or origin.id != port.old.id


Changes = Iterator[tuple[Rewrite, list[Port]]]  # each with the ports that are tried together


def _reads(old: Node, new: Node) -> Iterable[tuple[Value, Value]]:
    """Bodies that were paired tell for themselves what they read."""
    is_same_record = old.id == new.id and len(old.reads) == len(new.reads)
    pairs = zip(*((n.reads if is_same_record else n.inputs) for n in (old, new)), strict=False)
    return ((a, b) for a, b in pairs if a and b)


def changes_of_steps(steps: Iterable[Step]) -> Changes:
    cursors: Callable[[Any], Cursor] = cache(lambda replay: Cursor(replay.start))

    def scope_at(revision: Revision) -> Scope:
        indexed, host = partial(cursors(revision.replay).at, revision), revision.replay.host
        return Scope(indexed, scope_at(host[0]), host[1:]) if host else Scope(indexed)

    for step in steps:
        if step.kind != "exact":
            continue
        if step.patch is None or step.patched is None:
            yield from changes_between(step.before, step.after, step)
        else:
            yield _of_patch(step, step.patch, scope_at(step.patched))


def _of_patch(step: Step, patch: Patch, scope: Scope) -> tuple[Rewrite, list[Port]]:
    old, new = (
        {node.id: node for node, _ in side if not is_constant(node)}
        for side in (patch.removed, patch.added)
    )
    stayed = {key for key in old.keys() & new.keys() if _is_only_rewired(old[key], new[key])}
    retyped = {b: a for k in stayed for a, b in zip(old[k].outputs, new[k].outputs, strict=True)}
    outputs = patch.signature_before.outputs, patch.signature_after.outputs
    rewrite = Rewrite(
        scope,
        (patch.signature_before.header, patch.signature_after.header),
        old.keys() - stayed,
        _by_output(node for key, node in new.items() if key not in stayed),
        lambda node: new.get(node.id, node),
        lambda value: retyped.get(value, value),
        list(zip(*outputs, strict=True)) if len(outputs[0]) == len(outputs[1]) else [],
        lambda: step.before,
        step,
    )
    # A replacement may take over the very record of a value, and then no reader is in the patch.
    readers = [reader for value in rewrite.made for reader in scope.indexed().readers(value)]
    readers += (node for key, node in old.items() if key in stayed)
    return rewrite, _changed_ports(rewrite, readers)


def _is_only_rewired(old: Node, new: Node) -> bool:
    def outline(node: Node) -> list[object]:
        inner = (n for body in node.bodies.values() for n in all_nodes(body))
        within = [(id(n.proto), [v.id for v in n.outputs]) for n in (node, *inner)]
        return [within, list(map(bool, node.inputs)), len(node.reads)]

    return old.proto is new.proto and outline(old) == outline(new)


def changes_between(old: Graph, new: Graph, step: Step | None = None) -> Changes:
    pairing = Pairing(old, new)
    changes = diff_of(pairing).changes
    twins = {
        was: node
        for node, was in pairing.nodes.items()
        if node not in changes or _is_same_host(was, node, changes[node].kinds)
    }
    kept, scopes = set(twins.values()), {old: _scope_of(old)}
    gone = {node.id for node in all_nodes(old) if node not in twins and not is_constant(node)}
    made = _by_output(node for node in all_nodes(new) if node not in kept and not is_constant(node))
    for before, after in pairing.scopes:
        for node in before.nodes:
            for name, body in node.bodies.items() if node in twins else ():
                scopes[body] = _scope_of(body, scopes.get(before), (node, name))
        if before not in scopes:  # its node has changed, and is tried as a whole
            continue
        stayed = [node for node in before.nodes if node in twins]
        rewrite = Rewrite(
            scopes[before],
            (old.header, new.header),
            gone,
            made,
            twins.__getitem__,
            pairing.values.get,
            pairing.outputs(before, after),
            lambda: old,
            step,
        )
        yield from ((rewrite, ports) for ports in _by_values(rewrite, stayed, pairing).values())


def _by_values(
    rewrite: Rewrite, readers: Iterable[Node], pairing: Pairing
) -> Mapping[tuple[Value, Value], list[Port]]:
    groups: dict[tuple[Value, Value], list[Port]] = {}
    for port in _changed_ports(rewrite, readers):
        tensors = port.old.tensor, port.new.tensor
        if None in tensors or not pairing.fingerprints.same_tensor(*tensors):
            groups.setdefault(port[:2], []).append(port)
    return groups


def _is_same_host(old: Node, new: Node, kinds: tuple[str, ...]) -> bool:
    sizes = [[len(operands(n)), *(len(b.outputs) for b in n.bodies.values())] for n in (old, new)]
    return bool(new.bodies) and kinds == ("wiring",) and sizes[0] == sizes[1]


def _scope_of(graph: Graph, outer: Scope | None = None, body: Body | None = None) -> Scope:
    return Scope(cache(partial(IndexedGraph, graph)), outer, body)


def _by_output(nodes: Iterable[Node]) -> dict[Value, Node]:
    return {value: node for node in nodes for value in node.outputs if value}


def _changed_ports(rewrite: Rewrite, readers: Iterable[Node]) -> list[Port]:
    stayed = (node for node in dict.fromkeys(readers) if node.id not in rewrite.gone)
    ports = [port for node in stayed for port in rewrite.ports_of(node)]
    ports += (Port(a, b) for a, b in rewrite.outputs)
    return list(filter(rewrite.is_change, ports))
