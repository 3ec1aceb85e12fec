import gc
import tracemalloc
import weakref

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.builder.support import (
    assert_computes,
    assert_refused,
    fed,
    floats,
    rebuilt,
    snapshot,
)
from tests.judge import assert_valid, parse, run_in_onnxruntime
from workbench.engine.builder.builder import journal_of
from workbench.engine.builder.op_methods import op_forms
from workbench.engine.editing.step import steps_of
from workbench.engine.ir.graph import all_nodes

X = floats(2, 3)


def names(wires):
    return [wire.name for wire in wires]


def test_default_names_and_taken_names():
    b = wb.Builder()
    assert names(b.input(shape=[2]) for _ in range(3)) == ["input", "input/1", "input/2"]
    assert names(b.weight([1.0]) for _ in range(2)) == ["init_input", "init_input/1"]
    assert names(b.Relu("input", name="r") for _ in range(3)) == ["r", "r/1", "r/2"]
    assert [node.name for node in b.nodes] == ["r", "r/1", "r/2"]
    assert b.Relu("r", name="input").name == "input/3"


def test_scopes_nest_and_prefix():
    b = wb.Builder()
    x = b.input("x", [2])
    with b.scope("scope2"):
        with b.scope("inner"):
            y, w = b.Relu(x, name="myop"), b.weight([1.0], "w")
        z = b.Neg(y)
    assert names([y, w, z, -z]) == ["scope2/inner/myop", "scope2/inner/w", "scope2/Neg", "Neg"]
    assert b.node(y).name == "scope2/inner/myop"


def test_graphs_subgraphs_and_outputs_can_be_named():
    b = wb.Builder()
    x, then = b.input("x", [2]), b.subgraph("when_true")
    y = b.If(True, then_branch=then.build(then.Relu(x)), else_branch=lambda: -x)
    model = b.build({"result": y, "again": y, "echo": x}, name="net").to_onnx()
    assert_valid(model)
    assert [output.name for output in model.graph.output] == ["result", "again", "echo"]
    assert (model.graph.name, model.graph.input[0].name, y.name) == ("net", "x", "If")
    assert wb.load(model).nodes[1].bodies["then_branch"].name == "when_true"


def test_a_node_remembers_its_line():
    b = wb.Builder()
    doubled = b.input("x", [2]) * 2
    assert b.node(doubled).source.startswith("test_names_and_edits.py:")
    assert b.node(doubled).source.endswith('doubled = b.input("x", [2]) * 2')


def test_the_line_is_the_callers_however_deep_the_call_goes():
    b = wb.Builder()
    x = b.input("x", [2, 2])
    b.Stack(x[0] % 2, x[1])
    b.iterate(lambda row: row * 2, b.sliced(x))
    b.replace(b.Relu(x), "Neg")
    nodes = [node for node in all_nodes(b.build(b.values)) if node.name]
    lines = {node.source.split(": ", 1)[1] for node in nodes}
    assert lines == {
        "b.Stack(x[0] % 2, x[1])",
        "b.iterate(lambda row: row * 2, b.sliced(x))",
        'b.replace(b.Relu(x), "Neg")',
    }


def test_generated_code_has_lines_but_what_the_product_builds_has_none():
    graph = wb.examples.mlp()
    assert {node.source for node in graph.nodes} == {None}
    assert all(node.source.startswith("<string>:") for node in rebuilt(graph).nodes if node.name)


def test_a_builder_keeps_its_parts_out_of_sight():
    b = wb.Builder()
    for builder in (b, b.subgraph()):
        assert {"Conv", "Stack", "input", "iterate", "sliced", "annotate"} <= set(dir(builder))
        assert not {"header", "emitter", "transaction", "journal", "names"} & set(dir(builder))


def test_the_builder_tells_its_values_in_order():
    b = wb.Builder()
    x, w, z = b.input("x", [2]), b.weight([1.0, 2.0], "w"), b.input("z", [2])
    product = x * w
    y = b.output(product + z + 1)
    assert (b.inputs, b.weights, b.outputs) == ([x, z], [w], [y])
    assert names(b.values) == ["Mul", "Add", "Add/1"] and b.value("Mul") is product
    assert [value.is_weight for value in (x, w, y)] == [False, True, False]


def test_an_input_with_a_default_may_be_overridden():
    b = wb.Builder()
    scale = b.input("scale", default=[2.0, 3.0])
    y = b.Mul(scale, 10, name="y")
    assert (scale.shape, scale.dtype, scale.is_constant) == ((2,), np.float32, False)
    assert_computes(b, y, {}, [20, 30])
    optimized = wb.optimize(b.build(y)).graph
    assert run_in_onnxruntime(optimized, {"scale": np.ones(2, "f")})["y"].tolist() == [10, 10]


ANNOTATIONS = {"n": 3, "f": 2.0, "s": "a\n'b'", "ns": [1, 2], "fs": [0.5], "ss": ["x", ""]}


def test_annotations_keep_their_types():
    b = wb.Builder()
    y = b.Relu(b.input("x", [2]), device=1)
    for name, value in ANNOTATIONS.items():
        assert not b.has_annotation(y, name)
        b.annotate(y, name, value)
        assert repr(b.annotation(y, name)) == repr(value) and b.has_annotation(y, name)
    assert b.annotation(y, "f", float) == 2 and b.annotation(y, "ns", list[int]) == [1, 2]
    b.remove_annotation("Relu", "device")
    assert b.annotations(y) == ANNOTATIONS == b.build(y).nodes[0].annotations
    assert_computes(b, y, {"x": X[0, :2]}, X[0, :2].clip(0))


def test_wrong_uses_of_annotations():
    b = wb.Builder()
    x = b.input("x", [2])
    y = b.Relu(x, annotations=ANNOTATIONS)
    assert_refused(b, lambda: b.annotate(y, "n", 4), "already has")
    assert_refused(b, lambda: b.annotation(y, "nope"), "no annotation 'nope'")
    assert_refused(b, lambda: b.remove_annotation(y, "nope"), "no annotation 'nope'")
    assert_refused(b, lambda: b.annotation(y, "n", float), "int, not float")
    assert_refused(b, lambda: b.annotation(y, "ns", list[str]), "list[int], not list[str]")
    assert_refused(b, lambda: b.annotate(x, "n", 1), "No node")
    for value in (None, {}, [1, "a"], [[1]], True):
        assert_refused(b, lambda value=value: b.annotate(y, "new", value), "an int, a float")


def test_a_node_in_a_body_can_be_annotated():
    b = wb.Builder()
    x = b.input("x", [2])

    def branch():
        b.annotate(y := -x, cost=2)
        return y

    y = b.If(True, then_branch=branch, else_branch=branch)
    assert b.node(y).bodies["else_branch"].nodes[0].annotations == {"cost": 2}


def test_attributes_read_back_as_python_values():
    b = wb.Builder()
    y = b.Conv(b.input("x", [1, 1, 5]), floats(1, 1, 2), strides=np.array([2]), auto_pad="VALID")
    assert b.node(y).attributes == {"strides": [2], "auto_pad": "VALID"}
    assert b.node(b.Elu(y, alpha=2)).attributes == {"alpha": 2.0}


LOADED = """<ir_version: 7, opset_import: ["": 13], producer_name: "other", doc_string: "kept">
net (float[N,3] x) => (float[N,3] y) <float[3] w = {1, 2, 3}, float[N,3] t>
{ t = Mul(x, w)  y = Relu(t) }"""


@pytest.mark.parametrize("form", ["graph", "file", "bytes", "proto"])
def test_going_on_from_a_model(form, tmp_path):
    model = onnx.parser.parse_model(LOADED)
    onnx.save(model, tmp_path / "m.onnx")
    sources = {"graph": wb.load(model), "file": tmp_path / "m.onnx", "proto": model}
    b = wb.Builder(sources.get(form, model.SerializeToString()))
    assert b.build().to_onnx() == model and b.opset == 13 and b.value("w").is_weight
    y = b.Add(b.outputs[0], b.value("t"), name="t")
    assert y.shape == ("N", 3) and y.name == "t/1"
    assert_computes(b, y, {"x": X}, (X * [1, 2, 3]).clip(0) + X * [1, 2, 3])
    after = b.build(y).to_onnx()
    assert (after.doc_string, after.ir_version, after.graph.name) == ("kept", 7, "net")
    assert after.graph.node[:2] == model.graph.node[:]


def test_going_on_at_another_opset_is_refused():
    with pytest.raises(wb.WorkbenchError, match="at opset 13"):
        wb.Builder(parse(LOADED), opset=18)


def test_each_call_is_one_step_that_can_be_undone_and_redone():
    b = wb.Builder()
    calls = [
        lambda: b.input("x", [2, 3]),
        lambda: b.weight(X, "w"),
        lambda: b.Square(b.value("x"), name="y"),
        lambda: b.value("y")[0, ::2],
        lambda: b.output("y"),
        lambda: b.annotate("y", cost=1),
        lambda: b.replace("y", "Neg"),
        lambda: b.rewire("y", 0, "w"),
        lambda: b.rename("y", "z"),
        lambda: b.delete("x"),
    ]
    states = [snapshot(b)]
    for call in calls:
        call()
        states.append(snapshot(b))
    for state in states[-2::-1]:
        b.undo()
        assert snapshot(b) == state
    assert_refused(b, b.undo, "nothing to undo")
    for state in states[1:]:
        b.redo()
        assert snapshot(b) == state
    assert_refused(b, b.redo, "nothing to redo")


def test_undo_frees_the_name_and_ends_the_value():
    b = wb.Builder()
    x = b.input("x", [2])
    y = b.Relu(x)
    b.undo()
    assert_refused(b, lambda: -y, "undone")
    assert b.Relu(x).name == "Relu"
    assert_refused(b, b.redo, "nothing to redo")


def test_replace_keeps_the_readers_and_retypes_them():
    b = wb.Builder()
    x = fed(b, x=X)
    middle = b.Add(x, 1, device=1)
    y, node_id = b.output(-middle), b.node(middle).id
    assert b.replace(middle, "ReduceSum", x, axes=[0]) is middle
    assert (y.shape, b.node(middle).id, b.annotations(middle)) == ((1, 3), node_id, {"device": 1})
    assert [node.op for node in b.nodes] == ["Constant", "ReduceSum", "Neg"]
    b.replace(middle, keepdims=0)
    assert_computes(b, y, {"x": X}, -X.sum(0))
    b.replace(middle, b.Square, x)
    assert_computes(b, y, {"x": X}, -X * X)
    b.replace(middle, lambda value: value * value + value, name="several")
    assert b.node(middle).name == "several"
    assert_computes(b, y, {"x": X}, -X * X - X)


def test_replace_by_a_value_inserts_or_bypasses():
    b = wb.Builder()
    x = fed(b, x=X)
    first = b.Relu(x)
    y = b.output(first + 1)
    b.replace(first, b.Exp(first))
    assert_computes(b, y, {"x": X}, np.exp(X.clip(0)) + 1)
    b.replace(first, x)
    assert b.build().ops == ["Exp", "Add"]
    assert_computes(b, y, {"x": X}, np.exp(X) + 1)


def test_rewire_reaches_later_values_bodies_and_composites():
    b = wb.Builder()
    x, half = fed(b, x=X, half=X.astype("float16"))
    total, loss = x + x, b.L1Loss(x, scale=2.0)
    chosen = b.If(True, then_branch=lambda: -x, else_branch=lambda: x)
    later = b.Exp(x[0])
    b.rewire(total, 1, later)
    b.rewire(chosen, x, later)
    b.rewire(loss, x, half)
    assert (chosen.shape, loss.dtype) == ((3,), np.float16)
    expected = [X + np.exp(X[0]), -np.exp(X[0]), 2 * np.abs(X).mean()]
    assert_computes(b, [total, chosen, loss], {"x": X, "half": X.astype("float16")}, expected, 1e-2)


def test_delete():
    b = wb.Builder()
    x, spare, w = fed(b, x=X), b.input("spare", [1]), b.weight([1.0])
    middle = x * 2
    y = b.output(b.Relu(middle))
    for target in (y + 1, spare, w):
        b.delete(target)
    b.delete(middle, reconnect=True)
    assert ([node.op for node in b.nodes], b.inputs, b.weights) == (["Relu"], [x], [])
    assert_computes(b, y, {"x": X}, X.clip(0))


def test_an_edit_that_breaks_something_is_refused():
    b = wb.Builder()
    x, z = fed(b, x=X, z=floats(5))
    first = b.Relu(x)
    values, indices = b.TopK(first @ floats(3, 4), 2)
    b.output(indices)
    assert_refused(b, lambda: b.rewire(first, x, z), "would break MatMul", "5 columns")
    assert_refused(b, lambda: b.rewire(first, 0, values), "cycle")
    assert_refused(b, lambda: b.rewire(first, 0, first), "cycle")
    assert_refused(b, lambda: b.rewire(first, z, x), "does not read 'z'")
    assert_refused(b, lambda: b.replace(first, "Transpose"), "would break MatMul")
    assert_refused(b, lambda: b.replace(first, "Add"), "takes 2 inputs")
    assert_refused(b, lambda: b.replace(values, "Relu", x), "still an output")
    assert_refused(b, lambda: b.delete(first), "read by MatMul", "reconnect=True")
    assert_refused(b, lambda: b.delete(x), "read by Relu")
    assert_refused(b, lambda: b.rename(x, "z"), "taken")
    assert_refused(b, lambda: b.replace("Rellu", "Neg"), "Did you mean 'Relu'?")


def test_ops_and_composites_have_forms():
    forms = op_forms(journal_of(wb.Builder()).header)
    assert forms["Pad"].attributes["mode"].default == "constant"
    assert [formal.name for formal in forms["Linear"].inputs] == ["x", "W", "b"]


def test_a_built_graph_is_fixed_replays_its_calls_and_can_be_freed():
    b = wb.Builder()
    y = b.Relu(b.input("x", [2]) + 1)
    graph = b.build(y)
    b.replace(y, "Neg")
    assert [step.after.ops for step in steps_of(graph)] == [[], ["Add"], ["Add", "Relu"]]
    assert graph.ops == ["Add", "Relu"]
    watched = weakref.ref(graph)
    del graph
    gc.collect()
    assert watched() is None


def test_a_weight_is_replaced_by_name_with_entries_or_with_a_value():
    b = wb.Builder()
    x = b.input("x", [1, 2])
    y = x @ b.weight(np.eye(2, dtype=np.float32), "w")
    b.replace("w", np.full((2, 3), 2.0))
    assert [(w.name, w.dtype) for w in b.weights] == [("w", np.float32)] and y.shape == (1, 3)
    assert b.build(y).run({"x": [[1, 2]]})[y.name].tolist() == [[6, 6, 6]]
    assert_refused(b, lambda: b.replace("w", np.ones((5, 5))), "would break MatMul")
    b.replace("w", b.weight([[1.0], [10.0]]))
    b.rewire(y, np.int64(0), -x)
    assert b.build(y).run({"x": [[1, 2]]})[y.name].tolist() == [[-21]]


def test_inputs_and_outputs_after_an_undo_leave_earlier_steps_alone():
    b = wb.Builder()
    b.output(b.input("x", [1]))
    b.output(b.input("gone", [1]))
    before = journal_of(b).steps[-1]
    b.undo()
    b.undo()
    y = b.input("y", [1])
    b.output(y, y, "x")
    for graph, names in ((b.build(), ["x", "y"]), (before.after, ["x", "gone"])):
        assert [v.name for v in graph.inputs] == [v.name for v in graph.outputs] == names


def test_many_inputs_and_outputs_take_memory_in_proportion():
    def held(count):
        tracemalloc.start()
        b = wb.Builder()
        for _ in range(count):
            b.output(b.input(None, [1]))
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert held(2000) < 6 * held(500)
