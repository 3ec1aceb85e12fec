"""Giving a model's local functions other names, and dropping those that nothing calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace

from onnx import FunctionProto, NodeProto

from ..ir.graph import Graph, all_nodes
from ..ir.header import FunctionKey, function_key, nested_protos


def called_functions(graph: Graph) -> dict[FunctionKey, FunctionProto]:
    """Those that the graph or its training information calls, directly or not."""
    functions, called = graph.header.functions, set[FunctionKey]()
    waiting = [node.proto for node in all_nodes(graph)] if functions else []
    waiting += [node for inner in graph.header.training_graphs for node in inner.node]
    while waiting:
        for key in map(function_key, nested_protos([waiting.pop()])):
            if key in functions and key not in called:
                called.add(key)
                waiting += functions[key].node
    return {key: function for key, function in functions.items() if key in called}


def with_functions_renamed(graph: Graph, keys: Mapping[FunctionKey, FunctionKey]) -> Graph:
    if not keys:
        return graph
    functions = list(map(deepcopy, graph.header.functions.values()))
    for function in functions:
        _rename([function, *nested_protos(function.node)], keys)
    header = replace(graph.header, functions={function_key(f): f for f in functions})
    return replace(_with_calls_renamed(graph, keys), header=header)


def _with_calls_renamed(graph: Graph, keys: Mapping[FunctionKey, FunctionKey]) -> Graph:
    nodes = list(graph.nodes)
    for index, node in enumerate(nodes):
        if node.bodies or node.function_key in keys:
            _rename([proto := deepcopy(node.proto)], keys)
            bodies = {name: _with_calls_renamed(body, keys) for name, body in node.bodies.items()}
            nodes[index] = replace(node, proto=proto, bodies=bodies)
    return replace(graph, nodes=tuple(nodes))


def _rename(
    protos: Iterable[NodeProto | FunctionProto], keys: Mapping[FunctionKey, FunctionKey]
) -> None:
    for proto in protos:
        if (key := keys.get(function_key(proto))) is not None:
            setattr(proto, "op_type" if isinstance(proto, NodeProto) else "name", key[1])
            proto.ClearField("overload")
            if key[2]:
                proto.overload = key[2]
