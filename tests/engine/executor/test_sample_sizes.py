"""Drawn inputs have sizes that go together. onnxruntime must run each."""

import numpy as np
import pytest

import workbench as wb
from tests.engine.passes.sketches import model_of
from tests.judge import run_in_onnxruntime
from tests.versions import needs, require
from workbench.engine.sampling.seeded import draw_inputs

DECODER = (
    "float[N,new] x, float[N,past] cache, float[N,total] mask",
    "k = Concat<axis = 1>(cache, x)  y = Mul(k, mask)",
)
LOOK_UP = """<domain: "local", opset_import: ["": 18]>
    LookUp (table, at) => (rows) { rows = Gather(table, at) }"""


def drawn(inputs, body, seed=0, **request):
    model = model_of(inputs, body, functions=LOOK_UP)
    feeds = draw_inputs(wb.load(model), seed, **request)
    assert run_in_onnxruntime(model, feeds)["y"].size
    return feeds


def shapes(inputs, body, seed=0, **request):
    return [x.shape for x in drawn(inputs, body, seed, **request).values()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("names", [("past", "total"), ("T", "T"), ("?", "?"), ("past", '"past+1"')])
def test_a_mask_covers_the_past_and_the_new_tokens(names, seed):
    if '"' in names[1]:
        require(onnx="1.22")
    inputs = "float[N,new] x, float[N,{}] cache, float[N,{}] mask".format(*names)
    (_, new), (_, past), (_, total) = shapes(inputs, DECODER[1], seed)
    assert total == past + new
    assert past > 0


@needs(onnx="1.22")  # for a quoted size
def test_a_name_that_reads_as_a_formula_is_a_hint():
    (short,), (long,) = shapes('float[n] a, float["2*n + 1"] b', "y = Concat<axis = 0>(a, b)")
    assert long == 2 * short + 1


@pytest.mark.parametrize("name", ["x", "cache", "mask"])
def test_the_other_inputs_follow_a_partial_feed(name):
    given = np.ones((11, 23), "f")
    feeds = drawn(*DECODER, feeds={name: given})
    assert feeds[name] is given
    assert {len(x) for x in feeds.values()} == {11}


def test_a_feed_may_leave_no_room_for_a_past():
    given = dict.fromkeys(["x", "mask"], np.ones((2, 3), "f"))
    assert drawn(*DECODER, feeds=given)["cache"].shape == (2, 0)


def test_axes_of_one_name_differ_only_on_request_and_where_they_can():
    cross = "float[N,S] a, float[N,S] b", "y = Concat<axis = 1>(a, b)"
    first, second = shapes(*cross)
    assert first == second
    first, second = shapes(*cross, apart=True)
    assert first[0] == second[0]
    assert first[1] != second[1]


@pytest.mark.parametrize("name", ["x", "cache", "mask"])
def test_a_wish_for_a_long_axis_is_met(name):
    assert drawn(*DECODER, axes={(name, 1): 300})[name].shape[1] == 300


@pytest.mark.parametrize(
    ("body", "wish", "nearest"),
    [
        ("y = Reshape(x, #[0, -1, 7])", 100, 105),
        ("u = Unsqueeze(x, #[1])  y = MaxPool<kernel_shape = [40]>(u)", 1, 40),
        ("cut = Slice(table, #[0], n)  y = Add(x, cut)", 300, 77),
        ("at = Range(#0, t, #1)  y = Gather(table, at)", 300, 77),
        ("at = Range(#0, t, #1)  y = local.LookUp(table, at)", 300, 77),
        ("r = Range(#0, t, #1)  at = Add(r, #2)  y = Gather(table, at)", 300, 75),
        ("from = CastLike(#0.0, t)  at = Range(from, t, #1)  y = Gather(table, at)", 300, 77),
    ],
)
def test_a_wish_that_the_graph_refuses_gets_the_nearest_size(body, wish, nearest):
    start = "table = Tile(#[1.0], #[77])  n = Shape<start = 1>(x)  t = Squeeze(n)"
    assert shapes("float[N,S] x", f"{start}  {body}", axes={("x", 1): wish})[0][1] == nearest


def by_rate(fast, slow):
    return f"""is_fast = Equal(sr, #16000)  y = If(is_fast)<
        then_branch = t () => (p) {{ p = Reshape(x, #[-1, {fast}])  }},
        else_branch = e () => (q) {{ q = Reshape(x, #[-1, {slow}]) }}>"""


def test_a_selector_takes_each_branch_with_sizes_that_suit_it():
    feeds = [drawn("float[T] x, int64 sr", by_rate(512, 37), seed) for seed in range(4)]
    assert {int(feed["sr"]) == 16000 for feed in feeds} == {True, False}


@pytest.mark.parametrize("seed", range(2))
def test_a_selector_and_a_size_follow_each_other(seed):
    graph = "float[T] x, int64 sr", by_rate(512, 37)
    assert drawn(*graph, seed, feeds={"x": np.ones(512, "f")})["sr"] == 16000
    assert drawn(*graph, seed, feeds={"x": np.ones(37, "f")})["sr"] != 16000
    assert len(drawn(*graph, seed, feeds={"sr": np.array(16000)})["x"]) % 512 == 0


@pytest.mark.parametrize("axes", [{}, {("x", 1): 90}, {("x", 1): 90, ("state", 0): 40}])
def test_a_state_gets_the_batch_of_an_input_whose_rank_a_branch_hides(axes):
    body = """p = MaxPool<kernel_shape = [8], strides = [8]>(u)  u = Unsqueeze(x, #[1])
        n = Shape<start = 2>(p)  is_one = Equal(n, #[1])
        h = If(is_one)<then_branch = t () => (s) { s = Squeeze(p, #[2]) },
                       else_branch = e () => (i) { i = Identity(p) }>
        y = Concat<axis = 1>(h, state)"""
    graph = wb.load(model_of("float[?,?] x, float[?,3] state", body))
    feeds = draw_inputs(graph, 0, axes=axes)
    assert len(feeds["x"]) == len(feeds["state"])
    assert 8 <= feeds["x"].shape[1] < 16
