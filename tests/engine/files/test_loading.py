"""Files as people have them, and one sentence for each kind of wrong file."""

import gc
import io
import json
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.engine.files.samples import (
    ABC_FEEDS,
    EXTENSIONS,
    abc_model,
    calling_functions,
    info,
    make_model,
    nested_ifs,
    parse_model,
    saved,
    weighted_model,
)
from tests.judge import assert_valid, run_in_onnxruntime
from workbench.engine.files.loading import load_named


def assert_is_abc(graph):
    assert graph.ops == ["Add", "Mul"]
    assert run_in_onnxruntime(graph, ABC_FEEDS)["y"].tolist() == [54, 80, 110, 144]


def refusal(source):
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.load(source)
    message = str(caught.value)
    assert "\n" not in message and message[-1] in ".?"
    return message


def test_unsorted_nodes_are_sorted():
    model = abc_model()
    model.graph.node.reverse()
    assert wb.load(model).to_onnx() == abc_model()


def test_a_node_is_sorted_after_what_its_body_reads():
    graph = wb.load(
        parse_model("""g (float[4] x, bool c) => (float[4] y) {
            y = If(c) <then_branch = t () => (float[4] a) { a = Abs(late) },
                       else_branch = e () => (float[4] b) { b = Abs(x) }>
            late = Neg(x) }""")
    )
    assert graph.ops == ["Neg", "If"]
    assert_valid(graph)


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["A", "B"]), (4, ["A", "B", "C"])])
def test_a_weight_listed_as_an_input_is_a_constant_before_ir_4(ir_version, inputs):
    model = abc_model()
    model.ir_version, model.opset_import[0].version = ir_version, 8
    model.graph.initializer.append(numpy_helper.from_array(ABC_FEEDS["C"], "C"))
    graph = wb.load(model)
    assert [value.name for value in graph.inputs] == inputs
    assert graph.to_onnx() == model


def test_no_shapes_and_no_node_names():
    model = abc_model()
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    for node in model.graph.node:
        node.ClearField("name")
    graph = wb.load(model)
    assert_is_abc(graph)
    assert graph.outputs[0].shape is None and graph.to_onnx() == model


def test_the_oldest_files_state_no_opset_and_no_attribute_types():
    node = helper.make_node("Transpose", ["x"], ["y"], perm=[1, 2, 0])
    node.attribute[0].ClearField("type")
    model = make_model([node], [info("x", [2, 3, 4])], [info("y", None)], ir_version=1)
    del model.opset_import[:]
    graph = wb.load(model)
    assert (graph.opset, graph.outputs[0].shape) == (1, (3, 4, 2))


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("name", ["MODEL{upper}", "model", "model.bak", "a.onnx", "a.json"])
def test_any_file_name_opens(tmp_path, extension, name):
    path = saved(wb.load(abc_model()), tmp_path, extension)
    path = path.rename(tmp_path / name.format(upper=extension.upper()))
    assert_is_abc(wb.load(path))
    assert wb.load(path.read_bytes()).ops == ["Add", "Mul"]
    assert load_named(path.read_bytes(), path.name).ops == ["Add", "Mul"]


@pytest.mark.parametrize("extension", EXTENSIONS[1:])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_from_windows(tmp_path, extension, encoding):
    model = abc_model()
    model.doc_string = "Two\nlines, é"
    path = saved(wb.load(model), tmp_path, extension)
    expected = wb.load(path).to_onnx()
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert wb.load(path).to_onnx() == expected
    assert expected.doc_string == model.doc_string


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_files_that_onnx_wrote(tmp_path, extension):
    onnx.save(abc_model(), tmp_path / f"m{extension}")
    assert_is_abc(wb.load(tmp_path / f"m{extension}"))


def test_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    wb.load(abc_model()).save("~/m.onnx")
    assert (tmp_path / "m.onnx").exists()
    assert_is_abc(wb.load("~/m.onnx"))


def test_a_graph_outlives_its_file(tmp_path):
    model, _ = weighted_model(1_100_000)
    path = tmp_path / "m.onnx"
    onnx.save(model, path)
    graph = wb.load(path)
    path.write_bytes(b"")
    assert graph.to_onnx() == model


def test_a_long_chain_in_reverse_order():
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(3000))]
    graph = wb.load(make_model(nodes, [info("v0")], [info("v3000")]))
    assert [node.output.name for node in graph.nodes] == [f"v{i + 1}" for i in range(3000)]


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, b"data")
    return file.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


WRONG_FILES = {
    "empty": b"",
    "is empty": b"\xef\xbb\xbf \r\n",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html lang='en'><head></head></html>",
    "PyTorch": zipped("archive/data.pkl"),
    "PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "safetensors": safetensors(),
    "zip archive": zipped("model.onnx"),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\x14\0",
    'no field named "hidden_size"': b'{"hidden_size": 768}',
    "holds no graph": b"{}",
}


@pytest.mark.parametrize("cause", WRONG_FILES)
@pytest.mark.parametrize("name", ["model.onnx", "model.json"])
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, cause, name):
    (tmp_path / name).write_bytes(WRONG_FILES[cause])
    message = refusal(tmp_path / name)
    assert cause in message.split(name)[1]


@pytest.mark.parametrize("producer", ["ORTModule", "TFL3", "m" * 252 + "ustard"])
def test_a_model_is_not_taken_for_another_kind_of_file(producer):
    model = abc_model()
    model.producer_name = producer
    assert wb.load(model.SerializeToString()).to_onnx() == model


def test_other_bytes_are_no_model():
    assert "not an ONNX model" in refusal(b"Access denied")


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_cut_off_file(tmp_path, extension):
    whole = saved(wb.load(weighted_model(2100)[0]), tmp_path, extension).read_bytes()
    for length in (len(whole) // 2, len(whole) - 3, 30):
        assert "cut off" in refusal(whole[:length])


def test_a_file_cut_between_its_graph_and_its_opsets():
    model = abc_model()
    del model.opset_import[:]
    assert "names no opset" in refusal(model.SerializeToString())


def test_what_is_no_file(tmp_path):
    (tmp_path / "resnet.onnx").touch()
    os.mkfifo(tmp_path / "pipe")
    assert "is a folder; name a model in it, such as 'resnet.onnx'" in refusal(tmp_path)
    assert "does not exist. Did you mean 'resnet.onnx'?" in refusal(tmp_path / "resnt.onnx")
    assert "does not exist" in refusal(tmp_path / "no" / "m.onnx")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    assert "cannot be read" in refusal(tmp_path / ("n" * 5000))
    assert "not a path" in refusal("")
    assert "got int" in refusal(3)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y)  y = Neg(a)", "has a cycle"),
        ("y = Neg(y)", "has a cycle"),
        ("y = Add(x, ghost)", "reads the value 'ghost', which is missing"),
        ("z = Neg(x)", "returns the value 'y', which is missing"),
        ("y = Neg(x)  y = Abs(x)", "defines the value 'y' twice"),
    ],
)
def test_a_graph_that_is_not_joined_up(nodes, cause):
    assert cause in refusal(parse_model(f"g (float[4] x) => (float[4] y) {{ {nodes} }}"))
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "float32[3] takes 12 bytes, but it holds 8"),
        ({"dims": [3], "raw_data": bytes(80_000)}, "takes 12 bytes, but it holds 80,000"),
        ({"dims": [3], "float_data": [1, 2]}, "takes 3 values, but it holds 2"),
        ({"dims": [2**40, 2**40]}, "disagrees with its data"),
        ({"dims": [-1, -1], "float_data": [1]}, "negative size"),
        ({"dims": [1] * 65, "float_data": [1]}, "65 axes, and the limit is 64"),
        ({"data_type": 99}, "element type 99"),
    ],
)
@pytest.mark.parametrize("place", ["weight", "Constant", "ConstantOfShape", "function"])
def test_a_tensor_that_disagrees_with_itself(fields, cause, place):
    tensor = TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    model = abc_model()
    if place == "weight":
        model.graph.initializer.append(tensor)
    elif place == "function":
        model.functions.add().node.append(helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.node.append(helper.make_node(place, [], ["w"], value=tensor))
    message = refusal(model.SerializeToString())
    assert "'w'" in message and cause in message


def test_names_must_be_text_but_doc_strings_need_not():
    model = abc_model()
    model.doc_string = "caf?"
    encoded = model.SerializeToString()
    assert "not UTF-8" in refusal(encoded.replace(b"sum", b"s\xe9m"))
    latin = encoded.replace(b"caf?", b"caf\xe9")
    assert wb.load(latin).to_onnx().SerializeToString() == latin


def test_a_newer_opset_loads_and_draws():
    model = abc_model()
    model.opset_import[0].version = 99
    model.graph.node[1].op_type = "FutureOp"
    graph = wb.load(model)
    assert len(graph.problems) == 1 and "opset 99" in graph.problems[0]
    assert "FutureOp" in wb.draw(graph).svg
    assert graph.to_onnx() == model


@pytest.mark.parametrize("depth", [31, 40, 300])
def test_subgraphs_nested_past_the_limit(depth):
    assert "nested over 30 deep" in refusal(nested_ifs(depth))


@pytest.mark.parametrize(
    ("start", "level"),
    [
        ('{"graph": ', '{"node": [{"attribute": [{"g": '),
        ("graph {", "node { attribute { g { "),
        ("<ir_version: 10> g () => () {", "y = If(c) <then_branch = g () => () { "),
    ],
)
def test_text_nested_without_end(start, level):
    assert "nested over 30 deep" in refusal((start + level * 5000).encode())


def test_functions_that_never_end():
    assert "calls itself" in refusal(calling_functions(["b = f.F1(a)", "b = f.F0(a)"]))
    doubling = [f"t = f.F{i}(a)  b = f.F{i}(t)" for i in range(1, 26)]
    assert "over 1,000,000 nodes" in refusal(calling_functions([*doubling, "b = Neg(a)"]))
    chain = [f"b = f.F{i}(a)" for i in range(1, 31)]
    assert "nested over 30 deep" in refusal(calling_functions([*chain, "b = Neg(a)"]))
    assert wb.load(calling_functions([*chain[:-1], "b = Neg(a)"])).outputs[0].shape == (4,)


def test_a_list_of_subgraphs_may_not_read_outer_values():
    model = abc_model()
    body = helper.make_graph([helper.make_node("Neg", ["A"], ["n"])], "b", [], [info("n")])
    model.graph.node.append(helper.make_node("Switch", [], ["z"], domain="f", cases=[body]))
    assert "list of subgraphs" in refusal(model)
    model.graph.node[2].attribute[0].graphs[0].input.append(info("A"))
    assert wb.load(model).to_onnx() == model


@pytest.mark.parametrize("places", [[5, 1], [[1, 2], [0, 1]]])
def test_a_sparse_weight_reads_as_dense(places):
    model = abc_model()
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "s"),
        numpy_helper.from_array(np.array(places)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert wb.load(model).weights[0].array.tolist() == [[0, 8, 0], [0, 0, 7]]


def test_a_weight_may_be_listed_twice_only_with_the_same_bits():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {0, 2}, %s> { y = Add(x, w) }"
    graph = wb.load(parse_model(text % "float[2] w = {0, 2}"))
    assert len(graph.weights) == 1
    assert graph.run({"x": [1, 1]})["y"].tolist() == [1, 3]
    for other in ("float[2] w = {0, 3}", "float[2] w = {-0.0, 2}", "float[1,2] w = {0, 2}"):
        assert "'w'" in refusal(parse_model(text % other))
