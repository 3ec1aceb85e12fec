"""onnxruntime and ONNX's checker, as the independent judges of our results."""

import functools
import io
import tracemalloc
import warnings
import zipfile

import numpy as np
import onnx
import onnxruntime as ort

import workbench as wb


def as_model(graph):
    return graph if isinstance(graph, onnx.ModelProto) else graph.to_onnx()


def parse(text, opset=18):
    """A graph from ONNX's text syntax. The header may be left out."""
    if not text.lstrip().startswith("<"):
        text = f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}'
    return wb.load(onnx.parser.parse_model(text))


def run_in_onnxruntime(graph, feeds):
    """The outputs by name, with onnxruntime's own optimisations off."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(as_model(graph).SerializeToString(), options)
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
