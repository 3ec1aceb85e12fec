"""From file to painted picture in a browser, beside Netron; and the widget's redraws.

Both start with their program running and the browser's cache empty. The workbench's clock starts
when a fresh kernel that has imported `workbench` is asked to run `wb.Workbench(path)`, so it counts
the import of the widget libraries and the start of Graphviz. Netron's starts when the browser is
sent to its server. Each stops at the first frame that shows a node.

A redraw is timed from the click, once no long side work (a verdict, the pass counts) is showing.
"""

from __future__ import annotations

import itertools
import logging
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import netron
import onnx
from playwright.sync_api import Browser, Page, expect

from benchmarks.measure import print_table
from benchmarks.models import NAMES, model_path
from tests.browser.deep_model import deep_model
from tests.browser.lab import Lab, chromium, command, jupyterlab, new_page
from tests.browser.mouse import Bench

REPEATS = 3
LIMIT_SECONDS = 120
SIDE_WORK_MS = 600_000
SIZES = (1_000, 10_000, 100_000)

# `window.painted` gives the time at which a new match of `selector` has been painted, or null.
_WATCH = """([selector, seconds]) => {
    const old = document.querySelector(selector);
    window.painted = new Promise((resolve) => {
        const look = () => {
            const found = document.querySelector(selector);
            if (!found || found === old) return requestAnimationFrame(look);
            setTimeout(() => resolve(performance.now()));
        };
        requestAnimationFrame(look);
        setTimeout(() => resolve(null), seconds * 1000);
    });
}"""
_NOTE_CLICKS = "addEventListener('pointerup', () => (window.started = performance.now()), true)"
_RUN_CELL = """() => {
    window.started = performance.now();
    jupyterapp.commands.execute("notebook:run-cell");
}"""


def _seconds_to_paint(page: Page, act: Callable[[], object]) -> float:
    page.evaluate(_WATCH, [".wb-pane:last-child g.node", LIMIT_SECONDS])
    act()
    return float(page.evaluate("window.painted") - page.evaluate("window.started")) / 1000


def _open(lab: Lab, page: Page, path: Path) -> float:
    lab.open(page, lab.write("import workbench as wb", f"wb.Workbench({str(path)!r})"))
    command(page, "notebook:run-cell-and-select-next")
    return _seconds_to_paint(page, lambda: page.evaluate(_RUN_CELL))


def _in_new_page(browser: Browser, lab: Lab, work: Callable[[Page], Any]) -> Any:
    page = new_page(browser, [])
    try:
        return work(page)
    finally:
        if page.url.startswith(lab.url):
            lab.close_notebooks(page)
        page.context.close()


def workbench_seconds(browser: Browser, lab: Lab, path: Path) -> float:
    return min(_in_new_page(browser, lab, lambda p: _open(lab, p, path)) for _ in range(REPEATS))


def netron_seconds(browser: Browser, lab: Lab, path: Path) -> float | None:
    """None if it shows nothing in time."""

    def once(page: Page) -> float | None:
        page.add_init_script(f"({_WATCH})(['body.default #origin .node', {LIMIT_SECONDS}])")
        url = f"http://127.0.0.1:{address[1]}/"
        # As for a returning user: without this it looks up the country, then asks about cookies.
        page.context.add_cookies([{"name": "consent", "value": "1", "url": url}])
        page.goto(url, wait_until="commit")
        painted = page.evaluate("window.painted")
        return painted and float(painted) / 1000

    address = netron.start(str(path), address=("127.0.0.1", 0), browse=False)
    try:
        times = (_in_new_page(browser, lab, once) for _ in range(REPEATS))
        return min(itertools.takewhile(bool, times), default=None)
    finally:
        netron.stop(address)


def _first_pictures(browser: Browser, lab: Lab) -> Iterator[list[object]]:
    for name in NAMES:
        path = model_path(name)
        nodes = len(onnx.load(path, load_external_data=False).graph.node)
        ours, theirs = workbench_seconds(browser, lab, path), netron_seconds(browser, lab, path)
        beside = [f"{theirs:.2f}", f"{ours / theirs:.2f}"] if theirs else ["no picture", ""]
        yield [name, f"{nodes:,}", f"{ours:.2f}", *beside]


def _growth(browser: Browser, lab: Lab) -> Iterator[list[object]]:
    for size in SIZES:
        onnx.save(deep_model(size), lab.folder / "deep.onnx")
        seconds = workbench_seconds(browser, lab, lab.folder / "deep.onnx")
        yield [f"{size:,}", f"{seconds:.2f}", f"{seconds / size * 1e6:.0f}"]


def _redraws(lab: Lab, page: Page, path: Path) -> list[str]:
    """Open a scope and fold it, search for a node, then step through the rewrites."""
    _open(lab, page, path)
    bench = Bench(page)
    page.evaluate(_NOTE_CLICKS)

    def timed(act: Callable[[], object]) -> float:
        expect(bench[".wb-progress"]).to_be_hidden(timeout=SIDE_WORK_MS)
        return _seconds_to_paint(page, act)

    expect(bench[".wb-found"].first).to_be_visible()
    opened = []
    for index in range(min(bench["g.wb-scope"].count(), 5)):
        bench.press("Fit to view")
        bench["g.wb-scope"].nth(index).click()
        opened.append(timed(lambda: bench.press("Open scope")))
        timed(lambda: bench.press("Refold"))
    bench[".wb-search input"].fill("Softmax")
    found = timed(bench[".wb-matches .wb-row"].last.click)
    bench[".wb-search input"].fill("")
    timed(lambda: bench.press("Apply all"))
    expect(bench[".wb-verdict button"]).to_be_visible(timeout=SIDE_WORK_MS)
    timed(lambda: bench.press("Start", ".wb-transport"))  # where the graph is at its largest
    steps = [timed(lambda: bench.press("Next step")) for _ in range(7)]
    return [f"{statistics.median(times) * 1000:.0f}" for times in (opened, [found], steps)]


def _all_redraws(browser: Browser, lab: Lab) -> Iterator[list[object]]:
    for name in ("minilm", "piper"):
        path = model_path(name)
        yield [name, *_in_new_page(browser, lab, lambda page, p=path: _redraws(lab, page, p))]


def main() -> None:
    logging.basicConfig(level=logging.WARNING)  # or Netron would log into the tables
    with (
        tempfile.TemporaryDirectory() as home,
        chromium() as browser,
        jupyterlab(Path(home)) as lab,
    ):
        columns = ["model", "nodes", "workbench s", "Netron s", "ratio"]
        print_table("File to painted picture", columns, _first_pictures(browser, lab))
        columns = ["nodes", "seconds", "µs a node"]
        print_table("The same, on a generated transformer", columns, _growth(browser, lab))
        columns = ["model", "open a scope ms", "go to a search result ms", "timeline step ms"]
        print_table("Click to painted picture (medians)", columns, _all_redraws(browser, lab))


if __name__ == "__main__":
    main()
