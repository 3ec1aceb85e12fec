"""The files from which generated code reads its large weights."""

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
from ..files.atomic import replace_file
from ..ir.tensor import Tensor
from ..ir.types import Array, DType


def numpy_has(dtype: DType) -> bool:
    """The file holds any other dtype as unsigned integers of its width."""
    return dtype.type.__module__ == "numpy"


def write_weights(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """One at a time, so that a large model is never whole in memory."""
    write_arrays(path, ((key, _stored(tensor)) for key, tensor in tensors.items()))


def write_temporary(tensor: Tensor) -> Path:
    """A .npy file named after its contents.

    So no graph's code can come to read another's weights, and the code of each step of a history
    does not write them all again.
    """
    array = _stored(tensor)
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    digest.update(np.ascontiguousarray(array).data)
    path = _folder() / f"{digest.hexdigest()[:16]}.npy"
    if not path.exists():
        path.parent.mkdir(0o700, exist_ok=True)  # the system may have tidied it away
        replace_file(path, lambda file: np.save(file, array, allow_pickle=False))
    return path


@cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="workbench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _stored(tensor: Tensor) -> Array:
    array = tensor.array(keep=False)
    return array if numpy_has(array.dtype) else array.view(f"u{array.itemsize}")
