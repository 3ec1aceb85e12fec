"""Replacing files so that a failure leaves the old ones whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from ..support.errors import WorkbenchError, quote

Fill = Callable[[BinaryIO], object]


def as_path(path: object) -> Path:
    """A path as people write it, `~` included."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise WorkbenchError(f"{quote(path)} is not a path.")
    return Path(os.path.expanduser(text))


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write one file, or raise a WorkbenchError and leave it as it was."""
    replace_files({as_path(path): lambda file: file.write(data)})


def replace_files(fills: Mapping[Path, Fill]) -> None:
    """Write each file beside its target, then move them all into place, in order, or none."""
    path = next(iter(fills))
    try:
        with ExitStack() as cleanup:
            moves = []
            for path, fill in fills.items():
                target = Path(os.path.realpath(path))  # a link stays a link
                moves.append((_write_beside(target, fill, cleanup), target))
            _move_all(moves)
    except OSError as error:
        cause = "its folder does not exist" if not path.parent.exists() else error.strerror or error
        raise WorkbenchError(f"Cannot write {quote(path)}: {cause}.") from None


def _spare_name(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")


def _write_beside(target: Path, fill: Fill, cleanup: ExitStack) -> Path:
    exists = target.exists()
    if exists and not target.is_file():
        raise OSError(0, "it is a folder" if target.is_dir() else "it is not a regular file")
    if exists and not os.access(target, os.W_OK):  # a rename would not ask
        raise OSError(0, "it is read-only")
    new = _spare_name(target)
    with new.open("xb") as file:
        cleanup.callback(new.unlink, missing_ok=True)
        if exists:
            shutil.copymode(target, new)
        fill(file)
    return new


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """The last move commits. Until then, the files that were replaced can be put back."""
    replaced = []
    with ExitStack() as undo:
        for new, target in moves[:-1]:
            if target.exists():
                replaced.append(target.replace(_spare_name(target)))
                undo.callback(replaced[-1].replace, target)
            else:
                undo.callback(target.unlink, missing_ok=True)
            new.replace(target)
        new, target = moves[-1]
        new.replace(target)
        undo.pop_all()
    for old in replaced:
        old.unlink()
