"""Another tool's optimiser as a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from onnx import ModelProto

from ..files.loading import load
from ..ir.graph import Graph, all_values
from ..ir.tensor import Tensor
from ..support.errors import WorkbenchError, printable, quote, raised
from .base import Pass


def external(fn: Callable[[ModelProto], Any], name: str | None = None) -> Pass:
    """Make a pass of any function from ModelProto to ModelProto. It is checked like our own.

    The function gets a copy of the model. It may also edit that in place and return None, or return
    a tuple that starts with the new model.

    >>> def careless(model):
    ...     model.graph.node[0].op_type = "Abs"
    ...     return model
    >>> b = wb.Builder()
    >>> history = wb.optimize(b.build(b.Relu(b.input("x", [8]))), [wb.external(careless)])
    >>> history.verdict.status, history.verdict.step.name
    ('differs', 'careless')
    """
    if not callable(fn):
        raise WorkbenchError(f"external takes a function of a ModelProto, not {quote(fn)}.")
    if not isinstance(name, str | None):
        raise WorkbenchError(f"The name of a pass is a string, not {quote(name)}.")
    title = name or str(getattr(getattr(fn, "func", fn), "__name__", "external")).strip("<>")

    def exchange(graph: Graph) -> Graph:
        result = _call(fn, title, graph.to_onnx())
        if result == graph.to_onnx():
            return graph
        try:
            return _sharing_weights(load(result), graph)
        except WorkbenchError as error:
            raise WorkbenchError(f"{printable(title)} gave a broken model. {error}") from error

    return Pass(title, "The whole model, as another tool rewrote it.", whole=exchange)


def _sharing_weights(new: Graph, old: Graph) -> Graph:
    """A history keeps every step's graph, each of which would hold a copy of all the weights."""
    known = {tensor.stored: tensor.stored for tensor in _held_in_memory(old)}
    for tensor in _held_in_memory(new):
        tensor.stored = known.get(tensor.stored, tensor.stored)
    return new


def _held_in_memory(graph: Graph) -> Iterator[Tensor]:
    tensors = (v.tensor or v.default for v in all_values(graph))
    return (tensor for tensor in tensors if tensor and isinstance(tensor.stored, bytes))


def _call(fn: Callable[[ModelProto], Any], title: str, model: ModelProto) -> ModelProto:
    try:
        result = fn(model)
    except Exception as error:
        raise WorkbenchError(f"{printable(title)} failed with {raised(error)}") from error
    if isinstance(result, tuple) and result:
        result = result[0]
    if not isinstance(result, ModelProto | None):
        raise WorkbenchError(
            f"{printable(title)} gave a {type(result).__name__}, not a ModelProto."
        )
    return model if result is None else result
