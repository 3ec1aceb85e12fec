"""Ops that pick from the batch's axis by index, as x[arange(batch), i] does."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.graph import Node, needed_nodes
from ..rewriting.rewrite import Rewrite
from .batch import Batch
from .kit import counting_to, dims_of, size_of


def indexes_the_batch(node: Node, batch: Batch) -> bool:
    if (axis := batch.axis(node.input(0))) is None:
        return False
    if node.op in ("Gather", "GatherElements", "ScatterElements"):
        return bool(node.attributes.get("axis", 0) % len(dims_of(node.inputs[0])) == axis)
    if node.op in ("GatherND", "ScatterND"):
        return bool(0 <= axis - node.attributes.get("batch_dims", 0) < size_of(node.inputs[1], -1))
    return False


def own_rows(b: Rewrite, node: Node, indices: Any, batch: Batch) -> Any:
    """In a frozen batch of 1, every index is into the first sample. Each now goes into its own."""
    x = node.inputs[0]
    if _counts_the_samples(b, node, batch):
        return indices
    axis, own = batch.axes(x)[0], batch.axis(indices)
    rows = batch.when_frozen(dims_of(x)[axis])
    is_plain = own is not None and dims_of(indices)[own] == batch.symbol and isinstance(rows, int)
    b.require(
        is_plain and batch.size == 1 and batch.outer.get(x.id, 1) == 1,
        "it picks samples by their place in the batch",
    )
    samples = counting_to(b, b.Squeeze(batch.count(b), axes=[0]))
    shape = [-1 if a == own else 1 for a in range(len(dims_of(indices)))]
    starts = b.Cast(b.Reshape(samples, shape), to=indices.dtype) * rows
    moved = b.Mod(indices, rows) + starts  # an index may count from the end
    if not node.op.endswith("ND"):
        return moved
    column = axis - node.attributes.get("batch_dims", 0)
    return b.Where(np.arange(size_of(indices, -1)) == column, moved, indices)


def _counts_the_samples(b: Rewrite, node: Node, batch: Batch) -> bool:
    """Whether the export still makes these indices from the batch's size."""
    behind = needed_nodes(list(b.editor.nodes()), [node.inputs[1]])
    return any(each.op == "Range" and batch.axes(each.output) for each in behind)
