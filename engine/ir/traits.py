"""What kind of op each op is. Every group of ops is defined here, once.

An op in no group is treated with caution: no pass moves it, and a check expects it to round.
"""

from __future__ import annotations

from .graph import Graph, Node, Value, all_graphs, all_nodes
from .header import Header


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Elementwise ops. Each entry of a unary op's result depends on that entry of its first input alone.
UNARY_OPS = _ops(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
COMPARISON_OPS = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
_SYMMETRIC = _ops("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Xor")
BINARY_OPS = _SYMMETRIC | COMPARISON_OPS | _ops("BitShift Div Mod Pow StringConcat Sub")
VARIADIC_OPS = _ops("Max Mean Min Sum")
BROADCASTING_OPS = BINARY_OPS | VARIADIC_OPS | {"Where"}
COMMUTATIVE_OPS = _SYMMETRIC | VARIADIC_OPS

# Ops that combine entries.
REDUCE_OPS = _ops(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
ARG_OPS = _ops("ArgMax ArgMin")
CONV_OPS = _ops("Conv ConvInteger QLinearConv")
POOL_OPS = _ops("AveragePool LpPool MaxPool")
GLOBAL_POOL_OPS = _ops("GlobalAveragePool GlobalLpPool GlobalMaxPool")
MATMUL_OPS = _ops("MatMul MatMulInteger QLinearMatMul")
PRODUCT_OPS = CONV_OPS | MATMUL_OPS | _ops("Attention ConvTranspose Einsum Gemm")
RECURRENT_OPS = _ops("GRU LSTM RNN")

# They give the numbers of their first input in another type.
CONVERSION_OPS = _ops("Cast CastLike DequantizeLinear DynamicQuantizeLinear QuantizeLinear")

# Ops that move data: each entry of the result is an entry of the first input.
RESHAPING_OPS = _ops("Flatten Reshape Squeeze Unsqueeze")  # and in the same order
MOVING_OPS = RESHAPING_OPS | _ops(
    """Compress DepthToSpace Expand Gather GatherElements GatherND Identity ReverseSequence Slice
    SpaceToDepth Split Tile Transpose"""
)
# They read the shape and the type of their input, but not its entries.
SHAPE_READING_OPS = _ops("EyeLike RandomNormalLike RandomUniformLike Shape Size")
# Two runs of these differ, so they are never folded or merged. See `is_random` for Dropout.
RANDOM_OPS = _ops(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)

# How an op rounds. These only move, pick, make or count entries, so they never do.
_PLACING = MOVING_OPS | _ops(
    "Concat ConstantOfShape Dropout EyeLike OneHot Pad ScatterElements ScatterND Shape Size Trilu"
)
EXACT_OPS = _PLACING | _ops(
    "Abs Clip IsInf IsNaN Max MaxPool Min Neg ReduceMax ReduceMin Relu Where"
)
# They jump: the last bit of an input can decide the whole result.
DISCONTINUOUS_OPS = COMPARISON_OPS | _ops(
    """ArgMax ArgMin Bernoulli Cast CastLike Ceil DynamicQuantizeLinear Floor Hardmax Mod
    Multinomial NonMaxSuppression NonZero QuantizeLinear Range Round Shrink Sign ThresholdedRelu
    TopK Unique ai.onnx.ml.Binarizer ai.onnx.ml.Imputer ai.onnx.ml.LabelEncoder
    ai.onnx.ml.OneHotEncoder ai.onnx.ml.TreeEnsemble ai.onnx.ml.TreeEnsembleClassifier
    ai.onnx.ml.TreeEnsembleRegressor"""
)
# IEEE 754 or the spec says what these make of NaN and infinity. In other ops that depends on how
# the formula is arranged.
ANY_FLOAT_OPS = MOVING_OPS | _ops(
    """Abs Add Cast CastLike Ceil Concat ConstantOfShape Div Dropout Equal Exp EyeLike Floor Greater
    GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Mean Mul Neg NonZero Pad Reciprocal Round Shape
    Size Sqrt Sub Sum Trilu Where"""
)
# These only compare, copy or saturate, which settles infinity but not NaN.
INFINITY_OPS = _ops(
    """ArgMax ArgMin Clip Max Min ReduceMax ReduceMin Relu Scatter ScatterElements ScatterND Sigmoid
    Sign Tanh TopK"""
)
# All their operands are numbers to compute with. Other ops also take scales, exponents and bounds.
ARITHMETIC_OPS = _ops(
    """Add BatchNormalization Conv ConvTranspose Div Einsum Gemm GroupNormalization
    InstanceNormalization LayerNormalization MatMul Mean Mul Sub Sum"""
)
# Infinity from finite operands is an overflow. Not so for Add: two masks add up to -inf.
GROWING_OPS = ARITHMETIC_OPS - {"Add", "Div"} | REDUCE_OPS | _ops("Cosh Exp Pow Sinh")
# Their formulas add 1 to something, so a tiny result is only as exact as 1 is.
OFFSET_OPS = _ops("Celu Elu Gelu HardSigmoid HardSwish LogSoftmax Mish Selu Softplus")
# Far from zero they give whole numbers, but only by rounding.
SATURATING_OPS = _ops("Erf Sigmoid Tanh")
# Runtimes approximate these, to about the same absolute error.
APPROXIMATED_OPS = OFFSET_OPS | SATURATING_OPS | RECURRENT_OPS | _ops("Cos Log Sin Swish")

# FLOPs for each entry of the result, where that is not one. Products are counted in costs.py.
_BY_FLOPS = {
    0: _PLACING
    | _ops(
        """BitCast Cast CastLike CenterCropPad ConcatFromSequence Constant NonZero Optional
        OptionalGetElement OptionalHasElement Range Scatter SequenceAt SequenceConstruct
        SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence"""
    ),
    2: _ops("BatchNormalization DequantizeLinear HardSwish QuantizeLinear Swish"),
    3: _ops("Mish RotaryEmbedding"),
    4: _ops("RMSNormalization"),
    5: _ops("Gelu LogSoftmax Softmax"),
    7: _ops("GroupNormalization InstanceNormalization LayerNormalization"),
}
FLOPS_PER_ENTRY = {op: flops for flops, ops in _BY_FLOPS.items() for op in ops}

# A picture gives each family a colour. These go by op type alone, so other domains' ops fit too.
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
_QUANTISED_WORDS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "Bnb4")


def family_of(node: Node, header: Header) -> str:
    op = node.op_type
    if node.bodies:
        return "control"
    if family := _FAMILIES.get(op) or next((f for word, f in _BY_WORD.items() if word in op), None):
        return family
    return "arithmetic" if header.schema(op, node.domain) else "custom"


def is_random(node: Node) -> bool:
    """A Dropout draws only in training."""
    if node.op == "Dropout":
        return bool(node.input(2)) and node.input(2).type.data != (0,)
    return node.op in RANDOM_OPS


def fixed_values(graph: Graph) -> set[Value]:
    """The weights and all that is computed from them alone, in bodies too."""
    fixed = {weight for inner in all_graphs(graph) for weight in inner.weights}
    fixed.update(value for value in graph.inputs if value.default is not None)
    for node in all_nodes(graph):
        if fixed.issuperset(node.reads) and not is_random(node):
            fixed.update(filter(None, node.outputs))
    return fixed


def is_quantised(node: Node) -> bool:
    """Whether it makes or reads quantised numbers. It goes by name, so onnxruntime's ops fit."""
    op = node.op_type
    return any(word in op for word in _QUANTISED_WORDS) or op in ("QAttention", "QGemm")


def is_opaque(node: Node, header: Header) -> bool:
    """True for a custom op: nothing is known of what it does."""
    return (
        header.schema(node.op_type, node.domain) is None
        and node.function_key not in header.functions
    )
