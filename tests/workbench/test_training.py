import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_valid

X = np.random.default_rng(0).standard_normal((20, 2), np.float32)
DATA = {"x": X, "y": X @ np.float32([2, -3])}


def regression():
    b = wb.Builder()
    x, y = b.input("x", ["N", 2]), b.input("y", ["N"])
    error = x @ b.weight(np.float32([0, 0]), "w") - y
    return b.build(b.ReduceMean(error**2, keepdims=0, name="loss"))


def test_steps_equal_momentum_sgd_in_numpy():
    w, speed, expected = np.zeros(2), 0, []
    for _ in range(5):
        error = X @ w - DATA["y"]
        expected.append(np.mean(error**2))
        speed = 0.8 * speed + 2 * X.T @ error / len(X)
        w = w - 0.1 * speed
    losses, graph = [], regression()
    trained = wb.train(graph, "loss", DATA, rate=0.1, momentum=0.8, epochs=5, on_step=losses.append)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    np.testing.assert_allclose(trained.weights[0].array, w, rtol=1e-4)
    assert graph.weights[0].array.tolist() == [0, 0]
    assert trained.ops == graph.ops
    assert_valid(trained)


def test_batches_reach_the_answer():
    losses = []
    trained = wb.train(regression(), "loss", DATA, batch_size=8, epochs=60, on_step=losses.append)
    assert len(losses) == 3 * 60
    np.testing.assert_allclose(trained.weights[0].array, [2, -3], atol=1e-2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 100, "epochs": 100}, r"no longer finite at step \d+"),
        ({"rate": -1}, "`rate`"),
        ({"momentum": 1}, "`momentum`"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"wrt": "x"}, "Only weights"),
    ],
)
def test_what_goes_wrong_is_said(settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.train(regression(), "loss", DATA, **settings)


def test_data_of_unequal_lengths_is_refused():
    with pytest.raises(wb.WorkbenchError, match="one number of rows"):
        wb.train(regression(), "loss", {"x": X, "y": DATA["y"][:5]}, batch_size=4)


def renamed_loss(opset=24):
    b = wb.Builder(opset=opset)
    loss = b.ReduceSum((b.input("x", ["N"]) - b.weight(0.0, "w")) ** 2, keepdims=0)
    return b.build({"loss": loss}), loss


@pytest.mark.parametrize("opset", [11, 24])
def test_the_loss_is_found_after_build_has_renamed_it(opset):
    graph, loss = renamed_loss(opset)
    assert wb.grad(graph, loss).run({"x": [3]}) == {"loss": 9, "w.grad": -6}
    trained = wb.train(graph, loss, {"x": [3]}, rate=0.5, epochs=1, wrt=np.array(["w", "w"]))
    assert trained.weights[0].array == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": [1.0]}, "dict of arrays"),
        ({"data": {"x": [[1], [1, 2]]}}, "rows differ"),
        ({"data": {"x": [1], "w": 2}}, "no input 'w'"),
        ({"wrt": []}, "nothing to differentiate"),
        ({"wrt": 3}, "no value '3'"),
        ({"seed": -1, "batch_size": 1}, "seed"),
        ({"on_step": 3}, "on_step"),
    ],
)
def test_arguments_of_the_wrong_kind_are_refused(arguments, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.train(*renamed_loss(), **{"data": {"x": [1]}, **arguments})
