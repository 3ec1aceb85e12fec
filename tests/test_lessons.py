import json
import re

import nbformat
import pytest

from tests.lessons import LESSONS, run

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def printed_by(notebook, tag):
    (cell,) = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return "".join(output.get("text", "") for output in cell.outputs)


@each_lesson
def test_a_lesson_runs_offline_and_its_check_tells_the_solution_from_the_blank(path):
    if path.stem.endswith("pytorch"):
        pytest.importorskip("torch")
    notebook = run(nbformat.read(path, 4))
    assert printed_by(notebook, "exercise").startswith("Not yet")
    assert printed_by(notebook, "solution").startswith("Correct")
    if path.stem.endswith("backpropagation"):
        assert int(re.search(r"after training: (\d+)%", printed_by(notebook, "accuracy"))[1]) > 90


def test_without_pytorch_its_lesson_says_what_to_install():
    (path,) = [path for path in LESSONS if path.stem.endswith("pytorch")]
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import sys; sys.modules['torch'] = None"))
    _, *cells = [cell for cell in run(notebook).cells if cell.cell_type == "code"]
    assert all("%pip install torch" in cell.outputs[0].text for cell in cells)


@each_lesson
def test_a_lesson_is_stored_small_and_with_its_pictures(path):
    outputs = [out for cell in nbformat.read(path, 4).cells for out in cell.get("outputs", ())]
    assert "image/svg+xml" in json.dumps(outputs)
    assert "error" not in {output.output_type for output in outputs}
    assert path.stat().st_size < 400_000
