"""No test depends on how long anything takes."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from workbench.engine.profiling.onnxruntime_times import _runs

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
IMAGES = {"x": np.ones((2, 16, 8, 8), "float32")}


def conv_net():
    b = wb.Builder(opset=21)
    y = b.input("x", ["N", 16, 8, 8])
    with b.scope("net"), b.scope("stem"):
        y = b.Conv(y, b.weight(np.ones((32, 16, 3, 3), "float32")), pads=[1, 1, 1, 1])
        y = b.Relu(b.Identity(y))
    with b.scope("net"), b.scope("head"):
        return b.build(y @ b.weight(np.ones((8, 4), "float32")))


def shown(found):
    return found._repr_mimebundle_()["text/html"]


def by_op(found):
    return {row.node.op_type: row for row in found.nodes}


@BACKENDS
def test_the_counts_are_at_the_real_sizes(backend):
    found = wb.profile(conv_net(), IMAGES, backend=backend)
    conv, product = by_op(found)["Conv"], by_op(found)["MatMul"]
    x, w, y = 2 * 16 * 64, 32 * 16 * 9, 2 * 32 * 64
    assert (conv.flops, conv.bytes, conv.weight_bytes) == (2 * y * 144, 4 * (x + w + y), 4 * w)
    assert (product.flops, conv.live_bytes, found.peak_bytes) == (2 * y * 4, 4 * (x + y), 8 * y)
    scopes = {total.name: total for total in found.scopes}
    assert (scopes["net"].flops, scopes["net/head"].flops) == (found.flops, product.flops)
    assert sum(total.seconds for total in found.ops) == pytest.approx(found.seconds)
    assert not found.is_sampled


def test_a_value_lives_until_its_last_reader():
    body = "a = Relu(x)  c = Neg(a)  d = ReduceSum(c)  y = Add(a, d)"
    found = wb.profile(model_of("float[N] x", body), {"x": np.ones(100, "f")})
    assert [row.live_bytes for row in found.nodes] == [800, 800, 804, 804]


def test_what_follows_from_weights_alone_is_not_live_memory():
    model = model_of("float[1,2] x", "w = Cast<to = 1>(#[[1, 2], [3, 4]])  y = MatMul(x, w)")
    assert wb.profile(model).peak_bytes == 16


def test_a_fused_kernels_time_goes_to_all_the_nodes_that_it_covers():
    rows = by_op(wb.profile(conv_net(), IMAGES, backend="onnxruntime"))
    assert rows["Conv"].kernel == rows["Relu"].kernel != ""
    assert rows["Conv"].seconds > rows["Relu"].seconds > 0


@BACKENDS
def test_a_node_in_a_loop_counts_for_each_turn_and_a_branch_not_taken_for_none(backend):
    body = """z = Loop(n, "", x)
              <body = g (int64 i, bool c, float[4,4] s) => (bool d, float[4,4] t) {
                  d = Identity(c)  t = MatMul(s, s) }>
              y = If(p) <then_branch = t () => (float[4,4] a) { a = Sin(z) },
                         else_branch = e () => (float[4,4] k) { k = Cos(z) }>"""
    feeds = {"x": np.eye(4, dtype="f"), "n": np.array(5), "p": np.array(True)}
    rows = by_op(
        wb.profile(model_of("float[4,4] x, int64 n, bool p", body), feeds, backend=backend)
    )
    assert rows["MatMul"].flops == 5 * 2 * 4**3
    assert rows["MatMul"].seconds > 0
    assert "Sin" in rows and "Cos" not in rows


def test_a_loops_own_time_is_without_its_bodys():
    def event(name, start, duration, op=""):
        return {"cat": "Node", "name": name, "ts": start, "dur": duration, "args": {"op_name": op}}

    turns = [event("inner_kernel_time", start, 30) for start in (10, 50)]
    (run,) = _runs([*turns, event("loop_kernel_time", 5, 100, "Loop"), event("model_run", 0, 110)])
    assert run == pytest.approx({"inner": 60e-6, "loop": 40e-6})


@BACKENDS
def test_a_history_has_before_beside_after(backend):
    found = wb.profile(wb.optimize(conv_net()), IMAGES, backend=backend)
    assert "Identity" in by_op(found.before) and "Identity" not in by_op(found)
    assert found.after.before is None
    assert "of the time" in str(found) and "Before and after" in shown(found)


def test_inputs_that_were_drawn_are_owned_up_to():
    assert "Inputs were drawn" in shown(wb.profile(conv_net()))


def test_a_name_stays_text():
    b = wb.Builder()
    found = wb.profile(b.build(b.Relu(b.input("<i>x", [4]), name="<script>")))
    assert "<script>" not in shown(found) and "<i>" not in shown(found)


def test_it_sorts_colours_a_picture_and_pickles():
    graph = conv_net()
    found = wb.profile(graph, IMAGES).sorted_by("flops")
    assert [total.name for total in found.ops[:2]] == ["Conv", "MatMul"]
    assert wb.draw(graph, color_by=found).dot != wb.draw(graph).dot
    assert pickle.loads(pickle.dumps(found)).flops == found.flops
    with pytest.raises(wb.WorkbenchError, match="'flops'"):
        found.sorted_by("flop")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "onnxrunime"}, "onnxruntime"),
        ({"backend": "onnxruntime", "providers": ["NoSuchProvider"]}, "NoSuchProvider"),
        ({"inputs": [IMAGES, IMAGES]}, "one set of inputs"),
        ({"inputs": {"x": np.ones(3, "f")}}, "'x'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.profile(conv_net(), **options)
