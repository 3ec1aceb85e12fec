"""The code in the README, the manual and the docstrings runs, and the API is the stated one."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.versions import require

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def code_in(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore")  # pages show wrong rules being caught
@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    if page.name in ("debugging.md", "profiling.md"):
        require(onnxruntime="1.24")  # it runs a graph of the builder's default opset there
    if "import torch" in text_of(page):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, code in enumerate(code_in(page), 1):
        exec(compile(code, f"{page.name}, block {number}", "exec"), names)
    assert names["wb"] is wb


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text_of(PAGES[0])] == []


def test_the_public_names_are_those_in_the_manual():
    listed = re.findall(r"^\| `wb\.(\w+)", text_of(ROOT / "docs/api.md"), re.MULTILINE)
    assert sorted(wb.__all__) == sorted(listed)
    assert {name for name in dir(wb) if not name.startswith("_")} == set(listed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", wb.__all__)
def test_a_public_name_has_an_example_that_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(getattr(wb, name))
    if "import torch" in docstring:
        pytest.importorskip("torch")
    example = doctest.DocTestParser().get_doctest(docstring, {"wb": wb, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert (failed, attempted > 0) == (0, True)
