"""What `draw` shows, its options, and its files."""

import itertools
import struct
import xml.etree.ElementTree as ET

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import workbench as wb
from tests.judge import parse
from tests.renderers.scenes import (
    SVG,
    bounds,
    branches,
    card,
    chain,
    graph_of,
    groups,
    is_inside,
    layers,
    texts,
    titles,
)
from workbench.engine.ir.tensor import Tensor
from workbench.renderers.graphviz_process import run_graphviz


def conv():
    b = wb.Builder()
    x = b.input("x", ["N", 3, 8, 8])
    weight = b.weight(np.ones((4, 3, 3, 3), np.float32), "kernel")
    y = b.Conv(x, weight, pads=[1, 1, 1, 1], strides=[1, 1], name="stem")
    return b.build(b.Cast(y * 0.5, to="int32"))


def test_a_card_has_its_name_weights_attributes_and_shape():
    svg = wb.draw(conv()).svg
    rows = ["kernel", "‹4×3×3×3›", "pads", "[1, 1, 1, 1]", "‹N × 4 × 8 × 8›"]
    assert texts(card(svg, "Conv")) == ["Conv", "stem", *rows]
    assert texts(card(svg, "Mul"))[1:3] == ["B", "0.5"]
    assert texts(card(svg, "Cast"))[1:] == ["to", "int32", "int32 ‹N × 4 × 8 × 8›"]
    assert titles(svg) == ["Conv", "Mul", "Cast"]
    assert len(groups(svg, "edge")) == 4


@pytest.mark.parametrize(("direction", "along"), [("down", 1), ("right", 0)])
def test_a_chain_is_straight(direction, along):
    cards = [bounds(g) for g in groups(wb.draw(conv(), direction=direction).svg, "node")]
    centres = [(b[1 - along] + b[3 - along]) / 2 for b in cards]
    assert max(centres) - min(centres) <= 1
    assert all(one[along + 2] < other[along] for one, other in itertools.pairwise(cards))


def test_every_kind_of_source_draws_alike(tmp_path):
    graph = conv()
    graph.save(tmp_path / "m.onnx")
    sources = tmp_path / "m.onnx", graph.to_onnx(), wb.Builder(graph)
    assert {wb.draw(source).svg for source in sources} == {wb.draw(graph).svg}


def test_inline_pictures_cannot_clash():
    svg = wb.draw(branches()).svg
    assert " id=" not in svg
    assert "href" not in svg
    assert "var(--jp-layout-color1,#" in svg


def test_an_empty_graph_and_one_of_constants_draw():
    assert "The graph is empty." in wb.draw(wb.Builder()).svg
    svg = wb.draw(parse("g () => (float[2] y) { y = Constant<value = float[2] {1, -inf}>() }")).svg
    assert texts(groups(svg, "wb-weight")[0]) == ["y", "[1, -inf]"]
    assert len(groups(svg, "edge")) == 1


def test_an_edge_says_which_output_and_which_operand_it_is():
    graph = parse("""g (float[4] x) => (float[2] y) {
        a, b = Split<num_outputs = 2>(x)  n = Neg(b)  y = Sub(n, a) }""")
    svg = wb.draw(graph).svg
    labels = {(e.get("data-from"), e.get("data-to")): texts(e) for e in groups(svg, "edge")}
    split, neg, sub = (card(svg, op).get("data-id") for op in ("Split", "Neg", "Sub"))
    assert (labels[split, neg], labels[neg, sub], labels[split, sub]) == (["1"], ["A"], ["0", "B"])


def test_bodies_are_boxes_inside_their_node():
    svg = wb.draw(branches()).svg
    then, otherwise = groups(svg, "cluster")
    assert titles(svg, "wb-box-title") == ["then_branch", "else_branch"]
    assert all(is_inside(box, card(svg, "If")) for box in (then, otherwise))
    assert is_inside(card(svg, "Sub"), then)
    assert is_inside(card(svg, "Exp"), otherwise)
    assert titles(wb.draw(branches(), fold="choose/else_branch").svg) == ["Relu", "If", "Sub"]


def test_a_body_or_a_function_can_be_entered():
    for inside in ("choose/else_branch", ["choose", "else_branch"]):
        assert titles(wb.draw(branches(), inside=inside).svg) == ["Neg", "Exp"]
    b = wb.Builder()
    graph = b.build(b.Square(b.input("x", [2])))
    assert titles(wb.draw(graph).svg) == ["Square"]
    assert titles(wb.draw(graph, inside="Square").svg) == ["Mul"]
    both = wb.draw(wb.diff(graph, graph), inside="Square").svg
    assert (titles(both), titles(both, "wb-added")) == (["Mul", "Mul"], [])


def test_a_drafts_problems_are_red_and_spelt_out():
    b = wb.Builder(strict=False)
    x, _ = b.input("x", [2]), b.input("x", [2])
    b.Relu(b.Mul(x, b.input("i", [2], dtype="int32")))
    svg = wb.draw(b).svg
    assert titles(svg, "wb-problem") == ["x", "x", "Mul"]
    assert "int32" in " ".join(texts(card(svg, "Mul")))


def test_the_backward_half_is_set_apart():
    b = wb.Builder()
    loss = b.ReduceSum(b.Tanh(b.input("x", [2]) * b.weight(np.float32([1, 2]), "w")), keepdims=0)
    svg = wb.draw(wb.grad(b.build(loss), loss)).svg
    (half,) = [g for g in groups(svg, "cluster") if g[1].get("class") == "wp-backward-box"]
    outside = [texts(g)[0] for g in groups(svg, "wb-op") if not is_inside(g, half)]
    assert outside == ["Mul", "Tanh", "ReduceSum"]


def test_a_long_edge_is_a_pair_of_stubs():
    nodes = [helper.make_node("Relu", [f"v{i}"], [f"v{i + 1}"]) for i in range(40)]
    graph = graph_of([*nodes, helper.make_node("Add", ["v40", "v1"], ["y"])], ["v0"], ["y"])
    assert titles(wb.draw(graph).svg, "wb-stub") == ["v1", "v1"]


def test_fan_in_and_ports_are_capped():
    names = ["".join(letters) for letters in itertools.permutations("abcdef")][:300]
    svg = wb.draw(graph_of([helper.make_node("Sum", names, ["y"])], names, ["y"])).svg
    assert "+ 290 more inputs" in texts(card(svg, "Sum"))
    assert titles(svg, "wb-more") == ["+ 285 more inputs"]
    assert len(groups(svg, "edge")) == 11


def test_around_draws_a_neighbourhood():
    graph = chain(500, op=lambda i: "Tanh" if i == 250 else "Relu")
    node = graph.nodes[250]
    for around in ("n250", "v251", node, node.output, [node]):
        svg = wb.draw(graph, around=around, radius=1).svg
        assert titles(svg) == ["Relu", "Tanh", "Relu"]
        assert titles(svg, "wb-stub") == ["v249", "v252"]
    assert titles(wb.draw(branches(), around="inner", radius=0).svg) == ["If", "Sub", "Exp"]


def test_highlight_reveals_and_marks():
    svg = wb.draw(layers(), highlight="second/n130").svg
    lit = [g for g in groups(svg, "node") if g[1].get("class") == "wp-halo"]
    assert [texts(group)[:2] for group in lit] == [["Relu", "n130"]]


def test_colour_by_annotation():
    b = wb.Builder()
    y = b.Abs(b.Tanh(b.Neg(b.Relu(b.input("x", [2]), device=0), device=1), device=0))
    svg = wb.draw(b.build(y), color_by="device").svg
    relu, neg, tanh, abs_ = (group.get("style") for group in groups(svg, "wb-op"))
    assert relu == tanh
    assert len({relu, neg, abs_}) == 3
    assert titles(svg, "wb-key") == ["device = 0", "device = 1", "none"]


def test_colour_by_a_trace():
    graph = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  b = Sqrt(a)  y = Tanh(b) }")
    trace = graph.trace({"x": [-9, 100]})

    def notes(by, source=graph):
        return [texts(g)[1] for g in groups(wb.draw(source, color_by=by, trace=trace).svg, "wb-op")]

    assert notes("nan") == notes("nan", graph.to_onnx()) == ["‹2›", "the first NaN", "1 NaN"]
    assert notes("magnitude") == ["|x| ≤ 100", "|x| ≤ 3", "|x| ≤ 0.995"]
    assert all(note.endswith("s") for note in notes("time"))
    with pytest.raises(wb.WorkbenchError, match="another graph"):
        wb.draw(conv(), color_by="nan", trace=trace)


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_zeros_have_a_magnitude_with_no_sign(dtype):
    graph = parse(f"g ({dtype}[2] x) => ({dtype}[2] y) {{ y = Abs(x) }}")
    svg = wb.draw(graph, color_by="magnitude", trace=graph.trace({"x": [0, 0]})).svg
    assert texts(groups(svg, "wb-op")[0])[1] == "|x| ≤ 0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour_by": "time"}, "no option 'colour_by'. Did you mean 'color_by'"),
        ({"direction": "LR"}, "'down' or 'right'"),
        ({"radius": -1}, "radius"),
        ({"open": "choose/then"}, "Did you mean 'choose/then_branch'"),
        ({"fold": 3}, "names of scopes"),
        ({"around": "choos"}, "Did you mean 'choose'"),
        ({"around": 3}, "nodes, values or their names"),
        ({"inside": "choose"}, "several bodies"),
        ({"inside": "r"}, "has no body"),
        ({"color_by": "time"}, "needs a trace"),
        ({"color_by": "device"}, "No node has the annotation"),
        ({"trace": {}}, "graph.trace"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.draw(branches(), **options)


def test_each_format_is_saved(tmp_path):
    picture = wb.draw(branches())
    for name in ("a.svg", "a.PNG", "a.pdf", "a.dot"):
        picture.save(tmp_path / name)
    assert (tmp_path / "a.svg").read_text(encoding="utf-8") == picture.svg
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    width = int(picture.svg.split('width="')[1].split('"')[0])
    assert abs(struct.unpack(">I", (tmp_path / "a.PNG").read_bytes()[16:20])[0] - 2 * width) <= 4
    redrawn = run_graphviz((tmp_path / "a.dot").read_text(encoding="utf-8"), "svg").decode()
    assert all(f">{text}<" in redrawn for text in ("Relu", "If", "Exp", "then_branch"))


def test_a_very_tall_png_is_scaled_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.renderers.printing._LONGEST_SIDE", 1000)
    wb.draw(chain(150), open=True).save(tmp_path / "a.png")
    assert 990 < struct.unpack(">I", (tmp_path / "a.png").read_bytes()[20:24])[0] < 1010


def test_backslashes_do_not_cut_a_png_short(tmp_path):
    def ink_in_lower_half(name):
        b = wb.Builder()
        wb.draw(b.build(b.Relu(b.Neg(b.input(name, [2]))))).save(tmp_path / "a.png")
        pixels = np.asarray(Image.open(tmp_path / "a.png").convert("L"))
        return (pixels[len(pixels) // 2 :] < 200).sum()

    assert ink_in_lower_half("a\\b\\c\n\\") == pytest.approx(ink_in_lower_half("abc"), rel=0.1)


def test_a_broadcast_mode_is_shown_once():
    b = wb.Builder()
    y = b.Add(b.input("x", [2, 3]), [1, 2], broadcast="pdpd", axis=0)
    assert wb.draw(b.build(y)).svg.count(">pdpd<") == 1


def test_html_is_a_report_and_only_for_a_history_or_diff(tmp_path):
    path = tmp_path / "a.html"
    wb.draw(wb.optimize(wb.examples.conv_net(), check=False)).save(path)
    report = path.read_text(encoding="utf-8")
    assert "fuse_conv_batchnorm" in report
    with pytest.raises(wb.WorkbenchError, match="history or a diff"):
        wb.draw(conv()).save(path)
    assert path.read_text(encoding="utf-8") == report


def test_no_large_weight_is_decoded(monkeypatch):
    graph = conv()
    decode, sizes = Tensor._decode, []
    monkeypatch.setattr(Tensor, "_decode", lambda self: sizes.append(self.size) or decode(self))
    graph._repr_mimebundle_()
    assert max(sizes, default=0) <= 6


def test_a_missing_weights_file_and_a_new_opset_still_draw(tmp_path):
    weight = numpy_helper.from_array(np.float32([1, 2]), "w")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    model = graph_of(nodes, ["x"], ["y"], [weight]).to_onnx()
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="gone", size_threshold=0)
    (tmp_path / "gone").unlink()
    assert texts(card(wb.draw(path).svg, "Add"))[1:3] == ["w", "‹2›"]
    svg = wb.draw(graph_of(nodes, ["x"], ["y"], [weight], opset=999)).svg
    assert titles(svg) == ["Add"]
    assert "opset 999" in svg


HOSTILE = [
    "onnx::Add_1",
    "<unk>",
    "%12",
    '\\"',
    "&nbsp;",
    r"\N\G",
    "back\\",
    "a\"b'c",
    "\x00\x1b[31m\n\u202e\uffff",
    "x" * 20_000,
    "a/" * 5_000,
    "charset=",
    "]]></style><script>",
    "名前$x$",
]


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_a_hostile_name_stays_text(name, tmp_path):
    nodes = [
        helper.make_node("Add", [name, f"w{name}"], ["a"], f"{name}/{name}"),
        helper.make_node(name, ["a"], [f"y{name}"], f"{name}/b", domain=name, **{f"k{name}": name}),
    ]
    weight = numpy_helper.from_array(np.float32([1, 2]), f"w{name}")
    model = graph_of(nodes[:1], [name], ["a"], [weight]).to_onnx()
    before = wb.load(model)
    model.graph.name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    model.graph.node.append(nodes[1])
    model.graph.output[0].name = f"y{name}"
    model.opset_import.add(domain=name, version=1)
    graph = wb.load(model)

    picture = wb.draw(graph)
    tags = {e.tag.removeprefix(SVG) for g in groups(picture.svg, "graph") for e in g.iter()}
    assert tags == {"g", "title", "rect", "path", "text"}
    assert len(picture.svg) < 15_000
    in_dot = texts(ET.fromstring(run_graphviz(picture.dot, "svg")))
    if name.isprintable() and len(name) < 25:
        assert name in titles(picture.svg, "wb-input")
        assert name in [text.replace("\u200b", "") for text in in_dot]
    picture.save(tmp_path / "a.pdf")
    for shown in (graph, wb.diff(before, graph)):
        bundle = shown._repr_mimebundle_()
        assert not any(mark in bundle["text/html"] for mark in ("<unk", "<script", "&nbsp;"))
        assert all(line.isprintable() for line in bundle["text/plain"].split("\n"))
