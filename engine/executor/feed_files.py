"""Feeds and recordings from .npy and .npz files. Nothing in them is ever unpickled."""

from __future__ import annotations

import io
import math
import os
import zipfile
from collections.abc import Container
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ..files.arrays import refused_as
from ..files.atomic import as_path
from ..ir.graph import Graph
from ..ir.types import Array, DType
from ..support.errors import bytes_text, listed, quote
from .feeds import inputs_that_take

# A file may unpack to the larger of these. Zeros pack a thousand times, and real data a few times.
_LEAST_UNPACKED, _UNPACKED_PER_BYTE = 512 << 20, 20
_LONGEST_HEADER = 1 << 16


def read_feeds(graph: Graph, file: BinaryIO, if_neither: str, skip: Container[str] = ()) -> Any:
    """An .npy's array, or an .npz's by name, but for `skip`. Call it inside `refused_as`.

    `if_neither` is the cause for a file of another format.
    """
    start, size = file.read(6), file.seek(0, io.SEEK_END)
    file.seek(0)
    if start == npy.MAGIC_PREFIX:
        return npy.read_array(file)
    if not start.startswith(b"PK"):
        raise ValueError(if_neither)
    with zipfile.ZipFile(file) as archive:
        named = {entry.removesuffix(".npy"): entry for entry in archive.namelist()}
        named = {name: entry for name, entry in named.items() if name not in skip}
        named = _for_the_only_input(graph, named)
        unpacked = sum(_declared_bytes(graph, name, archive, e) for name, e in named.items())
        return _unpacked(archive, named, unpacked, size)


def read_recording(name: str | os.PathLike[str]) -> dict[str, Array]:
    """All the arrays of an .npz file, by name."""
    path = as_path(name)
    with refused_as(f"Cannot read arrays from {quote(name)}"), zipfile.ZipFile(path) as archive:
        named = {entry.removesuffix(".npy"): entry for entry in archive.namelist()}
        headers = (_header(archive, entry) for entry in named.values())
        unpacked = sum(abs(math.prod(shape)) * dtype.itemsize for shape, dtype in headers)
        return _unpacked(archive, named, unpacked, path.stat().st_size)


def _unpacked(
    archive: zipfile.ZipFile, named: dict[str, str], unpacked: int, packed: int
) -> dict[str, Array]:
    if unpacked > (most := max(_LEAST_UNPACKED, _UNPACKED_PER_BYTE * packed)):
        names = listed((quote(entry.removesuffix(".npy")) for entry in named.values()), 4)
        raise ValueError(
            f"with {names} it unpacks to {bytes_text(unpacked)}, and the limit for a file of "
            f"its size is {bytes_text(most)}. `np.savez` saves arrays without packing them"
        )
    return {name: _unpack(archive, entry) for name, entry in named.items()}


def _for_the_only_input(graph: Graph, entries: dict[str, str]) -> dict[str, str]:
    """One array and one input go together, whatever the name: `np.savez(file, x)` says 'arr_0'."""
    needed = {value.name for value in graph.inputs if value.default is None}
    if len(entries) == len(needed) == 1 and all(v.name not in entries for v in graph.inputs):
        return dict(zip(needed, entries.values(), strict=True))
    return entries


def _declared_bytes(graph: Graph, name: str, archive: zipfile.ZipFile, entry: str) -> int:
    """What an array will take as a feed, from its header. One that fits no input is refused."""
    shape, dtype = _header(archive, entry)
    dtypes = [dtype, *(v.dtype for v in inputs_that_take(graph, name, shape) if v.dtype)]
    return abs(math.prod(shape)) * max(each.itemsize for each in dtypes)


def _header(archive: zipfile.ZipFile, entry: str) -> tuple[tuple[int, ...], DType]:
    with archive.open(entry) as stream:
        header = io.BytesIO(stream.read(_LONGEST_HEADER))
    is_first_version = npy.read_magic(header) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read(header)
    return shape, dtype


def _unpack(archive: zipfile.ZipFile, entry: str) -> Array:
    with archive.open(entry) as stream:
        return np.asarray(npy.read_array(stream))
