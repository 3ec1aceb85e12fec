"""Lowering a graph's opset.

First each node that the older opset lacks is rewritten into ops that it has, still at the graph's
own opset. Then each node is respelt: inputs become attributes again, and newer attributes go.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from onnx import FunctionProto, NodeProto, TensorProto, TypeProto

from ..editing.editor import Change, Editor
from ..files.writer import to_node
from ..ir.graph import Graph, Node, all_nodes, needed_nodes, ruled_out_branch, values_read
from ..ir.header import FunctionKey, Header, function_key, nested_protos
from ..ir.ir_versions import lowest_ir_version
from ..ir.schemas import find_schema, first_opsets, plain_domain
from ..ir.types import type_to_proto
from ..rewriting.base import Miss, Pass
from ..rewriting.driver import Driver
from ..rewriting.rewrite import Made, Rewrite
from ..shapes.functions import instantiated
from ..shapes.infer import read_graph, retyped
from ..support.errors import WorkbenchError
from ..support.names import Names
from . import older_attention  # noqa: F401 (it adds to FORMS)
from .control import inlined_call
from .dead_and_common import drop_uncalled_functions
from .inlining import Inliner
from .older_forms import FORMS
from .older_spellings import has_spellings, respelt
from .opset_adapters import adapt

LOWEST_OPSET = 13


def lowered(graph: Graph, opset: int) -> Graph:
    """Raises a WorkbenchError that names the first node without an older form."""
    for inner in graph.header.training_graphs:
        if any(_changes_form(node, graph.opset, opset) for node in nested_protos(inner.node)):
            raise WorkbenchError(f"its training information has no form at opset {opset}.")
    refusals: dict[int, str] = {}
    driver = Driver(graph)
    driver.run(Pass("write_out", "", sweep=partial(_write_out, opset=opset, refusals=refusals)))
    old = driver.graph.header
    functions = {key: _at_opset(function, opset) for key, function in old.functions.items()}
    header = replace(old, opsets={**old.opsets, "": opset}, functions=functions)
    result = _Respelling(old, header, refusals).graph(driver.graph)
    return _with_header(result, replace(header, ir_version=lowest_ir_version(result)))


# Writing nodes out


def _write_out(editor: Editor, opset: int, refusals: dict[int, str]) -> Iterator[Change]:
    changing = _functions_that_change(editor.header, opset)
    for node in editor.visit():
        b = Rewrite(editor, node)
        try:
            made = (
                inlined_call(b, node) if node.function_key in changing else _older(b, node, opset)
            )
            if made is not None:
                yield _even_if_unread(node, b.finish(made, "", on_type_change="skip"))
        except (Miss, WorkbenchError) as refusal:
            refusals[node.id] = str(refusal)
    if changing and editor.host is None:
        yield from drop_uncalled_functions(editor)


def _even_if_unread(node: Node, change: Change) -> Change:
    """A change sweeps away only a node whose outputs it has replaced."""
    return change if change.replace else replace(change, remove=[node])


def _older(b: Rewrite, node: Node, opset: int) -> Made:
    if node.domain or node.problem or b.header.schema(node.op) is None:
        return None
    if (dead := ruled_out_branch(node)) and any(n.problem for n in all_nodes(node.bodies[dead])):
        # What does not fit cannot be written out, and an older checker may look at it.
        return Inliner(b).inline(next(g for name, g in node.bodies.items() if name != dead))
    forms = sorted(FORMS.of(node.op), key=lambda pair: pair[0])
    for since, form in forms:
        if opset < since and (since <= b.opset or opset < first_opsets()[node.op]):
            return form(b, node)
    return _from_function_body(b, node) if opset < first_opsets()[node.op] else None


def _from_function_body(b: Rewrite, node: Node) -> Made:
    function, version = _function_of(node, b.header)
    call = copy.copy(node.proto)
    schema = b.header.schema(node.op)
    assert schema is not None
    given = {attribute.name for attribute in call.attribute}
    defaults = (a.default_value for name, a in schema.attributes.items() if name not in given)
    call.attribute.extend(default for default in defaults if default.type)
    inputs = {name: v for name, v in zip(function.input, node.inputs, strict=False) if v}
    body, names = (
        instantiated(function, call, inputs),
        Names(n for p in function.node for n in p.output),
    )
    nodes = [new for p in body.node for new in adapt(p, version, b.opset, names, []) or [p]]
    del body.node[:], body.output[len(node.outputs) :]
    body.node.extend(nodes)
    read = read_graph(body, b.header, inputs)
    return Inliner(b, f"{node.name or node.op}/").inline(read)


def _function_of(node: Node, header: Header) -> tuple[FunctionProto, int]:
    """The body that ONNX defines for the node, and the opset that this is written in."""
    schema = header.schema(node.op)
    assert schema is not None
    fixed, fitted = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((v for v in (*fixed, *fitted) if v <= header.opset), default=None)
    if version is None:
        raise Miss(f"{node.op} came with opset {first_opsets()[node.op]}")
    if version in fixed:
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [
            (type_to_proto(v.type) if v else TypeProto()).SerializeToString() for v in node.inputs
        ]
        data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, to_node(node).SerializeToString(), types
        )
    if not (function := FunctionProto.FromString(data)).node:
        raise Miss("ONNX gives no function body for it")
    return function, version


def _functions_that_change(header: Header, opset: int) -> set[FunctionKey]:
    """Their calls are inlined, since an older form depends on the types that each call has."""
    changing: set[FunctionKey] = set()
    while found := {
        key
        for key, function in header.functions.items()
        for node in nested_protos(function.node)
        if key not in changing
        if function_key(node) in changing or _changes_form(node, header.opset, opset)
    }:
        changing |= found
    return changing


def _changes_form(node: NodeProto, old: int, new: int) -> bool:
    names = frozenset(attribute.name for attribute in node.attribute)
    return not plain_domain(node.domain) and _op_changes(node.op_type, names, old, new)


@cache
def _op_changes(op: str, attributes: frozenset[str], old: int, new: int) -> bool:
    schema = find_schema(op, "", new)
    # The forms of Reshape and Shape are only for the attributes that they gained.
    has_form = op not in ("Reshape", "Shape") and bool(FORMS.between(op, new, old))
    is_newer = schema is None or not attributes.issubset(schema.attributes)
    return is_newer or has_form or has_spellings(op, old, new)


def _at_opset(function: FunctionProto, opset: int) -> FunctionProto:
    function = copy.deepcopy(function)
    for entry in function.opset_import:
        if not plain_domain(entry.domain):
            entry.version = min(entry.version, opset)
    return function


# Respelling them


class _Respelling:
    def __init__(self, old: Header, header: Header, refusals: dict[int, str]) -> None:
        self.old, self.header, self.refusals = old, header, refusals

    def graph(self, graph: Graph) -> Graph:
        nodes = tuple(map(self._node, graph.nodes))
        return _without_newly_dead(graph, replace(graph, nodes=nodes, header=self.header))

    def _node(self, node: Node) -> Node:
        try:
            if node.id in self.refusals:
                raise Miss(self.refusals[node.id])
            new = self._respelt(node)
        except Miss as miss:
            why = miss.reason.rstrip(".")
            raise WorkbenchError(
                f"{node.label} has no form at opset {self.header.opset}: {why}."
            ) from None
        bodies = {name: self.graph(body) for name, body in node.bodies.items()}
        return replace(new, bodies=bodies) if bodies else new

    def _respelt(self, node: Node) -> Node:
        """A node that did not fit before, as in a branch that is never taken, need not now."""
        was, now = (header.schema(node.op_type, node.domain) for header in (self.old, self.header))
        if node.function_key not in self.old.functions:
            if was is None or was is now:
                return node
            node = respelt(node, self.old.opset, self.header.opset)
        if not node.problem and (problem := _misfit(node, self.header)):
            raise Miss(problem)
        return node


def _misfit(node: Node, header: Header) -> str | None:
    if node.op != "Constant" and not node.bodies:
        return retyped(node, header, same_values=True).problem
    # No input's type shows what these give.
    schema = header.schema(node.op_type, node.domain)
    for value in node.outputs if schema else ():
        allowed = schema.outputs[0].types  # type: ignore[union-attr]
        if value.type.is_known and _type_name(type_to_proto(value.type)) not in allowed:
            return f"it could not hold {value.type}"
    return None


def _type_name(type_: TypeProto) -> str:
    """As a schema writes it, such as seq(tensor(float))."""
    if type_.HasField("tensor_type"):
        return f"tensor({TensorProto.DataType.Name(type_.tensor_type.elem_type).lower()})"
    if type_.HasField("optional_type"):
        return f"optional({_type_name(type_.optional_type.elem_type)})"
    return f"seq({_type_name(type_.sequence_type.elem_type)})" * type_.HasField("sequence_type")


def _without_newly_dead(old: Graph, new: Graph) -> Graph:
    """What only gave an input that is now an attribute goes. What was dead before stays."""
    live = {node.id for node in needed_nodes(old.nodes, old.outputs)}
    roots = [value for node in new.nodes if node.id not in live for value in node.outputs]
    nodes = tuple(needed_nodes(new.nodes, [*new.outputs, *roots]))
    was_read, is_read = values_read(old.nodes, old.outputs), values_read(nodes, new.outputs)
    weights = tuple(value for value in new.weights if value in is_read or value not in was_read)
    return replace(new, nodes=nodes, weights=weights)


def _with_header(graph: Graph, header: Header) -> Graph:
    nodes = (
        replace(
            node, bodies={name: _with_header(body, header) for name, body in node.bodies.items()}
        )
        if node.bodies
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes), header=header)
