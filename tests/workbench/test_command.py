import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.precision.models import (
    normal,
    normed,
    quantised,
    rounded_error,
    runtime_error,
    with_outlier,
)
from tests.judge import archive_that_declares, assert_same_outputs, parse, run_in_onnxruntime
from tests.versions import needs
from workbench._command import launch, parsing
from workbench._command.main import main

MODELS = {
    "relu": "i = Identity(x) y = Relu(i)",
    "abs": "i = Identity(x) y = Abs(i)",
    "log": "y = Log(x)",
    "custom": "i = Identity(x) y = nobody.Knows(i)",
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of small models. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    header = '<ir_version: 10, opset_import: ["": 18, "nobody": 1]>'
    for name, body in MODELS.items():
        parse(f"{header} g (float[N] x) => (float[N] y) {{ {body} }}").save(f"{name}.onnx")
    np.savez("x.npz", x=np.array([-1, 0, 1], np.float32))
    np.save("x.npy", np.array([-1, 0, 1], np.float32))
    np.savez("pickled.npz", x=np.array([{}], object))
    (tmp_path / "x.json").write_text('{"x": [-1, 0, 1]}')
    (tmp_path / "junk.onnx").write_text("not a model")

    def run(line):
        status = main(line.split())
        out, errors = capsys.readouterr()
        return (
            status,
            json.loads(out, parse_constant=pytest.fail) if "--json" in line else out,
            errors,
        )

    return run


def test_optimize_writes_a_model_that_holds(command, tmp_path):
    status, data, _ = command("optimize conv_net out.onnx --report r.html --json")
    assert (status, data["status"], data["written"]) == (0, "same", "out.onnx")
    assert len(wb.load("out.onnx").ops) == data["ops_after"] < data["ops_before"]
    original = wb.examples.conv_net()
    shape = [size if isinstance(size, int) else 2 for size in original.inputs[0].shape]
    feeds = {original.inputs[0].name: np.random.default_rng(0).normal(size=shape).astype("f")}
    assert_same_outputs(*(run_in_onnxruntime(g, feeds) for g in (wb.load("out.onnx"), original)))
    assert "fuse_conv_batchnorm" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "passes",
    ["a,b", "a b", "a --passes b", "a(),b", "a,b,fuse_activation_silu --skip fuse_activation_silu"],
)
def test_passes_are_listed_in_any_way(command, passes):
    words = {"a": "dead_code_elimination", "b": "fuse_conv_batchnorm"}
    passes = re.sub(r"\b[ab]\b", lambda found: words[found[0]], passes)
    _, data, _ = command(f"optimize conv_net out.onnx --json --passes {passes}")
    assert data["steps"] == {"fuse_conv_batchnorm": 2}


def test_a_model_that_differs_is_written_only_by_force(command, monkeypatch, tmp_path):
    wrong = wb.rule(lambda op, x: op.Relu(x))(lambda b, x: b.Abs(x))
    monkeypatch.setattr(parsing, "find_pass", lambda name: wrong)
    status, out, errors = command("optimize relu.onnx out.onnx --passes wrong --report r.html")
    assert (status, errors, (tmp_path / "out.onnx").exists()) == (1, "", False)
    assert "--force" in out
    assert (tmp_path / "r.html").exists()
    assert command("optimize relu.onnx out.onnx --passes wrong --force")[0] == 1
    assert "Abs" in wb.load("out.onnx").ops


def test_optimize_says_when_it_could_not_check(command):
    status, out, _ = command("optimize custom.onnx out.onnx")
    assert (status, wb.load("out.onnx").ops) == (0, ["Knows"])
    assert "not checked" in out
    assert "UNCHECKED" in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ("relu.onnx relu.onnx", 0),
        pytest.param("mlp", 0, marks=needs(onnxruntime="1.24")),
        ("relu.onnx abs.onnx", 1),
        ("custom.onnx abs.onnx", 2),
    ],
)
def test_the_status_of_compare(command, models, expected):
    assert command(f"compare {models}")[0] == expected


def test_compare_and_diff_name_the_node(command):
    _, data, _ = command("compare relu.onnx abs.onnx --inputs x.npz --json")
    assert (data["status"], data["node"]["op"], data["max_difference"]) == ("differs", "Abs", 1)
    status, data, _ = command("diff relu.onnx abs.onnx --json")
    assert (status, [(node["op"], node["kinds"]) for node in data["changed"]]) == (
        1,
        [("Abs", ["op"])],
    )
    assert command("diff mlp mlp")[:2] == (0, "No differences.\n")


@pytest.mark.parametrize("inputs", ["x.npz", "x.json", "x=x.npy"])
def test_run_gives_valid_json_for_nan(command, inputs):
    status, data, _ = command(f"run log.onnx --inputs {inputs} --save y.npz --json")
    assert (status, data["outputs"]["y"]["values"]) == (0, ["NaN", "-Infinity", 0])
    np.testing.assert_array_equal(np.load("y.npz")["y"], [np.nan, -np.inf, 0])


def test_run_says_which_inputs_it_drew(command):
    assert "Drew 'x'" in command("run relu.onnx")[1]


def test_draw(command, tmp_path):
    assert command("draw mlp")[1].startswith("<svg")
    assert command("draw mlp m.dot")[0] == 0
    assert (tmp_path / "m.dot").read_text("utf-8").startswith("digraph")


def test_passes(command):
    assert [p["name"] for p in command("passes --json")[1]["passes"]] == [p.name for p in wb.passes]
    assert "noop_elimination" in command("passes relu.onnx")[1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("optimize missing.onnx out.onnx", "missing.onnx"),
        ("optimize junk.onnx out.onnx", "junk.onnx"),
        ("optimize convnet out.onnx", "conv_net"),
        ("optimize mlp", "OUT"),
        ("optimize mlp nowhere/out.onnx", "folder"),
        ("optimize mlp out.onnx --passes noop_elimnation", "noop_elimination"),
        ("optimize mlp out.onnx --passes noop_elimination(x=open('f'))", "Cannot read"),
        ("optimize mlp out.onnx --report relu.onnx", ".html"),
        ("optimize mlp out.onnx --opset many", "opset"),
        ("optimize mlp out.onnx --frce", "--frce"),
        ("optimise mlp out.onnx", "optimize"),
        ("compare mlp mlp --inputs x.npz", "shape"),
        ("compare mlp --backends numpy", "pair"),
        ("run relu.onnx --inputs pickled.npz", "pickle"),
        ("run relu.onnx --inputs junk.onnx", ".npz"),
        ("run relu.onnx --inputs x.npy", "NAME=FILE"),
        ("run relu.onnx --save relu.onnx", ".npz"),
        ("draw mlp m.gif", ".gif"),
        ("--port 65536", "0 to 65535"),
        ("--port=-1", "0 to 65535"),
        ("--port many", "0 to 65535"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, tmp_path, line, words):
    status, data, errors = command(f"{line} --json")
    assert (status, errors) == (2, f"workbench: {data['error']}\n")
    assert words in errors
    assert not (tmp_path / "out.onnx").exists()


def test_text_from_a_model_cannot_steer_the_terminal(command):
    model = onnx.load("abs.onnx")
    model.graph.node[1].name = model.graph.node[1].output[0] = "\x1b[2J\nWrote"
    model.graph.output[0].name = model.graph.node[1].name
    onnx.save(model, "odd.onnx")
    for line in ("diff relu.onnx odd.onnx", "compare relu.onnx odd.onnx", "run odd.onnx"):
        assert "\\x1b[2J\\nWrote" in command(line)[1]


def test_anything_else_opens_jupyterlab(command, monkeypatch):
    opened = []
    monkeypatch.setattr(launch, "launch", lambda given: opened.append(given.model) or 0)
    assert (command("")[0], command("relu.onnx --no-browser")[0]) == (0, 0)
    assert [command(name)[0] for name in wb.examples.__all__] == [0] * len(wb.examples.__all__)
    assert opened == [None, "relu.onnx", *wb.examples.__all__]
    assert all(word in command("--help")[1] for word in ("--port", "optimize", "Exit status"))


@pytest.mark.parametrize("action", ["run {}", "compare {}", "optimize {} out.onnx"])
@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (("z", (1 << 29,)), "with 'z' it unpacks to 2"),
        (("x", (1 << 15, 1 << 14)), "has the shape"),
        (("x", (1 << 29,)), "unpacks to 2"),
        (("x", (1 << 28,), "|b1"), "unpacks to 1"),  # once it is made float32
    ],
)
def test_an_archive_is_judged_before_it_is_unpacked(command, tmp_path, action, declared, words):
    (tmp_path / "big.npz").write_bytes(archive_that_declares(*declared))
    status, _, errors = command(f"{action.format('relu.onnx')} --inputs big.npz")
    assert (status, words in errors) == (2, True), errors


def test_a_named_array_takes_the_place_of_one_in_an_archive(command):
    np.savez_compressed("other.npz", x=np.ones((2, 2)))
    _, data, _ = command("run relu.onnx --inputs other.npz --inputs x=x.npy --json")
    assert data["outputs"]["y"]["values"] == [0, 0, 1]


def test_optimising_a_renamed_model_to_its_old_name_leaves_it_whole(command):
    b = wb.Builder()
    weights = np.arange(4096, dtype="f")
    model = b.build(b.input("x", [4096]) * weights * 2).to_onnx()
    onnx.save(model, "model.onnx", save_as_external_data=True, location="model.onnx.data")
    os.rename("model.onnx", "orig.onnx")
    assert command("optimize orig.onnx model.onnx")[0] == 0
    for path in ("orig.onnx", "model.onnx"):
        (output,) = run_in_onnxruntime(onnx.load(path), {"x": np.ones(4096, "f")}).values()
        np.testing.assert_array_equal(output, 2 * weights)


def in_shell(line, **environment):
    line = f"{sys.executable} -m workbench {line}"
    return subprocess.run(
        line, shell=True, capture_output=True, env=os.environ | environment, check=False
    )


def test_the_status_reaches_the_shell(command):
    done = in_shell("diff relu.onnx abs.onnx")
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "line", ["diff mlp mlp >/dev/full", "passes --json >&-", "--help >/dev/full"]
)
def test_a_failed_write_is_status_2(line):
    done = in_shell(line)
    assert done.returncode == 2
    assert re.fullmatch(b"workbench: Cannot write to standard output: .*\n", done.stderr)


def test_an_error_that_cannot_be_told_is_still_status_2():
    done = in_shell("diff mlp nothing 2>&-")
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.parametrize("closed", ["<&-", "<&- 2>&-"])
def test_a_picture_is_utf8_in_any_locale_and_needs_no_stdin(command, closed):
    b = wb.Builder()
    b.build(b.Relu(b.input("größe_重", [2]))).save("named.onnx")
    done = in_shell(f"draw named.onnx {closed}", PYTHONIOENCODING="latin-1", PATH="")
    assert (done.returncode, "größe_重" in done.stdout.decode()) == (0, True)


@pytest.fixture
def precision_files(command, tmp_path):
    normed().save("normed.onnx")
    quantised(with_outlier(), tmp_path)
    np.savez("mild.npz", x=normal(16, 32))
    np.savez("large.npz", x=400 * normal(16, 32))


@pytest.mark.usefixtures("precision_files")
def test_a_tolerance_lets_a_lossy_model_be_written(command):
    line = "optimize normed.onnx half.onnx --passes add_fp16_cast --tolerance 0.01 --json --inputs"
    status, data, _ = command(f"{line} large.npz")
    assert (status, data["written"], data["node"]["op"], data["relative_error"]) == (
        1,
        None,
        "Pow",
        1,
    )
    status, data, _ = command(f"{line} mild.npz")
    assert (status, data["written"], data["tolerance"]) == (0, "half.onnx", 0.01)
    assert data["outputs"]["y"]["cosine"] > 0.9999
    status, out, _ = command("compare normed.onnx half.onnx --tolerance 1e-5 --inputs mild.npz")
    assert status == 1
    assert "same top entry" in out


@pytest.mark.usefixtures("precision_files")
def test_precision_converts_and_says_what_stays(command):
    status, data, _ = command("precision normed.onnx mixed.onnx --inputs large.npz --json")
    assert (status, data["status"], data["kept"][0]["name"]) == (0, "same", "square")
    assert rounded_error(normed(), wb.load("mixed.onnx"), dict(np.load("large.npz"))) < 0.01
    assert "Pow 'square' reaches" in command("precision normed.onnx --inputs large.npz")[1]


@pytest.mark.usefixtures("precision_files")
def test_precision_ranks_and_restores(command):
    line = "precision float.onnx --quantised quantised.onnx --inputs mild.npz"
    assert "MatMul 'second' does the most harm" in command(line)[1]
    status, data, _ = command(f"{line} mended.onnx --tolerance 0.1 --json")
    assert (status, data["restored"]["nodes_to_exclude"]) == (0, ["second"])
    assert runtime_error(with_outlier(), wb.load("mended.onnx"), dict(np.load("mild.npz"))) < 0.1
    for wrong in ("out.onnx", "--dtype float16", "--restore -1", "--restore 1 --tolerance 1"):
        assert command(f"{line} {wrong}")[0] == 2
    assert command("precision float.onnx --restore 1")[0] == 2


def test_a_model_is_cut_and_joined_again(command):
    assert command("extract relu.onnx head.onnx --to i --json")[1]["outputs"] == ["i"]
    assert command("extract relu.onnx tail.onnx --from i --json")[1]["inputs"] == ["i"]
    status, data, _ = command("join head.onnx tail.onnx whole.onnx --json")
    assert (status, data["status"], data["ops"]) == (0, "same", 2)
    assert command("join whole.onnx abs.onnx both.onnx --link y=x --inputs x.npz")[0] == 0
    result = run_in_onnxruntime(onnx.load("both.onnx"), dict(np.load("x.npz")))
    assert result["y"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extract relu.onnx out.onnx --to nothing", "'nothing'"),
        ("join relu.onnx abs.onnx out.onnx --link y", "OUTPUT=INPUT"),
    ],
)
def test_bad_surgery_writes_nothing(command, line, message):
    status, _, errors = command(line)
    assert (status, os.path.exists("out.onnx")) == (2, False)
    assert message in errors


def test_profile_times_two_models_side_by_side(command):
    _, data, _ = command("profile relu.onnx log.onnx --inputs x.npz --backend onnxruntime --json")
    assert [row["node"]["op"] for row in data["nodes"]] == ["Log"]
    assert (data["peak_bytes"], len(data["before"]["nodes"])) == (24, 2)
    assert "Relu" in command("profile relu.onnx --sort flops")[1]
