"""A graph in the making, with the random choices that every motif needs."""

import random

import numpy as np

import workbench as wb

OPSETS = (9, 10, 11, 12, 13, 14, 17, 18, 18, 20, 21, 23, 24, 24, 24, 24)
DTYPES = ("float32",) * 16 + ("float16", "float16", "float64", "int32", "int64")


class Draft:
    """`draft.Relu(x)` is the builder's op. With the chance `slip`, a choice is made wrongly."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.one_of(*OPSETS)
        self.dtype = np.dtype(self.one_of(*DTYPES))
        self.slip = self.one_of(0, 0, 0.03, 0.1, 0.2)
        self.builder = wb.Builder(opset=self.opset)
        self.results = []
        self._inputs = 0
        self._weights = {}

    def __getattr__(self, op):
        return getattr(self.builder, op)

    def one_of(self, *options):
        return self.random.choice(options)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def usually(self, right, *wrong):
        return self.one_of(*wrong) if self.chance(self.slip) else right

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def axis(self, axis, rank):
        """The axis, counted from either end where the opset allows it."""
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def input(self, shape, dtype=None):
        self._inputs += 1
        return self.builder.input(f"x{self._inputs}", list(shape), dtype=dtype or self.dtype)

    def value(self, *ranks, fixed=()):
        """A recent result or a new input, of one of these ranks, with known sizes on some axes."""
        ranks = ranks or (1, 2, 2, 3, 3, 4)
        for x in reversed(self.results):
            fits = x.rank in ranks and x.dtype == self.dtype and None not in x.shape
            if fits and all(isinstance(x.shape[axis], int) for axis in fixed) and self.chance(0.85):
                return x
        shape = [self.one_of(1, 2, 2, 3, 3, 4, 6) for _ in range(self.one_of(*ranks))]
        for axis, name in ((0, "N"), (self.random.randrange(len(shape)), "S")):
            if self.chance(0.4) and not {axis, axis - len(shape)} & set(fixed):
                shape[axis] = name
        return self.input(shape)

    def like(self, x):
        """Another value of the same shape."""
        return self.one_of(self.Neg, self.Abs, lambda x: x + x)(x)

    def same(self, x):
        """x, or by a slip something else of its shape."""
        return self.like(x) if self.chance(self.slip) else x

    def weight(self, *shape, positive=False):
        """Random numbers, at times the very weight that another node has."""
        key = shape, positive
        if key not in self._weights or self.chance(0.8):
            array = self.numbers.uniform(0.3, 2, shape) * (1 if self.dtype.kind == "f" else 4)
            array = array if positive else array * self.numbers.choice([-1, 1], shape)
            self._weights[key] = self.builder.weight(np.asarray(array, self.dtype))
        return self._weights[key]

    def number(self, value):
        """A constant of one entry. By a slip it is a little off, or has axes that broadcast."""
        near = value * 1.01, value + 1e-10, -value, value + 1, 0
        shape = self.usually(self.one_of((), (), (1,)), (1, 1), (1, 1, 1, 1, 1), (2, 1, 1, 1, 1))
        with np.errstate(all="ignore"):
            array = np.full(shape, float(self.usually(value, *near))).astype(self.dtype)
        return self.builder.weight(array)

    def along(self, x, axis, positive=False):
        """A weight with a number for each entry on one axis of x, or by a slip on another."""
        axis = self.usually(axis % x.rank, *range(x.rank))
        size = x.shape[axis] if isinstance(x.shape[axis], int) and self.chance(0.85) else 1
        leading = self.usually(self.one_of(0, axis), x.rank)
        return self.weight(*[1] * leading, size, *[1] * (x.rank - axis - 1), positive=positive)

    def add(self, *terms):
        return self._grouped(self.usually("Add", "Sub"), terms)

    def mul(self, *factors):
        return self._grouped("Mul", factors)

    def over(self, x, divisor):
        """x divided by a number, spelt either way."""
        return x / self.number(divisor) if self.chance() else self.mul(x, self.number(1 / divisor))

    def _grouped(self, op, operands):
        operands = list(operands)
        while len(operands) > 1:
            first, second, *operands = self.shuffled(operands)
            operands.append(getattr(self, op)(first, second))
        return operands[0]

    def size(self, x, axis):
        """One size of x as a vector of one entry, in one of the ways that exporters compute it."""
        way = self.one_of(0, 1, 2, 3)
        if way == 0:
            return self.Unsqueeze(self.Gather(self.Shape(x), np.int64(axis)), axes=[0])
        if way == 1 and self.opset >= 15:
            return self.Shape(x, start=axis, end=axis + 1)
        if way == 2:
            return self.Slice(self.Shape(x), starts=[axis], ends=[axis + 1])
        return self.Gather(self.Shape(x), np.array([self.axis(axis, x.rank)]))

    def sizes(self, *parts):
        """A shape of numbers and of sizes that are computed."""
        if all(isinstance(part, int) for part in parts):
            return np.array(parts, np.int64)
        vectors = (self.builder.weight(np.array([p])) if isinstance(p, int) else p for p in parts)
        return self.Concat(*vectors, axis=0)
