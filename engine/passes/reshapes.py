"""Ops that only change a tensor's shape: Reshape, Flatten, Squeeze and Unsqueeze.

In a Reshape's shape, 0 copies the input's size on that axis, and -1 stands for what is left over.
-1 cannot be worked out when another size is 0, as the length of an empty cache is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..editing.editor import Change, Editor
from ..ir import dims
from ..ir.attribute_reader import integers_of
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS
from ..ir.types import shape_text
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Made, Operand, Rewrite, node_pass
from ..support.errors import quote
from .kit import has_one_use, perm_of, producer_if, require_one_use, same_shape

_HAS_ALLOWZERO = 14


@node_pass(
    "Reshape",
    example="""(float[N,6] x) => (float[N,2,3] y) <int64[2] rest = {2, 3}> {
        n = Shape<end = 1>(x)
        wanted = Concat<axis = 0>(n, rest)
        y = Reshape(x, wanted)
    }""",
)
def remove_symbolic_reshape(b: Rewrite, node: Node) -> Made:
    """A Reshape's computed shape becomes a constant, with 0 or -1 for the dynamic sizes.

    -1 is used only where no other size can be 0, so that empty tensors still work.
    """
    x, shape = node.inputs[0], node.input(1)
    if not shape or shape.is_constant:
        return None
    numbers = _constant_shape(x, _sizes_of(b, node), _never_zero(node))
    b.because(f"The computed shape {quote(shape.name)} can always be written {numbers}.")
    return b.copy(node, [x, np.array(numbers, np.int64)], allowzero=None)


def _sizes_of(b: Rewrite, node: Node) -> Sequence[MaybeDim]:
    # A rank that the file only declares held for the exporter's sample, and may not for others.
    if node.op == "Squeeze":
        _axes(b, node)
    if node.output.dims is None or (node.op == "Reshape" and not node.input(1).type.static_shape):
        raise Miss("the rank of its result is not known")
    return node.output.dims


def _never_zero(*nodes: Node) -> set[str]:
    """The symbols in sizes that stand beside a -1: were one 0, that Reshape would fail."""
    found: set[str] = set()
    for node in nodes:
        wanted = node.input(1).type.data if node.op == "Reshape" else None
        if wanted and -1 in wanted and node.output.dims is not None:
            sizes = zip(wanted, node.output.dims, strict=True)
            found.update(*(dims.factors(size) for entry, size in sizes if entry != -1))
    return found


def _constant_shape(x: Value, sizes: Sequence[MaybeDim], nonzero: Collection[str]) -> list[int]:
    old = x.dims or ()
    numbers, copied = [], []
    for axis, size in enumerate(sizes):
        if isinstance(size, int) and size > 0:
            numbers.append(size)
        elif axis < len(old) and old[axis] == size:
            numbers.append(0)
            copied.append(size)
        else:
            numbers.append(-1)
    if numbers.count(-1) > 1:
        raise Miss("more than one of its dynamic sizes is not the input's size on the same axis")
    risky = [size for size in copied if not dims.is_positive(size, nonzero)]
    if -1 in numbers and risky:
        raise Miss(f"{shape_text(numbers)} would fail on an input whose size {risky[0]} is 0")
    return numbers


@node_pass(*RESHAPING_OPS, "Transpose")
def _two_reshapes(b: Rewrite, node: Node) -> Made:
    """Of two ops that only change the shape, one is enough."""
    inner = producer_if(b, node.inputs[0], *RESHAPING_OPS, "Transpose")
    if inner is None or not (_only_reshapes(node) and _only_reshapes(inner)) or b.opset < 5:
        return None
    x = inner.inputs[0]
    if same_shape(x, node.output):
        b.because(f"{node.label} undoes {inner.label}.")
        return x
    if node.op != "Reshape" and inner.op != "Reshape" and "Flatten" not in (node.op, inner.op):
        return None  # fuse_squeeze_expand_dims and merge_consecutive_transposes keep the ops
    if node.op != "Reshape":
        require_one_use(b, inner)
    b.because(f"{inner.label} only changes the shape, which {node.label} changes again.")
    if node.op == "Reshape" and _ignores_input_shape(node, x):
        return b.copy(node, [x, node.inputs[1]])
    try:
        numbers = _constant_shape(x, _sizes_of(b, node), _never_zero(node, inner))
    except Miss:
        if not _may_allow_zero(b, node):
            raise
        return b.copy(node, [x, node.inputs[1]], allowzero=1)  # a 0 is then a size of 0
    return b.Reshape(x, np.array(numbers, np.int64))


def _may_allow_zero(b: Rewrite, node: Node) -> bool:
    """Whether a Reshape's computed shape holds the very sizes that it gives, and copies none."""
    wanted = node.input(1).type.data if node.op == "Reshape" else None
    if b.opset < _HAS_ALLOWZERO or wanted is None or not {0, None}.isdisjoint(wanted):
        return False
    sizes = zip(wanted, _sizes_of(b, node), strict=True)
    b.require(all(entry in (-1, size) for entry, size in sizes), "a size may be 0, and copy")
    return True


def _only_reshapes(node: Node) -> bool:
    if node.op != "Transpose":
        return True
    sizes, perm = node.inputs[0].dims, node.attributes.get("perm")
    moved = [] if sizes is None or perm is None else [axis for axis in perm if sizes[axis] != 1]
    return sizes is not None and perm is not None and moved == sorted(moved)


def _ignores_input_shape(reshape: Node, x: Value) -> bool:
    """Whether the Reshape would give the same on `x`: no 0 in its shape copies another size."""
    wanted = reshape.inputs[1].type.data
    if reshape.attributes.get("allowzero"):
        return True
    before, after = x.dims or (), reshape.inputs[0].dims or ()
    return wanted is not None and all(
        entry == -1
        or dims.is_positive(entry)
        or (axis < min(len(before), len(after)) and before[axis] == after[axis])
        for axis, entry in enumerate(wanted)
    )


@node_pass("Reshape")
def _transpose_between_reshapes(b: Rewrite, node: Node) -> Made:
    """Axes that are merged, moved together and split again need only be moved."""
    transpose = producer_if(b, node.inputs[0], "Transpose")
    merge = transpose and producer_if(b, transpose.inputs[0], "Reshape", "Flatten")
    if not transpose or not merge:
        return None
    x, perm = merge.inputs[0], perm_of(transpose)
    groups = _merged_axes(x.dims or (), merge.output.dims or ())
    if not groups or not perm or x.dims is None:
        return None
    order = [axis for group in perm for axis in groups[group]]
    if tuple(x.dims[axis] for axis in order) != node.output.dims:
        return None
    require_one_use(b, transpose)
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


@graph_pass(
    example="""(float[2,3,4] x) => (float[4,6] y) <int64[1] all = {24}, int64[2] last = {4, 6}> {
        flat = Reshape(x, all)
        y = Reshape(flat, last)
    }"""
)
def merge_consecutive_reshapes(editor: Editor) -> Iterator[Change | Miss]:
    """Of two ops that only change the shape, one is enough.

    They are Reshape, Flatten, Squeeze, Unsqueeze, and a Transpose that moves only axes of size 1.
    Reshapes that merge axes for a Transpose, and split them again after it, both go.
    """
    # The Transpose goes first, while the Reshape before it still only merges axes.
    yield from in_turn(editor, _transpose_between_reshapes, _two_reshapes)


@node_pass(
    "Squeeze",
    "Unsqueeze",
    example="""(float[N,1,4] x) => (float[N,1,4] y) <int64[1] axes = {1}> {
        squeezed = Squeeze(x, axes)
        back = Unsqueeze(squeezed, axes)
        y = Relu(back)
    }""",
)
def fuse_squeeze_expand_dims(b: Rewrite, node: Node) -> Made:
    """Squeezes and Unsqueezes in a row become one, or cancel."""
    inner = producer_if(b, node.inputs[0], "Squeeze", "Unsqueeze")
    if inner is None:
        return None
    x = inner.inputs[0]
    undoes = node.op != inner.op and _axes(b, node) == _axes(b, inner)
    if undoes or same_shape(x, node.output):
        b.because(f"{node.label} undoes {inner.label}.")
        return x
    if x.rank is None:
        raise Miss(f"the rank of {quote(x.name)} is not known")
    # Follow each axis of x through both ops; None marks a new axis of size 1.
    layout = _after(b, node, _after(b, inner, list(range(x.rank))))
    gone = [axis for axis in range(x.rank) if axis not in layout]
    new = [place for place, axis in enumerate(layout) if axis is None]
    b.require(not (gone and new), "one removes axes, and the other adds them elsewhere")
    b.require(has_one_use(b.editor, inner.output) or node.op == inner.op, "the first is shared")
    b.because(f"{inner.label} and {node.label} together only add or remove axes.")
    return _with_axes(b, x, gone, new)


def _with_axes(b: Rewrite, x: Value, gone: list[int], new: list[int]) -> Operand:
    if gone:
        return b.Squeeze(x, axes=gone)
    return b.Unsqueeze(x, axes=new) if new else x


def _axes(b: Rewrite, node: Node) -> list[int]:
    given = integers_of(node, "axes", b.header)
    sizes = node.inputs[0].type.static_shape
    if not given and not node.input(1) and sizes is not None:
        return [axis for axis, size in enumerate(sizes) if size == 1]
    if not given:
        raise Miss(f"the axes of {node.label} are not known")
    return given


def _after(b: Rewrite, node: Node, layout: list[int | None]) -> list[int | None]:
    axes = _axes(b, node)
    if node.op == "Squeeze":
        gone = {axis % len(layout) for axis in axes}
        return [item for axis, item in enumerate(layout) if axis not in gone]
    result = list(layout)
    for axis in sorted(axis % (len(layout) + len(axes)) for axis in axes):
        result.insert(axis, None)
    return result
