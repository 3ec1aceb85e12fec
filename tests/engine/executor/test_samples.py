import numpy as np
import pytest

import workbench as wb
from tests.judge import parse, run_in_onnxruntime
from workbench.engine.sampling.seeded import sample_inputs


def ones(*shape):
    """Text for a float constant of this shape."""
    return f"Constant<value = float{list(shape)} {{{','.join('1' * int(np.prod(shape)))}}}>()"


def samples(text, count=4, **options):
    """Samples for several seeds, each of which onnxruntime runs to finite, non-empty outputs."""
    graph = parse(text)
    drawn = [sample_inputs(graph, seed, **options) for seed in range(count)]
    for feeds in drawn:
        for output in run_in_onnxruntime(graph, feeds).values():
            assert output.size
            assert np.isfinite(output).all()
    return drawn


def test_sizes_differ_between_symbols_and_between_seeds():
    text = "g (float[N,M,3] x, float[N,?] z) => (float[N,M,3] y) { y = Relu(x) }"
    shapes = [(*feeds["x"].shape, *feeds["z"].shape) for feeds in samples(text)]
    for n, m, three, n_again, other in shapes:
        assert (three, n_again) == (3, n)
        assert len({1, n, m, other}) == 4
    assert len({shape[0] for shape in shapes}) == len({shape[1] for shape in shapes}) == 4
    assert all(feeds["x"].shape[1] == 40 for feeds in samples(text, sizes={"M": 40}))


def test_a_seed_repeats_and_floats_are_large_and_of_both_signs():
    text = "g (float[4] x, float s, float[1] d = {2}) => (float[4] y) { y = Sum(x, s, d) }"
    drawn = samples(text)
    np.testing.assert_equal(drawn, samples(text))
    assert all(list(feeds) == ["x", "s"] for feeds in drawn)
    assert all(feeds["x"].min() < -6 and feeds["x"].max() > 6 for feeds in drawn)
    assert drawn[0]["s"] * drawn[1]["s"] < -1


POOL = "MaxPool<kernel_shape = [2,2], strides = [2,2]>"
CONSTRAINED = {
    "nameless sizes that must be equal": (
        "float[?,?] a, float[?,?] b, float[?,?] c",
        "s = Add(a, b) y = Mul(s, c)",
    ),
    "inner sizes of a product": ("float[M,K] a, float[L,N] b", "y = MatMul(a, b)"),
    "a size that a weight fixes": ("float[M,K] a", f"w = {ones(13, 2)} y = MatMul(a, w)"),
    "a frozen batch": ("float[N,6] a", "s = Constant<value_ints = [1,2,3]>() y = Reshape(a, s)"),
    "a multiple": ("float[N] a", "s = Constant<value_ints = [-1,7]>() y = Reshape(a, s)"),
    "a sum of sizes": (
        "float[past] a, float[new] b, float[total] c",
        "k = Concat<axis = 0>(a, b) y = Add(k, c)",
    ),
    "a large window": ("float[N,1,T] a", "y = MaxPool<kernel_shape = [400], strides = [160]>(a)"),
    "a slice far along": (
        "float[N] a",
        "s = Constant<value_ints = [30]>() e = Constant<value_ints = [40]>() y = Slice(a, s, e)",
    ),
    "a skip connection": (
        "float[N,1,H,W] a",
        f"b = {POOL}(a) c = {POOL}(b) d = {POOL}(c) s = Constant<value_floats = [1.,1.,8.,8.]>()"
        'u = Resize(d, "", s) y = Concat<axis = 1>(a, u)',
    ),
    "a classifier's head": (
        "float[N,1,H,W] a",
        f"b = {POOL}(a) c = {POOL}(b) f = Flatten(c) w = {ones(49, 2)} y = Gemm(f, w)",
    ),
    "a constraint in a branch": (
        "float[N] a, float[M] b, bool c",
        "y = If(c)<then_branch = t () => (s) { s = Add(a, b) },"
        "else_branch = e () => (d) { d = Sub(a, b) }>",
    ),
    "no rank": ("float[] a", f"w = {ones(2, 5, 3, 3)} y = Conv(a, w)"),
    "a shape": ("float[2,3,4] a, int64[2] s", "y = Reshape(a, s)"),
    "an expansion": ("float[3,1] a, int64[3] s", "y = Expand(a, s)"),
    "slice bounds": ("float[5,5] a, int64[2] s, int64[2] e, int64[2] x", "y = Slice(a, s, e, x)"),
    "axes": ("float[2,1,4] a, int64[1] s, int64[1] r", "b = Squeeze(a, s) y = ReduceSum(b, r)"),
    "scales": ("float[1,1,3,3] a, float[4] s", 'y = Resize(a, "", s)'),
    "a count": ("float[2] a, int64[1] k", "y, i = TopK(a, k)"),
    "a divisor": ("int64[99] a, int64[99] b", "q = Div(a, b) y = Cast<to = 1>(q)"),
    "a variance": ("float[2,9] a, float[9] s, float[9] v", "y = BatchNormalization(a, s, s, s, v)"),
    "labels": ("float[N,3] a, int64[N] t", "y = SoftmaxCrossEntropyLoss(a, t)"),
    "index pairs": ("float[9,2] a, int64[20,2] i", "y = GatherND(a, i)"),
}


@pytest.mark.parametrize(("inputs", "nodes"), CONSTRAINED.values(), ids=CONSTRAINED)
def test_samples_suit(inputs, nodes):
    samples(f"g ({inputs}) => (y) {{ {nodes} }}")


def test_sizes_stay_varied_under_constraints():
    for name in ("a skip connection", "a multiple", "nameless sizes that must be equal"):
        inputs, nodes = CONSTRAINED[name]
        first, second = (f["a"].shape for f in samples(f"g ({inputs}) => (y) {{ {nodes} }}", 2))
        assert first[-1] != second[-1]
        assert len(set(first)) == len(first)


def test_indices_spread_over_the_smallest_table_that_they_index():
    for feeds in samples(f"""g (int32[200] ids) => (y, z) {{
        wide = Cast<to = 7>(ids)   two = Constant<value_int = 2>()   shifted = Add(wide, two)
        small = {ones(9, 1)}       large = {ones(30, 1)}
        y = Gather(small, shifted) z = Gather(large, ids) }}"""):
        assert set(feeds["ids"].tolist()) == set(range(7))


def test_indices_are_followed_into_functions():
    for feeds in samples("""<ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[5] table, int64[99] ids) => (y) { y = my.Look(table, ids) }
        <domain: "my", opset_import: ["": 18]> Look (t, i) => (o) { o = Gather(t, i) }"""):
        assert set(feeds["ids"].tolist()) == set(range(5))


def test_masks_hold_both_values_and_no_empty_row():
    for feeds in samples("""g (int64[N,T] attention_mask, int64[N,T] m, bool[N,T] b) => (y) {
        f = Cast<to = 1>(m)  one = Constant<value_float = 1.0>()  y = Sub(one, f) }"""):
        for mask in feeds.values():
            assert set(mask.ravel().tolist()) == {0, 1}
            assert mask.any(axis=1).all()


def test_lengths_stay_within_their_axis():
    for feeds in samples("""g (float[N,T] x, int64[N,1] lengths) => (y) {
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
        s = Shape(x)  t = Gather(s, one)  r = Range(zero, t, one)  y = Less(r, lengths) }"""):
        assert feeds["lengths"].min() >= 1
        assert feeds["lengths"].max() == feeds["x"].shape[1]


def test_two_conditions_take_all_four_pairs_of_values():
    drawn = samples("g (bool a, bool b) => (y) { y = And(a, b) }")
    assert len({(bool(feeds["a"]), bool(feeds["b"])) for feeds in drawn}) == 4


def test_strings_sequences_optionals_and_small_types():
    graph = parse(
        """g (string[2] t, seq(float[2]) s, optional(int64[N]) o, bfloat16[3] b, int4[0] i,
              map(int64, float) m) => (y) { y = ConcatFromSequence<axis = 0>(s) }""",
        opset=21,
    )
    feeds = sample_inputs(graph)
    assert type(feeds["t"][0]) is str
    assert (feeds["b"].dtype.name, feeds["i"].dtype.name) == ("bfloat16", "int4")
    assert graph.run(feeds)["y"].shape == (2 * len(feeds["s"]),)


def test_a_huge_input_and_a_bad_size_are_refused():
    graph = parse("g (float[N,1000000,1000000] x) => (y) { y = Relu(x) }")
    with pytest.raises(wb.WorkbenchError, match=r"'x' .* too large to sample"):
        sample_inputs(graph)
    with pytest.raises(wb.WorkbenchError, match="'N' is a whole number"):
        sample_inputs(graph, sizes={"N": -1})
