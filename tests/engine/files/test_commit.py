"""A save has one commit point, and never takes another model's weights."""

import errno
import itertools
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import workbench as wb
from tests.engine.files.samples import abc_model, weighted_model
from tests.engine.files.test_external_data import FEEDS, save_apart
from tests.engine.files.test_saving import contents

SUMS = [weighted_model(seed=seed)[1] for seed in range(3)]
PAIR = ["model.onnx", "model.onnx.data"]
# What a save asks of the system. Between two of these, nothing changes on disk.
CALLS = ["mkdir", "chmod", "utime", "fsync", "replace", "unlink", "rmdir"]


def seed_of(path):
    """Which model onnxruntime finds at the path. It fails for a mixture."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    found = ort.InferenceSession(path, options).run(None, FEEDS)[0]
    (seed,) = [seed for seed, total in enumerate(SUMS) if np.allclose(found, total, atol=1e-5)]
    np.testing.assert_allclose(wb.load(path).run(FEEDS)["y"], SUMS[seed], atol=1e-5)
    return seed


def names(folder):
    return sorted(os.listdir(folder))


@pytest.fixture
def path(tmp_path):
    return save_apart(tmp_path / "home")


@pytest.fixture
def new(tmp_path):
    """Another model, with its weights in another order, so that no mixture could pass."""
    return wb.load(save_apart(tmp_path / "source", seed=1, convert_attribute=False))


def stop_at(step, stop, patch):
    """Call `stop` just before or just after one of the calls. Gives what counts the steps."""
    steps = itertools.count()

    def watched(call):
        def wrapper(*arguments, **keywords):
            if next(steps) == step:
                stop()
            result = call(*arguments, **keywords)
            if next(steps) == step:
                stop()
            return result

        return wrapper

    for name in CALLS:
        patch.setattr(os, name, watched(getattr(os, name)))
    return steps


def raising(error):
    def stopped_save(graph, path, step):
        def stop():
            raise error

        with pytest.MonkeyPatch.context() as patch:
            steps = stop_at(step, stop, patch)
            try:
                graph.save(path)
            except (wb.WorkbenchError, KeyboardInterrupt):
                return True
        return next(steps) > step

    return stopped_save


def killed(graph, path, step):
    if (child := os.fork()) == 0:
        try:
            stop_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL), pytest.MonkeyPatch())
            graph.save(path)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def with_its_weights(folder):
    return save_apart(folder)


def in_one_file(folder):
    folder.mkdir()
    onnx.save(weighted_model()[0], folder / "model.onnx")
    return folder / "model.onnx"


def in_a_cache(folder):
    """As Hugging Face keeps it: links to blobs, which other snapshots share."""
    path, blobs = folder / PAIR[0], folder.with_name(f"{folder.name}-blobs")
    folder.mkdir()
    blobs.mkdir()
    model = weighted_model()[0]  # onnxruntime follows a link only for the top level's weights
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], PAIR[1])
    onnx.save(model, path)
    for index, file in enumerate(sorted(folder.iterdir())):
        file.symlink_to(file.rename(blobs / f"{index:040x}"))
    return path


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("layout", [with_its_weights, in_one_file, in_a_cache])
@pytest.mark.parametrize(
    "stopped",
    [killed, raising(KeyboardInterrupt()), raising(OSError(errno.EIO, "I/O error"))],
    ids=["kill", "interrupt", "error"],
)
def test_a_save_that_stops_at_any_step_leaves_one_whole_model(tmp_path, new, layout, stopped):
    seeds = []
    for step in itertools.count():
        path = layout(tmp_path / str(step))
        if not stopped(new, path, step):
            break
        seeds.append(seed_of(path))
        new.save(path)
        assert (seed_of(path), names(path.parent)) == (1, PAIR), step
    assert seeds[0] == 0 and seeds[-1] == 1
    assert stopped is not killed or seeds == sorted(seeds)


def test_a_failure_before_the_commit_changes_nothing(path, new, monkeypatch):
    before, move = contents(path.parent), os.replace

    def unreliable(source, target):
        if target == path:
            raise OSError(errno.ENOSPC, "No space left")
        move(source, target)

    monkeypatch.setattr(os, "replace", unreliable)
    with pytest.raises(wb.WorkbenchError, match="No space left"):
        new.save(path)
    assert contents(path.parent) == before


def test_all_is_on_disk_before_it_is_moved(path, new, monkeypatch):
    synced, pending, sync, move = set(), [], os.fsync, os.replace

    def noted_sync(descriptor):
        synced.add(inode := os.fstat(descriptor).st_ino)
        if inode == path.parent.stat().st_ino:
            pending.clear()
        sync(descriptor)

    def checked_move(source, target):
        assert source.stat().st_ino in synced and not pending
        pending.append(target)
        move(source, target)

    monkeypatch.setattr(os, "fsync", noted_sync)
    monkeypatch.setattr(os, "replace", checked_move)
    new.save(path)
    assert seed_of(path) == 1 and not pending


@pytest.mark.parametrize("backup", ["orig.onnx", "model.onnx.bak", "backup"])
@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
def test_a_backup_keeps_its_weights(path, new, backup, keep):
    keep(path, backup := path.with_name(backup))
    for _ in range(2):
        with pytest.warns(UserWarning, match=rf"in 'model.onnx.1.data', as '{backup.name}' uses"):
            new.save(path)
        assert (seed_of(backup), seed_of(path)) == (0, 1)
        assert names(path.parent) == sorted([*PAIR, "model.onnx.1.data", backup.name])


@pytest.mark.parametrize("extension", ["json", "textproto", "onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_a_backup_in_a_text_format_keeps_its_weights(path, new, extension):
    weights = path.with_suffix(".onnx.data").read_bytes()
    onnx.save(onnx.load(path, load_external_data=False), path.with_suffix(f".{extension}"))
    with pytest.warns(UserWarning, match=f"{extension}' uses"):
        new.save(path)
    assert path.with_suffix(".onnx.data").read_bytes() == weights


def test_a_model_above_keeps_the_weights_that_the_graph_came_with(tmp_path, path, new):
    above = onnx.load(path, load_external_data=False)
    above.graph.initializer[0].external_data[0].value = "home/model.onnx.data"
    (tmp_path / "above.onnx").write_bytes(above.SerializeToString())
    graph, before = wb.load(tmp_path / "above.onnx"), contents(path.parent)
    with pytest.warns(UserWarning, match="'above.onnx' uses"):
        new.save(path)
    assert graph.weights and contents(path.parent)[PAIR[1]] == before[PAIR[1]]


def test_a_file_that_is_not_the_models_is_left_alone(tmp_path, new):
    path = in_one_file(tmp_path / "home")
    (path.parent / PAIR[1]).write_text("notes")
    with pytest.warns(UserWarning, match="'model.onnx.data' was not free"):
        new.save(path)
    assert seed_of(path) == 1
    wb.load(abc_model()).save(path)
    assert names(path.parent) == PAIR and (path.parent / PAIR[1]).read_text() == "notes"


def test_a_file_that_only_mentions_the_weights_is_no_user(path, new):
    path.with_name("manifest.json").write_text('{"files": ["model.onnx.data"]}')
    os.mkfifo(path.with_name("pipe.onnx"))
    new.save(path)
    assert names(path.parent) == ["manifest.json", *PAIR, "pipe.onnx"]


def test_a_model_is_not_saved_over_its_own_weights(tmp_path):
    path = save_apart(tmp_path, location="weights")
    with pytest.raises(wb.WorkbenchError, match="holds the weights of"):
        wb.load(path).save(tmp_path / "weights")
    assert seed_of(path) == 0


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_shared_blob_is_never_changed(tmp_path, new, is_whole):
    path = in_a_cache(tmp_path / "snapshot")
    graph, blobs = wb.load(path), contents(tmp_path / "snapshot-blobs")
    with pytest.warns(UserWarning, match="was a link and is now a file"):
        (wb.load(new.to_onnx()) if is_whole else new).save(path)
    assert contents(tmp_path / "snapshot-blobs") == blobs
    assert (seed_of(path), names(path.parent)) == (1, PAIR)
    np.testing.assert_allclose(graph.run(FEEDS)["y"], SUMS[0], atol=1e-5)


def test_a_link_in_the_same_folder_is_followed(path, new):
    (link := path.with_name("latest.onnx")).symlink_to(path.name)
    new.save(link)
    assert link.is_symlink() and (seed_of(link), seed_of(path)) == (1, 1)
    assert names(path.parent) == ["latest.onnx", *PAIR]


def test_private_weights_stay_private(path, new):
    for file in path.parent.iterdir():
        file.chmod(0o600)
    new.save(path)
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


def test_saves_at_the_same_time_take_turns(tmp_path, path):
    graphs = [wb.load(save_apart(tmp_path / str(seed), seed)) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda graph: graph.save(path), graphs * 8))
    assert seed_of(path) in range(3) and names(path.parent) == PAIR
