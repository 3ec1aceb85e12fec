"""What a model lost on its way through a text format."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import ModelProto, TensorProto

from ..ir.tensor import Tensor
from ..support.errors import quote

# A model computes the same without these.
_REMARKS = {
    "doc_string": "the doc string",
    "metadata_props": "the metadata",
    "denotation": "a denotation",
    "quantization_annotation": "the quantization annotations",
    "training_info": "the training information",
    "configuration": "the device configurations",
    "device_configurations": "the device configurations",
}
_KINDS = {"ValueInfo": "value", "Node": "node", "Graph": "graph", "Tensor": "tensor"}
_KINDS |= {"Attribute": "attribute", "Function": "function"}
_NAMED_PLACES = 2


class Loss(NamedTuple):
    what: str
    where: str
    is_grave: bool = False  # the model may compute something else now


def find_losses(before: ModelProto, after: ModelProto) -> list[Loss]:
    if before.SerializeToString() == after.SerializeToString():
        return []
    return list(_compare(before, after, "the model"))


def describe(losses: Sequence[Loss]) -> str:
    """Each kind of loss with its first few places."""
    places: dict[str, list[str]] = {}
    for loss in dict.fromkeys(losses):
        places.setdefault(loss.what, []).append(loss.where)
    return ", nor ".join(f"{what} of {_some(wheres)}" for what, wheres in places.items())


def _some(places: list[str]) -> str:
    more = len(places) - _NAMED_PLACES
    if more <= 0:
        return " and ".join(places)
    return f"{', '.join(places[:_NAMED_PLACES])} and {more:,} more"


def _compare(before: Any, after: Any, outer: str) -> Iterator[Loss]:
    if before.SerializeToString() == after.SerializeToString():
        return
    where = _place(before) or outer
    if len(UnknownFieldSet(before)):
        yield Loss("the unknown fields", where)
    fields = dict.fromkeys(f for message in (before, after) for f, _ in message.ListFields())
    is_tensor = isinstance(before, TensorProto)
    if is_tensor:
        yield from _compare_entries(before, after, where)
    for field in fields:
        name = field.name
        old, new = getattr(before, name), getattr(after, name)
        if name in _REMARKS or (is_tensor and name == "name"):
            if old != new:
                yield Loss(_REMARKS.get(name, "the name"), where)
        elif is_tensor and name.endswith("_data"):
            continue
        elif len(olds := _items(old)) != len(news := _items(new)):
            yield Loss(f"the field {name}", where, is_grave=True)
        elif name == "shape" and before.HasField(name) != after.HasField(name):
            yield Loss("the rank", where, is_grave=True)
        else:
            for pair in zip(olds, news, strict=True):
                yield from _compare_field(name, *pair, where=where)


def _items(content: Any) -> Sequence[Any]:
    """What a field holds, repeated or not. Each protobuf has its own way to ask which it is."""
    return [content] if isinstance(content, Message | str | bytes | int | float) else content


def _compare_field(name: str, old: Any, new: Any, where: str) -> Iterator[Loss]:
    if isinstance(old, Message):
        yield from _compare(old, new, where)
    elif isinstance(old, float) and np.float64(old).tobytes() != np.float64(new).tobytes():
        yield _changed_numbers(math.isnan(old) and math.isnan(new), where)
    elif not isinstance(old, float) and old != new:
        yield Loss(f"the field {name}", where, is_grave=True)


def _compare_entries(before: TensorProto, after: TensorProto, where: str) -> Iterator[Loss]:
    """The same entries may be raw data on one side and listed on the other."""
    if before.data_type == TensorProto.STRING:
        if before.string_data != after.string_data:
            yield Loss("the strings", where, is_grave=True)
        return
    old, new = (Tensor(proto).array().ravel() for proto in (before, after))
    if old.tobytes() != new.tobytes():
        yield _changed_numbers(np.array_equal(old, new, equal_nan=True), where)


def _changed_numbers(only_nans: bool, where: str) -> Loss:
    return Loss("the bits inside a NaN" if only_nans else "the numbers", where, not only_nans)


def _place(message: Any) -> str | None:
    kind = _KINDS.get(message.DESCRIPTOR.name.removesuffix("Proto"))
    name = getattr(message, "name", "") or (kind == "node" and next(iter(message.output), ""))
    return f"{kind} {quote(name)}" if kind and name else None
