import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
CHAIN = "g (float[N] x) => (y) { r = Reciprocal(x)  s = Sqrt(r)  y = Neg(s) }"
NESTED = """g (float x, int64 n) => (float y, float[N] all) { start = Neg(x)
    last, all = Loop(n, "", start)<body = outer (int64 i, bool c, float s) =>
        (bool d, float t, float u) {
        d = Identity(c)
        t = Loop(n, "", s)<body = inner (int64 j, bool e, float p) => (bool f, float q) {
            f = Identity(e)  q = Add(p, x) }>
        u = Neg(t) }>
    y = Abs(last) }"""


@BACKENDS
def test_every_value_with_statistics_and_times(backend):
    graph = parse(CHAIN)
    trace = graph.trace({"x": [0.25, 0, -1, 1]}, backend)
    assert (list(trace), trace.done, trace.error) == (["x", "r", "s", "y"], True, None)
    np.testing.assert_array_equal(trace[graph.nodes[1].output], [2, np.inf, np.nan, 1])
    assert trace.stats("s") == ("float32[4]", 1, 2, 1.5, 1, 1)
    assert (trace.stats("x").min, trace.stats("y").magnitude) == (-1, 2)
    assert (trace.first_nonfinite.node.op, trace.first_nan.node.op) == ("Reciprocal", "Sqrt")
    assert all(trace.seconds[node] > 0 for node in graph.nodes)


def test_a_node_at_a_time():
    trace = parse(CHAIN).trace({"x": [4]}, paused=True)
    assert trace.step().node.op == "Reciprocal"
    assert ("r" in trace, "s" in trace, trace.get("s"), trace.done) == (True, False, None, False)
    with pytest.raises(wb.WorkbenchError, match="'s' was not computed"):
        trace["s"]
    assert trace.resume()["y"] == -0.5
    assert trace.step() is None


def test_stopping_at_each_nan_or_infinity():
    trace = parse(CHAIN).trace({"x": [-1]}, stop_at_nan=True)
    assert (list(trace), trace.done) == (["x", "r", "s"], False)
    assert trace.resume().done


@BACKENDS
def test_a_failure_keeps_what_came_before(backend):
    graph = parse("g (float[2] x, int64 i) => (y) { a = Neg(x)  b = Gather(a, i)  y = Neg(b) }")
    trace = graph.trace({"x": [1, 2], "i": 5}, backend)
    assert (trace.done, trace.error.node, trace["a"].tolist()) == (True, graph.nodes[1], [-1, -2])
    with pytest.raises(KeyError, match=r"'y' was not computed\. Gather 'b' failed"):
        trace["y"]


@BACKENDS
@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_each_iteration_of_nested_loops(backend, memory):
    trace = parse(NESTED).trace({"x": 2, "n": 2}, backend, memory=memory)
    assert (trace["y"], trace["q"], trace["q", 1], trace["start"]) == (6, 6, 2, -2)
    assert trace.iterations("q") == [0, 2, 4, 6]
    assert trace.stats(("u", 0)).max == -2
    adds = [event for event in trace.events if event.node.op == "Add"]
    assert [event.iteration for event in adds] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [trace.outputs_of(event) for event in adds[::-1]] == [[6], [4], [2], [0]]
    with pytest.raises(KeyError, match="computed 4 times"):
        trace["q", 4]


def test_values_beyond_the_budget_are_computed_again():
    chain = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(60))
    graph, x = parse(f"g (float[N] v0) => (v60) {{ {chain} }}"), np.ones(1 << 16, "float32")
    tracemalloc.start()
    trace = graph.trace({"v0": x}, memory=5 * x.nbytes)
    x[:] = 0  # the trace has its own copy
    for i in (*range(61), 7, 50, 3):
        assert (trace[f"v{i}"] == i + 1).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * x.nbytes
    assert not trace["v3"].flags.writeable


def counted_graph(calls, domain, interrupt_at=None):
    @wb.kernel("Count", domain)
    def count(x):
        calls.append(x.item())
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return x + 1

    return parse(f"""<ir_version: 10, opset_import: ["": 18, "{domain}": 1]>
        g (float x, int64 n) => (float y) <float a> {{ a = {domain}.Count(x)
            y = Loop(n, "", a)<body = b (int64 i, bool c, float s) => (bool d, float t) {{
                d = Identity(c)  t = {domain}.Count(s) }}> }}""")


def test_reading_in_order_costs_one_more_run():
    calls = []
    trace = counted_graph(calls, "ordered").trace({"x": 0, "n": 20}, memory=0)
    for event in trace.events:
        trace.outputs_of(event)
    assert calls == [*range(21)] * 2


def test_an_interrupted_trace_goes_on():
    trace = counted_graph([], "broken", interrupt_at=3).trace({"x": 0, "n": 3}, paused=True)
    with pytest.raises(KeyboardInterrupt):
        trace.resume()
    assert trace.resume().iterations("t") == [2, 3, 4]


def test_statistics_of_other_kinds_of_value():
    graph = parse("""g (float[2] x, string[1] t, float[0] e, int64[2] i) => (s) {
        s = SequenceConstruct(x, x) }""")
    trace = graph.trace({"x": [3e38, 2e38], "t": ["a"], "e": [], "i": [2**62 + 1, 0]})
    assert trace.stats("s").mean == pytest.approx(2.5e38)
    assert (trace.stats("t").type, trace.stats("e").mean) == ("string[1]", None)
    assert trace.stats("i").max == 2**62 + 1


@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_what_a_loop_carries_into_its_body_is_kept(memory):
    graph = parse(NESTED)
    outer = graph.nodes[1].bodies["body"]
    inner = outer.nodes[1].bodies["body"]
    trace = graph.trace({"x": 10, "n": 2}, memory=memory)
    assert trace.iterations(outer.inputs[2]) == [-10, 10]
    assert trace.iterations(inner.inputs[2]) == [-10, 0, 10, 20]
    assert trace.iterations(inner.inputs[0]) == [0, 1, 0, 1]
    assert trace.stats(inner.inputs[2]).max == 20
    assert [len(trace.outputs_of(event)) for event in trace.events[:2]] == [1, 1]
