import workbench as wb
from workbench._widget.state.session import Session


def test_the_lists_wait_for_a_click_or_a_timeline():
    session = Session(wb.examples.conv_net().to_onnx())
    layout = session.layout
    assert (layout.is_roomy, layout.shows_lists) == (True, False)
    session.passes.apply_all()
    assert (layout.is_roomy, layout.shows_lists) == (False, True)
    session.workspace.undo()
    assert (layout.is_roomy, layout.shows_lists) == (True, False)
    layout.toggle_lists()
    assert (layout.is_roomy, layout.shows_lists) == (True, True)
