"""What Python's frames tell of an eager run: where it is, and which numbers its code names."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ..engine.ir.sources import SourceLine, is_torchs, is_users

_HERE = os.path.dirname(__file__)
_PRODUCT = __name__.partition(".")[0] + "."


def frames_below(entry: FrameType | None) -> list[FrameType]:
    """The module's own frames, from the outermost. `entry` is the one that called it."""
    frames, frame = [], inspect.currentframe()
    while frame is not None and frame is not entry:
        if not frame.f_code.co_filename.startswith(_HERE):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def line_of(frame: FrameType) -> SourceLine:
    return SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def first_line(function: Any) -> list[SourceLine]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return [SourceLine(code.co_filename, code.co_firstlineno, code.co_name)] if code else []


def named_numbers(frame: FrameType, module: Any) -> set[float]:
    """The literals in the user's code, and the attributes and globals that it reads."""
    code = frame.f_code
    if not is_users(code.co_filename):
        return set()
    spaces = getattr(module, "__dict__", {}), frame.f_globals
    named = (space.get(name) for space in spaces for name in code.co_names)
    items: tuple[Any, ...] = (*code.co_consts, *named)
    return {x for x in items if type(x) in (int, float) and abs(x) < math.inf}


@contextmanager
def tracing_lines(
    note: Callable[[SourceLine], None], is_model: Callable[[str], bool]
) -> Iterator[None]:
    """Note each line of the model's own code as it runs. No op shows a branch on a size."""

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            note(line_of(frame))
        return on_line

    def on_call(frame: FrameType, *_: Any) -> Any:
        path = frame.f_code.co_filename
        is_ours = frame.f_globals.get("__name__", "").startswith(_PRODUCT)
        return on_line if is_model(path) and not (is_ours or is_torchs(path)) else None

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)
