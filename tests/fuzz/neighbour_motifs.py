"""Two or three neighbours that one op can stand for."""

import numpy as np

from tests.fuzz.fusion_motifs import convolved, zero_padded


def clamps(d):
    y = d.value()
    for _ in range(d.one_of(2, 2, 3)):
        low, high = d.usually(sorted, reversed)([d.one_of(-2, -1, 0, 1), d.one_of(1, 2, 3)])
        way = d.one_of("Min", "Max", "Min", "Max", "Relu", "Clip")
        if way == "Relu":
            y = d.Relu(y)
        elif way == "Clip":
            bounds = d.one_of({"min": low}, {"max": high}, {"min": low, "max": high})
            typed = float if d.opset < 11 else d.dtype.type
            y = d.Clip(y, **{name: typed(bound) for name, bound in bounds.items()})
        else:
            bound = d.along(y, -1) if d.chance(0.2) else d.number(d.one_of(low, high))
            y = getattr(d, way)(*d.shuffled([y, bound]))
    return y


def padded_pool(d):
    x = d.value(3, 4)
    kernel = [d.one_of(2, 3) for _ in range(x.rank - 2)]
    options = {
        "count_include_pad": d.one_of(None, 0, 1),
        "strides": [d.one_of(1, 2) for _ in kernel],
    }
    if d.chance(0.3):
        options["pads"] = [d.one_of(0, 1) for _ in kernel * 2]
    if d.opset >= 10:
        options["ceil_mode"] = d.usually(None, 1)
    return d.AveragePool(zero_padded(d, x, range(2, x.rank)), kernel_shape=kernel, **options)


def padded_integer_conv(d):
    x, zero = d.input([d.one_of("N", 1), 2, 3, 3], "uint8"), d.one_of(None, 0, 7)
    fill = np.uint8(d.usually(zero or 0, 0, 3))
    padded = d.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1], fill)
    w = d.numbers.integers(0, 9, (2, 2, 2, 2)).astype(np.uint8)
    return d.Cast(d.ConvInteger(padded, w, None if zero is None else np.uint8(zero)), to=d.dtype)


def scaled_input(d):
    is_conv = d.chance()
    x = d.value(3, 4, fixed=[1]) if is_conv else d.value(2, 3, fixed=[0, -1])
    axis = 1 if is_conv else d.one_of(0, -1) if x.rank == 2 else -1
    c = d.along(x, axis, positive=d.chance())
    y = d.mul(x, c) if d.chance() else x / c
    y = d.one_of(d.Relu, d.LeakyRelu)(y) if d.chance(0.3) else y
    if is_conv:
        return convolved(d, y, d.one_of("Conv", "ConvTranspose"))
    if x.rank == 3:
        return y @ d.weight(x.shape[-1], 3)
    by_row = d.chance()
    w = d.weight(*[x.shape[axis], 3][:: 1 if by_row else -1])
    return d.Gemm(y, w, d.weight(3), transA=int(axis == 0), transB=int(not by_row))


def computed_bias(d):
    x = d.value(2, fixed=[1])
    w = d.weight(x.shape[1], 3)
    y = x @ w if d.opset < 11 or d.chance() else d.Gemm(x, w, alpha=d.one_of(None, 2.0), beta=0.5)
    bias = d.input(d.usually(d.one_of([3], [x.shape[0], 3], [x.shape[0], 1]), [2, 1, 3], ["S", 3]))
    return d.one_of(d.Add, d.Sub)(*d.shuffled([y, bias]))


def reshaped_product(d):
    batches = d.one_of(
        ([2, 3], []), ([2, 3], [2, 3]), ([2, 3], [1, 1]), ([3, 2], [2]), (["N", 3], [])
    )
    x, w = (d.input([*batch, *rest]) for batch, rest in zip(batches, ([4, 2], [2, 5]), strict=True))
    left = d.Reshape(x, d.one_of([-1, 2], [-1, 4, 2], [-1, 3, 4, 2], [-1, 2, 4, 2]))
    right = d.one_of(w, d.Reshape(w, [-1, 2, 5]), d.Reshape(w, [-1, 1, 2, 5]))
    rows, heads = d.usually((4, x.shape[1]), (x.shape[1], 4))
    return d.Reshape(left @ right, [-1, heads, rows, 5])


def _reduced(d, x, axes, keepdims):
    if len(axes) == 1 and d.chance(0.3):
        last = d.one_of(None, 1) if d.opset >= 12 else None
        op = d.one_of(d.ArgMax, d.ArgMin)
        return op(x, axis=d.axis(axes[0], x.rank), keepdims=keepdims, select_last_index=last)
    op = d.one_of(d.ReduceSum, d.ReduceMax, d.ReduceMean, d.ReduceL1)
    return op(x, axes=[d.axis(axis, x.rank) for axis in axes], keepdims=keepdims)


def kept_axes(d):
    x = d.value(2, 3, 4)
    axes, keepdims = d.shuffled(range(x.rank))[: d.one_of(1, 1, 2)], d.one_of(0, 0, 1)
    undo = d.Squeeze if keepdims else d.Unsqueeze
    return undo(_reduced(d, x, axes, keepdims), axes=d.usually(axes, [0], axes[:1]))


def transposed_reduction(d):
    x = d.value(2, 3, 4)
    perm, keepdims = d.shuffled(range(x.rank)), d.one_of(0, 0, 1)
    axes = d.shuffled(range(x.rank))[: d.one_of(1, 1, 2)]
    y = _reduced(d, d.Transpose(x, perm=perm), axes, keepdims)
    return d.Transpose(y, perm=np.argsort(perm).tolist()) if keepdims else y


def transposed_resize(d):
    x = d.input([d.one_of("N", 1, 2), 2, 3, 4])
    perm = d.one_of([0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2])
    y, factors = d.Transpose(x, perm=perm), d.one_of([1, 1, 2, 3], [1, 2, 3, 1])
    mode = d.one_of("nearest", "linear")
    if d.opset == 10:
        y = d.Resize(y, np.float32(factors), mode=mode)
    elif d.opset >= 13 and d.chance():
        y = d.Resize(y, None, None, np.multiply(y.shape, factors), mode=mode)
    else:
        y = d.Resize(y, np.float32([]), np.float32(factors), mode=mode)
    return d.Transpose(y, perm=np.argsort(perm).tolist())


def cast_filling(d):
    x = d.value()
    filling = np.array([d.one_of(0, 1, 2.7, -1.5, 300)]).astype(d.one_of("f", "i8", "?"))
    return d.Concat(x, d.Cast(d.ConstantOfShape(d.Shape(x), value=filling), to=d.dtype), axis=0)


def log_of_softmax(d):
    x = d.Tanh(d.value())  # so that no probability underflows
    return d.Log(d.Softmax(x, axis=d.one_of(None, *range(x.rank))))


def whole_scatter(d):
    x = d.value(2, 3, fixed=[0, 1])
    depth = d.one_of(1, 2)
    indices = np.moveaxis(np.indices(x.shape[:depth]), 0, -1)
    indices = d.usually(indices, indices[::-1], indices[:1])
    updates = d.Slice(d.like(x), starts=[0], ends=[len(indices)], axes=[0])
    reduction = d.usually(None, "add") if d.opset >= 16 else None
    return d.Neg(d.ScatterND(x, indices, updates, reduction=reduction))


def norm_in_float32(d):
    x = d.input([d.one_of("N", 2), 4], "float16")
    op = d.RMSNormalization if d.opset >= 23 and d.chance() else d.LayerNormalization
    scale = d.one_of(np.ones(4), np.ones(4), [1, 2, 0.5, -1], [0.1, 0.2, 0.3, 0.4])
    y = d.Cast(op(d.Cast(x, to="float32"), np.float32(scale), epsilon=0.01), to="float16")
    gamma, beta = (d.numbers.uniform(1, 2, d.usually([4], [1], [2, 1])).astype("e") for _ in "gb")
    return y * gamma + beta if d.chance() else y + beta


def moved_quantised_weight(d):
    w = d.numbers.integers(-99, 99, (3, 3)).astype(np.int8)
    per_axis = d.opset >= 13 and d.chance()
    scale = np.float32([0.1, 0.2, 0.3] if per_axis else 0.1)
    zero = np.zeros(scale.shape, np.int8)
    before, after = ({"axis": axis} if per_axis else {} for axis in (0, d.usually(1, 0)))
    moved = d.Transpose(d.DequantizeLinear(w, scale, zero, **before), perm=[1, 0])
    again = d.QuantizeLinear(moved, scale, zero, **after)
    return d.input(["N", 3], "float32") @ d.DequantizeLinear(again, scale, zero, **after)


def squeeze_if_single(d):
    """PyTorch's `squeeze` of a dynamic axis, before an op that takes one rank or any."""
    x = d.input([2, 3, "S"])
    is_single = d.Equal(d.Cast(d.size(x, 2), to="int32"), np.int32([1]))
    y = d.If(is_single, lambda b: b.Squeeze(x, axes=[2]), lambda b: b.Identity(x))
    if d.chance():
        return d.Transpose(y, perm=d.one_of([1, 0], [2, 0, 1]))
    return d.Reshape(d.Neg(y), [-1])


ENTRYWISE = [whole_scatter, cast_filling]
OTHERS = [
    *(clamps, padded_pool, padded_integer_conv, scaled_input, computed_bias, reshaped_product),
    *(kept_axes, transposed_reduction, transposed_resize, log_of_softmax, norm_in_float32),
    *(moved_quantised_weight, squeeze_if_single),
]
