"""`node.source`, from the stack traces that PyTorch's two exporters write."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse

SITE = "/env/lib/python3.12/site-packages"
USER = 'File "/home/me/net.py", line 12, in forward\n    return self.fc(x) <b>\n'
TORCH = f'  File "{SITE}/torch/nn/modules/linear.py", line 134, in forward\n    F.linear(x)\n'
HELPER = f'  File "{SITE}/einops/einops.py", line 5, in rearrange\n    return reduce(x)\n'
MODEL = f'  File "{SITE}/transformers/t5.py", line 88, in forward\n    h = self.wo(h)\n'
SCRIPT = f"""{SITE}/torch/nn/modules/linear.py(134): forward
/home/me/net.py(12): forward
{SITE}/torch/jit/_trace.py(130): forward
/home/me/export.py(3): <module>
"""
LINE = "net.py:12: return self.fc(x) <b>"


def traced(trace="", doc=""):
    model = parse("g (float[N,2] x) => (y) { s = Sigmoid(x) y = Mul(x, s) }", 24).to_onnx()
    for node in model.graph.node:
        node.doc_string = doc
        if trace:
            node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    return wb.load(model)


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ({"trace": USER + TORCH}, LINE),
        ({"trace": USER + HELPER}, LINE),
        ({"trace": USER + MODEL + TORCH}, f"{LINE} → transformers/t5.py:88: h = self.wo(h)"),
        ({"trace": TORCH}, "torch/nn/modules/linear.py:134: F.linear(x)"),
        ({"trace": (USER + TORCH).replace("/", "\\").replace("\n", "\r\n")}, LINE),
        ({"doc": USER + TORCH}, LINE),
        ({"doc": SCRIPT}, "net.py:12"),
        ({"doc": "The second layer."}, None),
    ],
)
def test_the_users_frame_is_chosen_and_outlives_fusing_and_saving(given, source, tmp_path):
    graph = traced(**given)
    assert graph.nodes[0].source == source
    wb.optimize(graph, check=False).graph.save(tmp_path / "fused.onnx")
    (fused,) = wb.load(tmp_path / "fused.onnx").nodes
    assert (fused.op_type, fused.source) == ("Swish", source)


def test_it_shows_as_text_in_tooltips_and_verdicts():
    graph = traced(USER + TORCH)
    assert "self.fc(x) &lt;b&gt;</title>" in wb.draw(graph).svg
    verdict = wb.compare(parse("g (float[N,2] x) => (y) { s = Tanh(x) y = Mul(x, s) }", 24), graph)
    assert LINE in str(verdict) and "<b>" not in verdict._repr_mimebundle_()["text/html"]


def test_it_shows_in_errors():
    model = parse("g (float[N] x) => (y) <int64[1] s = {3}> { y = Reshape(x, s) }").to_onnx()
    model.graph.node[0].doc_string = SCRIPT
    with pytest.raises(wb.WorkbenchError, match=r"net\.py:12"):
        wb.load(model).run({"x": np.ones(2)})
