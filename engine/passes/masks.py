"""An additive attention mask, made ready for the Attention op.

Attention and the ops that it replaces agree on every row that attends to something. They differ on
a row that is masked whole, such as that of a padding token:

- All -inf: Softmax gives NaN, and Attention gives zeros.
- All the dtype's lowest number: Softmax gives the plain average, and onnxruntime's Attention zeros.

onnxruntime also wants the last two axes in full. Every layer makes the same nodes for all this,
and `remove_redundant_ops` keeps one set of them.
"""

from __future__ import annotations

import numpy as np

from ..builder.handle import Handle, unwrap
from ..ir.graph import Value
from ..ir.traits import MOVING_OPS
from ..ir.types import Array
from ..rewriting.rewrite import Rewrite
from .kit import dims_of

# A lookup is not followed: it would bring in a whole table, of which it takes a few rows.
_FOLLOWED = MOVING_OPS - {"Gather", "GatherElements", "GatherND"}
_MAX_SEARCHED = 32
_MAX_HALF = 16  # up to here, float16 keeps two decimal places of a score


def attention_mask(b: Rewrite, mask: Handle, q: Handle, k: Handle, nan_is_zeroed: bool) -> Handle:
    """The mask with which Attention gives what Softmax(scores + mask) did."""
    limits = np.finfo(str(q.dtype))
    possible = _possible_entries(b, unwrap(mask))
    may_be_lowest = possible is None or (possible == limits.min).any()
    may_be_empty = possible is None or np.isneginf(possible).any()
    if mask.array is not None:
        may_be_empty = np.isneginf(np.atleast_1d(mask.array)).all(axis=-1).any()
    if q.dtype == np.float16:
        _require_no_low_row(b, mask, possible)
    if may_be_lowest:  # one step up from the lowest number; 0 and -inf stay as they are
        mask = mask * float(1 - limits.epsneg)
    if may_be_empty and not nan_is_zeroed:  # adds 0 to every row, but NaN to one of all -inf
        mask = mask + (b.ReduceMax(mask, axes=[-1]) if mask.rank else mask) * 0
    if q.rank == mask.rank == 3:  # Attention would take the first axis for the heads
        mask = b.Unsqueeze(mask, axes=[1])
    lengths = dims_of(q)[-2], dims_of(k)[-2]
    if dims_of(mask)[-2:] == lengths:
        return mask
    if all(isinstance(length, int) for length in lengths):
        return b.Expand(mask, list(lengths))
    sizes = (b.Shape(value, start=-2, end=-1) for value in (q, k))
    return b.Expand(mask, b.Concat(*sizes, axis=0))


def _require_no_low_row(b: Rewrite, mask: Handle, possible: Array | None) -> None:
    """A runtime that adds float16 as float32 keeps such a row's scores. Attention loses them."""
    if mask.array is not None:
        possible = np.atleast_1d(mask.array).max(axis=-1, initial=-np.inf)
    b.require(
        possible is not None and (np.abs(possible[np.isfinite(possible)]) <= _MAX_HALF).all(),
        "a whole row of the float16 mask may be so low that the result depends on rounding",
    )


def _possible_entries(b: Rewrite, mask: Value) -> Array | None:
    """The numbers that the mask can hold, if it only picks among constants."""
    found, waiting = [], [mask]
    for _ in range(_MAX_SEARCHED):
        value = waiting.pop()
        maker = b.producer(value)
        if value.array is not None:
            found.append(value.array.ravel())
        elif maker is not None and maker.op in _FOLLOWED:
            waiting.append(maker.inputs[0])
        elif maker is not None and maker.op == "Where":
            waiting += maker.inputs[1:]
        else:
            return None
        if not waiting:
            return np.concatenate(found)
    return None
