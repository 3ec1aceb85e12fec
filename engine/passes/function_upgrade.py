"""Raising the opset of what stays a proto: local functions and training information.

What a call leaves out is left out inside the function too. An attribute that became an input cannot
pass that on, so a function is upgraded once for each set of such things that its calls leave out.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from onnx import FunctionProto, ModelProto, NodeProto

from ..ir.header import FunctionKey, Header, function_key, nested_protos
from ..ir.schemas import plain_domain
from ..support.names import Names
from .opset_adapters import adapt, has_adapter

# The names of a function's attributes, and of its inputs, that a call does not give.
LeftOut = tuple[frozenset[str], frozenset[str]]
_NOTHING: LeftOut = frozenset(), frozenset()


class FunctionUpgrade:
    def __init__(self, old: Header, opset: int) -> None:
        self.old = old
        self.opset = opset
        self.names = Names(name for _, name, _ in old.functions)
        self.variants: dict[FunctionKey, dict[LeftOut, FunctionProto]] = {
            key: {} for key in old.functions
        }

    def retargeted(self, call: NodeProto, inputs: Iterable[object]) -> NodeProto:
        """`call`, or a copy that names the variant that it needs. A left-out input is falsy."""
        function = self.old.functions.get(function_key(call))
        if function is None:
            return call
        name = self._variant(function, self._left_out(function, call, inputs)).name
        if name != call.op_type:
            call = copy.deepcopy(call)
            call.op_type = name
        return call

    def with_training_graphs(self) -> ModelProto | None:
        """The header's proto, with its training information at the new opset."""
        if not self.old.training_graphs:
            return self.old.proto
        model = copy.deepcopy(self.old.proto)
        assert model is not None
        for info in model.training_info:
            for graph in (info.initialization, info.algorithm):
                if graph.node:
                    self._adapt(graph.node, self.old.opset, _names_in(graph.node))
        return model

    def finish(self) -> dict[FunctionKey, FunctionProto]:
        """The variants, and the functions that nothing calls."""
        for key, function in self.old.functions.items():
            if not self.variants[key]:
                self._variant(function, _NOTHING)
        return {function_key(f): f for made in self.variants.values() for f in made.values()}

    def _left_out(
        self, function: FunctionProto, call: NodeProto, inputs: Iterable[object]
    ) -> LeftOut:
        """Only what reaches an adapter or another function counts."""
        old = _opset_of(function, self.old)
        nodes = [
            node
            for node in nested_protos(function.node)
            if has_adapter(node.op_type, old, self.opset)
            or function_key(node) in self.old.functions
        ]
        referred = frozenset(a.ref_attr_name for node in nodes for a in node.attribute) - {""}
        given = {attribute.name for attribute in (*call.attribute, *function.attribute_proto)}
        fed = {name for name, value in zip(function.input, inputs, strict=False) if value}
        read = frozenset(name for node in nodes for name in node.input)
        return referred - given, read.intersection(function.input) - fed

    def _variant(self, function: FunctionProto, left_out: LeftOut) -> FunctionProto:
        made = self.variants[function_key(function)]
        if left_out not in made:
            new = copy.deepcopy(function)
            new.name = self.names.fresh(new.name) if made else new.name
            made[left_out] = new
            _leave_out(new.node, *left_out)
            self._adapt(new.node, _opset_of(function, self.old), _names_in(new.node, new.input))
            for entry in new.opset_import:
                if not plain_domain(entry.domain):
                    entry.version = max(entry.version, self.opset)
        return made[left_out]

    def _adapt(self, nodes: Any, old: int, names: Names) -> None:
        adapted: list[NodeProto] = []
        for node in nodes:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._adapt(attribute.g.node, old, names)
            protos = None if plain_domain(node.domain) else adapt(node, old, self.opset, names, [])
            adapted += protos or [self.retargeted(node, node.input)]
        del nodes[:]
        nodes.extend(adapted)


def _opset_of(function: FunctionProto, header: Header) -> int:
    versions = (e.version for e in function.opset_import if not plain_domain(e.domain))
    return next(versions, header.opset)


def _names_in(nodes: Iterable[NodeProto], more: Iterable[str] = ()) -> Names:
    used = (name for node in nested_protos(nodes) for name in (*node.input, *node.output))
    return Names([*more, *used])


def _leave_out(
    nodes: Iterable[NodeProto], attributes: frozenset[str], inputs: frozenset[str]
) -> None:
    for node in nested_protos(nodes):
        node.input[:] = ["" if name in inputs else name for name in node.input]
        for index in reversed(range(len(node.attribute))):
            if node.attribute[index].ref_attr_name in attributes:
                del node.attribute[index]
