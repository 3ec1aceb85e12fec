"""One seed: the default pipeline and single exact passes, judged by onnxruntime."""

import random
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

import workbench as wb
from tests.fuzz.generator import generate
from tests.judge import assert_valid

_TOLERANCE = {"float16": 2e-2, "float32": 2e-4, "float64": 1e-6}

_AS_WRITTEN = ort.SessionOptions()
_AS_WRITTEN.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
_AS_WRITTEN.enable_mem_reuse = False  # its planner believes that axes of one name are one size
_AS_WRITTEN.intra_op_num_threads, _AS_WRITTEN.log_severity_level = 1, 4


class Wrong(AssertionError):
    """A pass failed, or changed what a graph computes."""


class Outcome(NamedTuple):
    fired: set  # the names of the passes that made a rewrite
    is_apart: bool  # whether it also ran with two sizes for one name
    verdict: wb.Verdict | None  # on the default pipeline


def trial(seed, check=False):
    """None if the seed gives no graph that runs. `check` asks for the verdict too."""
    case = generate(seed)
    if case is None:
        return None
    try:
        assert_valid(case.model)
        apart = list(_that_run(case))
        case = case._replace(feeds=case.feeds + apart)
        expected = _run(case.model, case.feeds)
    except Exception:
        return None
    graph, choose = wb.load(case.model), random.Random(seed)
    opset = 24 if graph.opset < 24 and choose.random() < 0.15 else None
    fired = _check(seed, case, expected, graph, None, opset)
    default = {pass_.name for pass_ in wb.passes.default}
    others = [p.name for p in wb.passes if p.kind == "exact" and p.name not in default]
    alone = choose.sample(sorted(fired & default), min(1, len(fired & default)))
    for passes in ([choose.choice(sorted(default)), *alone], choose.sample(others, len(others))):
        fired |= _check(seed, case, expected, graph, passes, None)
    wb.explain(graph, choose.choice(sorted(default)))
    return Outcome(fired, bool(apart), _verdict(seed, graph, opset) if check else None)


def _that_run(case):
    """Of each pair of feeds that set axes apart, those before the first that fails."""
    session = _session(case.model) if case.apart else None
    for pair in case.apart:
        with suppress(Exception):
            for feed in pair:
                session.run(None, feed)
                yield feed


def _verdict(seed, graph, opset):
    """The passes have been found right by now, so a "differs" counts as a false alarm."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return wb.optimize(graph, opset=opset).verdict
    except Exception as error:
        raise Wrong(f"seed {seed}, the check, opset={opset}: {error!r}") from error


def _check(seed, case, expected, graph, passes, opset):
    fired = set()
    try:
        history = wb.optimize(graph, passes, check=False, opset=opset)
        fired = {step.name for step in history.steps}
        if fired:
            model = history.graph.to_onnx()
            assert_valid(model)
            assert _interface(model) == _interface(case.model), "the inputs or outputs changed"
            _compare(case, _run(model, case.feeds), expected)
        if fired and passes is None:
            assert _domains(model) <= _domains(case.model) | {""}, "it added a custom op"
            assert model.ByteSize() < 1.5 * case.model.ByteSize() + 1500, "the file grew"
    except Exception as error:
        where = "the default pipeline" if passes is None else passes
        raise Wrong(f"seed {seed}, {where}, opset={opset}, {sorted(fired)}: {error}") from error
    return fired


def _interface(model):
    values = (*model.graph.input, *model.graph.output)
    return [(value.name, value.type.tensor_type.elem_type) for value in values]


def _domains(model):
    return {node.domain for node in _nodes(model.graph)}


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g) if attribute.HasField("g") else ()


def _session(model):
    return ort.InferenceSession(model.SerializeToString(), _AS_WRITTEN)


def _run(model, feeds):
    session = _session(model)
    return [result for feed in feeds for result in session.run(None, feed)]


def _compare(case, actual, expected):
    """Results may differ by rounding, and by what rounding does to the original graph too."""
    coarsest = max(_TOLERANCE.get(x.dtype.name, 0) for x in (*case.feeds[0].values(), *expected))
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"result {index}'s type"
        tolerance = coarsest if wanted.dtype.kind == "f" else 0
        error = _distance(got, wanted)
        if error > tolerance and error >= 10 * _sensitivity(case, index, wanted):
            raise AssertionError(f"result {index} is off by {error:g}")


def _distance(got, wanted):
    """The largest difference, relative to the largest entry. A stray NaN is infinitely far."""
    if got.shape != wanted.shape:
        return np.inf
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
    gaps = np.nan_to_num(np.abs(got[differs] - wanted[differs]), nan=np.inf, posinf=np.inf)
    return gaps.max(initial=0) / np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-2)


def _sensitivity(case, index, wanted):
    """How far a result of the original moves when its floats move by a few last digits."""
    numbers = np.random.default_rng(0)

    def nudged(array):
        if array.dtype.kind != "f":
            return array
        steps = numbers.integers(-2, 3, array.shape) * np.finfo(array.dtype).eps
        is_plain = np.abs(array) < 1e4  # masks stay as they are, and so do whole numbers
        with np.errstate(all="ignore"):
            moved = np.where(is_plain & (array % 1 != 0), array * (1 + steps), array)
        return moved.astype(array.dtype)

    worst = 0
    for _ in range(8):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        constants = [n.attribute[0].t for n in _nodes(model.graph) if n.op_type == "Constant"]
        for weight in (*model.graph.initializer, *constants):
            weight.CopyFrom(
                numpy_helper.from_array(nudged(numpy_helper.to_array(weight)), weight.name)
            )
        feeds = [{name: nudged(x) for name, x in feed.items()} for feed in case.feeds]
        worst = max(worst, _distance(_run(model, feeds)[index], wanted))
    return worst
