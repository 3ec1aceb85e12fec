"""A graph against numpy's own arithmetic, as a function and as recorded arrays."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse
from workbench._command.main import main

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(3, 8)).astype("f"), RNG.normal(size=(8, 8)).astype("f")


def graph():
    b = wb.Builder(opset=18)
    h = b.MatMul(b.input("x", ["N", 8]), b.weight(W), name="layer/product")
    return b.build({"y": b.Exp(b.Neg(b.Tanh(h, name="bent"), name="minus"))})


def values(x=X, bend=np.tanh, dtype="f"):
    names = [node.output.name for node in graph().nodes]
    product = (x @ W).astype(dtype)
    return dict(
        zip(names, (product, bend(product), -bend(product), np.exp(-bend(product))), strict=True)
    )


def right(x):
    return np.exp(-np.tanh(np.float64(x) @ W))


@pytest.mark.parametrize(
    "function",
    [
        right,
        lambda array: [right(array)],
        lambda feeds: {"y": right(feeds["x"])},
        lambda **feeds: right(feeds["x"]),
        lambda x: values(x),
    ],
)
@pytest.mark.parametrize("inputs", [None, {"x": X}])
def test_a_function_is_called_as_it_expects(function, inputs):
    assert wb.compare(function, graph(), inputs).status == "same"


def test_a_function_gets_other_sizes_and_magnitudes():
    for function in (lambda x: right(x.clip(-20, 20)), lambda x: right(x)[:40]):
        verdict = wb.compare(function, graph(), {"x": X})
        assert verdict.status == "differs" and "On your inputs the outputs agree" in str(verdict)
        x = verdict.inputs["x"]
        assert function(x).shape != right(x).shape or not np.allclose(function(x), right(x))


def test_a_function_with_inner_values_names_the_node():
    assert wb.compare(lambda x: values(x, np.arctan), graph()).node.name == "bent"


def test_a_function_may_change_its_argument():
    def destructive(x):
        y = right(x)
        x[...] = 0
        return y

    assert wb.compare(destructive, graph(), {"x": (x := X.copy())}) and np.array_equal(x, X)


def test_labels_sequences_and_an_output_that_nothing_stands_for():
    two = parse("g (float[N,8] x) => (l, y) { l = ArgMax<axis=1, keepdims=0>(x) y = Neg(x) }")
    assert wb.compare(lambda x: (x.argmax(1).astype("i"), -x), two).status == "same"
    assert wb.compare(lambda x: (x.argmin(1), -x), two).status == "differs"
    assert "'l'" in wb.compare(lambda x: -x, two).caution
    listed = parse("g (float[2] x) => (s) { s = SequenceConstruct(x, x) }")
    assert wb.compare(lambda x: [x, x], listed) and not wb.compare(lambda x: [x, -x], listed)


def test_a_recording_names_the_first_value_that_differs(tmp_path):
    assert wb.compare(values(), graph(), {"x": X}).status == "same"
    np.savez(tmp_path / "run.npz", x=X, spare=X, **values(bend=np.arctan))
    verdict = wb.compare(tmp_path / "run.npz", graph())
    assert (verdict.status, verdict.node.name) == ("differs", "bent") and "'spare'" in str(verdict)
    errors = {node.name: error for node, error in verdict.errors}
    assert errors["layer/product"] < 1e-6 < 0.01 < errors["bent"]


def test_a_sparse_recording_says_what_it_skips():
    verdict = wb.compare({"y": values(bend=np.arctan)["y"]}, graph(), {"x": X})
    assert verdict.node.op_type == "Exp" and "3 unrecorded nodes" in str(verdict)


def test_a_device_may_flatten_and_round():
    flat = {name: x.ravel() for name, x in values(dtype="e").items()}
    assert wb.compare(flat, graph(), {"x": X}, tolerance=0.01).status == "same"
    wrong = values(bend=np.arctan, dtype="e")
    assert wb.compare(wrong, graph(), {"x": X}, tolerance=0.01).node.name == "bent"
    assert wb.compare({"y": values()["y"].T}, graph(), {"x": X}).status == "differs"


@pytest.mark.parametrize(
    ("reference", "inputs", "words"),
    [
        (values(), None, "needs its inputs: give 'x'"),
        ({"Y": X}, {"x": X}, "Did you mean 'y'"),
        ({"y": None}, {"x": X}, "not an array"),
        ({"x": X, **values()}, {"x": -X}, "not the one in `inputs`"),
        (values(), [{"x": X}, {"x": X}], "one set"),
        ("missing.npz", None, "Cannot read arrays from 'missing.npz'"),
        (lambda x: 1 / 0, {"x": X}, "On your inputs, the function fails with ZeroDivisionError"),
        (lambda a, b: a, {"x": X}, "do not fit the parameters"),
        (lambda x: None, {"x": X}, "returns no array"),
    ],
)
def test_bad_input_names_its_cause(reference, inputs, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.compare(reference, graph(), inputs)


def test_the_command_takes_a_recording_and_a_function(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    parse("g (float[N] x) => (float[N] y) { h = Abs(x) y = Neg(h) }").save("model.onnx")
    np.savez("run.npz", x=X[0], h=X[0], y=-X[0])
    (tmp_path / "mine.py").write_text("print('hello')\ndef reference(x):\n    return -abs(x)\n")
    assert main(["compare", "run.npz", "model.onnx", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["node"]["op"] == "Abs"
    assert main(["compare", "mine.py:reference", "model.onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["status"] == "same"
    for word, hint in (("mine.py:referenc", "'reference'"), ("mine.py", "mine.py:model")):
        assert main(["compare", word, "model.onnx"]) == 2
        assert hint in capsys.readouterr().err
