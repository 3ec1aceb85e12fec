"""Groups of ops that work in any axis order, and what it takes to run them in another.

A region reads values through Transposes of one permutation. Run in the layout from before those,
it no longer needs them, nor the Transposes after it that go back; but each other value that
enters or leaves it needs a new one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import Handle
from ..editing.editor import Change, Editor
from ..ir.attribute_reader import integers_of
from ..ir.graph import Node, Value
from ..ir.header import Header
from ..ir.schemas import find_schema
from ..ir.tensor import SparseTensor
from ..ir.traits import ARG_OPS, BROADCASTING_OPS, REDUCE_OPS, UNARY_OPS, is_opaque
from ..ir.types import is_float
from ..shapes.standard import allowed_elements
from ..support.errors import plural
from .kit import SMALL_BYTES, Perm, entries, perm_of

_ALL_INPUTS_ARE_DATA = BROADCASTING_OPS | {"PRelu", "Concat"}
# The ops with an `axis`, and its default. Before opset 13, Softmax flattens from its axis on.
_ALONG_AN_AXIS = {"Concat": 1, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
_ALONG_AN_AXIS |= dict.fromkeys(ARG_OPS, 0)


def _data(node: Node) -> Sequence[Value]:
    return node.inputs if node.op in _ALL_INPUTS_ARE_DATA else node.inputs[:1]


def _works_before(node: Node, perm: Perm, header: Header) -> bool:
    """Whether it can run in the layout from before a Transpose by `perm`."""
    rank = len(perm)
    if node.problem or header.opset < 7 or any(value.rank != rank for value in node.outputs):
        return False
    if any(value.rank != rank and not _can_be_relaid(value) for value in _data(node)):
        return False
    if is_opaque(node, header) or not _can_transpose([*_data(node), *node.outputs], header):
        return False
    if node.op in REDUCE_OPS:
        return bool(integers_of(node, "axes", header))
    if node.op == "Pad":
        return not node.input(3) and integers_of(node, "pads", header) is not None
    if node.op in ("Softmax", "LogSoftmax"):
        return header.opset >= 13
    if node.op == "Resize":
        return _resizes_before(node, perm)
    return node.op in UNARY_OPS or node.op in _ALL_INPUTS_ARE_DATA or node.op in _ALONG_AN_AXIS


def _target_slot(resize: Node) -> int:
    """Which input holds the sizes, or else the scales."""
    return 3 if resize.input(3) else 2 if len(resize.inputs) > 2 else 1


def _resizes_before(resize: Node, perm: Perm) -> bool:
    """Every runtime can interpolate with the batch and the channels first."""
    given, target = resize.attributes, resize.input(_target_slot(resize)).array
    crops = given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if target is None or target.size != len(perm) or crops or "axes" in given:
        return False
    if given.get("mode", "nearest") == "nearest":
        return True
    if not is_float(resize.output.dtype):  # onnxruntime rounds integers by their layout
        return False
    leading = [perm.index(axis) for axis in range(min(2, len(perm)))]
    if not resize.input(3):
        return bool((target[leading] == 1).all())
    old, new = resize.inputs[0].dims or (), resize.output.dims or ()
    return all(old[axis] == new[axis] == target[axis] for axis in leading)


def _can_transpose(values: Sequence[Value], header: Header) -> bool:
    """Cast and other ops took each new dtype some opsets before Transpose did."""
    return all(value.type.element in _transposed_elements(header.opset) for value in values)


@cache
def _transposed_elements(opset: int) -> list[int]:
    schema = find_schema("Transpose", "", opset)
    assert schema is not None
    return [TensorProto.UNDEFINED, *allowed_elements(schema.inputs[0])]


def _can_be_relaid(value: Value) -> bool:
    return value.is_constant or _is_single(value)


def _is_single(value: Value) -> bool:
    return value.dims is not None and all(size == 1 for size in value.dims)


@dataclass
class Region:
    editor: Editor
    perm: Perm
    nodes: dict[int, Node]  # in running order

    @staticmethod
    def around(
        editor: Editor, starts: Iterable[Node], perm: Perm, tried: set[tuple[int, Perm]]
    ) -> Region:
        """The ops that are connected to `starts`, and that follow a Transpose by `perm`."""
        found, waiting = [], list(starts)
        while waiting:
            node = waiting.pop()
            if (node.id, perm) in tried:
                continue
            tried.add((node.id, perm))
            if _works_before(node, perm, editor.header):
                found.append(node)
                for value in (*_data(node), *node.outputs):
                    if not _can_be_relaid(value) and (value.id, perm) not in tried:
                        tried.add((value.id, perm))
                        waiting += filter(None, (editor.producer(value), *editor.readers(value)))
        region = Region(editor, perm, {})
        for node in sorted(found, key=editor.place):
            if any(region._makes(v) or region._entry(v) for v in _data(node)):
                region.nodes[node.id] = node
        return region

    def between_transposes(self) -> Region:
        """Only the nodes that lead on to a Transpose."""
        kept: dict[int, Node] = {}
        for node in reversed(self.nodes.values()):
            readers = (r for value in node.outputs for r in self.editor.readers(value))
            if any(reader.id in kept or _is_transpose(reader) for reader in readers):
                kept[node.id] = node
        return Region(self.editor, self.perm, dict(reversed(kept.items())))

    def saving(self) -> int:
        """How many fewer Transposes there would be."""
        saved = 0
        entering = {v for node in self.nodes.values() for v in _data(node) if not self._makes(v)}
        for value in entering:
            if self._entry(value):
                saved += not self._is_needed_outside(value, merging=False)
            elif not self._is_relaid_for_free(value):  # a Transpose, and perhaps an Unsqueeze
                saved -= 1 + (value.rank != len(self.perm))
        for node in self.nodes.values():
            for value in node.outputs:
                saved += sum(map(self._goes_back, self.editor.readers(value)))
                saved -= self._is_needed_outside(value, merging=True)
        return saved

    def change(self, at: Node) -> Change:
        b = ChangeBuilder(self.editor, next(reversed(self.nodes.values())))
        relaid: dict[Value, Handle] = {}
        replaced: dict[Value, Handle] = {}
        for node in self.nodes.values():
            for value in _data(node):
                if value not in relaid:
                    relaid[value] = self._brought_in(b, value)
            made = self._relaid_node(b, node, [relaid[value] for value in _data(node)])
            relaid.update(
                zip(node.outputs, made if isinstance(made, tuple) else [made], strict=True)
            )
            for value in node.outputs:
                replaced |= self._brought_out(b, value, relaid[value])
        reason = (
            f"{plural(len(self.nodes), 'op')} after {at.label} can work in the layout from before "
            f"it, which saves {plural(self.saving(), 'Transpose')}."
        )
        return b.change(reason, replaced, remove=list(self.nodes.values()))

    def _makes(self, value: Value) -> bool:
        maker = self.editor.producer(value)
        return maker is not None and maker.id in self.nodes

    def _entry(self, value: Value) -> Node | None:
        maker = self.editor.producer(value)
        return maker if maker and _is_transpose(maker) and perm_of(maker) == self.perm else None

    def _goes_back(self, reader: Node) -> bool:
        return _is_transpose(reader) and perm_of(reader) == self._inverse

    @property
    def _inverse(self) -> Perm:
        return tuple(map(self.perm.index, range(len(self.perm))))

    def _is_needed_outside(self, value: Value, merging: bool) -> bool:
        """With `merging`, a Transpose that reads it doesn't count: it can take ours in."""
        return self.editor.is_output(value) or any(
            not (merging and _is_transpose(reader))
            and (reader.id not in self.nodes or value in reader.inputs[len(_data(reader)) :])
            for reader in self.editor.readers(value)
        )

    def _is_relaid_for_free(self, value: Value) -> bool:
        if value.tensor is None or _is_single(value):
            return _is_single(value)
        if value.tensor.nbytes <= SMALL_BYTES:
            return True
        is_own = self.editor.value(value.id) is not None
        is_dense = not isinstance(value.tensor, SparseTensor)
        return is_own and is_dense and not self._is_needed_outside(value, merging=False)

    def _brought_in(self, b: ChangeBuilder, value: Value) -> Handle:
        if entry := self._entry(value):
            return b.wire(entry.inputs[0])
        if _is_single(value):
            return b.wire(value)
        if value.tensor is None or not self._is_relaid_for_free(value):
            missing = list(range(len(self.perm) - len(value.dims or ())))
            full = b.Unsqueeze(value, axes=missing) if missing else value
            return b.Transpose(full, perm=list(self._inverse))
        array = value.tensor.array(keep=False)
        array = array.reshape((1,) * (len(self.perm) - array.ndim) + array.shape)
        return b.weight(array.transpose(self._inverse), value.name)

    def _brought_out(self, b: ChangeBuilder, value: Value, relaid: Handle) -> dict[Value, Handle]:
        found = {}
        for reader in filter(_is_transpose, self.editor.readers(value)):
            perm = [self.perm[axis] for axis in perm_of(reader) or ()]
            found[reader.output] = (
                relaid if perm == sorted(perm) else b.Transpose(relaid, perm=perm)
            )
        if self._is_needed_outside(value, merging=True):
            found[value] = b.Transpose(relaid, perm=list(self.perm))
        return found

    def _relaid_node(self, b: ChangeBuilder, node: Node, data: list[Handle]) -> Any:
        inputs: list[Any] = [*data, *(value or None for value in node.inputs[len(data) :])]
        if node.op in _ALONG_AN_AXIS:
            axis = node.attributes.get("axis", _ALONG_AN_AXIS[node.op])
            return b.copy(node, inputs, axis=self.perm[axis])
        if node.op == "Resize":
            slot = _target_slot(node)
            inputs[slot] = entries(node.inputs[slot])[list(self._inverse)]
        if node.op in REDUCE_OPS:
            name, numbers = (
                "axes",
                [self.perm[axis] for axis in integers_of(node, "axes", b.header) or ()],
            )
        elif node.op == "Pad":
            pads = np.reshape(integers_of(node, "pads", b.header) or (), (2, -1))
            name, numbers = "pads", pads[:, list(self._inverse)].ravel().tolist()
        else:
            return b.copy(node, inputs)
        if node.input(1):
            return b.copy(node, [inputs[0], numbers, *inputs[2:]])
        return b.copy(node, inputs, **{name: numbers})


def _is_transpose(node: Node) -> bool:
    return node.op == "Transpose" and not node.problem
