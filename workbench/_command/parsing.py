"""From words on the command line to graphs, passes and feeds."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Sequence
from typing import Any

from .. import examples
from ..engine.files.arrays import read_arrays, refused_as
from ..engine.files.atomic import as_path
from ..engine.files.loading import load
from ..engine.ir.graph import Graph
from ..engine.passes.catalogue import find_pass
from ..engine.rewriting.base import Pass
from ..engine.support.errors import WorkbenchError, quote, suggest


def open_model(word: str) -> Graph:
    """A file or, where there is none of that name, an example."""
    if os.path.isfile(word) or not word.isidentifier():
        return load(word)
    if word not in examples.__all__:
        hint = suggest(word, examples.__all__) or f" The examples: {', '.join(examples.__all__)}."
        raise WorkbenchError(f"There is no file or example {quote(word)}.{hint}")
    example: Graph = getattr(examples, word)()
    return example


def read_passes(words: Sequence[str]) -> list[Pass]:
    """Names between commas, each perhaps with options as in Python. Nothing is evaluated."""
    text = ",".join(word.strip().strip(",") for word in words)
    try:
        listed = ast.parse(f"[{text}]", mode="eval").body
        return [_read_pass(item) for item in getattr(listed, "elts", [listed])]
    except (SyntaxError, ValueError, RecursionError):
        raise WorkbenchError(
            f"Cannot read the passes {quote(text)}. Write them as in "
            "'noop_elimination,cast_optimization(lossy=True)'; `workbench passes` lists them."
        ) from None


def _read_pass(item: ast.expr) -> Pass:
    match item:
        case ast.Name(id=name):
            return find_pass(name)
        case ast.Call(func=ast.Name(id=name), args=[], keywords=options):
            return find_pass(name)(**{str(o.arg): ast.literal_eval(o.value) for o in options})
    raise ValueError


def read_inputs(words: Sequence[str]) -> list[dict[str, Any]]:
    """One set of feeds for each .npz or .json file. Each NAME=FILE.npy goes into all of them."""
    sets, named = [], {}
    for word in words:
        name, equals, path = word.rpartition("=")
        is_named = bool(equals) and not os.path.exists(word)
        content = _read_file(path if is_named else word)
        if is_named == isinstance(content, dict):
            raise WorkbenchError(
                f"{quote(word)} is neither a file of arrays by input name nor NAME=FILE.npy."
            )
        if is_named:
            named[name] = content
        else:
            sets.append(content)
    return [feeds | named for feeds in sets or [{}] if feeds or named]


def _read_file(name: str) -> Any:
    path = as_path(name)
    with refused_as(f"Cannot read inputs from {quote(name)}"), path.open("rb") as file:
        if path.suffix.lower() == ".json":
            return json.load(file)
        return read_arrays(file, "it is not an .npz, .npy or .json file")
