"""A short way to write a graph for a test, and to hold a rewrite of it to onnxruntime."""

import itertools
import re

import numpy as np
import onnx

import workbench as wb
from tests.judge import as_model, assert_same_outputs, run_in_onnxruntime

_LITERAL = re.compile(r"#(\[[^#=]*\]|[\w.+-]+)")


def model_of(inputs, body, outputs="y", opset=18, functions=""):
    """ONNX's text syntax, where `#[0, 1]` or `#2.0` is a constant and outputs need no type."""
    weights = []

    def store(match):
        array = np.array(eval(match[1]))
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        weights.append(onnx.numpy_helper.from_array(array, f"k{len(weights)}"))
        return weights[-1].name

    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    text = f"{header} g ({inputs}) => ({outputs}) {{ {_LITERAL.sub(store, body)} }} {functions}"
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(weights)
    return model


def feeds_of(model, sizes, seed=0):
    rng, feeds = np.random.default_rng(seed), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        drawn = rng.normal(0, 3, shape) if dtype.kind == "f" else rng.integers(0, 4, shape)
        feeds[info.name] = np.asarray(drawn % 2 if dtype.kind == "b" else drawn).astype(dtype)
    return feeds


def assert_equivalent(graph, model, sizes=(0, 1, 3)):
    """On each mix of `sizes` for the named sizes that onnxruntime runs the original on."""
    model, result, ran = as_model(model), as_model(graph), 0
    shapes = (info.type.tensor_type.shape for info in model.graph.input)
    names = sorted({dim.dim_param for shape in shapes for dim in shape.dim} - {""})
    for seed, chosen in enumerate(itertools.product(sizes, repeat=len(names))):
        feeds = feeds_of(model, dict(zip(names, chosen, strict=True)), seed)
        try:
            expected = run_in_onnxruntime(model, feeds)
        except Exception:
            if min(chosen, default=2) > 1:
                raise
            continue
        assert_same_outputs(run_in_onnxruntime(result, feeds), expected)
        ran += 1
    assert ran


def rewritten(model, *passes):
    """The result of the passes, or of the default pipeline, once it has proved equivalent."""
    graph = wb.optimize(model, passes or None, check=False).graph
    assert not graph.problems
    assert_equivalent(graph, model)
    return graph


def reasons(model, pass_):
    return " ".join(miss.reason for miss in wb.explain(model, pass_))
