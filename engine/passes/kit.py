"""What the passes share. A helper that cannot give what is asked raises a Miss that says why."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder.handle import Handle, unwrap
from ..editing.editor import Editor
from ..ir.dims import MaybeDim, broadcast
from ..ir.graph import Node, Value
from ..ir.header import Header
from ..ir.tensor import SparseTensor
from ..ir.traits import COMMUTATIVE_OPS, RESHAPING_OPS, is_opaque, is_random
from ..ir.types import Array, DType, is_float
from ..rewriting.base import Miss
from ..rewriting.rewrite import Operand, Rewrite
from ..shapes.infer import function_body
from ..support.errors import quote

Perm = tuple[int, ...]

# The bits of the significand and of the exponent.
FLOAT_BITS = {"float16": (11, 5), "bfloat16": (8, 8), "float32": (24, 8), "float64": (53, 11)}
# A constant this small takes about as much of the file as the nodes that compute it.
SMALL_BYTES = 256
_KEEPING_A_FILLING = RESHAPING_OPS | {"ConstantOfShape", "Expand"}


# Nodes and their neighbours


def producer_if(b: Rewrite, value: Value, *ops: str) -> Node | None:
    """The node that makes `value`, if it is of one of these ops."""
    maker = b.producer(value)
    return maker if maker is not None and maker.op in ops and not maker.problem else None


def has_one_use(editor: Editor, value: Value) -> bool:
    """Whether one node alone needs `value`, so that it goes when that node does."""
    return editor.reader_count(value) == 1 and not editor.is_output(value)


def sole_producer_if(b: Rewrite, value: Value, *ops: str) -> Node | None:
    """Like `producer_if`, for a value that has one use."""
    return producer_if(b, value, *ops) if has_one_use(b.editor, value) else None


def operand_orders(node: Node) -> list[tuple[Value, ...]]:
    """A binary op's operands, and the other way round too if that means the same."""
    return [node.inputs, node.inputs[::-1]] if node.op in COMMUTATIVE_OPS else [node.inputs]


def require_one_use(b: Rewrite, inner: Node, by: Node | None = None) -> None:
    """Its one reader is to be `by`, or else the node that is being rewritten."""
    if b.editor.is_output(inner.output):
        raise Miss(f"the output of {inner.label} is also a graph output")
    if not has_one_use(b.editor, inner.output):
        others = (reader for reader in b.readers(inner.output) if reader is not (by or b.at))
        raise Miss(f"the output of {inner.label} is also read by {next(others).label}")


def perm_of(node: Node) -> Perm | None:
    perm, rank = node.attributes.get("perm"), node.inputs[0].rank
    if perm is None:
        return None if rank is None else tuple(reversed(range(rank)))
    return tuple(perm)


def why_unrepeatable(node: Node, header: Header) -> str | None:
    """Why two runs of the node on the same inputs might differ. None if they cannot."""
    if is_random(node) or (node.op == "Dropout" and is_training_dropout(node, header)):
        return f"{node.label} draws new random numbers in each run"
    if is_opaque(node, header):
        return f"{node.label} is a custom op, which may do anything"
    inner = list(node.bodies.values())
    if header.functions:
        inner += filter(None, [function_body(node, header)])
    reasons = (why_unrepeatable(n, body.header) for body in inner for n in body.nodes)
    return next(filter(None, reasons), None)


def is_training_dropout(node: Node, header: Header) -> bool:
    return not node.attributes.get("is_test") if header.opset < 7 else is_random(node)


def casts_to_own_type(node: Node) -> bool:
    if node.op not in ("Cast", "CastLike") or node.output.dtype is None:
        return False
    # A saturating cast to float8 turns infinities into numbers, even from float8.
    return node.inputs[0].dtype == node.output.dtype and "e5m2" not in node.output.dtype.name


# Types and shapes


def require_float(b: Rewrite, x: Operand) -> None:
    """For arithmetic that integers, which truncate and wrap round, do not obey."""
    b.require(
        x.dtype is not None and x.dtype.name in ("float16", "float32", "float64"),
        f"{quote(x.name)} is {x.type}, and this holds only for float16, float32 and float64",
    )


def require_float16_or_32(b: Rewrite, x: Operand, op: str) -> None:
    """For ops with float32 attributes, which onnxruntime mostly runs on no other types."""
    b.require(
        x.dtype is not None and x.dtype.name in ("float16", "float32"),
        f"{quote(x.name)} is {x.type}, and {op} is made only for float16 and float32",
    )
    b.require(0 not in (x.dims or ()), f"{quote(x.name)} is empty, which {op} may refuse")


def dims_of(value: Operand) -> tuple[MaybeDim, ...]:
    if value.dims is None:
        raise Miss(f"the rank of {quote(value.name)} is not known")
    return value.dims


def size_of(value: Operand, axis: int) -> int:
    size = dims_of(value)[axis]
    if not isinstance(size, int):
        raise Miss(f"the size of {quote(value.name)} on axis {axis} is known only at run time")
    return size


def can_hold(wide: DType, narrow: DType) -> bool:
    """Whether every number of type `narrow` is known to be one of type `wide` too."""
    if narrow == wide or narrow.kind == "b":
        return True
    if wide.kind in "iu":
        return narrow.kind in "iu" and bool(np.can_cast(narrow, wide))
    digits, exponent = FLOAT_BITS.get(wide.name, (0, 0))
    if narrow.kind in "iu":
        return bool(np.iinfo(narrow).max <= 2**digits)
    needed = FLOAT_BITS.get(narrow.name)
    return needed is not None and needed[0] <= digits and needed[1] <= exponent


def broadcasts_into(small: Operand, dims: tuple[MaybeDim, ...]) -> bool:
    """True only when broadcasting against `small` cannot make `dims` any larger."""
    own = dims_of(small)
    pairs = zip(reversed(own), reversed(dims), strict=False)
    return len(own) <= len(dims) and all(a in (1, b) or broadcast(a, b) == b for a, b in pairs)


def same_shape(a: Value, b: Value) -> bool:
    """True only when the two have one shape in every run."""
    return a.dims is not None and a.dims == b.dims


def sizes_of(b: Rewrite, wanted: Sequence[tuple[Operand, int] | int]) -> Handle:
    """A shape, from opset 15 on. Each entry is a number, or a value and one of its axes."""
    sizes = [each if isinstance(each, int) else dims_of(each[0])[each[1]] for each in wanted]
    if all(isinstance(size, int) for size in sizes):
        return b.weight(np.array(sizes, np.int64), "sizes")
    parts = [
        b.weight(np.array([size], np.int64), "size")
        if isinstance(each, int) or isinstance(size, int)
        else b.Shape(each[0], start=each[1], end=each[1] + 1 or None)
        for each, size in zip(wanted, sizes, strict=True)
    ]
    return b.Concat(*parts, axis=0)


def counting_to(b: Rewrite, count: Handle) -> Handle:
    return b.Range(np.int64(0), count, np.int64(1))


def without_ones(dims: Sequence[MaybeDim]) -> list[MaybeDim]:
    return [size for size in dims if size != 1]


def with_unit_axes(b: Rewrite, x: Operand, dims: Sequence[MaybeDim]) -> Handle:
    """`x` with these sizes, which differ from its own only in where the axes of size 1 are."""
    old, kept_old, kept_new = dims_of(x), set[int](), set[int]()
    b.require(without_ones(old) == without_ones(dims), f"{x!r} may have other sizes than it needs")
    i = j = 0
    while i < len(old) and j < len(dims):
        if old[i] == dims[j]:
            kept_old.add(i)
            kept_new.add(j)
        i, j = i + (old[i] in (1, dims[j])), j + (old[i] == dims[j] or old[i] != 1)
    result = b.wire(unwrap(x))
    if gone := sorted(set(range(len(old))) - kept_old):
        result = b.Squeeze(result, axes=gone)
    new = sorted(set(range(len(dims))) - kept_new)
    return b.Unsqueeze(result, axes=new) if new else result


# Constants and weights


def is_filled_with(value: Value, number: float) -> bool:
    """Whether `value` is a constant whose entries are all exactly `number`."""
    if value.tensor is None or value.dtype is None or value.dtype.kind == "O":
        return False
    array = value.tensor.array(keep=False)
    return bool(array.size and array.flat[0] == number and (array == number).all())


def filling_of(b: Rewrite, value: Value) -> Array | None:
    """The one number that `value` is known to hold everywhere."""
    while not value.is_constant and (node := producer_if(b, value, *_KEEPING_A_FILLING)):
        if node.op == "ConstantOfShape":
            return np.asarray(node.attributes.get("value", np.float32(0))).reshape(())
        value = node.inputs[0]
    flat = np.empty(0) if value.tensor is None else value.tensor.array(keep=False).reshape(-1)
    return flat[:1].reshape(()) if flat.size and (flat == flat[0]).all() else None


def entries(constant: Operand) -> Array:
    if constant.array is None:
        raise Miss(f"{quote(constant.name)} is not a constant")
    return constant.array


def floats(constant: Operand | None, absent: float = 0.0) -> Array:
    """A small constant as float64, to calculate with."""
    return entries(constant).astype(np.float64) if constant else np.array(absent)


def is_scalar_for(constant: Operand, x: Operand) -> bool:
    """Whether `constant` is one finite float that leaves the shape of `x` as it is."""
    return (
        constant.is_constant
        and is_float(constant.dtype)
        and set(dims_of(constant)) <= {1}
        and len(dims_of(constant)) <= (x.rank or 0)
        and bool(np.isfinite(floats(constant)).all())
    )


def scalar(b: Rewrite, constant: Operand, x: Operand) -> float:
    b.require(
        is_scalar_for(constant, x),
        f"{constant!r} is not one finite number that leaves the shape of {quote(x.name)} as it is",
    )
    return float(floats(constant).item())


def along_axis(b: Rewrite, constant: Operand, rank: int, axis: int, size: int) -> Array:
    """The `size` numbers of a constant that varies on only one axis of a value of this rank."""
    shape = (1,) * (rank - len(dims_of(constant))) + dims_of(constant)
    b.require(len(shape) == rank, f"{constant!r} would add axes to the result")
    b.require(
        all(n == 1 or (i, n) == (axis % rank, size) for i, n in enumerate(shape)),
        f"{constant!r} is not one number for each of the {size} entries on axis {axis}",
    )
    return np.broadcast_to(floats(constant).ravel(), (size,))


def cast_weight(b: Rewrite, array: Array, like: Operand) -> Array:
    """New weights in the dtype of `like`, if it can hold them."""
    with np.errstate(all="ignore"):
        result = np.asarray(array).astype(like.dtype, copy=False)
        fits = np.isfinite(result).all()
        if fits and result.dtype.itemsize < 4 and result.size:  # small ones round to nothing
            fits = np.abs(result - array).max() <= 2**-8 * np.abs(array).max()
    b.require(fits, f"the new weights would not all be finite numbers that {like.dtype} can hold")
    return result


def scaled(b: Rewrite, weight: Operand, factor: Array) -> Array:
    """A weight times `factor`. The old weight must go, or the file would hold both."""
    require_unshared(b, weight)
    array = entries(weight)
    with np.errstate(all="ignore"):
        product = array * factor.astype(np.promote_types(array.dtype, np.float32))
    result = cast_weight(b, product, weight)
    b.require(
        result.dtype.itemsize > 2 or not _underflows(result, product),
        f"a channel of the new weights would be too small for {result.dtype}",
    )
    return result


def _underflows(rounded: Array, exact: Array) -> bool:
    """Whether a whole channel lost its digits. Any large weight has a few tiny entries."""
    counted = exact != 0
    lost = np.abs(rounded.astype(exact.dtype) - exact) / np.where(counted, np.abs(exact), 1)
    for axis in range(exact.ndim):
        others = tuple(other for other in range(exact.ndim) if other != axis)
        if (lost.sum(others) > 2**-8 * counted.sum(others)).any():
            return True
    return False


def is_unshared(b: Rewrite, weight: Operand) -> bool:
    value = unwrap(weight)
    is_dense = not isinstance(value.tensor, SparseTensor)  # a changed copy would be dense
    return (is_dense and _is_read_once(b.editor, value)) or entries(weight).nbytes <= SMALL_BYTES


def require_unshared(b: Rewrite, weight: Operand) -> None:
    b.require(
        is_unshared(b, weight),
        f"the weight {quote(weight.name)} is shared or sparse: a changed copy would grow the file",
    )


def _is_read_once(editor: Editor, value: Value) -> bool:
    if editor.reader_count(value) != 1 or editor.is_output(value):
        return False
    if editor.host is None or editor.value(value.id) is not None:
        return True
    outer, node, _ = editor.host
    uses = node.inputs.count(value) + sum(value in g.captures for g in node.bodies.values())
    return uses == 1 and _is_read_once(outer, value)


# Scales and shifts


def shifted(op: Any, y: Any, c: Any) -> Any:
    """The pattern y + c, y - c or c - y for a constant c. Its node is named `add`."""
    c = op.constant(c)
    return op.either(op.any_of("Add", "Sub")(y, c, name="add"), op.Sub(c, y, name="add"))


def signs(add: Node, c: Handle) -> tuple[int, int]:
    """The signs of y and of c in a match of `shifted`."""
    if add.op == "Add":
        return 1, 1
    return (1, -1) if add.inputs[1] is unwrap(c) else (-1, 1)


def rescaled(op: Any, y: Any, c: Any) -> Any:
    """The pattern y · c or y / c for a constant c. Its node is named `mul`."""
    return op.any_of("Mul", "Div")(y, op.constant(c), name="mul")


def as_factor(mul: Node, numbers: Array) -> Array:
    """What a Mul or Div by these numbers multiplies by."""
    with np.errstate(all="ignore"):
        return np.asarray(numbers if mul.op == "Mul" else 1 / numbers)


def batchnorm_terms(b: Rewrite, norm: Node, channels: int) -> tuple[Array, Array]:
    """A BatchNormalization as x · scale + shift."""
    training = b.attribute(norm, "training_mode") or any(norm.outputs[1:])
    b.require(
        not training and (b.opset >= 7 or b.attribute(norm, "is_test")),
        f"{norm.label} is in training mode, so it uses each batch's own statistics",
    )
    gamma, beta, mean, variance = map(floats, norm.inputs[1:])
    b.require(
        all(term.shape == (channels,) for term in (gamma, beta, mean, variance)),
        f"{norm.label} does not have one number for each of {channels} channels",
    )
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + b.attribute(norm, "epsilon"))
        return scale, beta - mean * scale
