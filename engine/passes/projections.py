"""Several projections of one value, such as attention's Q, K and V, done as one wider product."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..builder.handle import Handle
from ..editing.editor import Change, Editor
from ..ir.graph import ABSENT, Node, Value
from ..ir.types import Array
from ..rewriting.base import Miss, graph_pass
from ..rewriting.rewrite import Operand, Rewrite
from ..support.errors import quote
from .kit import (
    broadcasts_into,
    dims_of,
    entries,
    has_one_use,
    producer_if,
    require_unshared,
    size_of,
)

# With two, the Split costs as much as is saved.
_FEWEST = 3


class _Projection(NamedTuple):
    """x·W + bias. Quantised, it is cast(x·W) · (x_scale · w_scale) + bias."""

    product: Node
    result: Value
    bias: Value = ABSENT
    x_scale: Value = ABSENT
    w_scale: Value = ABSENT

    @property
    def width(self) -> int:
        return size_of(self.product.inputs[1], 1)

    @property
    def kind(self) -> tuple[object, ...]:
        """What projections must have in common to be merged."""
        x, w, x_zero, w_zero = map(self.product.input, range(4))
        return x.id, w.dtype, x_zero.id, bool(w_zero), self.x_scale.id, bool(self.bias)


def _next(b: Rewrite, value: Value, op: str) -> tuple[Value, Value]:
    """The result and the other operand of the one node that reads `value`, if it is this op."""
    reader = b.readers(value)[0] if value and has_one_use(b.editor, value) else None
    if reader is None or reader.op != op or reader.problem:
        return ABSENT, ABSENT
    return reader.output, next((other for other in reader.inputs if other is not value), ABSENT)


def _is_row(value: Value, width: int) -> bool:
    return value.is_constant and broadcasts_into(value, (width,))


def _read(b: Rewrite, product: Node) -> _Projection | None:
    w = product.inputs[1]
    if product.problem or not w.is_constant or w.rank != 2 or not product.output.rank:
        return None
    found = _Projection(product, product.output)
    if product.op == "MatMulInteger":
        cast, _ = _next(b, product.output, "Cast")
        result, scale = _next(b, cast, "Mul")
        scales = producer_if(b, scale, "Mul")
        if scales is None or cast.dtype != np.float32:
            return None
        x_scale, w_scale = sorted(scales.inputs, key=lambda v: (v.is_constant, v.rank != 0))
        rows = filter(None, (w_scale, product.input(3)))
        if x_scale.rank != 0 or not all(_is_row(row, found.width) for row in rows):
            return None
        found = _Projection(product, result, ABSENT, x_scale, w_scale)
    result, bias = _next(b, found.result, "Add")
    return found._replace(result=result, bias=bias) if _is_row(bias, found.width) else found


def with_columns(b: Rewrite, result: Value, order: Array) -> Handle:
    """x·W or x·W + bias again, with its columns in this order."""
    add = producer_if(b, result, "Add")
    products = (producer_if(b, value, "MatMul") for value in (add.inputs if add else [result]))
    found = next((_read(b, product) for product in products if product), None)
    if found is None or result not in (found.result, found.product.output):
        raise Miss(f"{quote(result.name)} is not a product with a constant weight")
    x, w = found.product.inputs
    require_unshared(b, w)
    product = b.copy(found.product, [x, b.weight(entries(w)[:, order], w.name)])
    if add is None:
        return product
    bias = np.broadcast_to(entries(found.bias), found.width)
    return product + b.weight(bias[order], found.bias.name)


def _largest_group(b: Rewrite, products: list[Node]) -> list[_Projection]:
    groups: dict[object, list[_Projection]] = {}
    for found in filter(None, (_read(b, product) for product in products)):
        groups.setdefault(found.kind, []).append(found)
    return max(groups.values(), key=len, default=[])


def _merged(b: Rewrite, group: list[_Projection]) -> Change:
    widths = [each.width for each in group]
    for each in group:
        require_unshared(b, each.product.inputs[1])
    b.require(all(widths), "one of the weights is empty")
    b.require(b.opset >= 7, "Add broadcasts differently before opset 7")
    whole = _wide_projection(b, group, widths)
    pieces: Any = b.Split(whole, split=widths, axis=len(dims_of(whole)) - 1, outputs=len(group))
    return b.change(
        f"The {len(group)} weights are set side by side, and a Split takes the result apart.",
        dict(zip((each.result for each in group), pieces, strict=True)),
    )


def _wide_projection(b: Rewrite, group: list[_Projection], widths: list[int]) -> Handle:
    def side_by_side(rows: list[Value]) -> Handle:
        full = (np.broadcast_to(entries(row), n) for row, n in zip(rows, widths, strict=True))
        return b.weight(np.concatenate(list(full)), rows[0].name)

    first, weights = group[0], [each.product.inputs[1] for each in group]
    inputs: list[Operand] = list(first.product.inputs)
    inputs[1] = b.weight(np.concatenate(list(map(entries, weights)), axis=1), weights[0].name)
    if first.product.input(3):
        inputs[3] = side_by_side([each.product.inputs[3] for each in group])
    whole = b.copy(first.product, inputs)
    if first.x_scale:
        scale = b.wire(first.x_scale) * side_by_side([each.w_scale for each in group])
        whole = b.Cast(whole, to="float32") * scale
    return whole + side_by_side([each.bias for each in group]) if first.bias else whole


@graph_pass(
    example="""(float[4,2] x) => (float[4,1] y)
        <float[2,1] wq = {1, 2}, float[2,1] wk = {3, 4}, float[2,1] wv = {5, 6}>
        { q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  y = Sum(q, k, v) }"""
)
def merge_parallel_matmuls(editor: Editor) -> Iterator[Change | Miss]:
    """Three or more MatMuls of one value by constants, with their biases, are one and a Split."""
    seen: set[int] = set()
    for node in editor.visit("MatMul", "MatMulInteger"):
        if node.id in seen or node.problem or editor.reader_count(node.inputs[0]) < _FEWEST:
            continue
        b = Rewrite(editor, node)
        siblings = [reader for reader in b.readers(node.inputs[0]) if reader.op == node.op]
        siblings = sorted((s for s in siblings if s.input(0) is node.inputs[0]), key=editor.place)
        seen.update(sibling.id for sibling in siblings)
        group = _largest_group(b, siblings)
        if len(group) >= _FEWEST:
            try:
                yield _merged(Rewrite(editor, group[0].product), group)
            except Miss as miss:
                yield Miss(miss.reason, node, siblings)
