"""Which ops may be folded. A stored result outlives our kernel, so it must be every runtime's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..executor.binding import Bound, bind
from ..executor.reference import reference_kernel
from ..executor.running import evaluate
from ..ir import traits
from ..ir.graph import Node
from ..ir.header import Header
from ..ir.schemas import default_attributes, find_schema
from ..ir.types import Array
from ..support.errors import WorkbenchError
from .runtime_differences import disputed_case

# The opsets that onnxruntime runs. The tests compare each definition in force at one of them.
TESTED_OPSETS = range(7, 29)
NOT_IN_ONNXRUNTIME = frozenset({("QuantizeLinear", 28)})  # definitions, by their first opset

# A test fails for an op that is listed here and is not folded to what onnxruntime gives.
FOLDABLE_OPS = frozenset().union(
    traits.UNARY_OPS,
    traits.BROADCASTING_OPS,
    traits.REDUCE_OPS,
    traits.MOVING_OPS,
    traits.POOL_OPS,
    """ArgMax ArgMin BatchNormalization BitCast BlackmanWindow CastLike CenterCropPad Concat
    ConstantOfShape Conv ConvTranspose CumProd CumSum Dropout DynamicQuantizeLinear Einsum EyeLike
    Gemm GlobalAveragePool GlobalMaxPool HammingWindow HannWindow Hardmax If InstanceNormalization
    LayerNormalization LogSoftmax Loop LpNormalization MatMul MatMulInteger NonZero OneHot PRelu Pad
    QuantizeLinear RMSNormalization Range Resize Scan Scatter ScatterElements ScatterND Shape Size
    Softmax TopK Trilu Unique Upsample""".split(),  # noqa: SIM905
)

# Settings that the tests leave at their defaults.
UNTESTED_ATTRIBUTES = frozenset({"precision", "stash_type"})


def why_untested(node: Node, header: Header) -> str | None:
    """A call of a local function is judged by the nodes in it, as they are run."""
    if node.function_key in header.functions:
        return None
    if node.op not in FOLDABLE_OPS:
        return f"{node.op_type} is not among the ops whose folding is tested against onnxruntime"
    nearest = min(max(header.opset, TESTED_OPSETS[0]), TESTED_OPSETS[-1])
    own, tested = header.schema(node.op), find_schema(node.op, "", nearest)
    version = own.since_version if own else None
    if (
        tested is None
        or version != tested.since_version
        or (node.op, version) in NOT_IN_ONNXRUNTIME
    ):
        return f"onnxruntime has no {node.op} at opset {header.opset} to test its folding against"
    for name in UNTESTED_ATTRIBUTES.intersection(node.attributes):
        if node.attributes[name] != default_attributes(node.op, "", header.opset).get(name):
            return f"folding is not tested with this {name}"
    return None


def folded(node: Node, given: Sequence[Any], header: Header) -> Array | None:
    """The node's result on these small arrays. None where runtimes may not agree on it."""
    try:
        return np.asarray(evaluate(node, given, header, binder=FoldingBinder())[0])
    except WorkbenchError:
        return None


class FoldingBinder:
    """Binds kernels that stop at what may not be folded, in bodies and functions too."""

    def __init__(self) -> None:
        self.obstacle: str | None = None

    def __call__(self, node: Node, header: Header) -> Bound:
        self._stop_at(why_untested(node, header))
        bound = bind(node, header)
        if bound.enters_bodies:
            return bound
        # The inputs are looked at afterwards, so the kernel may not overwrite them.
        call = partial(self._run, node, header, bound)
        return bound._replace(call=call, parameters=bound.parameters - {"out"}, trusted=False)

    def _run(self, node: Node, header: Header, bound: Bound, *given: Any, **more: Any) -> Any:
        result = bound.call(*given, **more)
        if result is NotImplemented:
            result = reference_kernel(node, header)(*given)
        case = disputed_case(node, header, given, result if isinstance(result, tuple) else [result])
        self._stop_at(case and f"runtimes disagree on {case}")
        return result

    def _stop_at(self, obstacle: str | None) -> None:
        if obstacle:
            self.obstacle = obstacle
            raise WorkbenchError(obstacle)
