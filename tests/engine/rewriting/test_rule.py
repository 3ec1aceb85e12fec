from math import sqrt

import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.fusing import graph_of, w
from tests.engine.passes.sketches import reasons
from workbench.engine.rewriting.rewrite import node_pass


def finding(pattern, **options):
    """A rule that only marks where its pattern fits."""

    @wb.rule(pattern, **options)
    def mark(b, x):
        return b.Sign(x)

    return mark


def fits(pattern, make, *shapes, **options):
    graph = graph_of(make, *(shapes or [[2, 3]]), **options)
    return "Sign" in wb.optimize(graph, [finding(pattern)], check=False).graph.ops


def test_a_rule_gets_steps_a_check_and_explanations():
    @wb.rule(lambda op, x: x * op.Sigmoid(x))
    def swish(b, x):
        """x · sigmoid(x) is Swish."""
        b.require(x.rank == 2, "it is not a matrix")
        return b.Swish(x)

    graph = graph_of(lambda b, x, y: (b.Sigmoid(x) * x, y * b.Sigmoid(y)), [2, 3], [3])
    history = wb.optimize(graph, [swish])
    assert (history.graph.ops, history.verdict.status) == (["Swish", "Sigmoid", "Mul"], "same")
    assert [(s.name, s.reason) for s in history.steps] == [("swish", "x · sigmoid(x) is Swish.")]
    assert reasons(graph, swish) == "it is not a matrix"


def test_a_wrong_rule_is_applied_and_then_blamed():
    with pytest.warns(UserWarning):
        history = wb.optimize(
            graph_of(lambda b, x: b.Relu(x), [9]), [finding(lambda op, x: op.Relu(x))]
        )
    assert (history.verdict.status, history.verdict.step.name) == ("differs", "mark")


@pytest.mark.parametrize(
    ("message", "returned"),
    [
        ("returned nothing", lambda b, x, relu: None),
        ("b.weight", lambda b, x, relu: np.zeros(3)),
        ("2 values", lambda b, x, relu: (x, x)),
        ("very value", lambda b, x, relu: relu.output),
        ("its own `b`", lambda b, x, relu: wb.Builder().input("y", [3])),
        (r"returned int32\[3\]", lambda b, x, relu: b.Cast(x, to="int32")),
        (r"returned float32\[1,3\]", lambda b, x, relu: b.Unsqueeze(x, axes=[0])),
        ("Did you mean 'Sigmoid'", lambda b, x, relu: b.Sigmiod(x)),
        ("no attribute 'alfa'", lambda b, x, relu: b.attribute(relu, "alfa")),
        ("known only when it runs", lambda b, x, relu: b.require(x > 0, "")),
    ],
)
def test_a_bad_replacement_is_stopped_and_named(message, returned):
    @wb.rule(lambda op, x: op.Relu(x, name="relu"))
    def mine(b, x, relu):
        return returned(b, x, relu)

    with pytest.raises(wb.WorkbenchError, match=f"mine was stopped.*{message}"):
        wb.optimize(graph_of(lambda b, x: b.Relu(x), [3]), [mine])


@pytest.mark.parametrize(
    ("message", "pattern"),
    [
        ("Did you mean 'Sigmoid'", lambda op, x: op.sigmoid(x)),
        ("Did you mean 'perm'", lambda op, x: op.Transpose(x, perms=[1, 0])),
        ("no element type 'flaot'", lambda op, x: op.Cast(x, to="flaot")),
        ("at most 1", lambda op, x: op.Relu(x, x)),
        ("at least 2", lambda op, x: op.MatMul(x)),
        ("result of an op", lambda op, x: x),
        ("result of an op", lambda op, x: None),
        ("is `op`, not a value", lambda x, y: x + y),
        ("cannot be read", lambda x: x * x),
        ("neither true nor false", lambda op, x: x if x > 0 else -x),
        ("not 'two'", lambda op, x: x + "two"),
        ("one variable", lambda op, x: x + op.constant(2)),
        ("both a variable and a node", lambda op, x: op.Relu(x, name="x")),
        ("must come last", lambda op, x, *rest: op.Concat(*rest, x)),
        ("asks for 'x'", lambda op, y: op.Relu(y)),
        ("is not a pattern", "Relu"),
    ],
)
def test_a_bad_pattern_is_refused_where_it_is_written(message, pattern):
    with pytest.raises(wb.WorkbenchError, match=message):
        finding(pattern)


def test_a_bad_function_is_refused_where_it_is_written():
    make = wb.rule(lambda op, x, slope: op.PRelu(x, slope))
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'slope'"):
        make(lambda b, x, slop: x)
    with pytest.raises(wb.WorkbenchError, match="must be the builder"):
        make(lambda x, slope: x)
    with pytest.raises(wb.WorkbenchError, match="needs a pattern"):
        wb.rule()
    with pytest.raises(wb.WorkbenchError, match="'exact' or 'lossy'"):
        wb.rule(lambda op, x: -x, kind="fast")


def test_the_decorator_without_a_pattern_is_explained():
    with pytest.raises(wb.WorkbenchError, match="needs a pattern"):

        @wb.rule
        def swish(b, x):
            return b.Swish(x)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda b, x: (2 * x) * (b.Exp(x) * 3), True),
        (lambda b, x: 3 * (x * (2 * b.Exp(x))), True),
        (lambda b, x: 2 * x * b.Exp(x), False),
        (lambda b, x: (2 * x) * (b.Exp(x) + 3), False),
    ],
)
def test_a_product_matches_in_any_grouping(make, expected):
    assert fits(lambda op, x: x * op.Exp(x) * 2 * 3, make) == expected


def test_only_sums_and_products_are_regrouped_and_a_name_pins_them():
    assert fits(lambda op, x: x + 1 + 2, lambda b, x: 2 + x + 1)
    assert not fits(lambda op, x: op.Add(x, 1, name="first") + 2, lambda b, x: 2 + x + 1)
    assert not fits(lambda op, x: x - 1, lambda b, x: 1 - x)


@pytest.mark.parametrize(
    ("wanted", "stored", "dtype", "expected"),
    [
        (sqrt(2), sqrt(2), "float16", True),
        (sqrt(2), 1.4142137, "float32", True),  # rounded up
        (sqrt(2), 1.414213, "float32", False),
        (sqrt(2), np.float32(sqrt(2)), "float64", False),
        (1, 1.0000001, "float32", False),
        (1, 0.99999994, "float32", False),
        (0, 1e-45, "float32", False),
        (1e-10, 0, "float16", False),
        (1e10, np.inf, "float16", False),
        (0.5, 0, "int32", False),
        (2.0, 2, "int64", True),
    ],
)
def test_a_number_matches_up_to_the_rounding_of_its_dtype(wanted, stored, dtype, expected):
    def make(b, x):
        return x + np.array(stored, dtype)

    assert fits(lambda op, x: x + wanted, make, dtype=dtype) == expected


@pytest.mark.parametrize(
    ("shape", "constant", "expected"),
    [
        ([3], (1,), True),
        ([3], (1, 1), False),
        (None, (1,), False),
        (None, (), True),
        ([3], (3,), False),
    ],
)
def test_a_number_may_not_broadcast_the_result(shape, constant, expected):
    assert fits(lambda op, x: x * 1, lambda b, x: x * np.ones(constant, "f"), shape) == expected


@pytest.mark.parametrize("opset", [11, 24])
def test_an_attribute_may_be_an_input_at_another_opset(opset):
    def make(b, x):
        return b.Squeeze(b.Unsqueeze(x, axes=[1]), axes=[1])

    assert fits(lambda op, x, a: op.Squeeze(op.Unsqueeze(x, axes=a), axes=a), make, opset=opset)
    assert not fits(
        lambda op, x: op.Squeeze(op.Unsqueeze(x, axes=[0]), axes=[1]), make, opset=opset
    )


def test_attributes_match_with_their_defaults_and_in_any_spelling():
    assert fits(lambda op, x: op.LeakyRelu(x, alpha=0.01), lambda b, x: b.LeakyRelu(x))
    assert fits(lambda op, x: op.Cast(x, to="float32"), lambda b, x: b.Cast(x, to="float32"))
    assert fits(
        lambda op, x: op.Transpose(x, perm=(0, 1)), lambda b, x: b.Transpose(x, perm=[0, 1])
    )


def test_an_input_that_the_pattern_leaves_out_is_not_ignored():
    def make(b, x):
        return b.Gemm(x, w(3, 3), w(3))

    assert not fits(lambda op, x, k: op.Gemm(x, k), make)
    assert fits(lambda op, x, k, c=None: op.Gemm(x, k, c), make)
    assert fits(lambda op, x, *rest: op.Gemm(x, *rest), make)


def test_composites_match_by_name():
    @wb.function
    def Twice(x):
        return x + x

    assert fits(lambda op, x: op.Twice(op.Square(x)), lambda b, x: Twice(b.Square(x)))
    assert fits(lambda op, x: op.any_of(Twice, "Relu")(x), lambda b, x: Twice(x))


def test_a_broadcast_of_opset_6_does_not_match():
    def make(b, x):
        return b.Add(x, w(2), broadcast=1, axis=0)

    assert not fits(lambda op, x, c: x + c, make, opset=6)


def test_the_larger_of_two_patterns_wins():
    rule = finding(lambda op, x: op.either(op.Exp(x), -op.Exp(x)))
    graph = graph_of(lambda b, x: -b.Exp(x), [3])
    assert wb.optimize(graph, [rule], check=False).graph.ops == ["Sign"]


def test_an_inner_value_may_have_other_readers_only_if_shared():
    def make(b, x):
        inner = b.Exp(x)
        return -inner, b.Relu(inner)

    graph = graph_of(make, [3])
    assert "also read by Relu" in reasons(graph, finding(lambda op, x: -op.Exp(x)))
    shared = finding(lambda op, x: -op.Exp(x), shared=True)
    assert wb.optimize(graph, [shared], check=False).graph.ops == ["Exp", "Sign", "Relu"]


def test_keyword_parameters_are_options():
    @wb.rule(lambda op, x: op.Relu(x), kind="lossy")
    def leak(b, x, *, alpha=0.1):
        return b.LeakyRelu(x, alpha=alpha)

    result = wb.optimize(graph_of(lambda b, x: b.Relu(x), [3]), [leak(alpha=0.5)], check=False)
    assert result.graph.nodes[0].attributes == {"alpha": 0.5}


def test_only_what_resembles_the_pattern_is_a_near_miss():
    def make(b, x):
        return x + 5, x + 1e-10, x + b.input("bias", [], default=np.float32(0)), (x * 2) * (x + 1)

    graph = graph_of(make, [3])
    close, overridable = wb.explain(graph, finding(lambda op, x: x + 0))
    assert "1e-10, not 0" in close.reason
    assert "callers may override" in overridable.reason
    assert not wb.explain(graph, "fuse_gelu_exact")


def test_comparisons_are_ops():
    assert fits(lambda op, x: op.Where(x == 0, 1, x), lambda b, x: b.Where(b.Equal(0, x), 1, x))


def test_a_parameter_with_a_default_is_not_a_variable():
    assert fits(lambda op, x, n=2: x**n, lambda b, x: x**2)
    assert not fits(lambda op, x, n=2: x**n, lambda b, x: x**3)


def narrowing(module, **options):
    def narrow(b, x):
        return b.Cast(x, to="float16")

    narrow.__module__ = module
    return wb.rule(lambda op, x: op.Relu(x), **options)(narrow)


@pytest.mark.parametrize("module", ["__main__", "workbench.engine.passes.activations"])
def test_its_argument_alone_says_what_a_change_of_type_does(module):
    graph = graph_of(lambda b, x: b.Relu(x), [2])
    with pytest.raises(wb.WorkbenchError, match="returned float16"):
        wb.optimize(graph, [narrowing(module)])
    skipping = narrowing(module, on_type_change="skip")
    assert not wb.optimize(graph, [skipping]).steps
    (miss,) = wb.explain(graph, skipping)
    assert miss.reason == "it would turn float32[2] into float16[2]"
    with pytest.raises(wb.WorkbenchError, match="'raise' or 'skip'"):
        narrowing(module, on_type_change="ignore")


def test_a_node_pass_may_not_change_a_type_either():
    @node_pass("Relu")
    def narrow(b, node):
        return b.Cast(node.inputs[0], to="float16")

    graph = graph_of(lambda b, x: b.Relu(x), [2])
    assert not wb.optimize(graph, [narrow]).steps
    assert "float16[2]" in wb.explain(graph, narrow)[0].reason


def test_bitwise_operands_match_in_both_orders():
    def make(b, x):
        return b.BitwiseAnd(np.int32(6), x)

    assert fits(lambda op, x: op.BitwiseAnd(x, 6), make, dtype="int32")


def test_a_guard_may_ask_whether_two_values_are_one():
    @wb.rule(lambda op, x, y: x + y)
    def double(b, x, y):
        b.require(x == y, "they are two values")
        return x * 2

    assert wb.optimize(graph_of(lambda b, x: x + x, [2]), [double]).graph.ops == ["Mul"]
    assert not wb.optimize(graph_of(lambda b, x: x + b.Relu(x), [2]), [double]).steps
