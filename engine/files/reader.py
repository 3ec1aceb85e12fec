"""From ONNX protos to graph records, with each node's types worked out as it is read."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from ..attributes import decode_attribute
from ..datatypes import type_from_proto, with_symbols
from ..errors import WorkbenchError, quote
from ..graph import ABSENT, NO_BODIES, Graph, Node, Value
from ..header import Header
from ..limits import MAX_NESTING
from ..ordering import in_running_order
from ..schemas import plain_domain
from ..shapes.infer import infer
from ..tensor import SparseTensor, Tensor

OpenTensor = Callable[[TensorProto], Tensor]


def read_model(model: ModelProto, open_tensor: OpenTensor = Tensor) -> Graph:
    """The graph in `model`, which is taken apart: pass a copy that nobody else holds."""
    header = Header(
        opsets={plain_domain(entry.domain): entry.version for entry in model.opset_import},
        ir_version=model.ir_version,
        functions={(f.domain, f.name, f.overload): f for f in model.functions},
        proto=model,
    )
    graph = read_graph(model.graph, header, open_tensor)
    model.ClearField("graph")
    object.__setattr__(graph, "_as_loaded", True)
    return graph


def read_graph(
    proto: GraphProto,
    header: Header,
    open_tensor: OpenTensor = Tensor,
    outer: Mapping[str, Value] | None = None,
) -> Graph:
    """Read one graph, taking `proto` apart. It may read the values in `outer` by name."""
    return _GraphReader(proto, header, open_tensor, ChainMap(dict(outer or {})), 0).read()


class _GraphReader:
    def __init__(
        self,
        proto: GraphProto,
        header: Header,
        open_tensor: OpenTensor,
        outer: ChainMap[str, Value],
        depth: int,
    ) -> None:
        if depth > MAX_NESTING:
            raise WorkbenchError(
                f"Subgraphs are nested over {MAX_NESTING} deep, which is the limit."
            )
        self.proto = proto
        self.header = header
        self.open_tensor = open_tensor
        self.depth = depth
        self.own: dict[str, Value] = {}
        self.visible = outer.new_child(self.own)
        self.declared = {i.name: i for i in (*proto.value_info, *proto.output, *proto.input)}

    def read(self) -> Graph:
        proto = self.proto
        inputs, weights = self._inputs_and_weights()
        nodes = tuple(self._node(node) for node in self._sorted_nodes())
        outputs = tuple(self._find(info.name, None) for info in proto.output)
        for taken in ("node", "initializer", "sparse_initializer"):
            proto.ClearField(taken)
        return Graph(proto.name, inputs, outputs, nodes, weights, self.header, proto)

    def _inputs_and_weights(self) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        listed = {info.name for info in self.proto.input}
        tensors = [self.open_tensor(tensor) for tensor in self.proto.initializer]
        tensors += [SparseTensor(sparse) for sparse in self.proto.sparse_initializer]
        weights = []
        for tensor in tensors:
            name = tensor.proto.name
            # Before IR 4 every weight had to be listed as an input, and could not be overridden.
            if name in listed and self.header.ir_version >= 4:
                self._define(self._input(self.declared[name], tensor))
            else:
                weights.append(Value(name, tensor.type(), tensor, _info=self.declared.get(name)))
                self._define(weights[-1])
        with_data = set(self.own)
        for info in self.proto.input:
            if info.name not in with_data:
                self._define(self._input(info, None))
        inputs = (self.own[info.name] for info in self.proto.input)
        return tuple(value for value in inputs if not value.is_constant), tuple(weights)

    def _input(self, info: ValueInfoProto, default: Tensor | None) -> Value:
        type_ = with_symbols(type_from_proto(info.type))
        return Value(info.name, type_, _default=default, _info=info)

    def _sorted_nodes(self) -> list[NodeProto]:
        return in_running_order(
            list(self.proto.node),
            reads=lambda node: _names_read(node, self.depth),
            makes=lambda node: filter(None, node.output),
            label=_label,
        )

    def _node(self, proto: NodeProto) -> Node:
        inputs = tuple([self._find(name, proto) if name else ABSENT for name in proto.input])
        names = list(proto.output)
        declared = [self.declared.get(name) for name in names]
        tensor = constant_tensor(proto, self.open_tensor)
        if tensor is not None and len(names) == 1:
            output = Value(names[0], tensor.type(), tensor, _info=declared[0])
            return Node(proto.name, inputs, (self._define(output),), proto)
        found = infer(proto, inputs, self._bodies(proto), self.header, declared)
        outputs = tuple(
            self._define(Value(name, with_symbols(type_), _info=info)) if name else ABSENT
            for name, type_, info in zip(names, found.types, declared, strict=True)
        )
        return Node(proto.name, inputs, outputs, proto, found.bodies, problem=found.problem)

    def _bodies(self, proto: NodeProto) -> Mapping[str, Graph]:
        bodies = {
            attribute.name: _GraphReader(
                attribute.g, self.header, self.open_tensor, self.visible, self.depth + 1
            ).read()
            for attribute in proto.attribute
            if attribute.type == AttributeProto.GRAPH
        }
        return bodies or NO_BODIES

    def _define(self, value: Value) -> Value:
        if value.name in self.own:
            raise WorkbenchError(f"The model defines the value {quote(value.name)} twice.")
        self.own[value.name] = value
        return value

    def _find(self, name: str, reader: NodeProto | None) -> Value:
        value = self.own.get(name)
        if value is None and (value := self.visible.get(name)) is None:
            who = "The graph returns" if reader is None else f"{_label(reader)} reads"
            raise WorkbenchError(
                f"{who} the value {quote(name)}, which is missing: no input, weight or node makes it."
            )
        return value


_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


def constant_tensor(proto: NodeProto, open_tensor: OpenTensor = Tensor) -> Tensor | None:
    """What a Constant node holds, in whichever attribute; None for any other node."""
    if proto.op_type != "Constant" or plain_domain(proto.domain) or len(proto.attribute) != 1:
        return None
    attribute = proto.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        return open_tensor(attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return SparseTensor(attribute.sparse_tensor)
    dtype = _CONSTANT_DTYPES.get(attribute.name.removeprefix("value_").removesuffix("s"))
    return Tensor.from_array(np.array(decode_attribute(attribute), dtype)) if dtype else None


def _names_read(node: NodeProto, depth: int) -> Iterator[str]:
    """The node's inputs, and the outer names that its bodies read."""
    yield from node.input
    if depth > MAX_NESTING:
        return
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            body = attribute.g
            own = {item.name for items in (body.input, body.initializer) for item in items}
            own.update(name for inner in body.node for name in inner.output)
            read = [name for inner in body.node for name in _names_read(inner, depth + 1)]
            yield from (n for n in (*read, *(o.name for o in body.output)) if n not in own)


def _label(node: NodeProto) -> str:
    return f"Node {quote(node.name or next(iter(node.output), ''))} ({quote(node.op_type)[1:-1]})"
