"""The pieces of a decoder layer, in the spellings that models and exporters give them."""

from math import inf

import numpy as np

from tests.fuzz.fusion_motifs import linear

SWAP = [0, 2, 1, 3]


def _cut(d, x, start, end, step=1):
    axis = d.axis(x.rank - 1, x.rank)
    if step == 1 and d.chance(0.2):
        return d.Gather(x, np.arange(start, end), axis=axis)
    more = {"steps": [step]} if step != 1 else {}
    return d.Slice(x, starts=[start], ends=[end], axes=[axis], **more)


def _pairs(d, x, interleaved):
    width = x.shape[-1]
    if interleaved and d.chance(0.3):
        stacked = d.Reshape(x, [0] * (x.rank - 1) + d.usually([width // 2, 2], [2, width // 2]))
        return [d.Gather(stacked, np.int64(index), axis=x.rank) for index in (0, 1)]
    if interleaved:
        return _cut(d, x, 0, width, 2), _cut(d, x, 1, width, 2)
    if d.chance():
        return d.Split(x, split=[width // 2] * 2, axis=x.rank - 1, outputs=2)
    return _cut(d, x, 0, width // 2), _cut(d, x, width // 2, width)


def _joined(d, first, second, interleaved):
    if not interleaved:
        return d.Concat(first, second, axis=first.rank - 1)
    stack = d.Concat(*(d.Unsqueeze(x, axes=[x.rank]) for x in (first, second)), axis=first.rank)
    return d.Reshape(stack, [0] * (first.rank - 1) + [2 * first.shape[-1]])


def _tables(d, batch, length, half, heads_axis, twice):
    """Cosines and sines. `twice` repeats each angle, before or after the Cos and the Sin."""
    leading = d.one_of([batch, length], [batch, length], [1, length], [length], [batch, 1])
    is_constant = all(isinstance(size, int) for size in leading) and d.chance()
    angles = d.weight(*leading, half) if is_constant else d.input([*leading, half])
    is_early = d.chance()
    angles = twice(angles) if is_early else angles
    tables = [op(angles) for op in (d.Cos, d.Sin)]
    tables = tables if is_early else list(map(twice, tables))
    if d.chance(0.3):
        factor = d.usually(d.weight(), d.weight(tables[0].shape[-1]))
        tables = [d.mul(table, factor) for table in tables]
    if heads_axis is None or (heads_axis == 1 and len(leading) == 1):
        return tables
    return [d.Unsqueeze(table, axes=[heads_axis + len(leading) - 2]) for table in tables]


def _rotator(d, batch, length, width, heads_axis):
    """A function that turns the pairs of its argument."""
    interleaved, turned, is_at_once = d.chance(), d.one_of(width, width, 2, 4), d.chance(0.7)

    def twice(x):
        return (
            _joined(d, x, d.same(x), d.usually(interleaved, not interleaved)) if is_at_once else x
        )

    cos, sin = _tables(d, batch, length, turned // 2, heads_axis, twice)

    def rotated(whole):
        x = whole if turned == width else _cut(d, whole, 0, turned)
        x1, x2 = _pairs(d, d.same(x), interleaved)
        if is_at_once:
            pair = d.usually((-x2, x1), (x2, -x1), (-x1, x2), (x2, x1))
            y = d.add(d.mul(x, cos), d.mul(_joined(d, *pair, interleaved), sin))
        else:
            first = d.mul(x1, cos) - d.mul(x2, d.usually(sin, cos))
            y = _joined(
                d, first, d.add(d.mul(x2, cos), d.mul(x1, sin)), d.usually(interleaved, False)
            )
        if turned == width:
            return y
        rest = _cut(d, d.same(whole), *d.usually((turned, width), (0, width - turned)))
        return d.Concat(*d.usually((y, rest), (rest, y)), axis=y.rank - 1)

    return rotated


def rotary(d):
    if d.dtype.kind != "f":
        return linear(d)
    batch, length, heads = d.one_of("N", 1, 2), d.one_of("S", 1, 3), d.one_of(1, 2, 3)
    width, heads_axis = d.one_of(4, 6), d.one_of(1, 1, 2, None)
    shape = [batch, length, width]
    if heads_axis:
        shape.insert(heads_axis, heads)
    return _rotator(d, batch, length, width, heads_axis)(d.input(shape))


def _counting(d, size, axis, start=0):
    """0, 1, 2, ... on one of four axes. `size` is a vector of one entry."""
    zero, one = (d.builder.weight(np.int64(n)) for n in (d.usually(0, 1), d.usually(1, 2)))
    line = d.Range(zero, d.Squeeze(size, axes=[0]), one)
    line = line if isinstance(start, int) else line + start
    return d.Unsqueeze(line, axes=[other for other in range(4) if other != axis])


def _looked_up(d, table, rows, columns):
    """table[rows, columns], as each of PyTorch's exporters writes it."""
    if d.chance():
        width = d.size(table, d.usually(1, 0))
        found = d.Gather(d.Flatten(table, axis=2), d.add(columns, d.mul(rows, width)), axis=0)
        return d.Squeeze(found, axes=[4])
    shape = d.Shape(rows + columns)
    parts = [d.Unsqueeze(d.Expand(x, shape), axes=[4]) for x in (rows, columns)]
    return d.GatherND(table, d.Concat(*d.usually(parts, parts[::-1]), axis=4))


def prefix_lookup(d):
    x = d.value(2)
    table = d.input([x.shape[0], d.one_of(x.shape[1], 6)])
    return _looked_up(d, table, _counting(d, d.size(x, 0), 0), _counting(d, d.size(x, 1), 3))


def _causal(d, new, past, total):
    """True where a query may see a key."""
    if d.opset >= 14 and d.chance(0.3):
        ones = d.ConstantOfShape(d.Concat(new, total, axis=0), value=np.float32([1]))
        offset = np.int64(0) if past is None else d.Squeeze(past, axes=[0])
        return d.Cast(
            d.Trilu(ones, d.usually(offset, np.int64(1)), upper=d.usually(0, 1)), to="bool"
        )
    queries = _counting(d, new, 2, 0 if past is None else d.usually(past, 0))
    keys = _counting(d, total, 3)
    return d.one_of(
        lambda: d.usually(d.LessOrEqual, d.Less, d.GreaterOrEqual)(keys, queries),
        lambda: d.usually(d.GreaterOrEqual, d.Greater)(queries, keys),
        lambda: d.Not(d.Greater(keys, queries)),
        lambda: d.Greater(queries + 1, keys),
        lambda: d.Not(d.Less(queries, keys)),
    )()


def _masked(d, scores, x, past, keys):
    new = d.size(x, 1)
    length = None if past is None else d.size(past, 2)
    total = d.size(keys, 2) if d.chance(0.3) else new if past is None else length + new
    seen = _causal(d, new, length, total)
    if d.chance():
        padding = d.input([x.shape[0], 12], "bool")
        rows, columns = _counting(d, d.size(x, 0), 0), _counting(d, total, 3)
        seen = d.And(*d.shuffled([seen, _looked_up(d, padding, rows, columns)]))
    low = d.one_of(-inf, -inf, np.finfo(d.dtype).min, d.usually(-inf, -5))
    zero, fill = (d.builder.weight(np.array(n, d.dtype)) for n in (d.usually(0, 1), low))
    return d.Where(seen, scores, fill) if d.chance(0.2) else scores + d.Where(seen, zero, fill)


def _heads(d, x, heads, kv_heads, width):
    """Q, K and V as [batch, sequence, heads, width], from three products or from one."""
    counts = heads, kv_heads, kv_heads

    def projected(count):
        y = x @ d.weight(3, count * width)
        return y + d.along(y, -1) if d.chance() else y

    if heads != kv_heads or d.chance():
        return [d.Reshape(projected(count), [0, 0, count, width]) for count in counts]
    packed = projected(3 * heads)
    if d.chance():
        by_head = d.Reshape(packed, [0, 0, heads, 3 * width])
        return d.shuffled(d.Split(by_head, split=[width] * 3, axis=3, outputs=3))
    axis = d.one_of(2, 3)
    stacked = d.Reshape(packed, [0, 0, *([3, heads] if axis == 2 else [heads, 3]), width])
    return [d.Gather(stacked, np.int64(d.usually(i, 0)), axis=axis) for i in range(3)]


def _repeated(d, x, times):
    if times == 1:
        return x
    copies = d.Expand(d.Unsqueeze(x, axes=[2]), [1, 1, times, 1, 1])
    return d.Reshape(copies, d.sizes(0, x.shape[1] * times, d.size(x, 2), x.shape[3]))


def decoder_attention(d):
    if d.dtype.kind != "f" or d.opset < 12:
        return linear(d)
    batch, length, heads, width = d.one_of("N", 1, 2), d.one_of("S", "S", 1, 3), d.one_of(2, 4), 4
    kv_heads, x = d.one_of(heads, heads, heads // 2), d.input([batch, length, 3])
    q, k, v = (d.Transpose(y, perm=SWAP) for y in _heads(d, x, heads, kv_heads, width))
    if d.opset >= 23 and d.chance(0.3):
        q, k = (d.RMSNormalization(y, d.along(y, -1), axis=-1) for y in (q, k))
    if d.chance(0.7):
        q, k = map(_rotator(d, batch, length, width, 1), (q, k))
    past = None
    if d.chance(0.7):
        size = d.one_of("N", 1, 2)
        past, other = (d.input([batch, kv_heads, size, width]) for _ in "kv")
        k, v = (d.Concat(*d.usually(p, p[::-1]), axis=2) for p in ((past, k), (other, v)))
    d.results += [k, v]
    keys, values = (_repeated(d, y, heads // kv_heads) for y in (k, v))
    scores = d.over(q @ d.Transpose(keys, perm=[0, 1, 3, 2]), 16)
    if d.chance(0.2):
        scores = d.mul(d.Tanh(d.over(scores, 3)), d.number(d.one_of(3, 2)))
    weights = d.Softmax(_masked(d, scores, x, past, k) if d.chance(0.8) else scores, axis=3)
    y = (d.Where(d.IsNaN(weights), d.number(0), weights) if d.chance() else weights) @ values
    return d.Reshape(d.Transpose(y, perm=SWAP), [0, 0, heads * width])


def tied_embedding(d):
    table = np.asarray(d.numbers.normal(0, 2, (40, 4)), d.dtype)
    head = table.T.copy()
    head[-1, -1] += d.usually(0, 1)
    ids = d.Cast(d.Less(x := d.value(1, 2), d.like(x)), to="int64") * d.one_of(39, -3)
    return d.Gather(table, ids, axis=d.one_of(None, 0)) @ head


OTHERS = [rotary, rotary, decoder_attention, decoder_attention, prefix_lookup, tied_embedding]
