"""Keeping large weights out of protobuf, which would copy each of them two or three times.

A *skeleton* is an encoded model in which a short token stands for each large `raw_data`. Reading
swaps the data for tokens, so that protobuf parses only the skeleton. Writing swaps them back, which
gives the very bytes that protobuf would write. Neither looks inside a small field.
"""

from __future__ import annotations

import bisect
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, Generic, TypeVar

import numpy as np

from ..ir.tensor import Buffer
from ..support.errors import WorkbenchError
from ..support.limits import MAX_NESTING, MAX_PROTO_BYTES

T = TypeVar("T")

LARGE_BYTES = 8192
_HUGE_PAGE_BYTES = 4 << 20
_LONGEST_HEAD = 15  # a tag and a length
_FIELDS_BEFORE_GRAPH = 100  # six, where they are written in order
_LOCATION = b"\n\x08location\x12"  # that key of `external_data`, and the tag of its value

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# The fields, by their numbers in onnx.proto, that lead from a model to the data of its tensors.
_ROUTES = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw_data"},
}


class Tokens(Generic[T]):
    """Things that are held apart, each behind a token that no file can contain by chance."""

    def __init__(self) -> None:
        self.mark = os.urandom(16)
        self.held: list[T] = []

    def hold(self, item: T) -> bytes:
        self.held.append(item)
        return self.mark + (len(self.held) - 1).to_bytes(8)

    def find(self, token: bytes) -> T | None:
        if not token.startswith(self.mark):
            return None
        return self.held[int.from_bytes(token[len(self.mark) :])]


def read_buffer(file: BinaryIO, size: int) -> Buffer:
    """The next `size` bytes, read-only and aligned for any dtype. Fewer if the file ends first."""
    if size < _HUGE_PAGE_BYTES:
        return file.read(size)
    # numpy asks the system for huge pages, which halves the time of a large read.
    buffer = np.empty(size, np.uint8).data
    return buffer[: file.readinto(buffer)].toreadonly()  # type: ignore[attr-defined]


def read_skeleton(file: BinaryIO, tokens: Tokens[Buffer]) -> bytes:
    """The model in `file`, with its large weights handed to `tokens`."""

    def swap(size: int) -> tuple[bytes, int]:
        token = tokens.hold(read_buffer(file, size))
        return token, len(token)

    pieces, _ = _Walk(file, lambda start, end: end - start >= LARGE_BYTES, swap).model()
    return b"".join(pieces)


def splice(skeleton: bytes, tokens: Tokens[T], size: Callable[[T], int]) -> list[bytes | T]:
    """The whole model in pieces: stretches of the skeleton, and between them what was held."""
    file = io.BytesIO(skeleton)
    places = [match.start() for match in re.finditer(re.escape(tokens.mark), skeleton)]

    def has_token(start: int, end: int) -> bool:
        return bisect.bisect_left(places, start) < bisect.bisect_left(places, end)

    def swap(token_size: int) -> tuple[T, int]:
        item = tokens.find(file.read(token_size))
        assert item is not None
        return item, size(item)

    return _Walk(file, has_token, swap).model()[0] if places else [skeleton]


def weights_locations(file: BinaryIO) -> set[str]:
    """The weights files that an encoded model names, found without reading its own weights."""
    if not _has_graph(file):
        return set()
    pieces, _ = _Walk(
        file, lambda start, end: end - start >= LARGE_BYTES, lambda _: (b"", 0)
    ).model()
    skeleton, found = b"".join(pieces), set()
    for entry in re.finditer(_LOCATION, skeleton):
        with suppress(IndexError):
            size, start = _decode(skeleton, entry.end())
            found.add(skeleton[start : start + size].decode(errors="replace"))
    return found


def _has_graph(file: BinaryIO) -> bool:
    end, position = file.seek(0, os.SEEK_END), 0
    for _ in range(_FIELDS_BEFORE_GRAPH):
        if not (field := _field_at(file, position)) or field[-1] > end:
            break
        tag, _, position = field
        if tag & 7 == _DELIMITED and tag >> 3 in _ROUTES["model"]:
            return True
    return False


def missing_bytes(file: BinaryIO) -> int:
    """How far the model's last field reaches past the end of the file."""
    end, position = file.seek(0, os.SEEK_END), 0
    while position < end and (field := _field_at(file, position)):
        position = field[-1]
    return max(position - end, 0)


def is_too_deep(skeleton: bytes) -> bool:
    """Whether subgraphs are nested past the limit. protobuf may not say why it refuses a model."""
    file, level = io.BytesIO(skeleton), [("model", 0, len(skeleton))]
    for _ in range(3 * MAX_NESTING + 4):
        level = [inner for message in level for inner in _routes_from(file, *message)]
    return any(kind == "graph" for kind, _, _ in level)


def _routes_from(file: BinaryIO, kind: str, start: int, end: int) -> Iterator[tuple[str, int, int]]:
    routes = _ROUTES.get(kind, {})
    while routes and start < end and (field := _field_at(file, start)) and field[-1] <= end:
        tag, inner_start, start = field
        if tag & 7 == _DELIMITED and tag >> 3 in routes:
            yield routes[tag >> 3], inner_start, start


@dataclass
class _Walk(Generic[T]):
    """Copies a model, entering the fields that `enters` picks and swapping the data in them."""

    file: BinaryIO
    enters: Callable[[int, int], bool]
    swap: Callable[[int], tuple[T, int]]

    def model(self) -> tuple[list[bytes | T], int]:
        return self._message("model", 0, self.file.seek(0, os.SEEK_END), 0)

    def _message(self, kind: str, start: int, end: int, depth: int) -> tuple[list[bytes | T], int]:
        """The new pieces and their total size. What looks wrong is left for protobuf to judge."""
        if kind == "raw_data":
            self.file.seek(start)
            item, size = self.swap(end - start)
            return [item], size
        routes = _ROUTES[kind] if depth <= 3 * MAX_NESTING + 4 else {}
        pieces: list[bytes | T] = []
        total = 0
        position = copied = start
        while position < end and (field := _field_at(self.file, position)) and field[-1] <= end:
            tag, inner_start, inner_end = field
            if tag & 7 == _DELIMITED and tag >> 3 in routes and self.enters(inner_start, inner_end):
                inner, size = self._message(routes[tag >> 3], inner_start, inner_end, depth + 1)
                before = self._copy(copied, position) + _encode(tag) + _encode(size)
                pieces += [before, *inner]
                total += len(before) + size
                copied = inner_end
            position = inner_end
        return [*pieces, self._copy(copied, end)], total + end - copied

    def _copy(self, start: int, end: int) -> bytes:
        if end - start > MAX_PROTO_BYTES:
            raise WorkbenchError("The file is over 2 GiB, more than an ONNX file can be.")
        self.file.seek(start)
        return self.file.read(end - start)


def _field_at(file: BinaryIO, position: int) -> tuple[int, int, int] | None:
    """A field's tag, and where its contents start and end. None if no field starts here."""
    file.seek(position)
    head = file.read(_LONGEST_HEAD)
    try:
        tag, used = _decode(head, 0)
        start, wire_type = position + used, tag & 7
        if tag < 8:  # field numbers start at 1
            return None
        if wire_type in (_DELIMITED, _VARINT):
            number, used = _decode(head, used)
            after = position + used
            return (tag, start, after) if wire_type == _VARINT else (tag, after, after + number)
        return tag, start, start + {_FIXED64: 8, _FIXED32: 4}[wire_type]
    except LookupError:
        return None


def _decode(data: bytes, index: int) -> tuple[int, int]:
    """The varint at `index`, and the index after it."""
    number = shift = 0
    while (byte := data[index]) > 0x7F:
        number |= (byte & 0x7F) << shift
        shift += 7
        index += 1
    return number | byte << shift, index + 1


def _encode(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*encoded, number))
