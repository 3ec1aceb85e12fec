import pytest

import workbench as wb
from tests.browser.deep_model import deep_model
from tests.workbench.widget.driving import card, click
from workbench._widget.state.session import Session


def titles(session):
    return [card.title for card in session.view.panes()[-1].scene.cards.values()]


@pytest.fixture(scope="module")
def deep():
    return wb.load(deep_model(800))


def test_a_scope_opens_in_place_and_folds_again(deep):
    session = Session(deep)
    view, folded = session.view, titles(session)
    pane = view.panes()[0]
    session.pick(pane.key, next(c.id for c in pane.scene.cards.values() if c.scope))
    view.open(view.selection)
    assert len(titles(session)) > len(folded)
    view.open(view.selection)
    assert titles(session) == folded


def test_search_goes_from_match_to_match_and_opens_their_scopes(deep):
    session = Session(deep)
    session.view.search("softmax")
    for layer in (0, 1):
        session.view.next_match()
        assert session.view.selection.name == f"/encoder/layer.{layer}/attention/Softmax"
        assert titles(session).count("Softmax") == layer + 1


def test_a_neighbourhood_widens_and_is_left(deep):
    session = Session(deep)
    session.view.select_in_graph("/encoder/layer.7/attention/Softmax")
    session.view.show_neighbourhood(1)
    scene = session.view.panes()[0].scene
    assert [c.title for c in scene.cards.values() if c.node] == ["MatMul", "Softmax", "MatMul"]
    session.view.leave()
    assert "x" in titles(session)
    assert "Softmax" in titles(session)


def test_bodies_and_functions_can_be_entered():
    session = Session(wb.examples.rnn())
    session.view.open(session.view.find(*card(session, "Scan")))
    assert "Tanh" in titles(session)
    assert "Scan" not in titles(session)
    session.view.leave()
    assert "Scan" in titles(session)

    b = wb.Builder()
    session.workspace.open(b.build(b.Square(b.input("x", [2]))))
    session.view.open(session.workspace.graph.nodes[0])
    assert "Mul" in titles(session)


def test_a_click_on_a_picture_that_was_just_replaced_still_counts():
    session = Session(wb.examples.mlp())
    late = card(session, "Relu")
    session.view.turn()
    assert session.view.panes()[0].scene.view.direction == "right"
    session.pick(*late)
    assert session.view.selection.op_type == "Relu"


def test_the_selection_outlives_a_pass_unless_its_node_goes():
    session = Session(wb.examples.conv_net())
    click(session, "Gemm")
    session.passes.apply("fuse_conv_batchnorm")
    assert session.view.selection in session.workspace.graph.nodes
    click(session, "Sigmoid")
    session.passes.apply_all()
    assert session.view.selection is None


@pytest.mark.parametrize("as_diff", [False, True])
@pytest.mark.parametrize("wanted", ["layer.30/attention/Softmax", "layer.20/attention/MatMul"])
def test_side_by_side_both_panes_go_to_a_node_and_removed_ones_are_found(deep, as_diff, wanted):
    @wb.rule(lambda op, x: op.Softmax(x))
    def drop(b, x):
        return x

    history = wb.optimize(deep, [drop], check=False)
    session = Session(wb.diff(deep.to_onnx(), history.graph.to_onnx()) if as_diff else history)
    view = session.view
    view.side_by_side = True
    view.search(wanted)
    view.next_match()
    assert wanted in view.selection.name
    for pane in view.panes():
        shown = pane.scene.cards[view.parts_at(pane, view.selection)[0]]
        assert wanted.partition("/")[0] in shown.node.name
