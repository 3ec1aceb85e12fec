"""ONNX's three text formats. What is written is read back, to find what the format lost."""

from __future__ import annotations

import os
import re
import warnings
from typing import BinaryIO

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from ..support.errors import WorkbenchError, printable
from ..support.limits import MAX_PROTO_BYTES, too_deep
from ..support.versions import is_older
from . import onnxtxt
from .formats import JSON, ONNXTXT, TEXTPROTO, decode_text
from .round_trip import describe, find_losses

_TITLES = {JSON: "ONNX's JSON", TEXTPROTO: "ONNX's textproto", ONNXTXT: "ONNX's text syntax"}
_FULL_SYNTAX = "1.24"  # the first onnx that reads all that we write
_JSON_FLOATS = re.compile(r'"(f|floats|float_data|floatData)":\s*(\[[^][]*+|[-+.e\d]+)')
_LONG_RAW_DATA = re.compile(r'raw_data: "(?=.{65536})(?:[^"\\\n]++|\\.)*+"')
_PARSER_NOISE = re.compile(
    r"\nError context: .*|\n Available Fields.*|ParseError at position |Failed to parse \w+ field: "
)
# protobuf's text parsers let built-in errors through on input that they don't expect.
_REFUSALS = (
    json_format.Error,
    text_format.Error,
    onnx.parser.ParseError,
    ArithmeticError,
    AttributeError,
    IndexError,
    TypeError,
    ValueError,
)


def parse_text(file: BinaryIO, format_: str, subject: str) -> ModelProto:
    if file.seek(0, os.SEEK_END) > MAX_PROTO_BYTES:
        raise WorkbenchError(f"{subject} is over 2 GiB, which is the limit for a text format.")
    file.seek(0)
    try:
        text = decode_text(file.read())
        # Windows line ends would get into strings that span lines.
        if text.count("\n") == text.count("\r\n"):
            text = text.replace("\r\n", "\n")
        return _parse(text, format_)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(f"{subject} is not UTF-8 text: see line {line}.") from None
    except (*_REFUSALS, RecursionError, DecodeError) as error:
        # These parsers tell their errors apart only by their text.
        if re.search("too deep|recursion depth|MaxDepth", str(error).split("\n")[-1], re.I):
            raise too_deep() from None
        raise WorkbenchError(
            f"{subject} is cut off or is not a model in {_TITLES[format_]}: {_reason(error)}."
            + _if_onnx_is_old(format_)
        ) from None


def _if_onnx_is_old(format_: str) -> str:
    """A parser cannot tell what is wrong from what is only newer than itself."""
    if not is_older(onnx, _FULL_SYNTAX):
        return ""
    newer = "newer element types"
    if format_ == ONNXTXT:
        newer = f'quoted sizes such as "n + 1", subnormal floats or {newer}'
    return f" If it has {newer}, upgrade onnx: {onnx.__version__} may not read those."


def _parse(text: str, format_: str) -> ModelProto:
    if format_ == ONNXTXT:
        return onnxtxt.parse(text)
    if format_ == JSON:
        return json_format.Parse(_with_exact_float_max(text), ModelProto())
    return text_format.Parse(_LONG_RAW_DATA.sub(_in_short_strings, text), ModelProto())


def _in_short_strings(raw_data: re.Match[str]) -> str:
    """protobuf takes 300 bytes of memory for each escape in a string, and joins adjacent ones."""
    return re.sub(r"(?:\\.[^\\]*+){1,4096}+(?=\\)", r'\g<0>" "', raw_data[0])


def _with_exact_float_max(text: str) -> str:
    """protobuf rounds the largest float32, Clip's default, up to a number that it won't read."""
    rounded, exact = "3.4028235e+38", "3.4028234663852886e+38"
    if rounded not in text:
        return text
    return _JSON_FLOATS.sub(lambda field: field[0].replace(rounded, exact), text)


def _reason(error: BaseException) -> str:
    """The parser's message on one line, without its quotes of the file and its lists of fields."""
    detail = error.args[0] if error.args else ""
    text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
    text = _PARSER_NOISE.sub("", text)
    return printable(" ".join(text.replace("[(", "(").replace(")]", ")").split()), 240).rstrip(".")


def format_text(model: ModelProto, format_: str) -> bytes:
    """Refuses to lose what the model computes, and warns of anything else that is lost."""
    refusal = f"{_TITLES[format_]} cannot hold {{}}; save the graph as .onnx."
    try:
        text = _print(model, format_)
        encoded = text.encode()
        losses = find_losses(model, _parse(text, format_))
    except onnxtxt.Unprintable as error:
        raise WorkbenchError(refusal.format(error)) from None
    except _REFUSALS as error:
        cause = refusal.format(f"this graph ({_reason(error)})")
        raise WorkbenchError(cause + _if_onnx_is_old(format_)) from None
    if grave := [loss for loss in losses if loss.is_grave]:
        raise WorkbenchError(refusal.format(describe(grave)))
    if losses:
        warnings.warn(
            f"{_TITLES[format_]} cannot hold {describe(losses)}, so the file is saved without. "
            "Save as .onnx to keep everything.",
            stacklevel=4,  # the caller of Graph.save
        )
    return encoded


def _print(model: ModelProto, format_: str) -> str:
    if format_ == ONNXTXT:
        return onnxtxt.to_text(model)
    if format_ == JSON:
        text = json_format.MessageToJson(model, preserving_proto_field_name=True)
        return _with_exact_float_max(text) + "\n"
    return text_format.MessageToString(model)
