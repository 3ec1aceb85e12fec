"""What Attention can do with heads by itself: share keys among them, and cut and join them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..builder.handle import Handle
from ..ir.dims import mul
from ..ir.graph import Node, Value
from ..ir.traits import RESHAPING_OPS
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Operand, Rewrite, node_pass
from ..rewriting.rule import rule
from ..support.errors import quote
from .kit import dims_of, has_one_use, perm_of, producer_if, size_of, sole_producer_if
from .projections import with_columns
from .provenance import TRACED_OPS, Tracer

SWAP = (0, 2, 1, 3)  # between [batch, sequence, heads, width] and [batch, heads, sequence, width]


@rule(
    lambda op, q, k, v, k_axes, v_axes, k_times, v_times, k_shape, v_shape, mask=None: op.Attention(
        q,
        op.Reshape(op.Expand(op.Unsqueeze(k, axes=k_axes), k_times, name="k_copies"), k_shape),
        op.Reshape(op.Expand(op.Unsqueeze(v, axes=v_axes), v_times, name="v_copies"), v_shape),
        mask,
        name="attention",
    ),
    on_type_change="skip",
    shared=True,
)
def absorb_shared_keys(
    b: Rewrite, q: Handle, k: Handle, v: Handle, attention: Node, **found: Any
) -> Any:
    b.require(q.rank == k.rank == v.rank == 4, "Q, K and V are not all 4-D")
    b.require(not any(attention.outputs[1:]), f"{attention.label} has other outputs")
    groups = size_of(q, 1) // max(size_of(k, 1), 1)
    for name, x, repeated in (("k", k, attention.inputs[1]), ("v", v, attention.inputs[2])):
        batch, heads, length, width = dims_of(x)
        b.require(
            found[f"{name}_axes"] in ([2], [-3])
            and found[f"{name}_copies"].output.dims == (batch, heads, groups, length, width)
            and repeated.dims == (batch, mul(heads, groups), length, width),
            f"{name.upper()} does not just repeat each head for a group of queries",
        )
    b.because(f"Attention itself shares each key and value between {groups} query heads.")
    # On four axes the numbers of heads are read off the shapes, and stated ones must agree.
    return b.copy(attention, [q, k, v, found["mask"]], q_num_heads=None, kv_num_heads=None)


@node_pass("Attention")
def absorb_heads(b: Rewrite, attention: Node) -> Made:
    """On three axes, Attention takes Q, K and V as the projections give them."""
    apart, y = attention.inputs[:3], attention.output
    if any(x.rank != 4 for x in apart) or (swap := _swap_after(b, y)) is None:
        return None
    caches = _caches(b, attention)
    chains = [_per_head_ops(b, x) for x in apart]
    cut = [chain[-1].inputs[0] if chain else x for x, chain in zip(apart, chains, strict=True)]
    whole = [_rerun(b, *pair) for pair in zip(_before_the_cut(b, cut), chains, strict=True)]
    heads, kv_heads = size_of(apart[0], 1), size_of(apart[1], 1)
    options: dict[str, Any] = {"outputs": 1 + len(caches)} if len(attention.outputs) == 1 else {}
    made: Any = b.copy(
        attention,
        [*whole, *attention.inputs[3:]],
        q_num_heads=heads,
        kv_num_heads=kv_heads,
        **options,
    )
    result, *others = [made] if isinstance(made, Handle) else made
    b.because(f"Attention itself cuts its inputs into {heads} heads, and joins the results.")
    olds = caches or attention.outputs[1:]
    replaced = {old: new for old, new in zip(olds, others, strict=True) if old}
    return replaced | _joined(b, swap, result, heads)


def _swap_after(b: Rewrite, y: Value) -> Node | None:
    """The node that puts the sequence before the heads. A Reshape does, if either has size 1."""
    if not has_one_use(b.editor, y) or (reader := b.readers(y)[0]).problem:
        return None
    return reader if _swaps(reader, y) and reader.inputs[0] is y else None


def _swaps(node: Node, apart: Value) -> bool:
    if node.op == "Transpose":
        return perm_of(node) == SWAP
    return node.op in RESHAPING_OPS and 1 in dims_of(apart)[1:3]


def _joined(b: Rewrite, swap: Node, result: Handle, heads: int) -> dict[Value, Operand]:
    """`result` in place of the joined heads, or of the nearest value that there is."""
    after = b.readers(swap.output) if has_one_use(b.editor, swap.output) else []
    for node in (swap, *after):
        if node.op in RESHAPING_OPS and node.output.dims == result.dims:
            return {node.output: result}
    b.require(swap.op == "Transpose", f"{swap.label} does not just join the heads")
    return {swap.output: b.Reshape(result, [0, 0, heads, size_of(swap.inputs[0], 3)])}


def _caches(b: Rewrite, attention: Node) -> Sequence[Value]:
    """K and V where the graph gives them out for a later run. Attention can, as its present."""
    k, v = attention.inputs[1:3]
    is_plain = len(attention.outputs) == 1 and not any(attention.inputs[4:]) and k is not v
    return (k, v) if is_plain and b.editor.is_output(k) and b.editor.is_output(v) else ()


def _per_head_ops(b: Rewrite, x: Value) -> list[Node]:
    """The ops that make `x` and work on each head of each token alone, from the last back."""
    chain = []
    node = producer_if(b, x, *_PER_HEAD) if b.editor.reader_count(x) == 1 else None
    while node is not None and _is_per_head(b, node):
        chain.append(node)
        node = sole_producer_if(b, node.inputs[0], *_PER_HEAD)
    return chain


_PER_HEAD = ("RotaryEmbedding", "RMSNormalization", "LayerNormalization", "Mul", "Div")


def _is_per_head(b: Rewrite, node: Node) -> bool:
    if node.op == "RotaryEmbedding":
        return True
    if node.op.endswith("Normalization") and b.attribute(node, "axis") not in (-1, 3):
        return False
    is_whole = node.inputs[0].dims == node.output.dims and len(node.outputs) == 1
    return is_whole and all(v.rank in (0, 1) for v in node.inputs[1:] if v)


def _rerun(b: Rewrite, whole: Operand, chain: list[Node]) -> Operand:
    """The per-head ops on a value whose heads lie side by side."""
    for node in reversed(chain):
        heads, width = size_of(node.output, 1), size_of(node.output, 3)
        if node.op == "RotaryEmbedding":
            whole = b.copy(node, [whole, *node.inputs[1:]], num_heads=heads)
        else:
            apart = b.copy(node, [b.Reshape(whole, [0, 0, heads, width]), *node.inputs[1:]])
            whole = b.Reshape(apart, [0, 0, heads * width])
    return whole


def _before_the_cut(b: Rewrite, cut: Sequence[Value]) -> Sequence[Operand]:
    """Q, K and V as [batch, sequence, heads · width]."""
    with suppress(Miss):
        return _sorted_projection(b, cut)
    return [_uncut(b, x) for x in cut]


def _uncut(b: Rewrite, x: Value) -> Operand:
    batch, _, length, _ = dims_of(x)
    swap = producer_if(b, x, "Transpose", *RESHAPING_OPS)
    if swap is None or not _swaps(swap, x) or dims_of(swap.inputs[0])[:2] != (batch, length):
        raise Miss(f"{quote(x.name)} is not just cut into heads")
    whole = swap.inputs[0]
    reshape = producer_if(b, whole, *RESHAPING_OPS)
    if reshape and (reshape.inputs[0].dims or ())[:2] == (batch, length):
        whole = reshape.inputs[0]
    return whole if whole.rank == 3 else b.Reshape(whole, [0, 0, size_of(x, 1) * size_of(x, 3)])


def _sorted_projection(b: Rewrite, cut: Sequence[Value]) -> Sequence[Operand]:
    """One product may give Q, K and V in any order of columns, as head by head in GPT-NeoX.

    With its weight's columns sorted, a Split takes them apart.
    """
    tracer = Tracer(b, TRACED_OPS - {"Neg"})
    first, *others = origins = [tracer.origin(x, (0, 2)) for x in cut]
    packed, (batch, _, length, _) = first.source, dims_of(cut[0])
    order = np.concatenate([origin.numbers.ravel() for origin in origins]) - 1
    b.require(
        all(map(first.is_beside, others))
        and packed.dims == (batch, length, order.size)
        and first.carried == tuple(axis for axis in (0, 1) if dims_of(packed)[axis] != 1)
        and np.array_equal(np.sort(order), np.arange(order.size)),
        "Q, K and V are not the columns of one value",
    )
    on_the_way = {value for node in tracer.nodes for value in (node.inputs[0], *node.outputs)}
    for value in on_the_way - set(cut):
        is_private = tracer.nodes.issuperset(b.readers(value)) and not b.editor.is_output(value)
        b.require(is_private, f"{quote(value.name)} is read elsewhere too")
    is_sorted = (np.diff(order) == 1).all()
    is_split = is_sorted and all(node.op == "Split" for node in b.readers(packed))
    b.require(not is_split, "a Split takes them apart already")
    b.require(all(b.editor.reader_count(x) == 1 for x in cut), "Q, K or V is read elsewhere too")
    widths = [origin.numbers.size for origin in origins]
    whole = packed if is_sorted else with_columns(b, packed, order)
    parts: Any = b.Split(whole, split=widths, axis=2, outputs=3)
    return list(parts)
