"""Random calls of each op that we have a shape rule for, judged by onnxruntime."""

import contextlib

import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_valid, run_in_onnxruntime
from tests.versions import require
from workbench.engine.ir import dims

ROUNDS = 25


def sizes(rng, count, low=1, high=4):
    return rng.integers(low, high, count).tolist()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def window(rng, count, pooling=False):
    kernel = sizes(rng, count)
    given = {"strides": sizes(rng, count), "dilations": sizes(rng, count, 1, 3)}
    mode = pick(rng, "NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode == "NOTSET":
        return kernel, given | {"pads": [int(rng.integers(k + 1 - pooling)) for k in kernel * 2]}
    return kernel, given | {"auto_pad": mode}


def conv(rng):
    count, group = sizes(rng, 2, 1, 3)
    kernel, given = window(rng, count)
    shapes = [[2, 2 * group, *sizes(rng, count, 3, 12)], [3 * group, 2, *kernel]]
    return "Conv", shapes, given | {"group": group}


def conv_transpose(rng):
    count, group = sizes(rng, 2, 1, 3)
    kernel, given = window(rng, count)
    if rng.random() < 0.4:
        given["output_padding"] = [int(rng.integers(stride)) for stride in given["strides"]]
    shapes = [[2, 2 * group, *sizes(rng, count, 2, 7)], [2 * group, 3, *kernel]]
    return "ConvTranspose", shapes, given | {"group": group}


def pool(rng):
    count = pick(rng, 1, 2)
    kernel, given = window(rng, count, pooling=True)
    given |= {"kernel_shape": kernel, "ceil_mode": pick(rng, 0, 1)}
    return pick(rng, "MaxPool", "AveragePool", "LpPool"), [[1, 2, *sizes(rng, count, 3, 12)]], given


def resize(rng):
    scales = [pick(rng, 0.3, 0.5, 0.6, 1 / 3, 0.7, 1.0, 1.1, 1.5, 2.0) for _ in range(2)]
    given = pick(rng, {"scales": scales}, {"scales": scales}, {"sizes": sizes(rng, 2, 1, 9)})
    return "Resize", [[1, 2, *sizes(rng, 2, 4, 21)]], given | {"axes": [2, -1]}


def stretched(rng, shape):
    return [pick(rng, size, size, 1) for size in shape[rng.integers(len(shape) + 1) :]]


def elementwise(rng):
    shape = sizes(rng, 3, 0)
    return pick(rng, "Add", "Less", "Max"), [stretched(rng, shape), stretched(rng, shape)], {}


def matmul(rng):
    batch, (m, k, n) = sizes(rng, 2), sizes(rng, 3)
    left, right = [*stretched(rng, batch), m, k], [*stretched(rng, batch), k, n]
    return "MatMul", [pick(rng, left, left, [k]), pick(rng, right, right, [k])], {}


def gemm(rng):
    (m, k, n), (flip_a, flip_b) = sizes(rng, 3), sizes(rng, 2, 0, 2)
    shapes = [[m, k][:: 1 - 2 * flip_a], [k, n][:: 1 - 2 * flip_b], stretched(rng, [m, n])]
    return "Gemm", shapes, {"transA": flip_a, "transB": flip_b}


def einsum(rng):
    equation = pick(rng, "ij,jk->ik", "...ij,...jk", "bA,ab", "i...,i->...i", "ii,j", "ij->")
    size_of, batch = dict(zip("ijkabA", sizes(rng, 6), strict=True)), sizes(rng, 2)
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    parts = {".": batch} | {letter: [size] for letter, size in size_of.items()}
    return "Einsum", [[n for c in term for n in parts[c]] for term in terms], {"equation": equation}


def reduce(rng):
    axes = [pick(rng, axis, axis - 3) for axis in range(3) if rng.random() < 0.4]
    given = {"keepdims": pick(rng, 0, 1), "noop_with_empty_axes": pick(rng, 0, 1), "axes": axes}
    return pick(rng, "ReduceSum", "ReduceMax", "ReduceMean"), [sizes(rng, 3)], given


def recurrent(rng):
    op, gates = pick(rng, ("RNN", 1), ("GRU", 3), ("LSTM", 4))
    (steps, batch, features, hidden), ways = sizes(rng, 4), pick(rng, 1, 2)
    shapes = [[steps, batch, features], *([ways, gates * hidden, n] for n in (features, hidden))]
    direction = "bidirectional" if ways == 2 else "reverse"
    return op, shapes, {"hidden_size": hidden, "direction": direction, "outputs": 2}


def slice_(rng):
    bounds = [-(2**63), -9, -3, -1, 0, 1, 2, 9, 2**62]
    given = {key: [pick(rng, *bounds) for _ in range(2)] for key in ("starts", "ends")}
    return "Slice", [sizes(rng, 2, 1, 7)], given | {"steps": [pick(rng, -2, -1, 1, 1, 3), 1]}


def layout(rng):
    shape = sizes(rng, 3, 2, 7)
    op, given = pick(
        rng,
        ("Reshape", {"shape": pick(rng, [0, -1], [-1], [0, 0, -1, 1], [-1, shape[2]])}),
        ("Flatten", {"axis": pick(rng, 0, 1, 3, -1)}),
        ("Pad", {"pads": sizes(rng, 6, -1, 3)}),
        ("Tile", {"repeats": sizes(rng, 3)}),
        ("Split", {"axis": pick(rng, 0, -1), "outputs": 2}),
        ("TopK", {"k": 2, "axis": pick(rng, 0, -1)}),
        ("GlobalMaxPool", {}),
    )
    return op, [shape], given


def declared(b, rng, shapes, known):
    """Inputs with about half of their sizes given as names, which are added to `known`."""
    inputs = []
    for number, shape in enumerate(shapes):
        named = {axis: f"d{number}{axis}" for axis in range(len(shape)) if rng.random() < 0.5}
        known |= {name: shape[axis] for axis, name in named.items()}
        inputs.append(b.input(f"x{number}", [named.get(*pair) for pair in enumerate(shape)]))
    return inputs


CALLS = [conv, conv_transpose, pool, resize, elementwise, matmul, gemm, einsum, reduce, recurrent]


@pytest.mark.parametrize("make", [*CALLS, slice_, layout])
def test_inferred_sizes_are_the_executed_ones(make):
    if make is resize:
        require(onnxruntime="1.32")  # an older one crashes on negative axes
    judged = 0
    for seed in range(ROUNDS):
        rng, b, known = np.random.default_rng(seed), wb.Builder(opset=22), {}
        op, shapes, given = call = make(rng)
        feeds = {f"x{number}": np.ones(shape, "f") for number, shape in enumerate(shapes)}
        symbolic = declared(b, rng, shapes, known)
        try:
            made = [getattr(b, op)(*inputs, **given) for inputs in (feeds.values(), symbolic)]
        except wb.WorkbenchError:
            continue  # the kernel is larger than the input, or the pads leave nothing
        static, symbolic = (value if isinstance(value, tuple) else [value] for value in made)
        results = None
        with contextlib.suppress(Exception):  # it has no kernel for some settings
            results = run_in_onnxruntime(b.build(*static), feeds)
        for first, second in zip(static, symbolic, strict=True) if results else ():
            shape = results[first.name].shape
            for value in (first, second):
                said = [dims.evaluate(dim, known) for dim in value.dims]
                assert [n if s is None else s for s, n in zip(said, shape, strict=True)] == [
                    *shape
                ], call
        judged += bool(results)
    assert judged > ROUNDS / 2


def test_no_size_is_claimed_where_runtimes_disagree():
    b = wb.Builder()
    given = {"kernel_shape": [1, 3], "strides": [3, 3], "dilations": [1, 2]}
    y = b.MaxPool(b.input("x", [1, 2, 4, 8]), auto_pad="SAME_LOWER", **given)
    assert y.shape == (1, 2, 2, None)  # ONNX says 3, and onnxruntime gives 2


def test_a_loop_may_unwrap_an_optional_that_it_carries():
    b = wb.Builder()
    start = b.Optional(b.SequenceConstruct(b.input("x", [2])))
    y = b.Loop(1, True, start, body=lambda i, going, v: (going, b.OptionalGetElement(v)))
    assert_valid(b.build(y))


def test_range_takes_lists_of_one_entry_as_exporters_write_them():
    b = wb.Builder()
    y = b.Range(0, b.Shape(b.input("x", ["N"])), 1)
    assert y.shape == ("N",)
