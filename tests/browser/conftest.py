import os

import pytest

from tests.browser.lab import chromium, find_chromium, jupyterlab, new_page


@pytest.fixture(scope="package")
def browser():
    if find_chromium() is None:
        reason = "The browser tests need `chromium` on the PATH."
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A page that fails its test if it asks for anything beyond loopback."""
    blocked = []
    page = new_page(browser, blocked)
    yield page
    page.context.close()
    assert blocked == []


@pytest.fixture(scope="package")
def lab(browser, tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="package")
def loaded_lab(browser, lab):
    """JupyterLab takes longer to load than a test to run, so the tests share one page."""
    blocked = []
    page = new_page(browser, blocked)
    lab.load(page)
    return page, blocked


@pytest.fixture
def tab(lab, loaded_lab):
    """A page that shows JupyterLab with no notebook open, under the same rule as `page`."""
    page, blocked = loaded_lab
    yield page
    lab.close_notebooks(page)
    assert blocked == []
