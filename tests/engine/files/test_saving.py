"""Atomic saves, and what is written for a graph that was edited."""

import resource
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.engine.files.samples import (
    ABC_FEEDS,
    abc_model,
    model_with_everything,
    nested_ifs,
    parse_model,
    saved,
    weighted_model,
)
from tests.judge import assert_valid, run_in_onnxruntime
from workbench.engine.files.atomic import write_atomically


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def edited(model):
    """The same graph, no longer known to be as it was loaded."""
    return replace(wb.load(model))


def test_a_failed_write_leaves_the_loaded_file_whole(tmp_path):
    path = saved(wb.load(weighted_model()[0]), tmp_path)
    graph, before = wb.load(path), contents(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))  # as if the disk filled up
    try:
        with pytest.raises(wb.WorkbenchError, match=r"Cannot write .*model\.onnx"):
            graph.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_permissions_and_links_are_kept(tmp_path):
    real, link = tmp_path / "real.onnx", tmp_path / "link.onnx"
    real.touch(0o640)
    link.symlink_to(real)
    wb.load(abc_model()).save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert onnx.load(real) == abc_model()


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "new", b"data")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize(
    ("name", "cause"),
    [("no/m.onnx", "folder does not exist"), ("", "is a folder"), ("m.svg", r"use \.onnx, \.json")],
)
def test_a_wrong_target(tmp_path, name, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load(abc_model()).save(tmp_path / name)
    assert not contents(tmp_path)


@pytest.mark.parametrize(("name", "start"), [("M.JSON", b"{"), ("m", b"\x08"), ("m.pb", b"\x08")])
def test_the_extension_picks_the_format(tmp_path, name, start):
    wb.load(abc_model()).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_an_edit_loses_nothing_else():
    model = model_with_everything()
    model.graph.value_info.add(name="w", type=model.graph.input[0].type, doc_string="A weight")
    model.graph.value_info.reverse()
    with_dead_node = onnx.ModelProto.FromString(model.SerializeToString())
    with_dead_node.graph.node.add(op_type="Neg", input=["x"], output=["unused"])
    graph = wb.load(with_dead_node)
    assert replace(graph, nodes=graph.nodes[:-1]).to_onnx() == model


def test_an_edited_ir_3_model_keeps_its_weights_constant():
    model = abc_model()
    model.ir_version, model.opset_import[0].version = 3, 8
    model.graph.initializer.append(numpy_helper.from_array(ABC_FEEDS["C"], "C"))
    written = edited(model).to_onnx()
    assert_valid(written)
    assert [value.name for value in wb.load(written).inputs] == ["A", "B"]


@pytest.mark.parametrize("declared", ["float[]", "float[7]", "int64[4]", "float[4,1]", ""])
def test_a_missing_or_stale_declaration_is_made_right(declared):
    text = f"g (float[4] x) => ({declared} y) <{declared} t> {{ t = Neg(x)  y = Abs(t) }}"
    written = edited(parse_model(text)).to_onnx()
    assert_valid(written)
    assert written.graph.output[0].type == written.graph.input[0].type


def test_a_declaration_that_holds_is_kept():
    text = "g (float[N] x) => (int64[1,found] y) <float[] t> { t = Neg(x)  y = NonZero(t) }"
    model = parse_model(text)
    assert edited(model).to_onnx() == model


def test_names_never_clash_across_subgraphs():
    graph = edited(
        parse_model("""g (float[2] x, int64 n) => (float[2] y) {
            [same] t = Neg(x)
            [same] u = Loop(n, "", t) <body = b (int64 i, bool c, float[2] x)
                => (bool d, float[2] y) { d = Identity(c)   y = Add(x, t) }>
            [same_1] y = Mul(u, x) }""")
    )
    assert_valid(graph)
    assert [node.name for node in graph.to_onnx().graph.node] == ["same", "same_2", "same_1"]
    found = run_in_onnxruntime(graph, {"x": np.float32([1, 2]), "n": np.array(2)})
    assert found["y"].tolist() == [-3, -12]


def test_a_body_may_return_an_outer_value():
    graph = edited(
        parse_model("""g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <then_branch = t () => (float[2] x) {},
                       else_branch = e () => (float[2] n) { n = Neg(x) }> }""")
    )
    assert_valid(graph)
    found = run_in_onnxruntime(graph, {"x": np.float32([1, 2]), "c": np.array(True)})
    assert found["y"].tolist() == [1, 2]


def test_a_body_that_reads_outer_values_is_no_model():
    body = wb.load(nested_ifs(1)).nodes[0].bodies["then_branch"]
    with pytest.raises(wb.WorkbenchError, match="reads 'x', a value from outside"):
        body.to_onnx()
