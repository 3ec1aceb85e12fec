import functools

import numpy as np
import pytest

import workbench as wb
from tests.engine.builder.random_graphs import RandomGraph
from tests.engine.builder.support import rebuilt
from tests.judge import assert_same_outputs, assert_valid, run_in_onnxruntime
from tests.versions import require
from workbench.engine.ir import dims

SEEDS = range(20)
FORMATS = [".onnx", ".json", ".textproto", ".onnxtxt"]

random_graph = functools.cache(RandomGraph)


@pytest.mark.parametrize("seed", SEEDS)
def test_inferred_shapes_are_the_executed_ones(seed):
    made = random_graph(seed)
    assert_valid(made.graph)
    results = run_in_onnxruntime(made.graph, made.feeds)
    assert_same_outputs(made.graph.run(made.feeds), results, rtol=1e-3, atol=1e-3)
    known = dict(made.sizes)
    for value in made.graph.outputs:
        assert results[value.name].dtype == value.dtype
        for dim, size in zip(value.dims, results[value.name].shape, strict=True):
            said = dims.evaluate(dim, known)
            # A size with no name must at least be the same wherever its symbol stands.
            assert size == (known.setdefault(dim, size) if said is None else said), value


@pytest.mark.parametrize("seed", SEEDS)
def test_save_then_load_is_equal(seed, tmp_path):
    graph, path = random_graph(seed).graph, tmp_path / f"graph{FORMATS[seed % 4]}"
    if path.suffix == ".onnxtxt":
        require(onnx="1.22")  # for quoted sizes
    graph.save(path)
    loaded = wb.load(path)
    assert [value.shape for value in loaded.outputs] == [value.shape for value in graph.outputs]
    assert [(n.name, n.op, n.annotations) for n in loaded.nodes] == [
        (n.name, n.op, n.annotations) for n in graph.nodes
    ]
    if path.suffix != ".onnxtxt":  # its syntax does not say how a tensor's entries were stored
        assert loaded.to_onnx() == graph.to_onnx()
    feeds = random_graph(seed).feeds
    for name, array in graph.run(feeds).items():
        np.testing.assert_array_equal(loaded.run(feeds, [name])[name], array)


@pytest.mark.parametrize("seed", SEEDS)
def test_running_the_code_rebuilds_the_graph(seed):
    graph = random_graph(seed).graph
    assert rebuilt(graph).to_onnx() == graph.to_onnx()
