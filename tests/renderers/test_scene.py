"""Folding, search, and the maps between records and cards."""

import gc
import random
import weakref
from functools import partial

import pytest
from onnx import helper

import workbench as wb
from tests.judge import parse
from tests.renderers.scenes import branches, chain, graph_of, groups, layers, texts, titles
from workbench.engine.ir.graph import all_nodes
from workbench.engine.ir.scopes import scope_of
from workbench.renderers.groups import Group, Repeat
from workbench.renderers.labels import type_label
from workbench.renderers.navigation import search
from workbench.renderers.outline import outline_of
from workbench.renderers.scene import build_scene
from workbench.renderers.svg import scene_svg
from workbench.renderers.view import View


def folded(scene):
    return [card.scope for card in scene.cards.values() if card.kind == "scope"]


def test_a_scope_opens_in_place_and_folds_again():
    graph = chain(300, lambda i: f"{'abc'[i // 100]}/{'xy'[i // 50 % 2]}/n{i}")
    first = build_scene(graph)
    assert folded(first) == ["a/x", "a/y", "b/x", "b/y", "c/x", "c/y"]
    fewer = build_scene(graph, first.view.folding("b"))
    assert folded(fewer) == ["a/x", "a/y", "b", "c/x", "c/y"]
    assert folded(build_scene(graph, fewer.view.opening("b"))) == folded(first)


def test_open_and_fold_take_patterns():
    assert len(titles(wb.draw(layers(), open="/net/layer.2/first").svg)) == 25
    assert titles(wb.draw(layers(2), fold="net/*/first").svg, "wb-scope") == ["first", "first"]
    assert titles(wb.draw(layers(2), fold=True).svg, "wb-scope") == ["net"]
    assert len(titles(wb.draw(layers(5, 42), open=True).svg)) == 210


def test_a_run_opens_by_its_key_or_by_any_numbers_of_ops():
    graph, key = chain(300), ""
    while not titles(svg := wb.draw(graph, open=key or None).svg):
        key = groups(svg, "wb-scope")[0][0].text
    first, last = map(int, key[1:].split("-"))
    assert shown_nodes(svg) == [f"n{i}" for i in range(first - 1, last)]
    assert {f"n{i}" for i in range(40, 80)} <= {*shown_nodes(wb.draw(graph, open="#41-80").svg)}
    assert "n139" in shown_nodes(wb.draw(layers(), open="net/layer.2/#40-45").svg)
    with pytest.raises(wb.WorkbenchError, match="no scope '#41-800'"):
        wb.draw(graph, open="#41-800")


def shown_nodes(svg):
    return [texts(group)[1] for group in groups(svg, "wb-op")]


def test_revealed_scopes_stay_open_when_another_is_folded():
    graph = layers()
    one, other = graph.nodes[10], graph.nodes[210]
    scene = build_scene(graph, View(reveal=(one.id, other.id), fold=frozenset({"net"})))
    scene = build_scene(graph, scene.view.folding("net/layer.0"))
    assert scene.cards[scene.card_of(other)].node is other
    assert scene.cards[scene.card_of(one)].scope == "net/layer.0"


def tangle(seed, size):
    """Random edges, with scopes that interrupt each other and some nodes in none."""
    rng = random.Random(seed)

    def node(i):
        scope = "/".join(f"s{rng.randrange(3)}" for _ in range(rng.randrange(4)))
        inputs = [f"v{max(0, i - int(rng.expovariate(0.2)))}" for _ in range(2)]
        return helper.make_node("Add", inputs, [f"v{i + 1}"], f"{scope}/n{i}".lstrip("/"))

    return graph_of([node(i) for i in range(size)], ["v0"], [f"v{size}"])


@pytest.mark.parametrize("seed", range(4))
def test_every_node_is_on_one_card_and_edges_run_forward(seed):
    graph = tangle(seed, (60, 300, 700, 1500)[seed])
    shown = graph.nodes[50]
    scene = build_scene(graph, View(reveal=(shown.id,)))
    held = [node for card in scene.cards.values() for node in card.nodes]
    assert sorted(node.id for node in held) == sorted(node.id for node in graph.nodes)
    assert all(node in scene.cards[scene.card_of(node)].nodes for node in graph.nodes)
    assert scene.cards[scene.card_of(shown)].node is shown
    order = {id_: i for i, (id_, card) in enumerate(scene.cards.items()) if card.kind != "stub"}
    whole = [e for e in scene.edges.values() if e.source in order and e.target in order]
    assert all(order[edge.source] < order[edge.target] for edge in whole)
    assert all(scene.card_of(edge.value) == edge.source for edge in whole)
    drawn = {group.get("data-id") for group in groups(scene_svg(scene), "node")}
    assert drawn == set(order)


@pytest.mark.parametrize("name", [lambda i: "", lambda i: f"s{i // 2}/n{i}"])
def test_no_group_has_many_members(name):
    graph = chain(6000, name)
    waiting = [outline_of(graph).summary]
    while waiting:
        members = (group := waiting.pop()).members
        assert len(members) <= 3 or isinstance(group, Repeat)
        waiting += [member for member in members if isinstance(member, Group)]


def test_interleaved_scopes_stay_whole_if_they_can():
    nodes = [
        helper.make_node("Relu", [f"{s}{i}"], [f"{s}{i + 1}"], f"{s}/n{i}")
        for i in range(150)
        for s in "ab"
    ]
    assert folded(build_scene(graph_of(nodes, ["a0", "b0"], ["a150", "b150"]))) == ["a", "b"]


def test_a_node_that_a_tool_inserted_joins_the_scope_around_it():
    graph = chain(300, lambda i: "" if i % 50 == 20 else f"/layer.{i // 50}/n{i}")
    (repeat,) = outline_of(graph).summary.members
    assert [block.nodes for block in repeat.blocks] == [
        list(graph.nodes[start : start + 50]) for start in range(0, 300, 50)
    ]


def test_ops_that_prepare_weights_fold_with_their_readers():
    nodes = [helper.make_node("Neg", ["w"], [f"w{i}"]) for i in range(150)]
    nodes += [helper.make_node("Add", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(150)]
    weight = helper.make_tensor("w", 1, [2], [1, 2])
    scene = build_scene(graph_of(nodes, ["v0"], ["v150"], [weight]))
    assert len(scene.edges) == len(scene.cards) - 1  # one column


@pytest.mark.parametrize(
    ("name", "metadata", "scope"),
    [
        ("/a/b.0/Add_1", {}, ("a", "b.0")),
        ("block/Conv/2", {}, ("block",)),
        ("Relu/1", {}, ()),
        ("node_1", {}, None),
        ("node_1", {"namespace": ": Net/m: Big/m.h.0: Block/add: aten.add"}, ("m", "h.0")),
        ("node_1", {"pkg.torch.onnx.name_scopes": "['', 'm', 'm.h.0', 'add']"}, ("m", "h.0")),
    ],
)
def test_scopes_come_from_names_or_metadata(name, metadata, scope):
    node = helper.make_node("Relu", ["x"], ["y"], name)
    helper.set_metadata_props(node, metadata)
    assert scope_of(graph_of([node], ["x"], ["y"]).nodes[0]) == scope


def test_nodes_in_bodies_and_constants_have_cards():
    graph = branches()
    inner = list(all_nodes(graph))[3]
    scene = build_scene(graph)
    assert scene.cards[scene.card_of(inner)].node is inner
    assert scene.card_of(graph.nodes[0].output) == scene.card_of(graph.nodes[0])
    scene = build_scene(graph, View(fold=frozenset({"choose/else_branch"})))
    assert scene.cards[scene.card_of(inner)].scope == "choose/else_branch"
    graph = parse("g (float x) => (float y) { c = Constant<value_float = 2.0>()  y = Mul(x, c) }")
    scene = build_scene(graph)
    assert scene.card_of(graph.nodes[0]) == scene.card_of(graph.nodes[1]) is not None


def test_a_large_body_starts_folded_and_opens_by_name():
    steps = "  ".join(f"v{i + 1} = Relu(v{i})" for i in range(120))
    body = f"() => (float[2] v120) {{ {steps} }}"
    graph = parse(f"""g (float[2] v0, bool c) => (float[2] y) {{
        y = If(c) <then_branch = a {body}, else_branch = b {body}> }}""")
    assert titles(wb.draw(graph).svg) == ["If"]
    assert len(titles(wb.draw(graph, open="y/else_branch").svg)) == 121


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("RELU", ["act", "relu_like"]),
        ("like", ["relu_like"]),
        ("3x2", ["relu_like"]),
        ("[2, 3]", ["x", "act"]),
        ("6 × 1", ["w"]),
        ("‹2 × 3›", ["x", "act"]),
        ("float32[3,2]", ["relu_like"]),
        ("int64[3,2]", []),
        ("nothing", []),
        (" ", []),
    ],
)
def test_search_by_name_op_or_shape(text, found):
    graph = parse("""g (float[2,3] x) => (float[3,2] y) <float[6,1] w = {1,2,3,4,5,6}> {
        [act] a = Relu(x)  [relu_like] y = Transpose(a) }""")
    assert [match.name for match in search(graph, text)] == found


@pytest.mark.parametrize("write", [str, type_label, partial(type_label, gap="")])
def test_search_finds_a_type_as_it_is_shown(write):
    graph = parse("""g (int64[batch_size,a_very_long_name_for_a_length] a, float[N,M] b,
        float[4] c, int64 d, float16[N,3,?] e) => (float[4] c) {}""")
    for value in graph.inputs:
        assert search(graph, write(value.type))[0] is value
    assert search(graph, "N x M") == [graph.inputs[1]]


def test_drawing_does_not_keep_a_graph_alive():
    graph = branches()
    assert wb.draw(graph).svg
    alive = weakref.ref(graph)
    del graph
    gc.collect()
    assert alive() is None
