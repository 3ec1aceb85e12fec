import functools

import numpy as np
import onnxoptimizer
import pytest

import workbench as wb
from tests.judge import assert_valid, parse, run_in_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:The outputs differ")


def network_with_a_trap():
    """100 nodes, with a zero Pad before a MaxPool half way."""
    rng, b = np.random.default_rng(0), wb.Builder(opset=18)
    y = b.input("x", [1, 2, 4, 4])
    for block in range(25):
        if block == 12:
            y = b.MaxPool(b.Pad(y, np.array([0, 0, 1, 1, 0, 0, 1, 1])), kernel_shape=[2, 2])
            y = b.Identity(b.Neg(y))
        else:
            w = rng.normal(0, 0.2, (2, 2, 3, 3)).astype(np.float32)
            y = y + b.Tanh(b.Identity(b.Conv(y, w, pads=[1, 1, 1, 1])))
    return b.build(y)


def test_onnxoptimizer_is_blamed_by_pass_and_its_fault_is_shrunk():
    graph, names = network_with_a_trap(), onnxoptimizer.get_fuse_and_elimination_passes()
    passes = [wb.external(functools.partial(onnxoptimizer.optimize, passes=[n]), n) for n in names]
    verdict = wb.optimize(graph, passes).verdict
    assert len(graph.ops) == 100
    assert (verdict.step.name, verdict.node.op_type) == ("fuse_pad_into_pool", "MaxPool")
    assert [node.op_type for node in verdict.step.removed] == ["Pad"]

    tool = wb.external(onnxoptimizer.optimize)
    small = wb.shrink(graph, lambda part: wb.optimize(part, [tool]).verdict.status == "differs")
    assert small.ops == ["Pad", "MaxPool"]
    assert_valid(small)
    (right,) = run_in_onnxruntime(small, {}).values()
    (wrong,) = run_in_onnxruntime(onnxoptimizer.optimize(small.to_onnx()), {}).values()
    assert not np.array_equal(right, wrong)


CHAIN = "g (float[N] x) => (float[N] y) { a = Abs(x) n = Neg(a) s = Sqrt(n) y = Tanh(s) }"


def test_the_inputs_hold_the_recorded_values(tmp_path):
    def makes_nan(part):
        first = part.trace().first_nan
        return first is not None and first.node.op_type == "Sqrt"

    small = wb.shrink(parse(CHAIN), makes_nan, {"x": [1, -2]})
    small.save(tmp_path / "small.onnx")
    assert wb.load(tmp_path / "small.onnx").ops == ["Sqrt"]
    assert small.run(outputs=["n"])["n"].tolist() == [-1, -2]
    assert "Sqrt" in small.to_code()


def test_a_verdict_fails_by_differing():
    @wb.rule(lambda op, x: op.Tanh(x))
    def wrong(b, x):
        return b.Erf(x)

    graph = parse("g (float[4] x) => (float[4] y) { a = Neg(x) t = Tanh(a) y = Exp(t) }")
    assert wb.shrink(graph, lambda part: wb.optimize(part, [wrong])).ops == ["Tanh"]
    assert wb.shrink(graph, lambda part: wb.optimize(part, [wrong]).verdict).ops == ["Tanh"]


def test_nodes_between_two_that_matter_are_bypassed():
    def connected(part):
        return {"Abs", "Tanh"} <= set(part.ops) and len(part.inputs) == 1

    assert wb.shrink(parse(CHAIN), connected).ops == ["Abs", "Tanh"]


def test_a_node_is_lifted_out_of_its_body():
    graph = parse("""g (float[4] x, bool c) => (float[4] y) { y = If<
        then_branch = t () => (float[4] a) { n = Neg(x) a = Erf(n) },
        else_branch = e () => (float[4] b) { b = Neg(x) }>(c) }""")
    small = wb.shrink(graph, lambda part: b"Erf" in part.to_onnx().graph.SerializeToString())
    assert small.ops == ["Erf"]
    assert_valid(small)


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda part: False, "false for the whole"),
        (lambda part: 1 / 0, "ZeroDivision"),
        (3, "function"),
    ],
)
def test_what_does_not_fail_is_refused(fails, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.shrink(parse(CHAIN), fails)
