"""Opening a repeat, and choosing which of its blocks it shows."""

from tests.renderers.networks import conv_stages, decoder, exported
from tests.workbench.widget.driving import card
from workbench._widget.state.session import Session


def scene(session):
    return session.view.panes()[-1].scene


def picked(session):
    return [box.picker.label for box in scene(session).boxes.values() if box.picker]


def turn(session, step):
    (box,) = (box for box in scene(session).boxes.values() if box.picker)
    session.view.turn_picker(session.view.panes()[-1].key, box.id, step)


def double_click(session, title):
    session.view.open(session.view.find(*card(session, title)))


def nodes_shown(session):
    return [card.node.name for card in scene(session).cards.values() if card.node]


def test_the_picker_goes_round_and_keeps_open_what_was_open():
    session = Session(decoder())
    double_click(session, "mlp")
    assert "layers.0/mlp/Relu" in nodes_shown(session)
    turn(session, -1)
    assert picked(session) == ["layers.7"]
    assert [name for name in nodes_shown(session) if "Relu" in name] == ["layers.7/mlp/Relu"]
    turn(session, 1)
    double_click(session, "layers.1 … layers.7")
    assert picked(session) == ["layers.1"]
    session.view.fold_all()
    assert (picked(session), session.view.settings.is_refolded) == (["layers.0"], False)


def test_a_search_goes_to_its_block_and_the_picker_goes_on_from_there():
    session = Session(decoder())
    session.view.search("layers.5/attention/Softmax")
    session.view.next_match()
    assert picked(session) == ["layers.5"]
    assert "layers.5/attention/Softmax" in nodes_shown(session)
    turn(session, 1)
    assert picked(session) == ["layers.6"]


def test_a_folded_repeat_opens_to_one_block_and_folds_again():
    session = Session(exported(conv_stages(), names=False))
    first = [card.title for card in scene(session).cards.values()]
    double_click(session, "3 × Conv, Gelu, residual")
    ops = [card.node.op for card in scene(session).cards.values() if card.node and card.box]
    assert ops.count("Erf") == 1
    assert "2 more" in [card.title for card in scene(session).cards.values()]
    session.view.open(session.view.selection)
    assert [card.title for card in scene(session).cards.values()] == first
