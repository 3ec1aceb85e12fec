import numpy as np
import pytest

from tests.judge import parse

DRAW = "RandomNormal<shape = [4]>()"
PLAIN = f"g () => (a, b) {{ a = {DRAW}  b = {DRAW} }}"


def test_a_seed_repeats_and_nodes_differ():
    graph = parse(PLAIN)
    first = graph.run(seed=1)
    np.testing.assert_equal(graph.run(seed=1), first)
    np.testing.assert_equal(graph.run(seed=1, backend="onnxruntime"), first)
    np.testing.assert_equal(graph.run(outputs=["b"], seed=1)["b"], first["b"])
    np.testing.assert_equal(dict(graph.trace(seed=1, memory=0)), first)
    others = (first["b"], graph.run(seed=2)["a"], graph.run()["a"], graph.run()["a"])
    assert len({first["a"][0], *(other[0] for other in others)}) == 5


@pytest.mark.parametrize(
    "text",
    [
        f"g () => (a, b) {{ dead = {DRAW}  r = {DRAW}  a = Identity(r)  b = {DRAW} }}",
        f"""g () => (a, b) {{ c = Constant<value = bool {{1}}>()  a = If(c)<
            else_branch = e () => (q) {{ q = {DRAW} }}, then_branch = t () => (p) {{ p = {DRAW} }}>
            b = {DRAW} }}""",
        f"""<ir_version: 10, opset_import: ["": 18, "my": 1]>
            g () => (a, b) {{ a = my.Noise()  b = my.Noise() }}
            <domain: "my", opset_import: ["": 18]> Noise () => (r) {{ r = {DRAW} }}""",
    ],
    ids=["dead node", "known branch", "function"],
)
def test_graphs_that_an_exact_pass_relates_draw_the_same_numbers(text):
    np.testing.assert_equal(parse(text).run(seed=3), parse(PLAIN).run(seed=3))


def test_each_iteration_draws_anew():
    graph = parse(f"""g (int64 n) => (y) {{ y = Loop(n, "")<
        body = b (int64 i, bool c) => (bool d, float[4] r) {{ d = Identity(c)  r = {DRAW} }}> }}""")
    assert len(np.unique(graph.run({"n": 3}, seed=0)["y"])) == 12


def test_a_seed_attribute_wins():
    graph = parse("g () => (a) { a = RandomUniform<shape = [4], seed = 0.5>() }")
    np.testing.assert_equal(graph.run(), graph.run(seed=9))


@pytest.mark.parametrize(
    ("op", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 2.0, scale = 3.0>(x)", 2, 3),
        ("RandomUniformLike<low = 1.0, high = 4.0>(x)", 2.5, 0.75**0.5),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Multinomial<sample_size = 20000>(logits)", 0.8, 0.4),
    ],
)
def test_distributions(op, mean, deviation):
    graph = parse(f"g (float[N] x, float[1,2] logits) => (y) {{ y = {op} }}")
    y = graph.run({"x": np.full(20000, 0.2), "logits": np.log([[1, 4]])}, seed=0)["y"]
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], rtol=0.04)
