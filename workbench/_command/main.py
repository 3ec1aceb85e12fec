"""The command line: its arguments, its output, and its exit status."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NoReturn

from ..engine.precision.mixed import SMALL_FLOAT_NAMES
from ..engine.profiling.profile import MEASURES
from ..engine.support.errors import WorkbenchError, quote, suggest
from ..renderers.options import DIRECTIONS
from . import actions, deployment, launch
from .actions import BAD_INPUT, FINE, Result
from .output import complain, show
from .parsing import is_example, read_port
from .precision import precision

_INTERRUPTED = 130
_MODEL = "a model file, or the name of an example"
_REFERENCE = "or an .npz file of recorded values, or FILE.py:NAME for a module or a function"
_INPUTS = "an .npz or .json file of arrays by input name, or NAME=FILE.npy"
_EXIT = "Exit status: 0 fine, 1 the models differ, 2 bad input, a failed write or no check."


class _Asked(Exception):
    """The text for --help or --version. argparse would pass over a failure to print it."""


class _Parser(argparse.ArgumentParser):
    def _print_message(self, message: str, file: object = None) -> NoReturn:
        raise _Asked(message)

    def error(self, message: str) -> NoReturn:
        raise WorkbenchError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        result = _dispatch(words)
    except _Asked as asked:
        return _finish(Result(FINE, str(asked).rstrip(), {}), as_json=False)
    except SystemExit as end:  # from JupyterLab
        return end.code if isinstance(end.code, int) else int(end.code is not None)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:  # left to Python, it would exit with 1, which means "differs"
        known = isinstance(error, WorkbenchError)
        message = str(error) if known else f"{type(error).__name__}: {error}"
        complain(message)
        result = Result(BAD_INPUT, "", {"error": message})
    return _finish(result, as_json="--json" in words)


def _finish(result: Result, as_json: bool) -> int:
    try:
        show(result, as_json)
    except OSError as error:
        complain(f"Cannot write to standard output: {error.strerror}.")
        return BAD_INPUT
    return result.status


def _dispatch(words: list[str]) -> Result:
    commands = _commands()
    if not words or words[0] not in commands:
        arguments = _launch_parser(commands).parse_args(_not_a_misspelt_command(words, commands))
        return Result(launch.launch(arguments), "", {})
    arguments, extra = commands[words[0]].parse_known_args(words[1:])
    if getattr(arguments, "passes", None) and not any(word.startswith("-") for word in extra):
        arguments.passes += extra  # --passes one two
    else:
        arguments = commands[words[0]].parse_intermixed_args(words[1:])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result: Result = arguments.action(arguments)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if message != result.data.get("message"):  # a verdict of "differs" is also a warning
            complain(f"warning: {message}")
    return result


def _not_a_misspelt_command(words: list[str], commands: dict[str, _Parser]) -> list[str]:
    first = words[0] if words else ""
    is_model = os.path.exists(first) or is_example(first)
    if first.isalpha() and not is_model and (hint := suggest(first, commands)):
        raise WorkbenchError(f"There is no command or file {quote(first)}.{hint}")
    return words


def _launch_parser(commands: dict[str, _Parser]) -> _Parser:
    listed = "\n".join(f"  {name:11}{parser.description}" for name, parser in commands.items())
    parser = _Parser(
        prog="workbench",
        usage="workbench [model] [--port PORT] [--no-browser]\n       workbench COMMAND ...",
        description="Open JupyterLab on the tour or on a model, or run a command without it.",
        epilog=f"commands (each has --help and --json):\n{listed}\n\n{_EXIT}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("model", nargs="?", help=f"{_MODEL}; without one, the tour opens")
    add("--port", type=read_port, help="the port to listen on (default: 8888 or the next)")
    add("--no-browser", action="store_true", help="only print the address")
    add("--version", action="version", version=_version())
    return parser


def _version() -> str:
    try:
        return f"graph-workbench {metadata.version('graph-workbench')}"
    except metadata.PackageNotFoundError:
        return "graph-workbench, not installed"


def _commands() -> dict[str, _Parser]:
    commands = {}

    def command(action: Callable[[argparse.Namespace], Result], *models: str) -> Callable[..., Any]:
        name = action.__name__
        parser = commands[name] = _Parser(
            f"workbench {name}", description=action.__doc__, epilog=_EXIT, allow_abbrev=False
        )
        parser.set_defaults(action=action)
        for model in models:
            parser.add_argument(model.lower(), metavar=model, help=_MODEL)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        return parser.add_argument

    samples: dict[str, Any] = {
        "action": "append",
        "default": [],
        "metavar": "FILE",
        "help": _INPUTS,
    }
    tolerance: dict[str, Any] = {
        "type": float,
        "metavar": "ERROR",
        "help": "the relative error up to which outputs count as the same",
    }
    force: dict[str, Any] = {"action": "store_true", "help": "write it even if its outputs differ"}
    no_check: dict[str, Any] = {"action": "store_true", "help": "do not run the models"}
    backend: dict[str, Any] = {"choices": ("numpy", "onnxruntime"), "default": "numpy"}
    add = command(actions.optimize, "MODEL")
    add("out", metavar="OUT", help="the file to write")
    add("--passes", action="append", help="as in 'fuse_conv_bias,cast_optimization(lossy=True)'")
    add("--skip", action="append", default=[], metavar="PASSES", help="passes to leave out")
    add("--keep-quantize", action="store_true", help="do not fold a weight's QuantizeLinear")
    add("--opset", type=int, help="move to this opset first, up or down")
    add("--inputs", **samples)
    add("--report", metavar="FILE.html", help="write a report of every step")
    add("--tolerance", **tolerance)
    add("--force", **force)
    add("--no-check", **no_check)

    add = command(actions.compare)
    add("a", metavar="A", help=f"{_MODEL}; {_REFERENCE}")
    add("b", metavar="B", nargs="?", help="without it, A is run on numpy and on onnxruntime")
    add("--inputs", **samples)
    add("--backends", metavar="ONE,OTHER", help="each is numpy or onnxruntime")
    add("--tolerance", **tolerance)

    add = command(precision, "MODEL")
    add("out", metavar="OUT", nargs="?", help="the file to write")
    add("--inputs", **samples)
    add("--tolerance", **tolerance)
    add("--dtype", choices=SMALL_FLOAT_NAMES, help="what to convert to (default: float16)")
    add("--force", **force)
    add("--quantised", "--quantized", metavar="MODEL", help="rank this model's layers instead")
    add("--restore", type=int, metavar="COUNT", help="how many of its worst layers to restore")

    add = command(deployment.extract, "MODEL")
    add("out", metavar="OUT", help="the file to write")
    add(
        "--from",
        dest="start",
        action="append",
        metavar="NAME",
        help="a value that becomes an input",
    )
    add("--to", dest="end", action="append", metavar="NAME", help="a value that becomes an output")
    add("--scope", metavar="SCOPE", help="take the nodes of this name scope")
    add("--inputs", **samples)
    add("--force", **force)
    add("--no-check", **no_check)

    add = command(deployment.join, "FIRST", "SECOND")
    add("out", metavar="OUT", help="the file to write")
    add("--link", action="append", default=[], metavar="OUTPUT=INPUT", help="default: equal names")
    add("--inputs", **samples)
    add("--force", **force)
    add("--no-check", **no_check)

    add = command(deployment.profile, "MODEL")
    add("after", metavar="AFTER", nargs="?", help="a later form of the model, to time beside it")
    add("--inputs", **samples)
    add("--backend", **backend)
    add("--provider", action="append", metavar="NAME", help="one of onnxruntime's providers")
    add("--sort", choices=MEASURES, default="seconds")

    add = command(actions.diff, "A", "B")
    add("--report", metavar="FILE.html", help="write a report with pictures")

    add = command(actions.draw, "MODEL")
    add(
        "out",
        metavar="OUT",
        nargs="?",
        help="an .svg, .png, .pdf or .dot file; else SVG is printed",
    )
    add("-o", "--output", metavar="OUT", help="another way to give OUT")
    add("--direction", choices=DIRECTIONS, default="down")
    add("--open", action="append", metavar="SCOPE", help="a scope to unfold")
    add("--around", action="append", metavar="NAME", help="draw only what is near this node")

    add = command(actions.run, "MODEL")
    add("--inputs", **samples)
    add("--outputs", action="append", metavar="NAME", help="a value to compute, inner ones too")
    add("--backend", **backend)
    add("--seed", type=int, default=0, help="for inputs that are not given, and for random ops")
    add("--save", metavar="FILE.npz", help="write the outputs")

    add = command(actions.passes)
    add("model", metavar="MODEL", nargs="?", help="list only those that would change this model")
    return commands
