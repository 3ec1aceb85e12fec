"""Saving a graph in the format that a path's extension names."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from ..ir.graph import Graph
from ..ir.tensor import Tensor
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_PROTO_BYTES, MAX_TEXT_WEIGHT_BYTES
from .atomic import Fill, as_path, replace_files, write_atomically
from .external_data import keep_readable
from .formats import BINARY, format_of_name
from .proto_stream import LARGE_BYTES, Tokens, splice
from .writer import put_inline, to_model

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
        return _save_binary(graph, model, slots, path)
    from .text import format_text  # protobuf's text printers are slow to import

    if _size(model, slots) > MAX_TEXT_WEIGHT_BYTES:
        raise WorkbenchError(
            f"The model is over {MAX_TEXT_WEIGHT_BYTES >> 20} MiB, which is the limit for a text "
            "format; save it as .onnx."
        )
    for slot in slots:
        put_inline(*slot)
    return write_atomically(path, format_text(model, format_))


def _save_binary(graph: Graph, model: ModelProto, slots: list[_Slot], path: Path) -> None:
    large = [slot for slot in slots if slot.tensor.nbytes >= _LEAST_EXTERNAL_BYTES]
    outside = []
    if graph.header.weights_apart:  # a model that nobody changed keeps each weight where it was
        outside = [slot for slot in large if slot.tensor.is_external or not graph.as_loaded]
    if _size(model, slots) - sum(slot.tensor.nbytes for slot in outside) > MAX_PROTO_BYTES:
        outside = large
    fills: dict[Path, Fill] = {}
    if outside:
        real = Path(os.path.realpath(path)) if path.is_symlink() else path
        data_path = real.with_name(f"{real.name}.data")
        if data_path.resolve().parent != real.parent.resolve():
            raise WorkbenchError(
                f"Cannot write the weights to {quote(data_path)}: it is a link that leads outside "
                "the model's folder."
            )
        fills[data_path] = _weights_file(outside, data_path.name)
        keep_readable(data_path)
    fills[path] = _model_file(model, [slot for slot in slots if not slot.proto.external_data])
    replace_files(fills)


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


def _weights_file(slots: list[_Slot], location: str) -> Fill:
    """Point each proto to its place in the file, and give what writes that file."""
    offsets, end = [], 0
    for tensor, proto in slots:
        offsets.append(end + -end % (_PAGE_BYTES if tensor.nbytes >= 16 * _PAGE_BYTES else 64))
        end = offsets[-1] + tensor.nbytes
        proto.data_location = TensorProto.EXTERNAL
        place = {"location": location, "offset": offsets[-1], "length": tensor.nbytes}
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))

    def fill(file: BinaryIO) -> None:
        for slot, offset in zip(slots, offsets, strict=True):
            file.write(bytes(offset - file.tell()))
            file.write(slot.tensor.buffer() or b"")

    return fill


def _model_file(model: ModelProto, slots: list[_Slot]) -> Fill:
    tokens: Tokens[Tensor] = Tokens()
    for tensor, proto in slots:
        if tensor.nbytes >= LARGE_BYTES:
            proto.raw_data = tokens.hold(tensor)
        else:
            put_inline(tensor, proto)
    pieces = splice(_encode(model), tokens, lambda tensor: tensor.nbytes)
    return lambda file: file.writelines(
        piece if isinstance(piece, bytes) else piece.buffer() or b"" for piece in pieces
    )
