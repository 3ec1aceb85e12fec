"""A decoder's cache of keys and values, as Attention's past and present."""

from __future__ import annotations

from typing import Any

from ..ir import dims
from ..ir.graph import Node
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..rewriting.rule import rule
from .kit import dims_of, producer_if

# With these, which keys a query sees depends on how many of them count as the past.
_POSITIONAL = {"is_causal": 0, "left_window_size": -1, "right_window_size": -1}  # when they are off


def _cached(op: Any, q: Any, k: Any, v: Any, past_k: Any, past_v: Any, mask: Any = None) -> Any:
    keys, values = op.Concat(past_k, k, name="keys"), op.Concat(past_v, v, name="values")
    return op.Attention(q, keys, values, mask, name="attention"), keys, values


@rule(_cached, on_type_change="skip")
def absorb_cache(b: Rewrite, attention: Node, keys: Node, values: Node, **found: Any) -> Any:
    b.require(keys is not values, "its keys are its values")
    for concat in (keys, values):
        b.require(_appends(b, concat), f"{concat.label} does not join 4-D values along axis 2")
    k, v, past_k, past_v = (found[name] for name in ("k", "v", "past_k", "past_v"))
    b.require(not any(attention.outputs[1:]), f"{attention.label} has other outputs")
    b.require(
        all(attention.attributes.get(name, off) == off for name, off in _POSITIONAL.items()),
        f"{attention.label} is causal or has a window, which a past would shift",
    )
    # Attention needs the two totals equal, and so the two pasts are if the new parts are.
    b.require(dims_of(k)[2] == dims_of(v)[2], "the new keys and values may differ in length")
    b.require(
        dims.is_positive(dims_of(k)[2]) or dims_of(k)[2] == dims_of(found["q"])[2],
        "there may be queries and no new keys, which onnxruntime refuses",
    )
    b.because("Attention itself appends the new keys and values to the past ones.")
    return b.copy(attention, [found["q"], k, v, found["mask"], past_k, past_v], outputs=3)


def _appends(b: Rewrite, concat: Node) -> bool:
    return concat.output.rank == 4 and b.attribute(concat, "axis") in (2, -2)


@node_pass("Shape")
def measure_cache_by_its_parts(b: Rewrite, shape: Node) -> Made:
    """A mask is often cut to the length of the keys. It must not wait for Attention's present."""
    concat = producer_if(b, shape.inputs[0], "Concat")
    if concat is None or len(concat.inputs) != 2 or not _appends(b, concat):
        return None
    if not any(
        r.op == "Attention" and concat.output in r.inputs[1:3] for r in b.readers(concat.output)
    ):
        return None
    past, new = (b.copy(shape, [part]) for part in concat.inputs)
    axes = range(4)[b.attribute(shape, "start") : b.attribute(shape, "end")]
    b.because(f"The length of {concat.label} is that of the past and of the new tokens together.")
    if 2 not in axes:
        return past
    return past + (new if len(axes) == 1 else new * [int(axis == 2) for axis in axes])
