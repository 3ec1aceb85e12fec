"""Fewer Transposes: merging those in a row, and cancelling those around other ops."""

from __future__ import annotations

from collections.abc import Iterator

from ..editing.editor import Change, Editor
from ..ir.graph import Node
from ..rewriting.base import Miss, graph_pass
from ..rewriting.rewrite import Made, Rewrite, node_pass
from .kit import Perm, perm_of, producer_if
from .reductions import skip_transpose_before_reduction
from .transpose_regions import Region


@node_pass(
    "Transpose",
    example="""(float[2,3,4] x) => (float[4,3,2] y) {
        swapped = Transpose<perm = [0, 2, 1]>(x)
        y = Transpose<perm = [1, 2, 0]>(swapped)
    }""",
)
def merge_consecutive_transposes(b: Rewrite, node: Node) -> Made:
    """Two Transposes in a row are one, or none."""
    inner = producer_if(b, node.inputs[0], "Transpose")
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


@graph_pass(
    example="""(float[1,3,4,5] x) => (float[1,3,4,5] y) <float[3] bias = {1, 2, 3}> {
        last = Transpose<perm = [0, 2, 3, 1]>(x)
        shifted = Add(last, bias)
        positive = Relu(shifted)
        y = Transpose<perm = [0, 3, 1, 2]>(positive)
    }""",
)
def reduce_transposes(editor: Editor) -> Iterator[Change | Miss]:
    """Run the ops between Transposes in the first layout, where that takes fewer Transposes.

    They may be elementwise ops, reductions that keep their axes, Softmax, Concat, Split, Pad and
    Resize. A Transpose also goes where it moves only the axes that a reduction or ArgMax drops.
    """
    yield from skip_transpose_before_reduction.proposals(editor)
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
