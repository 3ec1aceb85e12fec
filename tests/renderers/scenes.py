"""Graphs to draw, and ways to read what was drawn."""

import xml.etree.ElementTree as ET

from onnx import TensorProto, helper

import workbench as wb
from tests.judge import parse

SVG = "{http://www.w3.org/2000/svg}"

BRANCHES = """
g (float[2] x, bool c) => (float[2] y) {
    r = Relu(x)
    [choose] y = If(c) <
        else_branch = b () => (float[2] e) { n = Neg(r)  [inner] e = Exp(n) },
        then_branch = a () => (float[2] t) { t = Sub(r, x) }>
}"""


def graph_of(nodes, inputs, outputs, weights=(), opset=21):
    def typed(names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in names]

    graph = helper.make_graph(nodes, "g", typed(inputs), typed(outputs), weights)
    return wb.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]))


def chain(length, name=lambda i: f"n{i}", op=lambda i: "Relu"):
    nodes = [helper.make_node(op(i), [f"v{i}"], [f"v{i + 1}"], name(i)) for i in range(length)]
    return graph_of(nodes, ["v0"], [f"v{length}"])


def layers(count=6, size=50):
    """/net/layer.N/first/... and /net/layer.N/second/..."""

    def name(i):
        return f"/net/layer.{i // size}/{'first' if i % size < size // 2 else 'second'}/n{i}"

    return chain(count * size, name)


def branches():
    return parse(BRANCHES)


def groups(svg, class_):
    found = ET.fromstring(svg).iter(f"{SVG}g")
    return [group for group in found if class_ in group.get("class").split()]


def texts(group):
    return [text.text for text in group.iter(f"{SVG}text")]


def titles(svg, class_="wb-op"):
    return [texts(group)[0] for group in groups(svg, class_)]


def card(svg, title):
    return next(group for group in groups(svg, "node") if texts(group)[0] == title)


def bounds(group):
    """Left, top, right and bottom of a card or box."""
    rects = group.iter(f"{SVG}rect")
    rect = next(r for r in rects if r.get("class") not in ("wp-sheet", "wp-halo"))
    x, y, width, height = (float(rect.get(key)) for key in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def is_inside(inner, outer):
    (a, b, c, d), (left, top, right, bottom) = bounds(inner), bounds(outer)
    return left <= a and top <= b and c <= right and d <= bottom
