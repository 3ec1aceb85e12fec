"""Computing in float16 or bfloat16, between Casts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.tolerance import limits, peak_of
from ..editing.editor import Change, Editor
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.header import Header
from ..ir.types import DType, element_code
from ..rewriting.base import Miss
from ..rewriting.rewrite import Made, Operand, Rewrite, node_pass
from ..shapes.standard import allowed_elements
from ..support.errors import WorkbenchError, listed, quote, suggest
from .kit import SMALL_BYTES, has_one_use, why_unrepeatable

FLOAT16 = np.dtype(np.float16)

Select = Callable[[Node], bool] | Collection[str] | None


def _require_selection(graph: Graph, *, select: Select) -> None:
    nodes = list(all_nodes(graph))
    if select is None or any(_is_selected(node, select) for node in nodes):
        return
    if callable(select):
        raise WorkbenchError("`select` is true of no node.")
    wanted, known = _names(select), {word for node in nodes for word in (node.op_type, node.name)}
    hint = next(filter(None, (suggest(str(name), known) for name in wanted[:3])), "")
    given = listed(map(quote, wanted), 5) or "it is empty"
    raise WorkbenchError(f"`select` matches no op type and no node name: {given}.{hint}")


@node_pass(
    kind="lossy",
    check_options=_require_selection,
    example="(float[2,4] x) => (float[2,4] y) { y = Relu(x) }",
)
def add_fp16_cast(b: Rewrite, node: Node, *, select: Select = None) -> Made:
    """Compute in float16, between Casts: about three digits remain, and past 65,504 is infinite.

    `select` picks the nodes: a function of a node, or a list of op types and node names. It is an
    error if it picks none. The graph's inputs and outputs keep their types. `mixed_precision`
    chooses the nodes by what they do to the outputs.
    """
    if node.op in ("Cast", "CastLike", "Constant", "Identity") or node.bodies:
        return None
    if node.output.dtype != np.float32 or not _is_selected(node, select):
        return None
    return narrowed(b, node, FLOAT16) if any(narrow_slots(node, b.header, FLOAT16)) else None


def _is_selected(node: Node, select: Select) -> bool:
    if select is None or callable(select):
        return select is None or bool(select(node))
    names = [select] if isinstance(select, str) else select
    return node.op_type in names or node.name in names


def _names(select: Collection[str]) -> list[str]:
    return [select] if isinstance(select, str) else list(select)


def narrow_slots(node: Node, header: Header, dtype: DType) -> list[bool]:
    """For each input, whether it is float32 and the op would take `dtype` there."""
    schema = header.schema(node.op_type, node.domain)

    def allows(index: int) -> bool:
        formal = schema and schema.inputs[min(index, len(schema.inputs) - 1)]
        return not formal or element_code(dtype) in allowed_elements(formal)

    return [value.dtype == np.float32 and allows(i) for i, value in enumerate(node.inputs)]


def narrowed(b: Rewrite, node: Node, dtype: DType, **attributes: Any) -> Change:
    """The same node, under the same name, in `dtype`. Its readers still get float32."""
    b.require(not why_unrepeatable(node, b.header), "it is a random or a custom op")
    slots = narrow_slots(node, b.header, dtype)
    chosen = dict.fromkeys(itertools.compress(node.inputs, slots))
    narrow = {value: _narrow_form(b, value, dtype) for value in chosen}
    inputs = [narrow[v] if slot else v or None for v, slot in zip(node.inputs, slots, strict=True)]
    try:
        made: Any = b.copy(node, inputs, **attributes)
    except WorkbenchError as error:
        raise Miss(f"it does not work in {dtype}. {error}") from None
    copy, results = b.nodes[-1], made if isinstance(made, tuple) else (made,)
    b.require(results[0].dtype != np.float32, "its result would stay float32")
    stand_ins = {
        old: b.Cast(new, to=old.type.element) if new.dtype != old.dtype else new
        for old, new in zip(node.outputs, results, strict=True)
        if old
    }
    change = b.change(f"{node.label} now computes in {dtype}.", stand_ins)
    return replace(change, add=_renamed(change.add, copy, node.name))


def _renamed(nodes: Sequence[Node], chosen: Node, name: str) -> list[Node]:
    return [replace(node, name=name) if node is chosen and name else node for node in nodes]


def _narrow_form(b: Rewrite, value: Value, dtype: DType) -> Operand:
    if source := cast_source(b.editor, value, dtype):
        return source
    if (array := value.array) is not None:
        fits = peak_of(array) <= float(limits(dtype).max)
        b.require(fits, f"{quote(value.name)} holds numbers that {dtype} cannot")
        if has_one_use(b.editor, value) or array.nbytes <= SMALL_BYTES:
            return b.weight(array.astype(dtype), value.name)
    for reader in b.editor.latest_readers(value):
        if reader.op == "Cast" and reader.output.dtype == dtype:
            return reader.output
    return b.Cast(value, to=element_code(dtype))


def cast_source(editor: Editor, value: Value, dtype: DType) -> Value | None:
    """What `value` is a Cast of, if that is of `dtype`. The Cast may be in an enclosing graph."""
    if (maker := editor.producer(value)) is None:
        return cast_source(editor.host[0], value, dtype) if editor.host else None
    return maker.input(0) if maker.op == "Cast" and maker.input(0).dtype == dtype else None
