"""Copying the nodes of a body or a function, to use them somewhere else."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..ir.graph import Graph, Node, Value, new_id
from ..ir.header import Header


class Cloner:
    """Makes copies with ids and names of their own. `stands_for` says what they read instead."""

    def __init__(
        self,
        header: Header,
        fresh_name: Callable[[str], str],
        stands_for: Mapping[Value, Value] | None = None,
    ) -> None:
        self.header = header
        self.fresh_name = fresh_name  # for a value
        self.stands_for = dict(stands_for or {})

    def find(self, value: Value) -> Value:
        return self.stands_for.get(value, value)

    def graph(self, graph: Graph) -> Graph:
        inputs = tuple(map(self.value, graph.inputs))
        weights = tuple(map(self.value, graph.weights))
        nodes = tuple(self.node(node, node.name) for node in graph.nodes)
        outputs = tuple(map(self.find, graph.outputs))
        return Graph(graph.name, inputs, outputs, nodes, weights, self.header, graph.proto)

    def node(self, node: Node, name: str) -> Node:
        inputs = tuple(map(self.find, node.inputs))
        bodies = {key: self.graph(body) for key, body in node.bodies.items()} or node.bodies
        copy = replace(node, name=name, inputs=inputs, bodies=bodies, id=new_id())
        return self.with_outputs(copy)

    def with_outputs(self, copy: Node) -> Node:
        """Finish a copy, which so far has the original's outputs."""
        return replace(copy, outputs=tuple(map(self.value, copy.outputs)))

    def value(self, value: Value, **changes: Any) -> Value:
        if value:
            name = self.fresh_name(value.name)
            self.stands_for[value] = replace(value, name=name, id=new_id(), **changes)
        return self.find(value)
