"""ONNX's op definitions, looked up once."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from .attributes import decode_attribute

NEWEST_OPSET = onnx.defs.onnx_opset_version()
ML_DOMAIN = "ai.onnx.ml"
COMPOSITE_DOMAIN = "workbench"


def plain_domain(domain: str) -> str:
    """The standard domain has two spellings; we use the empty one."""
    return "" if domain == "ai.onnx" else domain


@lru_cache(maxsize=8192)
def find_schema(op_type: str, domain: str, version: int | None) -> OpSchema | None:
    """The definition in force at this opset, or None for an op that ONNX does not define."""
    if version is None or not 0 < version < 2**31:
        return None
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def first_opsets(domain: str = "") -> dict[str, int]:
    """Each op of a domain, with the opset that introduced it."""
    first: dict[str, int] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == domain:
            first[schema.name] = min(schema.since_version, first.get(schema.name, 1 << 30))
    return first


@lru_cache(maxsize=8192)
def default_attributes(op_type: str, domain: str, version: int | None) -> dict[str, Any]:
    """The attribute values that hold where a node gives none."""
    schema = find_schema(op_type, domain, version)
    attributes = schema.attributes.items() if schema else ()
    return {
        name: decode_attribute(a.default_value) for name, a in attributes if a.default_value.type
    }


@lru_cache(maxsize=8192)
def input_position(op_type: str, domain: str, version: int | None, name: str) -> int | None:
    """Which input has this name. Many an attribute, such as `axes`, became one in a later opset."""
    schema = find_schema(op_type, domain, version)
    names = [formal.name for formal in schema.inputs] if schema else []
    return names.index(name) if name in names else None
