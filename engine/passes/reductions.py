"""Reductions, and the ops beside them that only change the shape or the order of axes."""

from __future__ import annotations

from ..ir.graph import Node
from ..ir.traits import ARG_OPS, REDUCE_OPS, RESHAPING_OPS
from ..rewriting.rewrite import Made, Rewrite, node_pass
from .kit import dims_of, perm_of, producer_if, require_one_use


def reduced_axes(b: Rewrite, reduce: Node) -> list[int]:
    rank = len(dims_of(reduce.inputs[0]))
    if reduce.op in ARG_OPS:
        return [b.attribute(reduce, "axis") % rank]
    axes = b.attribute(reduce, "axes")
    if not axes:
        return [] if b.attribute(reduce, "noop_with_empty_axes") else list(range(rank))
    return sorted({axis % rank for axis in axes})


@node_pass(
    *RESHAPING_OPS,
    example="""(float[N,4] x) => (float[N,1] y) <int64[1] axes = {1}> {
        total = ReduceSum<keepdims = 0>(x, axes)
        y = Unsqueeze(total, axes)
    }""",
)
def fuse_reduce_keepdims(b: Rewrite, node: Node) -> Made:
    """Putting back the axes that a reduction dropped, or dropping those it kept, is keepdims."""
    reduce = producer_if(b, node.inputs[0], *REDUCE_OPS, *ARG_OPS)
    if reduce is None or not reduce.inputs[0].rank:
        return None
    axes, keeps = reduced_axes(b, reduce), b.attribute(reduce, "keepdims")
    sizes = enumerate(dims_of(reduce.inputs[0]))
    other = [1 if axis in axes else size for axis, size in sizes if not (keeps and axis in axes)]
    if not axes or tuple(other) != node.output.dims:
        return None
    require_one_use(b, reduce)
    b.because(f"With keepdims={1 - keeps}, {reduce.label} gives that shape itself.")
    return b.copy(reduce, keepdims=1 - keeps)


@node_pass(*REDUCE_OPS, *ARG_OPS)
def skip_transpose_before_reduction(b: Rewrite, reduce: Node) -> Made:
    """A Transpose that moves only the axes which a reduction then drops changes nothing."""
    transpose = producer_if(b, reduce.inputs[0], "Transpose")
    perm = transpose and perm_of(transpose)
    if not transpose or not perm or b.attribute(reduce, "keepdims"):
        return None
    axes = reduced_axes(b, reduce)
    kept = [old for new, old in enumerate(perm) if new not in axes]
    if not axes or kept != sorted(kept):
        return None
    moved = [perm[axis] for axis in axes]
    b.because(f"{transpose.label} moves only the axes that {reduce.label} drops.")
    if reduce.op in ARG_OPS:
        return b.copy(reduce, transpose.inputs, axis=moved[0])
    return b.copy(reduce, transpose.inputs, axes=sorted(moved))
