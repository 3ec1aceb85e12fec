"""Which ops do a model's work, and which only serve it with shapes, masks and weights."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from ..engine.ir import dims
from ..engine.ir.graph import Graph, Node, Value
from ..engine.ir.index import Index, index_of
from ..engine.ir.traits import MOVING_OPS, RANDOM_OPS

_INDEX_TYPES = TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64
_LONGEST_SHAPE = 16
_SMALL_TABLE = 128  # entries; enough for the frequencies of a rotary embedding


class Roles:
    def __init__(self, graph: Graph, ops: Sequence[Node]) -> None:
        masks = {v for v in (*graph.inputs, *graph.captures) if _may_be_a_mask(v)}
        light, preparing = _without_activations(ops, masks)
        # Shape arithmetic, and the building of masks and positions.
        self.quiet = _serving(light, index_of(graph))
        # With those, the ops that transpose, copy or dequantise weights.
        self.serving = self.quiet | preparing
        self.quiet_values = {value for node in self.quiet for value in node.outputs}
        self._served = {value for node in self.serving for value in node.outputs}

    def is_signal(self, value: Value) -> bool:
        """Whether it flows through the model, as an input or an activation does."""
        return value.tensor is None and value.default is None and value not in self._served

    def is_weight(self, value: Value) -> bool:
        return not self.is_signal(value) and value not in self.quiet_values


def _without_activations(ops: Sequence[Node], masks: set[Value]) -> tuple[list[Node], set[Node]]:
    """The ops that compute from shapes, masks and small constants; and those from weights alone."""
    light_ops, preparing = [], set()
    light, prepared = set(masks), set[Value]()
    for node in ops:
        others = [] if node.op in ("Shape", "Size") else [v for v in node.reads if v not in light]
        if not all(v.tensor or v.default or v in prepared for v in others):
            continue
        if node.op in RANDOM_OPS or node.bodies:
            continue
        if len(others) == len(node.reads) and not all(map(_is_shape_or_scalar, others)):
            preparing.add(node)
            prepared.update(node.outputs)
        elif not any(map(_is_large_weight, others)):
            light_ops.append(node)
            light.update(node.outputs)
    return light_ops, preparing


def _serving(light: list[Node], index: Index) -> set[Node]:
    """Tokens on their way to an embedding are the work, as is arithmetic that serves nothing."""
    candidates, moved = set(light), _moved_inputs(light, index)
    serving, tokens = set[Node](), set[Node]()
    for node in reversed(light):
        readers = [reader for value in node.outputs for reader in index.readers(value)]
        working = [r for r in readers if r not in candidates or r in tokens]
        if node in moved and any(r in tokens or r.op == "Gather" for r in working):
            tokens.add(node)
        elif working or not serving.isdisjoint(readers) or _is_unread_shape(node, readers):
            serving.add(node)
    return serving


def _moved_inputs(nodes: list[Node], index: Index) -> set[Node]:
    """Those that hand on the entries of an input."""
    moved: set[Node] = set()
    for node in nodes:
        if (node.op in MOVING_OPS or node.op == "Cast") and not node.input(0).is_constant:
            maker = index.producer(node.input(0))
            if maker is None or maker in moved:
                moved.add(node)
    return moved


def _is_unread_shape(node: Node, readers: list[Node]) -> bool:
    return not readers and all(value.type.data is not None for value in node.outputs)


def _is_index(value: Value) -> bool:
    return value.type.element in _INDEX_TYPES


def _is_shape_or_scalar(value: Value) -> bool:
    return value.rank == 0 or (_is_index(value) and _has_at_most(value, _LONGEST_SHAPE))


def _may_be_a_mask(value: Value) -> bool:
    return not value.is_constant and (_is_index(value) or "mask" in value.name.lower())


def _is_large_weight(value: Value) -> bool:
    return not _is_index(value) and not _has_at_most(value, _SMALL_TABLE)


def _has_at_most(value: Value, limit: int) -> bool:
    entries = None if value.dims is None else dims.product(value.dims)
    return isinstance(entries, int) and entries <= limit
