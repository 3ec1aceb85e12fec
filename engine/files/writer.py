"""From graph records to ONNX protos. What came from a file and was not edited goes back as is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from ..ir.graph import ABSENT, Graph, Node, Value, all_nodes, own_values
from ..ir.header import PRODUCER, Header
from ..ir.ir_versions import lowest_ir_version
from ..ir.metadata import write_learnable_scalars
from ..ir.schemas import plain_domain
from ..ir.tensor import SparseTensor, Tensor
from ..ir.types import Type, type_from_proto, type_to_proto
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_NESTING, too_deep
from ..support.names import Names

# Fills a TensorProto that already describes the tensor with its bytes, or with where they are.
PutData = Callable[[Tensor, TensorProto], None]


def sizing_tensors(graph: Graph) -> set[Tensor]:
    """Lists of sizes that may be long. Shape inference reads them, and only from the model."""
    splits = (node for node in all_nodes(graph) if node.op in ("Split", "SplitToSequence"))
    return {tensor for node in splits if (tensor := node.input(1).tensor) is not None}


def put_inline(tensor: Tensor, target: TensorProto) -> None:
    if (raw := tensor.raw()) is not None:
        target.raw_data = raw


def to_model(graph: Graph, put_data: PutData = put_inline) -> ModelProto:
    if graph.header.unreadable:
        raise WorkbenchError(graph.header.unreadable)
    if graph.header.draft and (problems := graph.problems):
        raise WorkbenchError(
            f"This draft is not valid ONNX yet. {problems[0]} See `.problems`; the passes "
            "dedup_op_and_var_names and homogenize_input_dtypes repair names and dtypes."
        )
    if not graph.as_loaded and graph.captures:
        raise WorkbenchError(
            f"Graph {quote(graph.name)} is no model by itself: it reads "
            f"{quote(graph.captures[0].name)}, a value from outside it."
        )
    model = _model_without_graph(graph.header, graph.as_loaded)
    if not graph.header.is_foreign and not graph.as_loaded:
        model.ir_version = max(model.ir_version, lowest_ir_version(graph))
    _Writer(put_data, graph.as_loaded).graph(graph, model.graph, 0)
    if graph.header.is_foreign and not graph.as_loaded:
        write_learnable_scalars(model, [w.name for w in graph.weights if w.learnable])
    return model


def to_node(node: Node) -> NodeProto:
    """One node with its bodies, reading its inputs and captures by their names."""
    writer, proto = _Writer(put_inline, as_loaded=False), NodeProto()
    writer.names.taken.update(value.name for value in (*node.reads, *node.outputs))
    writer.node(node, proto, 0)
    return proto


def _model_without_graph(header: Header, as_loaded: bool) -> ModelProto:
    model = ModelProto(producer_name=PRODUCER)
    if header.proto is not None:
        model.CopyFrom(header.proto)
    if as_loaded:
        return model
    before = {
        plain_domain(entry.domain): (entry.domain, entry.version) for entry in model.opset_import
    }
    del model.opset_import[:], model.functions[:]
    # From IR 4 on, weights need not be listed as inputs.
    model.ir_version = max(header.ir_version, 4)
    for domain, version in header.opsets.items():
        spelling, old_version = before.get(domain, (domain, None))
        entry = model.opset_import.add(domain=spelling, version=version)
        if version != old_version and not domain:
            needed = helper.find_min_ir_version_for([entry], ignore_unknown=True)
            model.ir_version = max(model.ir_version, needed)
    model.functions.extend(header.functions.values())
    return model


class _Writer:
    def __init__(self, put_data: PutData, as_loaded: bool) -> None:
        self.put_data = put_data
        self.as_loaded = as_loaded
        self.names = Names([ABSENT.name])  # those of the graph being written, and those around it
        self.renamed: dict[Value, str] = {}

    def graph(self, graph: Graph, target: GraphProto, depth: int) -> None:
        if depth > MAX_NESTING:
            raise too_deep()
        if graph.proto is not None:
            target.CopyFrom(graph.proto)
        own_names = []
        if not self.as_loaded:
            own_names = self._settle_names(graph)
            self._declare(graph, target, is_body=depth > 0)
        for node in graph.nodes:
            self.node(node, target.node.add(), depth)
        if not self.as_loaded:
            _settle_node_names(graph, target)
        # Ids follow the order in the file.
        for value in sorted((*graph.weights, *graph.inputs), key=lambda value: value.id):
            if tensor := value.tensor or value.default:
                self._initializer(self._name(value), tensor, target)
        self.names.release(own_names)

    def node(self, node: Node, target: NodeProto, depth: int) -> None:
        target.CopyFrom(node.proto)
        if not self.as_loaded:
            target.input[:] = map(self._name, node.inputs)
            target.output[:] = map(self._name, node.outputs)
            if target.name != node.name:
                target.name = node.name
        for attribute in target.attribute if node.bodies else ():
            if attribute.name in node.bodies:
                attribute.ClearField("g")
                body = node.bodies[attribute.name]
                body = body if self.as_loaded else _with_own_outputs(body, node.op)
                self.graph(body, attribute.g, depth + 1)
        tensor = node.output.tensor if node.op == "Constant" and node.outputs else None
        if tensor and target.attribute[0].type == AttributeProto.TENSOR:
            target.attribute[0].t.CopyFrom(tensor.proto)
            self.put_data(tensor, target.attribute[0].t)

    def _name(self, value: Value) -> str:
        return self.renamed.get(value, value.name)

    def _settle_names(self, graph: Graph) -> list[str]:
        """Rename what would clash. A file joins values by name, so a clash would rewire it."""
        values = dict.fromkeys((*graph.inputs, *graph.outputs, *own_values(graph)))
        clashing = []
        for value in values:
            self.renamed.pop(value, None)  # one body may serve two nodes
            if value.name in self.names.taken:
                clashing.append(value)
            self.names.taken.add(value.name)
        for value in clashing:
            self.renamed[value] = self.names.fresh(value.name or "value")
        return list(map(self._name, values))

    def _declare(self, graph: Graph, target: GraphProto, is_body: bool) -> None:
        target.name = graph.name or "graph"
        listed = {info.name for info in target.value_info}
        del target.input[:], target.output[:], target.value_info[:]
        fits_input, fits_output = (_fits, _fits) if is_body else (_fits_an_input, _fits_an_output)
        target.input.extend(self._info(value, fits_input) for value in graph.inputs)
        target.output.extend(self._info(value, fits_output) for value in graph.outputs)
        interface = {*graph.inputs, *graph.outputs}
        target.value_info.extend(
            self._info(value, _fits)
            for value in own_values(graph)
            if value.info is not None
            and value not in interface
            and (not value.is_constant or value.info.name in listed)  # not IR 3's weight inputs
        )

    def _info(self, value: Value, fits: Callable[[Type, Type], bool]) -> ValueInfoProto:
        """The file's declaration while it holds, and otherwise the type that we worked out."""
        info = ValueInfoProto()
        if value.info is not None:
            info.CopyFrom(value.info)
        if value.type.is_known and not fits(type_from_proto(info.type), value.type):
            info.type.CopyFrom(type_to_proto(value.type))
        info.name = self._name(value)
        return info

    def _initializer(self, name: str, tensor: Tensor, target: GraphProto) -> None:
        if isinstance(tensor, SparseTensor):
            target.sparse_initializer.append(tensor.sparse)
            target.sparse_initializer[-1].values.name = name
            return
        proto = target.initializer.add()
        proto.CopyFrom(tensor.proto)
        proto.name = name
        self.put_data(tensor, proto)


def _fits(declared: Type, actual: Type) -> bool:
    return declared.is_known and not conflict(declared, actual)


def _fits_an_input(declared: Type, actual: Type) -> bool:
    return _fits(declared, actual) and declared.shape == actual.shape


def _fits_an_output(declared: Type, actual: Type) -> bool:
    """ONNX's checker wants the rank of a model's outputs."""
    return _fits(declared, actual) and (declared.dims is not None or actual.dims is None)


def _with_own_outputs(graph: Graph, op: str) -> Graph:
    """An Identity hands on what a body may not return directly.

    ONNX forbids an outer value. onnxruntime gives wrong numbers for a value that is returned twice,
    for an input of a Scan's body, and for a Loop's counter.
    """
    taken = {*graph.captures, *{"Scan": graph.inputs, "Loop": graph.inputs[:1]}.get(op, ())}
    outputs, copies = [], []
    for value in graph.outputs:
        outputs.append(Value(value.name, value.type) if value in taken else value)
        if value in taken:
            copies.append(Node("", (value,), (outputs[-1],), NodeProto(op_type="Identity")))
        taken.add(value)
    return (
        replace(graph, nodes=(*graph.nodes, *copies), outputs=tuple(outputs)) if copies else graph
    )


def _settle_node_names(graph: Graph, target: GraphProto) -> None:
    """onnxruntime refuses two nodes of one name."""
    spare, seen = Names(node.name for node in graph.nodes), set()
    for index, node in enumerate(graph.nodes):
        if node.name and node.name in seen:
            target.node[index].name = spare.fresh(node.name)
        seen.add(node.name)
