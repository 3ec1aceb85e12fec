"""Where runtimes give different results, so that a stored one would take sides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.graph import Node
from ..ir.traits import ORDERING_OPS, POOL_OPS
from ..shapes.layout import is_disputed

# Their shape rules leave a size open only where runtimes disagree on it.
_SIZED_BY_RULE = POOL_OPS | {"ConvTranspose", "Squeeze"}


def disputed_case(node: Node, given: Sequence[Any], made: Sequence[Any]) -> str | None:
    """What runtimes disagree on, for this node with these inputs and results."""
    if node.op == "Slice" and any(
        map(is_disputed, *(node.input(i).type.ints or () for i in (2, 4)))
    ):
        return "a backward Slice with a huge end"
    if node.op in _SIZED_BY_RULE and node.outputs[0].type.static_shape is None:
        return "the shape of its result"
    if node.op == "NonZero" and not given[0].ndim:
        return "NonZero of a scalar"
    if node.op == "TopK" and not node.attributes.get("sorted", 1):
        return "the order of an unsorted TopK"
    if node.op == "Dropout" and any(node.outputs[1:]):
        return "the mask of a Dropout that is not training"
    blends = node.op in ("Resize", "Upsample") and node.attributes.get("mode") in (
        "linear",
        "cubic",
    )
    if blends and given[0].dtype.kind in "iu":
        return "how to round resized integers"
    if node.op in ORDERING_OPS and (given[0] != given[0]).any():
        return "how NaN compares"
    if any(map(_is_infinite_half, made)) and all(map(_is_finite_half, given)):
        return "whether a result that is too large for float16 is kept as float32"
    return None


def _is_finite_half(x: Any) -> bool:
    return getattr(x, "dtype", None) == np.float16 and bool(np.isfinite(x).all())


def _is_infinite_half(x: Any) -> bool:
    return getattr(x, "dtype", None) == np.float16 and bool(np.isinf(x).any())
