"""The passes that carry out a choice of precisions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value
from ..ir.traits import is_quantised
from ..ir.types import DType, element_code
from ..passes.small_floats import cast_source, narrow_slots, narrowed
from ..rewriting.base import Pass
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..support.errors import quote
from .choice import Choice


def conversion_passes(choice: Choice) -> list[Pass]:
    dtype, nodes = choice.dtype, {node.id for node in choice.nodes}
    weights = {weight.id for weight in choice.weights}

    def sweep(editor: Editor) -> Iterator[Change]:
        constants = [*editor.weights, *(node.output for node in editor.nodes("Constant"))]
        for value in constants:
            if value.id in weights:
                weights.remove(value.id)
                yield _stored_narrow(editor, value, dtype)

    @node_pass(kind="lossy")
    def narrow_nodes(b: Rewrite, node: Node) -> Made:
        """Compute in the small float, between Casts."""
        if node.id in nodes:
            return narrowed(b, node, dtype, **_type_attributes(node, dtype))
        return narrowed(b, node, dtype) if _can_follow(b, node, dtype) else None

    summary = "Store a weight in the small float."
    return [Pass("narrow_weights", summary, "lossy", sweep=sweep), narrow_nodes]


def _stored_narrow(editor: Editor, weight: Value, dtype: DType) -> Change:
    """Narrow readers then skip the Cast. For others a runtime folds it as the model loads."""
    assert weight.tensor is not None
    b = Rewrite(editor, min(editor.readers(weight), key=editor.place))
    narrow = b.weight(weight.tensor.array(keep=False).astype(dtype), f"{weight.name}_{dtype}")
    wide = b.Cast(narrow, to=weight.type.element)
    return b.change(f"{quote(weight.name)} is now stored in {dtype}.", {weight: wide})


def _type_attributes(node: Node, dtype: DType) -> dict[str, Any]:
    """For the ops whose result does not follow the type of an input."""
    if node.op == "ConstantOfShape":
        return {"value": np.asarray(node.attributes.get("value", [0])).astype(dtype)}
    return {"to": element_code(dtype)} if node.op == "Cast" else {}


def _can_follow(b: Rewrite, node: Node, dtype: DType) -> bool:
    """A node that gives no floats, such as Shape or ArgMax, needs no Cast back to float32."""
    if node.bodies or node.op == "Cast" or is_quantised(node):
        return False
    if node.output.dtype is None or any(value.dtype == np.float32 for value in node.outputs):
        return False
    floats = [value for value in node.inputs if value.dtype == np.float32]
    computed = [value for value in floats if not value.is_constant]
    is_allowed = sum(narrow_slots(node, b.header, dtype)) == len(floats)
    is_exact = all(_holds(dtype, value) for value in floats if value.is_constant)
    is_fed = computed and all(cast_source(b.editor, value, dtype) for value in computed)
    return bool(is_fed) and is_allowed and is_exact


def _holds(dtype: DType, constant: Value) -> bool:
    array = np.asarray(constant.array)
    with np.errstate(all="ignore"):
        return np.array_equal(array.astype(dtype).astype(np.float32), array)
