"""Saving a graph in the format that a path's extension names."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from ..ir.graph import Graph
from ..ir.tensor import Tensor
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_PROTO_BYTES, MAX_TEXT_WEIGHT_BYTES
from .atomic import Fill, as_path
from .commit import commit
from .formats import BINARY, format_of_name
from .proto_stream import LARGE_BYTES, Tokens, splice
from .writer import put_inline, sizing_tensors, to_model

# Smaller tensors may be shapes or axes, which ONNX's shape inference reads only from the model.
_LEAST_EXTERNAL_BYTES = 1024
# onnxruntime maps a large tensor into memory if it starts on a page, and Windows has the largest.
_PAGE_BYTES = 1 << 16


class _Slot(NamedTuple):
    """A tensor whose data is held apart, and the proto in the model that waits for it."""

    tensor: Tensor
    proto: TensorProto


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    path = as_path(path)
    format_ = format_of_name(path.name) if path.suffix else BINARY
    if format_ is None:
        raise WorkbenchError(
            f"Cannot save a graph as {quote(path.suffix)}: use .onnx, .json, .textproto or "
            ".onnxtxt. For a picture, use wb.draw(graph).save(...)."
        )
    slots: list[_Slot] = []
    model = to_model(graph, lambda tensor, proto: slots.append(_Slot(tensor, proto)))
    slots = [slot for slot in slots if slot.tensor.stored is not None]
    if format_ == BINARY:
        remarks = _save_binary(graph, model, slots, path)
    else:
        from .text import format_text  # protobuf's text printers are slow to import

        text = format_text(_with_weights(model, slots), format_)
        remarks = commit(path, lambda _: lambda file: file.write(text))
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)  # at the caller of Graph.save


def _with_weights(model: ModelProto, slots: list[_Slot]) -> ModelProto:
    if _size(model, slots) > MAX_TEXT_WEIGHT_BYTES:
        raise WorkbenchError(
            f"The model is over {MAX_TEXT_WEIGHT_BYTES >> 20} MiB, which is the limit for a text "
            "format; save it as .onnx."
        )
    for slot in slots:
        put_inline(*slot)
    return model


def _save_binary(graph: Graph, model: ModelProto, slots: list[_Slot], path: Path) -> list[str]:
    large = [slot for slot in slots if slot.tensor.nbytes >= _LEAST_EXTERNAL_BYTES]
    if not graph.as_loaded:
        inside = sizing_tensors(graph)
        large = [slot for slot in large if slot.tensor not in inside]
    outside = []
    if graph.header.weights_apart:  # a model that nobody changed keeps each weight where it was
        outside = [slot for slot in large if slot.tensor.is_external or not graph.as_loaded]
    if _size(model, slots) - sum(slot.tensor.nbytes for slot in outside) > MAX_PROTO_BYTES:
        outside = large
    weights = _weights_file(outside) if outside else None
    tokens = _hold_large([slot for slot in slots if not slot.proto.external_data])

    def model_beside(location: str) -> Fill:
        for slot in outside:
            slot.proto.external_data[0].value = location
        return _model_file(model, tokens)

    return commit(path, model_beside, weights)


def _size(model: ModelProto, slots: list[_Slot]) -> int:
    """An upper bound on the bytes of the model with these tensors in it."""
    return len(_encode(model)) + sum(slot.tensor.nbytes + 64 for slot in slots)


def _encode(model: ModelProto) -> bytes:
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        raise WorkbenchError(
            "The model holds over 2 GiB that cannot go into a weights file, such as strings."
        ) from None


def _weights_file(slots: list[_Slot]) -> Fill:
    """Point each proto to its place in a file that has no name yet, and give what writes it."""
    offsets, end = [], 0
    for tensor, proto in slots:
        offsets.append(end + -end % (_PAGE_BYTES if tensor.nbytes >= 16 * _PAGE_BYTES else 64))
        end = offsets[-1] + tensor.nbytes
        proto.data_location = TensorProto.EXTERNAL
        place = {"location": "", "offset": offsets[-1], "length": tensor.nbytes}
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))

    def fill(file: BinaryIO) -> None:
        for slot, offset in zip(slots, offsets, strict=True):
            file.write(bytes(offset - file.tell()))
            file.write(slot.tensor.buffer() or b"")

    return fill


def _hold_large(slots: list[_Slot]) -> Tokens[Tensor]:
    """Fill each proto with its data, or with a token for that."""
    tokens: Tokens[Tensor] = Tokens()
    for tensor, proto in slots:
        if tensor.nbytes >= LARGE_BYTES:
            proto.raw_data = tokens.hold(tensor)
        else:
            put_inline(tensor, proto)
    return tokens


def _model_file(model: ModelProto, tokens: Tokens[Tensor]) -> Fill:
    pieces = splice(_encode(model), tokens, lambda tensor: tensor.nbytes)
    return lambda file: file.writelines(
        piece if isinstance(piece, bytes) else piece.buffer() or b"" for piece in pieces
    )
