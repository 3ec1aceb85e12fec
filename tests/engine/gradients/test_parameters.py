"""Which weights `grad` and `train` take when none is named."""

import pickle

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import assert_valid, parse, run_in_onnxruntime

EXPORT = """<ir_version: 8, opset_import: ["": OPSET], producer_name: "an exporter">
net (float[1,1,2] x) => (float y) <float[2] gain = {1, 2}, float[1] bias = {0.5}, float two = {2},
    float epsilon = {0.25}, float root = {4}, float low = {-9}, float high = {9},
    float[3] scales = {1, 1, 1}, float[0] roi = {}> {
    resized = Resize(x, roi, scales)
    squares = Pow(resized, two)
    mean = ReduceMean(squares)
    padded = Add(mean, epsilon)
    length = Sqrt(padded)
    unit = Div(resized, length)
    gained = Mul(unit, gain)
    scaled = Div(gained, root)
    shifted = Add(scaled, bias)
    clipped = Clip(shifted, low, high)
    y = ReduceSum<keepdims=0>(clipped)
}"""
X = np.float32([[[3, 4]]])
UNIT = X.ravel() / np.sqrt(np.mean(X**2) + 0.25)
Y = UNIT @ [1, 2] / 4 + 2 * 0.5


def export(opset=18):
    return parse(EXPORT.replace("OPSET", str(opset)))


def differentiated(graph, loss):
    return [output.name.removesuffix(".grad") for output in wb.grad(graph, loss).outputs[1:]]


@pytest.mark.parametrize("opset", [13, 18])
def test_an_exporters_constants_get_no_gradient(opset):
    found = run_in_onnxruntime(wb.grad(export(opset), "y"), {"x": X})
    assert list(found) == ["y", "gain.grad", "bias.grad"]
    np.testing.assert_allclose(np.hstack(list(found.values())), [Y, *UNIT / 4, 2], rtol=1e-5)


def test_they_are_trained_only_when_named():
    def moved(**options):
        trained = wb.train(export(), "y", {"x": X}, rate=1, epochs=1, **options)
        before = {weight.name: weight.array for weight in export().weights}
        steps = {weight.name: before[weight.name] - weight.array for weight in trained.weights}
        return {name: step for name, step in steps.items() if step.any()}

    assert moved().keys() == {"gain", "bias"}
    assert moved(wrt="root") == {"root": pytest.approx(-(UNIT @ [1, 2]) / 4**2, rel=1e-5)}


def saved_as(extension):
    def round_trip(graph, folder):
        graph.save(folder / f"model.{extension}")
        return wb.load(folder / f"model.{extension}")

    return round_trip


def refilled(graph, folder):
    b = wb.Builder(saved_as("onnx")(graph, folder))
    b.replace(b.value("t"), 3.0)
    return b.build()


JOURNEYS = {
    "as built": lambda graph, folder: graph,
    "binary": saved_as("onnx"),
    "text": saved_as("onnxtxt"),
    "refilled": refilled,
    "pickled": lambda graph, folder: pickle.loads(pickle.dumps(graph)),
    "upgraded": lambda graph, folder: wb.optimize(graph, [], opset=24, check=False).graph,
    "trained": lambda graph, folder: wb.train(graph, "loss", {"x": X}, epochs=1),
}


@pytest.mark.parametrize("journey", JOURNEYS)
def test_a_scalar_added_to_an_export_stays_a_parameter(journey, tmp_path):
    b = wb.Builder(export())
    b.rename(temperature := b.weight(3.0, "first_name"), "t")
    graph = JOURNEYS[journey](b.build(b.Mul("y", temperature, name="loss")), tmp_path)
    assert_valid(graph)
    assert sorted(differentiated(graph, "loss")) == ["bias", "gain", "t"]


@pytest.mark.parametrize("journey", JOURNEYS)
def test_every_scalar_weight_of_a_built_graph_is_a_parameter(journey, tmp_path):
    b = wb.Builder()
    power = b.input("x", X.shape) ** b.weight(3.0, "t")
    graph = b.build(b.ReduceSum(power * 0.001, keepdims=0, name="loss"))
    assert differentiated(JOURNEYS[journey](graph, tmp_path), "loss") == ["t"]
    assert not graph.to_onnx().metadata_props


@pytest.mark.parametrize("damage", ["[", "7", '[["root"]]'])
def test_a_damaged_list_of_scalars_is_ignored(damage):
    model = export().to_onnx()
    onnx.helper.set_model_props(model, {"workbench.scalars": damage})
    assert differentiated(model, "y") == ["gain", "bias"]
