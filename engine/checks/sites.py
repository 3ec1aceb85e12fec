"""A rewrite's site: its few nodes, before and after, cut out as two graphs that can be fed."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import helper

from ..ir import dims, traits
from ..ir.graph import Graph, Node, Value, all_nodes, constant
from ..ir.header import Header
from ..ir.types import Type
from ..shapes.infer import retype_graph
from ..support.names import Names
from .regions import free_values
from .rewrites import Port, Rewrite

_MOST_NODES = 96  # on either side
_MOST_AROUND = 24  # of the context, before a site and after it
_TIE_DEPTH = 8
_SMALL_CONSTANT = 256  # entries
_SHORT_AXIS = 16

_IDENTITY = helper.make_node("Identity", ["x"], ["y"])
# What comes out of these is taken to be anything within its range.
_LAYERS = (
    traits.CONV_OPS | traits.MATMUL_OPS | traits.RECURRENT_OPS | {"Attention", "ConvTranspose"}
) | {"Einsum", "Gemm"}
_ENTRYWISE = traits.UNARY_OPS | traits.BROADCASTING_OPS | {"CastLike", "PRelu"}

Typer: TypeAlias = Callable[[Value], Type]  # gives a value plain numbers for its sizes


class _Side(NamedTuple):
    nodes: list[Node]
    outputs: list[Value]
    leaves: dict[Value, Value]  # each to the old graph's record of it


class Site:
    """`context` holds nodes that the rewrite left alone, and that both sides get all the same.

    A leaf is a value that the site reads from the rest of the graph.
    """

    def __init__(self, rewrite: Rewrite, ports: Sequence[Port], context: Iterable[Node] = ()):
        self.rewrite, self.ports, self.context = rewrite, ports, frozenset(context)
        pairs = dict.fromkeys(port[:2] for port in ports)
        self.old = self._side([a for a, _ in pairs], self._old_maker, lambda value: value)
        self.new = self._side([b for _, b in pairs], self._new_maker, rewrite.origin)
        self.leaves = list(dict.fromkeys([*self.old.leaves.values(), *self.new.leaves.values()]))

    def _old_maker(self, value: Value) -> Node | None:
        node = self.rewrite.scope.producer(value)
        return node if node and (node.id in self.rewrite.gone or node in self.context) else None

    def _new_maker(self, value: Value) -> Node | None:
        if value in self.rewrite.made or not self.context:
            return self.rewrite.made.get(value)
        node = self.rewrite.scope.producer(self.rewrite.origin(value) or value)
        return self.rewrite.twin(node) if node and node in self.context else None

    @staticmethod
    def _side(
        outputs: list[Value],
        maker: Callable[[Value], Node | None],
        origin: Callable[[Value], Value | None],
    ) -> _Side:
        nodes: dict[Node, None] = {}
        leaves, seen = {}, set[Node]()
        pending: list[Value | Node] = [*reversed(outputs)]
        while pending and len(seen) <= _MOST_NODES:
            if isinstance(item := pending.pop(), Node):
                nodes[item] = None
            elif item.is_constant:
                continue
            elif (node := maker(item)) is None:
                leaves[item] = origin(item) or item
            elif node not in seen:
                seen.add(node)
                pending += [node, *reversed(node.reads)]
        return _Side(list(seen if pending else nodes), outputs, leaves)

    @property
    def can_be_cut(self) -> bool:
        """Draws are matched in whole graphs only."""
        nodes = [*self.old.nodes, *self.new.nodes]
        inner = (n for node in nodes for body in node.bodies.values() for n in all_nodes(body))
        is_whole = max(len(self.old.nodes), len(self.new.nodes)) <= _MOST_NODES
        return is_whole and not any(map(traits.is_random, [*nodes, *inner]))

    def tied(self) -> Site:
        """If one side alone reads a leaf, that may follow from the others, as a repeat does.

        Or it may follow from sizes alone, as a causal mask does.
        """
        shared = set(self.old.leaves.values()).intersection(self.new.leaves.values())
        lone = [leaf for leaf in self.leaves if leaf not in shared]
        ties = [self._derivation(leaf, set(self.leaves) - {leaf}, _TIE_DEPTH) for leaf in lone]
        nodes = [node for tie in ties for node in tie or ()] + self._originals()
        return Site(self.rewrite, self.ports, [*self.context, *nodes]) if nodes else self

    def _originals(self) -> list[Node]:
        """The makers of leaves that a node of the site repeats. Both sides may read those."""
        repeats = {(node.function_key, node.inputs) for node in self.old.nodes}
        makers = filter(None, map(self.rewrite.scope.producer, self.leaves))
        found = (node for node in makers if (node.function_key, node.inputs) in repeats)
        return [node for node in found if not self._is_closed(node)]

    def _derivation(self, value: Value, sources: set[Value], depth: int) -> list[Node] | None:
        if value.is_constant or value in sources or _is_size(value):
            return []
        node = self.rewrite.scope.producer(value)
        if node is None or not depth or self._is_closed(node):
            return None
        found = [node]
        for read in node.reads:
            if (nodes := self._derivation(read, sources, depth - 1)) is None:
                return None
            found += nodes
        return found

    def in_context(self, bounded: Collection[int]) -> Site:
        """With what follows and may undo a difference, and what precedes and may rule one out.

        The values with the ids in `bounded` stay leaves.
        """
        ports, after = self._downstream()
        site = Site(self.rewrite, ports, self.context | after)
        before: set[Node] = set()
        pending = deque([*self.leaves, *site.leaves])
        while pending and len(before) < _MOST_AROUND:
            node = self.rewrite.scope.producer(value := pending.popleft())
            is_settled = value.is_constant or value.id in bounded or _is_size(value)
            if node and not (is_settled or node in before or self._is_layer(node)):
                before.add(node)
                pending += node.reads
        return Site(self.rewrite, ports, site.context | before).tied()

    def _downstream(self) -> tuple[list[Port], set[Node]]:
        """It ends after a layer."""
        pending, ends, opened = deque(self.ports), list[Port](), set[Node]()
        while pending:
            reader = (port := pending.popleft()).reader
            if reader is None or self._is_closed(reader) or len(opened) >= _MOST_AROUND:
                ends.append(port)
            elif reader not in opened:
                opened.add(reader)
                (ends if reader.op in _LAYERS else pending).extend(self.rewrite.ports_after(reader))
        return [port for port in ends if port.reader not in opened], opened

    def _is_closed(self, node: Node) -> bool:
        is_foreign = traits.is_opaque(node, self.rewrite.headers[0])
        return bool(node.bodies or node.problem) or is_foreign or traits.is_random(node)

    def _is_layer(self, node: Node) -> bool:
        return node.op in _LAYERS or node.op.endswith("Normalization") or self._is_closed(node)

    def types(self, typer: Typer) -> list[Type]:
        """For each leaf. Where each entry is on its own, a few entries do as well as a million."""
        types = list(map(typer, self.leaves))
        nodes = [*self.old.nodes, *self.new.nodes]
        if any(node.op not in _ENTRYWISE for node in nodes):
            return types
        fixed = [v.dims or () for node in nodes for v in node.reads if v.tensor or v.default]
        kept = {size for shape in fixed for size in shape}

        def short(size: dims.MaybeDim) -> dims.MaybeDim:
            return min(size, _SHORT_AXIS) if isinstance(size, int) and size not in kept else size

        is_free = not any(type_.data for type_ in types)
        return [type_.map_sizes(short) for type_ in types] if is_free else types

    def key(self, types: Sequence[Type]) -> Hashable:
        """Equal for sites that compute the same from leaves of the same types."""
        places: dict[Value, Hashable] = {leaf: i for i, leaf in enumerate(self.leaves)}
        sides = (_side_key(side, places) for side in (self.old, self.new))
        headers = (header.opset for header in self.rewrite.headers)
        return *types, *(leaf.default for leaf in self.leaves), *headers, *sides

    def graphs(self, types: Sequence[Type]) -> tuple[Graph, Graph]:
        """The two sides, with the same inputs and outputs. A value keeps the id that it had."""
        names = Names()
        fed = {v: _stand_in(v, type_, names) for v, type_ in zip(self.leaves, types, strict=True)}
        labels = [names.fresh(value.name) for value in self.old.outputs]
        headers = self.rewrite.headers
        return _cut(self.old, fed, labels, headers[0]), _cut(self.new, fed, labels, headers[1])


def _is_size(value: Value) -> bool:
    return value.type.data is not None and None not in value.type.data


def _stand_in(leaf: Value, type_: Type, names: Names) -> Value:
    name = names.fresh(leaf.name)
    if type_.ints is None or type_.static_shape is None or leaf.default is not None:
        return Value(name, type_._replace(data=None), default=leaf.default, id=leaf.id)
    return constant(name, np.array(type_.data, type_.dtype).reshape(type_.static_shape))


def _cut(side: _Side, fed: Mapping[Value, Value], labels: list[str], header: Header) -> Graph:
    outputs = [Value(label, value.type) for label, value in zip(labels, side.outputs, strict=True)]
    copies = (Node("", (a,), (b,), _IDENTITY) for a, b in zip(side.outputs, outputs, strict=True))
    graph = Graph("site", (), tuple(outputs), (*side.nodes, *copies), (), header)
    graph = retype_graph(graph, {leaf: fed[old] for leaf, old in side.leaves.items()}, header)
    inputs = tuple(value for value in fed.values() if not value.is_constant)
    weights = tuple(value for value in free_values(graph.nodes) if value.is_constant)
    return replace(graph, inputs=inputs, weights=weights)


def _side_key(side: _Side, leaves: Mapping[Value, Hashable]) -> Hashable:
    places = {value: leaves[old] for value, old in side.leaves.items()}

    def keys(values: Iterable[Value]) -> Iterator[Hashable]:
        return (places[v] if v in places else _constant_key(v) for v in values)

    found: list[Hashable] = []
    for node in side.nodes:
        # A body or a function would take longer to describe than to run.
        given = [node] if node.bodies else [a.SerializeToString() for a in node.proto.attribute]
        found.append((node.function_key, len(node.outputs), *given, *keys(node.inputs)))
        places |= {value: (len(found), i) for i, value in enumerate(node.outputs) if value}
    return *found, *keys(side.outputs)


def _constant_key(value: Value) -> Hashable:
    tensor = value.tensor
    if tensor is None or math.prod(tensor.shape) > _SMALL_CONSTANT or tensor.dtype.kind == "O":
        return tensor
    return tensor.dtype, tensor.shape, tensor.array().tobytes()
