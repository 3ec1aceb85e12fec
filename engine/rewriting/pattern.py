"""Patterns: a plain function of `op` and some variables, called once to get a tree."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


def _operator(op: str, reflected: bool = False) -> Callable[[Pattern, Any], Pattern]:
    def apply(self: Pattern, other: Any) -> Pattern:
        operands = (self, as_pattern(other))
        return OpPattern((op,), operands[::-1] if reflected else operands)

    return apply


class Pattern:
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__, __matmul__ = _operator("Pow"), _operator("MatMul")


@dataclass(frozen=True, eq=False)
class Variable(Pattern):
    """Any value; the same one wherever the variable stands."""

    name: str
    optional: bool = False  # its parameter defaults to None: the input may be left out
    rest: bool = False  # its parameter is *rest: all the remaining inputs


@dataclass(frozen=True, eq=False)
class Number(Pattern):
    """A constant whose one entry is this number, as its dtype stores it."""

    number: float


@dataclass(frozen=True, eq=False)
class Constant(Pattern):
    variable: Pattern


@dataclass(frozen=True, eq=False)
class OpPattern(Pattern):
    """The first output of a node of one of these ops."""

    ops: tuple[str, ...]
    inputs: tuple[Pattern, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None  # the replacement gets the node under this name


def as_pattern(item: Any) -> Pattern:
    return item if isinstance(item, Pattern) else Number(item)


class Ops:
    """The `op` of a pattern function."""

    def __getattr__(self, op: str) -> Callable[..., Pattern]:
        return self.any_of(op)

    def any_of(self, *ops: str) -> Callable[..., Pattern]:
        """`op.any_of("Add", "Sub")(x, y)` matches either op."""

        def make(*inputs: Any, name: str | None = None, **attributes: Any) -> Pattern:
            return OpPattern(ops, tuple(map(as_pattern, inputs)), attributes, name)

        return make

    def constant(self, variable: Pattern) -> Pattern:
        """The variable, if it is a constant (or an optional input that is left out)."""
        return Constant(variable)


def trace_pattern(function: Callable[..., Pattern]) -> Pattern:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    variables = [
        Variable(p.name, p.default is None, p.kind is p.VAR_POSITIONAL) for p in parameters
    ]
    return function(Ops(), *variables)
