"""`workbench` and `workbench model.onnx`: open JupyterLab on the tour, or on a model."""

from __future__ import annotations

import argparse
import base64
import itertools
import json
import os
import re
import secrets
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import quote as quote_url

from ..engine.support.errors import WorkbenchError, quote
from ..renderers.picture import draw
from .parsing import is_example, open_model

LESSONS_FOLDER = "workbench-lessons"
TOUR = "01_tour.ipynb"


def launch(arguments: argparse.Namespace) -> int:
    folder = Path.cwd()
    try:
        if arguments.model is None:
            notebook = copy_lessons(folder)
        else:
            notebook = notebook_for_model(arguments.model, folder)
    except OSError as error:
        raise WorkbenchError(
            f"Cannot write a notebook in {quote(folder)}: {error.strerror}. "
            "Run the command in a folder that you can write to."
        ) from None
    _serve(folder, notebook, arguments.port, open_browser=not arguments.no_browser)
    return 0


def copy_lessons(folder: Path) -> Path:
    """Copy the lessons that `folder` lacks, and give the tour's path. Edited ones stay as is."""
    target = folder / LESSONS_FOLDER
    target.mkdir(exist_ok=True)
    for lesson in resources.files("workbench.notebooks").iterdir():
        if lesson.name.endswith(".ipynb"):
            _create(target / lesson.name, lesson.read_bytes())
    return target / TOUR


def notebook_for_model(word: str, folder: Path) -> Path:
    """The notebook that an earlier call made for this file or example, or else a new one."""
    graph = open_model(word)  # so that a bad file is refused here, not in the browser
    file = Path(word).expanduser().absolute()
    if is_example(word):
        model = code = f"wb.examples.{word}()"
    else:
        model = str(file.relative_to(folder) if file.is_relative_to(folder) else file)
        code = repr(model)
    content = json.dumps(_model_notebook(model, code, draw(graph).svg), indent=1).encode()
    stem = re.sub(r"[^\w.-]+", "_", file.stem).lstrip(".")[:100] or "model"
    candidates = (folder / f"{stem}{f'-{n}' * (n > 1)}.ipynb" for n in itertools.count(1))
    return next(c for c in candidates if _create(c, content) or _model_of(c) == model)


def _create(path: Path, content: bytes) -> bool:
    """Write a file only if none of that name exists."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _model_of(notebook: Path) -> object:
    try:
        return json.loads(notebook.read_bytes())["metadata"]["workbench"]["model"]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _model_notebook(model: str, code: str, svg: str) -> dict[str, Any]:
    """One cell that opens the workbench. Until it is run, its output is the model's picture."""
    image = f'<img src="data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}">'
    hint = "Run this cell (Shift+Enter) to open the workbench."
    picture = {"text/html": f"<p>{hint}</p>{image}", "text/plain": hint}
    cell: dict[str, Any] = {
        "cell_type": "code",
        "id": "open",
        "metadata": {},
        "execution_count": None,
        "source": f"import workbench as wb\n\nbench = wb.Workbench({code})\nbench",
        "outputs": [{"output_type": "display_data", "data": picture, "metadata": {}}],
    }
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "workbench": {"model": model}}
    return {"cells": [cell], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}


def _serve(folder: Path, notebook: Path, port: int | None, open_browser: bool) -> None:
    from jupyterlab.labapp import LabApp  # slow to import, and no other command needs it

    options = [
        "--ServerApp.ip=127.0.0.1",
        "--ServerApp.allow_root=True",
        f"--ServerApp.root_dir={folder}",
        f"--ServerApp.open_browser={open_browser}",
        f"--LabApp.open_browser={open_browser}",
        f"--LabApp.default_url=/lab/tree/{quote_url(notebook.relative_to(folder).as_posix())}",
        # JupyterLab would otherwise ask outside hosts for news and updates.
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    if port is not None:
        options.append(f"--ServerApp.port={port}")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    server = LabApp.initialize_server(argv=options)  # type: ignore[no-untyped-call]
    identity = server.identity_provider
    if not identity.token:  # the user's own Jupyter settings have turned it off
        identity.token, identity.token_generated = secrets.token_hex(24), True
    server.start()
