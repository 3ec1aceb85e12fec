import re

import pytest

import workbench as wb
from workbench.renderers import report


def titles(html):
    return [re.sub("<.*?>", "", title) for title in re.findall("<h2>(.*?)</h2>", html)]


def test_a_long_history_has_a_page_for_each_run_and_one_for_the_guilty_step(monkeypatch):
    @wb.rule(lambda op, x: op.Neg(x))
    def drop(b, x):
        return x * (-1.0 if x.shape == (4,) else 1.0)

    b = wb.Builder()
    y = b.Neg(b.Neg(b.input("x", [4])))
    with pytest.warns(UserWarning, match="differ"):
        history = wb.optimize(b.build(b.Neg(b.Concat(y, y, axis=0))), [drop])
    assert titles(report.report_html(history)) == ["All changes", "0 drop", "1 drop", "2 drop"]
    monkeypatch.setattr(report, "_PAGE_NODES", 1)
    assert titles(report.report_html(history)) == ["All changes", "0–1 drop", "2 drop"]


def test_a_diff_has_a_page_for_each_change():
    graph = wb.examples.conv_net()
    found = wb.diff(graph, wb.optimize(graph, ["fuse_activation_silu"]).graph)
    assert len(titles(report.report_html(found))) == 1 + 4 + 2
