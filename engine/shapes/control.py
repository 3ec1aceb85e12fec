"""Types through If, Loop and Scan: what each hands its bodies, and what comes back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from onnx import TensorProto, TypeProto

from ..ir import dims
from ..ir.graph import Graph, Value, copied_from
from ..ir.types import Type, element_name, type_from_proto, type_to_proto, with_symbols
from .call import Call, Inferred, Misfit, axis_in, differ

# Finding which sizes a loop keeps takes a few walks of its body, so it multiplies with nesting.
_DEEPEST_SEARCH = 3


Retype = Callable[[Graph, Mapping[Value, Value]], Graph]


def infer_control_flow(call: Call, bodies: Mapping[str, Graph], retype: Retype) -> Inferred:
    try:
        if call.op == "If" and {"then_branch", "else_branch"} <= bodies.keys():
            return Inferred(_if_types(call, bodies), bodies, None)
        if "body" in bodies and (call.op == "Loop" or (call.op == "Scan" and call.opset > 8)):
            types, body = (_loop if call.op == "Loop" else _scan)(call, bodies["body"], retype)
            return Inferred(tuple(types), {"body": body}, None)
    except Misfit as misfit:
        return Inferred((), bodies, misfit.problem)
    if call.op == "SequenceMap" and "body" in bodies:
        # Each element has sizes of its own, whatever the body declares.
        body = bodies["body"]
        body = _with_input_types(body, [Type(v.type.element) for v in body.inputs], retype)
        return Inferred(tuple(_sequence_of(v.type) for v in body.outputs), {"body": body}, None)
    return Inferred((), bodies, None)


def common_type(a: Type, b: Type) -> Type:
    """What holds for a value that is of one type or the other."""
    if a.container or b.container:
        return a if a == b else _without_element_shape(a if a.container else b)
    if a.dims is None or b.dims is None or len(a.dims) != len(b.dims):
        return Type(a.element or b.element)
    sizes = tuple(x if x == y else None for x, y in zip(a.dims, b.dims, strict=True))
    return Type(a.element or b.element, sizes)


def _without_element_shape(type_: Type) -> Type:
    proto = inner = type_to_proto(type_)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return type_from_proto(proto)


def _sequence_of(element: Type) -> Type:
    proto = TypeProto()
    proto.sequence_type.elem_type.CopyFrom(type_to_proto(Type(element.element)))
    return type_from_proto(proto) if element.element else Type()


def _check_same_element(what: str, a: Type, b: Type) -> None:
    if a.element and b.element and a.element != b.element:
        raise Misfit(
            f"{what} {element_name(a.element)} and {element_name(b.element)}; Cast one of them",
            "dtype",
        )


def _check_count(what: str, found: int, needed: int) -> None:
    if found != needed:
        raise Misfit(f"{what} is {found}, but must be {needed}")


def _check_single(type_: Type, what: str, element: int) -> None:
    if type_.element not in (0, element) or differ(dims.product(type_.dims or ()), 1):
        raise Misfit(f"{what} is {type_}, but must be a single {element_name(element)}")


def _if_types(call: Call, bodies: Mapping[str, Graph]) -> tuple[Type, ...]:
    _check_single(call.type(0), "the condition", TensorProto.BOOL)
    for name, body in bodies.items():
        _check_count(f"the number of inputs of {name}", len(body.inputs), 0)
        _check_count(f"the number of outputs of {name}", len(body.outputs), len(call.proto.output))
    pairs = list(zip(bodies["then_branch"].outputs, bodies["else_branch"].outputs, strict=True))
    for a, b in pairs:
        _check_same_element("the branches return", a.type, b.type)
    if (condition := call.type(0).data) in ((0,), (1,)):
        return tuple((a if condition == (1,) else b).type for a, b in pairs)
    return tuple(common_type(a.type, b.type) for a, b in pairs)


def _loop(call: Call, body: Graph, retype: Retype) -> tuple[list[Type], Graph]:
    _check_single(call.type(0), "the trip count", TensorProto.INT64)
    _check_single(call.type(1), "the condition", TensorProto.BOOL)
    starts = [call.type(index) for index in range(2, len(call.types))]
    _check_count("the number of the body's inputs", len(body.inputs), 2 + len(starts))
    _check_count("the number of the body's outputs", len(body.outputs), 1 + len(call.proto.output))
    fixed = [
        value.type if value.type.is_known else Type(element, ())
        for value, element in zip(body.inputs, (TensorProto.INT64, TensorProto.BOOL), strict=False)
    ]
    carried, body = _settle(body, retype, fixed, starts, [], first_output=1)
    _check_single(body.outputs[0].type, "the body's first result, the condition,", TensorProto.BOOL)
    # Runtimes disagree on whether the body can stop a loop that has no condition input.
    going_on = body.outputs[0]
    stays_true = going_on.type.data == (1,) or copied_from(body, going_on) is body.inputs[1]
    keeps_going = stays_true and (call.type(1).data == (1,) or not call.has(1))
    count = (call.type(0).data or (None,))[0] if keeps_going else None
    trips = count if dims.is_nonnegative(count) else None
    stacked = [_stacked(value.type, 0, trips) for value in body.outputs[1 + len(starts) :]]
    return [*map(_final_type, carried, body.outputs[1:]), *stacked], body


def _final_type(carried: Type, returned: Value) -> Type:
    """A carried value may start as an optional, and come out as what the body makes of it."""
    is_optional = [type_to_proto(t).HasField("optional_type") for t in (carried, returned.type)]
    return _without_element_shape(returned.type) if is_optional == [True, False] else carried


def _scan(call: Call, body: Graph, retype: Retype) -> tuple[list[Type], Graph]:
    scanned = call.attributes.get("num_scan_inputs")
    if not isinstance(scanned, int) or not 0 < scanned <= len(call.types):
        raise Misfit(f"num_scan_inputs must be from 1 to the number of inputs, {len(call.types)}")
    states = len(call.types) - scanned
    _check_count("the number of the body's inputs", len(body.inputs), len(call.types))
    _check_count("the number of the body's outputs", len(body.outputs), len(call.proto.output))
    input_axes = _scan_axes(call, "input", scanned)
    output_axes = _scan_axes(call, "output", len(body.outputs) - states)
    cut = [one_step(call.type(states + i), axis) for i, axis in enumerate(input_axes)]
    lengths = [length for _, length in cut if length is not None]
    if len(set(dims.numbers(lengths))) > 1:
        raise Misfit(f"the scanned axes have sizes {lengths}, which must be equal")
    starts = [call.type(index) for index in range(states)]
    carried, body = _settle(body, retype, [], starts, [part for part, _ in cut], first_output=0)
    trips = lengths[0] if lengths else None
    outputs = zip(body.outputs[states:], output_axes, strict=True)
    return [*carried, *(_stacked(value.type, axis, trips) for value, axis in outputs)], body


def _scan_axes(call: Call, side: str, count: int) -> list[int]:
    for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
        _check_count(f"the length of {name}", len(call.attributes.get(name, [0] * count)), count)
    return list(call.attributes.get(f"scan_{side}_axes", [0] * count))


def one_step(type_: Type, axis: int) -> tuple[Type, dims.MaybeDim]:
    if type_.dims is None:
        return Type(type_.element), None
    axis = axis_in(axis, len(type_.dims))
    return Type(type_.element, type_.dims[:axis] + type_.dims[axis + 1 :]), type_.dims[axis]


def _stacked(type_: Type, axis: int, count: dims.MaybeDim) -> Type:
    if type_.dims is None:
        return Type(type_.element)
    axis = axis_in(axis, len(type_.dims) + 1)
    return Type(type_.element, (*type_.dims[:axis], count, *type_.dims[axis:]))


def _settle(
    body: Graph,
    retype: Retype,
    leading: list[Type],
    starts: list[Type],
    trailing: list[Type],
    first_output: int,
) -> tuple[list[Type], Graph]:
    """Types for the carried values that hold in every iteration, and the body typed with them.

    Suppose that each keeps its starting shape. Wherever the body then returns something else,
    give that size up and try again.
    """
    if len(body.outputs) < first_output + len(starts):
        raise Misfit(f"the body must return each of the {len(starts)} carried values")
    carried = [start._replace(data=None) for start in starts]
    if _height(body) > _DEEPEST_SEARCH:
        carried = [common_type(start, Type()) for start in starts]
    while True:
        body = _with_input_types(body, [*leading, *carried, *trailing], retype)
        returned = [value.type for value in body.outputs[first_output:]]
        widened = list(map(common_type, carried, returned))
        if widened == carried:
            break
        carried = widened
    for start, end in zip(starts, returned, strict=False):
        _check_same_element("a carried value is both", start, end)
    return carried, body


def _with_input_types(body: Graph, types: list[Type], retype: Retype) -> Graph:
    changed = {
        value: replace(value, type=with_symbols(type_))
        for value, type_ in zip(body.inputs, types, strict=True)
        if type_.is_known and value.type != type_
    }
    return retype(body, changed) if changed else body


def _height(graph: Graph) -> int:
    return max((1 + _height(b) for node in graph.nodes for b in node.bodies.values()), default=0)
