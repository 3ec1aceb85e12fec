"""The types of onnxruntime's own common ops, which quantisers and its optimisers leave in models.

These ops stay custom ops: no pass rewrites them. But with their types known, the shape arithmetic
behind them folds, and the ops around them fuse. Where a node does not fit, nothing is said of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import NodeProto, TensorProto

from ..ir import dims
from ..ir.graph import Node, Value
from ..ir.header import Header
from ..ir.schemas import plain_domain
from ..ir.traits import is_opaque
from ..ir.types import Type
from . import layout, windows  # noqa: F401 (they fill SHAPE_RULES)
from .arithmetic import broadcast_shapes
from .call import SHAPE_RULES, Call, Dims, Misfit, Unknown, registrar

_DOMAIN = "com.microsoft"
_OPSET = 19  # of the standard ops whose rules are borrowed

_Rule = Callable[[Call], Sequence[Type]]
_RULES: dict[str, _Rule] = {}
_types = registrar(_RULES)


def _rule_for(proto: NodeProto) -> _Rule | None:
    # onnxruntime keeps this one op in the standard domain.
    domain = "" if proto.op_type == "SimplifiedLayerNormalization" else _DOMAIN
    return _RULES.get(proto.op_type) if plain_domain(proto.domain) == domain else None


def is_only_declared(node: Node, header: Header) -> bool:
    """Whether the file alone can say what the node gives."""
    return is_opaque(node, header) and not runtime_op_types(node.proto, node.inputs)


def runtime_op_types(proto: NodeProto, inputs: Sequence[Value]) -> tuple[Type, ...]:
    """The types of the first outputs. There are none for another op, or if too little is known."""
    if (rule := _rule_for(proto)) is None:
        return ()
    try:
        found = tuple(rule(Call(proto, [v.type if v else None for v in inputs], _OPSET)))
    except (Unknown, Misfit, ArithmeticError, LookupError, TypeError, ValueError):
        return ()
    sizes = (size for type_ in found for size in dims.numbers(type_.dims))
    return found if all(0 <= size < 2**63 for size in sizes) else ()


def _as(op: str, call: Call, *inputs: Dims) -> Dims:
    """The shape that a standard op with the same attributes gives."""
    proto = NodeProto(op_type=op, attribute=call.proto.attribute, output=["y"])
    types = [Type(TensorProto.FLOAT, tuple(shape)) for shape in inputs]
    shape = SHAPE_RULES[op](Call(proto, types, _OPSET))[0]
    if shape is None:
        raise Unknown
    return shape


def _like(call: Call, index: int, shape: Dims | None = None) -> Type:
    """An input's element type, with its shape or with another."""
    return Type(call.type(index).element, tuple(call.dims(index) if shape is None else shape))


@_types("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")
@_types("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax")
def _same_type(call: Call) -> list[Type]:
    return [_like(call, 0)]


@_types("QuantizeLinear")
def _quantize(call: Call) -> list[Type]:
    return [Type(call.type(2).element or TensorProto.UINT8, tuple(call.dims()))]


@_types("DequantizeLinear", "SimplifiedLayerNormalization")
def _of_the_scale(call: Call) -> list[Type]:
    return [_like(call, 1, call.dims())]


@_types("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(call: Call) -> list[Type]:
    """The last output is the sum that was normalised. The two between are for training."""
    return [_like(call, 0), Type(), Type(), _like(call, 0)]


@_types("EmbedLayerNormalization")
def _embed_norm(call: Call) -> list[Type]:
    embedded = _like(call, 2, [*call.dims(0), call.dims(2)[-1]])
    return [embedded, Type(TensorProto.INT32, tuple(call.dims(0)[:1])), embedded]


@_types("MatMulNBits", "MatMulBnb4")
def _packed_matmul(call: Call) -> list[Type]:
    if call.attributes.get("transB", 1) != 1:
        raise Unknown
    return [_like(call, 0, [*call.dims()[:-1], call.attributes["N"]])]


@_types("GatherBlockQuantized")
def _packed_gather(call: Call) -> list[Type]:
    table, axis = call.dims(0), call.attributes.get("gather_axis", 0)
    if call.type(0).element == TensorProto.UINT8:  # several entries share a byte
        table[-1] = dims.mul(table[-1], 8 // call.attributes.get("bits", 4))
    axis %= len(table)
    return [_like(call, 2, [*table[:axis], *call.dims(1), *table[axis + 1 :]])]


@_types("FusedConv", "FusedGemm")
def _with_activation(call: Call) -> list[Type]:
    return [_like(call, 0, _as(call.op.removeprefix("Fused"), call, call.dims(0), call.dims(1)))]


@_types("FusedMatMul")
def _transposing_matmul(call: Call) -> list[Type]:
    operands = []
    for index, name in enumerate("AB"):
        *batch, rows, columns = call.dims(index)
        if call.attributes.get(f"transBatch{name}"):
            rows, *batch = (*batch, rows)
        swaps = call.attributes.get(f"trans{name}")
        operands.append([*batch, columns, rows] if swaps else [*batch, rows, columns])
    return [_like(call, 0, _as("MatMul", call, *operands))]


@_types("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _integer_matmul(call: Call) -> list[Type]:
    return [_like(call, 2, _as("MatMul", call, call.dims(0), call.dims(1)))]


@_types("QGemm")
def _quantised_gemm(call: Call) -> list[Type]:
    element = call.type(8).element if call.has(8) else TensorProto.FLOAT
    return [Type(element, tuple(_as("Gemm", call, call.dims(0), call.dims(3))))]


@_types("QLinearAdd", "QLinearMul")
def _quantised_binary(call: Call) -> list[Type]:
    return [_like(call, 0, broadcast_shapes(call.dims(0), call.dims(3)))]


@_types("QLinearWhere")
def _quantised_where(call: Call) -> list[Type]:
    return [_like(call, 1, broadcast_shapes(call.dims(0), call.dims(1), call.dims(4)))]


@_types("QLinearConcat")
def _quantised_concat(call: Call) -> list[Type]:
    parts = (call.dims(index) for index in range(2, len(call.types), 3))
    return [_like(call, 2, _as("Concat", call, *parts))]


@_types("QLinearAveragePool", "QLinearGlobalAveragePool")
def _quantised_pool(call: Call) -> list[Type]:
    x, is_last = call.dims(), call.attributes.get("channels_last")
    first = [x[0], x[-1], *x[1:-1]] if is_last else x
    y = (
        [*first[:2], *[1] * len(first[2:])]
        if "Global" in call.op
        else _as("AveragePool", call, first)
    )
    return [_like(call, 0, [y[0], *y[2:], y[1]] if is_last else y)]


@_types("GroupQueryAttention")
def _grouped_attention(call: Call) -> list[Type]:
    """The present is as long as a run says: the past may be a buffer that is not full."""
    heads, kv_heads = call.attributes["num_heads"], call.attributes["kv_num_heads"]
    batch, length, hidden = call.dims()
    width = dims.floordiv(hidden, heads if call.has(1) else heads + 2 * kv_heads)
    present = [
        _like(call, past, [batch, kv_heads, None, call.dims(past)[3]])
        if call.has(past)
        else _like(call, 0, [batch, kv_heads, None, width])
        for past in (3, 4)
    ]
    return [_like(call, 0, [batch, length, dims.mul(width, heads)]), *present]


@_types("MultiHeadAttention")
def _multi_head_attention(call: Call) -> list[Type]:
    (batch, length, _), values = call.dims(0), call.dims(2)
    hidden = values[2] if len(values) == 3 else dims.mul(values[1], values[3])
    return [_like(call, 0, [batch, length, hidden])]


@_types("Attention", "QAttention")
def _projecting_attention(call: Call) -> list[Type]:
    sizes = call.attributes.get("qkv_hidden_sizes") or [dims.floordiv(call.dims(1)[1], 3)]
    return [_like(call, 2 if call.op == "QAttention" else 0, [*call.dims()[:2], sizes[-1]])]
