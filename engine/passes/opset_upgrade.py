"""Raising a graph's opset.

Most ops only gain dtypes from one opset to the next, and stay as they are. For the others, an
adapter rewrites the node's proto. Working node by node keeps weights, functions, names and
metadata, which onnx.version_converter copies or drops.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnx import GraphProto, NodeProto

from ..ir.graph import Graph, Node, Value, all_nodes, all_values, rewired
from ..ir.header import Header
from ..ir.schemas import is_runtime_op
from ..shapes.infer import read_graph, retype_graph, retyped
from ..support.errors import WorkbenchError
from ..support.names import Names
from .function_upgrade import FunctionUpgrade
from .opset_adapters import adapt


def upgraded(graph: Graph, opset: int) -> Graph:
    old = graph.header
    if old.opset == opset:
        return graph
    functions = FunctionUpgrade(old, opset)
    calls = {node: functions.retargeted(node.proto, node.inputs) for node in all_nodes(graph)}
    header = replace(
        old,
        opsets={**old.opsets, "": opset},
        ir_version=max(old.ir_version, Header.new(opset).ir_version),
        proto=functions.with_training_graphs(),
        functions=functions.finish(),
    )
    names = Names(value.name for value in all_values(graph))
    return _Upgrade(old, header, names, calls).graph(graph)


class _Upgrade:
    def __init__(
        self, old: Header, header: Header, names: Names, calls: Mapping[Node, NodeProto]
    ) -> None:
        self.old = old
        self.header = header
        self.names = names
        self.calls = calls

    def graph(self, graph: Graph) -> Graph:
        nodes = tuple(new for node in graph.nodes for new in self._nodes(node))
        graph = replace(graph, nodes=nodes, header=self.header)
        # One of onnxruntime's ops that is now ONNX's has output types that can be worked out.
        adopted = (n for n in nodes if self._is_adopted(n))
        untyped = {value: value for node in adopted for value in node.reads}
        return retype_graph(graph, untyped, self.header, same_values=True) if untyped else graph

    def _nodes(self, node: Node) -> Iterable[Node]:
        if (call := self.calls[node]) is not node.proto:
            node = replace(node, proto=call)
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
        if is_runtime_op(node.op, self.old.opset):
            return not is_runtime_op(node.op, self.header.opset)
        return old is not None and (new is None or new.since_version != old.since_version)

    def _is_adopted(self, node: Node) -> bool:
        return is_runtime_op(node.op, self.old.opset) and self._was_redefined(node)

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
            replace(rewired(new, same), built_at=node.built_at, id=node.id if is_it else new.id)
            for new, is_it in zip(nodes, (proto is adapted for proto in protos), strict=True)
        ]


def _label(index: int, value: Value) -> str:
    """Inputs go by position, since two in a draft may share a name."""
    return f"<input {index}>" if value else ""
