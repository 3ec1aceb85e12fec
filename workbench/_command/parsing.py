"""From words on the command line to graphs, passes and feeds."""

from __future__ import annotations

import ast
import json
import os
import runpy
import sys
from argparse import ArgumentTypeError
from collections.abc import Container, Sequence
from contextlib import redirect_stdout
from typing import Any

from .. import examples
from .._references import is_recording
from ..engine.executor.feed_files import read_feeds
from ..engine.files.arrays import refused_as
from ..engine.files.atomic import as_path
from ..engine.files.loading import load
from ..engine.ir.graph import Graph
from ..engine.passes.catalogue import find_pass
from ..engine.rewriting.base import Pass
from ..engine.support.errors import WorkbenchError, quote, raised, suggest

_LAST_PORT = 65535


def open_model(word: str) -> Graph:
    """A file or, where there is none of that name, an example."""
    if is_example(word):
        example: Graph = getattr(examples, word)()
        return example
    if word.isidentifier() and not os.path.isfile(word):
        hint = suggest(word, examples.__all__) or f" The examples: {', '.join(examples.__all__)}."
        raise WorkbenchError(f"There is no file or example {quote(word)}.{hint}")
    return load(word)


def open_reference(word: str) -> Any:
    """A model, a recording, or FILE.py:NAME for a module or a function. That file is run."""
    file, _, name = word.rpartition(":")
    if word.endswith(".py"):
        raise WorkbenchError(
            f"Name the module or the function too, as in {quote(word + ':model')}."
        )
    if not file.endswith(".py"):
        return word if is_recording(word) else open_model(word)
    defined = _run_script(file)
    is_class = isinstance(defined.get(name), type)
    if is_class or not callable(defined.get(name)):
        others = (key for key, item in defined.items() if callable(item))
        hint = " It is a class: name an instance of it." if is_class else suggest(name, others)
        raise WorkbenchError(f"{quote(file)} has no module or function {quote(name)}.{hint}")
    return defined[name]


def _run_script(file: str) -> dict[str, Any]:
    """As Python would, but not as `__main__`. What it prints stays out of the result."""
    path = as_path(file).resolve()
    if not path.is_file():
        raise WorkbenchError(f"There is no file {quote(file)}.")
    sys.path.insert(0, str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            return runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:
        raise WorkbenchError(f"Running {quote(file)} failed with {raised(error)}.") from error


def is_example(word: str) -> bool:
    return word in examples.__all__ and not os.path.isfile(word)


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


def read_inputs(graph: Graph, words: Sequence[str]) -> list[dict[str, Any]]:
    """One set of feeds for each .npz or .json file. Each NAME=FILE.npy goes into all of them."""
    files = [word for word in words if "=" not in word or os.path.exists(word)]
    pairs = [word.rpartition("=") for word in words if word not in files]
    named = {name: _read_file(graph, path, f"{name}={path}") for name, _, path in pairs}
    sets = [_read_file(graph, path, path, skip=named) for path in files]
    return [feeds | named for feeds in sets or [{}] if feeds or named]


def _read_file(graph: Graph, name: str, word: str, skip: Container[str] = ()) -> Any:
    path = as_path(name)
    with refused_as(f"Cannot read inputs from {quote(name)}"), path.open("rb") as file:
        if path.suffix.lower() == ".json":
            content = json.load(file)
        else:
            content = read_feeds(graph, file, "it is not an .npz, .npy or .json file", skip)
    if (name == word) != isinstance(content, dict):
        raise WorkbenchError(
            f"{quote(word)} is neither a file of arrays by input name nor NAME=FILE.npy."
        )
    return content


def read_port(word: str) -> int:
    """0 asks the system for a free one."""
    try:
        if 0 <= int(word) <= _LAST_PORT:
            return int(word)
    except ValueError:
        pass
    raise ArgumentTypeError(f"a port is a number from 0 to {_LAST_PORT}, not {quote(word)}")
