import io
import subprocess
import sys

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, model_of
from workbench.engine.explain import why_not
from workbench.engine.ir.graph import all_nodes
from workbench.engine.rewriting.driver import Driver, count_rewrites
from workbench.engine.support import progress_bar
from workbench.engine.support.progress import Cancelled, Job
from workbench.renderers.catalogue_table import catalogue_html, catalogue_text

CLUTTERED = model_of("float[2] x", "a = Mul(x, #1.0) b = Relu(a) y = Add(b, x)")
IN_A_BRANCH = model_of(
    "float[2] x, bool c",
    """y = If(c) <
        then_branch = t () => (float[2] p) { a = Mul(x, #1.0) b = Add(a, #0.0) p = Relu(b) },
        else_branch = e () => (float[3,2] q) { z = Reshape(x, #[1, 2]) q = Add(z, zeros) }>""",
)
IN_A_BRANCH.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((3, 2), "f"), "zeros"))


@wb.rule(lambda op, x: op.Relu(x))
def raises(b, x):
    return 1 / 0


@wb.rule(lambda op, x, z: x + z)
def swaps_forever(b, x, z):
    return z + x


@wb.rule(lambda op, x: op.Relu(x))
def grows_forever(b, x):
    return b.Relu(b.Relu(x))


@wb.rule(lambda op, x: op.Relu(x))
def changes_the_dtype(b, x):
    return b.Cast(x, to="int32")


def breaks_the_model(model):
    model.graph.node[-1].op_type = "Not"
    return model


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (raises, "ZeroDivisionError"),
        (swaps_forever, "it loops"),
        (grows_forever, "it loops"),
        (changes_the_dtype, "int32"),
        (wb.external(breaks_the_model), "Not"),
    ],
)
def test_a_bad_pass_is_stopped_and_named_and_the_graph_before_it_is_kept(bad, message):
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        wb.optimize(CLUTTERED, ["noop_elimination", bad])
    assert bad.name in str(caught.value)
    assert [step.name for step in caught.value.steps] == ["noop_elimination"]
    assert caught.value.graph.ops == ["Relu", "Add"]
    assert_equivalent(caught.value.graph, CLUTTERED)


def test_passes_that_undo_each_other_are_named():
    there = wb.rule(lambda op, x: op.Relu(x))(lambda b, x: b.Abs(x))
    back = wb.rule(lambda op, x: op.Abs(x))(lambda b, x: b.Relu(x))
    with pytest.raises(wb.WorkbenchError, match="undoing each other"):
        Driver(wb.load(CLUTTERED)).run_to_fixed_point([there, back])


def test_a_wrong_rule_is_blamed_with_a_warning():
    @wb.rule(lambda op, x: op.Relu(x))
    def wrong(b, x):
        return b.Abs(x)

    with pytest.warns(UserWarning, match="wrong"):
        history = wb.optimize(CLUTTERED, ["noop_elimination", wrong])
    assert history.verdict.step is history.steps[1]


def test_steps_follow_on_from_each_other():
    history = wb.optimize(IN_A_BRANCH, check=False)
    graphs = [history.original, *(step.after for step in history.steps)]
    for step, before in zip(history.steps, graphs, strict=False):
        assert step.before.to_onnx() == before.to_onnx()
        assert_equivalent(step.after, IN_A_BRANCH)
    assert graphs[-1].to_onnx() == history.graph.to_onnx()


def test_passes_can_be_skipped_by_name():
    assert "Mul" in wb.optimize(CLUTTERED, skip=["noop_elimination"]).graph.ops


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.optimize(CLUTTERED, ["noop_elimnation"]), "Did you mean 'noop_elimination'"),
        (lambda: wb.optimize(CLUTTERED, skip="nothing like it"), "no pass"),
        (lambda: wb.optimize(CLUTTERED, [breaks_the_model]), "wb.external"),
        (lambda: wb.optimize(CLUTTERED, 3), "list"),
        (lambda: wb.passes.cast_optimization(losy=True), "Did you mean 'lossy'"),
        (lambda: wb.passes.cast_optimization(wb.load(CLUTTERED)), "optimize"),
        (lambda: wb.optimize(model_of("float[2] x", "y = Relu(x)", opset=999)), "opset 999"),
        (lambda: wb.explain(CLUTTERED, raises), "raises"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()


def test_the_default_pipeline_is_exact():
    assert {pass_.kind for pass_ in wb.passes.default} == {"exact"}
    assert all(pass_ is wb.passes[pass_.name] for pass_ in wb.passes.default)


def test_the_catalogue_lists_and_counts():
    assert "fold_shapes" in dir(wb.passes)
    assert not hasattr(wb.passes, "no_such_pass")
    assert wb.passes.applicable(IN_A_BRANCH)["noop_elimination"] == 2
    assert "fold_shapes" not in wb.passes.applicable(CLUTTERED)
    for table in (catalogue_html(wb.passes), catalogue_text(wb.passes)):
        assert all(pass_.name in table for pass_ in wb.passes)


def node_of(graph, name):
    return next(node for node in all_nodes(graph) if node.output.name == name)


def test_only_the_rewrite_at_one_node_is_made():
    graph = wb.load(IN_A_BRANCH)
    driver = Driver(graph)
    assert not driver.run(wb.passes.noop_elimination, at=node_of(graph, "p"))
    assert driver.run(wb.passes.noop_elimination, at=node_of(graph, "b"))
    assert driver.graph.nodes[0].bodies["then_branch"].ops == ["Mul", "Relu"]
    assert wb.passes.noop_elimination in count_rewrites(graph, list(wb.passes), node_of(graph, "a"))


def test_near_misses_are_found_in_bodies():
    graph = wb.load(IN_A_BRANCH)
    found = wb.explain(graph, "noop_elimination")
    assert [miss.node for miss in found] == [node_of(graph, "q")]
    assert "applies in 2 places" in repr(found)
    assert "'zeros' may broadcast" in repr(found)
    assert "noop_elimination" in [miss.name for miss in why_not(graph, node_of(graph, "q"))]


def test_a_fused_node_keeps_the_annotations():
    model = model_of("float[4] x", "s = Sigmoid(x) y = Mul(x, s)", opset=24)
    model.graph.node[0].metadata_props.add(key="workbench.annotation.device", value="1")
    assert wb.optimize(model).graph.nodes[0].annotations == {"device": 1}


def test_no_step_copies_a_weight_that_it_leaves_alone():
    model = model_of(
        "float[2] x", "a = Identity(x) b = Mul(a, #[2.0, 3.0]) c = Identity(b) y = Relu(c)"
    )
    history = wb.optimize(model, check=False)
    assert {step.after.weights[0].tensor for step in history.steps} == {
        history.original.weights[0].tensor
    }


def test_a_job_hears_of_progress_and_can_cancel():
    heard = []
    with Job(lambda doing, fraction: heard.append(fraction)).running() as job:
        wb.optimize(CLUTTERED, check=False)
        job.cancelled = True
        with pytest.raises(Cancelled):
            wb.optimize(CLUTTERED)
    assert heard == sorted(heard)
    assert 0 <= heard[0] < heard[-1] <= 1


@pytest.mark.parametrize(("watched", "wait"), [(True, 0), (True, 60), (False, 0)])
def test_the_bar_shows_only_for_long_work_in_a_terminal(monkeypatch, watched, wait):
    screen = io.StringIO()
    screen.isatty = lambda: watched
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", wait)
    wb.optimize(CLUTTERED, check=False)
    assert ("] dead_code_elimination" in screen.getvalue()) == (watched and not wait)
    assert not screen.getvalue().rstrip("\r").rpartition("\r")[2].strip()


def test_the_bar_leaves_no_thread_and_no_start_method_behind():
    script = """
import multiprocessing, sys, threading
import workbench as wb
sys.stderr.isatty = lambda: True
wb.optimize(wb.examples.arithmetic(), check=False)
assert "tqdm" in sys.modules and threading.active_count() == 1
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
