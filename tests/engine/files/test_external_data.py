"""Weights in files beside the model."""

import shutil

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.files.samples import parse_model, saved, weighted_model
from tests.judge import run_in_onnxruntime
from workbench.engine.files import saving

FEEDS = {"x": np.zeros(5000, np.float32)}
SUM = weighted_model()[1]


def save_apart(folder, seed=0, **options):
    folder.mkdir(exist_ok=True)
    options = {"location": "model.onnx.data", "convert_attribute": True, **options}
    path = folder / "model.onnx"
    onnx.save(weighted_model(seed=seed)[0], path, save_as_external_data=True, **options)
    return path


def point(path, **entries):
    """Change where the first weight says that it is."""
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def assert_sums(graph):
    np.testing.assert_allclose(run_in_onnxruntime(graph, FEEDS)["y"], SUM, atol=1e-6)


@pytest.fixture
def path(tmp_path):
    return save_apart(tmp_path / "home")


@pytest.mark.parametrize(
    "options",
    [{}, {"size_threshold": 0}, {"convert_attribute": False}, {"all_tensors_to_one_file": False}],
)
def test_it_comes_back_as_onnx_loads_it(tmp_path, options):
    path = save_apart(tmp_path / "home", **options)
    graph = wb.load(path)
    assert graph.to_onnx() == onnx.load(path)
    copy = saved(graph, tmp_path)
    assert (tmp_path / "model.onnx.data").stat().st_size >= 60_000
    onnx.checker.check_model(copy, full_check=True)
    assert onnx.load(copy) == onnx.load(path)


def test_it_optimises_and_saves_the_same_bytes_again(path, tmp_path):
    copy = saved(wb.optimize(path).graph, tmp_path)
    files = [copy, tmp_path / "model.onnx.data"]
    first = [file.read_bytes() for file in files]
    assert len(first[0]) < 2000
    assert_sums(onnx.load(copy))
    wb.load(copy).save(copy)
    assert [file.read_bytes() for file in files] == first


def test_a_text_format_holds_the_weights_itself(path, tmp_path):
    assert_sums(wb.load(saved(wb.load(path), tmp_path, ".json")))
    assert not list(tmp_path.glob("*.data"))


def test_a_model_too_large_for_one_file_gets_a_weights_file(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_PROTO_BYTES", 50_000)
    path = saved(wb.load(weighted_model()[0]), tmp_path)
    assert path.stat().st_size < 2000
    assert_sums(onnx.load(path))


def test_a_model_too_large_for_text_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_TEXT_WEIGHT_BYTES", 50_000)
    with pytest.raises(wb.WorkbenchError, match="limit for a text format"):
        saved(wb.load(path), tmp_path, ".json")


def test_a_missing_weights_file_still_draws(tmp_path):
    path = save_apart(tmp_path, size_threshold=0)
    (tmp_path / "model.onnx.data").unlink()
    graph = wb.load(path)
    assert "Sum" in wb.draw(graph).svg
    for needs_weights in (graph.to_onnx, lambda: graph.run(FEEDS), lambda: graph.save(path)):
        with pytest.raises(wb.WorkbenchError, match=r"'model\.onnx\.data' is missing"):
            needs_weights()
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_weights_file_of_another_attribute_still_draws(tmp_path):
    model = parse_model("g (int64[1] n) => (float[?] y) { y = ConstantOfShape(n) }")
    value = onnx.numpy_helper.from_array(np.float32([3]))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("value", value))
    options = {"location": "w", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert wb.load(tmp_path / "m.onnx").nodes[0].attributes["value"] == [3]
    (tmp_path / "w").unlink()
    graph = wb.load(tmp_path / "m.onnx")
    assert "ConstantOfShape" in wb.draw(graph).svg
    for needs_weights in (graph.to_onnx, lambda: graph.run({"n": np.array([2])})):
        with pytest.raises(wb.WorkbenchError, match="'w' is missing"):
            needs_weights()


def test_bytes_have_no_folder_to_read_from(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(wb.WorkbenchError, match="came without its folder"):
        wb.load(path.read_bytes()).to_onnx()


def test_the_folder_is_found_after_a_change_of_directory(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    graph = wb.load("model.onnx")
    monkeypatch.chdir("..")
    assert_sums(graph)


@pytest.mark.parametrize(
    "location", ["../other", "sub/../../other", "..\\other", "{}", "link", "up/other"]
)
def test_a_path_that_leaves_the_folder_is_refused(path, tmp_path, location):
    other = shutil.copy(f"{path}.data", tmp_path / "other")
    (path.parent / "link").symlink_to(other)
    (path.parent / "up").symlink_to(tmp_path)
    point(path, location=location.format(other))
    with pytest.raises(wb.WorkbenchError, match="outside the model's folder"):
        wb.load(path)


def test_a_subfolder_is_inside(path):
    (path.parent / "sub").mkdir()
    shutil.copy(f"{path}.data", path.parent / "sub" / "w")
    point(path, location="./sub/w")
    assert_sums(wb.load(path))


def test_a_cache_of_links_opens(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for index, file in enumerate(sorted(path.parent.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(f"blob{index}")))
    assert_sums(wb.load(tmp_path / "snapshot" / "model.onnx"))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"length": "8"}, "disagrees with its data"),
        ({"length": "\r8\n"}, "its length is 8\\.$"),
        ({"offset": "-4"}, "not a possible number"),
        ({"offset": str(2**62)}, "is cut off"),
        ({"location": ""}, "names no weights file"),
        ({"location": "."}, "is missing"),
    ],
)
def test_a_wrong_pointer(path, entries, cause):
    point(path, **entries)
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load(path).to_onnx()


def test_a_weights_file_that_git_lfs_did_not_fetch(path):
    path.with_suffix(".onnx.data").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(wb.WorkbenchError, match="Git LFS pointer"):
        wb.load(path).to_onnx()


@pytest.mark.parametrize("change", ["cut", "overwrite", "replace", "delete"])
def test_a_changed_weights_file_is_noticed(path, tmp_path, change):
    graph, data = wb.load(path), path.with_suffix(".onnx.data")
    if change == "cut":
        data.write_bytes(bytes(10))
    elif change == "overwrite":
        data.write_bytes(bytes(data.stat().st_size))
    elif change == "replace":
        save_apart(tmp_path / "other", seed=1).with_suffix(".onnx.data").replace(data)
    else:
        data.unlink()
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        graph.to_onnx()


def test_graphs_survive_a_save_over_their_files(path, tmp_path):
    first, second = wb.load(path), wb.load(path)
    first.save(path)
    third = wb.load(path)
    wb.load(save_apart(tmp_path / "other", seed=1)).save(path)
    for graph in (first, second, third):
        assert_sums(graph)
    assert wb.load(path).to_onnx() == onnx.load(tmp_path / "other" / "model.onnx")
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
