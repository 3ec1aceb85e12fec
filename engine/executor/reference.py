"""The long tail of ops, taken from `onnx.reference` one node at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto

from ..files.writer import to_node
from ..ir.attributes import encode_attribute
from ..ir.graph import Node
from ..ir.header import Header
from ..ir.schemas import NEWEST_OPSET, default_attributes
from ..support.errors import Unsupported
from ..support.versions import is_older

# An opset that added attributes whose defaults are not what the op did before, and what it did.
_IMPLIED = {"RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"})}

# Nodes that the reference of an older onnx gets wrong, most of them without an error.
_SOUND_RELEASE = "1.24"
_WRONG_BEFORE: dict[str, Callable[[Node], bool]] = {
    "Attention": lambda node: True,
    "CenterCropPad": lambda node: True,
    "MaxUnpool": lambda node: bool(node.input(2)),
    "MeanVarianceNormalization": lambda node: node.output.dtype != np.float32,
    "NegativeLogLikelihoodLoss": lambda node: node.attributes.get("ignore_index") == -1,
    "TensorScatter": lambda node: node.attributes.get("mode") == "circular",
    "Unique": lambda node: node.attributes.get("sorted") == 0,
}


def reference_kernel(node: Node, header: Header) -> Callable[..., tuple[Any, ...]]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and most graphs never need it
    from onnx.reference.op_run import RuntimeImplementationError

    _refuse_if_unsound(node)
    proto = numbered(node)
    if not node.domain:
        _spell_out_old_defaults(proto, header.opset)
    graph = GraphProto(node=[proto])
    for name in filter(None, proto.output):
        graph.output.add(name=name)
    try:
        evaluator = ReferenceEvaluator(graph, opsets={"": NEWEST_OPSET, **header.opsets})
    except RuntimeImplementationError:
        raise Unsupported(
            f'there is no kernel for {node.op_type} at this opset; use backend="onnxruntime"'
        ) from None

    def kernel(*inputs: Any) -> tuple[Any, ...]:
        # Copies, since some of the reference's ops write to their inputs.
        copies = (x.copy() if isinstance(x, np.ndarray) else x for x in inputs)
        results = iter(evaluator.run(None, dict(zip(proto.input, copies, strict=True))))
        return tuple(next(results) if name else None for name in proto.output)

    return kernel


def _refuse_if_unsound(node: Node) -> None:
    is_wrong = _WRONG_BEFORE.get(node.op)
    if is_wrong and is_older(onnx, _SOUND_RELEASE) and is_wrong(node):
        raise Unsupported(
            f"onnx {onnx.__version__} may compute this {node.op} wrongly; upgrade onnx, or use "
            'backend="onnxruntime"'
        )


def numbered(node: Node) -> NodeProto:
    """The node's op and attributes, with its inputs and outputs named by position."""
    return NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        attribute=(to_node(node) if node.bodies else node.proto).attribute,
        input=[f"input{i}" if value else "" for i, value in enumerate(node.inputs)],
        output=[f"output{i}" if value else "" for i, value in enumerate(node.outputs)],
    )


def _spell_out_old_defaults(proto: NodeProto, opset: int) -> None:
    """The reference takes defaults from an op's newest definition, whatever the model's opset."""
    given = {attribute.name for attribute in proto.attribute}
    newest = default_attributes(proto.op_type, "", NEWEST_OPSET)
    since, implied = _IMPLIED.get(proto.op_type, (0, {}))
    old = default_attributes(proto.op_type, "", opset) | (implied if opset < since else {})
    for name, value in old.items():
        if name not in given and newest.get(name, value) != value:
            proto.attribute.append(encode_attribute(name, value))
