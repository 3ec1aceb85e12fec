"""What a model holds beside its graph: opsets, local functions and metadata."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto
from onnx.defs import OpSchema

from .metadata import has_own_metadata
from .schemas import find_schema

FunctionKey = tuple[str, str, str]  # domain, name, overload

PRODUCER = "graph-workbench"

# The first IR version with node metadata (annotations) and function overloads (composites).
IR_WITH_METADATA = 10
_IR_WITH_FUNCTIONS, _IR_WITH_DEFAULTS = 8, 9  # those of a function's attributes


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
        return Header({"": opset}, ir_version_of_opsets({"": opset}), draft=draft)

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
        header = replace(self, opsets={**self.opsets, domain: version})
        return header.at_least(ir_version_of_opsets({domain: version}))

    def with_function(self, function: FunctionProto) -> Header:
        key = function_key(function)
        if self.functions.get(key) == function:
            return self
        header = self.with_domain(function.domain, 1).at_least(ir_version_of_function(function))
        return replace(header, functions={**self.functions, key: function})

    def with_metadata(self) -> Header:
        """This header, at an IR version whose nodes can hold annotations."""
        return self.at_least(IR_WITH_METADATA)

    def without_training(self) -> Header:
        """Training information describes a whole model, by the names of its values."""
        if self.proto is None or not self.proto.training_info:
            return self
        proto = copy.deepcopy(self.proto)
        del proto.training_info[:]
        return replace(self, proto=proto)

    def at_least(self, ir_version: int) -> Header:
        return self if self.ir_version >= ir_version else replace(self, ir_version=ir_version)


def ir_version_of_opsets(opsets: Mapping[str, int]) -> int:
    """From IR 4 on, weights need not be listed as inputs. An opset between two releases has the
    version of the next."""
    known = onnx.helper.OP_SET_ID_VERSION_MAP
    needs = (
        min(
            (
                ir
                for (name, n), ir in known.items()
                if name == (domain or "ai.onnx") and n >= version
            ),
            default=0,
        )
        for domain, version in opsets.items()
    )
    return max(4, *needs)


def ir_version_of_function(function: FunctionProto) -> int:
    has_metadata = any(map(has_own_metadata, nested_protos(function.node)))
    if function.overload or function.value_info or has_metadata:
        return IR_WITH_METADATA
    return _IR_WITH_DEFAULTS if function.attribute_proto else _IR_WITH_FUNCTIONS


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
