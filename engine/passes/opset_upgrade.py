"""Raising a graph's opset.

Most ops only gain dtypes from one opset to the next, and stay as they are. For the others, an
adapter rewrites the node's proto. Working node by node keeps weights, functions, names and
metadata, which onnx.version_converter copies or drops.
"""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, GraphProto, NodeProto

from ..ir.graph import Graph, Node, Value, all_values, rewired
from ..ir.header import Header, nested_protos
from ..ir.schemas import NEWEST_OPSET, plain_domain
from ..rewriting.base import Pass
from ..shapes.infer import read_graph, retyped
from ..support.errors import WorkbenchError, quote
from ..support.names import Names
from .opset_adapters import adapt


def upgrade_pass(graph: Graph, opset: int) -> Pass:
    if isinstance(opset, bool) or not isinstance(opset, numbers.Integral):
        raise WorkbenchError(f"opset is a whole number, not {quote(opset)}.")
    if not graph.opset <= opset <= NEWEST_OPSET:
        raise WorkbenchError(
            f"opset={opset} is not an upgrade that can be made: the graph is at opset "
            f"{graph.opset}, and the installed onnx package knows opsets up to {NEWEST_OPSET}."
        )
    summary = f"The graph moves from opset {graph.opset} to {opset}."
    return Pass("upgrade_opset", summary, whole=lambda old: upgraded(old, int(opset)))


def upgraded(graph: Graph, opset: int) -> Graph:
    old = graph.header
    if old.opset == opset:
        return graph
    header = replace(
        old,
        opsets={**old.opsets, "": opset},
        ir_version=max(old.ir_version, Header.new(opset).ir_version),
        functions={key: _function(function, opset) for key, function in old.functions.items()},
    )
    names = Names(value.name for value in all_values(graph))
    return _Upgrade(old, header, names).graph(graph)


class _Upgrade:
    def __init__(self, old: Header, header: Header, names: Names) -> None:
        self.old = old
        self.header = header
        self.names = names

    def graph(self, graph: Graph) -> Graph:
        nodes = tuple(new for node in graph.nodes for new in self._nodes(node))
        return replace(graph, nodes=nodes, header=self.header)

    def _nodes(self, node: Node) -> Iterable[Node]:
        if node.bodies:
            node = replace(node, bodies={key: self.graph(g) for key, g in node.bodies.items()})
        if node.domain or node.op == "Constant" or not self._was_redefined(node):
            return [node]
        given = {_label(i, v): v for i, v in enumerate(node.inputs)}
        proto = copy.deepcopy(node.proto)
        proto.name = node.name
        proto.input[:] = [_label(i, v) for i, v in enumerate(node.inputs)]
        proto.output[:] = [value.name for value in node.outputs]
        protos = adapt(proto, self.old.opset, self.header.opset, self.names, node.inputs)
        made = [node] if protos is None else self._read(protos, proto, node, given)
        for new in made:
            if not node.problem and (problem := new.problem or self._misfit(new)):
                raise WorkbenchError(f"{node.label} has no form in the new opset: {problem}")
        return made

    def _was_redefined(self, node: Node) -> bool:
        old, new = self.old.schema(node.op_type), self.header.schema(node.op_type)
        return old is not None and (new is None or new.since_version != old.since_version)

    def _misfit(self, node: Node) -> str | None:
        return None if node.bodies else retyped(node, self.header, same_values=True).problem

    def _read(
        self, protos: list[NodeProto], adapted: NodeProto, node: Node, given: dict[str, Value]
    ) -> list[Node]:
        """Records for `protos`. They take over the node's id and output values."""
        nodes = read_graph(GraphProto(node=protos), self.header, outer=given).nodes
        results = {value.name: value for value in node.outputs if value}
        same = {v: results[v.name] for new in nodes for v in new.outputs if v.name in results}
        return [
            replace(rewired(new, same), source=node.source, id=node.id if is_it else new.id)
            for new, is_it in zip(nodes, (proto is adapted for proto in protos), strict=True)
        ]


def _label(index: int, value: Value) -> str:
    """Inputs go by position, since two in a draft may share a name."""
    return f"<input {index}>" if value else ""


def _function(function: FunctionProto, opset: int) -> FunctionProto:
    new = copy.deepcopy(function)
    for entry in new.opset_import:
        if not plain_domain(entry.domain) and entry.version < opset:
            used = (name for n in nested_protos(function.node) for name in (*n.input, *n.output))
            names = Names([*function.input, *used])
            _adapt_in_place(new.node, entry.version, opset, names)
            entry.version = opset
    return new


def _adapt_in_place(nodes: Any, old: int, new: int, names: Names) -> None:
    adapted: list[NodeProto] = []
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _adapt_in_place(attribute.g.node, old, new, names)
        protos = None if plain_domain(node.domain) else adapt(node, old, new, names, [])
        adapted += protos or [node]
    del nodes[:]
    nodes.extend(adapted)
