"""Copying the nodes of a body or a function into the graph around it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..builder.change_builder import ChangeBuilder
from ..editing.cloning import Cloner
from ..ir.graph import Graph, Node, Value, is_constant
from ..ir.traits import is_opaque
from ..ir.types import with_symbols
from ..rewriting.base import Miss
from ..shapes.infer import infer


class Inliner(Cloner):
    """Adds copies to a change, each typed anew from what it now reads."""

    def __init__(self, b: ChangeBuilder, scope: str = "") -> None:
        super().__init__(b.header, lambda name: b.value_name(scope + name))
        self.b = b
        self.scope = scope  # goes before the names of the copies

    def inline(self, body: Graph, inputs: Iterable[Value] = ()) -> list[Value]:
        """Add the body's nodes, reading `inputs`, and give its results.

        Its constants are added once, however often it is inlined.
        """
        self.stands_for.update(zip(body.inputs, inputs, strict=False))
        self.add(body.nodes, body.weights)
        return [self.find(value) for value in body.outputs]

    def add(self, nodes: Iterable[Node], weights: Iterable[Value]) -> None:
        self.header = self.b.header
        self.b.add([], [self.value(weight) for weight in weights if weight not in self.stands_for])
        for node in nodes:
            if node.op != "Constant" or node.output not in self.stands_for:
                name = self.b.editor.node_names.fresh(self.scope + (node.name or node.op_type))
                copy = self.node(node, name)
                if copy.problem:
                    raise Miss(f"inside it, {node.label} does not fit: {copy.problem}")
                self.b.add([copy], [])

    def with_outputs(self, copy: Node) -> Node:
        if is_constant(copy):
            return super().with_outputs(copy)
        declared = [value.info for value in copy.outputs]
        types, bodies, problem = infer(copy.proto, copy.inputs, copy.bodies, self.header, declared)
        keeps_info = is_opaque(copy, self.header)  # the file alone can say what it gives
        outputs = tuple(
            self.value(value, type=with_symbols(type_), info=value.info if keeps_info else None)
            for value, type_ in zip(copy.outputs, types, strict=True)
        )
        return replace(copy, outputs=outputs, bodies=bodies, problem=problem)

    # What the file declared held where the original stood.

    def value(self, value: Value, **changes: Any) -> Value:
        return super().value(value, **{"info": None, **changes})

    def graph(self, graph: Graph) -> Graph:
        return super().graph(replace(graph, proto=None))
