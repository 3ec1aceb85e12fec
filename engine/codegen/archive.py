"""The .npz file from which generated code reads its large weights."""

from __future__ import annotations

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from ..files.arrays import write_arrays
from ..ir.tensor import Tensor
from ..ir.types import Array, DType


def numpy_has(dtype: DType) -> bool:
    """The file holds any other dtype as unsigned integers of its width."""
    return dtype.type.__module__ == "numpy"


def write_weights(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """One at a time, so that a large model is never whole in memory."""
    write_arrays(path, ((key, _stored(tensor)) for key, tensor in tensors.items()))


def write_temporary_weights(tensors: Mapping[str, Tensor]) -> Path:
    """The name follows from the contents, so no graph's code can come to read another's weights."""
    digest = hashlib.sha256()
    for key, tensor in tensors.items():
        array = _stored(tensor)
        digest.update(f"{key} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    path = _folder() / f"{digest.hexdigest()[:16]}.npz"
    if not path.exists():
        path.parent.mkdir(0o700, exist_ok=True)  # the system may have tidied it away
        write_weights(path, tensors)
    return path


@cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="workbench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _stored(tensor: Tensor) -> Array:
    array = tensor.array(keep=False)
    return array if numpy_has(array.dtype) else array.view(f"u{array.itemsize}")
