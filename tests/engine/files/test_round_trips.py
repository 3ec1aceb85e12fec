"""What is saved comes back, in each of the four formats."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.engine.files.samples import (
    ABC_FEEDS,
    EXTENSIONS,
    abc_model,
    info,
    make_model,
    model_with_everything,
    nested_ifs,
    parse_model,
    saved,
    weighted_model,
)
from tests.judge import assert_valid, node_cases, run_in_onnxruntime
from tests.versions import require

pytestmark = pytest.mark.filterwarnings("error", "ignore:The onnxtxt format is experimental")
each_format = pytest.mark.parametrize("extension", EXTENSIONS)

WHEEL_DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
ODD_NAMES = ["/a/b.0", "onnx::Add_1", "<unk>", 'say "hi"', "end\\", "é 名", "float", "inf", "a\nb"]


@pytest.fixture
def through(tmp_path, extension):
    """Saves a model and loads it again."""
    return lambda model: wb.load(saved(wb.load(model), tmp_path, extension))


@each_format
def test_a_plus_b_times_c(tmp_path, extension):
    path = saved(wb.load(abc_model()), tmp_path, extension)
    for model in (wb.load(path), onnx.load(path)):
        assert_valid(model)
        assert run_in_onnxruntime(model, ABC_FEEDS)["y"].tolist() == [54, 80, 110, 144]


@each_format
@pytest.mark.parametrize("optimized", [False, True])
def test_saving_again_gives_the_same_bytes(tmp_path, extension, optimized):
    graph = wb.load(weighted_model(2100)[0])
    if optimized:
        graph = wb.optimize(graph, check=False).graph
    first = saved(graph, tmp_path, extension).read_bytes()
    path = saved(graph, tmp_path, extension)
    assert path.read_bytes() == first
    assert saved(wb.load(path), tmp_path, extension).read_bytes() == first


@pytest.mark.parametrize("size", [1, 2047, 2048, 4096, 1_100_000])
def test_large_weights_give_the_bytes_that_protobuf_writes(tmp_path, size):
    model, expected = weighted_model(size)
    encoded = model.SerializeToString()
    for source in (model, encoded):
        graph = wb.load(source)
        assert saved(graph, tmp_path).read_bytes() == encoded
    graph = wb.load(tmp_path / "model.onnx")
    assert graph.to_onnx() == model
    array = graph.weights[0].array
    assert array.flags.aligned and not array.flags.writeable
    np.testing.assert_allclose(graph.run({"x": np.zeros(size, "f")})["y"], expected, atol=1e-6)


@each_format
def test_a_long_weight_keeps_every_byte(through):
    array = np.random.default_rng(0).choice(np.uint8([*b'\\"7a\n', 0, 255]), 50_000)
    graph = through(make_model([], [], [], {"w": array}))
    np.testing.assert_array_equal(graph.weights[0].array, array)


def test_a_large_tensor_in_any_attribute_is_kept(tmp_path):
    table = np.arange(5000, dtype=np.float32)
    node = helper.make_node("Look", [], ["y"], domain="mine", t=numpy_helper.from_array(table))
    model = make_model([node], [], [info("y")])
    graph = wb.load(model.SerializeToString())
    np.testing.assert_array_equal(graph.nodes[0].attributes["t"], table)
    assert saved(graph, tmp_path).read_bytes() == model.SerializeToString()


def test_a_given_model_is_neither_changed_nor_shared():
    model, _ = weighted_model()
    before = model.SerializeToString()
    graph = wb.load(model)
    assert model.SerializeToString() == before
    model.graph.initializer[0].raw_data = b""
    model.graph.node[2].op_type = "Max"
    graph.to_onnx().graph.node[2].op_type = "Min"
    assert graph.to_onnx().SerializeToString() == before


def test_the_models_in_the_onnx_wheel_come_back_equal():
    paths = [*WHEEL_DATA.glob("light/*.onnx"), *WHEEL_DATA.glob("simple/*/model.onnx")]
    assert len(paths) > 20
    for path in paths:
        assert wb.load(path).to_onnx() == onnx.load(path), path


def test_the_backend_node_cases_come_back_equal():
    assert len(node_cases()) > 1000
    for case in node_cases():
        saved_again = wb.load(case.model).to_onnx().SerializeToString()
        assert saved_again == case.model.SerializeToString(), case.name


@pytest.mark.parametrize("extension", EXTENSIONS[1:])
def test_each_op_survives_a_text_format(tmp_path, extension):
    """ONNX's own printer is the judge: it shows raw and listed data alike."""
    single = (case.model for case in node_cases() if len(case.model.graph.node) == 1)
    for op, model in {model.graph.node[0].op_type: model for model in single}.items():
        back = onnx.load(saved(wb.load(model), tmp_path, extension))
        assert onnx.printer.to_text(back) == onnx.printer.to_text(model), op


def test_everything_that_a_model_holds_comes_back(tmp_path):
    model = model_with_everything()
    assert wb.load(model).to_onnx() == model
    assert saved(wb.load(model), tmp_path).read_bytes() == model.SerializeToString()


@each_format
def test_names_survive(through, extension):
    if extension == ".onnxtxt":
        require(onnx="1.22")  # for quoted sizes
    names = ["x", *ODD_NAMES]
    nodes = [
        helper.make_node("Neg", [a], [b], name=b) for a, b in zip(names, ODD_NAMES, strict=False)
    ]
    model = make_model(nodes, [info("x", ["batch size", "2*N"])], [info(names[-1], [None, None])])
    model.graph.name = "my graph/1"
    graph = through(model)
    assert [node.name for node in graph.nodes] == ODD_NAMES
    assert [node.output.name for node in graph.nodes] == ODD_NAMES
    assert (graph.name, graph.inputs[0].shape) == ("my graph/1", ("batch size", "2*N"))


@each_format
def test_names_appear_in_the_picture(through):
    model = abc_model()
    model.graph.node[0].name = "my_adder"
    model.graph.node[1].output[0] = model.graph.output[0].name = "the_product"
    svg = wb.draw(through(model)).svg
    assert "my_adder" in svg and "the_product" in svg


@each_format
def test_a_graph_of_constants_keeps_every_bit(through, extension):
    if extension == ".onnxtxt":
        require(onnx="1.23")  # for subnormal floats
    floats = [np.nan, np.inf, -np.inf, -0.0, 0.05001, 0.05, 3.4028235e38, 1e-45]
    arrays = {
        "f": np.array(floats, np.float32),
        "d": np.array([*floats, 1 / 3, -np.nan]),
        "i": np.array([5000000000001, -(2**63), 2**63 - 1]),
    }
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        for name, array in arrays.items()
    ]
    nodes.append(helper.make_node("Constant", [], ["listed"], value_floats=floats))
    arrays["listed"] = arrays["f"]
    outputs = [
        info(name, array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
        for name, array in arrays.items()
    ]
    graph = through(make_model(nodes, [], outputs))
    assert graph.ops == []
    for name, found in run_in_onnxruntime(graph, {}).items():
        assert found.tobytes() == arrays[name].tobytes(), name


@each_format
def test_weights_of_every_dtype_survive(through):
    weights = {"text": np.array(["é", "", 'a"b'], object), "none": np.array([], object)}
    for code in helper.get_all_tensor_dtypes() - {TensorProto.STRING}:
        dtype = helper.tensor_dtype_to_np_dtype(code)
        weights[f"w{code}"] = np.array([1, -2, 0, 1, 0.5]).astype(np.int64).astype(dtype)
    graph = through(make_model([], [], [], weights))
    for weight, expected in zip(graph.weights, weights.values(), strict=True):
        assert weight.dtype == expected.dtype
        assert repr(weight.array.tolist()) == repr(expected.tolist()), expected.dtype


@each_format
def test_an_edge_from_the_second_output_survives(through):
    graph = through(
        parse_model("""g (float[4] x) => (int64[2] y) <int64[1] k = {2}> {
            values, places = TopK(x, k)   y = Neg(places) }""")
    )
    assert graph.nodes[1].inputs[0] is graph.nodes[0].outputs[1]
    assert run_in_onnxruntime(graph, {"x": np.float32([1, 9, 3, 7])})["y"].tolist() == [-1, -3]


@each_format
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Softmax", ["x"], {"axis": 2}),
        ("Gather", ["x", "pads"], {"axis": -1}),
        ("ReduceProd", ["x"], {"axes": [1, 2], "keepdims": 1}),
        ("ReduceSum", ["x"], {"axes": [0], "keepdims": 0}),
        ("Pad", ["x", "pads"], {"mode": "reflect"}),
        ("Pad", ["x", "pads"], {"mode": "edge"}),
        ("Resize", ["x", "roi", "scales"], {"mode": "cubic", "cubic_coeff_a": -0.5}),
        ("Resize", ["x", "roi", "scales"], {"mode": "nearest", "nearest_mode": "ceil"}),
        ("DepthToSpace", ["x"], {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", ["x"], {"blocksize": 2}),
    ],
)
def test_attributes_survive(through, op, inputs, attributes):
    model = make_model(
        [helper.make_node(op, inputs, ["y"], **attributes)],
        [info("x", [1, 4, 4, 4]), info("pads", [8], TensorProto.INT64)],
        [info("y", None)],
        {"roi": np.float32([]), "scales": np.float32([1, 1, 2, 1.5])},
        opset=12,
    )
    graph = through(model)
    assert graph.nodes[0].attributes == attributes
    x = np.arange(64, dtype=np.float32).reshape(1, 4, 4, 4) / 32
    feeds = {"x": x, "pads": np.array([0, 0, 1, 2, 0, 0, 2, 1])}
    np.testing.assert_array_equal(*(run_in_onnxruntime(m, feeds)["y"] for m in (graph, model)))


@each_format
def test_a_function_keeps_its_default_attributes(through):
    model = parse_model("""g (float[2] x) => (float[2] y) { y = f.Leak(x) }
        <domain: "f", opset_import: ["": 21], doc_string: "Leaks">
        Leak <slope: float = 0.25> (float[2] a) => (b) {
            b = LeakyRelu<alpha: float = @slope>(a) }""")
    graph = through(model)
    assert graph.to_onnx() == model
    assert run_in_onnxruntime(graph, {"x": np.float32([-4, 4])})["y"].tolist() == [-1, 4]


@each_format
def test_subgraphs_keep_their_names_and_metadata(through):
    model = nested_ifs(2)
    outer = model.graph.node[0]
    outer.attribute[1].g.name = "scope/then"
    outer.attribute[0].g.node[0].metadata_props.add(key="where", value='else "branch"')
    node = through(model).to_onnx().graph.node[0]
    assert node.attribute[1].g.name == "scope/then"
    assert node.attribute[0].g.node[0].metadata_props[0].value == 'else "branch"'
    assert not node.attribute[1].g.node[0].attribute[0].g.node[0].metadata_props


@each_format
def test_subgraphs_nest_up_to_the_limit(through):
    graph = through(nested_ifs(30))
    for _ in range(30):
        graph = graph.nodes[0].bodies["then_branch"]
    assert graph.ops == ["Neg"]


@pytest.mark.parametrize("extension", EXTENSIONS[1:])
def test_a_text_format_warns_of_unknown_fields(tmp_path, extension):
    model = abc_model()
    model.graph.node[1].MergeFromString(b"\xf8\x07\x2a")
    with pytest.warns(UserWarning, match="cannot hold the unknown fields of node 'mul'") as caught:
        path = saved(wb.load(model), tmp_path, extension)
    assert caught[0].filename.endswith("samples.py")
    assert wb.load(path).ops == ["Add", "Mul"]


def test_text_syntax_warns_of_each_remark_that_it_drops(tmp_path):
    model = abc_model()
    for node in model.graph.node:
        node.doc_string = "About it"
    model.graph.input[0].metadata_props.add(key="unit", value="m")
    said = "the doc string of node 'add' and node 'mul', nor the metadata of value 'A'"
    with pytest.warns(UserWarning, match=said):
        saved(wb.load(model), tmp_path, ".onnxtxt")


def test_text_syntax_warns_of_the_bits_inside_a_nan(tmp_path):
    weights = {"w": np.uint32([0x7FC00123]).view(np.float32)}
    with pytest.warns(UserWarning, match="the bits inside a NaN of tensor 'w'"):
        saved(wb.load(make_model([], [], [], weights)), tmp_path, ".onnxtxt")


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (b"\xff\xfe", "not text"),
        ("a\0b", "NUL character"),
        ([numpy_helper.from_array(np.ones(1))], "the tensors in attribute 'a'"),
    ],
)
def test_text_syntax_refuses_to_lose_meaning(tmp_path, value, said):
    model = make_model([helper.make_node("Op", [], ["y"], domain="f", a=value)], [], [info("y")])
    with pytest.raises(wb.WorkbenchError, match=said):
        saved(wb.load(model), tmp_path, ".onnxtxt")
    assert not list(tmp_path.iterdir())
    assert wb.load(saved(wb.load(model), tmp_path, ".json")).to_onnx() == model


def test_text_syntax_refuses_a_sparse_tensor(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="cannot hold the sparse tensor 'sparse'"):
        saved(wb.load(model_with_everything()), tmp_path, ".onnxtxt")
