"""Notes on nodes, which are saved with them and mean nothing to a runtime."""

from __future__ import annotations

import copy
import typing
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..ir.graph import Node
from ..ir.metadata import write_annotations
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


def added_annotations(node: Node, name: Any, value: Any, more: dict[str, Any]) -> dict[str, Any]:
    """Those given as a name and a value, a dict or keywords. The node must not have them yet."""
    if name is not None:
        more = {**(name if isinstance(name, Mapping) else {checked_name(name): value}), **more}
    added = checked_annotations(more)
    for key in added.keys() & node.annotations.keys():
        raise WorkbenchError(
            f"{node.label} already has the annotation {quote(key)}; remove it first."
        )
    return added


def read_annotation(node: Node, name: str, type_: Any) -> Any:
    annotations = node.annotations
    if checked_name(name) not in annotations:
        hint = suggest(name, annotations)
        raise WorkbenchError(f"{node.label} has no annotation {quote(name)}.{hint}")
    if type_ is not None and not _is_of(annotations[name], type_):
        wanted = type_ if typing.get_args(type_) else getattr(type_, "__name__", repr(type_))
        raise WorkbenchError(
            f"Annotation {quote(name)} of {node.label} is of type "
            f"{_type_text(annotations[name])}, not {wanted}."
        )
    return annotations[name]


def with_annotations(node: Node, annotations: Mapping[str, Any]) -> Node:
    proto = copy.copy(node.proto)
    write_annotations(proto, annotations)
    return replace(node, proto=proto)
