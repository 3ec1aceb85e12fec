"""Patterns that name an op's later outputs, or return several values."""

import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of, reasons, rewritten

X = "float[3,4] x"
SPLIT = "a, c = Split<axis=1, num_outputs=2>(x)"


def rejoined(op, x):
    parts = op.Split(x, axis=1)
    return op.Concat(parts[0], parts[1], axis=1)


@wb.rule(rejoined)
def undo_split(b, x):
    return x


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (f"{SPLIT} j = Concat<axis=1>(a, c)", ""),
        (f"{SPLIT} j = Concat<axis=1>(c, a)", "Split Concat"),
        (f"{SPLIT} d, e = Split<axis=1>(x, #[1,3]) j = Concat<axis=1>(a, e)", "Split Split Concat"),
    ],
)
def test_numbered_outputs_are_those_of_one_node(body, ops):
    assert rewritten(model_of(X, f"{body} y = Neg(j)"), undo_split).ops == [*ops.split(), "Neg"]


def test_a_later_output_can_be_the_result():
    @wb.rule(lambda op, x: op.TopK(x, [1], axis=-1, largest=1)[1])
    def top_index(b, x):
        return b.ArgMax(x, axis=-1)

    body = "best, y = TopK(x, #[1])"
    assert rewritten(model_of(X, body), top_index).ops == ["ArgMax"]
    assert rewritten(model_of(X, body, "best, y"), top_index).ops == ["ArgMax", "TopK"]


def extremes(op, x):
    return op.ReduceMax(x, axes=[1]), op.ArgMax(x, axis=1)


@wb.rule(extremes)
def top_one(b, x):
    return b.TopK(x, [1], axis=1)


def test_values_side_by_side_are_replaced_together_and_keep_their_names():
    body = "where = ArgMax<axis=1>(x) first = Neg(where) most = ReduceMax(x, #[1])"
    history = wb.optimize(model := model_of(X, body, "most, where, first"), [top_one])
    assert (len(history.steps), history.verdict.status) == (1, "same")
    assert [value.name for value in history.graph.outputs] == ["most", "where", "first"]
    assert rewritten(model, top_one).ops == ["TopK", "Neg"]


def test_both_values_must_be_there():
    model = model_of(X, "n = Neg(x) where = ArgMax<axis=1>(n) y = ReduceMax(x, #[1])", "y, where")
    assert not wb.optimize(model, [top_one]).steps


def test_a_replacement_that_would_need_itself_is_passed_over():
    @wb.rule(lambda op, x, z: (doubled := x * 2, doubled + z)[::-1])
    def circular(b, x, z):
        return x + x + z, x + x + (z - z)

    model = model_of(X, "d = Mul(x, #2.0) z = Exp(d) y = Add(d, z)")
    assert not wb.optimize(model, [circular]).steps
    assert "which needs 'd'" in reasons(model, circular)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda op, x: op.Relu(x)[1], "Relu has no output 1"),
        (lambda op, x: op.Split(x)[-1], "numbered 0, 1, 2"),
        (lambda op, x: op.Relu(x[0]), "only an op has outputs"),
        (lambda op, x: op.Add(*op.Split(x)), "cannot be unpacked"),
        (lambda op, x: (op.Relu(x), x), "must return the result of an op"),
        (lambda op, x: (op.Relu(x),) * 2, "one value twice"),
    ],
)
def test_a_mistake_in_the_pattern_is_named(pattern, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.rule(pattern)


def test_the_function_returns_as_many_values_as_the_pattern():
    short = wb.rule(extremes)(lambda b, x: b.ReduceMin(x, axes=[1]))
    model = model_of(X, "where = ArgMax<axis=1>(x) y = ReduceMax(x, #[1])", "y, where")
    with pytest.raises(wb.WorkbenchError, match="returned 1 value, but its pattern returns 2"):
        wb.optimize(model, [short])
