"""Fewer Transposes: merging those in a row, and cancelling those around other ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import dims
from ..dims import MaybeDim
from ..editor import Change, Editor
from ..graph import Node
from ..rewriting.base import Miss, combine, graph_pass
from ..rewriting.local import Made, made_by, node_pass, require_private
from ..rewriting.rule import Rewrite
from .regions import Perm, Region, perm_of


@node_pass(
    "Transpose",
    example="""(float[2,3,4] x) => (float[4,3,2] y) {
        swapped = Transpose<perm = [0, 2, 1]>(x)
        y = Transpose<perm = [1, 2, 0]>(swapped)
    }""",
)
def merge_consecutive_transposes(b: Rewrite, node: Node) -> Made:
    """Two Transposes in a row are one, or none."""
    inner = made_by(b, node.inputs[0], "Transpose")
    if inner is None:
        return None
    first, second = perm_of(inner), perm_of(node)
    if first is None or second is None:
        raise Miss("one of them reverses the axes, and their number is not known")
    perm = [first[axis] for axis in second]
    if perm == sorted(perm):
        b.because(f"{node.label} undoes {inner.label}.")
        return inner.inputs[0]
    b.because(f"{list(first)} and then {list(second)} is the permutation {perm}.")
    return b.copy(node, inner.inputs, perm=perm)


@node_pass("Reshape")
def transpose_between_reshapes(b: Rewrite, node: Node) -> Made:
    """Axes that are merged, moved together and split again need only be moved."""
    transpose = made_by(b, node.inputs[0], "Transpose")
    merge = transpose and made_by(b, transpose.inputs[0], "Reshape", "Flatten")
    if not transpose or not merge:
        return None
    x, perm = merge.inputs[0], perm_of(transpose)
    groups = _merged_axes(x.dims or (), merge.output.dims or ())
    if not groups or not perm or x.dims is None:
        return None
    order = [axis for group in perm for axis in groups[group]]
    if tuple(x.dims[axis] for axis in order) != node.output.dims:
        return None
    require_private(b, transpose)
    return b.Transpose(x, perm=order)


def _merged_axes(old: Sequence[MaybeDim], new: Sequence[MaybeDim]) -> list[range] | None:
    """For each new axis, the run of old ones that it is made of."""
    groups, start = [], 0
    for size in new:
        ends = range(start + 1, len(old) + 1)
        end = next((end for end in ends if dims.product(old[start:end]) == size), None)
        if end is None:
            return None
        groups.append(range(start, end))
        start = end
    return groups if start == len(old) else None


@graph_pass(example="")
def cancel_transposes(editor: Editor) -> Iterator[Change | Miss]:
    """Run the ops between Transposes in the first layout, where that takes fewer of them."""
    tried: set[tuple[int, Perm]] = set()  # each node is looked at once for each permutation
    for node in editor.visit("Transpose"):
        perm = perm_of(node)
        if perm is None or node.problem:
            continue
        fresh = [n for n in editor.readers(node.output) if (n.id, perm) not in tried]
        region = Region.around(editor, fresh, perm, tried)
        if region.nodes:
            best = max(region, region.between_transposes(), key=Region.saving)
            if best.saving() > 0:
                yield best.change(node)
            else:
                yield Miss("moving it past the ops that follow would save no Transpose", node)


reduce_transposes = combine(
    "reduce_transposes",
    "Cancel Transposes across elementwise ops, reductions, Concat, Split, Pad and Reshape pairs.",
    transpose_between_reshapes,
    cancel_transposes,
    example="""(float[1,3,4,5] x) => (float[1,3,4,5] y) <float[3] bias = {1, 2, 3}> {
        last = Transpose<perm = [0, 2, 3, 1]>(x)
        shifted = Add(last, bias)
        positive = Relu(shifted)
        y = Transpose<perm = [0, 3, 1, 2]>(positive)
    }""",
)
