"""Shape rules for ops that compute: elementwise ops, products, reductions, normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.traits import BINARY_OPS, BROADCASTING_OPS, MATMUL_OPS, RECURRENT_OPS, REDUCE_OPS
from ..ir.types import Type, is_float, shape_text
from ..support.errors import quote
from .call import Call, Dims, Misfit, axes_in, axis_in, differ, shape_rule, shapes_differ


def show(sizes: Dims) -> str:
    return shape_text(Type(dims=tuple(sizes)).shape)


def broadcast_shapes(*shapes: Dims) -> list[MaybeDim]:
    result: list[MaybeDim] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        size: MaybeDim = 1
        for other in column:
            if differ(size, other) and 1 not in (size, other):
                raise Misfit(
                    f"shapes {' and '.join(map(show, shapes))} don't broadcast: on axis "
                    f"{-len(result) - 1}, sizes {size} and {other} must be equal, or one must be 1"
                )
            size = dims.broadcast(size, other)
        result.append(size)
    return result[::-1]


def check_broadcasts_to(what: str, shape: Dims, target: Dims) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(a != 1 and differ(a, b) for a, b in pairs):
        raise Misfit(f"{what} has shape {show(shape)}, which must broadcast to {show(target)}")


@shape_rule(*BROADCASTING_OPS)
def _elementwise(call: Call) -> Sequence[Dims]:
    if call.opset < 7 and call.op in BINARY_OPS:
        return [_broadcast_before_opset_7(call)]
    if (
        call.op == "Mod"
        and call.opset < 28
        and is_float(call.type(0).dtype)
        and not call.attributes["fmod"]
    ):
        raise Misfit("on floats it needs fmod=1 before opset 28; `x % y` has Python's meaning")
    return [broadcast_shapes(*map(call.dims, range(len(call.types))))]


def _broadcast_before_opset_7(call: Call) -> Dims:
    a, b = call.dims(0), call.dims(1)
    if not call.attributes.get("broadcast"):
        if shapes_differ(a, b):
            raise Misfit(
                f"shapes {show(a)} and {show(b)} differ; at opset {call.opset} that needs "
                "broadcast=1"
            )
    else:
        axis = call.attributes.get("axis")
        start = len(a) - len(b) if axis is None else axis_in(axis, len(a))
        check_broadcasts_to("the second input", b, a[start : start + len(b)])
    return a


@shape_rule("PRelu")
def _prelu(call: Call) -> Sequence[Dims]:
    if call.opset >= 7:
        check_broadcasts_to("the slope", call.dims(1), call.dims(0))
    return []


def _check_inner_sizes(a: Dims, b: Dims) -> None:
    if differ(a[-1], b[-2]):
        raise Misfit(
            f"the first input has {a[-1]} columns but the second has {b[-2]} rows; "
            "they must be equal"
        )


@shape_rule(*MATMUL_OPS)
def _matmul(call: Call) -> Sequence[Dims]:
    a, b = call.dims(0), call.dims(3 if call.op == "QLinearMatMul" else 1)
    if not a or not b:
        raise Misfit("both inputs need at least one axis; use Mul for a scalar")
    _check_inner_sizes(a, b if len(b) > 1 else [*b, 1])
    columns = b[-1:] if len(b) > 1 else []
    return [[*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *columns]]


@shape_rule("Gemm")
def _gemm(call: Call) -> Sequence[Dims]:
    a, b = call.dims(0), call.dims(1)
    if call.opset < 29 and not len(a) == len(b) == 2:
        raise Misfit("A and B must both have two axes; MatMul takes other ranks")
    if not a or len(b) != 2:
        raise Misfit("A must have at least one axis, and B two; MatMul takes other ranks")
    a = [*a[:-2], *a[-2:][::-1]] if call.attributes["transA"] else a
    b = b[::-1] if call.attributes["transB"] else b
    _check_inner_sizes(a, b)
    if call.type(2).dims is not None:
        check_broadcasts_to("C", call.dims(2), [*a[:-1], b[1]])
    return [[*a[:-1], b[1]]]


@shape_rule(*REDUCE_OPS)
def _reduce(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    axes = [axis_in(axis, len(shape)) for axis in call.ints("axes") or ()]
    if not axes and not call.attributes.get("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    if call.attributes["keepdims"]:
        return [[1 if axis in axes else size for axis, size in enumerate(shape)]]
    return [[size for axis, size in enumerate(shape) if axis not in axes]]


@shape_rule("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "LpNormalization")
def _along_an_axis(call: Call) -> Sequence[Dims]:
    axis_in(call.attributes["axis"], len(call.dims()))
    return []


@shape_rule("CumSum", "CumProd")
def _cumulative(call: Call) -> Sequence[Dims]:
    axes_in(call.ints(1) or (), len(call.dims()))
    return []


@shape_rule("TopK")
def _top_k(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    axis = axis_in(call.attributes["axis"], len(shape))
    k = call.attributes["k"] if "k" in call.attributes else call.entries(1)[0]
    size = shape[axis]
    if isinstance(k, int) and (k < 0 or (isinstance(size, int) and k > size)):
        raise Misfit(f"k is {k}, but it must be from 0 to the size of axis {axis}, {size}")
    shape[axis] = k
    return [shape, shape]


@shape_rule("BatchNormalization", "InstanceNormalization")
def _per_channel(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    channels = shape[1] if len(shape) > 1 else 1
    for index in range(1, len(call.types)) if call.attributes.get("spatial", 1) else ():
        check_shape(call, index, call.input_name(index), [channels], ": one entry per channel")
    return [shape]


@shape_rule("LayerNormalization", "RMSNormalization")
def _over_last_axes(call: Call) -> Sequence[Dims]:
    shape = call.dims()
    axis_in(call.attributes["axis"], len(shape))
    for index, what in ((1, "the scale"), (2, "the bias")):
        if call.type(index).dims is not None:
            check_broadcasts_to(what, call.dims(index), shape)
    return [shape]


@shape_rule("MeanVarianceNormalization")
def _same_shape(call: Call) -> Sequence[Dims]:
    return [call.dims()]


@shape_rule("GroupNormalization")
def _in_groups(call: Call) -> Sequence[Dims]:
    shape, groups = call.dims(), call.attributes["num_groups"]
    channels = shape[axis_in(1, len(shape))]
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise Misfit(f"num_groups is {groups}, but must divide the {channels} channels")
    for index, what in ((1, "the scale"), (2, "the bias")):
        check_shape(call, index, what, [channels if call.opset >= 21 else groups])
    return [shape]


def check_shape(call: Call, index: int, what: str, needed: Dims, meaning: str = "") -> None:
    given = call.type(index).dims
    if given is not None and shapes_differ(given, needed):
        raise Misfit(f"{what} has shape {show(given)}, but needs {show(needed)}{meaning}")


@shape_rule(*RECURRENT_OPS)
def _recurrent(call: Call) -> Sequence[Dims]:
    if len(call.dims()) != 3:
        raise Misfit("X needs three axes: [steps, batch, features]")
    steps, batch, features = call.dims()
    if batch_first := call.attributes.get("layout"):
        steps, batch = batch, steps
    ways = 2 if call.attributes["direction"] == "bidirectional" else 1
    hidden = call.attributes.get("hidden_size") or (call.dims(2) or [None])[-1]
    count = {"RNN": 1, "GRU": 3, "LSTM": 4}[call.op]
    gates, rows = dims.mul(count, hidden), f"{count}·hidden_size"
    state = [batch, ways, hidden] if batch_first else [ways, batch, hidden]
    check_shape(call, 1, "W", [ways, gates, features], f": [directions, {rows}, features]")
    check_shape(call, 2, "R", [ways, gates, hidden], f": [directions, {rows}, hidden_size]")
    check_shape(call, 3, "B", [ways, dims.mul(2, gates)])
    check_shape(call, 4, "sequence_lens", [batch])
    check_shape(call, 5, "initial_h", state)
    check_shape(call, 6, "initial_c", state)
    return [[batch, steps, ways, hidden] if batch_first else [steps, *state], state, state]


@shape_rule("Clip")
def _clip(call: Call) -> Sequence[Dims]:
    for index, what in ((1, "min"), (2, "max")):
        if differ(dims.product(call.type(index).dims or ()), 1):
            raise Misfit(f"{what} must be a single number; Max and Min take arrays")
    return []


@shape_rule("Einsum")
def _einsum(call: Call) -> Sequence[Dims]:
    left, arrow, result = call.attributes["equation"].replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(call.types):
        raise Misfit(f"the equation has {len(terms)} terms, but needs one per input")
    sizes: dict[str, MaybeDim] = {}
    spans = []
    for term, shape in zip(terms, map(call.dims, range(len(terms))), strict=True):
        head, dots, tail = term.partition("...")
        end = len(shape) - len(tail)
        if end < len(head) or (end > len(head) and not dots):
            raise Misfit(f"the term {quote(term)} needs one letter per axis of {show(shape)}")
        spans.append(shape[len(head) : end])
        for letter, size in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            if differ(known := sizes.get(letter, 1), size) and 1 not in (known, size):
                raise Misfit(f"the letter {quote(letter)} stands for both {known} and {size}")
            sizes[letter] = dims.broadcast(known, size)
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    head, dots, tail = result.partition("...")
    if not set(head + tail) <= sizes.keys():
        raise Misfit("each letter after -> must be in one of the inputs' terms")
    middle = broadcast_shapes(*spans) if dots else []
    return [[*map(sizes.get, head), *middle, *map(sizes.get, tail)]]
