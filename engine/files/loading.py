"""Opening a model from a path, bytes or a ModelProto."""

from __future__ import annotations

import os
from typing import TypeAlias

import onnx

from ..graph import Graph
from .reader import read_model

Source: TypeAlias = Graph | onnx.ModelProto | bytes | str | os.PathLike[str]


def load(source: Source) -> Graph:
    """Open a path, bytes or a ModelProto as a Graph."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    if isinstance(source, bytes):
        return read_model(onnx.load_from_string(source))
    return read_model(onnx.load(source))


def load_named(data: bytes, filename: str) -> Graph:
    """Open an uploaded file, in the format that its name gives."""
    extension = os.path.splitext(filename)[1].lower()
    format_ = onnx.serialization.registry.get_format_from_file_extension(extension)
    return read_model(onnx.load_from_string(data, format_ or "protobuf"))
