"""The output types of a standard op: ONNX's inference, plus the checks and symbols it lacks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from onnx import AttributeProto, NodeProto, helper
from onnx.defs import OpSchema

from ..ir import dims
from ..ir.graph import Problem, Value
from ..ir.header import Header
from ..ir.types import Type, type_from_proto, type_to_proto
from ..support.errors import WorkbenchError
from ..support.limits import MAX_RANK
from . import arithmetic, layout, windows  # noqa: F401 (they fill SHAPE_RULES)
from .call import SHAPE_RULES, Call, Dims, Misfit, Unknown
from .contents import track_contents
from .standard import Opsets, output_elements, standard_types

# Their output types depend on the entries of a float input.
_READ_FLOATS = frozenset({"Cast", "CastLike", "OneHot", "Range", "Resize", "Upsample"})
_CACHED_ATTRIBUTE_BYTES = 1024

Typed = tuple[tuple[Type, ...], Problem | None]


def op_types(schema: OpSchema, proto: NodeProto, inputs: Sequence[Value], header: Header) -> Typed:
    """Networks repeat themselves, so most nodes cost one look-up."""
    attributes = tuple([attribute.SerializeToString() for attribute in proto.attribute])
    types = tuple([value.type if value else None for value in inputs])
    floats = tuple(map(small_floats, inputs)) if proto.op_type in _READ_FLOATS else ()
    is_large = attributes and sum(map(len, attributes)) > _CACHED_ATTRIBUTE_BYTES
    find = _call_types.__wrapped__ if is_large else _call_types
    outputs = tuple(map(bool, proto.output))
    return find(schema, tuple(header.opsets.items()), attributes, types, floats, outputs)


@lru_cache(maxsize=20_000)
def _call_types(
    schema: OpSchema,
    opsets: Opsets,
    attributes: tuple[bytes, ...],
    types: tuple[Type | None, ...],
    floats: tuple[tuple[float, ...] | None, ...],
    outputs: tuple[bool, ...],
) -> Typed:
    # Names go by position, since a draft may give two inputs one name.
    names = [f"output{index}" * is_wanted for index, is_wanted in enumerate(outputs)]
    proto = NodeProto(op_type=schema.name, domain=schema.domain, output=names)
    proto.input.extend(f"input{index}" * (t is not None) for index, t in enumerate(types))
    proto.attribute.extend(map(AttributeProto.FromString, attributes))
    call = Call(proto, types, dict(opsets)[schema.domain], floats)
    if schema.domain:
        found, problem = standard_types(schema, call, opsets)
        return tuple(found), problem
    # Ours goes first: on a misfit, such as a stride of 0, an older onnx kills the process.
    try:
        ruled = _ask_our_rule(call)
    except Misfit as misfit:
        return tuple(map(Type, output_elements(schema, call)[0])), misfit.problem
    return _combined(call, ruled, *standard_types(schema, call, opsets))


def _ask_our_rule(call: Call) -> Sequence[Dims | None] | None:
    """The dims of the first outputs. None if the node lacks what its schema promises."""
    rule = SHAPE_RULES.get(call.op)
    try:
        return rule(call) if rule else ()
    except Unknown:
        return ()
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def _combined(
    call: Call, ruled: Sequence[Dims | None] | None, types: list[Type], problem: Problem | None
) -> Typed:
    dtypes_only = tuple(Type(type_.element) for type_ in types)
    if call.op == "Squeeze" and call.type(1).dims == (0,):  # none go in ONNX, all in onnxruntime
        return dtypes_only, problem
    if (
        call.op == "SplitToSequence"
        and call.attributes.get("keepdims") == 0
        and any(call.types[1:])
    ):
        # ONNX ignores keepdims beside a split, and onnxruntime does not, so the rank is open.
        parts = helper.make_sequence_type_proto(type_to_proto(Type(call.type(0).element)))
        return (type_from_proto(parts),), problem
    for index, found in enumerate((ruled or ())[: len(types)]):
        if found is not None:
            types[index] = types[index]._replace(dims=tuple(found))
    if ruled is None:
        problem = problem or Problem(
            "its inputs or attributes are not of the form that the op takes."
        )
    if not all(0 <= size < 2**63 for type_ in types for size in dims.numbers(type_.dims)):
        return dtypes_only, problem or Problem(
            "its output would have a negative or overflowing size."
        )
    if any(len(type_.dims or ()) > MAX_RANK for type_ in types):
        return dtypes_only, Problem(
            f"its output would have over {MAX_RANK} axes, which is the limit."
        )
    return tuple(types if problem else track_contents(call, types)), problem


def small_floats(value: Value) -> tuple[float, ...] | None:
    tensor = value.tensor
    if tensor is None or tensor.size > MAX_RANK or value.dtype in (np.complex64, np.complex128):
        return None
    try:
        return tuple(map(float, tensor.array().ravel()))
    except (WorkbenchError, ValueError):  # its weights file is missing, or it holds strings
        return None
