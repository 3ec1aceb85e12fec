import numpy as np
import pytest

import workbench as wb
from tests.judge import parse


@pytest.fixture
def domain(request):
    """Kernels are kept for good, so each test has a domain of its own."""
    return f"test{abs(hash(request.node.name))}"


def graph_with_op(domain):
    return parse(f"""<ir_version: 10, opset_import: ["": 18, "{domain}": 1]>
        g (float[2] x) => (float[2] y, int8[1] n) {{
            a = Neg(x)  y, n = {domain}.Mine<factor = 3.0, mode = "fast">(a) }}""")


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_an_op_runs_once_it_has_a_kernel(domain, backend):
    graph = graph_with_op(domain)
    with pytest.raises(
        wb.WorkbenchError, match=rf"no kernel.*@wb.kernel\('Mine', domain='{domain}"
    ):
        graph.run({"x": [1, 2]})
    for extra in (0, 1):  # a cell is run again with a new definition
        wb.kernel("Mine", domain)(lambda x, factor, mode, k=extra: (x * factor + k, [len(mode)]))
        got = graph.run({"x": [1, 2]}, backend=backend)
        assert got["y"].tolist() == [-3 + extra, -6 + extra]
        assert (got["n"].tolist(), got["n"].dtype) == ([4], np.int8)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, **_: x, "gave 1 result for 2 outputs"),
        (lambda x, **_: (x, x), r"gave the shape \[2\] for n: int8\[1\]"),
        (lambda x, **_: 1 / 0, "raised ZeroDivisionError"),
        (lambda x, **_: x.fill(0), "read-only"),
        (lambda x: x, "unexpected keyword argument 'factor'"),
    ],
)
def test_a_faulty_kernel_is_reported(domain, function, message):
    wb.kernel("Mine", domain)(function)
    with pytest.raises(wb.WorkbenchError, match=f"Mine 'y' failed .*{message}"):
        graph_with_op(domain).run({"x": [1, 2]})


def test_a_kernels_message_of_several_lines_reads_as_one(domain):
    @wb.kernel("Mine", domain)
    def mine(x, **_):
        raise ValueError("too small:\n  try more")

    with pytest.raises(wb.WorkbenchError, match="ValueError: too small: try more"):
        graph_with_op(domain).run({"x": [1, 2]})


def test_misuse_is_refused():
    with pytest.raises(wb.WorkbenchError, match="ONNX defines Relu"):
        wb.kernel("Relu")
    with pytest.raises(wb.WorkbenchError, match="Name the op"):
        wb.kernel(lambda x: x)
