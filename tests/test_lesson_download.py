"""The lesson that downloads a model, beside a stand-in for the hub on loopback."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest

import workbench as wb
from tests.lessons import LESSONS

(LESSON,) = [path for path in LESSONS if path.stem.endswith("real_model")]
FILE = "/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
ADVICE = "run this cell again"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path != FILE:
            return self.send_error(404)
        hub.asked = True
        if hub.manner == "hangs":
            return hub.closing.wait()
        if isinstance(hub.manner, int):
            return self.send_error(hub.manner)
        self.send_response(200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"model"')
        self.send_header("Content-Length", str(len(hub.model)))
        self.end_headers()
        if self.command == "HEAD":
            return None
        return hub.closing.wait() if hub.manner == "stalls" else self.wfile.write(hub.model)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    model = wb.Builder(wb.examples.transformer_block()).build(name="served").to_onnx()
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.model, server.asked = model.SerializeToString(), False
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def run_lesson(hub, manner, folder, seconds):
    """What all its cells print, in a process of their own, with this time limit for its own."""
    hub.manner = manner
    cells = [cell.source for cell in nbformat.read(LESSON, 4).cells if cell.cell_type == "code"]
    code, limits = re.subn(r"seconds=60\b", f"seconds={seconds}", "\n".join(cells))
    assert limits == 1
    # The client is imported first, so that a short limit is spent on the hub.
    code = f"from huggingface_hub import hf_hub_download\n{code}\nprint('model:', model.name)"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder)}
    environment |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "Correct" in done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("manner", "seconds", "words"),
    [(403, 30, "failed"), *((manner, 2, "not finished") for manner in (503, "hangs", "stalls"))],
)
def test_the_lesson_goes_on_without_the_hub(hub, manner, seconds, words, tmp_path):
    printed = run_lesson(hub, manner, tmp_path, seconds)
    assert hub.asked
    assert words in printed and ADVICE in printed and "model: served" not in printed


def test_a_model_that_was_downloaded_once_needs_no_hub(hub, tmp_path):
    for manner in ("serves", "hangs"):
        printed = run_lesson(hub, manner, tmp_path, 30)
        assert "model: served" in printed and ADVICE not in printed
