"""The .npz file from which generated code reads its large weights."""

from __future__ import annotations

import atexit
import hashlib
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..files.atomic import replace_files
from ..ir.tensor import Tensor
from ..ir.types import Array, DType


def numpy_has(dtype: DType) -> bool:
    """The file holds any other dtype as unsigned integers of its width."""
    return dtype.type.__module__ == "numpy"


def write_arrays(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """One at a time, so that a large model is never whole in memory."""

    def fill(file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for key, tensor in tensors.items():
                with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as entry:
                    np.save(entry, _stored(tensor))

    replace_files({path: fill})


def write_temporary_arrays(tensors: Mapping[str, Tensor]) -> Path:
    """The name follows from the contents, so no graph's code can come to read another's weights."""
    digest = hashlib.sha256()
    for key, tensor in tensors.items():
        array = _stored(tensor)
        digest.update(f"{key} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    path = _folder() / f"{digest.hexdigest()[:16]}.npz"
    if not path.exists():
        path.parent.mkdir(0o700, exist_ok=True)  # the system may have tidied it away
        write_arrays(path, tensors)
    return path


@cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="workbench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _stored(tensor: Tensor) -> Array:
    array = tensor.array(keep=False)
    return array if numpy_has(array.dtype) else array.view(f"u{array.itemsize}")
