"""Which weights are differentiated when the caller names none."""

from __future__ import annotations

from onnx.defs import OpSchema

from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..ir.index import CAPTURED, index_of
from ..ir.types import is_float


def parameters(graph: Graph) -> list[Value]:
    """The float weights, less those that look like an exporter's constants.

    The builder keeps the numbers in a formula apart from the weights. Other tools store both as
    initializers, and nothing in the graph tells a fixed scalar from a learnt one.
    """
    floats = [weight for weight in graph.weights if is_float(weight.dtype)]
    if not graph.header.is_foreign:
        return floats
    return [w for w in floats if w.learnable or (w.rank != 0 and not _is_setting(graph, w))]


def _is_setting(graph: Graph, weight: Value) -> bool:
    """Such as a Resize's scales, or the class weights of a loss."""
    uses = index_of(graph).uses(weight)
    return bool(uses) and all(_is_non_differentiable(*use, graph.header) for use in uses)


def _is_non_differentiable(node: Node, slot: int, header: Header) -> bool:
    schema = header.schema(node.op_type, node.domain)
    if schema is None or slot == CAPTURED or slot >= len(schema.inputs):
        return False
    category = schema.inputs[slot].differentiation_category
    return category == OpSchema.DifferentiationCategory.NonDifferentiable
