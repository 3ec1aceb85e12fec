import numpy as np
import pytest

import workbench as wb
from tests.engine.builder.support import assert_computes, assert_refused, fed, floats
from tests.judge import assert_valid, for_onnxruntime, run_in_onnxruntime

A = floats(2, 3, 4, 5)
# The second shape, the axis, and the shape with which numpy does the same.
PDPD = [
    ((3, 4), 1, (3, 4, 1)),
    ((3, 1), 1, (3, 1, 1)),
    ((2,), 0, (2, 1, 1, 1)),
    ((5, 1, 1), 3, (5,)),
    ((1, 4), 1, (4, 1)),
    ((), 2, ()),
    ((4, 5), -1, (4, 5)),
    ((4, 1), -1, (4, 1)),
]


def test_pdpd_aligns_at_the_end_by_default():
    b, feeds = wb.Builder(), {"a": np.arange(1, 7, dtype="f").reshape(2, 3)}
    y = b.Add(fed(b, **feeds), [5, 6, 7], broadcast="pdpd")
    assert b.build(y).ops == ["Add"]
    assert b.node(y).attributes == {"broadcast": "pdpd", "axis": -1}
    assert_computes(b, y, feeds, [[6, 8, 10], [9, 11, 13]])


@pytest.mark.parametrize("opset", [7, 11, 24])
def test_pdpd_at_an_axis(opset):
    b = wb.Builder(opset=opset)
    a = fed(b, a=A)
    outputs = [b.Sub(a, floats(*shape), broadcast="PdPd", axis=axis) for shape, axis, _ in PDPD]
    expected = [A - floats(*shape).reshape(aligned) for shape, _, aligned in PDPD]
    outputs.append(b.Less(a, floats(3), broadcast="pdpd", axis=1))
    assert {y.shape for y in outputs} == {A.shape}
    assert_computes(b, outputs, {"a": A}, [*expected, floats(3)[:, None, None] > A])


def test_pdpd_at_opset_6():
    b = wb.Builder(opset=6)
    graph = b.build(b.Mul(fed(b, a=A), floats(3, 1), broadcast="pdpd", axis=1, name="y"))
    assert_valid(graph)
    np.testing.assert_allclose(graph.run({"a": A})["y"], A * floats(3, 1)[..., None])


def test_one_graph_serves_ranks_that_are_known_only_at_run_time():
    b = wb.Builder()
    y = b.Add(b.input("a", None), b.input("b", None), broadcast="pdpd", axis=1)
    cases = [(A, (3, 4), (3, 4, 1)), (A, (3, 1), (3, 1, 1)), (floats(2, 3), (3, 1, 1), (3,))]
    for a, shape, aligned in cases:
        assert_computes(b, y, {"a": a, "b": floats(*shape)}, a + floats(*shape).reshape(aligned))
    with pytest.raises(wb.WorkbenchError):
        b.build(y).run({"a": floats(2, 1), "b": floats(3)})


def test_pdpd_runs_with_onnxruntimes_own_optimisations():
    import onnxruntime

    b = wb.Builder()
    y = b.Add(fed(b, a=A) @ b.weight(np.eye(5, dtype="f")), floats(3), broadcast="pdpd", axis=1)
    session = onnxruntime.InferenceSession(for_onnxruntime(b.build(y)))
    np.testing.assert_allclose(session.run(None, {"a": A})[0], A + floats(3)[:, None, None])


@pytest.mark.parametrize("mode", ["none", "EXPLICIT"])
def test_equal_shapes_only(mode):
    b = wb.Builder()
    a, free = fed(b, a=A), b.input("free", ["N", 3, 4, 5])
    plain, guarded = b.Mul(a, a, broadcast=mode), b.Mul(a, free, broadcast=mode)
    assert b.node(plain).op == "Mul"
    assert b.node(plain).broadcast == b.node(guarded).broadcast == mode.lower()
    assert_computes(b, [plain, guarded], {"a": A, "free": A}, [A * A, A * A])
    assert_refused(b, lambda: b.Mul(a, floats(5), broadcast=mode), "must be equal")
    with pytest.raises(wb.WorkbenchError):
        b.build(guarded).run({"a": A, "free": A[:1]})
    with pytest.raises(Exception, match="Concat"):
        run_in_onnxruntime(b.build(guarded), {"a": A, "free": A[:1]})


def test_numpy_is_the_default():
    b = wb.Builder()
    a = fed(b, a=A)
    outputs = [b.Add(floats(4, 1), a), b.Add(floats(4, 1), a, broadcast="NumPy")]
    assert [b.node(y).broadcast for y in outputs] == ["numpy", "numpy"]
    assert_computes(b, outputs, {"a": A}, [A + floats(4, 1)] * 2)


def test_a_mode_still_holds_after_an_edit():
    b = wb.Builder()
    a, other = fed(b, a=A, other=floats(5))
    y = b.Add(a, a, broadcast="none")
    assert_refused(b, lambda: b.rewire(y, 1, other), "must be equal")
    b.replace(y, None, a, floats(3), broadcast="pdpd", axis=1)
    assert_computes(b, y, {"a": A, "other": floats(5)}, A + floats(3)[:, None, None])


def test_mistakes():
    b = wb.Builder()
    a = fed(b, a=A)
    assert_refused(b, lambda: b.Add(a, a, broadcast="torch"), "'numpy', 'none', 'explicit', 'pdpd'")
    assert_refused(b, lambda: b.Add(a, floats(4, 3), broadcast="pdpd", axis=1), "from axis 1")
    assert_refused(b, lambda: b.Add(a, floats(5, 2), broadcast="pdpd", axis=3), "from axis 3")
    assert_refused(b, lambda: b.Add(floats(5), a, broadcast="pdpd"), "at the end")
    assert_refused(b, lambda: b.Add(a, a, broadcast="pdpd", axis=-2), "axis is '-2'")
    assert_refused(b, lambda: b.Relu(a, broadcast="none"), "no attribute 'broadcast'")
