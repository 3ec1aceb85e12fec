"""Pieces of graph that the fusions look for. Each takes a Draft and gives its result."""

from math import inf, pi, prod, sqrt

import numpy as np


def _affine(d, y, axis):
    """Some scales, shifts and BatchNormalizations."""
    for _ in range(d.one_of(1, 1, 2, 3)):
        c, way = d.along(y, axis), d.one_of(*range(7))
        if way == 6 and y.rank > 1 and isinstance(y.shape[1], int):
            terms = [d.weight(y.shape[1], positive=i == 3) for i in range(4)]
            if d.opset >= 14 and d.chance(d.slip):
                # onnxruntime updates the statistics in place, so no other node may read them.
                terms[2:] = (d.numbers.uniform(1, 2, y.shape[1]).astype(d.dtype) for _ in range(2))
                return d.BatchNormalization(y, *terms, training_mode=1, outputs=3)[0]
            y = d.BatchNormalization(y, *terms, epsilon=d.one_of(None, 0.5))
        elif way < 2:
            y = (d.add, d.mul)[way](y, c)
        else:
            y = d.one_of(d.Sub, d.Sub, d.Div, d.Mul)(*d.usually((y, c), (c, y)))
            y = d.along(y, axis) - y if way == 5 else y
    return y


def zero_padded(d, x, axes):
    amounts = np.zeros((2, x.rank), int)
    for axis in d.usually(axes, range(x.rank)):
        amounts[:, axis] = d.one_of(0, 1, 2), d.usually(d.one_of(0, 1), -1)
    mode = d.usually(d.one_of(None, "constant"), "edge", "reflect")
    fill = d.usually(d.one_of(None, 0), 1, 3, 1e-10)
    if d.opset < 11:
        return d.Pad(x, pads=amounts.ravel().tolist(), mode=mode, value=fill and float(fill))
    fill = None if fill is None else np.array(fill).astype(d.dtype)
    if d.opset >= 18 and d.chance():
        order = d.shuffled(range(x.rank))
        named = np.array([d.axis(axis, x.rank) for axis in order])
        return d.Pad(x, amounts[:, order].ravel(), fill, named, mode=mode)
    return d.Pad(x, amounts.ravel(), fill, mode=mode)


def convolved(d, x, op="Conv", kernel=None):
    spatial, channels = x.rank - 2, x.shape[1]
    groups = d.one_of(1, *(g for g in (1, 2, 3) if channels % g == 0))
    kernel = kernel or [d.one_of(1, 1, 2) for _ in range(spatial)]
    out = d.one_of(1, 2, channels // groups)
    shape = (out * groups, channels // groups) if op == "Conv" else (channels, out)
    options = {"group": groups, "kernel_shape": d.one_of(None, kernel)}
    if d.chance(0.3):
        options[d.one_of("strides", "dilations")] = [d.one_of(1, 2) for _ in kernel]
    if d.chance(0.3):
        options["pads"] = [d.one_of(0, 0, 1) for _ in kernel * 2]
    elif d.chance(0.25):
        options["auto_pad"] = d.one_of("SAME_UPPER", "SAME_LOWER", "VALID")
    if op == "ConvTranspose" and "strides" in options and d.chance():
        options["output_padding"] = [stride - 1 for stride in options["strides"]]
    bias = d.weight(out * groups) if d.chance() else None
    return getattr(d, op)(x, d.weight(*shape, *kernel), bias, **options)


def conv(d):
    return _affine(d, convolved(d, d.value(3, 4, fixed=[1]), d.one_of("Conv", "ConvTranspose")), 1)


def padded_conv(d):
    x = d.value(3, 4, fixed=[1, -1])
    if d.chance(0.3):
        padded = zero_padded(d, x, range(1, x.rank - 1))
        return convolved(d, d.Transpose(padded, perm=[0, x.rank - 1, *range(1, x.rank - 1)]))
    padded = zero_padded(d, x, range(2, x.rank))
    if d.chance(0.2):
        return d.one_of(d.MaxPool, d.AveragePool)(padded, kernel_shape=[2] * (x.rank - 2))
    return convolved(d, padded)


def conv1d(d):
    axis = d.one_of(2, 3)
    x = d.Unsqueeze(d.value(3, fixed=[1]), axes=[d.axis(axis, 4)])
    y = convolved(d, x, kernel=[1 if a == axis else d.one_of(1, 2) for a in (2, 3)])
    return d.Squeeze(y, axes=[d.axis(d.usually(axis, 2, 3), 4)])


def pads(d):
    x = d.value()
    return zero_padded(d, zero_padded(d, x, range(x.rank)), range(x.rank))


def reflection(d):
    x = d.value(2, 3, 4, fixed=[-1])
    axis, size = x.rank - 1, x.shape[-1]

    def row(index):
        index = d.usually(index, 0, 1, size - 1) - d.one_of(0, size)
        return d.Slice(d.same(x), starts=[index], ends=[index + 1 or size], axes=[axis])

    before = [row(index) for index in range(d.one_of(0, 1, 1, 2), 0, -1)]
    after = [row(size - 2 - index) for index in range(d.one_of(0, 1, 1, 2))]
    return d.Concat(*before, x, *after, axis=d.axis(axis, x.rank))


def _gemm(d, x):
    width, flipped = d.one_of(1, 2, 3), d.one_of(0, 1)
    w = d.weight(*(x.shape[1], width)[:: -1 if flipped else 1])
    rows = x.shape[0] if isinstance(x.shape[0], int) else 1
    bias = d.weight(*d.one_of((width,), (width,), (1, width), (), (rows, 1), (rows, width)))
    scales = {name: d.usually(None, 0.5, -1.0, 0.0) for name in ("alpha", "beta")}
    return d.Gemm(x, w, None if d.opset >= 11 and d.chance(0.3) else bias, transB=flipped, **scales)


def linear(d):
    x = d.value(1, 2, 2, 2, 3, fixed=[-1])
    width = d.one_of(1, 2, 3)
    if x.rank == 2 and d.chance():
        return _affine(d, _gemm(d, x), -1)
    if d.chance(0.2):
        return _affine(d, d.Linear(x, d.weight(width, x.shape[-1]), d.weight(width)), -1)
    shape = d.usually((x.shape[-1], width), (x.shape[-1],), (2, 1, x.shape[-1], width))
    return _affine(d, x @ d.weight(*shape), -1)


def transposed_product(d):
    x = d.value(2, 2, 3, fixed=[-2])
    flipped = d.Transpose(x, perm=d.usually([*range(x.rank - 2), x.rank - 1, x.rank - 2], None))
    if x.rank == 2 and d.chance(0.3):
        return d.Gemm(flipped, d.Transpose(d.like(x)), d.weight(), transA=1, transB=1)
    return d.one_of(lambda: flipped @ d.like(x), lambda: d.like(x) @ flipped)()


def flattened_gemm(d):
    x = d.value(3, 4, fixed=[-1, -2])
    kept = d.one_of(x.rank - 1, 2)
    y = _gemm(d, d.Reshape(x, [-1, prod(x.shape[kept:])]))
    leading = [d.size(x, axis) for axis in range(kept)]
    return d.Reshape(y, d.sizes(*d.usually(leading, leading[::-1]), y.shape[1]))


def projections(d):
    x = d.value(1, 2, 3, fixed=[-1])
    has_bias, quantised = d.chance(), d.opset >= 11 and d.dtype == np.float32 and d.chance(0.3)
    source, scale, zero = d.DynamicQuantizeLinear(x) if quantised else (x, None, None)
    parts = []
    for _ in range(d.one_of(2, 3, 3, 4)):
        width = d.one_of(1, 2, 3)
        if quantised:
            shape = d.one_of((), (width,))
            w, w_zero = (
                d.numbers.integers(0, 99, s, np.uint8) for s in ((x.shape[-1], width), shape)
            )
            y = d.Cast(d.MatMulInteger(source, w, zero, np.asarray(w_zero)), to="float32")
            y = d.mul(y, d.mul(scale, d.weight(*shape)))
        else:
            y = x @ d.weight(x.shape[-1], width)
        parts.append(d.add(y, d.along(y, -1)) if d.usually(has_bias, not has_bias) else y)
    return d.Concat(*parts, axis=parts[0].rank - 1)


def _masked(d, scores, batch, queries, keys):
    low = d.one_of(-inf, float(np.finfo(d.dtype).min), -100.0)
    middle = [1] * (scores.rank - 3)
    shape = d.one_of([batch, *middle, 1, keys], [queries, keys], [batch, *middle, queries, keys])
    if middle and d.chance(0.2):
        shape = [scores.shape[1], queries, keys]
    keep = d.input(d.usually(shape, [keys], [2, *middle, queries, 1], []), "bool")
    zero, fill = (d.builder.weight(np.array(n, d.dtype)) for n in (0, low))
    way = d.one_of(0, 1, 2, 3, 4)
    if way == 0:
        return d.Where(keep, scores, fill) if d.chance() else d.Where(keep, fill, scores)
    if way == 1:
        return d.add(scores, d.input(shape))
    if way == 2 and low > -inf:
        return scores + (1 - d.Cast(keep, to=d.dtype)) * fill
    if way == 3 and isinstance(queries, int) and isinstance(keys, int):
        allowed = np.tri(queries, keys, d.one_of(0, -1))
        return scores + np.where(allowed, 0, low).astype(d.dtype)
    return scores + d.Where(keep, zero, fill)


def attention(d):
    if d.dtype.kind != "f":
        return linear(d)
    batch, queries, heads, width = d.one_of("N", 1, 2), d.one_of("S", 3), d.one_of(1, 2, 4), 2
    keys, kv_heads = d.one_of(queries, queries, 4), d.one_of(heads, heads, max(heads // 2, 1))
    x = d.input([batch, queries, 3])
    memory = x if keys == queries else d.input([d.usually(batch, 1), keys, 3])
    has_heads = d.chance(0.8)

    def projected(source, count, perm):
        y = source @ d.weight(3, count * width if has_heads else width)
        y = y + d.along(y, -1) if d.chance() else y
        if not has_heads:
            return d.Transpose(y, perm=[0, 2, 1]) if perm[-1] == 1 else y
        y = d.Reshape(y, [0, 0, count, width])
        if count == heads or (count == 1 and d.chance()):
            return d.Transpose(y, perm=d.usually(perm, [0, 1, 2, 3]))
        y, where = d.Transpose(y, perm=[0, 2, 1, 3]), d.usually(2, 1)
        times = [heads // count if axis == where else 1 for axis in range(5)]
        copies = d.Expand(d.Unsqueeze(y, axes=[where]), times)
        y = d.Reshape(copies, d.sizes(0, heads, d.size(source, 1), width))
        return d.Transpose(y, perm=[0, 1, 3, 2]) if perm[-1] == 1 else y

    q = projected(x, heads, [0, 2, 1, 3])
    k, v = (projected(memory, kv_heads, perm) for perm in ([0, 2, 3, 1], [0, 2, 1, 3]))
    scores = d.over(q @ k, 4) if d.chance() else d.over(q, 2) @ d.over(k, 2)
    for _ in range(d.one_of(0, 1, 1, 1, 2)):
        scores = _masked(d, scores, batch, queries, keys)
    weights = d.Softmax(scores, axis=d.usually(d.axis(scores.rank - 1, scores.rank), 1, 2, None))
    y = (d.Where(d.IsNaN(weights), d.number(0), weights) if d.chance() else weights) @ v
    if not has_heads:
        return y
    shape = d.one_of([0, 0, -1], [0, 0, heads * width], [-1, heads * width], [0, -1, 0, 1])
    return d.Reshape(d.Transpose(y, perm=[0, 2, 1, 3]), shape)


def _square(d, x):
    return x ** d.number(2) if d.chance() else x * d.same(x)


def _normalised(d, x, axes):
    spread = d.ReduceMean(_square(d, x), axes=d.usually(axes, [0]), keepdims=d.usually(None, 0))
    root = d.Sqrt(d.add(spread, d.number(d.one_of(0.01, 0.5))))
    return (
        x / root if d.chance() else x * (d.Reciprocal(root) if d.chance() else d.number(1) / root)
    )


def normalisation(d):
    x = d.value(2, 3, 4)
    first = d.one_of(x.rank - 1, x.rank - 1, min(2, x.rank - 1), 1)
    axes = d.usually([d.axis(axis, x.rank) for axis in range(first, x.rank)], [1], None)
    y = _normalised(d, d.same(x) - d.ReduceMean(x, axes=axes) if d.chance(0.7) else x, axes)
    axis = d.one_of(-1, -1, 1)
    y = d.mul(y, d.along(y, axis)) if d.chance(0.8) else y
    return d.add(y, d.along(y, axis)) if d.chance(0.7) else y


def mean(d):
    x = d.value(fixed=[-1])
    axes = d.usually([d.axis(x.rank - 1, x.rank)], [0], None)
    return d.over(d.ReduceSum(x, axes=axes, keepdims=d.one_of(0, 1)), x.shape[-1] or 1)


def softmax(d):
    x = d.value()
    axes = [d.axis(d.one_of(*range(x.rank)), x.rank)]
    shifted = d.same(x) - d.ReduceMax(x, axes=axes, keepdims=d.usually(1, 0))
    powers = d.Exp(shifted)
    total = d.ReduceSum(powers, axes=d.usually(axes, [0], None))
    return powers / total if d.chance() else shifted - d.Log(total)


def scale_and_shift(d):
    x = d.value(3, 4)
    return d.add(d.mul(x, d.along(x, 1)), d.along(x, 1))


def swish(d):
    x = d.value()
    inner = d.mul(x, d.number(1.702)) if d.chance() else x
    return d.mul(d.same(x), d.usually(d.Sigmoid, d.Tanh)(inner))


def gelu(d):
    x = d.value()
    if d.chance():
        gate = d.Erf(d.over(d.same(x), sqrt(2)))
    else:
        cube = [x ** d.number(3)] if d.chance() else [x, x, d.same(x)]
        gate = d.Tanh(d.mul(d.number(sqrt(2 / pi)), d.add(x, d.mul(d.number(0.044715), *cube))))
    return d.mul(d.number(0.5), d.same(x), d.add(gate, d.number(1)))


def _clip(d, x, low, high):
    kind = float if d.opset < 11 else lambda bound: np.array(bound).astype(d.dtype)
    low, high = (None if bound is None else kind(bound) for bound in (low, high))
    return d.Clip(x, min=low, max=high)


def hard_swish(d):
    x = d.value()
    if d.chance(0.2):
        return d.mul(x, d.HardSigmoid(d.same(x), alpha=d.usually(1 / 6, None, 0.17)))
    gate = _clip(d, d.add(d.same(x), d.number(3)), d.usually(0, None, 1), d.usually(6, None, 5))
    way = d.one_of(0, 1, 2)
    return d.over(d.mul(x, gate), 6) if way == 0 else d.over(gate, 6) * (x if way == 1 else 2)


def leaky(d):
    x, way = d.value(), d.one_of(*range(6))
    slope = d.number(d.one_of(0.3, 0.3, 1.3, 1)) if d.chance(0.7) else d.along(x, d.one_of(1, -1))
    if way < 2:
        return d.usually(d.Max, d.Min)(*d.shuffled([d.mul(x, slope), d.same(x)]))
    if way == 2:
        test = d.one_of(d.Greater, d.Less)(d.same(x), d.number(0))
        return d.Where(test, *d.shuffled([x, d.mul(x, slope)]))
    if way == 3:
        return d.PRelu(x, slope)
    if way == 4:
        return d.add(d.Relu(x), d.mul(slope, d.Min(d.same(x), d.number(0))))
    return d.one_of(d.Add, d.Sub)(d.Relu(x), d.mul(slope, d.Relu(-d.same(x))))


def relu_and_clip(d):
    x = d.value()
    for _ in range(d.one_of(2, 2, 3)):
        bounds = d.one_of(None, -2, 0, 1), d.usually(d.one_of(None, 1, 6), -1)
        x = d.Relu(x) if d.chance() else _clip(d, x, *bounds)
    return x


def _stack(d, parts, axis):
    rank = parts[0].rank + 1
    if d.chance(0.3):
        return d.Stack(*parts, axis=d.axis(axis, rank))
    widened = (d.Unsqueeze(part, axes=[d.axis(axis, rank)]) for part in parts)
    return d.Concat(*widened, axis=d.axis(d.usually(axis, 0), rank))


def stack(d):
    x = d.value(2, 3, fixed=[-1, -2])
    parts, axis = [x, *(d.like(x) for _ in range(d.one_of(1, 2)))], x.rank - 1
    joined = _stack(d, parts, axis) if d.chance(0.8) else d.Concat(*parts, axis=axis)
    if d.chance():
        return d.Reshape(joined, [0] * (x.rank - 2) + d.one_of([0, -1], [-1, x.shape[-1]]))
    size = joined.shape[axis] // len(parts)
    pieces = d.Split(joined, split=[size] * len(parts), axis=axis, outputs=len(parts))
    pieces = [d.Squeeze(p, axes=[axis]) if size == 1 and d.chance(0.8) else p for p in pieces]
    d.results.append(pieces[0])
    return d.Neg(pieces[-1])


def interleave(d):
    x = d.value(4, fixed=[1, 2, 3])
    _, channels, *rest = x.shape
    if d.chance(0.3):
        inner, outer = d.usually(d.shuffled([2, 3]), [2, 2], [1, 3])
        halves = (d.Interleave(x * k, x + k, axis=inner) for k in (2, 3))
        return d.Interleave(*halves, axis=outer)
    apart = d.usually([0, 2, channels, *rest], [0, channels, 2, *rest])
    y = d.Reshape(d.Concat(x, d.like(x), axis=d.usually(1, 2)), apart)
    y = d.Transpose(y, perm=d.usually([0, 2, 1, 3, 4], [0, 1, 2, 4, 3]))
    return d.Reshape(y, [0, 2 * channels, *d.usually(rest, rest[::-1])])


def scalar_arithmetic(d):
    entry = d.Gather(d.value(1), np.int64(0))
    y = d.one_of(d.Add, d.Sub, d.Mul)(*d.shuffled([entry, d.weight()]))
    return d.Unsqueeze(y, axes=d.usually([0], [0, 1])) + d.one_of(y, entry)


# NaN and infinity may be fed to these: their rewrites reorder no sum.
ENTRYWISE = [pads, reflection, swish, leaky, relu_and_clip, stack, interleave, scalar_arithmetic]
OTHERS = [
    *(conv, conv, padded_conv, conv1d, linear, linear, transposed_product, flattened_gemm),
    *(projections, attention, attention, normalisation, normalisation, mean, scale_and_shift),
    *(gelu, hard_swish, softmax),
]
