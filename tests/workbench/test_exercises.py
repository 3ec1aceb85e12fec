"""Each lesson's check, on answers that a student might give."""

import numpy as np
import pytest

import workbench as wb
from workbench import _lessons as exercises

FUSIONS = ["fuse_conv_batchnorm", "fuse_activation_silu"]


def function(parameters):
    return lambda body: eval(f"lambda b, {parameters}: {body}", {"np": np})


def rule(body):
    return wb.rule(lambda op, x: op.Sqrt(x * x))(function("x")(body))


def as_given(answer):
    return answer


def savings():
    """Three Identities go, and one Swish stands for two nodes."""
    b = wb.Builder()
    x = b.Identity(b.Identity(b.Identity(b.Relu(b.input("x", [2])))))
    passes = ["noop_elimination", "fuse_activation_silu"]
    return wb.optimize(b.build(x * b.Sigmoid(x)), passes, check=False)


def ranking():
    """Rounding harms "second", and barely "first"."""

    def model(first, second):
        b = wb.Builder()
        hidden = b.MatMul(b.input("x", [1, 2]), b.weight(first), name="first")
        return b.build(b.MatMul(hidden, b.weight(second), name="second"))

    w, v = np.float32([[1.01, 2], [3, 4]]), np.float32([[0.4, 1], [1.4, 0]])
    return wb.sensitivity(model(w, v), model(w.round(), v.round()), {"x": [[1, 2]]})


# The check, how an answer is made from what is listed, right answers, and wrong ones with a part of
# their feedback.
EXERCISES = {
    "passes": (
        exercises.check_passes,
        as_given,
        [FUSIONS, FUSIONS[::-1], tuple(FUSIONS), [wb.passes.fuse_conv_batchnorm, FUSIONS[1]]],
        [
            ([], "11 ops"),
            (FUSIONS[0], "9 ops"),
            ([FUSIONS[1]] * 2, "9 ops"),
            ([FUSIONS[0], "add_fp16_cast"], "not 7"),
            ([*FUSIONS, "dead_code_elimination"], "Two of those 3"),
            (wb.passes.default, "Two of those"),
            (["fuse_conv_bn", "silu"], "Did you mean"),
            (None, "None"),
        ],
    ),
    "distances": (
        exercises.check_distances,
        function("p, q"),
        [
            "b.ReduceSum((p[:, None] - q) ** 2, axes=[-1], keepdims=0)",
            "b.ReduceSumSquare(q[None] - b.Unsqueeze(p, [1]), axes=[2], keepdims=0)",
            "b.ReduceL2(p[:, None] - q, axes=[-1], keepdims=0) ** 2",
            "(p[:, :1] - q[:, 0]) ** 2 + (p[:, 1:] - q[:, 1]) ** 2",
            "b.ReduceSum(p * p, axes=[1]) + b.ReduceSum(q * q, axes=[1]).T - 2 * p @ q.T",
        ],
        [
            ("p", "shape [3, 2], not [3, 4]"),
            ("(p - q) ** 2", "Sub"),
            ("b.ReduceSum((p[:, None] - q) ** 2, axes=[-1])", "('N', 'M', 1)"),
            ("b.ReduceSum((q[:, None] - p) ** 2, axes=[-1], keepdims=0)", "[4, 3], not [3, 4]"),
            ("b.ReduceSum(p[:, None] - q, axes=[-1], keepdims=0) ** 2", "is 4, but should be 10"),
            ("b.ReduceSum((p[:, None] + q) ** 2, axes=[-1], keepdims=0)", "is 50, but"),
            ("b.ReduceMean((p[:, None] - q) ** 2, axes=[-1], keepdims=0)", "is 5, but"),
            ("b.ReduceL1(p[:, None] - q, axes=[-1], keepdims=0)", "is 4, but"),
            ("b.ReduceL2(p[:, None] - q, axes=[-1], keepdims=0)", "is 3.16228, but"),
            ("((p[:, None] - q) ** 2).sum(-1)", "AttributeError"),
            ("b.Reducesum(p)", "ReduceSum"),
            ("None", "Return one value"),
            ("np.zeros((3, 4))", "Return one value"),
        ],
    ),
    "slope": (
        exercises.check_slope,
        as_given,
        [0.3, 0.01, 1, np.float32(0.5), np.float64(0.5)],
        [
            *((alpha, "wb.explain") for alpha in (1.3, 2, 1.001, 0, -0.5, np.nan)),
            *((alpha, "must be a number") for alpha in ("0.3", None, [0.1, 0.2])),
        ],
    ),
    "rule": (
        exercises.check_rule,
        rule,
        ["b.Abs(x)", "abs(x)", "b.LeakyRelu(x, alpha=-1.0)", "b.PRelu(x, -1.0)"],
        [
            ("x", "is -3, but should be 3"),
            ("b.Relu(x)", "is 0, but should be 3"),
            ("-x", "is -0.5, but should be 0.5"),
            ("x * x", "is 9, but"),
            ("b.Sign(x)", "is -1, but"),
            ("b.Max(x, -x)", "more than one op"),
            ("b.Sqrt(x * x)", "it loops"),
            ("b.require(False, 'x may be negative')", "every x"),
            ("None", "returned nothing"),
            ("b.Absolute(x)", "Abs"),
            ("np.abs(x)", "TypeError"),
            ("y", "NameError"),
        ],
    ),
    "step": (
        exercises.check_step,
        function("largest, x"),
        [
            "(b.Max(largest, x),) * 2",
            "[b.Max(x, largest), b.Max(largest, x)]",
            "(b.Where(x > largest, x, largest),) * 2",
            "(largest + b.Relu(x - largest),) * 2",
        ],
        [
            ("(largest + x, largest + x)", "[0] is -10, but should be -4"),
            ("(x, b.Max(largest, x))", "[5] is 2, but should be 5"),
            ("(largest, b.Max(largest, x))", "[2] is -3, but should be -2"),
            ("(b.Max(largest, x), largest)", "[1] is -4, but should be -2"),
            ("(b.Max(largest, x), x)", "[0] is -6, but"),
            ("(b.Min(largest, x),) * 2", "[0] is -6, but"),
            ("(b.Max(largest, x, 0),) * 2", "[0] is 0, but"),
            ("(b.Max(largest, x), x > largest)", "[0] is 0, but"),
            ("(max(largest, x),) * 2", "b.Where"),
            ("b.Max(largest, x)", "two values"),
            ("None", "two values"),
            ("(b.Max(largest, y),) * 2", "NameError"),
        ],
    ),
    "layers": (
        exercises.check_layers_for(ranking(), 0.01),
        as_given,
        [["second"], "second"],
        [
            ([], "still"),
            (["first"], "still"),
            (["first", "second"], "1 layer would"),
            ("x", "not one"),
        ],
    ),
    "float16": (
        exercises.check_float16,
        as_given,
        [["Div"], "Div", {"Div"}],
        [
            (["Mul", "ReduceSum", "Sqrt", "Div"], "is 0, but should be 0.182574"),
            *(([op], "is 0, but") for op in ("Mul", "ReduceSum", "Sqrt")),
            (["Sqrt", "Div"], "is 0, but"),
            ([], "at least one"),
            (["div"], "'div' is not one"),
            (["Div", "Relu"], "'Relu' is not one"),
            (None, "'None' is not one"),
        ],
    ),
    "gradient": (
        exercises.check_gradient,
        function("g, x"),
        [
            "g * b.Sigmoid(x)",
            "g / (1 + b.Exp(-x))",
            "g * b.Exp(x) / (1 + b.Exp(x))",
            "g * (1 - b.Exp(-b.Softplus(x)))",
            "g * (1 + b.Tanh(x / 2)) / 2",
        ],
        [
            ("g", "is 2, but should be 0.238406"),
            ("b.Sigmoid(x)", "is 0.119203, but"),
            ("g * b.Sigmoid(-x)", "[0]"),
            ("x * b.Sigmoid(g)", "[0]"),
            ("g * b.Softplus(x)", "[0]"),
            ("g * b.Exp(x)", "[0]"),
            ("g / (1 + b.Exp(x))", "[0]"),
            ("abs(g) * b.Sigmoid(x)", "[1]"),
            ("b.ReduceSum(g * b.Sigmoid(x))", "shape [1], not [5]"),
            ("(g * b.Sigmoid(x))[None]", "shape [1, 5], not [5]"),
            ("g / (1 + np.exp(-x))", "TypeError"),
            ("[g * b.Sigmoid(x)]", "Return one value"),
            ("None", "Return one value"),
            ("1 / 0", "ZeroDivisionError"),
        ],
    ),
    "savings": (
        lambda name: exercises.check_for(savings())(name),
        as_given,
        ["noop_elimination"],
        [
            ("fuse_activation_silu", "saved 1 node;"),
            ("dead_code_elimination", "No step"),
            ("noop_eliminaton", "Did you mean"),
            (("noop_elimination", 3), "as a string"),
            (["noop_elimination"], "as a string"),
            (None, "as a string"),
        ],
    ),
}


def test_a_mended_module_must_export_and_do_the_same(capsys):
    torch = pytest.importorskip("torch")

    def module(body):
        forward = eval(f"lambda self, x: {body}", {"torch": torch})
        return type("Answer", (torch.nn.Module,), {"forward": forward})()

    branching = "x / 2 if x.max() > 5 else x + 0"
    check = exercises.check_mended_for(module(branching), (torch.ones(2, 3),))
    for body in ("torch.where(x.max() > 5, x / 2, x)", branching, "torch.where(x > 5, x / 2, x)"):
        check(module(body))
    right, unmended, other = capsys.readouterr().out.splitlines()
    assert right == "Correct." and "still differs" in unmended and "something else" in other


def feedback(exercise, answer, capsys):
    check, make, _, _ = EXERCISES[exercise]
    check(make(answer))
    printed = capsys.readouterr()
    assert not printed.err
    (line,) = printed.out.splitlines()
    return line


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [(name, answer) for name, (_, _, right, _) in EXERCISES.items() for answer in right],
)
def test_a_right_answer_passes(exercise, answer, capsys):
    assert feedback(exercise, answer, capsys) == "Correct."


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("exercise", "answer", "words"),
    [(name, *case) for name, (_, _, _, wrong) in EXERCISES.items() for case in wrong],
)
def test_a_wrong_answer_gets_one_line_that_says_why(exercise, answer, words, capsys):
    line = feedback(exercise, answer, capsys)
    assert line.startswith("Not yet") and words in line
