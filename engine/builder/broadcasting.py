"""The broadcast modes of binary elementwise ops.

A mode is kept in the node's metadata. Where a standard op cannot mean it, the node is a composite
of the op's own name.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.graph import Value
from ..ir.metadata import BROADCAST_KEY
from ..ir.schemas import COMPOSITE_DOMAIN
from ..ir.types import shape_text
from ..shapes.call import differ, shapes_differ
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_RANK
from .arguments import (
    NeedsLaterOpset,
    attribute_protos,
    check_input_count,
    input_values,
    sort_arguments,
)
from .calls import OPTION_NAMES, Options, blaming, call_op
from .composites import reshaped
from .emitter import Emitter
from .forms import OpForm, schema_form
from .function import add_composite
from .handle import Handle

MODES = ("numpy", "none", "explicit", "pdpd")


def numpy_style(b: Emitter, op_type: str, x: Any, y: Any, **keywords: Any) -> Handle:
    """The op with numpy's broadcasting, as far as the opset has it."""
    if b.opset < 7 and _shape(x) != _shape(y):
        keywords["broadcast"] = 1
        if op_type in ("Add", "Mul") and _shape(x) == ():  # only the second operand can stretch
            x, y = y, x
    form = schema_form(op_type, "", b.opset)  # if there is none, the method says which opset has it
    made: Handle = call_op(b, form, (x, y), keywords) if form else b.op(op_type)(x, y)
    return made


def _shape(operand: Any) -> Any:
    return operand.dims if isinstance(operand, Handle | Value) else np.shape(operand)


def call_with_mode(b: Emitter, form: OpForm, given: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A binary op that was given `broadcast=` or `axis=`."""
    if "broadcast" in form.attributes and not isinstance(keywords.get("broadcast"), str):
        return call_op(b, form, given, keywords)
    with blaming(form.name, given):
        mode, axis = _mode(b, keywords.pop("broadcast", None), keywords.pop("axis", None))
        given = sort_arguments(form, given, keywords)
        check_input_count(b, form, given)
        x, y = input_values(b, form, given)
        if mode != "numpy":
            metadata = Options.take(dict(keywords)).metadata or {}
            keywords["metadata"] = {**metadata, BROADCAST_KEY: mode}
            (_check_aligned if mode == "pdpd" else _check_equal)(x, y, mode, axis)
    if mode == "numpy":
        return numpy_style(b, form.name, x, y, **keywords)
    if mode != "pdpd" and ((x.dims is not None and x.dims == y.dims) or b.opset < 7):
        return call_op(b, form, (x, y), keywords)
    own = {key: value for key, value in keywords.items() if key not in OPTION_NAMES}

    def write(sub: Emitter, x: Handle, y: Handle) -> Handle:
        if mode != "pdpd":
            return numpy_style(sub, form.name, x, _if_shaped_like(sub, y, x), **own)
        result = numpy_style(sub, form.name, x, _aligned(sub, x, y, axis), **own)
        # This fails at run time if y has stretched x, which the mode does not allow.
        return result if sub.opset < 10 else reshaped(sub, result, sub.Shape(x))

    with blaming(form.name, given):
        attribute_protos(b, form, own)
        attributes = {"broadcast": mode, **({"axis": axis} if mode == "pdpd" else {}), **own}
        key = (COMPOSITE_DOMAIN, form.name)
        return add_composite(b, key, write, "AB", (x, y), attributes, Options.take(keywords))


def _mode(b: Emitter, given: Any, axis: Any) -> tuple[str, int]:
    listed = ", ".join(map(repr, MODES))
    if isinstance(given, int | np.integer):
        raise WorkbenchError(
            f"broadcast={given} and its axis are attributes up to opset 6, and this graph is at "
            f"opset {b.opset}; leave them out, or give one of {listed}."
        )
    mode = "numpy" if given is None else str(given).lower()
    if mode not in MODES:
        raise WorkbenchError(f"broadcast is {quote(given)}, but must be one of {listed}.")
    if axis is not None and mode != "pdpd":
        raise WorkbenchError(f"at opset {b.opset}, axis goes only with broadcast='pdpd'.")
    if axis is not None and (not isinstance(axis, int | np.integer) or not -1 <= axis <= MAX_RANK):
        raise WorkbenchError(f"axis is {quote(axis)}, but must be an axis from 0 up, or -1.")
    return mode, -1 if axis is None else int(axis)


def _check_equal(x: Value, y: Value, mode: str, axis: int) -> None:
    if shapes_differ(x.dims, y.dims):
        raise WorkbenchError(
            f"with broadcast={mode!r} the shapes must be equal, but they are "
            f"{shape_text(x.shape)} and {shape_text(y.shape)}; 'numpy' would stretch them."
        )


def _check_aligned(x: Value, y: Value, mode: str, axis: int) -> None:
    if x.dims is None or y.dims is None:
        return
    start = len(x.dims) - len(y.dims) if axis == -1 else axis
    facing = (*x.dims, *[1] * (axis + 1 + len(y.dims)))[max(start, 0) :]
    misfits = any(
        size != 1 and differ(size, other) for size, other in zip(y.dims, facing, strict=False)
    )
    if misfits or not 0 <= start <= len(x.dims):
        raise WorkbenchError(
            f"with broadcast={mode!r}, {shape_text(y.shape)} must match {shape_text(x.shape)} "
            f"{'at the end' if axis == -1 else f'from axis {axis} on'}: each size the same, or 1."
        )


def _if_shaped_like(b: Emitter, y: Handle, x: Handle) -> Handle:
    """y, by way of a Concat that fails at run time unless it has x's shape."""
    like = x if x.dtype == y.dtype or y.dtype is None else b.Cast(x, to=y.dtype)
    return b.Concat(y[None], like[None], axis=0)[0]


def _aligned(b: Emitter, x: Handle, y: Handle, axis: int) -> Handle:
    """y with 1s added or dropped at its end, so that numpy's rule aligns it at `axis`."""
    if axis == -1:
        return y
    if b.opset >= 10:
        length = b.Shape(b.Shape(x))
        ones = b.ConstantOfShape(length, value=np.ones(1, np.int64))
        padded = b.Concat(*[[1] * axis] * bool(axis), b.Shape(y), ones, axis=0)
        return reshaped(b, y, b.Slice(padded, [0], length))
    if x.rank is None or y.rank is None:
        raise NeedsLaterOpset("pdpd on values of unknown rank needs opset 10 or later.")
    rank = x.rank - axis
    if rank == y.rank:
        return y
    change = b.Unsqueeze if rank > y.rank else b.Squeeze
    return change(y, axes=range(min(rank, y.rank), max(rank, y.rank)))
