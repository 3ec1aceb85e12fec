"""Reading a node's attributes, whichever way its opset spells them."""

from __future__ import annotations

from typing import Any

from ..support.errors import WorkbenchError
from .graph import ABSENT, Node, Value
from .header import Header
from .schemas import default_attributes, input_position


class NotConstant(WorkbenchError):
    """What was an attribute is an input here, and is computed at run time."""


def attributes_of(node: Node, header: Header) -> dict[str, Any]:
    """The attributes in force, whether they are spelt out or left to their defaults."""
    defaults = default_attributes(node.op_type, node.domain, header.opsets.get(node.domain))
    return defaults | node.attributes if node.proto.attribute else defaults


def attribute_of(node: Node, name: str, header: Header) -> Any:
    """The node's attribute or its default; or the constant input that it is at this opset."""
    if not (value := _as_input(node, name, header)):
        return attributes_of(node, header).get(name)
    if value.array is None:
        raise NotConstant(f"the input {name} of {node.label} is not a constant")
    return value.array.tolist()


def integers_of(node: Node, name: str, header: Header) -> list[int] | None:
    """Axes and the like, also where only inference knows them. None if unknown or left out."""
    value = _as_input(node, name, header)
    return value.type.ints if value else attributes_of(node, header).get(name)


def _as_input(node: Node, name: str, header: Header) -> Value:
    index = input_position(node.op_type, node.domain, header.opsets.get(node.domain), name)
    return ABSENT if index is None else node.input(index)
