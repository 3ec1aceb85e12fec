"""Shape rules for ops that move, select or make entries."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..ir import dims
from ..ir.dims import MaybeDim, Symbolic
from ..ir.types import is_float
from ..support.errors import plural
from .arithmetic import broadcast_shapes, show
from .call import Call, Dims, Misfit, Unknown, axes_in, axis_in, differ, shape_rule

# Exporters write "to the end" as a huge number. No axis is this long.
ENDLESS = 2**31 - 1


@shape_rule("Reshape")
def _reshape(call: Call) -> Sequence[Dims]:
    wanted = call.attributes["shape"] if "shape" in call.attributes else call.entries(1)
    old = call.type(0).dims
    if wanted.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in wanted):
        raise Misfit(f"the shape {show(wanted)} may hold one -1, and no other negative size")
    copies = not call.attributes.get("allowzero")
    count = None if old is None else dims.product(old)
    new = [_reshaped_size(size, axis, old, copies) for axis, size in enumerate(wanted)]
    if count is None or dims.product(new) != count:
        new = [size if _means_itself(size, old or (), count, copies) else None for size in new]
    if old is None:
        return [[None if size == -1 else size for size in new]]
    if -1 in new:
        rest = dims.product(size for size in new if size != -1)
        new[new.index(-1)] = dims.floordiv(count, rest)
        if rest == 0:
            raise Misfit(f"-1 in {show(wanted)} could be any size, since another size is 0")
    elif new.count(None) == 1:
        rest = dims.product(size for size in new if size is not None)
        if dims.is_positive(rest):
            new[new.index(None)] = dims.floordiv(count, rest)
    _check_count(old, new, wanted)
    return [new]


def _reshaped_size(size: MaybeDim, axis: int, old: Dims | None, zero_copies: bool) -> MaybeDim:
    if size == 0 and zero_copies:
        if old is not None and axis >= len(old):
            raise Misfit(f"0 copies the size of axis {axis}, but the input has rank {len(old)}")
        return None if old is None else old[axis]
    return size


def _means_itself(size: MaybeDim, old: Dims, count: MaybeDim, zero_copies: bool) -> bool:
    """Whether a computed size can be taken at its word: at run time, n//2 may be 0 and n - 1 be -1.

    One that is 0 only when the input is empty is, although 0 then copies an unrelated axis.
    """
    if not isinstance(size, Symbolic) or size in old or dims.is_positive(size):
        return True
    if not zero_copies and dims.is_nonnegative(size):
        return True
    if dims.is_anonymous(count) and dims.is_product_of_symbols(size):
        return True
    return dims.floordiv(count, size) is not None


def _check_count(old: Dims, new: Dims, wanted: Dims) -> None:
    have, need = dims.product(old), dims.product(new)
    same_symbols = set(old).difference(dims.numbers(old)) == set(new).difference(dims.numbers(new))
    if None not in (have, need) and same_symbols and have != need:
        ratio = (
            dims.floordiv(dims.mul(have, math.prod(dims.numbers(new))), need) if need != 0 else 0
        )
        if isinstance(ratio, int):
            raise Misfit(
                f"{show(old)} has {have} elements, which cannot fill the shape {show(wanted)}; "
                "the element count must stay the same"
            )


@shape_rule("Flatten")
def _flatten(call: Call) -> Sequence[Dims]:
    shape, axis = call.dims(), call.attributes["axis"]
    axis = axis if axis == len(shape) else axis_in(axis, len(shape))
    return [[dims.product(shape[:axis]), dims.product(shape[axis:])]]


@shape_rule("Squeeze")
def _squeeze(call: Call) -> Sequence[Dims]:
    shape, given = call.dims(), call.ints("axes")
    if not given:
        if not all(isinstance(size, int) for size in shape) or given is not None:
            raise Unknown
        return [[size for size in shape if size != 1]]
    axes = [axis_in(axis, len(shape)) for axis in given]
    for axis in axes:
        if differ(shape[axis], 1):
            raise Misfit(f"axis {axis} has size {shape[axis]}; only an axis of size 1 can go")
    return [[size for axis, size in enumerate(shape) if axis not in axes]]


@shape_rule("Unsqueeze")
def _unsqueeze(call: Call) -> Sequence[Dims]:
    shape, axes = call.dims(), call.ints("axes") or []
    for axis in sorted(axes_in(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return [shape]


@shape_rule("Transpose")
def _transpose(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    perm = call.attributes.get("perm", range(len(shape))[::-1])
    if sorted(perm) != list(range(len(shape))):
        raise Misfit(f"perm {list(perm)} must name each axis from 0 to {len(shape) - 1} once")
    return [[shape[axis] for axis in perm]]


@shape_rule("Concat")
def _concat(call: Call) -> Sequence[Dims]:
    shapes = [call.dims(index) for index in range(len(call.types))]
    if len(set(map(len, shapes))) > 1:
        raise Misfit(f"the inputs have ranks {[len(s) for s in shapes]}, which must be equal")
    joined = axis_in(call.attributes.get("axis", 1), len(shapes[0]))
    result = []
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        numbers = sorted(set(dims.numbers(sizes)))
        if axis != joined and len(numbers) > 1:
            raise Misfit(f"axis {axis} has sizes {numbers}; only axis {joined} may differ")
        result.append(dims.total(sizes) if axis == joined else _best_known(sizes))
    return [result]


def _best_known(equal_sizes: Dims) -> MaybeDim:
    return min(equal_sizes, key=lambda size: (not isinstance(size, int), dims.is_anonymous(size)))


@shape_rule("Split")
def _split(call: Call) -> Sequence[Dims]:
    shape, count = call.dims(), len(call.proto.output)
    axis = axis_in(call.attributes.get("axis", 0), len(shape))
    if call.attributes.get("num_outputs", count) != count:
        raise Misfit(f"num_outputs must be its number of outputs, {count}")
    parts = call.attributes.get("split") or (call.entries(1) if call.has(1) else None)
    if parts is None:
        size = dims.ceildiv(shape[axis], count)
        if "num_outputs" in call.attributes:
            parts = [*[size] * (count - 1), dims.sub(shape[axis], dims.mul(size, count - 1))]
        else:
            parts = [dims.floordiv(shape[axis], count)] * count
    if len(parts) != count or differ(dims.total(parts), shape[axis]):
        raise Misfit(
            f"parts of {show(parts)} must be {plural(count, 'size')}, one per output, "
            f"that add up to the {shape[axis]} entries of axis {axis}"
        )
    return [[*shape[:axis], part, *shape[axis + 1 :]] for part in parts]


@shape_rule("SplitToSequence")
def _split_to_sequence(call: Call) -> Sequence[Dims]:
    if call.type(1).dims == () and call.ints(1) == [0]:
        raise Misfit("split is 0, but each part needs at least one entry")
    return []


@shape_rule("Gather")
def _gather(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    axis = axis_in(call.attributes["axis"], len(shape))
    size = shape[axis]
    for index in call.type(1).data or ():
        if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
            raise Misfit(f"index {index} is out of range; use {-size} to {size - 1}")
    return [[*shape[:axis], *call.dims(1), *shape[axis + 1 :]]]


@shape_rule("GatherElements", "ScatterElements", "Scatter")
def _by_element(call: Call) -> Sequence[Dims]:
    axis_in(call.attributes["axis"], len(call.dims()))
    if len(call.dims(1)) != len(call.dims()):
        raise Misfit("the indices must have the same rank as the data")
    return []


@shape_rule("GatherND")
def _gather_rows(call: Call) -> Sequence[Dims]:
    if (batch := call.attributes.get("batch_dims", 0)) < 0:
        raise Misfit(f"batch_dims is {batch}, but must be at least 0")
    return []


@shape_rule("OneHot")
def _one_hot(call: Call) -> Sequence[Dims]:
    if differ(dims.product(call.dims(1)), 1):
        raise Misfit("depth must be a single number")
    return []


def slice_bounds(call: Call) -> list[tuple[int, MaybeDim, MaybeDim, int]]:
    """(axis, start, end, step) for each axis that a Slice cuts."""
    old_form = "starts" in call.attributes
    starts = call.attributes["starts"] if old_form else call.entries(1)
    ends = call.attributes["ends"] if old_form else call.entries(2)
    axes = call.ints("axes") or list(range(len(starts)))
    steps = call.ints(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Misfit("starts, ends, axes and steps must all have the same length")
    if 0 in steps:
        raise Misfit("a step must not be 0")
    return list(zip(axes_in(axes, len(call.dims())), starts, ends, steps, strict=True))


@shape_rule("Slice")
def _slice(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    try:
        bounds = slice_bounds(call)
    except Unknown:
        return [[None] * len(shape)]
    for axis, start, end, step in bounds:
        shape[axis] = _sliced_size(shape[axis], start, end, step)
    return [shape]


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Unlike Python, it clamps a backward start up to 0."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def is_disputed(end: MaybeDim, step: int) -> bool:
    """Backward to a huge end is nothing to ONNX, and everything to onnxruntime."""
    return step < 0 and end in (2**31 - 1, 2**63 - 1)


def _sliced_size(size: MaybeDim, start: MaybeDim, end: MaybeDim, step: int) -> MaybeDim:
    if is_disputed(end, step):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(slice_range(size, start, end, step))
    if step < 0:
        from_last = start == -1 or (isinstance(start, int) and start >= ENDLESS)
        to_first = isinstance(end, int) and end <= -ENDLESS
        return dims.ceildiv(size, -step) if from_last and to_first else None
    if start == 0 and step > 1 and end == 1 - step:  # whole steps only, as in Subsample
        return dims.floordiv(size, step)
    first, last = _clamped(start, size), _clamped(end, size)
    return dims.ceildiv(dims.sub(last, dims.minimum(first, last)), step)


def _clamped(bound: MaybeDim, size: MaybeDim) -> MaybeDim:
    if bound == size:
        return size
    if isinstance(bound, int) and abs(bound) >= ENDLESS:
        return size if bound > 0 else 0
    if isinstance(bound, int) and bound < 0:
        return dims.sub(size, dims.minimum(size, -bound))
    return dims.minimum(bound, size) if dims.is_nonnegative(bound) else None


@shape_rule("Pad")
def _pad(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    given = call.ints(3)
    axes = axes_in(range(len(shape)) if given is None else given, len(shape))
    pads = call.attributes["pads"] if "pads" in call.attributes else call.entries(1)
    if len(pads) != 2 * len(axes):
        raise Misfit(
            f"pads has {len(pads)} entries, but needs {2 * len(axes)}: the amount before each "
            "axis, then the amount after each"
        )
    for index, axis in enumerate(axes):
        shape[axis] = dims.total((shape[axis], pads[index], pads[index + len(axes)]))
    return [shape]


@shape_rule("NonZero")
def _non_zero(call: Call) -> Sequence[Dims]:
    """For a scalar ONNX gives no rows and onnxruntime one, so their number stays open."""
    return [[len(call.dims()) or None, None]]


@shape_rule("Expand")
def _expand(call: Call) -> Sequence[Dims]:
    return [broadcast_shapes(call.dims(), call.entries(1))]


@shape_rule("Tile")
def _tile(call: Call) -> Sequence[Dims]:
    shape, repeats = call.dims(), call.entries(1)
    if len(repeats) != len(shape):
        raise Misfit(f"repeats has {len(repeats)} entries, but needs one per axis: {len(shape)}")
    return [list(map(dims.mul, shape, repeats))]


@shape_rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Sequence[Dims]:
    return [call.entries(0)]


@shape_rule("Range")
def _range(call: Call) -> Sequence[Dims]:
    if is_float(call.type(0).dtype):
        # Where the last step ends on the limit, float32 and float64 round to different counts.
        (first,), (last,), (step,) = map(call.floats, range(3))
        count = (last - first) / step if step else 0.0
        whole = all(number.is_integer() for number in (first, last, step))
        exact = count.is_integer() and float(np.float32(last - first)) == last - first
        if not (whole or exact) and abs(count - round(count)) < 1e-6 * abs(count):
            return [[None]]
    (start,), (limit,), (delta,) = map(call.entries, range(3))
    if delta == 0:
        raise Misfit("delta must not be 0")
    if not isinstance(delta, int):
        raise Unknown
    span = dims.sub(limit, start) if delta > 0 else dims.sub(start, limit)
    if isinstance(span, int):
        span = max(span, 0)
    return [[dims.ceildiv(span, abs(delta)) if dims.is_nonnegative(span) else None]]


@shape_rule("DepthToSpace", "SpaceToDepth")
def _blocks(call: Call) -> Sequence[Dims]:
    shape, block = call.dims(), call.attributes["blocksize"]
    if len(shape) != 4 or block < 1:
        raise Misfit("it needs an input of shape [N,C,H,W] and a blocksize of at least 1")
    if block * block >= 2**63:
        raise Misfit(f"a block of {block} by {block} has more entries than any tensor")
    to_space = call.op == "DepthToSpace"
    factors = (1, block * block, block, block)
    for axis in (1, 2, 3):
        size, factor = shape[axis], factors[axis]
        if (axis == 1) != to_space:
            shape[axis] = dims.mul(size, factor)
        elif isinstance(size, int) and size % factor:
            raise Misfit(f"axis {axis} has size {size}, which must be a multiple of {factor}")
        else:
            shape[axis] = dims.floordiv(size, factor)
    return [shape]
