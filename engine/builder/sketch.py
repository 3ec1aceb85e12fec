"""Nodes made beside a graph, to go into it as one change or to be thrown away."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import NodeProto

from ..attributes import encode_attribute
from ..datatypes import with_symbols
from ..editor import Change, Editor
from ..errors import WorkbenchError
from ..graph import Node, Value
from ..shapes.infer import infer
from .ops import OpMaker
from .wire import Wire


class Sketch(OpMaker):
    """Its ops take the editor's values, raw or wrapped by `wire`. New nodes go before `at`."""

    def __init__(self, editor: Editor, at: Node | None = None) -> None:
        self._editor = editor
        self._at = at
        self._header = editor.header
        self._nodes: list[Node] = []
        self._weights: list[Value] = []

    @property
    def opset(self) -> int:
        return self._header.opset

    def wire(self, value: Value) -> Wire:
        return Wire(self, value)

    def copy(self, node: Node, inputs: Sequence[Any] | None = None, **changes: Any) -> Any:
        """The same op, attributes and metadata on other inputs. A change to None removes one."""
        schema = self._header.schema(node.op_type, node.domain)
        given = node.inputs if inputs is None else inputs
        values, weights = (
            self._inputs(schema, given) if schema else (tuple(map(unwrap, given)), [])
        )
        proto = NodeProto()
        proto.CopyFrom(node._proto)
        kept = [a for a in node._proto.attribute if a.name not in changes]
        del proto.attribute[:]
        proto.attribute.extend(kept)
        for key, value in changes.items():
            if value is not None:
                kind = int(schema.attributes[key].type) if schema else None
                proto.attribute.append(encode_attribute(key, value, kind))
        found = infer(proto, values, node.bodies, self._header)
        if found.problem:
            raise WorkbenchError(f"{node.op_type}: {found.problem}")
        name = self._node_name(node.op_type)
        outputs = tuple(
            Value(self._value_name(name), with_symbols(t)) if old else old
            for old, t in zip(node.outputs, found.types, strict=True)
        )
        self._add([Node(name, values, outputs, proto, found.bodies)], weights)
        wires = tuple(map(self.wire, outputs))
        return wires[0] if len(wires) == 1 else wires

    def change(
        self, reason: str, replace: Mapping[Value, Wire | Value] | None = None, **more: Any
    ) -> Change:
        """The change that adds all that was made here. `more` is passed on to `Change`."""
        return Change(
            reason,
            at=self._at,
            add=self._nodes,
            add_weights=self._weights,
            replace={old: unwrap(new) for old, new in (replace or {}).items()},
            header=self._header,
            **more,
        )

    def _latest(self, value: Value) -> Value:
        return value

    def _value_name(self, wanted: str) -> str:
        return self._editor.value_names.fresh(wanted)

    def _node_name(self, wanted: str) -> str:
        # A new node joins the name scope of the one that it stands in for, and folds with it.
        scope, slash, _ = self._at.name.rpartition("/") if self._at else ("", "", "")
        return self._editor.node_names.fresh(f"{scope}{slash}{wanted}")

    def _add(self, nodes: Sequence[Node], weights: Sequence[Value]) -> None:
        self._nodes += nodes
        self._weights += weights


def unwrap(value: Wire | Value) -> Value:
    return value._value if isinstance(value, Wire) else value
