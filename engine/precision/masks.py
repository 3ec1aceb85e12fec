"""Attention masks, whose "minus infinity" is often -3.4e38: more than a small float can hold.

Cast as it is, it becomes a true infinity, and a row that is masked throughout gives NaN. Samples
without padding never show that, so masks are found by their constants.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..builder.handle import unwrap
from ..checks.tolerance import limits, peak_of
from ..editing.editor import Change, Editor
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.index import Index
from ..ir.traits import MOVING_OPS
from ..ir.types import Array, DType
from ..rewriting.base import Pass
from ..rewriting.rewrite import Operand, Rewrite
from .survey import Survey

# Masked scores are brought to minus this. It is far below any real score, and far from overflow.
_FLOOR = 4096.0
_SWALLOWING = 1e8  # in float32, adding a score to such a number changes next to nothing
_CARRYING = MOVING_OPS | {"Add", "Cast", "CastLike", "Clip", "Concat", "Max", "Min", "Mul", "Neg"}
_CARRYING |= {"Pad", "ScatterElements", "ScatterND", "Sub", "Trilu", "Where"}


def huge_values(graph: Graph, dtype: DType) -> dict[Value, float]:
    """The values that a constant too large for `dtype` can get into, each with that constant."""
    huge, end = dict[Value, float](), float(limits(dtype).max)
    for node in all_nodes(graph):
        for value, entries in _constants(node):
            if value not in huge and (peak := peak_of(entries)) > end:
                huge[value] = peak if (entries == peak).any() else -peak
        sources = [huge[value] for value in node.inputs if value in huge]
        if sources and node.op in _CARRYING and not _is_bounded(node, huge):
            huge.update((v, sources[0]) for v in node.outputs if v.dtype == np.float32)
    return huge


def _constants(node: Node) -> Iterator[tuple[Value, Array]]:
    for value in node.inputs:
        if value.tensor is not None and value.dtype == np.float32:
            yield value, value.tensor.array(keep=False)
    if node.op == "ConstantOfShape" and node.output.dtype == np.float32:
        yield node.output, np.asarray(node.attributes.get("value", 0), np.float32)


def _is_bounded(node: Node, huge: dict[Value, float]) -> bool:
    """A bound that is huge itself, as in Clip(x, 0, 3.4e38), does not get into the result."""
    if node.op == "Clip":
        return node.input(0) not in huge
    signs = {np.sign(huge[value]) for value in node.inputs if value in huge}
    has_ordinary = any(value not in huge for value in node.inputs)
    return has_ordinary and signs == {{"Max": -1, "Min": 1}.get(node.op)}


def bound_masks(survey: Survey, dtype: DType) -> Pass:
    """A pass that makes masks small enough for the scores and the Softmax to be narrow."""
    huge, index = huge_values(survey.graph, dtype), Index(all_nodes(survey.graph))
    places: dict[int, int] = {}  # the id of each node that applies a mask, and the mask's slot
    for softmax in (node for node in survey.reached if node.op == "Softmax"):
        node = index.producer(softmax.input(0))
        if node and node.op in ("Add", "Where") and index.reader_count(node.output) == 1:
            *_, first, second = range(len(node.inputs))
            for mask, other in ((first, second), (second, first)):
                scores = node.inputs[other]
                is_mask = huge.get(node.inputs[mask], 0) <= -_SWALLOWING and scores not in huge
                if is_mask and survey[scores].peak <= _FLOOR / 4:
                    places[node.id] = mask

    def sweep(editor: Editor) -> Iterator[Change]:
        bounded: dict[Value, Value] = {}  # the layers share their mask
        for node in editor.visit("Add", "Where"):
            if node.id in places and not editor.is_output(node.output):
                yield _bound(Rewrite(editor, node), node, places.pop(node.id), bounded)

    summary = "Bring an attention mask's huge numbers into the range of a small float."
    return Pass("bound_masks", summary, "lossy", sweep=sweep)


def _bound(b: Rewrite, node: Node, slot: int, bounded: dict[Value, Value]) -> Change:
    """In float32 all the masked scores of a row are equal. The floor after an Add keeps that so."""
    mask, inputs = node.inputs[slot], list(node.inputs)
    if mask not in bounded or b.editor.value(bounded[mask].id) is None:
        bounded[mask] = unwrap(_at_least(b, mask, -2 * _FLOOR))
    inputs[slot] = bounded[mask]
    result = b.copy(node, inputs)
    if node.op == "Add":
        result = b.Max(result, np.float32(-_FLOOR))
    reason = f"{node.label} now masks with {-_FLOOR:,.0f}, which Softmax also turns into 0."
    return b.change(reason, {node.output: result})


def _at_least(b: Rewrite, mask: Value, floor: float) -> Operand:
    if mask.array is not None:
        return b.weight(np.maximum(mask.array, np.float32(floor)), mask.name)
    return b.Max(mask, np.float32(floor))
