"""Copying the nodes of a body or a function into the graph around it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..builder.change_builder import ChangeBuilder
from ..ir.graph import Graph, Node, Value
from ..ir.types import Type, with_symbols
from ..rewriting.base import Miss
from ..shapes.infer import infer
from .facts import is_opaque


class Splicer:
    """Makes copies with new names, ids and types. `stands_for` says what they read instead."""

    def __init__(self, b: ChangeBuilder, scope: str = "") -> None:
        self.b = b
        self.scope = scope  # goes before the names of the copies
        self.stands_for: dict[Value, Value] = {}

    def splice(self, body: Graph, inputs: Iterable[Value] = ()) -> list[Value]:
        """Add the body's nodes, reading `inputs`, and give its results.

        Its constants are added once, however often it is spliced.
        """
        self.stands_for.update(zip(body.inputs, inputs, strict=False))
        self.add(body.nodes, body.weights)
        return [self.find(value) for value in body.outputs]

    def add(self, nodes: Iterable[Node], weights: Iterable[Value]) -> None:
        self.b.add([], [self._value(w, w.type) for w in weights if w not in self.stands_for])
        for node in nodes:
            if node.op != "Constant" or node.output not in self.stands_for:
                copy = self._node(node, self.b.editor.node_names.fresh(self._name(node)))
                if copy.problem:
                    raise Miss(f"inside it, {node.label} does not fit: {copy.problem}")
                self.b.add([copy], [])

    def find(self, value: Value) -> Value:
        return self.stands_for.get(value, value)

    def _name(self, node: Node) -> str:
        return f"{self.scope}{node.name or node.op_type}"

    def _value(self, value: Value, type_: Type) -> Value:
        if value:
            name = self.b.value_name(f"{self.scope}{value.name}")
            self.stands_for[value] = Value(name, with_symbols(type_), value.tensor)
        return self.find(value)

    def _node(self, node: Node, name: str) -> Node:
        header, inputs = self.b.header, tuple(map(self.find, node.inputs))
        if node.op == "Constant" and node.output.is_constant:
            return Node(name, (), (self._value(node.output, node.output.type),), node.proto)
        bodies = {key: self._body(body) for key, body in node.bodies.items()}
        declared = [value.info for value in node.outputs]
        found = infer(node.proto, inputs, bodies or node.bodies, header, declared)
        outputs = tuple(map(self._value, node.outputs, found.types))
        if is_opaque(node, header):  # the file alone can say what it gives
            outputs = tuple(map(self._declared, node.outputs))
        return Node(name, inputs, outputs, node.proto, found.bodies, node.source, found.problem)

    def _declared(self, value: Value) -> Value:
        if value:
            self.stands_for[value] = replace(self.find(value), info=value.info)
        return self.find(value)

    def _body(self, body: Graph) -> Graph:
        inputs = tuple(self._value(value, value.type) for value in body.inputs)
        weights = tuple(self._value(value, value.type) for value in body.weights)
        nodes = tuple(self._node(node, node.name) for node in body.nodes)
        outputs = tuple(map(self.find, body.outputs))
        return Graph(body.name, inputs, outputs, nodes, weights, self.b.header)
