"""Stacks, interleavings and added axes, in their simplest spelling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..builder.builder import Builder
from ..builder.handle import Handle
from ..editing.editor import Change
from ..ir.dims import MaybeDim, mul
from ..ir.graph import Graph, Node, Value
from ..rewriting.rewrite import Operand, Rewrite, node_pass
from ..rewriting.rule import rule
from .kit import dims_of, producer_if, require_one_use


def _common_dims(b: Rewrite, parts: Sequence[Operand]) -> tuple[MaybeDim, ...]:
    dims = dims_of(parts[0])
    b.require(all(part.dims == dims for part in parts), "the parts may differ in shape")
    return dims


def _widened(dims: tuple[MaybeDim, ...], axis: int, times: int) -> tuple[MaybeDim, ...]:
    return (*dims[:axis], mul(dims[axis], times), *dims[axis + 1 :])


@rule(
    lambda op, apart, together, axis, perm, *parts: op.Reshape(
        op.Transpose(op.Reshape(op.Concat(*parts, axis=axis), apart, name="split"), perm=perm),
        together,
        name="merge",
    ),
    on_type_change="skip",
    example="""(float[1,2,3,3] p, float[1,2,3,3] q) => (float[1,4,3,3] y)
        <int64[5] apart = {1, 2, 2, 3, 3}, int64[4] together = {1, 4, 3, 3}>
        { c = Concat<axis = 1>(p, q)  r = Reshape(c, apart)
          t = Transpose<perm = [0, 2, 1, 3, 4]>(r)  y = Reshape(t, together) }""",
)
def detect_concat_interleave(
    b: Rewrite, parts: list[Handle], axis: int, perm: list[int] | None, split: Node, merge: Node
) -> Handle:
    """A Concat and a shuffle that alternates its parts' entries are an Interleave."""
    dims = _common_dims(b, parts)
    axis %= len(dims)
    b.require(
        split.output.dims == (*dims[:axis], len(parts), *dims[axis:]),
        f"{split.label} does not give the {len(parts)} parts an axis of their own",
    )
    swapped = [*range(axis), axis + 1, axis, *range(axis + 2, len(dims) + 1)]
    b.require(perm == swapped, f"the Transpose has perm={perm}, not {swapped}")
    b.require(
        merge.output.dims == _widened(dims, axis, len(parts)),
        f"{merge.label} does not bring back the Concat's shape",
    )
    b.because(f"The shuffle takes an entry from each part in turn, along axis {axis}.")
    return b.Interleave(*parts, axis=axis)


def _pixel_shuffle_example() -> Graph:
    b = Builder()
    p, q, r, s = (b.input(name, [1, 2, 3, 3]) for name in "pqrs")
    return b.build(b.Interleave(b.Interleave(p, q, axis=2), b.Interleave(r, s, axis=2), axis=3))


@rule(
    lambda op, p, q, r, s, first, second, outer: op.Interleave(
        op.Interleave(p, q, axis=first), op.Interleave(r, s, axis=second), axis=outer
    ),
    on_type_change="skip",
    example=_pixel_shuffle_example,
)
def concat_to_pixel_shuffle(
    b: Rewrite, p: Handle, q: Handle, r: Handle, s: Handle, first: int, second: int, outer: int
) -> Handle:
    """Four images interleaved by row and by column are a Concat and a DepthToSpace."""
    b.require(len(_common_dims(b, [p, q, r, s])) == 4, "the parts are not images, of rank 4")
    axes = first % 4, second % 4, outer % 4
    b.require(axes in ((2, 2, 3), (3, 3, 2)), "they are not interleaved by row and by column")
    b.require(
        p.dtype in (np.float16, np.float32), "DepthToSpace is made only for float16 and float32"
    )
    b.because("DepthToSpace lays four blocks of channels out as the corners of each 2×2 square.")
    corners = (p, r, q, s) if axes[0] == 2 else (p, q, r, s)  # in reading order
    return b.DepthToSpace(b.Concat(*corners, axis=1), blocksize=2)


def _stacked(b: Rewrite, node: Node) -> tuple[list[Value], int] | None:
    """The parts and new axis of a Stack, or of a Concat of Unsqueezes, as exporters write it."""
    rank = node.output.rank
    if not rank:
        return None
    axis = b.attribute(node, "axis") % rank
    if node.op != "Concat":
        return list(node.inputs), axis
    makers = [maker for value in node.inputs if (maker := producer_if(b, value, "Unsqueeze"))]
    if len(makers) == len(node.inputs) and all(_is_on(b, maker, axis, rank) for maker in makers):
        return [maker.inputs[0] for maker in makers], axis
    return None


def _is_on(b: Rewrite, node: Node, axis: int, rank: int) -> bool:
    """Whether a Squeeze or Unsqueeze works on this one axis."""
    if node.input(1) and not node.input(1).is_constant:
        return False
    return b.attribute(node, "axes") in ([axis], [axis - rank])


@node_pass(
    "Reshape",
    example="""(float[2,3] p, float[2,3] q) => (float[2,6] y)
        <int64[1] axes = {1}, int64[2] shape = {2, 6}>
        { u = Unsqueeze(p, axes)  v = Unsqueeze(q, axes)  s = Concat<axis = 1>(u, v)
          y = Reshape(s, shape) }""",
)
def replace_stack_reshape(b: Rewrite, node: Node) -> Handle | None:
    """A Stack, and a Reshape that merges the new axis with the next, are a Concat."""
    stack = producer_if(b, node.inputs[0], "workbench.Stack", "Concat")
    if stack is None or (found := _stacked(b, stack)) is None:
        return None
    parts, axis = found
    dims = _common_dims(b, parts)
    b.require(
        axis < len(dims) and node.output.dims == _widened(dims, axis, len(parts)),
        f"the Reshape does not just merge the new axis {axis} with the next",
    )
    require_one_use(b, stack)
    b.because(f"The parts lie one after the other along axis {axis}.")
    return b.Concat(*parts, axis=axis)


@node_pass(
    "Split",
    example="""(float[2,3] p, float[2,3] q) => (float[2,3] y) <int64[1] axes = {0}>
        { u = Unsqueeze(p, axes)  v = Unsqueeze(q, axes)  s = Concat<axis = 0>(u, v)
          first, second = Split<axis = 0, num_outputs = 2>(s)
          f = Squeeze(first, axes)  g = Squeeze(second, axes)  y = Sub(f, g) }""",
)
def fuse_stack_split(b: Rewrite, node: Node) -> Change | None:
    """A Split that takes apart what a Stack or Concat has just joined gives its parts back."""
    join = producer_if(b, node.inputs[0], "workbench.Stack", "Concat")
    if join is None:
        return None
    rank = len(dims_of(join.output))
    axis = b.attribute(join, "axis") % rank
    b.require(b.attribute(node, "axis") % rank == axis, "it splits on another axis")
    sizes = [dims_of(part)[axis] if join.op == "Concat" else 1 for part in join.inputs]
    b.require(
        all(node.outputs) and sizes == [dims_of(piece)[axis] for piece in node.outputs],
        f"its pieces are not the size of the parts that {join.label} joined",
    )
    replace = _parts_for_pieces(b, join, node, axis)
    reason = f"Each piece is one of the parts that {join.label} joined."
    return b.change(reason, replace) if replace else None


def _parts_for_pieces(b: Rewrite, join: Node, split: Node, axis: int) -> dict[Value, Operand]:
    """Each part stands for its piece, or for the Squeezes that take the stacked axis off that."""
    stacked, rank = _stacked(b, join), len(dims_of(join.output))
    replace: dict[Value, Operand] = {}
    for index, (piece, part) in enumerate(zip(split.outputs, join.inputs, strict=True)):
        others = b.readers(piece)
        if stacked:
            squeezes = [r for r in others if r.op == "Squeeze" and _is_on(b, r, axis, rank)]
            replace |= {squeeze.output: stacked[0][index] for squeeze in squeezes}
            others = [reader for reader in others if reader not in squeezes]
        if others or b.editor.is_output(piece):
            replace[piece] = part if join.op == "Concat" else b.Unsqueeze(part, axes=[axis])
    return replace


@node_pass(
    "Add", "Sub", "Mul", "Div",
    example="""(float[3] x) => (float[1] y, float z)
        <int64 index = {0}, float two = {2}, int64[1] axes = {0}>
        { g = Gather(x, index)  m = Mul(g, two)  y = Unsqueeze(m, axes)  z = Add(m, two) }""",
)  # fmt: skip
def rank0_expand_dims_swap(b: Rewrite, node: Node) -> Change | None:
    """Arithmetic on scalars that is then given an axis is done on vectors of one entry instead."""
    readers = b.readers(node.output) if node.output.rank == 0 else []
    widenings = [r for r in readers if r.op == "Unsqueeze" and _is_on(b, r, 0, 1)]
    if not widenings:
        return None
    vector = b.copy(node, [b.Unsqueeze(operand, axes=[0]) for operand in node.inputs])
    replace = dict.fromkeys((widening.output for widening in widenings), vector)
    if len(widenings) < len(readers) or b.editor.is_output(node.output):
        replace[node.output] = b.Squeeze(vector, axes=[0])
    return b.change("The Unsqueeze moves up to the operands; a Squeeze serves the rest.", replace)
