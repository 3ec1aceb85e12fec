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

# The ops that onnxruntime registers in the standard domain, each with the opset at which it drops
# them or ONNX's op of that name takes over.
RUNTIME_OPS = {
    **dict.fromkeys(("Affine", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill"), 10),
    **dict.fromkeys(("ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"), 10),
    "LayerNormalization": 17,
    "MeanVarianceNormalization": 9,
    "ThresholdedRelu": 10,
    **dict.fromkeys(("MemcpyFromHost", "MemcpyToHost", "SimplifiedLayerNormalization"), 2**31),
    **dict.fromkeys(("DisentangledAttention_TRT", "EfficientNMS_TRT"), 2**31),
    **dict.fromkeys(("MultilevelCropAndResize_TRT", "PyramidROIAlign_TRT"), 2**31),
}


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


def is_runtime_op(op: str, opset: int) -> bool:
    """Whether onnxruntime has this op of the standard domain at an opset where ONNX does not."""
    return 0 < opset < RUNTIME_OPS.get(op, 0)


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
