"""Telling what a file is, from its name and its first bytes."""

from __future__ import annotations

import json
import os
import re

import onnx

BINARY, JSON, TEXTPROTO, ONNXTXT = "protobuf", "json", "textproto", "onnxtxt"

HEAD_BYTES = 4096
LFS_POINTER = b"version https://git-lfs"

_EXPORT = "export the model with torch.onnx.export"
_UNPACK = "unpack it and open the .onnx file inside"
_FOREIGN = {
    re.escape(LFS_POINTER): "a Git LFS pointer, not the model itself; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body)\b": (
        "an HTML page, not a model; download the raw file instead of the page that shows it"
    ),
    rb"PK\x03\x04.*(data\.pkl|/code/)|\x80[\x02-\x05]": (
        f"a PyTorch checkpoint (a pickle, zipped or not), not an ONNX model; {_EXPORT}"
    ),
    rb"PK(\x03\x04|\x05\x06)": f"a zip archive; {_UNPACK}",
    rb".{4}\0{4}\{\s*[\"}]": f"a safetensors file, which holds weights but no graph; {_EXPORT}",
    rb"\x1f\x8b|.{207}\0{50}ustar[\0 ]": f"a gzip or tar archive; {_UNPACK}",
    rb"\x89HDF": "an HDF5 (Keras) file, not an ONNX model; convert it with tf2onnx",
    rb".\0\0\0TFL3": "a TensorFlow Lite model, not an ONNX model; convert it with tf2onnx",
    rb".\0\0\0ORTM": "in onnxruntime's own ORT format; open the .onnx file that it was made from",
    rb"GGUF": "a GGUF file, not an ONNX model",
    rb"\x93NUMPY": "a numpy array, not an ONNX model",
}

_COMMENTS = r"(?:\s|#[^\n]*+)*+"
_OPENINGS = {
    JSON: r"\s*\{",
    ONNXTXT: _COMMENTS + r"(<\s*\w+\s*:|\w+\s*\(.*?=>)",
    TEXTPROTO: _COMMENTS + rf"({'|'.join(onnx.ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{]",
}


def format_of_name(name: str) -> str | None:
    """The format that a file's extension names, in any letter case."""
    extension = os.path.splitext(name)[1].lower()
    return onnx.serialization.registry.get_format_from_file_extension(extension)


def format_of_file(name: str, head: bytes) -> str:
    """The contents decide where they are plain, since names are often wrong or missing."""
    if head.startswith(b"\x08"):  # the tag of ir_version; no text starts with a backspace
        return BINARY
    text = decode_text(head, errors="ignore")
    found = (format_ for format_, opening in _OPENINGS.items() if re.match(opening, text, re.S))
    # A binary file with its fields in another order may start with bytes that read as text.
    is_text = not re.search(r"[\x00-\x08]", text[:64])
    return (next(found, None) if is_text else None) or format_of_name(name) or BINARY


def foreign_kind(head: bytes) -> str | None:
    """What a file that is no ONNX model is instead, and what to do with it."""
    return next((kind for magic, kind in _FOREIGN.items() if re.match(magic, head, re.S)), None)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that PowerShell writes, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)
