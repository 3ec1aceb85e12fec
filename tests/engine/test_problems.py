"""Each problem has a kind, whatever the model calls things."""

import pytest

import workbench as wb
from tests.judge import parse

PORTS = "g (float[2] x, int32[2] n, float[3] z) => (float[2] y)"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = Add(x, n)", "dtype"),
        ("y = Sqrt(n)", "dtype"),
        ("y = Add(x, z)", "misfit"),
        ("y = Swish(x)", "opset"),
        ("[twice] a = Relu(x) [twice] y = Relu(a)", "name"),
    ],
)
def test_a_problem_has_a_kind(body, kind):
    (problem,) = parse(f"{PORTS} {{ {body} }}").problems
    assert (problem.kind, problem.node.output.name) == (kind, "y")


def test_a_draft_takes_only_what_a_cast_would_mend():
    b = wb.Builder(strict=False)
    odd = b.input("x", ["; Cast ", 2])
    with pytest.raises(wb.WorkbenchError, match="broadcast"):
        b.Add(odd, b.input("z", [3]))
    assert b.build(b.Add(odd, b.input("n", [2], "int32"))).problems[0].kind == "dtype"
