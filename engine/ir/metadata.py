"""What we keep in metadata, to survive saving: annotations, and how a node or weight was built."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto, NodeProto, ValueInfoProto

# Annotations are node metadata under this prefix, as JSON, so that each keeps its type.
ANNOTATION_PREFIX = "workbench.annotation."
BROADCAST_KEY = "workbench.broadcast"
ITERATION_KEY = "workbench.iteration"
SCALARS_KEY = "workbench.scalars"


def read_entry(proto: NodeProto | ModelProto | ValueInfoProto, key: str) -> str | None:
    return next((entry.value for entry in proto.metadata_props if entry.key == key), None)


def has_own_metadata(proto: NodeProto) -> bool:
    return any(entry.key.startswith("workbench.") for entry in proto.metadata_props)


def broadcast_mode(proto: NodeProto) -> str:
    return read_entry(proto, BROADCAST_KEY) or "numpy"


def iteration(proto: NodeProto) -> dict[str, Any] | None:
    try:
        described = json.loads(read_entry(proto, ITERATION_KEY) or "null")
    except (ValueError, RecursionError):  # another tool edited it
        return None
    return described if isinstance(described, dict) else None


def read_learnable_scalars(model: ModelProto | None) -> set[str]:
    """The names of the scalar weights that a builder added to another tool's model."""
    try:
        names = json.loads((model and read_entry(model, SCALARS_KEY)) or "[]")
    except (ValueError, RecursionError):  # another tool edited it
        return set()
    return set(map(str, names)) if isinstance(names, list) else set()


def write_learnable_scalars(model: ModelProto, names: Sequence[str]) -> None:
    for index in reversed(range(len(model.metadata_props))):
        if model.metadata_props[index].key == SCALARS_KEY:
            del model.metadata_props[index]
    if names:
        model.metadata_props.add(key=SCALARS_KEY, value=json.dumps(names))


def read_annotations(proto: NodeProto) -> dict[str, Any]:
    found = {}
    for entry in proto.metadata_props:
        if entry.key.startswith(ANNOTATION_PREFIX):
            try:
                value = json.loads(entry.value)
            except (ValueError, RecursionError):  # another tool edited it: show it as it is
                value = entry.value
            found[entry.key.removeprefix(ANNOTATION_PREFIX)] = value
    return found


def write_annotations(proto: NodeProto, annotations: Mapping[str, Any]) -> None:
    """Make these the annotations of `proto`, leaving its other metadata alone."""
    for index in reversed(range(len(proto.metadata_props))):
        if proto.metadata_props[index].key.startswith(ANNOTATION_PREFIX):
            del proto.metadata_props[index]
    for name, value in annotations.items():
        proto.metadata_props.add(key=ANNOTATION_PREFIX + name, value=json.dumps(value))
