"""Putting a model and its weights file in place, with one rename as the commit point.

The weights go first, under a name that the old model does not read, and then the model. If they
are to have the old weights' name, a copy under a spare name serves while that file is replaced:

    NAME.1.data   the new weights
    NAME          the new model, reading NAME.1.data      <- the commit
    NAME.data     the new weights again
    NAME          the new model, reading NAME.data
    NAME.1.data   is removed

A hard link would save the copy, but onnx refuses to read a weights file that has two names.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ..support.errors import quote
from .atomic import (
    Fill,
    Staging,
    check_replaceable,
    move,
    real_path,
    sync_folder,
    with_staging,
    writing,
)
from .external_data import fingerprint, keep_readable
from .formats import format_of_name
from .ownership import open_user, other_user, weights_of

ModelBeside = Callable[[str], Fill]  # what writes the model, given the name of its weights file


def commit(path: Path, model: ModelBeside, weights: Fill | None = None) -> list[str]:
    """Write the files, and give what the user should be told of where they went."""
    with writing(path):
        real, here = real_path(path), real_path(path.parent) / path.name
        keeps_real = path.is_symlink() and _must_stay(real, here, weights is not None)
        target = here if keeps_real else real
        if user := open_user(target):
            raise OSError(0, f"it holds the weights of {quote(user)}")
        work = partial(_replace, target, model, weights)
        name = with_staging(target, work, partial(_tidy, target))
    remarks = []
    if keeps_real:
        remarks.append(f"{quote(path)} was a link and is now a file; {quote(real)} is unchanged.")
    if name and name != (usual := next(_weights_names(target))):
        cause = _why_not(usual, target)
        remarks.append(f"The weights of {quote(path)} are in {quote(name.name)}, as {cause}.")
    return remarks


def _replace(
    target: Path, model: ModelBeside, weights: Fill | None, staging: Staging
) -> Path | None:
    """Gives the weights file that the new model reads."""
    if old := weights_of(target):  # a numbered name is ours, and goes with its model
        numbered = set(_weights_files(target)) - {next(_weights_names(target))}
        _claim(staging, *(file for file in numbered if real_path(file) in old))
    if weights is None:
        move(staging.write(model(""), like=target), target)
        return None
    names = (name for name in _weights_names(target) if _may_take(name, target, old))
    name = next(names)
    with writing(name):
        check_replaceable(name)
        new_weights = staging.write(weights, like=name if name.exists() else target)
    new_model = staging.write(model(name.name), like=target)
    _claim(staging, new_weights, name)
    if real_path(name) not in old:
        _move_pair(new_weights, name, new_model, target)
        return name
    spare = next(other for other in names if real_path(other) not in old)
    copy = staging.write(partial(_copy, new_weights), like=new_weights)
    _claim(staging, copy)
    _move_pair(copy, spare, staging.write(model(spare.name), like=target), target)
    try:
        _move_pair(new_weights, name, new_model, target)
    except OSError:  # the model is saved all the same
        return spare
    return name


def _must_stay(real: Path, link: Path, has_weights: bool) -> bool:
    """Whether to replace a link, and not the file that it leads to.

    A file without a model's extension is a cache's blob, which other models may share. And
    onnxruntime looks for weights beside the link, where the real file could not find them.
    """
    is_blob = real.is_file() and not format_of_name(real.name)
    return is_blob or (has_weights and real.parent != link.parent and not real.is_dir())


def _weights_names(model: Path) -> Iterator[Path]:
    for number in itertools.count():
        yield model.with_name(f"{model.name}{f'.{number}' * (number > 0)}.data")


def _weights_files(model: Path) -> list[Path]:
    """The files that have one of those names."""
    pattern = re.compile(rf"{re.escape(model.name)}(\.\d+)?\.data")
    return [model.with_name(name) for name in os.listdir(model.parent) if pattern.fullmatch(name)]


def _may_take(name: Path, model: Path, old: set[Path]) -> bool:
    """Whether the name is free, or is the replaced model's alone."""
    if os.path.lexists(name) and real_path(name) not in old:
        return False
    return other_user(name, model) is None


def _why_not(usual: Path, model: Path) -> str:
    with suppress(OSError):
        if user := other_user(usual, model):
            return f"{quote(user.name)} uses {quote(usual.name)}"
    return f"{quote(usual.name)} was not free to replace"


def _move_pair(weights: Path, name: Path, model: Path, target: Path) -> None:
    keep_readable(name)
    move(weights, name)
    move(model, target)


def _copy(source: Path, file: BinaryIO) -> None:
    with source.open("rb") as opened:
        shutil.copyfileobj(opened, file, 1 << 20)


def _claim(staging: Staging, *files: Path) -> None:
    """Note on disk that these very files may be removed, should no model come to use them."""
    for file in filter(os.path.lexists, files):
        _mark_of(file, staging).touch()
    sync_folder(staging.folder)


def _mark_of(file: Path, staging: Staging) -> Path:
    """It outlasts a rename of the file, and fits no other file that comes to have its name."""
    return staging.folder / ("-".join(map(str, fingerprint(file.lstat()))) + ".claim")


def _tidy(model: Path, staging: Staging) -> None:
    """Remove the claimed weights files that no model uses, and what is in the staging folder."""
    if any(staging.folder.glob("*.claim")):
        used = weights_of(model)
        for file in _weights_files(model):
            is_spare = _mark_of(file, staging).exists() and real_path(file) not in used
            if is_spare and other_user(file, model) is None:
                keep_readable(file)
                file.unlink()
    staging.empty()
