"""How a gradient rule is written.

A rule is `rule(b, g, *inputs)`: `g` is the gradient of the node's output, and the rule returns one
gradient for each input, or None for an input that has none. Its docstring is the step's reason.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import Handle
from ..editing.editor import Editor
from ..ir.attribute_reader import attribute_of
from ..ir.dims import MaybeDim
from ..ir.graph import Node
from ..ir.types import DType
from ..support.errors import WorkbenchError, quote

Gradients = Sequence[Handle | None]
F = TypeVar("F", bound=Callable[..., Gradients])


class Rule(NamedTuple):
    build: Callable[..., Gradients]
    broadcasts: bool  # its gradients have the output's shape, and are summed to each input's
    all_outputs: bool  # `g` is a list, with a gradient or None for each output


RULES: dict[str, Rule] = {}


def gradient(*ops: str, broadcasts: bool = False, all_outputs: bool = False) -> Callable[[F], F]:
    def register(build: F) -> F:
        RULES.update(dict.fromkeys(ops, Rule(build, broadcasts, all_outputs)))
        return build

    return register


class Backward(ChangeBuilder):
    """The `b` of a gradient rule: every op as a method, and the forward node in hand."""

    def __init__(self, editor: Editor, node: Node) -> None:
        super().__init__(editor)
        self.node = node

    @property
    def y(self) -> Handle:
        """The forward node's output."""
        return self.wire(self.node.output)

    def refuse(self, why: str) -> NoReturn:
        raise WorkbenchError(f"There is no gradient for {self.node.label}: {why}.")

    def attribute(self, name: str) -> Any:
        return attribute_of(self.node, name, self.header)

    def dims_of(self, x: Handle) -> tuple[MaybeDim, ...]:
        if x.dims is None:
            self.refuse(f"the rank of {quote(x.name)} is unknown; give the inputs their shapes")
        return x.dims

    def rank_of(self, x: Handle) -> int:
        return len(self.dims_of(x))

    def shape_of(self, x: Handle, start: int = 0, end: int | None = None) -> Any:
        """Sizes of `x` as an operand: a constant where they are known, else a Shape node."""
        sizes = None if x.dims is None else x.dims[start:end]
        if sizes is not None and all(isinstance(size, int) for size in sizes):
            return np.array(sizes, np.int64)
        return self.Shape(x, start=start or None, end=end)

    def filled(self, number: float, like: Handle) -> Handle:
        if like.shape == ():
            return self.Constant(value=np.array(number, like.dtype))
        return self.ConstantOfShape(self.shape_of(like), value=np.full(1, number, like.dtype))

    def reshape_like(self, g: Handle, like: Handle) -> Handle:
        if g.dims is not None and g.dims == like.dims:
            return g
        return self.Reshape(g, self.shape_of(like), allowzero=1)

    def sum(self, g: Handle, axes: Sequence[int], keepdims: bool = True) -> Handle:
        return self.ReduceSum(g, axes=list(axes), keepdims=int(keepdims)) if axes else g

    def mean(self, g: Handle, axes: Sequence[int]) -> Handle:
        return self.ReduceMean(g, axes=list(axes)) if axes else g

    def cast(self, g: Handle, dtype: DType | None) -> Handle:
        return g if g.dtype == dtype else self.Cast(g, to=dtype)

    def channel_sums(self, g: Handle) -> Handle:
        """One sum for each channel. A vector, as BatchNormalization reads it, is one channel."""
        rank = self.rank_of(self.y)
        return self.sum(g, [0, *range(2, rank)], keepdims=rank == 1)

    def sum_to(self, g: Handle, like: Handle, dims: Sequence[MaybeDim]) -> Handle:
        """Undo broadcasting: `like` was stretched to `dims`, so its copies' gradients add up."""
        own = self.dims_of(like)
        extra = len(dims) - len(own)
        pairs = list(enumerate(zip(own, dims[extra:], strict=True)))
        g = self.sum(g, range(extra), keepdims=False)
        g = self.sum(g, [axis for axis, (size, full) in pairs if size == 1 and full != 1])
        if any(size != full and not isinstance(size, int) for _, (size, full) in pairs):
            # Only at run time is it known which symbolic sizes are 1.
            ones = self.Reshape(self.NonZero(self.Equal(self.Shape(like), 1)), [-1])
            g = self.reshape_like(self.ReduceSum(g, ones, noop_with_empty_axes=1), like)
        return g

    def node_name(self, wanted: str) -> str:
        forward = (self.node.name or self.node.op_type).lstrip("/")
        return self.editor.node_names.fresh(f"backward/{forward}/{wanted}")
