"""ONNX's backend node cases, through the standard interface."""

import fnmatch
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.judge import node_cases, parse
from tests.versions import needs

# The cases that we do not pass, by a pattern of their names, and how many each stands for.
KNOWN_FAILURES = {
    # They expect the very numbers that were drawn when the case was made.
    "test_bernoulli*": 6,
    # They cast floats that the type cannot hold, which the spec leaves undefined, and expect
    # whatever the installed ml_dtypes gives. We wrap, as onnxruntime does.
    "test_cast*_FLOAT*_to_*INT[24]*": 24,
    # It divides by entries that ceil_mode adds beyond the pads. onnxruntime does not, nor do we.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": 1,
    # It expects a Softmax that rounds to float16 after each step. Ours rounds once, and two
    # entries of 192 end up two units in the last place away.
    "test_attention_4d_causal_fp16_expanded": 1,
}

# These pass through the backend, which fuses them, and not through `Graph.run`: they expect
# log(1 + 3e-8) from a ReduceSum whose type holds nothing between 1 and 1 + 1e-7.
NEED_FUSING = re.compile(r"test_logsoftmax_small_log_probability_[\w-]+_expanded(_ver18)?")


def as_value(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    if isinstance(data, list):
        return [as_value(item) for item in data]
    return data if data is None else np.asarray(data)


def assert_matches(got, wanted, case):
    if wanted is None:
        assert got is None
    elif isinstance(wanted, list):
        for got_item, wanted_item in zip(got, wanted, strict=True):
            assert_matches(got_item, wanted_item, case)
    elif wanted.dtype.kind in "OU":
        assert got.tolist() == wanted.tolist()
    else:
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        # ONNX's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        if wanted.dtype.isbuiltin == 2:
            got, wanted = got.astype(np.float32), wanted.astype(np.float32)
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=case.atol)


def failure(case):
    try:
        prepared = wb.backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run(as_value(list(inputs)), seed=0)
            assert_matches(list(results), as_value(list(outputs)), case)
    except (AssertionError, wb.WorkbenchError) as error:
        return " ".join(str(error).split())[:300] or "wrong shape or type"
    return None


@needs(onnx="1.24")  # older cases expect what the spec has since put right
@pytest.mark.xdist_group("node cases")
def test_node_cases():
    failures = {case.name: why for case in node_cases() if (why := failure(case))}
    for pattern, count in KNOWN_FAILURES.items():
        known = fnmatch.filter(failures, pattern)
        assert len(known) <= count
        failures = {name: why for name, why in failures.items() if name not in known}
    assert failures == {}
    assert len(node_cases()) >= 2228


@needs(onnx="1.24")
@pytest.mark.xdist_group("node cases")
def test_the_other_cases_that_the_backend_fuses_also_pass_node_by_node():
    spelt_out = [case for case in node_cases() if fnmatch.fnmatch(case.name, "*softmax*expanded*")]
    assert sum(bool(NEED_FUSING.fullmatch(case.name)) for case in spelt_out) == 18
    for case in spelt_out:
        if not NEED_FUSING.fullmatch(case.name):
            graph, (inputs, outputs) = wb.load(case.model), case.data_sets[0]
            feeds = {value.name: x for value, x in zip(graph.inputs, inputs, strict=True)}
            assert_matches(list(graph.run(feeds).values()), as_value(list(outputs)), case)


def test_inputs_by_position_by_name_or_alone():
    graph = parse("g (float[1] a, float[1] b = {5}) => (float[1] y) { y = Sub(a, b) }")
    prepared, one = wb.backend.prepare(graph.to_onnx()), np.ones(1, np.float32)
    assert prepared.run([one])[0] == prepared.run(one)["y"] == -4
    assert prepared.run([one, 3 * one])[0] == prepared.run({"b": [3], "a": [1]})[0] == -2
    with pytest.raises(wb.WorkbenchError, match="takes 2 inputs, not 3"):
        prepared.run([one] * 3)


def test_run_node_takes_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert (wb.backend.run_node(node, [x])[0] == 0.5).all()
    assert (wb.backend.run_node(node, [x], opset_version=11)[0] == 0.25).all()


def test_only_the_cpu_is_supported():
    graph = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    assert wb.backend.is_compatible(graph)
    assert not wb.backend.supports_device("CUDA")
    with pytest.raises(wb.WorkbenchError, match="not on 'CUDA'"):
        wb.backend.prepare(graph, "CUDA")
