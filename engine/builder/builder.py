"""The public builder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from .. import dims
from ..datatypes import Type, element_code, with_symbols
from ..display import Drawn
from ..editor import Change, Editor
from ..files.loading import Source, load
from ..graph import Graph, Node, Value
from ..header import Header
from ..history import Step, patch_step
from ..tensor import Tensor
from .ops import OpMaker
from .wire import Wire

# The newest opset with a margin under what onnxruntime loads.
DEFAULT_OPSET = 24


class Builder(OpMaker, Drawn):
    """Builds a graph call by call."""

    def __init__(
        self, source: Source | None = None, *, opset: int | None = None, strict: bool = True
    ) -> None:
        header = Header.new(opset or DEFAULT_OPSET, draft=not strict)
        start = Graph("graph", (), (), (), (), header) if source is None else load(source)
        self._editor = Editor(start)
        self._header = start._header
        self._scopes: list[str] = []
        self._steps: list[Step] = []

    def input(
        self, name: str = "input", shape: Any = None, dtype: Any = "float32", default: Any = None
    ) -> Wire:
        tensor = None if default is None else Tensor.from_array(np.asarray(default, dtype))
        shape = tensor.shape if shape is None and tensor else shape
        sizes = shape and [dims.named(s) if isinstance(s, str) else s for s in shape]
        type_ = Type(element_code(dtype), None if sizes is None else tuple(sizes))
        value = Value(self._value_name(name), with_symbols(type_), _default=tensor)
        self._commit(Change("input", inputs=(*self._editor.inputs, value)))
        return Wire(self, value)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    def build(self, *outputs: Wire) -> Graph:
        return replace(self._editor.graph(), outputs=tuple(wire._value for wire in outputs))

    def _graph(self) -> Graph:
        """What is built so far, with the outputs marked so far (perhaps none)."""
        return self._editor.graph()

    def _commit(self, change: Change) -> None:
        before = self._editor.moment
        patch = self._editor.change(change, sweep=False, same_values=False)
        self._steps.append(patch_step("build", change.reason, patch, before, self._editor.moment))

    def _latest(self, value: Value) -> Value:
        return self._editor.value(value.id) or value

    def _value_name(self, wanted: str) -> str:
        return self._editor.value_names.fresh(wanted)

    def _node_name(self, wanted: str) -> str:
        return self._editor.node_names.fresh("/".join([*self._scopes, wanted]))

    def _add(self, nodes: Sequence[Node], weights: Sequence[Value]) -> None:
        self._commit(Change(nodes[-1].label if nodes else "weight", add=nodes, add_weights=weights))
