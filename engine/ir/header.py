"""What a model holds beside its graph: opsets, local functions and metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto
from onnx.defs import OpSchema

from .schemas import find_schema

FunctionKey = tuple[str, str, str]  # domain, name, overload

PRODUCER = "graph-workbench"

# The first IR version with node metadata (annotations) and function overloads (composites).
_IR_WITH_METADATA = 10


@dataclass
class CallMemo:
    """What has been found out about a model's functions, so that nested calls are expanded once."""

    types: dict[Any, Any] = field(default_factory=dict)  # of the outputs of each distinct call
    open: list[int] = field(default_factory=list)  # the functions that are being expanded
    most_types: int = 0  # where the outermost of those gives up
    may_draw: bool | None = None  # whether any function might draw random numbers


@dataclass(frozen=True, eq=False)
class Header:
    opsets: Mapping[str, int]
    ir_version: int
    functions: Mapping[FunctionKey, FunctionProto] = field(default_factory=dict)
    proto: ModelProto | None = None  # the source model, less its graph
    draft: bool = False  # made by Builder(strict=False)
    weights_apart: bool = False  # it came with a weights file, so it is saved with one
    unreadable: str | None = None  # why a tensor in an attribute or a function lacks its data
    calls: CallMemo = field(default_factory=CallMemo, init=False, repr=False)

    @staticmethod
    def new(opset: int, draft: bool = False) -> Header:
        imports = [onnx.helper.make_opsetid("", opset)]
        needed = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
        return Header({"": opset}, max(needed, _IR_WITH_METADATA), draft=draft)

    @property
    def opset(self) -> int:
        """The version of the standard domain."""
        return self.opsets.get("", 0)

    @property
    def is_foreign(self) -> bool:
        """Whether the model began in another tool. Edits and passes do not change that."""
        return self.proto is not None and self.proto.producer_name != PRODUCER

    @property
    def training_graphs(self) -> list[GraphProto]:
        """The graphs of the training information. They stay protos, and share the model's names."""
        infos = () if self.proto is None else self.proto.training_info
        return [graph for info in infos for graph in (info.initialization, info.algorithm)]

    def schema(self, op_type: str, domain: str = "") -> OpSchema | None:
        return find_schema(op_type, domain, self.opsets.get(domain))

    def with_domain(self, domain: str, version: int) -> Header:
        """This header, importing `domain` unless it already does."""
        if domain in self.opsets:
            return self
        return replace(self, opsets={**self.opsets, domain: version})

    def with_function(self, function: FunctionProto) -> Header:
        key = function_key(function)
        if self.functions.get(key) == function:
            return self
        header = self.with_domain(function.domain, 1).with_metadata()
        return replace(header, functions={**self.functions, key: function})

    def with_metadata(self) -> Header:
        """This header, at an IR version whose nodes can hold annotations."""
        if self.ir_version >= _IR_WITH_METADATA:
            return self
        return replace(self, ir_version=_IR_WITH_METADATA)


def function_key(proto: NodeProto | FunctionProto) -> FunctionKey:
    """The same for a function and for a node that calls it."""
    name = proto.op_type if isinstance(proto, NodeProto) else proto.name
    return proto.domain, name, proto.overload


def nested_protos(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes of a function, which stay protos, each followed by those in its subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested_protos(attribute.g.node)


def names_in_remarks(graph: GraphProto | None, header: Header) -> set[str]:
    """The values that training information and quantisation annotations refer to by name."""
    names: set[str] = set()
    for note in () if graph is None else graph.quantization_annotation:
        names.update([note.tensor_name, *(e.value for e in note.quant_parameter_tensor_names)])
    for info in () if header.proto is None else header.proto.training_info:
        for binding in (*info.initialization_binding, *info.update_binding):
            names.update((binding.key, binding.value))
        nodes = list(nested_protos(info.algorithm.node))
        bodies = [info.algorithm, *(attribute.g for n in nodes for attribute in n.attribute)]
        names.update(name for node in nodes for name in node.input)
        names.update(output.name for body in bodies for output in body.output)
    return names - {""}
