"""Newer ops, and newer uses of old ones, written out in ops that opset 13 has.

An op without a form here is written out from the function body that ONNX gives it. The norms have
forms of their own, since ONNX's bodies take the variance as E[x²] − E[x]², which loses digits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir import dims
from ..ir.graph import Node, Value
from ..ir.traits import REDUCE_OPS
from ..ir.types import DTYPES
from ..rewriting.rewrite import Made, Operand, Rewrite
from ..shapes.layout import ENDLESS
from .kit import counting_to, dims_of, size_of
from .opset_changes import OpsetChanges

# The form that ops have below an opset. It gives None for a node that only needs another spelling,
# or none.
FORMS = OpsetChanges[Callable[[Rewrite, Node], Made]]()
before = FORMS.at


def length_of(b: Rewrite, x: Operand, axis: int) -> Handle:
    """One size of `x`, as a scalar."""
    size = x.dims[axis] if x.dims else None
    if isinstance(size, int):
        return b.weight(np.array(size, np.int64), "size")
    return b.Gather(b.Shape(x), np.int64(axis))


def cast_to(b: Rewrite, x: Operand, dtype: Any) -> Any:
    return x if x.dtype == dtype else b.Cast(x, to=dtype)


@before(15, "Shape")
def _part_of_a_shape(b: Rewrite, node: Node) -> Made:
    start, end = b.attribute(node, "start"), b.attribute(node, "end")
    if not start and end is None:
        return None
    return b.Slice(b.Shape(node.inputs[0]), starts=[start], ends=[ENDLESS if end is None else end])


@before(15, "CastLike")
def _cast_like(b: Rewrite, node: Node) -> Made:
    b.require(node.output.dtype is not None, "the type that it casts to is not known")
    return b.Cast(node.inputs[0], to=node.output.dtype, **node.attributes)


@before(14, "Reshape")
def _zeros_that_copy(b: Rewrite, node: Node) -> Made:
    """Without allowzero, a 0 copies the input's size. Only an empty tensor can tell."""
    if not node.attributes.get("allowzero"):
        return None
    x, shape = node.inputs
    for axis, size in enumerate(shape.type.data or ()):
        b.require(size != 0 or dims_of(x)[axis : axis + 1] == (0,), "it makes an axis of size 0")
    return b.copy(node, allowzero=None)


@before(14, "Trilu")
def _triangle(b: Rewrite, node: Node) -> Made:
    x, offset = node.inputs[0], node.input(1)
    rows, columns = (counting_to(b, length_of(b, x, axis)) for axis in (-2, -1))
    diagonal = b.Unsqueeze(rows + b.wire(offset) if offset else rows, axes=[1])
    kept = columns >= diagonal if b.attribute(node, "upper") else columns <= diagonal
    return kept & b.wire(x) if x.dtype == bool else b.Where(kept, x, np.zeros((), x.dtype))


@before(18, "Split")
def _uneven_split(b: Rewrite, node: Node) -> Made:
    """Since opset 18, the last part may be smaller."""
    x, axis, count = node.inputs[0], b.attribute(node, "axis"), len(node.outputs)
    size = x.dims[axis] if x.dims else None
    if node.input(1) or (size is not None and dims.mul(dims.floordiv(size, count), count) == size):
        return None
    if isinstance(size, int):
        parts: Any = [size_of(value, axis) for value in node.outputs]
    else:
        whole = b.Unsqueeze(length_of(b, x, axis), axes=[0])
        each = b.Div(whole + (count - 1), np.int64(count))
        parts = b.Concat(*[each] * (count - 1), whole - each * (count - 1), axis=0)
    return b.copy(node, [x, parts], num_outputs=None)


@before(18, *REDUCE_OPS - {"ReduceSum"})
def _reduction_of_no_axes(b: Rewrite, node: Node) -> Made:
    if not node.attributes.get("noop_with_empty_axes"):
        return None
    if node.input(1) and node.input(1).dims != (0,):
        return b.copy(node, noop_with_empty_axes=None) if node.input(1).type.ints else None
    picks = node.op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd")
    return b.Identity(node.inputs[0]) if picks else None


def _on_every_axis(b: Rewrite, given: Value, axes: list[int], others: Any, rank: int) -> Operand:
    """A list for some axes as one for all. `others` has the entries for the rest."""
    own = [axis % rank for axis in axes]
    order = [rank + own.index(axis) if axis in own else axis for axis in range(rank)]
    if given.array is not None and isinstance(others, np.ndarray):
        return b.weight(np.concatenate([others, given.array], -1)[order], given.name)
    return b.Gather(b.Concat(others, given, axis=0), np.array(order))


@before(18, "Pad")
def _pads_for_some_axes(b: Rewrite, node: Node) -> Made:
    if not node.input(3):
        return None
    x, pads, fill, _ = node.inputs
    rank = len(dims_of(x))
    axes = [axis % rank for axis in b.attribute(node, "axes")]
    both_ends = axes + [rank + axis for axis in axes]
    full = _on_every_axis(b, pads, both_ends, np.zeros(2 * rank, np.int64), 2 * rank)
    return b.copy(node, [x, full, fill or None])


@before(18, "Resize")
def _scales_for_some_axes(b: Rewrite, node: Node) -> Made:
    if (axes := node.attributes.get("axes")) is None:
        return None
    x, roi, scales, sizes = map(node.input, range(4))
    stretches = b.attribute(node, "keep_aspect_ratio_policy") == "stretch"
    b.require(stretches and (not roi or roi.dims == (0,)), "it crops or keeps the aspect ratio")
    rank = len(dims_of(x))
    if sizes:
        return b.copy(
            node, [x, None, None, _on_every_axis(b, sizes, axes, b.Shape(x), rank)], axes=None
        )
    ones = np.ones(rank, np.float32)
    return b.copy(node, [x, None, _on_every_axis(b, scales, axes, ones, rank)], axes=None)


@before(21, "QuantizeLinear")
def _type_by_zero_point(b: Rewrite, node: Node) -> Made:
    if not node.attributes.get("output_dtype"):
        return None
    x, scale, zero = map(node.input, range(3))
    shape = [size_of(scale, axis) for axis in range(len(dims_of(scale)))]
    return b.copy(node, [x, scale, zero or np.zeros(shape, node.output.dtype)], output_dtype=None)


@before(23, "RMSNormalization")
@before(17, "LayerNormalization")
def _normalisation(b: Rewrite, node: Node) -> Made:
    x, scale, bias = map(node.input, range(3))
    first = b.attribute(node, "axis")
    axes = list(range(first if first < 0 else first - len(dims_of(x)), 0))
    is_narrow = x.dtype is not None and x.dtype.itemsize < 4
    wide = b.wire(x) if not is_narrow else b.Cast(x, to=DTYPES[b.attribute(node, "stash_type")])
    mean = b.ReduceMean(wide, axes=axes) if node.op == "LayerNormalization" else None
    centred = wide if mean is None else wide - mean
    root = b.Sqrt(b.ReduceMean(centred**2, axes=axes) + b.attribute(node, "epsilon"))
    y = cast_to(b, centred / root, node.output.dtype) * b.wire(scale)
    results: list[Any] = [y + b.wire(bias) if bias else y, mean, b.Reciprocal(root)]
    pairs = zip(node.outputs, results, strict=False)
    return {old: cast_to(b, new, old.dtype) for old, new in pairs if old}


@before(21, "GroupNormalization")
def _groups_as_instances(b: Rewrite, node: Node) -> Made:
    """Until opset 21 it has a scale and a bias for each group, and from then for each channel."""
    (x, scale, bias), groups = node.inputs, b.attribute(node, "num_groups")
    neutral = np.ones(groups, x.dtype), np.zeros(groups, x.dtype)
    terms: Any = neutral if b.opset >= 21 else (scale, bias)
    epsilon = b.attribute(node, "epsilon")
    normal = b.InstanceNormalization(b.Reshape(x, [0, groups, -1]), *terms, epsilon=epsilon)
    y = b.Reshape(normal, b.Shape(x))
    if b.opset < 21:
        return y
    per_channel = [-1] + [1] * (len(dims_of(x)) - 2)
    return y * b.Reshape(scale, per_channel) + b.Reshape(bias, per_channel)
