import onnx

import workbench as wb
from tests.judge import parse
from workbench.renderers.trace_table import trace_html, trace_text


def test_a_row_for_each_value():
    trace = parse("g (float[3] x) => (y) { y = Sqrt(x) }").trace({"x": [4, 9, -1]})
    summary, warning, _, row = trace_text(trace).splitlines()
    assert summary.startswith("Ran 1 step in")
    assert warning == "The first NaN comes from Sqrt 'y', at step 0."
    assert row.split()[:8] == ["0", "Sqrt", "y", "float32[3]", "2", "3", "2.5", "1"]
    assert "<table" in trace._repr_mimebundle_()["text/html"]


def test_a_long_trace_is_cut_but_shows_its_first_nan():
    chain = " ".join(f"v{i + 1} = {'Log' if i == 201 else 'Neg'}(v{i})" for i in range(400))
    text = trace_text(parse(f"g (float v0) => (v400) {{ {chain} }}").trace({"v0": 1}))
    assert len(text.splitlines()) < 80
    assert any(line.split()[:2] == ["201", "Log"] for line in text.splitlines())


def test_names_and_errors_stay_text():
    model = onnx.ModelProto()
    model.CopyFrom(parse("g (int64 x) => (y) { a = Neg(x)  y = Div(x, a) }").to_onnx())
    first, second = model.graph.node
    first.output[0] = second.input[1] = second.name = "<script>\x1b[2J"
    trace = wb.load(model).trace({"x": 0})
    assert "<script>" not in trace_html(trace)
    assert trace_html(trace).count("&lt;script&gt;") == 2
    assert "\x1b" not in trace_text(trace)


def test_dollars_in_a_name_are_no_formula():
    trace = parse('g (float x) => ("$y$") { "$y$" = Neg(x) }').trace({"x": 1})
    assert trace_html(trace).startswith('<div class="tex2jax_ignore mathjax_ignore"')
