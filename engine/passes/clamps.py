"""Min, Max, Relu and Clip in a row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..builder.handle import Handle
from ..ir.graph import Node, Value
from ..ir.types import Array
from ..rewriting.rewrite import Made, Rewrite, node_pass
from .kit import entries, operand_orders, producer_if, require_one_use, require_unshared

_CLAMPS = ("Clip", "Max", "Min", "Relu")
# The types on which onnxruntime runs Clip, each with the opset from which it does.
_CLIP_FROM = {"float16": 6, "float32": 6, "float64": 12, "int32": 12, "int64": 12}


class _Clamp(NamedTuple):
    """min(max(x, low), high). None is no bound."""

    x: Value
    low: Array | None
    high: Array | None


@node_pass(
    *_CLAMPS,
    example="""(float[2,4] x) => (float[2,4] y) <float low = {0}, float high = {6}> {
        capped = Min(x, high)
        y = Max(capped, low)
    }""",
)
def merge_clamps(b: Rewrite, node: Node) -> Made:
    """Two of Min, Max, Relu and Clip in a row, with constant bounds, are one."""
    if not any(producer_if(b, value, *_CLAMPS) for value in node.inputs):
        return None
    outer = _read(b, node)
    maker = outer and producer_if(b, outer.x, *_CLAMPS)
    inner = maker and _read(b, maker)
    if not outer or not maker or not inner or node.output.type.data is not None:
        return None  # type inference follows sizes through Min and Max, but not through Clip
    require_one_use(b, maker)
    # The result takes the values that the outer op gives to the ends of the inner one's range.
    low = outer.low if inner.low is None else _clamped(inner.low, outer)
    high = outer.high if inner.high is None else _clamped(inner.high, outer)
    b.because(f"{maker.label} and {node.label} keep their input in one range.")
    if "Clip" in (node.op, maker.op) or (low is not None and high is not None):
        return _clip(b, _Clamp(inner.x, low, high))
    bound = np.asarray(high if low is None else low)
    most = max(limit.size for limit in (*inner[1:], *outer[1:]) if limit is not None)
    b.require(b.opset >= 8, "Min and Max do not broadcast before opset 8")
    b.require(bound.size <= most, "their bounds together would be larger than either")
    return (b.Min if low is None else b.Max)(inner.x, b.weight(bound, "bound"))


def _read(b: Rewrite, node: Node) -> _Clamp | None:
    x = node.inputs[0]
    if x.dtype is None or x.dtype.kind not in "iuf":
        return None
    if node.op == "Relu":
        return _Clamp(x, np.zeros((), x.dtype), None)
    if node.op == "Clip":
        given = (b.attribute(node, name) for name in ("min", "max"))
        with np.errstate(over="ignore"):  # float16 cannot hold the early opsets' defaults
            clamp = _Clamp(x, *(None if v is None else np.asarray(v, x.dtype) for v in given))
    elif found := [o for o in operand_orders(node) if len(o) == 2 and o[1].is_constant]:
        x, bound = found[0]
        require_unshared(b, bound)
        limits = (entries(bound), None) if node.op == "Max" else (None, entries(bound))
        clamp = _Clamp(x, *limits)
    else:
        return None
    bounds = [bound for bound in clamp[1:] if bound is not None]
    b.require(all(np.isfinite(bound).all() for bound in bounds), "a bound is not finite")
    b.require(len(bounds) < 2 or (bounds[0] <= bounds[1]).all(), "a Clip's bounds are crossed")
    return clamp


def _clamped(bound: Array, clamp: _Clamp) -> Array:
    raised = bound if clamp.low is None else np.maximum(bound, clamp.low)
    return np.asarray(raised if clamp.high is None else np.minimum(raised, clamp.high))


def _clip(b: Rewrite, clamp: _Clamp) -> Handle:
    x, given = clamp.x, {"min": clamp.low, "max": clamp.high}
    bounds = {name: bound for name, bound in given.items() if bound is not None}
    b.require(
        all(bound.size == 1 and bound.ndim <= (x.rank or 0) for bound in bounds.values()),
        "Clip takes only one number for each bound",
    )
    first = _CLIP_FROM.get(str(x.dtype))
    b.require(first and b.opset >= first, f"runtimes lack Clip for {x.dtype} at opset {b.opset}")
    if b.opset < 11:
        return b.Clip(x, **{name: bound.item() for name, bound in bounds.items()})
    return b.Clip(x, *(None if bound is None else bound.reshape(()) for bound in clamp[1:]))
