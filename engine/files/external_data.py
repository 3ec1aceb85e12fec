"""Weights files beside a model (ONNX's external data), which are read only when needed."""

from __future__ import annotations

import os
import stat
import threading
import time
import weakref
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from onnx import TensorProto

from ..ir.tensor import Buffer, Tensor
from ..support.errors import WorkbenchError, quote
from .atomic import real_path
from .formats import LFS_POINTER
from .proto_stream import read_buffer

_CLOCK_TICK_NS = 16_000_000  # of the clock that dates files
_in_use: weakref.WeakSet[_WeightsFile] = weakref.WeakSet()
_lock = threading.Lock()  # the widget's workers read while a cell saves


def fingerprint(status: os.stat_result) -> tuple[int, ...]:
    """What changes when a file is replaced or written to."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class WeightsFolder:
    """Finds the weights files of one model. Without a path to the model, there are none to find."""

    def __init__(self, model_path: Path | None) -> None:
        # A model may be a link, with its weights beside the link or beside the real file. Hugging
        # Face's cache has links to both in one folder, and the real files in another.
        folders = (model_path.resolve().parent, model_path.parent.resolve()) if model_path else ()
        self._folders = list(dict.fromkeys(folders))
        self._model = model_path and model_path.absolute()
        self.files: dict[str, _WeightsFile] = {}

    def open(self, proto: TensorProto) -> Tensor:
        """The tensor that `proto` points to. The pointer is taken out of it, as onnx.load does."""
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, size = entries.get("location", ""), Tensor(proto).nbytes
        if (length := _number(proto, entries, "length", size)) != size:
            raise WorkbenchError(
                f"The size of tensor {quote(proto.name)} disagrees with its data: its shape "
                f"{list(proto.dims)} takes {size:,} bytes, but its length is {length:,}."
            )
        if location not in self.files:
            self.files[location] = _WeightsFile(location, self._find(location, proto), self._model)
        part = _Part(self.files[location], _number(proto, entries, "offset", 0), size)
        proto.ClearField("external_data")
        proto.ClearField("raw_data")
        proto.data_location = TensorProto.DEFAULT
        return Tensor(proto, part)

    def _find(self, location: str, proto: TensorProto) -> Path | None:
        if not location or "\0" in location:
            raise WorkbenchError(f"Tensor {quote(proto.name)} names no weights file for its data.")
        written = PureWindowsPath(location)  # it takes both kinds of slash
        leaves = written.anchor or os.path.normpath(written.as_posix()).split(os.sep)[0] == ".."
        paths = [real_path(folder / written.as_posix()) for folder in self._folders]
        path = next(filter(os.path.exists, paths), paths[0] if paths else None)
        if leaves or (path and not any(map(path.is_relative_to, self._folders))):
            raise WorkbenchError(
                f"The weights path {quote(location)} of tensor {quote(proto.name)} is refused: "
                "it must be relative, and must not lead outside the model's folder."
            )
        return path


def _number(proto: TensorProto, entries: dict[str, str], key: str, default: int) -> int:
    text = entries.get(key, "").strip() or str(default)
    if not text.isdecimal() or len(text) > 19:
        raise WorkbenchError(
            f"The {key} of tensor {quote(proto.name)} in its weights file is {quote(text)}, "
            "which is not a possible number of bytes."
        )
    return int(text)


def keep_readable(path: Path) -> None:
    """Call before replacing `path`: graphs that read their weights from it go on reading them."""
    with _lock:
        for file in _in_use_at(path):
            file.hold_open()


def open_models_using(path: Path) -> set[Path]:
    """Where the graphs that read their weights from `path` were loaded from."""
    with _lock:
        return {file.model for file in _in_use_at(path) if file.model}


def _in_use_at(path: Path) -> list[_WeightsFile]:
    real = real_path(path)
    return [file for file in _in_use if file.path == real]


class _WeightsFile:
    """Opened for each read, since a model may have more files than a process may hold open."""

    def __init__(self, location: str, path: Path | None, model: Path | None) -> None:
        self.location = location
        self.model = model
        self.path = path
        self._as_found = _regular_fingerprint(path)
        if self._as_found and abs(time.time_ns() - self._as_found[-1]) < _CLOCK_TICK_NS:
            time.sleep(_CLOCK_TICK_NS / 1e9)  # or a change in this same tick would leave no trace
        self._held: BinaryIO | None = None
        with _lock:
            _in_use.add(self)

    def hold_open(self) -> None:
        if self._held is None and self._is_unchanged():
            assert self.path is not None
            self._held = self.path.open("rb")
            weakref.finalize(self, self._held.close)

    def read(self, offset: int, size: int) -> Buffer:
        if self.path is None:
            raise self._error("is missing, as the model came without its folder; open it by path")
        if self._as_found is None:
            raise self._error(f"is missing; put it in {quote(self.path.parent)} and load again")
        try:
            with _lock:
                if self._held is not None:
                    return self._read(self._held, offset, size)
                if not self._is_unchanged():
                    raise self._changed()
                with self.path.open("rb") as file:
                    return self._read(file, offset, size)
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror}") from None

    def _read(self, file: BinaryIO, offset: int, size: int) -> Buffer:
        length = file.seek(0, os.SEEK_END)
        file.seek(0)
        if length < 1024 and file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise self._error("is a Git LFS pointer; run `git lfs pull` and load again")
        if offset + size > length:
            raise self._error(f"is cut off: it has {length:,} bytes and needs {offset + size:,}")
        file.seek(offset)
        data = read_buffer(file, size)
        if fingerprint(os.fstat(file.fileno())) != self._as_found:
            raise self._changed()
        return data

    def _is_unchanged(self) -> bool:
        return self._as_found is not None and _regular_fingerprint(self.path) == self._as_found

    def _changed(self) -> WorkbenchError:
        return self._error("has changed or gone since the model was opened; load the model again")

    def _error(self, what: str) -> WorkbenchError:
        return WorkbenchError(f"The weights file {quote(self.location)} {what}.")


def _regular_fingerprint(path: Path | None) -> tuple[int, ...] | None:
    try:
        status = path and path.stat()
    except OSError:
        return None
    return fingerprint(status) if status and stat.S_ISREG(status.st_mode) else None


@dataclass(frozen=True, slots=True)
class _Part:
    file: _WeightsFile
    offset: int
    size: int

    def read(self) -> Buffer:
        return self.file.read(self.offset, self.size)
