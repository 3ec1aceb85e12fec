"""Another tool's optimiser as a pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx import ModelProto

from ..errors import WorkbenchError, printable, quote
from ..files.loading import load
from ..graph import Graph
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
            return load(result)
        except WorkbenchError as error:
            raise WorkbenchError(f"{printable(title)} gave a broken model. {error}") from error

    return Pass(title, "The whole model, as another tool rewrote it.", _whole=exchange)


def _call(fn: Callable[[ModelProto], Any], title: str, model: ModelProto) -> ModelProto:
    try:
        result = fn(model)
    except Exception as error:
        cause = f"{type(error).__name__}: {printable(str(error), 600)}"
        raise WorkbenchError(f"{printable(title)} failed with {cause}") from error
    if isinstance(result, tuple) and result:
        result = result[0]
    if not isinstance(result, ModelProto | None):
        raise WorkbenchError(
            f"{printable(title)} gave a {type(result).__name__}, not a ModelProto."
        )
    return model if result is None else result
