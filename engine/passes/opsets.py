"""Moving a graph to another opset, as one step."""

from __future__ import annotations

import numbers
from functools import partial

from ..ir.graph import Graph
from ..ir.schemas import NEWEST_OPSET
from ..rewriting.base import Pass
from ..support.errors import WorkbenchError, quote
from .opset_lowering import LOWEST_OPSET, lowered
from .opset_upgrade import upgraded


def opset_pass(graph: Graph, opset: int) -> Pass:
    if isinstance(opset, bool) or not isinstance(opset, numbers.Integral):
        raise WorkbenchError(f"opset is a whole number, not {quote(opset)}.")
    if not min(graph.opset, LOWEST_OPSET) <= opset <= NEWEST_OPSET:
        raise WorkbenchError(
            f"opset={opset} cannot be reached from opset {graph.opset}. A graph can be lowered to "
            f"{LOWEST_OPSET}, and the installed onnx package knows opsets up to {NEWEST_OPSET}."
        )
    name, move = ("lower_opset", lowered) if opset < graph.opset else ("upgrade_opset", upgraded)
    summary = f"The graph moves from opset {graph.opset} to {opset}."
    return Pass(name, summary, whole=partial(move, opset=int(opset)))
