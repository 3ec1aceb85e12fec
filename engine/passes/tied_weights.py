"""A language model's embedding, which its last layer uses again, transposed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..ir.tensor import SparseTensor
from ..rewriting.base import Miss, graph_pass
from ..rewriting.rewrite import Rewrite
from ..support.errors import WorkbenchError, bytes_text, quote
from .kit import SMALL_BYTES, dims_of

_ROWS_AT_ONCE = 512  # so that comparing two tables makes no third


@graph_pass(
    example=f"""(int64[N] ids) => (float[N,24] y)
        <float[24,3] table = {{{", ".join(map(str, range(72)))}}},
         float[3,24] head = {{{", ".join(str(i % 24 * 3 + i // 24) for i in range(72))}}}>
        {{ rows = Gather(table, ids)  y = MatMul(rows, head) }}""",
)
def share_tied_embedding(editor: Editor) -> Iterator[Change | Miss]:
    """An embedding whose transpose is also a MatMul's weight is stored once, as that weight.

    The lookup then takes columns, and transposes only those. Transposing the table for the MatMul
    instead would be slow in a runtime that does not fold constants.
    """
    heads: dict[object, list[Value]] = {}
    for product in editor.nodes("MatMul"):
        if _is_table(weight := product.input(1)):
            heads.setdefault((weight.dtype, dims_of(weight)[::-1]), []).append(weight)
    tables = (lookup.input(0) for lookup in editor.nodes("Gather")) if heads else ()
    for table in dict.fromkeys(filter(_is_table, tables)):
        alike = heads.get((table.dtype, table.dims), ())
        head = next((head for head in alike if _is_transposed(table, head)), None)
        if head is None or head is table or editor.value(table.id) is not table:
            continue
        lookups = sorted(editor.readers(table), key=editor.place)
        if editor.is_output(table) or not all(_takes_rows(node, table) for node in lookups):
            yield Miss(f"{quote(table.name)} is not only looked up by row", lookups[0])
        elif editor.is_used(head):
            yield _by_columns(Rewrite(editor, lookups[0]), lookups, table, head)


def _is_table(value: Value) -> bool:
    tensor = value.tensor
    is_dense = tensor is not None and not isinstance(tensor, SparseTensor)
    return is_dense and value.rank == 2 and tensor is not None and tensor.nbytes > SMALL_BYTES


def _takes_rows(node: Node, table: Value) -> bool:
    is_lookup = node.op == "Gather" and not node.problem and node.inputs[1] is not table
    return is_lookup and node.attributes.get("axis", 0) in (0, -2) and node.output.rank is not None


def _is_transposed(table: Value, head: Value) -> bool:
    assert table.tensor is not None
    assert head.tensor is not None
    try:
        rows, columns = table.tensor.array(keep=False), head.tensor.array(keep=False)
    except WorkbenchError:  # its weights file is missing
        return False
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
    return all(np.array_equal(rows[part], columns[:, part].T) for part in parts)


def _by_columns(b: Rewrite, lookups: list[Node], table: Value, head: Value) -> Change:
    replaced = {}
    for lookup in lookups:
        columns = b.copy(lookup, [head, lookup.inputs[1]], axis=1)
        perm = [*range(1, len(dims_of(columns))), 0]
        replaced[lookup.output] = b.Transpose(columns, perm=perm) if len(perm) > 1 else columns
    assert table.tensor is not None
    saved = bytes_text(table.tensor.nbytes)
    reason = f"{quote(table.name)} is the transpose of {quote(head.name)}, so its {saved} can go."
    return b.change(reason, replaced)
