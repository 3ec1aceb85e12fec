"""Runs the lessons. As a script, it stores their outputs: python -m tests.lessons [PREFIX ...]"""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSONS = sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb"))
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def run(notebook, offline=True):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as folder:
        if offline:
            environment |= {"HF_HUB_OFFLINE": "1", "HF_HOME": folder}
        client = NotebookClient(
            notebook,
            timeout=300,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,  # a progress bar that was wiped is not stored
        )
        return client.execute(cwd=folder, env=environment)


def store(path):
    notebook = nbformat.read(path, 4)
    solutions = [cell for cell in notebook.cells if "solution" in cell.metadata.get("tags", ())]
    for cell in solutions:  # a stored lesson shows its exercise unsolved
        cell.metadata.tags.append("skip-execution")
    run(notebook, offline=False)
    for cell in solutions:
        cell.metadata.tags.remove("skip-execution")
    for cell in notebook.cells:
        if "outputs" in cell:  # a widget is dead without its kernel; its picture stays
            cell.outputs = [out for out in cell.outputs if WIDGET_VIEW not in out.get("data", ())]
    del notebook.metadata["language_info"]
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} KB")


if __name__ == "__main__":
    for lesson in LESSONS:
        if lesson.name.startswith(tuple(sys.argv[1:]) or ""):
            store(lesson)
