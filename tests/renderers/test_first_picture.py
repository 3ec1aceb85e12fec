"""The first picture fits a screen, and reads as a paper's diagram does."""

import math
import random
import re
import xml.etree.ElementTree as ET
from functools import cache

import numpy as np
import pytest
from onnx import helper

import workbench as wb
from tests.judge import parse
from tests.renderers.networks import conv_stages, decoder, exported, transformer_gradients
from tests.renderers.scenes import card, chain, graph_of, groups, is_inside, texts, titles
from workbench.engine.ir import dims
from workbench.engine.ir.graph import all_nodes, count_ops, working_nodes
from workbench.engine.ir.scopes import scope_of
from workbench.renderers.navigation import search
from workbench.renderers.scene import build_scene
from workbench.renderers.sizes import Sizes
from workbench.renderers.view import View


def towers(count=40):
    """Side by side, each with an input and an output of its own."""
    names = ["".join(random.Random(i).choices("abcdefgh", k=24)) for i in range(count)]
    nodes = [
        helper.make_node(op, [name + "'" * i], [name + "'" * (i + 1)], f"{name}/{op}")
        for name in names
        for i, op in enumerate(["Relu", "Neg", "Tanh"])
    ]
    return graph_of(nodes, names, [f"{name}'''" for name in names])


GRAPHS = {
    "decoder": cache(decoder),
    "nameless decoder": cache(lambda: exported(decoder(), names=False)),
    "optimised decoder": cache(lambda: wb.optimize(decoder(), opset=24, check=False).graph),
    "stages": cache(lambda: exported(conv_stages(), names=False)),
    "gradients": cache(transformer_gradients),
    "towers": cache(towers),
    "chain": cache(lambda: chain(500, op=lambda i: random.Random(i).choice(["Relu", "Neg"]))),
}


def size(svg):
    root = ET.fromstring(svg)
    return int(root.get("width")), int(root.get("height"))


def fits(svg):
    width, height = size(svg)
    return width <= 1000 and height <= 1200


@pytest.mark.parametrize("name", GRAPHS)
def test_it_fits_and_every_op_is_on_one_card(name):
    graph = GRAPHS[name]()
    assert fits(wb.draw(graph).svg)
    held = [node.id for card in build_scene(graph).cards.values() for node in card.nodes]
    assert sorted(held) == sorted(node.id for node in working_nodes(graph))
    assert len(titles(wb.draw(graph, open=True).svg)) == count_ops(graph)


@pytest.mark.parametrize("name", GRAPHS)
def test_any_node_is_one_search_away(name):
    graph = GRAPHS[name]()
    for node in working_nodes(graph):
        assert node in search(graph, node.output.name)
        scene = build_scene(graph, View(reveal=(node.id,)))
        assert scene.cards[scene.card_of(node)].node is node
        assert all(
            e.source in scene.cards and e.target in scene.cards for e in scene.edges.values()
        )


@pytest.mark.parametrize("name", wb.examples.__all__)
def test_a_teaching_graph_shows_every_op(name):
    graph = getattr(wb.examples, name)()
    for source in (graph, exported(graph)):
        assert len(titles(wb.draw(source).svg)) == count_ops(source)


def test_a_real_model_of_few_ops_is_folded_only_if_it_must_be():
    def dense(count):
        b = wb.Builder()
        x = b.input("x", [1, 256])
        for _ in range(count):
            x = b.Relu(b.MatMul(x, b.weight(np.ones((256, 256), np.float32))))
        return exported(b.build(x))

    assert titles(wb.draw(dense(3)).svg) == ["MatMul", "Relu"] * 3
    svg = wb.draw(dense(20)).svg
    assert fits(svg)
    assert titles(svg, "wb-box-title") == ["20 × MatMul, Relu"]


def test_a_repeat_shows_one_block_and_says_how_blocks_differ():
    svg = wb.draw(GRAPHS["decoder"]()).svg
    (heading,) = groups(svg, "wb-box-title")
    assert texts(heading) == ["layers × 8", "layers.0: + 1 shape or mask op"]
    assert titles(svg, "wb-picked") == ["layers.0"]
    inside = [texts(g)[0] for g in groups(svg, "node") if is_inside(g, groups(svg, "cluster")[0])]
    assert inside == ["attention", "Add", "mlp", "Add", "layers.1 … layers.7"]
    assert "MatMul, attention" in texts(card(svg, "attention"))


def test_a_folded_repeat_is_one_card_with_one_edge_for_what_all_its_blocks_read():
    graph = GRAPHS["decoder"]()
    (box,) = build_scene(graph).boxes.values()
    scene = build_scene(graph, View(fold=frozenset([box.scope])))
    names = {id_: card.title for id_, card in scene.cards.items()}
    sources = [names[e.source] for e in scene.edges.values() if names[e.target] == "layers × 8"]
    assert sorted(sources) == ["Gather", "past.*.key × 8", "shapes and masks"]


def test_a_series_of_inputs_is_one_pill_with_one_edge():
    svg = wb.draw(GRAPHS["decoder"]()).svg
    assert titles(svg, "wb-input") == ["input_ids", "attention_mask", "past.*.key × 8"]
    assert titles(svg, "wb-output")[1:] == ["present.*.key × 8"]
    past, attention = (card(svg, title).get("data-id") for title in ("past.*.key × 8", "attention"))
    edges = groups(svg, "edge")
    assert [e.get("data-to") for e in edges if e.get("data-from") == past] == [attention]


def test_any_block_opens_by_name():
    graph = GRAPHS["decoder"]()
    svg = wb.draw(graph, open="layers.3/mlp").svg
    assert titles(svg, "wb-picked") == ["layers.3"]
    assert {"layers.0 … layers.2", "layers.4 … layers.7"} < set(titles(svg, "wb-scope"))
    assert "Relu" in titles(svg)
    assert titles(wb.draw(graph, open="layers.*/mlp").svg).count("Relu") == 8


def test_an_op_in_a_later_block_has_an_edge_for_each_operand():
    scene = build_scene(GRAPHS["decoder"](), View(open=frozenset(["layers.3/attention"])))
    for shown in scene.cards.values():
        operands = [v for v in shown.node.inputs if not v.is_constant] if shown.node else None
        drawn = [edge.value for edge in scene.edges.values() if edge.target == shown.id]
        assert operands is None or set(drawn) == set(operands)


def test_repeats_are_found_without_names_and_titled_by_their_work():
    svg = wb.draw(GRAPHS["stages"]()).svg
    headings = titles(svg, "wb-scope") + titles(svg, "wb-box-title")
    repeats = sorted(title for title in headings if " × Conv" in title)
    assert repeats == [f"{count} × Conv, Gelu, residual" for count in (3, 4, 6)]
    assert not any(op in title for title in headings for op in ("Identity", "Cast"))
    assert "8 × MatMul, attention, residual, Relu" in wb.draw(GRAPHS["nameless decoder"]()).svg


def test_repeats_do_not_depend_on_the_order_in_the_file():
    model = GRAPHS["nameless decoder"]().to_onnx()
    nodes = list(model.graph.node)
    random.Random(0).shuffle(nodes)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert "8 × MatMul, attention, residual, Relu" in wb.draw(model).svg


def test_shape_arithmetic_is_one_quiet_card_that_opens():
    graph = GRAPHS["decoder"]()
    quiet = card(wb.draw(graph).svg, "shapes and masks")
    assert texts(quiet)[1] == "2 ops"
    assert {"Unsqueeze", "Equal"} < set(titles(wb.draw(graph, open=quiet[0].text).svg))


@pytest.mark.parametrize("in_metadata", [False, True])
def test_a_fused_op_stays_in_the_scope_of_its_products(in_metadata):
    model = wb.examples.transformer_block().to_onnx()
    for number, node in enumerate(model.graph.node if in_metadata else ()):
        steps = re.sub(r"/\d+$", "", node.name).split("/")[:-1]
        modules = ["", *(".".join(steps[: i + 1]) for i in range(len(steps))), "op"]
        helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": str(modules)})
        node.name = f"node_{number}"
    graph = wb.optimize(model, opset=24, check=False).graph
    scopes = {node.op: scope_of(node) for node in reversed(graph.nodes)}
    assert [scopes[op] for op in ("MatMul", "Split", "Attention")] == [("attention",)] * 3
    assert scopes["LayerNormalization"][0] == "norm1"


def test_an_optimised_model_keeps_its_repeats():
    assert titles(wb.draw(GRAPHS["optimised decoder"]()).svg, "wb-box-title") == ["layers × 8"]


def test_the_backward_half_folds_by_the_forward_scopes():
    svg = wb.draw(GRAPHS["gradients"]()).svg
    (half,) = [g for g in groups(svg, "cluster") if g[1].get("class") == "wp-backward-box"]
    inside = [texts(g)[0] for g in groups(svg, "wb-scope") if is_inside(g, half)]
    assert inside[-3:] == ["feed_forward", "attention", "norm1"]
    assert titles(svg, "wb-output")[1:] == ["*.grad × 16"]


def test_sizes_are_short_and_have_a_key_and_are_found_as_drawn():
    graph = GRAPHS["stages"]()
    svg = wb.draw(graph).svg
    assert "‹N × 24 × 4 × ⌈W/8⌉›" in svg
    assert titles(svg, "wb-note") == ["N = DynamicDimension.0 · W = DynamicDimension.1"]
    assert "W &#61; DynamicDimension.1" in wb.draw(graph).dot
    found = search(graph, "N × 24 × 4 × ⌈W/8⌉")
    assert found == [n for n in all_nodes(graph) if n.output.shape[1:3] == (24, 4)] != []


def test_two_names_never_share_a_letter():
    graph = parse("""g (float[S,sequence_length,source_length] x)
        => (float[S,sequence_length,source_length] y) { y = Relu(x) }""")
    svg = wb.draw(graph).svg
    assert texts(card(svg, "Relu"))[-1] == "‹S × S2 × S3›"
    assert titles(svg, "wb-note") == ["S2 = sequence_length · S3 = source_length"]


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_size_has_the_value_of_the_size(seed):
    rng = random.Random(seed)
    steps = [(rng.randint(1, 3), rng.randint(-2, 5), rng.randint(1, 4)) for _ in range(3)]
    dim = dims.named("n")
    for factor, offset, divisor in steps:
        dim = dims.floordiv(dims.add(dims.mul(dim, factor), offset), divisor)
    python = {"⌈": "ceil(", "⌊": "floor(", "⌉": ")", "⌋": ")", "·": "*", "−": "-"}
    text = Sizes(has_letters=False).text(dim).translate(str.maketrans(python))
    for n in range(20, 45):
        expected = n
        for factor, offset, divisor in steps:
            expected = (expected * factor + offset) // divisor
        assert eval(text, {"ceil": math.ceil, "floor": math.floor, "n": n}) == expected


def notes(svg, class_="wb-op"):
    return [texts(group)[-2] for group in groups(svg, class_)]


def test_colour_by_numbers():
    graph = chain(4)
    numbers = {graph.nodes[0]: 1e-6, "n1": np.float32(0.5), "v3": float("nan")}
    svg = wb.draw(graph, color_by=numbers).svg
    assert notes(svg) == ["1e-06", "0.5", "nan", "n3"]
    assert titles(svg, "wb-key") == ["1e-06", "0.5", "not finite", "no number"]
    fills = [group.get("style") for group in groups(svg, "wb-op")]
    assert fills == [key.get("style") for key in groups(svg, "wb-key")]


def test_a_folded_card_shows_the_sum_or_the_worst():
    graph = chain(6, lambda i: f"{'ab'[i // 3]}/n{i}")
    numbers = dict(zip(graph.nodes, [1, 2, 3, 0, 0, 5], strict=True))
    summed, worst = (wb.draw(graph, fold=True, color_by=numbers, combine=x) for x in ("sum", "max"))
    assert notes(summed.svg, "wb-scope") == ["sum: 6", "sum: 5"]
    assert notes(worst.svg, "wb-scope") == ["worst: 3", "worst: 5"]
    large = wb.draw(graph, fold=True, color_by=dict.fromkeys(graph.nodes, 2_949_120))
    assert notes(large.svg, "wb-scope") == ["sum: 8.85 M"] * 2


def test_before_and_after_share_one_scale():
    history = wb.optimize(parse("g (float x) => (float y) { a = Identity(x)  y = Relu(a) }"))
    svg = wb.draw(history, color_by={"a": 10, "y": 1}).svg
    _, before, after = (group.get("style") for group in groups(svg, "wb-op"))
    assert before == after


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color_by": {"nn1": 1}}, "no node is named 'nn1'.*Did you mean 'n1'"),
        ({"color_by": {"n1": "3"}}, "gives 'n1' '3', which is not a number"),
        ({"color_by": {"n1": np.ones(2)}}, "not a number"),
        ({"color_by": {1: 1}}, "nodes, values or their names"),
        ({"color_by": [1]}, "or a mapping"),
        ({"color_by": {"n1": 1}, "combine": "mean"}, "'sum' or 'max'"),
    ],
)
def test_wrong_numbers_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.draw(chain(3), **options)
