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
    assert titles(report.report_html(history)) == ["All changes", "1 drop", "2 drop", "3 drop"]
    monkeypatch.setattr(report, "_PAGE_NODES", 1)
    assert titles(report.report_html(history)) == ["All changes", "1–2 drop", "3 drop"]


def test_a_diff_has_a_page_for_each_change():
    graph = wb.examples.conv_net()
    found = wb.diff(graph, wb.optimize(graph, ["fuse_activation_silu"]).graph)
    assert len(titles(report.report_html(found))) == 1 + 4 + 2


def test_a_large_diff_names_its_files_puts_changes_first_and_counts_the_rest(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, extra, alpha in (("old.onnx", 30, 1.0), ("new.onnx", 0, 2.0)):
        b = wb.Builder()
        y = b.Elu(b.input("x", [4]), alpha=alpha)
        for _ in range(extra):
            y = b.Relu(y)
        b.build(b.Sin(y), *([] if extra else [b.Cos(b.input("z", [1]))])).save(name)
    monkeypatch.setattr(report, "_PAGES", 6)
    html = report.report_html(wb.diff("old.onnx", "new.onnx"))
    assert "<h1>old.onnx → new.onnx</h1>" in html
    found = titles(html)
    assert [title.split()[1] for title in found[1:4]] == ["Elu", "Cos", "Relu"]
    assert found[7:] == ["− 26 more removed, not drawn"]
