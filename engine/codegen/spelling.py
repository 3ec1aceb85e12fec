"""Python source for strings, numbers, arrays and types. Text from a model stays text."""

from __future__ import annotations

import keyword
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message
from onnx import TypeProto

from ..ir.types import Array, Type, element_name, is_float
from ..support.names import Names

WIDTH = 100
INDENT = " " * 4

_RESERVED = ("b", "g", "np", "wb", "onnx", "text_format", "weights", "object", "bytes", "complex")


class Variables:
    """Hands out Python names that resemble a model's names."""

    def __init__(self) -> None:
        self._names = Names((*_RESERVED, *keyword.kwlist))

    def fresh(self, name: str) -> str:
        words = re.findall(r"[a-z0-9]+", name[-200:].lower()) or ["value"]
        while len(words) > 1 and len("_".join(words)) > 32:
            del words[0]
        stem = "_".join(words)[:32]
        return self._names.fresh(f"v{stem}" if stem[0].isdigit() else stem)


@dataclass(frozen=True)
class Spelt:
    """Source that is already written."""

    text: str

    def __repr__(self) -> str:
        return self.text


def spelt(value: Any) -> str:
    """A string, number, array, or a list, tuple or dict of those."""
    if isinstance(value, np.ndarray):
        return array_text(value)
    if isinstance(value, Message):
        return proto_text(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{spelt(k)}: {spelt(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        inner = ", ".join(map(spelt, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner})"
    if isinstance(value, float) and not math.isfinite(value):
        return "np.nan" if math.isnan(value) else f"{'-' * (value < 0)}np.inf"
    if isinstance(value, complex):
        return f"complex({spelt(value.real)}, {spelt(value.imag)})"
    if isinstance(value, str):
        text = repr(str(value))
        return text if '"' in text else f'"{text[1:-1]}"'
    return repr(value)


def entries(array: Array) -> Any:
    """Nested lists, with floats in as few digits as their dtype needs."""
    if array.dtype in (np.float16, np.float32):
        return np.array([float(str(entry)) for entry in array.flat]).reshape(array.shape).tolist()
    return array.astype(float).tolist() if is_float(array.dtype) else array.tolist()


def is_spelt_exactly(array: Array) -> bool:
    """Not so for a NaN with a sign or a payload."""
    if not is_float(array.dtype) and array.dtype.kind != "c":
        return True
    with np.errstate(all="ignore"):
        plain = np.array(entries(array))
        again = np.where(np.isnan(plain), np.nan, plain).astype(array.dtype)
    return again.tobytes() == array.tobytes()


def array_text(array: Array) -> str:
    dtype = "object" if array.dtype.kind == "O" else spelt(array.dtype.name)
    shape = list(array.shape)
    if not array.size:
        return f"np.zeros({shape}, {dtype})"
    if not is_spelt_exactly(array):
        return f'np.frombuffer(bytes.fromhex("{array.tobytes().hex()}"), {dtype}).reshape({shape})'
    if array.size > 1 and array.dtype.kind != "O":
        first = array.reshape(-1)[:1]
        if array.tobytes() == first.tobytes() * array.size:
            return f"np.full({shape}, {spelt(entries(first)[0])}, {dtype})"
    return f"np.array({spelt(entries(array))}, {dtype})"


def proto_text(proto: Message) -> str:
    """Protobuf's text form, a field to a line."""
    lines = []
    for field, value in proto.ListFields():
        is_list = not isinstance(value, Message | str | bytes | int | float)
        groups = [[item] for item in value] if is_list and field.message_type else [value]
        for group in groups:
            part = type(proto)(**{field.name: group})
            lines.append(spelt(text_format.MessageToString(part, as_one_line=True) + " "))
    text = f"\n{INDENT}".join(lines) or '""'
    return f"text_format.Parse({text}, onnx.{type(proto).__name__}())"


def declared(type_: Type) -> Any:
    """A type as `outputs=` takes it."""
    if type_.container:
        return TypeProto.FromString(type_.container)
    shape = None if type_.shape is None else list(type_.shape)
    return (element_name(type_.element), shape) if type_.dtype is not None else None


def statement(start: str, arguments: Sequence[str], indent: str = "") -> str:
    """`start(arguments)`, on several lines if it is long."""
    line = f"{indent}{start}({', '.join(arguments)})"
    if len(line) <= WIDTH and "\n" not in line:
        return line
    inner = indent + INDENT
    lines = (line for argument in arguments for line in _wrapped(f"{argument},", inner))
    return "\n".join([f"{indent}{start}(", *lines, f"{indent})"])


def _wrapped(argument: str, indent: str) -> Iterable[str]:
    """Only an array of numbers is broken further: a break inside a string would change it."""
    if not re.fullmatch(r'(\w+=)?np\.array\([^\'"]*"\w+"\),|\w+=\[[^\'"]*', argument):
        return [indent + line for line in argument.split("\n")]
    return textwrap.wrap(
        argument,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
