"""The line of Python that a node came from, out of the stack trace that its exporter noted."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from onnx import NodeProto

from ..support.errors import printable
from .metadata import read_entry

_STACK_TRACE = "pkg.torch.onnx.stack_trace"

_LONGEST_TRACE = 1 << 16  # characters that are read
# As Python prints a frame, outermost first, and as TorchScript does, innermost first.
_PYTHON_FRAME = re.compile(
    r'^ *File "([^"\n]+)", line (\d{1,9}), in (.*)(?:\n +(?!File )(\S.*))?', re.M
)
_SCRIPT_FRAME = re.compile(r"^(.+)\((\d{1,9})\): (\S+)$", re.M)
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib/python3[.\d]*)/")
_CELL = re.compile(r"/ipykernel_\d+/\d+\.py$")  # its name is a hash, which tells a reader nothing
_EXPORTER = re.compile(r"(?:^|/)torch/(?:onnx/|jit/_trace)")


class SourceLine(NamedTuple):
    path: str
    number: int
    function: str = ""
    code: str = ""

    def __str__(self) -> str:
        """'file:line: code'. A library's file keeps the folders below site-packages."""
        path = self.path.replace("\\", "/")
        installed = _INSTALLED.match(path)
        name = path[installed.end() :] if installed else path.rpartition("/")[2]
        name = "cell" if _CELL.search(path) else name
        return printable(f"{name}:{self.number}: {self.code.strip()}".removesuffix(": "), 240)


@lru_cache(maxsize=1024)
def is_users(path: str) -> bool:
    """Whether a file is neither an installed library's nor made up by PyTorch."""
    is_generated = path.startswith(("<eval_with_key", "<frozen"))
    return not (is_generated or is_torchs(path) or _INSTALLED.match(path.replace("\\", "/")))


@lru_cache(maxsize=1024)
def is_torchs(path: str) -> bool:
    path = path.replace("\\", "/")
    installed = _INSTALLED.match(path)
    return bool(installed and path.startswith("torch/", installed.end())) or "/torch/nn/" in path


def describe_stack(stack: Sequence[SourceLine]) -> str | None:
    """The user's innermost line, of a stack that starts at the outermost.

    That line may only call a library's whole model, so a line of the library's follows it
    if there is a `forward` on the way.
    """
    own = [line for line in stack if not is_torchs(line.path)] or list(stack)
    users = [depth for depth, line in enumerate(own) if is_users(line.path)]
    if not users:
        return str(own[-1]) if own else None
    has_model = any(line.function == "forward" for line in own[users[-1] + 1 :])
    return f"{own[users[-1]]} → {own[-1]}" if has_model else str(own[users[-1]])


def exported_source(proto: NodeProto) -> str | None:
    text = read_entry(proto, _STACK_TRACE) or proto.doc_string
    return source_in(text) if text and isinstance(text, str) else None  # bytes, if not UTF-8


def with_stack_trace_of(origin: NodeProto, proto: NodeProto) -> NodeProto:
    """A copy of `proto` that holds the trace, in the place where `origin` does."""
    heir = copy.deepcopy(proto)
    if trace := read_entry(origin, _STACK_TRACE):
        heir.metadata_props.add(key=_STACK_TRACE, value=trace)
    elif not heir.doc_string:
        heir.doc_string = origin.doc_string
    return heir


@lru_cache(maxsize=1024)
def source_in(text: str) -> str | None:
    text = text.replace("\r\n", "\n")
    if frames := _PYTHON_FRAME.findall(text[-_LONGEST_TRACE:]):
        return describe_stack([SourceLine(path, int(n), *rest) for path, n, *rest in frames])
    frames = _SCRIPT_FRAME.findall(text[:_LONGEST_TRACE])
    lines = (SourceLine(path, int(number), function) for path, number, function in frames)
    # Beyond the exporter's own frames lies only the script that called it.
    inside = takewhile(lambda line: not _EXPORTER.search(line.path.replace("\\", "/")), lines)
    return describe_stack(list(inside)[::-1])
