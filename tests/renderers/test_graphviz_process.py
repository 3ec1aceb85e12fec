"""The layout worker: its limits, its life, and what stands in for it."""

import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import workbench as wb
from tests.renderers.scenes import chain, groups, layers, titles
from workbench.engine.support.progress import Cancelled, Job
from workbench.renderers import graphviz_process, placement
from workbench.renderers.graphviz_process import LayoutError, run_graphviz

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def slow_dot():
    rng = random.Random(0)
    return (
        f"digraph{{{' '.join(f'{rng.randrange(900)}->{rng.randrange(900)}' for _ in range(5000))}}}"
    )


def works(name="a"):
    return f"node {name} ".encode() in run_graphviz(f"digraph{{{name}}}", "plain")


def worker():
    assert works()
    return graphviz_process._graphviz.worker._process


@pytest.fixture
def without_pygraphviz(tmp_path, monkeypatch):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libglib-2.0.so.0 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(graphviz_process, "_graphviz", graphviz_process._Graphviz())
    placement._laid_out.cache_clear()


def test_one_worker_serves_every_thread():
    first = worker()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(works, [f"n{i}" for i in range(40)]))
    assert worker() is first


def test_a_dead_worker_is_replaced():
    worker().kill()
    assert works()


def test_bad_dot_is_an_error_and_no_more():
    with pytest.raises(LayoutError, match="could not draw"):
        run_graphviz("digraph {", "plain")
    assert works()


def test_a_layout_has_a_time_limit(monkeypatch):
    busy = worker()
    with monkeypatch.context() as patch:
        patch.setattr(graphviz_process, "TIME_LIMIT", 0.1)
        with pytest.raises(LayoutError, match=r"over 0\.1 seconds"):
            run_graphviz(slow_dot(), "plain")
    assert busy.poll() is not None
    assert works()


def test_a_layout_can_be_cancelled():
    busy, job = worker(), Job()
    threading.Timer(0.1, setattr, (job, "cancelled", True)).start()
    with job.running(), pytest.raises(Cancelled):
        run_graphviz(slow_dot(), "plain")
    assert busy.poll() is not None
    assert works()


@on_linux
def test_the_worker_is_light_and_ignores_the_users_files(tmp_path, monkeypatch):
    for module in ("pygraphviz", "struct", "random"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    graphviz_process._graphviz.stop()
    libraries = Path(f"/proc/{worker().pid}/maps").read_text()
    assert "/numpy/" not in libraries
    assert "/onnx/" not in libraries


@on_linux
def test_a_busy_worker_ends_with_its_parent():
    code = """if True:
        import os, sys, threading
        from workbench.renderers.graphviz_process import _graphviz, run_graphviz
        run_graphviz("digraph{a}", "plain")
        print(_graphviz.worker._process.pid, flush=True)
        dot = sys.stdin.read()
        threading.Timer(0.3, os._exit, [0]).start()
        run_graphviz(dot, "plain")"""
    pid = subprocess.check_output([sys.executable, "-c", code], input=slow_dot(), text=True)

    def is_running():
        try:
            return Path(f"/proc/{int(pid)}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 5
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running()


@pytest.mark.skipif(os.name != "posix", reason="writes a script")
def test_dot_on_the_path_stands_in(without_pygraphviz, tmp_path):
    dot = tmp_path / "dot"
    dot.write_text(
        f"#!{sys.executable} -I\nimport sys, pygraphviz\n"
        "graph = pygraphviz.AGraph().from_string(sys.stdin.read())\n"
        "sys.stdout.buffer.write(graph.draw(prog=sys.argv[1][2:], format=sys.argv[2][2:]))"
    )
    dot.chmod(0o755)
    assert titles(wb.draw(chain(2)).svg) == ["Relu", "Relu"]


def test_with_no_graphviz_a_cell_shows_the_op_list(without_pygraphviz):
    bundle = chain(2)._repr_mimebundle_()
    assert set(bundle) == {"text/html", "text/plain"}
    for form in bundle.values():
        assert all(text in form for text in ("Relu", "libglib", "apt install graphviz"))
    assert wb.draw(chain(2)).dot.startswith("digraph")
    with pytest.raises(wb.WorkbenchError, match="Install it"):
        wb.draw(chain(2)).save("never.svg")


def test_a_layout_that_fails_on_boxes_is_done_without_them(monkeypatch):
    def run(dot, format_):
        return run_graphviz("digraph {" if "cluster" in dot else dot, format_)

    monkeypatch.setattr(placement, "run_graphviz", run)
    placement._laid_out.cache_clear()
    svg = wb.draw(layers(2, 4)).svg
    assert (len(titles(svg)), groups(svg, "cluster")) == (8, [])
