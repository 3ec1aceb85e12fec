"""What a node is, apart from its names and its wiring: op, attributes and weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..ir.attribute_reader import attributes_of
from ..ir.graph import Graph, Node, Value, all_values, working_nodes
from ..ir.header import Header
from ..ir.tensor import Tensor, digest_of
from ..shapes.infer import function_body
from ..support.errors import WorkbenchError
from ..support.progress import checkpoint

_digests: WeakKeyDictionary[Tensor, Hashable] = WeakKeyDictionary()


class Fingerprints:
    """Numbers for the nodes of some graphs: two nodes get the same one if they do the same."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._nodes: dict[tuple[Node, Header], int] = {}
        self._functions: dict[Hashable, int] = {}
        self._graphs = tuple(graphs)
        self._unreadable: set[Hashable] | None = None

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def node(self, node: Node, header: Header) -> int:
        if (node, header) not in self._nodes:
            given = attributes_of(node, header).items()
            key = (
                node.op,
                tuple(sorted((name, frozen(value)) for name, value in given)),
                tuple(self.weight(value) for value in operands(node)),
                tuple(self._inventory(body, header) for _, body in sorted(node.bodies.items())),
                self.function(node, header),
            )
            self._nodes[node, header] = self.number(key)
        return self._nodes[node, header]

    def weight(self, value: Value) -> Hashable:
        """The content of a constant; None for any other value."""
        tensor = value.tensor
        return None if tensor is None else self.tensor(tensor)

    def tensor(self, tensor: Tensor) -> Hashable:
        kind = _kind(tensor)
        return kind if kind in self.unreadable() else (kind, _digest(tensor))

    def same_tensor(self, old: Tensor | None, new: Tensor | None) -> bool:
        if old is None or new is None or old is new:
            return old is new
        return self.tensor(old) == self.tensor(new)

    def unreadable(self) -> set[Hashable]:
        """The dtype and shape of each weight whose file is missing. Those are all we compare."""
        if self._unreadable is None:
            values = (v for g in self._graphs for v in all_values(g))
            tensors = filter(None, (value.tensor or value.default for value in values))
            self._unreadable = {_kind(t) for t in tensors if t.is_external and not _digest(t)}
        return self._unreadable

    @property
    def skipped_weights(self) -> bool:
        return bool(self._unreadable)

    def function(self, node: Node, header: Header) -> int | None:
        """What the local function that `node` calls computes; None if it calls none."""
        if node.function_key not in header.functions:
            return None
        given = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
        key = (header, node.function_key, given, tuple(map(bool, node.inputs)))
        if key not in self._functions:
            self._functions[key] = -1  # what a function that calls itself sees
            formal = tuple(
                Value(v.name, v.type._replace(data=None)) if v else v for v in node.inputs
            )
            body = function_body(Node("", formal, node.outputs, node.proto), header)
            assert body is not None
            self._functions[key] = self._formula(body, header, {})
        return self._functions[key]

    def _inventory(self, body: Graph, header: Header) -> Hashable:
        return tuple(sorted(self.node(node, header) for node in working_nodes(body)))

    def _formula(self, graph: Graph, header: Header, known: dict[Value, Hashable]) -> int:
        """A number for the expression that gives the outputs."""
        known.update({value: len(known) + i for i, value in enumerate(graph.inputs)})
        for node in working_nodes(graph):
            bodies = (self._formula(g, header, dict(known)) for _, g in sorted(node.bodies.items()))
            key = (self.node(node, header), tuple(map(known.get, operands(node))), tuple(bodies))
            known.update({v: (self.number(key), i) for i, v in enumerate(node.outputs) if v})
        return self.number(tuple(known.get(v, self.weight(v)) for v in graph.outputs))


def operands(node: Node) -> tuple[Value, ...]:
    """The inputs, less those left out at the end."""
    inputs = node.inputs
    while inputs and not inputs[-1]:
        inputs = inputs[:-1]
    return inputs


def frozen(attribute: Any) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return attribute.dtype.name, attribute.shape, digest_of(attribute)
    if isinstance(attribute, list):
        return tuple(map(frozen, attribute))
    return repr(attribute)  # NaN then equals itself


def _kind(tensor: Tensor) -> Hashable:
    return tensor.proto.data_type, tensor.shape


def _digest(tensor: Tensor) -> Hashable:
    """None if the entries cannot be read."""
    if tensor not in _digests:
        checkpoint()
        try:
            _digests[tensor] = digest_of(tensor.array(keep=False))
        except WorkbenchError:
            return None
    return _digests[tensor]
