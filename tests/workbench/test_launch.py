import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

import nbformat
import pytest

import workbench as wb
from workbench._command.launch import copy_lessons, notebook_for_model


def test_lessons_are_copied_and_edits_are_never_overwritten(tmp_path):
    tour = copy_lessons(tmp_path)
    assert "wb.Workbench" in tour.read_text(encoding="utf-8")
    tour.write_text("my edits")
    assert copy_lessons(tmp_path).read_text() == "my edits"


def test_a_model_gets_one_notebook_of_its_own(tmp_path):
    model = tmp_path / "it's.onnx"
    wb.examples.arithmetic().save(model)
    (tmp_path / "it_s.ipynb").write_text("someone else's")
    notebook = notebook_for_model(str(model), tmp_path)
    assert notebook.name == "it_s-2.ipynb"
    assert notebook_for_model(str(model), tmp_path) == notebook
    assert (tmp_path / "it_s.ipynb").read_text() == "someone else's"
    read = nbformat.read(notebook, 4)
    nbformat.validate(read)
    assert """wb.Workbench("it's.onnx")""" in read.cells[0].source


def test_an_example_gets_a_notebook_that_opens_it(tmp_path):
    notebook, names = notebook_for_model("conv_net", tmp_path), {}
    exec(nbformat.read(notebook, 4).cells[0].source, names)
    assert names["bench"].graph.ops == wb.examples.conv_net().ops
    assert notebook_for_model("conv_net", tmp_path) == notebook == tmp_path / "conv_net.ipynb"


def test_a_bad_model_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="absent"):
        notebook_for_model(str(tmp_path / "absent.onnx"), tmp_path)
    assert not list(tmp_path.iterdir())


def wait_until_listening(port):
    """Jupyter prints its address a moment before it listens there."""
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)


def test_the_server_needs_a_token_and_is_on_loopback_whatever_the_users_settings(tmp_path):
    settings = {"ServerApp": {"ip": "0.0.0.0"}, "IdentityProvider": {"token": ""}}
    (tmp_path / "jupyter_server_config.json").write_text(json.dumps(settings))
    folders = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path))
    with subprocess.Popen(
        [sys.executable, "-m", "workbench", "--no-browser"],
        cwd=tmp_path,
        env=os.environ | folders,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            found = (re.search(r"(http://[\w.]+:\d+)(\S+)\?(token=\w+)", s) for s in server.stderr)
            address, page, token = next(filter(None, found)).groups()
            assert address.startswith("http://127.0.0.1:")
            assert page == "/lab/tree/workbench-lessons/01_tour.ipynb"
            wait_until_listening(int(address.rpartition(":")[2]))
            tour = f"{address}/api/contents/workbench-lessons/01_tour.ipynb"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert json.load(direct.open(f"{tour}?{token}", timeout=60))["type"] == "notebook"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                direct.open(tour, timeout=60)
        finally:
            server.terminate()
