"""An additive attention mask, made ready for the Attention op, and `is_causal` in its place.

Attention and the ops that it replaces agree on every row that attends to something. They differ on
a row that is masked whole, such as that of a padding token:

- All -inf: Softmax gives NaN, and Attention gives zeros.
- All the dtype's lowest number: Softmax gives the plain average, and onnxruntime's Attention zeros.

onnxruntime also wants the last two axes in full. Every layer makes the same nodes for all this,
and `remove_redundant_ops` keeps one set of them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builder.handle import Handle, unwrap
from ..ir import dims
from ..ir.graph import Node, Value
from ..ir.traits import MOVING_OPS
from ..ir.types import Array
from ..rewriting.rewrite import Made, Operand, Rewrite, node_pass
from .kit import (
    SMALL_BYTES,
    dims_of,
    entries,
    is_filled_with,
    operand_orders,
    producer_if,
    sizes_of,
)
from .ramps import triangle_of

# Any score that is added to a number below this one is lost in the rounding.
SWALLOWS_SCORES = -1e20

# A lookup is not followed: it would bring in a whole table, of which it takes a few rows.
_FOLLOWED = MOVING_OPS - {"Gather", "GatherElements", "GatherND"}
_MAX_SEARCHED = 32
_MAX_REMADE = 4
_MAX_HALF = 16  # up to here, float16 keeps two decimal places of a score


def attention_mask(b: Rewrite, mask: Handle, q: Handle, k: Handle, nan_is_zeroed: bool) -> Handle:
    """The mask with which Attention gives what Softmax(scores + mask) did."""
    limits = np.finfo(str(q.dtype))
    possible = _possible_entries(b, unwrap(mask))
    may_be_lowest = possible is None or limits.min in possible
    may_be_empty = possible is None or -np.inf in possible
    if mask.array is not None:
        may_be_empty = bool(np.isneginf(np.atleast_1d(mask.array)).all(axis=-1).any())
    if _is_causal(b, unwrap(mask), None):  # every row sees its first key
        may_be_lowest = may_be_empty = False
    elif q.dtype == np.float16:
        _require_no_low_row(b, mask, possible)
    if may_be_lowest:  # one step up from the lowest number; 0 and -inf stay as they are
        nudge = float(1 - limits.epsneg)
        remade = _with_scaled_constants(b, unwrap(mask), nudge)
        mask = mask * nudge if remade is None else remade
    if may_be_empty and not nan_is_zeroed:  # adds 0 to every row, but NaN to one of all -inf
        mask = mask + (b.ReduceMax(mask, axes=[-1]) if mask.rank else mask) * 0
    if q.rank == mask.rank == 3:  # Attention would take the first axis for the heads
        mask = b.Unsqueeze(mask, axes=[1])
    lengths = dims_of(q)[-2], dims_of(k)[-2]
    if dims_of(mask)[-2:] == lengths:
        return mask
    return b.Expand(mask, sizes_of(b, [(q, -2), (k, -2)]))


def _with_scaled_constants(b: Rewrite, mask: Value, factor: float, depth: int = 0) -> Any:
    """The mask made again from its constants times `factor`, which takes no further node."""
    if mask.tensor is not None and mask.tensor.nbytes <= SMALL_BYTES:
        return b.weight(np.asarray(entries(mask) * factor), mask.name)
    maker = producer_if(b, mask, "Where", "Mul", *(_FOLLOWED - {"Split"}))
    if maker is None or depth > _MAX_REMADE:
        return None
    inputs: list[Any] = list(maker.inputs)
    slots = {"Where": (1, 2), "Mul": (int(not inputs[0].is_constant),)}.get(maker.op, (0,))
    for slot in slots:
        inputs[slot] = _with_scaled_constants(b, inputs[slot], factor, depth + 1)
    return None if any(inputs[slot] is None for slot in slots) else b.copy(maker, inputs)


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


@node_pass("Attention")
def absorb_causal_mask(b: Rewrite, attention: Node) -> Made:
    """A mask that hides each query's future is `is_causal`. A padding mask beside it stays.

    With padding, a row may see no key at all. Only -inf then hides the future as `is_causal` does:
    a row of low finite numbers gives the average of all values, the future's too.
    """
    q, k, _, mask, past, _, lengths = map(attention.input, range(7))
    if not mask or lengths or b.attribute(attention, "is_causal") or attention.outputs[3:]:
        return None
    offset = dims_of(past)[2] if past else 0
    square = dims_of(q)[-2], dims.add(offset, dims_of(k)[-2])
    if dims_of(mask)[-2:] != square or dims_of(k)[-2] != square[0]:
        return None
    rest = None
    if not _is_causal(b, mask, offset) and (rest := _beside_causal(b, mask, offset, q)) is None:
        return None
    b.because("The mask hides the keys after each query, which is what is_causal does.")
    return b.copy(attention, [*attention.inputs[:3], rest, *attention.inputs[4:]], is_causal=1)


def _is_causal(b: Rewrite, mask: Value, offset: dims.MaybeDim) -> bool:
    """Whether query i sees just the keys up to i + offset. None is any offset from 0 up."""
    found = triangle_of(b, mask)
    if found is None or not dims.is_nonnegative(found.offset) or offset not in (None, found.offset):
        return False
    seen, hidden = found.sides.tolist()
    return (
        (seen, hidden) == (True, False)
        if mask.dtype == bool
        else seen == 0 and hidden < SWALLOWS_SCORES
    )


def _beside_causal(b: Rewrite, mask: Value, offset: dims.MaybeDim, q: Value) -> Handle | None:
    """The mask without its causal part, if it lets a key be seen where that and another both do."""
    where = producer_if(b, mask, "Where")
    if where and not (
        is_filled_with(where.inputs[1], 0) and is_filled_with(where.inputs[2], -np.inf)
    ):
        return None
    both = producer_if(b, where.inputs[0] if where else mask, "And")
    for causal, other in operand_orders(both) if both else ():
        is_whole = (
            dims_of(causal)[-2:] == dims_of(mask)[-2:] and dims_of(other)[-1:] == dims_of(mask)[-1:]
        )
        if is_whole and _is_causal(b, causal, offset):
            rest: Operand = b.copy(where, [other, *where.inputs[1:]]) if where else other
            return b.Expand(rest, sizes_of(b, [(q, -2), 1]))
    return None
