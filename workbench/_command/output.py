"""What a command prints, on streams that may be full, closed or in any encoding."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import sys
from typing import Any, TextIO

from ..engine.support.errors import printable
from .actions import Result

_LONGEST_LINE = 10_000


def show(result: Result, as_json: bool) -> None:
    """Raises OSError if the write fails. A reader that has left, like `head`, is no error."""
    with contextlib.suppress(BrokenPipeError):
        if as_json:
            _write(json.dumps(_strict(result.data), indent=2), sys.stdout)
        elif result.verbatim:
            _write(result.text, sys.stdout, "utf-8")
        elif result.text:
            _write(_for_terminal(result.text), sys.stdout)


def complain(message: str) -> None:
    with contextlib.suppress(OSError):  # the exit status still tells
        _write(_for_terminal(f"workbench: {message}"), sys.stderr)


def _strict(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings, as does any type that it lacks."""
    return json.loads(json.dumps(data, default=str), parse_constant=str)


def _for_terminal(text: str) -> str:
    return "\n".join(printable(line, _LONGEST_LINE) for line in text.split("\n"))


def _write(text: str, stream: TextIO | None, encoding: str | None = None) -> None:
    if stream is None:  # it was closed when Python started
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(text, file=stream, flush=True)
    except OSError:
        # Python would try what is left in the buffer again as it exits, and give the status 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
