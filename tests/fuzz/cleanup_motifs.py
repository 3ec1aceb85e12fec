"""Pieces of graph for the clean-up, shape, layout and cast passes."""

from math import prod

import numpy as np

_END = 2**63 - 1


def noop(d):
    x = d.value()
    return d.one_of(
        lambda: d.add(x, d.number(0)),
        lambda: d.Sub(*d.usually((x, d.number(0)), (d.number(0), x))),
        lambda: d.mul(x, d.number(d.one_of(1, 1, 0))),
        lambda: x / d.number(d.one_of(1, 3)),
        lambda: x ** d.number(1),
        lambda: x + np.zeros([d.one_of(1, 2)] * d.one_of(1, 2), d.dtype),
        lambda: d.Identity(x),
        lambda: d.Dropout(x),
        lambda: d.Neg(d.Neg(x)),
        lambda: d.one_of(d.Sum, d.Max, d.Mean)(x),
        lambda: d.Concat(x, axis=0),
        lambda: d.Concat(d.Concat(x, x, axis=0), d.Concat(x, x, axis=x.rank - 1), axis=0),
        lambda: d.Concat(d.Concat(x, d.like(x), axis=0), x, axis=d.axis(0, x.rank)),
        lambda: d.Split(x, axis=0, outputs=1, **({"num_outputs": 1} if d.opset >= 18 else {})),
        lambda: d.Tile(x, [d.usually(1, 2) for _ in x.shape]),
        lambda: d.Expand(x, d.one_of([1], [1] * (x.rank + 1), [2], d.Shape(x))),
        lambda: d.Pad(x, pads=[d.usually(0, 1, -1) for _ in x.shape * 2]),
        lambda: d.Flatten(x, axis=d.one_of(0, 1, x.rank)),
        lambda: d.Gather(x, np.array(d.one_of([0], [0, 1], [1, 0], 0, -1)), axis=x.rank - 1),
        lambda: d.one_of(d.MaxPool, d.AveragePool)(
            x, kernel_shape=[1] * (x.rank - 2), strides=[d.usually(1, 2)] * (x.rank - 2)
        ),
        lambda: d.one_of(d.ReduceSum, d.ReduceMax, d.ReduceL2)(
            d.Unsqueeze(x, axes=[0]), axes=[0], keepdims=d.one_of(0, 1)
        ),
    )()


def _some_axes(d, rank):
    return d.shuffled(range(rank))[: d.one_of(1, 1, 2)]


def _slice(d, x):
    axes = _some_axes(d, x.rank)
    steps = [d.one_of(1, 1, 1, 1, 2, -1, -2) if d.opset >= 10 else 1 for _ in axes]
    starts = [d.one_of(0, 0, 1, -2, -99) if s > 0 else d.one_of(-1, 2, _END) for s in steps]
    ends = [d.one_of(_END, _END, 99, 2, 3, -1) if s > 0 else d.one_of(-_END, 0, -3) for s in steps]
    if d.opset < 10:
        return d.Slice(x, starts=starts, ends=ends, axes=axes)
    if len(axes) == 1 and d.chance(0.2):
        ends = d.size(x, d.usually(axes[0], 0)) - d.one_of(0, 0, 1)
    named = [d.axis(axis, x.rank) for axis in axes]
    return d.Slice(x, starts, ends, named, None if set(steps) == {1} and d.chance() else steps)


def slices(d):
    return _slice(d, _slice(d, d.value()))


def _transpose(d, x):
    return d.Transpose(x, perm=d.shuffled(range(x.rank)) if d.chance(0.85) else None)


def _between_transposes(d, x, perm):
    axis = d.axis(d.one_of(*range(x.rank)), x.rank)
    return d.one_of(
        lambda: d.one_of(d.Relu, d.Abs, d.Neg, d.Tanh)(x),
        lambda: d.one_of(d.add, d.mul, d.Sub, d.Max)(x, d.along(x, axis)),
        lambda: d.add(x, d.like(x)),
        lambda: x + d.Transpose(d.input([x.shape[i] for i in np.argsort(perm)]), perm=perm),
        lambda: d.Where(d.Greater(x, d.along(x, axis)), x, d.number(1)),
        lambda: d.Concat(x, d.like(x), axis=axis),
        lambda: d.ReduceMax(x, axes=[axis], keepdims=d.usually(1, 0)),
        lambda: x - d.ReduceMean(x, axes=d.one_of([axis], None)),
        lambda: d.Softmax(x, axis=d.one_of(axis, None)),
        lambda: d.Cast(d.ArgMax(x, axis=axis), to=d.dtype),
        lambda: d.Pad(x, pads=[d.one_of(0, 1) for _ in x.shape * 2]),
        lambda: d.Split(d.Concat(x, x, axis=axis), split=[x.shape[axis]] * 2, axis=axis, outputs=2)[
            1
        ],
        lambda: d.Gather(x, np.array(d.one_of([0], 0, [[0]])), axis=axis),
        lambda: d.PRelu(x, d.along(x, axis)),
        lambda: d.Tile(x, [d.one_of(1, 2) for _ in x.shape]),
        lambda: _slice(d, x),
    )()


def transposes(d):
    x = d.value(2, 3, 3, 4)
    perm = d.shuffled(range(x.rank))
    y = d.Transpose(x, perm=perm)
    for _ in range(d.one_of(0, 1, 1, 2, 3)):
        y = _between_transposes(d, y, perm)
    return d.Transpose(y, perm=np.argsort(perm).tolist()) if d.chance(0.7) else _transpose(d, y)


def _reshape(d, x):
    kept = d.one_of(*range(x.rank + 1))
    known = [size if isinstance(size, int) else 0 for size in x.shape[:kept]]
    leading = [d.one_of(0, known[axis], d.size(x, axis)) for axis in range(kept)]
    rest = x.shape[kept:]
    tail = d.one_of([-1], [1, -1], [-1, 1])
    if rest and all(isinstance(size, int) for size in rest) and d.chance():
        tail = d.one_of([prod(rest)], list(rest[::-1]), [-1, rest[0]])
    return d.Reshape(x, d.sizes(*leading, *tail))


def reshapes(d):
    x = d.value()
    for _ in range(d.one_of(1, 2, 2, 3)):
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        way = d.one_of(*range(8))
        if way == 0:
            x = d.Unsqueeze(
                x, axes=[d.axis(a, x.rank + 2) for a in d.shuffled(range(x.rank + 2))[:2]]
            )
        elif way == 1:
            x = d.Unsqueeze(x, axes=[d.axis(d.one_of(*range(x.rank + 1)), x.rank + 1)])
        elif way in (2, 3) and ones:
            x = d.Squeeze(x, axes=[d.axis(d.one_of(*ones), x.rank)])
        elif way == 4:
            x = d.one_of(d.Flatten, d.Relu, lambda x: _transpose(d, x))(x)
        else:
            x = _reshape(d, x)
    return x


def merged_batch_transpose(d):
    x = d.value(4)
    a, b, rows, columns = (d.size(x, axis) for axis in range(4))
    y = d.Transpose(d.Reshape(x, d.sizes(-1, rows, columns)), perm=d.usually([0, 2, 1], [1, 0, 2]))
    return d.Reshape(
        y, d.sizes(*d.usually((a, b), (b, a)), *d.usually((columns, rows), (rows, columns)))
    )


def _computed_size(d, x):
    size = d.size(x, d.one_of(*range(x.rank)))
    for _ in range(d.one_of(0, 1, 1, 2, 3)):
        other = (
            d.size(x, d.one_of(*range(x.rank))) if d.chance(0.3) else np.array([d.one_of(1, 2, 3)])
        )
        way = d.one_of(
            "Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Cast", "Where", "Neg"
        )
        if way == "Cast":
            size = d.Cast(
                d.Cast(size, to=d.one_of("int32", "float32", "bool", "uint8")), to="int64"
            )
        elif way == "Where":
            test = d.one_of(d.Equal, d.Less, d.Greater)(
                size, d.one_of(other, np.array([-1]), np.array([0]))
            )
            size = d.Where(test, other, size)
        elif way in ("Div", "Mod"):
            size = getattr(d, way)(size, np.array([d.one_of(2, 3, -2)]))
        else:
            size = d.Neg(size) if way == "Neg" else getattr(d, way)(size, other)
    return size


def shape_arithmetic(d):
    x = d.value()
    size = _computed_size(d, x)
    scalar = d.Squeeze(size, axes=[0])
    y = d.one_of(
        lambda: d.sizes(size, _computed_size(d, x), 2),
        lambda: d.Shape(d.Range(np.int64(d.one_of(0, 1)), scalar, np.int64(d.one_of(1, 2, -1)))),
        lambda: d.Range(np.int64(0), scalar, np.int64(1)),
        lambda: d.ConstantOfShape(d.sizes(d.Abs(size), 2), value=np.ones(1, d.dtype)),
        lambda: d.Expand(x, d.sizes(d.Abs(size), *[1] * x.rank)),
        lambda: d.Shape(d.Slice(x, np.array([0]), size, [0])),
        lambda: d.Shape(d.Slice(x, size, np.array([_END]), [0])),
        lambda: d.Shape(d.one_of(_slice, _reshape)(d, x)),
        lambda: d.Shape(x + d.input([d.one_of("S", "N", 1)])),
        lambda: d.Size(x) + d.ReduceProd(d.Shape(x)),
        lambda: x * d.ConstantOfShape(d.Shape(x), value=np.full(1, d.one_of(0, 1), d.dtype)),
        lambda: d.Reshape(d.like(x), d.Shape(d.one_of(x, d.Transpose(x)))),
    )()
    return d.Cast(y, to=d.dtype) if d.chance() else y


def namesakes(d):
    """Two inputs whose axes have the same names, with an op that may or may not tie them."""
    x, y = (d.input([d.one_of("N", "N", 2), "S", 2]) for _ in range(2))
    axis = d.one_of(0, 1, 1)
    mine, other = d.size(x, axis), d.size(y, axis)
    tie = d.one_of(
        lambda: d.like(x),
        lambda: x + y,
        lambda: x @ d.Transpose(y, perm=[0, 2, 1]),
        lambda: d.Transpose(x, perm=[0, 2, 1]) @ y,
        lambda: d.Concat(x, y, axis=d.one_of(0, 1, 2)),
        lambda: d.Concat(x, y, axis=1) + d.Concat(y, x, axis=1),
        lambda: d.Reshape(x, d.sizes(d.size(y, 0), -1, 2)) + d.one_of(x, y),
        lambda: d.Slice(x, np.array([0]), other, [axis]) + y,
        lambda: d.ReduceMax(x, axes=[axis]) + y,
    )()
    d.results.append(tie)
    return d.one_of(
        lambda: d.Cast(d.sizes(mine, other, mine - other), to=d.dtype),
        lambda: d.Where(d.Equal(mine, other), x, d.like(x)),
        lambda: d.Slice(d.one_of(x, tie), np.array([0]), other, [axis]),
        lambda: d.Reshape(d.one_of(x, tie), d.one_of(d.Shape(y), d.sizes(d.size(y, 0), -1))),
        lambda: d.Expand(d.one_of(x, d.ReduceMax(x, axes=[axis])), d.Shape(y)),
        lambda: x * d.ConstantOfShape(d.Shape(y), value=np.ones(1, d.dtype)),
        lambda: d.Cast(d.Concat(d.Shape(tie), d.Shape(x), d.Shape(y), axis=0), to=d.dtype),
    )()


def casts(d):
    x = d.value()
    for _ in range(d.one_of(1, 2, 3)):
        x = d.Cast(x, to=d.one_of("float16", "float32", "float64", "int32", "int64", "bool"))
    like = d.input([1]) if d.opset >= 15 and d.chance(0.3) else None
    return d.Cast(x, to=d.dtype) if like is None else d.CastLike(x, like)


def selection(d):
    x = d.value()
    shape = d.one_of((), (1,), (2,), (1,) * (x.rank + 1))
    test = d.one_of(
        lambda: np.full(shape, d.chance()),
        lambda: d.Not(d.Greater(x, d.number(0))),
        lambda: d.one_of(d.And, d.Or)(d.Less(x, d.number(0)), np.full(shape, d.chance())),
        lambda: d.Equal(x, d.same(x)),
    )()
    return d.Where(test, *d.shuffled([x, d.one_of(x, d.like(x), d.weight(), d.weight(2, 1))]))


def twins(d):
    x = d.value()
    op = d.one_of(d.Sub, d.Add, d.Max)
    c = d.along(x, -1)
    first, second = op(x, c), op(*d.shuffled([d.same(x), c]))
    return d.Concat(
        d.LeakyRelu(first, alpha=0.1), d.LeakyRelu(second, alpha=d.usually(0.1, 0.2)), axis=0
    )


def constants(d):
    x = d.value(fixed=[-1])
    c = d.one_of(d.Add, d.Mul, d.Div, d.Max)(d.weight(x.shape[-1]), d.weight(1))
    return x + d.one_of(
        d.Abs, d.Neg, d.Transpose, lambda c: d.Cast(d.Cast(c, to="int32"), to=d.dtype)
    )(c)


def quantisation(d):
    x = d.input([2, "S"], "uint8")
    scale, zero = np.float32(0.1), np.uint8(3)
    y = d.DequantizeLinear(x, scale, zero)
    y = d.QuantizeLinear(y, d.usually(scale, np.float32(0.3)), d.usually(zero, np.uint8(9), None))
    return d.DequantizeLinear(y, scale, zero)


def sequence(d):
    x = d.value(fixed=[-1])
    split = d.one_of(None, np.int64(1), np.int64(2), np.array([1, x.shape[-1] - 1]))
    pieces = d.SplitToSequence(
        x, split, axis=d.axis(x.rank - 1, x.rank), keepdims=d.one_of(0, 1, None)
    )
    return d.SequenceAt(pieces, np.int64(d.one_of(0, -1)))


ENTRYWISE = [noop, noop, slices, reshapes, reshapes, merged_batch_transpose, selection, twins]
OTHERS = [
    *(transposes, transposes, shape_arithmetic, shape_arithmetic, namesakes, namesakes),
    *(casts, constants, quantisation, sequence),
]
