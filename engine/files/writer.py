"""From graph records to ONNX protos. Whatever came from a file and was not edited goes back as is."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from ..datatypes import type_to_proto
from ..errors import WorkbenchError
from ..graph import ABSENT, Graph, Node, Value, own_values
from ..header import Header
from ..names import Names
from ..schemas import plain_domain
from ..tensor import SparseTensor, Tensor

# Fills a TensorProto that already describes the tensor with its bytes, or with where they are.
PutData = Callable[[Tensor, TensorProto], None]


def put_inline(tensor: Tensor, target: TensorProto) -> None:
    if (raw := tensor.raw()) is not None:
        target.raw_data = raw


def to_model(graph: Graph, put_data: PutData = put_inline) -> ModelProto:
    if graph._header.draft and (problems := graph.problems):
        raise WorkbenchError(
            f"This draft is not valid ONNX yet. {problems[0]} See `.problems`; the passes "
            "dedup_op_and_var_names and homogenize_input_dtypes repair names and dtypes."
        )
    model = _model_without_graph(graph._header, graph._as_loaded)
    _Writer(put_data, graph._as_loaded).graph(graph, model.graph, set())
    return model


def to_node(node: Node) -> NodeProto:
    """One node with its bodies, reading its inputs and captures by their names."""
    writer, proto = _Writer(put_inline, as_loaded=False), NodeProto()
    writer.node(node, proto, {value.name for value in (*node.reads, *node.outputs)})
    return proto


def _model_without_graph(header: Header, as_loaded: bool) -> ModelProto:
    model = ModelProto(producer_name="graph-workbench")
    if header.proto is not None:
        model.CopyFrom(header.proto)
    if as_loaded:
        return model
    # From IR 4 on, weights need not be listed as inputs.
    model.ir_version = max(header.ir_version, 4)
    spelling = {plain_domain(entry.domain): entry.domain for entry in model.opset_import}
    del model.opset_import[:], model.functions[:]
    for domain, version in header.opsets.items():
        model.opset_import.add(domain=spelling.get(domain, domain), version=version)
    model.functions.extend(header.functions.values())
    return model


class _Writer:
    def __init__(self, put_data: PutData, as_loaded: bool) -> None:
        self.put_data = put_data
        self.as_loaded = as_loaded
        self.renamed: dict[Value, str] = {}

    def graph(self, graph: Graph, target: GraphProto, outer_names: set[str]) -> None:
        if graph._proto is not None:
            target.CopyFrom(graph._proto)
        names = outer_names
        if not self.as_loaded:
            names = self._settle_names(graph, outer_names)
            self._declare(graph, target)
        node_names = Names()
        for node in graph.nodes:
            proto = target.node.add()
            self.node(node, proto, names)
            if node.name and not self.as_loaded:  # onnxruntime refuses two nodes of one name
                proto.name = node_names.fresh(node.name)
        # Ids follow the order in the file.
        for value in sorted((*graph.weights, *graph.inputs), key=lambda value: value.id):
            if tensor := value._tensor or value._default:
                self._initializer(self._name(value), tensor, target)

    def node(self, node: Node, target: NodeProto, names: set[str]) -> None:
        target.CopyFrom(node._proto)
        if not self.as_loaded:
            target.input[:] = map(self._name, node.inputs)
            target.output[:] = map(self._name, node.outputs)
            if target.name != node.name:
                target.name = node.name
        for attribute in target.attribute if node.bodies else ():
            if attribute.name in node.bodies:
                attribute.ClearField("g")
                self.graph(node.bodies[attribute.name], attribute.g, names)
        if node.op == "Constant" and node.outputs and (tensor := node.output._tensor):
            if target.attribute[0].type == AttributeProto.TENSOR:
                self.put_data(tensor, target.attribute[0].t)

    def _name(self, value: Value) -> str:
        return self.renamed.get(value, value.name)

    def _settle_names(self, graph: Graph, outer_names: set[str]) -> set[str]:
        """Rename what would clash. A file joins values by name, so a clash would rewire it."""
        values = dict.fromkeys((*graph.inputs, *graph.outputs, *own_values(graph)))
        for captured in graph._captures if outer_names else ():
            values.pop(captured, None)
        spare = Names(outer_names | {value.name for value in values})
        used = outer_names | {ABSENT.name}
        for value in values:
            if value.name in used:
                self.renamed[value] = spare.fresh(value.name or "value")
            else:
                self.renamed.pop(value, None)  # one body may serve two nodes
            used.add(self._name(value))
        return used

    def _declare(self, graph: Graph, target: GraphProto) -> None:
        target.name = graph.name or "graph"
        del target.input[:], target.output[:], target.value_info[:]
        target.input.extend(self._infos(graph.inputs))
        target.output.extend(self._infos(graph.outputs))
        interface = {*graph.inputs, *graph.outputs}
        inner = (value for node in graph.nodes for value in node.outputs)
        target.value_info.extend(
            self._infos(v for v in inner if v._info is not None and v not in interface)
        )

    def _infos(self, values: Iterable[Value]) -> Iterable[ValueInfoProto]:
        for value in values:
            info = ValueInfoProto()
            if value._info is not None:
                info.CopyFrom(value._info)
            if not info.HasField("type") and value.type.is_known:
                info.type.CopyFrom(type_to_proto(value.type))
            info.name = self._name(value)
            yield info

    def _initializer(self, name: str, tensor: Tensor, target: GraphProto) -> None:
        if isinstance(tensor, SparseTensor):
            target.sparse_initializer.append(tensor.sparse)
            target.sparse_initializer[-1].values.name = name
            return
        proto = target.initializer.add()
        proto.CopyFrom(tensor.proto)
        proto.name = name
        self.put_data(tensor, proto)
