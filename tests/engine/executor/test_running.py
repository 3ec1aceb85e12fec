import copy
import gc
import pickle
import signal
import threading
import tracemalloc
import weakref

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import assert_same_outputs, parse, run_in_onnxruntime, with_peak
from workbench.engine.executor.running import evaluate
from workbench.engine.support.progress import Cancelled, Job

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
TWO_HEADS = """g (float[N,2] x, int64[N] index) => (float[N,2] y, float[N,2] z) {
    inner = Neg(x)  y = Relu(inner)  [pick] z = Gather(x, index) }"""
ENDLESS = """g (float x) => (float y) { go = Constant<value = bool {1}>()
    [spin] y = Loop("", go, x)<body = b (int64 i, bool c, float s) => (bool d, float t) {
        d = Identity(c)  t = Neg(s) }> }"""


@BACKENDS
def test_an_inner_value_needs_only_its_own_feeds(backend):
    got = parse(TWO_HEADS).run({"x": [[1, -2]]}, ["inner"], backend)
    assert_same_outputs(got, {"inner": np.float32([[-1, 2]])})


def test_only_what_is_asked_for_is_computed():
    assert list(parse(TWO_HEADS).run({"x": [[1, 2]], "index": [99]}, "y")) == ["y"]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": [[1, 2]]}, r"missing for the input 'index' \(int64\[N\]\)"),
        ({"indx": [0]}, r"no input 'indx'\. Did you mean 'index'\? The graph takes x: float32"),
        ({"x": [1, 2]}, r"'x' takes float32\[N,2\], but its feed has the shape \[2\]"),
        ({"x": [[1, 2, 3]]}, r"has the shape \[1,3\]"),
        ({"x": [[1, 2], [3]]}, "'x' .* does not make an array"),
        ({"x": [["a", "b"]]}, "'x' .* holds text"),
        ({"x": None}, "'x' .* is None"),
        ({"index": [0.5]}, "'index' .* holds 0.5, which int64 cannot"),
        ([[1, 2]], "dict by input name, not a list"),
        ({"x": [[1, 2]], "index": [0, 1]}, "'index' .* has N = 2 where 'x' has 1"),
    ],
)
def test_bad_feeds_are_refused_by_name(feeds, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        parse(TWO_HEADS).run(feeds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["iner"]}, "no value 'iner'. Did you mean 'inner'"),
        ({"backend": "torch"}, "'numpy' or 'onnxruntime'"),
        ({"seed": -1}, "seed is a whole number"),
        ({"providers": ["CPUExecutionProvider"]}, "add backend='onnxruntime'"),
        ({"backend": "onnxruntime", "providers": ["Abacus"]}, "no provider 'Abacus'.* CPUExec"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        parse(TWO_HEADS).run({"x": [[1, 2]], "index": [0]}, **options)


@BACKENDS
def test_an_input_with_a_default_can_be_overridden(backend):
    graph = parse("g (float[1] x, float[1] k = {3}) => (float[1] y) { y = Mul(x, k) }")
    assert graph.run({"x": np.float64([2])}, backend=backend)["y"] == 6
    assert graph.run({"x": [2], "k": [5]}, backend=backend)["y"] == 10


def test_results_share_no_memory_with_feeds_weights_or_each_other():
    graph = parse("""g (float[2] x) => (a, b, c, d) <float[2] w = {1, 2}> {
        a = Identity(x)  b = Identity(w)  c = Neg(x)  d = Identity(c) }""")
    x = np.float32([3, 4])
    for result in graph.run({"x": x}).values():
        assert result.all()
        result[:] = 0
    assert x.tolist() == [3, 4]
    assert graph.run({"x": x})["b"].tolist() == [1, 2]


def test_memory_is_reused_only_when_nothing_else_can_see_it():
    graph = parse("""g (float[128,128] x) => (r, a, viewed, listed, squared, wide) {
        r = Relu(x)
        a = Neg(x)  after_output = Exp(a)
        b = Abs(after_output)  view = Transpose(b)  c = Sqrt(b)  viewed = Add(view, c)
        d = Neg(x)  s = SequenceConstruct(d)  e = Relu(d)  f = ConcatFromSequence<axis = 0>(s)
        listed = Sub(f, e)
        h = Neg(x)  h0, h1 = Split<num_outputs = 2>(h)  i = Flatten(h)  j = Tanh(i)
        k = Concat<axis = 0>(h1, h0)  l = Mul(k, k)  squared = Div(l, j)
        zero = Constant<value_ints = [0]>()  m = Neg(x)  n = Unsqueeze(x, zero)
        wide = Add(m, n) }""")
    x = np.random.default_rng(0).normal(size=(128, 128)).astype("float32")
    kept = x.copy()
    assert_same_outputs(graph.run({"x": x}), run_in_onnxruntime(graph, {"x": kept}))
    np.testing.assert_array_equal(x, kept)


def test_values_are_freed_after_their_last_use():
    chain = " ".join(f"v{i + 1} = Softsign(v{i})" for i in range(40))
    graph, x = parse(f"g (float[N] v0) => (v40) {{ {chain} }}"), np.ones(1 << 18, "float32")
    _, peak = with_peak(lambda: graph.run({"v0": x}))
    assert peak < 6 * x.nbytes


@BACKENDS
def test_plans_do_not_keep_a_graph_alive(backend):
    graph = parse(TWO_HEADS)
    graph.run({"x": [[1, 2]]}, ["y"], backend)
    alive = weakref.ref(graph)
    del graph
    gc.collect()
    assert alive() is None


def test_external_weights_are_not_kept(tmp_path):
    model = parse("g (float[N] x) => (y) { y = Add(x, x) }").to_onnx()
    weight = np.arange(1 << 18, dtype="float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    model.graph.node[0].input[1] = "w"
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    graph = wb.load(tmp_path / "m.onnx")
    tracemalloc.start()
    np.testing.assert_array_equal(graph.run({"x": [1]})["y"], weight + 1)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < weight.nbytes / 2


def test_a_failure_names_the_node_its_inputs_and_its_line():
    b = wb.Builder()
    y = b.Gather(b.input("x", [2, 3]), b.input("i", [1], dtype="int64"), name="pick")
    message = r"Gather 'pick' \(made at .*test_running.py:\d+.*float32\[2,3\], int64\[1\]: index 7"
    with pytest.raises(wb.WorkbenchError, match=message):
        b.build(y).run({"x": np.zeros((2, 3)), "i": [7]})


def test_a_failure_in_a_loop_names_the_iteration():
    graph = parse("""g (float[2] x, int64 n) => (y) {
        [walk] y = Loop(n, "")<body = b (int64 i, bool c) => (bool d, float e) {
            d = Identity(c)  [pick] e = Gather(x, i) }> }""")
    with pytest.raises(wb.WorkbenchError, match="In Loop 'walk', iteration 2: Gather 'pick'"):
        graph.run({"x": [1, 2], "n": 3})
    assert graph.run({"x": [1, 2], "n": 0})["y"].shape == (0,)


def test_a_misfit_in_a_branch_matters_only_when_it_is_taken():
    graph = parse("""g (float[2] x, float[3] z, bool c) => (y) { y = If(c)<
        then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Add(x, z) }> }""")
    feeds = {"x": [1, 2], "z": [1, 2, 3]}
    assert graph.run({**feeds, "c": True})["y"].tolist() == [-1, -2]
    with pytest.raises(wb.WorkbenchError, match=r"Add 'b'.*broadcast"):
        graph.run({**feeds, "c": False})


@BACKENDS
def test_an_endless_loop_can_be_bounded(backend):
    with pytest.raises(wb.WorkbenchError, match=r"Loop 'spin'.*max_iterations=50"):
        parse(ENDLESS).run({"x": 1}, backend=backend, max_iterations=50)


@BACKENDS
def test_a_run_can_be_cancelled(backend):
    job = Job()
    threading.Timer(0.05, setattr, (job, "cancelled", True)).start()
    with pytest.raises(Cancelled), job.running():
        parse(ENDLESS).run({"x": 1}, backend=backend)


@BACKENDS
def test_ctrl_c_stops_a_run(backend):
    graph = parse(ENDLESS)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            graph.run({"x": 1}, backend=backend)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_scan_with_axes_directions_and_an_outer_value():
    graph = parse("""g (float[2] s, float[2,3] x, float[2] k) => (float[2] last, float[2,3] y) {
        last, y = Scan(s, x)<num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[2] a, float[2] e) => (float[2] n, float[2] o) {
                m = Mul(a, k)  n = Add(m, e)  o = Neg(n) }> }""")
    feeds = {"s": np.float32([1, 2]), "x": np.float32([[1, 2, 3], [4, 5, 6]])}
    feeds["k"] = np.float32([2, 3])
    assert_same_outputs(graph.run(feeds), run_in_onnxruntime(graph, feeds))


FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "my": 1]>
    g (float[3] x) => (float[3] y) { a = my.Twice<slope = 0.5>(x, x)
        y = my.Twice<slope = 0.1>(a, x) }
    <domain: "my", opset_import: ["": 18, "my": 1]>
    Twice <slope> (p, q) => (r) { s = my.Leak<slope: float = @slope>(p)  r = Add(s, q) }
    <domain: "my", opset_import: ["": 18]>
    Leak <slope> (p) => (r) { r = LeakyRelu<alpha: float = @slope>(p) }"""


def test_nested_functions_with_attributes():
    graph, feeds = parse(FUNCTIONS), {"x": np.float32([-4, 0, 4])}
    assert_same_outputs(graph.run(feeds), run_in_onnxruntime(graph, feeds))


def test_one_node_alone_takes_what_it_reads():
    graph = parse("""g (float x, bool c) => (y) { y = If(c)<
        then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Exp(x) }> }""")
    values = [np.array(True), np.array(2, "float32")]
    assert evaluate(graph.nodes[0], values, graph.header) == [-2]


@BACKENDS
def test_strings_sequences_optionals_and_small_types(backend):
    graph = parse(
        """g (string[1] t, seq(float[1]) s, optional(float[1]) o, bfloat16[2] b) =>
             (string[1] tt, seq(float[1]) shorter, bool has, float[2] wide) {
        tt = StringConcat(t, t)  shorter = SequenceErase(s)  has = OptionalHasElement(o)
        wide = Cast<to = 1>(b) }""",
        opset=21,
    )
    feeds = {"t": ["é"], "s": [[1], [2]], "b": [1.5, -2]}
    for got in (graph.run(feeds, backend=backend), graph.trace(feeds, backend)):
        assert (got["tt"].tolist(), got["shorter"], got["has"]) == (["éé"], [1], False)
        assert got["wide"].tolist() == [1.5, -2]


def test_small_types_come_back_from_onnxruntime():
    graph = parse(
        "g (float[3] x) => (a, b) { a = Cast<to = 16>(x)  b = Cast<to = 22>(x) }",
        21,
    )
    got = graph.run({"x": [1, -2, 3]}, backend="onnxruntime", providers="CPUExecutionProvider")
    assert [(x.dtype.name, x.tolist()) for x in got.values()] == [
        ("bfloat16", [1, -2, 3]),
        ("int4", [1, -2, 3]),
    ]


@pytest.mark.parametrize(
    ("text", "feed"),
    [
        (
            "(float[1,2] x) => (seq(map(string, float)) y)"
            '{ y = ml.ZipMap<classlabels_strings = ["a", "b"]>(x) }',
            np.float32([[1, 2]]),
        ),
        (
            "(int64[2] x) => (string[2] y)"
            '{ y = ml.CategoryMapper<cats_int64s = [1], cats_strings = ["a"]>(x) }',
            np.array([1, 2]),
        ),
        ("(map(int64, float) x) => (float[1,N] y) { y = ml.CastMap(x) }", {2: 1.5, 0: 4.0}),
    ],
)
def test_ml_ops_that_the_reference_lacks(text, feed):
    header = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]> g '
    graph = parse(header + text.replace("ml.", "ai.onnx.ml."))
    np.testing.assert_equal(graph.run({"x": feed}), run_in_onnxruntime(graph, {"x": feed}))


def test_a_value_is_found_after_build_has_renamed_it():
    b = wb.Builder()
    y = -b.input("x", [1])
    graph = b.build({"negated": y})
    for outputs in (y, [y]):
        assert graph.run({"x": [2]}, outputs) == {"negated": -2}
    assert graph.trace({"x": [2]})[y] == -2


def test_a_graph_can_be_copied_and_pickled():
    graph = wb.examples.mlp()
    assert copy.deepcopy(graph) is graph
    assert pickle.loads(pickle.dumps(graph)).to_onnx() == graph.to_onnx()


def test_the_backend_shows_only_its_own_names_and_takes_a_lone_array():
    assert dir(wb.backend) == wb.backend.__all__
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert wb.backend.run_node(node, np.float32([1, 2]))[0].tolist() == [-1, -2]
    with pytest.raises(wb.WorkbenchError, match="NodeProto"):
        wb.backend.run_node("Neg", [])
