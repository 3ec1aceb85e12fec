"""Writing .npz files, and refusing damaged ones."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..ir.types import Array
from ..support.errors import WorkbenchError, printable, quote
from .atomic import as_path, replace_file

_DAMAGE = (ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error)


@contextmanager
def refused_as(refusal: str) -> Iterator[None]:
    """A missing or damaged file becomes a WorkbenchError: `refusal`, then the cause."""
    try:
        yield
    except (OSError, *_DAMAGE) as error:
        cause = printable(str(getattr(error, "strerror", None) or error), 200).rstrip(".")
        raise WorkbenchError(f"{refusal}: {cause}.") from None


def write_arrays(path: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """An .npz file, written an array at a time. `np.savez` would refuse one called 'file'."""

    def fill(file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays:
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                    np.save(entry, array, allow_pickle=False)

    replace_file(path, fill)


def save_outputs(path: str, arrays: Mapping[str, Any]) -> None:
    if as_path(path).suffix.lower() != ".npz":
        raise WorkbenchError(f"Outputs are saved as an .npz file, not {quote(path)}.")
    write_arrays(as_path(path), ((name, _as_npy(name, x)) for name, x in arrays.items()))


def _as_npy(name: str, value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        raise WorkbenchError(f"The output {quote(name)} is not a tensor, so cannot be saved.")
    if value.dtype.kind == "O" or value.dtype.isbuiltin == 2:  # types that .npy lacks
        return value.astype(str if value.dtype.kind == "O" else np.float32)
    return value
