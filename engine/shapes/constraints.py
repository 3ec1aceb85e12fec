"""Which axes of one name are one size.

A graph is loaded with one symbol for each name, which is quick and is what users expect to see. But
exporters give one name to unrelated sizes. So before any pass runs, each axis that the model names
gets a symbol of its own, and two of them are joined again only if an op that always runs needs them
equal, or broadcasts one against the other.

The same goes for an inner axis that has its name only as long as names are believed. A mask of
[batch, seq] that is reshaped to [another input's batch, -1] still has an axis named seq. If that
meets the scores' seq, the two are one size, though nothing follows for the axes of the mask itself.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from ..ir import dims
from ..ir.dims import MaybeDim, Symbolic
from ..ir.graph import Graph, Node, Value, all_nodes, needed_nodes
from ..ir.header import Header
from ..ir.types import Type
from ..support.progress import checkpoint
from .control import common_type
from .infer import function_body, retyped
from .refinement import refined, with_type
from .relations import Relation, relations_of
from .runtime_ops import is_only_declared
from .what_if import WhatIf

# Each walk may join sizes that let the next one see more. Stopping early only joins fewer.
_MOST_WALKS = 4
_MOST_CALLS_READ = 2000  # nested functions can call each other exponentially often

# None stands for the graph itself, which as a value here would never be freed.
_separated: WeakKeyDictionary[Graph, Graph | None] = WeakKeyDictionary()


def separate_sizes(graph: Graph) -> Graph:
    """`graph` retyped so that equal dims are equal in every run. Ids and names stay as they are.

    It is the very same graph if no name stands for two sizes.
    """
    if graph not in _separated:
        changes, learnt = _findings(graph)
        separated = _retyped(graph, changes, learnt, graph.header) if changes else None
        _separated[graph] = separated
        if separated is not None:
            _separated[separated] = None
    return _separated[graph] or graph


def has_split_names(graph: Graph) -> bool:
    """Whether two input axes have one name, and may yet differ."""
    return bool(split_names(graph))


def split_names(graph: Graph) -> set[str]:
    """The names that stand for several sizes among the inputs."""
    sizes = {dim for value in separate_sizes(graph).inputs for dim in value.dims or ()}
    names = Counter(map(_name, sizes))
    return {name for name, count in names.items() if name and count > 1}


def _name(dim: MaybeDim) -> str | None:
    return dim.label if isinstance(dim, Symbolic) and dims.is_symbol(dim) else None


def _findings(graph: Graph) -> tuple[dict[Value, Value], dict[Value, Type]]:
    """New records for the values whose sizes are declared, and what was learnt of inner axes."""
    opaque = (node for node in graph.nodes if is_only_declared(node, graph.header))
    declared = [*graph.inputs, *(v for node in opaque for v in node.outputs if v)]
    classes, what_if = _Classes(), WhatIf(graph.header)
    sources = {value: value.type.map_sizes(classes.declare) for value in declared}
    found = dict(sources)
    for _ in range(_MOST_WALKS):
        if not (spare := classes.spare):
            break
        found = dict(sources)
        _Walk(what_if, classes, found, itertools.count()).graph(graph)
        if classes.spare == spare:
            break
    types = {value: classes.canonical(type_) for value, type_ in sources.items()}
    types |= {value: value.type.map_sizes(_nameless) for value in _declared_in_bodies(graph)}
    changes = {v: with_type(v, type_) for v, type_ in types.items() if type_ != v.type}
    return changes, classes.learnt(found) if changes else {}


def _declared_in_bodies(graph: Graph) -> Iterator[Value]:
    """The values in bodies of which only a declaration tells. They may differ in each iteration."""
    for host in all_nodes(graph):
        is_handed_types = host.op in ("Loop", "SequenceMap") or (
            host.op == "Scan" and graph.opset > 8
        )
        for body in host.bodies.values():
            if not (is_handed_types and all(v.type.is_known for v in host.inputs if v)):
                yield from body.inputs
            for node in body.nodes:
                yield from (
                    filter(None, node.outputs) if is_only_declared(node, graph.header) else ()
                )


def _nameless(dim: MaybeDim) -> MaybeDim:
    return None if dims.names_in(dim) else dim


def _retyped(
    graph: Graph, changes: dict[Value, Value], learnt: Mapping[Value, Type], header: Header
) -> Graph:
    """Like `retype_graph`, for changes to any values, at any depth."""

    def changed(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(changes.get(value, value) for value in values)

    def informed(old: Value, new: Value) -> Value:
        type_ = refined(new.type, learnt[old]) if old in learnt else new.type
        return old if type_ == old.type else with_type(new, type_)

    nodes = []
    for node in graph.nodes:
        bodies = {k: _retyped(body, changes, learnt, header) for k, body in node.bodies.items()}
        inputs, outputs = changed(node.inputs), changed(node.outputs)
        if (inputs, outputs, bodies) == (node.inputs, node.outputs, node.bodies):
            nodes.append(node)
            continue
        checkpoint()
        new = retyped(replace(node, inputs=inputs, outputs=outputs, bodies=bodies), header)
        nodes.append(replace(new, outputs=tuple(map(informed, node.outputs, new.outputs))))
        changes.update(p for p in zip(node.outputs, nodes[-1].outputs, strict=True) if p[0] != p[1])
    inputs, outputs = changed(graph.inputs), changed(graph.outputs)
    if (inputs, outputs, tuple(nodes)) == (graph.inputs, graph.outputs, graph.nodes):
        return graph
    return replace(graph, inputs=inputs, outputs=outputs, nodes=tuple(nodes))


class _Classes:
    """Symbols that are known to be equal. The first of a name stands for the rest of its class."""

    def __init__(self) -> None:
        self.spare = 0  # how many more declared sizes there are than names
        self.members: dict[Symbolic, frozenset[Symbolic]] = {}
        self.stand_ins: dict[str, MaybeDim] = {}
        self._canonical: dict[Type, Type] = {}
        self._order: dict[MaybeDim, int] = {}
        self._copies: Counter[str] = Counter()
        self._declared: set[MaybeDim] = set()
        self._inner: dict[Hashable, MaybeDim] = {}

    def declare(self, dim: MaybeDim) -> MaybeDim:
        """A symbol of its own for an axis that the model names."""
        if (name := _name(dim)) is None:
            return dim
        self.spare += name in self._copies
        self._declared.add(symbol := self._new_symbol(name))
        return symbol

    def inner(self, name: str, key: Hashable) -> MaybeDim:
        """A symbol for an inner axis, which is the same in each walk."""
        if key not in self._inner:
            self._inner[key] = self._new_symbol(name)
        return self._inner[key]

    def _new_symbol(self, name: str) -> MaybeDim:
        symbol = dims.named(name, self._copies[name])
        self._copies[name] += 1
        self._order[symbol] = len(self._order)
        return symbol

    def fork(self) -> _Classes:
        other = copy.copy(self)
        other.members, other.stand_ins = dict(self.members), dict(self.stand_ins)
        return other

    def canonical(self, type_: Type) -> Type:
        if (found := self._canonical.get(type_)) is None:
            found = self._canonical[type_] = type_.map_sizes(self._size)
        return found

    def _size(self, dim: MaybeDim) -> MaybeDim:
        return dims.substitute(dim, self.stand_ins)

    def learnt(self, types: Mapping[Value, Type]) -> dict[Value, Type]:
        """Of these types, only the sizes that proved to be those of declared axes."""

        def known(dim: MaybeDim) -> MaybeDim:
            size = self.stand_ins.get(dim, dim) if isinstance(dim, Symbolic) else None
            return size if size in self._declared else None

        found = {type_: type_.map_sizes(known) for type_ in set(types.values())}
        for type_, kept in found.items():
            found[type_] = kept if any(kept.data or ()) else kept._replace(data=None)
        return {value: found[type_] for value, type_ in types.items()}

    def learn(self, relation: Relation) -> None:
        pair = _two_symbols(dims.sub(self._size(relation.left), self._size(relation.right)))
        if pair is None:
            return
        a, b = pair
        has_one_name = a.label is not None and a.label == b.label
        if relation.kind == "equal" or (relation.kind == "broadcast" and has_one_name):
            self.join(a, b)

    def join(self, a: Symbolic, b: Symbolic) -> None:
        if a == b or b in self.members.get(a, ()):
            return
        both = self.members.get(a, frozenset([a])) | self.members.get(b, frozenset([b]))
        self.members.update(dict.fromkeys(both, both))
        first: dict[str | None, Symbolic] = {}
        for symbol in sorted(filter(self._order.__contains__, both), key=self._order.__getitem__):
            if first.setdefault(symbol.label, symbol) != symbol:
                self.spare -= symbol in self._declared and symbol not in self.stand_ins
                self.stand_ins[symbol] = first[symbol.label]
        self._canonical = {}


def _two_symbols(difference: MaybeDim) -> tuple[Symbolic, Symbolic] | None:
    """a and b, if `difference` is a multiple of a - b."""
    match dims.summands(difference) if difference is not None else []:
        case [(x, (a,)), (y, (b,))] if x == -y and dims.is_symbol(a) and dims.is_symbol(b):
            return a, b
    return None


class _Walk:
    """Types the nodes that always run, and joins symbols as their ops give cause."""

    def __init__(
        self, what_if: WhatIf, classes: _Classes, types: dict[Value, Type], calls: Iterator[int]
    ) -> None:
        self.what_if, self.classes, self.calls = what_if, classes, calls
        self.types = types  # only those that differ from the graph's own

    def type_of(self, value: Value) -> Type:
        return self.classes.canonical(self.types.get(value, value.type))

    def graph(self, graph: Graph) -> list[Type]:
        checkpoint()
        for node in needed_nodes(graph.nodes, graph.outputs):
            if not self.classes.spare:
                break
            if node.reads and not is_only_declared(node, graph.header):
                self._node(node, graph.header)
        return list(map(self.type_of, graph.outputs))

    def _node(self, node: Node, header: Header) -> None:
        given = [self.type_of(value) if value else None for value in node.inputs]
        for relation in relations_of(node, given, header.opset):
            self.classes.learn(relation)
        found = self._inside(node, header)
        if found is None:
            types = tuple(map(self.type_of, node.reads))
            if types == tuple([value.type for value in node.reads]):
                return
            found = self.what_if.outcome(node, types)[0]
        for value, type_ in zip(node.outputs, found, strict=False):
            if value and type_ != value.type:
                self.types[value] = _with_unknowns(self._with_names(type_, value), value, node)

    def _with_names(self, type_: Type, value: Value) -> Type:
        """Where `value` had a name and is now a formula or unknown, it gets a new symbol."""

        def sizes(part: str) -> tuple[MaybeDim, ...] | None:
            olds, news = getattr(value.type, part), getattr(type_, part)
            if part == "data" and olds and news is None and type_.dims == value.dims:
                news = (None,) * len(olds)
            if olds is None or news is None or len(olds) != len(news):
                return news  # type: ignore[no-any-return]
            places = ((value, part, index) for index in itertools.count())
            return tuple(map(self._named, olds, news, places))

        return type_._replace(dims=sizes("dims"), data=sizes("data"))

    def _named(self, old: MaybeDim, new: MaybeDim, place: Hashable) -> MaybeDim:
        if new == old or isinstance(new, int) or dims.is_symbol(new) or not (name := _name(old)):
            return new
        if new is None:
            return self.classes.inner(name, place)
        return self.classes.inner(name, new) if dims.is_nonnegative(new) else new

    def _inside(self, node: Node, header: Header) -> Sequence[Type] | None:
        """Walk the function that a node calls, or its branches. Gives its output types."""
        if node.problem:
            return None
        if node.op == "If" and node.bodies.keys() == {"then_branch", "else_branch"}:
            return self._branches(node)
        if node.function_key in header.functions and next(self.calls) < _MOST_CALLS_READ:
            body = function_body(node, header)
            if body is not None and body.opset == self.what_if.header.opset:
                return self.graph(body)
        return None

    def _branches(self, node: Node) -> Sequence[Type]:
        """What both branches need holds in every run."""
        if (condition := self.type_of(node.input(0)).data) in ((0,), (1,)):
            return self.graph(node.bodies["then_branch" if condition == (1,) else "else_branch"])
        walks = [
            _Walk(self.what_if, self.classes.fork(), dict(self.types), self.calls) for _ in range(2)
        ]
        results = list(map(_Walk.graph, walks, node.bodies.values()))
        for symbol, members in walks[0].classes.members.items():
            for other in members & walks[1].classes.members.get(symbol, frozenset()):
                self.classes.join(symbol, other)
        if not all(walk.classes.spare for walk in walks):  # it stopped before its outputs
            return self.what_if.outcome(node, tuple(map(self.type_of, node.reads)))[0]
        return list(map(common_type, *results))


def _with_unknowns(type_: Type, value: Value, node: Node) -> Type:
    """A size that arises at this node keeps its symbol, so that later nodes need no retyping."""
    if type_.dims is None or None not in type_.dims:
        return type_
    read = (dim for v in node.reads for dim in (*(v.dims or ()), *(v.type.data or ())))
    older = set[str]().union(*map(dims.unknowns_in, read))

    def own(old: MaybeDim) -> MaybeDim:
        return old if old in dims.unknowns_in(old) - older else dims.unknown()

    olds = value.dims if value.dims and value.rank == len(type_.dims) else [None] * len(type_.dims)
    sizes = (own(old) if new is None else new for old, new in zip(olds, type_.dims, strict=True))
    return type_._replace(dims=tuple(sizes))
