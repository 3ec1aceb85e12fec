"""Small networks with the structure of real ones, as exporters write them."""

import numpy as np

import workbench as wb


def exported(graph, names=True):
    """As another tool's file, perhaps with no names of nodes."""
    model = graph.to_onnx()
    model.producer_name = "an exporter"
    for node in () if names else model.graph.node:
        node.name = ""
    return wb.load(model)


def _weight(b, *shape):
    return b.weight(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def _dense(b, x, name, rows, columns):
    with b.scope(name):
        return b.MatMul(x, _weight(b, rows, columns))


def decoder(layers=8, width=32):
    """With a cache, and a mask that the first layer builds for all."""
    b = wb.Builder()
    ids = b.input("input_ids", ["batch_size", "sequence_length"], dtype="int64")
    mask = b.input("attention_mask", ["batch_size", "total_length"], dtype="int64")
    pasts = [b.input(f"past.{i}.key", ["batch_size", "past", width]) for i in range(layers)]
    with b.scope("embed"):
        x = b.Gather(_weight(b, 50, width), ids)
    visible = b.Equal(b.Unsqueeze(mask, [1]), 1)
    presents, bias = [], None
    for i, past in enumerate(pasts):
        with b.scope(f"layers.{i}"):
            with b.scope("attention"):
                bias = b.Where(visible, 0.0, -1e4) if bias is None else bias
                query, key = (_dense(b, x, name, width, width) for name in ("query", "key"))
                keys = b.Concat(past, key, axis=1)
                weights = b.Softmax(b.MatMul(query, b.Transpose(keys, perm=[0, 2, 1])) + bias)
                attended = _dense(b, b.MatMul(weights, keys), "out", width, width)
            x = x + attended
            with b.scope("mlp"):
                y = _dense(b, b.Relu(_dense(b, x, "up", width, 64)), "down", 64, width)
            x = x + y
        presents.append(keys)
    model = b.build(_dense(b, x, "head", width, 50), *presents).to_onnx()
    renamed = {key.name: f"present.{i}.key" for i, key in enumerate(model.graph.output[1:])}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for output in model.graph.output:
        output.name = renamed.get(output.name, output.name)
    return wb.load(model)


def conv_stages(depths=(3, 4, 6)):
    """Residual blocks with Gelu spelt out, among copies and casts. Each stage halves the image."""
    b = wb.Builder()
    x, channels = b.input("x", ["DynamicDimension.0", 3, 32, "DynamicDimension.1"]), 3

    def conv(x, rows, columns, stride=1):
        y = b.Conv(x, _weight(b, rows, columns, 3, 3), pads=[1] * 4, strides=[stride] * 2)
        return b.Identity(b.Cast(b.Identity(y), to="float32"))

    for stage, depth in enumerate(depths, 1):
        x, channels = b.Relu(conv(x, 8 * stage, channels, stride=2)), 8 * stage
        for _ in range(depth):
            y = conv(x, channels, channels)
            x = x + conv(y * (b.Erf(y / 2**0.5) + 1.0) * 0.5, channels, channels)
    return b.build(b.GlobalAveragePool(x))


def transformer_gradients():
    b = wb.Builder(wb.examples.transformer_block())
    loss = b.ReduceSum(b.outputs[0], keepdims=0)
    return wb.grad(b.build(loss), loss)
