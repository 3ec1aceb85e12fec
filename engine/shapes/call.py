"""One use of an op, as the shape rules see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from onnx import NodeProto

from ..ir.attributes import decode_attribute
from ..ir.dims import MaybeDim
from ..ir.graph import Graph, Problem, ProblemKind
from ..ir.schemas import default_attributes, find_schema, input_position
from ..ir.types import Type

Dims = Sequence[MaybeDim]
F = TypeVar("F", bound=Callable[..., Any])


class Misfit(Exception):
    """The inputs or attributes don't fit the op. Says what is wrong and what would be right."""

    def __init__(self, text: str, kind: ProblemKind = "misfit") -> None:
        super().__init__(text)
        self.problem = Problem(f"{text}.", kind)


class Unknown(Exception):
    """A rule needs something that is known only at run time, so it has nothing to say."""


class Call:
    def __init__(
        self,
        proto: NodeProto,
        types: Sequence[Type | None],
        opset: int,
        floats: Sequence[Sequence[float] | None] = (),
    ) -> None:
        self.proto = proto
        self.op = proto.op_type
        self.types = types  # None where an optional input is left out
        self.opset = opset
        self._floats = floats

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The node's attributes over the op's defaults."""
        given = {a.name: decode_attribute(a) for a in self.proto.attribute}
        return default_attributes(self.op, "", self.opset) | given

    def has(self, index: int) -> bool:
        return index < len(self.types) and self.types[index] is not None

    def input_name(self, index: int) -> str:
        """What the op's definition calls an input."""
        schema = find_schema(self.op, "", self.opset)
        return schema.inputs[index].name if schema else f"input {index}"

    def type(self, index: int) -> Type:
        return (self.types[index] if index < len(self.types) else None) or Type()

    def dims(self, index: int = 0) -> list[MaybeDim]:
        dims = self.type(index).dims
        if dims is None:
            raise Unknown
        return list(dims)

    def entries(self, index: int) -> list[MaybeDim]:
        """The entries of an integer input, with None for each that is unknown."""
        type_ = self.type(index)
        if type_.data is not None:
            return list(type_.data)
        shape = type_.static_shape
        if shape is None or len(shape) > 1 or sum(shape) > 128:
            raise Unknown
        return [None] * (shape[0] if shape else 1)

    def ints(self, which: int | str) -> list[int] | None:
        """The numbers of an input, or of what is an attribute in older opsets. None if left out."""
        if isinstance(which, str) and which in self.attributes:
            return list(self.attributes[which])
        index = input_position(self.op, "", self.opset, which) if isinstance(which, str) else which
        if index is None or not self.has(index):
            return None
        if (numbers := Type(data=tuple(self.entries(index))).ints) is None:
            raise Unknown
        return numbers

    def floats(self, index: int) -> Sequence[float]:
        found = self._floats[index] if index < len(self._floats) else None
        if found is None:
            raise Unknown
        return found


def axis_in(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        allowed = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise Misfit(f"axis {axis} is out of range for rank {rank}; {allowed}")
    return axis % rank


def axes_in(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise Misfit(f"axes {list(axes)} name an axis twice; give each once")
    return found


def differ(a: MaybeDim, b: MaybeDim) -> bool:
    """True only when two sizes are certainly not the same."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def shapes_differ(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    return a is not None and b is not None and (len(a) != len(b) or any(map(differ, a, b)))


def registrar(table: dict[str, F]) -> Callable[..., Callable[[F], F]]:
    """A decorator that files a function in `table` under each op that it names."""

    def for_ops(*ops: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            table.update(dict.fromkeys(ops, function))
            return function

        return register

    return for_ops


# A rule checks a call, and gives the dims of its first outputs (None: ONNX's own answer stands).
ShapeRule = Callable[[Call], Sequence[Dims | None]]
SHAPE_RULES: dict[str, ShapeRule] = {}
shape_rule = registrar(SHAPE_RULES)


class Inferred(NamedTuple):
    types: tuple[Type, ...]  # an unknown size is None here: see `with_symbols`
    bodies: Mapping[str, Graph]  # with the types that this node hands them
    problem: Problem | None
