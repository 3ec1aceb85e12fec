import re

from workbench._widget.panels.controls import Controls, FieldList
from workbench._widget.state.fields import Field


def test_a_name_in_a_label_starts_no_formula():
    controls = Controls(lambda action: None)
    form = FieldList(controls, lambda key, value: None, lambda: None)
    form.show("inputs", [Field("x", r"$a$ \(b\) \begin{c}", "")])
    label = form.widget.children[0].description
    assert not re.search(r"\$|\\[(\[a-z]", label)
    assert "begin{c}" in label
    controls.close()
