import math
from xml.etree import ElementTree

import workbench as wb
from tests.judge import parse
from workbench.renderers.verdict_view import error_plot, largest_rises, verdict_html


def chain(op):
    return parse(
        f"g (float[8] x) => (float[8] y) {{ a = Neg(x) b = {op}(a) c = Neg(b) y = Abs(c) }}"
    )


def test_a_difference_shows_its_plot_and_names_stay_text():
    model = chain("Erf").to_onnx()
    model.graph.node[1].name = "<b>&"
    html = verdict_html(wb.compare(chain("Tanh"), model))
    assert "&lt;b&gt;&amp;" in html
    assert "<b>&" not in html
    assert "<img" in html


def test_no_error_needs_no_plot():
    assert "<img" not in verdict_html(wb.compare(chain("Tanh"), chain("Tanh")))


def test_a_larger_error_is_drawn_higher():
    nodes = chain("Tanh").nodes
    svg = ElementTree.fromstring(
        error_plot(list(zip(nodes, [0, 1e-7, 1e-2, math.inf], strict=True)))
    )
    heights = [float(dot.get("cy")) for dot in svg.findall("{*}circle")]
    assert heights == sorted(set(heights), reverse=True)
    assert len(heights) == 4


def test_rises_are_over_the_worst_error_so_far():
    a, b, c, d = chain("Tanh").nodes
    assert largest_rises([(a, 0), (b, 0.2), (c, 0.1), (d, 0.5)]) == [(b, 0, 0.2), (d, 0.2, 0.5)]
