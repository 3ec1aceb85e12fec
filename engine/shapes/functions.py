"""Calls of model-local functions, composites among them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..ir.schemas import plain_domain
from .reader import read_graph


def function_body(node: Node, header: Header) -> Graph | None:
    """What `node` calls, with its attributes filled in; None when it calls no local function.

    The body reads the node's own input values, and has one output per output of the function.
    Each call of this makes new records.
    """
    function = header.functions.get(node.function_key)
    return None if function is None else expand(function, node.proto, node.inputs, header)


def expand(
    function: FunctionProto, call: NodeProto, inputs: Sequence[Value], header: Header
) -> Graph:
    given = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
    proto = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    for name in function.output:
        proto.output.add(name=name)
    attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    _bind(proto.node, attributes, set(function.input) - set(given))
    opsets = {plain_domain(entry.domain): entry.version for entry in function.opset_import}
    if not opsets.items() <= header.opsets.items():
        inner = replace(header, opsets={**header.opsets, **opsets})
        object.__setattr__(inner, "call_types", header.call_types)
        header = inner
    body = read_graph(proto, header, outer=given)
    return replace(body, inputs=tuple(dict.fromkeys(given.values())), proto=None)


def _bind(
    nodes: Iterable[NodeProto], attributes: Mapping[str, AttributeProto], absent: set[str]
) -> None:
    """Fill in references to the call's attributes, and blank the inputs that it leaves out."""
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            if not attribute.ref_attr_name:
                _bind(attribute.g.node, attributes, absent)
            elif attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                del node.attribute[index]
