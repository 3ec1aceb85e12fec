"""Seeded random uses of one op, judged by onnxruntime."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

import workbench as wb
from tests.judge import run_in_onnxruntime

ROUNDS = int(os.environ.get("WORKBENCH_FUZZ_ROUNDS", "1"))
FLOATS = ("float32", "float32", "float64", "float16")


class Use(NamedTuple):
    op: str
    inputs: list
    attributes: dict = {}  # noqa: RUF012 (it is never changed)
    opset: int = 22
    outputs: int = 1
    atol: float = 0


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def one_in(self, count):
        return self.int(1, count) == 1

    def shape(self, low=0, high=4, empty=True):
        shape = self.ints(1, 5, self.int(low, high))
        if shape and empty and self.one_in(8):
            shape[self.int(0, len(shape) - 1)] = 0
        return shape

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def array(self, shape, dtype="float32", odd=()):
        """One time in four, some entries are taken from `odd`."""
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if "int" in dtype:
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max + 1) if limits.bits == 8 else (-9, 10)
            return np.asarray(self.rng.integers(max(low, limits.min), high, shape), dtype)
        array = np.asarray(self.rng.normal(0, 2, shape), dtype)
        if odd and array.size and self.one_in(4):
            array.flat[self.ints(0, array.size - 1, 2)] = self.pick(*odd), self.pick(*odd)
        return array

    def some(self, **attributes):
        """These attributes, with one in three left out."""
        return {name: value for name, value in attributes.items() if not self.one_in(3)}

    def words(self, shape, *choices):
        return np.array(
            np.array(choices, object)[self.rng.integers(0, len(choices), shape)], object
        )

    def wild(self, shape, dtype="float32"):
        return self.array(shape, dtype, (np.nan, np.inf, -np.inf, 0.0))


def as_model(use):
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(use.inputs) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(use.inputs)]
    outputs = [f"y{i}" for i in range(use.outputs)]
    domain, _, op = use.op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **use.attributes)],
        "use",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [ValueInfoProto(name=name) for name in outputs],
    )
    opsets = [helper.make_opsetid(*item) for item in {"": 21, domain: use.opset}.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def assert_shapes_inferred(graph, wanted):
    """`fold_shapes` stores the sizes that inference gives, so each must be right or left open."""
    for value in graph.outputs:
        if value.shape is not None:
            real = wanted[value.name].shape
            assert len(value.shape) == len(real), (value, real)
            for size, actual in zip(value.shape, real, strict=True):
                assert size == actual or not isinstance(size, int), (value, real)


def assert_agrees(use, wanted):
    model, feeds = as_model(use)
    graph = wb.load(model)
    got = graph.run(feeds)
    assert_shapes_inferred(graph, wanted)
    for name, expected in wanted.items():
        assert (got[name].shape, got[name].dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "O":
            assert got[name].tolist() == expected.tolist()
            continue
        rtol = {"float16": 4e-3, "float32": 2e-5, "float64": 2e-6}.get(expected.dtype.name, 0)
        scale = float(np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1))
        np.testing.assert_allclose(got[name], expected, rtol, use.atol + rtol * scale / 4)


def fuzz(count):
    """Make a test of a function from `Dice` to a `Use`. It skips what onnxruntime refuses."""

    def decorate(make):
        def test():
            judged, failures = 0, []
            for seed in range(count * ROUNDS):
                use = make(Dice(seed))
                try:
                    wanted = run_in_onnxruntime(*as_model(use))
                except Exception:
                    continue
                judged += 1
                try:
                    assert_agrees(use, wanted)
                except (AssertionError, wb.WorkbenchError) as error:
                    given = [
                        x if x is None or x.size < 9 else (x.dtype.name, x.shape) for x in use[1]
                    ]
                    why = " ".join(str(error).split())[:330]
                    failures.append(f"{seed}: {use.op}-{use.opset} {use.attributes} {given} {why}")
            if failures:
                pytest.fail("\n".join([f"{len(failures)} of {judged}", *failures]), pytrace=False)
            assert judged > count * ROUNDS / 2

        return test

    return decorate
