"""Asking ONNX's own shape inference about one node."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, numpy_helper
from onnx.defs import OpSchema

from ..ir.dims import MaybeDim, Symbolic, numbers
from ..ir.graph import Problem
from ..ir.types import DTYPES, Type, element_code, element_name, type_from_proto, type_to_proto
from ..support.errors import printable
from ..support.limits import MAX_RANK
from .call import Call, Unknown
from .operands import operand_problem

Opsets = tuple[tuple[str, int], ...]

_VARIADIC = OpSchema.FormalParameterOption.Variadic
_REFUSALS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    IndexError,
    RuntimeError,
    ValueError,
)


def standard_types(
    schema: OpSchema, call: Call, opsets: Opsets
) -> tuple[list[Type], Problem | None]:
    """The output types, and what is wrong, if anything is."""
    elements, problem = output_elements(schema, call)
    problem = problem or operand_problem(call, [f.name for f in _formals(schema).inputs])
    fallback = [Type(element) for element in elements]
    if problem or not all(type_.is_known for type_ in call.types if type_ is not None):
        return fallback, problem
    if call.op == "Expand" and any(size > MAX_RANK for size in numbers(call.type(1).dims)):
        # ONNX would make an axis for each entry.
        return fallback, Problem(f"its shape has over {MAX_RANK} entries, the limit on axes.")
    node = call.proto
    # Sequence types outlive this call as protos, so they must not hold our private symbols.
    private = not _formals(schema).gives_container or call.op == "Identity"
    given = {name: t for name, t in zip(node.input, call.types, strict=True) if t is not None}
    given = _as_onnx_takes_them(call, given)
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema,
            node,
            {name: type_to_proto(type_, private) for name, type_ in given.items()},
            _known_inputs(node, call, given),
            opset_imports=_imports(opsets),
        )
    except _REFUSALS as error:
        return fallback, Problem(_with_input_names(plain_message(error), schema))
    symbols: dict[str, MaybeDim] = {
        dim: dim
        for type_ in given.values()
        for dim in type_.dims or ()
        if isinstance(dim, Symbolic)
    }
    if any(type_.container for type_ in given.values()):  # the names in one are only labels
        symbols = {}
    types = [type_from_proto(found.get(name, TypeProto()), symbols.get) for name in node.output]
    return [t if t.is_known else other for t, other in zip(types, fallback, strict=True)], None


def _as_onnx_takes_them(call: Call, given: dict[str, Type]) -> dict[str, Type]:
    """The inputs' types, altered where ONNX refuses a sound node or an older one crashes on it."""
    if call.op == "Range":  # exporters give it one-entry lists for scalars, and runtimes take them
        return {name: t._replace(dims=()) if t.dims == (1,) else t for name, t in given.items()}
    if call.op == "MaxUnpool" and call.type(1).dims is None:  # the indices have the data's shape
        return {name: t._replace(dims=t.dims or call.type(0).dims) for name, t in given.items()}
    if call.op == "Einsum" and "..." in call.attributes.get("equation", ""):  # our rule covers it
        return {name: Type(t.element) for name, t in given.items()}
    return given


def plain_message(error: Exception) -> str:
    """ONNX's message without its tags and its account of which node it means."""
    text = re.sub(r"\[\w+Error\]|\(op_type:[^)]*\):|Node\(\)? ?", "", str(error))
    return printable(" ".join(text.split()).rstrip("."), 400) + "."


def _with_input_names(message: str, schema: OpSchema) -> str:
    """ONNX numbers an op's inputs where people know them by name."""
    names = {str(i): f.name for i, f in enumerate(schema.inputs) if f.option != _VARIADIC}
    return re.sub(r"(?<=[Ii]nput )\d+\b", lambda number: names.get(number[0], number[0]), message)


@lru_cache(maxsize=64)
def _imports(opsets: Opsets) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid(*item) for item in opsets]


def _known_inputs(node: NodeProto, call: Call, given: dict[str, Type]) -> dict[str, TensorProto]:
    known: dict[str, TensorProto] = {}
    if call.op == "Pad":  # ONNX cannot read int32 axes, and our own rule covers the op
        return known
    for index, name in enumerate(node.input):
        type_ = given.get(name, Type())
        if type_.static_shape is None or type_.element == TensorProto.STRING:
            continue
        with suppress(Unknown):
            entries = call.floats(index) if type_.data is None else call.ints(index)
            array = np.array(entries, type_.dtype).reshape(type_.static_shape)
            known[name] = numpy_helper.from_array(array)
    return known


def output_elements(schema: OpSchema, call: Call) -> tuple[list[int], Problem | None]:
    """Check the dtypes against the op's constraints, and give those that follow for the outputs."""
    bound: dict[str, int] = {}
    problem = None
    inputs, outputs, _ = _formals(schema)
    for index, type_ in enumerate(call.types):
        if type_ is None or type_.element not in DTYPES or not inputs:
            continue
        formal = inputs[min(index, len(inputs) - 1)]
        first = bound.setdefault(formal.group, type_.element)
        if formal.elements and type_.element not in formal.elements:
            problem = problem or Problem(
                f"input {formal.name} is {element_name(type_.element)}, which {call.op} does not "
                f"take at opset {call.opset}; Cast it to one of "
                f"{', '.join(map(element_name, formal.elements))}.",
                "dtype",
            )
        elif first != type_.element and formal.is_homogeneous:
            problem = problem or Problem(
                f"it mixes {element_name(first)} and {element_name(type_.element)} where it needs "
                f"one dtype; Cast one of them to the other's.",
                "dtype",
            )
    elements = []
    for index in range(len(call.proto.output)):
        formal = outputs[min(index, len(outputs) - 1)]
        elements.append(formal.only or bound.get(formal.group, 0))
    if call.op == "Cast" and elements and call.attributes.get("to") in list(DTYPES):
        elements[0] = call.attributes["to"]
    return elements, problem


def allowed_elements(formal: OpSchema.FormalParameter) -> list[int]:
    """The tensor element types that an input or output may have."""
    return sorted(element_code(t[7:-1]) for t in formal.types if t.startswith("tensor("))


class _Formal(NamedTuple):
    name: str
    group: str
    is_homogeneous: bool
    elements: list[int]
    only: int  # its element type, if it can have no other type


class _Formals(NamedTuple):
    inputs: list[_Formal]
    outputs: list[_Formal]
    gives_container: bool


@lru_cache(maxsize=8192)
def _formals(schema: OpSchema) -> _Formals:
    """Read once, since each look at a schema's lists copies them."""
    gives_container = any("seq(" in t or "optional(" in t for t in schema.outputs[0].types)
    return _Formals(
        [*map(_formal, schema.inputs)], [*map(_formal, schema.outputs)], gives_container
    )


def _formal(formal: OpSchema.FormalParameter) -> _Formal:
    elements = allowed_elements(formal)
    only = elements[0] if len(formal.types) == len(elements) == 1 else 0
    return _Formal(formal.name, formal.type_str, formal.is_homogeneous, elements, only)
