"""A fusion's cases as one line each: a function of a builder and its inputs, and their shapes."""

import numpy as np

import workbench as wb
from tests.engine.passes.sketches import assert_equivalent, reasons
from tests.judge import assert_valid


def w(*shape, dtype="float32"):
    """Weights between 0.5 and 1.5, the same in every run."""
    return np.asarray(np.random.default_rng(sum(shape)).uniform(0.5, 1.5, shape), dtype)


def graph_of(make, *shapes, opset=24, dtype="float32"):
    b = wb.Builder(opset=opset)
    made = make(b, *(b.input(f"x{i}", shape, dtype=dtype) for i, shape in enumerate(shapes)))
    return b.build(*made) if isinstance(made, tuple) else b.build(made)


def fused(pass_, ops, make, *shapes, sizes=(0, 1, 3), then=(), **options):
    """The pass gives these ops, the same shapes, and the same numbers in onnxruntime."""
    graph = graph_of(make, *shapes, **options)
    result = wb.optimize(graph, [pass_, *then], check=False).graph
    assert result.ops == ops.split()
    assert [y.shape for y in result.outputs] == [y.shape for y in graph.outputs]
    assert_valid(result)
    assert_equivalent(result, graph, sizes)
    return result


def refused(pass_, reason, make, *shapes, **options):
    """The pass changes nothing, and `explain` says why."""
    graph = graph_of(make, *shapes, **options)
    assert not wb.optimize(graph, [pass_], check=False).steps
    assert reason in reasons(graph, pass_)
