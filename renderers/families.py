"""The families of ops, each of which has a colour."""

from __future__ import annotations

from ..engine.ir.graph import Node
from ..engine.ir.header import Header

_MEMBERS = {
    "layer": """Attention BinaryConv Conv ConvInteger ConvTranspose DeformConv Einsum FusedConv
        FusedGemm FusedMatMul GRU Gemm GroupQueryAttention LSTM Linear MatMul MatMulInteger
        MatMulNBits MultiHeadAttention QLinearConv QLinearMatMul RNN RotaryEmbedding""",
    "activation": """BiasGelu Celu Clip Elu Erf FastGelu Gelu HardSigmoid HardSwish Hardmax
        LeakyRelu LogSoftmax Mish PRelu QuickGelu Relu Selu Shrink Sigmoid Softmax Softplus Softsign
        Swish Tanh ThresholdedRelu""",
    "normalisation": "Dropout LRN Normalizer Scaler",
    "reduction": "ArgMax ArgMin CumSum MaxUnpool NonMaxSuppression RoiAlign Subsample TopK",
    "layout": """CenterCropPad Col2Im Compress Concat DepthToSpace Expand Flatten GridSample
        Identity Interleave OneHot Pad Reshape Resize ReverseSequence Slice SpaceToDepth Split
        Squeeze Stack StridedSlice Tile Transpose Trilu Unsqueeze Upsample""",
    "shape": "Constant ConstantOfShape EyeLike NonZero Range Shape Size",
    "type": "BitCast Cast CastLike DequantizeLinear DynamicQuantizeLinear QuantizeLinear",
}
_FAMILIES = {op: family for family, ops in _MEMBERS.items() for op in ops.split()}
_BY_WORD = {
    "Normalization": "normalisation",
    "Pool": "reduction",
    "Reduce": "reduction",
    "Loss": "reduction",
    "Gather": "layout",
    "Scatter": "layout",
    "Sequence": "layout",
}


def family_of(node: Node, header: Header) -> str:
    op = node.op_type
    if node.bodies:
        return "control"
    if family := _FAMILIES.get(op) or next((f for word, f in _BY_WORD.items() if word in op), None):
        return family
    return "arithmetic" if header.schema(op, node.domain) else "custom"
