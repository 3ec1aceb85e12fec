"""A real JupyterLab on loopback, and a Chromium that can reach nothing else."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.ports import free_port

ROOT = Path(__file__).parents[2]
PATIENCE_MS = 90_000  # only a failure waits this long, so it can suit a busy machine
OUTSIDE = re.compile(r"^(http|ws)s?://(?!127\.0\.0\.1[:/])")

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # follows the page's colour scheme
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=flags)
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, blocked, width=1400, height=1100):
    """A page with an empty cache. Requests that would leave loopback go to the list `blocked`."""

    def refuse(route):
        blocked.append(route.request.url)
        route.abort()

    context = browser.new_context(viewport={"width": width, "height": height})
    context.set_default_timeout(PATIENCE_MS)
    context.route(OUTSIDE, refuse)
    return context.new_page()


class Lab:
    """A running server. Notebooks and models go in `folder`."""

    def __init__(self, folder, url, token):
        self.folder, self.url, self.token = folder, url, token

    def write(self, *cells):
        """A new notebook of these code cells, by name."""
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        name = f"{secrets.token_hex(4)}.ipynb"
        nbformat.write(notebook, self.folder / name)
        return name

    def load(self, page):
        """Load JupyterLab afresh, in a workspace of its own."""
        page.goto(f"{self.url}lab/workspaces/{secrets.token_hex(4)}?token={self.token}")
        page.wait_for_function("() => window.jupyterapp")
        page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        page.locator("#jupyterlab-splash").wait_for(state="detached")

    def open(self, page, name):
        """Open a notebook, and wait for its kernel."""
        if not page.url.startswith(self.url):
            self.load(page)
        command(page, "docmanager:open", path=name)
        page.wait_for_function(
            """() => jupyterapp.shell.currentWidget?.sessionContext
                ?.session?.kernel?.status === "idle" """,
            polling=100,
        )

    def close_notebooks(self, page):
        """Without saving, and with their kernels."""
        page.evaluate(
            """async () => {
                const found = jupyterapp.shell.widgets("main");
                const tabs = found.iter ? [] : [...found];
                // JupyterLab 3 has iterators of its own.
                for (let tab; found.iter && (tab = found.next()); ) tabs.push(tab);
                for (const tab of tabs) if (tab.context) tab.dispose();
                await jupyterapp.serviceManager.sessions.shutdownAll();
            }"""
        )


def command(page, name, **arguments):
    """Run one of JupyterLab's commands to its end."""
    page.evaluate("call => jupyterapp.commands.execute(...call).then(() => {})", [name, arguments])


@contextmanager
def jupyterlab(home):
    """Start a server that reads and writes nothing outside the folder `home`."""
    folder, token = home / "notebooks", secrets.token_hex(16)
    folder.mkdir()
    for plugin, settings in _SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    environment = {
        **os.environ,
        "IPYTHONDIR": str(home / "ipython"),
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "JUPYTER_TOKEN": token,
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or each kernel would compile the package again
        "PYTHONPATH": str(ROOT),
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={free_port()}",
        f"--ServerApp.root_dir={folder}",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--LabApp.expose_app_in_browser=True",
        *["--LabApp.extension_manager=readonly"] * (not version("jupyterlab").startswith("3.")),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], env=environment, stdout=log, stderr=log
        )
    try:
        yield Lab(folder, _wait_for_url(server, home / "server.log"), token)
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _wait_for_url(server, log):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"running at:.*?(http://127\.0\.0\.1:\d+/)", log.read_text(), re.S):
            return found[1]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
