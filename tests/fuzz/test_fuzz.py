"""A quick run of the random graphs. `python -m tests.fuzz 20000` is the long one."""

import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from tests.fuzz import trial as trials
from tests.fuzz.__main__ import run
from tests.fuzz.trial import Wrong, trial
from tests.versions import needs
from workbench.engine.rewriting import driver

BATCH = 50


@needs(onnxruntime="1.24")
@pytest.mark.parametrize("first", range(0, 4 * BATCH, BATCH))
def test_no_pass_changes_what_a_random_graph_computes(first):
    judged = list(filter(None, map(trial, range(first, first + BATCH))))
    assert len(judged) > 0.7 * BATCH
    assert len(set().union(*(outcome.fired for outcome in judged))) > 15
    assert any(outcome.is_apart for outcome in judged)


@needs(onnxruntime="1.24")
def test_a_wrong_pass_is_found(monkeypatch):
    @wb.rule(lambda op, x, c: x - op.constant(c))
    def careless(b, x, c):
        return x + c

    optimize = wb.optimize
    monkeypatch.setattr(trials.wb, "optimize", lambda g, *_, **k: optimize(g, [careless], **k))
    with pytest.raises(Wrong, match="careless"):
        list(map(trial, range(200)))


@needs(onnxruntime="1.24")
def test_passes_that_believe_axis_names_are_found(monkeypatch):
    monkeypatch.setattr(driver, "separate_sizes", lambda graph: graph)
    with pytest.raises(Wrong, match=r"fold_shapes|remove_symbolic_reshape"):
        list(map(trial, range(400)))


@needs(onnxruntime="1.24")
def test_false_alarms_are_counted(monkeypatch, capsys):
    assert run(0, 4, check=True) == 0
    assert "False alarms: 0 (0.000%)" in capsys.readouterr().out
    relu, neg = (model_of("float[4] x", f"y = {op}(x)", "float[4] y") for op in ("Relu", "Neg"))
    monkeypatch.setattr(trials, "_verdict", lambda *_: wb.compare(relu, neg))
    run(0, 4, check=True)
    assert "False alarms: 4 (100.000%)" in capsys.readouterr().out
