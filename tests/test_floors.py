"""The oldest versions that we accept, and what happens where they lack something."""

import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.judge import parse
from tests.versions import has
from workbench.engine.executor import onnxruntime_backend
from workbench.engine.support.versions import release

ROOT = Path(__file__).parent.parent
NEWEST = onnx.defs.onnx_opset_version()
TWICE_NEGATED = "g (float[2] x) => (float[2] y) { a = Neg(x) y = Neg(a) }"


def test_the_pins_of_the_floors_are_the_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["onnxruntime"]]
    floors = {name: release(version) for name, version in (line.split(">=") for line in wanted)}
    lines = (ROOT / "constraints-floors.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if line and not line.startswith("#"))
    assert {name: release(pins[name]) for name in floors} == floors


def test_releases_compare_by_their_numbers():
    assert release("1.9.2") < release("1.10") == release("1.10.0rc1") == release("1.10.0.dev3+cu12")


def test_the_builder_takes_the_opsets_that_onnx_knows():
    assert wb.Builder().opset <= wb.Builder(opset=NEWEST).opset == NEWEST
    with pytest.raises(wb.WorkbenchError, match=f"to {NEWEST}"):
        wb.Builder(opset=NEWEST + 1)


@pytest.mark.parametrize(
    ("inputs", "node", "words"),
    [
        ("float[1,1,4] x, float[1,1,2] w", "Conv<strides = [0]>(x, w)", "at least 1"),
        ("float[1,1,4] x, float w", "ConvTranspose(x, w)", "rank 0"),
        ("float[1,1,4] x, float[1,1,2,2,2] w", "DeformConv(x, w, x)", "rank 5"),
        ("float[1,1,4] x", "MaxPool<kernel_shape = [1], strides = [0]>(x)", "at least 1"),
        ("float[1,1,4] x, int64 i", "MaxUnpool<kernel_shape = [2]>(x, i)", "rank 0"),
        ("float[3,2] x", "MaxRoiPool<pooled_shape: ints = []>(x, x)", "pooled_shape"),
        ("float[1,N,2,2] x", "DepthToSpace<blocksize = 4294967296>(x)", "more entries"),
        ("float[2,2] x, int64[2,1] i", "GatherND<batch_dims = -7>(x, i)", "at least 0"),
        ("float[1,2,2] x", "Attention<q_num_heads = 2, kv_num_heads = 0>(x, x, x)", "at least 1"),
        ("float[2] x", "OneHot(x, nothing, x)", "single number"),
        ("float[2] x", "SplitToSequence(x, zero)", "at least one"),
        ("float[2] x", "Split<num_outputs = 4294967296>(x)", "number of outputs"),
    ],
)
def test_a_misfit_that_would_crash_an_older_onnx_is_a_problem(inputs, node, words):
    weights = "<int64 zero = {0}, float[0] nothing = {}>"
    (problem,) = parse(f"g ({inputs}) => (y) {weights} {{ y = {node} }}", 23).problems
    assert words in str(problem)


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        ("float[2] a, float[3,2] b", 'Einsum<equation = "...i,...i">(a, b)', (3,)),
        ("float[1,1,2] a, int64[] b", "MaxUnpool<kernel_shape = [2]>(a, b)", (1, 1, 3)),
    ],
)
def test_a_sound_node_that_would_crash_an_older_onnx_is_typed(inputs, node, shape):
    graph = parse(f"g ({inputs}) => (y) {{ y = {node} }}")
    assert (graph.outputs[0].shape, list(graph.problems)) == (shape, [])


@pytest.mark.parametrize("level", ["y = If(c) <then_branch = g () => () { ", "y = F<t = seq("])
def test_nesting_that_would_overflow_an_older_parser_is_refused(level):
    with pytest.raises(wb.WorkbenchError, match="nested"):
        wb.load(("<ir_version: 10> g () => () {" + level * 100_000).encode())


def test_brackets_in_strings_and_comments_are_no_nesting():
    many = "{(" * 200
    text = f'<ir_version: 10, opset_import: ["": 18], doc_string: "\\"{many}"> # {many}\n'
    assert wb.load((text + TWICE_NEGATED).encode()).ops == ["Neg", "Neg"]


def test_a_quoted_size_is_read_or_the_error_says_to_upgrade():
    text = b'<ir_version: 10, opset_import: ["": 18]> g (float["n + 1"] x) => (y) { y = Neg(x) }'
    if has(onnx="1.22"):
        assert wb.load(text).inputs[0].shape == ("n + 1",)
    else:
        with pytest.raises(wb.WorkbenchError, match="upgrade onnx"):
            wb.load(text)


@pytest.mark.parametrize(
    ("node", "expected"),
    [("Unique<sorted = 0>(x)", [3, 1, 2]), ("CenterCropPad<axes = [-1]>(x, two)", [1, 3])],
)
def test_what_an_older_reference_gets_wrong_is_refused(node, expected, monkeypatch):
    graph = parse(f"g (float[4] x) => (y) <int64[1] two = {{2}}> {{ y = {node} }}")
    feeds = {"x": [3, 1, 3, 2]}
    with monkeypatch.context() as patch:
        patch.setattr(onnx, "__version__", "1.19.1")
        with pytest.raises(wb.WorkbenchError, match="upgrade onnx"):
            graph.run(feeds)
    assert graph.run(feeds, backend="onnxruntime")["y"].tolist() == expected


def test_onnxruntime_runs_each_overload_of_a_function():
    header = '<domain: "f", opset_import: ["": 18, "f": 1]'
    graph = parse(f"""<ir_version: 10, opset_import: ["": 18, "f": 1]>
        g (float[1] x, bool c) => (float[1] a, float[1] b, float[1] d) {{
            a = f.F:minus(x)  b = f.F_minus(x)
            d = If(c) <then_branch = t () => (float[1] p) {{ p = f.F:twice(x) }},
                       else_branch = e () => (float[1] q) {{ q = Identity(x) }}> }}
        {header}, overload: "minus"> F (x) => (y) {{ y = Neg(x) }}
        {header}, overload: "twice"> F (x) => (y) {{ y = Add(x, x) }}
        {header}> F_minus (x) => (y) {{ t = f.F:twice(x)  y = f.F:minus(t) }}""")
    results = graph.run({"x": [3], "c": True}, backend="onnxruntime")
    assert [array.item() for array in results.values()] == [-3, -6, 6]


@pytest.mark.parametrize(
    ("header", "what"),
    [
        ('ir_version: 99, opset_import: ["": 18]', "IR version 99"),
        ('ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 99]', "ai.onnx.ml opset 99"),
    ],
)
def test_a_model_too_new_for_onnxruntime_raises_no_alarm(header, what):
    graph = parse(f"<{header}> {TWICE_NEGATED}")
    with pytest.raises(wb.WorkbenchError, match=f"{what}.*upgrade onnxruntime"):
        graph.run({"x": np.ones(2, "f")}, backend="onnxruntime")
    verdict = wb.optimize(graph).verdict
    assert verdict and f"not asked: it does not know {what}" in str(verdict)
    assert "onnxruntime agrees" not in str(verdict)


@pytest.mark.filterwarnings("error")
def test_an_upgrade_past_onnxruntime_raises_no_alarm():
    verdict = wb.optimize(parse(TWICE_NEGATED), opset=24).verdict
    assert verdict
    assert ("onnxruntime agrees" if has(onnxruntime="1.24") else "not asked") in str(verdict)


def test_an_outdated_onnxruntime_is_spared_what_may_crash_it(monkeypatch):
    monkeypatch.setattr(onnxruntime_backend, "is_outdated", lambda: True)
    graph = parse("""g (float[1,1,4,4] x) => (y) <float[2] s = {2, 2}> {
        a = Identity(x)  y = Resize<axes = [-2, -1]>(a, , s) }""")
    verdict = wb.optimize(graph).verdict
    assert verdict and "not asked" in str(verdict)
