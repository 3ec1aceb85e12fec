"""What must hold for every pass of the catalogue, tried on variations of its own example."""

import importlib
import pkgutil

import numpy as np
import pytest
from onnx import TensorProto, helper

import workbench as wb
from tests import passes_page
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from tests.versions import require
from workbench.engine import passes as package
from workbench.engine.ir.types import type_to_proto
from workbench.engine.passes.catalogue import THEMES
from workbench.engine.rewriting.base import Pass
from workbench.engine.rewriting.driver import Driver
from workbench.engine.sampling.seeded import sample_inputs

# A draft has no ONNX form to vary or to run: see test_drafts_and_interface.py.
REPAIRS = ("homogenize_input_dtypes", "dedup_op_and_var_names")


def each(passes):
    return pytest.mark.parametrize("pass_", list(passes), ids=lambda pass_: pass_.name)


every_pass = each(wb.passes)
every_onnx_pass = each(p for p in wb.passes if p.name not in REPAIRS)
every_editing_pass = each(p for p in wb.passes if p.whole is None)


def run(pass_, graph):
    return wb.optimize(graph, [pass_.for_example], check=False)


def check(pass_, model, more_feeds=None):
    """Run the pass, and hold the result to what its kind promises."""
    history = run(pass_, model)
    result = history.graph.to_onnx()
    assert_valid(result)
    if pass_.kind != "interface":
        assert list(result.graph.input) == list(model.graph.input)
        assert list(result.graph.output) == list(model.graph.output)
    if pass_.name == "dequantize_quantize_pair_elimination":
        require(onnxruntime="1.24")  # for a QuantizeLinear of opset 23 or later
    if pass_.kind == "exact":
        feeds = sample_inputs(wb.load(model)) | (more_feeds or {})
        assert_same_outputs(run_in_onnxruntime(result, feeds), run_in_onnxruntime(model, feeds))
    return history


def declared(value, name=None):
    return helper.make_value_info(name or value.name, type_to_proto(value.type))


def inner_values(graph):
    made = (value for node in graph.nodes for value in node.outputs)
    return [v for v in made if v and v not in graph.outputs and v.dims is not None]


def with_readers(graph, values):
    model = graph.to_onnx()
    for value in values:
        model.graph.node.append(helper.make_node("Identity", [value.name], [f"{value.name}_too"]))
        model.graph.output.append(declared(value, f"{value.name}_too"))
    return model


@every_pass
def test_it_changes_its_example_and_says_why(pass_):
    history = run(pass_, pass_.example)
    assert history.steps
    assert all(step.name == pass_.name and len(step.reason) > 10 for step in history.steps)
    assert pass_.summary.endswith(".")
    assert_valid(history.graph)
    for step in history.steps:
        assert not step.after.problems


@each(p for p in wb.passes if p.name not in REPAIRS and p.kind == "exact")
def test_an_exact_pass_matches_in_onnxruntime(pass_):
    check(pass_, pass_.example.to_onnx())


@each(p for p in wb.passes if p.kind == "lossy")
def test_a_lossy_pass_is_close_in_onnxruntime(pass_):
    result, feeds = check(pass_, pass_.example.to_onnx()).graph, sample_inputs(pass_.example)
    expected = run_in_onnxruntime(pass_.example, feeds)
    assert_same_outputs(run_in_onnxruntime(result, feeds), expected, rtol=1e-3)


@each(p for p in wb.passes if p.kind == "interface")
def test_an_interface_pass_matches_in_onnxruntime_once_the_caller_adapts(pass_):
    old, new = pass_.example, check(pass_, pass_.example.to_onnx()).graph
    feeds = sample_inputs(new)
    if pass_.name in ("make_dynamic", "reorder_io"):  # the old caller's feeds still fit
        feeds = sample_inputs(old)
    pairs = zip(old.inputs, feeds.values(), strict=False)
    old_feeds = {value.name: feed.astype(value.dtype) for value, feed in pairs}
    if options := pass_.example_options.keys() & {"scale", "bias"}:
        bias, scale = (np.float32(pass_.example_options[name]) for name in sorted(options))
        old_feeds["image"] = old_feeds["image"] * scale + bias[:, None, None]
    (actual,) = run_in_onnxruntime(new, feeds).values()
    (expected,) = run_in_onnxruntime(old, old_feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@every_editing_pass
def test_undo_restores_the_graph(pass_):
    graph = pass_.example
    driver = Driver(graph)
    start = driver.editor.revision
    assert driver.run(pass_.for_example)
    assert driver.steps[0].before is graph
    editor = driver.editor
    editor.go_back(start)
    assert (editor.inputs, editor.outputs) == (graph.inputs, graph.outputs)
    assert (tuple(editor.nodes()), tuple(editor.weights)) == (graph.nodes, graph.weights)
    assert editor.header is graph.header


@every_pass
def test_a_second_run_changes_nothing(pass_):
    once = run(pass_, pass_.example).graph
    assert not run(pass_, once).steps
    assert not run(pass_, once.to_onnx()).steps


@every_editing_pass
def test_explaining_it_finds_its_first_rewrite_and_changes_nothing(pass_):
    graph = pass_.example
    protos = [node.proto.SerializeToString() for node in graph.nodes]
    first = run(pass_, graph).steps[0]
    explanation = wb.explain(graph, pass_.for_example)
    assert pass_.name in repr(explanation)
    if pass_.kind != "interface" and first.removed:  # the others do not start at a node
        assert explanation.matches
    assert [node.proto.SerializeToString() for node in graph.nodes] == protos
    again = run(pass_, graph).steps[0]
    assert (again.reason, again.after.ops) == (first.reason, first.after.ops)


@each(p for p in wb.passes if p.name not in REPAIRS and p.kind != "interface")
def test_it_works_inside_a_subgraph(pass_):
    model = pass_.example.to_onnx()
    graph = model.graph
    branch = helper.make_graph(graph.node, "branch", [], graph.output, graph.initializer)
    names = [f"{output.name}_outside" for output in graph.output]
    del graph.node[:], graph.initializer[:]
    graph.node.append(
        helper.make_node("If", ["which"], names, then_branch=branch, else_branch=branch)
    )
    graph.input.append(helper.make_tensor_value_info("which", TensorProto.BOOL, []))
    for output, name in zip(graph.output, names, strict=True):
        output.name = name
    history = check(pass_, model, {"which": np.array(True)})
    expected = run(pass_, pass_.example).graph.ops
    assert [body.ops for body in history.graph.nodes[-1].bodies.values()] == [expected] * 2


@every_onnx_pass
def test_an_inner_value_may_be_an_output(pass_):
    for value in inner_values(pass_.example):
        model = pass_.example.to_onnx()
        model.graph.output.append(declared(value))
        check(pass_, model)


@every_onnx_pass
def test_an_inner_value_may_have_a_second_reader(pass_):
    for value in inner_values(pass_.example):
        check(pass_, with_readers(pass_.example, [value]))


@every_onnx_pass
def test_weights_may_be_shared(pass_):
    check(pass_, with_readers(pass_.example, pass_.example.weights))


# make_dynamic refuses a shape that a caller may replace.
@each(p for p in wb.passes if p.name not in (*REPAIRS, "make_dynamic"))
def test_an_input_with_a_default_is_not_a_constant(pass_):
    for weight in pass_.example.weights:
        model = pass_.example.to_onnx()
        model.graph.input.append(declared(weight))
        other = weight.array
        if other.dtype.kind in "fb":  # other integers would seldom be valid shapes or axes
            other = np.asarray(~other if other.dtype == bool else other * 2 + 0.25, other.dtype)
        history = check(pass_, model, {weight.name: other})
        if pass_.kind == "exact":
            kept = next(v for v in history.graph.inputs if v.name == weight.name)
            assert not kept.is_constant


def test_the_manual_lists_the_catalogue_as_it_is():
    current = passes_page.PAGE.read_text(encoding="utf-8") == passes_page.page()
    assert current, "run `python -m tests.passes_page`"


def test_the_catalogue_lists_every_pass_once():
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    defined = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Pass) and value.example_source  # the parts of a pass have none
    }
    listed = [pass_ for theme in THEMES.values() for pass_ in theme]
    assert sorted(p.name for p in listed) == sorted(p.name for p in defined)
    assert set(wb.passes.default) <= set(listed)
