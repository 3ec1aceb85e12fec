"""Notes on nodes, which are saved with them and mean nothing to a runtime."""

from __future__ import annotations

import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx import NodeProto

from ..ir.attributes import write_annotations
from ..ir.graph import Node
from ..support.errors import WorkbenchError, quote, suggest
from .declarations import checked_name, in_python


def checked_annotations(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise WorkbenchError(f"annotations must be a dict by name, not {quote(given)}.")
    return {checked_name(name): _checked(name, value) for name, value in given.items()}


def _checked(name: str, given: Any) -> Any:
    plain = in_python(given)
    is_list = isinstance(plain, list | tuple)
    entries = list(map(in_python, plain if is_list else [plain]))
    kinds = set(map(type, entries))
    if not name or len(kinds) > 1 or not kinds <= {int, float, str}:
        raise WorkbenchError(
            f"Annotation {quote(name)} is {quote(given)}, but an annotation has a name and is an "
            "int, a float, a string, or a list of one of them."
        )
    return entries if is_list else plain


def _type_text(value: Any) -> str:
    inner = f"[{_type_text(value[0])}]" if isinstance(value, list) and value else ""
    return type(value).__name__ + inner


def _is_of(value: Any, wanted: Any) -> bool:
    entry_types = typing.get_args(wanted)
    if type(value) is not (typing.get_origin(wanted) or wanted):
        return False
    return not entry_types or all(type(entry) in entry_types for entry in value)


class Annotating(ABC):
    """A builder's methods for annotations. `node` is a node, its name, or a value that it makes."""

    @abstractmethod
    def node(self, node: Any) -> Node: ...

    @abstractmethod
    def _update(self, node: Node, reason: str) -> None:
        """Put this record in the place of the node with its id."""

    def annotate(self, node: Any, name: Any = None, value: Any = None, /, **more: Any) -> None:
        """Add annotations: each an int, a float, a string, or a list of one of them.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]), device=1)
        >>> b.annotate(y, "cost", 0.5)
        >>> b.annotations(y)
        {'device': 1, 'cost': 0.5}
        """
        found = self.node(node)
        if name is not None:
            more = {**(name if isinstance(name, Mapping) else {checked_name(name): value}), **more}
        added = checked_annotations(more)
        for key in added.keys() & found.annotations.keys():
            raise WorkbenchError(
                f"{found.label} already has the annotation {quote(key)}; remove it first."
            )
        self._set_annotations(found, found.annotations | added)

    def annotation(self, node: Any, name: str, type: Any = None) -> Any:
        """One annotation. With `type` (int, float, str, list[int], ...), another is an error."""
        found = self.node(node)
        annotations = found.annotations
        if checked_name(name) not in annotations:
            hint = suggest(str(name), annotations)
            raise WorkbenchError(f"{found.label} has no annotation {quote(name)}.{hint}")
        if type is not None and not _is_of(annotations[name], type):
            wanted = type if typing.get_args(type) else getattr(type, "__name__", repr(type))
            raise WorkbenchError(
                f"Annotation {quote(name)} of {found.label} is of type "
                f"{_type_text(annotations[name])}, not {wanted}."
            )
        return annotations[name]

    def annotations(self, node: Any) -> dict[str, Any]:
        """All of a node's annotations, by name."""
        return self.node(node).annotations

    def has_annotation(self, node: Any, name: str) -> bool:
        """Whether the node has an annotation of this name."""
        return checked_name(name) in self.annotations(node)

    def remove_annotation(self, node: Any, name: str) -> None:
        """Remove an annotation. It is an error if there is none of this name."""
        self.annotation(node, name)
        found = self.node(node)
        self._set_annotations(found, {k: v for k, v in found.annotations.items() if k != name})

    def _set_annotations(self, node: Node, annotations: Mapping[str, Any]) -> None:
        proto = NodeProto()
        proto.CopyFrom(node.proto)
        write_annotations(proto, annotations)
        self._update(replace(node, proto=proto), f"annotate {node.label}")
