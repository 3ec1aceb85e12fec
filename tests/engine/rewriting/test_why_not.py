import numpy as np
import pytest

import workbench as wb
from workbench.engine.explain import why_not


def scaled_scores():
    """Attention scores whose query is split into heads by a computed Reshape, as exporters do."""
    b = wb.Builder()
    x, key = b.input("x", ["N", 6]), b.input("key", ["N", 3, 2])
    query = x @ b.weight(np.ones((6, 6), "float32"), "w")
    heads = b.Reshape(query, [b.Gather(b.Shape(query), [0]), 2, 3], name="split")
    return b.build(b.Div(heads @ key, 3.0, name="scale"))


def reasons(graph, among=wb.passes):
    return {miss.name: miss.reason for miss in why_not(graph, graph.nodes[-1], among)}


def test_the_real_obstacle_comes_first_and_goes_once_the_pass_applies():
    graph = scaled_scores()
    name, reason = next(iter(reasons(graph).items()))
    assert name == "fuse_linear_scale" and "Reshape 'split', whose shape is computed" in reason
    assert [miss.reason for miss in wb.explain(graph, name)] == [reason]

    graph = wb.optimize(graph, ["remove_symbolic_reshape"]).graph
    assert "Div" not in wb.optimize(graph, [name]).graph.ops
    assert name not in reasons(graph)


def test_another_reader_of_the_product_is_named():
    b = wb.Builder()
    product = b.input("x", [2, 6]) @ b.weight(np.ones((6, 6), "float32"), "w")
    other = b.Relu(product, name="other")
    graph = b.build(other, b.Transpose(product) * 2.0)
    assert "also read by Relu 'other'" in reasons(graph)["fuse_linear_scale"]


@pytest.mark.parametrize(
    ("replace", "error"),
    [(lambda b, x: 1 / 0, "ZeroDivisionError"), (lambda b, x: None, "returned nothing")],
)
def test_a_users_rule_that_fails_gives_its_error(replace, error):
    @wb.rule(lambda op, x, y: x / y)
    def mine(b, x):
        return replace(b, x)

    assert error in reasons(scaled_scores(), [*wb.passes, mine])["mine"]


def test_a_chance_likeness_is_given_only_where_there_is_nothing_else_to_say():
    b = wb.Builder()
    x, y = b.input("x", [1, 2, 3, 3]), b.input("y", [1, 2, 3, 3])
    graph = b.build(x / 3.0 + y)
    division = next(node for node in graph.nodes if node.op == "Div")
    (miss,) = why_not(graph, division, [wb.passes.fuse_elementwise_to_batchnorm])
    assert "'y' is not a constant" in miss.reason
    assert why_not(graph, division) == []
