import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.builder.support import floats, rebuilt
from tests.judge import assert_same_outputs, assert_valid, parse, run_in_onnxruntime
from workbench.engine.codegen.code import save_code
from workbench.engine.ir.graph import all_graphs

LIGHT = os.path.join(os.path.dirname(onnx.__file__), "backend", "test", "data", "light")


def outline(graph):
    def value(v):
        return v.name, str(v.type), None if v.array is None else repr(v.array.tolist())

    def node(n):
        reads = [v.name for v in n.inputs]
        return n.name, n.op, reads, [*map(value, n.outputs)], repr(sorted(n.attributes.items()))

    values = ([*map(value, (*g.inputs, *g.weights, *g.outputs))] for g in all_graphs(graph))
    return [*values, *([g.name, *map(node, g.nodes)] for g in all_graphs(graph))]


def test_the_code_reads_like_what_a_user_writes():
    b = wb.Builder()
    x = b.input("x", ["N", 2])
    with b.scope("block"):
        y = b.LeakyRelu(x @ b.weight([[1.0], [0.1]], "w") * 0.5, alpha=0.2, name="act")
    assert b.build(b.Cast(y, to="int32")).to_code().splitlines()[3:] == [
        "b = wb.Builder(opset=24)",
        'x = b.input("x", ["N", 2])',
        'block_w = b.weight(np.array([[1.0], [0.1]], "float32"), "block/w")',
        'with b.scope("block"):',
        "    block_matmul = x @ block_w",
        "    block_mul = block_matmul * 0.5",
        '    block_act = b.LeakyRelu(block_mul, alpha=0.2, name="act")',
        'cast = b.Cast(block_act, to="int32")',
        "g = b.build(cast)",
    ]


def test_large_weights_go_to_the_file_that_is_asked_for_and_nowhere_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = wb.Builder()
    x = b.input("x", default=floats(40, 40))
    half = b.Cast(b.weight(floats(40, 40, seed=1), "file", dtype="bfloat16"), to="float32")
    graph = b.build(x @ b.weight(floats(40, 500)), half, x + floats(40, 40, seed=2))
    code = graph.to_code()
    assert len(code) < 1000 and 'g.to_code(weights="weights.npz")' in code and os.listdir() == []
    assert rebuilt(graph, "weights.npz").to_onnx() == graph.to_onnx()
    assert os.listdir() == ["weights.npz"]
    names = {}
    exec(code, names)
    assert names["g"].to_onnx() == graph.to_onnx()
    with pytest.raises(wb.WorkbenchError, match="npz"):
        graph.to_code("model.onnx")


def test_code_with_large_weights_runs_at_once_and_keeps_to_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs = []
    for seed in range(2):
        b = wb.Builder()
        graphs.append(b.build(-b.weight(floats(50, 50, seed=seed), "w")))
    codes = [graph.to_code() for graph in graphs]
    for graph, code in zip(graphs, codes, strict=True):
        names = {}
        exec(code, names)
        assert names["g"].to_onnx() == graph.to_onnx() and names["g"].to_code() == code
    assert os.listdir() == []


def test_code_says_that_its_files_are_temporary():
    b = wb.Builder()
    assert "when the Python that wrote them ends" in b.build(-b.weight(floats(50, 50))).to_code()


def test_a_saved_script_finds_its_weights_from_any_folder_and_when_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = wb.Builder()
    graph = b.build(-b.weight(floats(50, 50), "here"))
    Path("sub").mkdir()
    save_code(graph, Path("sub/net.py"))
    np.savez("net.weights.npz", here=np.zeros((50, 50), "float32"))  # of another graph
    exec(Path("sub/net.py").read_text(), pasted := {})
    Path("sub").rename("moved")
    for names in (pasted, runpy.run_path("moved/net.py")):
        assert names["g"].to_onnx() == graph.to_onnx()


def test_a_tensor_attribute_keeps_its_place():
    b = wb.Builder()
    graph = b.build(b.custom("Op", outputs=[("int8", [1])], first=1, table=np.eye(2), last="z"))
    assert rebuilt(graph).to_onnx() == graph.to_onnx()


def test_entries_come_back_to_the_bit():
    odd = np.array([np.nan, np.inf, -np.inf, -0.0, 0.05001, 1e-45], "f")
    arrays = [odd, -odd, odd.astype("float16"), odd.astype("float64"), odd.astype("bfloat16")]
    arrays += [np.array(5000000000001), np.array([2**64 - 1], "uint64"), np.zeros((0, 3), "f")]
    arrays += [
        np.array(["a'\"\n", "é"]),
        np.array([1 + 2j], "complex64"),
        np.array([-8, 7], "int4"),
    ]
    b = wb.Builder()
    x = b.input("x", [6])
    graph = b.build(*map(b.weight, arrays), x + odd, x * -odd, x - np.inf)
    assert rebuilt(graph).to_onnx().SerializeToString() == graph.to_onnx().SerializeToString()


@pytest.mark.parametrize(
    "name",
    [
        '"); raise SystemExit #',
        "'''\"\"\"\\",
        "a\nb\r\x00",
        "b",
        "np",
        "class",
        "0",
        "/",
        "ü‮",
        "a/1",
    ],
)
def test_names_stay_text(name):
    b = wb.Builder(name=name)
    x = b.input(name, [name])
    with b.scope(name):
        y = b.Relu(x, name=name, annotations={name: name})
    keywords = {"domain": name, "attributes": {name: name}, "outputs": [x]}
    body = b.subgraph(name)
    body.output(body.custom(name, y, **keywords))
    named = wb.function(lambda sub, value: sub.Neg(value, name=name), name="Named")
    graph = b.build(b.If(True, then_branch=body, else_branch=lambda: named(x)))
    assert outline(rebuilt(graph)) == outline(graph)


MODEL = """<ir_version: 8, opset_import: ["": 16, "local": 1, "other": 3, "ai.onnx.ml": 2]>
net (float[N,2] x, bool c, seq(float[2]) items) => (float[N,2] y, float[K] z, int64 n)
<float[N,2] opaque> {
    doubled = local.Twice<k = 2.0>(x)
    y = If(c) <
        then_branch = a () => (float[N,2] y) { y = Relu(doubled) },
        else_branch = e () => (float[N,2] y) { y = ai.onnx.ml.Binarizer<threshold = 0.1>(x) }>
    opaque = other.Op<name = "n", lambda = [1.5], t = int32[1] {7}>(x, , x)
    z = other.Op(opaque)
    n = SequenceLength(items)
}
<domain: "local", opset_import: ["": 16, "local": 1]>
Twice<k>(a) => (out) { k_ = Constant<value_float: float = @k>()  out = local.Times(a, k_) }
<domain: "local", opset_import: ["": 16]>
Times(a, b) => (out) { out = Mul(a, b) }"""


def test_a_model_with_functions_bodies_sequences_and_custom_ops():
    graph = parse(MODEL)
    again = rebuilt(graph)
    assert outline(again) == outline(graph)
    assert again.header.functions == graph.header.functions
    assert again.header.opsets == graph.header.opsets
    assert_valid(again)


def test_a_shipped_model(tmp_path):
    graph = wb.load(os.path.join(LIGHT, "light_squeezenet.onnx"))
    again = rebuilt(graph, tmp_path / "w.npz")
    assert outline(again) == outline(graph)
    feeds = {graph.inputs[0].name: floats(1, 3, 224, 224)}
    assert_same_outputs(run_in_onnxruntime(again, feeds), run_in_onnxruntime(graph, feeds))


def test_drafts_and_nodes_that_do_not_fit_keep_their_problems():
    b = wb.Builder(strict=False)
    x = b.input("x", [2])
    draft = b.build(b.And(b.Neg(x, name="x"), x, name="x") * b.weight([1, 2]))
    broken = parse("g (float[2] x, float[3] y) => (float[3] z) { z = Add(x, y) }")
    for graph in (draft, broken):
        assert outline(rebuilt(graph)) == outline(graph)
        assert rebuilt(graph).problems == graph.problems != []
