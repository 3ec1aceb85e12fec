"""Guards that the fusions share. Each gives what was asked for, or says why the rule must pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import ValueHandle, unwrap
from ..editing.editor import Editor
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..ir.tensor import SparseTensor
from ..ir.types import Array, is_float
from ..rewriting.base import Miss
from ..rewriting.rule import Rewrite
from ..support.errors import quote
from .constant_folding import SMALL_BYTES


def require_float(b: Rewrite, x: ValueHandle | Value) -> None:
    """For arithmetic that integers, which truncate and wrap round, do not obey."""
    b.require(
        x.dtype is not None and x.dtype.name in ("float16", "float32", "float64"),
        f"{quote(x.name)} is {x.type}, and this holds only for float16, float32 and float64",
    )


def require_float16_or_32(b: Rewrite, x: ValueHandle | Value, op: str) -> None:
    """For ops with float32 attributes, which onnxruntime mostly runs on no other types."""
    b.require(
        x.dtype is not None and x.dtype.name in ("float16", "float32"),
        f"{quote(x.name)} is {x.type}, and {op} is made only for float16 and float32",
    )
    b.require(0 not in (x.dims or ()), f"{quote(x.name)} is empty, which {op} may refuse")


def dims_of(value: ValueHandle | Value) -> tuple[MaybeDim, ...]:
    if value.dims is None:
        raise Miss(f"the rank of {quote(value.name)} is not known")
    return value.dims


def size_of(value: ValueHandle | Value, axis: int) -> int:
    size = dims_of(value)[axis]
    if not isinstance(size, int):
        raise Miss(f"the size of {quote(value.name)} on axis {axis} is known only at run time")
    return size


def entries(constant: ValueHandle | Value) -> Array:
    if constant.array is None:
        raise Miss(f"{quote(constant.name)} is not a constant")
    return constant.array


def floats(constant: ValueHandle | Value | None, absent: float = 0.0) -> Array:
    """A small constant as float64, to calculate with."""
    return entries(constant).astype(np.float64) if constant else np.array(absent)


def is_scalar_for(constant: ValueHandle | Value, x: ValueHandle | Value) -> bool:
    """Whether `constant` is one finite float that leaves the shape of `x` as it is."""
    return (
        constant.is_constant
        and is_float(constant.dtype)
        and set(dims_of(constant)) <= {1}
        and len(dims_of(constant)) <= (x.rank or 0)
        and bool(np.isfinite(floats(constant)).all())
    )


def scalar(b: Rewrite, constant: ValueHandle | Value, x: ValueHandle | Value) -> float:
    b.require(
        is_scalar_for(constant, x),
        f"{constant!r} is not one finite number that leaves the shape of {quote(x.name)} as it is",
    )
    return float(floats(constant).item())


def along_axis(b: Rewrite, constant: ValueHandle | Value, rank: int, axis: int, size: int) -> Array:
    """The `size` numbers of a constant that varies on only one axis of a value of this rank."""
    shape = (1,) * (rank - len(dims_of(constant))) + dims_of(constant)
    b.require(len(shape) == rank, f"{constant!r} would add axes to the result")
    b.require(
        all(n == 1 or (i, n) == (axis % rank, size) for i, n in enumerate(shape)),
        f"{constant!r} is not one number for each of the {size} entries on axis {axis}",
    )
    return np.broadcast_to(floats(constant).ravel(), (size,))


def broadcasts_into(small: ValueHandle | Value, dims: tuple[MaybeDim, ...]) -> bool:
    """True only when broadcasting against `small` cannot make `dims` any larger."""
    own = dims_of(small)
    pairs = zip(reversed(own), reversed(dims), strict=False)
    return len(own) <= len(dims) and all(a in (1, b) for a, b in pairs)


def cast_weight(b: Rewrite, array: Array, like: ValueHandle | Value) -> Array:
    """New weights in the dtype of `like`, if it can hold them."""
    with np.errstate(all="ignore"):
        result = np.asarray(array).astype(like.dtype, copy=False)
        fits = np.isfinite(result).all()
        if fits and result.dtype.itemsize < 4 and result.size:  # small ones round to nothing
            fits = np.abs(result - array).max() <= 2**-8 * np.abs(array).max()
    b.require(fits, f"the new weights would not all be finite numbers that {like.dtype} can hold")
    return result


def scaled(b: Rewrite, weight: ValueHandle | Value, factor: Array) -> Array:
    """A weight times `factor`. The old weight must go, or the file would hold both."""
    require_unshared(b, weight)
    array = entries(weight)
    with np.errstate(all="ignore"):
        product = array * factor.astype(np.promote_types(array.dtype, np.float32))
    return cast_weight(b, product, weight)


def is_unshared(b: Rewrite, weight: ValueHandle | Value) -> bool:
    value = unwrap(weight)
    is_dense = not isinstance(value.tensor, SparseTensor)  # a changed copy would be dense
    return (is_dense and _is_read_once(b.editor, value)) or entries(weight).nbytes <= SMALL_BYTES


def require_unshared(b: Rewrite, weight: ValueHandle | Value) -> None:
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


def shifted(op: Any, y: Any, c: Any) -> Any:
    """The pattern y + c, y - c or c - y for a constant c. Its node is named `add`."""
    c = op.constant(c)
    return op.either(op.any_of("Add", "Sub")(y, c, name="add"), op.Sub(c, y, name="add"))


def signs(add: Node, c: ValueHandle) -> tuple[int, int]:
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
