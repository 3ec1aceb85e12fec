"""Small models that ask for much. The limits are made smaller here, so that the tests are quick."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse, with_peak
from workbench.engine.executor import allowance

MEMORY = 64 << 20


def ints(*entries):
    return f"Constant<value_ints = {list(entries)}>()"


def repeated(line, times):
    return " ".join(line.format(k, k + 1) for k in range(times))


def looped(trips, turn, outputs="w"):
    results = ", ".join(f"float[A] {name}" for name in outputs.split())
    return (
        f"n = Constant<value_int = {trips}>() big{'_, big' * (' ' in outputs)} = Loop(n, , x)"
        f"<body = b (int64 i, bool c, float[A] v) => (bool d, {results}) "
        f"{{ d = Identity(c) {turn} }}>"
    )


IMAGE = f"i = {ints(1, 1, 2, 2)} image = Reshape(x, i)"
GREEDY = {  # each makes `big` from `x`
    "expand": f"s = {ints(100000, 100000, 4)} big = Expand(x, s)",
    "tile": f"s = {ints(10**10)} big = Tile(x, s)",
    "pad": f"s = {ints(0, 10**10)} big = Pad(x, s)",
    "resize": f"s = {ints(10**10)} big = Resize(x, , , s)",
    "filled": f"s = {ints(10**5, 10**5, 4)} c = ConstantOfShape(s) big = Add(c, x)",
    "random": "r = RandomNormal<shape = [100000, 100000, 4]>() big = Add(r, x)",
    "broadcast": f"s = {ints(50000)} row = Tile(x, s) k = {ints(1)} column = Unsqueeze(row, k) "
    "big = Add(row, column)",
    "doubling": "v0 = Neg(x) "
    + repeated("v{1} = Concat<axis = 0>(v{0}, v{0})", 40)
    + " big = Neg(v40)",
    "products": f"s = {ints(1000, 250)} r = {ints(1, 4)} m = Reshape(x, r) v0 = Tile(m, s) "
    + repeated("v{1} = MatMul(v{0}, v{0})", 300)
    + " big = Neg(v300)",
    "padded pool": f"{IMAGE} big = MaxPool<kernel_shape = [90000, 90000], "
    "pads = [89999, 89999, 89999, 89999], strides = [90000, 90000]>(image)",
    "spreading": f"{IMAGE} big = ConvTranspose<strides = [90000, 90000]>(image, image)",
    "doubling loop": looped(60, "w = Concat<axis = 0>(v, v)"),
    "nested loops": looped(
        5000,
        "w = Loop(n, , v)<body = e (int64 j, bool f, float[A] u) => (bool h, float[A] t) "
        "{ h = Identity(f) t = Sin(u) }>",
    ),
    "gathering loop": looped(5000, f"w = Sin(v) s = {ints(100000)} row = Tile(w, s)", "w row"),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(allowance, "_LEAST_MEMORY", MEMORY)
    monkeypatch.setattr(allowance, "_LEAST_WORK", 0.05)


def summing(body, constant=False):
    source = "x = Constant<value_floats = [1., 2., 3., 4.]>()" if constant else "x = Identity(a)"
    tail = "total = ReduceSum<keepdims = 0>(big) y = Add(a, total)"
    return parse(f"g (float[4] a) => (float[4] y) {{ {source} {body} {tail} }}")


@pytest.mark.parametrize("constant", [False, True], ids=["checked", "folded"])
@pytest.mark.parametrize("name", GREEDY)
def test_what_asks_for_too_much_is_left_and_unchecked(name, constant):
    graph = summing(GREEDY[name], constant)
    assert not graph.problems
    history, peak = with_peak(lambda: wb.optimize(graph))
    assert (history.verdict.status, peak < 2 * MEMORY) == ("unchecked", True)
    assert "too costly" in str(history.verdict)
    assert "ReduceSum" in history.graph.ops


@pytest.mark.parametrize("backends", [("numpy", "onnxruntime"), ("onnxruntime", "onnxruntime")])
def test_onnxruntime_is_held_to_the_limits_too(backends):
    pytest.importorskip("onnxruntime")
    graph = summing(GREEDY["tile"])
    verdict = wb.compare(graph, summing(GREEDY["tile"]), backends=backends)
    assert (verdict.status, "too costly" in str(verdict)) == ("unchecked", True)


def test_a_new_graph_that_alone_costs_too_much_is_neither_same_nor_different():
    assert wb.compare(summing("big = Neg(x)"), summing(GREEDY["tile"])).status == "unchecked"


def test_a_dead_node_costs_nothing():
    graph = summing(f"s = {ints(10**10)} dead = Tile(x, s) big = Neg(x)")
    assert wb.optimize(graph).verdict.status == "same"


def test_inputs_that_are_too_large_are_not_drawn():
    graph = parse("g (float[99999, 99999] x) => (float[A, B] y) { i = Identity(x) y = Neg(i) }")
    history, peak = with_peak(lambda: wb.optimize(graph))
    assert (history.verdict.status, peak < MEMORY) == ("unchecked", True)


def test_a_run_that_the_user_asks_for_has_no_such_limit():
    graph = summing(f"s = {ints(MEMORY // 8)} big = Tile(x, s)")
    assert graph.run({"a": np.zeros(4, "f")})["y"].tolist() == [0] * 4
    assert wb.optimize(graph).verdict.status == "unchecked"
