"""Every ONNX op as a method: what `Builder` and a rule's `Sketch` have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto
from onnx.defs import OpSchema

from ..attributes import encode_attribute
from ..datatypes import DTYPES, element_code, with_symbols
from ..errors import WorkbenchError, quote, suggest
from ..graph import ABSENT, NO_BODIES, Node, Value, constant
from ..header import Header
from ..schemas import first_opsets
from ..shapes.infer import infer, no_such_op
from ..shapes.standard import allowed_elements
from .wire import Wire


class NeedsLaterOpset(WorkbenchError):
    """The op exists, but not at this graph's opset. In a rule that is a near miss."""


class OpMaker(ABC):
    _header: Header

    @abstractmethod
    def _latest(self, value: Value) -> Value:
        """The record that `value` has now."""

    @abstractmethod
    def _value_name(self, wanted: str) -> str: ...

    @abstractmethod
    def _node_name(self, wanted: str) -> str: ...

    @abstractmethod
    def _add(self, nodes: Sequence[Node], weights: Sequence[Value]) -> None: ...

    def weight(self, array: Any, name: str | None = None) -> Wire:
        value = constant(self._value_name(name or "init_input"), np.asarray(array))
        self._add([], [value])
        return Wire(self, value)

    def __getattr__(self, op_type: str) -> Callable[..., Wire]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return partial(self._call_with_keywords, op_type)

    def _call_with_keywords(self, op_type: str, /, *inputs: Any, **keywords: Any) -> Any:
        return self._call(op_type, inputs, keywords)

    def _call(self, op_type: str, given: Sequence[Any], keywords: dict[str, Any]) -> Any:
        schema = self._header.schema(op_type)
        if schema is None:
            kind = NeedsLaterOpset if op_type in first_opsets() else WorkbenchError
            raise kind(no_such_op(op_type, self._header.opset))
        name = keywords.pop("name", None)
        count = keywords.pop("outputs", None) or max(schema.min_output, 1)
        given = _with_keyword_inputs(schema, given, keywords)
        inputs, weights = self._inputs(schema, given)
        proto = NodeProto(op_type=op_type, output=["output"] * count)
        for key, value in keywords.items():
            if key not in schema.attributes:
                hint = suggest(key, schema.attributes)
                raise WorkbenchError(f"{op_type} has no attribute {quote(key)}.{hint}")
            if value is not None:
                value = element_code(value) if key in ("to", "dtype") else value
                proto.attribute.append(
                    encode_attribute(key, value, int(schema.attributes[key].type))
                )
        found = infer(proto, inputs, NO_BODIES, self._header)
        if found.problem:
            raise WorkbenchError(f"{op_type}({', '.join(map(repr, inputs))}): {found.problem}")
        name = self._node_name(name or op_type)
        outputs = tuple(Value(self._value_name(name), with_symbols(t)) for t in found.types)
        self._add([Node(name, inputs, outputs, proto)], weights)
        wires = tuple(Wire(self, value) for value in outputs)
        return wires[0] if len(wires) == 1 else wires

    def _inputs(
        self, schema: OpSchema, given: Sequence[Any]
    ) -> tuple[tuple[Value, ...], list[Value]]:
        """Values for what the caller gave: numbers, lists and arrays become new weights."""
        formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(given))]
        given = [item._value if isinstance(item, Wire) else item for item in given]
        pairs = list(zip(formals, given, strict=True))
        bound = {f.type_str: v.dtype for f, v in pairs if isinstance(v, Value) and v}
        inputs, weights = [], []
        for formal, item in pairs:
            if item is not None and not isinstance(item, Value):
                array, allowed = np.asarray(item), allowed_elements(formal)
                dtype = bound.get(formal.type_str)
                if dtype is None and not isinstance(item, np.ndarray) and array.dtype.kind == "f":
                    dtype = np.dtype(np.float32)
                if len(allowed) == 1:
                    dtype = DTYPES[allowed[0]]
                item = constant(self._value_name("const"), np.asarray(array, dtype))
                weights.append(item)
            inputs.append(item or ABSENT)
        while inputs and not inputs[-1]:
            inputs.pop()
        return tuple(inputs), weights


def _with_keyword_inputs(
    schema: OpSchema, given: Sequence[Any], keywords: dict[str, Any]
) -> list[Any]:
    """Inputs may be given by name, so `axes=[0]` works whether the opset has it as one or not."""
    inputs = list(given)
    for index, formal in enumerate(schema.inputs):
        if formal.name in keywords and index >= len(given):
            inputs += [None] * (index - len(inputs))
            inputs.append(keywords.pop(formal.name))
    return inputs
