"""The types of one node's outputs: ONNX's own inference, plus the checks and symbols it lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from onnx import FunctionProto, NodeProto, ValueInfoProto

from ..ir import dims
from ..ir.graph import Graph, Value
from ..ir.header import Header
from ..ir.schemas import NEWEST_OPSET, first_opsets, plain_domain
from ..ir.types import Type, type_from_proto
from ..support.errors import WorkbenchError, quote, suggest
from ..support.limits import MAX_NESTING, MAX_RANK
from . import arithmetic, layout, windows  # noqa: F401 (they fill SHAPE_RULES)
from .call import SHAPE_RULES, Call, Misfit, Unknown
from .contents import track_contents
from .standard import standard_types

if TYPE_CHECKING:
    from onnx.defs import OpSchema

# Their output shapes depend on the entries of a float input.
_READ_FLOATS = frozenset({"OneHot", "Range", "Resize", "Upsample"})
_CACHE_ENTRIES = 20_000
_CACHED_ATTRIBUTE_BYTES = 1024
# Nested functions can call each other exponentially often. Past this, types stay unknown.
_EXPANSIONS_PER_CALL = 2000

_Found = tuple[tuple[Type, ...], str | None]
_cache: dict[object, _Found] = {}


class Inferred(NamedTuple):
    types: tuple[Type, ...]  # an unknown size is None here: see `with_symbols`
    bodies: Mapping[str, Graph]  # with the types that this node hands them
    problem: str | None


def infer(
    proto: NodeProto,
    inputs: Sequence[Value],
    bodies: Mapping[str, Graph],
    header: Header,
    declared: Sequence[ValueInfoProto | None] = (),
) -> Inferred:
    """One type for each name in `proto.output`. A misfit is reported, not raised."""
    from .control import infer_control_flow  # it retypes bodies, which calls back here

    domain = plain_domain(proto.domain)
    schema = header.schema(proto.op_type, domain)
    function = header.functions.get((proto.domain, proto.op_type, proto.overload))
    types: tuple[Type, ...] = ()
    problem = None
    if function is not None:
        types, problem = _call_types(function, proto, inputs, header)
    elif bodies and schema is not None:
        types, bodies, problem = infer_control_flow(proto, inputs, bodies, header)
    elif schema is not None:
        types, problem = _cached_op_types(schema, proto, inputs, header)
    elif not domain and header.opset <= NEWEST_OPSET:
        problem = no_such_op(proto.op_type, header.opset)
    types = (*types, *[Type()] * len(proto.output))[: len(proto.output)]
    if any(declared) and (schema is None or not _rank_varies(proto, inputs, bodies)):
        opaque = schema is None and function is None
        # People make a file's inputs dynamic, and leave the sizes that it declares further in.
        suspect = header.proto is not None and any(v.type.static_shape is None for v in inputs if v)
        pairs = zip(types, declared, strict=True)
        types = tuple(_fill_in(type_, info, opaque, suspect) for type_, info in pairs)
    return Inferred(types, bodies, problem)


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


def _cached_op_types(
    schema: OpSchema, proto: NodeProto, inputs: Sequence[Value], header: Header
) -> _Found:
    """Networks repeat themselves, so most nodes cost one look-up."""
    attributes = b"".join([attribute.SerializeToString() for attribute in proto.attribute])
    types = tuple([value.type if value else None for value in inputs])
    floats = tuple(map(_floats, inputs)) if proto.op_type in _READ_FLOATS else ()
    version = header.opsets[schema.domain]
    outputs = tuple(map(bool, proto.output))
    key = (proto.op_type, proto.domain, version, attributes, types, floats, outputs)
    found = _cache.get(key)
    if found is None:
        found = _op_types(schema, Call(proto, types, version, floats), header)
        if len(_cache) >= _CACHE_ENTRIES:
            _cache.clear()
        if len(attributes) <= _CACHED_ATTRIBUTE_BYTES:
            _cache[key] = found
    return found


def _floats(value: Value) -> tuple[float, ...] | None:
    tensor = value.tensor
    if tensor is None or tensor.size > MAX_RANK:
        return None
    try:
        return tuple(map(float, tensor.array().ravel()))
    except (WorkbenchError, ValueError):  # its weights file is missing, or it holds strings
        return None


def _op_types(schema: OpSchema, call: Call, header: Header) -> _Found:
    types, problem = standard_types(schema, call, header)
    if schema.domain:
        return tuple(types), problem
    if call.op == "Squeeze" and call.type(1).dims == (0,):  # none go in ONNX, all in onnxruntime
        return tuple(Type(type_.element) for type_ in types), problem
    try:
        rule = SHAPE_RULES.get(call.op)
        for index, found in enumerate((rule(call) if rule else ())[: len(types)]):
            if found is not None:
                types[index] = types[index]._replace(dims=tuple(found))
    except Unknown:
        pass
    except Misfit as misfit:
        return tuple(Type(type_.element) for type_ in types), f"{misfit}."
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # Rules take for granted what the schema promises, such as a required attribute.
        problem = problem or "its inputs or attributes are not of the form that the op takes."
    if not all(_is_possible(dim) for type_ in types for dim in type_.dims or ()):
        problem = problem or "its output would have a negative or overflowing size."
        return tuple(Type(type_.element) for type_ in types), problem
    if any(len(type_.dims or ()) > MAX_RANK for type_ in types):
        problem = f"its output would have over {MAX_RANK} axes, which is the limit."
        return tuple(Type(type_.element) for type_ in types), problem
    return tuple(types if problem else track_contents(call, types)), problem


def _is_possible(dim: dims.MaybeDim) -> bool:
    return not isinstance(dim, int) or 0 <= dim < 2**63


def _call_types(
    function: FunctionProto, proto: NodeProto, inputs: Sequence[Value], header: Header
) -> _Found:
    attributes = b"".join(attribute.SerializeToString() for attribute in proto.attribute)
    types = tuple(value.type if value else None for value in inputs)
    key = (id(function), attributes, types, tuple(map(_floats, inputs)))
    if key not in header.call_types:
        open_calls = header.call_types.setdefault("open calls", [])
        if id(function) in open_calls or len(open_calls) > MAX_NESTING:
            raise WorkbenchError(
                f"Function {quote(function.name)} calls itself, or functions are nested over "
                f"{MAX_NESTING} deep, which is the limit."
            )
        if not open_calls:
            header.call_types["last allowed"] = len(header.call_types) + _EXPANSIONS_PER_CALL
        elif len(header.call_types) > header.call_types["last allowed"]:
            return (), None
        open_calls.append(id(function))
        try:
            header.call_types[key] = _body_types(function, proto, inputs, header)
        finally:
            open_calls.pop()
    found: _Found = header.call_types[key]
    return found


def _body_types(
    function: FunctionProto, proto: NodeProto, inputs: Sequence[Value], header: Header
) -> _Found:
    from .functions import expand  # it reads the body, which calls back here

    if len(inputs) > len(function.input) or len(proto.output) > len(function.output):
        return (), (
            f"the function takes at most {len(function.input)} inputs and gives at most "
            f"{len(function.output)} outputs."
        )
    body = expand(function, proto, [replace(v, info=None) if v else v for v in inputs], header)
    problem = next((f"inside it, {n.label}: {n.problem}" for n in body.nodes if n.problem), None)
    given = [dim for v in inputs for dim in (*(v.dims or ()), *(v.type.data or ()))]
    outer = set[str]().union(*map(dims.unknowns_in, given))
    return tuple(_forget_inner_sizes(value.type, outer) for value in body.outputs), problem


def _forget_inner_sizes(type_: Type, outer: set[str]) -> Type:
    """A size that arises inside a function is another one in each call."""

    def kept(sizes: tuple[dims.MaybeDim, ...] | None) -> tuple[dims.MaybeDim, ...] | None:
        return sizes and tuple(d if dims.unknowns_in(d) <= outer else None for d in sizes)

    return type_._replace(dims=kept(type_.dims), data=kept(type_.data))
