"""Symbolic shape folding.

Exporters spell out each dynamic shape with Shape, Gather, Unsqueeze and Concat, in every layer
again. Type inference has already followed the entries of those tensors, as numbers and symbols
(see shapes/contents.py), so this pass only has to find the cheapest way to each.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import Handle
from ..editing.editor import Change, Editor
from ..ir.dims import MaybeDim, Symbolic, is_anonymous
from ..ir.graph import Node, Value
from ..ir.types import Type, shape_text
from ..rewriting.base import Miss, graph_pass
from ..support.errors import quote

Entries = tuple[MaybeDim, ...]

_SHAPE_TAKES_A_RANGE = 15  # the opset that gave Shape its start and end
_MAX_CHAIN = 24  # how far back we count the nodes that a rewrite would free
_SOURCES_KEPT = 4  # for each symbol; more would make the search quadratic


@graph_pass(
    example="""(float[N,3,4] x) => (float[N,3] y) <int64 zero = {0}, int64 one = {1},
                                                    int64[1] front = {0}> {
        shape = Shape(x)
        n = Gather(shape, zero)
        c = Gather(shape, one)
        n1 = Unsqueeze(n, front)
        c1 = Unsqueeze(c, front)
        wanted = Concat<axis = 0>(n1, c1)
        y = ConstantOfShape(wanted)
    }""",
)
def fold_shapes(editor: Editor) -> Iterator[Change | Miss]:
    """Shape, Gather, Unsqueeze and Concat chains become constants, or one slice of a Shape.

    Sizes are followed as symbols, so a dynamic size stays dynamic, and each is read only once.
    Two axes of one name count as one size only if an op ties them together.
    """
    known = _Known(editor)
    for node in editor.visit():
        for value in node.reads if editor.host is not None else ():
            if editor.value(value.id) is None:  # an outer value
                known.add(value)
        if node.op == "Constant" or node.problem or len(node.outputs) != 1:
            continue
        value = node.output
        if value.type.data is None or None in value.type.data:
            if node.op in ("Shape", "Size") and node.inputs[0].dims is None:
                yield Miss(f"the rank of {quote(node.inputs[0].name)} is not known", node)
            continue
        names_output = node.op == "Identity" and editor.is_output(value)
        may_go = editor.is_used(value) and not names_output
        if may_go and (change := _constant(editor, node) or known.cheaper_way(node)):
            yield change
        if (now := editor.value(value.id)) is not None:
            known.add(now)


def _constant(editor: Editor, node: Node) -> Change | None:
    value, numbers = node.output, node.output.type.ints
    if numbers is None or node.bodies:
        return None
    b = ChangeBuilder(editor, node)
    array = np.array(numbers, value.dtype).reshape(value.type.static_shape or ())
    reason = f"{node.label} always gives {_shown(value.type)}."
    return b.change(reason, {value: b.weight(array, value.name)})


def _shown(type_: Type) -> str:
    text = shape_text(None if is_anonymous(entry) else entry for entry in type_.data or ())
    return text if type_.dims else text[1:-1]


class _Part(NamedTuple):
    """Some consecutive entries of a shape, and where they can be had."""

    entries: Entries
    source: Value | None = None  # None for numbers
    start: int = 0
    of_shape: bool = False  # they are sizes of `source`, not entries of it

    @property
    def is_ready(self) -> bool:
        """Whether it takes no node."""
        if self.source is None:
            return True
        return not self.of_shape and self.source.dims == (len(self.entries),)


class _Known:
    """The values seen so far, by what they hold and by the sizes that they have."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.by_contents: dict[Type, Value] = {}
        self.vectors: dict[MaybeDim, list[Value]] = {}
        # Only inputs, and values whose shape is read anyway: a new reader could block a fusion.
        self.measured: dict[MaybeDim, list[Value]] = {}
        for value in editor.inputs:
            self._record(self.measured, value, value.dims)

    def add(self, value: Value) -> None:
        data = value.type.data
        if data is None or None in data or value.type.ints is not None:
            return
        if self._alive(self.by_contents.get(value.type)) is None:
            self.by_contents[value.type] = value
        maker = self.editor.producer(value)
        if maker is not None and maker.op == "Shape":
            self._record(self.vectors, value, data)
            self._record(self.measured, maker.inputs[0], maker.inputs[0].dims)

    def cheaper_way(self, node: Node) -> Change | None:
        """An earlier value with the same entries, or else pieces of earlier ones."""
        value = node.output
        if node.bodies:
            return None
        if (same := self._alive(self.by_contents.get(value.type))) is not None:
            reason = f"{node.label} gives {_shown(value.type)}, as {quote(same.name)} does."
            return Change(reason, node, replace={value: same})
        if value.type.element != TensorProto.INT64 or value.rank not in (0, 1):
            return None
        parts = self._parts(value.type.data or ())
        if parts is None or not self._pays(node, parts):
            return None
        b = ChangeBuilder(self.editor, node)
        made = [self._build(b, part, value.rank == 0) for part in parts]
        whole = made[0] if len(made) == 1 else b.Concat(*made, axis=0)
        reason = f"{node.label} gives {_shown(value.type)}, which can be read off more directly."
        return b.change(reason, {value: whole})

    def _pays(self, node: Node, parts: list[_Part]) -> bool:
        """Whether building these parts takes fewer nodes than it frees."""
        sources = {part.source for part in parts}
        freed = self._freed(node, sources)
        cost = (len(parts) > 1) + sum(self._cost(part, node.output.rank == 0) for part in parts)
        # Reading an earlier value's shape is worth it even for as many nodes: the later value
        # loses a reader, and the other copies of this chain become the same.
        measures_later = any(n.op == "Shape" and n.inputs[0] not in sources for n in freed)
        return cost < len(freed) or (cost == len(freed) and measures_later)

    def _record(
        self, table: dict[MaybeDim, list[Value]], value: Value, entries: Entries | None
    ) -> None:
        for entry in entries or ():
            if isinstance(entry, Symbolic):
                kept = table[entry] = list(filter(None, map(self._alive, table.get(entry, ()))))
                if len(kept) < _SOURCES_KEPT and value not in kept:
                    kept.append(value)

    def _alive(self, value: Value | None) -> Value | None:
        """The value's record as it is now. Rewrites on the way may have removed it."""
        if value is None:
            return None
        return self.editor.value(value.id) or (value if self.editor.is_used(value) else None)

    def _parts(self, entries: Entries) -> list[_Part] | None:
        """Cover the entries from the front, each time with the part that gives the most."""
        parts: list[_Part] = []
        while entries:
            numbers = tuple(itertools.takewhile(lambda entry: isinstance(entry, int), entries))
            found = [_Part(numbers)] if numbers else list(self._ways_to_start(entries))
            if not found:
                return None
            parts.append(max(found, key=lambda part: self._merit(part, len(entries))))
            entries = entries[len(parts[-1].entries) :]
        return parts

    def _merit(self, part: _Part, wanted: int) -> tuple[int, int, int]:
        symbols = sum(isinstance(entry, Symbolic) for entry in part.entries)
        return symbols, -self._cost(part, False), len(part.entries) == wanted

    def _ways_to_start(self, entries: Entries) -> Iterator[_Part]:
        for count in range(1, len(entries) + 1):
            whole = Type(TensorProto.INT64, (count,), entries[:count])
            if value := self._alive(self.by_contents.get(whole)):
                yield _Part(entries[:count], value)
        for table, of_shape in ((self.measured, True), (self.vectors, False)):
            for value in filter(None, map(self._alive, table.get(entries[0], ()))):
                have = (value.dims if of_shape else value.type.data) or ()
                for start in (i for i, entry in enumerate(have) if entry == entries[0]):
                    yield _Part(_common_start(entries, have[start:]), value, start, of_shape)
        if value := self._alive(self.by_contents.get(Type(TensorProto.INT64, (), entries[:1]))):
            yield _Part(entries[:1], value)

    def _cost(self, part: _Part, scalar: bool) -> int:
        if not part.of_shape:
            return scalar or not part.is_ready
        return 2 if scalar or not self._one_shape_gives(part) else 1

    def _one_shape_gives(self, part: _Part) -> bool:
        whole = part.source is not None and part.entries == part.source.dims
        return whole or self.editor.header.opset >= _SHAPE_TAKES_A_RANGE

    def _build(self, b: ChangeBuilder, part: _Part, scalar: bool) -> Handle:
        start, end = part.start, part.start + len(part.entries)
        if part.source is None:
            return b.weight(np.array(part.entries, np.int64), "sizes")
        source = b.wire(part.source)
        if part.of_shape:
            if not scalar and self._one_shape_gives(part) and part.entries != source.dims:
                return b.Shape(source, start=start, end=end)
            source = b.Shape(source)
        if scalar:
            return b.Gather(source, np.int64(start))
        if source.rank == 0:
            return b.Unsqueeze(source, axes=[0])
        if source.dims == (end - start,):
            return source
        return b.Slice(source, starts=[start], ends=[end])

    def _freed(self, node: Node, kept: set[Value | None]) -> Sequence[Node]:
        """`node`, and the shape arithmetic before it that nothing else would need."""
        editor, freed = self.editor, {node.id: node}
        waiting = list(node.reads)
        while waiting and len(freed) < _MAX_CHAIN:
            value = waiting.pop()
            maker = editor.producer(value)
            if maker is None or maker.id in freed or value in kept or value.is_constant:
                continue
            if value.type.data is None or len(maker.outputs) > 1 or editor.is_output(value):
                continue
            few = editor.reader_count(value) <= len(freed)
            if few and all(reader.id in freed for reader in editor.readers(value)):
                freed[maker.id] = maker
                waiting += maker.reads
        return list(freed.values())


def _common_start(a: Entries, b: Entries) -> Entries:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))
    return tuple(entry for entry, _ in pairs)
