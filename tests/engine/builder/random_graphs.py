"""Seeded random graphs, made of whichever random calls the builder accepts."""

import contextlib

import numpy as np

import workbench as wb


@wb.function
def Blend(b, x, y, share=0.5):
    return share * x + b.Tanh(y)


class RandomGraph:
    def __init__(self, seed, calls=14):
        self.rng = rng = np.random.default_rng(seed)
        self.b = b = wb.Builder(opset=self.pick(11, 13, 18, 21, 24))
        self.sizes = {name: int(rng.integers(4, 9)) for name in "NHW"}
        shapes = {
            "image": ["N", 2, "H", "W"],
            "rows": ["N", 6],
            "fixed": [2, 3, 6],
            "free": [None, 6],
        }
        self.values = [b.input(name, shape) for name, shape in shapes.items()]
        self.feeds = {
            name: self.floats(*(self.sizes.get(size, size or 3) for size in shape))
            for name, shape in shapes.items()
        }
        while len(self.values) < len(shapes) + calls:
            with contextlib.suppress(wb.WorkbenchError), b.scope(self.pick("", "", "block")):
                self.values.append(self.call(self.pick(*self.values)))
        self.graph = b.build(*dict.fromkeys(self.values[len(shapes) :]))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype("f")

    def call(self, x, depth=0):
        """Only calls that are valid whatever the symbolic sizes turn out to be."""
        b, pick, rank = self.b, self.pick, x.rank
        if not rank or rank > 5:
            return b.Reshape(x, [1, -1])
        axis, twin = (
            int(self.rng.integers(-rank, rank)),
            pick(*(v for v in self.values if v.dims == x.dims), x),
        )
        last = x.shape[-1] if isinstance(x.shape[-1], int) else 1
        window = {"strides": [pick(1, 2, 3)] * (rank - 2), "pads": [1] * (2 * rank - 4)}
        calls = [
            lambda: getattr(b, pick("Relu", "Tanh", "Abs", "Square"))(x, device=pick(None, 1)),
            lambda: x * 0.1 - twin,
            lambda: b.Where(x > twin, x, 0.05001),
            lambda: b.Softmax(x, axis=axis, name=pick("soft", "a b'\"\n", "class")),
            lambda: b.Transpose(x, perm=self.rng.permutation(rank)),
            lambda: b.Concat(x, twin, axis=axis),
            lambda: pick(b.Stack, b.Interleave)(x, twin, axis=axis),
            lambda: b.ReduceMax(x, axes=[axis], keepdims=pick(0, 1)),
            lambda: b.Flatten(x, axis=axis),
            lambda: b.Reshape(x, [b.Shape(x)[axis], -1]),
            lambda: b.Expand(1.5, b.Shape(x)),
            lambda: b.Pad(x, pads=self.rng.integers(0, 3, 2 * rank)),
            lambda: x[pick(np.s_[::2], np.s_[..., :3], np.s_[::-1], np.s_[None], np.s_[-2:], -1)],
            lambda: b.Linear(x, b.weight(self.floats(4, last))) if last > 1 else -x,
            lambda: b.Add(x, [2.0], broadcast="pdpd", axis=axis % rank),
            lambda: b.Mul(x, twin, broadcast="none"),
            lambda: Blend(x, twin, share=pick(0.25, 0.5)),
            lambda: b.MaxPool(x, kernel_shape=[3] * (rank - 2), ceil_mode=pick(0, 1), **window),
            lambda: (
                b.Conv(x, b.weight(self.floats(3, 2, *[3] * max(rank - 2, 0))), **window)
                if x.shape[1:2] == (2,)
                else -x
            ),
        ]
        bodies = [
            lambda: b.If(
                b.ReduceSum(x, keepdims=0) > 0,
                then_branch=lambda: b.Sin(x),
                else_branch=lambda: b.Cos(twin),
            ),
            lambda: b.Loop(2, True, x, body=lambda i, go, v: (go, b.Concat(v, x, axis=axis))),
            lambda: b.Scan(x, body=lambda part: self.call(part, depth + 1), scan_input_axes=[axis]),
            lambda: b.iterate(
                lambda part: self.call(part, depth + 1),
                b.sliced(x, axis, reverse=pick(False, True)),
                outputs=[pick(b.last(), b.concatenated(axis=-1))],
            ),
        ]
        return pick(*calls, *bodies * (depth < 2))()
