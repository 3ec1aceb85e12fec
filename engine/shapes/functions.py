"""Calls of model-local functions, composites among them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from ..ir import dims
from ..ir.graph import Graph, Problem, Value
from ..ir.header import Header
from ..ir.schemas import plain_domain
from ..ir.types import Type
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_NESTING
from .op_types import Typed, small_floats

# Nested functions can call each other exponentially often. Past this, types stay unknown.
_EXPANSIONS_PER_CALL = 2000


def call_types(
    function: FunctionProto,
    call: NodeProto,
    inputs: Sequence[Value],
    header: Header,
    expand: Callable[[FunctionProto, NodeProto, Sequence[Value], Header], Graph],
) -> Typed:
    """The output types of a call, from the body that `expand` reads for it."""
    if len(inputs) > len(function.input) or len(call.output) > len(function.output):
        return (), Problem(
            f"the function takes at most {len(function.input)} inputs and gives at most "
            f"{len(function.output)} outputs."
        )
    attributes = b"".join(attribute.SerializeToString() for attribute in call.attribute)
    types = tuple(value.type if value else None for value in inputs)
    key, memo = (id(function), attributes, types, tuple(map(small_floats, inputs))), header.calls
    if key not in memo.types:
        if id(function) in memo.open or len(memo.open) > MAX_NESTING:
            raise WorkbenchError(
                f"Function {quote(function.name)} calls itself, or functions are nested over "
                f"{MAX_NESTING} deep, which is the limit."
            )
        if not memo.open:
            memo.most_types = len(memo.types) + _EXPANSIONS_PER_CALL
        elif len(memo.types) > memo.most_types:
            return (), None
        memo.open.append(id(function))
        try:
            undeclared = [replace(value, info=None) if value else value for value in inputs]
            memo.types[key] = _body_types(expand(function, call, undeclared, header), inputs)
        finally:
            memo.open.pop()
    found: Typed = memo.types[key]
    return found


def _body_types(body: Graph, inputs: Sequence[Value]) -> Typed:
    inner = (Problem(f"inside it, {n.label}: {p}", p.kind) for n in body.nodes if (p := n.problem))
    given = [dim for v in inputs for dim in (*(v.dims or ()), *(v.type.data or ()))]
    outer = set[str]().union(*map(dims.unknowns_in, given))
    return tuple(_forget_inner_sizes(v.type, outer) for v in body.outputs), next(inner, None)


def _forget_inner_sizes(type_: Type, outer: set[str]) -> Type:
    """A size that arises inside a function is another one in each call."""

    return type_.map_sizes(lambda size: size if dims.unknowns_in(size) <= outer else None)


def instantiated(function: FunctionProto, call: NodeProto, given: Collection[str]) -> GraphProto:
    """The function's body for one call, which gives it the inputs of these names."""
    proto = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    for name in function.output:
        proto.output.add(name=name)
    attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    _bind(proto.node, attributes, set(function.input) - set(given))
    return proto


def header_inside(function: FunctionProto, header: Header) -> Header:
    """A function imports opsets of its own."""
    opsets = {plain_domain(entry.domain): entry.version for entry in function.opset_import}
    if opsets.items() <= header.opsets.items():
        return header
    inner = replace(header, opsets={**header.opsets, **opsets})
    object.__setattr__(inner, "calls", header.calls)
    return inner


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
