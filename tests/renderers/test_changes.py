"""Op lists and pictures of steps, histories and diffs, and what cells show."""

import base64
import random
import re
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse
from tests.renderers.scenes import BRANCHES, branches, chain, groups, texts, titles
from workbench.renderers.comparison import Comparison
from workbench.renderers.oplist import Fold, fold_rows, op_rows, oplist_html, oplist_text


def silu():
    b = wb.Builder()
    x = b.Neg(b.input("x", [4]))
    return wb.optimize(b.build(b.Tanh(x * b.Sigmoid(x))), ["fuse_activation_silu"])


def with_identities(length, places):
    graph = chain(length, op=lambda i: "Identity" if i in places else "Tanh")
    return wb.optimize(graph, ["noop_elimination"], check=False)


def summary(rows):
    return [(row.status, row.note or (row.before or row.after).op, row.depth) for row in rows]


def test_rows_are_aligned_and_a_rewired_reader_is_unchanged():
    history = silu()
    for source in (history, history.steps[0]):
        assert [row[:2] for row in summary(op_rows(Comparison.of(source)))] == [
            ("same", "Neg"),
            ("removed", "Sigmoid"),
            ("removed", "Mul"),
            ("added", "Swish"),
            ("same", "Tanh"),
        ]


def test_text_and_html_mark_rows_by_more_than_colour():
    comparison = Comparison.of(silu())
    head, *lines = oplist_text(comparison).splitlines()
    middle = head.index("after: 3 ops")
    sides = [(line[:middle].split()[:2], line[middle:].split()[:2]) for line in lines[1:3]]
    assert sides == [(["-", "Sigmoid"], ["+", "Swish"]), (["-", "Mul"], [])]
    assert re.findall("<del>(.*?)</del>", oplist_html(comparison)) == ["Sigmoid", "Mul"]


def test_bodies_are_indented():
    rows = op_rows(Comparison.of(wb.diff(branches(), parse(BRANCHES.replace("Exp", "Tanh")))))
    assert summary(rows)[1:] == [
        ("same", "If", 0),
        ("body", "then_branch", 1),
        ("same", "Sub", 1),
        ("body", "else_branch", 1),
        ("same", "Neg", 1),
        ("changed", "was Exp", 1),
    ]


def test_reordered_nodes_are_listed_once_and_unchanged():
    lines = "a = Relu(x)", "b = Neg(x)", "c = Abs(x)"
    one, other = (
        parse(f"g (float[2] x) => (float[2] y) {{ {'  '.join(order)}  y = Sum(a, b, c) }}")
        for order in (lines, lines[::-1])
    )
    rows = op_rows(Comparison.of(wb.diff(one, other)))
    assert [(row.before.op, row.after.op) for row in rows] == [(op, op) for op in one.ops]


def test_one_node_may_take_over_the_outputs_of_several():
    head = "g (float[4] x) => (float[2] a, float[2] b)"
    before = parse(f"{head} <int64[2] i = {{0, 1}}> {{ a = Gather(x, i)  b = Gather(x, i) }}")
    after = parse(f"{head} {{ a, b = Split<num_outputs = 2>(x) }}")
    rows = summary(op_rows(Comparison(before, after)))
    assert sorted(row[:2] for row in rows) == [("added", "Split"), *[("removed", "Gather")] * 2]


@pytest.mark.parametrize("seed", range(20))
def test_every_op_is_listed_once_however_they_pair(seed):
    rng = random.Random(seed)
    before, after = chain(rng.randint(8, 20)), chain(rng.randint(8, 20))
    old, new = (rng.sample(graph.nodes, seed % 8) for graph in (before, after))
    pairs = {one.id: other.id for one, other in zip(old, new, strict=True)}
    rows = op_rows(Comparison(before, after, pairs))
    assert tuple(row.before for row in rows if row.before) == before.nodes
    assert Counter(row.after for row in rows if row.after) == Counter(after.nodes)


def test_unchanged_runs_fold_and_long_lists_count_the_rest():
    rows = fold_rows(op_rows(Comparison.of(with_identities(100, {50}))))
    shown = [str(row) if isinstance(row, Fold) else row.status for row in rows]
    context = ["same", "same"]
    assert shown == ["48 unchanged ops", *context, "removed", *context, "47 unchanged ops"]
    text = oplist_text(Comparison.of(with_identities(100, range(1, 99, 2))), limit=10)
    assert text.endswith("further on: 44 removed")


def test_a_steps_picture_is_small_and_marked():
    svg = wb.draw(with_identities(4000, {2000}).steps[0]).svg
    assert titles(svg) == ["Tanh", "Identity", "Tanh", "Tanh", "Tanh"]
    assert titles(svg, "wb-removed") == ["Identity"]
    svg = wb.draw(silu().steps[0]).svg
    assert (titles(svg, "wb-removed"), titles(svg, "wb-added")) == (["Sigmoid", "Mul"], ["Swish"])
    assert all(g[-1].get("class") == "wp-sign" for g in groups(svg, "wb-removed"))


def test_a_step_that_touches_no_op_is_small_too():
    b = wb.Builder(chain(150))
    b.weight(np.ones(9, np.float32), "spare")
    step = wb.optimize(b.build(*b.outputs), ["dead_code_elimination"], check=False).steps[0]
    svg = wb.draw(step).svg
    assert (titles(svg), titles(svg, "wb-removed")) == (["Relu", "Relu"], ["spare"])


def test_a_folded_scope_counts_the_changes_in_it():
    cards = groups(wb.draw(with_identities(300, range(1, 39, 2))).svg, "wb-scope")
    counts = [text.split() for group in cards for text in texts(group) if "removed" in text]
    assert sum(int(count) for count, _ in counts) == 19


def test_a_whole_graph_step_is_paired_by_structure():
    def swap(model):
        model.graph.node[1].op_type = "Tanh"
        return model

    step = wb.optimize(chain(3), [wb.external(swap)], check=False).steps[0]
    assert titles(wb.draw(step).svg, "wb-changed") == ["Relu", "Tanh"]


def drawn_things():
    history = silu()
    graph = history.original
    return graph, wb.Builder(graph), wb.draw(graph), history.steps[0], wb.diff(graph, history.graph)


@pytest.mark.parametrize("index", range(5))
def test_a_picture_survives_an_untrusted_notebook_and_stripped_html(index):
    bundle = drawn_things()[index]._repr_mimebundle_()
    (data,) = re.findall(r'<img [^>]*src="data:image/svg\+xml;base64,([^"]*)"', bundle["text/html"])
    assert base64.b64decode(data).decode() == bundle["image/svg+xml"]
    assert "Sigmoid" in titles(bundle["image/svg+xml"])
    assert not re.search("<(style|script|svg)", bundle["text/html"])
    assert sum(map(len, bundle.values())) < 30_000


def test_a_history_shows_its_verdict_lists_and_passes():
    bundle = silu()._repr_mimebundle_()
    for form in bundle.values():
        wanted = "not a proof", "before: 4 ops", "4 → 3 ops", "Swish", "fuse_activation_silu"
        assert [text for text in wanted if text not in form] == []


def test_a_step_shows_its_reason():
    step = silu().steps[0]
    assert step.reason in step._repr_mimebundle_()["text/plain"]


def test_tables_show_as_html_and_text():
    history = silu()
    same = wb.diff(history.graph, history.graph)
    for shown in (history.verdict, history.graph.trace({"x": [1, 2, 3, 4]}), wb.passes, same):
        assert {"text/html", "text/plain"} <= set(shown._repr_mimebundle_())
