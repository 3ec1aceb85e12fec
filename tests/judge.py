"""onnxruntime and ONNX's checker, as the independent judges of our results."""

import copy
import functools
import io
import tracemalloc
import warnings
import zipfile

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort

import workbench as wb
from tests.versions import has, require
from workbench.engine.ir.header import nested_protos


def as_model(graph):
    return graph if isinstance(graph, onnx.ModelProto) else graph.to_onnx()


def parse(text, opset=18):
    """A graph from ONNX's text syntax. The header may be left out."""
    if not text.lstrip().startswith("<"):
        text = f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}'
    return wb.load(onnx.parser.parse_model(text))


def for_onnxruntime(graph):
    """The encoded model, in a form that an older onnxruntime can judge too."""
    model = as_model(graph)
    if not has(onnxruntime="1.27") and any(function.overload for function in model.functions):
        model = onnx.inliner.inline_local_functions(model)
    if not has(onnxruntime="1.24"):
        model = _at_opset_23(copy.deepcopy(model))
    return model.SerializeToString()


def _at_opset_23(model):
    """Opset 24, the builder's default, changed these ops. The others only gained a dtype."""
    nodes = nested_protos([*model.graph.node, *(n for f in model.functions for n in f.node)])
    is_changed = any(node.op_type in ("Attention", "Swish", "TensorScatter") for node in nodes)
    for entry in (e for owner in (model, *model.functions) for e in owner.opset_import):
        if not entry.domain and entry.version == 24:
            if is_changed:
                require(onnxruntime="1.24")
            entry.version = 23
    model.ir_version = min(model.ir_version, 11)
    return model


def run_in_onnxruntime(graph, feeds):
    """The outputs by name, with onnxruntime's own optimisations off."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(for_onnxruntime(graph), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_valid(graph):
    onnx.checker.check_model(as_model(graph), full_check=True)


def assert_same_outputs(actual, expected, rtol=1e-4, atol=1e-5):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


@functools.cache
def node_cases():
    """ONNX's backend node cases. Making them takes seconds, so they are made once."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def archive_that_declares(name, shape, dtype="<f4"):
    """An .npz with an array's header alone, so that unpacking it fails as cut off."""
    file, header = io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape}
    with zipfile.ZipFile(file, "w") as archive, archive.open(f"{name}.npy", "w") as entry:
        np.lib.format.write_array_header_1_0(entry, header)
    return file.getvalue()


def with_peak(job):
    """What `job` gives, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
