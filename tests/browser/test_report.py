import pytest
from playwright.sync_api import expect

import workbench as wb

MARKUP = '</script><img src="x" onerror="window.ran=1"><!--'


@pytest.fixture
def history():
    @wb.rule(lambda op, x: op.Relu(x))
    def wrong(b, x):
        b.because(MARKUP)
        return b.Abs(x, name=MARKUP)

    b = wb.Builder()
    x = b.input(MARKUP + "x", [8])
    y = b.Relu(x * b.Sigmoid(x, name=MARKUP + "s"), name=MARKUP + "r") + 0.0
    model = b.build(b.Neg(y)).to_onnx()
    model.graph.name = MARKUP
    with pytest.warns(UserWarning, match="differ"):
        return wb.optimize(model, ["fuse_activation_silu", wrong, "noop_elimination"])


def opened(page, subject, path):
    """The report, in a page that has no network. Gives the list of what goes wrong there."""
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    wb.draw(subject).save(path)
    page.context.set_offline(True)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.goto(path.as_uri())
    return trouble


def test_stepping_through_a_history_offline(page, history, tmp_path):
    trouble = opened(page, history, tmp_path / "report.html")
    shown = page.locator("section:visible")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(shown.locator("h2")).to_have_text("2 wrong")  # it opens on the guilty step
    expect(shown).to_contain_text(MARKUP)
    expect(shown.locator("g.node", has_text="Abs")).to_be_visible()
    page.get_by_role("button", name="Next").click()
    expect(shown.locator("del")).to_have_text("Add")
    page.get_by_role("link", name="fuse_activation_silu").click()
    expect(shown.locator("del")).to_have_text(["Sigmoid", "Mul"])
    page.keyboard.press("ArrowLeft")
    expect(shown.locator("h2")).to_have_text("All changes")
    assert (trouble, page.evaluate("window.ran")) == ([], None)
    assert page.locator("script").count() == 1


def test_a_diff_offline(page, history, tmp_path):
    trouble = opened(page, wb.diff(history.original, history.graph), tmp_path / "diff.html")
    expect(page.locator("header")).to_contain_text("removed")
    page.get_by_role("link", name="Swish").click()
    expect(page.locator("section:visible g.node", has_text="Swish")).to_be_visible()
    assert (trouble, page.evaluate("window.ran")) == ([], None)
