"""The types of a node's outputs, whatever the node is.

A node with bodies is typed by typing the nodes in them, and a call by reading its function. So the
functions here call each other, and are handed to the modules that do those parts of the work.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto

from ..ir.graph import Graph, Node, Problem, Value, is_constant, rewired
from ..ir.header import Header, function_key
from ..ir.schemas import NEWEST_OPSET, RUNTIME_OPS, first_opsets, is_runtime_op, plain_domain
from ..ir.types import Type, type_from_proto
from ..support.errors import quote, suggest
from .call import Call, Inferred
from .control import infer_control_flow
from .functions import call_types, header_inside, instantiated
from .op_types import op_types
from .reader import GraphReader, TensorSource
from .refinement import refined, with_symbols_of, with_type
from .runtime_ops import is_only_declared, runtime_op_types


def infer(
    proto: NodeProto,
    inputs: Sequence[Value],
    bodies: Mapping[str, Graph],
    header: Header,
    declared: Sequence[ValueInfoProto | None] = (),
) -> Inferred:
    """One type for each name in `proto.output`. A misfit is reported, not raised."""
    domain = plain_domain(proto.domain)
    schema = header.schema(proto.op_type, domain)
    function = header.functions.get(function_key(proto))
    types: tuple[Type, ...] = ()
    problem = None
    if function is not None:
        types, problem = call_types(function, proto, inputs, header, expand)
    elif bodies and schema is not None:
        call = Call(proto, [value.type if value else None for value in inputs], header.opset)
        retype = partial(retype_graph, header=header)
        types, bodies, problem = infer_control_flow(call, bodies, retype)
    elif schema is not None:
        types, problem = op_types(schema, proto, inputs, header)
    elif domain or header.opset > NEWEST_OPSET or is_runtime_op(proto.op_type, header.opset):
        types = runtime_op_types(proto, inputs)
    else:
        problem = Problem(no_such_op(proto.op_type, header.opset), "opset")
    opaque = schema is None and function is None and not types
    types = (*types, *[Type()] * len(proto.output))[: len(proto.output)]
    if any(declared) and (schema is None or not _rank_varies(proto, inputs, bodies)):
        # People make a file's inputs dynamic, and leave the sizes that it declares further in.
        suspect = header.proto is not None and any(v.type.static_shape is None for v in inputs if v)
        pairs = zip(types, declared, strict=True)
        types = tuple(_fill_in(type_, info, opaque, suspect) for type_, info in pairs)
    return Inferred(types, bodies, problem)


def retyped(node: Node, header: Header, same_values: bool = False) -> Node:
    """`node` with output types that follow from its inputs. An unchanged output keeps its record.

    With `same_values` the node computes what it did before, so what was known of it still holds.
    """
    if is_constant(node):
        return node
    bodies = {
        name: retype_graph(body, {value: value for value in body.captures}, header, same_values)
        for name, body in node.bodies.items()
    }
    declared = [value.info for value in node.outputs]
    found = infer(node.proto, node.inputs, bodies or node.bodies, header, declared)
    types = found.types
    if any(declared) and is_only_declared(node, header):
        types = tuple(map(with_symbols_of, node.outputs, types))
    outputs = tuple(
        with_type(value, refined(value.type, type_) if same_values else type_) if value else value
        for value, type_ in zip(node.outputs, types, strict=True)
    )
    if outputs == node.outputs and found.problem == node.problem and not bodies:
        return node
    return replace(node, outputs=outputs, bodies=found.bodies, problem=found.problem)


def retype_graph(
    graph: Graph, changes: Mapping[Value, Value], header: Header, same_values: bool = False
) -> Graph:
    """`graph` with some of its inputs or captures swapped, and all that follows them retyped."""
    changes = dict(changes)
    nodes = []
    for node in graph.nodes:
        new = node
        if any(value in changes for value in node.reads):
            new = retyped(rewired(node, changes), header, same_values)
            changes.update(p for p in zip(node.outputs, new.outputs, strict=True) if p[0] != p[1])
        nodes.append(new)
    return replace(
        graph,
        inputs=tuple(changes.get(value, value) for value in graph.inputs),
        outputs=tuple(changes.get(value, value) for value in graph.outputs),
        nodes=tuple(nodes),
    )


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
    body = read_graph(instantiated(function, call, given), header_inside(function, header), given)
    return replace(body, inputs=tuple(dict.fromkeys(given.values())), proto=None)


def read_graph(
    proto: GraphProto,
    header: Header,
    outer: Mapping[str, Value] | None = None,
    weights: TensorSource | None = None,
) -> Graph:
    """Read a graph, taking `proto` apart. It may read `outer` by name.

    Without `weights`, its tensors must hold their own data.
    """
    return GraphReader(proto, header, infer, weights, ChainMap(dict(outer or {})), 0).read()


def _rank_varies(proto: NodeProto, inputs: Sequence[Value], bodies: Mapping[str, Graph]) -> bool:
    """Whether the rank depends on the feeds, so that a declared one held only for a sample."""
    if any(value.type.element and value.dims is None for value in inputs if value):
        return True
    if proto.op_type in ("Reshape", "Expand", "ConstantOfShape", "Squeeze", "Unsqueeze"):
        return all(value.type.is_known for value in inputs if value)
    pairs = zip(*(body.outputs for body in bodies.values()), strict=False)
    ranks = ({value.rank for value in pair} - {None} for pair in pairs)
    return proto.op_type == "If" and any(len(found) > 1 for found in ranks)


def no_such_op(op_type: str, opset: int) -> str:
    first = first_opsets().get(op_type)
    if first is not None:
        return f"{op_type} needs opset {first} or later, and this graph is at opset {opset}."
    if opset >= RUNTIME_OPS.get(op_type, opset + 1):
        return (
            f"{op_type} ended with opset {RUNTIME_OPS[op_type] - 1}, and this graph is at {opset}."
        )
    return f"ONNX has no op {quote(op_type)}.{suggest(op_type, first_opsets())}"


def _fill_in(type_: Type, info: ValueInfoProto | None, opaque: bool, suspect: bool) -> Type:
    """Use what the file declares only where we know nothing: declared sizes are often stale."""
    if info is None or (type_.element and type_.dims is not None) or type_.container:
        return type_
    declared = type_from_proto(info.type)
    if declared.container or (opaque and not (suspect and declared.static_shape)):
        return declared
    rank_only = None if declared.dims is None else (None,) * len(declared.dims)
    return Type(type_.element or declared.element, rank_only if type_.dims is None else type_.dims)
