"""The bodies of If, Loop and Scan, from Python functions or from sub-builders."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from onnx import TensorProto, TypeProto

from ..editing.cloning import Cloner
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.header import Header
from ..ir.types import Type, type_from_proto
from ..shapes.control import common_type, one_step
from ..shapes.infer import retype_graph
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError, plural, quote
from .arguments import attribute_proto, input_values, refuse_misfit
from .emitter import Emitter, is_builder
from .forms import ANY_OP, OpForm
from .handle import Handle, unwrap

# A Loop's body takes the round's number and the condition before the carried values.
LOOP_COUNTERS = (Type(TensorProto.INT64, ()), Type(TensorProto.BOOL, ()))

_BUILDER_NAMES = frozenset({"b", "bb", "builder", "sub", "op", "ops"})


def is_built(body: Any) -> bool:
    return isinstance(body, Graph) or is_builder(body)


def without_bodies(form: OpForm, given: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """The inputs of a call. Bodies that follow them by position are moved to `keywords`."""
    inputs = list(given)
    for name in ("else_branch", "then_branch", "body"):
        is_body = bool(inputs) and (callable(inputs[-1]) or is_built(inputs[-1]))
        if is_body and name in form.attributes and name not in keywords:
            keywords[name] = inputs.pop()
    return inputs


def typed_bodies(
    b: Emitter, form: OpForm, inputs: Sequence[Value], keywords: dict[str, Any]
) -> dict[str, Graph]:
    """Take the bodies out of `keywords`, and make each a graph that fits these inputs."""
    names = [a.name for a in form.attributes.values() if a.kind == "graph"]
    given = {key: keywords.pop(key) for key in list(keywords) if key in names}
    if not given:
        return {}
    if form.name == "Scan":
        keywords.setdefault("num_scan_inputs", _scanned_count(inputs, keywords))
    types, carried = _body_inputs(b, form, inputs, keywords)
    return {
        name: adopted(b, _body(b, name, body, types, carried, form.name == "Loop"))
        for name, body in given.items()
        if body is not None
    }


def _scanned_count(inputs: Sequence[Value], keywords: dict[str, Any]) -> int | None:
    for name in ("scan_input_axes", "scan_input_directions"):
        if isinstance(keywords.get(name), list | tuple):
            return len(keywords[name])
    return 1 if len(inputs) == 1 else None


def _body_inputs(
    b: Emitter, form: OpForm, inputs: Sequence[Value], keywords: dict[str, Any]
) -> tuple[list[Type], range]:
    """The types that the op hands its body in the first round, and which of them are carried."""
    types = [value.type._replace(data=None) for value in inputs]
    if form.name == "Loop":
        return [*LOOP_COUNTERS, *types[2:]], range(2, len(types))
    if form.name == "SequenceMap":
        return list(map(_element_type, types)), range(0)
    if form.name != "Scan":
        return [], range(0)
    if b.opset < 9:  # it had a leading input for lengths, and a batch axis on all the others
        return [Type(type_.element) for type_ in types[1:]], range(0)
    given = keywords["num_scan_inputs"]
    scanned = int(given) if isinstance(given, Integral) else 0
    if not 0 < scanned <= len(types):
        raise WorkbenchError(
            f"num_scan_inputs must say how many of the last inputs are scanned: 1 to {len(types)}."
        )
    axes: Sequence[int] = [0] * scanned
    if keywords.get("scan_input_axes") is not None:
        axes = attribute_proto(form.attributes["scan_input_axes"], keywords["scan_input_axes"]).ints
    if len(axes) != scanned:
        raise WorkbenchError(f"scan_input_axes needs one entry per scanned input: {scanned}.")
    parts = [one_step(t, axis)[0] for t, axis in zip(types[-scanned:], axes, strict=True)]
    return [*types[:-scanned], *parts], range(len(types) - scanned)


def _element_type(type_: Type) -> Type:
    if type_.container is None:
        return type_
    return type_from_proto(TypeProto.FromString(type_.container).sequence_type.elem_type)


def _body(
    b: Emitter, name: str, given: Any, types: list[Type], carried: range, is_loop: bool
) -> Graph:
    if not callable(given):
        return fitting_graph(name, given, types)

    def write(sub: Emitter, *handles: Handle) -> list[Any]:
        return call_body(given, sub, handles, name)

    # A Loop's body takes two values before the carried ones, and returns one.
    feeds = {index: index - is_loop for index in carried}
    return trace_rounds(b, name, write, types, feeds, input_names(given, len(types)))


def trace(
    sub: Emitter, write: Callable[..., Sequence[Any]], names: Sequence[str], types: Sequence[Type]
) -> Graph:
    """The body that `write(sub, *inputs)` makes of inputs with these names and types."""
    inputs = [sub.add_input(name, type_) for name, type_ in zip(names, types, strict=True)]
    with sub.tracing():
        outputs = input_values(sub, ANY_OP, write(sub, *inputs))
    return replace(sub.transaction.graph(), outputs=outputs)


def trace_rounds(
    b: Emitter,
    name: str,
    write: Callable[..., Sequence[Any]],
    types: Sequence[Type],
    carried: dict[int, int],
    names: Sequence[str],
) -> Graph:
    """Trace a body that holds for every round. `carried` maps its inputs to its outputs.

    If a carried value changes shape, `write` runs again without that size, so that it never builds
    on a size that holds only in the first round.
    """
    while True:
        graph = trace(b.for_body(name), write, names, types)
        widened = list(types)
        for index, output in carried.items():
            if output < len(graph.outputs):
                widened[index] = common_type(types[index], graph.outputs[output].type)
        if widened == list(types):
            return graph
        types = widened


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in found if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]


def wants_builder(function: Any, count: int | None = None) -> bool:
    """Whether a function that is to get `count` values takes a builder before them."""
    parameters = _parameters(function)
    required = sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters)
    is_named_so = bool(parameters) and (
        parameters[0].name in _BUILDER_NAMES or "Builder" in str(parameters[0].annotation)
    )
    if count is None or any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return is_named_so
    return required == count + 1 or (is_named_so and len(parameters) > count)


def input_names(function: Any, count: int) -> list[str]:
    if is_built(function):
        return [*(value.name for value in function.inputs), *["input"] * count][:count]
    parameters = _parameters(function)[wants_builder(function, count) :]
    names = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
    return [*names, *["input"] * count][:count]


def call_body(function: Any, sub: Emitter, handles: Sequence[Handle], name: str) -> list[Any]:
    builder = [sub.dialect.sub_builder(sub)] if wants_builder(function, len(handles)) else []
    try:
        inspect.signature(function).bind(*builder, *handles)
    except TypeError:
        listed = ", ".join(str(handle.type) for handle in handles)
        raise WorkbenchError(
            f"{name} must take {plural(len(handles), 'value')}{f' ({listed})' if handles else ''}, "
            "after the builder if it wants one."
        ) from None
    return results_of(function(*builder, *handles), name)


def results_of(returned: Any, name: str) -> list[Any]:
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not results or any(result is None for result in results):
        raise WorkbenchError(f"{name} must return a value, or a tuple of values.")
    return results


def fitting_graph(name: str, given: Any, types: Sequence[Type] | None = None) -> Graph:
    """The graph of a body that was built beforehand, if it takes inputs of these types."""
    graph = given.build() if is_builder(given) else given
    if not isinstance(graph, Graph):
        raise WorkbenchError(
            f"{name} is {quote(given)}, but must be a function, a sub-builder or what that built."
        )
    if types is None:
        return graph
    if len(graph.inputs) != len(types):
        raise WorkbenchError(
            f"{name} has {plural(len(graph.inputs), 'input')}, but must have {len(types)}: "
            f"{', '.join(map(str, types)) or 'it reads outer values directly'}."
        )
    for value, type_ in zip(graph.inputs, types, strict=True):
        # A Loop's counter and condition may be declared with one axis.
        is_counter = value.type.element == type_.element and (value.dims, type_.dims) == ((1,), ())
        if conflict(value.type, type_) and not is_counter:
            raise WorkbenchError(f"{name} takes {value!r}, but is handed {type_}.")
    return graph


def spliced(b: Emitter, given: Any, arguments: Sequence[Handle | Value]) -> list[Handle]:
    """Copy a body that was built beforehand into `b`, reading `arguments` for its inputs."""
    graph = adopted(b, fitting_graph("the body", given, [value.type for value in arguments]))
    typed = retype_graph(
        graph, dict(zip(graph.inputs, map(unwrap, arguments), strict=True)), b.header
    )
    check_retyped(b, "the body", graph, typed)
    b.add(typed.nodes, typed.weights)
    return list(map(b.wire, typed.outputs))


def check_retyped(b: Emitter, name: str, before: Graph, after: Graph) -> None:
    """Refuse what did not show until the body's inputs had their types."""
    if after is not before:
        known = {node.id for node in all_nodes(before) if node.problem}
        for node in all_nodes(after):
            if node.id not in known:
                refuse_misfit(b, node.problem, f"in {name}, {described(node)}: ")


def described(node: Node) -> str:
    return f"{node.label} ({', '.join(map(repr, node.inputs))})"


def adopted(b: Emitter, body: Graph) -> Graph:
    """A copy of `body` for `b`: with ids and names of its own, reading `b`'s current values."""
    b.header = merged_header(b.header, body.header)
    records = {value: b.visible(value) for value in body.captures}
    graph = Cloner(b.header, b.names.adopted_name, records).graph(body)
    if any(old.type != new.type for old, new in records.items()):
        graph = retype_graph(graph, {value: value for value in graph.captures}, b.header)
    return graph


def merged_header(header: Header, inner: Header) -> Header:
    """`header` with the domains and functions that a body brings."""
    if inner is header:
        return header
    for domain, version in inner.opsets.items():
        header = header.with_domain(domain, version)
        if header.opsets[domain] != version:
            raise WorkbenchError(
                f"the body is at opset {version}, but this graph at {header.opsets[domain]}; "
                "make the body with b.subgraph()."
            )
    for function in inner.functions.values():
        header = header.with_function(function)
    return header.at_least(inner.ir_version)
