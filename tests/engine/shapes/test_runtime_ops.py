"""The types that we give onnxruntime's own ops are those of its results."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.judge import run_in_onnxruntime
from workbench.engine.shapes import runtime_ops

SCALE, ZERO = np.float32(0.1), np.uint8(3)
Q = (SCALE, ZERO)


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


def i(*shape):
    return np.ones(shape, np.int32)


GQA = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
LENGTHS = np.int32([4, 4]), np.int32(5)
POOL = {"kernel_shape": [2, 3], "strides": [2, 1]}
CASES = [
    *((op, [f(2, 3, 4), f(4)], {}) for op in ("BiasGelu", "FastGelu")),
    *((op, [f(2, 3)], {}) for op in ("Gelu", "QuickGelu")),
    ("RotaryEmbedding", [f(2, 3, 8), np.zeros((2, 3), np.int64), f(5, 2), f(5, 2)], {}),
    *((op, [u(2, 3), *Q, *Q], {}) for op in ("QLinearLeakyRelu", "QLinearSigmoid")),
    ("QLinearSoftmax", [u(2, 3), *Q, *Q], {"opset": 13}),
    ("QuantizeLinear", [f(2, 3), SCALE, np.int16(0)], {}),
    ("DequantizeLinear", [u(2, 3), *Q], {}),
    ("SimplifiedLayerNormalization", [f(2, 3, 4), f(4)], {"domain": ""}),
    ("SkipLayerNormalization", [f(2, 3, 4), f(1, 3, 4), f(4), f(4)], {}),
    ("SkipSimplifiedLayerNormalization", [f(2, 3, 4), f(2, 3, 4), f(4)], {"outputs": 4}),
    (
        "EmbedLayerNormalization",
        [i(2, 3), None, f(5, 4), f(6, 4), None, f(4), f(4)],
        {"outputs": 2},
    ),
    (
        "MatMulNBits",
        [f(2, 3, 32), u(5, 1, 16), f(5)],
        {"K": 32, "N": 5, "bits": 4, "block_size": 32},
    ),
    ("MatMulBnb4", [f(2, 32), u(32), f(2)], {"K": 32, "N": 2, "block_size": 32, "quant_type": 1}),
    ("GatherBlockQuantized", [u(5, 16), i(2, 3), f(5, 1)], {"block_size": 32}),
    ("FusedConv", [f(2, 2, 6, 5), f(3, 2, 3, 3)], {"activation": "Relu", "strides": [2, 1]}),
    ("FusedGemm", [f(2, 3), f(4, 3), f(4)], {"activation": "Relu", "transB": 1}),
    ("FusedMatMul", [f(2, 4, 3), f(2, 5, 4)], {"transA": 1, "transB": 1}),
    ("FusedMatMul", [f(2, 3, 6, 4), f(4, 3, 6, 5)], {"transBatchA": 1, "transBatchB": 1}),
    ("DynamicQuantizeMatMul", [f(2, 3, 4), u(4, 5), *Q], {}),
    ("MatMulIntegerToFloat", [u(2, 3, 4), u(4, 5), SCALE, SCALE], {}),
    ("QGemm", [u(2, 3), *Q, u(4, 3), *Q], {"transB": 1}),
    ("QGemm", [u(2, 3), *Q, u(3, 4), *Q, i(4), *Q], {}),
    *((op, [u(2, 1, 4), *Q, u(3, 1), *Q, *Q], {}) for op in ("QLinearAdd", "QLinearMul")),
    ("QLinearWhere", [np.ones((2, 1), bool), u(1, 3), *Q, u(1, 1), *Q, *Q], {}),
    ("QLinearConcat", [*Q, u(2, 3), *Q, u(2, 4), *Q], {"axis": -1}),
    ("QLinearAveragePool", [u(2, 3, 6, 5), *Q, *Q], POOL),
    ("QLinearAveragePool", [u(2, 6, 5, 3), *Q, *Q], POOL | {"channels_last": 1}),
    ("QLinearGlobalAveragePool", [u(2, 6, 5, 3), *Q, *Q], {"channels_last": 1}),
    ("GroupQueryAttention", [f(2, 1, 32), *[f(2, 1, 16)] * 2, *[f(2, 2, 4, 8)] * 2, *LENGTHS], GQA),
    ("GroupQueryAttention", [f(2, 1, 64), None, None, *[f(2, 2, 9, 8)] * 2, *LENGTHS], GQA),
    ("MultiHeadAttention", [f(2, 3, 8), f(2, 5, 8), f(2, 5, 4)], {"num_heads": 2}),
    ("Attention", [f(2, 3, 4), f(4, 24), f(24)], {"num_heads": 2}),
    ("QAttention", [u(2, 3, 4), u(4, 12), f(12), SCALE, SCALE], {"num_heads": 2}),
]


def model_of(op, arrays, outputs=1, domain="com.microsoft", **attributes):
    names = [f"x{index}" * (array is not None) for index, array in enumerate(arrays)]
    made = [f"y{index}" * (outputs < 4 or index in (0, 3)) for index in range(outputs)]
    weights = [
        numpy_helper.from_array(np.asarray(a), n) for a, n in zip(arrays, names, strict=True) if n
    ]
    node = helper.make_node(op, names, made, domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in made if name]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "g", [], results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize(("op", "arrays", "options"), CASES, ids=[case[0] for case in CASES])
def test_the_types_are_those_of_onnxruntimes_results(op, arrays, options):
    model = model_of(op, arrays, **options)
    results = run_in_onnxruntime(model, {})
    for place, value in enumerate(wb.load(model).outputs):
        shape = list(results[value.name].shape)
        if op == "GroupQueryAttention" and place:
            shape[2] = None  # it depends on the entries of an input
        assert (value.dtype, list(value.shape)) == (results[value.name].dtype, shape)


def test_every_rule_has_a_case():
    assert {case[0] for case in CASES} == set(runtime_ops._RULES)


def test_a_node_that_does_not_fit_its_rule_is_an_ordinary_custom_op():
    graph = wb.load(model_of("FusedConv", [f(2), f(3, 2, 3, 3)]))
    assert graph.outputs[0].shape is None
    assert not graph.problems
