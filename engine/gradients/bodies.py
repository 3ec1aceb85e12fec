"""The ops inside a composite, a local function, or a standard op that ONNX defines by a body."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnx import FunctionProto

from ..editing.cloning import Cloner
from ..executor.randomness import count_streams
from ..files.writer import to_node
from ..ir.graph import Graph, Node
from ..ir.header import Header
from ..ir.types import type_to_proto
from ..shapes.infer import expand
from .rules import Backward

_UNROLL = "wb.optimize(graph, [wb.passes.unroll_loop(max_iterations=1000)]).graph"
_INLINE = 'wb.optimize(graph, ["inline_constant_if"]).graph'
_WAYS_ROUND = {
    "Loop": f"If it runs a fixed number of times, write it out first: {_UNROLL}",
    "Scan": f"If the axis that it scans has a fixed size, write it out first: {_UNROLL}",
    "If": f"If its condition is known before the graph runs, keep only that branch: {_INLINE}. "
    "Otherwise compute both branches, and choose with Where",
}


def body_of(b: Backward) -> Graph:
    """A copy of the forward node's body that reads its inputs, named for the backward half."""
    node, header = b.node, b.header
    function = header.functions.get(node.function_key) or _standard_body(node, header)
    if function is None:
        advice = "" if node.op not in _WAYS_ROUND else f". {_WAYS_ROUND[node.op]}"
        b.refuse(f"the op {node.op_type} has no rule{advice}")
    if count_streams(node, header):
        b.refuse("it draws random numbers, which the backward pass would draw anew")
    body = expand(function, node.proto, node.inputs, header)
    for inner in body.nodes:
        if inner.problem:
            b.refuse(f"its body does not fit these inputs, at {inner.label}")
        if inner.op != "Constant" and _version(inner, body.header) != _version(inner, header):
            b.refuse(f"its body holds {inner.op_type} as another opset defines it")
    cloner = Cloner(body.header, lambda name: b.value_name(b.node_name(name)))
    nodes = tuple(cloner.node(inner, b.node_name(inner.op_type)) for inner in body.nodes)
    return replace(body, nodes=nodes, outputs=tuple(map(cloner.find, body.outputs)))


def _version(node: Node, header: Header) -> int | None:
    schema = header.schema(node.op_type, node.domain)
    return None if schema is None else schema.since_version


def _standard_body(node: Node, header: Header) -> FunctionProto | None:
    """ONNX's own definition, read at the graph's opset, as ONNX itself reads it."""
    schema: Any = header.schema(node.op_type, node.domain)  # its stubs leave the bodies out
    if schema is None or node.bodies:
        return None
    if versions := [
        v for v in schema.context_dependent_function_opset_versions if v <= header.opset
    ]:
        types = [type_to_proto(value.type).SerializeToString() for value in node.inputs]
        call = to_node(node).SerializeToString()
        body = schema.get_context_dependent_function_with_opset_version(max(versions), call, types)
    elif versions := [v for v in schema.function_opset_versions if v <= header.opset]:
        body = schema.get_function_with_opset_version(max(versions))
    else:
        return None
    function = FunctionProto.FromString(body)
    del function.opset_import[:], function.output[len(node.outputs) :]
    defaults = (a.default_value for a in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function if function.node else None
