import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from workbench.engine.sampling.seeded import sample_inputs


@pytest.mark.parametrize("name", wb.examples.__all__)
def test_an_example_is_valid_and_optimises_to_the_same_numbers(name):
    graph = getattr(wb.examples, name)()
    assert_valid(graph)
    assert graph.to_onnx() == getattr(wb.examples, name)().to_onnx()
    feeds = sample_inputs(graph)
    expected = run_in_onnxruntime(graph, feeds)
    assert_same_outputs(graph.run(feeds), expected)
    assert_same_outputs(run_in_onnxruntime(wb.optimize(graph, check=False).graph, feeds), expected)
    assert any(np.isnan(array).any() for array in expected.values()) == (name == "with_nan")


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("mlp", ["Gemm", "Relu", "Gemm", "Softmax"]),
        ("conv_net", ["Conv", "Swish", "Conv", "Swish", "GlobalAveragePool", "Flatten", "Gemm"]),
        ("needless_work", ["Relu", "Tanh"]),
    ],
)
def test_an_example_makes_its_point(name, ops):
    assert wb.optimize(getattr(wb.examples, name)()).graph.ops == ops


def test_the_transformer_block_fuses():
    ops = wb.optimize(wb.examples.transformer_block()).graph.ops
    assert [ops.count(op) for op in ("LayerNormalization", "Attention", "Gelu")] == [2, 1, 1]
