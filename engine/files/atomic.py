"""Replacing a file in one step, so that a failure, a kill or a power cut leaves it whole."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from ..support.errors import WorkbenchError, quote

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")
Fill = Callable[[BinaryIO], object]


def as_path(path: object) -> Path:
    """A path as people write it, `~` included."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise WorkbenchError(f"{quote(path)} is not a path.")
    return Path(os.path.expanduser(text))


def real_path(path: Path) -> Path:
    """Where its links lead. `Path.resolve` would raise on a loop of them."""
    return Path(os.path.realpath(path))


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write one file, or raise a WorkbenchError and leave it as it was."""
    replace_file(as_path(path), lambda file: file.write(data))


def replace_file(path: Path, fill: Fill) -> None:
    target = real_path(path)  # a link stays a link
    with writing(path):
        with_staging(target, lambda staging: move(staging.write(fill, like=target), target))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """An OSError becomes a WorkbenchError that names `path`."""
    try:
        yield
    except OSError as error:
        is_there = os.path.exists(path.parent)
        cause = (error.strerror or error) if is_there else "its folder does not exist"
        raise WorkbenchError(f"Cannot write {quote(path)}: {cause}.") from None


class Staging:
    """A hidden folder beside a target, where files are made whole before they take their places."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = folder / "lock"

    def write(self, fill: Fill, like: Path) -> Path:
        """A new file, safe on disk, with the permissions of `like` if that is a file."""
        new = self.folder / os.urandom(6).hex()
        with new.open("xb") as file:
            if like.is_file() and not like.is_symlink():
                shutil.copymode(like, new)
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        return new

    def empty(self) -> None:
        for file in self.folder.iterdir():
            if file != self.lock:
                file.unlink()


def with_staging(
    target: Path, work: Callable[[Staging], T], tidy: Callable[[Staging], None] = Staging.empty
) -> T:
    """Do `work` with the target's staging folder, which `tidy` empties before and after.

    One writer has the folder at a time, so what is found in it was left by one that was killed.
    """
    check_replaceable(target)
    staging = Staging(target.with_name(f".{target.name[:60]}.saving"))
    with _locked(staging):
        try:
            tidy(staging)
            return work(staging)
        finally:
            with suppress(OSError):  # what stays is for the next writer
                tidy(staging)
                staging.lock.unlink(missing_ok=True)
                staging.folder.rmdir()


def _locked(staging: Staging) -> AbstractContextManager[object]:
    """Make the folder, and wait for its lock, which ends with the process however that ends."""
    while True:
        if staging.folder.is_symlink() or staging.folder.is_file() or staging.lock.is_symlink():
            raise OSError(0, f"{quote(staging.folder.name)} is in the way")
        with suppress(FileExistsError):
            staging.folder.mkdir()
        if sys.platform == "win32":
            return nullcontext()
        # The writer before us removes the lock and the folder as it leaves.
        with suppress(FileNotFoundError), ExitStack() as stack:
            lock = stack.enter_context(staging.lock.open("ab"))
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(lock.fileno()), staging.lock.stat()):
                stack.pop_all()
                return lock


def check_replaceable(target: Path) -> None:
    """A rename would not ask."""
    if target.is_symlink() or not target.exists():
        return
    if not target.is_file():
        raise OSError(0, "it is a folder" if target.is_dir() else "it is not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(0, "it is read-only")


def move(staged: Path, target: Path) -> None:
    """Put a file in its place. The folder is synced, so that moves reach the disk in order."""
    os.replace(staged, target)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
