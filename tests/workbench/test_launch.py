import contextlib
import html
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import nbformat
import pytest

import workbench as wb
from tests.ports import free_port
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


DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
TOUR = "workbench-lessons/01_tour.ipynb"


@contextlib.contextmanager
def launched(folder, arguments, settings):
    """The running command's log. Its browser only writes what it is given to the file `opened`."""
    (folder / "jupyter_server_config.json").write_text(json.dumps(settings))
    browser = folder / "browser"
    browser.write_text(
        f'#!/bin/sh\ncd {shlex.quote(str(folder))}\nprintf %s "$1" > part && mv part opened\n'
    )
    browser.chmod(0o755)
    folders = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"), str(folder))
    with subprocess.Popen(
        [sys.executable, "-m", "workbench", "--port", str(free_port()), *arguments],
        cwd=folder,
        env=os.environ | folders | {"BROWSER": str(browser)},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield server.stderr
        finally:
            server.terminate()


def opened_address(folder):
    """Jupyter hands over a file that redirects, so that no command line shows the token."""
    for _ in range(600):
        if (folder / "opened").exists():
            break
        time.sleep(0.1)
    address = (folder / "opened").read_text()
    if address.startswith("file:"):
        page = Path(urllib.request.url2pathname(urllib.parse.urlsplit(address).path)).read_text()
        address = html.unescape(re.search(r'http-equiv="refresh" content=".*?url=(.*?)"', page)[1])
    return address


def assert_opens(address, notebook):
    """The address is this notebook's page on loopback, with the token that the server wants."""
    url = urllib.parse.urlsplit(address)
    assert (url.hostname, url.path) == ("127.0.0.1", f"/lab/tree/{urllib.parse.quote(notebook)}")
    wait_until_listening(url.port)
    assert DIRECT.open(address, timeout=60).url == address  # and not the page for logging in
    contents = f"http://{url.netloc}/api/contents/{urllib.parse.quote(notebook)}"
    assert json.load(DIRECT.open(f"{contents}?{url.query}", timeout=60))["type"] == "notebook"
    with pytest.raises(urllib.error.HTTPError, match="403"):
        DIRECT.open(contents, timeout=60)


NO_TOKEN = {"IdentityProvider": {"token": ""}}


@pytest.mark.parametrize(
    ("arguments", "settings", "notebook"),
    [
        ([], {}, TOUR),
        (["my modèle.onnx"], NO_TOKEN, "my_modèle.ipynb"),
        (["conv_net"], {"ServerApp": {"use_redirect_file": False}}, "conv_net.ipynb"),
    ],
)
def test_a_browser_is_opened_on_the_notebook(arguments, settings, notebook, tmp_path):
    wb.examples.arithmetic().save(tmp_path / "my modèle.onnx")
    with launched(tmp_path, arguments, settings):
        assert_opens(opened_address(tmp_path), notebook)


def test_loopback_the_token_and_no_browser_hold_whatever_the_users_settings(tmp_path):
    settings = {"ServerApp": {"ip": "0.0.0.0", "open_browser": True}, **NO_TOKEN}
    with launched(tmp_path, ["--no-browser"], settings) as log:
        found = (re.search(r"http://\S+\?token=\w+", line) for line in log)
        assert_opens(next(filter(None, found))[0], TOUR)
    assert not (tmp_path / "opened").exists()  # Jupyter opens it before it answers a request
