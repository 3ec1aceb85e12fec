"""A quick run of the random graphs. `python -m tests.fuzz 20000` is the long one."""

import pytest

import workbench as wb
from tests.fuzz import trial as trials
from tests.fuzz.trial import Wrong, trial

BATCH = 50


@pytest.mark.parametrize("first", range(0, 4 * BATCH, BATCH))
def test_no_pass_changes_what_a_random_graph_computes(first):
    judged = [fired for fired in map(trial, range(first, first + BATCH)) if fired is not None]
    assert len(judged) > 0.7 * BATCH
    assert len(set().union(*judged)) > 15


def test_a_wrong_pass_is_found(monkeypatch):
    @wb.rule(lambda op, x, c: x - op.constant(c))
    def careless(b, x, c):
        return x + c

    optimize = wb.optimize
    monkeypatch.setattr(trials.wb, "optimize", lambda g, *_, **k: optimize(g, [careless], **k))
    with pytest.raises(Wrong, match="careless"):
        list(map(trial, range(200)))
