"""How a node was built, where its op cannot say: kept in its metadata, to survive saving."""

from __future__ import annotations

import json
from typing import Any

from onnx import NodeProto

BROADCAST_KEY = "workbench.broadcast"
ITERATION_KEY = "workbench.iteration"


def _mark(proto: NodeProto, key: str) -> str | None:
    return next((entry.value for entry in proto.metadata_props if entry.key == key), None)


def broadcast_mode(proto: NodeProto) -> str:
    return _mark(proto, BROADCAST_KEY) or "numpy"


def iteration(proto: NodeProto) -> dict[str, Any] | None:
    try:
        described = json.loads(_mark(proto, ITERATION_KEY) or "null")
    except (ValueError, RecursionError):  # another tool edited it
        return None
    return described if isinstance(described, dict) else None
