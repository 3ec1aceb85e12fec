"""Nodes that are made as they are given: custom ops, and copies of other nodes."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import FunctionProto, NodeProto

from ..ir.graph import Node
from ..ir.header import function_key
from ..ir.metadata import BROADCAST_KEY
from ..ir.schemas import COMPOSITE_DOMAIN, plain_domain
from ..ir.traits import is_opaque
from ..support.errors import WorkbenchError, quote
from .arguments import (
    attribute_proto,
    attribute_protos,
    check_input_count,
    free_attribute,
    input_values,
    sort_arguments,
)
from .bodies import adopted, fitting_graph, is_built
from .calls import Options, add_node, blaming
from .declarations import Output, checked_name, declaration, in_python
from .emitter import Emitter
from .forms import ANY_OP, OpForm, schema_form
from .function import BUILT_IN
from .handle import flattened

DEFAULT_DOMAIN = "custom"


def add_custom(b: Emitter, op_type: str, given: Sequence[Any], keywords: dict[str, Any]) -> Any:
    with blaming(str(op_type), given):
        prefix, _, name = checked_name(op_type).rpartition(".")
        domain = keywords.pop("domain", None)
        domain, name = (prefix or DEFAULT_DOMAIN, name) if domain is None else (domain, op_type)
        if not name:
            raise WorkbenchError("an op needs a name.")
        proto = NodeProto(op_type=name, domain=checked_name(domain) or None)
        if overload := keywords.pop("overload", None):
            proto.overload = checked_name(overload)
        version = _import_domain(b, plain_domain(domain), in_python(keywords.pop("version", None)))
        form = schema_form(name, plain_domain(domain), version)
        function = b.header.functions.get((domain, name, proto.overload))
        options = Options.take(keywords)
        if options.outputs is None and function is not None:
            options = options._replace(outputs=[Output()] * len(function.output))
        if options.outputs is None:
            raise WorkbenchError("declare its outputs, as in outputs=[('float32', [2, 3])].")
        if (
            len(given) == 1
            and isinstance(given[0], list)
            and hasattr(next(iter(given[0]), 0), "dims")
        ):
            given = given[0]
        inputs = input_values(b, ANY_OP, given or flattened([keywords.pop("inputs", ())]))
        bodies = {}
        for key, value in _attributes(keywords).items():
            if is_built(value):
                bodies[key] = adopted(b, fitting_graph(key, value))
            elif form is not None and key in form.attributes:
                proto.attribute.append(
                    attribute_proto(form.attributes[key]._replace(choices=()), value)
                )
            else:
                proto.attribute.append(free_attribute(key, value))
        # In ONNX's own domains this is the way to keep a node that does not fit, as a problem.
        return add_node(b, proto, inputs, options, bodies, checked=function is not None)


def define_function(b: Emitter, function: FunctionProto) -> None:
    header = b.header
    key = function_key(function)
    if header.functions.get(key, function) != function:
        raise WorkbenchError(f"Another function is already named {quote(function.name)}.")
    for entry in function.opset_import:
        header = header.with_domain(plain_domain(entry.domain), entry.version)
    b.header = header.with_function(copy.copy(function))


def _import_domain(b: Emitter, domain: str, version: Any) -> int:
    if version is not None and (type(version) is not int or not 0 < version < 2**31):
        raise WorkbenchError(f"version is {quote(version)}, but must be 1, 2, 3, ...")
    b.header = b.header.with_domain(domain, version or 1)
    if version not in (None, b.header.opsets[domain]):
        raise WorkbenchError(
            f"this graph has version {b.header.opsets[domain]} of the domain {quote(domain)}."
        )
    return b.header.opsets[domain]


def _attributes(keywords: dict[str, Any]) -> dict[str, Any]:
    more = keywords.pop("attributes", {})
    if not isinstance(more, Mapping):
        raise WorkbenchError(f"attributes must be a dict by name, not {quote(more)}.")
    given = {**more, **keywords}
    return {checked_name(key): value for key, value in given.items() if value is not None}


def add_copy(b: Emitter, node: Node, given: Sequence[Any], changes: Mapping[str, Any]) -> Any:
    """The same op, attributes and metadata on other inputs. A change to None removes one."""
    changes = dict(changes)
    is_ours = node.domain == COMPOSITE_DOMAIN
    metadata = {entry.key: entry.value for entry in node.proto.metadata_props}
    has_mode = isinstance(changes.get("broadcast"), str) or BROADCAST_KEY in metadata
    if (is_ours and node.op_type in BUILT_IN) or has_mode:
        # Its body, or whether it needs one, follows from its inputs: so it is made afresh.
        mode = {"broadcast": metadata.pop(BROADCAST_KEY)} if BROADCAST_KEY in metadata else {}
        keywords = {"metadata": metadata, **node.attributes, **mode, **changes}
        return b.op(node.op_type)(*given, **{k: v for k, v in keywords.items() if v is not None})
    with blaming(node.op_type, given):
        if is_ours and changes:
            raise WorkbenchError("its attributes are built into its body; call the function anew.")
        options = Options.take(changes)
        form = schema_form(node.op_type, node.domain, b.header.opsets.get(node.domain, 0))
        if form is not None:
            given = sort_arguments(form, given, changes)
            if not node.bodies:
                check_input_count(b, form, given)
        inputs = input_values(b, form or ANY_OP, given)
        proto = _with_attributes(b, node, form, changes)
        keeps_info = is_opaque(node, b.header)
        outputs = [
            Output(None, declaration(value) if keeps_info else None) if value else Output("")
            for value in node.outputs
        ]
        bodies = {key: adopted(b, body) for key, body in node.bodies.items()}
        return add_node(
            b, proto, inputs, options._replace(outputs=options.outputs or outputs), bodies
        )


def _with_attributes(
    b: Emitter, node: Node, form: OpForm | None, changes: Mapping[str, Any]
) -> NodeProto:
    proto = copy.copy(node.proto)
    del proto.attribute[:], proto.output[:]
    kept = [attribute for attribute in node.proto.attribute if attribute.name not in changes]
    if node.op == "Constant":  # its entries may be held apart from the proto
        kept, changes = [], {k: v for k, v in changes.items() if v is not None} or node.attributes
    proto.attribute.extend(kept)
    given = {key: value for key, value in changes.items() if value is not None}
    if form is not None:
        proto.attribute.extend(attribute_protos(b, form, given))
    else:
        proto.attribute.extend(free_attribute(*item) for item in given.items())
    return proto
