"""The nodes that were added, removed and changed between two graphs.

Two revisions of one history are paired by node id, without reading their weights.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..editing.pickling import Pickled
from ..files.loading import Source, load
from ..ir.attribute_reader import attributes_of
from ..ir.graph import Graph, Node, Value, working_nodes
from ..ir.types import is_float, is_integer
from ..support.display import Drawn
from ..support.errors import WorkbenchError, printable, quote
from .fingerprints import frozen, operands
from .pairing import Pairing, pair_ports

_SOURCES_KEPT = 32
_LINES_SHOWN = 200


class Changed(NamedTuple):
    kinds: tuple[str, ...]  # of "op", "attribute", "weight" and "wiring"
    text: str  # printable, as in "alpha: 0.1 → 0.2"


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Drawn, Pickled):
    """What `diff` gives. It is true if anything differs, and `str()` says how each node changed.

    `added` and `changed` hold nodes of the second graph, `removed` nodes of the first.

    >>> a, b = wb.Builder(), wb.Builder()
    >>> found = wb.diff(a.build(a.Relu(a.input("x", [4]))), b.build(b.Tanh(b.input("x", [4]))))
    >>> [node.op_type for node in found.changed], found.added, bool(found)
    (['Tanh'], (), True)
    """

    added: tuple[Node, ...]
    removed: tuple[Node, ...]
    changed: tuple[Node, ...]
    before: Graph
    after: Graph
    # Each node after, bodies included, with its partner before. Constant nodes count as weights.
    pairs: Mapping[Node, Node]
    changes: Mapping[Node, Changed]
    notes: tuple[str, ...]  # on what is not a node: inputs, outputs, opsets, unread weights
    signature_differs: bool  # a note tells of a change, other than to a name
    files: tuple[str, str] = ("", "")  # the two paths, where they were given

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.signature_differs)

    def summary(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed}
        listed = ", ".join(f"{len(nodes):,} {what}" for what, nodes in counts.items() if nodes)
        return listed or ("no node differs" if self else "no differences")

    def __str__(self) -> str:
        lines = [f"- {node.label}" for node in self.removed]
        lines += [f"+ {node.label}" for node in self.added]
        lines += [f"~ {node.label}: {self.changes[node].text}" for node in self.changed]
        if len(lines) > _LINES_SHOWN:
            lines[_LINES_SHOWN:] = [f"… and {len(lines) - _LINES_SHOWN:,} more"]
        return "\n".join([f"{self.summary().capitalize()}.", *lines, *self.notes])

    def __repr__(self) -> str:
        return f"<Diff: {self.summary()}>"


def diff(a: Source, b: Source) -> Diff:
    """The nodes added, removed and changed from `a` to `b`, whatever their names and order.

    >>> def model(alpha, name):
    ...     b = wb.Builder()
    ...     return b.build(b.Neg(b.Elu(b.input("x", [4]), alpha=alpha, name=name)))
    >>> [node.name for node in wb.diff(model(1.0, "one"), model(2.0, "two")).changed]
    ['two']
    """
    return replace(diff_of(Pairing(load(a), load(b))), files=(_path_of(a), _path_of(b)))


def _path_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


def diff_of(pairing: Pairing) -> Diff:
    partners = set(pairing.nodes.values())
    removed = [n for old, _ in pairing.scopes for n in working_nodes(old) if n not in partners]
    present = [node for _, new in pairing.scopes for node in working_nodes(new)]
    added = [node for node in present if node not in pairing.nodes]
    reader = _Reader(pairing, removed, added)
    changes = {}
    for node in present:
        if node in pairing.nodes and (found := list(reader.changes(pairing.nodes[node], node))):
            kinds = tuple(dict.fromkeys(kind for kind, _ in found))
            changes[node] = Changed(kinds, printable("; ".join(text for _, text in found), 400))
    signature = list(reader.signature_changes())
    notes = [*signature, *_renamed(pairing.old, pairing.new)]
    if pairing.fingerprints.skipped_weights:
        notes.append("Some weights could not be read: only their types and shapes were compared.")
    nodes = tuple(added), tuple(removed), tuple(changes)
    return Diff(
        *nodes, pairing.old, pairing.new, pairing.nodes, changes, tuple(notes), bool(signature)
    )


class _Reader:
    """Tells how paired nodes differ."""

    def __init__(self, pairing: Pairing, removed: list[Node], added: list[Node]) -> None:
        self.pairing, self.fingerprints = pairing, pairing.fingerprints
        self.headers = pairing.old.header, pairing.new.header
        self.old_sources = _sources(removed, {})
        self.new_sources = _sources(added, pairing.values)

    def changes(self, old: Node, new: Node) -> Iterator[tuple[str, str]]:
        if old.op != new.op:
            yield "op", f"was {old.op}"
        else:
            if self.headers[0] is not self.headers[1] and (
                self.fingerprints.function(old, self.headers[0])
                != self.fingerprints.function(new, self.headers[1])
                and old.proto.attribute == new.proto.attribute
            ):
                yield "op", "the function that it calls has changed"
            if old.proto is not new.proto or self.headers[0] is not self.headers[1]:
                yield from self._attribute_changes(old, new)
        yield from self._input_changes(operands(old), operands(new))
        for name, body in new.bodies.items():
            was = old.bodies.get(name)
            if was is not None and not self._same_reads(was.outputs, body.outputs):
                yield "wiring", f"its {name} returns other values"

    def _attribute_changes(self, old: Node, new: Node) -> Iterator[tuple[str, str]]:
        before, after = attributes_of(old, self.headers[0]), attributes_of(new, self.headers[1])
        for name in sorted(before.keys() | after.keys()):
            if frozen(before.get(name)) != frozen(after.get(name)):
                yield "attribute", f"{name}: {_shown(before.get(name))} → {_shown(after.get(name))}"

    def _input_changes(
        self, old: tuple[Value, ...], new: tuple[Value, ...]
    ) -> Iterator[tuple[str, str]]:
        both = enumerate(zip(old, new, strict=False))
        slots = [slot for slot, (a, b) in both if not self._same_read(a, b)]
        if len(slots) == 2 and self._same_reads(
            tuple(old[slot] for slot in slots), tuple(new[slot] for slot in reversed(slots))
        ):
            yield "wiring", f"inputs {slots[0]} and {slots[1]} are swapped"
            slots = []
        for slot in slots:
            a, b = old[slot], new[slot]
            if a.is_constant and b.is_constant:
                yield "weight", f"weight {quote(b.name)} {_weight_change(a, b)}"
            else:
                yield "wiring", f"input {slot}: {_read(a)} → {_read(b)}"
        for verb, extra in (("no longer reads", old[len(new) :]), ("now reads", new[len(old) :])):
            for value in filter(None, extra):
                yield "weight" if value.is_constant else "wiring", f"{verb} {_read(value)}"

    def _same_reads(self, old: tuple[Value, ...], new: tuple[Value, ...]) -> bool:
        return len(old) == len(new) and all(map(self._same_read, old, new))

    def _same_read(self, old: Value, new: Value) -> bool:
        """A reader has not changed just because nodes were put in or taken out before it."""
        if not old or not new or self.pairing.values.get(new) is old:
            return bool(old) == bool(new)
        if old.is_constant and new.is_constant:
            return self.fingerprints.same_tensor(old.tensor, new.tensor)
        if old in self.old_sources:
            sources = self.old_sources[old]
            if new.is_constant or new in self.new_sources or sources is None:
                return True
            return self.pairing.values.get(new) in sources
        if new in self.new_sources:
            sources = self.new_sources[new]
            return old.is_constant or sources is None or old in sources
        return False

    def signature_changes(self) -> Iterator[str]:
        old, new = self.pairing.old, self.pairing.new
        for what, before, after in _ports(old, new):
            pairs = pair_ports(before, after)
            kept, came = {a for a, _ in pairs}, {b for _, b in pairs}
            yield from (f"The {what} {quote(v.name)} is gone." for v in before if v not in kept)
            yield from (f"The {what} {quote(v.name)} is new." for v in after if v not in came)
            for a, b in pairs:
                if _outline(a) != _outline(b):
                    yield f"The {what} {quote(b.name)} was {a.type}, and is {b.type}."
                if what == "input" and not self.fingerprints.same_tensor(a.default, b.default):
                    yield f"The input {quote(b.name)} has another default."
                if what == "output" and not self._same_read(a, b):
                    yield f"The output {quote(b.name)} comes from another value."
        if old.opset != new.opset:
            yield f"The opset was {old.opset}, and is {new.opset}."


def _ports(old: Graph, new: Graph) -> list[tuple[str, tuple[Value, ...], tuple[Value, ...]]]:
    return [("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)]


def _renamed(old: Graph, new: Graph) -> Iterator[str]:
    for what, before, after in _ports(old, new):
        for a, b in pair_ports(before, after):
            if a.name != b.name:
                yield f"The {what} {quote(a.name)} is now called {quote(b.name)}."


def _outline(value: Value) -> object:
    """The type, without the names of its sizes."""
    sizes = value.dims and [size if isinstance(size, int) else None for size in value.dims]
    return value.type.element, sizes, bool(value.type.container)


def _sources(
    unpaired: list[Node], as_old: Mapping[Value, Value]
) -> dict[Value, frozenset[Value] | None]:
    """For each output of these nodes, the other values it comes from. None for too many to keep."""
    found: dict[Value, frozenset[Value] | None] = {}
    for node in unpaired:
        parts = [found.get(v, frozenset([as_old.get(v, v)])) for v in node.reads if not v.tensor]
        whole = frozenset[Value]().union(*filter(None, parts))
        kept = None if None in parts or len(whole) > _SOURCES_KEPT else whole
        found.update(dict.fromkeys(filter(None, node.outputs), kept))
    return found


def _read(value: Value) -> str:
    if not value:
        return "nothing"
    return f"the weight {quote(value.name)}" if value.is_constant else quote(value.name)


def _shown(attribute: Any) -> str:
    if isinstance(attribute, np.ndarray):
        if attribute.size > 8:
            return f"{attribute.dtype.name}{list(attribute.shape)}"
        if is_float(attribute.dtype) and attribute.dtype.itemsize <= 4:
            attribute = attribute.astype(np.float32)
        return " ".join(np.array2string(attribute, separator=", ", floatmode="unique").split())
    if isinstance(attribute, float):
        return str(np.float32(attribute))
    return "none" if attribute is None else printable(str(attribute), 60)


def _weight_change(old: Value, new: Value) -> str:
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"was {old.type}, is {new.type}"
    try:
        before, after = np.asarray(old.array), np.asarray(new.array)
    except WorkbenchError:
        return "has other entries"
    if before.size <= 4 and _shown(before) != _shown(after):
        return f"{_shown(before)} → {_shown(after)}"
    if not (is_float(old.dtype) or is_integer(old.dtype)):
        return "has other entries"
    with np.errstate(all="ignore"):
        wide = np.float32 if is_float(old.dtype) and before.itemsize <= 4 else np.float64
        gap = np.fmax.reduce(np.abs(before.astype(wide) - after.astype(wide)), axis=None)
    return f"moved by up to {gap:.3g}"
