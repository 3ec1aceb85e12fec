"""A transformer-like model of any size, named in scopes as exporters name them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_WIDTH = 8
NODES_PER_LAYER = 16


def deep_model(node_count):
    nodes, weights, rng = [], [], np.random.default_rng(0)

    def op(scope, op_type, *inputs, **attributes):
        name = f"{scope}/{op_type}"
        nodes.append(helper.make_node(op_type, inputs, [f"{name}_output_0"], name, **attributes))
        return nodes[-1].output[0]

    def weight(name, *shape):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("float32"), name))
        return name

    def dense(scope, x):
        product = op(scope, "MatMul", x, weight(f"{scope}/weight", _WIDTH, _WIDTH))
        return op(scope, "Add", product, weight(f"{scope}/bias", _WIDTH))

    x = "x"
    for index in range(node_count // NODES_PER_LAYER):
        attention, mlp = (f"/encoder/layer.{index}/{part}" for part in ("attention", "mlp"))
        y = op(attention, "LayerNormalization", x, weight(f"{attention}/scale", _WIDTH))
        keys = op(attention, "Transpose", dense(f"{attention}/key", y))
        scores = op(
            attention, "Softmax", op(attention, "MatMul", dense(f"{attention}/query", y), keys)
        )
        x = op(attention, "Add", x, op(f"{attention}/mix", "MatMul", scores, y))
        y = dense(f"{mlp}/up", x)
        y = op(mlp, "Mul", y, op(mlp, "Sigmoid", y))
        x = op(mlp, "Tanh", op(mlp, "Add", x, y))
    ports = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["T", _WIDTH])] for n in ("x", x)
    ]
    graph = helper.make_graph(nodes, "deep", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)], ir_version=10)
