import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.precision.models import dense, normal, quantised, runtime_error, with_outlier
from tests.judge import assert_valid

X = {"x": normal(16, 32)}
SYMMETRIC = {"extra_options": {"ActivationSymmetric": True}}
WAYS = {
    "dynamic": ("MatMul", None, {}),
    "dynamic Gemm": ("Gemm", None, {}),
    "QDQ, which absorbs each Relu": ("Gemm", X, {}),
    "QDQ, which keeps each Relu": ("Gemm", X, SYMMETRIC),
    "QDQ of products alone": ("MatMul", X, {"op_types_to_quantize": ["MatMul"]}),
}


@pytest.mark.parametrize(("op", "calibration", "options"), WAYS.values(), ids=WAYS)
def test_each_row_is_what_onnxruntime_gives_with_that_layer_excluded(
    op, calibration, options, tmp_path
):
    graph = with_outlier(op)
    rows = wb.sensitivity(graph, quantised(graph, tmp_path, calibration, **options), X)
    assert rows[0].node is next(node for node in graph.nodes if node.name == "second")
    assert len(rows) == 4
    for row in rows:
        excluded = rows.names([row])
        again = quantised(graph, tmp_path, calibration, nodes_to_exclude=excluded, **options)
        assert row.relative_error == pytest.approx(runtime_error(graph, again, X), rel=0.1)
    for count in range(5):
        assert_valid(mended := rows.restore(count))
    assert runtime_error(graph, mended, X) < 1e-6


def with_int8_weights(graph, stored_as):
    """Weight-only quantisation, in the three forms that tools leave."""
    model = graph.to_onnx()
    for weight in list(model.graph.initializer):
        array = onnx.numpy_helper.to_array(weight)
        scale = np.abs(array).max() / np.float32(127)
        codes, name = np.rint(array / scale).astype(np.int8), weight.name
        model.graph.initializer.remove(weight)
        make = onnx.helper.make_node
        arrays, nodes = {f"{name}q": codes, f"{name}s": np.array(scale)}, []
        if stored_as == "floats":
            arrays = {name: codes * scale}
        elif stored_as == "DequantizeLinear":
            nodes = [make("DequantizeLinear", list(arrays), [name])]
        else:
            nodes = [make("Mul", [f"{name}f", f"{name}s"], [name])]
            nodes.append(make("Cast", [f"{name}q"], [f"{name}f"], to=1))
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, n) for n, x in arrays.items()
        )
        for node in nodes:
            model.graph.node.insert(0, node)
    return wb.load(model)


@pytest.mark.parametrize("stored_as", ["DequantizeLinear", "Cast", "floats"])
def test_weight_only_models_are_ranked(stored_as):
    graph = with_outlier()
    rows = wb.sensitivity(graph, with_int8_weights(graph, stored_as), X)
    assert (len(rows), rows[0].node.name) == (4, "second")
    assert runtime_error(graph, rows.restore(1), X) == pytest.approx(rows[0].relative_error, 1e-3)
    assert rows[0].relative_error < 0.1 * rows.relative_error


def test_layers_are_found_by_structure_when_every_name_has_changed(tmp_path):
    graph = with_outlier()
    model = quantised(graph, tmp_path).to_onnx()
    inner = {name for node in model.graph.node for name in node.output} - {"y"}
    renamed = {name: f"v{number}" for number, name in enumerate(sorted(inner))}
    for node in model.graph.node:
        node.name = ""
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    del model.graph.value_info[:]
    rows = wb.sensitivity(graph, model, X)
    assert (len(rows), rows[0].node.name) == (4, "second")


def test_a_quantiser_that_moved_to_a_newer_opset(tmp_path):
    graph = with_outlier(opset=13)
    newer = wb.optimize(quantised(graph, tmp_path), [], opset=18, check=False).graph
    rows = wb.sensitivity(graph, newer, X)
    assert rows[0].node in graph.nodes
    assert runtime_error(graph, rows.restore(4), X) < 1e-6


def test_a_float16_model_is_ranked_too():
    b = wb.Builder(opset=18)
    x = b.Exp(dense(b, b.input("x", ["N", 32]), "first"))
    graph = b.build({"y": b.Sin(dense(b, x * 40.0, "second"))})
    rows = wb.sensitivity(graph, wb.optimize(graph, ["add_fp16_cast"], check=False).graph, X)
    assert len(rows) == 5
    assert_valid(mended := rows.restore(5))
    assert runtime_error(graph, mended, X) < 1e-3


@pytest.fixture
def rows(tmp_path):
    graph = with_outlier()
    return wb.sensitivity(graph, quantised(graph, tmp_path), X)


def test_a_tolerance_restores_the_fewest_layers_that_meet_it(rows):
    assert rows.names(tolerance=0.1) == ["second"]
    assert runtime_error(rows.original, rows.restore(tolerance=0.1), X) <= 0.1
    assert rows.restore(tolerance=5) is rows.approximate
    assert len(rows.names(tolerance=1e-6)) == 4
    assert rows.restore(["third", "first"]).ops.count("MatMulInteger") == 2


def test_a_rounding_that_two_layers_share_is_pointed_out(tmp_path):
    b = wb.Builder(opset=18)
    up, down = normal(32, 32, scale=0.2), normal(32, 32, scale=0.2, seed=1)
    up -= up.mean(0)
    up[:, 0], down[0] = 0.5, 0  # on positive inputs, one channel is huge and of no use
    hidden = b.MatMul(b.input("x", ["N", 32]), b.weight(up), name="up")
    graph, feeds = b.build({"y": b.MatMul(hidden, b.weight(down), name="down")}), {"x": X["x"] + 6}
    rows = wb.sensitivity(graph, quantised(graph, tmp_path, feeds, per_channel=True), feeds)
    assert "restored together: 'up', 'down'" in str(rows)


def test_it_shows_as_a_table_with_bars_and_as_colours(rows):
    shown = rows._repr_mimebundle_()
    assert shown["text/plain"].splitlines()[3].startswith("MatMul 'second'")
    assert "####" in shown["text/plain"]
    assert shown["image/svg+xml"] == wb.draw(rows.original, color_by=rows).svg
    assert shown["image/svg+xml"] != wb.draw(rows.original).svg


def test_what_restoring_cannot_mend_is_told(rows):
    model = rows.approximate.to_onnx()
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "LeakyRelu"
    other = wb.sensitivity(rows.original, model, X)
    assert "they differ in more" in str(other)
    with pytest.raises(wb.WorkbenchError, match="Even with every layer restored"):
        other.restore(tolerance=1e-4)


def test_two_equal_models_have_no_rows():
    rows = wb.sensitivity(with_outlier(), with_outlier(), X)
    assert (list(rows), rows.relative_error) == ([], 0)
    assert "No layer" in rows._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "count of layers or a `tolerance`"),
        ((1,), {"tolerance": 0.1}, "not both"),
        ((0.05,), {}, "write `tolerance=`"),
        ((-1,), {}, "from 0 up"),
        (("secnod",), {}, "Did you mean 'second'"),
    ],
)
def test_bad_requests_are_refused(rows, arguments, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        rows.restore(*arguments, **options)


def test_another_model_is_refused():
    with pytest.raises(wb.WorkbenchError, match="not two forms of one model"):
        wb.sensitivity(with_outlier(), wb.examples.arithmetic(), X)


def test_a_huge_table_that_does_little_harm_is_restored_last(tmp_path):
    b = wb.Builder(opset=18)
    x = b.Gather(b.weight(normal(4000, 32)), b.input("ids", ["N"], "int64"), name="table")
    for seed in range(8):
        x = dense(b, b.Tanh(x), f"layer{seed}", seed=seed)
    graph, feeds = b.build({"y": x}), {"ids": np.arange(64)}
    rows = wb.sensitivity(graph, quantised(graph, tmp_path), feeds)
    assert rows[-1].node.name != "table"
    assert rows.names(9)[-1] == "table"
    assert rows.restore(["table"]).to_onnx().ByteSize() > 3 * rows.restore(8).to_onnx().ByteSize()


def test_a_table_whose_codes_go_straight_into_a_product_is_named_with_it(tmp_path):
    b = wb.Builder(opset=18)
    x = b.Gather(b.weight(normal(50, 32)), b.input("ids", ["N"], "int64"), name="table")
    graph, feeds = b.build({"y": dense(b, x, "layer")}), {"ids": np.arange(50)}
    names = wb.sensitivity(graph, quantised(graph, tmp_path), feeds).names(tolerance=1e-6)
    assert runtime_error(graph, quantised(graph, tmp_path, nodes_to_exclude=names), feeds) < 1e-6
