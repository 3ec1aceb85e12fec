"""The built package works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
HOMES = {
    "workbench": "workbench",
    "engine": "workbench/engine",
    "renderers": "workbench/renderers",
    "notebooks": "workbench/notebooks",
}
USE = """
import sys, numpy as np, workbench as wb
assert wb.__file__.startswith(sys.argv[1]), wb.__file__
assert "onnxruntime" not in sys.modules
b = wb.Builder()
y = b.Conv(b.input("x", ["N", 3, 8, 8]), b.weight(np.ones((4, 3, 3, 3), "f"), "w"), pads=[1] * 4)
history = wb.optimize(b.build(y * b.Sigmoid(y)))
assert 'class="node' in wb.draw(history.graph).svg
assert not {"anywidget", "ipywidgets"} & set(sys.modules)
wb.Workbench(history.graph).close()
print(history.graph.ops, history.verdict.status)
"""

pytestmark = pytest.mark.xdist_group("packaging")


def source_files(folder):
    """Its own files: os.walk does not follow the links in workbench/."""
    for parent, folders, names in os.walk(ROOT / folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        yield from (Path(parent, name).relative_to(ROOT / folder) for name in names)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy without the links, as a checkout on Windows would be."""
    copy = tmp_path_factory.mktemp("source")
    for folder in HOMES:
        for file in source_files(folder):
            (copy / folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / folder / file, copy / folder / file)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=copy, check=True, capture_output=True)
    return zipfile.ZipFile(next(copy.glob("dist/*.whl")))


def test_the_wheel_holds_every_source_file_under_one_name(wheel):
    expected = {f"{home}/{f.as_posix()}" for top, home in HOMES.items() for f in source_files(top)}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_runs_beside_an_unrelated_engine_module(wheel, tmp_path):
    site, folder = tmp_path / "site", tmp_path / "notebooks"
    wheel.extractall(site)
    folder.mkdir()
    for name in ("engine", "renderers"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    ran = subprocess.run(
        [sys.executable, "-c", USE, str(site)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert ran.stdout.endswith("['Conv', 'Swish'] same\n"), ran.stderr
