"""Which models on disk use a weights file. Only what no other model uses may be replaced."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ..support.errors import WorkbenchError
from .atomic import real_path
from .external_data import open_models_using
from .formats import BINARY, decode_text, format_of_name
from .proto_stream import weights_locations

# As JSON, protobuf's text format and ONNX's text syntax write it.
_LOCATION_IN_TEXT = re.compile(r'"location"[\s,:]*(?:"?value"?[\s:]*)?"([^"]*)"')
_LARGEST_TEXT_BYTES = 64 << 20  # a larger one is a data set, or holds its own weights


def weights_of(model: Path) -> set[Path]:
    """The real paths of the weights files that a model names, whether they exist or not."""
    folders = {model.parent, real_path(model).parent}
    locations = (PureWindowsPath(x).as_posix() for x in _locations(model) if "\0" not in x)
    return {real_path(folder / location) for location in locations for folder in folders}


def other_user(weights: Path, model: Path) -> Path | None:
    """A model but `model` that uses `weights`: one beside it, or one that a graph came from."""
    return next(
        _users(weights, {*open_models_using(weights), *weights.parent.iterdir()}, model), None
    )


def open_user(weights: Path) -> Path | None:
    """A model that a graph came from, and that uses `weights`."""
    return next(_users(weights, open_models_using(weights), weights), None)


def _users(weights: Path, files: set[Path], but: Path) -> Iterator[Path]:
    real = real_path(weights)
    for file in sorted(files):
        with suppress(OSError):  # someone else's file
            is_other = but not in (real_path(file), real_path(file.parent) / file.name)
            if is_other and real in weights_of(file):
                yield file


def _locations(path: Path) -> set[str]:
    if not path.is_file():
        return set()
    format_ = format_of_name(path.name)
    with path.open("rb") as file, suppress(WorkbenchError):  # too large to be a model
        if format_ == BINARY or file.read(1) == b"\x08":  # a backup may have any extension
            return weights_locations(file)
    if format_ and path.stat().st_size <= _LARGEST_TEXT_BYTES:
        return set(_LOCATION_IN_TEXT.findall(decode_text(path.read_bytes(), "replace")))
    return set()
