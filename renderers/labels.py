"""The short texts on a card: shapes, weights, attributes and names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from onnx import AttributeProto, TensorProto
from onnx.defs import OpSchema

from ..engine.ir.attributes import decode_attribute
from ..engine.ir.graph import Node, Value
from ..engine.ir.header import Header
from ..engine.ir.metadata import broadcast_mode, iteration
from ..engine.ir.schemas import default_attributes
from ..engine.ir.types import Type, element_name
from ..engine.support.errors import WorkbenchError, listed, printable
from ..engine.support.numbers import number_text
from .sizes import Sizes

_ENTRIES_SHOWN = 6
_WHOLE = 2000  # characters
_VARIADIC = OpSchema.FormalParameterOption.Variadic
_TENSOR_KINDS = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR, AttributeProto.TENSORS)
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_NEUTRAL_ENTRY = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_MADE_UP_WEIGHT = re.compile(r"(init_input|const|constant|val)?[_\d]*|.*(::|_output_).*", re.I)


def type_label(type_: Type, gap: str = " ", whole: bool = False, sizes: Sizes | None = None) -> str:
    """'‹N × 3 × 8›', with the dtype before it unless that is float32.

    With `sizes`, long names are letters. Otherwise they are cut short, unless it is to be `whole`.
    """
    if type_.container or not type_.is_known:
        return printable(str(type_), _WHOLE if whole else 40)
    dtype = "" if type_.element == TensorProto.FLOAT else f"{element_name(type_.element)} "
    if not type_.dims:
        return dtype + ("any shape" if type_.dims is None else "scalar")
    texts = list(map((sizes or Sizes(has_letters=False)).text, type_.dims))
    limit = _WHOLE if whole or sizes else 16 if sum(map(len, texts)) <= 34 else 11
    shape = f"{gap}×{gap}".join(s if len(s) <= limit else f"{s[: limit - 1]}…" for s in texts)
    return f"{dtype}‹{printable(shape, _WHOLE if whole else 60)}›"


def weight_label(value: Value) -> str:
    """The entries of a tiny weight; of any other, its shape. Nothing large is decoded."""
    tensor = value.tensor or value.default
    if tensor is not None and tensor.size <= _ENTRIES_SHOWN and len(tensor.shape) < 2:
        try:
            return attribute_label(tensor.array(keep=False).tolist())
        except WorkbenchError:  # its weights file is missing
            pass
    return type_label(value.type, gap="")


def weight_name(value: Value) -> str:
    """The end of a weight's name, if it is short and a person chose it."""
    name = re.sub(r"/\d+$", "", _leaf(value.name))  # "w/1" is the second "w"
    return "" if len(name) > 14 or _MADE_UP_WEIGHT.fullmatch(name) else printable(name)


def node_name(node: Node) -> str:
    """The end of a node's name, unless a program made it up from the op."""
    name = _leaf(node.name)
    stem = name.rstrip("0123456789").rstrip("_/")
    is_made_up = stem.lower() == node.op_type.lower() or name.startswith("node_")
    return "" if is_made_up else printable(name, 24)


def value_name(value: Value, limit: int = 28) -> str:
    """A value's name; the end of it, when it is long."""
    name = value.name.removesuffix("_output_0") if "/" in value.name else value.name
    return printable(name if len(name) <= limit else f"…{name[1 - limit :]}", 2 * limit)


def _leaf(name: str) -> str:
    parts = name.rsplit("/", 2)
    return "/".join(parts[-2:]) if parts[-1].isdigit() else parts[-1]


def slot_name(node: Node, index: int, header: Header, outputs: bool = False) -> str:
    """What the op's definition calls this input or output."""
    if schema := header.schema(node.op_type, node.domain):
        slots = schema.outputs if outputs else schema.inputs
        if index < len(slots) and slots[index].option != _VARIADIC:
            return str(slots[index].name)
    elif function := header.functions.get(node.function_key):
        names = function.output if outputs else function.input
        if index < len(names):
            return printable(names[index], 16)
    return f"{'output' if outputs else 'input'} {index}"


def attribute_labels(node: Node, header: Header) -> Iterator[tuple[str, str]]:
    """The attributes worth a line: those that don't say what would hold without them."""
    defaults = default_attributes(node.op_type, node.domain, header.opsets.get(node.domain))
    yield from _how_it_was_built(node)
    for attribute in node.proto.attribute:
        name = attribute.name
        if attribute.type in _TENSOR_KINDS:
            yield printable(name, 20), _tensor_attribute_label(attribute)
            continue
        value = decode_attribute(attribute)
        if value is None or value == defaults.get(name) or _goes_without_saying(node, name, value):
            continue
        is_dtype = name in _DTYPE_ATTRIBUTES and isinstance(value, int)
        yield printable(name, 20), element_name(value) if is_dtype else attribute_label(value)


def _how_it_was_built(node: Node) -> Iterator[tuple[str, str]]:
    if (mode := broadcast_mode(node.proto)) != "numpy" and "broadcast" not in node.attributes:
        yield "broadcast", printable(mode, 20)
    for side, parts in (iteration(node.proto) or {}).items():
        if side in ("inputs", "outputs") and isinstance(parts, list):
            kinds = [str(part.get("kind")) for part in parts if isinstance(part, dict)]
            yield side, printable(listed(kinds, 4), 48)


def _goes_without_saying(node: Node, name: str, value: Any) -> bool:
    if name == "kernel_shape":
        return node.input(1).is_constant  # the weight's row shows it
    return isinstance(value, list) and set(value) == {_NEUTRAL_ENTRY.get(name)}


def _tensor_attribute_label(attribute: AttributeProto) -> str:
    if attribute.type != AttributeProto.TENSOR:
        return "tensor"
    tensor = attribute.t
    if all(size == 1 for size in tensor.dims) and not tensor.external_data:
        try:
            return attribute_label(decode_attribute(attribute).item())
        except WorkbenchError:
            pass
    return type_label(Type(tensor.data_type, tuple(tensor.dims)), gap="")


def attribute_label(value: Any) -> str:
    if isinstance(value, list):
        return printable(f"[{listed(map(attribute_label, value), 8)}]", 36)
    if isinstance(value, float):
        return number_text(value, 5)
    if isinstance(value, int) and abs(value) >= 2**63 - 2:  # how Slice says "to the end"
        return "max" if value > 0 else "min"
    return printable(str(value), 28)
