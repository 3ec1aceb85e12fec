"""Node attributes, between protos and Python values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from ..support.errors import WorkbenchError, quote
from .tensor import SparseTensor, Tensor
from .types import type_from_proto


def _text(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


_DECODERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda a: a.i,
    AttributeProto.FLOAT: lambda a: a.f,
    AttributeProto.STRING: lambda a: _text(a.s),
    AttributeProto.INTS: lambda a: list(a.ints),
    AttributeProto.FLOATS: lambda a: list(a.floats),
    AttributeProto.STRINGS: lambda a: [_text(s) for s in a.strings],
    AttributeProto.TENSOR: lambda a: Tensor(a.t).array(),
    AttributeProto.TENSORS: lambda a: [Tensor(t).array() for t in a.tensors],
    AttributeProto.SPARSE_TENSOR: lambda a: SparseTensor(a.sparse_tensor).array(),
    AttributeProto.TYPE_PROTO: lambda a: type_from_proto(a.tp),
}


_KINDS_BY_FIELD = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
    "tensors": AttributeProto.TENSORS,
    "graphs": AttributeProto.GRAPHS,
}


def held_kind(attribute: AttributeProto) -> AttributeProto.AttributeType:
    """The kind of an attribute that does not state it. One that holds nothing is an empty list."""
    kinds = (_KINDS_BY_FIELD.get(field.name) for field, _ in attribute.ListFields())
    return next(filter(None, kinds), AttributeProto.INTS)


def decode_attribute(attribute: AttributeProto) -> Any:
    """A number, string, array or list of them; None for a kind that has no such form."""
    decode = _DECODERS.get(attribute.type)
    return decode(attribute) if decode else None


def encode_attribute(name: str, value: Any, kind: int | None = None) -> AttributeProto:
    """`kind` is the AttributeProto type that the op wants; without it, the value decides."""
    if kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray)):
        if not isinstance(value, onnx.TensorProto):
            value = Tensor.from_array(np.asarray(value)).to_proto()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if kind == AttributeProto.FLOAT and isinstance(value, int):
        value = float(value)
    if kind is None and isinstance(value, list | tuple) and not value:
        kind = AttributeProto.INTS
    try:
        return onnx.helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError):
        wanted = AttributeProto.AttributeType.Name(kind).lower() if kind else "an attribute"
        raise WorkbenchError(
            f"attribute {quote(name)} is {quote(value)}, which cannot be stored as {wanted}"
        ) from None
