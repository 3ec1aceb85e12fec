"""Opening a model from a path, bytes or a ModelProto."""

from __future__ import annotations

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TypeAlias

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from ..ir.graph import Graph
from ..ir.header import Header, function_key
from ..ir.schemas import plain_domain
from ..ir.tensor import Buffer
from ..shapes.infer import read_graph
from ..support.errors import WorkbenchError, plural, printable, quote, suggest
from ..support.gc_pause import without_garbage_collection
from ..support.limits import too_deep
from . import formats
from .atomic import as_path
from .external_data import fingerprint
from .proto_stream import LARGE_BYTES, Tokens, is_too_deep, missing_bytes, read_skeleton
from .validation import check_functions, check_names
from .weights import Weights

Source: TypeAlias = Graph | ModelProto | bytes | str | os.PathLike[str]


def load(source: Source) -> Graph:
    """Open a model as a Graph, from a path, a file's bytes or an `onnx.ModelProto`.

    A file may be binary (.onnx) or text (.json, .textproto, .onnxtxt). Weights that the model
    keeps in other files are read when they are first needed.

    >>> wb.load(b'''<ir_version: 10, opset_import: ["": 18]>
    ...     g (float[2] x) => (float[2] y) { y = Relu(x) }''').ops
    ['Relu']
    """
    if isinstance(source, Graph):
        return source
    if isinstance(source, ModelProto):
        return _load_proto(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return load_named(source, "")
    if isinstance(source, str | os.PathLike):
        return _load_path(as_path(source))
    kind = type(source).__name__
    hint = {"Builder": "; call .build(...) first", "History": "; take its .graph"}.get(kind, "")
    raise WorkbenchError(
        f"Expected a graph, a path, bytes or an onnx.ModelProto, but got {printable(kind)}{hint}."
    )


def load_named(data: bytes, filename: str) -> Graph:
    """Open an uploaded file. Its name goes into messages, and hints at its format."""
    return _load_file(io.BytesIO(data), filename, Weights(None))


def _load_path(path: Path) -> Graph:
    try:
        if not path.is_file():
            raise WorkbenchError(f"{_subject(str(path))} {_instead_of_a_file(path)}")
        with path.open("rb") as file:
            before = fingerprint(os.fstat(file.fileno()))
            graph = _load_file(file, str(path), Weights(path))
            if fingerprint(os.fstat(file.fileno())) != before:
                raise WorkbenchError(f"{_subject(str(path))} changed while it was read; try again.")
            return graph
    except OSError as error:
        raise WorkbenchError(f"{_subject(str(path))} cannot be read: {error.strerror}.") from None


def _instead_of_a_file(path: Path) -> str:
    if path.is_dir():
        inside = min(path.glob("*.onnx"), default=None)
        return (
            f"is a folder; name a model in it{f', such as {quote(inside.name)}' if inside else ''}."
        )
    if path.exists():
        return "is a device or a pipe, not a regular file."
    if str(path).startswith(("http:", "https:")):
        return "is a web address; download the model first."
    beside = (other.name for other in path.parent.glob("*") if formats.format_of_name(other.name))
    return f"does not exist.{suggest(path.name, beside)}"


def _load_proto(model: ModelProto) -> Graph:
    """Read a copy, less its large weights: protobuf cannot encode a model of over 2 GiB."""
    weights = Weights(None)
    return _load_binary(io.BytesIO(_skeleton(model, weights.tokens)), "The model", weights)


def _skeleton(model: ModelProto, tokens: Tokens[Buffer]) -> bytes:
    copy = ModelProto()
    copy.CopyFrom(model)
    for tensor in copy.graph.initializer:
        if len(raw := tensor.raw_data) >= LARGE_BYTES:
            tensor.raw_data = tokens.hold(raw)
    try:
        return copy.SerializeToString()
    except (EncodeError, ValueError):
        raise WorkbenchError(
            "The model is nested too deep, or holds over 2 GiB apart from its weights."
        ) from None


def _load_file(file: BinaryIO, name: str, weights: Weights) -> Graph:
    head = file.read(formats.HEAD_BYTES)
    subject = _subject(name)
    if len(head) < formats.HEAD_BYTES and not formats.decode_text(head, "replace").strip():
        raise WorkbenchError(f"{subject} is empty.")
    if kind := formats.foreign_kind(head):
        raise WorkbenchError(f"{subject} is {kind}.")
    format_ = formats.format_of_file(name, head)
    if format_ != formats.BINARY:
        from .text import parse_text  # protobuf's text parsers are slow to import

        file = io.BytesIO(parse_text(file, format_, subject).SerializeToString())
    return _load_binary(file, subject, weights)


def _load_binary(file: BinaryIO, subject: str, weights: Weights) -> Graph:
    model = _parse(file, subject, weights.tokens)
    if not model.HasField("graph"):
        raise WorkbenchError(f"{subject} holds no graph, so it is cut off or is no ONNX model.")
    if not model.opset_import and model.ir_version not in (1, 2):
        raise WorkbenchError(
            f"{subject} names no opset, so it is cut off or was written without `opset_import`."
        )
    check_functions(model)
    try:
        with without_garbage_collection():
            return _read_model(model, weights)
    except RecursionError:  # subgraphs that are handed to functions add up their depths
        raise too_deep() from None


def _parse(file: BinaryIO, subject: str, tokens: Tokens[Buffer]) -> ModelProto:
    skeleton = read_skeleton(file, tokens)
    try:
        model = ModelProto.FromString(skeleton)
    except DecodeError:
        if is_too_deep(skeleton):
            raise too_deep() from None
        if not skeleton.startswith(b"\x08"):
            raise WorkbenchError(f"{subject} is not an ONNX model.") from None
        missing = missing_bytes(file)
        cause = (
            f"cut off, by at least {plural(missing, 'byte')}" if missing else "cut off or damaged"
        )
        raise WorkbenchError(f"{subject} is {cause}; download or export it again.") from None
    check_names(skeleton)
    return model


def _subject(name: str) -> str:
    return quote(name) if name else "The file"


def _read_model(model: ModelProto, weights: Weights) -> Graph:
    """The graph in `model`, which is taken apart: pass a copy that nobody else holds."""
    for kept in (*model.functions, *model.training_info):
        weights.embed(kept)
    header = Header(
        # Before IR 3 a model named no opset, and meant the first.
        opsets={plain_domain(entry.domain): entry.version for entry in model.opset_import}
        or {"": 1},
        ir_version=model.ir_version,
        functions={function_key(f): f for f in model.functions},
        proto=model,
    )
    graph = read_graph(model.graph, header, weights=weights)
    model.ClearField("graph")
    if weights.folder.files:
        header = replace(header, weights_apart=True, unreadable=weights.unreadable)
        graph = replace(graph, header=header)
    object.__setattr__(graph, "as_loaded", True)
    return graph
