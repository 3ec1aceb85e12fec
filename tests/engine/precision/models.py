"""Small models that less precision breaks, each in its own way, and judges that are not ours."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import workbench as wb
from tests.judge import run_in_onnxruntime

LOWEST = np.finfo(np.float32).min


def normal(*shape, scale=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, scale, shape).astype(np.float32)


def error(expected, actual):
    pairs = ((expected[name], np.float64(actual[name])) for name in expected)
    return np.max([np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in pairs])


def rounded_error(original, converted, feeds):
    """ONNX's reference evaluator computes each node in its own type, where onnxruntime widens."""
    evaluator = ReferenceEvaluator(converted.to_onnx())
    with np.errstate(all="ignore"):
        actual = dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))
    return error(run_in_onnxruntime(original, feeds), actual)


def runtime_error(original, other, feeds):
    return error(run_in_onnxruntime(original, feeds), run_in_onnxruntime(other, feeds))


def dense(b, x, name, width=32, seed=0):
    weight = normal(x.shape[-1], width, scale=x.shape[-1] ** -0.5, seed=seed)
    return b.MatMul(x, b.weight(weight, f"{name}.w"), name=name)


def normed(epsilon=1e-6):
    """A layer, an RMS norm written out, and another layer."""
    b = wb.Builder(opset=18)
    x = dense(b, b.input("x", ["N", 32]), "first")
    mean = b.ReduceMean(b.Pow(x, 2.0, name="square"), np.array([-1]), name="mean")
    unit = b.Div(x, b.Sqrt(b.Add(mean, epsilon, name="epsilon"), name="root"), name="divide")
    return b.build({"y": dense(b, unit, "last", seed=1)})


def masked(with_where):
    b = wb.Builder(opset=18)
    x, mask = b.input("x", ["T", 32]), b.input("mask", ["T", "T"], "int64")
    scores = dense(b, x, "query") @ b.Transpose(dense(b, x, "key", seed=1))
    if with_where:
        scores = b.Where(b.Cast(mask, to="bool"), scores, LOWEST)
    else:
        scores = scores + (1.0 - b.Cast(mask, to="float32")) * LOWEST
    return b.build({"y": b.Softmax(scores, name="softmax") @ x})


def rotary(position_type="int64"):
    b = wb.Builder(opset=18)
    x, positions = b.input("x", ["T", 128]), b.input("positions", ["T", 1], position_type)
    frequencies = np.float32(10000 ** -np.linspace(0, 1, 128))[None] * 0.9
    angles = b.MatMul(b.Cast(positions, to="float32"), b.weight(frequencies))
    return b.build({"y": dense(b, x * b.Cos(angles) + x * b.Sin(angles), "out")})


def with_outlier(op="MatMul", opset=18):
    """Four layers. One weight of "second" is huge, though nothing ever multiplies it."""
    b = wb.Builder(opset=opset)
    x = b.input("x", ["N", 32])
    for seed, name in enumerate(["first", "second", "third", "fourth"]):
        weight = normal(32, 32, scale=0.25, seed=seed)
        if name == "first":
            weight[:, 0] = 0
        if name == "second":
            weight[0, 0] = 30
        bias = [b.weight(normal(32, scale=0.1, seed=seed) * (np.arange(32) > 0))] * (op == "Gemm")
        x = getattr(b, op)(x, b.weight(weight, f"{name}.w"), *bias, name=name)
        x = b.Relu(x, name=f"{name}_relu") if name != "fourth" else x
    return b.build({"y": x})


def quantised(graph, folder, feeds=None, **options):
    """By onnxruntime: statically if there are `feeds` to calibrate on, and else dynamically."""
    source, target = folder / "float.onnx", folder / "quantised.onnx"
    graph.save(source)
    if feeds is None:
        # With signed weights, onnxruntime's products saturate on an x86 CPU that lacks VNNI.
        unsigned = {"weight_type": quantization.QuantType.QUInt8}
        quantization.quantize_dynamic(source, target, **unsigned | options)
        return wb.load(target)

    class Reader(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(source, target, Reader(), **options)
    return wb.load(onnx.load(target))
