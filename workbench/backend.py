"""ONNX's standard backend interface, over the numpy executor.

>>> import onnx
>>> model = onnx.parser.parse_model('''
...     <ir_version: 10, opset_import: ["": 18]>
...     g (float[2] x) => (float[2] y) { y = Relu(x) }''')
>>> wb.backend.prepare(model).run([np.array([-1, 2], np.float32)])[0]
array([0., 2.], dtype=float32)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from .engine.builder.literals import as_array
from .engine.executor.running import compute
from .engine.files.loading import Source, load
from .engine.ir.graph import Graph
from .engine.ir.schemas import ML_DOMAIN, NEWEST_OPSET
from .engine.ir.types import element_code
from .engine.passes.softmax import fuse_softmax
from .engine.rewriting.driver import Driver
from .engine.support.errors import WorkbenchError, plural, quote

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def __dir__() -> list[str]:
    return __all__


class _Prepared(base.BackendRep):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outputs = base.namedtupledict("Outputs", [value.name for value in graph.outputs])

    def run(self, inputs: Any, *, seed: int | None = None, **_: Any) -> tuple[Any, ...]:
        """The outputs in order, for a list of inputs in order or a dict of them by name."""
        feeds = inputs if isinstance(inputs, Mapping) else self._by_input(inputs)
        return self._outputs(*compute(self._graph, feeds, self._graph.outputs, seed=seed))

    def _by_input(self, inputs: Any) -> dict[Any, Any]:
        given = _listed(inputs)
        taken = self._graph.inputs
        if len(given) > len(taken):
            raise WorkbenchError(
                f"The graph takes {plural(len(taken), 'input')}, not {len(given)}."
            )
        required = tuple(value for value in taken if value.default is None)
        return dict(zip(required if len(given) <= len(required) else taken, given, strict=False))


def _listed(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, list | tuple) else [inputs]


def supports_device(device: str) -> bool:
    """True for the CPU alone."""
    return str(device).split(":")[0] == "CPU"


def is_compatible(model: Source, device: str = "CPU", **_: Any) -> bool:
    """Whether the model is valid and the device is ours."""
    return supports_device(device) and not load(model).problems


def prepare(model: Source, device: str = "CPU", **_: Any) -> _Prepared:
    """Load a model to run it many times: `prepare(model).run([x])`.

    A Softmax or LogSoftmax that the model spells out runs as one op. Node by node, as `Graph.run`
    does it, a log-probability near 0 is lost when the sum is rounded.
    """
    if not supports_device(device):
        raise WorkbenchError(f"The executor runs on 'CPU', not on {quote(device)}.")
    driver = Driver(load(model))
    driver.run(fuse_softmax)
    return _Prepared(driver.graph)


def run_model(model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Load a model and run it once."""
    return prepare(model, device).run(inputs, **options)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node on arrays, at the newest opset unless `opset_version` gives another."""
    if not isinstance(node, onnx.NodeProto):
        raise WorkbenchError(f"run_node takes an onnx.NodeProto, not {quote(node)}.")
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping):
        inputs = _listed(inputs)
        if len(inputs) != len(names):
            raise WorkbenchError(
                f"The node takes {plural(len(names), 'input')}, not {len(inputs)}."
            )
        inputs = dict(zip(names, inputs, strict=True))
    feeds = {name: as_array(feed) for name, feed in inputs.items()}
    typed = [
        onnx.helper.make_tensor_value_info(name, element_code(feed.dtype), feed.shape)
        for name, feed in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    newest = onnx.defs.onnx_ml_opset_version() if node.domain == ML_DOMAIN else 1
    opsets = {node.domain: newest, "": NEWEST_OPSET}
    opsets[node.domain] = opset_version or opsets[node.domain]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "node", typed, outputs),
        opset_imports=[onnx.helper.make_opsetid(*item) for item in opsets.items()],
    )
    return run_model(model, feeds, device, **options)
