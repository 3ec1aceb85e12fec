"""What the builder's tests share."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import assert_valid, run_in_onnxruntime
from workbench.engine.builder.builder import journal_of


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def fed(b, **arrays):
    """An input for each array."""
    inputs = [b.input(name, array.shape, array.dtype) for name, array in arrays.items()]
    return inputs[0] if len(inputs) == 1 else inputs


def assert_computes(b, outputs, feeds, expected, tolerance=1e-4):
    """The graph is valid, and its types and both runtimes agree with the expected arrays."""
    if not isinstance(outputs, tuple | list):
        outputs, expected = [outputs], [expected]
    graph = b.build(*outputs)
    if all(value.rank is not None for value in (*graph.inputs, *graph.outputs)):
        assert_valid(graph)
    for results in (run_in_onnxruntime(graph, feeds), graph.run(feeds)):
        for wire, wanted in zip(outputs, expected, strict=True):
            got = results[wire.name]
            assert (got.shape, got.dtype) == (np.shape(wanted), wire.dtype)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
            if wire.shape is not None:
                pairs = zip(wire.shape, got.shape, strict=True)
                assert all(said == size for said, size in pairs if isinstance(said, int))


def snapshot(b):
    journal = journal_of(b)
    graph = journal.graph()
    return graph.inputs, graph.weights, graph.nodes, graph.outputs, graph.header, len(journal.steps)


def assert_refused(b, call, *words):
    """`call` raises an error that holds these words, and leaves the builder as it was."""
    before = snapshot(b)
    with pytest.raises(wb.WorkbenchError) as caught:
        call()
    assert [word for word in words if word not in str(caught.value)] == [], caught.value
    assert snapshot(b) == before


def rebuilt(graph, weights=None):
    names = {}
    exec(graph.to_code(weights), names)
    return names["g"]
