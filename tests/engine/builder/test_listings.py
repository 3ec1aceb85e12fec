"""The lists that a builder hands out, beside what a plain list does."""

import copy

import pytest

import workbench as wb

CHANGES = [
    "items.pop()",
    "items.pop(0)",
    "items.append(z)",
    "items.extend([z])",
    "items.insert(0, z)",
    "items.remove(y)",
    "items.clear()",
    "items.reverse()",
    "items.sort(key=str, reverse=True)",
    "del items[0]",
    "items[1] = z",
    "items[:] = [z, x]",
    "items[0], items[1] = items[1], items[0]",
    "items += (z,)",
    "items *= 0",
]


def marked(body=False):
    """The shapes do not broadcast, so `==` on two of the values would be refused."""
    b = wb.Builder().subgraph() if body else wb.Builder()
    values = {n: b.Neg(b.input(f"in_{n}", [size]), name=n) for size, n in enumerate("xyz", 2)}
    b.output(values["x"], values["y"])
    return b, values


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("body", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_the_outputs_change_as_a_list_does(change, body):
    b, values = marked(body)
    plain = {"items": ["x", "y"], "x": "x", "y": "y", "z": "z"}
    exec(change, plain)
    exec(change.replace("items", "b.outputs"), {"b": b, **values})
    assert names(b.outputs) == plain["items"]
    assert [node.op for node in b.nodes] == ["Neg"] * 3


@pytest.mark.parametrize("what", ["inputs", "weights", "values"])
def test_the_other_lists_are_copies_that_warn_of_it(what):
    b, values = marked()
    b.weight(1.0)
    own, before = getattr(b, what), names(getattr(b, what))
    with pytest.warns(UserWarning, match=rf"b\.delete\(.*list\(b\.{what}\)"):
        own.append(values["z"])
    assert (names(own), names(getattr(b, what))) == ([*before, "z"], before)


def test_a_list_that_is_changed_and_assigned_back_is_one_step():
    b, values = marked()
    outputs = b.outputs
    assert outputs.pop() is values["y"]
    b.outputs = outputs
    assert names(outputs) == names(b.build().outputs) == ["x"]
    b.undo()
    assert names(b.outputs) == ["x", "y"]


def test_a_refused_change_leaves_the_list_and_the_builder_alone():
    b, _ = marked()
    outputs = b.outputs
    with pytest.raises(wb.WorkbenchError, match="absent"):
        outputs.append("absent")
    assert names(outputs) == names(b.outputs) == ["x", "y"]


def test_an_old_list_can_be_assigned_but_does_not_overwrite_newer_outputs_unasked():
    b, values = marked()
    old = b.outputs
    b.output(values["z"])
    with pytest.warns(UserWarning, match="have changed since"):
        old.pop()
    assert len(b.outputs) == 3
    b.outputs = old
    assert names(b.outputs) == ["x"]


def test_they_are_still_lists_and_their_copies_are_free():
    b, values = marked()
    x, y, z = values.values()
    assert isinstance(b.outputs, list) and isinstance(b.nodes, tuple)
    assert b.outputs == [x, y] and b.outputs + [z] == b.values  # noqa: RUF005
    assert b.values.count(z) == 1
    for listed in (b.outputs, b.inputs):
        longer = listed
        longer += [z]
        for own in (list(listed), listed[:], listed.copy(), copy.copy(listed), longer):
            own.clear()
    assert (len(b.outputs), len(b.inputs)) == (2, 3)
