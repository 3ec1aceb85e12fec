"""First NaN, and the values in bodies and functions."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse
from workbench._widget.state.session import Session
from workbench.engine.ir.graph import all_values

ROOT = "g (float[1,100] x) => (y) { [root] y = Sqrt(x) }"


def ones_but(index, entry, shape=(1, 100)):
    array = np.ones(shape, "float32")
    array[index] = entry
    return array


def first_nan(text, **feeds):
    session = Session(parse(text))
    session.run.give(feeds)
    session.run.go_to_first_nan()
    return session


def operands(session):
    return [(e.value.name, e.at) for e in session.run.bad_entry.operands]


def test_it_goes_to_the_entry_and_gives_the_inputs_there():
    text = "g (float[1,100] x, float[3,1] d) => (y) { y = Div(x, d) }"
    session = first_nan(text, x=ones_but((0, 50), 0), d=ones_but(2, 0, (3, 1)))
    assert "Div" in session.workspace.message.text and "[2, 50]" in session.workspace.message.text
    assert session.run.slices[3, 100].entry == (2, 50)
    assert operands(session) == [("x", (0, 50)), ("d", (2, 0))]


def test_it_gives_an_operands_infinity_from_elsewhere_in_the_row():
    session = first_nan("g (float[1,100] x) => (y) { y = Softmax(x) }", x=ones_but((0, 7), np.inf))
    assert ("x", (0, 7)) in operands(session)


def test_it_goes_to_the_output_that_holds_it():
    text = """g (float[2] x) => (a, b) { a, b = local.Both(x) }
        <domain: "local", opset_import: ["": 18]> Both (x) => (a, b) { a = Neg(x)  b = Sqrt(x) }"""
    header = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    entry = first_nan(header + text, x=[4, -1]).run.bad_entry.entry
    assert (entry.value.name, entry.at) == ("b", (1,))


@pytest.mark.parametrize(
    "text",
    [
        ROOT,
        "g (float[1,100] x) => (y) { y = IsNaN(x) }",
        """g (float[1,100] x) => (y) { y = Scan(x)<num_scan_inputs = 1,
            body = each (float[100] row) => (float[100] z) { z = Neg(row) }> }""",
    ],
)
def test_it_says_so_if_a_feed_already_held_it(text):
    session = first_nan(text, x=ones_but((0, 50), np.nan))
    assert "already in the input 'x', at [0, 50]" in session.workspace.message.text
    assert session.view.selection.name == "x"


def test_it_says_so_if_a_weight_already_held_it():
    b = wb.Builder()
    session = Session(b.build(b.input("x", [2]) + b.weight([1, np.nan], "w")))
    session.run.go_to_first_nan()
    assert "already in the weight 'w', at [1]" in session.workspace.message.text


def test_a_feeds_nan_that_is_dealt_with_is_not_blamed():
    text = """g (float[2] x) => (y) <float zero = {0}> {
        bad = IsNaN(x)  clean = Where(bad, zero, x)  [root] y = Sqrt(clean) }"""
    assert first_nan(text, x=[np.nan, -1]).view.selection.name == "root"


@pytest.mark.parametrize("in_place", [False, True])
def test_it_runs_again_once_the_variable_has_changed(in_place):
    variables = {"data": ones_but((0, 50), -1)}
    session = Session(parse(ROOT), variables)
    session.run.type_in("x", "data")
    session.run.go_to_first_nan()
    trace = session.run.trace
    session.run.go_to_first_nan()
    assert session.run.trace is trace
    if in_place:
        variables["data"][0, 50] = 1
    else:
        variables["data"] = ones_but(0, 1)
    session.run.go_to_first_nan()
    assert "No value holds a NaN" in session.workspace.message.text


def held(session, name, graph=None):
    values = all_values(graph or session.workspace.graph)
    return session.values.of(next(value for value in values if value.name == name))


def test_a_loops_carried_and_sliced_values_are_shown_for_each_iteration():
    session = Session(
        parse("""g (float s, float[3] xs) => (float y) { y = Scan(s, xs)<num_scan_inputs = 1,
            body = each (float total, float x) => (float next) { next = Add(total, x) }> }""")
    )
    assert "Press Run" in held(session, "total").missing
    session.run.give({"s": 10, "xs": [1, 2, 3]})
    seen = []
    for _ in range(3):
        session.run.step()
        seen.append([held(session, name).contents.item() for name in ("total", "x")])
    assert seen == [[10, 1], [11, 2], [13, 3]]


def test_a_branch_that_did_not_run_says_so():
    session = Session(
        parse("""g (bool c, float x) => (float y) { z = Relu(x)  y = If(c)<
            then_branch = yes () => (float a) { a = Neg(z) },
            else_branch = no () => (float b) { b = Abs(z) }> }""")
    )
    session.run.give({"c": True, "x": 2})
    session.run.step()
    assert "not reached" in held(session, "a").missing
    session.run.run_all()
    assert held(session, "a").contents == -2
    assert "branch did not run" in held(session, "b").missing


def test_the_values_in_a_function_are_those_of_the_call_that_was_entered():
    header = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    graph = parse(f"""{header} g (float x) => (y) {{ m = local.Outer(x)  y = local.Outer(m) }}
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer (a) => (c) {{ twice = Add(a, a)  c = local.Inner(twice) }}
        <domain: "local", opset_import: ["": 18]>
        Inner (p) => (r) {{ square = Mul(p, p)  r = Neg(square) }}""")
    session = Session(graph)
    view = session.view
    session.run.give({"x": 1})
    session.run.run_all()
    view.open(graph.nodes[1])
    assert held(session, "twice", view.graphs[0]).contents == -8
    view.open(view.graphs[0].nodes[1])
    assert held(session, "square", view.graphs[0]).contents == 64
