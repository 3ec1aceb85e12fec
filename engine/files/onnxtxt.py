"""ONNX's text syntax, read by ONNX's parser and written here.

onnx.printer writes text that the parser refuses or reads as something else: "..." for 4-bit and
complex tensors, nothing for a function's default attributes, and names that pass for keywords.

The syntax has no place for a node's metadata, where annotations are, nor for a subgraph's name
unless it is an identifier. Those travel as *notes* in the model's metadata, which it does hold.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from ..ir.tensor import Tensor
from ..ir.types import DTYPES, Array
from ..support.errors import quote
from ..support.limits import too_deep
from .validation import LISTED_AS_BYTES

_NOTE_PREFIX = "workbench.node:"
_NUMBERS_PER_PIECE = 1 << 14
_INDENT = "   "
_MODEL_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
_ELEMENTS = {code: name.lower() for name, code in TensorProto.DataType.items()}
_KEYWORDS = {*_ELEMENTS.values(), "seq", "map", "optional", "sparse_tensor", "opaque"}
_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|#[^\n]*|[(){}]', re.S)  # and what may hide them
_DEEPEST = 100  # protobuf reads no more levels than this
_is_word = re.compile(r"(?!(?i:inf|infinity|nan)(_|$))[A-Za-z_]\w*", re.ASCII).fullmatch


class Unprintable(Exception):
    """Names what the syntax has no way to write."""


def parse(text: str) -> ModelProto:
    if "\0" in text:  # the parser would take it for the end
        raise ValueError("it holds a NUL character")
    _check_depth(text)
    model = onnx.parser.parse_model(text)
    _apply_notes(model)
    return model


def _check_depth(text: str) -> None:
    """An older parser recurses until it overflows the stack."""
    depth = 0
    for token in _BRACKETS.finditer(text):
        depth += (token[0] in "({") - (token[0] in ")}")
        if depth > _DEEPEST:
            raise too_deep()


def to_text(model: ModelProto) -> str:
    header = [f"ir_version: {model.ir_version}", _opsets(model.opset_import)]
    header += [f"{f}: {_literal(getattr(model, f))}" for f in _MODEL_FIELDS if model.HasField(f)]
    entries = [*((entry.key, entry.value) for entry in model.metadata_props), *_notes(model)]
    if entries:
        lines = (f"{_literal(key)}: {_literal(value)}" for key, value in entries)
        header.append(f"metadata_props: {_block('[]', lines, _INDENT)}")
    graph = _graph(model.graph, _name(model.graph.name), "")
    return "\n".join([_block("<>", header, ""), graph, *map(_function, model.functions), ""])


def _block(brackets: str, items: Iterable[str], indent: str) -> str:
    lines = ",\n".join(f"{indent}{_INDENT}{item}" for item in items)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}"


def _opsets(imports: Iterable[OperatorSetIdProto]) -> str:
    return f"opset_import: [{', '.join(f'{_literal(i.domain)}: {i.version}' for i in imports)}]"


def _graph(graph: GraphProto, name: str, indent: str) -> str:
    if graph.sparse_initializer:
        raise Unprintable(f"the sparse tensor {quote(graph.sparse_initializer[0].values.name)}")
    inputs, outputs = (", ".join(map(_info, infos)) for infos in (graph.input, graph.output))
    weights = (_tensor(tensor, f"{_name(tensor.name)} = ") for tensor in graph.initializer)
    declared = [*weights, *map(_info, graph.value_info)]
    return f"{name} ({inputs}) => ({outputs}) {_body(declared, graph.node, indent)}"


def _function(function: FunctionProto) -> str:
    header = [f"domain: {_literal(function.domain)}", _opsets(function.opset_import)]
    for field in ("overload", "doc_string"):
        if text := getattr(function, field):
            header.append(f"{field}: {_literal(text)}")
    defaults = (_attribute(default, _INDENT) for default in function.attribute_proto)
    attributes = _angled([*map(_name, function.attribute), *defaults])
    signature = f"{attributes} ({_names(function.input)}) => ({_names(function.output)})"
    body = _body(list(map(_info, function.value_info)), function.node, "")
    return f"\n{_block('<>', header, '')}\n{_name(function.name)}{signature} {body}"


def _body(declared: list[str], nodes: Iterable[NodeProto], indent: str) -> str:
    inner = indent + _INDENT
    lines = "".join(f"{inner}{_node(node, inner)}\n" for node in nodes)
    return f"{_block('<>', declared, indent) + ' ' if declared else ''}{{\n{lines}{indent}}}"


def _node(node: NodeProto, indent: str) -> str:
    name = f"[{_name(node.name)}] " if node.name else ""
    domain = [_name(part) for part in node.domain.split(".")] if node.domain else []
    op = ".".join([*domain, _name(node.op_type)])
    overload = f":{_name(node.overload)}" if node.overload else ""
    attributes = _angled([_attribute(attribute, indent) for attribute in node.attribute])
    parts = [f" ({_names(node.input)})", attributes]
    if not any(attribute.HasField("g") for attribute in node.attribute):
        parts.reverse()
    return f"{name}{_names(node.output)} = {op}{overload}{''.join(parts)}"


def _angled(items: Sequence[str]) -> str:
    return f" <{', '.join(items)}>" if items else ""


def _attribute(attribute: AttributeProto, indent: str) -> str:
    kind = AttributeProto.AttributeType.Name(attribute.type).lower()
    head = _name(attribute.name) + (f": {kind}" if attribute.type else "")
    if attribute.ref_attr_name:
        return f"{head} = @{_name(attribute.ref_attr_name)}"
    match kind:
        case "int" | "string":
            value = _literal(attribute.i if kind == "int" else attribute.s)
        case "ints" | "strings":
            value = f"[{', '.join(map(_literal, getattr(attribute, kind)))}]"
        case "float":
            value = _numbers(np.array([attribute.f], np.float32))
        case "floats":
            value = f"[{_numbers(np.array(attribute.floats, np.float32))}]"
        case "tensor":
            name = attribute.t.name
            value = _tensor(attribute.t, f"{name} = " if _is_plain(name) else "")
        case "graph":
            name = attribute.g.name
            value = _graph(attribute.g, name if _is_plain(name) else "body", indent)
        case "type_proto":
            value = _type(attribute.tp)
        case _:
            raise Unprintable(f"the {kind.replace('_', ' ')} in attribute {quote(attribute.name)}")
    return f"{head} = {value}"


def _tensor(proto: TensorProto, name: str) -> str:
    shape = f"[{','.join(map(str, proto.dims))}]" if proto.dims else ""
    if proto.data_type == TensorProto.STRING:
        entries = ", ".join(map(_literal, proto.string_data))
    else:
        entries = _numbers(_listed(proto))
    return f"{_ELEMENTS[proto.data_type]}{shape} {name}{{{entries}}}"


def _listed(proto: TensorProto) -> Array:
    """The numbers that the parser wants: for the small floats, their bit patterns."""
    array = Tensor(proto).array().ravel()
    if proto.data_type in LISTED_AS_BYTES:
        return np.frombuffer(onnx.numpy_helper.from_array(array).raw_data, np.uint8)
    if array.dtype.kind == "c":
        return array.view(array.real.dtype)
    if array.dtype.kind in "iu" or array.dtype in (np.float32, np.float64):
        return array
    return array.view(f"u{DTYPES[proto.data_type].itemsize}")


def _numbers(array: Array) -> str:
    """Each in the fewest digits that read back as the same number."""
    if len(array) > _NUMBERS_PER_PIECE:  # a str for each number at once would take gigabytes
        starts = range(0, len(array), _NUMBERS_PER_PIECE)
        return ", ".join(_numbers(array[at : at + _NUMBERS_PER_PIECE]) for at in starts)
    if array.dtype.kind != "f":
        return ", ".join(map(str, array.tolist()))
    with np.printoptions(legacy=False):
        texts = list(map(str, array))
    for index in np.flatnonzero(np.isnan(array) & np.signbit(array)):
        texts[index] = "-nan"
    return ", ".join(texts)


def _info(info: ValueInfoProto) -> str:
    return f"{_type(info.type)} {_name(info.name)}".lstrip()


def _type(type_: TypeProto) -> str:
    kind = type_.WhichOneof("value")
    if kind is None:
        return ""
    inner = getattr(type_, kind)
    match kind:
        case "sequence_type":
            return f"seq({_type(inner.elem_type)})"
        case "optional_type":
            return f"optional({_type(inner.elem_type)})"
        case "map_type":
            return f"map({_ELEMENTS.get(inner.key_type, 'undefined')}, {_type(inner.value_type)})"
        case "opaque_type":
            return f"opaque({_literal(inner.domain)}, {_literal(inner.name)})"
    sizes = ",".join(map(_size, inner.shape.dim))
    is_scalar = inner.HasField("shape") and not sizes  # empty brackets say "of any rank"
    text = _ELEMENTS.get(inner.elem_type, "undefined") + ("" if is_scalar else f"[{sizes}]")
    return text if kind == "tensor_type" else f"sparse_tensor({text})"


def _size(dim: onnx.TensorShapeProto.Dimension) -> str:
    if dim.HasField("dim_value"):
        return str(dim.dim_value)
    return _name(dim.dim_param) if dim.HasField("dim_param") else "?"


def _is_plain(name: str) -> bool:
    return bool(_is_word(name)) and name not in _KEYWORDS


def _name(name: str) -> str:
    return name if _is_plain(name) else _literal(name)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_name, names))


def _literal(value: int | str | bytes) -> str:
    if isinstance(value, int):
        return str(value)
    try:
        text = value if isinstance(value, str) else value.decode()
    except UnicodeDecodeError:
        raise Unprintable(f"the bytes {quote(repr(value)[2:-1])}, which are not text") from None
    if "\0" in text:
        raise Unprintable(f"the NUL character in {quote(text)}")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _keyed_nodes(model: ModelProto) -> Iterator[tuple[str, NodeProto]]:
    """Each node under the key of its note. Keys go by output, to outlive edits of the text."""
    seen: Counter[str] = Counter()
    lists = [model.graph.node, *(function.node for function in model.functions)]
    for nodes in lists:  # it grows as bodies are found
        for node in nodes:
            output = next(iter(node.output), "")
            seen[output] += 1
            yield f"{_NOTE_PREFIX}{output}:{seen[output]}", node
            lists += [attribute.g.node for attribute in node.attribute if attribute.HasField("g")]


def _notes(model: ModelProto) -> Iterator[tuple[str, str]]:
    for key, node in _keyed_nodes(model):
        bodies = {a.name: a.g.name for a in node.attribute if a.HasField("g")}
        note = {
            "metadata": {entry.key: entry.value for entry in node.metadata_props},
            "bodies": {
                attribute: name for attribute, name in bodies.items() if not _is_plain(name)
            },
        }
        if any(note.values()):
            yield key, json.dumps({part: found for part, found in note.items() if found})


def _apply_notes(model: ModelProto) -> None:
    """Move each note to its node. One whose node is gone stays in the model's metadata."""
    places = {
        e.key: i for i, e in enumerate(model.metadata_props) if e.key.startswith(_NOTE_PREFIX)
    }
    noted = (
        [(places[key], node) for key, node in _keyed_nodes(model) if key in places]
        if places
        else []
    )
    for index, node in sorted(noted, key=lambda pair: -pair[0]):
        note: dict[str, Any] = json.loads(model.metadata_props.pop(index).value)
        for key, value in note.get("metadata", {}).items():
            node.metadata_props.add(key=key, value=value)
        for attribute in node.attribute:
            if attribute.name in note.get("bodies", {}):
                attribute.g.name = note["bodies"][attribute.name]
