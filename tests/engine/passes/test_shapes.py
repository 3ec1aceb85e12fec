"""Each result is run at the sizes 0, 1 and 3: see `assert_equivalent`."""

import itertools

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, model_of, reasons, rewritten

BIG = 2**63 - 1


def size(name, of, axis):
    """How exporters read one size."""
    gathered = f"{name}s = Shape({of}) {name}g = Gather({name}s, #{axis})"
    return f"{gathered} {name} = Unsqueeze({name}g, #[0]) "


def test_a_chain_of_known_sizes_becomes_a_constant():
    body = size("c", "x", 1) + "t = Mul(c, #2) y = ConstantOfShape(t)"
    assert rewritten(model_of("float[N,3] x", body), "fold_shapes").ops == ["ConstantOfShape"]


@pytest.mark.parametrize(("opset", "ops"), [(13, ["Shape", "Slice"]), (18, ["Shape"])])
def test_a_chain_of_dynamic_sizes_becomes_one_slice_of_a_shape(opset, ops):
    body = size("b", "x", 0) + size("s", "x", 1) + "y = Concat<axis = 0>(b, s)"
    assert rewritten(model_of("float[B,S,4] x", body, opset=opset), "fold_shapes").ops == ops


def test_each_size_is_read_once_and_from_the_input():
    body = "h = Relu(x) k = Exp(h)" + size("a", "h", 0) + size("b", "k", 0)
    body += "p = ConstantOfShape(a) q = Expand(#1.0, b) y = Add(p, q)"
    graph = rewritten(model_of("float[N,3] x", body), "fold_shapes")
    assert graph.ops == ["Shape", "ConstantOfShape", "Expand", "Add"]


def test_a_size_that_may_broadcast_is_not_taken_for_either_operand():
    model = model_of(
        "float[N] x, float[M] z", "t = Add(x, z) a = Shape(x) b = Shape(t) y = Sub(a, b)"
    )
    assert rewritten(model).ops.count("Shape") == 2


def test_sizes_that_depend_on_the_data_are_not_confused():
    body = "a = NonZero(x) b = NonZero(z) p = Shape(a) q = Shape(b) y = Sub(p, q)"
    assert rewritten(model_of("int64[9] x, int64[9] z", body)).ops.count("Shape") == 2


@pytest.mark.parametrize("op", ["Relu", "local.Thing"])
def test_a_stale_declared_shape_is_not_believed(op):
    model = model_of("float[N,4] x", f"t = {op}(x) y = Shape(t)", "int64[2] y")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [1, 4]))
    assert "Shape" in wb.optimize(model, check=False).graph.ops


@pytest.mark.parametrize(
    ("shape", "wanted", "numbers"),
    [
        ("B,S,6", "b, s, #[2, 3]", [0, 0, 2, 3]),
        ("B,S,6", "b, s, #[-1, 3]", [0, 0, 2, 3]),
        ("B,S,6", "b, #[-1, 3]", [0, -1, 3]),
        ("B,S,6", "both, #[6]", [-1, 6]),
        ("B,S,6", "b, twice, #[3]", None),  # [0, -1, 3] would fail where B is 0
        ("B,S,6", "s, b, #[6]", None),
    ],
)
def test_remove_symbolic_reshape(shape, wanted, numbers):
    body = size("b", "x", 0) + size("s", "x", 1) + "both = Mul(b, s) twice = Mul(s, #2)"
    model = model_of(
        f"float[{shape}] x", f"{body} t = Concat<axis = 0>({wanted}) y = Reshape(x, t)"
    )
    found = rewritten(model, "remove_symbolic_reshape").nodes[-1].inputs[1].array
    assert numbers == (None if found is None else found.tolist())
    assert numbers or reasons(model, "remove_symbolic_reshape")


@pytest.mark.parametrize(
    ("shape", "body", "ops"),
    [
        ("2,3,4", "t = Reshape(x, #[6, 4]) u = Reshape(t, #[0, 2, 2])", ["Reshape"]),
        ("N,3,4", "t = Flatten(x) u = Reshape(t, #[0, 3, 4])", []),
        ("N,3,4", "t = Unsqueeze(x, #[0]) u = Reshape(t, #[0, 0, 12])", ["Reshape"]),
        ("N,1,4", "t = Transpose<perm = [1, 0, 2]>(x) u = Reshape(t, #[-1, 2])", ["Reshape"]),
        (
            "N,2,4",
            "t = Transpose<perm = [1, 0, 2]>(x) u = Reshape(t, #[-1, 2])",
            ["Transpose", "Reshape"],
        ),
        (
            "N,M,4",
            "t = Unsqueeze(x, #[0]) u = Reshape(t, #[0, 0, 0, 2, 2])",
            ["Unsqueeze", "Reshape"],
        ),
    ],
)
def test_merge_consecutive_reshapes(shape, body, ops):
    model = model_of(f"float[{shape}] x", f"{body} y = Relu(u)")
    assert rewritten(model, "merge_consecutive_reshapes").ops == [*ops, "Relu"]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t = Unsqueeze(x, #[0]) u = Unsqueeze(t, #[-1, 1])", ["Unsqueeze"]),
        ("t = Squeeze(x, #[1]) u = Squeeze(t, #[-1])", ["Squeeze"]),
        ("t = Unsqueeze(x, #[0, 2]) u = Squeeze(t, #[0])", ["Unsqueeze"]),
        ("t = Squeeze(x, #[1]) u = Unsqueeze(t, #[0])", ["Squeeze", "Unsqueeze"]),
        ("t = Unsqueeze(x, #[0]) u = Squeeze(t)", ["Unsqueeze", "Squeeze"]),  # N may be 1
    ],
)
def test_fuse_squeeze_expand_dims(body, ops):
    model = model_of("float[N,1,4,1] x", f"{body} y = Relu(u)")
    assert rewritten(model, "fuse_squeeze_expand_dims").ops == [*ops, "Relu"]


def test_merged_slices_take_what_numpy_takes():
    cuts = [(1, 9, 2), (-7, BIG, 1), (8, -BIG, -3), (3, 3, 1), (0, -1, 3), (-1, 0, -1), (2, 99, 1)]
    x = np.arange(10, dtype=np.float32)
    for first, second in itertools.product(cuts, repeat=2):
        a, b = ("#[{}], #[{}], #[0], #[{}]".format(*cut) for cut in (first, second))
        for shape in ("10", "N"):
            model = model_of(f"float[{shape}] x", f"t = Slice(x, {a}) y = Slice(t, {b})")
            graph = wb.optimize(model, ["merge_consecutive_slices"], check=False).graph
            assert len(graph.ops) == (2 if shape == "N" and min(*first, *second) < 0 else 1)
            assert graph.run({"x": x})["y"].tolist() == x[slice(*first)][slice(*second)].tolist()


@pytest.mark.parametrize("opset", [9, 18])
def test_slices_of_two_axes_merge(opset):
    cuts = ["Slice<starts = [1], ends = [-1], axes = [%d]>(%s)", "Slice(%s, #[1], #[-1], #[%d])"]
    first, second = (cuts[0] % a if opset == 9 else cuts[1] % a[::-1] for a in ((0, "x"), (1, "t")))
    model = model_of("float[N,5] x", f"t = {first} y = {second}", opset=opset)
    assert rewritten(model, "merge_consecutive_slices").ops == ["Slice"]


LAST, FIRST = "Transpose<perm = [0, 2, 3, 1]>", "Transpose<perm = [0, 3, 1, 2]>"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"u = Mul(t, #[1.0, 2.0, 3.0]) y = {FIRST}(u)", 0),
        (f"u = Softmax(t) y = {FIRST}(u)", 0),
        (f"m = ReduceMean(t, #[1, -1]) u = Sub(t, m) y = {FIRST}(u)", 0),
        (f"u = Pad(t, #[0, 1, 2, 0, 0, 3, 0, 1]) y = {FIRST}(u)", 0),
        (f"p, q = Split<axis = 3>(t, #[1, 2]) u = Concat<axis = -1>(q, p) y = {FIRST}(u)", 0),
        (f"s = {LAST}(z) a = Relu(s) b = Exp(t) y = Add(a, b)", 1),
        ("u = Relu(t) y = Transpose<perm = [3, 2, 1, 0]>(u)", 1),
        (f"u = Relu(t) v = {FIRST}(u) w = Size(u) f = Cast<to = 1>(w) y = Add(v, f)", 1),
        ("m = ReduceMean<keepdims = 0>(t, #[1]) u = Add(m, #1.0) y = Transpose(u)", 2),
        ("y = Relu(t)", 1),
        ("a, b = Split<axis = 3>(t, #[1, 2]) unread = Exp(b) y = Relu(x)", 0),
    ],
)
def test_reduce_transposes(body, left):
    model = model_of("float[N,3,4,5] x, float[N,3,4,5] z", f"t = {LAST}(x) {body}")
    graph = wb.optimize(model, ["reduce_transposes"], check=False).graph
    assert graph.ops.count("Transpose") == left
    assert_equivalent(graph, model, sizes=(1, 2))


def test_the_old_softmax_keeps_its_transposes():
    body = f"t = {LAST}(x) u = Softmax<axis = 2>(t) y = {FIRST}(u)"
    assert len(rewritten(model_of("float[1,3,4,5] x", body, opset=11)).ops) == 3


@pytest.mark.parametrize(("last", "count"), [("[2, 3, 5, 4]", 1), ("[2, 3, 4, 5]", 3)])
def test_a_transpose_between_reshapes(last, count):
    body = f"t = Reshape(x, #[6, 4, 5]) u = Transpose<perm = [0, 2, 1]>(t) y = Reshape(u, #{last})"
    assert (
        len(rewritten(model_of("float[2,3,4,5] x", body), "merge_consecutive_reshapes").ops)
        == count
    )


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("#[1], #[99]", "#[0], #[-3]", True),
        ("#[0], #[2]", "#[1], #[4]", False),
        ("#[0], #[1]", "#[2], #[4]", False),
    ],
)
def test_slices_that_cover_an_axis_are_a_split(first, second, merged):
    body = f"y = Slice(x, {first}, #[1]) z = Slice(x, {second}, #[-1])"
    graph = rewritten(model_of("float[N,4] x", body, "y, z"), "merge_parallel_slices")
    assert graph.ops == (["Split"] if merged else ["Slice", "Slice"])


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("t = Concat<axis = -1>(x, x) y = Concat<axis = 1>(none, t, x)", 1),
        ("t = Concat<axis = 0>(x, x) y = Concat<axis = 1>(t, t)", 2),
        ("t = Concat<axis = 1>(none, x) y = Relu(t)", 0),
    ],
)
def test_merge_consecutive_concats(body, count):
    model = model_of("float[N,4] x, float[N,0] none", body)
    assert rewritten(model, "merge_consecutive_concats").ops.count("Concat") == count


@pytest.mark.parametrize(
    ("body", "skipped"),
    [
        ("s = Shape(x) t = Expand(row, s) y = Sub(t, x)", True),
        ("s = Shape(x) t = ConstantOfShape<value = float[1] {2}>(s) y = Min(x, t)", True),
        ("s = Shape(x) t = Expand(row, s) y = Sub(t, row)", False),
        ("s = Shape(z) t = Expand(row, s) y = Sub(t, x)", False),  # N may be 1 where M is not
    ],
)
def test_skip_expand_before_broadcast(body, skipped):
    model = model_of("float[N,4] x, float[M,4] z, float[4] row", body)
    assert len(rewritten(model, "skip_expand_before_broadcast").ops) == (1 if skipped else 3)


def test_a_computed_size_that_is_0_copies_the_axis():
    body = size("n", "x", 0) + "half = Div(n, #2) t = Concat<axis = 0>(half, #[-1])"
    rewritten(model_of("float[N,4] x", f"{body} r = Reshape(x, t) s = Shape(r) y = Gather(s, #0)"))


@pytest.mark.parametrize("source", ["x", "#[1.0, 2.0, 3.0]"])
def test_a_slice_that_runtimes_disagree_on_is_left_to_them(source):
    body = f"y = Slice({source}, #[-1], #[{BIG}], #[0], #[-1]) z = Shape(y)"
    assert rewritten(model_of("float[3] x", body, "y, z")).ops == ["Slice", "Shape"]
