"""A damaged file gives a graph or a WorkbenchError: quickly, in little memory, with no crash."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.engine.files.samples import (
    EXTENSIONS,
    abc_model,
    calling_functions,
    nested_ifs,
    parse_model,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap reads /proc")

NETWORK = """g (float[N,2,8,8] x) => (float[?,?] y, int64[?,?] places)
<float[1,2,1,2] w = {1, 2, 3, 4}, int64[2] shape = {0, -1}, float[4] scales = {1, 1, 2, 2}> {
    conv = Conv<strides = [2, 1], pads = [0, 1, 0, 1], group = 1>(x, w)
    pool = MaxPool<kernel_shape = [2, 2]>(conv)
    large = Resize<mode = "nearest">(pool, "", scales)
    flat = Reshape(large, shape)
    k = Constant<value = int64[1] {3}>()
    top, places = TopK<axis = -1>(flat, k)
    y = f.Twice<axis = 1>(top)
}
<domain: "f", opset_import: ["": 21]> Twice <axis> (a) => (b) {
    b = Concat<axis: int = @axis>(a, a)
}
"""


def load_damaged(rounds, paths):
    command = [sys.executable, Path(__file__).with_name("damage.py"), str(rounds), *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_cut_and_flipped_bytes(tmp_path):
    paths = []
    for name, model in {"network": parse_model(NETWORK), "ifs": nested_ifs(2)}.items():
        for extension in EXTENSIONS:
            paths.append(tmp_path / f"{name}{extension}")
            wb.load(model).save(paths[-1])
    *whole, counts = load_damaged(200, paths)
    assert whole == [f"{path.name} opened" for path in paths]
    opened, refused = map(int, counts.split())
    assert opened > 50 and refused > 50


def test_a_huge_declared_size_allocates_nothing(tmp_path):
    huge = {"name": "w", "data_type": TensorProto.FLOAT, "dims": [1 << 14, 1 << 15]}
    models = {name: abc_model() for name in ("raw", "listed", "external", "sparse")}
    models["raw"].graph.initializer.add(**huge, raw_data=bytes(8))
    models["listed"].graph.initializer.add(**huge, float_data=[1])
    external = models["external"].graph.initializer.add(**huge, data_location=TensorProto.EXTERNAL)
    external.external_data.add(key="location", value="raw")
    parts = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.array([0]))
    models["sparse"].graph.sparse_initializer.append(
        helper.make_sparse_tensor(*parts, huge["dims"])
    )
    for name, model in models.items():
        (tmp_path / name).write_bytes(model.SerializeToString())
    # A graph, a weight in it and that weight's raw data, each declaring nearly 2 GB.
    (tmp_path / "lengths").write_bytes(bytes.fromhex("080a 3af0ffffff07 2ae0ffffff07 4ad0ffffff07"))
    assert load_damaged(0, [tmp_path / name for name in (*models, "lengths")])[:-1] == [
        "raw refused",
        "listed refused",
        "external refused",
        "sparse opened",
        "lengths refused",
    ]


def test_a_small_file_cannot_ask_for_endless_work(tmp_path):
    gathers = " ".join(f"v{i + 1} = Gather(v{i}, v{i})" for i in range(40))
    bodies = [f"t = f.F{i}(a)  b = f.F{i}(t)" for i in range(1, 18)]
    bodies.append("pads = Constant<value_ints = [0, 1]>()  b = Pad(a, pads)")
    models = {
        "rank": parse_model(f"g (int64[1,1] v0) => (v40) {{ {gathers} }}"),
        "expand": parse_model(f"g (float x, int64[{2**40}] s) => (y) {{ y = Expand(x, s) }}", 8),
        "calls": calling_functions(bodies),
    }
    for name, model in models.items():
        (tmp_path / name).write_bytes(model.SerializeToString())
    found = load_damaged(0, [tmp_path / name for name in models])
    assert found[:-1] == [f"{name} opened" for name in models]
