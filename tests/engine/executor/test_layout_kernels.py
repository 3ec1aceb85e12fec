"""Ops that move entries about, against onnxruntime, at old and new opsets."""

import numpy as np

from tests.engine.executor.fuzz import Use, fuzz
from tests.versions import needs

DTYPES = ("float32", "float16", "int64", "bool")


def int64(values):
    return np.array(values, "int64")


def some_axes(d, rank):
    chosen = d.rng.permutation(rank)[: d.int(1, rank)].tolist()
    return [axis - d.pick(0, rank) for axis in chosen]


@fuzz(150)
def test_slice(d):
    x = d.wild(d.shape(1), d.pick(*DTYPES))
    axes = some_axes(d, x.ndim)
    starts, ends = (
        [d.pick(d.int(-7, 7), d.int(-7, 7), 2**62, -(2**63)) for _ in axes] for _ in "se"
    )
    if d.one_in(4):
        return Use("Slice", [x], {"starts": starts, "ends": ends, "axes": axes}, 9)
    steps = [d.pick(1, 2, -1, -3) for _ in axes]
    return Use("Slice", [x, *map(int64, (starts, ends, axes, steps))])


@needs(onnxruntime="1.32")
@fuzz(150)
def test_pad(d):
    x, mode = d.wild(d.shape(1), d.pick(*DTYPES)), d.pick("constant", "edge", "reflect", "wrap")
    opset = 19 if mode == "wrap" else d.pick(10, 13, 19)
    axes = some_axes(d, x.ndim) if opset == 19 else range(x.ndim)
    pads = [d.pick(0, 0, 1, 2, -1 if x.shape[axis] > 3 else 0) for axis in [*axes] * 2]
    if opset == 10:
        return Use("Pad", [x], {"pads": pads, "mode": mode, "value": 1.5}, opset)
    inputs = [x, int64(pads), d.pick(None, np.ones((), x.dtype)), *[int64(axes)] * (opset == 19)]
    return Use("Pad", inputs, {"mode": mode}, opset)


@fuzz(200)
def test_reshaping(d):
    shape, dtype = d.shape(1), d.pick(*DTYPES)
    x, axis, added = d.wild(shape, dtype), d.axis(shape), some_axes(d, len(shape) + 1)[:1]
    ones = [axis for axis, size in enumerate(shape) if size == 1][:1]
    parts = [shape[axis] // 3, shape[axis] - shape[axis] // 3]
    return d.pick(
        Use("Reshape", [x, int64(d.pick([0, -1], [-1]))]),
        Use("Reshape", [x, int64(shape[::-1])], {"allowzero": 1}),
        Use("Flatten", [x], {"axis": d.pick(axis, len(shape))}),
        Use("Squeeze", [x, int64(ones) if d.one_in(2) else None]),
        Use("Squeeze", [x], {"axes": ones} if ones else {}, 11),
        Use("Unsqueeze", [x, int64(added)]),
        Use("Unsqueeze", [x], {"axes": added}, 11),
        Use("Transpose", [x], d.pick({}, {"perm": d.rng.permutation(len(shape)).tolist()})),
        Use("Concat", [x, x, x], {"axis": axis}),
        Use("Split", [x, int64(parts)], {"axis": axis}, 13, 2),
        Use("Split", [x], {"axis": axis, "split": parts}, 11, 2),
        Use("Split", [x], {"axis": axis, "num_outputs": 2}, 18, 2),
        Use("Expand", [x, int64([2, *(d.pick(1, size) if size != 1 else 3 for size in shape)])]),
        Use("Tile", [x, int64(d.ints(0, 2, len(shape)))]),
        Use("Shape", [x], {"start": d.int(-5, 5), "end": d.int(-5, 5)}),
        Use("NonZero", [x]),
    )


@fuzz(200)
def test_indexing(d):
    shape = d.shape(1, empty=False)
    x, axis, depth = d.array(shape, d.pick("float32", "int64")), d.axis(shape), d.int(1, len(shape))
    taken = d.rng.integers(-shape[axis], shape[axis], d.shape(0, 2))
    each = d.rng.integers(-shape[axis], shape[axis], [d.int(1, size) for size in shape])
    rows = d.rng.integers(0, shape[:depth], (d.int(0, 4), depth))
    batched = d.rng.integers(0, shape[min(1, len(shape) - 1)], (shape[0], 2, 1))
    reduction = {"reduction": d.pick("none", "add", "mul", "max", "min")}
    order = {"axis": axis, "largest": d.int(0, 1)}
    return d.pick(
        Use("Gather", [x, np.asarray(taken, d.pick("int32", "int64"))], {"axis": axis}),
        Use("GatherElements", [x, each], {"axis": axis}),
        Use("GatherND", [x, rows]),
        Use("GatherND", [x, batched], {"batch_dims": 1}),
        Use(
            "ScatterElements",
            [x, each, d.array(each.shape, x.dtype.name)],
            {"axis": axis, **reduction},
        ),
        Use("Scatter", [x, each, d.array(each.shape, x.dtype.name)], {"axis": axis}, 10),
        Use("ScatterND", [x, rows, d.array([len(rows), *shape[depth:]], x.dtype.name)], reduction),
        Use("TopK", [x, int64([d.int(0, shape[axis])])], order, outputs=2),
        Use("TopK", [x], {"axis": axis, "k": 1}, 9, 2),
    )


@fuzz(40)
def test_range(d):
    dtype = d.pick("float32", "float64", "int32", "int64")
    return Use("Range", [d.array([], dtype) for _ in range(3)])


@needs(onnxruntime="1.32")
@fuzz(60)
def test_one_hot_truncates_floats(d):
    x = d.array(d.shape(0, 2), d.pick("float32", "int64"))
    inputs = [x, np.array(d.pick(3, 3.7), x.dtype), np.float32([-1, 5])]
    return Use("OneHot", inputs, {"axis": d.axis([1, *x.shape])}, 11)
