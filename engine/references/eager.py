"""What an eager run of a module did: its calls, its tensors and its decisions.

The bridge to PyTorch fills these records, and all that reads them works without PyTorch.
"""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..ir.scopes import ScopePath
from ..ir.sources import SourceLine, describe_stack
from ..ir.types import Array
from ..support.errors import printable, quote
from .sketches import Sketch

Stack = Sequence[SourceLine]  # from the outermost frame


@dataclass(eq=False)
class Call:
    """One call of one module."""

    name: str  # as in `named_modules()`
    kind: str  # its class
    outer: Call | None
    number: int  # how often the module was called before
    is_training: bool
    stack: Stack  # down to the first line of its `forward`
    start: int  # the results from `start` to `end` were made in it
    end: int = 0
    inner: list[Call] = field(default_factory=list)
    returned: list[Result] = field(default_factory=list)
    path: list[SourceLine | str] = field(default_factory=list)  # its own lines, ops and calls

    @property
    def key(self) -> tuple[str, int]:
        """What it goes by in another run."""
        return self.name, self.number

    @property
    def label(self) -> str:
        kind = printable(self.kind)
        return f"{quote(self.name)} ({kind})" if self.name else f"the top module ({kind})"

    def outwards(self) -> Iterator[Call]:
        """Itself, and the calls that it is in."""
        yield self
        if self.outer is not None:
            yield from self.outer.outwards()

    def holds(self, other: Call | None) -> bool:
        return other is not None and self in other.outwards()


class Weight(NamedTuple):
    name: str
    tensor: Any


@dataclass(eq=False)
class Result:
    """A tensor that an op gave."""

    op: str
    sketch: Sketch
    operands: Sequence[Result] = ()
    weights: Sequence[Weight] = ()  # the parameters and buffers that the op read
    call: Call | None = None  # None for an input
    stack: Stack = ()
    number: int = -1
    is_part: bool = False  # it holds only some entries of its operand
    is_signal: bool = False  # it comes from a float input or a parameter, and so is no mask
    literals: tuple[float, ...] = ()  # the Python numbers that it computed with
    folds_to: tuple[Array, Array] | None = None  # a batch norm's scale, and the bias after it


class Decision(NamedTuple):
    """Python took something out of the run that an exporter can only freeze."""

    kind: str  # "branch" on a tensor, "number" out of one, or "export" for asking about it
    question: str  # the function that was called
    answer: Any
    call: Call
    stack: Stack
    at: int  # how many results were made before it
    site: object  # the instruction that asked, since a line may hold several


class WhatIf(NamedTuple):
    """A change to one eager run. If the graph then agrees, the change names the cause."""

    training: tuple[str, bool] | None = None  # a module, and the mode to put it in
    exporter: str | None = None  # the one to pretend to be under
    flipped: int | None = None  # the decision to take the other way


@dataclass
class EagerRun:
    returned: Any = None
    calls: list[Call] = field(default_factory=list)  # as they end, so inner ones first
    results: list[Result] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    numbers: set[float] = field(default_factory=set)  # that the user's code names

    @property
    def top(self) -> Call:
        return self.calls[-1]

    @cached_property
    def calls_by_key(self) -> dict[tuple[str, int], Call]:
        return {call.key: call for call in self.calls}

    @cached_property
    def readers(self) -> dict[Result, list[Result]]:
        found = defaultdict(list)
        for result in self.results:
            for operand in result.operands:
                found[operand].append(result)
        return found

    def reads(self, call: Call) -> list[Result]:
        """What it takes from outside, through its arguments or in any other way."""
        read = (x for result in self.results[call.start : call.end] for x in result.operands)
        return list(dict.fromkeys(x for x in read if x.number < call.start))

    def call_at(self, scope: ScopePath | None, before: int) -> Call | None:
        """The innermost call that a node's scope names, and of several the last to start."""
        if scope is None:
            return None
        call = self.top
        for part in scope:
            named = [inner for inner in call.inner if _is_called(inner, part)]
            if not named and call is not self.top:
                break  # at the top, the graph may have been exported from a wrapper
            started = [inner for inner in named if inner.start <= before]
            call = (started[-1:] or named or [call])[0]
        return call


def where(stack: Stack) -> str:
    lines = [line._replace(code=linecache.getline(line.path, line.number)) for line in stack]
    return f"`{describe_stack(lines)}`" if lines else "an unknown line"


def _is_called(call: Call, part: str) -> bool:
    """TorchScript gives the end of a name, and '_1' after it for a second call."""
    names = (part, part.removesuffix(f"_{call.number}"))
    return any(f".{call.name}".endswith(f".{name}") for name in names)
