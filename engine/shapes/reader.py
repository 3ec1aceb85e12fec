"""From ONNX protos to graph records, with each node's types worked out as it is read."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from ..ir.attributes import decode_attribute, held_kind
from ..ir.graph import ABSENT, NO_BODIES, Graph, Node, Value
from ..ir.header import Header
from ..ir.metadata import read_learnable_scalars
from ..ir.schemas import plain_domain
from ..ir.tensor import DataUnreadable, SparseTensor, Tensor, digest_of
from ..ir.types import Type, type_from_proto, with_symbols
from ..support.errors import WorkbenchError, printable, quote
from ..support.limits import MAX_NESTING, check_rank, too_deep
from ..support.ordering import in_running_order
from .call import Inferred

_GRAPH = AttributeProto.GRAPH
_PLAIN_KINDS = frozenset(
    AttributeProto.AttributeType.Value(kind + plural)
    for kind in ("INT", "FLOAT", "STRING")
    for plural in ("", "S")
)


class TensorSource(Protocol):
    """Where the data of a model's tensors is. See files/weights.py."""

    unreadable: str | None

    def open(self, proto: TensorProto) -> Tensor: ...

    def embed(self, message: Message) -> None: ...


class _Unread(NamedTuple):
    """A node with its names taken out once, since each access to a proto costs."""

    proto: NodeProto
    inputs: list[str]
    outputs: list[str]
    rich: Sequence[AttributeProto]  # the attributes that hold tensors, graphs or types
    reads: list[str]  # its inputs, and the outer names that its bodies read


class GraphReader:
    def __init__(
        self,
        proto: GraphProto,
        header: Header,
        infer: Callable[..., Inferred],
        weights: TensorSource | None,
        outer: ChainMap[str, Value],
        depth: int,
    ) -> None:
        if depth > MAX_NESTING:
            raise too_deep()
        self.proto = proto
        self.header = header
        self.infer = infer
        self.weights = weights
        self.depth = depth
        self.own: dict[str, Value] = {}
        self.visible = outer.new_child(self.own)
        self.declared = {i.name: i for i in (*proto.value_info, *proto.output, *proto.input)}

    def read(self) -> Graph:
        proto = self.proto
        for name, info in self.declared.items():
            check_rank(name, len(info.type.tensor_type.shape.dim))
        inputs, weights = self._inputs_and_weights()
        nodes = tuple(map(self._node, _sorted(list(map(_unread, proto.node)))))
        outputs = tuple(self._find(info.name, None) for info in proto.output)
        for taken in ("node", "initializer", "sparse_initializer"):
            proto.ClearField(taken)
        return Graph(proto.name, inputs, outputs, nodes, weights, self.header, proto)

    def _inputs_and_weights(self) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        listed = {info.name for info in self.proto.input}
        tensors = list(map(self._open, self.proto.initializer))
        for sparse in self.proto.sparse_initializer:
            if self.weights:
                self.weights.embed(sparse)
            tensors.append(SparseTensor(sparse))
        weights = []
        scalars = () if self.depth else read_learnable_scalars(self.header.proto)
        for tensor in _without_repeats(tensors):
            name = tensor.proto.name
            # Before IR 4 every weight had to be listed as an input, and could not be overridden.
            if name in listed and not 0 < self.header.ir_version < 4:
                self._define(self._input(self.declared[name], tensor))
            else:
                stated = self.declared.get(name)
                weights.append(Value(name, tensor.type(), tensor, None, stated, name in scalars))
                self._define(weights[-1])
        with_data = set(self.own)
        for info in self.proto.input:
            if info.name not in with_data:
                self._define(self._input(info, None))
        inputs = dict.fromkeys(self.own[info.name] for info in self.proto.input)
        return tuple(value for value in inputs if not value.is_constant), tuple(weights)

    def _open(self, proto: TensorProto) -> Tensor:
        return self.weights.open(proto) if self.weights else Tensor(proto)

    def _input(self, info: ValueInfoProto, default: Tensor | None) -> Value:
        type_ = with_symbols(type_from_proto(info.type))
        return Value(info.name, type_, default=default, info=info)

    def _node(self, unread: _Unread) -> Node:
        proto, names, own = unread.proto, unread.outputs, self.own
        inputs = tuple(
            [own[name] if name in own else self._find(name, proto) for name in unread.inputs]
        )
        declared = list(map(self.declared.get, names))
        is_constant = len(names) == 1 and names[0] and _is_constant(proto)
        if is_constant and proto.attribute[0].type == AttributeProto.TENSOR:
            tensor: Tensor | None = self._open(proto.attribute[0].t)
            bodies = NO_BODIES
        else:
            bodies = self._read_attributes(unread) if unread.rich else NO_BODIES
            tensor = constant_tensor(proto) if is_constant else None
        if tensor is not None:
            output = Value(names[0], tensor.type(), tensor, None, declared[0])
            return Node(proto.name, inputs, (self._define(output),), proto)
        try:
            types, bodies, problem = self.infer(proto, inputs, bodies, self.header, declared)
        except DataUnreadable:
            if not (self.weights and self.weights.unreadable):
                raise
            types, problem = (Type(),) * len(names), None  # it draws without its weights file
        outputs = [
            self._define(Value(name, with_symbols(type_), None, None, info)) if name else ABSENT
            for name, type_, info in zip(names, types, declared, strict=True)
        ]
        return Node(proto.name, inputs, tuple(outputs), proto, bodies, problem=problem)

    def _read_attributes(self, unread: _Unread) -> Mapping[str, Graph]:
        """Read the node's bodies, and see that its other attributes hold their own data."""
        bodies = {}
        for attribute in unread.rich:
            if attribute.type == _GRAPH:
                if attribute.name in bodies:
                    raise WorkbenchError(
                        f"{_label(unread.proto)} has two subgraphs as {quote(attribute.name)}."
                    )
                bodies[attribute.name] = GraphReader(
                    attribute.g, self.header, self.infer, self.weights, self.visible, self.depth + 1
                ).read()
            elif any(name for graph in attribute.graphs for name in _outer_names(graph)):
                raise WorkbenchError(
                    f"{_label(unread.proto)} holds a list of subgraphs that read outer values; "
                    "only a single subgraph per attribute may."
                )
            elif self.weights:
                self.weights.embed(attribute)
        return bodies or NO_BODIES

    def _define(self, value: Value) -> Value:
        if self.own.setdefault(value.name, value) is not value:
            raise WorkbenchError(f"The model defines the value {quote(value.name)} twice.")
        if not value.name:
            raise WorkbenchError("An input or a weight of the model has no name.")
        return value

    def _find(self, name: str, reader: NodeProto | None) -> Value:
        value = self.visible.get(name) if name or reader is None else ABSENT
        if value is None:
            who = "The graph returns" if reader is None else f"{_label(reader)} reads"
            raise WorkbenchError(
                f"{who} the value {quote(name)}, which is missing: nothing in the model makes it."
            )
        return value


def _without_repeats(tensors: list[Tensor]) -> Iterator[Tensor]:
    """Some exporters list a tied weight twice, and onnxruntime takes that."""
    seen: dict[str, Tensor] = {}
    for tensor in tensors:
        first = seen.setdefault(tensor.proto.name, tensor)
        if first is tensor or not _same_bits(first, tensor):
            yield tensor


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return a.type() == b.type() and digest_of(a.array(keep=False)) == digest_of(b.array(keep=False))


_LITERALS = {
    ("value_float", AttributeProto.FLOAT): np.float32,
    ("value_floats", AttributeProto.FLOATS): np.float32,
    ("value_int", AttributeProto.INT): np.int64,
    ("value_ints", AttributeProto.INTS): np.int64,
    ("value_string", AttributeProto.STRING): object,
    ("value_strings", AttributeProto.STRINGS): object,
}


def _is_constant(proto: NodeProto) -> bool:
    return (
        proto.op_type == "Constant" and not plain_domain(proto.domain) and len(proto.attribute) == 1
    )


def constant_tensor(proto: NodeProto) -> Tensor | None:
    """What a Constant node holds, in whichever attribute; None for any other node."""
    if not _is_constant(proto):
        return None
    attribute = proto.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        return Tensor(attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return SparseTensor(attribute.sparse_tensor)
    dtype = _LITERALS.get((attribute.name, attribute.type))
    return Tensor.from_array(np.array(decode_attribute(attribute), dtype)) if dtype else None


def _unread(proto: NodeProto) -> _Unread:
    reads = inputs = proto.input[:]
    rich = []
    for attribute in proto.attribute[:]:
        kind = attribute.type
        if not kind:  # the oldest files leave it out
            kind = attribute.type = held_kind(attribute)
        if kind not in _PLAIN_KINDS:
            rich.append(attribute)
            if kind == _GRAPH:
                reads = [*reads, *_outer_names(attribute.g)]
    return _Unread(proto, inputs, proto.output[:], rich, reads)


def _outer_names(body: GraphProto) -> Iterator[str]:
    """The names that a body reads and does not define."""
    nodes = list(map(_unread, body.node))
    own = {item.name for items in (body.input, body.initializer) for item in items}
    own.update(sparse.values.name for sparse in body.sparse_initializer)
    own.update(name for node in nodes for name in node.outputs)
    read = [*(name for node in nodes for name in node.reads), *(o.name for o in body.output)]
    return (name for name in dict.fromkeys(read) if name not in own)


def _sorted(nodes: list[_Unread]) -> list[_Unread]:
    made_later: set[str] = set()
    for node in reversed(nodes):  # most files are in order, which is quick to see
        made_later.update(node.outputs)
        made_later.discard("")
        if not made_later.isdisjoint(node.reads):
            return in_running_order(
                nodes,
                reads=lambda node: node.reads,
                makes=lambda node: filter(None, node.outputs),
                label=lambda node: _label(node.proto),
            )
    return nodes


def _label(node: NodeProto) -> str:
    return f"Node {quote(node.name or next(iter(node.output), ''))} ({printable(node.op_type)})"
